// A sample of the catalogue, compiled, against the interpreter. The operands are those on which
// processors differ: NaN, infinities, signed zeros, subnormals, and the ends of each integer type.
#pragma once

#include "catalogue.h"

// A sample's buffers, twice over. They start equal.
typedef struct Trial {
    const Sample *sample;
    const char *target;
    Argument *compiled;
    Argument *interpreted;
    uint64_t random;
    // By how much a float that a library's function gives may differ. All else is exact.
    int library_ulps;
} Trial;

// Runs the code on the trial's `compiled` buffers.
typedef void (*Launcher)(const void *code, const Trial *t);

size_t sample_bytes(const Sample *sample, int buffer);
// `expanded` is the sample's kernel, expanded for the target. Prints the first differences.
bool trial_agrees(Trial *t, const Kernel *expanded, Launcher launch, const void *code);
