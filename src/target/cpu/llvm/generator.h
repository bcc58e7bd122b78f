// Routines for a CPU: a kernel's loops, or with no kernel the microkernel whose choices are a
// TileShape.
#pragma once

#include "target/routine.h"

extern const Generator CPU_GENERATOR;
