// Convolutions of codes, and the LSTM that quantises as it goes. Their geometry is that of the
// plain layers. A convolution pads the steps with zeros, which is to pad the codes with the zero
// point.
#include "ops/onnx/layers/layers.h"
#include "ops/onnx/quantised/quantised.h"

// ---- Convolutions ----

// The weights' zero point may be one for each output channel.
static Tensor *convolve_codes(Builder *b, const Call *c) {
    Tensor *x = require_bytes(operand(c, "x"));
    Tensor *weight = require_bytes(operand(c, "w"));
    Scaling of_x = whole_scaling(b, NULL, operand(c, "x_zero_point"));
    Scaling of_weight = scaling_along(b, (Scaling){NULL, operand(c, "w_zero_point")}, weight, 0);
    return convolve_by_attributes(b, c, to_steps(b, x, of_x.zero),
                                  to_steps(b, weight, of_weight.zero), operand(c, "B?"));
}

static Tensor *lower_linear_conv(Builder *b, const Call *c) {
    Tensor *sums = convolve_codes(b, c);
    Tensor *unit =
        unit_of_product(b, whole_scaling(b, operand(c, "x_scale"), NULL),
                        scaling_along(b, (Scaling){operand(c, "w_scale"), NULL}, sums, 1));
    return sums_to_codes(b, sums, unit,
                         whole_scaling(b, operand(c, "y_scale"), operand(c, "y_zero_point")));
}

// ---- The LSTM ----

// Each direction has one scale and zero point, or one for each column.
static Tensor *for_direction(Builder *b, Tensor *part, const Tensor *weights, int direction) {
    if (!rank_of(part) || sizes_of(part)[0] != sizes_of(weights)[0])
        invalid("scales or zero points of sizes %s do not fit weights of sizes %s",
                shape_text(b, part), shape_text(b, weights));
    return row_at(b, part, direction);
}

static Tensor *multiply(Builder *b, const Call *c, Tensor *x, Tensor *weight, bool is_hidden,
                        int direction) {
    Tensor *scale = is_hidden ? operand(c, "R_scale") : operand(c, "W_scale");
    Tensor *zero = is_hidden ? operand(c, "R_zero_point") : operand(c, "W_zero_point");
    Scaling scaling = {for_direction(b, scale, operand(c, "W"), direction),
                       for_direction(b, zero, operand(c, "W"), direction)};
    return dynamic_product(b, c, x, transpose(b, weight, 0, 1), scaling);
}

// These weights are the transposes of a plain LSTM's.
static Tensor *lstm_weights(Builder *b, Tensor *codes) {
    if (rank_of(codes) != 3)
        invalid("W and R must have 3 dimensions");
    return transpose(b, codes, 1, 2);
}

static Value lower_lstm(Builder *b, const Call *c) {
    RecurrentWeights weights = {lstm_weights(b, operand(c, "W")), lstm_weights(b, operand(c, "R")),
                                multiply};
    return lstm_with_weights(b, c, weights);
}

// clang-format off
const Operator ONNX_QUANTISED_LAYER_OPERATORS[] = {
    {"onnx::ConvInteger(Tensor x, Tensor w, Tensor? x_zero_point=None, Tensor? w_zero_point=None, *, " CONVOLUTION_ATTRIBUTES ")", .lower = convolve_codes},
    {"onnx::QLinearConv(Tensor x, Tensor x_scale, Tensor x_zero_point, Tensor w, Tensor w_scale, Tensor w_zero_point, "
     "Tensor y_scale, Tensor y_zero_point, Tensor? B=None, *, " CONVOLUTION_ATTRIBUTES ")", .lower = lower_linear_conv},
    {"microsoft::DynamicQuantizeLSTM(Tensor X, Tensor W, Tensor R, Tensor? B, Tensor? sequence_lens, Tensor? initial_h, Tensor? initial_c, Tensor? P, "
     "Tensor W_scale, Tensor W_zero_point, Tensor R_scale, Tensor R_zero_point, *, " RECURRENT_ATTRIBUTES ", int input_forget=0)", PLAIN, SOME, .lower_value = lower_lstm},
    {0},
};
// clang-format on
