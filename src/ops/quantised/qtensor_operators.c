// The operators that make and read quantised tensors (qtensor_tuples.h), and those of the namespace
// `quantized` that have no packed weights. Most of the latter are a plain operator between a
// dequantise and a quantise.
#include "ops/quantised/qtensor.h"
#include "ops/table/schema.h"

#include "graph/names.h"

#include <math.h>
#include <string.h>

// ---- Making and reading ----

// Anywhere but in a TorchScript file the result could reach the host or the caller, who expect one
// of PyTorch's own tensors.
static DType dtype_of_codes(Builder *b, const Call *c) {
    if (!b->has_qtensors)
        unsupported("Tenon makes quantised tensors only in TorchScript files");
    int64_t dtype = int_argument(b, c, "dtype");
    if (dtype != TORCH_QINT8 && dtype != TORCH_QUINT8)
        unsupported("Tenon quantises only to qint8 and quint8");
    return dtype == TORCH_QINT8 ? TENON_INT8 : TENON_UINT8;
}

static Value result_like(Builder *b, QTensor result, const Tensor *operand) {
    result.codes = in_format_of(b, result.codes, operand);
    return qtensor_value(b, result);
}

static Value lower_quantize(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    DType dtype = dtype_of_codes(b, c);
    Coding coding = given_coding(b, dtype, operand(c, "scale"), operand(c, "zero_point"));
    return result_like(b, from_values(b, x, coding), x);
}

static Value lower_quantize_dynamic(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    DType dtype = dtype_of_codes(b, c);
    Coding coding = dynamic_coding(b, x, dtype, bool_argument(b, c, "reduce_range"));
    return qtensor_value(b, from_values(b, finish(b, x, x->dtype), coding));
}

// Of a tuple or a list, it takes each item that is quantised.
static Value dequantised(Builder *b, Value value, int depth) {
    spend_on_walk(b, depth);
    if (is_qtensor(b, value)) {
        QTensor q = any_qtensor_of(b, value);
        return tensor_value(in_format_of(b, values_of(b, q), q.codes));
    }
    if (!kind_is_sequence(value.kind))
        return value;
    Value result = sequence_value(b, value.kind);
    Values items = list_items(b, value.list);
    EACH (const Value, item, items)
        list_append(b, result.list, dequantised(b, *item, depth + 1));
    return result;
}

static Value lower_dequantize(Builder *b, const Call *c) {
    if (!any_holds_qtensor(b, c->args))
        unsupported("expected a tensor that the model has quantised itself");
    return dequantised(b, argument(c, "self"), 0);
}

// A plain tensor that is dequantised becomes float32.
static Tensor *lower_dequantize_plain(Builder *b, Tensor *x) {
    return cast(b, x, TENON_FLOAT32);
}

static Tensor *lower_int_repr(Builder *b, const Call *c) {
    Tensor *codes = any_qtensor_of(b, argument(c, "self")).codes;
    return in_format_of(b, codes, codes);
}

static Tensor *lower_coding_part(Builder *b, const Call *c) {
    Coding coding = qtensor_of(b, argument(c, "self")).coding;
    return name_has(c, "scale") ? tensor_item(b, coding.scale)
                                : cast(b, tensor_item(b, coding.zero), TENON_INT64);
}

static Value lower_dtype(Builder *b, const Call *c) {
    bool is_signed = any_qtensor_of(b, argument(c, "self")).coding.dtype == TENON_INT8;
    return int_value(b, is_signed ? TORCH_QINT8 : TORCH_QUINT8);
}

static Value lower_is_quantized(Builder *b, const Call *c) {
    return bool_value(b, is_qtensor(b, argument(c, "self")));
}

// ---- Two quantised operands ----

static Tensor *relu_if_named(Builder *b, const Call *c, Tensor *x) {
    return name_has(c, "_relu") ? with_constant(b, OP_UPPER, x, 0) : x;
}

static Value lower_binary(Builder *b, const Call *c) {
    QTensor x = qtensor_of(b, argument(c, "qa"));
    QTensor y = qtensor_of(b, argument(c, "qb"));
    if (x.coding.dtype != y.coding.dtype)
        invalid("the operands must have the same dtype");
    Coding coding = given_coding(b, x.coding.dtype, operand(c, "scale"), operand(c, "zero_point"));
    Tensor *multiplier = reciprocal(b, scale_of(b, coding));
    Tensor *left = c->row->op == OP_ADD ? fused_values(b, x) : steps_of(b, x);
    Tensor *right = c->row->op == OP_ADD ? fused_values(b, y) : steps_of(b, y);
    if (c->row->op == OP_MUL) {
        Tensor *scale = scale_of(b, x.coding);
        multiplier = binary(b, OP_MUL, binary(b, OP_MUL, scale, scale_of(b, y.coding)), multiplier);
    }
    Tensor *exact = relu_if_named(b, c, binary(b, c->row->op, left, right));
    return result_like(b, from_steps(b, binary(b, OP_MUL, exact, multiplier), coding), x.codes);
}

static Tensor *values_to_join(Builder *b, QTensor piece) {
    bool is_fused = rank_of(piece.codes) == 4 && has_channels_last(b, piece.codes);
    return is_fused ? fused_values(b, piece) : values_of(b, piece);
}

// Without a scale or a zero point, the result has that of the first piece.
static Value lower_cat(Builder *b, const Call *c) {
    Values pieces = items_argument(b, c, "qx");
    if (!pieces.count)
        invalid("expected at least one tensor");
    Coding first = qtensor_of(b, pieces.items[0]).coding;
    Coding coding =
        given_coding(b, first.dtype, is_given(c, "scale") ? operand(c, "scale") : first.scale,
                     is_given(c, "zero_point") ? operand(c, "zero_point") : first.zero);
    Value codes = sequence_value(b, TENON_KIND_LIST);
    EACH (const Value, piece, pieces) {
        Tensor *values = relu_if_named(b, c, values_to_join(b, qtensor_of(b, *piece)));
        list_append(b, codes.list, tensor_value(from_values(b, values, coding).codes));
    }
    return qtensor_value(b, (QTensor){APPLY(b, c, "aten::cat", codes, argument(c, "dim")), coding});
}

// ---- A number as an operand. These change the coding, and the codes only if they must ----

static double decided(Builder *b, const Tensor *x) {
    return decide_float(b, tensor_item(b, x));
}

// The number is rounded to steps. If that moves the zero point out of range, the scale grows until
// 0 is within the range again.
static Value lower_add_number(Builder *b, const Call *c) {
    QTensor x = qtensor_of(b, argument(c, "qa"));
    double lowest = dtype_lowest(x.coding.dtype), highest = dtype_highest(x.coding.dtype);
    double scale = decided(b, x.coding.scale);
    double shift = nearbyint(decided(b, operand(c, "b")) / scale);
    double zero = decided(b, x.coding.zero) - shift;
    double growth = (fmax(highest, zero) - fmin(lowest, zero)) / (highest - lowest);
    Coding coding =
        fixed_coding(b, x.coding.dtype, growth * scale, (int64_t)fmin(fmax(zero, lowest), highest));
    float multiplier = growth == 1 ? 1 : (float)scale * (1 / (float)(growth * scale));
    Tensor *steps = relu_if_named(b, c, with_constant(b, OP_ADD, steps_of(b, x), shift));
    return result_like(b, from_steps(b, with_constant(b, OP_MUL, steps, multiplier), coding),
                       x.codes);
}

// A negative number mirrors the codes within their range.
static Value lower_multiply_by_number(Builder *b, const Call *c) {
    QTensor x = qtensor_of(b, argument(c, "qa"));
    DType dtype = x.coding.dtype;
    double number = decided(b, operand(c, "b"));
    double zero = decided(b, x.coding.zero);
    if (number < 0)
        zero = dtype_lowest(dtype) + dtype_highest(dtype) - zero;
    double scale = fabs(number) * decided(b, x.coding.scale);
    Coding coding = number == 0 ? fixed_coding(b, dtype, 1, 0)
                                : fixed_coding(b, dtype, scale,
                                               scalar_to_int(TENON_FLOAT64, (Scalar){.f64 = zero}));
    Tensor *steps = with_constant(b, OP_MUL, steps_of(b, x), (number > 0) - (number < 0));
    return result_like(b, from_steps(b, relu_if_named(b, c, steps), coding), x.codes);
}

// ---- A plain operator between a dequantise and a quantise ----

// The operand's own, unless the operator is given another.
static Coding output_coding(Builder *b, const Call *c, QTensor x) {
    if (!has_parameter(c, "output_scale"))
        return x.coding;
    return given_coding(b, x.coding.dtype, operand(c, "output_scale?"),
                        operand(c, "output_zero_point?"));
}

// The plain operator has the same name, and the same arguments but for those about the result.
static Value lower_through_values(Builder *b, const Call *c) {
    QTensor x = qtensor_of(b, argument(c, "qx"));
    Values plain = {0};
    bool eager_dequantises = name_has(c, "matmul") || name_has(c, "softmax");
    PUSH(b->arena, plain, tensor_value(eager_dequantises ? values_of(b, x) : fused_values(b, x)));
    for (int i = 1; i < c->args.count; i++)
        if (!is_listed(" output_scale output_zero_point inplace ",
                       c->schema->parameters.items[i].names.items[0]))
            PUSH(b->arena, plain, dequantised(b, c->args.items[i], 0));
    const char *name = arena_print(b->arena, "aten%s", strchr(c->node->kind, ':'));
    Tensor *y = apply_named(b, c, name, plain.count, plain.items).tensor;
    return result_like(b, from_values(b, y, output_coding(b, c, x)), y);
}

static Value lower_relu6(Builder *b, const Call *c) {
    Value result = lower_through_values(b, c);
    if (!bool_argument(b, c, "inplace"))
        return result;
    tensor_write(b, qtensor_of(b, argument(c, "qx")).codes, qtensor_of(b, result).codes);
    return argument(c, "qx");
}

// Without statistics it is an instance norm. A batch norm of images puts their channels last.
static Value lower_channel_norm(Builder *b, const Call *c) {
    QTensor x = qtensor_of(b, argument(c, "qx"));
    bool has_statistics = has_parameter(c, "mean");
    Value plain[] = {tensor_value(values_of(b, x)),
                     argument(c, "weight"),
                     argument(c, "bias"),
                     argument(c, "mean?"),
                     argument(c, "var?"),
                     bool_value(b, !has_statistics),
                     int_value(b, 0),
                     argument(c, "eps"),
                     bool_value(b, false)};
    const char *name = has_statistics ? "aten::batch_norm" : "aten::instance_norm";
    Tensor *y = relu_if_named(b, c, apply_named(b, c, name, COUNT_OF(plain), plain).tensor);
    QTensor result = from_values(b, y, output_coding(b, c, x));
    if (!has_statistics || rank_of(y) < 4)
        return result_like(b, result, x.codes);
    result.codes = copy_as(b, result.codes, channels_last(layout_of(y)));
    return qtensor_value(b, result);
}

// Eager's gives its operand back, in training too.
static Value lower_dropout(Builder *b, const Call *c) {
    qtensor_of(b, argument(c, "self"));
    return argument(c, "self");
}

#define Q "quantized::"
#define OUTPUT "float output_scale, int output_zero_point"
#define AFFINE "Tensor? weight, Tensor? bias, "
#define PAIR "(Quantised qa, Quantised qb, float scale, int zero_point)"

// clang-format off
const Operator QTENSOR_OPERATORS[] = {
    {"quantize_per_tensor(Tensor self, Operand scale, Operand zero_point, int dtype)", .lower_value = lower_quantize},
    {"quantize_per_tensor_dynamic(Tensor self, int dtype, bool reduce_range)", .lower_value = lower_quantize_dynamic},
    {"dequantize(aliased Tensor self|qtensor)", .unary = lower_dequantize_plain},
    {"dequantize(items_collected list self|tensors|qtensors)", .lower_value = lower_dequantize},
    {"int_repr(Quantised self)", .lower = lower_int_repr},
    {"q_scale|q_zero_point(Quantised self)", .lower = lower_coding_part},
    {"prim::dtype(Quantised self)", .lower_value = lower_dtype},
    {"prim::is_quantized(Quantised self)", .lower_value = lower_is_quantized},
    {Q "add|" Q "add_relu" PAIR, .op = OP_ADD, .lower_value = lower_binary},
    {Q "mul|" Q "mul_relu" PAIR, .op = OP_MUL, .lower_value = lower_binary},
    {Q "add|" Q "add_relu|" Q "add_scalar|" Q "add_scalar_relu(Quantised qa, Operand b)", .lower_value = lower_add_number},
    {Q "add|" Q "add_relu(Scalar b, Quantised qa)", .lower_value = lower_add_number},
    {Q "mul|" Q "mul_relu|" Q "mul_scalar|" Q "mul_scalar_relu(Quantised qa, Operand b)", .lower_value = lower_multiply_by_number},
    {Q "mul|" Q "mul_relu(Scalar b, Quantised qa)", .lower_value = lower_multiply_by_number},
    {Q "cat|" Q "cat_relu(list qx, int dim, float? scale, int? zero_point)", .lower_value = lower_cat},
    {Q "matmul(Quantised qx|qa, Quantised qb, float output_scale|scale, int output_zero_point|zero_point)", .lower_value = lower_through_values},
    {Q "hardswish|" Q "sigmoid(Quantised qx|input, " OUTPUT ")", .lower_value = lower_through_values},
    {Q "elu(Quantised qx|self, " OUTPUT ", Scalar alpha=1, Scalar scale=1, Scalar input_scale=1)", .lower_value = lower_through_values},
    {Q "celu(Quantised qx|self, " OUTPUT ", Scalar alpha=1)", .lower_value = lower_through_values},
    {Q "leaky_relu(Quantised qx, Scalar negative_slope, bool inplace, " OUTPUT ")", .lower_value = lower_through_values},
    {Q "prelu(Quantised qx, Quantised weight, " OUTPUT ")", .lower_value = lower_through_values},
    {Q "softmax(Quantised qx, int dim, " OUTPUT ")", .lower_value = lower_through_values},
    {Q "clamp(Quantised qx, Scalar? min=None, Scalar? max=None)", .lower_value = lower_through_values},
    {Q "threshold(Quantised qx, Scalar threshold, Scalar value)", .lower_value = lower_through_values},
    {Q "layer_norm(Quantised qx|input, int[] normalized_shape, " AFFINE "float eps, " OUTPUT ")", .lower_value = lower_through_values},
    {Q "group_norm(Quantised qx|input, int num_groups, " AFFINE "float eps, " OUTPUT ")", .lower_value = lower_through_values},
    {Q "relu6(written aliased Quantised qx, bool inplace=False)", .lower_value = lower_relu6},
    {Q "instance_norm(Quantised qx|input, " AFFINE "float eps, " OUTPUT ")", .lower_value = lower_channel_norm},
    {Q "batch_norm|" Q "batch_norm1d|" Q "batch_norm2d|" Q "batch_norm3d|" Q "batch_norm_relu|" Q "batch_norm1d_relu|" Q "batch_norm2d_relu|" Q "batch_norm3d_relu(Quantised qx, " AFFINE "Tensor mean, Tensor var, float eps, " OUTPUT ")", .lower_value = lower_channel_norm},
    {Q "dropout(aliased Quantised self, " OUTPUT ", Scalar p=0.5, bool training=False)", .lower_value = lower_dropout},
    {0},
};
// clang-format on
