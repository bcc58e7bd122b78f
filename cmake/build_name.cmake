# Writes the C file OUTPUT, which names this build by VERSION and a hash of the library's sources in
# ROOT. Any change to them may change the kernels, so none is trusted to leave saved code valid.
file(GLOB_RECURSE files RELATIVE ${ROOT} ${ROOT}/src/*.[ch])
set(hashes "")
foreach(file ${files})
  file(SHA256 ${ROOT}/${file} hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA256 hash "${hashes}")
string(SUBSTRING ${hash} 0 16 hash)
file(WRITE ${OUTPUT} "const char BUILD_NAME[] = \"${VERSION}+${hash}\";\n")
