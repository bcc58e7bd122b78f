// Writes a short contraction out as a chain of multiply-adds, which leaves a pointwise kernel. That
// is the best form of a depthwise convolution, where no factor is shared between lanes.
#ifndef TENON_KERNEL_UNROLL_H
#define TENON_KERNEL_UNROLL_H

#include "kernel/kernel.h"

// The kernel has a contraction, whose extents, offsets and strides are pinned.
Kernel *kernel_unroll(Arena *arena, const Kernel *kernel);

#endif
