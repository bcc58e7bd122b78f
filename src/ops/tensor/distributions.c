// Distributions whose parameters are tensors. Gamma and Poisson numbers are drawn until one is
// accepted, which is plain C. The others are primitives.
#include "ops/builtin/elementwise.h"
#include "ops/tensor/selection.h"

#include <float.h>
#include <math.h>

// ---- As many draws as an element needs ----

// The counter's low bits are the element's position, so no result depends on the threads.
typedef struct Stream {
    uint64_t counter;
    uint64_t key;
} Stream;

// SplitMix64 (Steele, Lea and Flood, 2014), with Stafford's constants. Kernels use Threefry, which
// suits vectors, but takes several times as long on one number.
static inline uint64_t next_bits(Stream *stream) {
    uint64_t bits = stream->key + stream->counter * 0x9E3779B97F4A7C15;
    stream->counter += MAX_ELEMENTS;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
}

// Between 0 and 1, and neither of them.
static inline double next_fraction(Stream *stream) {
    return ((double)(int64_t)(next_bits(stream) >> 12) + 0.5) * 0x1p-52;
}

// Marsaglia's polar method, on a random point in the unit circle.
static double next_normal(Stream *stream) {
    while (true) {
        double x = 2 * next_fraction(stream) - 1;
        double y = 2 * next_fraction(stream) - 1;
        double square = x * x + y * y;
        if (square < 1)
            return x * sqrt(-2 * log(square) / square);
    }
}

// ---- Gamma ----

// Marsaglia and Tsang (2000): the cube of a normal number is nearly right, and the first test
// spares most draws the logarithms. A shape below 1 is reached from the one above it.
static double next_gamma(Stream *stream, double shape) {
    if (!(shape > 0) || isinf(shape))
        return fmax(shape, 0);
    double scale = shape < 1 ? exp(log(next_fraction(stream)) / shape) : 1;
    double d = shape + (shape < 1) - 1. / 3;
    double spread = 1 / sqrt(9 * d);
    while (true) {
        double x = next_normal(stream);
        double root = 1 + spread * x;
        if (root <= 0)
            continue;
        double cube = root * root * root;
        double u = next_fraction(stream);
        if (u < 1 - 0.0331 * (x * x) * (x * x) || log(u) < x * x / 2 + d * (1 - cube + log(cube)))
            return scale * d * cube;
    }
}

static void gamma_loop(Elements e, int64_t first, int64_t last) {
    for (int64_t i = first; i < last; i++)
        e.results[i].f64 = next_gamma(&(Stream){(uint64_t)i, e.call->seed}, e.x[i].f64);
}

static void run_gamma(const BuiltinCall *call) {
    run_on_elements(call, gamma_loop);
}

// As float64, and never 0.
static Tensor *random_gammas(Builder *b, Tensor *shapes) {
    if (dtype_is_narrow_float(require_float(shapes)->dtype) && !follows_cuda(b))
        refuse_dtype(shapes->dtype);
    Builtin draw = {run_gamma, .draws = true};
    Tensor *x = call_on_elements(b, draw, "it draws until a number is accepted", shapes, NULL);
    return with_constant(b, OP_MAX, x, DBL_MIN);
}

// Eager keeps its results above 0, since their logarithms are usually taken.
static Tensor *finish_positive(Builder *b, Tensor *x, DType dtype) {
    double least = dtype == TENON_FLOAT16 ? 0x1p-14 : FLT_MIN;
    return finish(b, with_constant(b, OP_MAX, x, dtype == TENON_FLOAT64 ? DBL_MIN : least), dtype);
}

static Tensor *lower_gamma(Builder *b, Tensor *shapes) {
    return finish_positive(b, random_gammas(b, shapes), shapes->dtype);
}

// Each gamma number's share of its row, kept below 1. Beta is this with rows of two.
static Tensor *lower_dirichlet(Builder *b, Tensor *shapes) {
    if (dtype_is_narrow_float(shapes->dtype) && follows_cuda(b))
        unsupported("16-bit floats are not drawn");
    Tensor *x = random_gammas(b, shapes);
    DimSet row = rank_of(x) ? DIM_BIT(rank_of(x) - 1) : 0;
    Tensor *shares = binary(b, OP_DIV, x, reduce(b, OP_ADD, x, row, KEEP_DIMS));
    double most = shapes->dtype == TENON_FLOAT64 ? 1 - DBL_EPSILON / 2 : 1 - FLT_EPSILON / 2;
    return finish_positive(b, with_constant(b, OP_MIN, shares, most), shapes->dtype);
}

// ---- Poisson ----

// Takes the chances of 0, 1, 2, ... from a fraction until it is used up.
static double small_poisson(Stream *stream, double rate) {
    double chance = exp(-rate);
    double left = next_fraction(stream);
    int count = 0;
    while (left > chance && chance > DBL_MIN) {
        left -= chance;
        count++;
        chance *= rate / count;
    }
    return count;
}

// Hörmann's transformed rejection with squeeze (1993), whose constants these are.
static double large_poisson(Stream *stream, double rate) {
    if (isinf(rate))
        return rate;
    double b = 0.931 + 2.53 * sqrt(rate);
    double a = -0.059 + 0.02483 * b;
    while (true) {
        double u = next_fraction(stream) - 0.5;
        double v = next_fraction(stream);
        double edge = 0.5 - fabs(u);
        double count = floor((2 * a / edge + b) * u + rate + 0.43);
        if (edge >= 0.07 && v <= 0.9277 - 3.6224 / (b - 2))
            return count;
        if (count < 0 || (edge < 0.013 && v > edge))
            continue;
        int sign = 0;
        double height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b);
        if (log(height) <= count * log(rate) - rate - lgamma_r(count + 1, &sign))
            return count;
    }
}

static void poisson_loop(Elements e, int64_t first, int64_t last) {
    enum { LARGE_RATE = 10 };
    for (int64_t i = first; i < last; i++) {
        Stream stream = {(uint64_t)i, e.call->seed};
        double rate = e.x[i].f64;
        e.results[i].f64 = (rate >= LARGE_RATE ? large_poisson : small_poisson)(&stream, rate);
    }
}

static void run_poisson(const BuiltinCall *call) {
    run_on_elements(call, poisson_loop);
}

static Tensor *lower_poisson(Builder *b, Tensor *rates) {
    require_none(b, unary(b, OP_NOT, is_at_least(b, widen(b, require_float(rates)), 0)),
                 TENON_ERROR_INVALID, "a Poisson rate must not be negative or NaN");
    Builtin draw = {run_poisson, .draws = true};
    Tensor *counts = call_on_elements(b, draw, "it draws until a number is accepted", rates, NULL);
    return finish(b, counts, rates->dtype);
}

// ---- Multinomial ----

// Each draw is a point along the row's running total.
static Tensor *with_replacement(Builder *b, const Call *c, Tensor *weights, int64_t count) {
    int dim = rank_of(weights) - 1;
    Tensor *totals = scan(b, OP_ADD, weights, dim);
    Layout layout = resized(weights, dim, count);
    Tensor *points = binary(b, OP_MUL, random_fractions(b, &layout, TENON_FLOAT64),
                            narrow(b, totals, dim, size_from_end(totals, 1) - 1, 1));
    return APPLY(b, c, "aten::searchsorted", tensor_value(totals), tensor_value(points),
                 bool_value(b, false), bool_value(b, true));
}

// The categories race, each for an exponential time whose rate is its weight. They then finish in
// the order of draws without replacement.
static Tensor *without_replacement(Builder *b, const Call *c, Tensor *weights) {
    Tensor *times = APPLY(b, c, "aten::exponential", tensor_value(weights));
    Tensor *speeds =
        cast(b, binary(b, OP_DIV, weights, times), widen(b, operand(c, "self"))->dtype);
    Value race[] = {tensor_value(speeds), argument(c, "num_samples")};
    return list_items(b, apply_named(b, c, "aten::topk", 2, race).list).items[1].tensor;
}

static Tensor *lower_multinomial(Builder *b, const Call *c) {
    enum { MOST_CATEGORIES = 1 << 24 };
    Tensor *x = operand(c, "self");
    int64_t count = int_argument(b, c, "num_samples");
    bool replaces = bool_argument(b, c, "replacement");
    if (rank_of(x) < 1 || rank_of(x) > 2 || !dtype_is_float(x->dtype))
        invalid("the weights must be a vector or a matrix of floats");
    int64_t categories = size_from_end(x, 1);
    if (!categories || categories > MOST_CATEGORIES)
        invalid("there must be from 1 to 2^24 categories, but there are %lld",
                (long long)categories);
    if (count < 1 || (!replaces && count > categories))
        invalid("cannot draw %lld of %lld categories", (long long)count, (long long)categories);
    Tensor *weights = finish(b, x, TENON_FLOAT64);
    Tensor *is_valid =
        is_between(b, weights, constant(b, weights, 0), constant(b, weights, DBL_MAX));
    require_none(b, unary(b, OP_NOT, is_valid), TENON_ERROR_INVALID,
                 "a weight must not be negative, infinite or NaN");
    Tensor *greatest = reduce(b, OP_UPPER, weights, DIM_BIT(rank_of(x) - 1), KEEP_DIMS);
    require_none(b, with_constant(b, OP_EQ, greatest, 0), TENON_ERROR_INVALID,
                 "the weights of a row must not all be zero");
    return replaces || count == 1 ? with_replacement(b, c, weights, count)
                                  : without_replacement(b, c, weights);
}

// ---- rrelu: a leaky relu whose slopes are random in training, and otherwise their mean ----

static Value lower_rrelu(Builder *b, const Call *c) {
    Tensor *x = require_float(operand(c, "self"));
    Tensor *noise = operand(c, "noise?");
    Tensor *lower = cast(b, operand(c, "lower"), TENON_FLOAT64);
    Tensor *upper = cast(b, operand(c, "upper"), TENON_FLOAT64);
    if (!decide_truth(b, binary(b, OP_LE, lower, upper)))
        invalid("the lower bound must not be above the upper");
    if (noise && (!same_sizes(noise, x) || noise->dtype != x->dtype))
        unsupported("the noise has other sizes or another dtype than the input");
    Tensor *wide = widen(b, x);
    Tensor *fraction = constant(b, wide, 0.5);
    bool trains = bool_argument(b, c, "training");
    if (trains && x->dtype == TENON_FLOAT16 && !follows_cuda(b))
        refuse_dtype(x->dtype);
    if (trains) {
        Layout layout = layout_like(x);
        fraction = random_fractions(b, &layout, wide->dtype);
    }
    Tensor *range = cast(b, binary(b, OP_SUB, upper, lower), wide->dtype);
    Tensor *slope = multiply_add(b, fraction, range, cast(b, lower, wide->dtype));
    slope = trains ? round_to(b, slope, x->dtype) : slope;
    slope = where(b, with_constant(b, OP_LE, wide, 0), slope, constant(b, wide, 1));
    if (noise && c->row->flags & MANY)
        noise = finish_as(b, trains ? slope : noise, x->dtype, layout_like(noise));
    else if (noise && trains)
        tensor_write(b, noise, cast(b, slope, x->dtype));
    return RESULTS(b, c, finish(b, binary(b, OP_MUL, wide, slope), x->dtype), noise);
}

#define GENERATOR "Generator? generator=None)"
#define SLOPES                                                                                     \
    "Number lower=0.125, Number upper=0.3333333333333333, bool training=False, " GENERATOR

// clang-format off
const Operator DISTRIBUTION_OPERATORS[] = {
    {"_standard_gamma(Tensor self, " GENERATOR, .unary = lower_gamma},
    {"_sample_dirichlet(Tensor self, " GENERATOR, .unary = lower_dirichlet},
    {"poisson(Tensor self, " GENERATOR, .unary = lower_poisson},
    {"multinomial(Tensor self, int num_samples, bool replacement=False, *, " GENERATOR, .lower = lower_multinomial},
    {"rrelu(Tensor self, " SLOPES, PLAIN, IN_PLACE, .lower_value = lower_rrelu},
    {"rrelu_with_noise(Tensor self, written Tensor noise, " SLOPES, PLAIN, IN_PLACE, .lower_value = lower_rrelu},
    {"rrelu_with_noise_functional(Tensor self, Tensor noise, " SLOPES, PLAIN, MANY, .lower_value = lower_rrelu},
    {0},
};
// clang-format on
