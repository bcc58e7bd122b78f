// Where a plan's routines come from: memory, the model's bundle, the disk, or else a compiler.
// Those to compile are only ordered, so that all of a plan's can be compiled in parallel.
#ifndef TENON_RUNTIME_ROUTINES_H
#define TENON_RUNTIME_ROUTINES_H

#include "code/bundle.h"
#include "target/routine.h"

typedef ARRAY(Routine *) Routines;

typedef struct Supplier {
    Arena *arena;
    const Bundle *bundle; // or NULL
    Bundle *recording;    // or NULL. It gets the routines instead, and none of them can be run
    bool may_compile;
    // The plan's, which keep their code alive.
    Arena *kept;
    Routines *held;

    // These start as zero.
    Table places; // in `held`
    ARRAY(struct Order) orders;
    int ordered_count;
    int loaded_count;    // from a file
    const char *failure; // of the first order that failed
} Supplier;

// Fails with TENON_ERROR_UNSUPPORTED if the routine would have to be compiled, and cannot or may
// not.
const Routine *supplier_find(Supplier *supplier, const Blueprint *blueprint);
// A routine that fails is left unloaded.
void supplier_compile(Supplier *supplier);

void routines_release(Routines *held);
// Frees those that no plan holds.
void routines_trim(void);

#endif
