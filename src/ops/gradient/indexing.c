// The gradients of operators that take part of a tensor: zeros, but for that part.
#include "ops/tensor/selection.h"

#include <string.h>

// `select_backward` writes the gradient into a `select` of zeros, and so on. The view's arguments
// come after `input_sizes`.
static Tensor *lower_view(Builder *b, const Call *c) {
    enum { LEADING = 2 }; // `grad_output` and `input_sizes`
    Tensor *dx = zeros(b, operand(c, "grad_output"), sizes_argument(b, c, "input_sizes"));
    Values arguments = {0};
    PUSH(b->arena, arguments, tensor_value(dx));
    for (int i = LEADING; i < c->args.count; i++)
        PUSH(b->arena, arguments, c->args.items[i]);
    const char *view = arena_string(b->arena, c->node->kind, strcspn(c->node->kind, "_"));
    Value part = apply_named(b, c, view, arguments.count, arguments.items);
    apply_named(b, c, "aten::copy_", 2, (Value[]){part, argument(c, "grad_output")});
    return dx;
}

// Eager passes over an index that is out of range, as it does over the padding.
static Tensor *lower_embedding(Builder *b, const Call *c) {
    Tensor *gradient = operand(c, "grad_output");
    Tensor *indices = operand(c, "indices");
    int64_t count = int_argument(b, c, "num_weights");
    require_index_dtype(indices);
    if (!rank_of(gradient) || !dtype_is_float(gradient->dtype) || count < 1)
        unsupported("the gradient is not rows of floats, or the table has no rows");
    indices = cast(b, flatten(b, indices), TENON_INT64);
    Layout matrix = checked_layout(2, (int64_t[]){count_of(indices), size_from_end(gradient, 1)});
    if (layout_count(&matrix) != count_of(gradient))
        invalid("a gradient of sizes %s does not have a row for each index",
                shape_text(b, gradient));
    Tensor *dy = reshape(b, widen(b, gradient), matrix);
    Tensor *rows = clamp_index(b, indices, count);
    Tensor *is_real = binary(b, OP_NE, indices, operand(c, "padding_idx"));
    Tensor *is_used = unsqueeze(b, binary(b, OP_AND, binary(b, OP_EQ, rows, indices), is_real), 1);
    if (bool_argument(b, c, "scale_grad_by_freq")) {
        Tensor *uses = sum_slices_at(b, cast(b, is_used, TENON_INT64), 0, rows, count);
        dy = binary(b, OP_DIV, dy, cast(b, take(b, uses, 0, rows), dy->dtype));
    }
    return cast(b, sum_slices_at(b, only_where(b, is_used, dy), 0, rows, count), gradient->dtype);
}

#define VIEW "(Tensor grad_output, int[] input_sizes, "

// clang-format off
const Operator INDEXING_BACKWARD_OPERATORS[] = {
    {"select_backward" VIEW "int dim, int index)", .lower = lower_view},
    {"slice_backward" VIEW "int dim, int start, int end, int step)", .lower = lower_view},
    {"diagonal_backward" VIEW "int offset, int dim1, int dim2)", .lower = lower_view},
    {"embedding_dense_backward(Tensor grad_output, Tensor indices, int num_weights, int padding_idx, bool scale_grad_by_freq)", .lower = lower_embedding},
    {0},
};
// clang-format on
