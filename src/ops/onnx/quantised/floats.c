// ONNX Runtime's QLinear operators that have no sums of products. Each dequantises its operands,
// does the plain operator in float32, and quantises the result, all of which fuses.
#include "ops/onnx/layers/layers.h"
#include "ops/onnx/quantised/quantised.h"

static Tensor *values_of_codes(Builder *b, Tensor *codes, Tensor *scale, Tensor *zero) {
    return to_values(b, require_bytes(codes), whole_scaling(b, scale, zero));
}

static Tensor *input_values(Builder *b, const Call *c) {
    return values_of_codes(b, operand(c, "X"), operand(c, "x_scale"), operand(c, "x_zero_point"));
}

static Tensor *result_codes(Builder *b, const Call *c, Tensor *values, const Tensor *like) {
    Scaling scaling = whole_scaling(b, operand(c, "y_scale"), operand(c, "y_zero_point"));
    if (scaling.zero)
        require_same_dtype(like, scaling.zero);
    return values_to_codes(b, values, scaling, like->dtype);
}

static Tensor *lower_pointwise(Builder *b, const Call *c) {
    Tensor *x = input_values(b, c);
    Tensor *y = is_operator(c, "QLinearSigmoid")
                    ? APPLY(b, c, "aten::sigmoid", tensor_value(x))
                    : APPLY(b, c, "aten::leaky_relu", tensor_value(x), argument(c, "alpha?"));
    return result_codes(b, c, y, operand(c, "X"));
}

static Tensor *lower_pair(Builder *b, const Call *c) {
    require_same_dtype(operand(c, "X"), operand(c, "B"));
    Value x = tensor_value(input_values(b, c));
    Value other = tensor_value(
        values_of_codes(b, operand(c, "B"), operand(c, "b_scale"), operand(c, "b_zero_point")));
    Tensor *y =
        is_operator(c, "QLinearWhere")
            ? APPLY(b, c, "aten::where", argument(c, "condition?"), x, other)
            : APPLY(b, c, is_operator(c, "QLinearAdd") ? "aten::add" : "aten::mul", x, other);
    return result_codes(b, c, y, operand(c, "X"));
}

// `opset` is that of the Softmax that it stands for. Before 13, that takes all the dimensions from
// the axis on as one.
static Tensor *lower_softmax(Builder *b, const Call *c) {
    Tensor *x = input_values(b, c);
    Value dim = int_value(b, dim_argument(b, c, "axis", rank_of(x)));
    Tensor *rows =
        int_argument(b, c, "opset") < 13 ? APPLY(b, c, "aten::flatten", tensor_value(x), dim) : x;
    Tensor *y = APPLY(b, c, "aten::softmax", tensor_value(rows), dim);
    return result_codes(b, c, reshape(b, y, *layout_of(x)), operand(c, "X"));
}

// After the result's scaling come the codes, the scale and the zero point of each piece.
static Tensor *lower_concat(Builder *b, const Call *c) {
    Values inputs = items_argument(b, c, "inputs");
    if (inputs.count < 5 || inputs.count % 3 != 2)
        invalid("needs two inputs, and then three for each piece, but has %d", inputs.count);
    Scaling result = whole_scaling(b, inputs.items[0].tensor, inputs.items[1].tensor);
    Value pieces = sequence_value(b, TENON_KIND_LIST);
    for (int i = 2; i < inputs.count; i += 3) {
        const Value *piece = &inputs.items[i];
        Tensor *values = values_of_codes(b, piece[0].tensor, piece[1].tensor, piece[2].tensor);
        require_same_dtype(piece[0].tensor, result.zero);
        list_append(b, pieces.list,
                    tensor_value(values_to_codes(b, values, result, result.zero->dtype)));
    }
    return APPLY(b, c, "aten::cat", pieces, argument(c, "axis"));
}

// ---- Pooling ----

static Tensor *with_channels_moved(Builder *b, const Call *c, Tensor *x, int from, int to) {
    if (rank_of(x) < 3)
        invalid("the input must have at least 3 dimensions, but has %d", rank_of(x));
    if (!int_argument(b, c, "channels_last"))
        return x;
    return APPLY(b, c, "aten::movedim", tensor_value(x), int_value(b, from), int_value(b, to));
}

static Tensor *lower_pool(Builder *b, const Call *c) {
    Tensor *x = with_channels_moved(b, c, input_values(b, c), -1, 1);
    Tensor *y = is_operator(c, "QLinearAveragePool")
                    ? average_by_attributes(b, c, x)
                    : APPLY(b, c, "onnx::GlobalAveragePool", tensor_value(x));
    return result_codes(b, c, with_channels_moved(b, c, y, 1, -1), operand(c, "X"));
}

// clang-format off
#define INPUT "Tensor X, Tensor x_scale, Tensor? x_zero_point, "
#define OTHER "Tensor B, Tensor b_scale, Tensor? b_zero_point, "
#define RESULT "Tensor y_scale, Tensor? y_zero_point=None"

const Operator ONNX_QUANTISED_FLOAT_OPERATORS[] = {
    {"microsoft::QLinearSigmoid(" INPUT RESULT ")", .lower = lower_pointwise},
    {"microsoft::QLinearLeakyRelu(" INPUT RESULT ", *, float alpha=0.01)", .lower = lower_pointwise},
    {"microsoft::QLinearAdd|microsoft::QLinearMul(" INPUT OTHER RESULT ")", .lower = lower_pair},
    {"microsoft::QLinearWhere(Tensor condition, " INPUT OTHER RESULT ")", .lower = lower_pair},
    {"microsoft::QLinearSoftmax(" INPUT RESULT ", *, int axis=-1, int opset)", .lower = lower_softmax},
    {"microsoft::QLinearConcat(Tensor[] inputs, *, int axis)", .lower = lower_concat},
    {"microsoft::QLinearGlobalAveragePool(" INPUT RESULT ", *, int channels_last=0)", .lower = lower_pool},
    {"microsoft::QLinearAveragePool(" INPUT RESULT ", *, int channels_last=0, int[] kernel_shape, str auto_pad='NOTSET', int ceil_mode=0, "
     "int count_include_pad=0, " SLIDING_ATTRIBUTES ")", .lower = lower_pool},
    {0},
};
// clang-format on
