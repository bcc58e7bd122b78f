cmake_minimum_required(VERSION 3.20)
project(tenon VERSION 0.1.0 LANGUAGES C)

option(TENON_WERROR "Treat warnings as errors" OFF)
option(TENON_MODEL_FILES
       "Read model files (needs minizip, zlib, libdeflate, Jansson and nanopb)" ON)
option(TENON_KERNEL_FILES "Keep kernels on disk and in bundles (needs xxhash.h)" ON)
option(TENON_TESTS "Build the C tests (needs cmocka)" OFF)
option(TENON_FUZZ "Build the fuzzers with libFuzzer (needs clang)" OFF)
set(TENON_PARTS "" CACHE PATH "What packaging/parts.sh gathers for a self-contained package")
set(TENON_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Contraction would make constant folding and the interpreter round differently from kernels.
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wstrict-prototypes -Wmissing-prototypes
                    -Werror=switch -ffp-contract=off -fno-semantic-interposition)
add_compile_definitions(_GNU_SOURCE)
if(TENON_WERROR)
  add_compile_options(-Werror)
endif()
if(TENON_SANITIZE)
  add_compile_options(-fsanitize=${TENON_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${TENON_SANITIZE})
endif()
if(TENON_SANITIZE MATCHES address)
  set_source_files_properties(src/base/arena.c PROPERTIES
    COMPILE_DEFINITIONS TENON_SANITIZE_ADDRESSES)
endif()
if(TENON_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

find_package(Threads REQUIRED)
# As flags, which mean the same in the installed packages.
set(system_libraries -lm ${CMAKE_THREAD_LIBS_INIT} -l${CMAKE_DL_LIBS})

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c)
if(TENON_PARTS)
  include(cmake/parts.cmake)
elseif(TENON_MODEL_FILES)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(FILES minizip zlib libdeflate jansson)
  if(NOT FILES_FOUND)
    message(FATAL_ERROR "Reading .pt2 and TorchScript files needs minizip, zlib, libdeflate and "
      "Jansson. On Debian they are libminizip-dev, zlib1g-dev, libdeflate-dev and libjansson-dev. "
      "To build without them, pass -DTENON_MODEL_FILES=OFF.")
  endif()
  find_library(NANOPB_LIBRARY protobuf-nanopb)
  if(NOT NANOPB_LIBRARY)
    message(FATAL_ERROR "Reading ONNX files needs nanopb. On Debian it is libnanopb-dev. To build "
      "without it, pass -DTENON_MODEL_FILES=OFF.")
  endif()
  list(APPEND system_libraries ${FILES_LDFLAGS} ${NANOPB_LIBRARY})
  include_directories(SYSTEM ${FILES_INCLUDE_DIRS})
  add_compile_definitions(TENON_MODEL_FILES)
else()
  list(FILTER sources EXCLUDE REGEX
       "/src/format/(archive|json|named_tensors|pickle|onnx/|pt2/|torchscript/)")
endif()

if(TENON_KERNEL_FILES)
  find_path(XXHASH_DIRECTORY xxhash.h)
  if(NOT XXHASH_DIRECTORY)
    message(FATAL_ERROR "The disk cache and bundles need xxHash's header. On Debian it is in "
      "libxxhash-dev. To build without them, pass -DTENON_KERNEL_FILES=OFF.")
  endif()
  # Last, so that a cross compiler's own headers come before the others in that directory.
  set_source_files_properties(src/code/records.c PROPERTIES
    COMPILE_OPTIONS "-idirafter;${XXHASH_DIRECTORY}")
  add_compile_definitions(TENON_KERNEL_FILES)
endif()

file(GLOB_RECURSE hashed_files CONFIGURE_DEPENDS src/*.[ch])
add_custom_command(OUTPUT build_name.c
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION}
          -DOUTPUT=build_name.c -P ${PROJECT_SOURCE_DIR}/cmake/build_name.cmake
  DEPENDS ${hashed_files} cmake/build_name.cmake
  VERBATIM)

include(cmake/size.cmake)
compile_cold_code_for_size(${sources})

add_library(tenon_objects OBJECT ${sources} ${CMAKE_CURRENT_BINARY_DIR}/build_name.c)
target_include_directories(tenon_objects PUBLIC include PRIVATE src)
target_link_libraries(tenon_objects PUBLIC ${linked_in} ${system_libraries})
drop_unwind_tables(tenon_objects)

add_library(tenon_shared SHARED)
target_link_libraries(tenon_shared PRIVATE tenon_objects)
# nanopb is a static library, whose names would be exported too.
target_link_options(tenon_shared PRIVATE LINKER:--exclude-libs,ALL)
pack_relocations(tenon_shared)
set_target_properties(tenon_shared PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} EXPORT_NAME tenon)

# Inner names such as `cast` and `reduce` would clash with a program's own. So the static library is
# one object, in which only the API is global.
add_custom_command(OUTPUT tenon.o
  COMMAND ${CMAKE_LINKER} -r -o tenon.o $<TARGET_OBJECTS:tenon_objects> ${linked_in}
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden --wildcard --keep-global-symbol=tenon_* tenon.o
  DEPENDS tenon_objects $<TARGET_OBJECTS:tenon_objects> ${linked_in}
  COMMAND_EXPAND_LISTS VERBATIM)
# `make package` passes the one from its main build, so that the sources are compiled only once.
if(NOT TENON_OBJECT)
  set(TENON_OBJECT ${CMAKE_CURRENT_BINARY_DIR}/tenon.o)
endif()
add_library(tenon_static STATIC ${TENON_OBJECT})
set_target_properties(tenon_static PROPERTIES EXPORT_NAME static)
target_link_libraries(tenon_static PRIVATE ${system_libraries})

foreach(library tenon_shared tenon_static)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME tenon LINKER_LANGUAGE C)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
endforeach()

add_subdirectory(cli)
if(SKBUILD)
  add_subdirectory(python)
else()
  include(cmake/install.cmake)
  add_executable(ulp EXCLUDE_FROM_ALL tools/ulp.c)
  target_link_libraries(ulp PRIVATE tenon_static m)
  add_executable(operator_list tools/operator_list.c)
  target_include_directories(operator_list PRIVATE src)
  target_link_libraries(operator_list PRIVATE tenon_objects)
endif()
if(TENON_TESTS)
  enable_testing()
  add_subdirectory(tests/cuda)
  add_subdirectory(tests/c)
endif()
if((TENON_TESTS OR TENON_FUZZ) AND TENON_MODEL_FILES AND TENON_KERNEL_FILES)
  add_subdirectory(tests/fuzz)
endif()
