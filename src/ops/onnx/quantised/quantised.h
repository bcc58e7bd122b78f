// What ONNX's quantised operators share. A code stands for `(code - zero point) * scale`, and the
// difference alone is its *steps*.
//
// The lowerings only spell that out. The compiler finds the codes behind the factors of a product,
// and multiplies those (fuse/factors/quantised.h). So a model that dequantises before a MatMul runs
// as one with QLinearMatMul does. Scales and zero points are data, and never decisions.
#pragma once

#include "ops/onnx/onnx.h"

// Each part broadcasts to the codes. The zero point has their dtype. Either may be NULL.
typedef struct Scaling {
    Tensor *scale;
    Tensor *zero;
} Scaling;

// ---- codes.c ----

// Fails unless x is int8 or uint8.
Tensor *require_bytes(Tensor *x);
// The parts must have one element each.
Scaling whole_scaling(Builder *b, Tensor *scale, Tensor *zero);
// Each part has one element, or is a vector with one for each position along `dim` of x.
Scaling scaling_along(Builder *b, Scaling given, const Tensor *x, int dim);
// The parts have x's sizes, but along `dim` one element for each `block` of x's.
Scaling scaling_in_blocks(Builder *b, Scaling given, const Tensor *x, int dim, int64_t block);

// As int32. The zero point may be NULL.
Tensor *to_steps(Builder *b, Tensor *codes, Tensor *zero);
// As float32.
Tensor *to_values(Builder *b, Tensor *codes, Scaling scaling);
// These two round halves to even, and saturate.
Tensor *steps_to_codes(Builder *b, Tensor *steps, Tensor *zero, DType dtype);
Tensor *values_to_codes(Builder *b, Tensor *values, Scaling scaling, DType dtype);
// The one that spreads the range of x, and zero, over the codes of uint8.
Scaling dynamic_scaling(Builder *b, Tensor *x);

// ---- products.c ----

// What 1 in a product of two tensors' steps is worth, as float32.
Tensor *unit_of_product(Builder *b, Scaling left, Scaling right);
// The codes for int32 sums with this unit. They have the dtype of the result's zero point.
Tensor *sums_to_codes(Builder *b, Tensor *sums, Tensor *unit, Scaling result);
// The matrix product of x, by its dynamic scaling, and these codes. The result is float32.
Tensor *dynamic_product(Builder *b, const Call *c, Tensor *x, Tensor *codes, Scaling scaling);
