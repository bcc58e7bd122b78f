// A shortcut (prim/prim.h) changes no more than rounding, as long as certain primitives stay below
// a limit. Frozen ones are checked once, while a plan is linked, and others in each run, as soon as
// they have been stored. If one is out of range, the plan is made, or the region run, again with
// fewer shortcuts.
#pragma once

#include "prim/prim.h"

// A status that no caller of the library sees.
extern const Status OUT_OF_RANGE;

typedef struct Limit {
    DType dtype; // float32 or float64
    int64_t count;
    double magnitude;
} Limit;

static inline Limit limit_of(const PrimNode *node) {
    return (Limit){node->dtype, node->count, node->limit};
}

// Whether every element is smaller than the limit.
bool limit_holds(Limit limit, const void *elements);
// The same, on several threads. It fails with OUT_OF_RANGE.
Status limit_check(Limit limit, const void *elements);
