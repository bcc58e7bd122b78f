// ONNX's activations that have attributes, or that PyTorch lacks. Conditions are written so that a
// NaN takes the branch that keeps it.
#include "ops/onnx/activations.h"

#include <string.h>

// ---- Those that a recurrent layer may name ----

static Tensor *relu(Builder *b, Tensor *x, Tensor *const *numbers) {
    (void)numbers;
    return with_constant(b, OP_MAX, x, 0);
}

static Tensor *sigmoid(Builder *b, Tensor *x, Tensor *const *numbers) {
    (void)numbers;
    return unary(b, OP_SIGMOID, x);
}

static Tensor *plain_tanh(Builder *b, Tensor *x, Tensor *const *numbers) {
    (void)numbers;
    return unary(b, OP_TANH, x);
}

static Tensor *softsign(Builder *b, Tensor *x, Tensor *const *numbers) {
    (void)numbers;
    return binary(b, OP_DIV, x, with_constant(b, OP_ADD, unary(b, OP_ABS, x), 1));
}

// log(1 + e^x), in a form that cannot overflow.
static Tensor *softplus(Builder *b, Tensor *x, Tensor *const *numbers) {
    Tensor *small = unary(b, OP_EXP, unary(b, OP_NEG, unary(b, OP_ABS, x)));
    return binary(b, OP_ADD, relu(b, x, numbers), unary(b, OP_LOG1P, small));
}

static Tensor *is_negative(Builder *b, Tensor *x) {
    return with_constant(b, OP_LT, x, 0);
}

static Tensor *leaky_relu(Builder *b, Tensor *x, Tensor *const *numbers) {
    return where(b, is_negative(b, x), binary(b, OP_MUL, x, numbers[0]), x);
}

static Tensor *elu(Builder *b, Tensor *x, Tensor *const *numbers) {
    return where(b, is_negative(b, x), binary(b, OP_MUL, unary(b, OP_EXPM1, x), numbers[0]), x);
}

static Tensor *thresholded_relu(Builder *b, Tensor *x, Tensor *const *numbers) {
    return only_where(b, binary(b, OP_LT, numbers[0], x), x);
}

static Tensor *scaled_and_moved(Builder *b, Tensor *x, Tensor *const *numbers) {
    return multiply_add(b, x, numbers[0], numbers[1]);
}

static Tensor *hard_sigmoid(Builder *b, Tensor *x, Tensor *const *numbers) {
    return clamp(b, scaled_and_moved(b, x, numbers), constant(b, x, 0), constant(b, x, 1));
}

static Tensor *scaled_tanh(Builder *b, Tensor *x, Tensor *const *numbers) {
    return binary(b, OP_MUL, unary(b, OP_TANH, binary(b, OP_MUL, x, numbers[1])), numbers[0]);
}

const Activation *find_activation(const char *name) {
    static const Activation ACTIVATIONS[] = {{"Relu", .apply = relu},
                                             {"Sigmoid", .apply = sigmoid},
                                             {"Tanh", .apply = plain_tanh},
                                             {"Softsign", .apply = softsign},
                                             {"Softplus", .apply = softplus},
                                             {"LeakyRelu", leaky_relu, 1, {0.01F}},
                                             {"Elu", elu, 1, {1}},
                                             {"ThresholdedRelu", thresholded_relu, 1, {1}},
                                             {"Affine", scaled_and_moved, 2, {1, 0}},
                                             {"HardSigmoid", hard_sigmoid, 2, {0.2F, 0.5F}},
                                             {"ScaledTanh", scaled_tanh, 2, {1, 1}}};
    for (int i = 0; i < COUNT_OF(ACTIVATIONS); i++)
        if (!strcmp(name, ACTIVATIONS[i].name))
            return &ACTIVATIONS[i];
    invalid("there is no activation '%s'", name);
}

static Tensor *lower_named(Builder *b, const Call *c) {
    const Activation *activation = find_activation(strrchr(c->node->kind, ':') + 1);
    Tensor *x = operand(c, "X");
    Tensor *numbers[] = {operand(c, "alpha?"), operand(c, "beta?")};
    for (int i = 0; i < COUNT_OF(numbers); i++)
        numbers[i] = numbers[i] ? numbers[i] : constant(b, x, activation->defaults[i]);
    return activation->apply(b, x, numbers);
}

// ---- The others ----

static Tensor *lower_selu(Builder *b, Tensor *x, Tensor *alpha, Tensor *gamma) {
    return binary(b, OP_MUL, elu(b, x, &alpha), gamma);
}

static Tensor *lower_celu(Builder *b, const Call *c) {
    return APPLY(b, c, "aten::celu", argument(c, "X"), argument(c, "alpha"));
}

static Tensor *lower_prelu(Builder *b, const Call *c) {
    Tensor *x = argument(c, "X").tensor;
    Tensor *slope = argument(c, "slope").tensor;
    require_same_dtype(x, slope);
    if (!broadcasts_to(b, slope, x))
        invalid("a slope of sizes %s does not broadcast to the input's %s", shape_text(b, slope),
                shape_text(b, x));
    return leaky_relu(b, operand(c, "X"), (Tensor *[]){operand(c, "slope")});
}

// The gated forms multiply by a second input.
static Tensor *lower_smooth_step(Builder *b, const Call *c) {
    Tensor *x = operand(c, "X|A");
    Tensor *alpha = operand(c, "alpha?");
    Tensor *y = alpha ? binary(b, OP_MUL, x, unary(b, OP_SIGMOID, binary(b, OP_MUL, x, alpha)))
                      : gelu(b, x, string_argument(c, "approximate?"));
    Tensor *values = operand(c, "B?");
    if (!values)
        return y;
    require_same_dtype(argument(c, "X|A").tensor, argument(c, "B?").tensor);
    if (!same_sizes(x, values))
        invalid("A and B must have the same sizes, but have %s and %s", shape_text(b, x),
                shape_text(b, values));
    return binary(b, OP_MUL, y, values);
}

static Tensor *lower_shrink(Builder *b, const Call *c) {
    Tensor *x = operand(c, "input");
    x = dtype_is_float(x->dtype) ? x : cast(b, x, TENON_FLOAT64);
    Tensor *limit = cast(b, operand(c, "lambd"), x->dtype);
    Tensor *bias = cast(b, operand(c, "bias"), x->dtype);
    Tensor *above = only_where(b, binary(b, OP_LT, limit, x), binary(b, OP_SUB, x, bias));
    return where(b, binary(b, OP_LT, x, unary(b, OP_NEG, limit)), binary(b, OP_ADD, x, bias),
                 above);
}

// clang-format off
const Operator ONNX_ACTIVATION_OPERATORS[] = {
    {"onnx::Softsign|onnx::Softplus(Tensor X)", PROMOTE, ONLY_FLOAT, .lower = lower_named},
    {"onnx::LeakyRelu|onnx::Elu|onnx::ThresholdedRelu(Tensor X, *, float? alpha=None)", PROMOTE, ONLY_FLOAT, .lower = lower_named},
    {"onnx::HardSigmoid(Tensor X, *, float? alpha=None, float? beta=None)", PROMOTE, ONLY_FLOAT, .lower = lower_named},
    {"onnx::Selu(Tensor X, *, float alpha=1.6732631921768188, float gamma=1.0507010221481323)", PROMOTE, ONLY_FLOAT, .ternary = lower_selu},
    {"onnx::Celu(Tensor X, *, float alpha=1)", .lower = lower_celu},
    {"onnx::PRelu(Tensor X, Tensor slope)", PROMOTE, NO_BOOL, .lower = lower_prelu},
    {"onnx::Swish(Tensor X, *, float alpha=1)", PROMOTE, ONLY_FLOAT, .lower = lower_smooth_step},
    {"onnx::Gelu(Tensor X, *, str approximate='none')", PROMOTE, ONLY_FLOAT, .lower = lower_smooth_step},
    {"onnx::SwiGLU(Tensor A, Tensor B, *, float alpha=1)", PROMOTE, ONLY_FLOAT, .lower = lower_smooth_step},
    {"onnx::GeGLU(Tensor A, Tensor B, *, str approximate='none')", PROMOTE, ONLY_FLOAT, .lower = lower_smooth_step},
    {"onnx::Shrink(Tensor input, *, Number bias=0, Number lambd=0.5)", PROMOTE, NO_BOOL, .lower = lower_shrink},
    {0},
};
// clang-format on
