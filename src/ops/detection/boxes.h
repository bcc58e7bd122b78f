// What the operators on boxes share. They are plain C, since the number of boxes changes with every
// picture, and how much work a box takes depends on where it is.
#pragma once

#include "ops/builtin/builtin.h"

static inline double number_at(DType dtype, const char *data, int64_t offset) {
    if (dtype == TENON_FLOAT32)
        return ((const float *)data)[offset];
    if (dtype == TENON_FLOAT64)
        return ((const double *)data)[offset];
    return scalar_to_double(dtype, scalar_load(dtype, data, offset));
}

static inline double number_in_row(const TensorObject *x, int64_t row, int column) {
    return number_at(x->dtype, x->data, row * x->layout.strides[0] + column * x->layout.strides[1]);
}

// The last bit of a coordinate can decide which box is kept, or which pixel is read. So each step
// of the geometry is done in doubles and then rounded by this, which gives exactly what eager gets
// in the narrower dtype.
static inline double rounded(DType dtype, double number) {
    if (dtype == TENON_FLOAT32)
        return (float)number;
    if (dtype == TENON_FLOAT64)
        return number;
    return scalar_to_double(dtype, scalar_from_double(dtype, number));
}

// Non-maximum suppression of boxes [count, 4], whose lower corners come first. Gives the indices of
// at most `most`, from the best score down. They lie in `scratch`, which has suppression_bytes.
Ints unsuppressed(const TensorObject *boxes, const TensorObject *scores, double threshold,
                  int64_t most, void *scratch);
size_t suppression_bytes(int64_t count);
