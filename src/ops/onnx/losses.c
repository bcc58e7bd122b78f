// ONNX's losses, which end in PyTorch's negative log likelihood.
#include "ops/onnx/onnx.h"

#include "ops/tensor/selection.h"

// Without an `ignore_index` every label counts, so it is one that no file has a use for.
static Tensor *likelihood_loss(Builder *b, const Call *c, Tensor *logarithms) {
    Tensor *labels = operand(c, "target|labels");
    require_index_dtype(labels);
    return APPLY(b, c, "aten::nll_loss_nd", tensor_value(logarithms),
                 tensor_value(cast(b, labels, TENON_INT64)), argument(c, "weight|weights"),
                 int_value(b, choice_argument(c, "reduction", "none mean sum")),
                 int_value(b, int_argument_or(b, c, "ignore_index", INT64_MIN)));
}

static Tensor *lower_likelihood(Builder *b, const Call *c) {
    return likelihood_loss(b, c, operand(c, "input"));
}

// The exponential of the greatest score is 1. Leaving that out of the total, and taking log1p,
// keeps the digits of a loss that is nearly zero.
static Tensor *log_probabilities(Builder *b, Tensor *scores) {
    if (rank_of(require_float(scores)) < 2)
        invalid("the scores must have at least 2 dimensions");
    Tensor *x = widen(b, scores);
    x = binary(b, OP_SUB, x, reduce(b, OP_UPPER, x, DIM_BIT(1), KEEP_DIMS));
    Tensor *is_peak = with_constant(b, OP_EQ, x, 0);
    Tensor *peaks = reduce(b, OP_ADD, cast(b, is_peak, x->dtype), DIM_BIT(1), KEEP_DIMS);
    Tensor *rest =
        reduce(b, OP_ADD, zero_where(b, is_peak, unary(b, OP_EXP, x)), DIM_BIT(1), KEEP_DIMS);
    rest = binary(b, OP_ADD, rest, with_constant(b, OP_SUB, peaks, 1));
    return finish(b, binary(b, OP_SUB, x, unary(b, OP_LOG1P, rest)), scores->dtype);
}

static Value lower_cross_entropy(Builder *b, const Call *c) {
    Tensor *logarithms = log_probabilities(b, operand(c, "scores"));
    return RESULTS(b, c, likelihood_loss(b, c, logarithms), logarithms);
}

#define REDUCING "*, int? ignore_index=None, str reduction='mean')"

// clang-format off
const Operator ONNX_LOSS_OPERATORS[] = {
    {"onnx::NegativeLogLikelihoodLoss(Tensor input, Tensor target, Tensor? weight=None, " REDUCING, .lower = lower_likelihood},
    {"onnx::SoftmaxCrossEntropyLoss(Tensor scores, Tensor labels, Tensor? weights=None, " REDUCING, PLAIN, SOME, .lower_value = lower_cross_entropy},
    {0},
};
// clang-format on
