// Where routines come from: memory, the model's bundle, the disk, or else a compiler. Those that
// must be compiled are first only ordered, so that all of a plan's can be compiled in parallel.
#pragma once

#include "base/cache.h"
#include "code/bundle.h"
#include "target/routine.h"

typedef struct RoutineFinder {
    Arena *arena;
    const Bundle *bundle; // or NULL
    bool may_compile;
    Arena *kept; // for `held`
    Held *held;

    // These start as zero.
    Table places; // in `held`
    ARRAY(struct Order) orders;
    int ordered_count;
    int loaded_count;    // from a file
    const char *failure; // of the first order that failed
} RoutineFinder;

// Fails with TENON_ERROR_UNSUPPORTED if the routine would have to be compiled, and cannot or may
// not.
const Routine *routines_find(RoutineFinder *finder, const Blueprint *blueprint);
// Orders a routine for a bundle, unless that has it or it has been ordered. Says whether it did.
bool routines_order_for(RoutineFinder *finder, Bundle *bundle, const Blueprint *blueprint);
// Compiles those that have been ordered. One that fails is left unloaded, or out of its bundle.
void routines_compile(RoutineFinder *finder);

// Frees the routines that no plan holds.
void routines_trim(void);
