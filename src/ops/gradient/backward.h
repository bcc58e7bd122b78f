// What backward operators share. Each takes the gradient of a forward operator's result first, and
// gives the gradients of that operator's inputs. The lowerings write dy for the one and dx for the
// other.
#ifndef TENON_OPS_BACKWARD_H
#define TENON_OPS_BACKWARD_H

#include "ops/table/table.h"

// The call without its first argument, for the forward operator's code to read.
Call without_gradient(const Call *c);
// x, widened. Autograd always gives it these sizes and this dtype, and eager checks only some of
// that, so anything else is left to the host.
Tensor *expect_operand(Builder *b, Tensor *x, const Layout *sizes, DType dtype);

#endif
