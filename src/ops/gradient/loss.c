// The gradients of the losses.
#include "ops/nn/loss.h"
#include "ops/gradient/backward.h"

// Each row is zero but at its class. A comparison finds that, where a scatter would not fuse.
static Tensor *likelihood_gradient(Builder *b, const Call *c) {
    Call forward = without_gradient(c);
    DType dtype = c->x[1]->dtype;
    int dim = class_dim(b, &forward);
    int64_t reduction = int_argument(b, c, 4);
    Layout single = {0};
    Tensor *dy = expect_operand(b, c->x[0],
                                reduction == REDUCTION_NONE ? layout_of(c->x[2]) : &single, dtype);
    Tensor *total_weight = expect_operand(b, c->x[6], &single, dtype);
    if (reduction == REDUCTION_MEAN)
        dy = binary(b, OP_DIV, dy, total_weight);
    Targets t = read_targets(b, &forward, dim);
    Tensor *zero = constant(b, dy, 0);
    Tensor *at_class =
        where(b, t.ignored, zero, binary(b, OP_MUL, unary(b, OP_NEG, dy), t.weights));
    Tensor *classes = iota(b, sizes_of(c->x[1])[dim], dim, rank_of(c->x[1]));
    Tensor *is_class = binary(b, OP_EQ, classes, unsqueeze(b, t.classes, dim));
    return finish(b, where(b, is_class, unsqueeze(b, at_class, dim), zero), dtype);
}

static Tensor *lower_nll_loss_of_rows(Builder *b, const Call *c) {
    if (rank_of(c->x[1]) > 2)
        invalid("the input must have 1 or 2 dimensions, but has %d", rank_of(c->x[1]));
    return likelihood_gradient(b, c);
}

static Tensor *lower_nll_loss_of_images(Builder *b, const Call *c) {
    if (rank_of(c->x[1]) != 4)
        invalid("the input must have 4 dimensions, but has %d", rank_of(c->x[1]));
    Layout layout = layout_in_format(layout_of(c->x[1]), FORMAT_PRESERVE);
    if (!layout_is_contiguous(&layout))
        invalid("the input's dimensions must be in row-major order");
    return likelihood_gradient(b, c);
}

// `grad_output, self, target, reduction`
static Tensor *lower_mse_loss(Builder *b, const Call *c) {
    Tensor *x = c->x[1];
    Layout sizes = broadcast_sizes(b, c->x, 3);
    if (!layout_same_sizes(&sizes, layout_of(x)) || c->x[0]->dtype != x->dtype ||
        c->x[2]->dtype != x->dtype)
        unsupported("the operands do not have the input's dtype, or do not broadcast to its sizes");
    Tensor *error = binary(b, OP_SUB, widen(b, require_float(x)), widen(b, c->x[2]));
    Tensor *factor = constant(b, error, 2);
    if (int_argument(b, c, 3) == REDUCTION_MEAN)
        factor = binary(b, OP_DIV, factor, size_constant(b, error, count_of(x)));
    return finish(b, binary(b, OP_MUL, binary(b, OP_MUL, factor, error), widen(b, c->x[0])),
                  x->dtype);
}

#define LOSS "(Tensor grad_output, Tensor self, Tensor target, "
#define LIKELIHOOD LOSS "Tensor? weight, int reduction, int ignore_index, Tensor total_weight)"

// clang-format off
const Operator LOSS_BACKWARD_OPERATORS[] = {
    {"nll_loss_backward" LIKELIHOOD, .lower = lower_nll_loss_of_rows},
    {"nll_loss2d_backward" LIKELIHOOD, .lower = lower_nll_loss_of_images},
    {"mse_loss_backward" LOSS "int reduction)", .lower = lower_mse_loss},
    {0},
};
// clang-format on
