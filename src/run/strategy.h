// A region can be compiled for exact sizes or for varying ones, and with more or fewer shortcuts.
// This decides which of those drafts becomes the plan. It prefers one whose routines exist already.
// Otherwise the first few shapes get exact kernels, and later ones get widened kernels.
#pragma once

#include "run/model.h"

// A region, for the values in an instance's frame.
typedef struct RegionCall {
    tenon_instance *instance;
    int step;
    bool inputs_overlap;
} RegionCall;

// These need the lock of the model's Shared, and unwind.

// With as many shortcuts as the weights allow. `is_redo` is as in Plan, and `is_first` as in
// LinkRequest.
Plan *make_plan(RegionCall call, bool is_redo, bool is_first);

// A plan keeps nothing that only `explain` needs. This makes again what it was linked from.
const Widening *widening_of_plan(Arena *arena, RegionCall call, const Plan *plan);

// The draft for exact sizes, which is not widened or linked.
const Draft *draft_region(Arena *arena, RegionCall call);

typedef ARRAY(const Machine *) Machines;

// Adds to the bundle what the region's plan would need on each machine, and what would serve any
// other shape. Returns how the region ends.
Exit add_region_to_bundle(RegionCall call, Bundle *bundle, History *history, Machines machines);

// Under which a bundle keeps the model's history. It is the same whatever the sizes in the Graph.
Bytes history_key(Arena *arena, const tenon_model *model);
