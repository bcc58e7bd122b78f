# Each test_*.c is one cmocka program. They all share the files in support/.
find_library(CMOCKA cmocka REQUIRED)

file(GLOB tests CONFIGURE_DEPENDS */test_*.c)
file(GLOB support CONFIGURE_DEPENDS support/*.c)

add_library(test_support STATIC ${support})
target_include_directories(test_support PUBLIC support ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_support PUBLIC tenon_objects ${CMOCKA})

# The interpreter is the tests' second opinion. Unoptimised, it takes much of a sanitized run.
if(TENON_SANITIZE)
  file(GLOB interpreter ${PROJECT_SOURCE_DIR}/src/target/interpreter/*.c)
  set_property(SOURCE ${interpreter} TARGET_DIRECTORY tenon_objects
    APPEND PROPERTY COMPILE_OPTIONS -O1)
endif()

foreach(source ${tests})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()

set(allocators --wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=posix_memalign,--wrap=aligned_alloc)
target_link_options(test_allocations PRIVATE LINKER:${allocators},--wrap=qsort)
target_link_options(test_out_of_memory PRIVATE LINKER:${allocators},--wrap=fopen)

# The linker wraps only the calls that it links, so these must be static for theirs to fail too.
foreach(library ${FILES_LIBRARIES})
  find_library(STATIC_${library} lib${library}.a HINTS ${FILES_LIBRARY_DIRS})
  if(STATIC_${library})
    target_link_options(test_out_of_memory PRIVATE
      LINKER:--whole-archive,${STATIC_${library}},--no-whole-archive)
  else()
    message(WARNING "Without lib${library}.a, test_out_of_memory cannot fail its allocations.")
  endif()
endforeach()

# These supply a module of their own in place of a file's.
target_link_options(test_module PRIVATE LINKER:--wrap=module_read)
target_link_options(test_originals PRIVATE
  LINKER:--wrap=module_read,--wrap=malloc,--wrap=pages_map,--wrap=pages_reopen)

foreach(example decode embed graph_text serve)
  add_executable(${example} ${PROJECT_SOURCE_DIR}/examples/${example}.c)
  target_link_libraries(${example} PRIVATE tenon_static)
endforeach()
add_test(NAME example_graph_text COMMAND graph_text)
set_tests_properties(example_graph_text PROPERTIES PASS_REGULAR_EXPRESSION "^1 3 6 10\n$")
