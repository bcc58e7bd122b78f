// The operators of the namespace quantized_decomposed, which convert_pt2e puts around a model's
// float operators. They come in pairs, for a scale per tensor, channel, token or group. The pairs
// differ in more than shapes: two round before they add the zero point, and two after.
#include "ops/quantised/steps.h"

#include <float.h>
#include <inttypes.h>

static DType codes_dtype(Builder *b, const Call *c) {
    return dtype_argument(b, c, "dtype", TENON_INT8);
}

// PyTorch's observers give 128 as the zero point of codes from 0 to 127, so a zero point is held
// only to the range of the dtype.
static Tensor *checked_zero_points(Builder *b, const Call *c) {
    Tensor *zero = operand(c, "zero_point|zero_points");
    require_zero_points(b, operand(c, "input"), zero, range_of_dtype(codes_dtype(b, c)));
    return zero;
}

static Tensor *zero_points_to_subtract(Builder *b, const Call *c) {
    return bounded_zero_points(b, c, operand(c, "input"), checked_zero_points(b, c),
                               range_of_dtype(codes_dtype(b, c)));
}

static Tensor *as_codes(Builder *b, const Call *c, Tensor *whole_numbers) {
    DType dtype = codes_dtype(b, c);
    return cast(b, clamp_step(b, c, whole_numbers, range_argument(b, c, dtype)), dtype);
}

// ---- Per tensor ----

// Eager reads a tensor's one element as a Python number. Here it stays a tensor, with no
// dimensions, so that a scale which the same call computes does not end the region.
static Tensor *only_element(Builder *b, const Call *c, Tensor *numbers, const char *what) {
    if (numbers->is_number)
        return numbers;
    require_count(b, operand(c, "input"), numbers, what, 1);
    if (device_of(numbers) != b->prims.device && device_of(numbers) == TENON_CPU)
        numbers = tensor_as_scalar(b, numbers);
    return drop_dims(b, numbers, all_dims(numbers));
}

static Tensor *lower_quantize_tensor(Builder *b, const Call *c) {
    Tensor *x = widen(b, require_quantisable(b, operand(c, "input")));
    Tensor *scale = cast(b, only_element(b, c, operand(c, "scale"), "scale"), TENON_FLOAT64);
    Tensor *zero = only_element(b, c, checked_zero_points(b, c), "zero point");
    require_none(b, with_constant(b, OP_EQ, scale, 0), TENON_ERROR_ZERO_DIVISION,
                 arena_print(b->arena, "%s cannot be quantised with a scale of zero",
                             tensor_label(b, operand(c, "input"))));
    Tensor *inverse = cast(b, reciprocal(b, scale), TENON_FLOAT32);
    Tensor *units = unary(b, OP_ROUND, binary(b, OP_MUL, x, inverse));
    return as_codes(b, c, binary(b, OP_ADD, units, cast(b, zero, TENON_FLOAT32)));
}

static Tensor *lower_dequantize_tensor(Builder *b, const Call *c) {
    Tensor *codes = operand(c, "input");
    require_codes_of(b, codes, codes_dtype(b, c));
    DType dtype = dtype_argument(b, c, "out_dtype", TENON_FLOAT32);
    if (!dtype_is_float(dtype))
        unsupported("the result is not of a float dtype");
    Tensor *scale = only_element(b, c, operand(c, "scale"), "scale");
    Tensor *zero = only_element(b, c, zero_points_to_subtract(b, c), "zero point");
    Tensor *units = round_to(b, codes, dtype);
    // Only the CPU rounds a number to 16 bits before it subtracts it.
    zero = follows_cuda(b) ? cast(b, zero, units->dtype) : round_to(b, zero, dtype);
    units = round_to(b, binary(b, OP_SUB, units, zero), dtype);
    return cast(b, binary(b, OP_MUL, units, cast(b, scale, units->dtype)), dtype);
}

// ---- Per channel. Eager works on a view that has the channels first ----

static int channel_dim(Builder *b, const Call *c) {
    const Tensor *x = operand(c, "input");
    int64_t axis = int_argument(b, c, "axis");
    if (axis < -rank_of(x) || axis >= rank_of(x))
        invalid("%s of sizes %s has no dimension %" PRId64 " to hold its channels",
                tensor_label(b, x), shape_text(b, x), axis);
    return wrap_dim(axis, rank_of(x));
}

// One scale may serve all channels, with one zero point.
static Tensor *for_each_channel(Builder *b, const Call *c, Tensor *numbers, const char *what) {
    if (!numbers)
        return NULL;
    const Tensor *x = operand(c, "input");
    int64_t count = count_of(operand(c, "scales")) == 1 ? 1 : sizes_of(x)[channel_dim(b, c)];
    require_count(b, x, numbers, what, count);
    return placed_at(b, flatten(b, numbers), 0, rank_of(x));
}

static Tensor *lower_quantize_channels(Builder *b, const Call *c) {
    int dim = channel_dim(b, c);
    Tensor *x = transpose(b, widen(b, require_quantisable(b, operand(c, "input"))), 0, dim);
    Tensor *scales = for_each_channel(b, c, operand(c, "scales"), "scale");
    Tensor *zero = for_each_channel(b, c, checked_zero_points(b, c), "zero point");
    Tensor *units = unary_step(b, c, "aten::round", in_units_of(b, c, x, scales));
    return transpose(b, as_codes(b, c, binary_step(b, c, "aten::add", units, zero)), 0, dim);
}

// The steps that the remaining ways of dequantising share.
static Tensor *dequantised(Builder *b, const Call *c, Tensor *codes, Tensor *scales, Tensor *zero) {
    if (!dtype_is_float(scales->dtype))
        invalid("%s has scales of dtype %s, which is not a float",
                tensor_label(b, operand(c, "input")), dtype_name(scales->dtype));
    Tensor *values = binary_step(b, c, "aten::mul", less_zero_points(b, c, codes, zero), scales);
    return cast(b, values, dtype_argument(b, c, "out_dtype|output_dtype", TENON_FLOAT32));
}

static Tensor *lower_dequantize_channels(Builder *b, const Call *c) {
    Tensor *codes = operand(c, "input");
    require_codes_of(b, codes, codes_dtype(b, c));
    range_argument(b, c, codes->dtype);
    int dim = channel_dim(b, c);
    Tensor *scales = for_each_channel(b, c, operand(c, "scales"), "scale");
    Tensor *zero = for_each_channel(b, c, zero_points_to_subtract(b, c), "zero point");
    return transpose(b, dequantised(b, c, transpose(b, codes, 0, dim), scales, zero), 0, dim);
}

// ---- Per token, and per group of a matrix's rows ----

static Tensor *rounded_after_adding(Builder *b, const Call *c, Tensor *x, Tensor *scales,
                                    Tensor *zero) {
    Tensor *shifted = binary_step(b, c, "aten::add", in_units_of(b, c, x, scales), zero);
    return as_codes(b, c, unary_step(b, c, "aten::round", shifted));
}

static Tensor *for_each_token(Builder *b, const Call *c, Tensor *numbers, const char *what) {
    Tensor *x = operand(c, "input");
    broadcast_or_fail(b, (Tensor *[]){x, numbers}, 2, TENON_ERROR_INVALID,
                      arena_print(b->arena, "%s does not fit its %ss: ", tensor_label(b, x), what));
    return numbers;
}

static Tensor *lower_quantize_tokens(Builder *b, const Call *c) {
    Tensor *x = operand(c, "input");
    int64_t tokens = rank_of(x) ? reduced_count(x, all_dims(x) & ~DIM_BIT(rank_of(x) - 1)) : 1;
    Tensor *scales = for_each_token(b, c, operand(c, "scales"), "scale");
    Tensor *zero = for_each_token(b, c, checked_zero_points(b, c), "zero point");
    require_count(b, x, scales, "scale", tokens);
    require_count(b, x, zero, "zero point", tokens);
    return rounded_after_adding(b, c, x, scales, zero);
}

static Tensor *lower_dequantize_tokens(Builder *b, const Call *c) {
    Tensor *scales = for_each_token(b, c, operand(c, "scales"), "scale");
    Tensor *zero = for_each_token(b, c, zero_points_to_subtract(b, c), "zero point");
    return dequantised(b, c, operand(c, "input"), scales, zero);
}

// The input as a matrix with a row for each group. A group may be longer than a row that has just
// one scale.
static Tensor *as_groups(Builder *b, const Call *c) {
    Tensor *x = operand(c, "input");
    const Tensor *scales = operand(c, "scales");
    int64_t size = int_argument(b, c, "group_size");
    bool is_possible = rank_of(x) == 2 && size > 1;
    if (is_possible && size > sizes_of(x)[1] && rank_of(scales) && size_from_end(scales, 1) == 1)
        size = sizes_of(x)[1];
    if (!is_possible || !size || sizes_of(x)[1] % size)
        invalid("%s of sizes %s is not a matrix whose rows divide into groups of %" PRId64,
                tensor_label(b, x), shape_text(b, x), size);
    return reshape(b, x, (Layout){2, {count_of(x) / size, size}, {0}});
}

static Tensor *for_each_group(Builder *b, const Call *c, const Tensor *groups, Tensor *numbers,
                              const char *what) {
    if (!numbers)
        return NULL;
    if (count_of(numbers) != 1)
        require_count(b, operand(c, "input"), numbers, what, sizes_of(groups)[0]);
    return reshape(b, numbers, (Layout){2, {count_of(numbers), 1}, {0}});
}

static Tensor *lower_quantize_groups(Builder *b, const Call *c) {
    Tensor *x = require_float(operand(c, "input"));
    Tensor *groups = as_groups(b, c);
    Tensor *scales = for_each_group(b, c, groups, operand(c, "scales"), "scale");
    Tensor *zero = for_each_group(b, c, groups, checked_zero_points(b, c), "zero point");
    Tensor *wide = widen(b, x);
    require_none(b, binary(b, OP_NE, wide, wide), TENON_ERROR_INVALID,
                 arena_print(b->arena, "%s has a NaN, which has no code", tensor_label(b, x)));
    return reshape(b, rounded_after_adding(b, c, groups, scales, zero), *layout_of(x));
}

static Tensor *lower_dequantize_groups(Builder *b, const Call *c) {
    Tensor *groups = as_groups(b, c);
    Tensor *scales = for_each_group(b, c, groups, operand(c, "scales"), "scale");
    Tensor *zero = for_each_group(b, c, groups, zero_points_to_subtract(b, c), "zero point");
    return reshape(b, dequantised(b, c, groups, scales, zero), *layout_of(operand(c, "input")));
}

// ---- Choosing scales and zero points ----

static Value lower_choose_for_tensor(Builder *b, const Call *c) {
    enum { MIDDLE_OF_UINT8 = 128 };
    Tensor *x = require_quantisable(b, operand(c, "input"));
    CodeRange range = range_argument(b, c, codes_dtype(b, c));
    if (range.lowest > 0 || range.highest < 0 || range.lowest == range.highest)
        invalid("the range of the codes must include 0, and one other number");
    Extremes extremes = extremes_along(b, c, x, all_dims(x), DROP_DIMS);
    bool is_symmetric = name_has(c, "symmetric");
    Tensor *scale = (is_symmetric ? symmetric_scale : asymmetric_scale)(b, c, extremes, range);
    Layout one = {1, {1}, {1}};
    Tensor *eps = finish_as(b, operand(c, "eps"), b->default_float, one);
    scale = binary_step(b, c, "aten::maximum", scale, eps);
    Tensor *zero = python_int(b, codes_dtype(b, c) == TENON_UINT8 ? MIDDLE_OF_UINT8 : 0);
    if (!is_symmetric) {
        Tensor *low_units = binary_step(b, c, "aten::div", extremes.low, scale);
        Tensor *rounded = cast(b, unary_step(b, c, "aten::round", low_units), TENON_INT32);
        zero = binary_step(b, c, "aten::rsub", rounded, python_int(b, range.lowest));
        zero = clamp_step(b, c, zero, range);
    }
    zero = finish_as(b, zero, TENON_INT64, one);
    return RESULTS(b, c, cast(b, scale, TENON_FLOAT64), zero);
}

static Value lower_choose_for_tokens(Builder *b, const Call *c) {
    const double SMALLEST_PEAK = 1e-5;
    if (codes_dtype(b, c) != TENON_INT8)
        invalid("scales for tokens can only be chosen for int8 codes");
    Tensor *magnitudes = unary_step(b, c, "aten::abs", require_float(operand(c, "input")));
    Value last = list_of_int(b, -1);
    Tensor *peaks = APPLY(b, c, "aten::amax", tensor_value(magnitudes), last, bool_value(b, true));
    if (peaks->dtype == TENON_FLOAT16)
        peaks = widen(b, peaks);
    peaks = binary_step(b, c, "aten::clamp_min", peaks, python_float(b, SMALLEST_PEAK));
    Tensor *scales = binary_step(b, c, "aten::div", peaks, python_int(b, INT8_MAX));
    return RESULTS(b, c, scales, zeros(b, scales, layout_like(scales)));
}

// The zero point could be measured from either extreme. Eager takes the one that is nearer zero.
static Value lower_choose_asymmetric_for_tokens(Builder *b, const Call *c) {
    Tensor *x = require_float(operand(c, "input"));
    CodeRange range = range_of_dtype(TENON_INT8);
    Extremes extremes = extremes_along(b, c, x, DIM_BIT(wrap_dim(-1, rank_of(x))), KEEP_DIMS);
    Tensor *scales = asymmetric_scale(b, c, extremes, range);
    scales = binary_step(b, c, "aten::clamp_min", scales, python_float(b, FLT_EPSILON));
    Tensor *low_units = binary_step(b, c, "aten::div", extremes.low, scales);
    Tensor *high_units = binary_step(b, c, "aten::div", extremes.high, scales);
    Tensor *lowest = python_int(b, range.lowest);
    Tensor *highest = python_int(b, range.highest);
    Tensor *low_error = binary_step(b, c, "aten::add", low_units, lowest);
    Tensor *high_error = binary_step(b, c, "aten::add", high_units, highest);
    Tensor *balance = binary_step(b, c, "aten::add", low_error, high_error);
    Tensor *uses_low = is_positive(b, widen(b, balance));
    Tensor *from_low = binary_step(b, c, "aten::rsub", low_units, lowest);
    Tensor *from_high = binary_step(b, c, "aten::rsub", high_units, highest);
    Tensor *zero = APPLY(b, c, "aten::where", tensor_value(uses_low), tensor_value(from_low),
                         tensor_value(from_high));
    zero = cast(b, unary_step(b, c, "aten::round", clamp_step(b, c, zero, range)), TENON_INT64);
    return RESULTS(b, c, cast(b, scales, TENON_FLOAT64), zero);
}

#define PER_TENSOR                                                                                 \
    "(Tensor input, Operand scale, Operand zero_point, Operand quant_min, Operand quant_max, int " \
    "dtype"
#define CODES "int quant_min, int quant_max, int dtype"

// clang-format off
const Operator DECOMPOSED_OPERATORS[] = {
    {"quantized_decomposed::quantize_per_tensor" PER_TENSOR ")", .lower = lower_quantize_tensor},
    {"quantized_decomposed::dequantize_per_tensor" PER_TENSOR ", *, int? out_dtype=None)", .lower = lower_dequantize_tensor},
    {"quantized_decomposed::quantize_per_channel(Tensor input, Tensor scales, Tensor zero_points, int axis, " CODES ")", .lower = lower_quantize_channels},
    {"quantized_decomposed::dequantize_per_channel(Tensor input, Tensor scales, Tensor? zero_points, int axis, " CODES ", *, int? out_dtype=None)", .lower = lower_dequantize_channels},
    {"quantized_decomposed::quantize_per_token(Tensor input, Tensor scales, Tensor zero_points, " CODES ")", .lower = lower_quantize_tokens},
    {"quantized_decomposed::dequantize_per_token(Tensor input, Tensor scales, Tensor zero_points, " CODES ", int output_dtype)", .lower = lower_dequantize_tokens},
    {"quantized_decomposed::quantize_per_channel_group(Tensor input, Tensor scales, Tensor zero_points, " CODES ", int group_size)", .lower = lower_quantize_groups},
    {"quantized_decomposed::dequantize_per_channel_group(Tensor input, Tensor scales, Tensor? zero_points, " CODES ", int group_size, int output_dtype)", .lower = lower_dequantize_groups},
    {"quantized_decomposed::choose_qparams|quantized_decomposed::choose_qparams_symmetric(Tensor input, int quant_min, int quant_max, float eps, int dtype)", PLAIN, MANY, .lower_value = lower_choose_for_tensor},
    {"quantized_decomposed::choose_qparams_per_token(Tensor input, int dtype)", PLAIN, MANY, .lower_value = lower_choose_for_tokens},
    {"quantized_decomposed::choose_qparams_per_token_asymmetric|quantized_decomposed::_choose_qparams_per_token_asymmetric_impl(Tensor input, int dtype)", PLAIN, MANY, .lower_value = lower_choose_asymmetric_for_tokens},
    {0},
};
// clang-format on
