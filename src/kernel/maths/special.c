// erfinv and lgamma, which are logarithms and polynomials.
#include "kernel/maths/builder.h"
#include "kernel/maths/coefficients.h"

#include <math.h>

// With w = -log(1 - x^2), erfinv(x) / x is nearly linear in w at first, and later in its root. Near
// 1, where it matters, the factor 1 - |x| is exact. Beyond 1 the logarithm gives NaN.
Ref maths_erfinv(const Maths *m, Ref x) {
    Ref one = number(m, 1);
    Ref size = absolute(m, x);
    Ref w = negate(m, maths_log(m, multiply(m, subtract(m, one, size), add(m, one, size))));
    Ref near = evaluate(m, FITTED(m, ERFINV_NEAR), subtract(m, w, number(m, 2)));
    Ref root = kernel_unary(m->k, OP_SQRT, w);
    Ref far =
        evaluate(m, FITTED(m, ERFINV_FAR), subtract(m, root, number(m, is_single(m) ? 3 : 4)));
    Ref ratio = where(m, less(m, w, number(m, 5)), near, far);
    return multiply(m, x, where(m, equal(m, size, one), number(m, INFINITY), ratio));
}

// For z >= 0. Below 3 it is -log(1 / gamma(z)), where the polynomial's error is multiplied by
// (z - 1) (z - 2), and so vanishes with the result. From there on it is Stirling's formula. The two
// share one logarithm.
static Ref lgamma_of_positive(const Maths *m, Ref z) {
    Ref one = number(m, 1);
    Ref is_near = less(m, z, number(m, 3));
    Ref zeros = multiply(m, subtract(m, z, one), subtract(m, z, number(m, 2)));
    Ref line = multiply_add(m, z, number(m, -0.5), number(m, 1.5));
    Ref bend = evaluate(m, POLYNOMIAL(GAMMA_NEAR), subtract(m, z, number(m, 1.5)));
    Ref inverse_gamma = multiply(m, z, multiply_add(m, zeros, bend, line));
    Ref logarithm = maths_log(m, where(m, is_near, inverse_gamma, z));

    Ref inverse = divide(m, one, z);
    Ref series = evaluate(m, POLYNOMIAL(GAMMA_FAR), multiply(m, inverse, inverse));
    Ref rest = multiply_add(m, inverse, series, number(m, (log(2 * M_PI) - 1) / 2));
    Ref far = multiply_add(m, subtract(m, z, number(m, 0.5)), subtract(m, logarithm, one), rest);
    return where(m, is_near, subtract(m, number(m, 0), logarithm), far);
}

// Terms cancel, so it is computed in float64. A negative x is reflected, by
// gamma(x) gamma(1 - x) = pi / sin(pi x).
Ref maths_lgamma_single(const Maths *m, Ref x) {
    Maths wide = maths_in(m->k, TENON_FLOAT64, m->has_fma);
    Ref z = kernel_cast(m->k, wide.dtype, x);
    Ref is_negative = less(&wide, z, number(&wide, 0));
    Ref reflected = where(&wide, is_negative, subtract(&wide, number(&wide, 1), z), z);
    Ref positive = lgamma_of_positive(&wide, reflected);

    Ref fraction = absolute(m, subtract(m, x, kernel_unary(m->k, OP_ROUND, x)));
    Ref r = kernel_cast(m->k, wide.dtype, fraction);
    Ref sine = multiply(&wide, r, evaluate(&wide, POLYNOMIAL(SIN_PI), multiply(&wide, r, r)));
    Ref negative = negate(&wide, add(&wide, maths_log(&wide, sine), positive));
    Ref result = kernel_cast(m->k, m->dtype, where(&wide, is_negative, negative, positive));
    return where(m, equal(m, x, number(m, -INFINITY)), number(m, INFINITY), result);
}
