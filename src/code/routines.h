// Where routines come from: memory, the model's bundle, the disk, or else a compiler. Those that
// must be compiled are first only ordered, so that all of a plan's can be compiled in parallel.
#pragma once

#include "code/bundle.h"
#include "target/routine.h"

// Values of base/cache.h that a plan keeps alive: its routines, and what its code loaded.
typedef ARRAY(void *) Held;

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
// Compiles those that have been ordered. One that fails is left unloaded.
void routines_compile(RoutineFinder *finder);

// Compiles those that the bundle lacks, and adds them to it. `is_new` says which those were.
void routines_add_to_bundle(Arena *arena, Bundle *bundle, const Blueprint *blueprints, int count,
                            bool *is_new);

void held_release(Held *held);
// Frees the routines that no plan holds.
void routines_trim(void);
