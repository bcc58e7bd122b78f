// The inputs and outputs of an ONNX file, which have names, dtypes and shapes of their own.
#pragma once

#include "tenon.h"

// Adds "mask : int64[batch, 128, ?]" to a text, as text_append does.
void describe_port(char **text, const tenon_port *port);

// ONNX has no plain numbers. So where the port takes a tensor, this turns a number or nested lists
// of numbers into one. It does nothing for NULL.
void fit_to_port(tenon_value *value, const tenon_port *port);
