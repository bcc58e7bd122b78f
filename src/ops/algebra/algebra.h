// The vocabulary of lowerings: primitives, applied to tensors with shapes. Nothing here promotes:
// operands must already have the dtypes that base/element/op.h asks for. Operands broadcast, and a
// result is a number if all its operands are.
#pragma once

#include "ops/algebra/strides.h"
#include "prim/policy.h"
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
Tensor *one_minus(Builder *b, Tensor *x);
Tensor *where(Builder *b, Tensor *condition, Tensor *x, Tensor *y);
// x * y + z, with one rounding.
Tensor *multiply_add(Builder *b, Tensor *x, Tensor *y, Tensor *z);
// x itself, if it has the dtype.
Tensor *cast(Builder *b, Tensor *x, DType dtype);
Tensor *bitcast(Builder *b, Tensor *x, DType dtype);
// To float32, if x is a 16-bit float.
Tensor *widen(Builder *b, Tensor *x);
// The values that dtype would hold, widened for more arithmetic.
Tensor *round_to(Builder *b, Tensor *x, DType dtype);
// As `cast`, but a number that the dtype cannot hold is an error.
Tensor *checked_cast(Builder *b, Tensor *x, DType dtype);
// That check alone, for a tensor too.
void require_fit(Builder *b, Tensor *x, DType dtype);

// A tensor with its own storage and this dense layout, to whose sizes x broadcasts.
Tensor *copy_as(Builder *b, const Tensor *x, const Layout *layout);
// A new tensor with the sizes of x, and this dtype and format.
Tensor *copy_in_format(Builder *b, Tensor *x, DType dtype, MemoryFormat format);
// A new row-major tensor of this dtype: how most composite operators end.
Tensor *finish(Builder *b, Tensor *x, DType dtype);

// The pieces, which have one dtype, side by side along `dim` in a tensor with this dense layout.
Tensor *join(Builder *b, Tensor *const *pieces, int count, int dim, const Layout *layout);
// The same in a row-major tensor. The pieces differ in size only along `dim`.
Tensor *join_row_major(Builder *b, Tensor *const *pieces, int count, int dim);
// x with `before[d]` and `after[d]` more elements along each dimension, which hold the number
// `value`. A negative amount takes elements away. The dimensions keep their order in memory.
Tensor *pad(Builder *b, Tensor *x, const int64_t *before, const int64_t *after, Tensor *value);

// Images are [samples, channels, ...]. Convolutions work with the channels last in memory, whatever
// layout eager gives their results, and end in tensor_reorder. So may any other lowering.
Layout channels_last(const Layout *sizes);
bool is_reordered_image(const Builder *b, const Tensor *x);
// x, with the channels last in memory if that is how its elements are computed.
Tensor *as_computed(Builder *b, Tensor *x);
// A new tensor with this dense layout, whose channels are computed last if those of `input` are.
Tensor *present_like(Builder *b, Tensor *result, const Tensor *input, const Layout *layout);

// These keep the order that the dimensions of x, or of `like`, have in memory.
Tensor *join_in_order(Builder *b, Tensor *const *pieces, int count, int dim, const Tensor *like);
// The reduced dimensions are kept.
Tensor *reduce_in_order(Builder *b, Op op, Tensor *x, DimSet dims);
// Along `dim`, the elements at these int64 positions, which must be in range.
Tensor *pick(Builder *b, Tensor *x, int dim, Tensor *positions);
// Each element `times` times in a row along `dim`.
Tensor *repeat_each(Builder *b, Tensor *x, int dim, int64_t times);
Tensor *flip(Builder *b, Tensor *x, DimSet dims);

// The result is row-major. Over no elements it is op_identity.
Tensor *reduce(Builder *b, Op op, Tensor *x, DimSet dims, Keep keep);
// Each element is the total by `op` of those up to it along `dim`. A float32 sum is carried in
// float64. The result is row-major.
Tensor *scan(Builder *b, Op op, Tensor *x, int dim);
// The number of elements that such a reduction combines.
int64_t reduced_count(const Tensor *x, DimSet dims);
// The mean of a float tensor, with its dimensions kept.
Tensor *average(Builder *b, Tensor *x, DimSet dims);

// Sums of products, as prim_contract gives them. Each operand is read in row-major order, and may
// have any sizes with the right count. The result is row-major, with the sizes of `shape`.
Tensor *contract(Builder *b, Tensor *left, Tensor *right, Contraction sizes, const Layout *shape,
                 Summing summing);
// x [..., rows, length] times y [..., length, columns], whose leading dimensions broadcast. Neither
// is a 16-bit float. The result is row-major.
Tensor *matrix_product(Builder *b, Tensor *x, Tensor *y);

// New draws, with this dense layout. Integers are below 2^bits: int32 for fewer than 32 bits, and
// otherwise int64.
Tensor *random_integers(Builder *b, const Layout *layout, int bits);
// In [0, 1), and exact in `dtype`. These two are float32 if that is a 16-bit float.
Tensor *random_fractions(Builder *b, const Layout *layout, DType dtype);
Tensor *random_normals(Builder *b, const Layout *layout, DType dtype);
// Bools. The probability is a float32 or float64 that broadcasts.
Tensor *random_truths(Builder *b, const Layout *layout, Tensor *probability);

// Makes the run fail with this message if any element of `failed` is true.
void require_none(Builder *b, Tensor *failed, Status status, const char *message);

// Views.
Tensor *permute(Builder *b, Tensor *x, const int *order);
Tensor *transpose(Builder *b, Tensor *x, int first, int second);
Tensor *expand(Builder *b, Tensor *x, const Layout *sizes);
Tensor *unsqueeze(Builder *b, Tensor *x, int dim);
Tensor *drop_dims(Builder *b, Tensor *x, DimSet dims);
Tensor *narrow(Builder *b, Tensor *x, int dim, int64_t start, int64_t length);
// A view if there is one, or else a copy.
Tensor *reshape(Builder *b, Tensor *x, const Layout *sizes);
Tensor *flatten(Builder *b, Tensor *x);
