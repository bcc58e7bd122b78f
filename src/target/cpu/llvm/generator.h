// Routines for a CPU: a kernel's loops, or with no kernel the microkernel whose choices are a
// TileShape.
#ifndef TENON_TARGET_CPU_LLVM_GENERATOR_H
#define TENON_TARGET_CPU_LLVM_GENERATOR_H

#include "target/routine.h"

extern const Generator CPU_GENERATOR;

#endif
