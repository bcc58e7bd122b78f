// Variants: kernels that are ready to run. The process has one of each, whichever model asked
// first.
#ifndef TENON_RUNTIME_VARIANT_H
#define TENON_RUNTIME_VARIANT_H

#include "target/cpu/cpu.h"

typedef struct Variant {
    Arena arena;
    CpuCode code;
    const Kernel *interpreted; // if there is no code
    const char *failure;       // why there is none, unless the interpreter was asked for
} Variant;

// Finds or compiles the kernel. If code cannot be generated, it fails when `strict`, and otherwise
// warns, once for each cause, and falls back on the interpreter.
const Variant *variant_for(Arena *scratch, const Kernel *kernel, bool interpret, bool strict);

Status variant_launch(const Variant *variant, const Argument *arguments);

#endif
