// What the files that implement tenon.h share.
#pragma once

#include "run/model.h"

extern const tenon_options DEFAULT_OPTIONS;

// Applies TENON_TARGET and TENON_EXACT_SHAPES, and checks TENON_CPU.
void options_read_environment(tenon_options *options);

// For a model that was loaded with TENON_OPTION_EVAL. This unwinds.
void warn_of_fixed_training(const tenon_model *model);

// `what` can be done only before the model's first instance.
Status model_check_unused(const tenon_model *model, const char *what);
