# The `tenon` command. It sees only include/, as any other user of the library does.
file(GLOB_RECURSE command_sources CONFIGURE_DEPENDS *.c)
add_executable(tenon ${command_sources})
target_include_directories(tenon PRIVATE .)
target_link_libraries(tenon PRIVATE tenon_static)
set_target_properties(tenon PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
