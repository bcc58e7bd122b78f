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

typedef struct VariantRequest {
    const char *name; // for profilers, if the variant is new
    bool interpret;
    bool strict;
} VariantRequest;

// Finds or compiles the kernel. If code cannot be generated, it fails when `strict`, and otherwise
// warns, once for each cause, and falls back on the interpreter.
const Variant *variant_for(Arena *scratch, const Kernel *kernel, const VariantRequest *request);

Status variant_launch(const Variant *variant, const Argument *arguments);
// On this thread, with `variant->code.scratch_bytes` from the caller. It is not counted as a
// launch.
Status variant_run(const Variant *variant, const Argument *arguments, char *scratch);

#endif
