// Which device an operator runs on: the one that it names, or else that of its first tensor on a
// GPU.
#pragma once

#include "ops/table/schema.h"

// Makes that the device of new primitives. Eager lets an operator on a GPU take a 0-dim tensor that
// is on the CPU, so this turns such operands into scalars, which a kernel gets as arguments.
void place_call(Builder *b, Call *c);
