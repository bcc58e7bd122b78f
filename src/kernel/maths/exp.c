// exp and exp2, and the functions that saturate because of them: expm1, sigmoid, tanh and erf.
//
// Most start from x = n log(2) + r, with n an integer and |r| <= log(2) / 2. Then
// exp(x) = 2^n exp(r), where a short polynomial gives exp(r), and 2^n is n shifted into the
// exponent field. A clamp first keeps n in range, and takes care of the infinities. NaN passes
// through the clamp and through r; its 2^n is nonsense, which does no harm.
#include "kernel/maths/builder.h"
#include "kernel/maths/coefficients.h"

#include <math.h>

typedef struct Reduced {
    Ref n;
    Ref biased; // an integer whose low bits are n + bias
    Ref r;
} Reduced;

// Finds n, the nearest integer to x / step, and leaves r to the caller.
static Reduced count_steps(const Maths *m, Ref x, double step, int bias) {
    Ref shifter = number(m, rounder(m) + bias);
    Ref shifted = multiply_add(m, x, number(m, 1 / step), shifter);
    return (Reduced){subtract(m, shifted, shifter), to_bits(m, shifted), NONE};
}

// log(2) comes in two pieces, since n multiplies its error. Removing the first is exact.
static Reduced reduce(const Maths *m, Ref x, int bias) {
    const double *ln2 = is_single(m) ? LN2_32 : LN2_64;
    Reduced reduced = count_steps(m, x, M_LN2, bias);
    Ref rest = multiply_add(m, reduced.n, number(m, -ln2[0]), x);
    reduced.r = multiply_add(m, reduced.n, number(m, -ln2[1]), rest);
    return reduced;
}

// The float whose exponent field is the low bits of `biased`: 0 if they are 0.
static Ref power_of_two(const Maths *m, Ref biased) {
    return from_bits(m, shift_left(m, biased, m->fraction_bits));
}

// A little past the first x whose exp is infinite.
static double overflow_point(const Maths *m) {
    return (m->bias + 1.25) * M_LN2;
}

// Results run from subnormal to infinite, which is more than one power of two can span, so exp
// scales by two halves of n in turn. The lower clamp is where both halves become 0, far below where
// the result does. A masked softmax's -inf or -1e9 thus gives 0 with no multiplication that
// underflows, which is slow on some CPUs.
static Ref clamp_to_any_result(const Maths *m, Ref x) {
    return clamp(m, x, -2 * m->bias * M_LN2, overflow_point(m));
}

// value * 2^n, where n was given twice the format's bias: one for each half.
static Ref scale_to_any_result(const Maths *m, Ref value, Reduced reduced) {
    Ref exponent_field = to_bits(m, number(m, INFINITY));
    Ref half = bit_and(m, shift_left(m, reduced.biased, m->fraction_bits - 1), exponent_field);
    Ref other_half = subtract(m, shift_left(m, reduced.biased, m->fraction_bits), half);
    return multiply(m, multiply(m, value, from_bits(m, half)), from_bits(m, other_half));
}

Ref maths_exp(const Maths *m, Ref x) {
    Reduced reduced = reduce(m, clamp_to_any_result(m, x), 2 * m->bias);
    return scale_to_any_result(m, evaluate(m, FITTED(m, EXP), reduced.r), reduced);
}

// Where the result is subnormal, 2^n is kept normal by this many more powers of two.
enum { HEADROOM = 64 };

// The result cannot overflow, so one power of two is enough if it is raised by HEADROOM, and the
// polynomial lowered by as much. At the clamp that power is 0.
Ref maths_exp_of_negative(const Maths *m, Ref x) {
    int bias = m->bias + HEADROOM;
    Reduced reduced = reduce(m, at_least(m, x, number(m, -bias * M_LN2)), bias);
    Polynomial p = FITTED(m, EXP);
    double lowered[COUNT_OF(EXP_64)];
    for (int i = 0; i < p.count; i++)
        lowered[i] = ldexp(p.coefficients[i], -HEADROOM);
    return multiply(m, evaluate(m, (Polynomial){lowered, p.count}, reduced.r),
                    power_of_two(m, reduced.biased));
}

// x - n is exact, so a whole x gives an exact power.
Ref maths_exp2(const Maths *m, Ref x) {
    x = clamp(m, x, -2 * m->bias, m->bias + 1);
    Ref shifter = number(m, rounder(m) + 2 * m->bias);
    Ref shifted = add(m, x, shifter);
    Ref n = subtract(m, shifted, shifter);
    Reduced reduced = {n, to_bits(m, shifted), multiply(m, subtract(m, x, n), number(m, M_LN2))};
    return scale_to_any_result(m, evaluate(m, FITTED(m, EXP), reduced.r), reduced);
}

Ref maths_exp_roughly(const Maths *m, Ref x) {
    x = clamp(m, x, -110, 90); // 0 and infinity, once narrowed
    Reduced reduced = count_steps(m, x, M_LN2, m->bias);
    Ref r = multiply_add(m, reduced.n, number(m, -M_LN2), x);
    return multiply(m, evaluate(m, POLYNOMIAL(EXP_FOR_POW_32), r), power_of_two(m, reduced.biased));
}

// Everything but the last addition is accurate to a fraction of an ULP, so that a result which a
// float can hold, such as 10^2, comes out exactly. x.low must be small even where x.high is huge.
Ref maths_exp_of_pair(const Maths *m, Pair x) {
    Ref high = clamp_to_any_result(m, x.high);
    Reduced reduced = count_steps(m, high, M_LN2, 2 * m->bias);
    Ref exact = multiply_add(m, reduced.n, number(m, -LN2_64[0]), high);
    Ref small = multiply_add(m, reduced.n, number(m, -LN2_64[1]), x.low);
    Ref r = add(m, exact, small);

    Ref one = number(m, 1);
    Ref leading = add(m, one, exact);
    Ref lost = add(m, add(m, subtract(m, one, leading), exact), small);
    Ref rest = multiply_add(m, multiply(m, r, r), evaluate(m, POLYNOMIAL(EXPM1_64), r), lost);
    return scale_to_any_result(m, add(m, leading, rest), reduced);
}

// Beyond this, exp(-x) is too small to change 1.
static double saturation_point(const Maths *m) {
    return (m->fraction_bits + 4) * M_LN2;
}

// expm1(x) = 2^n expm1(r) + (2^n - 1). It is computed halved, because 2^n can overflow when the
// result does not. Halving would spoil a subnormal, so a tiny x is returned as it is.
Ref maths_expm1(const Maths *m, Ref x) {
    Reduced reduced = reduce(m, clamp(m, x, -saturation_point(m), overflow_point(m)), m->bias - 1);
    Ref r = reduced.r;
    Ref near_zero = multiply_add(m, multiply(m, r, r), evaluate(m, FITTED(m, EXPM1), r), r);
    Ref scale = power_of_two(m, reduced.biased);
    Ref half = multiply_add(m, scale, near_zero, subtract(m, scale, number(m, 0.5)));
    return where(m, less(m, absolute(m, x), number(m, 0x1p-60)), x, add(m, half, half));
}

// sigmoid(x) = 2^n / (2^n + exp(-r)). Both sides of the fraction are multiplied by 2^HEADROOM,
// which costs nothing and keeps 2^n normal where the result is subnormal. At the lower clamp it is
// 0.
Ref maths_sigmoid(const Maths *m, Ref x) {
    int bias = m->bias + HEADROOM;
    Reduced reduced = reduce(m, clamp(m, x, -bias * M_LN2, saturation_point(m)), bias);

    Polynomial p = FITTED(m, EXP);
    double mirrored[COUNT_OF(EXP_64)];
    for (int i = 0; i < p.count; i++)
        mirrored[i] = ldexp(i % 2 ? -p.coefficients[i] : p.coefficients[i], HEADROOM);
    Ref scale = power_of_two(m, reduced.biased);
    return divide(m, scale, add(m, scale, evaluate(m, (Polynomial){mirrored, p.count}, reduced.r)));
}

// With x = n log(2) / 2 + r, the addition formula for tanh gives
//
//     tanh(x) = ((2^n + 1) tanh(r) - (1 - 2^n)) / ((2^n + 1) - (1 - 2^n) tanh(r))
//
// For n = 0 that is tanh(r), down to the sign of a zero. For large |n| the two sides round to the
// same size, so the result reaches +-1 and never passes it. One piece of log(2) is enough, as tanh
// flattens faster than n grows.
Ref maths_tanh(const Maths *m, Ref x) {
    x = clamp(m, x, -saturation_point(m) / 2, saturation_point(m) / 2);
    Reduced reduced = count_steps(m, x, M_LN2 / 2, m->bias);
    Ref r = multiply_add(m, reduced.n, number(m, -M_LN2 / 2), x);
    Ref square = multiply(m, r, r);
    Ref ratio = multiply_add(m, square, evaluate(m, FITTED(m, TANH), square), number(m, 1));
    Ref near_zero = multiply(m, r, ratio);

    Ref scale = power_of_two(m, reduced.biased);
    Ref sum = add(m, scale, number(m, 1));
    Ref difference = negate(m, subtract(m, number(m, 1), scale));
    return divide(m, multiply_add(m, sum, near_zero, difference),
                  multiply_add(m, difference, near_zero, sum));
}

// erf(a) = a G / (a G + P^2), for polynomials G and P. A plain ratio of polynomials is two
// instructions shorter, but near 1 it shows all the rounding errors of both. Here those of G
// cancel, those of P fade as P does, and the result cannot pass 1. At the clamp, P^2 is too small
// to change the sum.
static Ref erf_single(const Maths *m, Ref size) {
    Ref a = at_most(m, size, number(m, 3.92));
    Ref top = multiply(m, a, evaluate(m, POLYNOMIAL(ERF_GUIDE_32), a));
    Ref root = evaluate(m, POLYNOMIAL(ERF_32), a);
    return divide(m, top, multiply_add(m, root, root, top));
}

// No single formula of a reasonable degree reaches 53 bits.
static Ref erf_double(const Maths *m, Ref size) {
    Ref one = number(m, 1);
    Ref a = at_most(m, size, number(m, 6));
    Ref near = multiply(m, a, evaluate(m, POLYNOMIAL(ERF_NEAR_64), multiply(m, a, a)));
    Reduced reduced = reduce(m, evaluate(m, POLYNOMIAL(ERF_FAR_64), subtract(m, a, one)), m->bias);
    Ref far = multiply_add(m, negate(m, power_of_two(m, reduced.biased)),
                           evaluate(m, POLYNOMIAL(EXP_64), reduced.r), one);
    return where(m, less(m, a, one), near, far);
}

Ref maths_erf(const Maths *m, Ref x) {
    Ref size = absolute(m, x);
    return flip_sign(m, is_single(m) ? erf_single(m, size) : erf_double(m, size), sign_of(m, x));
}
