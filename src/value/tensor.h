// A traced tensor is a view of a version of a storage. Its layout is eager's, though its storage
// may never exist. A write gives the storage a new version, which every view of it then sees;
// primitives themselves never change.
#pragma once

#include "value/builder.h"

typedef struct Storage {
    int64_t count;
    Prim version;
    int source;   // whose memory it is, or NONE if the trace computes it
    int live_out; // see trace/live_outs.h
    Device device;
} Storage;

typedef struct Tensor {
    Storage *storage;
    DType dtype;
    View view;
    Prim shifts[MAX_SHIFTS];
    bool is_number; // an int, float or bool: no dimensions, and the least say in promotion
    int source;     // if it is that very tensor, or NONE
    int live_out;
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

static inline int64_t count_of(const Tensor *x) {
    return layout_count(&x->view.layout);
}

// A tensor with a storage of its own, on the device of the operator being traced. That is the only
// one whose elements can be read or written. `layout` is dense, and `elements` are in its memory's
// order.
Tensor *tensor_create(Builder *b, Prim elements, const Layout *layout);
Tensor *tensor_of_source(Builder *b, int source, bool is_frozen);
Tensor *tensor_number(Builder *b, Prim uniform);
// Another view of x's storage, starting `offset` elements after x.
Tensor *tensor_view(Builder *b, const Tensor *x, const Layout *layout, int64_t offset);

// Gives up unless x is there. Eager accepts some mixtures, such as indices on the CPU, so the host
// has the last word.
void require_own_device(Builder *b, const Tensor *x);
// x's elements, broadcast to the sizes of `like`, in the order of its memory.
Prim tensor_read(Builder *b, const Tensor *x, const Layout *like);
// False if its strides show that no two elements are one.
bool tensor_may_overlap_itself(const Tensor *x);
// `value` has x's dtype, and broadcasts to its sizes.
void tensor_write(Builder *b, Tensor *x, const Tensor *value);
// The same for an x whose elements may repeat: along the dimensions whose stride is zero, where its
// shifts alone place them. Writes are in row-major order, and combine by `op` as in prim_scatter.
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
