// A file holds only tensors, and a command line spells only numbers. A model may want the other.
#pragma once

#include "tenon.h"

// Where the port takes a number, this turns a 0-dim tensor into one, and a 1-dim tensor into a list
// of them. Where it takes a tensor of one dtype, this turns a number or nested lists of numbers
// into that. Any other value stays, for the library to judge.
void fit_to_port(tenon_value *value, const tenon_port *port);
