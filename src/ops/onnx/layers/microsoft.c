// The fused layers that ONNX Runtime's optimiser writes into files, most in the domain
// com.microsoft. They are taken apart again, since Tenon does its own fusing.
#include "ops/onnx/onnx.h"

#include "graph/names.h"
#include "ops/nn/normalisation.h"
#include "ops/tensor/selection.h"

// A widened x plus y, which may be NULL, and broadcasts to x.
static Tensor *plus(Builder *b, Tensor *x, Tensor *y) {
    if (!y)
        return x;
    require_same_dtype(x, widen(b, y));
    if (!broadcasts_to(b, y, x))
        invalid("sizes %s do not broadcast to %s", shape_text(b, y), shape_text(b, x));
    return binary(b, OP_ADD, x, widen(b, y));
}

// ---- Activations ----

static Tensor *lower_gelu(Builder *b, const Call *c) {
    Tensor *x = require_float(operand(c, "X"));
    Tensor *sum = plus(b, widen(b, x), operand(c, "bias?"));
    return cast(b, gelu(b, sum, is_operator(c, "FastGelu") ? "tanh" : "none"), x->dtype);
}

static Tensor *lower_quick_gelu(Builder *b, Tensor *x, Tensor *alpha) {
    return binary(b, OP_MUL, x, unary(b, OP_SIGMOID, binary(b, OP_MUL, x, alpha)));
}

// ---- Norms ----

// A simplified norm takes no mean away. x is widened.
static LayerNorm normalised(Builder *b, const Call *c, Tensor *x, int first) {
    DimSet dims = all_dims(x) & ~(DIM_BIT(first) - 1);
    Tensor *gamma = operand(c, "gamma|scale");
    Tensor *beta = operand(c, "beta?");
    Tensor *epsilon = operand(c, "epsilon");
    Tensor *parameters[] = {gamma, beta};
    for (int i = 0; i < COUNT_OF(parameters); i++)
        if (parameters[i] && !broadcasts_to(b, parameters[i], x))
            invalid("a scale or a shift does not broadcast to sizes %s", shape_text(b, x));
    gamma = cast(b, gamma, x->dtype);
    if (!name_has(c, "Simplified"))
        return layer_norm(b, x, dims, gamma, beta ? cast(b, beta, x->dtype) : NULL, epsilon);
    Tensor *scale = inverse_root(b, average(b, binary(b, OP_MUL, x, x), dims), epsilon);
    return (LayerNorm){affine(b, binary(b, OP_MUL, x, scale), gamma, NULL),
                       zeros(b, scale, row_major_like(scale)), scale};
}

static Value lower_simplified_norm(Builder *b, const Call *c) {
    Tensor *x = require_float(operand(c, "X"));
    LayerNorm norm = normalised(b, c, widen(b, x), axis_of(b, c, "axis", x));
    return RESULTS(
        b, c, cast(b, norm.output, operand(c, "scale")->dtype),
        cast(b, norm.inverse_deviation, type_argument(b, c, "stash_type", TENON_FLOAT32)));
}

static Value lower_skip_norm(Builder *b, const Call *c) {
    Tensor *x = require_float(operand(c, "input"));
    if (!rank_of(x))
        invalid("the input has no dimensions");
    Tensor *sum = plus(b, plus(b, widen(b, x), operand(c, "skip")), operand(c, "bias"));
    LayerNorm norm = normalised(b, c, sum, rank_of(x) - 1);
    return RESULTS(b, c, cast(b, norm.output, x->dtype), cast(b, norm.mean, TENON_FLOAT32),
                   cast(b, norm.inverse_deviation, TENON_FLOAT32), cast(b, sum, x->dtype));
}

static Tensor *embedded(Builder *b, Tensor *table, Tensor *ids) {
    if (!table || !ids || rank_of(table) != 2 || rank_of(ids) != 2)
        invalid("each embedding needs a table and ids, of 2 dimensions each");
    return take(b, require_float(table), 0,
                checked_index(b, ids, sizes_of(table)[0], REFUSE_NEGATIVE, TENON_ERROR_INDEX));
}

// The second output counts each sample's tokens in the mask.
static Value lower_embed_norm(Builder *b, const Call *c) {
    Tensor *ids = operand(c, "input_ids");
    Tensor *places = operand(c, "position_ids");
    Tensor *mask = operand(c, "mask");
    Tensor *words = embedded(b, operand(c, "word_embedding"), ids);
    Tensor *sum = plus(b, widen(b, words),
                       embedded(b, operand(c, "position_embedding"),
                                places ? places : iota(b, sizes_of(ids)[1], 1, 2)));
    if (is_given(c, "segment_ids"))
        sum = plus(b, sum, embedded(b, operand(c, "segment_embedding"), operand(c, "segment_ids")));
    mask = mask ? mask : zeros(b, ids, row_major_like(ids));
    require_sizes(b, "the mask", mask, *layout_of(ids));
    Tensor *counts = reduce(b, OP_ADD, cast(b, with_constant(b, OP_EQ, mask, 1), TENON_INT64),
                            DIM_BIT(1), DROP_DIMS);
    return RESULTS(b, c, cast(b, normalised(b, c, sum, 2).output, words->dtype),
                   cast(b, counts, TENON_INT32), cast(b, sum, words->dtype));
}

// ---- Products ----

// Transposing the batch moves the first dimension to the place before the last.
static Tensor *factor(Builder *b, Tensor *x, bool transposes, bool transposes_batch) {
    int rank = rank_of(x);
    for (int d = 0; d < (transposes_batch ? rank - 2 : 0); d++)
        x = transpose(b, x, d, d + 1);
    return transposes && rank > 1 ? transpose(b, x, rank - 2, rank - 1) : x;
}

static Tensor *times(Builder *b, Tensor *x, Tensor *number) {
    x = widen(b, x);
    return decide_float(b, number) == 1 ? x : binary(b, OP_MUL, x, cast(b, number, x->dtype));
}

static Tensor *scaled_product(Builder *b, const Call *c) {
    Tensor *left = factor(b, require_float(operand(c, "A")), int_argument(b, c, "transA"),
                          int_argument_or(b, c, "transBatchA?", 0));
    Tensor *right = factor(b, operand(c, "B"), int_argument(b, c, "transB"),
                           int_argument_or(b, c, "transBatchB?", 0));
    return times(b, APPLY(b, c, "aten::matmul", tensor_value(left), tensor_value(right)),
                 operand(c, "alpha"));
}

static Tensor *lower_fused_matmul(Builder *b, const Call *c) {
    return cast(b, scaled_product(b, c), operand(c, "A")->dtype);
}

// The activation is one of ONNX's operators, whose attributes have a prefix here.
static Tensor *activated(Builder *b, const Call *c, Tensor *x) {
    enum { RELU, TANH, SIGMOID, LEAKY_RELU };
    static const char *const NAMES[] = {"aten::relu", "aten::tanh", "aten::sigmoid"};
    const char *name = string_argument(c, "activation");
    if (!is_listed(" Relu Tanh Sigmoid LeakyRelu HardSigmoid ", name))
        unsupported("the activation '%s' is not lowered", name);
    int kind = choice_argument(c, "activation", "Relu Tanh Sigmoid LeakyRelu HardSigmoid");
    if (kind < LEAKY_RELU)
        return APPLY(b, c, NAMES[kind], tensor_value(x));
    Tensor *sloped = with_constant(b, OP_MUL, x, float_argument(b, c, "activation_alpha"));
    if (kind == LEAKY_RELU)
        return where(b, is_positive(b, x), x, sloped);
    return clamp(b, with_constant(b, OP_ADD, sloped, float_argument(b, c, "activation_beta")),
                 constant(b, x, 0), constant(b, x, 1));
}

static Tensor *lower_fused_gemm(Builder *b, const Call *c) {
    if (rank_of(operand(c, "A")) != 2 || rank_of(operand(c, "B")) != 2)
        invalid("A and B must have 2 dimensions");
    Tensor *y = scaled_product(b, c);
    if (is_given(c, "C"))
        y = plus(b, y, times(b, operand(c, "C"), operand(c, "beta")));
    return cast(b, activated(b, c, y), operand(c, "A")->dtype);
}

#define FACTORS "float alpha=1, int transA=0, int transB=0, "

// clang-format off
const Operator ONNX_MICROSOFT_OPERATORS[] = {
    {"microsoft::Gelu(Tensor X)", .lower = lower_gelu},
    {"microsoft::BiasGelu|microsoft::FastGelu(Tensor X, Tensor? bias=None)", .lower = lower_gelu},
    {"microsoft::QuickGelu(Tensor X, *, float alpha=1.702)", PROMOTE, ONLY_FLOAT, .binary = lower_quick_gelu},
    {"onnx::SimplifiedLayerNormalization(Tensor X, Tensor scale, *, int axis=-1, float epsilon=1e-5, int stash_type=1)", PLAIN, SOME, .lower_value = lower_simplified_norm},
    {"microsoft::SkipLayerNormalization(Tensor input, Tensor skip, Tensor gamma, Tensor? beta=None, Tensor? bias=None, *, float epsilon=1e-12)", PLAIN, SOME, .lower_value = lower_skip_norm},
    {"microsoft::SkipSimplifiedLayerNormalization(Tensor input, Tensor skip, Tensor gamma, Tensor? bias=None, *, float epsilon=1e-12)", PLAIN, SOME, .lower_value = lower_skip_norm},
    {"microsoft::EmbedLayerNormalization(Tensor input_ids, Tensor? segment_ids, Tensor word_embedding, Tensor position_embedding, Tensor? segment_embedding, Tensor gamma, Tensor beta, Tensor? mask=None, Tensor? position_ids=None, *, float epsilon=1e-12, int mask_index_type=1)", PLAIN, SOME, .lower_value = lower_embed_norm},
    {"microsoft::FusedMatMul(Tensor A, Tensor B, *, " FACTORS "int transBatchA=0, int transBatchB=0)", .lower = lower_fused_matmul},
    {"microsoft::FusedGemm(Tensor A, Tensor B, Tensor? C=None, *, " FACTORS "float beta=1, str activation, float? activation_alpha=None, float? activation_beta=None)", .lower = lower_fused_gemm},
    {0},
};
// clang-format on
