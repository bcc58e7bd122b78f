// Elements that are chosen by the values of other tensors. A selection is a view whose positions
// are data, so reading one is a gather and writing one is a scatter. A bad index fails a
// check of its own, and is clamped so that the access is harmless.
#pragma once

#include "ops/table/table.h"

// x with the layout `base`, moved along some of its dimensions by tensors that broadcast to that.
typedef struct Selection {
    Tensor *x;
    Layout base;
    Tensor *positions[MAX_RANK]; // for each dimension of x, checked; or NULL
} Selection;

typedef enum Negatives { REFUSE_NEGATIVE, WRAP_NEGATIVE } Negatives;

// As int64 in [0, size). The run fails with `status` if an index had to be moved there.
Tensor *checked_index(Builder *b, Tensor *index, int64_t size, Negatives negatives, Status status);
void require_index_dtype(const Tensor *index);
void require_int64(const Tensor *index, Status status);
// Fails unless the index has x's rank, and is no larger along any dimension but `dim`, or NONE.
void require_index_within(Builder *b, const Tensor *index, const Tensor *x, int dim);
Tensor *at_least_1d(Builder *b, Tensor *x);

// If the only index in x[items] is a mask, gives that and the first dimension that it covers, and
// checks its sizes. Otherwise NULL.
Tensor *only_mask(Builder *b, Tensor *x, Values items, int *place);

// The dimensions of `positions` take the place of x's dimension `dim`.
Selection select_slices(Builder *b, Tensor *x, int dim, Tensor *positions);
// Element i is x's element i, but for its position along `dim`, which is positions[i].
Selection select_along(Tensor *x, int dim, Tensor *positions);
// x[items], where each item is None, a mask or a tensor of integers. `layout` is what eager's
// result has.
Selection select_by_items(Builder *b, Tensor *x, Values items, Layout *layout);

// A copy with this dense layout.
Tensor *read_selection(Builder *b, Selection selection, Layout layout);
// `value` has x's dtype and broadcasts to the selection. It replaces each element, with OP_COPY, or
// is combined with it by `op`. Writes to one element happen in row-major order.
void write_selection(Builder *b, Selection selection, Tensor *value, Op op);

// Row-major copies of select_slices and select_along.
Tensor *take(Builder *b, Tensor *x, int dim, Tensor *positions);
Tensor *gather_along(Builder *b, Tensor *x, int dim, Tensor *positions);
// The reverse of `take` with a vector of positions: `size` slices along `dim`, each the sum of
// those of x that name it. x is not a 16-bit float.
Tensor *sum_slices_at(Builder *b, Tensor *x, int dim, Tensor *positions, int64_t size);
// The reverse of gather_along the last dimension: `size` sums, to which each value is added at its
// position. The positions broadcast to the values, which are not 16-bit floats. They are at most
// `size`, and a value whose position is `size` is left out.
Tensor *sum_at(Builder *b, Tensor *values, Tensor *positions, int64_t size);
