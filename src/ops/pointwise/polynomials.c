// Orthogonal polynomials, by their recurrences. Those lose digits, so they run in float64. Small
// degrees are written out in primitives. For larger ones, each element has a loop in plain C.
#include "ops/builtin/elementwise.h"
#include "ops/pointwise/special.h"

#include <math.h>

typedef enum Family {
    CHEBYSHEV_T,
    CHEBYSHEV_U,
    CHEBYSHEV_V,
    CHEBYSHEV_W,
    HERMITE_HE,
    HERMITE_H,
    LAGUERRE,
    LEGENDRE
} Family;

static Family family_of(const Call *c) {
    static const char *const ENDINGS[] = {"polynomial_t", "polynomial_u",  "polynomial_v",
                                          "polynomial_w", "polynomial_he", "polynomial_h",
                                          "polynomial_l", "polynomial_p"};
    Family family = 0;
    while (!name_has(c, ENDINGS[family]))
        family++;
    return family;
}

// P(k + 1) = (slope x + offset) P(k) - memory P(k - 1), from P(0) = 1 and P(-1) = 0.
typedef struct Step {
    double slope, offset, memory;
} Step;

static Step step_of(Family family, double k) {
    switch (family) {
    case CHEBYSHEV_T: return (Step){k ? 2 : 1, 0, 1};
    case CHEBYSHEV_U: return (Step){2, 0, 1};
    case CHEBYSHEV_V: return (Step){2, k ? 0 : -1, 1};
    case CHEBYSHEV_W: return (Step){2, k ? 0 : 1, 1};
    case HERMITE_HE: return (Step){1, 0, k};
    case HERMITE_H: return (Step){2, 0, 2 * k};
    case LAGUERRE: return (Step){-1 / (k + 1), (2 * k + 1) / (k + 1), k / (k + 1)};
    case LEGENDRE: break;
    }
    return (Step){(2 * k + 1) / (k + 1), 0, k / (k + 1)};
}

// ---- In primitives ----

// No degree in `n` is above `steps`. A degree is rounded towards 0, and a negative one gives 0.
static Tensor *written_out(Builder *b, Family family, Tensor *x, Tensor *n, int steps) {
    Tensor *before = constant(b, x, 0);
    Tensor *current = constant(b, x, 1);
    Tensor *result = zero_where(b, with_constant(b, OP_LE, n, -1), current);
    for (int k = 0; k < steps; k++) {
        Step s = step_of(family, k);
        Tensor *line = with_constant(b, OP_ADD, with_constant(b, OP_MUL, x, s.slope), s.offset);
        Tensor *next = binary(b, OP_SUB, binary(b, OP_MUL, line, current),
                              with_constant(b, OP_MUL, before, s.memory));
        before = current;
        current = next;
        result = where(b, is_at_least(b, n, k + 1), current, result);
    }
    return result;
}

// ---- In plain C ----

// From -1 to 1, Chebyshev's polynomials are waves in the angle whose cosine is x. Reflecting x
// turns V into W, and changes the sign for an odd degree.
static double chebyshev_wave(Family family, double x, double n) {
    double sign = x < 0 && fmod(n, 2) != 0 ? -1 : 1;
    double angle = acos(fabs(x));
    if (family == CHEBYSHEV_T)
        return sign * cos(n * angle);
    if (family == CHEBYSHEV_U)
        return sign * (angle != 0 ? sin((n + 1) * angle) / sin(angle) : n + 1);
    if ((family == CHEBYSHEV_V) != (x < 0))
        return sign * cos((n + 0.5) * angle) / cos(angle / 2);
    return sign * (angle != 0 ? sin((n + 0.5) * angle) / sin(angle / 2) : 2 * n + 1);
}

enum { TABLED_STEPS = 256 };

// A NaN stays one, which ends the loop for a degree that is absurdly large.
static double recur(Family family, const Step *table, double x, int64_t n) {
    double before = 0;
    double current = 1;
    for (int64_t k = 0; k < n; k++) {
        if (k >= TABLED_STEPS && isnan(current))
            break;
        Step s = k < TABLED_STEPS ? table[k] : step_of(family, (double)k);
        double next = (s.slope * x + s.offset) * current - s.memory * before;
        before = current;
        current = next;
    }
    return current;
}

// Eager gives up on a degree that no int64 holds, and on Hermite polynomials beyond a limit.
static double polynomial(Family family, const Step *table, bool is_float32, double x,
                         double degree) {
    enum { WAVE_DEGREE = 24, HERMITE_LIMIT_32 = 128, HERMITE_LIMIT_64 = 512 };
    if (!(degree > -1 && degree < (double)INT64_MAX))
        return 0;
    int64_t n = (int64_t)degree;
    if (family == LAGUERRE && x == 0)
        return 1;
    if (family <= CHEBYSHEV_W && n > WAVE_DEGREE && fabs(x) <= 1)
        return chebyshev_wave(family, x, (double)n);
    if (family == LEGENDRE && fabs(x) == 1)
        return n % 2 ? x : 1;
    bool is_hermite = family == HERMITE_H || family == HERMITE_HE;
    if (is_hermite && n > (is_float32 ? HERMITE_LIMIT_32 : HERMITE_LIMIT_64))
        return NAN;
    return recur(family, table, x, n);
}

enum { SETTING_FAMILY, SETTING_IS_FLOAT32 };

static void polynomial_loop(Elements e, int64_t first, int64_t last) {
    Family family = (Family)e.call->settings[SETTING_FAMILY];
    bool is_float32 = e.call->settings[SETTING_IS_FLOAT32];
    Step table[TABLED_STEPS];
    for (int k = 0; k < TABLED_STEPS; k++)
        table[k] = step_of(family, k);
    for (int64_t i = first; i < last; i++)
        e.results[i].f64 = polynomial(family, table, is_float32, e.x[i].f64, e.y[i].f64);
}

static void run_polynomial(const BuiltinCall *call) {
    run_on_elements(call, polynomial_loop);
}

// ---- Choosing between the two ----

// How many steps to write out, or NONE if that would be too many. The greatest of a tensor is
// rounded up, so that a few plans serve all its values.
static int steps_for(Builder *b, Tensor *n) {
    enum { FEWEST = 2 };
    Tensor *greatest =
        n->is_number ? n
                     : read_number(b, reduce(b, OP_MAX, n, all_dims(n), DROP_DIMS), TENON_FLOAT64);
    for (int steps = FEWEST; steps <= LONGEST_UNROLLED; steps += n->is_number ? 1 : steps)
        if (decide_truth(b, with_constant(b, OP_LT, greatest, steps + 1)))
            return steps;
    return NONE;
}

static Tensor *lower_polynomial(Builder *b, const Call *c) {
    refuse_narrow_floats(c);
    Family family = family_of(c);
    Tensor *x = operand(c, "x");
    Tensor *n = operand(c, "n");
    if (name_has(c, "shifted"))
        x = with_constant(b, OP_SUB, binary(b, OP_ADD, x, x), 1);
    int steps = steps_for(b, n);
    if (steps != NONE)
        return written_out(b, family, cast(b, x, TENON_FLOAT64), cast(b, n, TENON_FLOAT64), steps);
    Builtin loop = {run_polynomial, .settings = {family, c->dtype == TENON_FLOAT32}};
    return call_on_elements(b, loop, "each element's degree decides how long its loop is", x, n);
}

#define OF_DEGREE "(Operand x, Operand n)", TO_FLOAT

// clang-format off
const Operator POLYNOMIAL_OPERATORS[] = {
    {"special_chebyshev_polynomial_t|special_shifted_chebyshev_polynomial_t" OF_DEGREE, .lower = lower_polynomial},
    {"special_chebyshev_polynomial_u|special_shifted_chebyshev_polynomial_u" OF_DEGREE, .lower = lower_polynomial},
    {"special_chebyshev_polynomial_v|special_shifted_chebyshev_polynomial_v" OF_DEGREE, .lower = lower_polynomial},
    {"special_chebyshev_polynomial_w|special_shifted_chebyshev_polynomial_w" OF_DEGREE, .lower = lower_polynomial},
    {"special_hermite_polynomial_h|special_hermite_polynomial_he" OF_DEGREE, .lower = lower_polynomial},
    {"special_laguerre_polynomial_l|special_legendre_polynomial_p" OF_DEGREE, .lower = lower_polynomial},
    {0},
};
// clang-format on
