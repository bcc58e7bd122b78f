// Tensors of random numbers. They have eager's distributions, but not its values.
#include "ops/builtin/builtin.h"

#include "base/element/random.h"

#include <math.h>

static DType require_float_dtype(DType dtype) {
    if (!dtype_is_float(dtype))
        refuse_dtype(dtype);
    return dtype;
}

// A new tensor with x's values, and the wanted dtype and layout.
static Tensor *conform(Builder *b, Tensor *x, Wanted wanted) {
    return finish_as(b, x, wanted.dtype, wanted.layout);
}

static Tensor *overwrite(Builder *b, Tensor *x, Tensor *values) {
    check_in_place(b, x, values);
    tensor_write(b, x, values);
    return x;
}

// ---- Uniform, and the inverses of other distributions applied to that ----

static Tensor *lower_rand(Builder *b, const Call *c) {
    Wanted wanted = wanted_result(b, c, b->default_float);
    return conform(b, random_fractions(b, &wanted.layout, require_float_dtype(wanted.dtype)),
                   wanted);
}

// The upper bound is excluded, but rounding to the dtype may reach it. Such a value becomes the
// lower bound, as in eager.
static Tensor *lower_uniform(Builder *b, Tensor *input, Tensor *from, Tensor *to) {
    Wanted wanted = {layout_like(input), require_float_dtype(input->dtype)};
    from = cast(b, from, TENON_FLOAT64);
    to = cast(b, to, TENON_FLOAT64);
    Tensor *range = binary(b, OP_SUB, to, from);
    Tensor *is_finite = with_constant(b, OP_LE, range, dtype_highest(wanted.dtype));
    if (!decide_truth(b, binary(b, OP_AND, binary(b, OP_LE, from, to), is_finite)))
        invalid("the bounds must be in order, and no further apart than the dtype can hold");
    from = widen(b, checked_cast(b, from, wanted.dtype));
    to = widen(b, checked_cast(b, to, wanted.dtype));
    Tensor *x = multiply_add(b, random_fractions(b, &wanted.layout, wanted.dtype),
                             binary(b, OP_SUB, to, from), from);
    x = round_to(b, x, wanted.dtype);
    return conform(b, where(b, binary(b, OP_LT, x, to), x, from), wanted);
}

// Half a step keeps them from 0 and 1, where the inverses below are 0 or infinite. They are float32
// for any float narrower than float64.
static Tensor *open_fractions(Builder *b, Wanted wanted) {
    bool is_wide = wanted.dtype == TENON_FLOAT64 || !dtype_is_float(wanted.dtype);
    int digits = is_wide ? 52 : 23;
    Tensor *steps = cast(b, random_integers(b, &wanted.layout, digits),
                         is_wide ? TENON_FLOAT64 : TENON_FLOAT32);
    return with_constant(b, OP_MUL, with_constant(b, OP_ADD, steps, 0.5), ldexp(1, -digits));
}

// As a float64.
static Tensor *positive_parameter(Builder *b, Tensor *number, const char *name) {
    number = cast(b, number, TENON_FLOAT64);
    if (!decide_truth(b, is_positive(b, number)))
        invalid("the %s must be positive", name);
    return number;
}

static Tensor *lower_exponential(Builder *b, Tensor *x, Tensor *rate) {
    Wanted wanted = {layout_like(x), require_float_dtype(x->dtype)};
    Tensor *logarithm = unary(b, OP_LOG, open_fractions(b, wanted));
    rate = cast(b, positive_parameter(b, rate, "rate"), logarithm->dtype);
    return conform(b, binary(b, OP_DIV, logarithm, unary(b, OP_NEG, rate)), wanted);
}

// The number of trials up to the first success is an exponential time, rounded up.
static Tensor *lower_geometric(Builder *b, Tensor *x, Tensor *p) {
    p = positive_parameter(b, p, "probability");
    if (decide_truth(b, is_at_least(b, p, 1)))
        invalid("the probability must be less than 1");
    if (x->dtype == TENON_BOOL)
        refuse_dtype(x->dtype);
    Wanted wanted = {layout_like(x), x->dtype};
    Tensor *logarithm = unary(b, OP_LOG, open_fractions(b, wanted));
    Tensor *failure = cast(b, unary(b, OP_LOG1P, unary(b, OP_NEG, p)), logarithm->dtype);
    return conform(b, unary(b, OP_CEIL, binary(b, OP_DIV, logarithm, failure)), wanted);
}

static Tensor *lower_cauchy(Builder *b, Tensor *x, Tensor *median, Tensor *scale) {
    if (!dtype_is_float(x->dtype))
        invalid("the dtype must be a floating point one, but is %s", dtype_name(x->dtype));
    Wanted wanted = {layout_like(x), x->dtype};
    Tensor *angle =
        with_constant(b, OP_MUL, with_constant(b, OP_SUB, open_fractions(b, wanted), 0.5), M_PI);
    scale = cast(b, positive_parameter(b, scale, "scale"), angle->dtype);
    return conform(
        b, multiply_add(b, unary(b, OP_TAN, angle), scale, cast(b, median, angle->dtype)), wanted);
}

// ---- Normal ----

static Tensor *lower_randn(Builder *b, const Call *c) {
    Wanted wanted = wanted_result(b, c, b->default_float);
    return conform(b, random_normals(b, &wanted.layout, require_float_dtype(wanted.dtype)), wanted);
}

static Tensor *normal(Builder *b, Tensor *mean, Tensor *deviation, Wanted wanted) {
    Tensor *x = random_normals(b, &wanted.layout, require_float_dtype(wanted.dtype));
    deviation = cast(b, deviation, x->dtype);
    require_none(b, unary(b, OP_NOT, is_at_least(b, deviation, 0)), TENON_ERROR_INVALID,
                 "a standard deviation must not be negative");
    return conform(b, multiply_add(b, x, deviation, cast(b, mean, x->dtype)), wanted);
}

static Tensor *lower_normal_of_numbers(Builder *b, const Call *c) {
    return normal(b, operand(c, "mean"), operand(c, "std"), wanted_result(b, c, b->default_float));
}

static Tensor *lower_normal_in_place(Builder *b, const Call *c) {
    return overwrite(b, operand(c, "self"), lower_normal_of_numbers(b, c));
}

// The result has the dtype of the first that is a tensor.
static Tensor *lower_normal(Builder *b, Tensor *mean, Tensor *deviation) {
    DType dtype = (mean->is_number ? deviation : mean)->dtype;
    if (!deviation->is_number && deviation->dtype != dtype)
        unsupported("the mean and the deviation have different dtypes");
    Layout sizes = broadcast_sizes(b, (Tensor *[]){mean, deviation}, 2);
    return normal(b, mean, deviation, (Wanted){sizes, dtype});
}

static Tensor *lower_log_normal(Builder *b, Tensor *x, Tensor *mean, Tensor *deviation) {
    Wanted wanted = {layout_like(x), require_float_dtype(x->dtype)};
    Tensor *exponent = normal(b, mean, positive_parameter(b, deviation, "standard deviation"),
                              (Wanted){wanted.layout, widen(b, x)->dtype});
    return conform(b, unary(b, OP_EXP, exponent), wanted);
}

// ---- Bernoulli ----

void require_probabilities(Builder *b, Tensor *x, const char *message) {
    Tensor *is_valid = is_between(b, x, constant(b, x, 0), constant(b, x, 1));
    require_none(b, unary(b, OP_NOT, is_valid), TENON_ERROR_INVALID, message);
}

static Tensor *bernoulli(Builder *b, Tensor *x, Tensor *probability, Layout layout) {
    probability = probability->is_number ? cast(b, probability, TENON_FLOAT64)
                                         : widen(b, require_float(probability));
    if (!broadcasts_to(b, probability, x))
        invalid("probabilities of sizes %s do not broadcast to %s", shape_text(b, probability),
                sizes_text(b, &layout));
    require_probabilities(b, probability, "a probability must be between 0 and 1");
    return finish_as(b, random_truths(b, &layout, probability), x->dtype, layout);
}

static Tensor *lower_bernoulli(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    return bernoulli(b, x, operand(c, "p|self"), row_major_like(x));
}

static Tensor *lower_bernoulli_in_place(Builder *b, Tensor *x, Tensor *p) {
    return overwrite(b, x, bernoulli(b, x, p, layout_like(x)));
}

// ---- Integers ----

// The remainder of 63 bits favours the low numbers by at most one part in 2^31.
static Tensor *lower_randint(Builder *b, const Call *c) {
    Wanted wanted = wanted_result(b, c, TENON_INT64);
    Tensor *low = is_given(c, "low?") ? operand(c, "low?") : int_value(b, 0).tensor;
    Tensor *high = operand(c, "high");
    if (!decide_truth(b, binary(b, OP_LT, low, high)))
        invalid("the lower bound must be less than the upper");
    Tensor *first = cast(b, low, TENON_FLOAT64);
    Tensor *last = with_constant(b, OP_SUB, cast(b, high, TENON_FLOAT64), 1);
    double exact = wanted.dtype == TENON_FLOAT32 ? 1 << 24 : INT32_MAX;
    if (dtype_is_narrow_float(wanted.dtype))
        exact = 256;
    Tensor *first_fits = is_at_least(b, first, fmax(dtype_lowest(wanted.dtype), -exact));
    Tensor *last_fits = with_constant(b, OP_LE, last, fmin(dtype_highest(wanted.dtype), exact));
    if (!decide_truth(b, binary(b, OP_AND, first_fits, last_fits)))
        unsupported("a bound is beyond 32 bits, or beyond the dtype's exact integers");
    Tensor *offset =
        binary(b, OP_REM, random_integers(b, &wanted.layout, 63), binary(b, OP_SUB, high, low));
    return conform(b, binary(b, OP_ADD, offset, low), wanted);
}

// Each number in turn goes to a random place among those so far, and moves what was there to the
// end. The settings are the count and the dtype.
static void run_permutation(const BuiltinCall *call) {
    DType dtype = (DType)call->settings[1];
    TensorObject *result = builtin_result(call, 0, dtype, &(Layout){1, {call->settings[0]}, {1}});
    for (int64_t i = 0; i < call->settings[0]; i++) {
        int64_t place = (int64_t)(threefry((uint64_t)i, call->seed) % (uint64_t)(i + 1));
        if (place != i)
            scalar_store(dtype, result->data, i, scalar_load(dtype, result->data, place));
        scalar_store(dtype, result->data, place, scalar_from_int(dtype, i));
    }
}

static Tensor *lower_randperm(Builder *b, const Call *c) {
    int64_t count = int_argument(b, c, "n");
    DType dtype = options_argument(b, c, TENON_INT64);
    checked_layout(1, &count);
    if (!dtype_is_integer(dtype) || (double)count - 1 > dtype_highest(dtype))
        unsupported("the dtype is not an integer that holds every number");
    Builtin shuffle = {run_permutation,
                       {count, dtype},
                       .draws = true,
                       .moves = true,
                       .destination = b->prims.device};
    return use_builtin(b, c, shuffle, "shuffling is not fused").tensor;
}

#define DRAWN "*, Generator? generator=None"
#define GIVEN "*, Generator? generator, "

// clang-format off
const Operator RANDOM_OPERATORS[] = {
    {"rand(int[] size, *, " OPTIONS ")", .lower = lower_rand},
    {"rand(int[] size, " GIVEN OPTIONS ")", .lower = lower_rand},
    {"rand_like(Tensor self, *, " FORMATTED_OPTIONS, .lower = lower_rand},
    {"rand_like(Tensor self, " GIVEN FORMATTED_OPTIONS, .lower = lower_rand},
    {"randn(int[] size, *, " OPTIONS ")", .lower = lower_randn},
    {"randn(int[] size, " GIVEN OPTIONS ")", .lower = lower_randn},
    {"randn_like(Tensor self, *, " FORMATTED_OPTIONS, .lower = lower_randn},
    {"randn_like(Tensor self, " GIVEN FORMATTED_OPTIONS, .lower = lower_randn},
    {"uniform(Tensor self, float from=0, float to=1, " DRAWN ")", PLAIN, IN_PLACE, .ternary = lower_uniform},
    {"exponential(Tensor self, float lambd=1, " DRAWN ")", PLAIN, IN_PLACE, .binary = lower_exponential},
    {"geometric(Tensor self, float p, " DRAWN ")", PLAIN, IN_PLACE, .binary = lower_geometric},
    {"cauchy(Tensor self, float median=0, float sigma=1, " DRAWN ")", PLAIN, IN_PLACE, .ternary = lower_cauchy},
    {"log_normal(Tensor self, float mean=1, float std=2, " DRAWN ")", PLAIN, IN_PLACE, .ternary = lower_log_normal},
    {"normal(Tensor mean, Operand std=1, " DRAWN ")", .binary = lower_normal},
    {"normal(float mean, Tensor std, " DRAWN ")", .binary = lower_normal},
    {"normal(float mean, float std, int[] size, " DRAWN ", " OPTIONS ")", .lower = lower_normal_of_numbers},
    {"normal_functional(Tensor self, float mean=0, float std=1, " DRAWN ")", .lower = lower_normal_of_numbers},
    {"normal_(written aliased Tensor self, float mean=0, float std=1, " DRAWN ")", .lower = lower_normal_in_place},
    {"bernoulli(Tensor self, " DRAWN ")", .lower = lower_bernoulli},
    {"bernoulli(Tensor self, Operand p, " DRAWN ")", .lower = lower_bernoulli},
    {"bernoulli_(written aliased Tensor self, Operand p=0.5, " DRAWN ")", .binary = lower_bernoulli_in_place},
    {"randint(int high, int[] size, *, " INDEX_OPTIONS, .lower = lower_randint},
    {"randint(int low, int high, int[] size, *, " INDEX_OPTIONS, .lower = lower_randint},
    {"randint_like(Tensor self, int high, *, " FORMATTED_OPTIONS, .lower = lower_randint},
    {"randint_like(Tensor self, int low, int high, *, " FORMATTED_OPTIONS, .lower = lower_randint},
    {"randperm(int n, *, " INDEX_OPTIONS, PLAIN, WITHOUT_HOST, .lower = lower_randperm},
    {0},
};
// clang-format on
