// pow, as exp(y log|x|).
//
// exp turns the absolute error of its argument into a relative one, and that argument can be as
// large as 745. So the logarithm needs about ten more bits than the result has: float32 works in
// float64, and float64 in pairs of floats.
#include "kernel/maths/builder.h"
#include "kernel/maths/coefficients.h"

#include <math.h>

// a + b exactly, provided that a is 0 or its exponent is at least b's.
static Pair exact_sum(const Maths *m, Ref a, Ref b) {
    Ref high = add(m, a, b);
    return (Pair){high, add(m, subtract(m, a, high), b)};
}

// Halves that are short enough to multiply without rounding. Masking cannot overflow.
static Pair halves(const Maths *m, Ref a) {
    Ref high = from_bits(m, bit_and(m, to_bits(m, a), integer(m, -((int64_t)1 << 27))));
    return (Pair){high, subtract(m, a, high)};
}

// a * b, exactly with FMA and to about 100 bits without.
static Pair exact_product(const Maths *m, Ref a, Ref b) {
    Ref high = multiply(m, a, b);
    Ref low = negate(m, high);
    if (m->has_fma)
        return (Pair){high, multiply_add(m, a, b, low)};
    Pair x = halves(m, a);
    Pair y = halves(m, b);
    low = multiply_add(m, x.high, y.high, low);
    low = multiply_add(m, x.high, y.low, low);
    low = multiply_add(m, x.low, y.high, low);
    return (Pair){high, multiply_add(m, x.low, y.low, low)};
}

// The larger comes first.
static Pair pair_add(const Maths *m, Pair a, Pair b) {
    Pair sum = exact_sum(m, a.high, b.high);
    return (Pair){sum.high, add(m, sum.low, add(m, a.low, b.low))};
}

static Pair pair_multiply(const Maths *m, Pair a, Pair b) {
    Pair product = exact_product(m, a.high, b.high);
    Ref low = multiply_add(m, a.high, b.low, product.low);
    return (Pair){product.high, multiply_add(m, a.low, b.high, low)};
}

static Pair pair_divide(const Maths *m, Ref a, Pair b) {
    Ref high = divide(m, a, b.high);
    Pair back = exact_product(m, high, b.high);
    Ref remainder = subtract(m, subtract(m, a, back.high), multiply_add(m, high, b.low, back.low));
    return (Pair){high, divide(m, remainder, b.high)};
}

// log(x) = n log(2) + 2 s + s^3 (2/3 + s^2 P(s^2)), as in log.c. The term with P is under
// 2^-12 of the whole, so plain float64 does for it, and the sum is good to about 64 bits.
static Pair log_as_pair(const Maths *m, Ref x) {
    Normalised parts = maths_normalise(m, x);
    Ref f = subtract(m, parts.mantissa, number(m, 1));
    Pair s = pair_divide(m, f, exact_sum(m, number(m, 2), f));
    Pair square = pair_multiply(m, s, s);

    Ref rest = multiply(m, square.high, evaluate(m, POLYNOMIAL(LOG_FOR_POW_64), square.high));
    Pair factor = exact_sum(m, number(m, TWO_THIRDS[0]), rest);
    factor.low = add(m, factor.low, number(m, TWO_THIRDS[1]));
    Pair twice = {add(m, s.high, s.high), add(m, s.low, s.low)};
    Pair fraction = pair_add(m, twice, pair_multiply(m, pair_multiply(m, square, s), factor));

    Pair whole = {multiply(m, parts.exponent, number(m, LN2_64[0])),
                  multiply(m, parts.exponent, number(m, LN2_64[1]))};
    return pair_add(m, whole, fraction);
}

// size^y in float64, except where the answer is 1 by definition.
static Ref power_double(const Maths *m, Ref size, Ref y) {
    Pair logarithm = log_as_pair(m, size);
    Pair product = exact_product(m, y, maths_log_special_cases(m, size, logarithm.high));
    Ref low = multiply_add(m, y, logarithm.low, product.low);
    // Far past where the result is 0 or infinite, the low part is large or NaN.
    Ref in_range = less(m, absolute(m, product.high), number(m, 1000));
    return maths_exp_of_pair(m, (Pair){product.high, where(m, in_range, low, number(m, 0))});
}

// The same in float32. A vector holds twice as many float32s as float64s, so as much as possible is
// done before converting. That includes the special cases of the logarithm: they are put in place
// of the exponent n, and pass from there into the sum.
static Ref power_single(const Maths *m, Ref size, Ref y) {
    Normalised parts = maths_normalise(m, size);
    Maths wide = maths_in(m->k, TENON_FLOAT64, m->has_fma);
    Ref n = kernel_cast(m->k, wide.dtype, maths_log_special_cases(m, size, parts.exponent));
    Ref f = kernel_cast(m->k, wide.dtype, subtract(m, parts.mantissa, number(m, 1)));

    Ref two = number(&wide, 2);
    Ref s = divide(&wide, f, add(&wide, f, two));
    Ref square = multiply(&wide, s, s);
    Ref ratio =
        multiply_add(&wide, square, evaluate(&wide, POLYNOMIAL(LOG_FOR_POW_32), square), two);
    Ref logarithm = multiply_add(&wide, n, number(&wide, M_LN2), multiply(&wide, s, ratio));
    Ref product = multiply(&wide, kernel_cast(m->k, wide.dtype, y), logarithm);
    return kernel_cast(m->k, m->dtype, maths_exp_roughly(&wide, product));
}

// True of the infinities, and false of NaN.
static Ref is_whole(const Maths *m, Ref y) {
    return equal(m, kernel_unary(m->k, OP_TRUNC, y), y);
}

// The special cases are C's. Each choice that depends on y alone is a select of its own, so that it
// folds away when y is a constant.
Ref maths_pow(const Maths *m, Ref x, Ref y) {
    Ref zero = number(m, 0);
    Ref one = number(m, 1);
    Ref size = absolute(m, x);
    Ref power = is_single(m) ? power_single(m, size, y) : power_double(m, size, y);
    power = where(m, equal(m, size, one), one, power); // even if y is infinite or NaN

    Ref even = is_whole(m, multiply(m, y, number(m, 0.5)));
    Ref for_whole = where(m, even, power, flip_sign(m, power, sign_of(m, x)));
    Ref has_no_root = bit_and(m, less(m, x, zero), less(m, number(m, -INFINITY), x));
    Ref for_fraction = where(m, has_no_root, number(m, NAN), power);
    return where(m, equal(m, y, zero), one, where(m, is_whole(m, y), for_whole, for_fraction));
}
