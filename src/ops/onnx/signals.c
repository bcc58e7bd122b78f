// ONNX's Fourier transforms, windows and mel filters. A signal's last dimension holds a real
// number, or the two parts of a complex one.
#include "ops/onnx/onnx.h"

#include <inttypes.h>
#include <math.h>

static int64_t positive_argument(Builder *b, const Call *c, const char *name) {
    double number = float_argument(b, c, name);
    if (!(number >= 1 && number <= (double)MAX_ELEMENTS))
        invalid("%s must be positive, and at most 2^48", name);
    return (int64_t)number;
}

// ---- Transforms ----

// `name` is one of PyTorch's transforms along a dimension.
static Tensor *transformed(Builder *b, const Call *c, const char *name, Tensor *x, int64_t length,
                           int dim) {
    x = size_from_end(x, 1) == 2 ? as_complex(b, finish(b, x, x->dtype))
                                 : drop_dims(b, x, DIM_BIT(rank_of(x) - 1));
    Tensor *y = APPLY(b, c, name, tensor_value(x), size_value(b, length), int_value(b, dim));
    return dtype_is_complex(y->dtype) ? as_real(b, y) : unsqueeze(b, y, rank_of(y));
}

// Like a small product, a small transform is rounded only once.
static Tensor *widened_signal(Builder *b, Tensor *x) {
    if (rank_of(x) < 2 || size_from_end(x, 1) < 1 || size_from_end(x, 1) > 2)
        invalid("a signal's last size must be 1 or 2, but its sizes are %s", shape_text(b, x));
    bool is_small = (double)count_of(x) * log2((double)count_of(x) + 1) <= FEW_MULTIPLICATIONS;
    return cast(b, x, policy_sum_dtype(&b->prims, widen(b, require_float(x))->dtype, is_small));
}

static Tensor *lower_dft(Builder *b, const Call *c) {
    static const char *const NAMES[2][2] = {{"aten::fft_fft", "aten::fft_rfft"},
                                            {"aten::fft_ifft", "aten::fft_irfft"}};
    Tensor *x = widened_signal(b, operand(c, "input"));
    bool is_inverse = int_argument(b, c, "inverse");
    bool is_onesided = int_argument(b, c, "onesided");
    int usual = opset_of(c) < 20 ? 1 : rank_of(x) - 2;
    int dim = is_given(c, "axis") ? axis_of(b, c, "axis", x) : usual;
    if (dim == rank_of(x) - 1)
        invalid("the axis cannot be the last dimension");
    int64_t whole = is_inverse && is_onesided ? 2 * (sizes_of(x)[dim] - 1) : sizes_of(x)[dim];
    int64_t length = is_given(c, "dft_length") ? positive_argument(b, c, "dft_length") : whole;
    return cast(b, transformed(b, c, NAMES[is_inverse][is_onesided], x, length, dim),
                operand(c, "input")->dtype);
}

// Exporters also give a real signal without its last dimension.
static Tensor *lower_stft(Builder *b, const Call *c) {
    Tensor *signal = operand(c, "signal");
    Tensor *window = operand(c, "window");
    Tensor *x = widened_signal(b, rank_of(signal) == 2 ? unsqueeze(b, signal, 2) : signal);
    // In float32, some bins of a constant signal cancel to exactly zero. Vocoders take a phase as
    // atan(imaginary / real), which would then be NaN for every silence.
    if (x->dtype == TENON_FLOAT32 && b->prims.traits_of(b->prims.device)->has_cheap_float64)
        x = cast(b, x, TENON_FLOAT64);
    int64_t length = window ? count_of(window) : sizes_of(x)[1];
    length = is_given(c, "frame_length") ? positive_argument(b, c, "frame_length") : length;
    if (rank_of(x) != 3 || length < 1 || length > sizes_of(x)[1])
        invalid("a signal of sizes %s has no frames of length %" PRId64, shape_text(b, x), length);
    Tensor *frames =
        APPLY(b, c, "aten::unfold", tensor_value(x), int_value(b, 1), size_value(b, length),
              size_value(b, positive_argument(b, c, "frame_step")));
    if (window) {
        require_sizes(b, "the window", window, (Layout){1, .sizes = {length}});
        require_same_dtype(signal, window);
        frames = binary(b, OP_MUL, frames, cast(b, window, x->dtype));
    }
    const char *name = int_argument(b, c, "onesided") ? "aten::fft_rfft" : "aten::fft_fft";
    return cast(b, transformed(b, c, name, transpose(b, frames, 2, 3), length, 2), signal->dtype);
}

// ---- Windows and filters, which are computed in float64 ----

static Tensor *counted(Builder *b, int64_t count, int dim, int rank) {
    return cast(b, iota(b, count, dim, rank), TENON_FLOAT64);
}

// Each is a sum of cosines.
static Tensor *lower_window(Builder *b, const Call *c) {
    double weights[] = {0.5, -0.5, 0};
    if (is_operator(c, "BlackmanWindow")) {
        weights[0] = 0.42;
        weights[2] = 0.08;
    } else if (is_operator(c, "HammingWindow")) {
        bool is_old = opset_of(c) < 29;
        weights[0] = is_old ? 25 / 46. : float_argument(b, c, "alpha?");
        weights[1] = is_old ? -21 / 46. : -float_argument(b, c, "beta?");
    }
    int64_t size = positive_argument(b, c, "size");
    Tensor *angle = with_size(b, OP_DIV, with_constant(b, OP_MUL, counted(b, size, 0, 1), 2 * M_PI),
                              size - !int_argument(b, c, "periodic"));
    Tensor *y = constant(b, angle, weights[0]);
    for (int i = 1; i < 3; i++)
        y = multiply_add(b, unary(b, OP_COS, with_constant(b, OP_MUL, angle, i)),
                         constant(b, y, weights[i]), y);
    return finish(b, y, type_argument(b, c, "output_datatype", TENON_FLOAT32));
}

// The bins at which the filters start, peak and end, as a row. They are evenly spaced in mels, and
// so in the logarithm of 700 Hz plus the frequency.
static Tensor *filter_corners(Builder *b, const Call *c, int64_t count, int64_t length) {
    const double KNEE = 700;
    double rate = (double)positive_argument(b, c, "sample_rate");
    double low = float_argument(b, c, "lower_edge_hertz");
    double high = float_argument(b, c, "upper_edge_hertz");
    if (!(low >= 0 && low <= high &&
          floor((double)(length + 1) * high / rate) <= (double)length / 2))
        invalid("the edges must be in order, and from 0 to half the sample rate");
    double step = log((KNEE + high) / (KNEE + low)) / (double)count;
    Tensor *growth = unary(b, OP_EXP, with_constant(b, OP_MUL, counted(b, count, 1, 2), step));
    Tensor *hertz = with_constant(b, OP_SUB, with_constant(b, OP_MUL, growth, KNEE + low), KNEE);
    return unary(b, OP_FLOOR,
                 with_constant(b, OP_DIV, with_size(b, OP_MUL, hertz, length + 1), rate));
}

// Each column is a triangle. One of its sides may have no width.
static Tensor *lower_mel_weights(Builder *b, const Call *c) {
    int64_t filters = positive_argument(b, c, "num_mel_bins");
    int64_t length = positive_argument(b, c, "dft_length");
    Tensor *corners = filter_corners(b, c, filters + 2, length);
    Tensor *peaks = narrow(b, corners, 1, 1, filters);
    Tensor *offset = binary(b, OP_SUB, counted(b, length / 2 + 1, 0, 2), peaks);
    Tensor *feet = where(b, is_positive(b, offset), narrow(b, corners, 1, 2, filters),
                         narrow(b, corners, 1, 0, filters));
    Tensor *width = with_constant(b, OP_MAX, unary(b, OP_ABS, binary(b, OP_SUB, feet, peaks)), 1);
    Tensor *height = one_minus(b, binary(b, OP_DIV, unary(b, OP_ABS, offset), width));
    return finish(b, with_constant(b, OP_MAX, height, 0),
                  type_argument(b, c, "output_datatype", TENON_FLOAT32));
}

// clang-format off
const Operator ONNX_SIGNAL_OPERATORS[] = {
    {"onnx::DFT(Tensor input, Tensor? dft_length=None, Ints? axis=None, *, int inverse=0, int onesided=0)", .lower = lower_dft},
    {"onnx::STFT(Tensor signal, Tensor frame_step, Tensor? window=None, Tensor? frame_length=None, *, int onesided=1)", .lower = lower_stft},
    {"onnx::HannWindow|onnx::BlackmanWindow(Tensor size, *, int output_datatype=1, int periodic=1)", .lower = lower_window},
    {"onnx::HammingWindow(Tensor size, *, int output_datatype=1, int periodic=1, float alpha=0.54, float beta=0.46)", .lower = lower_window},
    {"onnx::MelWeightMatrix(Tensor num_mel_bins, Tensor dft_length, Tensor sample_rate, Tensor lower_edge_hertz, Tensor upper_edge_hertz, *, int output_datatype=1)", .lower = lower_mel_weights},
    {0},
};
// clang-format on
