// Functions that depend on how a float is represented: its exponent, its range and its neighbours.
#include "ops/table/table.h"

#include <float.h>
#include <math.h>

typedef struct Format {
    int fraction_bits;
    int bias; // of the exponent; also the greatest exponent
} Format;

static Format format_of(DType dtype) {
    if (dtype == TENON_FLOAT64)
        return (Format){DBL_MANT_DIG - 1, DBL_MAX_EXP - 1};
    if (dtype == TENON_FLOAT32)
        return (Format){FLT_MANT_DIG - 1, FLT_MAX_EXP - 1};
    return dtype == TENON_FLOAT16 ? (Format){10, 15} : (Format){7, FLT_MAX_EXP - 1};
}

// From here on, x is float32 or float64.
static Tensor *bits_of(Builder *b, Tensor *x) {
    return bitcast(b, x, x->dtype == TENON_FLOAT64 ? TENON_INT64 : TENON_INT32);
}

// x * 2^n, where 2^n is a normal number.
static Tensor *times_power(Builder *b, Tensor *x, Tensor *n) {
    Format f = format_of(x->dtype);
    Tensor *biased = with_constant(b, OP_ADD, n, f.bias);
    return binary(b, OP_MUL, x,
                  bitcast(b, with_constant(b, OP_SHL, biased, f.fraction_bits), x->dtype));
}

// The same in two steps, so that n may be nearly twice as large. If x is near 1, only the second
// step can round.
static Tensor *times_large_power(Builder *b, Tensor *x, Tensor *n) {
    Tensor *half = with_constant(b, OP_SHR, n, 1);
    return times_power(b, times_power(b, x, half), binary(b, OP_SUB, n, half));
}

// The n for which |x| / 2^n is in [1/2, 1), or 0 if there is none. It has the dtype of x's bits.
static Tensor *exponent_of(Builder *b, Tensor *x) {
    Format f = format_of(x->dtype);
    Tensor *size = unary(b, OP_ABS, x);
    Tensor *is_small = with_constant(b, OP_LT, size, 1);
    Tensor *normal =
        where(b, is_small, with_constant(b, OP_MUL, size, ldexp(1, f.fraction_bits)), size);
    Tensor *n = with_constant(
        b, OP_SUB, with_constant(b, OP_SHR, bits_of(b, normal), f.fraction_bits), f.bias - 1);
    n = where(b, is_small, with_constant(b, OP_SUB, n, f.fraction_bits), n);
    Tensor *has_one = binary(b, OP_AND, with_constant(b, OP_NE, size, 0),
                             with_constant(b, OP_LT, size, INFINITY));
    return only_where(b, has_one, n);
}

static Value lower_frexp(Builder *b, const Call *c) {
    Tensor *input = operand(c, "self");
    if (!dtype_is_float(input->dtype))
        invalid("takes only floating point tensors");
    Tensor *x = widen(b, input);
    Tensor *n = exponent_of(b, x);
    Tensor *fraction = times_large_power(b, x, unary(b, OP_NEG, n));
    return RESULTS(b, c, finish_as(b, fraction, input->dtype, layout_like(input)),
                   finish_as(b, n, TENON_INT32, layout_like(input)));
}

static Tensor *within(Builder *b, Tensor *n, int limit) {
    return clamp(b, n, constant(b, n, -limit), constant(b, n, limit));
}

// Rounds once, even where 2^n itself is out of range. As in C, n is an int.
static Tensor *scale_exactly(Builder *b, Tensor *x, Tensor *n) {
    int bias = format_of(x->dtype).bias;
    Tensor *own = exponent_of(b, x);
    Tensor *fraction = times_large_power(b, x, unary(b, OP_NEG, own));
    n = cast(b, within(b, cast(b, n, TENON_INT32), 4 * bias), own->dtype);
    return times_large_power(b, fraction, within(b, binary(b, OP_ADD, own, n), 3 * bias / 2));
}

// Eager scales a float exactly by an integer exponent. Otherwise it multiplies by a power.
static Tensor *lower_ldexp(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Tensor *n = operand(c, "other");
    if (dtype_is_float(x->dtype) && !dtype_is_float(n->dtype)) {
        if (n->dtype == TENON_BOOL)
            refuse_dtype(n->dtype);
        Layout layout = elementwise_layout(b, (Tensor *[]){x, n}, 2);
        if (layout_same_sizes(&layout, layout_of(x)))
            layout = layout_like(x);
        return finish_as(b, scale_exactly(b, widen(b, x), n), x->dtype, layout);
    }
    Value two = float_value(b, 2);
    if (dtype_is_float(x->dtype) && x->dtype != TENON_FLOAT32)
        two = tensor_value(finish(b, two.tensor, x->dtype));
    Tensor *power = APPLY(b, c, "aten::pow", two, argument(c, "other"));
    return APPLY(b, c, "aten::mul", argument(c, "self"), tensor_value(power));
}

// Far from 1, both sides are scaled by a power of two that keeps the greater square in range. An
// infinite side gives infinity, even beside a NaN.
Tensor *hypotenuse(Builder *b, Tensor *x, Tensor *y) {
    x = unary(b, OP_ABS, x);
    y = unary(b, OP_ABS, y);
    double far = ldexp(1, (format_of(x->dtype).bias + 1) * 3 / 8);
    Tensor *longer = binary(b, OP_MAX, x, y);
    Tensor *scale = where(b, with_constant(b, OP_LT, longer, far), constant(b, x, 1),
                          constant(b, x, 1 / (far * far)));
    scale = where(b, with_constant(b, OP_LT, longer, 1 / far), constant(b, x, far * far), scale);
    Tensor *is_infinite = binary(b, OP_OR, with_constant(b, OP_EQ, x, INFINITY),
                                 with_constant(b, OP_EQ, y, INFINITY));
    x = binary(b, OP_MUL, x, scale);
    y = binary(b, OP_MUL, y, scale);
    Tensor *length = unary(b, OP_SQRT, multiply_add(b, x, x, binary(b, OP_MUL, y, y)));
    return where(b, is_infinite, constant(b, x, INFINITY), binary(b, OP_DIV, length, scale));
}

// `size` is a value of `dtype` that is not negative, perhaps widened. Gives the next one up or
// down. Among normal numbers that is a step in the bits; below them, the steps are all equal.
static Tensor *next_size(Builder *b, Tensor *size, Tensor *grows, DType dtype) {
    Format f = format_of(dtype);
    Tensor *bits = bits_of(b, size);
    Tensor *direction = where(b, grows, constant(b, bits, 1), constant(b, bits, -1));
    Tensor *step =
        with_constant(b, OP_SHL, direction, format_of(size->dtype).fraction_bits - f.fraction_bits);
    Tensor *normal = bitcast(b, binary(b, OP_ADD, bits, step), size->dtype);
    normal = where(b, grows, normal, with_constant(b, OP_MIN, normal, dtype_highest(dtype)));
    Tensor *least = constant(b, size, ldexp(1, 1 - f.bias - f.fraction_bits));
    Tensor *small = binary(b, OP_ADD, size, where(b, grows, least, unary(b, OP_NEG, least)));
    return where(b, with_constant(b, OP_LE, size, ldexp(1, 1 - f.bias)), small, normal);
}

static Tensor *lower_nextafter(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Tensor *goal = operand(c, "other");
    Tensor *side = where(b, with_constant(b, OP_EQ, x, 0), goal, x);
    Tensor *grows = binary(b, OP_EQ, binary(b, OP_LT, goal, x), with_constant(b, OP_LT, side, 0));
    Tensor *next = binary(b, OP_COPYSIGN, next_size(b, unary(b, OP_ABS, x), grows, c->dtype), side);
    Tensor *moves = binary(b, OP_OR, binary(b, OP_LT, x, goal), binary(b, OP_LT, goal, x));
    return where(b, moves, next, where(b, binary(b, OP_EQ, x, x), goal, x));
}

// clang-format off
const Operator FLOAT_OPERATORS[] = {
    {"frexp(Tensor self)", PLAIN, MANY, .lower_value = lower_frexp},
    {"ldexp(Tensor self, Tensor other)", PLAIN, IN_PLACE, .lower = lower_ldexp},
    {"hypot(Tensor self, Tensor other)", PROMOTE, ONLY_FLOAT, .binary = hypotenuse},
    {"nextafter(Tensor self, Tensor other)", PROMOTE, ONLY_FLOAT, .lower = lower_nextafter},
    {0},
};
// clang-format on
