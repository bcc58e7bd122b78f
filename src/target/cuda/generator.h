// Routines for a GPU, whose choices are a Scheme. One is compiled for an architecture, and then
// loaded on each device that runs it.
//
// A loaded one lasts as long as the process. Unloading would wait for the device, and would break
// any CUDA graph that has captured a launch of it.
#pragma once

#include "target/cuda/gpu.h"

extern const Generator CUDA_GENERATOR;

// The driver's function for the routine. The GPU's context must be current.
void *routine_on_gpu(const Routine *routine, Device device);
