// Splits a kernel's outer axes where a comparison of an axis changes its answer, as it does between
// the pieces of a cat. Within a part the answer is known, so a part computes only its own piece and
// needs no masks.
#pragma once

#include "kernel/kernel.h"

enum { MAX_PARTS = 16 };

// Kernels with the same arguments, which together do the work of the whole, in any order.
typedef struct Parts {
    const Kernel *kernels[MAX_PARTS];
    int count;
} Parts;

// Only comparisons that involve no passed slot are used.
Parts kernel_split(Arena *arena, const Kernel *k);
