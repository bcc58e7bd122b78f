// Fusion between kernels that cannot share their loops. In attention a product feeds a softmax,
// which feeds another product, and each row of a result depends on just one row of the result
// before it. So the three can take a *band* of rows from start to finish, and then the next band.
// What passes between them is then one band long, and stays in the cache.
//
// This pass finds the *chains* of attention and of its gradient. Others are chosen by what they
// cost (compile/chains/rolling.h). The scheduler chooses the height of a band, and makes a nest of
// each chain (target/nest.h).
#pragma once

#include "fuse/chains/softmax.h"
#include "fuse/lower.h"

typedef struct Member {
    const Lowered *lowered;
    int number;   // of its group
    int key_axis; // along a row of what is passed, if the chain has a softmax
    // For each axis, how many of the chain's rows one step is. 0 for an axis within a row.
    int64_t row_steps[MAX_AXES];
} Member;

typedef enum ChainKind {
    CHAIN_OF_ROWS,   // each band takes its rows whole
    CHAIN_ATTENTION, // a product, a softmax and a product, which take the keys chunk by chunk
    CHAIN_GRADIENT,  // of attention: a product for each passed buffer, and then those that sum them
    CHAIN_ROLLING    // any kernels (compile/chains/rolling.h). It has no rows or softmax
} ChainKind;

// The kernels of one launch. Most chains are one kernel, which needs none of the other fields.
typedef struct Chain {
    ARRAY(Member) members;
    IntArray passed; // the buffers that go from one member to another, and that nothing else uses
    ChainKind kind;
    int64_t rows;
    // The rows make up a batch of matrices, one for each head in attention. Only within a matrix do
    // they follow each other along one axis of every kernel, so no band crosses into the next.
    int64_t matrix_rows;
    const Softmax *softmax; // of attention or its gradient
} Chain;

typedef ARRAY(Chain) Chains;

// chain.c. `kernels` are those of the partition's groups. The chains stand in the order in which
// they run.
Chains find_chains(Arena *arena, const Partition *partition, const Lowered *kernels, bool may_join);

// ---- rows.c ----

// Given the members, what they pass and the rows, this works out the rest. False if the members
// cannot run band by band.
bool chain_find_rows(const PrimGraph *g, Chain *chain);
// After that, this finds the `key_axis` of each member. False if one has none.
bool chain_find_keys(const PrimGraph *g, Chain *chain);

// Its place in `passed`, or NONE.
int chain_passed_index(const Chain *chain, Prim prim);
bool chain_passes(const Chain *chain, Prim prim);

// The axis along which a band runs, or NONE if it is one row.
int member_row_axis(const Member *member);
// The member's outer axes that number neither rows nor keys.
AxisSet member_columns(const Member *member);

static inline const Lowered *chain_last(const Chain *chain) {
    return chain->members.items[chain->members.count - 1].lowered;
}
