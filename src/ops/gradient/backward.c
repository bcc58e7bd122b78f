#include "ops/gradient/backward.h"

Call without_gradient(const Call *c) {
    Call forward = *c;
    forward.count--;
    forward.args++;
    for (int i = 0; i < MAX_PARAMETERS; i++)
        forward.x[i] = i < forward.count ? c->x[i + 1] : NULL;
    return forward;
}

Tensor *expect_operand(Builder *b, Tensor *x, const Layout *sizes, DType dtype) {
    if (!x || x->dtype != dtype || !layout_same_sizes(layout_of(x), sizes))
        unsupported("expected an operand of type %s and sizes %s", dtype_name(dtype),
                    sizes_text(b, sizes));
    return widen(b, x);
}
