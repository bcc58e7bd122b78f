// Routines for a CPU: a kernel's loops, or with no kernel the microkernel whose choices are a
// TileShape.
#ifndef TENON_TARGET_CPU_GENERATOR_H
#define TENON_TARGET_CPU_GENERATOR_H

#include "target/routine.h"

extern const Generator CPU_GENERATOR;

#define ALL_TASKS INT64_MAX

static inline int64_t routine_run(const Routine *routine, const Argument *arguments, int64_t first,
                                  int64_t last) {
    return routine->function(arguments, first, last, routine->functions);
}

#endif
