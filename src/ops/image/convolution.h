// What plain convolutions, transposed ones and their gradients share.
#pragma once

#include "ops/table/table.h"

enum { MAX_SPATIAL = 3 };

// What happens along one spatial dimension.
typedef struct Sweep {
    int64_t stride;
    int64_t dilation;
    int64_t before; // padding
    int64_t after;
    int64_t extra; // output padding
    int64_t outputs;
} Sweep;

// convolve_by_best_route changes the weight to a view of [groups, outputs, taps..., channels],
// which is its second form.
typedef struct Convolution {
    int dims;
    Tensor *image;  // [samples, channels, ...]
    Tensor *weight; // as the operator has it, or in its second form
    Tensor *bias;
    bool is_transposed;
    int64_t groups;
    Sweep sweeps[MAX_SPATIAL];
    Summing summing; // if it has several taps
} Convolution;

static inline int64_t taps_of(const Convolution *v, int d) {
    return sizes_of(v->weight)[2 + d];
}

// ---- convolution.c ----

// The operator's checked arguments. The image always has a dimension for its samples.
Convolution read_convolution(Builder *b, const Call *c, int dims, bool is_transposed);
// Whether eager lays the result out so.
bool result_has_channels_last(Builder *b, const Convolution *v);
// The image with its padding, widened, and with the channels last in memory.
Tensor *padded_image(Builder *b, const Convolution *v);
// Of an image that is padded already: [samples, outputs..., groups, taps..., channels].
Tensor *convolution_windows(Builder *b, const Convolution *v);

// These three give [samples, outputs..., channels], not rounded. The first takes what
// read_convolution gives. The second takes a padded image, and weights in their second form.
Tensor *convolve_by_best_route(Builder *b, Convolution *v);
Tensor *convolve(Builder *b, const Convolution *v);
// transposed.c. The weights are in their second form.
Tensor *convolve_transposed(Builder *b, Convolution *v);

// Moves the last dimension to second place, as eager has it, and rounds.
Tensor *present_convolved(Builder *b, Tensor *y, DType dtype, bool has_channels_last);
