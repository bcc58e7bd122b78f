// Steps that keep their operand's order in memory, so that an image whose channels are computed
// last stays that way from one convolution to the next.
#include "ops/algebra/algebra.h"
#include "ops/tensor/selection.h"

Tensor *present_like(Builder *b, Tensor *result, const Tensor *input, const Layout *layout) {
    if (!is_reordered_image(b, input))
        return copy_as(b, result, layout);
    Layout working = channels_last(layout);
    return tensor_reorder(b, copy_as(b, result, &working), layout);
}

static Layout layout_in_order_of(const Tensor *x, const int64_t *sizes) {
    int order[MAX_RANK];
    layout_memory_order(layout_of(x), order);
    return layout_in_order(rank_of(x), checked_layout(rank_of(x), sizes).sizes, order);
}

Tensor *reduce_in_order(Builder *b, Op op, Tensor *x, DimSet dims) {
    int order[MAX_RANK];
    int inverse[MAX_RANK];
    DimSet moved = 0;
    layout_memory_order(layout_of(x), order);
    for (int i = 0; i < rank_of(x); i++) {
        inverse[order[i]] = i;
        moved |= dims & DIM_BIT(order[i]) ? DIM_BIT(i) : 0;
    }
    return permute(b, reduce(b, op, permute(b, x, order), moved, KEEP_DIMS), inverse);
}

Tensor *join_in_order(Builder *b, Tensor *const *pieces, int count, int dim, const Tensor *like) {
    Layout whole = *layout_of(like);
    whole.sizes[dim] = 0;
    for (int i = 0; i < count; i++)
        whole.sizes[dim] += sizes_of(pieces[i])[dim];
    whole = layout_in_order_of(like, whole.sizes);
    return join(b, pieces, count, dim, &whole);
}

Tensor *pick(Builder *b, Tensor *x, int dim, Tensor *positions) {
    Selection slices = select_slices(b, x, dim, flatten(b, positions));
    Layout layout = layout_in_order_of(x, slices.base.sizes);
    return read_selection(b, &slices, &layout);
}

Tensor *repeat_each(Builder *b, Tensor *x, int dim, int64_t times) {
    int order[MAX_RANK];
    layout_memory_order(layout_of(x), order);
    Layout result = *layout_of(x);
    if (__builtin_mul_overflow(result.sizes[dim], times, &result.sizes[dim]))
        invalid("the result would have more than 2^48 elements");
    result = layout_in_order_of(x, result.sizes);
    int place = 0;
    while (order[place] != dim)
        place++;
    Tensor *single = unsqueeze(b, permute(b, x, order), place + 1);
    Layout repeated = *layout_of(single);
    repeated.sizes[place + 1] = times;
    return tensor_view(b, finish(b, expand(b, single, &repeated), x->dtype), &result, 0);
}

// Only primitives may have negative strides, so the view is copied at once.
Tensor *flip(Builder *b, Tensor *x, DimSet dims) {
    Tensor *flipped = tensor_view(b, x, layout_of(x), 0);
    Layout *layout = &flipped->view.layout;
    for (int d = 0; d < layout->rank; d++) {
        if (dims & DIM_BIT(d)) {
            flipped->view.offset += (layout->sizes[d] - 1) * layout->strides[d];
            layout->strides[d] = -layout->strides[d];
        }
    }
    Layout result = layout_in_format(layout_of(x), FORMAT_PRESERVE);
    return copy_as(b, flipped, &result);
}
