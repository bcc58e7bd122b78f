// Code that is one launch of one generated kernel.
#pragma once

#include "target/cuda/generator.h"

// CUDA allows 4096 bytes of parameters, and one is Tenon's own.
enum { MOST_CUDA_ARGUMENTS = 4096 / sizeof(Argument) - 1 };

// The GPU's context must be current when it runs.
Code *grid_schedule(Scheduling *scheduling, const Kernel *kernel);
