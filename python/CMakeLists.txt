# The extension module. It uses only Python's limited API, so one wheel serves 3.11 and later.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.SABIModule)

file(GLOB_RECURSE native_sources CONFIGURE_DEPENDS native/*.c)
python_add_library(tenon_python MODULE USE_SABI 3.11 WITH_SOABI ${native_sources})
set_target_properties(tenon_python PROPERTIES OUTPUT_NAME _native)
target_link_libraries(tenon_python PRIVATE tenon_static)
# Python's type slots and dlsym both pass functions as `void *`, which POSIX allows and ISO C not.
target_compile_options(tenon_python PRIVATE -Wno-pedantic)
# Keeps this copy of the library apart from any libtenon.so in the same process.
target_link_options(tenon_python PRIVATE LINKER:--exclude-libs,ALL)

install(TARGETS tenon_python LIBRARY DESTINATION tenon COMPONENT python)

# The native command goes where the environment's scripts do, so that it starts no Python.
install(TARGETS tenon RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)

if(TENON_PARTS)
  install(PROGRAMS ${code_generator} DESTINATION tenon COMPONENT python)
  install(FILES ${licences} DESTINATION ${SKBUILD_METADATA_DIR}/licenses COMPONENT python)
  target_sources(tenon PRIVATE command.c)
else()
  # Like the package, it also looks in the environment's lib, where conda puts libLLVM.
  set_target_properties(tenon PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
endif()
