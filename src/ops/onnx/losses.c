// ONNX's losses, which are PyTorch's.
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

static Value lower_cross_entropy(Builder *b, const Call *c) {
    Tensor *logarithms = APPLY(b, c, "aten::log_softmax", argument(c, "scores"), int_value(b, 1));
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
