// The gradients of the losses.
#include "ops/nn/loss.h"
#include "ops/gradient/backward.h"

// Each row is zero but at its class. A comparison finds that, where a scatter would not fuse.
static Tensor *lower_nll_loss(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    check_likelihood_rank(c);
    Layout layout = layout_like(x);
    if (rank_of(x) == 4 && !layout_is_contiguous(&layout))
        invalid("the input's dimensions must be in row-major order");
    DType dtype = x->dtype;
    int dim = class_dim(b, c);
    int64_t reduction = int_argument(b, c, "reduction");
    Layout single = {0};
    const Layout *sizes = reduction == REDUCTION_NONE ? layout_of(operand(c, "target")) : &single;
    Tensor *dy = expect_operand(b, operand(c, "grad_output"), sizes, dtype);
    Tensor *total_weight = expect_operand(b, operand(c, "total_weight"), &single, dtype);
    if (reduction == REDUCTION_MEAN)
        dy = binary(b, OP_DIV, dy, total_weight);
    Targets t = read_targets(b, c, dim);

    Tensor *at_class = zero_where(b, t.ignored, binary(b, OP_MUL, unary(b, OP_NEG, dy), t.weights));
    Tensor *classes = iota(b, sizes_of(x)[dim], dim, rank_of(x));
    Tensor *is_class = binary(b, OP_EQ, classes, unsqueeze(b, t.classes, dim));
    return finish(b, only_where(b, is_class, unsqueeze(b, at_class, dim)), dtype);
}

static Tensor *lower_mse_loss(Builder *b, const Call *c) {
    Tensor *dy = operand(c, "grad_output");
    Tensor *x = operand(c, "self");
    Tensor *target = operand(c, "target");
    Layout sizes = broadcast_sizes(b, (Tensor *[]){dy, x, target}, 3);
    if (!layout_same_sizes(&sizes, layout_of(x)) || dy->dtype != x->dtype ||
        target->dtype != x->dtype)
        unsupported("the operands do not have the input's dtype, or do not broadcast to its sizes");
    Tensor *error = binary(b, OP_SUB, widen(b, require_float(x)), widen(b, target));
    Tensor *factor = constant(b, error, 2);
    if (int_argument(b, c, "reduction") == REDUCTION_MEAN)
        factor = binary(b, OP_DIV, factor, size_constant(b, error, count_of(x)));
    return finish(b, binary(b, OP_MUL, binary(b, OP_MUL, factor, error), widen(b, dy)), x->dtype);
}

#define LOSS "(Tensor grad_output, Tensor self, Tensor target, "

// clang-format off
const Operator LOSS_BACKWARD_OPERATORS[] = {
    {"nll_loss_backward|nll_loss2d_backward" LOSS "Tensor? weight, int reduction, int ignore_index, Tensor total_weight)", .lower = lower_nll_loss},
    {"mse_loss_backward" LOSS "int reduction)", .lower = lower_mse_loss},
    {0},
};
// clang-format on
