// Goes between a complex tensor and the real numbers in its storage.
#include "value/complex.h"

// The same elements of the storage, counted in halves.
static Tensor *in_real_units(Builder *b, const Tensor *x) {
    Tensor *real = tensor_view(b, x, layout_of(x), x->view.offset);
    real->dtype = dtype_part(x->dtype);
    for (int d = 0; d < rank_of(x); d++)
        real->view.layout.strides[d] *= 2;
    for (int i = 0; i < x->view.shift_count; i++)
        real->view.shifts[i].stride *= 2;
    return real;
}

Tensor *as_real(Builder *b, const Tensor *x) {
    if (rank_of(x) == MAX_RANK)
        unsupported("a complex tensor has more than %d dimensions", MAX_RANK - 1);
    Tensor *pairs = in_real_units(b, x);
    Layout *layout = &pairs->view.layout;
    layout->sizes[layout->rank] = 2;
    layout->strides[layout->rank++] = 1;
    return pairs;
}

Tensor *as_complex(Builder *b, const Tensor *pairs) {
    Tensor *x = tensor_view(b, pairs, layout_of(pairs), 0);
    x->dtype = dtype_with_parts(pairs->dtype);
    x->view.layout.rank--;
    x->view.offset /= 2;
    for (int d = 0; d < rank_of(x); d++)
        x->view.layout.strides[d] /= 2;
    for (int i = 0; i < x->view.shift_count; i++)
        x->view.shifts[i].stride /= 2;
    return x;
}

Complex parts_of(Builder *b, const Tensor *x) {
    Tensor *real = in_real_units(b, x);
    Tensor *imaginary = tensor_view(b, real, layout_of(real), 1);
    if (!x->is_number)
        return (Complex){real, imaginary};
    return (Complex){tensor_number(b, tensor_read(b, real, layout_of(x))),
                     tensor_number(b, tensor_read(b, imaginary, layout_of(x)))};
}

Tensor *from_parts(Builder *b, Complex z, const Layout *layout) {
    Prim pieces[] = {tensor_read(b, z.real, layout), tensor_read(b, z.imaginary, layout)};
    int64_t count = layout_count(layout);
    bool is_uniform = pieces[0] == pieces[1] && prim_is_uniform(&b->prims, pieces[0]);
    Prim pairs = is_uniform || !count ? pieces[0]
                                      : prim_cat(&b->prims, pieces, (int64_t[]){1, 1}, 2, count, 1);
    Tensor *x = tensor_create(b, pairs, layout);
    x->dtype = dtype_with_parts(x->dtype);
    x->storage->count *= 2;
    x->is_number = z.real->is_number && z.imaginary->is_number && !layout->rank;
    return x;
}

Tensor *copy_of_complex(Builder *b, const Tensor *x, const Layout *layout) {
    Tensor *copy = from_parts(b, parts_of(b, x), layout);
    copy->is_number = false;
    return copy;
}
