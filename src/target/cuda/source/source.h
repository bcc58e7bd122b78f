// Writes a kernel as CUDA C. Its function takes each buffer, each scalar and each passed slot, and
// then whether all its vectors are aligned.
#pragma once

#include "target/cuda/source/scheme.h"

// The kernel has been expanded (kernel/maths/maths.h). `name` is an identifier.
const char *write_source(Arena *arena, const Kernel *k, const Scheme *scheme, const char *name);
