// Algebra and range analysis for the constructors in prim.c.
#ifndef TENON_PRIM_SIMPLIFY_H
#define TENON_PRIM_SIMPLIFY_H

#include "prim/prim.h"

Range prim_range(const PrimGraph *g, const PrimNode *node);

// A cheaper primitive with exactly the value of this elementwise operation, or NONE.
Prim prim_simplify(PrimGraph *g, Op op, DType dtype, const Prim *operands);

#endif
