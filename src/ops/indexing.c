// Operators that pick elements by the values of another tensor. Each is a view whose positions are
// data. A bad index is reported by a check of its own, and is clamped so that the load is harmless.
#include "ops/table.h"

#include <inttypes.h>

typedef enum Negatives { REFUSE_NEGATIVE, WRAP_NEGATIVE } Negatives;

// What a gather reads: x with the layout `base`, moved along some of its dimensions by tensors.
typedef struct Gather {
    Tensor *x;
    Layout base; // has the result's sizes
    int count;
    Tensor *positions[MAX_SHIFTS];
    Shift shifts[MAX_SHIFTS];
} Gather;

static Tensor *checked_index(Builder *b, Tensor *index, int64_t size, Negatives negatives,
                             Status status) {
    if (index->dtype != TENON_INT64 && index->dtype != TENON_INT32)
        invalid("indices must be int64 or int32, but are %s", dtype_name(index->dtype));
    index = cast(b, index, TENON_INT64);
    Tensor *last = size_constant(b, index, size - 1);
    if (negatives == WRAP_NEGATIVE)
        index = where(b, with_constant(b, OP_LT, index, 0),
                      binary(b, OP_ADD, index, size_constant(b, index, size)), index);
    const char *message =
        arena_print(b->arena, "an index is out of range for a dimension of size %" PRId64, size);
    if (!size && count_of(index))
        fail(status, "%s", message);
    require_none(b,
                 binary(b, OP_OR, with_constant(b, OP_LT, index, 0), binary(b, OP_LT, last, index)),
                 status, message);
    return binary(b, OP_MIN, with_constant(b, OP_MAX, index, 0), last);
}

static void shift_by(Gather *gather, int dim, Tensor *positions) {
    if (gather->count + gather->x->view.shift_count == MAX_SHIFTS)
        unsupported("more than %d dimensions are indexed", MAX_SHIFTS);
    const Layout *layout = layout_of(gather->x);
    gather->shifts[gather->count] = (Shift){layout->sizes[dim], layout->strides[dim]};
    gather->positions[gather->count++] = positions;
}

static Tensor *run_gather(Builder *b, const Gather *gather) {
    Layout layout = checked_layout(gather->base.rank, gather->base.sizes);
    if (!layout_count(&layout))
        return copy_as(b, constant(b, gather->x, 0), &layout);
    Tensor *moved = tensor_view(b, gather->x, &gather->base, 0);
    for (int i = 0; i < gather->count; i++) {
        moved->shifts[moved->view.shift_count] = tensor_read(b, gather->positions[i], &layout);
        moved->view.shifts[moved->view.shift_count++] = gather->shifts[i];
    }
    return copy_as(b, moved, &layout);
}

// Replaces `count` dimensions of x from `dim` on by the dimensions of `indices`, which are checked
// and broadcast against each other.
static Tensor *take(Builder *b, Tensor *x, int dim, Tensor *const *indices, int count) {
    Layout picked = broadcast_sizes(b, indices, count);
    int trailing = rank_of(x) - dim - count;
    Gather gather = {.x = x, .base.rank = dim + picked.rank + trailing};
    if (gather.base.rank > MAX_RANK)
        unsupported("the result would have more than %d dimensions", MAX_RANK);
    for (int d = 0; d < gather.base.rank; d++) {
        bool is_picked = d >= dim && d < dim + picked.rank;
        int own = d < dim ? d : d - picked.rank + count;
        gather.base.sizes[d] = is_picked ? picked.sizes[d - dim] : sizes_of(x)[own];
        gather.base.strides[d] = is_picked ? 0 : layout_of(x)->strides[own];
    }
    for (int i = 0; i < count; i++) {
        Tensor *positions = indices[i];
        for (int d = 0; d < trailing; d++)
            positions = unsqueeze(b, positions, rank_of(positions));
        shift_by(&gather, dim + i, positions);
    }
    return run_gather(b, &gather);
}

static Tensor *at_least_1d(Builder *b, Tensor *x) {
    return rank_of(x) ? x : unsqueeze(b, x, 0);
}

// Which error a bad index gives depends on which of eager's loops meets it.
static Tensor *select_rows(Builder *b, Tensor *x, int dim, Tensor *index) {
    Status status =
        dim == 1 || (rank_of(x) > 1 && !count_of(x)) ? TENON_ERROR_INVALID : TENON_ERROR_INDEX;
    index = checked_index(b, index, sizes_of(x)[dim], REFUSE_NEGATIVE, status);
    return take(b, x, dim, &index, 1);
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

// Row-major but for gaps, counting dimensions of size 1 too.
static bool strides_descend(const Layout *layout) {
    int64_t inner = 1;
    for (int d = layout->rank - 1; d >= 0; d--) {
        if (layout->strides[d] < inner)
            return false;
        inner = layout->strides[d] * layout->sizes[d];
    }
    return true;
}

// x[:, rows, columns]: integer tensors on neighbouring dimensions.
static Tensor *lower_index(Builder *b, const Call *c) {
    Tensor *x = c->x[0];
    Values items = list_items(b, c->args[1].list);
    Tensor *indices[MAX_RANK];
    int first = 0;
    int count = 0;
    if (items.count > rank_of(x))
        fail(TENON_ERROR_INDEX, "%d indices are too many for %d dimensions", items.count,
             rank_of(x));
    for (int d = 0; d < items.count; d++) {
        if (items.items[d].kind == TENON_KIND_NONE)
            continue;
        first = count ? first : d;
        Tensor *index = items.items[d].tensor;
        if (items.items[d].kind != TENON_KIND_TENSOR || dtype_size(index->dtype) < 4 ||
            dtype_is_float(index->dtype) || d != first + count || !count_of(index) ||
            !count_of(x) || !layout_is_contiguous(layout_of(index)))
            unsupported("only contiguous integer indices on neighbouring dimensions are lowered");
        indices[count++] =
            checked_index(b, index, sizes_of(x)[d], WRAP_NEGATIVE, TENON_ERROR_INDEX);
    }
    // Eager lays the result out like the dimensions that it keeps.
    Tensor *kept = drop_dims(b, x, DIM_BIT(first + count) - DIM_BIT(first));
    if (!count || !strides_descend(layout_of(kept)))
        unsupported("the result might not be row-major");
    return take(b, x, first, indices, count);
}

// Element i is x's element i, but for its position along `dim`, which is index[i].
static Tensor *gather_along(Builder *b, Tensor *x, int dim, Tensor *index) {
    Gather gather = {.x = x, .base = *layout_of(x)};
    for (int d = 0; d < rank_of(x); d++)
        gather.base.sizes[d] = sizes_of(index)[d];
    gather.base.strides[dim] = 0;
    shift_by(&gather, dim, index);
    return run_gather(b, &gather);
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

// ---- Losses that pick a class ----

enum { REDUCTION_NONE, REDUCTION_MEAN, REDUCTION_SUM };

static int class_dim(Builder *b, const Call *c) {
    Tensor *x = c->x[0];
    int dim = rank_of(x) > 1;
    if (!rank_of(x) || !dtype_is_float(x->dtype) || c->x[1]->dtype != TENON_INT64 ||
        !layout_same_sizes(layout_of(c->x[1]), layout_of(drop_dims(b, x, DIM_BIT(dim)))) ||
        !count_of(x))
        unsupported("the target is not one int64 class for each row of a float input");
    Tensor *weight = c->x[2];
    if (weight &&
        (weight->dtype != x->dtype || rank_of(weight) != 1 || count_of(weight) != sizes_of(x)[dim]))
        invalid("the weight must have the input's dtype and an element for each class");
    return dim;
}

// `self, target, weight, reduction, ignore_index`. Gives the loss and the total weight.
static Value negative_likelihood(Builder *b, const Call *c, Tensor *log_probabilities, int dim) {
    Tensor *x = widen(b, log_probabilities);
    Tensor *ignored = binary(b, OP_EQ, c->x[1], c->x[4]);
    Tensor *target = where(b, ignored, constant(b, c->x[1], 0), c->x[1]);
    target = checked_index(b, target, sizes_of(x)[dim], REFUSE_NEGATIVE, TENON_ERROR_INDEX);
    Tensor *zero = constant(b, x, 0);
    Tensor *weight = c->x[2] ? take(b, widen(b, c->x[2]), 0, &target, 1) : constant(b, x, 1);
    Tensor *picked = drop_dims(b, gather_along(b, x, dim, unsqueeze(b, target, dim)), DIM_BIT(dim));
    Tensor *loss = where(b, ignored, zero, binary(b, OP_MUL, unary(b, OP_NEG, picked), weight));
    DimSet all = DIM_BIT(rank_of(loss)) - 1;
    int64_t reduction = int_argument(b, c, 3);
    Tensor *total = reduction == REDUCTION_NONE && all
                        ? zero
                        : reduce(b, OP_ADD, where(b, ignored, zero, weight), all, DROP_DIMS);
    if (reduction != REDUCTION_NONE)
        loss = reduce(b, OP_ADD, loss, all, DROP_DIMS);
    if (reduction == REDUCTION_MEAN)
        loss = binary(b, OP_DIV, loss, total);
    DType dtype = log_probabilities->dtype;
    Value both = tuple_of(b, 2, (Tensor *[]){finish(b, loss, dtype), finish(b, total, dtype)});
    return c->row->flags & MANY ? both : both.list->items.items[0];
}

static Value lower_nll_loss(Builder *b, const Call *c) {
    return negative_likelihood(b, c, c->x[0], class_dim(b, c));
}

static Value lower_nll_loss_of_rows(Builder *b, const Call *c) {
    if (rank_of(c->x[0]) > 2)
        invalid("the input must have 1 or 2 dimensions, but has %d", rank_of(c->x[0]));
    return lower_nll_loss(b, c);
}

static Value lower_nll_loss_of_images(Builder *b, const Call *c) {
    if (rank_of(c->x[0]) != 4)
        invalid("the input must have 4 dimensions, but has %d", rank_of(c->x[0]));
    return lower_nll_loss(b, c);
}

static Value lower_cross_entropy(Builder *b, const Call *c) {
    if (decide_truth(b, c->x[5]))
        unsupported("label smoothing is not lowered");
    int dim = class_dim(b, c);
    return negative_likelihood(b, c, softmax(b, c->x[0], dim, true), dim);
}

#define LOSS                                                                                       \
    "(Tensor self, Tensor target, Tensor? weight=None, int reduction=1, int ignore_index=-100"

// clang-format off
const Operator INDEXING_OPERATORS[] = {
    {"index_select(Tensor self, int dim, Tensor index)", .lower = lower_index_select},
    {"embedding(Tensor weight, Tensor indices, int padding_idx=-1, bool scale_grad_by_freq=False, bool sparse=False)", .lower = lower_embedding},
    {"index(Tensor self, list indices)", .lower = lower_index},
    {"gather(Tensor self, int dim, Tensor index, bool sparse_grad=False)", .lower = lower_gather},
    {"nll_loss_nd" LOSS ")", .lower_value = lower_nll_loss},
    {"nll_loss" LOSS ")", .lower_value = lower_nll_loss_of_rows},
    {"nll_loss_forward" LOSS ")", PLAIN, MANY, .lower_value = lower_nll_loss_of_rows},
    {"nll_loss2d" LOSS ")", .lower_value = lower_nll_loss_of_images},
    {"nll_loss2d_forward" LOSS ")", PLAIN, MANY, .lower_value = lower_nll_loss_of_images},
    {"cross_entropy_loss" LOSS ", float label_smoothing=0)", .lower_value = lower_cross_entropy},
    {0},
};
// clang-format on
