// The quantised layers that have packed weights (qtensor_tuples.h): linear layers, convolutions and
// embeddings. Recurrent layers use the first, in nn/recurrent.c.
//
// As in eager, a layer multiplies the steps of its input and its weight, which are whole numbers,
// and applies both scales to the sums. A static layer is given the coding of its result. A dynamic
// one quantises its input to that input's own range, and gives floats.
#include "ops/quantised/qtensor.h"

// ---- What all products share ----

static Tensor *bias_of(const Value *packed) {
    Value bias = packed[PACKED_BIAS];
    if (bias.kind == TENON_KIND_NONE)
        return NULL;
    if (bias.kind != TENON_KIND_TENSOR || bias.tensor->dtype != TENON_FLOAT32 ||
        rank_of(bias.tensor) != 1)
        invalid("the bias must be a vector of float32");
    return bias.tensor;
}

// The weight's one scale, or a vector of those along `dim`, which has its output channels.
static Tensor *output_scales(Builder *b, QTensor weight, int dim) {
    Tensor *scale = scale_of(b, weight.coding);
    if (rank_of(scale) && (rank_of(scale) <= dim || sizes_of(scale)[dim] != count_of(scale)))
        invalid("the weight must have one scale, or one for each output channel");
    return rank_of(scale) ? flatten(b, scale) : scale;
}

// A vector, as one that broadcasts along dimension `dim` of the sums.
static Tensor *along(Builder *b, Tensor *x, const Tensor *sums, int dim) {
    return rank_of(x) ? placed_at(b, x, dim, rank_of(sums)) : x;
}

// `unit` is what 1 in the sums is worth, and `dim` has their channels. Eager divides the bias by
// the unit, so that it needs only one multiplication after that.
static QTensor requantise(Builder *b, const Call *c, Tensor *sums, int dim, Tensor *unit,
                          Tensor *bias, Coding coding) {
    if (bias)
        sums = binary(b, OP_ADD, sums, along(b, binary(b, OP_DIV, bias, unit), sums, dim));
    Tensor *multiplier = binary(b, OP_DIV, unit, scale_of(b, coding));
    Tensor *steps = binary(b, OP_MUL, sums, along(b, multiplier, sums, dim));
    return from_steps(b, name_has(c, "_relu") ? with_constant(b, OP_UPPER, steps, 0) : steps,
                      coding);
}

static Coding output_coding(Builder *b, const Call *c, QTensor x) {
    return given_coding(b, x.coding.dtype, operand(c, "output_scale"),
                        operand(c, "output_zero_point"));
}

// ---- Linear layers ----

// Eager clamps a weight to float16's range as it packs it.
static Tensor *as_float16(Builder *b, Tensor *weight) {
    Tensor *highest = constant(b, weight, dtype_highest(TENON_FLOAT16));
    return round_to(b, clamp(b, weight, unary(b, OP_NEG, highest), highest), TENON_FLOAT16);
}

PackedLinear packed_linear_of(Builder *b, Value packed) {
    const Value *items = packed_items(b, packed, LINEAR_ITEMS);
    Value weight = items[PACKED_WEIGHT];
    PackedLinear layer = {.bias = bias_of(items)};
    if (weight.kind == TENON_KIND_TENSOR && weight.tensor->dtype == TENON_FLOAT32) {
        layer.weight = as_float16(b, weight.tensor);
    } else {
        QTensor q = any_qtensor_of(b, weight);
        layer.weight = steps_of(b, q);
        layer.scale = output_scales(b, q, 0);
    }
    if (rank_of(layer.weight) != 2)
        invalid("the weight must have 2 dimensions, but has %d", rank_of(layer.weight));
    return layer;
}

// Here eager adds the zero point before it rounds.
static Tensor *dynamic_steps(Builder *b, Tensor *x, Coding coding) {
    Tensor *code = multiply_add(b, x, reciprocal(b, scale_of(b, coding)), coding.zero);
    return steps_of(b, from_codes(b, code, coding));
}

Tensor *dynamic_linear(Builder *b, Tensor *x, PackedLinear layer, bool reduces_range) {
    if (!layer.scale)
        return linear(b, x, layer.weight, layer.bias);
    Coding coding = dynamic_coding(b, x, TENON_UINT8, reduces_range);
    Tensor *sums = linear(b, dynamic_steps(b, x, coding), layer.weight, NULL);
    Tensor *unit = binary(b, OP_MUL, scale_of(b, coding), layer.scale);
    return layer.bias ? multiply_add(b, sums, unit, layer.bias) : binary(b, OP_MUL, sums, unit);
}

static Tensor *float32_operand(Tensor *x) {
    if (x->dtype != TENON_FLOAT32)
        invalid("the input must be float32, but is %s", dtype_name(x->dtype));
    return x;
}

static Tensor *lower_dynamic_linear(Builder *b, const Call *c) {
    Tensor *x = float32_operand(operand(c, "X"));
    PackedLinear layer = packed_linear_of(b, argument(c, "W_prepack"));
    Tensor *y = dynamic_linear(b, x, layer, bool_argument(b, c, "reduce_range?"));
    return finish(b, name_has(c, "_relu") ? with_constant(b, OP_MAX, y, 0) : y, y->dtype);
}

static Value lower_linear(Builder *b, const Call *c) {
    QTensor x = qtensor_of(b, argument(c, "X"));
    PackedLinear layer = packed_linear_of(b, argument(c, "W_prepack"));
    if (!layer.scale)
        invalid("the weight must be qint8, but is float16");
    Tensor *sums = linear(b, steps_of(b, x), layer.weight, NULL);
    Tensor *unit = binary(b, OP_MUL, scale_of(b, x.coding), layer.scale);
    Coding coding = output_coding(b, c, x);
    return qtensor_value(b, requantise(b, c, sums, rank_of(sums) - 1, unit, layer.bias, coding));
}

// ---- Convolutions ----

// PyTorch packs a convolution of signals as one of images with a single row. So of such a list of
// strides or the like, only the last number counts.
static Value last_number(Builder *b, Value list) {
    Values numbers = kind_is_sequence(list.kind) ? list_items(b, list.list) : (Values){0};
    if (!numbers.count)
        return list;
    return sequence_of(b, TENON_KIND_LIST, &numbers.items[numbers.count - 1], 1);
}

// `packed` is in the order of aten::convolution's arguments. That operator does not take volumes
// whose channels are last, but computes with them so anyway.
static Tensor *convolve_steps(Builder *b, const Call *c, Tensor *image, Tensor *weight,
                              const Value *packed) {
    int dims = named_rank(c);
    if (dims == 1 && rank_of(weight) == 4 && sizes_of(weight)[2] == 1)
        weight = drop_dims(b, weight, DIM_BIT(2));
    if (rank_of(image) != dims + 2)
        invalid("the input must have %d dimensions, but has %d", dims + 2, rank_of(image));
    Value arguments[1 + CONVOLUTION_ITEMS] = {
        tensor_value(dims == 3 ? finish(b, image, image->dtype)
                               : copy_as(b, image, channels_last(layout_of(image)))),
        tensor_value(dims == 3 ? finish(b, weight, weight->dtype) : weight)};
    for (int i = PACKED_STRIDE; i < CONVOLUTION_ITEMS; i++)
        arguments[1 + i] = dims == 1 ? last_number(b, packed[i]) : packed[i];
    return apply_named(b, c, "aten::convolution", COUNT_OF(arguments), arguments).tensor;
}

static QTensor convolve(Builder *b, const Call *c, QTensor x, Coding coding) {
    const Value *packed = packed_items(b, argument(c, "packed_weight"), CONVOLUTION_ITEMS);
    QTensor weight = any_qtensor_of(b, packed[PACKED_WEIGHT]);
    Tensor *image = steps_of(b, x);
    Tensor *sums = convolve_steps(b, c, image, steps_of(b, weight), packed);
    Tensor *scales = output_scales(b, weight, name_has(c, "transpose"));
    Tensor *unit = binary(b, OP_MUL, scale_of(b, x.coding), scales);
    QTensor y = requantise(b, c, sums, 1, unit, bias_of(packed), coding);
    y.codes = copy_as(b, y.codes, channels_last(layout_of(y.codes)));
    return y;
}

// An old form repeats the stride and so on, and eager ignores those.
static Value lower_convolution(Builder *b, const Call *c) {
    QTensor x = qtensor_of(b, argument(c, "qx"));
    return qtensor_value(b, convolve(b, c, x, output_coding(b, c, x)));
}

// Eager quantises the result as it did the input, and then dequantises it.
static Tensor *lower_dynamic_convolution(Builder *b, const Call *c) {
    Tensor *x = float32_operand(operand(c, "qx"));
    Coding coding = dynamic_coding(b, x, TENON_UINT8, bool_argument(b, c, "reduce_range"));
    return values_of(b, convolve(b, c, from_values(b, x, coding), coding));
}

// ---- Embeddings ----

static Tensor *rows_at(Builder *b, const Call *c, Tensor *table, Tensor *indices) {
    if (!rank_of(table))
        return table;
    return APPLY(b, c, "aten::embedding", tensor_value(table), tensor_value(indices));
}

// Eager keeps each row's scale, and the value of its code 0. With four bits these are float16.
static Tensor *lower_embedding(Builder *b, const Call *c) {
    const Value *packed = packed_items(b, argument(c, "weight"), EMBEDDING_ITEMS);
    QTensor table = any_qtensor_of(b, packed[PACKED_WEIGHT]);
    int bits = name_has(c, "4bit") ? 4 : 8;
    if (packed[PACKED_BITS].kind != TENON_KIND_INT ||
        decide_int(b, packed[PACKED_BITS].tensor) != bits || rank_of(table.codes) != 2)
        invalid("the weight must be a matrix whose codes have %d bits", bits);
    if (bool_argument(b, c, "pruned_weights"))
        unsupported("Tenon does not have pruned embeddings");
    Tensor *indices = operand(c, "indices");
    Tensor *codes = rows_at(b, c, table.codes, indices);
    Tensor *scale = cast(b, rows_at(b, c, table.coding.scale, indices), TENON_FLOAT32);
    Tensor *zero = cast(b, rows_at(b, c, table.coding.zero, indices), TENON_FLOAT32);
    DType kept = bits == 4 ? TENON_FLOAT16 : TENON_FLOAT32;
    Tensor *offset = round_to(b, unary(b, OP_NEG, binary(b, OP_MUL, zero, scale)), kept);
    codes = cast(b, bits == 4 ? unpack_codes(b, codes, bits) : codes, TENON_FLOAT32);
    return finish(b, multiply_add(b, codes, round_to(b, scale, kept), offset), TENON_FLOAT32);
}

// Eager sums each bag, whatever the mode. Without offsets, each row of the indices is a bag.
static Tensor *lower_embedding_bag(Builder *b, const Call *c) {
    Tensor *indices = operand(c, "indices");
    Tensor *offsets = operand(c, "offsets");
    Tensor *weights = operand(c, "per_sample_weights");
    if (rank_of(indices) != (offsets ? 1 : 2))
        invalid("the indices must be a vector with offsets, or a matrix without");
    bool has_last_offset = bool_argument(b, c, "include_last_offset");
    if (!offsets && has_last_offset)
        unsupported("include_last_offset goes with a matrix of indices");
    Tensor *rows = lower_embedding(b, c);
    if (weights) {
        Tensor *column = reshape(b, float32_operand(weights), resized(rows, rank_of(indices), 1));
        rows = binary(b, OP_MUL, rows, column);
    }
    if (!offsets)
        return reduce(b, OP_ADD, rows, DIM_BIT(1), DROP_DIMS);
    Value no = bool_value(b, false);
    Value arguments[] = {tensor_value(rows),
                         tensor_value(iota(b, count_of(indices), 0, 1)),
                         tensor_value(offsets),
                         no,
                         int_value(b, 0),
                         no,
                         {0},
                         bool_value(b, has_last_offset)};
    Value results = apply_named(b, c, "aten::embedding_bag", COUNT_OF(arguments), arguments);
    return results.list->items.items[0].tensor;
}

#define Q "quantized::"
#define OUTPUT "float output_scale, int output_zero_point)"
#define IMAGES Q "conv2d|" Q "conv2d_relu|" Q "conv3d|" Q "conv3d_relu"

// clang-format off
const Operator QTENSOR_LAYER_OPERATORS[] = {
    {Q "linear|" Q "linear_relu(Quantised X, Packed W_prepack, float output_scale|Y_scale_i, int output_zero_point|Y_zero_point_i)", .lower_value = lower_linear},
    {Q "linear_dynamic|" Q "linear_relu_dynamic(Tensor X, Packed W_prepack, bool reduce_range=False)", .lower = lower_dynamic_linear},
    {Q "linear_dynamic_fp16|" Q "linear_relu_dynamic_fp16(Tensor X, Packed W_prepack)", .lower = lower_dynamic_linear},
    {Q "conv1d|" Q "conv1d_relu|" IMAGES "|" Q "conv_transpose1d|" Q "conv_transpose2d|" Q "conv_transpose3d(Quantised qx, Packed packed_weight, " OUTPUT, .lower_value = lower_convolution},
    {IMAGES "(Quantised qx, Packed packed_weight|weight, int[] stride, int[] padding, int[] dilation, int groups, " OUTPUT, .lower_value = lower_convolution},
    {Q "conv1d_dynamic|" Q "conv2d_dynamic|" Q "conv3d_dynamic|" Q "conv_transpose1d_dynamic|" Q "conv_transpose2d_dynamic|" Q "conv_transpose3d_dynamic(Tensor qx, Packed packed_weight, bool reduce_range=False)", .lower = lower_dynamic_convolution},
    {Q "embedding_byte|" Q "embedding_4bit(Packed weight, Tensor indices, bool pruned_weights=False)", .lower = lower_embedding},
    {Q "embedding_bag_byte|" Q "embedding_bag_4bit(Packed weight, Tensor indices, Tensor? offsets=None, bool scale_grad_by_freq=False, int mode=0, bool pruned_weights=False, Tensor? per_sample_weights=None, Tensor? compressed_indices_mapping=None, bool include_last_offset=False)", .lower = lower_embedding_bag},
    {0},
};
// clang-format on
