// The vocabulary of lowerings: primitives, applied to tensors with shapes. Nothing here promotes:
// operands must already have the dtypes that base/op.h asks for. Operands broadcast, and a result
// is a number if all its operands are.
#ifndef TENON_OPS_ALGEBRA_H
#define TENON_OPS_ALGEBRA_H

#include "ops/strides.h"
#include "value/value.h"

// Bit d stands for dimension d.
typedef uint32_t DimSet;

#define DIM_BIT(dim) ((DimSet)1 << (dim))

typedef enum Keep { DROP_DIMS, KEEP_DIMS } Keep;

// A number with the dtype of `like`.
Tensor *constant(Builder *b, const Tensor *like, double number);
Tensor *int_constant(Builder *b, const Tensor *like, int64_t number);
// The same, for a number that depends on a shape.
Tensor *size_constant(Builder *b, const Tensor *like, int64_t size);
// 0, 1, 2, ... as int64 along dimension `dim` of `rank`; the other sizes are 1.
Tensor *iota(Builder *b, int64_t size, int dim, int rank);

Tensor *unary(Builder *b, Op op, Tensor *x);
Tensor *binary(Builder *b, Op op, Tensor *x, Tensor *y);
// x `op` number
Tensor *with_constant(Builder *b, Op op, Tensor *x, double number);
Tensor *where(Builder *b, Tensor *condition, Tensor *x, Tensor *y);
// x * y + z, with one rounding.
Tensor *multiply_add(Builder *b, Tensor *x, Tensor *y, Tensor *z);
// x itself, if it has the dtype.
Tensor *cast(Builder *b, Tensor *x, DType dtype);
Tensor *bitcast(Builder *b, Tensor *x, DType dtype);
// To float32, if x is a 16-bit float.
Tensor *widen(Builder *b, Tensor *x);
// As `cast`, but a number that the dtype cannot hold is an error.
Tensor *checked_cast(Builder *b, Tensor *x, DType dtype);
// That check alone, for a tensor too.
void require_fit(Builder *b, Tensor *x, DType dtype);

// A tensor with its own storage and this dense layout, to whose sizes x broadcasts.
Tensor *copy_as(Builder *b, const Tensor *x, const Layout *layout);
// A new row-major tensor of this dtype: how most composite operators end.
Tensor *finish(Builder *b, Tensor *x, DType dtype);

// The result is row-major. Over no elements it is op_identity.
Tensor *reduce(Builder *b, Op op, Tensor *x, DimSet dims, Keep keep);
// The number of elements that such a reduction combines.
int64_t reduced_count(const Tensor *x, DimSet dims);
// The mean of a float tensor, with its dimensions kept.
Tensor *average(Builder *b, Tensor *x, DimSet dims);

// Makes the run fail with this message if any element of `failed` is true.
void require_none(Builder *b, Tensor *failed, Status status, const char *message);

// Views.
Tensor *permute(Builder *b, Tensor *x, const int *order);
Tensor *unsqueeze(Builder *b, Tensor *x, int dim);
Tensor *drop_dims(Builder *b, Tensor *x, DimSet dims);
Tensor *narrow(Builder *b, Tensor *x, int dim, int64_t start, int64_t length);
// A view if there is one, or else a copy.
Tensor *reshape(Builder *b, Tensor *x, const Layout *sizes);

#endif
