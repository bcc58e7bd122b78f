// Tensors as the tracer sees them. A tensor is a view of a storage, with eager's sizes and strides,
// even if the storage is fused away and never exists. A storage's elements are one primitive, its
// version. Primitives never change, so a write gives the storage a new version, which every view of
// it then sees.
#pragma once

#include "value/builder.h"

typedef struct Storage {
    int64_t count; // of real numbers, if the tensors are complex (complex.h)
    Prim version;
    int source;   // whose memory it is, or NONE if the trace computes it
    int live_out; // see trace/live_outs.h
    Device device;
    const char *name; // of the weight or the input whose memory it is, for messages; or NULL
} Storage;

typedef struct Tensor {
    Storage *storage;
    DType dtype;
    View view;
    Prim shifts[MAX_SHIFTS]; // the run-time position for each of the view's shifts
    bool is_number;          // it is an int, a float or a bool, and not a tensor with no dimensions
    int source;              // if it is that source itself, and not a view of it; or NONE
    int live_out;            // see trace/live_outs.h
} Tensor;

static inline const Layout *layout_of(const Tensor *x) {
    return &x->view.layout;
}

static inline Device device_of(const Tensor *x) {
    return x->storage->device;
}

static inline int rank_of(const Tensor *x) {
    return x->view.layout.rank;
}

static inline const int64_t *sizes_of(const Tensor *x) {
    return x->view.layout.sizes;
}

// The last dimension is 1 from the end.
static inline int64_t size_from_end(const Tensor *x, int back) {
    return sizes_of(x)[rank_of(x) - back];
}

static inline bool same_sizes(const Tensor *x, const Tensor *y) {
    return layout_same_sizes(&x->view.layout, &y->view.layout);
}

static inline Layout row_major_like(const Tensor *x) {
    return layout_row_major(x->view.layout.rank, x->view.layout.sizes);
}

static inline int64_t count_of(const Tensor *x) {
    return layout_count(&x->view.layout);
}

// A tensor with a storage of its own, on the device of the operator being traced. `layout` is
// dense, and `elements` are in its memory's order.
Tensor *tensor_create(Builder *b, Prim elements, const Layout *layout);
Tensor *tensor_of_source(Builder *b, int source, bool is_constant);
Tensor *tensor_number(Builder *b, Prim uniform);
// Another view of x's storage, starting `offset` elements after x.
Tensor *tensor_view(Builder *b, const Tensor *x, const Layout *layout, int64_t offset);

// Gives up unless x is on the operator's device, the only one whose elements can be read or
// written. Eager accepts some mixtures, such as indices on the CPU, so the host may still try.
void require_own_device(Builder *b, const Tensor *x);
// x's elements, broadcast to the sizes of `like`, in the order of its memory. It is not complex.
Prim tensor_read(Builder *b, const Tensor *x, const Layout *like);
// False if its strides show that no two elements share a place in memory.
bool tensor_may_overlap_itself(const Tensor *x);
// `value` has x's dtype, and broadcasts to its sizes.
void tensor_write(Builder *b, Tensor *x, const Tensor *value);
// The same for an x that may name an element many times: it has dimensions whose stride is zero,
// and along which only its shifts move. Writes are in row-major order, and combine by `op` as in
// an Update (prim.h).
void tensor_scatter(Builder *b, Tensor *x, const Tensor *value, Op op);
// A tensor with x's values and this dense layout, whose elements are still computed in the order of
// x's memory: see prim_reorder.
Tensor *tensor_reorder(Builder *b, const Tensor *x, const Layout *layout);
// Where the memory of a source starts, as a run-time int. The source is not a constant.
Tensor *storage_address(Builder *b, const Storage *storage);
// The only element, as a number. If that has yet to be computed, the region ends first.
Tensor *tensor_item(Builder *b, const Tensor *x);

// A copy on the operator's device of a CPU tensor that has one element, which a kernel gets as a
// scalar.
Tensor *tensor_as_scalar(Builder *b, const Tensor *x);

// x's layout with strides of zero where it broadcasts to `sizes`. It must be able to.
Layout broadcast_layout(const Layout *layout, int rank, const int64_t *sizes);
