// In the files of PyTorch 2.6 and older, a node does not say which arguments were given by name.
// Each has its name, and those that were left to their defaults are missing. To pass all by name
// would be right, but the passes that look for patterns know operands by position. So the operator
// table stands in for PyTorch's schemas.
#pragma once

#include "ops/table/effects.h"

// How many of the arguments with these names can go by position. `kind` is "aten::add". If no row
// has these names, only the first does.
int count_positional(RowFinder *finder, const char *kind, const char *const *names, int count);
