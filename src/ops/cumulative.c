// Running sums and products.
#include "ops/table.h"

// Eager keeps the total of float32 in float64, and that of 16-bit floats in float32.
static Tensor *lower_cumulative(Builder *b, const Call *c) {
    Tensor *x = c->x[0];
    int dim = dim_argument(b, c, 1, rank_of(x));
    DType dtype = dtype_argument(b, c, 2, dtype_is_float(x->dtype) ? x->dtype : TENON_INT64);
    if (dtype == TENON_BOOL)
        refuse_dtype(dtype);
    x = cast(b, x, dtype);
    if (!rank_of(x))
        return finish(b, x, dtype);
    x = dtype == TENON_FLOAT32 ? cast(b, x, TENON_FLOAT64) : widen(b, x);
    return finish(b, scan(b, c->row->op, x, dim), dtype);
}

// clang-format off
const Operator CUMULATIVE_OPERATORS[] = {
    {"cumsum(Tensor self, int dim, int? dtype=None)", .lower = lower_cumulative, .op = OP_ADD},
    {"cumprod(Tensor self, int dim, int? dtype=None)", .lower = lower_cumulative, .op = OP_MUL},
    {0},
};
// clang-format on
