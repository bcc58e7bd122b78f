// Algebra and range analysis for the constructors in prim.c.
#pragma once

#include "prim/prim.h"

Range prim_range(const PrimGraph *g, const PrimNode *node);

// A cheaper primitive with exactly the value of this elementwise operation, or NONE.
Prim prim_simplify(PrimGraph *g, Op op, DType dtype, const Prim *operands);
