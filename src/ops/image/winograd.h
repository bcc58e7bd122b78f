// A 3 x 3 convolution with fewer multiplications, for a stride, dilation and group count of 1.
#pragma once

#include "ops/algebra/algebra.h"

// The weight is [outputs, channels, height, width], and the sizes are the result's. Only a frozen
// weight suits, since it is transformed first.
bool winograd_suits(const Builder *b, const Tensor *weight, int64_t samples, int64_t height,
                    int64_t width);

// The image is padded already, to even sizes, and is all of its storage. The result is [samples,
// height, width, outputs]. It is a shortcut (prim.h): if a value is too large for it, the
// region is run again without it.
Tensor *winograd(Builder *b, Tensor *image, Tensor *weight);
