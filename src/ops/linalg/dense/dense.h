// The factorisations and solvers that are plain C, as functions for lowerings to call.
//
// Matrices are the last two dimensions of a float32 or float64 tensor, and may have any strides.
// The caller has checked their shapes, and the operands of one call have the same dtype and batch
// sizes. Results are column-major unless an order is given, and NULL if they were not asked for.
// Pivots and `info` are int32, and count from 1, as in LAPACK.
#pragma once

#include "ops/table/table.h"

typedef enum MatrixOrder { BY_COLUMNS, BY_ROWS } MatrixOrder;

// Dense, with the sizes of `batch` and then those of a matrix.
Layout matrices_layout(Layout batch, int64_t rows, int64_t columns, MatrixOrder order);

// The error to raise for an `info` that is not zero.
typedef enum Failure {
    IGNORE_FAILURE,
    SINGULAR,
    ZERO_PIVOT,
    BAD_PIVOT,
    NOT_POSITIVE_DEFINITE,
    NOT_OF_FULL_RANK,
    NO_CONVERGENCE
} Failure;

void check_info(Builder *b, Tensor *info, Failure failure);

// ---- Triangular factors (elimination.c) ----

// P A = L U. `factors` has both, without the ones on the diagonal of L. P swaps each row in turn
// with the one that its pivot names.
typedef struct Lu {
    Tensor *factors;
    Tensor *pivots;
    Tensor *info;
} Lu;

Lu factor_lu(Builder *b, Tensor *a, Failure failure);
// The transpose of P, row-major.
Tensor *permutation_matrix(Builder *b, Lu lu);

// A determinant is the product of U's diagonal, negated for each pivot that swaps two rows.
typedef struct Determinant {
    Tensor *terms; // that diagonal with those signs, as float64
    Lu lu;         // without `info`
} Determinant;

Determinant factor_determinant(Builder *b, Tensor *a, bool gives_factors);

typedef struct Cholesky {
    Tensor *factor;
    Tensor *info;
} Cholesky;

// A = L L' from the lower triangle of A. There is an `info` only if failure is ignored.
Cholesky factor_cholesky(Builder *b, Tensor *a, MatrixOrder order, Failure failure);

// What the matrix of a system holds. A triangle's solver reads nothing of the other triangle.
typedef enum Form {
    GENERAL,
    LU_FACTORS,
    CHOLESKY_FACTOR,
    LOWER,
    UPPER,
    UNIT_LOWER, // as if the diagonal were ones
    UNIT_UPPER
} Form;

// A X = B.
typedef struct System {
    Form form;
    Tensor *a;
    Tensor *sides;   // B, or NULL for the identity
    Tensor *pivots;  // of LU_FACTORS
    bool transposes; // it is A' X = B
    MatrixOrder order;
    Failure failure; // SINGULAR, or for LU_FACTORS, BAD_PIVOT
    bool gives_info;
    bool gives_factors;
} System;

typedef struct Solution {
    Tensor *x;
    Lu lu; // of a GENERAL matrix
} Solution;

Solution solve_system(Builder *b, System system);

// ---- Orthogonal factors (orthogonal.c) ----

// Q is a product of reflectors, each I - tau v v'. Vector k has zeros before place k, a one there,
// and then the rest of column k of `vectors`.
typedef struct Reflectors {
    Tensor *vectors;
    Tensor *taus;
} Reflectors;

// A = Q R. The upper triangle of `vectors` is R.
Reflectors factor_into_reflectors(Builder *b, Tensor *a);
// Q x, or Q' x. A NULL stands for as many columns of the identity as `vectors` has.
Tensor *apply_reflectors(Builder *b, Reflectors q, bool transposes, Tensor *x, MatrixOrder order);

typedef struct Qr {
    Tensor *q;
    Tensor *r;
} Qr;

// `inner` is the number of columns of Q, and of rows of R.
Qr factor_qr(Builder *b, Tensor *a, int64_t inner, bool gives_q);

typedef struct Fit {
    Tensor *x;    // if A is tall, further rows follow, whose squares add up to the residuals
    Tensor *rank; // int64
} Fit;

// The shortest X that minimises |A X - B|. Directions in which A is at most `cutoff` of its
// greatest count as zero.
Fit fit_least_squares(Builder *b, Tensor *a, Tensor *sides, double cutoff, bool needs_full_rank);

// ---- Diagonal factors (diagonal.c) ----

// A = left diag(values) right.
typedef struct Spectrum {
    Tensor *left;
    Tensor *values;
    Tensor *right;
} Spectrum;

typedef enum Vectors { NO_VECTORS, THIN_VECTORS, ALL_VECTORS } Vectors;

// From the lower triangle of A. The values rise, and `right` is NULL.
Spectrum decompose_symmetric(Builder *b, Tensor *a, Vectors vectors);
// The singular values, which fall.
Spectrum decompose_singular(Builder *b, Tensor *a, Vectors vectors);

// ---- The exponential (exponential.c) ----

// Row-major.
Tensor *matrix_exponential(Builder *b, Tensor *a);
