// Operators that are a few others of the table, as they are in eager. Those then decide the dtypes,
// the strides and the errors.
#include "ops/builtin/builtin.h"
#include "ops/tensor/selection.h"

#include <math.h>

// ---- Moving elements ----

static Tensor *lower_channel_shuffle(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    int64_t groups = int_argument(b, c, "groups");
    if (rank_of(x) < 3 || groups < 1 || sizes_of(x)[1] % groups)
        invalid("needs at least 3 dimensions, and channels that divide into the groups");
    // CUDA begins with a view in which each channel's pixels are one row.
    int64_t pixels = reduced_count(x, ~(DIM_BIT(0) | DIM_BIT(1)));
    if (follows_cuda(b) &&
        !restride(layout_of(x), &(Layout){3, {sizes_of(x)[0], sizes_of(x)[1], pixels}, {0}}))
        invalid("on CUDA, the input's pixels must be evenly spaced in memory");
    Value parts[] = {argument(c, "groups"), size_value(b, sizes_of(x)[1] / groups)};
    Tensor *grouped = APPLY(b, c, "aten::unflatten", argument(c, "self"), int_value(b, 1),
                            sequence_of(b, TENON_KIND_LIST, parts, 2));
    return copy_in_format(b, reshape(b, transpose(b, grouped, 1, 2), *layout_of(x)), x->dtype,
                          suggested_format(layout_of(x)));
}

// Each element that the mask picks takes the next of the source, so a running count finds it.
static Tensor *lower_masked_scatter(Builder *b, Tensor *x, Tensor *mask, Tensor *source) {
    if (mask->dtype != TENON_BOOL || source->dtype != x->dtype)
        invalid("the mask must be a bool tensor, and the source must have the input's dtype");
    Layout both = broadcast_sizes(b, (Tensor *[]){x, mask}, 2);
    mask = expand(b, mask, both);
    Tensor *counts = scan(b, OP_ADD, cast(b, flatten(b, mask), TENON_INT64), 0);
    Tensor *available = size_constant(b, counts, count_of(source));
    require_none(b, binary(b, OP_LT, available, counts), TENON_ERROR_INVALID,
                 "the source has fewer elements than the mask picks");
    if (!count_of(source))
        return copy_as(b, x, both);
    Tensor *positions = with_constant(b, OP_SUB, binary(b, OP_MIN, counts, available), 1);
    Tensor *taken = pick(b, flatten(b, source), 0, with_constant(b, OP_MAX, positions, 0));
    return copy_as(b, where(b, mask, reshape(b, taken, both), x), both);
}

// The running count says where each element that is set belongs. All others go to one spare place.
static Tensor *lower_nonzero_static(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    int64_t size = int_argument(b, c, "size");
    Layout layout = checked_layout(2, (int64_t[]){size, rank_of(x)});
    Tensor *fill = operand(c, "fill_value");
    if (!rank_of(x) || !count_of(x))
        return copy_as(b, fill, layout);
    Tensor *is_set = cast(b, flatten(b, x), TENON_BOOL);
    Tensor *counts = scan(b, OP_ADD, cast(b, is_set, TENON_INT64), 0);
    Tensor *places =
        where(b, is_set, with_constant(b, OP_SUB, counts, 1), size_constant(b, counts, size));
    Tensor *found = zeros(b, counts, resized(counts, 0, size + 1));
    write_selection(b, select_along(found, 0, clamp_index(b, places, size + 1)),
                    iota(b, count_of(x), 0, 1), OP_COPY);
    found = unsqueeze(b, narrow(b, found, 0, 0, size), 1);
    Tensor *columns[MAX_RANK];
    for (int d = rank_of(x) - 1; d >= 0; d--) {
        columns[d] = with_size(b, OP_REM, found, sizes_of(x)[d]);
        found = with_size(b, OP_DIV, found, sizes_of(x)[d]);
    }
    Tensor *is_used =
        binary(b, OP_LT, iota(b, size, 0, 2), narrow(b, counts, 0, count_of(x) - 1, 1));
    return copy_as(b, where(b, is_used, join_row_major(b, columns, rank_of(x), 1), fill), layout);
}

// ---- Arithmetic ----

static Tensor *lower_float_power(Builder *b, const Call *c) {
    Value pair[] = {argument(c, "self"), argument(c, "exponent")};
    for (int i = 0; i < COUNT_OF(pair); i++)
        pair[i] = tensor_value(cast(b, pair[i].tensor, TENON_FLOAT64));
    return apply_named(b, c, "aten::pow", COUNT_OF(pair), pair).tensor;
}

// How old TorchScript files spell `to`: `_cast_Float`, say.
static Tensor *lower_named_cast(Builder *b, const Call *c) {
    DType dtype = 0;
    while (!dtype_exists(dtype) || !name_has(c, dtype_torch_name(dtype)))
        dtype++;
    Tensor *x = operand(c, "self");
    return x->dtype == dtype ? x : finish_as(b, x, dtype, layout_like(x));
}

// Rounds to the values that codes from `quant_min` to `quant_max` stand for, as a model does that
// was trained to be quantised. A NaN takes the lowest code.
static Tensor *lower_fake_quantize(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Tensor *scale = operand(c, "scale");
    Tensor *zero = operand(c, "zero_point");
    bool has_channels = has_parameter(c, "axis");
    int64_t axis = int_argument_or(b, c, "axis?", 0);
    if (x->dtype != TENON_FLOAT32 || (!scale->is_number && scale->dtype != x->dtype) ||
        (!zero->is_number && zero->dtype != TENON_INT32))
        unsupported("the input and the scale are not float32, or the zero point is not int32");
    int64_t count = has_channels ? reduced_count(x, DIM_BIT(wrap_dim(axis, rank_of(x)))) : 1;
    if (axis < 0 || count_of(scale) != count || count_of(zero) != count ||
        (has_channels && (rank_of(scale) != 1 || rank_of(zero) != 1 || !rank_of(x))))
        unsupported("there is not one scale and zero point for the tensor, or for each channel");
    Layout each = reduced_sizes(x, has_channels ? ~DIM_BIT(axis) : all_dims(x));
    scale = reshape(b, cast(b, scale, x->dtype), each);
    zero = reshape(b, cast(b, zero, x->dtype), each);
    Tensor *low = cast(b, operand(c, "quant_min"), x->dtype);
    Tensor *high = cast(b, operand(c, "quant_max"), x->dtype);
    require_none(b, unary(b, OP_NOT, is_between(b, zero, low, high)), TENON_ERROR_INVALID,
                 "a zero point must be between quant_min and quant_max");
    Tensor *codes =
        binary(b, OP_ADD, unary(b, OP_ROUND, binary(b, OP_MUL, x, reciprocal(b, scale))), zero);
    if (has_channels && !follows_cuda(b)) // eager goes through an int64, which overflows downwards
        codes = where(b, with_constant(b, OP_LT, codes, 0x1p63), codes, low);
    codes = binary(b, OP_LOWER, binary(b, OP_UPPER, low, codes), high);
    return copy_as(b, binary(b, OP_MUL, binary(b, OP_SUB, codes, zero), scale), layout_like(x));
}

// `linspace` or `logspace` between the values of tensors.
static Tensor *lower_spaced_between(Builder *b, const Call *c) {
    Value arguments[MAX_PARAMETERS];
    for (int i = 0; i < c->args.count; i++) {
        arguments[i] = c->args.items[i];
        if (arguments[i].kind != TENON_KIND_TENSOR)
            continue;
        Tensor *end = arguments[i].tensor;
        require_no_dims(end);
        arguments[i] = tensor_value(read_number(b, end, kind_dtype(dtype_kind(end->dtype))));
    }
    return apply_named(b, c, c->node->kind, c->args.count, arguments).tensor;
}

// torch.compile writes an optimiser's `alpha` and `value` with this. In eager it rounds twice.
static Tensor *lower_fma(Builder *b, const Call *c) {
    Tensor *product = APPLY(b, c, "aten::mul", argument(c, "a"), argument(c, "b"));
    return APPLY(b, c, "aten::add", tensor_value(product), argument(c, "c"));
}

// Integers are compared as floats, unless they are equal.
static Tensor *lower_isclose(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Tensor *y = require_same_dtype(x, operand(c, "other"));
    DType dtype = dtype_is_float(x->dtype) ? x->dtype : b->default_float;
    Layout layout = elementwise_layout(b, (Tensor *[]){x, y}, 2);
    Tensor *is_close = binary(b, OP_EQ, widen(b, x), widen(b, y));
    x = round_to(b, x, dtype);
    y = round_to(b, y, dtype);
    Tensor *relative = cast(b, operand(c, "rtol"), x->dtype);
    Tensor *absolute = cast(b, operand(c, "atol"), x->dtype);
    if (!decide_truth(b, is_at_least(b, binary(b, OP_MIN, relative, absolute), 0)))
        invalid("the tolerances must not be negative");
    Tensor *allowed = unary(b, OP_ABS, round_to(b, binary(b, OP_MUL, y, relative), dtype));
    allowed = round_to(b, binary(b, OP_ADD, allowed, round_to(b, absolute, dtype)), dtype);
    Tensor *error = unary(b, OP_ABS, round_to(b, binary(b, OP_SUB, x, y), dtype));
    Tensor *is_within = binary(b, OP_AND, binary(b, OP_LE, error, allowed),
                               with_constant(b, OP_LT, error, INFINITY));
    is_close = binary(b, OP_OR, is_close, is_within);
    if (bool_argument(b, c, "equal_nan"))
        is_close = binary(b, OP_OR, is_close,
                          binary(b, OP_AND, binary(b, OP_NE, x, x), binary(b, OP_NE, y, y)));
    return copy_as(b, is_close, layout);
}

static Tensor *lower_allclose(Builder *b, const Call *c) {
    Tensor *is_close = lower_isclose(b, c);
    return read_number(b, reduce(b, OP_MIN, is_close, all_dims(is_close), DROP_DIMS), TENON_BOOL);
}

// ---- Comparing each with all ----

// Rounds both to their common dtype, and widens them if that is a 16-bit float.
static void promote_pair(Builder *b, Tensor **pair) {
    DType dtype = result_type(b, pair, 2);
    for (int i = 0; i < 2; i++)
        pair[i] = round_to(b, pair[i], dtype);
}

static Tensor *lower_isin(Builder *b, const Call *c) {
    Tensor *pair[] = {operand(c, "elements"), operand(c, "test_elements")};
    if (pair[0]->dtype == TENON_BOOL || pair[1]->dtype == TENON_BOOL)
        invalid("does not support bool input");
    Tensor *searched = isin_by_builtin(b, c);
    if (searched)
        return searched;
    promote_pair(b, pair);
    int last = rank_of(pair[0]);
    Tensor *equal = binary(b, OP_EQ, unsqueeze(b, pair[0], last), flatten(b, pair[1]));
    Tensor *found = reduce(b, OP_MAX, equal, DIM_BIT(last), DROP_DIMS);
    return finish(b, bool_argument(b, c, "invert") ? unary(b, OP_NOT, found) : found, TENON_BOOL);
}

static Tensor *lower_count_nonzero(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Tensor *ones = cast(b, cast(b, x, TENON_BOOL), TENON_INT64);
    return reduce(b, OP_ADD, ones, dims_argument(b, c, "dim", rank_of(x)), DROP_DIMS);
}

// ---- Norms ----

static Tensor *length_along(Builder *b, const Call *c, Tensor *x, Value dims) {
    return APPLY(b, c, "aten::linalg_vector_norm", tensor_value(x), int_value(b, 2), dims,
                 bool_value(b, true));
}

static Tensor *lower_cosine_similarity(Builder *b, const Call *c) {
    Tensor *pair[] = {operand(c, "x1"), operand(c, "x2")};
    DType dtype = result_type(b, pair, 2);
    if (!dtype_is_float(dtype))
        invalid("the common dtype must be a floating point one, but is %s", dtype_name(dtype));
    Layout both = broadcast_sizes(b, pair, 2);
    Value dims = list_of_int(b, int_argument(b, c, "dim"));
    Value units[2];
    for (int i = 0; i < 2; i++) {
        Tensor *x = expand(b, cast(b, pair[i], dtype), both);
        Tensor *length = APPLY(b, c, "aten::clamp_min", tensor_value(length_along(b, c, x, dims)),
                               argument(c, "eps"));
        units[i] = tensor_value(APPLY(b, c, "aten::div", tensor_value(x), tensor_value(length)));
    }
    return APPLY(b, c, "aten::sum", apply_named(b, c, "aten::mul", 2, units), dims);
}

static Tensor *norm_of_rows(Builder *b, const Call *c, Tensor *x) {
    return APPLY(b, c, "aten::norm", tensor_value(x), argument(c, "p"), list_of_int(b, -1),
                 bool_value(b, bool_argument(b, c, "keepdim?")));
}

static Tensor *lower_dist(Builder *b, const Call *c) {
    Tensor *apart = APPLY(b, c, "aten::sub", argument(c, "self"), argument(c, "other"));
    return APPLY(b, c, "aten::norm", tensor_value(apart), argument(c, "p"));
}

static Tensor *lower_pairwise_distance(Builder *b, const Call *c) {
    Tensor *apart = APPLY(b, c, "aten::sub", argument(c, "x1"), argument(c, "x2"));
    apart = APPLY(b, c, "aten::add", tensor_value(apart), argument(c, "eps"));
    return norm_of_rows(b, c, apart);
}

// Whether eager takes a less exact way, by matrix products.
static bool measures_by_products(Builder *b, const Call *c) {
    enum { IF_MANY_ROWS, ALWAYS, FEW_ROWS = 25 };
    int64_t mode = int_argument_or(b, c, "compute_mode", IF_MANY_ROWS);
    int64_t rows = max_int(size_from_end(operand(c, "x1"), 2), size_from_end(operand(c, "x2"), 2));
    return decide_truth(b, with_constant(b, OP_EQ, cast(b, operand(c, "p"), TENON_FLOAT64), 2)) &&
           (mode == ALWAYS || (mode == IF_MANY_ROWS && rows > FEW_ROWS));
}

// |x|^2 - 2 x.y + |y|^2, as in eager. The terms cancel for rows that are close, so they are
// float64.
static Tensor *distances_by_products(Builder *b, Tensor *x, Tensor *y) {
    Tensor *pair[] = {cast(b, x, TENON_FLOAT64), cast(b, y, TENON_FLOAT64)};
    Tensor *squares[2];
    for (int i = 0; i < COUNT_OF(pair); i++)
        squares[i] = reduce(b, OP_ADD, binary(b, OP_MUL, pair[i], pair[i]),
                            DIM_BIT(rank_of(pair[i]) - 1), KEEP_DIMS);
    int last = rank_of(y) - 1;
    Tensor *products = matrix_product(b, pair[0], transpose(b, pair[1], last - 1, last));
    Tensor *both = binary(b, OP_ADD, squares[0], transpose(b, squares[1], last - 1, last));
    Tensor *square = multiply_add(b, products, constant(b, products, -2), both);
    return unary(b, OP_SQRT, with_constant(b, OP_MAX, cast(b, square, TENON_FLOAT32), 0));
}

// The distances between the rows of two matrices.
static Tensor *lower_cdist(Builder *b, const Call *c) {
    Tensor *x = require_float(operand(c, "x1"));
    Tensor *y = require_float(operand(c, "x2"));
    if (rank_of(x) < 2 || rank_of(y) < 2 || size_from_end(x, 1) != size_from_end(y, 1) ||
        decide_truth(b, with_constant(b, OP_LT, cast(b, operand(c, "p"), TENON_FLOAT64), 0)))
        invalid("takes matrices with one width, and a p that is not negative");
    if (dtype_is_narrow_float(x->dtype) && count_of(x) && count_of(y) &&
        !measures_by_products(b, c))
        refuse_dtype(x->dtype);
    if (x->dtype != y->dtype && count_of(x) && count_of(y))
        invalid("the operands must have the same dtype");
    y = cast(b, y, x->dtype);
    if (x->dtype == TENON_FLOAT32 && count_of(x) && count_of(y) &&
        b->prims.traits_of(b->prims.device)->has_cheap_float64 && measures_by_products(b, c))
        return finish(b, distances_by_products(b, x, y), x->dtype);
    Tensor *apart = binary(b, OP_SUB, unsqueeze(b, widen(b, x), rank_of(x) - 1),
                           unsqueeze(b, widen(b, y), rank_of(y) - 2));
    return cast(b, norm_of_rows(b, c, apart), x->dtype);
}

// The distance from each row to each later one. Counted from the end, the pairs form a triangle
// whose line r has r + 1 of them, so a square root finds a pair's line.
static Tensor *lower_pdist(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Tensor *p = operand(c, "p");
    if (rank_of(x) != 2 || !dtype_is_float(x->dtype) || dtype_is_narrow_float(x->dtype) ||
        !count_of(x) || sizes_of(x)[0] > INT32_MAX || !decide_truth(b, is_at_least(b, p, 0)))
        unsupported(
            "takes a float32 or float64 matrix with elements, and a p that is not negative");
    if (!node_is(c->node, "aten::pdist") && !layout_is_contiguous(layout_of(x)))
        invalid("the input must be contiguous");
    int64_t rows = sizes_of(x)[0];
    Tensor *pair = flip(b, iota(b, rows * (rows - 1) / 2, 0, 1), DIM_BIT(0));
    Tensor *ordinal = with_constant(b, OP_ADD, cast(b, pair, TENON_FLOAT64), 1);
    Tensor *root = unary(b, OP_SQRT, with_constant(b, OP_MUL, ordinal, 2));
    Tensor *line = cast(b, with_constant(b, OP_SUB, root, 0.5), TENON_INT64);
    Tensor *earlier = with_constant(b, OP_SHR, multiply_add(b, line, line, line), 1);
    Tensor *first = binary(b, OP_SUB, size_constant(b, line, rows - 2), line);
    Tensor *second =
        binary(b, OP_SUB, size_constant(b, line, rows - 1), binary(b, OP_SUB, pair, earlier));
    Tensor *apart = binary(b, OP_SUB, pick(b, x, 0, first), pick(b, x, 0, second));
    return norm_of_rows(b, c, apart);
}

// v's direction with g's length. The length is taken over all dimensions except `dim`, and for
// _weight_norm a `dim` of -1 means over all.
static Value lower_weight_norm(Builder *b, const Call *c) {
    Tensor *g = operand(c, "g");
    DType dtype = require_float(operand(c, "v"))->dtype;
    Tensor *v = widen(b, operand(c, "v"));
    DimSet dims = all_dims(v);
    if (int_argument(b, c, "dim") != -1 || c->row->flags & MANY)
        dims &= ~DIM_BIT(dim_argument(b, c, "dim", rank_of(v)));
    if (g->dtype != dtype)
        unsupported("the operands have different dtypes");
    Tensor *length = unary(b, OP_SQRT, reduce(b, OP_ADD, binary(b, OP_MUL, v, v), dims, KEEP_DIMS));
    Tensor *scaled = binary(b, OP_MUL, v, binary(b, OP_DIV, widen(b, g), length));
    return RESULTS(b, c, finish(b, scaled, dtype), length);
}

#define CLOSE "(Tensor self, Tensor other, float rtol=1e-5, float atol=1e-8, bool equal_nan=False)"

// clang-format off
const Operator COMPOSITE_OPERATORS[] = {
    {"channel_shuffle|native_channel_shuffle(Tensor self, int groups)", PLAIN, ROW_MAJOR_ON_CUDA, .lower = lower_channel_shuffle},
    {"masked_scatter(Tensor self, Tensor mask, Tensor source)", PLAIN, IN_PLACE, .ternary = lower_masked_scatter},
    {"nonzero_static(Tensor self, int size, int fill_value=-1)", .lower = lower_nonzero_static},
    {"linspace(Operand start, Operand end, int steps, " OPTIONS ")", .lower = lower_spaced_between},
    {"logspace(Operand start, Operand end, int steps, float base=10, " OPTIONS ")", .lower = lower_spaced_between},
    {"float_power(Operand self, Operand exponent)", .lower = lower_float_power},
    {"_cast_Byte|_cast_Char|_cast_Short|_cast_Int|_cast_Long|_cast_Half|_cast_Float|_cast_Double(aliased Tensor self, bool non_blocking=False)", .lower = lower_named_cast},
    {"fake_quantize_per_tensor_affine(Tensor self, Operand scale, Operand zero_point, int quant_min, int quant_max)", .lower = lower_fake_quantize},
    {"fake_quantize_per_channel_affine(Tensor self, Tensor scale, Tensor zero_point, int axis, int quant_min, int quant_max)", .lower = lower_fake_quantize},
    {"isclose" CLOSE, .lower = lower_isclose},
    {"allclose" CLOSE, .lower = lower_allclose},
    {"prims::fma(Operand a, Operand b, Operand c)", .lower = lower_fma},
    {"isin(Operand elements|element, Operand test_elements|test_element, bool assume_unique=False, bool invert=False)", .lower = lower_isin},
    {"count_nonzero(Tensor self, int? dim=None)", .lower = lower_count_nonzero},
    {"count_nonzero(Tensor self, int[] dim)", .lower = lower_count_nonzero},
    {"cosine_similarity(Tensor x1, Tensor x2, int dim=1, float eps=1e-8)", .lower = lower_cosine_similarity},
    {"dist(Tensor self, Tensor other, Scalar p=2)", .lower = lower_dist},
    {"pairwise_distance(Tensor x1, Tensor x2, float p=2, float eps=1e-6, bool keepdim=False)", .lower = lower_pairwise_distance},
    {"cdist|_cdist_forward(Tensor x1, Tensor x2, float p=2, int? compute_mode=None)", PLAIN, WITHOUT_HOST, .lower = lower_cdist},
    {"pdist|_pdist_forward(Tensor self, float p=2)", .lower = lower_pdist},
    {"_weight_norm(Tensor v, Tensor g, int dim=0)", .lower_value = lower_weight_norm},
    {"_weight_norm_interface(Tensor v, Tensor g, int dim=0)", PLAIN, MANY, .lower_value = lower_weight_norm},
    {0},
};
// clang-format on
