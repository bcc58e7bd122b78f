// The memory planner: where each buffer of a plan lies. Views and containers are gone by now, so a
// buffer is in use exactly from the first launch that binds it to the last.
#ifndef TENON_RUNTIME_MEMORY_H
#define TENON_RUNTIME_MEMORY_H

#include "fuse/band.h"
#include "runtime/launch.h"
#include "trace/products.h"

typedef struct MemoryPlan {
    Place *places; // by the primitive that names a buffer
    int64_t slab_bytes;
    int64_t peak_bytes; // the most that are in use at once, which no slab could be less than
} MemoryPlan;

MemoryPlan plan_memory(Arena *arena, const Partition *partition, Chains chains,
                       const Products *products);

// memory_verify.c: fails with TENON_ERROR_INVALID if a launch could find a buffer overwritten.
void memory_verify(Arena *arena, const Partition *partition, Chains chains, const MemoryPlan *plan);

#endif
