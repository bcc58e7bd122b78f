# libtenon-llvm.so: as much of LLVM as Tenon calls, from the static libraries that are unpacked in
# the folder DEBIAN. It needs only glibc. packaging/parts.sh builds it.
cmake_minimum_required(VERSION 3.20)
project(tenon_llvm LANGUAGES C CXX)

option(TENON_WERROR "Treat warnings as errors" OFF)
set(llvm ${DEBIAN}/usr/lib/llvm-19)
set(libraries ${DEBIAN}/usr/lib/${CMAKE_SYSTEM_PROCESSOR}-linux-gnu)

add_library(tenon-llvm MODULE generator.cpp old_glibc.c)
set_target_properties(tenon-llvm PROPERTIES CXX_STANDARD 17)
target_include_directories(tenon-llvm PRIVATE ../../src)
target_include_directories(tenon-llvm SYSTEM PRIVATE ${llvm}/include)
# NDEBUG is as LLVM was built, and decides the layout of some of its classes.
target_compile_options(tenon-llvm PRIVATE -O2 -DNDEBUG -Wall -Wextra -fno-exceptions
  $<$<BOOL:${TENON_WERROR}>:-Werror>)

# The linker takes from these only what the one exported function leads to.
file(GLOB archives ${llvm}/lib/libLLVM*.a)
target_link_libraries(tenon-llvm PRIVATE -Wl,--start-group ${archives} -Wl,--end-group
  ${libraries}/libz.a ${libraries}/libzstd.a -pthread -ldl -lm)
target_link_options(tenon-llvm PRIVATE -static-libstdc++ -static-libgcc
  LINKER:--gc-sections,--strip-all,--no-undefined,-z,noexecstack
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/exports.map)
