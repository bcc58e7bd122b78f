// Turns a group into a kernel.
#pragma once

#include "fuse/partition.h"
#include "kernel/kernel.h"

// A kernel's buffer starts `offset` elements into the buffer of `prim`. Keeping offsets out of the
// kernel lets it serve every row of a loop, and every piece of a cat.
typedef struct Binding {
    Prim prim;
    int64_t offset;
    bool is_frozen; // as its access is
} Binding;

typedef struct Lowered {
    const Group *group;
    Kernel *kernel;
    ARRAY(Binding) buffers;
    IntArray scalars;  // uniform primitives
    IntArray computed; // the primitives that it computes, with repeats
} Lowered;

Lowered lower_group(Arena *arena, Partition *partition, const Group *group);
// Its loop, and the primitives that it computes and stores.
void group_print(const Lowered *lowered, PrimListing listing, Text *text);
