// The inputs of a model: read from the command line, or made up. Each function gives a new tuple
// with one item for each input, which the caller destroys.
#ifndef TENON_CLI_INPUTS_H
#define TENON_CLI_INPUTS_H

#include "request.h"
#include "tenon.h"

tenon_value *inputs_read(const tenon_model *model, const Request *request);

// Makes them up from the model's types if the request gives none.
tenon_value *inputs_read_or_make_up(const tenon_model *model, const Request *request);

// One line: "inputs: x = float32[4, 8], p = 0.5".
void inputs_print(const tenon_model *model, const tenon_value *inputs);

#endif
