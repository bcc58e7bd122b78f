// ONNX's convolutions. Only the geometry is read here: the routes are those of PyTorch's operators
// (ops/image/convolution.h), which take a different padding at each end.
#include "ops/onnx/layers/layers.h"

#include <inttypes.h>
#include <string.h>

// ---- Geometry ----

typedef enum AutoPad { NOT_SET, VALID, SAME_UPPER, SAME_LOWER } AutoPad;

int spatial_rank(Builder *b, const Tensor *x) {
    if (rank_of(x) < 3)
        invalid("the input must have at least 3 dimensions, but has sizes %s", shape_text(b, x));
    if (rank_of(x) > 2 + MAX_SPATIAL)
        unsupported("the input has more than %d spatial dimensions", MAX_SPATIAL);
    return rank_of(x) - 2;
}

int64_t list_setting(Builder *b, const Call *c, const char *name, int count, int place,
                     int64_t least) {
    Ints list = ints_argument(b, c, name);
    int length = (int)strcspn(name, "?");
    if (list.count && list.count != count)
        invalid("%.*s must have %d numbers, but has %d", length, name, count, list.count);
    int64_t value = list.count ? list.items[place] : least;
    if (value < least || value > INT32_MAX)
        invalid("%.*s must be at least %" PRId64 " and fit 32 bits, but is %" PRId64, length, name,
                least, value);
    return value;
}

// Some exporters write an empty string for the default.
static AutoPad auto_pad_argument(const Call *c) {
    if (!is_given(c, "auto_pad?") || !*string_argument(c, "auto_pad?"))
        return NOT_SET;
    return (AutoPad)choice_argument(c, "auto_pad?", "NOTSET VALID SAME_UPPER SAME_LOWER");
}

// All but the number of outputs, and the padding only where it is explicit.
static Sweep given_sweep(Builder *b, const Call *c, int dims, int d, int64_t size, int64_t taps) {
    if (taps < 1)
        invalid("the kernel is empty");
    if (max_int(size, taps) > INT32_MAX)
        unsupported("the input or the kernel has a size that does not fit 32 bits");
    Sweep sweep = {.stride = list_setting(b, c, "strides?", dims, d, 1),
                   .dilation = list_setting(b, c, "dilations?", dims, d, 1)};
    if (auto_pad_argument(c) == NOT_SET) {
        sweep.before = list_setting(b, c, "pads?", 2 * dims, d, 0);
        sweep.after = list_setting(b, c, "pads?", 2 * dims, dims + d, 0);
    }
    return sweep;
}

static void share_padding(Sweep *sweep, int64_t total, AutoPad mode) {
    sweep->before = mode == SAME_UPPER ? total / 2 : total - total / 2;
    sweep->after = total - sweep->before;
}

// With `ceil_mode` the last window may hang over the end, unless it starts in the padding.
Sweep read_sweep(Builder *b, const Call *c, int dims, int d, int64_t size, int64_t taps) {
    Sweep sweep = given_sweep(b, c, dims, d, size, taps);
    AutoPad mode = auto_pad_argument(c);
    int64_t reach = (taps - 1) * sweep.dilation + 1;
    if (mode == SAME_UPPER || mode == SAME_LOWER) {
        int64_t last_start = (divide_up(size, sweep.stride) - 1) * sweep.stride;
        share_padding(&sweep, max_int(last_start + reach - size, 0), mode);
    }
    bool rounds_up = mode == NOT_SET && int_argument_or(b, c, "ceil_mode?", 0);
    int64_t room = size + sweep.before + sweep.after - reach + (rounds_up ? sweep.stride - 1 : 0);
    if (room < 0 || !size)
        invalid("a size of %" PRId64 " is too small for a window of %" PRId64, size, reach);
    sweep.outputs = room / sweep.stride + 1;
    sweep.outputs -= rounds_up && (sweep.outputs - 1) * sweep.stride >= size + sweep.before;
    // A step that is never taken might overflow.
    sweep.stride = sweep.outputs > 1 ? sweep.stride : 1;
    sweep.dilation = taps > 1 ? sweep.dilation : 1;
    return sweep;
}

// The padding is taken off the result. Outputs that no input reaches are added at the end.
static Sweep read_transposed_sweep(Builder *b, const Call *c, const Convolution *v, int d) {
    int64_t size = sizes_of(v->image)[2 + d];
    Sweep sweep = given_sweep(b, c, v->dims, d, size, taps_of(v, d));
    AutoPad mode = auto_pad_argument(c);
    int64_t whole = (size - 1) * sweep.stride + (taps_of(v, d) - 1) * sweep.dilation + 1 +
                    list_setting(b, c, "output_padding?", v->dims, d, 0);
    int shape_count = ints_argument(b, c, "output_shape?").count;
    int skipped = shape_count == v->dims + 2 ? 2 : 0;
    sweep.outputs = whole - sweep.before - sweep.after;
    if (shape_count || mode == SAME_UPPER || mode == SAME_LOWER) {
        sweep.outputs = shape_count
                            ? list_setting(b, c, "output_shape?", skipped + v->dims, skipped + d, 1)
                            : size * sweep.stride;
        share_padding(&sweep, max_int(whole - sweep.outputs, 0), mode);
    }
    if (sweep.outputs < 1 || !size)
        invalid("an input of sizes %s leaves no output", shape_text(b, v->image));
    if (whole > INT32_MAX)
        unsupported("the result has a size that does not fit 32 bits");
    return sweep;
}

// ---- Convolutions ----

static Convolution checked_operands(Builder *b, Convolution v) {
    const int64_t *weight = sizes_of(v.weight);
    v.dims = spatial_rank(b, v.image);
    require_same_dtype(v.image, v.weight);
    require_same_dtype(v.image, v.bias ? v.bias : v.image);
    int64_t channels = sizes_of(v.image)[1];
    if (rank_of(v.weight) != rank_of(v.image) || v.groups < 1 || weight[0] % v.groups ||
        channels % v.groups ||
        channels / v.groups != (v.is_transposed ? weight[0] / v.groups : weight[1]))
        invalid("an input of sizes %s does not suit a weight of sizes %s in %" PRId64 " groups",
                shape_text(b, v.image), shape_text(b, v.weight), v.groups);
    if (!weight[0] || !weight[1])
        unsupported("there are no channels");
    require_sizes(b, "the bias", v.bias,
                  (Layout){1, .sizes = {v.is_transposed ? weight[1] * v.groups : weight[0]}});
    v.summing = v.is_transposed ? SUM_TAP_BY_TAP : SUM_AS_MATRIX_PRODUCT;
    b->rounding_modes = TENON_MODE_BFLOAT16_CONVOLUTIONS | TENON_MODE_TF32_CONVOLUTIONS;
    return v;
}

void require_kernel_shape(Builder *b, const Call *c, const Tensor *weight) {
    Ints taps = ints_argument(b, c, "kernel_shape");
    if (taps.count &&
        (taps.count != rank_of(weight) - 2 ||
         memcmp(taps.items, sizes_of(weight) + 2, (size_t)taps.count * sizeof(int64_t)) != 0))
        invalid("kernel_shape does not suit a weight of sizes %s", shape_text(b, weight));
}

Tensor *convolve_by_attributes(Builder *b, const Call *c, Tensor *x, Tensor *weight, Tensor *bias) {
    Convolution v =
        checked_operands(b, (Convolution){.image = x,
                                          .weight = weight,
                                          .bias = bias,
                                          .is_transposed = is_operator(c, "ConvTranspose"),
                                          .groups = int_argument(b, c, "group")});
    require_kernel_shape(b, c, weight);
    for (int d = 0; d < v.dims; d++)
        v.sweeps[d] = v.is_transposed
                          ? read_transposed_sweep(b, c, &v, d)
                          : read_sweep(b, c, v.dims, d, sizes_of(x)[2 + d], taps_of(&v, d));
    return present_convolved(b, convolve_by_best_route(b, &v), x->dtype, false);
}

static Tensor *lower_conv(Builder *b, const Call *c) {
    return convolve_by_attributes(b, c, require_float(operand(c, "X")), operand(c, "W"),
                                  operand(c, "B"));
}

// A depthwise convolution of the past and the input, whose end is the next call's past.
static Value lower_causal_conv(Builder *b, const Call *c) {
    Tensor *x = require_float(operand(c, "input"));
    if (rank_of(x) != 3)
        invalid("the input must have 3 dimensions, but has sizes %s", shape_text(b, x));
    Convolution v = checked_operands(b, (Convolution){.image = x,
                                                      .weight = operand(c, "weight"),
                                                      .bias = operand(c, "bias"),
                                                      .groups = sizes_of(x)[1]});
    int64_t length = sizes_of(x)[2];
    int64_t taps = taps_of(&v, 0);
    require_sizes(b, "the weight", v.weight, (Layout){3, .sizes = {v.groups, 1, max_int(taps, 1)}});
    v.sweeps[0] = (Sweep){1, list_setting(b, c, "dilation", 1, 0, 1), .outputs = length};
    if (taps > INT32_MAX)
        unsupported("the kernel has a size that does not fit 32 bits");
    Layout history = resized(x, 2, (taps - 1) * v.sweeps[0].dilation);
    Tensor *past = is_given(c, "past_state") ? operand(c, "past_state") : zeros(b, x, history);
    require_sizes(b, "past_state", past, history);
    require_same_dtype(x, past);
    v.image = join_row_major(b, (Tensor *[]){past, x}, 2, 2);
    Tensor *present = finish(b, narrow(b, v.image, 2, length, history.sizes[2]), x->dtype);
    Tensor *y = convolve_by_best_route(b, &v);
    if (choice_argument(c, "activation", "none silu swish"))
        y = binary(b, OP_MUL, y, unary(b, OP_SIGMOID, y));
    return RESULTS(b, c, present_convolved(b, y, x->dtype, false), present);
}

// clang-format off
const Operator ONNX_CONVOLUTION_OPERATORS[] = {
    {"onnx::Conv(Tensor X, Tensor W, Tensor? B=None, *, " CONVOLUTION_ATTRIBUTES ")", .lower = lower_conv},
    {"onnx::ConvTranspose(Tensor X, Tensor W, Tensor? B=None, *, " CONVOLUTION_ATTRIBUTES ", int[]? output_padding=None, int[]? output_shape=None)", .lower = lower_conv},
    {"onnx::CausalConvWithState(Tensor input, Tensor weight, Tensor? bias=None, Tensor? past_state=None, *, str activation='none', int dilation=1)", PLAIN, SOME, .lower_value = lower_causal_conv},
    {0},
};
// clang-format on
