// The counters behind tenon_stat.
#pragma once

#include "tenon.h"

#include <stdatomic.h>
#include <stdint.h>

typedef enum Stat {
    STAT_TRACES,
    STAT_KERNELS_COMPILED,
    STAT_KERNELS_LOADED,
    STAT_KERNEL_LAUNCHES,
    STAT_INTERPRETED_LAUNCHES,
    STAT_HOST_OPS,
    STAT_INTERPRETED_GPU_LAUNCHES,
    STAT_COUNT
} Stat;

// One instance's launches. A counter that all threads shared would cost each call a locked
// instruction, and a cache line that is usually in another core.
typedef struct Tally {
    struct Tally *next;
    struct Tally **link; // what points to it
    _Atomic int64_t launches;
} Tally;

void tally_open(Tally *tally);
void tally_close(Tally *tally);

// Only one thread at a time adds to it.
static inline void tally_add(Tally *tally, int64_t launches) {
    launches += atomic_load_explicit(&tally->launches, memory_order_relaxed);
    atomic_store_explicit(&tally->launches, launches, memory_order_relaxed);
}

void stat_add(Stat stat, int64_t amount);
// Counts a launch that the interpreter runs, of a kernel whose tensors are on this device.
void stat_add_interpreted(tenon_device device);
