// What pooling shares with its backward pass.
#pragma once

#include "ops/table/table.h"

enum { MAX_POOLED = 3 };

// The windows along one dimension.
typedef struct Windows {
    int64_t input;
    int64_t count;
    int64_t length; // of the longest
    int64_t stride;
    int64_t padding;
    int64_t dilation;
    bool is_uneven; // window i is [floor(i * input / count), ceil((i + 1) * input / count))
} Windows;

typedef struct Pool {
    int rank; // how many dimensions are pooled: the last ones
    Windows along[MAX_POOLED];
} Pool;

// These read the windows from a call's arguments, and check them against `self`.
Pool sliding_pool(Builder *b, const Call *c);
Pool averaging_pool(Builder *b, const Call *c);
// `output` has the sizes of the result's pooled dimensions.
Pool adaptive_pool(Builder *b, const Call *c, Layout output);

// x [..., height, width] as [..., windows down, windows across, window's height, window's width].
Tensor *windows_of(Builder *b, Tensor *x, const Pool *pool, Tensor *fill);
// Combines each window of that.
Tensor *combine_windows(Builder *b, Op op, Tensor *windows, const Pool *pool);
// Where in its plane each maximum is, in row-major order.
Tensor *positions_of_maxima(Builder *b, Tensor *maxima, Tensor *windows, const Pool *pool);
// What an average divides each window's sum by: its number of elements, or `divisor_override`.
Tensor *window_divisors(Builder *b, const Call *c, const Pool *pool, DType dtype);
// A copy with the layout that eager chooses for the input `self`.
Tensor *present_pooled(Builder *b, const Call *c, Tensor *result);
