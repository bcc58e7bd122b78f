// Small kernels that between them ask a code generator for everything, in every dtype: each
// elementwise operation and cast, each form of load and store, and each reduction.
#pragma once

#include "kernel/kernel.h"

typedef struct SampleBuffer {
    const char *name;
    int64_t count;
} SampleBuffer;

// Its slots are pinned and it has no scalars, so its arguments are just its buffers. Whatever they
// hold, it stays inside them.
typedef struct Sample {
    const char *name;
    Kernel *k;
    ARRAY(SampleBuffer) buffers;
    bool reduces; // so a result may depend on the order of a sum
} Sample;

typedef ARRAY(Sample) Samples;

Samples catalogue(Arena *arena);
