# What find_package(tenon) reads. It gives the targets tenon::tenon and tenon::static.
include("${CMAKE_CURRENT_LIST_DIR}/tenonTargets.cmake")

# libtenon.so finds its own code generator beside itself. A program with the static library in it
# needs a search path, which CMake makes of its link directories until it is installed. But glibc
# crashes on a search path in a program that is linked with -static-pie.
get_filename_component(_tenon_libraries "${CMAKE_CURRENT_LIST_DIR}/../.." ABSOLUTE)
if(EXISTS "${_tenon_libraries}/libtenon-llvm.so" AND
   NOT "${CMAKE_C_FLAGS} ${CMAKE_CXX_FLAGS} ${CMAKE_EXE_LINKER_FLAGS}" MATCHES "-static-pie")
  set(_tenon_flags "$<TARGET_PROPERTY:LINK_OPTIONS>;$<TARGET_PROPERTY:LINK_LIBRARIES>")
  set_property(TARGET tenon::static PROPERTY INTERFACE_LINK_DIRECTORIES
    "$<$<NOT:$<IN_LIST:-static-pie,${_tenon_flags}>>:${_tenon_libraries}>")
endif()
