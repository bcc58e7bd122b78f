// PyTorch's quantised tensors, or qtensors, as TorchScript files have them. One is no new kind of
// value, but the tuple
//
//     (QTENSOR_MARK, codes, scale, zero point)
//
// whose elements mean (code - zero point) * scale. So it passes through branches, lists, the state
// and the ends of regions like any tuple. An operator never sees it unless it has a rule for it
// (qtensor_rules.c), and it never reaches the host or the caller.
//
// The objects in which PyTorch packs a layer's weights are tuples too, which the loader makes:
//
//     linear       (weight, bias)
//     convolution  (weight, bias, stride, padding, dilation, transposed, output padding, groups)
//     embedding    (weight, bits)
//     cell         (linear for the input, linear for the hidden state, reduce_range)
//
// Each weight is a qtensor, except that a linear layer's may be float32 that stands for float16. In
// an embedding of four bits, each of the weight's bytes is two codes.
//
// A file's code can build any tuple, so lowerings check these as they read them.
#pragma once

#include "base/datum/datum.h"

#define QTENSOR_MARK "quantised tensor"

enum { QTENSOR_CODES = 1, QTENSOR_SCALE, QTENSOR_ZERO, QTENSOR_ITEMS };
enum { PACKED_WEIGHT, PACKED_BIAS, LINEAR_ITEMS };
enum {
    PACKED_STRIDE = LINEAR_ITEMS,
    PACKED_PADDING,
    PACKED_DILATION,
    PACKED_TRANSPOSED,
    PACKED_OUTPUT_PADDING,
    PACKED_GROUPS,
    CONVOLUTION_ITEMS
};
enum { PACKED_BITS = 1, EMBEDDING_ITEMS };
enum { CELL_INPUT, CELL_HIDDEN, CELL_REDUCES_RANGE, CELL_ITEMS };

bool datum_is_qtensor(const Datum *datum);
