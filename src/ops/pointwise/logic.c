// Comparisons, bits, and the operators that choose between values.
#include "ops/table/table.h"

#include <math.h>

static Tensor *lower_reversed(Builder *b, const Call *c) {
    return binary(b, c->row->op, c->x[1], c->x[0]);
}

static Tensor *lower_logical(Builder *b, const Call *c) {
    Tensor *x = cast(b, c->x[0], TENON_BOOL);
    return c->row->op == OP_NOT ? unary(b, OP_NOT, x)
                                : binary(b, c->row->op, x, cast(b, c->x[1], TENON_BOOL));
}

// A count outside the width shifts every bit out.
static Tensor *lower_shift(Builder *b, const Call *c) {
    Tensor *x = c->x[0];
    Tensor *count = c->x[1];
    Tensor *zero = constant(b, x, 0);
    Tensor *last = constant(b, x, 8 * dtype_size(x->dtype) - 1);
    Tensor *fits = binary(b, OP_AND, binary(b, OP_LE, zero, count), binary(b, OP_LE, count, last));
    bool keeps_sign = c->row->op == OP_SHR && x->dtype != TENON_UINT8;
    return where(b, fits, binary(b, c->row->op, x, count),
                 keeps_sign ? binary(b, OP_SHR, x, last) : zero);
}

static Tensor *is_nan(Builder *b, Tensor *x) {
    return binary(b, OP_NE, x, x);
}

static Tensor *is_infinity(Builder *b, Tensor *x, double infinity) {
    return dtype_is_float(x->dtype) ? with_constant(b, OP_EQ, x, infinity)
                                    : bool_value(b, false).tensor;
}

static Tensor *magnitude(Builder *b, Tensor *x) {
    return dtype_is_float(x->dtype) ? unary(b, OP_ABS, x) : x;
}

static Tensor *lower_isnan(Builder *b, const Call *c) {
    return is_nan(b, c->x[0]);
}

static Tensor *lower_isinf(Builder *b, const Call *c) {
    return is_infinity(b, magnitude(b, c->x[0]), INFINITY);
}

static Tensor *lower_isposinf(Builder *b, const Call *c) {
    return is_infinity(b, c->x[0], INFINITY);
}

static Tensor *lower_isneginf(Builder *b, const Call *c) {
    return is_infinity(b, c->x[0], -INFINITY);
}

static Tensor *lower_isfinite(Builder *b, const Call *c) {
    return dtype_is_float(c->dtype) ? with_constant(b, OP_LT, magnitude(b, c->x[0]), INFINITY)
                                    : bool_value(b, true).tensor;
}

static Tensor *lower_signbit(Builder *b, const Call *c) {
    Tensor *x = c->x[0];
    if (dtype_is_float(x->dtype))
        x = bitcast(b, x, x->dtype == TENON_FLOAT64 ? TENON_INT64 : TENON_INT32);
    return with_constant(b, OP_LT, x, 0);
}

static Tensor *lower_nan_to_num(Builder *b, const Call *c) {
    Tensor *x = c->args[0].tensor;
    Layout layout = layout_in_format(layout_of(x), FORMAT_PRESERVE);
    if (!dtype_is_float(x->dtype))
        return copy_as(b, x, &layout);
    const double defaults[] = {0, dtype_highest(x->dtype), dtype_lowest(x->dtype)};
    Tensor *wide = widen(b, x);
    Tensor *tests[] = {is_nan(b, wide), is_infinity(b, wide, INFINITY),
                       is_infinity(b, wide, -INFINITY)};
    Tensor *result = wide;
    for (int i = 0; i < COUNT_OF(tests); i++) {
        Tensor *given = c->x[i + 1];
        Tensor *value = given ? cast(b, given, x->dtype) : constant(b, x, defaults[i]);
        result = where(b, tests[i], widen(b, value), result);
    }
    return copy_as(b, cast(b, result, x->dtype), &layout);
}

// One bound that is a tensor makes this `maximum` or `minimum`, which alone take bools.
static Tensor *clamp(Builder *b, Tensor *x, Tensor *low, Tensor *high) {
    if (!low && !high)
        invalid("at least one of 'min' or 'max' must not be None");
    if (x->dtype == TENON_BOOL && ((low && high) || (low ? low : high)->is_number))
        refuse_dtype(x->dtype);
    // The upper bound is applied last, so it wins over a larger lower one.
    x = low ? binary(b, OP_MAX, x, low) : x;
    return high ? binary(b, OP_MIN, x, high) : x;
}

static Tensor *lower_clamp(Builder *b, const Call *c) {
    return clamp(b, c->x[0], c->x[1], c->x[2]);
}

static Tensor *lower_clamp_min(Builder *b, const Call *c) {
    return clamp(b, c->x[0], c->x[1], NULL);
}

static Tensor *lower_clamp_max(Builder *b, const Call *c) {
    return clamp(b, c->x[0], NULL, c->x[1]);
}

// fmax and fmin: a NaN loses.
static Tensor *lower_number_wins(Builder *b, const Call *c) {
    return where(b, is_nan(b, c->x[0]), c->x[1], binary(b, c->row->op, c->x[0], c->x[1]));
}

static Tensor *lower_where(Builder *b, const Call *c) {
    if (c->x[0]->dtype != TENON_BOOL && c->x[0]->dtype != TENON_UINT8)
        invalid("the condition must be a bool tensor, but is %s", dtype_name(c->x[0]->dtype));
    // Eager first makes a number a 0-dim tensor, which may overflow.
    for (int i = 1; i <= 2; i++)
        if (c->x[i]->is_number)
            fill_value(b, c->args[i].tensor, c->dtype, 1);
    return where(b, cast(b, c->x[0], TENON_BOOL), c->x[1], c->x[2]);
}

static Tensor *lower_masked_fill(Builder *b, const Call *c) {
    Tensor *x = c->x[0];
    if (c->x[1]->dtype != TENON_BOOL)
        invalid("the mask must be a bool tensor, but is %s", dtype_name(c->x[1]->dtype));
    if (rank_of(c->x[2]))
        invalid("the value must have no dimensions, but has %d", rank_of(c->x[2]));
    require_fit(b, c->x[2], x->dtype);
    return finish(b, where(b, c->x[1], cast(b, c->x[2], x->dtype), x), x->dtype);
}

// The row's `op` is OP_LOWER for the lower triangle, and OP_UPPER for the upper.
static Tensor *lower_triangle(Builder *b, const Call *c) {
    Tensor *x = c->x[0];
    if (rank_of(x) < 2)
        invalid("the input must have at least 2 dimensions, but has %d", rank_of(x));
    const int64_t *matrix = &sizes_of(x)[rank_of(x) - 2];
    Tensor *diagonal = binary(b, OP_SUB, iota(b, matrix[1], 1, 2), iota(b, matrix[0], 0, 2));
    Tensor *is_kept = c->row->op == OP_LOWER ? binary(b, OP_LE, diagonal, c->x[1])
                                             : binary(b, OP_LE, c->x[1], diagonal);
    return finish(b, where(b, is_kept, x, constant(b, x, 0)), x->dtype);
}

#define PAIR "(Operand self, Operand other)"

// clang-format off
const Operator LOGIC_OPERATORS[] = {
    {"eq" PAIR, TO_BOOL, .op = OP_EQ},
    {"ne|not_equal" PAIR, TO_BOOL, .op = OP_NE},
    {"lt|less" PAIR, TO_BOOL, .op = OP_LT},
    {"le|less_equal" PAIR, TO_BOOL, .op = OP_LE},
    {"gt|greater" PAIR, TO_BOOL, 0, lower_reversed, .op = OP_LT},
    {"ge|greater_equal" PAIR, TO_BOOL, 0, lower_reversed, .op = OP_LE},
    {"logical_and" PAIR, TO_BOOL, 0, lower_logical, .op = OP_AND},
    {"logical_or" PAIR, TO_BOOL, 0, lower_logical, .op = OP_OR},
    {"logical_xor" PAIR, TO_BOOL, 0, lower_logical, .op = OP_XOR},
    {"logical_not|__not__|sym_not(Operand self)", TO_BOOL, 0, lower_logical, .op = OP_NOT},
    {"bitwise_and|__and__" PAIR, PROMOTE, NO_FLOAT, .op = OP_AND},
    {"bitwise_or|__or__" PAIR, PROMOTE, NO_FLOAT, .op = OP_OR},
    {"bitwise_xor|__xor__" PAIR, PROMOTE, NO_FLOAT, .op = OP_XOR},
    {"bitwise_not(Operand self)", PROMOTE, NO_FLOAT, .op = OP_NOT},
    {"bitwise_left_shift|__lshift__" PAIR, PROMOTE, NO_FLOAT | NO_BOOL, lower_shift, .op = OP_SHL},
    {"bitwise_right_shift|__rshift__" PAIR, PROMOTE, NO_FLOAT | NO_BOOL, lower_shift, .op = OP_SHR},
    {"isnan(Operand self)", TO_BOOL, .lower = lower_isnan},
    {"isinf(Operand self)", TO_BOOL, .lower = lower_isinf},
    {"isposinf(Tensor self)", TO_BOOL, .lower = lower_isposinf},
    {"isneginf(Tensor self)", TO_BOOL, .lower = lower_isneginf},
    {"isfinite(Operand self)", TO_BOOL, .lower = lower_isfinite},
    {"signbit(Tensor self)", TO_BOOL, .lower = lower_signbit},
    {"nan_to_num(Tensor self, float? nan=None, float? posinf=None, float? neginf=None)", PLAIN, IN_PLACE, .lower = lower_nan_to_num},
    {"maximum|max(Tensor self, Tensor other)", PROMOTE, .op = OP_MAX},
    {"minimum|min(Tensor self, Tensor other)", PROMOTE, .op = OP_MIN},
    {"prim::max|sym_max" PAIR, PROMOTE, .op = OP_UPPER},
    {"prim::min|sym_min" PAIR, PROMOTE, .op = OP_LOWER},
    {"fmax(Tensor self, Tensor other)", PROMOTE, 0, lower_number_wins, .op = OP_UPPER},
    {"fmin(Tensor self, Tensor other)", PROMOTE, 0, lower_number_wins, .op = OP_LOWER},
    {"clamp|clip(Tensor self, Operand? min=None, Operand? max=None)", PROMOTE, CHECKED | BY_TENSORS, .lower = lower_clamp},
    {"clamp_min(Tensor self, Operand min)", PROMOTE, CHECKED | BY_TENSORS, .lower = lower_clamp_min},
    {"clamp_max(Tensor self, Operand max)", PROMOTE, CHECKED | BY_TENSORS, .lower = lower_clamp_max},
    {"where(Mask condition, Operand self, Operand other)", PROMOTE, .lower = lower_where},
    {"masked_fill(Tensor self, Mask mask, Operand value)", PLAIN, IN_PLACE, .lower = lower_masked_fill},
    {"tril(Tensor self, int diagonal=0)", PLAIN, IN_PLACE, lower_triangle, .op = OP_LOWER},
    {"triu(Tensor self, int diagonal=0)", PLAIN, IN_PLACE, lower_triangle, .op = OP_UPPER},
    {0},
};
// clang-format on
