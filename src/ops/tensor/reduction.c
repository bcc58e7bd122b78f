// Sums, extremes and moments.
#include "ops/table/table.h"

#include <math.h>

// What most reductions take. A row without `dim` reduces all dimensions.
typedef struct Reduction {
    Tensor *x;
    DimSet dims;
    Keep keep;
} Reduction;

static Reduction read_reduction(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    DimSet dims = dims_argument(b, c, "dim?", rank_of(x));
    return (Reduction){x, dims, keep_argument(b, c)};
}

// `result` still has the reduced dimensions, with size 1.
static Tensor *finish_reduction(Builder *b, Reduction r, Tensor *result, DType dtype) {
    return finish(b, r.keep == KEEP_DIMS ? result : drop_dims(b, result, r.dims), dtype);
}

static Tensor *accumulate(Builder *b, Op op, Reduction r, DType dtype) {
    return finish(b, reduce(b, op, round_to(b, r.x, dtype), r.dims, r.keep), dtype);
}

static DType sum_dtype(const Tensor *x) {
    return dtype_is_float(x->dtype) ? x->dtype : TENON_INT64;
}

static Tensor *lower_sum(Builder *b, const Call *c) {
    DType dtype = dtype_argument(b, c, "dtype", sum_dtype(operand(c, "self")));
    return accumulate(b, c->row->op, read_reduction(b, c), dtype);
}

static Tensor *lower_mean(Builder *b, const Call *c) {
    DType dtype = dtype_argument(b, c, "dtype", operand(c, "self")->dtype);
    if (!dtype_is_float(dtype))
        invalid("the dtype must be a floating point one, but is %s", dtype_name(dtype));
    Reduction r = read_reduction(b, c);
    Tensor *x = cast(b, r.x, dtype_is_narrow_float(dtype) ? TENON_FLOAT32 : dtype);
    return finish_reduction(b, r, average(b, x, r.dims), dtype);
}

// `nansum` and `nanmean`, which leave out every NaN.
static Tensor *lower_without_nan(Builder *b, const Call *c) {
    Reduction r = read_reduction(b, c);
    DType dtype = dtype_argument(b, c, "dtype", sum_dtype(r.x));
    bool is_mean = name_has(c, "mean");
    if (is_mean && !(dtype_is_float(r.x->dtype) && dtype_is_float(dtype)))
        unsupported("the input and the dtype are not both floats");
    Tensor *x = widen(b, r.x);
    Tensor *is_number = binary(b, OP_EQ, x, x);
    r.x = only_where(b, is_number, x);
    Tensor *sum = accumulate(b, OP_ADD, r, dtype);
    if (!is_mean)
        return sum;
    r.x = is_number;
    Tensor *count = accumulate(b, OP_ADD, r, TENON_INT64);
    return APPLY(b, c, "aten::div", tensor_value(sum), tensor_value(count));
}

// Undoes a broadcast from `size`. _grad_sum_to_size is given None where there was no broadcast.
// Eager gives back x if it has those sizes already, unless they are [].
static Tensor *lower_sum_to_size(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    if (!is_given(c, "size"))
        return x;
    Layout target = sizes_argument(b, c, "size");
    if (target.rank && layout_same_sizes(&target, layout_of(x)))
        return x;
    int leading = rank_of(x) - target.rank;
    DimSet dims = 0;
    bool expands = leading >= 0;
    for (int d = 0; d < rank_of(x); d++) {
        if (d >= leading && target.sizes[d - leading] == sizes_of(x)[d])
            continue;
        expands &= d < leading || target.sizes[d - leading] == 1;
        dims |= DIM_BIT(d);
    }
    if (!expands)
        invalid("sizes %s cannot be expanded to sizes %s", sizes_text(b, &target),
                shape_text(b, x));
    return reshape(b, accumulate(b, OP_ADD, (Reduction){x, dims, KEEP_DIMS}, sum_dtype(x)), target);
}

static Reduction read_extreme(Builder *b, const Call *c) {
    Reduction r = read_reduction(b, c);
    bool has_dims = ints_argument(b, c, "dim?").count;
    if (!reduced_count(r.x, r.dims))
        fail(has_dims ? TENON_ERROR_INDEX : TENON_ERROR_INVALID,
             "a dimension of size 0 has no greatest or least element");
    return r;
}

static Tensor *lower_extreme(Builder *b, const Call *c) {
    return accumulate(b, c->row->op, read_extreme(b, c), operand(c, "self")->dtype);
}

static Value lower_both_extremes(Builder *b, const Call *c) {
    Reduction r = read_extreme(b, c);
    Tensor *least = accumulate(b, OP_MIN, r, r.x->dtype);
    Tensor *greatest = accumulate(b, OP_MAX, r, r.x->dtype);
    return RESULTS(b, c, least, greatest);
}

// A second pass finds the first position that holds the extreme, or a NaN.
static Tensor *position_of(Builder *b, Tensor *x, Tensor *extreme, DimSet dims) {
    Tensor *positions = numbered(b, reduced_sizes(x, ~dims));
    Tensor *found = binary(b, OP_OR, binary(b, OP_EQ, x, extreme), binary(b, OP_NE, x, x));
    Tensor *never = int_constant(b, positions, INT64_MAX);
    return reduce(b, OP_MIN, where(b, found, positions, never), dims, KEEP_DIMS);
}

// `max` and `min` along a dimension give both, and `argmax` and `argmin` only the position.
static Value lower_extreme_and_position(Builder *b, const Call *c) {
    bool gives_both = c->row->flags & MANY;
    if (!gives_both && operand(c, "self")->dtype == TENON_BOOL)
        invalid("does not support bool input");
    if (!count_of(operand(c, "self")) && !is_given(c, "dim"))
        fail(TENON_ERROR_INDEX, "an empty tensor has no greatest or least element");
    Reduction r = read_extreme(b, c);
    Tensor *x = widen(b, r.x);
    Tensor *extreme = reduce(b, c->row->op, x, r.dims, KEEP_DIMS);
    Tensor *position = finish_reduction(b, r, position_of(b, x, extreme, r.dims), TENON_INT64);
    return gives_both ? RESULTS(b, c, finish_reduction(b, r, extreme, r.x->dtype), position)
                      : tensor_value(position);
}

static Tensor *lower_any(Builder *b, const Call *c) {
    Reduction r = read_reduction(b, c);
    if (is_given(c, "dim") && !ints_argument(b, c, "dim").count)
        r.dims = 0;
    Tensor *truth = accumulate(b, c->row->op, r, TENON_BOOL);
    return cast(b, truth, r.x->dtype == TENON_UINT8 ? TENON_UINT8 : TENON_BOOL);
}

// Two passes in float64, so that neither a large mean nor large squares lose anything. The
// correction is `unbiased`, or a number that defaults to 1.
static Value lower_moments(Builder *b, const Call *c) {
    Tensor *input = operand(c, "self");
    if (!dtype_is_float(input->dtype))
        invalid("supports only floating point dtypes, but the tensor is %s",
                dtype_name(input->dtype));
    Reduction r = read_reduction(b, c);
    Tensor *x = cast(b, r.x, TENON_FLOAT64);
    Tensor *given = operand(c, "unbiased|correction");
    Tensor *correction = given && count_of(x) ? cast(b, given, TENON_FLOAT64) : constant(b, x, 1);
    Tensor *freedom = binary(b, OP_SUB, size_constant(b, x, reduced_count(x, r.dims)), correction);
    Tensor *mean = average(b, x, r.dims);
    Tensor *deviation = binary(b, OP_SUB, x, mean);
    Tensor *squares = reduce(b, OP_ADD, binary(b, OP_MUL, deviation, deviation), r.dims, KEEP_DIMS);
    Tensor *spread = binary(b, OP_DIV, squares, with_constant(b, OP_MAX, freedom, 0));
    spread = name_has(c, "std") ? unary(b, OP_SQRT, spread) : spread;
    return RESULTS(b, c, finish_reduction(b, r, spread, r.x->dtype),
                   finish_reduction(b, r, mean, r.x->dtype));
}

static Tensor *vector_norm(Builder *b, Tensor *x, double order, DimSet dims) {
    Tensor *size = unary(b, OP_ABS, x);
    if (isinf(order))
        return reduce(b, order > 0 ? OP_MAX : OP_MIN, size, dims, KEEP_DIMS);
    if (order == 0)
        size = cast(b, with_constant(b, OP_NE, x, 0), x->dtype);
    if (order == 0 || order == 1 || reduced_count(x, dims) == 1)
        return reduce(b, OP_ADD, size, dims, KEEP_DIMS);
    if (order == 2)
        return unary(b, OP_SQRT, reduce(b, OP_ADD, binary(b, OP_MUL, x, x), dims, KEEP_DIMS));
    Tensor *sum = reduce(b, OP_ADD, with_constant(b, OP_POW, size, order), dims, KEEP_DIMS);
    return with_constant(b, OP_POW, sum, 1 / order);
}

static Tensor *lower_vector_norm(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    DType dtype = dtype_argument(b, c, "dtype", x->dtype);
    if (!dtype_is_float(x->dtype) || promote_types(x->dtype, dtype) != dtype)
        invalid("the input must be a float, and the dtype must hold it");
    Tensor *given = operand(c, "ord|p");
    double order = given ? decide_float(b, cast(b, given, TENON_FLOAT64)) : 2;
    Reduction r = read_reduction(b, c);
    if (!reduced_count(x, r.dims) && (order < 0 || isinf(order)))
        unsupported("this norm of no elements is not defined");
    return finish_reduction(b, r, vector_norm(b, round_to(b, x, dtype), order, r.dims), dtype);
}

// The greatest element is taken out first, unless it is infinite. Eager rounds every step.
static Tensor *lower_logsumexp(Builder *b, const Call *c) {
    Reduction r = read_reduction(b, c);
    if (!ints_argument(b, c, "dim").count && rank_of(r.x))
        unsupported("no dimensions are given");
    DType dtype = dtype_is_float(r.x->dtype) ? r.x->dtype : b->default_float;
    Tensor *x = round_to(b, r.x, dtype);
    Tensor *peak = reduce(b, OP_UPPER, x, r.dims, KEEP_DIMS);
    peak = only_where(b, with_constant(b, OP_LT, unary(b, OP_ABS, peak), INFINITY), peak);
    Tensor *shifted = round_to(b, binary(b, OP_SUB, x, peak), dtype);
    Tensor *terms = round_to(b, unary(b, OP_EXP, shifted), dtype);
    Tensor *sum = round_to(b, reduce(b, OP_ADD, terms, r.dims, KEEP_DIMS), dtype);
    Tensor *logarithm = round_to(b, unary(b, OP_LOG, sum), dtype);
    return finish_reduction(b, r, binary(b, OP_ADD, logarithm, peak), dtype);
}

#define UNBIASED "(Tensor self, bool unbiased=True)"
#define UNBIASED_ALONG "(Tensor self, int[]? dim, bool unbiased=True, bool keepdim=False)"
#define CORRECTED "(Tensor self, int[]? dim=None, Scalar? correction=None, bool keepdim=False)"

// clang-format off
const Operator REDUCTION_OPERATORS[] = {
    {"sum(Tensor self, int? dtype=None)", .lower = lower_sum, .op = OP_ADD},
    {"sum(Tensor self, int[]? dim, bool keepdim=False, int? dtype=None)", .lower = lower_sum, .op = OP_ADD},
    {"prod(Tensor self, *, int? dtype=None)", .lower = lower_sum, .op = OP_MUL},
    {"prod(Tensor self, int dim, bool keepdim=False, int? dtype=None)", .lower = lower_sum, .op = OP_MUL},
    {"mean(Tensor self, int? dtype=None)", .lower = lower_mean},
    {"mean(Tensor self, int[]? dim, bool keepdim=False, int? dtype=None)", .lower = lower_mean},
    {"nansum|nanmean(Tensor self, int[]? dim=None, bool keepdim=False, int? dtype=None)", .lower = lower_without_nan},
    {"sum_to_size|_grad_sum_to_size(aliased Tensor self, int[]? size)", .lower = lower_sum_to_size},
    {"amax(Tensor self, int[] dim=[], bool keepdim=False)", .lower = lower_extreme, .op = OP_MAX},
    {"amin(Tensor self, int[] dim=[], bool keepdim=False)", .lower = lower_extreme, .op = OP_MIN},
    {"aminmax(Tensor self, int? dim=None, bool keepdim=False)", PLAIN, MANY, .lower_value = lower_both_extremes},
    {"max(Tensor self)", .lower = lower_extreme, .op = OP_MAX},
    {"min(Tensor self)", .lower = lower_extreme, .op = OP_MIN},
    {"max(Tensor self, int dim, bool keepdim=False)", PLAIN, MANY, .op = OP_MAX, .lower_value = lower_extreme_and_position},
    {"min(Tensor self, int dim, bool keepdim=False)", PLAIN, MANY, .op = OP_MIN, .lower_value = lower_extreme_and_position},
    {"argmax(Tensor self, int? dim=None, bool keepdim=False)", .lower_value = lower_extreme_and_position, .op = OP_MAX},
    {"argmin(Tensor self, int? dim=None, bool keepdim=False)", .lower_value = lower_extreme_and_position, .op = OP_MIN},
    {"any(Tensor self, int[]? dim=None, bool keepdim=False)", .lower = lower_any, .op = OP_MAX},
    {"any(Tensor self, int dim, bool keepdim=False)", .lower = lower_any, .op = OP_MAX},
    {"all(Tensor self, int[]? dim=None, bool keepdim=False)", .lower = lower_any, .op = OP_MIN},
    {"all(Tensor self, int dim, bool keepdim=False)", .lower = lower_any, .op = OP_MIN},
    {"linalg_vector_norm(Tensor self, Scalar ord=2, int[]? dim=None, bool keepdim=False, int? dtype=None)", .lower = lower_vector_norm},
    {"norm(Tensor self, Scalar? p=2, int[]? dim=None, bool keepdim=False, int? dtype=None)", .lower = lower_vector_norm},
    {"logsumexp(Tensor self, int[] dim, bool keepdim=False)", .lower = lower_logsumexp},
    {"var|std" UNBIASED, .lower_value = lower_moments},
    {"var|std" UNBIASED_ALONG, .lower_value = lower_moments},
    {"var|std" CORRECTED, .lower_value = lower_moments},
    {"var_mean|std_mean" UNBIASED, PLAIN, MANY, .lower_value = lower_moments},
    {"var_mean|std_mean" UNBIASED_ALONG, PLAIN, MANY, .lower_value = lower_moments},
    {"var_mean|std_mean" CORRECTED, PLAIN, MANY, .lower_value = lower_moments},
    {0},
};
// clang-format on
