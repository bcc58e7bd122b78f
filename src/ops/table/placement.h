// Which device an operator runs on: the one that it names, or else that of its first tensor on a
// GPU.
#ifndef TENON_OPS_PLACEMENT_H
#define TENON_OPS_PLACEMENT_H

#include "ops/table/schema.h"

// Makes that the device of new primitives. Operands on the CPU that have no dimensions may join it,
// as in eager, and so become scalars.
void place_call(Builder *b, const Schema *schema, Call *c);

#endif
