// The derivatives of lgamma, the zeta function, and the tails of the normal distribution. A
// lowering computes every case of its formula and chooses among them, so it fuses like any
// arithmetic.
#include "ops/pointwise/special.h"

#include "ops/pointwise/coefficients.h"

#include <math.h>

Tensor *evaluate_fit(Builder *b, const Fit *fit, Tensor *v) {
    const FitTerms *p = v->dtype == TENON_FLOAT64 ? &fit->float64 : &fit->float32;
    Tensor *offset = with_constant(b, OP_SUB, v, p->centre);
    Tensor *sum = constant(b, v, p->terms[p->count - 1]);
    for (int i = p->count - 2; i >= 0; i--)
        sum = multiply_add(b, sum, offset, constant(b, v, p->terms[i]));
    return sum;
}

void refuse_narrow_floats(const Call *c) {
    if (dtype_is_narrow_float(c->dtype))
        refuse_dtype(c->dtype);
}

static Tensor *is_whole(Builder *b, Tensor *x) {
    return binary(b, OP_EQ, x, unary(b, OP_FLOOR, x));
}

// ---- Hurwitz's zeta function: the sum of (q + k)^-s over k = 0, 1, ... ----

typedef struct Exponent {
    Tensor *s;      // float64
    int64_t whole;  // its value, if that is known; or 0
    bool is_coarse; // the result will be rounded to float32 or less
} Exponent;

// x^-s, for a positive x.
static Tensor *inverse_power(Builder *b, Tensor *x, Exponent e) {
    Tensor *negated = unary(b, OP_NEG, e.s);
    if (!e.whole)
        return binary(b, OP_POW, x, negated);
    Tensor *power = constant(b, x, 1);
    Tensor *factor = reciprocal(b, x);
    for (int64_t left = e.whole; left; left /= 2) {
        power = left % 2 ? binary(b, OP_MUL, power, factor) : power;
        factor = squared(b, factor);
    }
    return power;
}

// For a positive q. The first few terms are added up. With w the next q + k, Euler and Maclaurin's
// formula gives the rest as w^-s (w / (s - 1) + 1/2 + the sum over j of B(2j) / (2j)! times
// s (s + 1) ... (s + 2j - 2) / w^(2j - 1)).
static Tensor *zeta_of_positive(Builder *b, Exponent e, Tensor *q) {
    static const double BERNOULLI[] = {1. / 6,  -1. / 30,     1. / 42, -1. / 30,
                                       5. / 66, -691. / 2730, 7. / 6,  -3617. / 510};
    int terms = e.is_coarse ? 4 : COUNT_OF(BERNOULLI);
    Tensor *sum = inverse_power(b, q, e);
    for (int k = 1; k <= terms; k++)
        sum = binary(b, OP_ADD, sum, inverse_power(b, with_constant(b, OP_ADD, q, k), e));
    Tensor *w = with_constant(b, OP_ADD, q, terms + 1);
    Tensor *inverse = reciprocal(b, w);
    Tensor *rest =
        with_constant(b, OP_ADD, binary(b, OP_DIV, w, with_constant(b, OP_SUB, e.s, 1)), 0.5);
    Tensor *rising = binary(b, OP_MUL, e.s, inverse);
    for (int j = 1; j <= terms; j++) {
        rest = multiply_add(b, rising, constant(b, q, BERNOULLI[j - 1] / tgamma(2 * j + 1)), rest);
        Tensor *factors = binary(b, OP_MUL, with_constant(b, OP_ADD, e.s, 2 * j - 1),
                                 with_constant(b, OP_ADD, e.s, 2 * j));
        rising = binary(b, OP_MUL, rising, binary(b, OP_MUL, factors, squared(b, inverse)));
    }
    Tensor *power = inverse_power(b, w, e);
    // Where the power has vanished, `rest` may have overflowed. An infinite q gives NaN, as in
    // eager.
    Tensor *is_done = binary(b, OP_AND, with_constant(b, OP_EQ, power, 0), is_positive(b, inverse));
    return where(b, is_done, sum, multiply_add(b, power, rest, sum));
}

// Below 0, with f the fraction of q, the negative bases are -(1 - f), -(2 - f), ... q. Their terms
// are the difference of two more sums, which may cancel with the first. So all this is float64.
static Tensor *zeta(Builder *b, Exponent e, Tensor *q) {
    Tensor *is_plain = is_positive(b, q);
    Tensor *fraction = binary(b, OP_SUB, q, unary(b, OP_FLOOR, q));
    Tensor *ahead = zeta_of_positive(b, e, where(b, is_plain, q, fraction));
    Tensor *sums[2];
    for (int i = 0; i < COUNT_OF(sums); i++)
        sums[i] = zeta_of_positive(b, e, unary(b, OP_ABS, one_minus(b, i ? q : fraction)));
    Tensor *behind = binary(b, OP_SUB, sums[0], sums[1]);
    Tensor *is_even = is_whole(b, with_constant(b, OP_MUL, e.s, 0.5));
    Tensor *both = binary(b, OP_ADD, ahead, where(b, is_even, behind, unary(b, OP_NEG, behind)));
    both = where(b, is_whole(b, e.s), both, constant(b, q, NAN));
    return where(b, is_plain, ahead, where(b, is_whole(b, q), constant(b, q, INFINITY), both));
}

static Tensor *lower_zeta(Builder *b, const Call *c) {
    refuse_narrow_floats(c);
    Tensor *s = cast(b, operand(c, "self"), TENON_FLOAT64);
    Exponent e = {s, .is_coarse = c->dtype != TENON_FLOAT64};
    Tensor *sum = zeta(b, e, cast(b, operand(c, "other"), TENON_FLOAT64));
    sum = where(b, with_constant(b, OP_EQ, s, 1), constant(b, s, INFINITY), sum);
    return where(b, with_constant(b, OP_LT, s, 1), constant(b, s, NAN), sum);
}

// ---- The derivatives of lgamma. The first two step from z to z + 2, where a fit takes over ----

// Below 0, digamma(x) = digamma(1 - x) - pi cot(pi x).
static Tensor *lower_digamma(Builder *b, Tensor *x) {
    Tensor *is_negative = with_constant(b, OP_LT, x, 0);
    Tensor *z = where(b, is_negative, one_minus(b, x), x);
    Tensor *far = with_constant(b, OP_ADD, z, 2);
    Tensor *inverse = reciprocal(b, far);
    Tensor *steps =
        binary(b, OP_ADD, reciprocal(b, z), reciprocal(b, with_constant(b, OP_ADD, z, 1)));
    Tensor *y = multiply_add(b, inverse, evaluate_fit(b, &DIGAMMA, inverse), unary(b, OP_LOG, far));
    y = binary(b, OP_SUB, y, steps);

    Tensor *angle = with_constant(b, OP_MUL, binary(b, OP_SUB, x, unary(b, OP_ROUND, x)), M_PI);
    Tensor *cotangent = binary(b, OP_DIV, unary(b, OP_COS, angle), unary(b, OP_SIN, angle));
    Tensor *reflected = multiply_add(b, cotangent, constant(b, x, -M_PI), y);
    return where(b, is_negative, where(b, is_whole(b, x), constant(b, x, NAN), reflected), y);
}

// Below 1/2, trigamma(x) = (pi / sin(pi x))^2 - trigamma(1 - x). As in eager, pi x is rounded, so a
// pole below 0 is only very large.
static Tensor *trigamma(Builder *b, Tensor *x) {
    Tensor *is_reflected = with_constant(b, OP_LT, x, 0.5);
    Tensor *z = where(b, is_reflected, one_minus(b, x), x);
    Tensor *inverse = reciprocal(b, with_constant(b, OP_ADD, z, 2));
    Tensor *y = binary(b, OP_MUL, inverse, evaluate_fit(b, &TRIGAMMA, inverse));
    for (int k = 1; k >= 0; k--)
        y = binary(b, OP_ADD, y, reciprocal(b, squared(b, with_constant(b, OP_ADD, z, k))));
    Tensor *sine = unary(b, OP_SIN, with_constant(b, OP_MUL, x, M_PI));
    Tensor *poles = binary(b, OP_DIV, constant(b, x, M_PI * M_PI), squared(b, sine));
    return where(b, is_reflected, binary(b, OP_SUB, poles, y), y);
}

// From the second on, polygamma(n, x) = (-1)^(n + 1) n! zeta(n + 1, x).
static Tensor *lower_polygamma(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    int64_t n = min_int(int_argument(b, c, "n"), INT32_MAX);
    if (n < 0)
        invalid("the order must not be negative, but is %lld", (long long)n);
    if (n < 2)
        return n ? trigamma(b, x) : lower_digamma(b, x);
    Tensor *q = cast(b, x, TENON_FLOAT64);
    Exponent e = {constant(b, q, (double)n + 1), n + 1, x->dtype != TENON_FLOAT64};
    double factor = (n % 2 ? 1 : -1) * tgamma((double)n + 1);
    return with_constant(b, OP_MUL, cast(b, zeta(b, e, q), x->dtype), factor);
}

// The table cannot provide `polygamma_`, whose operands have changed places.
static Tensor *lower_polygamma_in_either_form(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Tensor *result = APPLY(b, c, "aten::special_polygamma", argument(c, "n"), tensor_value(x));
    if (!name_has(c, "polygamma_"))
        return result;
    check_in_place(b, x, result);
    tensor_write(b, x, result);
    return x;
}

// ---- The normal distribution ----

// erfc(x) exp(x^2), for an x that is not negative.
static Tensor *scaled_erfc(Builder *b, Tensor *x) {
    Tensor *v = binary(b, OP_DIV, constant(b, x, 4), with_constant(b, OP_ADD, x, 4));
    return binary(b, OP_DIV, evaluate_fit(b, &ERFCX, v), with_constant(b, OP_ADD, x, 0.5));
}

// Below 0 it is 2 exp(x^2) - erfcx(-x). The exponential would magnify the rounding of x^2, so that
// is put back as a factor.
static Tensor *lower_erfcx(Builder *b, const Call *c) {
    enum { OVERFLOWS = -27 };
    refuse_narrow_floats(c);
    Tensor *x = with_constant(b, OP_MAX, operand(c, "self"), OVERFLOWS);
    Tensor *y = scaled_erfc(b, unary(b, OP_ABS, x));
    Tensor *lost = multiply_add(b, x, x, unary(b, OP_NEG, squared(b, x)));
    Tensor *twice = with_constant(b, OP_MUL, with_constant(b, OP_ADD, lost, 1), 2);
    Tensor *reflected =
        multiply_add(b, unary(b, OP_EXP, squared(b, x)), twice, unary(b, OP_NEG, y));
    return where(b, with_constant(b, OP_LT, x, 0), reflected, y);
}

// The chance of falling beyond |x| on one side is `scaled` exp(-x^2 / 2).
static Tensor *lower_log_ndtr(Builder *b, const Call *c) {
    refuse_narrow_floats(c);
    Tensor *x = operand(c, "self");
    Tensor *t = with_constant(b, OP_MUL, unary(b, OP_ABS, x), M_SQRT1_2);
    Tensor *scaled = with_constant(b, OP_MUL, scaled_erfc(b, t), 0.5);
    Tensor *exponent = binary(b, OP_MUL, with_constant(b, OP_MUL, x, -0.5), x);
    Tensor *tail = binary(b, OP_MUL, scaled, unary(b, OP_EXP, exponent));
    return where(b, with_constant(b, OP_LT, x, 0),
                 binary(b, OP_ADD, unary(b, OP_LOG, scaled), exponent),
                 unary(b, OP_LOG1P, unary(b, OP_NEG, tail)));
}

// This is erfinv(2 p - 1) sqrt(2), but 2 p - 1 would lose the digits of a small p.
static Tensor *lower_ndtri(Builder *b, const Call *c) {
    refuse_narrow_floats(c);
    Tensor *p = operand(c, "self");
    Tensor *side = multiply_add(b, p, constant(b, p, 2), constant(b, p, -1));
    Tensor *product = binary(b, OP_MUL, with_constant(b, OP_MUL, p, 4), one_minus(b, p));
    Tensor *w = unary(b, OP_NEG, unary(b, OP_LOG, product));
    Tensor *near = binary(b, OP_MUL, side, evaluate_fit(b, &NDTRI_NEAR, w));

    Tensor *t = unary(b, OP_NEG, unary(b, OP_LOG, binary(b, OP_MIN, p, one_minus(b, p))));
    Tensor *far =
        binary(b, OP_MUL, evaluate_fit(b, &NDTRI_FAR, unary(b, OP_LOG, t)), unary(b, OP_SQRT, t));
    far = binary(b, OP_COPYSIGN, where(b, with_constant(b, OP_EQ, t, INFINITY), t, far), side);
    return where(b, with_constant(b, OP_LT, w, 5), near, far);
}

static Tensor *lower_ndtr(Builder *b, const Call *c) {
    Tensor *t = round_to(b, with_constant(b, OP_MUL, operand(c, "self"), M_SQRT1_2), c->dtype);
    Tensor *sum = with_constant(b, OP_ADD, round_to(b, unary(b, OP_ERF, t), c->dtype), 1);
    return with_constant(b, OP_MUL, round_to(b, sum, c->dtype), 0.5);
}

// ---- torch.special's names for other operators ----

static Tensor *lower_alias(Builder *b, const Call *c) {
    static const char *const NAMES[][2] = {
        {"special_expit", "aten::sigmoid"},
        {"special_gammaln", "aten::lgamma"},
        {"special_erfinv", "aten::erfinv"},
        {"special_erfc", "aten::erfc"},
        {"special_erf", "aten::erf"},
        {"special_exp2", "aten::exp2"},
        {"special_expm1", "aten::expm1"},
        {"special_log1p", "aten::log1p"},
        {"special_logit", "aten::logit"},
        {"special_xlogy", "aten::xlogy"},
        {"special_logsumexp", "aten::logsumexp"},
        {"special_softmax", "aten::softmax"},
        {"special_log_softmax", "aten::log_softmax"},
    };
    int i = 0;
    while (!name_has(c, NAMES[i][0]))
        i++;
    return apply_named(b, c, NAMES[i][1], c->args.count, c->args.items).tensor;
}

// clang-format off
const Operator SPECIAL_OPERATORS[] = {
    {"digamma|special_digamma|special_psi(Tensor self)", TO_FLOAT, .unary = lower_digamma},
    {"special_polygamma(int n, Tensor self)", TO_FLOAT, .lower = lower_polygamma},
    {"polygamma(int n, Tensor self)", .lower = lower_polygamma_in_either_form},
    {"polygamma_(written aliased Tensor self, int n)", .lower = lower_polygamma_in_either_form},
    {"special_zeta(Operand self, Operand other)", TO_FLOAT, .lower = lower_zeta},
    {"special_erfcx(Tensor self)", TO_FLOAT, .lower = lower_erfcx},
    {"special_log_ndtr(Tensor self)", TO_FLOAT, .lower = lower_log_ndtr},
    {"special_ndtri(Tensor self)", TO_FLOAT, .lower = lower_ndtri},
    {"special_ndtr(Tensor self)", TO_FLOAT, .lower = lower_ndtr},
    {"special_expit|special_gammaln|special_erf|special_erfc|special_erfinv|special_exp2|special_expm1|special_log1p(Tensor self)", .lower = lower_alias},
    {"special_logit(Tensor self, float? eps=None)", .lower = lower_alias},
    {"special_xlogy(Operand self, Operand other)", .lower = lower_alias},
    {"special_logsumexp(Tensor self, int[] dim, bool keepdim=False)", .lower = lower_alias},
    {"special_softmax|special_log_softmax(Tensor self, int dim, int? dtype=None)", .lower = lower_alias},
    {0},
};
// clang-format on
