# What `cmake --install` gives: both libraries, the header, the command, and the two kinds of package
# that find them. The installed tree names no absolute path of its own, so it can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS tenon)
install(TARGETS tenon_shared tenon_static EXPORT tenon
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/tenon.h TYPE INCLUDE)

if(TENON_PARTS)
  install(PROGRAMS ${code_generator} TYPE LIB)
  install(FILES LICENSE ${licences} DESTINATION ${CMAKE_INSTALL_DOCDIR})
  # libtenon.so finds the code generator beside itself. A program with the static library in it
  # needs a search path, which CMake makes of its link directories.
  set_target_properties(tenon PROPERTIES INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
  target_link_directories(tenon_static INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_LIBDIR}>)
endif()

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/tenon)
install(EXPORT tenon NAMESPACE tenon:: FILE tenonConfig.cmake DESTINATION ${package_directory})
write_basic_package_version_file(tenonConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tenonConfigVersion.cmake DESTINATION ${package_directory})

file(RELATIVE_PATH headers_from_libraries
  ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN system_libraries " " private_flags)
configure_file(cmake/tenon.pc.in tenon.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tenon.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
