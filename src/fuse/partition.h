// Decides which primitives are stored, and which kernel computes what.
#pragma once

#include "fuse/group.h"

typedef struct PartitionRequest {
    const PrimGraph *g;
    // What must reach memory: results, the last updates of inputs, and checks.
    IntArray roots;
    bool fuse;
    // Inputs may share memory, so a write must wait for all reads, of any input.
    bool inputs_overlap;
} PartitionRequest;

typedef struct Partition {
    Indices indices;
    ARRAY(Group *) groups; // in the order in which they run
    ARRAY(Group *) prologue;
    // For each primitive, the one that names its buffer, or NONE if it is not stored. Updates in
    // place share the buffer of the first, or of the input that they update.
    Prim *buffer;
    // For each primitive, whether it is a constant of the Graph or is stored by the prologue.
    bool *is_kept;
} Partition;

Partition *partition(Arena *arena, const PartitionRequest *request);
