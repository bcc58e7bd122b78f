// The CPU target. Tenon decides a kernel's loops and where each value is computed in them
// (schedule/), and writes that as LLVM IR with explicit vectors. LLVM only selects instructions,
// and a small loader links the object file that it returns (llvm/). A large contraction is run tile
// by tile instead, from parts that are made in the same way (product/).
#pragma once

#include "target/target.h"

// Code that is one routine: a kernel's loops, or with no kernel the microkernel with these choices.
Code *cpu_routine(Scheduling *scheduling, const char *name, const Kernel *k, Bytes choices);

static inline int64_t cpu_call(const Code *code, const Argument *arguments, int64_t first,
                               int64_t last) {
    return code->routine->function(arguments, first, last, code->routine->functions);
}
