// Plans are for one shape, and only machine code is general. Widening decides, for each kernel of a
// draft, which of its numbers are passed at launch rather than compiled in (kernel/widen.h). It
// goes by the history of the kernel's site, so that shapes that were met before find their
// routines.
#pragma once

#include "code/history.h"
#include "compile/draft.h"

typedef enum Sizing {
    SIZING_EXACT,   // the draft's kernels are chosen for its own sizes
    SIZING_VARYING, // they are chosen alike for all sizes, and pass those that have differed
    SIZING_GENERAL  // the same, but they pass every number
} Sizing;

typedef struct Widener {
    int exact_shapes; // that a site may meet before its sizes count as varying
    int method;
    // By step, a name that its sites have in place of its number (`sites`, in trace/program.h); or
    // NULL.
    const int *site_steps;
    History *history;
    bool adds_to_history;
    const History *saved; // by an earlier process; or NULL
} Widener;

// A draft with its kernels widened, ready to be scheduled.
typedef struct Widening {
    Arena *arena;
    Widener widener;
    const Draft *draft;
    Sizing sizing;
    Table ordinals;           // by site
    Widened *kernels;         // one for each of the draft's
    bool has_too_many_shapes; // for SIZING_EXACT, at some site
    bool is_new;              // a site has been widened in a way that its history did not have
} Widening;

// The draft must have been made with the policy for this sizing.
Widening *widen_draft(Arena *arena, Widener widener, const Draft *draft, Sizing sizing);
// One more of its kernels: one of the prologue's.
Widened widen_kernel(Widening *widening, const Lowered *lowered);

static inline const Policy *policy_for(Sizing sizing) {
    return sizing == SIZING_EXACT ? &FOR_EXACT_SIZES : &FOR_VARYING_SIZES;
}
