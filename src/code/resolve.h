// Resolving makes scheduled kernels runnable. For each it finds the routines of one of its forms,
// or else leaves it to the interpreter.
#pragma once

#include "code/routines.h"
#include "compile/schedule.h"

typedef struct Resolver {
    Scheduler *scheduler;
    RoutineFinder finder;
    bool strict;     // the interpreter is an error, unless it was asked for
    bool may_settle; // the usual form will do, if the routines of a faster one cannot be had

    // These start as zero. They record how far through the scheduler's kernels each step below has
    // got.
    ARRAY(struct Resolution) found;
    int finished_count;
} Resolver;

// Both steps take the kernels that have been scheduled since they were last called.

// Chooses each kernel's form, and finds or orders its routines. False if one would have to be
// compiled, and the finder may not do that.
bool resolver_find(Resolver *resolver);
// Compiles what was ordered, and loads the code. Where that cannot be done, it warns once for each
// cause and uses the interpreter. Returns whether that has replaced a form that had been chosen.
bool resolver_finish(Resolver *resolver);

// Instead of those two, this adds the routines of every form to a bundle.
void add_scheduled_to_bundle(const Scheduler *scheduler, Bundle *bundle);
