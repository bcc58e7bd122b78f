// The inputs of a model: read from the command line, or made up.
#ifndef TENON_CLI_INPUTS_H
#define TENON_CLI_INPUTS_H

#include "program.h"
#include "request.h"
#include "tenon.h"

typedef enum Missing { MISSING_IS_REFUSED, MISSING_IS_MADE_UP } Missing;

// Runs the program once on these inputs.
typedef tenon_status (*Trial)(void *context, const tenon_value *inputs);

// Finds the inputs, lists them if any might be made up, and passes them to `trial`. If that fails
// and some are made-up integers, which may be indices, it is repeated with smaller ones. The result
// is a tuple with one item for each input, which the caller destroys.
tenon_value *inputs_try(Program *program, const Request *request, Missing missing, Trial trial,
                        void *context);

#endif
