// Activation functions. Conditions are written so that a NaN takes the branch that keeps it.
#include "ops/pointwise/activation.h"

#include <math.h>
#include <string.h>

static Tensor *relu6(Builder *b, Tensor *x) {
    return clamp(b, x, constant(b, x, 0), constant(b, x, 6));
}

static Tensor *lower_relu(Builder *b, Tensor *x) {
    return with_constant(b, OP_MAX, x, 0);
}

// Unlike clamp's bounds, these never promote the tensor: for integers they are truncated.
static Tensor *hardtanh_bound(Builder *b, const Call *c, Tensor *bound) {
    if (!dtype_is_float(c->dtype))
        bound = checked_cast(b, bound, TENON_INT64);
    if (c->dtype == TENON_UINT8 && decide_truth(b, with_constant(b, OP_LT, bound, 0)))
        invalid("cannot do hardtanh on an unsigned type with negative limits");
    return in_working_dtype(b, c, bound);
}

static Tensor *lower_hardtanh(Builder *b, const Call *c) {
    return clamp(b, operand(c, "self"), hardtanh_bound(b, c, operand(c, "min_val")),
                 hardtanh_bound(b, c, operand(c, "max_val")));
}

static Tensor *lower_hardsigmoid(Builder *b, Tensor *x) {
    return with_constant(b, OP_DIV, relu6(b, with_constant(b, OP_ADD, x, 3)), 6);
}

static Tensor *lower_hardswish(Builder *b, Tensor *x) {
    Tensor *gate = relu6(b, with_constant(b, OP_ADD, x, 3));
    return with_constant(b, OP_DIV, binary(b, OP_MUL, x, gate), 6);
}

// Both give zero within the limit. Beyond it, softshrink also moves x that far towards zero.
static Tensor *lower_shrink(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Tensor *limit = in_common_dtype(b, c, operand(c, "lambd"));
    bool is_soft = name_has(c, "soft");
    if (is_soft && !decide_truth(b, is_at_least(b, limit, 0)))
        invalid("lambda must not be negative");
    Tensor *shrunk = is_soft ? binary(b, OP_SUB, x, binary(b, OP_COPYSIGN, limit, x)) : x;
    return zero_where(b, binary(b, OP_LE, unary(b, OP_ABS, x), limit), shrunk);
}

Tensor *is_within_threshold(Builder *b, const Call *c) {
    Tensor *threshold = operand(c, "threshold");
    // CUDA rounds the threshold to a 16-bit input's dtype.
    if (follows_cuda(b))
        threshold = in_common_dtype(b, c, threshold);
    return binary(b, OP_LE, operand(c, "self"), threshold);
}

static Tensor *lower_threshold(Builder *b, const Call *c) {
    Tensor *is_replaced = is_within_threshold(b, c);
    return where(b, is_replaced, in_common_dtype(b, c, operand(c, "value")), operand(c, "self"));
}

static Tensor *leaky_relu(Builder *b, Tensor *x, Tensor *slope) {
    return where(b, is_positive(b, x), x, binary(b, OP_MUL, x, slope));
}

// The weight has one slope, or one for each channel.
static Tensor *lower_prelu(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Tensor *slope = operand(c, "weight");
    if (slope->dtype != x->dtype)
        invalid("the weight is %s, but the input is %s", dtype_name(slope->dtype),
                dtype_name(x->dtype));
    if (node_is(c->node, "aten::prelu")) {
        int64_t channels = rank_of(x) > 1 ? sizes_of(x)[1] : 1;
        if (rank_of(slope) > 1 || (count_of(slope) != 1 && count_of(slope) != channels))
            invalid("the weight must have one element, or one for each channel");
        slope = placed_at(b, slope, 1, rank_of(x));
    }
    Layout layout = elementwise_layout(b, (Tensor *[]){require_float(x), slope}, 2);
    return finish_as(b, leaky_relu(b, widen(b, x), widen(b, slope)), x->dtype, layout);
}

static Tensor *elu(Builder *b, Tensor *x, Tensor *alpha, Tensor *scale, Tensor *input_scale) {
    Tensor *below = binary(b, OP_MUL, unary(b, OP_EXPM1, binary(b, OP_MUL, x, input_scale)),
                           binary(b, OP_MUL, alpha, scale));
    return where(b, with_constant(b, OP_LT, x, 0), below, binary(b, OP_MUL, x, scale));
}

static Tensor *lower_elu(Builder *b, const Call *c) {
    return elu(b, operand(c, "self"), operand(c, "alpha"), operand(c, "scale"),
               operand(c, "input_scale"));
}

static Tensor *lower_selu(Builder *b, Tensor *x) {
    return elu(b, x, constant(b, x, 1.6732632423543772), constant(b, x, 1.0507009873554805),
               constant(b, x, 1));
}

static Tensor *lower_celu(Builder *b, Tensor *x, Tensor *alpha) {
    if (!decide_truth(b, alpha))
        invalid("alpha must not be zero");
    return elu(b, x, alpha, constant(b, x, 1), reciprocal(b, alpha));
}

int split_in_halves(Builder *b, const Call *c, Tensor *halves[2]) {
    Tensor *x = operand(c, "self");
    if (!rank_of(x))
        invalid("a tensor with no dimensions cannot be halved");
    int dim = dim_argument(b, c, "dim", rank_of(x));
    int64_t half = sizes_of(x)[dim] / 2;
    if (sizes_of(x)[dim] % 2)
        invalid("dimension %d of sizes %s cannot be halved", dim, shape_text(b, x));
    for (int i = 0; i < 2; i++)
        halves[i] = narrow(b, require_float(x), dim, i * half, half);
    return dim;
}

// The second half gates the first.
static Tensor *lower_glu(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Tensor *halves[2];
    split_in_halves(b, c, halves);
    Layout layout = elementwise_layout(b, halves, 2);
    Tensor *gate = unary(b, OP_SIGMOID, widen(b, halves[1]));
    return finish_as(b, binary(b, OP_MUL, widen(b, halves[0]), gate), x->dtype, layout);
}

Tensor *gelu_step(Builder *b, Tensor *x, const char *approximate) {
    if (!strcmp(approximate, "none"))
        return unary(b, OP_ERF, with_constant(b, OP_MUL, x, M_SQRT1_2));
    if (strcmp(approximate, "tanh") != 0)
        invalid("approximate must be 'none' or 'tanh', but is '%s'", approximate);
    Tensor *cube = binary(b, OP_MUL, binary(b, OP_MUL, x, x), x);
    Tensor *inner = multiply_add(b, cube, constant(b, x, GELU_CUBIC), x);
    return unary(b, OP_TANH, with_constant(b, OP_MUL, inner, sqrt(2 / M_PI)));
}

Tensor *gelu(Builder *b, Tensor *x, const char *approximate) {
    Tensor *step = gelu_step(b, x, approximate);
    return binary(b, OP_MUL, with_constant(b, OP_MUL, x, 0.5), with_constant(b, OP_ADD, step, 1));
}

static Tensor *lower_gelu(Builder *b, const Call *c) {
    return gelu(b, operand(c, "self"), string_argument(c, "approximate"));
}

static Tensor *lower_silu(Builder *b, Tensor *x) {
    return binary(b, OP_MUL, x, unary(b, OP_SIGMOID, x));
}

Tensor *softplus(Builder *b, Tensor *x) {
    return unary(b, OP_LOG1P, unary(b, OP_EXP, x));
}

static Tensor *lower_softplus(Builder *b, Tensor *x, Tensor *beta, Tensor *threshold) {
    Tensor *scaled = binary(b, OP_MUL, x, beta);
    return where(b, binary(b, OP_LT, threshold, scaled), x,
                 binary(b, OP_DIV, softplus(b, scaled), beta));
}

static Tensor *lower_mish(Builder *b, Tensor *x) {
    return binary(b, OP_MUL, x, unary(b, OP_TANH, softplus(b, x)));
}

// The `_forward` form also gives the exponential, for the backward pass.
static Value lower_log_sigmoid(Builder *b, const Call *c) {
    Tensor *input = require_float(operand(c, "self"));
    Tensor *x = widen(b, input);
    Tensor *small = unary(b, OP_EXP, unary(b, OP_NEG, unary(b, OP_ABS, x)));
    Tensor *y = binary(b, OP_SUB, with_constant(b, OP_MIN, x, 0), unary(b, OP_LOG1P, small));
    // CUDA keeps the input's layout, and leaves the buffer empty.
    if (follows_cuda(b))
        return RESULTS(b, c, finish_as(b, y, input->dtype, layout_like(input)),
                       zeros(b, input, (Layout){1, {0}, {1}}));
    return RESULTS(b, c, finish(b, y, input->dtype), finish(b, small, input->dtype));
}

// A negative eps means none. Eager does each step in the working dtype.
static Tensor *lower_logit(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    DType dtype = working_dtype(b, c);
    Tensor *eps = is_given(c, "eps") ? in_working_dtype(b, c, operand(c, "eps")) : NULL;
    if (eps && !decide_truth(b, with_constant(b, OP_LT, eps, 0))) {
        Tensor *high = round_to(b, one_minus(b, eps), dtype);
        x = where(b, binary(b, OP_LT, x, eps), eps, binary(b, OP_LOWER, x, high));
    }
    Tensor *rest = round_to(b, one_minus(b, x), dtype);
    return unary(b, OP_LOG, round_to(b, binary(b, OP_DIV, x, rest), dtype));
}

// clang-format off
const Operator ACTIVATION_OPERATORS[] = {
    {"sigmoid(Tensor self)", TO_FLOAT, .op = OP_SIGMOID},
    {"logit(Tensor self, Number? eps=None)", TO_FLOAT, .lower = lower_logit},
    {"relu(Tensor self)", PROMOTE, NO_BOOL, .unary = lower_relu},
    {"relu6(Tensor self)", PROMOTE, NO_BOOL, .unary = relu6},
    {"hardtanh(Tensor self, Number min_val=-1, Number max_val=1)", PROMOTE, NO_BOOL, .lower = lower_hardtanh},
    {"hardsigmoid(Tensor self)", PROMOTE, ONLY_FLOAT, .unary = lower_hardsigmoid},
    {"hardswish(Tensor self)", PROMOTE, ONLY_FLOAT, .unary = lower_hardswish},
    {"hardshrink|softshrink(Tensor self, Number lambd=0.5)", PROMOTE, ONLY_FLOAT, .lower = lower_shrink},
    {"threshold(Tensor self, Scalar threshold, Number value)", PROMOTE, NO_BOOL, .lower = lower_threshold},
    {"leaky_relu(Tensor self, Scalar negative_slope=0.01)", PROMOTE, ONLY_FLOAT, .binary = leaky_relu},
    {"elu(Tensor self, Scalar alpha=1, Scalar scale=1, Scalar input_scale=1)", PROMOTE, ONLY_FLOAT, .lower = lower_elu},
    {"selu(Tensor self)", PROMOTE, ONLY_FLOAT, .unary = lower_selu},
    {"celu(Tensor self, Scalar alpha=1)", PROMOTE, ONLY_FLOAT, .binary = lower_celu},
    {"prelu|_prelu_kernel(Tensor self, Tensor weight)", PLAIN, .lower = lower_prelu},
    {"glu(Tensor self, int dim=-1)", PLAIN, .lower = lower_glu},
    {"gelu(Tensor self, str approximate='none')", PROMOTE, ONLY_FLOAT, .lower = lower_gelu},
    {"silu(Tensor self)", PROMOTE, ONLY_FLOAT, .unary = lower_silu},
    {"softplus(Tensor self, Scalar beta=1, Scalar threshold=20)", PROMOTE, ONLY_FLOAT, .ternary = lower_softplus},
    {"mish(Tensor self)", PROMOTE, ONLY_FLOAT, .unary = lower_mish},
    {"log_sigmoid(Tensor self)", PLAIN, .lower_value = lower_log_sigmoid},
    {"log_sigmoid_forward(Tensor self)", PLAIN, MANY, .lower_value = lower_log_sigmoid},
    {0},
};
// clang-format on
