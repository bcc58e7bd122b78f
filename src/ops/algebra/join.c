// Joining and padding, and the layout in which images are computed.
#include "ops/algebra/algebra.h"

// The primitive joins the pieces as they will lie in the result's memory.
Tensor *join(Builder *b, Tensor *const *pieces, int count, int dim, const Layout *layout) {
    if (!layout_count(layout))
        return copy_as(b, constant(b, pieces[0], 0), layout);
    Prim *elements = NEW(b->arena, Prim, count);
    int64_t *sizes = NEW(b->arena, int64_t, count);
    int present = 0;
    for (int i = 0; i < count; i++) {
        if (!count_of(pieces[i]))
            continue;
        Layout part = *layout;
        sizes[present] = part.sizes[dim] = sizes_of(pieces[i])[dim];
        elements[present++] = tensor_read(b, pieces[i], &part);
    }
    int64_t length = layout->strides[dim];
    int64_t rows = layout_count(layout) / (layout->sizes[dim] * length);
    return tensor_create(b, prim_cat(&b->prims, elements, sizes, present, rows, length), layout);
}

Tensor *join_row_major(Builder *b, Tensor *const *pieces, int count, int dim) {
    Layout layout = *layout_of(pieces[0]);
    for (int i = 1; i < count; i++)
        layout.sizes[dim] += sizes_of(pieces[i])[dim];
    layout = checked_layout(layout.rank, layout.sizes);
    return join(b, pieces, count, dim, &layout);
}

static Layout resized(const Tensor *x, int dim, int64_t size, const int *order) {
    Layout layout = *layout_of(x);
    layout.sizes[dim] = size;
    return layout_in_order(layout.rank, checked_layout(layout.rank, layout.sizes).sizes, order);
}

// Inner dimensions go first, so that each cat is one whole piece of the next.
Tensor *pad(Builder *b, Tensor *x, const int64_t *before, const int64_t *after, Tensor *value) {
    int order[MAX_RANK];
    layout_memory_order(layout_of(x), order);
    for (int d = 0; d < rank_of(x); d++) {
        int64_t start = max_int(-before[d], 0);
        x = narrow(b, x, d, start, sizes_of(x)[d] - start + min_int(after[d], 0));
    }
    for (int i = rank_of(x) - 1; i >= 0; i--) {
        int dim = order[i];
        Layout first = resized(x, dim, max_int(before[dim], 0), order);
        Layout last = resized(x, dim, max_int(after[dim], 0), order);
        Layout whole =
            resized(x, dim, first.sizes[dim] + sizes_of(x)[dim] + last.sizes[dim], order);
        x = join(b, (Tensor *[]){expand(b, value, &first), x, expand(b, value, &last)}, 3, dim,
                 &whole);
    }
    return x;
}

Layout channels_last(const Layout *sizes) {
    int order[MAX_RANK];
    for (int d = 0; d < sizes->rank; d++)
        order[d] = d == 0 ? 0 : d == sizes->rank - 1 ? 1 : d + 1;
    return layout_in_order(sizes->rank, sizes->sizes, order);
}

// The reordering's last dimension is the pixels, and x's channels must step over just those.
bool is_reordered_image(const Builder *b, const Tensor *x) {
    const PrimNode *version = prim_node(&b->prims, x->storage->version);
    if (rank_of(x) < 3 || !version->is_reordering)
        return false;
    const Layout *permutation = &version->view->layout;
    return layout_of(x)->strides[1] == permutation->sizes[permutation->rank - 1];
}

Tensor *as_computed(Builder *b, Tensor *x) {
    if (!is_reordered_image(b, x))
        return x;
    Layout layout = channels_last(layout_of(x));
    return copy_as(b, x, &layout);
}
