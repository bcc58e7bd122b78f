// Eigenvalues and singular values, and what follows from them: ranks, pseudo-inverses, roots and
// least squares.
#include "ops/builtin/builtin.h"
#include "ops/linalg/matrices.h"

#include <ctype.h>
#include <string.h>

static DimSet last_dim(const Tensor *x) {
    return DIM_BIT(rank_of(x) - 1);
}

// left diag(values) right. A NULL for `right` stands for the transpose of `left`.
static Tensor *recompose(Builder *b, Tensor *left, Tensor *values, Tensor *right) {
    Tensor *scaled = binary(b, OP_MUL, left, unsqueeze(b, values, rank_of(values) - 1));
    return matrix_product(b, scaled, right ? right : transposed_matrices(b, left));
}

// Rounding leaves such a product not quite symmetric.
static Tensor *symmetrised(Builder *b, Tensor *a) {
    Tensor *sum = binary(b, OP_ADD, a, transposed_matrices(b, a));
    return finish(b, with_constant(b, OP_MUL, sum, 0.5), a->dtype);
}

// ---- The decompositions ----

static Value lower_eigh(Builder *b, const Call *c) {
    Tensor *a = require_squares(b, operand(c, "A|self"));
    const char *triangle = string_argument(c, "UPLO");
    if (strlen(triangle) != 1 || !strchr("LlUu", *triangle))
        invalid("UPLO must be 'L' or 'U', but is '%s'", triangle);
    bool has_vectors =
        has_parameter(c, "compute_v") ? bool_argument(b, c, "compute_v?") : c->row->flags & MANY;
    Spectrum found = decompose_symmetric(b, transposed_if(b, strchr("Uu", *triangle), a),
                                         has_vectors ? ALL_VECTORS : NO_VECTORS);
    return RESULTS(b, c, found.values, has_vectors ? found.left : no_result(b, a->dtype));
}

static Spectrum decompose_operand(Builder *b, const Call *c, Vectors vectors) {
    if (is_given(c, "driver?") && !follows_cuda(b))
        invalid("a driver can be chosen only on CUDA");
    return decompose_singular(b, require_matrices(b, operand(c, "A|self")), vectors);
}

static Tensor *lower_svdvals(Builder *b, const Call *c) {
    return decompose_operand(b, c, NO_VECTORS).values;
}

static Value lower_linalg_svd(Builder *b, const Call *c) {
    if (is_given(c, "compute_uv?") && !bool_argument(b, c, "compute_uv?")) {
        Tensor *values = lower_svdvals(b, c);
        return RESULTS(b, c, no_result(b, values->dtype), values, no_result(b, values->dtype));
    }
    Spectrum found =
        decompose_operand(b, c, bool_argument(b, c, "full_matrices") ? ALL_VECTORS : THIN_VECTORS);
    return RESULTS(b, c, found.left, found.values, found.right);
}

// The older form gives V and not its transpose, and zeros for vectors that are not wanted.
static Value lower_svd(Builder *b, const Call *c) {
    Vectors vectors = bool_argument(b, c, "some") ? THIN_VECTORS : ALL_VECTORS;
    Spectrum found =
        decompose_operand(b, c, bool_argument(b, c, "compute_uv") ? vectors : NO_VECTORS);
    if (!found.left) {
        const Tensor *a = operand(c, "self");
        Layout batch = batch_sizes(a);
        found.left = zeros(b, a, matrices_layout(batch, row_count(a), row_count(a), BY_ROWS));
        found.right =
            zeros(b, a, matrices_layout(batch, column_count(a), column_count(a), BY_ROWS));
    }
    return RESULTS(b, c, found.left, found.values, transposed_matrices(b, found.right));
}

// Negative eigenvalues are taken for rounded zeros.
static Tensor *lower_matrix_sqrth(Builder *b, Tensor *a) {
    Spectrum found = decompose_symmetric(b, require_squares(b, a), ALL_VECTORS);
    Tensor *roots = unary(b, OP_SQRT, with_constant(b, OP_MAX, found.values, 0));
    return symmetrised(b, recompose(b, found.left, roots, NULL));
}

// U S V' = (U V') (V S V').
static Value lower_polar(Builder *b, const Call *c) {
    Tensor *a = require_matrices(b, operand(c, "A"));
    if (row_count(a) < column_count(a))
        invalid("the matrices must have at least as many rows as columns, but the sizes are %s",
                shape_text(b, a));
    Spectrum found = decompose_singular(b, a, THIN_VECTORS);
    Tensor *rotation = matrix_product(b, found.left, found.right);
    Tensor *stretch = recompose(b, transposed_matrices(b, found.right), found.values, NULL);
    return RESULTS(b, c, rotation, symmetrised(b, stretch));
}

// ---- Values that count as zero ----

// Whether each value's magnitude is above both tolerances, of which the second is a share of the
// greatest. They are float64, and broadcast to the batch.
static Tensor *is_significant(Builder *b, Tensor *values, Tensor *absolute, Tensor *relative) {
    Tensor *sizes = cast(b, unary(b, OP_ABS, values), TENON_FLOAT64);
    Tensor *greatest = reduce(b, OP_MAX, sizes, last_dim(sizes), DROP_DIMS);
    Tensor *least = binary(b, OP_MAX, absolute, binary(b, OP_MUL, relative, greatest));
    return binary(b, OP_LT, unsqueeze(b, least, rank_of(least)), sizes);
}

// What rounding alone could make of a zero, as a share of the greatest value.
static double usual_cutoff(const Tensor *a) {
    return epsilon_of(a->dtype) * (double)max_int(row_count(a), column_count(a));
}

// The relative tolerance is the usual one, unless it or a positive absolute one is given.
static Tensor *passes_tolerances(Builder *b, const Call *c, const Tensor *a, Tensor *values) {
    Tensor *absolute = operand(c, "atol|tol?");
    Tensor *relative = operand(c, "rtol|rcond?");
    absolute = absolute ? cast(b, absolute, TENON_FLOAT64) : float_value(b, 0).tensor;
    Tensor *usual = float_value(b, has_parameter(c, "tol") ? 0 : usual_cutoff(a)).tensor;
    relative = relative ? cast(b, relative, TENON_FLOAT64)
                        : zero_where(b, is_positive(b, absolute), usual);
    return is_significant(b, values, absolute, relative);
}

static Spectrum decompose_either(Builder *b, const Call *c, Tensor *a, Vectors vectors) {
    return bool_argument(b, c, "hermitian?")
               ? decompose_symmetric(b, require_squares(b, a), vectors)
               : decompose_singular(b, require_matrices(b, a), vectors);
}

static Tensor *count_along_last(Builder *b, Tensor *truths) {
    return reduce(b, OP_ADD, cast(b, truths, TENON_INT64), last_dim(truths), DROP_DIMS);
}

static Tensor *lower_matrix_rank(Builder *b, const Call *c) {
    Tensor *a = operand(c, "self|input");
    Tensor *values = decompose_either(b, c, a, NO_VECTORS).values;
    return count_along_last(b, passes_tolerances(b, c, a, values));
}

static Tensor *lower_pinv(Builder *b, const Call *c) {
    Tensor *a = operand(c, "self");
    Spectrum found = decompose_either(b, c, a, THIN_VECTORS);
    Tensor *inverses =
        only_where(b, passes_tolerances(b, c, a, found.values), reciprocal(b, found.values));
    Tensor *v = found.right ? transposed_matrices(b, found.right) : found.left;
    return recompose(b, v, inverses, transposed_matrices(b, found.left));
}

// ---- Least squares ----

// LAPACK's routines: QR, QR that finds the rank, and two that use singular values.
typedef enum Driver { GELS, GELSY, GELSD, GELSS } Driver;

static Driver driver_argument(Builder *b, const Call *c) {
    static const char *const NAMES[] = {"gels", "gelsy", "gelsd", "gelss"};
    if (!is_given(c, "driver"))
        return follows_cuda(b) ? GELS : GELSY;
    char *name = (char *)arena_print(b->arena, "%s", string_argument(c, "driver"));
    for (char *letter = name; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    for (Driver driver = GELS; driver <= (follows_cuda(b) ? GELS : GELSS); driver++)
        if (!strcmp(name, NAMES[driver]))
            return driver;
    invalid("the driver must be gels, or on the CPU gelsy, gelsd or gelss, but is '%s'", name);
}

typedef struct LeastSquares {
    Tensor *x;      // in the first rows of matrices that are at least as tall as B, as in LAPACK
    Tensor *errors; // whose columns' squares add up to the residuals; or NULL
    Tensor *rank;
    Tensor *values;
} LeastSquares;

static LeastSquares fit_by_qr(Builder *b, Tensor *a, Tensor *given, double cutoff, Driver driver) {
    Sides sides = gather_sides(b, a, given);
    Fit fit = fit_least_squares(b, a, sides.gathered, driver == GELS ? 0 : cutoff, driver == GELS);
    LeastSquares found = {in_order(b, scatter_solutions(b, &sides, fit.x), BY_COLUMNS),
                          .rank = driver == GELS ? no_result(b, TENON_INT64) : fit.rank,
                          no_result(b, a->dtype)};
    int64_t extra = row_count(a) - column_count(a);
    // That routine answers an empty problem with zeros, even for the residuals.
    if (driver == GELS && !count_of(a))
        found.x = zeros(b, a, *layout_of(found.x));
    if (driver == GELS && extra > 0)
        found.errors = narrow(b, found.x, rank_of(a) - 2, column_count(a), extra);
    return found;
}

// There are residuals only if every matrix has full rank, so their size depends on the data.
static LeastSquares fit_by_svd(Builder *b, Tensor *a, Tensor *given, double cutoff) {
    Spectrum svd = decompose_singular(b, a, THIN_VECTORS);
    Tensor *counts =
        is_significant(b, svd.values, float_value(b, 0).tensor,
                       float_value(b, cutoff < 0 ? epsilon_of(a->dtype) / 2 : cutoff).tensor);
    LeastSquares found = {.rank = count_along_last(b, counts), svd.values};
    int64_t extra = row_count(a) - column_count(a);
    bool has_residuals = extra > 0;
    if (has_residuals) {
        Tensor *is_full = reduce(b, OP_MIN, counts, all_dims(counts), DROP_DIMS);
        has_residuals = decide_truth(b, read_number(b, is_full, TENON_BOOL));
    }
    Tensor *parts = matrix_product(b, transposed_matrices(b, svd.left), given);
    Tensor *x = recompose(b, transposed_matrices(b, svd.right),
                          only_where(b, counts, reciprocal(b, svd.values)), parts);
    if (has_residuals)
        found.errors = binary(b, OP_SUB, given, matrix_product(b, svd.left, parts));
    int64_t after[MAX_RANK] = {0};
    after[rank_of(x) - 2] = max_int(extra, 0);
    found.x = in_order(b, pad(b, x, (int64_t[MAX_RANK]){0}, after, constant(b, x, 0)), BY_COLUMNS);
    return found;
}

static Value lower_lstsq(Builder *b, const Call *c) {
    Tensor *a = require_matrices(b, operand(c, "self"));
    Tensor *given = require_same_dtype(a, operand(c, "b"));
    bool has_vectors = rank_of(given) == rank_of(a) - 1;
    Tensor *sides = has_vectors ? unsqueeze(b, given, rank_of(given)) : given;
    if (rank_of(sides) != rank_of(a) || row_count(sides) != row_count(a))
        invalid("B must have a vector or a matrix for each matrix of A, with as many rows, but the "
                "sizes are %s and %s",
                shape_text(b, given), shape_text(b, a));
    if (has_vectors && !has_vector_sides(a, given))
        unsupported(
            "B has one dimension fewer than A, but is not a vector for each of its matrices");
    Driver driver = driver_argument(b, c);
    Tensor *rcond = operand(c, "rcond");
    double cutoff = rcond ? decide_float(b, cast(b, rcond, TENON_FLOAT64)) : usual_cutoff(a);
    LeastSquares found =
        driver < GELSD ? fit_by_qr(b, a, sides, cutoff, driver) : fit_by_svd(b, a, sides, cutoff);
    int rows = rank_of(a) - 2;
    Tensor *x = narrow(b, found.x, rows, 0, column_count(a));
    Tensor *residuals = found.errors
                            ? reduce(b, OP_ADD, binary(b, OP_MUL, found.errors, found.errors),
                                     DIM_BIT(rows), DROP_DIMS)
                            : no_result(b, a->dtype);
    return RESULTS(b, c, has_vectors ? drop_dims(b, x, last_dim(x)) : x, residuals, found.rank,
                   found.values);
}

#define TOLERANCES "*, Operand? atol=None, Operand? rtol=None, bool hermitian=False)"

// clang-format off
const Operator SPECTRUM_OPERATORS[] = {
    {"linalg_eigh(Tensor self, str UPLO='L')", PLAIN, MANY, .lower_value = lower_eigh},
    {"linalg_eigvalsh(Tensor self, str UPLO='L')", .lower_value = lower_eigh},
    {"_linalg_eigh(Tensor A, str UPLO='L', bool compute_v=True)", PLAIN, MANY, .lower_value = lower_eigh},
    {"linalg_svd(Tensor A, bool full_matrices=True, *, str? driver=None)", PLAIN, MANY, .lower_value = lower_linalg_svd},
    {"_linalg_svd(Tensor A, bool full_matrices=False, bool compute_uv=True, *, str? driver=None)", PLAIN, MANY, .lower_value = lower_linalg_svd},
    {"linalg_svdvals(Tensor A, *, str? driver=None)", .lower = lower_svdvals},
    {"svd(Tensor self, bool some=True, bool compute_uv=True)", PLAIN, MANY, .lower_value = lower_svd},
    {"linalg_matrix_sqrth(Tensor self)", .unary = lower_matrix_sqrth},
    {"linalg_polar(Tensor A)", PLAIN, MANY, .lower_value = lower_polar},
    {"linalg_matrix_rank(Tensor self|input, Operand tol, bool hermitian=False)", .lower = lower_matrix_rank},
    {"linalg_matrix_rank(Tensor self|input, " TOLERANCES, .lower = lower_matrix_rank},
    {"linalg_pinv(Tensor self, Operand rcond, bool hermitian=False)", .lower = lower_pinv},
    {"linalg_pinv(Tensor self, " TOLERANCES, .lower = lower_pinv},
    {"pinverse(Tensor self, float rcond=1e-15)", .lower = lower_pinv},
    {"linalg_lstsq(Tensor self, Tensor b, float? rcond=None, *, str? driver=None)", PLAIN, MANY, .lower_value = lower_lstsq},
    {0},
};
// clang-format on
