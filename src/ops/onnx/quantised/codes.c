// Between values and codes: QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear.
#include "ops/onnx/quantised/quantised.h"

#include <inttypes.h>

Tensor *require_bytes(Tensor *x) {
    if (!dtype_is_byte(x->dtype))
        invalid("the codes must be int8 or uint8, but are %s", dtype_name(x->dtype));
    return x;
}

// ---- Scales and zero points ----

static Tensor *single(Builder *b, Tensor *part) {
    return part ? cast(b, as_single(b, part), part->dtype) : NULL;
}

Scaling whole_scaling(Builder *b, Tensor *scale, Tensor *zero) {
    return (Scaling){single(b, scale), single(b, zero)};
}

static Tensor *part_along(Builder *b, Tensor *part, const Tensor *x, int dim) {
    if (!part || count_of(part) == 1)
        return single(b, part);
    if (rank_of(part) != 1 || dim < 0 || dim >= rank_of(x) || count_of(part) != sizes_of(x)[dim])
        invalid("scales or zero points of sizes %s do not fit dimension %d of sizes %s",
                shape_text(b, part), dim, shape_text(b, x));
    return placed_at(b, part, dim, rank_of(x));
}

Scaling scaling_along(Builder *b, Scaling given, const Tensor *x, int dim) {
    return (Scaling){part_along(b, given.scale, x, dim), part_along(b, given.zero, x, dim)};
}

// The last block may be short.
static Tensor *part_in_blocks(Builder *b, Tensor *part, const Tensor *x, int dim, int64_t block) {
    if (!part)
        return NULL;
    int64_t size = sizes_of(x)[dim];
    block = min_int(block, max_int(size, 1));
    Layout wanted = resized(x, dim, divide_up(size, block));
    if (!layout_same_sizes(layout_of(part), &wanted))
        invalid("sizes %s in blocks of %" PRId64 " need scales and zero points of sizes %s, not %s",
                shape_text(b, x), block, sizes_text(b, &wanted), shape_text(b, part));
    return narrow(b, repeat_each(b, part, dim, block), dim, 0, size);
}

Scaling scaling_in_blocks(Builder *b, Scaling given, const Tensor *x, int dim, int64_t block) {
    if (block < 1)
        invalid("block_size must be positive, but is %" PRId64, block);
    return (Scaling){part_in_blocks(b, given.scale, x, dim, block),
                     part_in_blocks(b, given.zero, x, dim, block)};
}

// With one scale, the axis counts for nothing.
static Scaling read_scaling(Builder *b, const Call *c, const Tensor *x) {
    Scaling given = {require_float(operand(c, "scale")), operand(c, "zero_point")};
    if (count_of(given.scale) == 1)
        return whole_scaling(b, given.scale, given.zero);
    int dim = dim_argument(b, c, "axis", rank_of(x));
    int64_t block = int_argument(b, c, "block_size");
    return block && rank_of(x) ? scaling_in_blocks(b, given, x, dim, block)
                               : scaling_along(b, given, x, dim);
}

// Of the elements and zero.
static Tensor *extreme(Builder *b, Op op, Tensor *x) {
    return with_constant(b, op, drop_dims(b, reduce_in_order(b, op, x, all_dims(x)), all_dims(x)),
                         0);
}

Scaling dynamic_scaling(Builder *b, Tensor *x) {
    if (x->dtype != TENON_FLOAT32)
        invalid("the input must be float32, but is %s", dtype_name(x->dtype));
    Tensor *low = extreme(b, OP_MIN, x);
    Tensor *width = binary(b, OP_SUB, extreme(b, OP_MAX, x), low);
    Tensor *scale = where(b, with_constant(b, OP_EQ, width, 0), constant(b, x, 1),
                          with_constant(b, OP_DIV, width, UINT8_MAX));
    Tensor *zero = values_to_codes(b, unary(b, OP_NEG, low), (Scaling){scale, NULL}, TENON_UINT8);
    return (Scaling){scale, zero};
}

// ---- Conversions ----

Tensor *to_steps(Builder *b, Tensor *codes, Tensor *zero) {
    Tensor *steps = cast(b, codes, TENON_INT32);
    if (!zero)
        return steps;
    require_same_dtype(codes, zero);
    return binary(b, OP_SUB, steps, cast(b, zero, TENON_INT32));
}

static Tensor *scale_in_float32(Builder *b, Scaling scaling) {
    return cast(b, require_float(scaling.scale), TENON_FLOAT32);
}

Tensor *to_values(Builder *b, Tensor *codes, Scaling scaling) {
    Tensor *steps = cast(b, to_steps(b, codes, scaling.zero), TENON_FLOAT32);
    return binary(b, OP_MUL, steps, scale_in_float32(b, scaling));
}

// A NaN becomes the lowest code.
Tensor *steps_to_codes(Builder *b, Tensor *steps, Tensor *zero, DType dtype) {
    Tensor *codes = unary(b, OP_ROUND, steps);
    codes = zero ? binary(b, OP_ADD, codes, cast(b, zero, codes->dtype)) : codes;
    codes = binary(b, OP_UPPER, constant(b, codes, dtype_lowest(dtype)), codes);
    return cast(b, with_constant(b, OP_LOWER, codes, dtype_highest(dtype)), dtype);
}

Tensor *values_to_codes(Builder *b, Tensor *values, Scaling scaling, DType dtype) {
    Tensor *steps = binary(b, OP_DIV, values, scale_in_float32(b, scaling));
    return steps_to_codes(b, steps, scaling.zero, dtype);
}

// ---- The operators ----

// From opset 23 the quotient has a precision, which is the scale's unless the node says otherwise.
static Tensor *lower_quantise(Builder *b, const Call *c) {
    Tensor *x = operand(c, "x");
    Scaling scaling = read_scaling(b, c, x);
    DType dtype =
        type_argument(b, c, "output_dtype", scaling.zero ? scaling.zero->dtype : TENON_UINT8);
    if (scaling.zero && scaling.zero->dtype != dtype)
        invalid("output_dtype is %s, but the zero point is %s", dtype_name(dtype),
                dtype_name(scaling.zero->dtype));
    if (!dtype_is_byte(dtype) && dtype != TENON_INT16)
        unsupported("Tenon does not quantise to %s", dtype_name(dtype));
    DType precision = type_argument(b, c, "precision",
                                    opset_of(c) < 23 ? TENON_FLOAT32 : operand(c, "scale")->dtype);
    if (!dtype_is_float(precision))
        invalid("precision must be a type of float, but is %s", dtype_name(precision));
    Tensor *steps =
        binary(b, OP_DIV, round_to(b, x, precision), round_to(b, scaling.scale, precision));
    return steps_to_codes(b, round_to(b, steps, precision), scaling.zero, dtype);
}

static Tensor *lower_dequantise(Builder *b, const Call *c) {
    Tensor *x = operand(c, "x");
    Scaling scaling = read_scaling(b, c, x);
    DType dtype = type_argument(b, c, "output_dtype", operand(c, "scale")->dtype);
    if (!dtype_is_integer(x->dtype) || x->dtype == TENON_INT64 || !dtype_is_float(dtype))
        invalid("%s cannot be dequantised to %s", dtype_name(x->dtype), dtype_name(dtype));
    return cast(b, to_values(b, x, scaling), dtype);
}

static Value lower_dynamic(Builder *b, const Call *c) {
    Tensor *x = operand(c, "x");
    Scaling scaling = dynamic_scaling(b, x);
    Value results[] = {tensor_value(values_to_codes(b, x, scaling, TENON_UINT8)),
                       tensor_value(scaling.scale), tensor_value(scaling.zero)};
    return sequence_of(b, TENON_KIND_TUPLE, results, COUNT_OF(results));
}

#define LINEAR "(Tensor x, Tensor scale, Tensor? zero_point=None, *, int axis=1, int block_size=0, "

// clang-format off
const Operator ONNX_CODE_OPERATORS[] = {
    {"onnx::QuantizeLinear|microsoft::QuantizeLinear" LINEAR "int output_dtype=0, int precision=0, int saturate=1)", .lower = lower_quantise},
    {"onnx::DequantizeLinear|microsoft::DequantizeLinear" LINEAR "int output_dtype=0)", .lower = lower_dequantise},
    {"onnx::DynamicQuantizeLinear(Tensor x)", PLAIN, SOME, .lower_value = lower_dynamic},
    {0},
};
// clang-format on
