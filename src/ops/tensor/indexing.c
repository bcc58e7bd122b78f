// Operators that read the elements that the values of another tensor pick.
#include "ops/builtin/builtin.h"
#include "ops/tensor/selection.h"

// Which error a bad index gives depends on which of eager's loops meets it.
static Tensor *select_rows(Builder *b, Tensor *x, int dim, Tensor *index) {
    Status status =
        dim == 1 || (rank_of(x) > 1 && !count_of(x)) ? TENON_ERROR_INVALID : TENON_ERROR_INDEX;
    return take(b, x, dim, checked_index(b, index, sizes_of(x)[dim], REFUSE_NEGATIVE, status));
}

static Tensor *lower_index_select(Builder *b, const Call *c) {
    Tensor *input = operand(c, "self");
    Tensor *index = operand(c, "index");
    Tensor *x = at_least_1d(b, input);
    int dim = dim_argument(b, c, "dim", rank_of(x));
    if (rank_of(index) > 1)
        fail(TENON_ERROR_INDEX, "the index must be a vector");
    if (!rank_of(input) && count_of(index) != 1)
        invalid("a tensor with no dimensions takes exactly one index");
    Tensor *result = select_rows(b, x, dim, at_least_1d(b, index));
    return rank_of(input) ? result : drop_dims(b, result, DIM_BIT(0));
}

static Tensor *lower_embedding(Builder *b, Tensor *table, Tensor *indices) {
    if (rank_of(table) != 2)
        invalid("the weight must have 2 dimensions, but has %d", rank_of(table));
    return select_rows(b, table, 0, indices);
}

static Tensor *lower_index(Builder *b, const Call *c) {
    Tensor *masked = index_by_one_mask(b, c);
    if (masked)
        return masked;
    Layout layout;
    Selection selection =
        select_by_items(b, operand(c, "self"), items_argument(b, c, "indices"), &layout);
    return read_selection(b, selection, layout);
}

static Tensor *gather(Builder *b, Tensor *x, int dim, Tensor *index) {
    if (!count_of(index))
        return finish(b, index, x->dtype);
    x = at_least_1d(b, x);
    Tensor *positions = at_least_1d(b, index);
    require_index_within(b, positions, x, dim);
    positions = checked_index(b, positions, sizes_of(x)[dim], REFUSE_NEGATIVE, TENON_ERROR_INVALID);
    return reshape(b, gather_along(b, x, dim, positions), *layout_of(index));
}

static Tensor *lower_gather(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    return gather(b, x, dim_argument(b, c, "dim", rank_of(x)), operand(c, "index"));
}

static Tensor *lower_take(Builder *b, Tensor *x, Tensor *index) {
    require_int64(index, TENON_ERROR_INVALID);
    index = checked_index(b, index, count_of(x), WRAP_NEGATIVE, TENON_ERROR_INDEX);
    return take(b, flatten(b, x), 0, index);
}

// Along a dimension, eager takes every index modulo its size.
static Tensor *lower_take_along_dim(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Tensor *index = operand(c, "indices");
    if (!is_given(c, "dim")) {
        Layout flat = {1, {count_of(x)}, {1}};
        Layout flat_index = {1, {count_of(index)}, {1}};
        if (!restride(layout_of(x), &flat) || !restride(layout_of(index), &flat_index))
            invalid("without a dimension, the input and the indices must be viewable as vectors");
        return gather(b, flatten(b, x), 0, flatten(b, index));
    }
    require_int64(index, TENON_ERROR_INVALID);
    if (rank_of(x) != rank_of(index))
        invalid("the input has %d dimensions, but the indices have %d", rank_of(x), rank_of(index));
    int dim = dim_argument(b, c, "dim", rank_of(x));
    if (!rank_of(x) || !sizes_of(x)[dim])
        unsupported("there is no dimension to take from, or it is empty");
    Layout sizes = broadcast_sizes(b, (Tensor *[]){narrow(b, x, dim, 0, 1), index}, 2);
    int64_t size = sizes_of(x)[dim];
    index = expand(b, wrap_negative(b, with_size(b, OP_REM, index, size), size), sizes);
    sizes.sizes[dim] = size;
    return gather_along(b, expand(b, x, sizes), dim, index);
}

static Tensor *lower_one_hot(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    require_int64(x, TENON_ERROR_INVALID);
    int64_t classes = int_argument(b, c, "num_classes");
    if (classes == -1 && count_of(x)) {
        Tensor *greatest = reduce(b, OP_MAX, x, all_dims(x), DROP_DIMS);
        classes = min_int(decide_int(b, read_number(b, greatest, TENON_INT64)), MAX_ELEMENTS) + 1;
    }
    if (classes < 1)
        invalid("there must be at least one class, and none may be negative");
    x = unsqueeze(b, checked_index(b, x, classes, REFUSE_NEGATIVE, TENON_ERROR_INVALID),
                  rank_of(x));
    return finish(b, binary(b, OP_EQ, x, iota(b, classes, 0, 1)), TENON_INT64);
}

// clang-format off
const Operator INDEXING_OPERATORS[] = {
    {"index_select(Tensor self, int dim, Tensor index)", .lower = lower_index_select},
    {"embedding(Tensor weight, Tensor indices, int padding_idx=-1, bool scale_grad_by_freq=False, bool sparse=False)", .binary = lower_embedding},
    {"index|_unsafe_index(Tensor self, list indices)", .lower = lower_index},
    {"gather(Tensor self, int dim, Tensor index, bool sparse_grad=False)", .lower = lower_gather},
    {"take(Tensor self, Tensor index)", .binary = lower_take},
    {"take_along_dim(Tensor self, Tensor indices, int? dim=None)", .lower = lower_take_along_dim},
    {"one_hot(Tensor self, int num_classes=-1)", .lower = lower_one_hot},
    {0},
};
// clang-format on
