// The vocabulary of lowerings: primitives, applied to tensors with shapes. Nothing here promotes:
// operands must already have the dtypes that base/element/op.h asks for. Operands broadcast, and a
// result is a number if all its operands are. Only casts, copies, joins and views take complex
// tensors.
#pragma once

#include "ops/algebra/strides.h"
#include "prim/policy.h"
#include "value/complex.h"
#include "value/value.h"

typedef enum Keep { DROP_DIMS, KEEP_DIMS } Keep;

// ---- Numbers and elementwise work (algebra.c) ----

// A number with the dtype of `like`.
Tensor *constant(Builder *b, const Tensor *like, double number);
Tensor *int_constant(Builder *b, const Tensor *like, int64_t number);
// The same, for a number that depends on a shape. Kernels get it as an argument.
Tensor *size_constant(Builder *b, const Tensor *like, int64_t size);
// What a reduction by `op` starts from.
Tensor *identity_of(Builder *b, Op op, DType dtype);
// 0, 1, 2, ... as int64 along dimension `dim` of `rank`; the other sizes are 1.
Tensor *iota(Builder *b, int64_t size, int dim, int rank);
// A tensor of these sizes, in which each element is its own position in row-major order.
Tensor *numbered(Builder *b, Layout sizes);
// For each place of x's matrices, its column less its row. It is zero on the diagonal.
Tensor *diagonal_numbers(Builder *b, const Tensor *x);

Tensor *unary(Builder *b, Op op, Tensor *x);
Tensor *binary(Builder *b, Op op, Tensor *x, Tensor *y);
// x `op` a number, made by `constant` or by `size_constant`.
Tensor *with_constant(Builder *b, Op op, Tensor *x, double number);
Tensor *with_size(Builder *b, Op op, Tensor *x, int64_t size);
Tensor *one_minus(Builder *b, Tensor *x);
Tensor *reciprocal(Builder *b, Tensor *x);
Tensor *squared(Builder *b, Tensor *x);
// These three are false for a NaN. Both bounds count as between.
Tensor *is_positive(Builder *b, Tensor *x);
Tensor *is_at_least(Builder *b, Tensor *x, double number);
Tensor *is_between(Builder *b, Tensor *x, Tensor *low, Tensor *high);
Tensor *clamp(Builder *b, Tensor *x, Tensor *low, Tensor *high);
// To the positions from 0 to `size` - 1.
Tensor *clamp_index(Builder *b, Tensor *index, int64_t size);
Tensor *where(Builder *b, Tensor *condition, Tensor *x, Tensor *y);
// x or zero: the first gives zero where the condition holds, and the second where it does not.
Tensor *zero_where(Builder *b, Tensor *condition, Tensor *x);
Tensor *only_where(Builder *b, Tensor *condition, Tensor *x);
// x * y + z, with one rounding.
Tensor *multiply_add(Builder *b, Tensor *x, Tensor *y, Tensor *z);
// x itself, if it has the dtype.
Tensor *cast(Builder *b, Tensor *x, DType dtype);
Tensor *bitcast(Builder *b, Tensor *x, DType dtype);
// Each byte along the last dimension becomes one for each of its codes of so many bits. The lowest
// bits come first.
Tensor *unpack_codes(Builder *b, Tensor *bytes, int bits);
// To float32, if x is a 16-bit float.
Tensor *widen(Builder *b, Tensor *x);
// The values that dtype would hold, widened for more arithmetic.
Tensor *round_to(Builder *b, Tensor *x, DType dtype);
// As `cast`, but a number that the dtype cannot hold is an error.
Tensor *checked_cast(Builder *b, Tensor *x, DType dtype);
// That check alone, for a tensor too.
void require_fit(Builder *b, Tensor *x, DType dtype);

// ---- Results (algebra.c). Each has a storage of its own, and a layout is dense ----

// x broadcasts to the layout's sizes. If x is a number, the layout may have gaps.
Tensor *copy_as(Builder *b, const Tensor *x, Layout layout);
// With the dtype of `like`.
Tensor *zeros(Builder *b, const Tensor *like, Layout layout);
// Most composite operators end in one of these, which round to the dtype. The first is row-major.
Tensor *finish(Builder *b, Tensor *x, DType dtype);
Tensor *finish_as(Builder *b, Tensor *x, DType dtype, Layout layout);
Tensor *copy_in_format(Builder *b, Tensor *x, DType dtype, MemoryFormat format);

// ---- Joining (join.c) ----

// The pieces, which have one dtype, side by side along `dim` in a tensor with this dense layout.
Tensor *join(Builder *b, Tensor *const *pieces, int count, int dim, Layout layout);
// The same in a row-major tensor. The pieces differ in size only along `dim`.
Tensor *join_row_major(Builder *b, Tensor *const *pieces, int count, int dim);
// The pieces along a new first dimension. This overwrites the array.
Tensor *stack(Builder *b, Tensor **pieces, int count);
// x with `before[d]` and `after[d]` more elements along each dimension, which hold the number
// `value`. A negative amount takes elements away. The dimensions keep their order in memory.
Tensor *pad(Builder *b, Tensor *x, const int64_t *before, const int64_t *after, Tensor *value);

// ---- Images (image.c) ----
//
// Images are [samples, channels, ...]. A convolution computes its result with the channels last in
// memory, and ends in tensor_reorder to show eager's layout. Lowerings that follow it work on the
// channels-last form too, so that a network converts only once at each end.

bool is_reordered_image(const Builder *b, const Tensor *x);
// x, with the channels last in memory if that is how its elements are computed.
Tensor *as_computed(Builder *b, Tensor *x);
// A new tensor with this dense layout, whose channels are computed last if those of `input` are.
Tensor *present_like(Builder *b, Tensor *result, const Tensor *input, Layout layout);

// These keep the order that the dimensions of x, or of `like`, have in memory.
Tensor *join_in_order(Builder *b, Tensor *const *pieces, int count, int dim, const Tensor *like);
// The reduced dimensions are kept.
Tensor *reduce_in_order(Builder *b, Op op, Tensor *x, DimSet dims);
// Along `dim`, the elements at these int64 positions, which must be in range.
Tensor *pick(Builder *b, Tensor *x, int dim, Tensor *positions);
// Each element `times` times in a row along `dim`.
Tensor *repeat_each(Builder *b, Tensor *x, int dim, int64_t times);
Tensor *flip(Builder *b, Tensor *x, DimSet dims);

// ---- Reductions and products (reduce.c, contract.c) ----

// The result is row-major. Over no elements it is op_identity.
Tensor *reduce(Builder *b, Op op, Tensor *x, DimSet dims, Keep keep);
// Each element is the total by `op` of those up to it along `dim`. A float32 sum is carried in
// float64. The result is row-major.
Tensor *scan(Builder *b, Op op, Tensor *x, int dim);
// The number of elements that such a reduction combines.
int64_t reduced_count(const Tensor *x, DimSet dims);
// The mean of a float tensor, with its dimensions kept.
Tensor *average(Builder *b, Tensor *x, DimSet dims);

// Makes the run fail with this message if any element of `failed` is true.
void require_none(Builder *b, Tensor *failed, Status status, const char *message);

// Sums of products, as prim_contract gives them. Each operand is read in row-major order, and may
// have any sizes with the right count. The result is row-major, with the sizes of `shape`.
Tensor *contract(Builder *b, Tensor *left, Tensor *right, Contraction sizes, const Layout *shape,
                 Summing summing);
// Whether these factors should first be rounded to bfloat16. They are only if the call allows it.
bool multiplies_in_bfloat16(Builder *b, const Tensor *x, const Tensor *y, double multiplications);
// x [..., rows, length] times y [..., length, columns], whose leading dimensions broadcast. Neither
// is a 16-bit float. The result is row-major.
Tensor *matrix_product(Builder *b, Tensor *x, Tensor *y);

// ---- Random numbers (random.c). Each call draws anew, for a dense layout ----

// Below 2^bits. They are int32 for fewer than 32 bits, and otherwise int64.
Tensor *random_integers(Builder *b, const Layout *layout, int bits);
// In [0, 1), and exact in `dtype`. These two are float32 if that is a 16-bit float.
Tensor *random_fractions(Builder *b, const Layout *layout, DType dtype);
Tensor *random_normals(Builder *b, const Layout *layout, DType dtype);
// Bools. The probability is a float32 or float64 that broadcasts.
Tensor *random_truths(Builder *b, const Layout *layout, Tensor *probability);

// ---- Views (algebra.c) ----

Tensor *permute(Builder *b, Tensor *x, const int *order);
Tensor *transpose(Builder *b, Tensor *x, int first, int second);
Tensor *expand(Builder *b, Tensor *x, Layout sizes);
Tensor *unsqueeze(Builder *b, Tensor *x, int dim);
// With a new dimension of this size, along which x is broadcast.
Tensor *insert_dim(Builder *b, Tensor *x, int dim, int64_t size);
// With `rank` dimensions, of which x's own start at `place`. The others have size 1.
Tensor *placed_at(Builder *b, Tensor *x, int place, int rank);
Tensor *drop_dims(Builder *b, Tensor *x, DimSet dims);
Tensor *narrow(Builder *b, Tensor *x, int dim, int64_t start, int64_t length);
// x[index], without the first dimension. A NULL stays so.
Tensor *row_at(Builder *b, Tensor *x, int64_t index);
// A view if there is one, or else a copy.
Tensor *reshape(Builder *b, Tensor *x, Layout sizes);
Tensor *flatten(Builder *b, Tensor *x);
