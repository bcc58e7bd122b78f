// Running sums and products.
#include "ops/table/table.h"

// Eager keeps the total of float32 in float64, and that of 16-bit floats in float32. A scan
// does the first by itself, for a sum.
static Tensor *lower_cumulative(Builder *b, const Call *c) {
    Tensor *x = c->x[0];
    int dim = dim_argument(b, c, 1, rank_of(x));
    DType dtype = dtype_argument(b, c, 2, dtype_is_float(x->dtype) ? x->dtype : TENON_INT64);
    if (dtype == TENON_BOOL)
        refuse_dtype(dtype);
    x = cast(b, x, dtype);
    if (!rank_of(x))
        return finish(b, x, dtype);
    x = dtype == TENON_FLOAT32 && c->row->op == OP_MUL ? cast(b, x, TENON_FLOAT64) : widen(b, x);
    return finish(b, scan(b, c->row->op, x, dim), dtype);
}

static Tensor *lower_cumulative_in_place(Builder *b, const Call *c) {
    Tensor *x = c->x[0];
    Tensor *totals = lower_cumulative(b, c);
    if (dtype_argument(b, c, 2, x->dtype) != x->dtype)
        invalid("in place, the dtype must be the tensor's own");
    if (x->dtype == TENON_BOOL)
        refuse_dtype(x->dtype);
    tensor_write(b, x, cast(b, totals, x->dtype));
    return x;
}

// clang-format off
const Operator CUMULATIVE_OPERATORS[] = {
    {"cumsum(Tensor self, int dim, int? dtype=None)", .lower = lower_cumulative, .op = OP_ADD},
    {"cumprod(Tensor self, int dim, int? dtype=None)", .lower = lower_cumulative, .op = OP_MUL},
    {"cumsum_(written aliased Tensor self, int dim, int? dtype=None)", .lower = lower_cumulative_in_place, .op = OP_ADD},
    {"cumprod_(written aliased Tensor self, int dim, int? dtype=None)", .lower = lower_cumulative_in_place, .op = OP_MUL},
    {0},
};
// clang-format on
