// Pointwise operators on complex numbers, as real arithmetic on their parts. The table has already
// promoted the operands, and lays out the result.
#include "ops/complex/rules.h"

#include "graph/names.h"

#include <math.h>

static Tensor *plus(Builder *b, Tensor *x, Tensor *y) {
    return binary(b, OP_ADD, x, y);
}

static Tensor *minus(Builder *b, Tensor *x, Tensor *y) {
    return binary(b, OP_SUB, x, y);
}

static Tensor *times(Builder *b, Tensor *x, Tensor *y) {
    return binary(b, OP_MUL, x, y);
}

static Tensor *is_zero(Builder *b, Tensor *x) {
    return with_constant(b, OP_EQ, x, 0);
}

static Complex real_number(Builder *b, Complex like, double number) {
    return (Complex){constant(b, like.real, number), constant(b, like.real, 0)};
}

static Complex choose(Builder *b, Tensor *condition, Complex z, Complex w) {
    return (Complex){where(b, condition, z.real, w.real),
                     where(b, condition, z.imaginary, w.imaginary)};
}

// z times i, and z divided by i.
static Complex turned_left(Builder *b, Complex z) {
    return (Complex){unary(b, OP_NEG, z.imaginary), z.real};
}

static Complex turned_right(Builder *b, Complex z) {
    return (Complex){z.imaginary, unary(b, OP_NEG, z.real)};
}

// ---- The field ----

static Complex add(Builder *b, Complex z, Complex w) {
    return (Complex){plus(b, z.real, w.real), plus(b, z.imaginary, w.imaginary)};
}

static Complex negate(Builder *b, Complex z) {
    return (Complex){unary(b, OP_NEG, z.real), unary(b, OP_NEG, z.imaginary)};
}

Complex complex_product(Builder *b, Complex z, Complex w) {
    return (Complex){minus(b, times(b, z.real, w.real), times(b, z.imaginary, w.imaginary)),
                     plus(b, times(b, z.real, w.imaginary), times(b, z.imaginary, w.real))};
}

static Complex divide_by_real(Builder *b, Complex z, Tensor *divisor) {
    return (Complex){binary(b, OP_DIV, z.real, divisor), binary(b, OP_DIV, z.imaginary, divisor)};
}

// Smith's way, in which nothing is squared that could overflow: both numbers are first divided by
// the larger part of the divisor. Where that is the imaginary one, both are turned to make it real.
static Complex divide(Builder *b, Complex z, Complex w) {
    Tensor *is_flat = binary(b, OP_LE, unary(b, OP_ABS, w.imaginary), unary(b, OP_ABS, w.real));
    z = choose(b, is_flat, z, turned_right(b, z));
    w = choose(b, is_flat, w, turned_right(b, w));
    Tensor *ratio = binary(b, OP_DIV, w.imaginary, w.real);
    Complex top = {plus(b, z.real, times(b, z.imaginary, ratio)),
                   minus(b, z.imaginary, times(b, z.real, ratio))};
    Tensor *bottom = plus(b, w.real, times(b, w.imaginary, ratio));
    Tensor *by_zero = is_zero(b, w.real);
    return divide_by_real(b, choose(b, by_zero, z, top), zero_where(b, by_zero, bottom));
}

static Complex invert(Builder *b, Complex z) {
    return divide(b, real_number(b, z, 1), z);
}

static Complex square(Builder *b, Complex z) {
    return complex_product(b, z, z);
}

// ---- Length and direction ----

static Tensor *length(Builder *b, Complex z) {
    return hypotenuse(b, z.real, z.imaginary);
}

static Tensor *angle(Builder *b, Complex z) {
    return binary(b, OP_ATAN2, z.imaginary, z.real);
}

static Complex direction(Builder *b, Complex z) {
    Tensor *size = length(b, z);
    return choose(b, is_zero(b, size), real_number(b, z, 0), divide_by_real(b, z, size));
}

// ---- Functions ----

// A factor of zero stays zero beside an infinity, so that a real number gives a real result.
static Tensor *times_exactly(Builder *b, Tensor *large, Tensor *factor) {
    return where(b, is_zero(b, factor), factor, times(b, large, factor));
}

static Complex exponential(Builder *b, Complex z) {
    Tensor *size = unary(b, OP_EXP, z.real);
    return (Complex){times(b, size, unary(b, OP_COS, z.imaginary)),
                     times_exactly(b, size, unary(b, OP_SIN, z.imaginary))};
}

static Complex logarithm(Builder *b, Complex z) {
    return (Complex){unary(b, OP_LOG, length(b, z)), angle(b, z)};
}

static Complex logarithm_2(Builder *b, Complex z) {
    return divide_by_real(b, logarithm(b, z), constant(b, z.real, M_LN2));
}

static Complex logarithm_10(Builder *b, Complex z) {
    return divide_by_real(b, logarithm(b, z), constant(b, z.real, M_LN10));
}

// The larger part of the root comes from a sum that cannot cancel, and the other from a quotient.
static Complex root(Builder *b, Complex z) {
    Complex half = divide_by_real(b, z, constant(b, z.real, 2));
    Tensor *larger = unary(b, OP_SQRT, plus(b, length(b, half), unary(b, OP_ABS, half.real)));
    Tensor *height = unary(b, OP_ABS, half.imaginary);
    Tensor *is_extreme =
        binary(b, OP_OR, is_zero(b, height), with_constant(b, OP_EQ, height, INFINITY));
    Tensor *smaller = where(b, is_extreme, height, binary(b, OP_DIV, height, larger));
    Complex w = choose(b, with_constant(b, OP_LT, z.real, 0), (Complex){smaller, larger},
                       (Complex){larger, smaller});
    return (Complex){w.real, binary(b, OP_COPYSIGN, w.imaginary, z.imaginary)};
}

static Complex inverse_root(Builder *b, Complex z) {
    return invert(b, root(b, z));
}

static Complex hyperbolic_sine(Builder *b, Complex z) {
    return (Complex){times(b, unary(b, OP_SINH, z.real), unary(b, OP_COS, z.imaginary)),
                     times_exactly(b, unary(b, OP_COSH, z.real), unary(b, OP_SIN, z.imaginary))};
}

static Complex hyperbolic_cosine(Builder *b, Complex z) {
    return (Complex){times(b, unary(b, OP_COSH, z.real), unary(b, OP_COS, z.imaginary)),
                     times_exactly(b, unary(b, OP_SINH, z.real), unary(b, OP_SIN, z.imaginary))};
}

// (sinh x cosh x + i sin y cos y) / (sinh^2 x + cos^2 y), with both sides divided by cosh^2 x so
// that nothing overflows.
static Complex hyperbolic_tangent(Builder *b, Complex z) {
    Tensor *t = unary(b, OP_TANH, z.real);
    Tensor *shrink = reciprocal(b, unary(b, OP_COSH, z.real));
    Tensor *cosine = times(b, unary(b, OP_COS, z.imaginary), shrink);
    Tensor *sine = times(b, unary(b, OP_SIN, z.imaginary), shrink);
    return divide_by_real(b, (Complex){t, times(b, sine, cosine)},
                          plus(b, times(b, t, t), times(b, cosine, cosine)));
}

static Complex sine(Builder *b, Complex z) {
    return turned_right(b, hyperbolic_sine(b, turned_left(b, z)));
}

static Complex cosine(Builder *b, Complex z) {
    return hyperbolic_cosine(b, turned_left(b, z));
}

static Complex tangent(Builder *b, Complex z) {
    return turned_right(b, hyperbolic_tangent(b, turned_left(b, z)));
}

static Complex sigmoid(Builder *b, Complex z) {
    return invert(b, add(b, real_number(b, z, 1), exponential(b, negate(b, z))));
}

// ---- Tests ----

static Tensor *is_nan(Builder *b, Complex z) {
    return binary(b, OP_OR, binary(b, OP_NE, z.real, z.real),
                  binary(b, OP_NE, z.imaginary, z.imaginary));
}

static Tensor *is_infinite(Builder *b, Complex z) {
    return binary(b, OP_OR, with_constant(b, OP_EQ, unary(b, OP_ABS, z.real), INFINITY),
                  with_constant(b, OP_EQ, unary(b, OP_ABS, z.imaginary), INFINITY));
}

static Tensor *is_finite(Builder *b, Complex z) {
    return unary(b, OP_NOT, binary(b, OP_OR, is_nan(b, z), is_infinite(b, z)));
}

static Tensor *is_false(Builder *b, Complex z) {
    return binary(b, OP_AND, is_zero(b, z.real), is_zero(b, z.imaginary));
}

static Tensor *are_equal(Builder *b, Complex z, Complex w) {
    return binary(b, OP_AND, binary(b, OP_EQ, z.real, w.real),
                  binary(b, OP_EQ, z.imaginary, w.imaginary));
}

// ---- Operators with several operands. The table gives those by position ----

static Complex parts_at(Builder *b, const Call *c, int position) {
    return parts_of(b, cast(b, operand_at(c, position), c->dtype));
}

static bool is_number(Builder *b, Complex z, double real) {
    return z.real->is_number && decide_truth(b, are_equal(b, z, real_number(b, z, real)));
}

// z times the number at this position.
static Complex scaled(Builder *b, const Call *c, Complex z, int position) {
    Complex factor = parts_at(b, c, position);
    return is_number(b, factor, 1) ? z : complex_product(b, factor, z);
}

static Complex lower_add(Builder *b, const Call *c) {
    bool is_reversed = c->row->flags & REVERSED;
    if (name_has(c, "sub") && (argument_at(c, 0).tensor->dtype == TENON_BOOL ||
                               argument_at(c, 1).tensor->dtype == TENON_BOOL))
        refuse_complex();
    Complex w = scaled(b, c, parts_at(b, c, !is_reversed), 2);
    return add(b, parts_at(b, c, is_reversed), name_has(c, "sub") ? negate(b, w) : w);
}

static Complex lower_multiply(Builder *b, const Call *c) {
    return complex_product(b, parts_at(b, c, 0), parts_at(b, c, 1));
}

static Complex lower_divide(Builder *b, const Call *c) {
    if (is_given(c, "rounding_mode?"))
        refuse_complex();
    return divide(b, parts_at(b, c, 0), parts_at(b, c, 1));
}

static Complex lower_add_scaled(Builder *b, const Call *c) {
    Complex z = scaled(b, c, parts_at(b, c, 1), 3);
    Complex w = parts_at(b, c, 2);
    return add(b, parts_at(b, c, 0),
               name_has(c, "div") ? divide(b, z, w) : complex_product(b, z, w));
}

static Complex lower_where(Builder *b, const Call *c) {
    require_bool_mask(operand_at(c, 0));
    return choose(b, operand_at(c, 0), parts_at(b, c, 1), parts_at(b, c, 2));
}

// Eager has shorter ways for the same few exponents as with real numbers.
static Complex lower_power(Builder *b, const Call *c) {
    Complex z = parts_at(b, c, 0);
    Complex w = parts_at(b, c, 1);
    if (is_number(b, w, 0) || is_number(b, z, 1))
        return real_number(b, z, 1);
    if (is_number(b, w, 1) || is_number(b, w, -1))
        return is_number(b, w, 1) ? z : invert(b, z);
    if (is_number(b, w, 2) || is_number(b, w, -2))
        return is_number(b, w, 2) ? square(b, z) : invert(b, square(b, z));
    if (is_number(b, w, 0.5) || is_number(b, w, -0.5))
        return is_number(b, w, 0.5) ? root(b, z) : inverse_root(b, z);
    if (is_number(b, w, 3))
        return complex_product(b, square(b, z), z);
    Tensor *vanishes = binary(b, OP_AND, is_false(b, z), is_positive(b, w.real));
    return choose(b, vanishes, real_number(b, z, 0),
                  exponential(b, complex_product(b, w, logarithm(b, z))));
}

static const struct {
    const char *names;
    Complex (*unary)(Builder *b, Complex z);
    Tensor *(*measure)(Builder *b, Complex z);
    Complex (*lower)(Builder *b, const Call *c);
} FORMS[] = {
    {" add sub subtract rsub ", .lower = lower_add},
    {" mul multiply ", .lower = lower_multiply},
    {" div divide true_divide ", .lower = lower_divide},
    {" addcmul addcdiv ", .lower = lower_add_scaled},
    {" where ", .lower = lower_where},
    {" pow ", .lower = lower_power},
    {" neg negative ", .unary = negate},
    {" reciprocal ", .unary = invert},
    {" square ", .unary = square},
    {" sgn ", .unary = direction},
    {" exp ", .unary = exponential},
    {" log ", .unary = logarithm},
    {" log2 ", .unary = logarithm_2},
    {" log10 ", .unary = logarithm_10},
    {" sqrt ", .unary = root},
    {" rsqrt ", .unary = inverse_root},
    {" sinh ", .unary = hyperbolic_sine},
    {" cosh ", .unary = hyperbolic_cosine},
    {" tanh ", .unary = hyperbolic_tangent},
    {" sin ", .unary = sine},
    {" cos ", .unary = cosine},
    {" tan ", .unary = tangent},
    {" sigmoid ", .unary = sigmoid},
    {" abs absolute prim::abs ", .measure = length},
    {" angle ", .measure = angle},
    {" isnan ", .measure = is_nan},
    {" isinf ", .measure = is_infinite},
    {" isfinite ", .measure = is_finite},
    {" logical_not ", .measure = is_false},
};

Tensor *lower_complex_pointwise(Builder *b, const Call *c, const Layout *layout) {
    const char *name = plain_name(b, c);
    if (is_listed(" eq ne not_equal ", name)) {
        Tensor *equal = are_equal(b, parts_at(b, c, 0), parts_at(b, c, 1));
        return is_listed(" eq ", name) ? equal : unary(b, OP_NOT, equal);
    }
    for (int i = 0; i < COUNT_OF(FORMS); i++) {
        if (!is_listed(FORMS[i].names, name) || (FORMS[i].measure && c->is_in_place))
            continue;
        if (FORMS[i].measure)
            return FORMS[i].measure(b, parts_at(b, c, 0));
        Complex z = FORMS[i].lower ? FORMS[i].lower(b, c) : FORMS[i].unary(b, parts_at(b, c, 0));
        return from_parts(b, z, layout);
    }
    refuse_complex();
}
