// Functions that iterate until they are done: the incomplete gamma functions, and Euclid's
// algorithm. They are plain C.
#include "ops/builtin/elementwise.h"

#include <math.h>

// ---- The shares of gamma(a)'s integral that lie below and above x ----

typedef struct Shares {
    double below;
    double above;
} Shares;

// The sum over k of x^k / (a (a + 1) ... (a + k)). Its terms fall from the start if x < a + 1.
static double lower_series(double a, double x, double tolerance) {
    double term = 1 / a;
    double sum = term;
    for (int k = 1; term > sum * tolerance; k++) {
        term *= x / (a + k);
        sum += term;
    }
    return sum;
}

// Legendre's continued fraction, 1 / (x + 1 - a - 1 (1 - a) / (x + 3 - a - 2 (2 - a) / ...)).
// Steed's method sums the differences between its convergents.
static double upper_fraction(double a, double x, double tolerance) {
    double denominator = x + 1 - a;
    double ratio = 1 / denominator;
    double change = ratio;
    double sum = change;
    for (int k = 1; fabs(change) > sum * tolerance; k++) {
        double carried = k * (k - a) * ratio;
        denominator += 2;
        ratio = 1 / (denominator - carried);
        change *= carried * ratio;
        sum += change;
    }
    return sum;
}

// Near x = a those two take about sqrt(a) steps. For a large a, Temme's expansion corrects a normal
// distribution instead (DLMF 8.12). Its first two terms cancel near the middle, where their Taylor
// series stand in.
static Shares nearly_normal(double a, double x) {
    double mu = (x - a) / a;
    double eta = copysign(sqrt(2 * (mu - log1p(mu))), mu);
    double first = 1 / mu - 1 / eta;
    double second = 1 / (eta * eta * eta) - ((1 / mu + 1) / mu + 1. / 12) / mu;
    if (fabs(mu) < 0.01) {
        eta = mu *
              sqrt(1 - mu * (2. / 3 - mu * (1. / 2 - mu * (2. / 5 - mu * (1. / 3 - mu * 2 / 7)))));
        first = -1. / 3 + eta * (1. / 12 - eta * (2. / 135 - eta / 864));
        second = -1. / 540 - eta * (1. / 288 - eta / 378);
    }
    double t = eta * sqrt(a / 2);
    double correction = exp(-t * t) / sqrt(2 * M_PI * a) * (first + second / a);
    return (Shares){erfc(-t) / 2 - correction, erfc(t) / 2 + correction};
}

static Shares gamma_shares(double a, double x, double tolerance) {
    enum { LARGE = 1000 };
    if (a < 0 || x < 0 || (a == 0 && !(x > 0)) || (isinf(a) && isinf(x)))
        return (Shares){NAN, NAN};
    if (a == 0 || isinf(x))
        return (Shares){1, 0};
    if (x == 0 || isinf(a))
        return (Shares){0, 1};
    if (isnan(a) || isnan(x))
        return (Shares){NAN, NAN};
    if (a > LARGE)
        return nearly_normal(a, x);
    int sign = 0;
    double factor = exp(a * log(x) - x - lgamma_r(a, &sign));
    if (x < a + 1) {
        double below = fmin(factor * lower_series(a, x, tolerance), 1);
        return (Shares){below, 1 - below};
    }
    double above = factor * upper_fraction(a, x, tolerance);
    return (Shares){1 - above, above};
}

enum { SETTING_IS_ABOVE, SETTING_IS_FLOAT64 };

static void shares_loop(Elements e, int64_t first, int64_t last) {
    double tolerance = e.call->settings[SETTING_IS_FLOAT64] ? 0x1p-53 : 0x1p-28;
    for (int64_t i = first; i < last; i++) {
        Shares shares = gamma_shares(e.x[i].f64, e.y[i].f64, tolerance);
        e.results[i].f64 = e.call->settings[SETTING_IS_ABOVE] ? shares.above : shares.below;
    }
}

static void run_shares(const BuiltinCall *call) {
    run_on_elements(call, shares_loop);
}

static Tensor *lower_igamma(Builder *b, const Call *c) {
    bool is_above = name_has(c, "igammac") || name_has(c, "gammaincc");
    Builtin loop = {run_shares, .settings = {is_above, c->dtype == TENON_FLOAT64}};
    return call_on_elements(b, loop, "each element's series has its own length", operand(c, "self"),
                            operand(c, "other"));
}

// ---- Greatest common divisors ----

static uint64_t magnitude(int64_t x) {
    return x < 0 ? -(uint64_t)x : (uint64_t)x;
}

// Stein's form, which takes out factors of two and subtracts, and so never divides.
static uint64_t greatest_divisor(uint64_t x, uint64_t y) {
    if (!x || !y)
        return x | y;
    int twos = __builtin_ctzll(x | y);
    x >>= __builtin_ctzll(x);
    while (y) {
        y >>= __builtin_ctzll(y);
        uint64_t lesser = x < y ? x : y;
        y = (x < y ? y : x) - lesser;
        x = lesser;
    }
    return x << twos;
}

static void divisors_loop(Elements e, int64_t first, int64_t last) {
    for (int64_t i = first; i < last; i++)
        e.results[i].bits = greatest_divisor(magnitude(e.x[i].i64), magnitude(e.y[i].i64));
}

static void run_divisors(const BuiltinCall *call) {
    run_on_elements(call, divisors_loop);
}

static Tensor *lower_gcd(Builder *b, Tensor *x, Tensor *y) {
    return call_on_elements(b, (Builtin){.run = run_divisors}, "Euclid's algorithm is not fused", x,
                            y);
}

// As in eager, the product wraps as an int32 or an int64 before it loses its sign.
static Tensor *lower_lcm(Builder *b, Tensor *x, Tensor *y) {
    DType wide = promote_types(x->dtype, TENON_INT32);
    Tensor *divisor = cast(b, cast(b, lower_gcd(b, x, y), x->dtype), wide);
    Tensor *quotient = binary(b, OP_DIV, cast(b, x, wide), divisor);
    return unary(b, OP_ABS, binary(b, OP_MUL, quotient, cast(b, y, wide)));
}

// clang-format off
const Operator ITERATED_OPERATORS[] = {
    {"igamma|igammac|special_gammainc|special_gammaincc(Tensor self, Tensor other)", PROMOTE, ONLY_FLOAT, .lower = lower_igamma},
    {"gcd(Tensor self, Tensor other)", PROMOTE, NO_BOOL | NO_FLOAT, .binary = lower_gcd},
    {"lcm(Tensor self, Tensor other)", PROMOTE, NO_BOOL | NO_FLOAT, .binary = lower_lcm},
    {0},
};
// clang-format on
