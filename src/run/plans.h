// A model's plans: for each step at which a region starts, a bounded list with the latest used
// first.
//
// Plans are reference-counted. The list holds a reference to each, and an instance holds one to the
// plan that it used last at each step. A warm call therefore takes no lock, and a plan that is
// evicted lives until nobody runs it.
#pragma once

#include "run/model.h"

// Finds or makes the plan for the values in the frame, and leaves the workspace as plan_matches
// does. The instance holds it until it next asks at that step.
Status plans_find(tenon_instance *instance, int step, bool is_redo, const Plan **plan);

// A CUDA graph may be replayed long after its plan has been evicted. So the plan that the instance
// has just run at this step is kept, with its constants, until plans_unpin ends the model.
void plans_pin(tenon_instance *instance, int step);
void plans_unpin(tenon_model *model);

// Empties the model's lists. Any thread may do this, at any time.
void plans_forget(tenon_model *model);
// Drops the instance's references to the plans that it used last.
void plans_let_go(tenon_instance *instance);
