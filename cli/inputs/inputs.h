// The inputs of a model: read from the command line, or made up. They are put together in the
// arguments of the program's instance, so it must have one.
#pragma once

#include "inputs/ranges.h"
#include "program.h"
#include "tenon.h"

typedef enum Missing { MISSING_IS_REFUSED, MISSING_IS_MADE_UP } Missing;

// Runs the program once on these inputs.
typedef tenon_status (*Trial)(void *context, const tenon_value *inputs);

// Finds the inputs, lists them if any might be made up, and passes them to `trial`. If that fails
// and some are made-up integers, which may be indices, it is repeated with smaller ones. The result
// is a tuple with one item for each input, which the caller destroys.
tenon_value *inputs_try(Program *program, Missing missing, Trial trial, void *context);

// Whether the file itself says what each input is: it has a default or an example, or is a float.
bool inputs_are_known(const tenon_model *model);
// Whether it has a default or a shape for each, in which sizes may be open.
bool inputs_have_shapes(const tenon_model *model);
// Finds the inputs as inputs_try does at first, and lists them after the heading.
tenon_value *inputs_choose(const Program *program, const char *heading);

// The ranges in the program's call. If it has none, its inputs are listed.
Ranges inputs_find_ranges(const Program *program);

typedef struct Outcome {
    tenon_status status;
    tenon_value *inputs; // after a success; the caller destroys them
    char *error;         // after a failure; the caller frees it
} Outcome;

// As inputs_try with missing inputs made up, for the ranges' present sizes. It prints nothing, and
// lives through a trial that fails.
Outcome inputs_try_sizes(Program *program, Ranges *ranges, Trial trial, void *context);
