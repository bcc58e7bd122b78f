// Running sums, products and extremes.
#include "ops/table/table.h"

// Eager keeps the total of float32 in float64, and that of 16-bit floats in float32. `scan` carries
// a float32 sum in float64 by itself, so only a product is converted here.
static Tensor *running_totals(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    int dim = dim_argument(b, c, "dim", rank_of(x));
    DType dtype = dtype_argument(b, c, "dtype", dtype_is_float(x->dtype) ? x->dtype : TENON_INT64);
    x = cast(b, x, dtype);
    if (!rank_of(x) || !count_of(x))
        return finish(b, x, dtype);
    if (dtype == TENON_BOOL)
        refuse_dtype(dtype);
    x = dtype == TENON_FLOAT32 && c->row->op == OP_MUL ? cast(b, x, TENON_FLOAT64) : widen(b, x);
    return finish(b, scan(b, c->row->op, x, dim), dtype);
}

static Tensor *lower_cumulative(Builder *b, const Call *c) {
    Tensor *totals = running_totals(b, c);
    if (!c->is_in_place)
        return totals;
    Tensor *x = operand(c, "self");
    if (dtype_argument(b, c, "dtype", x->dtype) != x->dtype)
        invalid("in place, the dtype must be the tensor's own");
    if (x->dtype == TENON_BOOL && rank_of(x) && count_of(x))
        refuse_dtype(x->dtype);
    tensor_write(b, x, cast(b, totals, x->dtype));
    return x;
}

// The position is that of the latest element that was the extreme when it came, or a NaN.
static Value lower_running_extreme(Builder *b, const Call *c) {
    Tensor *input = operand(c, "self");
    int dim = dim_argument(b, c, "dim", rank_of(input));
    if (!rank_of(input))
        return RESULTS(b, c, finish(b, input, input->dtype),
                       finish(b, int_value(b, 0).tensor, TENON_INT64));
    Tensor *x = widen(b, input);
    Tensor *extremes = scan(b, c->row->op, x, dim);
    Tensor *leads = binary(b, OP_OR, binary(b, OP_EQ, x, extremes), binary(b, OP_NE, x, x));
    Tensor *places = only_where(b, leads, iota(b, sizes_of(x)[dim], dim, rank_of(x)));
    Tensor *positions = scan(b, OP_MAX, places, dim);
    return RESULTS(b, c, finish(b, extremes, input->dtype), positions);
}

// exp(x - peak), where the peak is no less than x. Equal infinities count as equal.
static Tensor *relative_to(Builder *b, Tensor *x, Tensor *peak) {
    return unary(b, OP_EXP, zero_where(b, binary(b, OP_EQ, x, peak), binary(b, OP_SUB, x, peak)));
}

// Each sum is kept relative to the greatest element so far, so none overflows or vanishes. No scan
// rescales as it goes. So each round doubles the span that the sums cover instead, by adding the
// sum that ends where that span begins.
static Tensor *lower_logcumsumexp(Builder *b, const Call *c) {
    Tensor *input = operand(c, "self");
    int dim = dim_argument(b, c, "dim", rank_of(input));
    if (!rank_of(input) || !count_of(input))
        return finish(b, input, input->dtype);
    Tensor *x = widen(b, require_float(input));
    Tensor *peaks = scan(b, OP_MAX, x, dim);
    Tensor *sums = relative_to(b, x, peaks);
    int64_t length = sizes_of(x)[dim];
    for (int64_t span = 1; span < length; span *= 2) {
        Tensor *scale = relative_to(b, narrow(b, peaks, dim, 0, length - span),
                                    narrow(b, peaks, dim, span, length - span));
        Tensor *later = multiply_add(b, narrow(b, sums, dim, 0, length - span), scale,
                                     narrow(b, sums, dim, span, length - span));
        sums = join_row_major(b, (Tensor *[]){narrow(b, sums, dim, 0, span), later}, 2, dim);
    }
    return finish(b, binary(b, OP_ADD, peaks, unary(b, OP_LOG, sums)), input->dtype);
}

// clang-format off
const Operator CUMULATIVE_OPERATORS[] = {
    {"cumsum(Tensor self, int dim, int? dtype=None)", PLAIN, OWN_IN_PLACE, .lower = lower_cumulative, .op = OP_ADD},
    {"cumprod(Tensor self, int dim, int? dtype=None)", PLAIN, OWN_IN_PLACE, .lower = lower_cumulative, .op = OP_MUL},
    {"cummax(Tensor self, int dim)", PLAIN, MANY, .lower_value = lower_running_extreme, .op = OP_MAX},
    {"cummin(Tensor self, int dim)", PLAIN, MANY, .lower_value = lower_running_extreme, .op = OP_MIN},
    {"logcumsumexp|_logcumsumexp(Tensor self, int dim)", .lower = lower_logcumsumexp},
    {0},
};
// clang-format on
