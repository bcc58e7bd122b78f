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
endif()

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/tenon)
install(EXPORT tenon NAMESPACE tenon:: FILE tenonTargets.cmake DESTINATION ${package_directory})
write_basic_package_version_file(tenonConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/tenonConfig.cmake ${PROJECT_BINARY_DIR}/tenonConfigVersion.cmake
  DESTINATION ${package_directory})

file(RELATIVE_PATH headers_from_libraries
  ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN system_libraries " " private_flags)
configure_file(cmake/tenon.pc.in tenon.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tenon.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
