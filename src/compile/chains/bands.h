// A chain (fuse/chains/chain.h) as a nest. Its outer axes are the chain's matrices and the rows of
// one, so a tile is a band. Each step is a slice of a kernel (kernel/slice.h) for that band.
#pragma once

#include "compile/schedule.h"
#include "target/nest.h"

typedef struct Banding {
    Scheduler *scheduler;
    const PrimGraph *g;
    const Chain *chain;
    const Widened *widened;
    const char *name;
    ScheduledLaunch *launch;
    Nest *nest;
    int64_t height;
    int64_t *passed_at; // where each of the chain's passed buffers lies among the locals
} Banding;

// One member's kernel, or a copy of it to which locals are added as further buffers.
typedef struct BandKernel {
    const Member *member;
    const Kernel *k;
    const char *role;        // ends its name, for profilers; or NULL
    ARRAY(int64_t) local_at; // as in SliceRequest
    AxisSet whole_in_locals; // the same
    AxisSet unused;          // axes that the slice leaves out
    int chunk_axis;          // which follows the nest's inner axis, or NONE
    bool is_ragged;          // along that axis, even where the chunks divide it
} BandKernel;

// A member's kernel, widened or not.
static inline const Kernel *banded_kernel(const Banding *b, int member) {
    return b->widened[b->chain->members.items[member].number].kernel;
}

// Gives the nest its outer axes, for bands whose longest rows have this many bytes.
void choose_bands(Banding *b, int64_t row_bytes, bool is_masked);
// A member's kernel as it is. `passed_at` must have been filled in.
BandKernel band_kernel(const Banding *b, int member);
// Schedules a step's slice, and makes it the last of one of the nest's lists.
void add_scheduled_step(Banding *b, int list, NestStep step, const char *role);
// The same, after slicing the kernel to one band.
void add_band_step(Banding *b, int list, const BandKernel *kernel);

// All the steps of each other kind of chain, from the file of that name.
void add_attention_steps(Banding *b);
void add_gradient_steps(Banding *b);
void add_rolling_steps(Banding *b);

void schedule_chain(Scheduler *s, const Draft *draft, const Widened *widened, int number,
                    ScheduledLaunch *launch);
