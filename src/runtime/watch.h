// Watches keep shortcuts (prim/prim.h) from changing more than rounding. Frozen memory is watched
// once, while a plan is made, and any other in each run, as soon as it has been stored. If it is
// out of range, the plan is made, or the region run, again with fewer shortcuts.
#ifndef TENON_RUNTIME_WATCH_H
#define TENON_RUNTIME_WATCH_H

#include "prim/prim.h"

// A status that no caller of the library sees.
extern const Status OUT_OF_RANGE;

typedef struct Watch {
    DType dtype; // float32 or float64
    int64_t count;
    double limit;
} Watch;

static inline Watch watch_of(const PrimNode *node) {
    return (Watch){node->dtype, node->count, node->limit};
}

// Fails with OUT_OF_RANGE unless every element is smaller than the limit in magnitude.
Status watch_check(Watch watch, const void *elements);

#endif
