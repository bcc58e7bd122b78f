// What the files that implement tenon.h share.
#pragma once

#include "run/model.h"

extern const tenon_options DEFAULT_OPTIONS;

// Applies TENON_TARGET and TENON_EXACT_SHAPES, and checks TENON_CPU.
void options_read_environment(tenon_options *options);

// For a model that was loaded with TENON_OPTION_EVAL. This unwinds.
void warn_of_fixed_training(const tenon_model *model);

// An instance for Tenon's own use. It does not count as the model's first, so the caller may still
// freeze inputs, give a bundle or register operators.
Status instance_create_unseen(tenon_model *model, tenon_instance **instance);

// Where to set an input, within containers that are made if need be. NULL if memory runs out.
Datum *instance_make_place(tenon_instance *instance, const Port *port);

// Fills in what the output ports lack, by rehearsing a call with the example of each input. It does
// so once, and any thread may call it. Whatever it cannot find out stays unknown.
void describe_outputs_by_example(tenon_model *model);

// Fails if the model has had an instance. `what` starts the reason: "an input can be frozen".
Status model_check_unused(const tenon_model *model, const char *what);
