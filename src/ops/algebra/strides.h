// The sizes and strides that eager gives to results. They are part of its answer: `view` and
// `as_strided` can see them, and so can the caller.
#pragma once

#include "value/tensor.h"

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
// Those sizes, laid out like the operands, of which the earlier have more say.
Layout elementwise_layout(Builder *b, Tensor *const *operands, int count);

// A dense layout with the sizes of `like`. Fails if the format needs another rank.
Layout layout_in_format(const Layout *like, MemoryFormat format);
bool layout_has_format(const Layout *layout, MemoryFormat format);
// Channels-last if the strides look like it, and otherwise contiguous.
MemoryFormat suggested_format(const Layout *layout);

// With a new dimension of size 1.
Layout layout_with_dimension(const Layout *layout, int dim);
// Gives `target` strides that make it a view of `layout` with other sizes, if there are any.
bool restride(const Layout *layout, Layout *target);

// Row-major. Fails if the sizes are negative or too large.
Layout checked_layout(int rank, const int64_t *sizes);
const char *sizes_text(Builder *b, const Layout *layout);
