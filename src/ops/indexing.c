// Operators that read the elements that the values of another tensor pick.
#include "ops/selection.h"

// Which error a bad index gives depends on which of eager's loops meets it.
static Tensor *select_rows(Builder *b, Tensor *x, int dim, Tensor *index) {
    Status status =
        dim == 1 || (rank_of(x) > 1 && !count_of(x)) ? TENON_ERROR_INVALID : TENON_ERROR_INDEX;
    return take(b, x, dim, checked_index(b, index, sizes_of(x)[dim], REFUSE_NEGATIVE, status));
}

static Tensor *lower_index_select(Builder *b, const Call *c) {
    Tensor *x = at_least_1d(b, c->x[0]);
    int dim = dim_argument(b, c, 1, rank_of(x));
    if (rank_of(c->x[2]) > 1)
        fail(TENON_ERROR_INDEX, "the index must be a vector");
    if (!rank_of(c->x[0]) && count_of(c->x[2]) != 1)
        invalid("a tensor with no dimensions takes exactly one index");
    Tensor *result = select_rows(b, x, dim, at_least_1d(b, c->x[2]));
    return rank_of(c->x[0]) ? result : drop_dims(b, result, DIM_BIT(0));
}

static Tensor *lower_embedding(Builder *b, const Call *c) {
    Tensor *table = c->x[0];
    if (rank_of(table) != 2)
        invalid("the weight must have 2 dimensions, but has %d", rank_of(table));
    return select_rows(b, table, 0, c->x[1]);
}

static Tensor *lower_index(Builder *b, const Call *c) {
    Layout layout;
    Selection selection = select_by_items(b, c->x[0], list_items(b, c->args[1].list), &layout);
    return read_selection(b, &selection, &layout);
}

static Tensor *lower_gather(Builder *b, const Call *c) {
    Tensor *x = at_least_1d(b, c->x[0]);
    Tensor *index = at_least_1d(b, c->x[2]);
    int dim = dim_argument(b, c, 1, rank_of(x));
    if (!count_of(index))
        return finish(b, index, x->dtype);
    bool fits = rank_of(index) == rank_of(x);
    for (int d = 0; fits && d < rank_of(x); d++)
        fits = d == dim || sizes_of(index)[d] <= sizes_of(x)[d];
    if (!fits)
        invalid("an index of sizes %s does not fit sizes %s apart from dimension %d",
                sizes_text(b, layout_of(index)), sizes_text(b, layout_of(x)), dim);
    index = checked_index(b, index, sizes_of(x)[dim], REFUSE_NEGATIVE, TENON_ERROR_INVALID);
    return reshape(b, gather_along(b, x, dim, index), layout_of(c->x[2]));
}

// clang-format off
const Operator INDEXING_OPERATORS[] = {
    {"index_select(Tensor self, int dim, Tensor index)", .lower = lower_index_select},
    {"embedding(Tensor weight, Tensor indices, int padding_idx=-1, bool scale_grad_by_freq=False, bool sparse=False)", .lower = lower_embedding},
    {"index|_unsafe_index(Tensor self, list indices)", .lower = lower_index},
    {"gather(Tensor self, int dim, Tensor index, bool sparse_grad=False)", .lower = lower_gather},
    {0},
};
// clang-format on
