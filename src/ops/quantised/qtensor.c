// Quantised tensors (qtensor_tuples.h): reading and making their tuples, and going between codes
// and values. The arithmetic keeps the order of eager's x86 engine, since any other order rounds
// some elements to the next code, and later layers spread that difference.
#include "ops/quantised/qtensor.h"

#include <inttypes.h>
#include <string.h>

// ---- As values ----

bool datum_is_qtensor(const Datum *datum) {
    if (datum->kind != TENON_KIND_TUPLE || datum->list->count != QTENSOR_ITEMS)
        return false;
    const char *mark = tenon_value_string(&datum->list->items[0]);
    return mark && !strcmp(mark, QTENSOR_MARK);
}

bool is_qtensor(const Builder *b, Value value) {
    if (!b->has_qtensors || value.kind != TENON_KIND_TUPLE)
        return false;
    if (value.list->is_closed)
        return datum_is_qtensor(b->samples.items[value.list->source]);
    Values items = value.list->items;
    return items.count == QTENSOR_ITEMS && items.items[0].kind == TENON_KIND_STRING &&
           !strcmp(items.items[0].string, QTENSOR_MARK);
}

static bool datum_holds_qtensor(Builder *b, const Datum *datum, int depth) {
    spend_on_walk(b, depth);
    if (!kind_has_items(datum->kind))
        return false;
    for (int i = 0; i < datum->list->count; i++)
        if (datum_holds_qtensor(b, &datum->list->items[i], depth + 1))
            return true;
    return datum_is_qtensor(datum);
}

static bool value_holds_qtensor(Builder *b, Value value, int depth) {
    spend_on_walk(b, depth);
    if (!kind_has_items(value.kind))
        return false;
    const List *list = value.list;
    if (list->is_closed && datum_holds_qtensor(b, b->samples.items[list->source], depth))
        return true;
    EACH (const Value, item, list->items)
        if (value_holds_qtensor(b, *item, depth + 1))
            return true;
    return is_qtensor(b, value);
}

bool any_holds_qtensor(Builder *b, Values values) {
    EACH (const Value, value, values)
        if (value_holds_qtensor(b, *value, 0))
            return true;
    return false;
}

static bool is_parameter_for(Builder *b, Value parameter, Tensor *codes) {
    if (parameter.kind != TENON_KIND_TENSOR)
        return kind_is_number(parameter.kind);
    Tensor *x = parameter.tensor;
    return !rank_of(x) || (rank_of(x) == rank_of(codes) && broadcasts_to(b, x, codes));
}

QTensor any_qtensor_of(Builder *b, Value value) {
    if (!is_qtensor(b, value))
        unsupported("expected a tensor that the model has quantised itself");
    const Value *items = list_items(b, value.list).items;
    Tensor *codes = items[QTENSOR_CODES].tensor;
    if (items[QTENSOR_CODES].kind != TENON_KIND_TENSOR ||
        (codes->dtype != TENON_INT8 && codes->dtype != TENON_UINT8) ||
        !is_parameter_for(b, items[QTENSOR_SCALE], codes) ||
        !is_parameter_for(b, items[QTENSOR_ZERO], codes))
        invalid("the parts of a quantised tensor do not fit together");
    return (QTensor){codes,
                     {codes->dtype, items[QTENSOR_SCALE].tensor, items[QTENSOR_ZERO].tensor}};
}

QTensor qtensor_of(Builder *b, Value value) {
    QTensor q = any_qtensor_of(b, value);
    if (rank_of(q.coding.scale) || rank_of(q.coding.zero))
        unsupported("this takes a tensor with one scale, and not with one for each channel");
    return q;
}

Value qtensor_value(Builder *b, QTensor q) {
    Value items[QTENSOR_ITEMS] = {{TENON_KIND_STRING, .string = QTENSOR_MARK},
                                  tensor_value(q.codes),
                                  tensor_value(q.coding.scale),
                                  tensor_value(q.coding.zero)};
    return sequence_of(b, TENON_KIND_TUPLE, items, QTENSOR_ITEMS);
}

const Value *packed_items(Builder *b, Value packed, int count) {
    if (packed.kind != TENON_KIND_TUPLE || list_items(b, packed.list).count != count)
        unsupported("expected this layer's packed weights, from a TorchScript file");
    return packed.list->items.items;
}

// ---- Codings ----

Coding given_coding(Builder *b, DType dtype, Tensor *scale, Tensor *zero) {
    Coding coding = {dtype, tensor_item(b, scale), cast(b, tensor_item(b, zero), TENON_INT64)};
    Tensor *lowest = constant(b, coding.zero, dtype_lowest(dtype));
    Tensor *highest = constant(b, coding.zero, dtype_highest(dtype));
    if (!decide_truth(b, is_between(b, coding.zero, lowest, highest)))
        invalid("the zero point %" PRId64 " is out of the range of %s", decide_int(b, coding.zero),
                dtype_name(dtype));
    return coding;
}

Coding fixed_coding(Builder *b, DType dtype, double scale, int64_t zero) {
    return (Coding){dtype, float_value(b, scale).tensor, int_value(b, zero).tensor};
}

static Tensor *extreme_with_zero(Builder *b, Op op, Tensor *x) {
    Tensor *extreme = reduce(b, op, x, all_dims(x), DROP_DIMS);
    return cast(b, with_constant(b, op, extreme, 0), TENON_FLOAT64);
}

// Either end of the range gives the zero point. They differ only by rounding, but that decides a
// half, which a range such as tanh's -1 to 1 gives. So this takes the end that eager takes.
static Tensor *zero_point_for(Builder *b, Tensor *const *ends, Tensor *scale, const double *codes) {
    Tensor *zeros[2], *errors[2];
    for (int i = 0; i < 2; i++) {
        Tensor *steps = binary(b, OP_DIV, ends[i], scale);
        Tensor *code = constant(b, steps, codes[i]);
        zeros[i] = binary(b, OP_SUB, code, steps);
        errors[i] = binary(b, OP_SUB, unary(b, OP_ABS, code), unary(b, OP_ABS, steps));
    }
    Tensor *zero = where(b, binary(b, OP_LT, errors[0], errors[1]), zeros[0], zeros[1]);
    zero = clamp(b, zero, constant(b, zero, codes[0]), constant(b, zero, codes[1]));
    return cast(b, unary(b, OP_ROUND, zero), TENON_FLOAT32);
}

// A range that is empty, or so small that the scale has no inverse in float32, gets a scale of 0.1.
// No scale is below float16's smallest normal number.
Coding dynamic_coding(Builder *b, Tensor *x, DType dtype, bool reduces_range) {
    static const double NO_INVERSE = 0x1p-128, FOR_NO_RANGE = 0.1, SMALLEST_SCALE = 6.1e-5F;
    int lowest = (int)dtype_lowest(dtype) / (reduces_range ? 2 : 1);
    int highest = (int)dtype_highest(dtype) / (reduces_range ? 2 : 1);
    Tensor *ends[2];
    ends[0] = extreme_with_zero(b, OP_MIN, x);
    ends[1] = extreme_with_zero(b, OP_MAX, x);
    Tensor *scale = with_constant(b, OP_DIV, binary(b, OP_SUB, ends[1], ends[0]), highest - lowest);
    Tensor *has_no_range = with_constant(b, OP_LE, scale, NO_INVERSE);
    scale = where(b, has_no_range, constant(b, scale, FOR_NO_RANGE), scale);
    Tensor *zero = zero_point_for(b, ends, scale, (double[]){lowest, highest});
    return (Coding){dtype, with_constant(b, OP_MAX, scale, SMALLEST_SCALE), zero};
}

Tensor *scale_of(Builder *b, Coding coding) {
    return cast(b, coding.scale, TENON_FLOAT32);
}

Tensor *zero_of(Builder *b, Coding coding) {
    return cast(b, coding.zero, TENON_FLOAT32);
}

// ---- Codes and values ----

Tensor *steps_of(Builder *b, QTensor q) {
    Tensor *codes = cast(b, q.codes, TENON_FLOAT32);
    Tensor *zero = q.coding.zero;
    if (zero->is_number && is_fixed(b, zero) && !decide_truth(b, zero))
        return codes;
    return binary(b, OP_SUB, codes, zero_of(b, q.coding));
}

Tensor *values_of(Builder *b, QTensor q) {
    Tensor *steps = steps_of(b, q);
    return binary(b, OP_MUL, steps, scale_of(b, q.coding));
}

Tensor *fused_values(Builder *b, QTensor q) {
    Tensor *scale = scale_of(b, q.coding);
    Tensor *offset = binary(b, OP_MUL, scale, zero_of(b, q.coding));
    return multiply_add(b, scale, cast(b, q.codes, TENON_FLOAT32), unary(b, OP_NEG, offset));
}

static QTensor clamped(Builder *b, Tensor *code, Coding coding) {
    code = binary(b, OP_UPPER, constant(b, code, dtype_lowest(coding.dtype)), code);
    code = with_constant(b, OP_LOWER, code, dtype_highest(coding.dtype));
    return (QTensor){cast(b, code, coding.dtype), coding};
}

QTensor from_codes(Builder *b, Tensor *codes, Coding coding) {
    return clamped(b, unary(b, OP_ROUND, codes), coding);
}

QTensor from_steps(Builder *b, Tensor *steps, Coding coding) {
    Tensor *rounded = unary(b, OP_ROUND, steps);
    return clamped(b, binary(b, OP_ADD, rounded, zero_of(b, coding)), coding);
}

QTensor from_values(Builder *b, Tensor *values, Coding coding) {
    if (values->dtype != TENON_FLOAT32)
        invalid("only float32 can be quantised, but this is %s", dtype_name(values->dtype));
    return from_steps(b, binary(b, OP_MUL, values, reciprocal(b, scale_of(b, coding))), coding);
}

bool has_channels_last(Builder *b, Tensor *x) {
    if (rank_of(x) < 3)
        return false;
    int order[MAX_RANK] = {0};
    for (int d = 1; d < rank_of(x); d++)
        order[d] = d + 1 < rank_of(x) ? d + 1 : 1;
    return layout_is_contiguous(layout_of(permute(b, x, order)));
}

Tensor *in_format_of(Builder *b, Tensor *x, const Tensor *operand) {
    bool is_alike = rank_of(x) == rank_of(operand);
    MemoryFormat format = is_alike ? suggested_format(layout_of(operand)) : FORMAT_CONTIGUOUS;
    return copy_in_format(b, x, x->dtype, format);
}
