// LLVM, as a function from IR text to an object file. The library is opened when first needed, so
// building Tenon needs none of its headers.
#pragma once

#include "base/text.h"
#include "kernel/machine.h"

// Opens the library that TENON_LLVM names, or else Tenon's own, or else the system's newest from
// version 15 on, and gives its path. The outcome of the first call stands.
Status llvm_open(const char **path);

// Numbered as LLVMCodeGenFileType.
typedef enum LlvmOutput { LLVM_ASSEMBLY, LLVM_OBJECT } LlvmOutput;

// Any thread may call this, after llvm_open has succeeded. Fails with TENON_ERROR_UNSUPPORTED.
Text llvm_compile(Arena *arena, const char *ir, const Machine *machine, LlvmOutput output);
