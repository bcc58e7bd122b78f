// The gradients of operators that take part of a tensor: zeros, but for that part.
#include "ops/tensor/selection.h"

// Writes the gradient into the same view of zeros. The view's arguments come after `input_sizes`.
static Tensor *gradient_of_view(Builder *b, const Call *c, const char *view) {
    enum { LEADING = 2 }; // `grad_output` and `input_sizes`
    Layout layout = sizes_argument(b, c, "input_sizes");
    Tensor *dx = copy_as(b, constant(b, operand(c, "grad_output"), 0), &layout);
    Values arguments = {0};
    PUSH(b->arena, arguments, tensor_value(dx));
    for (int i = LEADING; i < c->args.count; i++)
        PUSH(b->arena, arguments, c->args.items[i]);
    Value part = apply_named(b, c, view, arguments.count, arguments.items);
    apply_named(b, c, "aten::copy_", 2, (Value[]){part, argument(c, "grad_output")});
    return dx;
}

static Tensor *lower_select(Builder *b, const Call *c) {
    return gradient_of_view(b, c, "aten::select");
}

static Tensor *lower_slice(Builder *b, const Call *c) {
    return gradient_of_view(b, c, "aten::slice");
}

static Tensor *lower_diagonal(Builder *b, const Call *c) {
    return gradient_of_view(b, c, "aten::diagonal");
}

// A table of `count` rows, to each of which the rows of x that name it are added.
static Tensor *add_up_rows(Builder *b, Tensor *x, Tensor *rows, int64_t count) {
    Layout layout = checked_layout(2, (int64_t[]){count, sizes_of(x)[1]});
    Tensor *table = copy_as(b, constant(b, x, 0), &layout);
    Selection places = select_slices(b, table, 0, rows);
    write_selection(b, &places, x, OP_ADD);
    return table;
}

// Eager passes over an index that is out of range, as it does over the padding.
static Tensor *lower_embedding(Builder *b, const Call *c) {
    Tensor *gradient = operand(c, "grad_output");
    Tensor *indices = operand(c, "indices");
    int64_t count = int_argument(b, c, "num_weights");
    if (indices->dtype != TENON_INT64 && indices->dtype != TENON_INT32)
        invalid("indices must be int64 or int32, but are %s", dtype_name(indices->dtype));
    if (!rank_of(gradient) || !dtype_is_float(gradient->dtype) || count < 1)
        unsupported("the gradient is not rows of floats, or the table has no rows");
    indices = cast(b, flatten(b, indices), TENON_INT64);
    Layout matrix = checked_layout(
        2, (int64_t[]){count_of(indices), sizes_of(gradient)[rank_of(gradient) - 1]});
    if (layout_count(&matrix) != count_of(gradient))
        invalid("a gradient of sizes %s does not have a row for each index",
                sizes_text(b, layout_of(gradient)));
    Tensor *dy = reshape(b, widen(b, gradient), &matrix);
    Tensor *rows = binary(b, OP_MIN, with_constant(b, OP_MAX, indices, 0),
                          size_constant(b, indices, count - 1));
    Tensor *is_real = binary(b, OP_NE, indices, operand(c, "padding_idx"));
    Tensor *is_used = unsqueeze(b, binary(b, OP_AND, binary(b, OP_EQ, rows, indices), is_real), 1);
    if (bool_argument(b, c, "scale_grad_by_freq")) {
        Tensor *uses = add_up_rows(b, cast(b, is_used, TENON_INT64), rows, count);
        dy = binary(b, OP_DIV, dy, cast(b, take(b, uses, 0, rows), dy->dtype));
    }
    Tensor *table = add_up_rows(b, where(b, is_used, dy, constant(b, dy, 0)), rows, count);
    return cast(b, table, gradient->dtype);
}

#define VIEW "(Tensor grad_output, int[] input_sizes, "

// clang-format off
const Operator INDEXING_BACKWARD_OPERATORS[] = {
    {"select_backward" VIEW "int dim, int index)", .lower = lower_select},
    {"slice_backward" VIEW "int dim, int start, int end, int step)", .lower = lower_slice},
    {"diagonal_backward" VIEW "int offset, int dim1, int dim2)", .lower = lower_diagonal},
    {"embedding_dense_backward(Tensor grad_output, Tensor indices, int num_weights, int padding_idx, bool scale_grad_by_freq)", .lower = lower_embedding},
    {0},
};
// clang-format on
