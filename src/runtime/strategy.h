// How a model gets a plan: with code that it has already if that will do, exactly for its first
// shapes, and widened from then on.
#ifndef TENON_RUNTIME_STRATEGY_H
#define TENON_RUNTIME_STRATEGY_H

#include "runtime/model.h"

// These need the family's lock, and unwind.

// For the values in the instance's frame, with as many shortcuts as the weights allow. `is_redo` is
// as in Plan, and `is_first` as in PlanRequest.
Plan *make_plan(tenon_instance *instance, int step, bool inputs_overlap, bool is_redo,
                bool is_first);
// Plans keep nothing that only a report needs, so this makes one that serves the frame again, in
// the same way.
void report_on_plan(tenon_instance *instance, int step, const Plan *plan, struct Report *report);

// Adds to the bundle what such a plan needs on one machine, and the general form of that. Returns
// how the region ends.
Exit record_plan(tenon_instance *instance, int step, bool inputs_overlap, Bundle *bundle,
                 History *history, const Machine *machine);

// Under which a bundle keeps the model's history. It is the same whatever the sizes in the Graph.
Bytes history_key(Arena *arena, const tenon_model *model);

#endif
