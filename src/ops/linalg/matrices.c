// Checks and views of batches of matrices.
#include "ops/linalg/matrices.h"

#include <float.h>

// ---- Checks ----

Tensor *require_matrix_shape(Builder *b, Tensor *a) {
    if (rank_of(a) < 2)
        invalid("a matrix must have at least 2 dimensions, but the sizes are %s", shape_text(b, a));
    return a;
}

Tensor *require_square_shape(Builder *b, Tensor *a) {
    if (row_count(require_matrix_shape(b, a)) != column_count(a))
        invalid("the matrices must be square, but the sizes are %s", shape_text(b, a));
    return a;
}

Tensor *require_matrices(Builder *b, Tensor *a) {
    require_matrix_shape(b, a);
    if (a->dtype != TENON_FLOAT32 && a->dtype != TENON_FLOAT64)
        refuse_dtype(a->dtype);
    return a;
}

Tensor *require_squares(Builder *b, Tensor *a) {
    return require_matrices(b, require_square_shape(b, a));
}

Tensor *require_pivots(Builder *b, const Tensor *factors, Tensor *pivots) {
    if (pivots->dtype != TENON_INT32)
        invalid("the pivots must be int32, but are %s", dtype_name(pivots->dtype));
    if (!has_batch_of(factors, pivots, 1) ||
        size_from_end(pivots, 1) != min_int(row_count(factors), column_count(factors)))
        invalid("pivots of sizes %s are not those of factors of sizes %s", shape_text(b, pivots),
                shape_text(b, factors));
    return pivots;
}

// ---- Shapes and views ----

Layout batch_sizes(const Tensor *a) {
    return layout_row_major(rank_of(a) - 2, sizes_of(a));
}

bool has_batch_of(const Tensor *a, const Tensor *x, int own_dims) {
    Layout batch = batch_sizes(a);
    Layout start = *layout_of(x);
    start.rank -= own_dims;
    return layout_same_sizes(&batch, &start);
}

Tensor *transposed_matrices(Builder *b, Tensor *a) {
    return transpose(b, a, rank_of(a) - 2, rank_of(a) - 1);
}

Tensor *transposed_if(Builder *b, bool transposes, Tensor *a) {
    return transposes ? transposed_matrices(b, a) : a;
}

Tensor *in_order(Builder *b, Tensor *x, MatrixOrder order) {
    if (layout_is_contiguous(layout_of(transposed_if(b, order == BY_COLUMNS, x))))
        return x;
    return copy_as(b, x, matrices_layout(batch_sizes(x), row_count(x), column_count(x), order));
}

Tensor *no_result(Builder *b, DType dtype) {
    return zeros(b, identity_of(b, OP_ADD, dtype), (Layout){1, {0}, {1}});
}

double epsilon_of(DType dtype) {
    return dtype == TENON_FLOAT32 ? FLT_EPSILON : DBL_EPSILON;
}

// ---- Right-hand sides ----

bool has_vector_sides(const Tensor *a, const Tensor *sides) {
    Layout vectors = layout_row_major(rank_of(a) - 1, sizes_of(a));
    return rank_of(sides) == 1 || layout_same_sizes(&vectors, layout_of(sides));
}

// The order in which gathered sides have the dimensions of B: the batch's that are not shared, the
// rows, the shared ones, and the columns.
static void gathered_order(const Sides *sides, int *order) {
    int rank = sides->batch.rank;
    int count = 0;
    for (int d = 0; d <= rank; d++)
        if (!(sides->shared & DIM_BIT(d)))
            order[count++] = d;
    for (int d = 0; d < rank; d++)
        if (sides->shared & DIM_BIT(d))
            order[count++] = d;
    order[count] = rank + 1;
}

Sides gather_sides(Builder *b, Tensor *a, Tensor *sides) {
    Tensor *batches[] = {drop_dims(b, a, (DimSet)3 << (rank_of(a) - 2)),
                         drop_dims(b, sides, (DimSet)3 << (rank_of(sides) - 2))};
    Sides found = {.batch = broadcast_sizes(b, batches, 2), .columns = column_count(sides)};
    sides =
        expand(b, sides, matrices_layout(found.batch, row_count(sides), found.columns, BY_ROWS));
    int added = rank_of(sides) - rank_of(a);
    for (int d = 0; d < found.batch.rank; d++)
        if (d < added || sizes_of(a)[d - added] != found.batch.sizes[d])
            found.shared |= DIM_BIT(d);
    int order[MAX_RANK];
    gathered_order(&found, order);
    int64_t columns = found.columns * reduced_count(sides, found.shared);
    found.gathered = reshape(b, permute(b, sides, order),
                             matrices_layout(batch_sizes(a), row_count(sides), columns, BY_ROWS));
    return found;
}

Tensor *scatter_solutions(Builder *b, const Sides *sides, Tensor *x) {
    if (!sides->shared)
        return x;
    int order[MAX_RANK] = {0};
    int back[MAX_RANK];
    gathered_order(sides, order);
    Layout sizes = matrices_layout(sides->batch, row_count(x), sides->columns, BY_ROWS);
    for (int d = 0; d < sizes.rank; d++)
        back[order[d]] = d;
    return permute(b, reshape(b, x, layout_permute(&sizes, order)), back);
}
