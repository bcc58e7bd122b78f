// Types, constants and the elementwise operations in CUDA C.
#pragma once

#include "base/element/op.h"
#include "base/text.h"

// A 16-bit float is its bits, as a short.
const char *value_type(DType dtype);
// The same, but that a bool is a byte, which is true unless it is 0.
const char *memory_type(DType dtype);

const char *constant_text(Arena *arena, DType dtype, Scalar value);
// The operands are names, since one may be written several times. `from` is the last one's dtype.
const char *operation_text(Arena *arena, Op op, DType dtype, DType from,
                           const char *const *operands);
