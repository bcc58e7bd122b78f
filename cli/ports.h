// A model's inputs and outputs, for people to read.
#pragma once

#include "tenon.h"

// Adds "mask : int64[batch, 128, ?]" to a text, as text_append does.
void describe_port(char **text, const tenon_port *port);
// The same for each input, each after a line feed. The caller frees it.
char *list_inputs(const tenon_model *model);
