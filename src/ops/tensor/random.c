// Tensors of random numbers. They have eager's distributions, but not its values.
#include "ops/builtin/builtin.h"

#include "base/element/random.h"

#include <math.h>

static DType require_float_dtype(DType dtype) {
    if (!dtype_is_float(dtype))
        refuse_dtype(dtype);
    return dtype;
}

static Layout layout_like(const Tensor *x) {
    return layout_in_format(layout_of(x), FORMAT_PRESERVE);
}

// What a call asks for, when it ends in the options and perhaps a memory format.
typedef struct Wanted {
    Layout layout;
    DType dtype;
} Wanted;

static Wanted wanted_like(Builder *b, const Call *c) {
    MemoryFormat format = format_argument(b, c, c->count - 1, FORMAT_PRESERVE);
    return (Wanted){layout_in_format(layout_of(c->x[0]), format),
                    options_argument(b, c, c->count - 5, c->x[0]->dtype)};
}

static Wanted wanted_sized(Builder *b, const Call *c, int sizes, DType otherwise) {
    return (Wanted){sizes_argument(b, c, sizes), options_argument(b, c, c->count - 4, otherwise)};
}

static Tensor *deliver(Builder *b, Tensor *x, Wanted wanted) {
    return copy_as(b, cast(b, x, wanted.dtype), &wanted.layout);
}

static Tensor *overwrite(Builder *b, Tensor *x, Tensor *values) {
    check_in_place(b, x, values);
    tensor_write(b, x, values);
    return x;
}

static Wanted wanted_floats(Builder *b, const Call *c) {
    Wanted wanted = c->x[0] ? wanted_like(b, c) : wanted_sized(b, c, 0, b->default_float);
    require_float_dtype(wanted.dtype);
    return wanted;
}

// ---- Uniform and exponential ----

static Tensor *lower_rand(Builder *b, const Call *c) {
    Wanted wanted = wanted_floats(b, c);
    return deliver(b, random_fractions(b, &wanted.layout, wanted.dtype), wanted);
}

// What rounds up to the upper bound becomes the lower one.
static Tensor *lower_uniform(Builder *b, const Call *c) {
    Wanted wanted = {layout_like(c->x[0]), require_float_dtype(c->x[0]->dtype)};
    Tensor *from = cast(b, c->x[1], TENON_FLOAT64);
    Tensor *to = cast(b, c->x[2], TENON_FLOAT64);
    Tensor *range = binary(b, OP_SUB, to, from);
    Tensor *is_finite = with_constant(b, OP_LE, range, dtype_highest(wanted.dtype));
    if (!decide_truth(b, binary(b, OP_AND, binary(b, OP_LE, from, to), is_finite)))
        invalid("the bounds must be in order, and no further apart than the dtype can hold");
    from = widen(b, checked_cast(b, from, wanted.dtype));
    to = widen(b, checked_cast(b, to, wanted.dtype));
    Tensor *x = multiply_add(b, random_fractions(b, &wanted.layout, wanted.dtype),
                             binary(b, OP_SUB, to, from), from);
    x = round_to(b, x, wanted.dtype);
    return deliver(b, where(b, binary(b, OP_LT, x, to), x, from), wanted);
}

// Half a step keeps the fraction from 0 and 1, so that no result is 0 or infinite.
static Tensor *lower_exponential(Builder *b, const Call *c) {
    Wanted wanted = {layout_like(c->x[0]), require_float_dtype(c->x[0]->dtype)};
    DType wide = wanted.dtype == TENON_FLOAT64 ? TENON_FLOAT64 : TENON_FLOAT32;
    int digits = wide == TENON_FLOAT64 ? 52 : 23;
    Tensor *rate = cast(b, c->x[1], TENON_FLOAT64);
    if (!decide_truth(b, binary(b, OP_LT, constant(b, rate, 0), rate)))
        invalid("the rate must be positive");
    Tensor *steps =
        with_constant(b, OP_ADD, cast(b, random_integers(b, &wanted.layout, digits), wide), 0.5);
    Tensor *logarithm = unary(b, OP_LOG, with_constant(b, OP_MUL, steps, ldexp(1, -digits)));
    return deliver(b, binary(b, OP_DIV, logarithm, unary(b, OP_NEG, cast(b, rate, wide))), wanted);
}

// ---- Normal ----

static Tensor *lower_randn(Builder *b, const Call *c) {
    Wanted wanted = wanted_floats(b, c);
    return deliver(b, random_normals(b, &wanted.layout, wanted.dtype), wanted);
}

static Tensor *normal(Builder *b, Tensor *mean, Tensor *deviation, Wanted wanted) {
    Tensor *x = random_normals(b, &wanted.layout, require_float_dtype(wanted.dtype));
    deviation = cast(b, deviation, x->dtype);
    require_none(b, unary(b, OP_NOT, binary(b, OP_LE, constant(b, x, 0), deviation)),
                 TENON_ERROR_INVALID, "a standard deviation must not be negative");
    return deliver(b, multiply_add(b, x, deviation, cast(b, mean, x->dtype)), wanted);
}

static Tensor *lower_normal_like(Builder *b, const Call *c) {
    return normal(b, c->x[1], c->x[2], (Wanted){layout_like(c->x[0]), c->x[0]->dtype});
}

static Tensor *lower_normal_in_place(Builder *b, const Call *c) {
    return overwrite(b, c->x[0], lower_normal_like(b, c));
}

static Tensor *lower_normal_sized(Builder *b, const Call *c) {
    return normal(b, c->x[0], c->x[1], wanted_sized(b, c, 2, b->default_float));
}

// The result has the dtype of the first that is a tensor.
static Tensor *lower_normal(Builder *b, const Call *c) {
    DType dtype = c->x[c->x[0]->is_number]->dtype;
    if (!c->x[1]->is_number && c->x[1]->dtype != dtype)
        unsupported("the mean and the deviation have different dtypes");
    return normal(b, c->x[0], c->x[1], (Wanted){broadcast_sizes(b, c->x, 2), dtype});
}

// ---- Bernoulli ----

static Tensor *bernoulli(Builder *b, Tensor *x, Tensor *probability, Layout layout) {
    probability = probability->is_number ? cast(b, probability, TENON_FLOAT64)
                                         : widen(b, require_float(probability));
    Layout both = broadcast_sizes(b, (Tensor *[]){x, probability}, 2);
    if (!layout_same_sizes(&both, &layout))
        invalid("probabilities of sizes %s do not broadcast to %s",
                sizes_text(b, layout_of(probability)), sizes_text(b, &layout));
    Tensor *is_valid = binary(b, OP_AND, binary(b, OP_LE, constant(b, probability, 0), probability),
                              with_constant(b, OP_LE, probability, 1));
    require_none(b, unary(b, OP_NOT, is_valid), TENON_ERROR_INVALID,
                 "a probability must be between 0 and 1");
    return deliver(b, random_truths(b, &layout, probability), (Wanted){layout, x->dtype});
}

static Tensor *lower_bernoulli(Builder *b, const Call *c) {
    Tensor *x = c->x[0];
    return bernoulli(b, x, c->x[1] ? c->x[1] : x, layout_row_major(rank_of(x), sizes_of(x)));
}

static Tensor *lower_bernoulli_in_place(Builder *b, const Call *c) {
    return overwrite(b, c->x[0], bernoulli(b, c->x[0], c->x[1], layout_like(c->x[0])));
}

// ---- Integers ----

// The remainder of 63 bits favours the low numbers by at most one part in 2^31.
static Tensor *integers_between(Builder *b, Tensor *low, Tensor *high, Wanted wanted) {
    if (!decide_truth(b, binary(b, OP_LT, low, high)))
        invalid("the lower bound must be less than the upper");
    Tensor *first = cast(b, low, TENON_FLOAT64);
    Tensor *last = with_constant(b, OP_SUB, cast(b, high, TENON_FLOAT64), 1);
    double exact = dtype_is_narrow_float(wanted.dtype) ? 256
                   : wanted.dtype == TENON_FLOAT32     ? 1 << 24
                                                       : INT32_MAX;
    Tensor *fits = binary(
        b, OP_AND,
        binary(b, OP_LE, constant(b, first, fmax(dtype_lowest(wanted.dtype), -exact)), first),
        with_constant(b, OP_LE, last, fmin(dtype_highest(wanted.dtype), exact)));
    if (!decide_truth(b, fits))
        unsupported("a bound is beyond 32 bits, or beyond the dtype's exact integers");
    Tensor *offset =
        binary(b, OP_REM, random_integers(b, &wanted.layout, 63), binary(b, OP_SUB, high, low));
    return deliver(b, binary(b, OP_ADD, offset, low), wanted);
}

// `[low,] high, size, [generator,] options`
static Tensor *lower_randint(Builder *b, const Call *c) {
    int high = c->x[1] != NULL;
    return integers_between(b, high ? c->x[0] : int_value(b, 0).tensor, c->x[high],
                            wanted_sized(b, c, high + 1, TENON_INT64));
}

// `self, [low,] high, options, memory_format`
static Tensor *lower_randint_like(Builder *b, const Call *c) {
    int high = c->count - 6;
    return integers_between(b, high > 1 ? c->x[1] : int_value(b, 0).tensor, c->x[high],
                            wanted_like(b, c));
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
    int64_t count = int_argument(b, c, 0);
    DType dtype = options_argument(b, c, c->count - 4, TENON_INT64);
    checked_layout(1, &count);
    if (!dtype_is_integer(dtype) || (double)count - 1 > dtype_highest(dtype))
        unsupported("the dtype is not an integer that holds every number");
    use_builtin(b, c,
                (Builtin){run_permutation,
                          {count, dtype},
                          .draws = true,
                          .moves = true,
                          .destination = b->prims.device},
                "shuffling is not fused");
}

#define DRAWN "*, Generator? generator=None"
#define GIVEN "*, Generator? generator, "
#define LIKE OPTIONS ", int? memory_format=None)"

// clang-format off
const Operator RANDOM_OPERATORS[] = {
    {"rand(int[] size, *, " OPTIONS ")", .lower = lower_rand},
    {"rand(int[] size, " GIVEN OPTIONS ")", .lower = lower_rand},
    {"rand_like(Tensor self, *, " LIKE, .lower = lower_rand},
    {"rand_like(Tensor self, " GIVEN LIKE, .lower = lower_rand},
    {"randn(int[] size, *, " OPTIONS ")", .lower = lower_randn},
    {"randn(int[] size, " GIVEN OPTIONS ")", .lower = lower_randn},
    {"randn_like(Tensor self, *, " LIKE, .lower = lower_randn},
    {"randn_like(Tensor self, " GIVEN LIKE, .lower = lower_randn},
    {"uniform(Tensor self, float from=0, float to=1, " DRAWN ")", PLAIN, IN_PLACE, .lower = lower_uniform},
    {"exponential(Tensor self, float lambd=1, " DRAWN ")", PLAIN, IN_PLACE, .lower = lower_exponential},
    {"normal(Tensor mean, Operand std=1, " DRAWN ")", .lower = lower_normal},
    {"normal(float mean, Tensor std, " DRAWN ")", .lower = lower_normal},
    {"normal(float mean, float std, int[] size, " DRAWN ", " OPTIONS ")", .lower = lower_normal_sized},
    {"normal_functional(Tensor self, float mean=0, float std=1, " DRAWN ")", .lower = lower_normal_like},
    {"normal_(written aliased Tensor self, float mean=0, float std=1, " DRAWN ")", .lower = lower_normal_in_place},
    {"bernoulli(Tensor self, " DRAWN ")", .lower = lower_bernoulli},
    {"bernoulli(Tensor self, Operand p, " DRAWN ")", .lower = lower_bernoulli},
    {"bernoulli_(written aliased Tensor self, Operand p=5e-1, " DRAWN ")", .lower = lower_bernoulli_in_place},
    {"randint(int high, int[] size, *, " INDEX_OPTIONS, .lower = lower_randint},
    {"randint(int low, int high, int[] size, *, " INDEX_OPTIONS, .lower = lower_randint},
    {"randint_like(Tensor self, int high, *, " LIKE, .lower = lower_randint_like},
    {"randint_like(Tensor self, int low, int high, *, " LIKE, .lower = lower_randint_like},
    {"randperm(int n, *, " INDEX_OPTIONS, PLAIN, WITHOUT_HOST, .lower = lower_randperm},
    {0},
};
// clang-format on
