// Operations that keep their operand's order in memory, so that an image whose channels are
// computed last stays that way from one convolution to the next.
#include "ops/algebra/algebra.h"
#include "ops/tensor/selection.h"

// A reordering from channels-last has the pixels as its last dimension. x is the image itself, and
// not some other view of it, only if its channels are that many elements apart.
bool is_reordered_image(const Builder *b, const Tensor *x) {
    const PrimNode *version = prim_node(&b->prims, x->storage->version);
    if (rank_of(x) < 3 || !version->is_reordering)
        return false;
    const Layout *permutation = &version->view->layout;
    return layout_of(x)->strides[1] == permutation->sizes[permutation->rank - 1];
}

Tensor *as_computed(Builder *b, Tensor *x) {
    return is_reordered_image(b, x) ? copy_as(b, x, channels_last(layout_of(x))) : x;
}

Tensor *present_like(Builder *b, Tensor *result, const Tensor *input, Layout layout) {
    if (!is_reordered_image(b, input))
        return copy_as(b, result, layout);
    return tensor_reorder(b, copy_as(b, result, channels_last(&layout)), &layout);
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

Tensor *pick(Builder *b, Tensor *x, int dim, Tensor *positions) {
    Selection slices = select_slices(b, x, dim, flatten(b, positions));
    return read_selection(b, slices, layout_in_order_of(x, slices.base));
}

Tensor *repeat_each(Builder *b, Tensor *x, int dim, int64_t times) {
    int order[MAX_RANK];
    layout_memory_order(layout_of(x), order);
    Layout result = *layout_of(x);
    if (__builtin_mul_overflow(result.sizes[dim], times, &result.sizes[dim]))
        invalid("the result would have more than 2^48 elements");
    result = layout_in_order_of(x, result);
    int place = 0;
    while (order[place] != dim)
        place++;
    Tensor *repeated = insert_dim(b, permute(b, x, order), place + 1, times);
    return tensor_view(b, finish(b, repeated, x->dtype), &result, 0);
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
    return copy_as(b, flipped, layout_like(x));
}
