// Systems of linear equations, and inverses.
#include "ops/linalg/matrices.h"

#include <string.h>

// A X = B, where the two broadcast, or X A = B unless `is_left`. The system's order is that of X in
// the first case, and that of its transpose in the second.
static Solution solve_either_side(Builder *b, System system, bool is_left) {
    Tensor *a = require_squares(b, system.a);
    Tensor *given = require_same_dtype(a, require_matrix_shape(b, system.sides));
    if ((is_left ? row_count(given) : column_count(given)) != row_count(a))
        invalid("incompatible shapes of A and B for the equation %s = B: %s and %s",
                is_left ? "AX" : "XA", shape_text(b, a), shape_text(b, given));
    // X A = B is A' X' = B'.
    system.transposes ^= !is_left;
    Sides sides = gather_sides(b, a, transposed_if(b, !is_left, given));
    system.sides = sides.gathered;
    Solution found = solve_system(b, system);
    found.x = in_order(b, scatter_solutions(b, &sides, found.x), system.order);
    found.x = transposed_if(b, !is_left, found.x);
    return found;
}

// ---- General matrices ----

// The forms that end in `_ex` give an `info` in place of an error, unless they are told otherwise.
static System general_system(Builder *b, const Call *c, Tensor *a) {
    bool gives_info = has_parameter(c, "check_errors");
    bool checks = !gives_info || bool_argument(b, c, "check_errors?");
    return (System){GENERAL, require_squares(b, a), .failure = checks ? SINGULAR : IGNORE_FAILURE,
                    .gives_info = gives_info};
}

static Value lower_solve(Builder *b, const Call *c) {
    System system = general_system(b, c, operand(c, "A"));
    Tensor *given = operand(c, "B");
    bool has_vectors = has_vector_sides(system.a, given);
    bool is_left = bool_argument(b, c, "left");
    if (has_vectors && !is_left)
        invalid("B must be matrices, and not vectors, for the equation XA = B");
    system.sides = has_vectors ? unsqueeze(b, given, rank_of(given)) : given;
    system.gives_factors = name_has(c, "_linalg_solve");
    Solution found = solve_either_side(b, system, is_left);
    Tensor *x = has_vectors ? drop_dims(b, found.x, DIM_BIT(rank_of(found.x) - 1)) : found.x;
    // Eager lays out a batch of vectors as if that were a matrix.
    if (has_vectors && rank_of(x) > 1)
        x = in_order(b, x, BY_COLUMNS);
    return system.gives_factors ? RESULTS(b, c, x, found.lu.factors, found.lu.pivots, found.lu.info)
                                : RESULTS(b, c, x, found.lu.info);
}

Tensor *inverse_of(Builder *b, Tensor *a) {
    return solve_system(b, (System){GENERAL, require_squares(b, a), .failure = SINGULAR}).x;
}

static Value lower_inverse(Builder *b, const Call *c) {
    Solution found = solve_system(b, general_system(b, c, operand(c, "A|self")));
    return RESULTS(b, c, found.x, found.lu.info);
}

// The operator's name says what a code means.
static Value lower_check_errors(Builder *b, const Call *c) {
    static const struct {
        const char *part;
        Failure failure;
    } MEANINGS[] = {
        {"inv", SINGULAR},         {"solve", SINGULAR},         {"cholesky", NOT_POSITIVE_DEFINITE},
        {"lu_factor", ZERO_PIVOT}, {"lstsq", NOT_OF_FULL_RANK}, {"svd", NO_CONVERGENCE},
        {"eig", NO_CONVERGENCE}};
    Tensor *info = operand(c, "info");
    if (info->dtype != TENON_INT32)
        invalid("info must be int32, but is %s", dtype_name(info->dtype));
    for (int i = 0; i < COUNT_OF(MEANINGS); i++)
        if (strstr(string_argument(c, "api_name"), MEANINGS[i].part)) {
            check_info(b, info, MEANINGS[i].failure);
            return (Value){0};
        }
    unsupported("Tenon does not know the codes of %s", string_argument(c, "api_name"));
}

// ---- Matrices that are factored already ----

static Tensor *lower_lu_solve(Builder *b, const Call *c) {
    Tensor *a = require_squares(b, operand(c, "LU|LU_data"));
    System system = {LU_FACTORS, a, operand(c, "B|self"),
                     require_pivots(b, a, operand(c, "pivots|LU_pivots")),
                     .transposes = bool_argument(b, c, "adjoint?")};
    system.failure = count_of(system.sides) ? BAD_PIVOT : IGNORE_FAILURE;
    return solve_either_side(b, system, !is_given(c, "left?") || bool_argument(b, c, "left?")).x;
}

static Form triangle_argument(Builder *b, const Call *c) {
    if (bool_argument(b, c, "unitriangular"))
        return bool_argument(b, c, "upper") ? UNIT_UPPER : UNIT_LOWER;
    return bool_argument(b, c, "upper") ? UPPER : LOWER;
}

static Tensor *lower_solve_triangular(Builder *b, const Call *c) {
    Tensor *a = operand(c, "self");
    bool is_left = bool_argument(b, c, "left");
    System system = {triangle_argument(b, c), a, cast(b, operand(c, "B"), a->dtype),
                     .order = is_left ? BY_COLUMNS : BY_ROWS};
    return solve_either_side(b, system, is_left).x;
}

// The older form also gives a copy of A, broadcast.
static Value lower_triangular_solve(Builder *b, const Call *c) {
    Tensor *a = require_squares(b, operand(c, "A"));
    System system = {triangle_argument(b, c), a, .sides = operand(c, "self"),
                     .transposes = bool_argument(b, c, "transpose")};
    Tensor *x = solve_either_side(b, system, true).x;
    Layout copy = matrices_layout(batch_sizes(x), row_count(a), row_count(a), BY_COLUMNS);
    return RESULTS(b, c, x, copy_as(b, a, copy));
}

static Tensor *as_lower_factor(Builder *b, const Call *c, Tensor *factor) {
    return transposed_if(b, bool_argument(b, c, "upper"), require_squares(b, factor));
}

static Tensor *lower_cholesky_solve(Builder *b, const Call *c) {
    System system = {CHOLESKY_FACTOR, as_lower_factor(b, c, operand(c, "input2|A")),
                     .sides = operand(c, "self")};
    return solve_either_side(b, system, true).x;
}

// The result is exactly symmetric, as eager's is.
static Tensor *lower_cholesky_inverse(Builder *b, const Call *c) {
    System system = {CHOLESKY_FACTOR, as_lower_factor(b, c, operand(c, "self")),
                     .failure = SINGULAR};
    Tensor *x = solve_system(b, system).x;
    Tensor *is_above = is_positive(b, diagonal_numbers(b, x));
    return copy_as(b, where(b, is_above, transposed_matrices(b, x), x), *layout_of(x));
}

// ---- Tensors that stand for matrices ----

// The first `row_dims` dimensions of x count the rows, and the rest the columns.
static Tensor *as_square(Builder *b, Tensor *x, int row_dims) {
    int64_t rows = reduced_count(x, DIM_BIT(row_dims) - 1);
    if (rows != reduced_count(x, ~(DIM_BIT(row_dims) - 1)))
        invalid("the first %d of the sizes %s must have the same product as the rest", row_dims,
                shape_text(b, x));
    return reshape(b, x, (Layout){2, {rows, rows}, {0}});
}

static Tensor *lower_tensorinv(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    int64_t count = int_argument(b, c, "ind");
    if (count < 1 || count > rank_of(x))
        invalid("ind must be from 1 to %d, but is %lld", rank_of(x), (long long)count);
    Layout sizes = {.rank = rank_of(x)};
    for (int d = 0; d < sizes.rank; d++)
        sizes.sizes[d] = sizes_of(x)[(d + count) % sizes.rank];
    return reshape(b, inverse_of(b, as_square(b, x, (int)count)), sizes);
}

static Tensor *lower_tensorsolve(Builder *b, const Call *c) {
    Tensor *a = operand(c, "self");
    Tensor *given = operand(c, "other");
    Value ends = sequence_value(b, TENON_KIND_LIST);
    for (int i = -ints_argument(b, c, "dims").count; i < 0; i++)
        list_append(b, ends.list, int_value(b, i));
    if (is_given(c, "dims"))
        a = APPLY(b, c, "aten::movedim", tensor_value(a), argument(c, "dims"), ends);
    if (rank_of(given) > rank_of(a))
        invalid("the sizes %s have more dimensions than %s", shape_text(b, given),
                shape_text(b, a));
    System system = {GENERAL, as_square(b, a, rank_of(given)), unsqueeze(b, flatten(b, given), 1),
                     .failure = SINGULAR};
    Layout sizes = layout_without(layout_of(a), all_dims(given));
    return reshape(b, solve_either_side(b, system, true).x, sizes);
}

#define SOLVE "(Tensor A, Tensor B, *, bool left=True"

// clang-format off
const Operator SOLVE_OPERATORS[] = {
    {"linalg_solve" SOLVE ")", .lower_value = lower_solve},
    {"linalg_solve_ex|_linalg_solve_ex" SOLVE ", bool check_errors=False)", PLAIN, MANY, .lower_value = lower_solve},
    {"linalg_inv|inverse(Tensor A|self)", .lower_value = lower_inverse},
    {"linalg_inv_ex(Tensor A, *, bool check_errors=False)", PLAIN, MANY, .lower_value = lower_inverse},
    {"_linalg_check_errors(Tensor info, str api_name, *, bool is_matrix)", .lower_value = lower_check_errors},
    {"linalg_lu_solve(Tensor LU, Tensor pivots, Tensor B, *, bool left=True, bool adjoint=False)", .lower = lower_lu_solve},
    {"lu_solve(Tensor self, Tensor LU_data, Tensor LU_pivots)", .lower = lower_lu_solve},
    {"linalg_solve_triangular(Tensor self, Tensor B, *, bool upper, bool left=True, bool unitriangular=False)", .lower = lower_solve_triangular},
    {"triangular_solve(Tensor self, Tensor A, bool upper=True, bool transpose=False, bool unitriangular=False)", PLAIN, MANY, .lower_value = lower_triangular_solve},
    {"cholesky_solve(Tensor self, Tensor input2, bool upper=False)", .lower = lower_cholesky_solve},
    {"_cholesky_solve_helper(Tensor self, Tensor A, bool upper)", .lower = lower_cholesky_solve},
    {"cholesky_inverse(Tensor self, bool upper=False)", .lower = lower_cholesky_inverse},
    {"linalg_tensorinv(Tensor self, int ind=2)", .lower = lower_tensorinv},
    {"linalg_tensorsolve(Tensor self, Tensor other, int[]? dims=None)", .lower = lower_tensorsolve},
    {0},
};
// clang-format on
