// All that Tenon asks of LLVM's C API. A system's libLLVM has it, and so has the code generator of
// the wheel and the archive, which is built from these lists (packaging/generator).
#pragma once

#include <stddef.h>

// The emitter keeps accumulators in memory and leaves constants unfolded; these two passes see to
// both. Nothing more is needed, and the full pipeline would double the compile time.
#define LLVM_PASSES "function(sroa,early-cse)"

// Every handle of LLVM's is a pointer. The last function is never called: LLVM cannot tell its
// version before 16, but that one came with 15.
#define FOR_LLVM_FUNCTIONS(X)                                                                      \
    X(void *, ContextCreate, void)                                                                 \
    X(void, ContextDispose, void *)                                                                \
    X(void *, CreateMemoryBufferWithMemoryRange, const char *, size_t, const char *, int)          \
    X(int, ParseIRInContext, void *, void *, void **, char **)                                     \
    X(int, VerifyModule, void *, int, char **)                                                     \
    X(void, SetTarget, void *, const char *)                                                       \
    X(void, DisposeMessage, char *)                                                                \
    X(int, GetTargetFromTriple, const char *, void **, char **)                                    \
    X(void *, CreateTargetMachine, void *, const char *, const char *, const char *, int, int,     \
      int)                                                                                         \
    X(void, DisposeTargetMachine, void *)                                                          \
    X(void *, CreatePassBuilderOptions, void)                                                      \
    X(void, DisposePassBuilderOptions, void *)                                                     \
    X(void *, RunPasses, void *, const char *, void *, void *)                                     \
    X(void, ConsumeError, void *)                                                                  \
    X(int, TargetMachineEmitToMemoryBuffer, void *, void *, int, char **, void **)                 \
    X(const char *, GetBufferStart, void *)                                                        \
    X(size_t, GetBufferSize, void *)                                                               \
    X(void, DisposeMemoryBuffer, void *)                                                           \
    X(void *, PointerTypeInContext, void *, unsigned)

// Each takes and returns nothing. A system's library may lack the other architecture.
#define FOR_LLVM_INITIALISERS(X) FOR_PARTS_OF_TARGET(X, X86) FOR_PARTS_OF_TARGET(X, AArch64)
#define FOR_PARTS_OF_TARGET(X, target)                                                             \
    X(Initialize##target##TargetInfo)                                                              \
    X(Initialize##target##Target)                                                                  \
    X(Initialize##target##TargetMC)                                                                \
    X(Initialize##target##AsmPrinter)

// The only symbol of Tenon's own code generator, which therefore has no name in common with another
// LLVM in the process. It gives a function by its name in the C API, or NULL.
void *tenon_llvm_function(const char *name);
