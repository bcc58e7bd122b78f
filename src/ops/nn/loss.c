// Losses: those that pick a class, and the squared error.
#include "ops/nn/loss.h"

void check_likelihood_rank(const Call *c) {
    int rank = rank_of(operand(c, "self"));
    bool takes_images = name_has(c, "2d");
    if (takes_images && rank != 4)
        invalid("the input must have 4 dimensions, but has %d", rank);
    if (!takes_images && rank > 2)
        invalid("the input must have 1 or 2 dimensions, but has %d", rank);
}

int class_dim(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Tensor *target = operand(c, "target");
    Tensor *weight = operand(c, "weight");
    int dim = rank_of(x) > 1;
    if (!rank_of(x) || !dtype_is_float(x->dtype) || target->dtype != TENON_INT64 ||
        !same_sizes(target, drop_dims(b, x, DIM_BIT(dim))) || !count_of(x))
        unsupported("the target is not one int64 class for each row of a float input");
    if (weight &&
        (weight->dtype != x->dtype || rank_of(weight) != 1 || count_of(weight) != sizes_of(x)[dim]))
        invalid("the weight must have the input's dtype and an element for each class");
    return dim;
}

Targets read_targets(Builder *b, const Call *c, int dim) {
    Tensor *x = operand(c, "self");
    Tensor *target = operand(c, "target");
    Tensor *weight = operand(c, "weight");
    Tensor *ignored = binary(b, OP_EQ, target, operand(c, "ignore_index"));
    Tensor *classes = zero_where(b, ignored, target);
    classes = checked_index(b, classes, sizes_of(x)[dim], REFUSE_NEGATIVE, TENON_ERROR_INDEX);
    Tensor *weights = weight ? take(b, weight, 0, classes) : constant(b, x, 1);
    return (Targets){classes, widen(b, weights), ignored};
}

// Gives the loss and the total weight.
static Value negative_likelihood(Builder *b, const Call *c, Tensor *log_probabilities, int dim) {
    Tensor *x = widen(b, log_probabilities);
    Targets t = read_targets(b, c, dim);

    Tensor *picked =
        drop_dims(b, gather_along(b, x, dim, unsqueeze(b, t.classes, dim)), DIM_BIT(dim));
    Tensor *loss = zero_where(b, t.ignored, binary(b, OP_MUL, unary(b, OP_NEG, picked), t.weights));
    DimSet all = all_dims(loss);
    int64_t reduction = int_argument(b, c, "reduction");
    Tensor *total = reduction == REDUCTION_NONE && all
                        ? constant(b, x, 0)
                        : reduce(b, OP_ADD, zero_where(b, t.ignored, t.weights), all, DROP_DIMS);
    if (reduction != REDUCTION_NONE)
        loss = reduce(b, OP_ADD, loss, all, DROP_DIMS);
    if (reduction == REDUCTION_MEAN)
        loss = binary(b, OP_DIV, loss, total);
    DType dtype = log_probabilities->dtype;
    return RESULTS(b, c, finish(b, loss, dtype), finish(b, total, dtype));
}

static Value lower_nll_loss(Builder *b, const Call *c) {
    if (!name_has(c, "_nd"))
        check_likelihood_rank(c);
    return negative_likelihood(b, c, operand(c, "self"), class_dim(b, c));
}

static Value lower_cross_entropy(Builder *b, const Call *c) {
    if (decide_truth(b, operand(c, "label_smoothing")))
        unsupported("label smoothing is not lowered");
    int dim = class_dim(b, c);
    return negative_likelihood(b, c, softmax(b, operand(c, "self"), dim, true), dim);
}

static int64_t read_reduction(Builder *b, const Call *c, DType dtype) {
    int64_t reduction = int_argument(b, c, "reduction");
    if (!dtype_is_float(dtype) || (uint64_t)reduction > REDUCTION_SUM)
        unsupported("the operands are not floats, or there is no such reduction");
    return reduction;
}

static Tensor *total_loss(Builder *b, Tensor *losses, int64_t reduction, DType dtype) {
    Tensor *loss = reduce(b, OP_ADD, losses, all_dims(losses), DROP_DIMS);
    if (reduction == REDUCTION_MEAN)
        loss = with_size(b, OP_DIV, loss, count_of(losses));
    return finish(b, loss, dtype);
}

static Tensor *lower_mse_loss(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Tensor *target = operand(c, "target");
    DType dtype = result_type(b, (Tensor *[]){x, target}, 2);
    int64_t reduction = read_reduction(b, c, dtype);
    Tensor *pair[] = {cast(b, x, dtype), cast(b, target, dtype)};
    Layout layout = elementwise_layout(b, pair, 2);
    Tensor *error = binary(b, OP_SUB, widen(b, pair[0]), widen(b, pair[1]));
    Tensor *squares = binary(b, OP_MUL, error, error);
    return reduction == REDUCTION_NONE ? finish_as(b, squares, dtype, layout)
                                       : total_loss(b, squares, reduction, dtype);
}

// Eager runs these very operators, so float16 overflows where PyTorch's decomposition would not.
static Tensor *lower_soft_margin_loss(Builder *b, const Call *c) {
    int64_t reduction = read_reduction(b, c, operand(c, "self")->dtype);
    Tensor *losses = APPLY(b, c, "aten::neg", argument(c, "self"));
    losses = APPLY(b, c, "aten::mul_", tensor_value(losses), argument(c, "target"));
    losses = APPLY(b, c, "aten::exp_", tensor_value(losses));
    losses = APPLY(b, c, "aten::log1p_", tensor_value(losses));
    return reduction == REDUCTION_NONE ? losses
                                       : total_loss(b, widen(b, losses), reduction, losses->dtype);
}

static Tensor *log_above(Builder *b, Op logarithm, Tensor *x, double lowest) {
    return with_constant(b, OP_MAX, unary(b, logarithm, x), lowest);
}

// PyTorch's decomposition would do, except that it does not check the range as eager does.
static Tensor *lower_binary_cross_entropy(Builder *b, const Call *c) {
    static const char RANGE[] =
        "all elements of the input and the target should be between 0 and 1";
    Tensor *x = operand(c, "self");
    Tensor *target = operand(c, "target");
    DType dtype = x->dtype;
    Layout layout = layout_like(x);
    int64_t reduction = int_argument(b, c, "reduction");
    if (!dtype_is_float(dtype) || target->dtype != dtype || (uint64_t)reduction > REDUCTION_SUM ||
        !same_sizes(x, target))
        unsupported(
            "the operands are not floats of one dtype and size, or no such reduction exists");
    x = widen(b, x);
    target = widen(b, target);
    require_probabilities(b, x, RANGE);
    require_probabilities(b, target, RANGE);
    Tensor *missed = binary(b, OP_MUL, with_constant(b, OP_SUB, target, 1),
                            log_above(b, OP_LOG1P, unary(b, OP_NEG, x), -100));
    Tensor *losses =
        binary(b, OP_SUB, missed, binary(b, OP_MUL, target, log_above(b, OP_LOG, x, -100)));
    losses = finish_as(b, losses, dtype, layout);
    if (is_given(c, "weight"))
        losses = APPLY(b, c, "aten::mul_", tensor_value(losses), argument(c, "weight"));
    return reduction == REDUCTION_NONE ? losses : total_loss(b, widen(b, losses), reduction, dtype);
}

#define LOSS                                                                                       \
    "(Tensor self, Tensor target, Tensor? weight=None, int reduction=1, int ignore_index=-100"

// clang-format off
const Operator LOSS_OPERATORS[] = {
    {"nll_loss|nll_loss2d|nll_loss_nd" LOSS ")", .lower_value = lower_nll_loss},
    {"nll_loss_forward|nll_loss2d_forward" LOSS ")", PLAIN, MANY, .lower_value = lower_nll_loss},
    {"cross_entropy_loss" LOSS ", float label_smoothing=0)", .lower_value = lower_cross_entropy},
    {"mse_loss(Tensor self, Tensor target, int reduction=1)", .lower = lower_mse_loss},
    {"binary_cross_entropy(Tensor self, Tensor target, Tensor? weight=None, int reduction=1)", .lower = lower_binary_cross_entropy},
    {"soft_margin_loss(Tensor self, Tensor target, int reduction=1)", .lower = lower_soft_margin_loss},
    {0},
};
// clang-format on
