// The steps and checks that quantisers' operators are made of. steps.h says why they are written
// so.
#include "ops/quantised/steps.h"

#include <inttypes.h>

Tensor *unary_step(Builder *b, const Call *c, const char *name, Tensor *x) {
    return APPLY(b, c, name, tensor_value(x));
}

Tensor *binary_step(Builder *b, const Call *c, const char *name, Tensor *x, Tensor *y) {
    return APPLY(b, c, name, tensor_value(x), tensor_value(y));
}

Tensor *python_int(Builder *b, int64_t number) {
    return int_value(b, number).tensor;
}

Tensor *python_float(Builder *b, double number) {
    return float_value(b, number).tensor;
}

// ---- Ranges of codes ----

CodeRange range_of_dtype(int64_t dtype) {
    // PyTorch's numbers for uint1 and int1. Those for 2 to 7 bits follow each.
    enum { UINT1 = 30, INT1 = 37, WIDTHS = 7 };
    if (dtype >= UINT1 && dtype < UINT1 + WIDTHS)
        return (CodeRange){0, (2 << (dtype - UINT1)) - 1};
    if (dtype >= INT1 && dtype < INT1 + WIDTHS)
        return (CodeRange){-(1 << (dtype - INT1)), (1 << (dtype - INT1)) - 1};
    switch (dtype) {
    case TENON_UINT8: return (CodeRange){0, UINT8_MAX};
    case TENON_INT8: return (CodeRange){INT8_MIN, INT8_MAX};
    case TENON_INT16: return (CodeRange){INT16_MIN, INT16_MAX};
    case TENON_INT32: return (CodeRange){INT32_MIN, INT32_MAX};
    default: unsupported("Tenon has no codes of dtype number %" PRId64, dtype);
    }
}

// A bound may also be given as a tensor of one element.
static int64_t read_bound(Builder *b, Tensor *bound, int64_t otherwise) {
    if (!bound)
        return otherwise;
    if (!dtype_is_integer(bound->dtype) || count_of(bound) != 1)
        unsupported("a bound of the codes is not one integer");
    return decide_int(b, bound->is_number ? bound : tensor_item(b, bound));
}

CodeRange range_argument(Builder *b, const Call *c, int64_t dtype) {
    CodeRange all = range_of_dtype(dtype);
    CodeRange range;
    range.lowest = read_bound(b, operand(c, "quant_min"), all.lowest);
    range.highest = read_bound(b, operand(c, "quant_max"), all.highest);
    if (range.lowest < all.lowest || range.highest > all.highest || range.lowest > range.highest)
        invalid("codes from %" PRId64 " to %" PRId64 " are not within their dtype's range, %" PRId64
                " to %" PRId64,
                range.lowest, range.highest, all.lowest, all.highest);
    return range;
}

Tensor *clamp_step(Builder *b, const Call *c, Tensor *x, CodeRange range) {
    Value lowest = int_value(b, range.lowest);
    return APPLY(b, c, "aten::clamp", tensor_value(x), lowest, int_value(b, range.highest));
}

// ---- Scales ----

Tensor *in_units_of(Builder *b, const Call *c, Tensor *x, Tensor *scale) {
    return binary_step(b, c, "aten::mul", x, unary_step(b, c, "aten::reciprocal", scale));
}

Extremes extremes_along(Builder *b, const Call *c, Tensor *x, DimSet dims, Keep keep) {
    Value list = sequence_value(b, TENON_KIND_LIST);
    for (int d = 0; d < rank_of(x); d++)
        if (dims & DIM_BIT(d))
            list_append(b, list.list, int_value(b, d));
    Value keeps = bool_value(b, keep == KEEP_DIMS);
    Tensor *low = APPLY(b, c, "aten::amin", tensor_value(x), list, keeps);
    Tensor *high = APPLY(b, c, "aten::amax", tensor_value(x), list, keeps);
    low = binary_step(b, c, "aten::clamp_max", low, python_int(b, 0));
    return (Extremes){low, binary_step(b, c, "aten::clamp_min", high, python_int(b, 0))};
}

Tensor *symmetric_scale(Builder *b, const Call *c, Extremes extremes, CodeRange range) {
    Tensor *below = unary_step(b, c, "aten::neg", extremes.low);
    Tensor *reach = binary_step(b, c, "aten::maximum", below, extremes.high);
    double steps = (double)(range.highest - range.lowest) / 2;
    return binary_step(b, c, "aten::div", reach, python_float(b, steps));
}

Tensor *asymmetric_scale(Builder *b, const Call *c, Extremes extremes, CodeRange range) {
    Tensor *width = binary_step(b, c, "aten::sub", extremes.high, extremes.low);
    double steps = (double)(range.highest - range.lowest);
    return binary_step(b, c, "aten::div", width, python_float(b, steps));
}

// ---- Checks ----

const char *tensor_label(Builder *b, const Tensor *x) {
    return x->storage->name ? arena_print(b->arena, "'%.200s'", x->storage->name) : "a tensor";
}

Tensor *require_quantisable(Builder *b, Tensor *x) {
    if (!dtype_is_float(x->dtype) || x->dtype == TENON_FLOAT64)
        invalid("%s is %s, but only float32, float16 and bfloat16 can be quantised",
                tensor_label(b, x), dtype_name(x->dtype));
    return x;
}

void require_codes_of(Builder *b, const Tensor *x, DType dtype) {
    if (x->dtype != dtype)
        invalid("%s should have %s codes, but is %s", tensor_label(b, x), dtype_name(dtype),
                dtype_name(x->dtype));
}

void require_count(Builder *b, const Tensor *x, const Tensor *numbers, const char *what,
                   int64_t count) {
    if (count_of(numbers) != count)
        invalid("%s of sizes %s needs %" PRId64 " %s%s, but has %ss of sizes %s",
                tensor_label(b, x), shape_text(b, x), count, what, count == 1 ? "" : "s", what,
                shape_text(b, numbers));
}

// Whether a tensor has integers that are known in the call being traced. They are not if the trace
// computes or has written them, or if they are on a GPU.
static bool has_readable_integers(const Builder *b, const Tensor *x) {
    int source = x->storage->source;
    if (source == NONE || b->sources.items[source].is_written || x->view.shift_count ||
        !dtype_is_integer(x->dtype) || !count_of(x))
        return false;
    const TensorObject *sample = b->samples.items[source]->tensor;
    return (sample->device == TENON_CPU || sample->original) && sample->dtype == x->dtype;
}

// A large model has millions of zero points, and every trace asks about them. They are nearly
// always dense bytes, so those have a loop of their own, and a constant remembers the answer.
static CodeRange range_of_elements(const Builder *b, const Tensor *x) {
    int source = x->storage->source;
    int64_t count = count_of(x);
    bool is_dense = layout_is_dense(layout_of(x));
    if (b->sources.items[source].constant && dtype_is_byte(x->dtype) && is_dense &&
        count == x->storage->count) {
        IntegerBounds bounds = source_bounds(b, source);
        return (CodeRange){(int64_t)bounds.least, (int64_t)bounds.greatest};
    }
    const char *data = source_elements(b, source) + x->view.offset * dtype_size(x->dtype);
    if (x->dtype == TENON_INT8 && is_dense) {
        const int8_t *bytes = (const int8_t *)data;
        int8_t lowest = INT8_MAX;
        int8_t highest = INT8_MIN;
        for (int64_t i = 0; i < count; i++) {
            lowest = (int8_t)min_int(lowest, bytes[i]);
            highest = (int8_t)max_int(highest, bytes[i]);
        }
        return (CodeRange){lowest, highest};
    }
    // An expanded tensor may have far more elements than its memory has.
    Layout distinct = *layout_of(x);
    for (int d = 0; d < distinct.rank; d++)
        distinct.sizes[d] = distinct.strides[d] ? distinct.sizes[d] : 1;
    if (layout_count(&distinct) > layout_span(&distinct))
        unsupported("the zero points overlap each other in memory");
    CodeRange range = {INT64_MAX, INT64_MIN};
    for (int64_t i = 0; i < layout_count(&distinct); i++) {
        Scalar element = scalar_load(x->dtype, data, layout_offset(&distinct, i));
        range.lowest = min_int(range.lowest, scalar_to_int(x->dtype, element));
        range.highest = max_int(range.highest, scalar_to_int(x->dtype, element));
    }
    return range;
}

static const char *range_text(Builder *b, CodeRange range) {
    return arena_print(b->arena, "the range of its codes, %" PRId64 " to %" PRId64, range.lowest,
                       range.highest);
}

static const char *outside_message(Builder *b, const Tensor *x, CodeRange range) {
    return arena_print(b->arena, "%s has a zero point outside %s", tensor_label(b, x),
                       range_text(b, range));
}

void require_zero_points(Builder *b, const Tensor *x, Tensor *zero_points, CodeRange range) {
    if (!zero_points || !dtype_is_integer(zero_points->dtype))
        return;
    if (zero_points->is_number) {
        Tensor *lowest = python_int(b, range.lowest);
        Tensor *is_inside = is_between(b, zero_points, lowest, python_int(b, range.highest));
        require_none(b, unary(b, OP_NOT, is_inside), TENON_ERROR_INVALID,
                     outside_message(b, x, range));
        return;
    }
    CodeRange found =
        has_readable_integers(b, zero_points) ? range_of_elements(b, zero_points) : range;
    if (found.lowest < range.lowest || found.highest > range.highest)
        invalid("%s has the zero point %" PRId64 ", outside %s", tensor_label(b, x),
                found.lowest < range.lowest ? found.lowest : found.highest, range_text(b, range));
}

// ---- Subtracting zero points ----

// Of a tensor that is a source.
static bool is_frozen(const Builder *b, const Tensor *x) {
    return b->freezes && b->sources.items[x->storage->source].constant;
}

// The widest of ranges, unless the elements are the same in every call.
static CodeRange frozen_range(const Builder *b, const Tensor *x) {
    if (has_readable_integers(b, x) && is_frozen(b, x))
        return range_of_elements(b, x);
    return (CodeRange){INT64_MIN, INT64_MAX};
}

// The clamp changes nothing that passes the check. It tells the compiler that they are small.
Tensor *bounded_zero_points(Builder *b, const Call *c, const Tensor *codes, Tensor *zero_points,
                            CodeRange range) {
    if (!zero_points || zero_points->is_number || !has_readable_integers(b, zero_points) ||
        is_frozen(b, zero_points) || dtype_size(zero_points->dtype) == 1 ||
        range.highest > UINT8_MAX)
        return zero_points;
    Tensor *bounded = clamp_step(b, c, zero_points, range);
    require_none(b, binary(b, OP_NE, bounded, zero_points), TENON_ERROR_INVALID,
                 outside_message(b, codes, range));
    return bounded;
}

bool are_all_zero(Builder *b, const Tensor *zero_points) {
    CodeRange range = frozen_range(b, zero_points);
    return !range.lowest && !range.highest;
}

Tensor *less_zero_points(Builder *b, const Call *c, Tensor *codes, Tensor *zero_points) {
    if (!zero_points)
        return codes;
    CodeRange range = frozen_range(b, zero_points);
    if (dtype_size(codes->dtype) == 1 && broadcasts_to(b, zero_points, codes)) {
        if (!range.lowest && !range.highest)
            return codes;
        if (zero_points->dtype == TENON_INT64 && range.lowest >= INT16_MIN &&
            range.highest <= INT16_MAX)
            zero_points = cast(b, zero_points, TENON_INT32);
    }
    return binary_step(b, c, "aten::sub", codes, zero_points);
}
