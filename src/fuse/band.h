// Fusion between kernels that cannot share a loop nest. In attention a product feeds a softmax,
// which feeds another product, and each row of the scores depends on one row of the step before.
// So the three can take a *band* of rows from start to finish, and then the next band. What passes
// between them is then one band long, and stays in the cache.
#ifndef TENON_FUSE_BAND_H
#define TENON_FUSE_BAND_H

#include "fuse/lower.h"

enum { MAX_CHAIN = 3 };

// The kernels of one launch. Most chains are one kernel, which needs none of the other fields.
typedef struct Chain {
    int count;
    const Lowered *kernels[MAX_CHAIN];
    Prim passed[MAX_CHAIN - 1]; // from each kernel to the next; nothing else uses them
    int64_t rows;
    // A band lies within a run of this many rows, which in each kernel follow each other along one
    // axis.
    int64_t run;
    // For each kernel and axis, how many rows one step is. 0 for an axis that lies within a row.
    int64_t row_steps[MAX_CHAIN][MAX_AXES];
} Chain;

typedef ARRAY(const Chain *) Chains;

// `kernels` are those of the partition's groups. The chains stand in the order in which they run.
Chains find_chains(Arena *arena, const Partition *partition, const Lowered *kernels, bool may_join);

bool chain_passes(const Chain *chain, Prim prim);

#endif
