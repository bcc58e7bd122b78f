// Goes through the keys of attention chunk by chunk, and leaves out those that no query of the
// present band may see. The keys are the nest's only inner axis.
#pragma once

#include "target/nest.h"

// The step ON_REQUEST that stores a byte for each key, which says whether any row may see it.
typedef struct Mask {
    int step; // or NONE
    size_t seen_at;
} Mask;

// Start it as {.rest = {0, the number of keys}}.
typedef struct KeyWalk {
    Stretch rest;
    Stretch masked; // those that the mask last ran for
} KeyWalk;

// Takes the next chunk from the rest. It may be empty.
Status keys_next(KeyWalk *walk, Tile *tile, Mask mask, Stretch *keys);
// Runs a step ON_REQUEST on these keys.
Status keys_run_step(Tile *tile, int step, Stretch keys);

static inline int64_t keys_in_chunk(const Tile *tile) {
    return tile->nest->axes.items[tile->nest->inner.items[0]].block;
}
