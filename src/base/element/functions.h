// The function ops (op.h) on arrays, by way of the C library. Kernels reach them through a table
// that they are passed, so that generated code has no undefined symbols.
#pragma once

#include "base/element/op.h"

// `b` is ignored by a function of one operand. `out` may be an operand. An element's result depends
// on neither its position nor `count`.
typedef void (*ArrayFunction)(void *out, const void *a, const void *b, int64_t count);

// Has an entry for each function op on float32 and float64, and for POW on int64.
const ArrayFunction *function_table(void);

static inline int function_index(Op op, DType dtype) {
    return (int)op * DTYPE_LIMIT + (int)dtype;
}
