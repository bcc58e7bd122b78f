// The sizes and strides that eager gives to results. They are part of its answer: `view` and
// `as_strided` can see them, and so can the caller.
#pragma once

#include "value/tensor.h"

// Bit d stands for dimension d.
typedef uint32_t DimSet;

#define DIM_BIT(dim) ((DimSet)1 << (dim))

static inline DimSet all_dims(const Tensor *x) {
    return DIM_BIT(rank_of(x)) - 1;
}

// Numbered as in PyTorch.
typedef enum MemoryFormat {
    FORMAT_CONTIGUOUS,
    FORMAT_PRESERVE,
    FORMAT_CHANNELS_LAST,
    FORMAT_CHANNELS_LAST_3D
} MemoryFormat;

// Row-major, with the sizes to which the operands broadcast. Fails if they do not. NULLs are
// skipped.
Layout broadcast_sizes(Builder *b, Tensor *const *operands, int count);
// The same, but it fails with this status, and with `preface` before the message.
Layout broadcast_or_fail(Builder *b, Tensor *const *operands, int count, Status status,
                         const char *preface);
// Whether x broadcasts to the sizes of `target`. Fails if the two do not broadcast at all.
bool broadcasts_to(Builder *b, Tensor *x, Tensor *target);
// The sizes to which the operands broadcast, with the dimensions in the order that they have in the
// operands' memory. Where the operands disagree, the earlier one wins.
Layout elementwise_layout(Builder *b, Tensor *const *operands, int count);

// A dense layout with the sizes of `like`. Fails if the format needs another rank.
Layout layout_in_format(const Layout *like, MemoryFormat format);
// Dense, with x's sizes and the order that its dimensions have in memory.
Layout layout_like(const Tensor *x);
// Dense, with other sizes, and with the dimensions in the order of x's strides.
Layout layout_in_order_of(const Tensor *x, Layout sizes);
// Dense and row-major, except that `dim` is innermost.
Layout layout_with_innermost(const Layout *sizes, int dim);
// The same for dimension 1, whatever the rank.
Layout channels_last(const Layout *sizes);
bool layout_has_format(const Layout *layout, MemoryFormat format);
// Channels-last if the strides look like it, and otherwise contiguous.
MemoryFormat suggested_format(const Layout *layout);

// Appends a last dimension.
void add_dimension(Layout *layout, int64_t size, int64_t stride);
Layout layout_without(const Layout *layout, DimSet dims);
// With a new dimension of size 1.
Layout layout_with_dimension(const Layout *layout, int dim);
// Gives `target` strides that make it a view of `layout` with other sizes, if there are any.
bool restride(const Layout *layout, Layout *target);

// Row-major. Fails if the sizes are negative or too large.
Layout checked_layout(int rank, const int64_t *sizes);
// The same for the sizes of x, with one of them changed.
Layout resized(const Tensor *x, int dim, int64_t size);

// Row-major, with the sizes of x, but 1 along `dims`.
Layout reduced_sizes(const Tensor *x, DimSet dims);

// "[4, 3]", for messages.
const char *ints_text(Builder *b, const int64_t *ints, int count);
const char *sizes_text(Builder *b, const Layout *layout);
const char *shape_text(Builder *b, const Tensor *x);
