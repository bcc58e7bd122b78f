# Keeps a release build small. tests/python/docs/test_embedding.py has the limit.
include(CheckCSourceCompiles)

# Readers, passes over Graphs, lowerings and reports run once for a file or a plan, and never in a
# warm call. So they are compiled for size, except where they loop over a tensor's elements.
# The table and its algebra are not either: they are most of the time that a new shape costs.
function(compile_cold_code_for_size)
  set(lowerings complex gradient image language nn onnx pointwise quantised tensor)
  list(JOIN lowerings "|" lowerings)
  set(cold ${ARGN})
  list(FILTER cold INCLUDE REGEX "/src/(explain|format|graph|passes|ops/(${lowerings}))/")
  list(FILTER cold EXCLUDE REGEX "/src/format/(archive|npy|.*/weights|torchscript/quantised)\\.c$")
  foreach(source ${cold})
    file(STRINGS ${source} builtins REGEX "BuiltinCall|builtin/elementwise\\.h")
    if(NOT builtins)
      set_property(SOURCE ${source} APPEND PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)
    endif()
  endforeach()
endfunction()

# The operator table is mostly pointers. Packed, each one's relocation takes a bit, not 24 bytes.
function(pack_relocations target)
  set(CMAKE_REQUIRED_LINK_OPTIONS LINKER:--fatal-warnings,-z,pack-relative-relocs)
  check_c_source_compiles([[
    #include <features.h>
    #if !__GLIBC_PREREQ(2, 36)
    #error The loader cannot unpack them.
    #endif
    int main(void) { return 0; }]] TENON_CAN_PACK_RELOCATIONS)
  if(TENON_CAN_PACK_RELOCATIONS)
    target_link_options(${target} PRIVATE LINKER:-z,pack-relative-relocs)
  endif()
endfunction()

# Errors leave by longjmp, so only a debugger or a profiler would read the tables, which are an
# eighth of the library. Other types of build keep them.
function(drop_unwind_tables target)
  target_compile_options(${target} PRIVATE
    "$<$<CONFIG:Release>:-fno-asynchronous-unwind-tables;-fno-unwind-tables>")
endfunction()
