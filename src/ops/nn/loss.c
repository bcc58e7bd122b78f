// Losses: those that pick a class, those of differences, and those of margins.
#include "ops/nn/loss.h"

#include "ops/builtin/builtin.h"

// ---- Likelihoods ----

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

// The sum over the classes, by their weights if there are any.
static Tensor *weighted_sum(Builder *b, const Call *c, Tensor *x, int dim) {
    Tensor *weight = operand(c, "weight");
    x = weight ? binary(b, OP_MUL, x, placed_at(b, widen(b, weight), dim, rank_of(x))) : x;
    return reduce(b, OP_ADD, x, DIM_BIT(dim), DROP_DIMS);
}

// Moves a share of each target, `smoothing`, evenly to all the classes.
static Tensor *smoothed(Builder *b, Tensor *own, Tensor *all, int64_t classes, Tensor *smoothing) {
    smoothing = cast(b, smoothing, own->dtype);
    return multiply_add(b, own, one_minus(b, smoothing),
                        binary(b, OP_MUL, all, with_size(b, OP_DIV, smoothing, classes)));
}

// Gives the loss and the total weight. `smoothing` may be NULL.
static Value negative_likelihood(Builder *b, const Call *c, Tensor *log_probabilities, int dim,
                                 Tensor *smoothing) {
    Tensor *x = widen(b, log_probabilities);
    Targets t = read_targets(b, c, dim);

    Tensor *picked =
        drop_dims(b, gather_along(b, x, dim, unsqueeze(b, t.classes, dim)), DIM_BIT(dim));
    Tensor *loss = binary(b, OP_MUL, unary(b, OP_NEG, picked), t.weights);
    if (smoothing)
        loss = smoothed(b, loss, unary(b, OP_NEG, weighted_sum(b, c, x, dim)), sizes_of(x)[dim],
                        smoothing);
    loss = zero_where(b, t.ignored, loss);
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
    return negative_likelihood(b, c, operand(c, "self"), class_dim(b, c), NULL);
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

static Tensor *finish_loss(Builder *b, Tensor *losses, int64_t reduction, DType dtype) {
    return reduction == REDUCTION_NONE ? finish(b, losses, dtype)
                                       : total_loss(b, losses, reduction, dtype);
}

// The target has a probability for each class.
static Tensor *cross_entropy_of_probabilities(Builder *b, const Call *c, Tensor *smoothing) {
    Tensor *x = operand(c, "self");
    Tensor *target = operand(c, "target");
    Tensor *weight = operand(c, "weight");
    int dim = rank_of(x) > 1;
    int64_t reduction = read_reduction(b, c, x->dtype);
    if (!dtype_is_float(target->dtype) || int_argument(b, c, "ignore_index") >= 0)
        invalid("a target of probabilities must be a float, and no class can be ignored");
    if (!rank_of(x) || !count_of(x) || target->dtype != x->dtype ||
        (weight && weight->dtype != x->dtype))
        unsupported("the input has no classes or no rows, or the operands have different dtypes");
    if (weight && (rank_of(weight) != 1 || count_of(weight) != sizes_of(x)[dim]))
        invalid("the weight must have an element for each class");
    target = widen(b, target);
    if (smoothing)
        target = smoothed(b, target, constant(b, target, 1), sizes_of(x)[dim], smoothing);
    Tensor *terms = binary(b, OP_MUL, widen(b, softmax(b, x, dim, true)), target);
    return finish_loss(b, unary(b, OP_NEG, weighted_sum(b, c, terms, dim)), reduction, x->dtype);
}

static Value lower_cross_entropy(Builder *b, const Call *c) {
    Tensor *smoothing = cast(b, operand(c, "label_smoothing"), TENON_FLOAT64);
    if (decide_truth(b, binary(b, OP_LT, constant(b, smoothing, 1), smoothing)))
        invalid("the smoothing must not be above 1");
    smoothing = decide_truth(b, is_positive(b, smoothing)) ? smoothing : NULL;
    if (same_sizes(operand(c, "self"), operand(c, "target")))
        return tensor_value(cross_entropy_of_probabilities(b, c, smoothing));
    int dim = class_dim(b, c);
    return negative_likelihood(b, c, softmax(b, operand(c, "self"), dim, true), dim, smoothing);
}

// ---- Differences ----

// Half the square up to `bend`, and a straight line from there on. Huber's loss is `bend` times the
// smooth L1 loss.
static Tensor *bent_error(Builder *b, const Call *c, Tensor *error) {
    Tensor *bend = cast(b, operand(c, "beta|delta?"), error->dtype);
    bool is_huber = name_has(c, "huber");
    if (!decide_truth(b, is_huber ? is_positive(b, bend) : is_at_least(b, bend, 0)))
        invalid(is_huber ? "delta must be positive" : "beta must not be negative");
    Tensor *size = unary(b, OP_ABS, error);
    Tensor *near = binary(b, OP_MUL, with_constant(b, OP_MUL, size, 0.5), size);
    Tensor *far = binary(b, OP_SUB, size, with_constant(b, OP_MUL, bend, 0.5));
    if (is_huber)
        far = binary(b, OP_MUL, far, bend);
    else
        near = binary(b, OP_DIV, near, bend);
    return where(b, binary(b, OP_LT, size, bend), near, far);
}

static Tensor *lower_difference_loss(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Tensor *target = operand(c, "target");
    DType dtype = result_type(b, (Tensor *[]){x, target}, 2);
    int64_t reduction = read_reduction(b, c, dtype);
    Tensor *pair[] = {cast(b, x, dtype), cast(b, target, dtype)};
    Layout layout = elementwise_layout(b, pair, 2);
    if (name_has(c, "huber") && (x->dtype != dtype || !broadcasts_to(b, target, x)))
        unsupported("the target has a wider dtype or larger sizes than the input");
    Tensor *error = binary(b, OP_SUB, widen(b, pair[0]), widen(b, pair[1]));
    Tensor *losses = name_has(c, "mse") ? binary(b, OP_MUL, error, error) : unary(b, OP_ABS, error);
    losses = is_given(c, "beta|delta?") ? bent_error(b, c, error) : losses;
    return reduction == REDUCTION_NONE ? finish_as(b, losses, dtype, layout)
                                       : total_loss(b, losses, reduction, dtype);
}

// ---- Of single probabilities ----

static Value of_pair(Builder *b, const Call *c, const char *name, Value x, Value y) {
    return tensor_value(APPLY(b, c, name, x, y));
}

// For losses that other operators have computed, and so laid out.
static Tensor *reduced_as_asked(Builder *b, const Call *c, Tensor *losses) {
    int64_t reduction = read_reduction(b, c, losses->dtype);
    return reduction == REDUCTION_NONE ? losses
                                       : total_loss(b, widen(b, losses), reduction, losses->dtype);
}

// The input is a logarithm already.
static Tensor *lower_kl_div(Builder *b, const Call *c) {
    Value x = argument(c, "self");
    Value target = argument(c, "target");
    if (!dtype_is_float(x.tensor->dtype) || !dtype_is_float(target.tensor->dtype))
        invalid("the input and the target must be floats");
    Value losses;
    if (bool_argument(b, c, "log_target")) {
        Value chances = tensor_value(APPLY(b, c, "aten::exp", target));
        losses = of_pair(b, c, "aten::mul", chances, of_pair(b, c, "aten::sub", target, x));
    } else {
        Value own = of_pair(b, c, "aten::xlogy", target, target);
        losses = of_pair(b, c, "aten::sub", own, of_pair(b, c, "aten::mul", target, x));
    }
    return reduced_as_asked(b, c, losses.tensor);
}

// (1 - target) x - log(sigmoid(x)), where `pos_weight` weighs the second term for a target of 1.
static Tensor *lower_cross_entropy_with_logits(Builder *b, const Call *c) {
    Value x = argument(c, "self");
    Value target = argument(c, "target");
    Value one = int_value(b, 1);
    Value logarithm = tensor_value(APPLY(b, c, "aten::log_sigmoid", x));
    if (is_given(c, "pos_weight")) {
        Value extra = of_pair(b, c, "aten::mul",
                              of_pair(b, c, "aten::sub", argument(c, "pos_weight"), one), target);
        of_pair(b, c, "aten::mul_", logarithm, of_pair(b, c, "aten::add", extra, one));
    }
    Value losses = of_pair(b, c, "aten::mul_", of_pair(b, c, "aten::rsub", target, one), x);
    of_pair(b, c, "aten::sub_", losses, logarithm);
    if (is_given(c, "weight"))
        of_pair(b, c, "aten::mul_", losses, argument(c, "weight"));
    return reduced_as_asked(b, c, losses.tensor);
}

// Eager runs these very operators, so float16 overflows where PyTorch's decomposition would not.
static Tensor *lower_soft_margin_loss(Builder *b, const Call *c) {
    read_reduction(b, c, operand(c, "self")->dtype);
    Tensor *losses = APPLY(b, c, "aten::neg", argument(c, "self"));
    losses = APPLY(b, c, "aten::mul_", tensor_value(losses), argument(c, "target"));
    losses = APPLY(b, c, "aten::exp_", tensor_value(losses));
    losses = APPLY(b, c, "aten::log1p_", tensor_value(losses));
    return reduced_as_asked(b, c, losses);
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
    return reduced_as_asked(b, c, losses);
}

// ---- Margins: by how much a right class fails to lead each wrong one ----

static Tensor *rows_of_scores(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    if (rank_of(x) > 2 || (rank_of(x) && !size_from_end(x, 1)))
        invalid("the input must be a row of scores or a matrix of them, but has sizes %s",
                shape_text(b, x));
    require_int64(operand(c, "target"), TENON_ERROR_INVALID);
    if (dtype_is_narrow_float(require_float(x)->dtype) || !count_of(x))
        unsupported("the input is empty, or has 16 bits");
    return placed_at(b, x, 2 - rank_of(x), 2);
}

// As in eager, a NaN counts as no shortfall.
static Tensor *shortfalls(Builder *b, Tensor *margin, Tensor *right, Tensor *others) {
    Tensor *gap = binary(b, OP_ADD, binary(b, OP_SUB, margin, right), others);
    return only_where(b, is_positive(b, gap), gap);
}

static Tensor *lower_multi_margin_loss(Builder *b, const Call *c) {
    Tensor *x = rows_of_scores(b, c);
    Tensor *target = operand(c, "target");
    Tensor *weight = operand(c, "weight");
    int64_t classes = sizes_of(x)[1];
    int64_t power = decide_int(b, cast(b, operand(c, "p"), TENON_INT64));
    if (power < 1 || power > 2)
        invalid("p must be 1 or 2, but is %lld", (long long)power);
    if (rank_of(target) > 1 || count_of(target) != sizes_of(x)[0])
        invalid("the target must have a class for each row, but has sizes %s",
                shape_text(b, target));
    if (weight && (rank_of(weight) > 1 || count_of(weight) != classes || weight->dtype != x->dtype))
        invalid("the weight must have the input's dtype and an element for each class");
    Tensor *right =
        checked_index(b, placed_at(b, target, 0, 2), classes, REFUSE_NEGATIVE, TENON_ERROR_INVALID);
    Tensor *gaps =
        shortfalls(b, cast(b, operand(c, "margin"), x->dtype), gather_along(b, x, 1, right), x);
    gaps = power == 2 ? binary(b, OP_MUL, gaps, gaps) : gaps;
    gaps = weight ? binary(b, OP_MUL, gaps, take(b, flatten(b, weight), 0, right)) : gaps;
    gaps = zero_where(b, binary(b, OP_EQ, right, iota(b, classes, 1, 2)), gaps);
    Tensor *losses = reshape(b, average(b, gaps, DIM_BIT(1)), *layout_of(target));
    return finish_loss(b, losses, read_reduction(b, c, x->dtype), x->dtype);
}

// A row's right classes are those before its first -1. There are usually few, so the plan is made
// for their greatest number, rounded up to a power of two.
static Value lower_multilabel_margin_loss(Builder *b, const Call *c) {
    Tensor *x = rows_of_scores(b, c);
    Tensor *input = operand(c, "self");
    Tensor *target = operand(c, "target");
    int64_t classes = sizes_of(x)[1];
    if (rank_of(input) == 2 ? !same_sizes(input, target)
                            : rank_of(target) > 1 || count_of(target) != classes)
        invalid("the target must have the input's sizes, but has sizes %s", shape_text(b, target));
    Tensor *shifted = with_constant(b, OP_ADD, reshape(b, target, *layout_of(x)), 1);
    shifted = checked_index(b, shifted, classes + 1, REFUSE_NEGATIVE, TENON_ERROR_INVALID);
    Tensor *ends = where(b, is_positive(b, shifted), size_constant(b, shifted, classes),
                         iota(b, classes, 1, 2));
    Tensor *counts = reduce(b, OP_MIN, ends, DIM_BIT(1), KEEP_DIMS);
    Tensor *most =
        read_number(b, reduce(b, OP_MAX, counts, all_dims(counts), DROP_DIMS), TENON_INT64);
    int64_t labels = 1;
    while (labels < classes && !decide_truth(b, with_size(b, OP_LE, most, labels)))
        labels = min_int(2 * labels, classes);

    Tensor *is_label = binary(b, OP_LT, iota(b, labels, 1, 2), counts);
    Tensor *right =
        clamp_index(b, with_constant(b, OP_SUB, narrow(b, shifted, 1, 0, labels), 1), classes);
    Tensor *is_right = zeros(b, x, row_major_like(x));
    write_selection(b, select_along(is_right, 1, right), cast(b, is_label, x->dtype), OP_MAX);
    Tensor *gaps = shortfalls(b, constant(b, x, 1), unsqueeze(b, gather_along(b, x, 1, right), 2),
                              unsqueeze(b, x, 1));
    gaps = zero_where(b, is_positive(b, unsqueeze(b, is_right, 1)),
                      only_where(b, unsqueeze(b, is_label, 2), gaps));
    Tensor *losses = with_size(
        b, OP_DIV, reduce(b, OP_ADD, gaps, ~DIM_BIT(0) & all_dims(gaps), DROP_DIMS), classes);
    losses = rank_of(input) == 2 ? losses : drop_dims(b, losses, DIM_BIT(0));
    Tensor *loss = finish_loss(b, losses, read_reduction(b, c, x->dtype), x->dtype);
    return RESULTS(b, c, loss, reshape(b, is_right, *layout_of(target)));
}

#define LOSS                                                                                       \
    "(Tensor self, Tensor target, Tensor? weight=None, int reduction=1, int ignore_index=-100"

// clang-format off
const Operator LOSS_OPERATORS[] = {
    {"nll_loss|nll_loss2d|nll_loss_nd" LOSS ")", .lower_value = lower_nll_loss},
    {"nll_loss_forward|nll_loss2d_forward" LOSS ")", PLAIN, MANY, .lower_value = lower_nll_loss},
    {"cross_entropy_loss" LOSS ", float label_smoothing=0)", .lower_value = lower_cross_entropy},
    {"mse_loss|l1_loss(Tensor self, Tensor target, int reduction=1)", .lower = lower_difference_loss},
    {"binary_cross_entropy(Tensor self, Tensor target, Tensor? weight=None, int reduction=1)", .lower = lower_binary_cross_entropy},
    {"soft_margin_loss(Tensor self, Tensor target, int reduction=1)", .lower = lower_soft_margin_loss},
    {"smooth_l1_loss(Tensor self, Tensor target, int reduction=1, float beta=1)", .lower = lower_difference_loss},
    {"huber_loss(Tensor self, Tensor target, int reduction=1, float delta=1)", .lower = lower_difference_loss},
    {"kl_div(Tensor self, Tensor target, int reduction=1, bool log_target=False)", .lower = lower_kl_div},
    {"binary_cross_entropy_with_logits(Tensor self, Tensor target, Tensor? weight=None, Tensor? pos_weight=None, int reduction=1)", .lower = lower_cross_entropy_with_logits},
    {"multi_margin_loss(Tensor self, Tensor target, Number p=1, Number margin=1, Tensor? weight=None, int reduction=1)", .lower = lower_multi_margin_loss},
    {"multilabel_margin_loss(Tensor self, Tensor target, int reduction=1)", .lower_value = lower_multilabel_margin_loss},
    {"multilabel_margin_loss_forward(Tensor self, Tensor target, int reduction)", PLAIN, MANY, .lower_value = lower_multilabel_margin_loss},
    {0},
};
// clang-format on
