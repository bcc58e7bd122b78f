# A self-contained package, made with the folder TENON_PARTS. The libraries that read model files
# become part of Tenon's own, and the code generator and their licences are installed with it.
foreach(name minizip z deflate jansson protobuf-nanopb)
  list(APPEND linked_in ${TENON_PARTS}/lib/lib${name}.a)
endforeach()
include_directories(SYSTEM ${TENON_PARTS}/include)
set(XXHASH_DIRECTORY ${TENON_PARTS}/include)
add_compile_definitions(TENON_MODEL_FILES)

set(code_generator ${TENON_PARTS}/generator/libtenon-llvm.so)
set_property(SOURCE src/target/cpu/llvm/llvm.c APPEND PROPERTY COMPILE_DEFINITIONS
  COMES_WITH_LLVM=true)
file(GLOB licences ${TENON_PARTS}/licences/*)
