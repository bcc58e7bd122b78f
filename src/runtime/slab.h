// Packs buffers with known lifetimes into one slab.
#ifndef TENON_RUNTIME_SLAB_H
#define TENON_RUNTIME_SLAB_H

#include "base/arena.h"

#include <stdint.h>

// A buffer that is in use from one launch to another, both included.
typedef struct Lease {
    int64_t bytes;
    int first;
    int last;
    int64_t offset;
} Lease;

// Sets the offsets, so that buffers in use together do not overlap, and returns the slab's size.
// The leases stand in the order of their first launch.
int64_t slab_place(Arena *arena, Lease *leases, int count);
// The most bytes that are in use at once.
int64_t slab_peak(Arena *arena, const Lease *leases, int count);

#endif
