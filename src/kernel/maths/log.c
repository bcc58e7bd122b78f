// log, log1p and atanh.
//
// With x = 2^n (1 + f) and 1 + f in [sqrt(1/2), sqrt(2)), log(x) = n log(2) + log(1 + f). Integer
// arithmetic on the bits of x finds n and f.
#include "kernel/maths/builder.h"
#include "kernel/maths/coefficients.h"

#include <math.h>

// n in the exponent field, for the float with these bits. Subtracting it from a float's bits
// divides that float by 2^n.
static Ref exponent_in_place(const Maths *m, Ref bits) {
    Ref sign_and_exponent = to_bits(m, number(m, -INFINITY));
    return bit_and(m, subtract(m, bits, to_bits(m, number(m, M_SQRT1_2))), sign_and_exponent);
}

// AVX2 can neither convert int64 nor shift it keeping the sign, so in float64 the 12-bit field goes
// into the low bits of a `rounder`.
static Ref exponent_as_float(const Maths *m, Ref in_place) {
    Ref n = shift_right(m, in_place, m->fraction_bits);
    if (is_single(m))
        return kernel_cast(m->k, m->dtype, n);
    Ref shifter = number(m, rounder(m) + 0x800);
    Ref shifted = bit_xor(m, bit_and(m, n, integer(m, 0xfff)), to_bits(m, shifter));
    return subtract(m, from_bits(m, shifted), shifter);
}

// A subnormal is scaled up to normalise it, and the scale is then taken off its exponent field,
// which goes negative.
Normalised maths_normalise(const Maths *m, Ref x) {
    int lift = m->fraction_bits;
    Ref lifted = to_bits(m, multiply(m, x, number(m, ldexp(1, lift))));
    Ref extended = subtract(m, lifted, shift_left(m, integer(m, lift), m->fraction_bits));
    Ref subnormal = less(m, x, number(m, ldexp(1, 1 - m->bias)));
    Ref bits = where(m, subnormal, extended, to_bits(m, x));
    Ref in_place = exponent_in_place(m, bits);
    return (Normalised){exponent_as_float(m, in_place), from_bits(m, subtract(m, bits, in_place))};
}

// log(1 + f) = 2 atanh(s) = 2 s + s^3 P(s^2), where s = f / (2 + f). The division more than halves
// the degree. Writing 2 s as f - s f leaves the leading term exact, so that the rounding of s
// hardly shows.
static Ref log1p_near_zero(const Maths *m, Ref f) {
    Ref s = divide(m, f, add(m, f, number(m, 2)));
    Ref square = multiply(m, s, s);
    Ref rest = multiply_add(m, square, evaluate(m, FITTED(m, LOG), square), negate(m, f));
    return multiply_add(m, s, rest, f);
}

static Ref keep_infinity_and_nan(const Maths *m, Ref x, Ref logarithm) {
    return where(m, less(m, x, number(m, INFINITY)), logarithm, x);
}

Ref maths_log_special_cases(const Maths *m, Ref x, Ref logarithm) {
    Ref zero = number(m, 0);
    Ref outside = where(m, equal(m, x, zero), number(m, -INFINITY), number(m, NAN));
    return where(m, less(m, zero, x), keep_infinity_and_nan(m, x, logarithm), outside);
}

Ref maths_log(const Maths *m, Ref x) {
    Normalised parts = maths_normalise(m, x);
    Ref rest = log1p_near_zero(m, subtract(m, parts.mantissa, number(m, 1)));
    return maths_log_special_cases(m, x, multiply_add(m, parts.exponent, number(m, M_LN2), rest));
}

// The rounded sum 1 + x only chooses n. Then f = x / 2^n - (1 - 1 / 2^n) loses none of the bits of
// x. As 1 / 2^n is not normal for the largest x, it is built four times too large.
Ref maths_log1p(const Maths *m, Ref x, bool may_be_negative) {
    Ref sum = add(m, x, number(m, 1));
    Ref in_place = exponent_in_place(m, to_bits(m, sum));
    Ref scaled = from_bits(m, subtract(m, to_bits(m, x), in_place));
    Ref quadruple = from_bits(m, subtract(m, to_bits(m, number(m, 4)), in_place));
    Ref f = subtract(m, scaled, multiply_add(m, quadruple, number(m, -0.25), number(m, 1)));
    Ref logarithm =
        multiply_add(m, exponent_as_float(m, in_place), number(m, M_LN2), log1p_near_zero(m, f));
    if (!may_be_negative)
        return keep_infinity_and_nan(m, sum, logarithm);
    // log1p(x) <= x, so this changes nothing but +0 to -0 where x is -0.
    return maths_log_special_cases(m, sum, at_most(m, x, logarithm));
}

// atanh(a) = log((1 + a) / (1 - a)) / 2, but that rounded quotient only chooses n. With
// w = 2^n (1 - a), what is left is atanh(s), where s = (1 + a - w) / (1 + a + w). For n = 0 that is
// a itself, which the quotient would round.
Ref maths_atanh(const Maths *m, Ref x) {
    Ref one = number(m, 1);
    Ref a = absolute(m, x);
    Ref above = add(m, one, a);
    Ref below = subtract(m, one, a);
    Ref in_place = exponent_in_place(m, to_bits(m, divide(m, above, below)));
    Ref n = exponent_as_float(m, in_place);
    Ref power = from_bits(m, add(m, to_bits(m, one), in_place));
    Ref w = multiply(m, power, below);
    // 1 - a is exact from 1/2 on. Before that, where n is at most 2, this is what it lost.
    Ref lost = multiply(m, power, subtract(m, subtract(m, one, below), a));
    Ref top = subtract(m, add(m, subtract(m, one, w), a), lost);
    Ref s = where(m, equal(m, n, number(m, 0)), a, divide(m, top, add(m, above, w)));

    Ref square = multiply(m, s, s);
    Ref rest = multiply_add(m, multiply(m, s, square), evaluate(m, FITTED(m, ATANH), square), s);
    Ref inside = multiply_add(m, n, number(m, M_LN2 / 2), rest);
    Ref outside = where(m, equal(m, a, one), number(m, INFINITY), number(m, NAN));
    return flip_sign(m, where(m, less(m, a, one), inside, outside), sign_of(m, x));
}
