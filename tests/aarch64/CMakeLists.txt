# Tenon and its C tests for aarch64, with the build machine's LLVM as the code generator. So no
# libLLVM for aarch64 is needed, and none is emulated. scripts/test_aarch64.sh builds and runs this.
cmake_minimum_required(VERSION 3.20)
project(tenon_aarch64 LANGUAGES C)

set(NATIVE_CC cc CACHE STRING "The C compiler for the build machine")
set(TENON_MODEL_FILES OFF CACHE BOOL "")
set(TENON_TESTS ON CACHE BOOL "")

get_filename_component(root ../.. ABSOLUTE)
enable_testing()
add_subdirectory(${root} tenon)

# The build machine's end. It needs so little of Tenon that one command builds it.
set(llvm_source ${root}/src/target/cpu/llvm/llvm.c)
file(GLOB_RECURSE server_sources CONFIGURE_DEPENDS ${root}/src/base/*.c ${root}/src/os/*.c)
file(GLOB_RECURSE headers ${root}/src/*.h ${root}/include/*.h *.h)
list(APPEND server_sources ${root}/src/kernel/machine.c ${llvm_source}
     ${CMAKE_CURRENT_SOURCE_DIR}/llvm_server.c)
set(server ${CMAKE_CURRENT_BINARY_DIR}/llvm_server)
add_custom_command(OUTPUT ${server}
  COMMAND ${NATIVE_CC} -std=c11 -D_GNU_SOURCE -I${root}/include -I${root}/src ${server_sources}
          -lm -ldl -pthread -o ${server}
  DEPENDS ${server_sources} ${headers})
add_custom_target(server ALL DEPENDS ${server})

# The client takes the place of two functions. The linker's --wrap would not reach the calls inside
# the static library, which is one object.
target_sources(tenon_objects PRIVATE llvm_client.c)
set_source_files_properties(${llvm_source} TARGET_DIRECTORY tenon_objects PROPERTIES
  COMPILE_DEFINITIONS "llvm_open=replaced_llvm_open;llvm_compile=replaced_llvm_compile")

# Before it times a graph, `bench` checks the compiled results against the interpreter's.
file(GLOB graphs CONFIGURE_DEPENDS ${root}/examples/graphs/*.ir)
foreach(graph ${graphs})
  get_filename_component(name ${graph} NAME_WE)
  add_test(NAME graph_${name} COMMAND tenon bench ${graph} --strict --rounds 1)
endforeach()

set(NATIVE_TENON "" CACHE FILEPATH "The build machine's `tenon`, from the same sources")
add_test(NAME bundles COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/bundles.sh ${NATIVE_TENON}
                              ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:tenon>)
