// What backward operators share. Each takes the gradient of a forward operator's result first, and
// gives the gradients of that operator's inputs. The lowerings write dy for the one and dx for the
// other. Parameters have the forward operator's names, so its code for reading them serves here
// too.
#pragma once

#include "ops/table/table.h"

// x, widened. Autograd always gives it these sizes and this dtype, and eager checks only some of
// that, so anything else is left to the host.
static inline Tensor *expect_operand(Builder *b, Tensor *x, const Layout *sizes, DType dtype) {
    if (!x || x->dtype != dtype || !layout_same_sizes(layout_of(x), sizes))
        unsupported("expected an operand of type %s and sizes %s", dtype_name(dtype),
                    sizes_text(b, sizes));
    return widen(b, x);
}
