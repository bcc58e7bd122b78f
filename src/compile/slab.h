// Packs buffers with known lifetimes into one slab.
#pragma once

#include "base/arena.h"

#include <stdint.h>

// A buffer that is in use from one launch to another, both included.
typedef struct Lifetime {
    int64_t bytes;
    int first;
    int last;
    int64_t offset;
} Lifetime;

// Sets the offsets, so that buffers in use together do not overlap, and returns the slab's size.
// The lifetimes stand in the order of their first launch.
int64_t slab_place(Arena *arena, Lifetime *lifetimes, int count);
// The most bytes that are in use at once.
int64_t slab_peak(Arena *arena, const Lifetime *lifetimes, int count);
