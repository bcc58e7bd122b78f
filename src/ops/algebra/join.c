// Joining and padding. Both become the `cat` primitive: padding joins borders to the tensor.
#include "ops/algebra/algebra.h"

static Tensor *join_parts(Builder *b, Tensor *const *pieces, int count, int dim, Layout layout) {
    Tensor **reals = NEW(b->arena, Tensor *, count);
    Tensor **imaginaries = NEW(b->arena, Tensor *, count);
    for (int i = 0; i < count; i++) {
        Complex z = parts_of(b, pieces[i]);
        reals[i] = z.real;
        imaginaries[i] = z.imaginary;
    }
    Tensor *real = join(b, reals, count, dim, layout);
    return from_parts(b, (Complex){real, join(b, imaginaries, count, dim, layout)}, &layout);
}

// The primitive joins the pieces as they will lie in the result's memory.
Tensor *join(Builder *b, Tensor *const *pieces, int count, int dim, Layout layout) {
    if (dtype_is_complex(pieces[0]->dtype))
        return join_parts(b, pieces, count, dim, layout);
    if (!layout_count(&layout))
        return zeros(b, pieces[0], layout);
    Prim *elements = NEW(b->arena, Prim, count);
    int64_t *sizes = NEW(b->arena, int64_t, count);
    int present = 0;
    for (int i = 0; i < count; i++) {
        if (!count_of(pieces[i]))
            continue;
        Layout part = layout;
        sizes[present] = part.sizes[dim] = sizes_of(pieces[i])[dim];
        elements[present++] = tensor_read(b, pieces[i], &part);
    }
    int64_t length = layout.strides[dim];
    int64_t rows = layout_count(&layout) / (layout.sizes[dim] * length);
    return tensor_create(b, prim_cat(&b->prims, elements, sizes, present, rows, length), &layout);
}

// Row-major.
static Layout joined_sizes(Tensor *const *pieces, int count, int dim) {
    int64_t size = 0;
    for (int i = 0; i < count; i++)
        size += sizes_of(pieces[i])[dim];
    return resized(pieces[0], dim, size);
}

Tensor *join_row_major(Builder *b, Tensor *const *pieces, int count, int dim) {
    return join(b, pieces, count, dim, joined_sizes(pieces, count, dim));
}

Tensor *join_in_order(Builder *b, Tensor *const *pieces, int count, int dim, const Tensor *like) {
    return join(b, pieces, count, dim, layout_in_order_of(like, joined_sizes(pieces, count, dim)));
}

Tensor *stack(Builder *b, Tensor **pieces, int count) {
    for (int i = 0; i < count; i++)
        pieces[i] = unsqueeze(b, pieces[i], 0);
    return join_row_major(b, pieces, count, 0);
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
        Tensor *pieces[] = {expand(b, value, resized(x, dim, max_int(before[dim], 0))), x,
                            expand(b, value, resized(x, dim, max_int(after[dim], 0)))};
        Layout whole = joined_sizes(pieces, 3, dim);
        x = join(b, pieces, 3, dim, layout_in_order(whole.rank, whole.sizes, order));
    }
    return x;
}
