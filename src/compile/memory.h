// The memory planner: where each buffer of a draft lies. Views and containers are gone by now, so a
// buffer is in use exactly from the first launch that binds it to the last.
#pragma once

#include "fuse/chains/chain.h"
#include "trace/live_outs.h"

typedef enum PlacementKind {
    IN_SLAB,     // a temporary, at `offset` bytes in the slab of its device
    IN_SOURCE,   // the memory of the region's source `index`
    IN_LIVE_OUT, // the memory of its live-out `index`
    IN_CONSTANT, // a frozen weight, or what the prologue computes from some
    IN_FLAG,     // where launches are queued: the byte that a failed check sets
    IN_BAND      // passed within a chain, so that only one band of it ever exists
} PlacementKind;

typedef struct Placement {
    PlacementKind kind;
    int index;
    int64_t offset;
} Placement;

// One block of memory for all the temporaries on a device.
typedef struct Slab {
    Device device;
    int64_t bytes;
    int64_t peak_bytes; // the most that are in use at once, which no slab could be less than
} Slab;

typedef struct MemoryPlan {
    Placement *placements; // by the primitive that names a buffer
    // The CPU's, and then one for each other device that has a launch.
    ARRAY(Slab) slabs;
} MemoryPlan;

MemoryPlan plan_memory(Arena *arena, const Partition *partition, Chains launches,
                       const LiveOuts *live_outs);
// The device's place among the slabs, or NONE.
int memory_slab_of(const MemoryPlan *plan, Device device);

// memory_verify.c: fails with TENON_ERROR_INVALID if a launch could find a buffer overwritten.
void memory_verify(Arena *arena, const Partition *partition, Chains launches,
                   const MemoryPlan *plan);
