// The LU, Cholesky and QR factorisations, and determinants.
#include "ops/linalg/matrices.h"

#include <math.h>
#include <string.h>

// The forms that end in `_ex` give an `info` in place of an error, unless they are told otherwise.
static Failure failure_if_checked(Builder *b, const Call *c, Failure failure) {
    bool checks = !is_given(c, "check_errors?") || bool_argument(b, c, "check_errors?");
    return checks ? failure : IGNORE_FAILURE;
}

// ---- LU ----

static Lu factor_with_pivots(Builder *b, const Call *c, Failure failure) {
    Tensor *a = require_matrices(b, operand(c, "A|self"));
    if (!bool_argument(b, c, "pivot"))
        fail(follows_cuda(b) ? TENON_ERROR_UNSUPPORTED : TENON_ERROR_INVALID,
             "LU without pivoting is not implemented on the CPU");
    return factor_lu(b, a, failure);
}

static Value lower_lu_factor(Builder *b, const Call *c) {
    // Despite its name, the oldest form never checks.
    Failure failure = name_has(c, "info") ? IGNORE_FAILURE : failure_if_checked(b, c, ZERO_PIVOT);
    Lu lu = factor_with_pivots(b, c, failure);
    return has_parameter(c, "check_errors") ? RESULTS(b, c, lu.factors, lu.pivots, lu.info)
                                            : RESULTS(b, c, lu.factors, lu.pivots);
}

static Value unpack(Builder *b, const Call *c, Lu lu, bool gives_p, bool gives_triangles) {
    DType dtype = lu.factors->dtype;
    Tensor *p = gives_p ? permutation_matrix(b, lu) : no_result(b, dtype);
    if (!gives_triangles)
        return RESULTS(b, c, p, no_result(b, dtype), no_result(b, dtype));
    int last = rank_of(lu.factors) - 1;
    int64_t inner = min_int(row_count(lu.factors), column_count(lu.factors));
    Tensor *l = narrow(b, lu.factors, last, 0, inner);
    Tensor *places = diagonal_numbers(b, l);
    Tensor *identity = cast(b, with_constant(b, OP_EQ, places, 0), dtype);
    l = finish(b, where(b, is_at_least(b, places, 0), identity, l), dtype);
    Tensor *u = narrow(b, lu.factors, last - 1, 0, inner);
    u = finish(b, only_where(b, is_at_least(b, diagonal_numbers(b, u), 0), u), dtype);
    return RESULTS(b, c, p, l, u);
}

static Value lower_lu(Builder *b, const Call *c) {
    return unpack(b, c, factor_with_pivots(b, c, IGNORE_FAILURE), true, true);
}

static Value lower_lu_unpack(Builder *b, const Call *c) {
    Lu lu = {require_matrices(b, operand(c, "LU_data")), .pivots = operand(c, "LU_pivots")};
    bool gives_p = bool_argument(b, c, "unpack_pivots");
    if (gives_p)
        require_pivots(b, lu.factors, lu.pivots);
    return unpack(b, c, lu, gives_p, bool_argument(b, c, "unpack_data"));
}

// ---- Determinants ----

// Eager factors the transpose of a row-major matrix, and its gradients count on that.
static Determinant determinant_of(Builder *b, const Call *c, Tensor *a) {
    require_squares(b, a);
    return factor_determinant(b, transposed_if(b, layout_is_contiguous(layout_of(a)), a),
                              name_has(c, "_linalg"));
}

static Tensor *over_terms(Builder *b, Op op, Tensor *terms) {
    return reduce(b, op, terms, DIM_BIT(rank_of(terms) - 1), DROP_DIMS);
}

static Value lower_det(Builder *b, const Call *c) {
    Tensor *a = operand(c, "A|self");
    Determinant found = determinant_of(b, c, a);
    Tensor *product = finish(b, over_terms(b, OP_MUL, found.terms), a->dtype);
    return RESULTS(b, c, product, found.lu.factors, found.lu.pivots);
}

static Value lower_slogdet(Builder *b, const Call *c) {
    Tensor *a = operand(c, "A|self");
    Determinant found = determinant_of(b, c, a);
    Tensor *signs = APPLY(b, c, "aten::sign", tensor_value(found.terms));
    Tensor *sign = finish(b, over_terms(b, OP_MUL, signs), a->dtype);
    Tensor *logarithms = unary(b, OP_LOG, unary(b, OP_ABS, found.terms));
    Tensor *size = finish(b, over_terms(b, OP_ADD, logarithms), a->dtype);
    if (!name_has(c, "slogdet"))
        return tensor_value(
            where(b, with_constant(b, OP_LT, sign, 0), constant(b, size, NAN), size));
    return name_has(c, "_linalg") ? RESULTS(b, c, sign, size, found.lu.factors, found.lu.pivots)
                                  : RESULTS(b, c, sign, size);
}

// ---- Cholesky ----

// The upper factor of A is the transpose of the lower one of A'.
static Value lower_cholesky(Builder *b, const Call *c) {
    bool is_upper = bool_argument(b, c, "upper");
    Tensor *a = transposed_if(b, is_upper, require_squares(b, operand(c, "self")));
    Cholesky found = factor_cholesky(b, a, is_upper ? BY_ROWS : BY_COLUMNS,
                                     failure_if_checked(b, c, NOT_POSITIVE_DEFINITE));
    if (!found.info && c->row->flags & MANY)
        found.info = zeros(b, identity_of(b, OP_ADD, TENON_INT32), batch_sizes(a));
    return RESULTS(b, c, transposed_if(b, is_upper, found.factor), found.info);
}

// ---- QR ----

static Value lower_qr(Builder *b, const Call *c) {
    Tensor *a = require_matrices(b, operand(c, "A|self"));
    const char *mode = string_argument(c, "mode?");
    if (!mode)
        mode = bool_argument(b, c, "some?") ? "reduced" : "complete";
    bool is_complete = !strcmp(mode, "complete");
    bool gives_q = is_complete || !strcmp(mode, "reduced");
    if (!gives_q && strcmp(mode, "r") != 0)
        invalid("the mode must be 'reduced', 'complete' or 'r', but is '%s'", mode);
    int64_t inner = is_complete ? row_count(a) : min_int(row_count(a), column_count(a));
    Qr found = factor_qr(b, a, inner, gives_q);
    return RESULTS(b, c, gives_q ? found.q : no_result(b, a->dtype), found.r);
}

static Value lower_geqrf(Builder *b, const Call *c) {
    Reflectors found = factor_into_reflectors(b, require_matrices(b, operand(c, "self")));
    return RESULTS(b, c, found.vectors, found.taus);
}

static Reflectors reflectors_of(Builder *b, Tensor *vectors, Tensor *taus) {
    require_same_dtype(require_matrices(b, vectors), taus);
    if (!has_batch_of(vectors, taus, 1) ||
        size_from_end(taus, 1) > min_int(row_count(vectors), column_count(vectors)))
        invalid(
            "tau must have a vector for each matrix, no longer than its diagonal, but the sizes "
            "are %s and %s",
            shape_text(b, taus), shape_text(b, vectors));
    return (Reflectors){vectors, taus};
}

static Tensor *lower_householder_product(Builder *b, Tensor *vectors, Tensor *taus) {
    Reflectors q = reflectors_of(b, vectors, taus);
    if (row_count(vectors) < column_count(vectors))
        invalid("the matrices must have at least as many rows as columns, but the sizes are %s",
                shape_text(b, vectors));
    return apply_reflectors(b, q, false, NULL, BY_COLUMNS);
}

// x Q is the transpose of Q' x'.
static Tensor *lower_ormqr(Builder *b, const Call *c) {
    Reflectors q = reflectors_of(b, operand(c, "self"), operand(c, "input2"));
    Tensor *given = require_same_dtype(q.vectors, require_matrix_shape(b, operand(c, "input3")));
    bool is_right = !bool_argument(b, c, "left");
    Tensor *x = transposed_if(b, is_right, given);
    if (!has_batch_of(q.vectors, x, 2) || row_count(x) != row_count(q.vectors))
        invalid("reflectors of sizes %s cannot multiply %s from the %s", shape_text(b, q.vectors),
                shape_text(b, given), is_right ? "right" : "left");
    x = apply_reflectors(b, q, bool_argument(b, c, "transpose") != is_right, x,
                         is_right ? BY_ROWS : BY_COLUMNS);
    return transposed_if(b, is_right, x);
}

// clang-format off
const Operator FACTOR_OPERATORS[] = {
    {"linalg_lu_factor(Tensor A, *, bool pivot=True)", PLAIN, MANY, .lower_value = lower_lu_factor},
    {"linalg_lu_factor_ex(Tensor A, *, bool pivot=True, bool check_errors=False)", PLAIN, MANY, .lower_value = lower_lu_factor},
    {"_lu_with_info(Tensor self, bool pivot=True, bool check_errors=True)", PLAIN, MANY, .lower_value = lower_lu_factor},
    {"linalg_lu(Tensor A, *, bool pivot=True)", PLAIN, MANY, .lower_value = lower_lu},
    {"lu_unpack(Tensor LU_data, Tensor LU_pivots, bool unpack_data=True, bool unpack_pivots=True)", PLAIN, MANY, .lower_value = lower_lu_unpack},
    {"linalg_det|det(Tensor A|self)", .lower_value = lower_det},
    {"_linalg_det(Tensor A)", PLAIN, MANY, .lower_value = lower_det},
    {"logdet(Tensor self)", .lower_value = lower_slogdet},
    {"linalg_slogdet|slogdet|_linalg_slogdet(Tensor A|self)", PLAIN, MANY, .lower_value = lower_slogdet},
    {"linalg_cholesky(Tensor self, *, bool upper=False)", .lower_value = lower_cholesky},
    {"linalg_cholesky_ex(Tensor self, *, bool upper=False, bool check_errors=False)", PLAIN, MANY, .lower_value = lower_cholesky},
    {"linalg_qr(Tensor A, str mode='reduced')", PLAIN, MANY, .lower_value = lower_qr},
    {"geqrf(Tensor self)", PLAIN, MANY, .lower_value = lower_geqrf},
    {"linalg_householder_product|orgqr(Tensor input|self, Tensor tau|input2)", .binary = lower_householder_product},
    {"ormqr(Tensor self, Tensor input2, Tensor input3, bool left=True, bool transpose=False)", .lower = lower_ormqr},
    // PyTorch has dropped these two, but older files have them.
    {"cholesky(Tensor self, bool upper=False)", .lower_value = lower_cholesky},
    {"qr(Tensor self, bool some=True)", PLAIN, MANY, .lower_value = lower_qr},
    {0},
};
// clang-format on
