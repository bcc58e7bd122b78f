// Writes a sum's terms out as additions, or a contraction's as multiply-adds. With all of a short
// one written out, the kernel is pointwise: the best form of a depthwise convolution, where lanes
// share no factor. With a few at a time, a long one adds to its totals that much less often.
#pragma once

#include "kernel/kernel.h"

// How many terms could be written out together, up to `most`: the innermost axes, and a divisor
// of the next. An axis whose extent is passed is never written out.
int64_t unrollable_terms(const Kernel *kernel, int64_t most);
Kernel *kernel_unroll(Arena *arena, const Kernel *kernel, int64_t most);
// Written-out terms are added up in a few independent running sums. This says how many.
int64_t unrolled_chains(int64_t terms);

// jam.c: *jamming* makes each step along an outer axis do `count` of its points. Neighbouring
// points of a convolution share their weights and most of their windows, which are then loaded
// once. The first function gives the largest count that is possible, up to `most`.
int jammable_points(const Kernel *kernel, int axis, int most);
Kernel *kernel_jam(Arena *arena, const Kernel *kernel, int axis, int count);
