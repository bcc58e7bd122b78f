// Comparisons, bits, and the operators that choose between values.
#include "ops/table/table.h"

#include <math.h>

static Tensor *lower_reversed(Builder *b, const Call *c) {
    return binary(b, c->row->op, operand(c, "other"), operand(c, "self"));
}

static Tensor *lower_logical(Builder *b, const Call *c) {
    Tensor *x = cast(b, operand(c, "self"), TENON_BOOL);
    return binary(b, c->row->op, x, cast(b, operand(c, "other"), TENON_BOOL));
}

static Tensor *lower_not(Builder *b, Tensor *x) {
    return unary(b, OP_NOT, cast(b, x, TENON_BOOL));
}

// A count outside the width shifts every bit out.
static Tensor *lower_shift(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Tensor *count = operand(c, "other");
    Tensor *zero = constant(b, x, 0);
    Tensor *last = constant(b, x, 8 * dtype_size(x->dtype) - 1);

    bool keeps_sign = c->row->op == OP_SHR && x->dtype != TENON_UINT8;
    return where(b, is_between(b, count, zero, last), binary(b, c->row->op, x, count),
                 keeps_sign ? binary(b, OP_SHR, x, last) : zero);
}

static Tensor *is_nan(Builder *b, Tensor *x) {
    return binary(b, OP_NE, x, x);
}

// isinf, isposinf and isneginf.
static Tensor *lower_isinf(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    if (!dtype_is_float(x->dtype))
        return bool_value(b, false).tensor;
    return with_constant(b, OP_EQ, name_has(c, "isinf") ? unary(b, OP_ABS, x) : x,
                         name_has(c, "neg") ? -INFINITY : INFINITY);
}

static Tensor *lower_isfinite(Builder *b, Tensor *x) {
    return dtype_is_float(x->dtype) ? with_constant(b, OP_LT, unary(b, OP_ABS, x), INFINITY)
                                    : bool_value(b, true).tensor;
}

static Tensor *lower_signbit(Builder *b, Tensor *x) {
    if (dtype_is_float(x->dtype))
        x = bitcast(b, x, x->dtype == TENON_FLOAT64 ? TENON_INT64 : TENON_INT32);
    return with_constant(b, OP_LT, x, 0);
}

static Tensor *lower_nan_to_num(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    if (!dtype_is_float(x->dtype))
        return copy_as(b, x, layout_like(x));
    Tensor *given[] = {operand(c, "nan"), operand(c, "posinf"), operand(c, "neginf")};
    const double defaults[] = {0, dtype_highest(x->dtype), dtype_lowest(x->dtype)};
    Tensor *wide = widen(b, x);
    Tensor *tests[] = {is_nan(b, wide), with_constant(b, OP_EQ, wide, INFINITY),
                       with_constant(b, OP_EQ, wide, -INFINITY)};
    Tensor *result = wide;
    for (int i = 0; i < COUNT_OF(tests); i++) {
        Tensor *value = given[i] ? cast(b, given[i], x->dtype) : constant(b, x, defaults[i]);
        result = where(b, tests[i], widen(b, value), result);
    }
    return finish_as(b, result, x->dtype, layout_like(x));
}

// Eager refuses to clamp bools, except by a single bound that is a tensor. It hands that case to
// `maximum` or `minimum`.
static Tensor *lower_clamp(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Tensor *low = operand(c, "min?");
    Tensor *high = operand(c, "max?");
    if (!low && !high)
        invalid("at least one of 'min' or 'max' must not be None");
    if (x->dtype == TENON_BOOL && ((low && high) || (low ? low : high)->is_number))
        refuse_dtype(x->dtype);
    // The upper bound is applied last, so it wins over a larger lower one.
    x = low ? binary(b, OP_MAX, x, low) : x;
    return high ? binary(b, OP_MIN, x, high) : x;
}

// fmax and fmin: a NaN loses.
static Tensor *lower_number_wins(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Tensor *y = operand(c, "other");
    return where(b, is_nan(b, x), y, binary(b, c->row->op, x, y));
}

static Tensor *lower_where(Builder *b, const Call *c) {
    Tensor *condition = operand(c, "condition");
    if (condition->dtype != TENON_BOOL && condition->dtype != TENON_UINT8)
        invalid("the condition must be a bool tensor, but is %s", dtype_name(condition->dtype));
    // Eager first makes each number a 0-dim tensor, which is an error if it does not fit.
    Tensor *given[] = {argument(c, "self").tensor, argument(c, "other").tensor};
    for (int i = 0; i < COUNT_OF(given); i++)
        if (given[i]->is_number)
            fill_value(b, given[i], c->dtype, 1);
    return where(b, cast(b, condition, TENON_BOOL), operand(c, "self"), operand(c, "other"));
}

static Tensor *lower_masked_fill(Builder *b, Tensor *x, Tensor *mask, Tensor *value) {
    require_bool_mask(mask);
    require_no_dims(value);
    require_fit(b, value, x->dtype);
    return finish(b, where(b, mask, cast(b, value, x->dtype), x), x->dtype);
}

static Tensor *lower_triangle(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    if (rank_of(x) < 2)
        invalid("the input must have at least 2 dimensions, but has %d", rank_of(x));
    Tensor *edge = operand(c, "diagonal");
    Tensor *diagonal = diagonal_numbers(b, x);
    Tensor *is_kept =
        name_has(c, "tril") ? binary(b, OP_LE, diagonal, edge) : binary(b, OP_LE, edge, diagonal);
    return finish(b, only_where(b, is_kept, x), x->dtype);
}

#define PAIR "(Operand self, Operand other)"

// clang-format off
const Operator LOGIC_OPERATORS[] = {
    {"eq" PAIR, TO_BOOL, .op = OP_EQ},
    {"ne|not_equal" PAIR, TO_BOOL, .op = OP_NE},
    {"lt|less" PAIR, TO_BOOL, .op = OP_LT},
    {"le|less_equal" PAIR, TO_BOOL, .op = OP_LE},
    {"gt|greater" PAIR, TO_BOOL, .lower = lower_reversed, .op = OP_LT},
    {"ge|greater_equal" PAIR, TO_BOOL, .lower = lower_reversed, .op = OP_LE},
    {"logical_and" PAIR, TO_BOOL, .lower = lower_logical, .op = OP_AND},
    {"logical_or" PAIR, TO_BOOL, .lower = lower_logical, .op = OP_OR},
    {"logical_xor" PAIR, TO_BOOL, .lower = lower_logical, .op = OP_XOR},
    {"logical_not|__not__|sym_not(Operand self)", TO_BOOL, .unary = lower_not},
    {"bitwise_and|__and__" PAIR, PROMOTE, NO_FLOAT, .op = OP_AND},
    {"bitwise_or|__or__" PAIR, PROMOTE, NO_FLOAT, .op = OP_OR},
    {"bitwise_xor|__xor__" PAIR, PROMOTE, NO_FLOAT, .op = OP_XOR},
    {"bitwise_not(Operand self)", PROMOTE, NO_FLOAT, .op = OP_NOT},
    {"bitwise_left_shift|__lshift__" PAIR, PROMOTE, NO_FLOAT | NO_BOOL, .lower = lower_shift, .op = OP_SHL},
    {"bitwise_right_shift|__rshift__" PAIR, PROMOTE, NO_FLOAT | NO_BOOL, .lower = lower_shift, .op = OP_SHR},
    {"isnan(Operand self)", TO_BOOL, .unary = is_nan},
    {"isinf(Operand self)", TO_BOOL, .lower = lower_isinf},
    {"isposinf|isneginf(Tensor self)", TO_BOOL, .lower = lower_isinf},
    {"isfinite(Operand self)", TO_BOOL, .unary = lower_isfinite},
    {"signbit(Tensor self)", TO_BOOL, .unary = lower_signbit},
    {"nan_to_num(Tensor self, float? nan=None, float? posinf=None, float? neginf=None)", PLAIN, IN_PLACE, .lower = lower_nan_to_num},
    {"maximum|max(Tensor self, Tensor other)", PROMOTE, .op = OP_MAX},
    {"minimum|min(Tensor self, Tensor other)", PROMOTE, .op = OP_MIN},
    {"prim::max|sym_max" PAIR, PROMOTE, .op = OP_UPPER},
    {"prim::min|sym_min" PAIR, PROMOTE, .op = OP_LOWER},
    {"fmax(Tensor self, Tensor other)", PROMOTE, .lower = lower_number_wins, .op = OP_UPPER},
    {"fmin(Tensor self, Tensor other)", PROMOTE, .lower = lower_number_wins, .op = OP_LOWER},
    {"clamp|clip(Tensor self, Operand? min=None, Operand? max=None)", PROMOTE, CHECKED | BY_TENSORS, .lower = lower_clamp},
    {"clamp_min(Tensor self, Operand min)", PROMOTE, CHECKED | BY_TENSORS, .lower = lower_clamp},
    {"clamp_max(Tensor self, Operand max)", PROMOTE, CHECKED | BY_TENSORS, .lower = lower_clamp},
    {"where(Mask condition, Operand self, Operand other)", PROMOTE, .lower = lower_where},
    {"masked_fill(Tensor self, Mask mask, Operand value)", PLAIN, IN_PLACE, .ternary = lower_masked_fill},
    {"tril|triu(Tensor self, int diagonal=0)", PLAIN, IN_PLACE, .lower = lower_triangle},
    {0},
};
// clang-format on
