// Writes a kernel as CUDA C. Its function takes each buffer, each scalar and each passed slot, and
// then whether all its vectors are aligned.
#ifndef TENON_TARGET_CUDA_SOURCE_SOURCE_H
#define TENON_TARGET_CUDA_SOURCE_SOURCE_H

#include "target/cuda/source/scheme.h"

// The kernel has been expanded (kernel/maths/maths.h). `name` is an identifier.
const char *write_source(Arena *arena, const Kernel *k, const Scheme *scheme, const char *name);

#endif
