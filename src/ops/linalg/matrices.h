// What the lowerings of linear algebra share: checks of operands, views of matrices, and solving.
#pragma once

#include "ops/linalg/dense/dense.h"

static inline int64_t row_count(const Tensor *a) {
    return size_from_end(a, 2);
}

static inline int64_t column_count(const Tensor *a) {
    return size_from_end(a, 1);
}

// ---- Checks. Each gives its operand ----

// Of any dtype.
Tensor *require_matrix_shape(Builder *b, Tensor *a);
Tensor *require_square_shape(Builder *b, Tensor *a);
// Of float32 or float64.
Tensor *require_matrices(Builder *b, Tensor *a);
Tensor *require_squares(Builder *b, Tensor *a);
Tensor *require_pivots(Builder *b, const Tensor *factors, Tensor *pivots);

// ---- Shapes and views ----

// Row-major, with all of a's sizes but the last two.
Layout batch_sizes(const Tensor *a);
// Whether x has those, and then `own_dims` more.
bool has_batch_of(const Tensor *a, const Tensor *x, int own_dims);
// a, with each matrix transposed.
Tensor *transposed_matrices(Builder *b, Tensor *a);
Tensor *transposed_if(Builder *b, bool transposes, Tensor *a);
// x itself if its last two dimensions lie in this order, in a dense layout. Otherwise a copy.
Tensor *in_order(Builder *b, Tensor *x, MatrixOrder order);
// What eager gives in place of a result that was not asked for: a vector of no elements.
Tensor *no_result(Builder *b, DType dtype);
// The distance from 1 to the next float32 or float64.
double epsilon_of(DType dtype);

// ---- Solving ----

// Right-hand sides, of which several may share one matrix of A. That should be factored only once,
// so those become further columns of one right-hand side.
typedef struct Sides {
    Tensor *gathered; // with the batch sizes of A
    Layout batch;     // to which A and B broadcast
    DimSet shared;    // the dimensions of that along which A does
    int64_t columns;  // of B
} Sides;

Sides gather_sides(Builder *b, Tensor *a, Tensor *sides);
// The solutions of gathered sides, each in its own place of the batch.
Tensor *scatter_solutions(Builder *b, const Sides *sides, Tensor *x);

// Whether eager takes B as a vector for each matrix of A, and not as matrices.
bool has_vector_sides(const Tensor *a, const Tensor *sides);
// solve.c. It fails if A is singular.
Tensor *inverse_of(Builder *b, Tensor *a);
