// Norms, condition numbers, powers and exponentials of matrices.
#include "ops/linalg/matrices.h"

#include <math.h>
#include <string.h>

// ---- Norms ----

typedef enum NormKind {
    FROBENIUS,   // of the elements
    NUCLEAR,     // the sum of the singular values
    SPECTRAL,    // the extreme singular value
    COLUMN_SUMS, // the extreme sum of magnitudes
    ROW_SUMS
} NormKind;

typedef struct Norm {
    NormKind kind;
    Op extreme; // the least, for a negative order
} Norm;

static Norm norm_named(Builder *b, Value order) {
    if (order.kind == TENON_KIND_STRING) {
        bool is_nuclear = !strcmp(order.string, "nuc");
        if (!is_nuclear && strcmp(order.string, "fro") != 0)
            invalid("there is no norm of matrices called '%s'", order.string);
        return (Norm){is_nuclear ? NUCLEAR : FROBENIUS, OP_ADD};
    }
    double number = decide_float(b, cast(b, order.tensor, TENON_FLOAT64));
    Op extreme = number > 0 ? OP_MAX : OP_MIN;
    if (isinf(number))
        return (Norm){ROW_SUMS, extreme};
    if (fabs(number) != 1 && fabs(number) != 2)
        invalid("there is no norm of matrices with the order %g", number);
    return (Norm){fabs(number) == 1 ? COLUMN_SUMS : SPECTRAL, extreme};
}

static Tensor *along_last(Builder *b, Op op, Tensor *x) {
    if (!size_from_end(x, 1) && op == OP_MIN)
        fail(TENON_ERROR_INDEX, "an empty matrix has no norm of a negative order");
    return reduce(b, size_from_end(x, 1) ? op : OP_ADD, x, DIM_BIT(rank_of(x) - 1), DROP_DIMS);
}

// Over the last two dimensions.
static Tensor *norm_of(Builder *b, const Call *c, Tensor *a, Norm norm) {
    if (norm.kind == NUCLEAR || norm.kind == SPECTRAL)
        return along_last(b, norm.extreme,
                          decompose_singular(b, require_matrices(b, a), NO_VECTORS).values);
    if (norm.kind == FROBENIUS) {
        Value dims[] = {int_value(b, -2), int_value(b, -1)};
        return APPLY(b, c, "aten::linalg_vector_norm", tensor_value(a), int_value(b, 2),
                     sequence_of(b, TENON_KIND_LIST, dims, 2));
    }
    Tensor *sizes = unary(b, OP_ABS, widen(b, transposed_if(b, norm.kind == COLUMN_SUMS, a)));
    return finish(b, along_last(b, norm.extreme, along_last(b, OP_ADD, sizes)), a->dtype);
}

// Over the two dimensions that the call names, or else the last two.
static Tensor *norm_over_dims(Builder *b, const Call *c, Norm norm) {
    Tensor *x = require_matrix_shape(b, operand(c, "self"));
    DType dtype = dtype_argument(b, c, "dtype?", x->dtype);
    if (!dtype_is_float(x->dtype) || promote_types(x->dtype, dtype) != dtype)
        invalid("the input must be a float, and the dtype must hold it");
    int rank = rank_of(x);
    int64_t last_two[] = {-2, -1};
    Ints dims = is_given(c, "dim?") ? ints_argument(b, c, "dim?") : (Ints){last_two, 2};
    if (dims.count != 2 || wrap_dim(dims.items[0], rank) == wrap_dim(dims.items[1], rank))
        invalid("dim must be two different dimensions, but is %s",
                ints_text(b, dims.items, dims.count));
    int order[MAX_RANK];
    order[rank - 2] = wrap_dim(dims.items[0], rank);
    order[rank - 1] = wrap_dim(dims.items[1], rank);
    DimSet both = DIM_BIT(order[rank - 2]) | DIM_BIT(order[rank - 1]);
    for (int d = 0, count = 0; d < rank; d++)
        if (!(both & DIM_BIT(d)))
            order[count++] = d;
    Tensor *result = norm_of(b, c, permute(b, cast(b, x, dtype), order), norm);
    return bool_argument(b, c, "keepdim") ? reshape(b, result, reduced_sizes(x, both)) : result;
}

static Tensor *lower_matrix_norm(Builder *b, const Call *c) {
    return norm_over_dims(b, c, norm_named(b, argument(c, "ord")));
}

static Tensor *lower_nuclear_norm(Builder *b, const Call *c) {
    if (!has_parameter(c, "dim") && rank_of(operand(c, "self")) != 2)
        invalid("takes one matrix, but the sizes are %s", shape_text(b, operand(c, "self")));
    return norm_over_dims(b, c, (Norm){NUCLEAR, OP_ADD});
}

// Without an order, it is the 2-norm of the elements, however many dimensions they have.
static Tensor *lower_linalg_norm(Builder *b, const Call *c) {
    bool has_dims = is_given(c, "dim");
    int dims = has_dims ? ints_argument(b, c, "dim").count : rank_of(operand(c, "self"));
    if ((has_dims || is_given(c, "ord")) && dims != 1 && dims != 2)
        invalid("takes the norm over 1 or 2 dimensions, not %d", dims);
    if (argument(c, "ord").kind == TENON_KIND_STRING || (is_given(c, "ord") && dims == 2))
        return lower_matrix_norm(b, c);
    return apply_named(b, c, "aten::norm", c->args.count, c->args.items).tensor;
}

static Tensor *lower_frobenius_norm(Builder *b, const Call *c) {
    return APPLY(b, c, "aten::norm", argument(c, "self"), (Value){0}, argument(c, "dim"),
                 argument(c, "keepdim"));
}

// The norm of A times that of its inverse, whose singular values are the reciprocals of A's.
static Tensor *lower_cond(Builder *b, const Call *c) {
    Tensor *a = require_matrices(b, operand(c, "self"));
    Norm norm = is_given(c, "p") ? norm_named(b, argument(c, "p")) : (Norm){SPECTRAL, OP_MAX};
    if (!count_of(a) && argument(c, "p").kind != TENON_KIND_STRING)
        return zeros(b, a, batch_sizes(a));
    if (norm.kind != SPECTRAL)
        require_square_shape(b, a);
    if (norm.kind == SPECTRAL || norm.kind == NUCLEAR) {
        Tensor *values = decompose_singular(b, a, NO_VECTORS).values;
        Tensor *own = along_last(b, norm.extreme, values);
        if (norm.kind == NUCLEAR)
            return binary(b, OP_MUL, own, along_last(b, OP_ADD, reciprocal(b, values)));
        return binary(b, OP_DIV, own,
                      along_last(b, norm.extreme == OP_MAX ? OP_MIN : OP_MAX, values));
    }
    Solution inverse = solve_system(b, (System){GENERAL, a, .gives_info = true});
    Tensor *own = norm_of(b, c, a, norm);
    Tensor *product = binary(b, OP_MUL, own, norm_of(b, c, inverse.x, norm));
    Tensor *has_none =
        binary(b, OP_OR, is_positive(b, inverse.lu.info), binary(b, OP_NE, product, product));
    return finish(b, where(b, has_none, constant(b, a, INFINITY), product), a->dtype);
}

// ---- Powers ----

static Tensor *times(Builder *b, const Call *c, Tensor *x, Tensor *y) {
    return APPLY(b, c, "aten::matmul", tensor_value(x), tensor_value(y));
}

// By repeated squaring.
static Tensor *lower_matrix_power(Builder *b, const Call *c) {
    Tensor *a = require_square_shape(b, operand(c, "self"));
    int64_t n = int_argument(b, c, "n");
    if (n == 0)
        return finish_as(b, with_constant(b, OP_EQ, diagonal_numbers(b, a), 0), a->dtype,
                         row_major_like(a));
    if (n == 1)
        return finish(b, a, a->dtype);
    Tensor *square = n < 0 ? inverse_of(b, a) : a;
    Tensor *result = NULL;
    for (uint64_t left = n < 0 ? -(uint64_t)n : (uint64_t)n; left; left /= 2) {
        if (left % 2)
            result = result ? times(b, c, square, result) : square;
        if (left > 1)
            square = times(b, c, square, square);
    }
    return result;
}

static Tensor *lower_matrix_exp(Builder *b, Tensor *a) {
    require_squares(b, a);
    return row_count(a) == 1 ? finish(b, unary(b, OP_EXP, a), a->dtype) : matrix_exponential(b, a);
}

#define NORM_OPTIONS "bool keepdim=False, int? dtype=None)"

// clang-format off
const Operator MATRIX_FUNCTION_OPERATORS[] = {
    {"linalg_norm(Tensor self, Scalar? ord=None, int[]? dim=None, " NORM_OPTIONS, .lower = lower_linalg_norm},
    {"linalg_norm(Tensor self, str ord, int[]? dim=None, " NORM_OPTIONS, .lower = lower_linalg_norm},
    {"linalg_matrix_norm(Tensor self, Scalar ord, int[] dim=[-2 -1], " NORM_OPTIONS, .lower = lower_matrix_norm},
    {"linalg_matrix_norm(Tensor self, str ord='fro', int[] dim=[-2 -1], " NORM_OPTIONS, .lower = lower_matrix_norm},
    {"frobenius_norm(Tensor self, int[] dim, bool keepdim=False)", .lower = lower_frobenius_norm},
    {"nuclear_norm(Tensor self, bool keepdim=False)", .lower = lower_nuclear_norm},
    {"nuclear_norm(Tensor self, int[] dim, bool keepdim=False)", .lower = lower_nuclear_norm},
    {"linalg_cond(Tensor self, Scalar? p=None)", .lower = lower_cond},
    {"linalg_cond(Tensor self, str p)", .lower = lower_cond},
    {"linalg_matrix_power|matrix_power(Tensor self, int n)", .lower = lower_matrix_power},
    {"linalg_matrix_exp|matrix_exp(Tensor self)", .unary = lower_matrix_exp},
    {0},
};
// clang-format on
