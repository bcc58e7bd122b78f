// The state of linking that outlives any one plan: the history of shapes, the names of launches,
// and the lock under which plans are made. Each model has one, and models that share their
// constants have the same one.
#pragma once

#include "code/history.h"

#include "ops/table/effects.h"
#include "os/locks.h"

typedef struct Shared {
    _Atomic int members;
    int64_t serial; // starts the keys of its constants
    // Guards all the rest. It is held while a plan is made, so threads that meet a new shape
    // together compile it, and pack its weights, only once.
    Mutex lock;
    History history;
    Arena arena;
    RowFinder rows; // of the operators that lowerings apply, parsed once for all traces
    Table name_places;
    ARRAY(const char *) names;
} Shared;

Shared *shared_create(void);
Shared *shared_join(Shared *shared);
// NULL is allowed.
void shared_leave(Shared *shared);

// As `attempt`, with the lock held.
Status shared_attempt(Shared *shared, void (*body)(void *context), void *context);
// A copy that outlives any plan.
const char *shared_keep_name(Shared *shared, const char *name);
