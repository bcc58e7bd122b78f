// What ONNX's layers share with each other, and with their quantised forms.
#pragma once

#include "ops/image/convolution.h"
#include "ops/onnx/onnx.h"

// ---- Sliding windows (convolution.c) ----

#define SLIDING_ATTRIBUTES "int[]? strides=None, int[]? pads=None, int[]? dilations=None"
#define CONVOLUTION_ATTRIBUTES                                                                     \
    "str auto_pad='NOTSET', int group=1, int[]? kernel_shape=None, " SLIDING_ATTRIBUTES

// How many dimensions x has after those of the samples and the channels. Gives up on too many.
int spatial_rank(Builder *b, const Tensor *x);
// The item at `place` of a list of `count`, which must be `least` or more. Without the list it is
// `least`.
int64_t list_setting(Builder *b, const Call *c, const char *name, int count, int place,
                     int64_t least);
// The windows of `taps` along dimension `d` of `dims`, which has this size. It reads
// SLIDING_ATTRIBUTES, and `auto_pad` and `ceil_mode` if the row has them.
Sweep read_sweep(Builder *b, const Call *c, int dims, int d, int64_t size, int64_t taps);
// Fails if the attribute `kernel_shape` is given, and differs from the weight's taps.
void require_kernel_shape(Builder *b, const Call *c, const Tensor *weight);
// What Conv gives for these operands, by the CONVOLUTION_ATTRIBUTES of `c`. They have one dtype,
// which may be int32, and the bias may be NULL. The padding is zeros.
Tensor *convolve_by_attributes(Builder *b, const Call *c, Tensor *x, Tensor *weight, Tensor *bias);
// What AveragePool gives for this float input, by the attributes of `c` (pooling.c).
Tensor *average_by_attributes(Builder *b, const Call *c, Tensor *input);

// ---- Recurrent layers (recurrent.c) ----

#define RECURRENT_ATTRIBUTES                                                                       \
    "list? activation_alpha=None, list? activation_beta=None, list? activations=None, "            \
    "float? clip=None, str direction='forward', int? hidden_size=None"

typedef struct RecurrentWeights {
    // Both are [directions, gates * width, features].
    Tensor *of_input;
    Tensor *of_hidden;
    // x [..., features] times the transpose of `weight`, which is one direction's part of either.
    // It is called once for the inputs of all the steps, and at each step for the hidden state.
    // NULL stands for the plain product.
    Tensor *(*multiply)(Builder *b, const Call *c, Tensor *x, Tensor *weight, bool is_hidden,
                        int direction);
} RecurrentWeights;

// The tuple that LSTM gives with these weights. The row has `X, B, sequence_lens, initial_h,
// initial_c, P`, RECURRENT_ATTRIBUTES and `input_forget`, and may have `layout`.
Value lstm_with_weights(Builder *b, const Call *c, RecurrentWeights weights);
