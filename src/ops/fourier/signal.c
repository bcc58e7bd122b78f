// The short-time Fourier transform, its inverse, and the windows that they use.
#include "ops/fourier/transform.h"

#include "ops/tensor/selection.h"

#include <inttypes.h>
#include <math.h>

// ---- Windows ----

// a - b cos(x) + c cos(2x), as x goes once round the circle.
static Tensor *sum_of_cosines(Builder *b, Tensor *share, Tensor *a, Tensor *first, double second) {
    Tensor *angle = with_constant(b, OP_MUL, share, 2 * M_PI);
    Tensor *sum = binary(b, OP_SUB, a, binary(b, OP_MUL, first, unary(b, OP_COS, angle)));
    Tensor *overtone = unary(b, OP_COS, with_constant(b, OP_MUL, angle, 2));
    return second ? multiply_add(b, overtone, constant(b, share, second), sum) : sum;
}

static Tensor *number_or(Builder *b, Tensor *given, double otherwise) {
    return given ? cast(b, given, TENON_FLOAT64) : float_value(b, otherwise).tensor;
}

static Tensor *bessel_i0(Builder *b, const Call *c, Tensor *x) {
    return APPLY(b, c, "aten::i0", tensor_value(copy_as(b, x, *layout_of(x))));
}

// `share` goes from 0 at the first point to 1 at the last.
static Tensor *window_shape(Builder *b, const Call *c, Tensor *share) {
    Tensor *offset =
        unary(b, OP_ABS, with_constant(b, OP_SUB, with_constant(b, OP_MUL, share, 2), 1));
    if (name_has(c, "bartlett"))
        return one_minus(b, offset);
    if (name_has(c, "blackman"))
        return sum_of_cosines(b, share, constant(b, share, 0.42), constant(b, share, 0.5), 0.08);
    if (name_has(c, "hann"))
        return sum_of_cosines(b, share, constant(b, share, 0.5), constant(b, share, 0.5), 0);
    if (name_has(c, "hamming"))
        return sum_of_cosines(b, share, number_or(b, operand(c, "alpha?"), 0.54),
                              number_or(b, operand(c, "beta?"), 0.46), 0);
    Tensor *beta = number_or(b, operand(c, "beta?"), 12);
    Tensor *height = unary(b, OP_SQRT, one_minus(b, binary(b, OP_MUL, offset, offset)));
    Tensor *top = bessel_i0(b, c, binary(b, OP_MUL, beta, height));
    return binary(b, OP_DIV, top, bessel_i0(b, c, beta));
}

// A periodic window is one that is a point longer, without its last.
static Tensor *lower_window(Builder *b, const Call *c) {
    int64_t length = int_argument(b, c, "window_length");
    DType dtype = options_argument(b, c, b->default_float);
    if (!dtype_is_float(dtype) || length < 0)
        invalid("takes a float dtype, and a window_length that is not negative");
    Tensor *places = cast(b, iota(b, length, 0, 1), TENON_FLOAT64);
    if (length < 2)
        return finish_as(b, constant(b, places, 1), dtype, *layout_of(places));
    int64_t last =
        is_given(c, "periodic?") && !bool_argument(b, c, "periodic?") ? length - 1 : length;
    return finish(b, window_shape(b, c, with_size(b, OP_DIV, places, last)), dtype);
}

// ---- Frames ----

typedef struct Framing {
    int64_t length; // of a frame: n_fft
    int64_t hop;
    int64_t window_length;
    Tensor *window; // as long as a frame, or NULL for all ones
    double scale;   // of the forward transform
} Framing;

static Tensor *padded(Builder *b, Tensor *x, int dim, int64_t before, int64_t after) {
    Tensor *pieces[] = {zeros(b, x, resized(x, dim, before)), x,
                        zeros(b, x, resized(x, dim, after))};
    return join_row_major(b, pieces, COUNT_OF(pieces), dim);
}

// A window that is shorter than a frame lies in its middle.
static Framing read_framing(Builder *b, const Call *c) {
    const Tensor *x = operand(c, "self");
    Framing f = {int_argument(b, c, "n_fft"), .window = operand(c, "window")};
    leave_to_host_libraries(b);
    f.hop = int_argument_or(b, c, "hop_length", f.length >> 2);
    f.window_length = int_argument_or(b, c, "win_length", f.length);
    if (f.hop < 1 || f.window_length < 1 || f.window_length > f.length || f.length > MAX_ELEMENTS)
        invalid("expected hop_length > 0 and 0 < win_length <= n_fft, but they are %" PRId64
                ", %" PRId64 " and %" PRId64,
                f.hop, f.window_length, f.length);
    if (f.window && (rank_of(f.window) != 1 || count_of(f.window) != f.window_length))
        invalid("expected a window of sizes [%" PRId64 "], but got %s", f.window_length,
                shape_text(b, f.window));
    if (dtype_is_narrow_float(x->dtype))
        refuse_dtype(x->dtype);
    f.scale = bool_argument(b, c, "normalized") ? 1 / sqrt((double)f.length) : 1;
    int64_t margin = f.length - f.window_length;
    if (margin && !f.window)
        f.window = finish_as(b, int_value(b, 1).tensor, dtype_part(x->dtype),
                             (Layout){1, {f.window_length}, {1}});
    f.window = margin ? padded(b, f.window, 0, margin / 2, margin - margin / 2) : f.window;
    return f;
}

static Tensor *windowed(Builder *b, const Call *c, Tensor *frames, Framing f) {
    return f.window ? APPLY(b, c, "aten::mul", tensor_value(frames), tensor_value(f.window))
                    : frames;
}

static bool gives_complex(Builder *b, const Call *c) {
    const Tensor *window = operand(c, "window");
    if (is_given(c, "return_complex"))
        return bool_argument(b, c, "return_complex");
    if (!dtype_is_complex(operand(c, "self")->dtype) &&
        !(window && dtype_is_complex(window->dtype)))
        invalid("requires return_complex to be given for real inputs");
    return true;
}

static Tensor *lower_stft(Builder *b, const Call *c) {
    Tensor *input = operand(c, "self");
    // torch.stft pads the signal itself. The overload that does so has other parameters.
    if (node_string(c->node, "overload") && *node_string(c->node, "overload") == 'c')
        unsupported("stft.center is not lowered; use torch.stft");
    bool is_complex = gives_complex(b, c);
    if (dtype_category(input->dtype) < dtype_category(TENON_FLOAT32) || !rank_of(input) ||
        rank_of(input) > 2)
        invalid("expected a float or complex tensor of 1 or 2 dimensions");
    Framing f = read_framing(b, c);
    Tensor *x = rank_of(input) == 1 ? unsqueeze(b, input, 0) : input;
    if (f.length > sizes_of(x)[1])
        invalid("expected n_fft <= %" PRId64 ", but it is %" PRId64, sizes_of(x)[1], f.length);
    int64_t margin = bool_argument(b, c, "align_to_window") ? f.length - f.window_length : 0;
    x = margin ? padded(b, x, 1, margin / 2, margin - margin / 2) : x;
    x = APPLY(b, c, "aten::unfold", tensor_value(x), int_value(b, 1), size_value(b, f.length),
              size_value(b, f.hop));
    x = windowed(b, c, x, f);
    bool is_halved =
        is_given(c, "onesided") ? bool_argument(b, c, "onesided") : !dtype_is_complex(x->dtype);
    if (is_halved && dtype_is_complex(x->dtype))
        invalid("cannot have onesided output if the window or the input is complex");
    Value dims = list_of_int(b, 2);
    Value scaling = int_value(b, bool_argument(b, c, "normalized"));
    x = APPLY(b, c, dtype_is_complex(x->dtype) ? "aten::_fft_c2c" : "aten::_fft_r2c",
              tensor_value(x), dims, scaling,
              bool_value(b, is_halved || dtype_is_complex(x->dtype)));
    x = drop_dims(b, transpose(b, x, 1, 2), rank_of(input) == 1 ? DIM_BIT(0) : 0);
    return is_complex ? x : as_real(b, x);
}

// ---- The inverse ----

// Frames [signals, count, length] are added up, each a hop after the last. They are cut into pieces
// of one hop, and piece j of frame i is added to piece i + j of the signal.
static Tensor *overlap_and_add(Builder *b, Tensor *frames, int64_t hop) {
    if (dtype_is_complex(frames->dtype)) {
        Complex z = parts_of(b, frames);
        Tensor *real = overlap_and_add(b, z.real, hop);
        Layout layout = row_major_like(real);
        return from_parts(b, (Complex){real, overlap_and_add(b, z.imaginary, hop)}, &layout);
    }
    const int64_t *sizes = sizes_of(frames);
    int64_t pieces = divide_up(sizes[2], hop);
    int64_t hops = sizes[1] + pieces - 1;
    Layout cut = {3, {sizes[0], sizes[1] * pieces, hop}, {0}};
    Tensor *places = binary(b, OP_ADD, iota(b, sizes[1], 0, 2), iota(b, pieces, 1, 2));
    Tensor *terms = reshape(b, with_length(b, frames, 2, pieces * hop), cut);
    Tensor *sums = sum_slices_at(b, terms, 1, flatten(b, places), hops);
    sums = reshape(b, sums, (Layout){2, {sizes[0], hops * hop}, {0}});
    return narrow(b, sums, 1, 0, sizes[2] + hop * (sizes[1] - 1));
}

static Tensor *frames_of_spectra(Builder *b, const Call *c, Tensor *spectra, Framing f) {
    int64_t count = sizes_of(spectra)[2];
    bool is_halved = is_given(c, "onesided") ? bool_argument(b, c, "onesided") : count != f.length;
    double scale = 1 / (f.scale * (double)f.length);
    if (count != (is_halved ? f.length / 2 + 1 : f.length))
        invalid("%" PRId64 " frequencies do not match n_fft = %" PRId64, count, f.length);
    if (bool_argument(b, c, "return_complex") && !is_halved)
        return transform_complex(b, spectra, 2, INVERSE, scale);
    if (bool_argument(b, c, "return_complex") || (f.window && dtype_is_complex(f.window->dtype)))
        invalid("a complex window or result needs return_complex, and both sides of the spectrum");
    return transform_to_real(b, narrow(b, spectra, 2, 0, f.length / 2 + 1), 2, f.length, scale);
}

// Each sample was weighted by the squares of the windows that cover it.
static Tensor *envelope_of(Builder *b, const Call *c, Framing f, const Tensor *frames) {
    Tensor *squares = f.window ? windowed(b, c, f.window, f) : constant(b, frames, 1);
    return overlap_and_add(b, expand(b, squares, resized(frames, 0, 1)), f.hop);
}

static Tensor *lower_istft(Builder *b, const Call *c) {
    Tensor *input = operand(c, "self");
    if (!dtype_is_complex(input->dtype))
        fail(TENON_ERROR_TYPE, "expected a complex tensor, as stft gives with return_complex");
    if (rank_of(input) < 2 || rank_of(input) > 3 || !count_of(input))
        invalid("expected a tensor of 2 or 3 dimensions, which is not empty");
    Framing f = read_framing(b, c);
    if (f.hop > f.window_length)
        invalid("expected hop_length <= win_length");
    Tensor *spectra = transpose(b, rank_of(input) == 2 ? unsqueeze(b, input, 0) : input, 1, 2);
    Tensor *frames = frames_of_spectra(b, c, spectra, f);
    Tensor *sums = overlap_and_add(b, windowed(b, c, frames, f), f.hop);

    int64_t start = bool_argument(b, c, "center") ? f.length / 2 : 0;
    int64_t length = int_argument_or(b, c, "length", sizes_of(sums)[1] - 2 * start);
    int64_t kept = min_int(length, sizes_of(sums)[1] - start);
    if (kept < 1)
        unsupported("no sample is left");
    Tensor *envelope = narrow(b, envelope_of(b, c, f, frames), 1, start, kept);
    Tensor *weights = APPLY(b, c, "aten::abs", tensor_value(envelope));
    require_none(b, with_constant(b, OP_LT, weights, 1e-11), TENON_ERROR_INVALID,
                 "window overlap add min: no window covers some of the samples");
    Tensor *y = APPLY(b, c, "aten::div", tensor_value(narrow(b, sums, 1, start, kept)),
                      tensor_value(envelope));
    return drop_dims(b, with_length(b, y, 1, length), rank_of(input) == 2 ? DIM_BIT(0) : 0);
}

#define FRAMES                                                                                     \
    "(Tensor self, int n_fft, int? hop_length=None, int? win_length=None, Tensor? window=None, "
#define SPECTRA "bool normalized=False, bool? onesided=None, "
#define RESULT "bool? return_complex=None, bool? align_to_window=None)"
#define WINDOW(names, parameters)                                                                  \
    { names "(int window_length, " parameters "*, " OPTIONS ")", .lower = lower_window }

// clang-format off
const Operator SIGNAL_OPERATORS[] = {
    {"stft" FRAMES SPECTRA RESULT, PLAIN, TAKES_COMPLEX, .lower = lower_stft},
    {"istft" FRAMES "bool center=True, " SPECTRA "int? length=None, bool return_complex=False)", PLAIN, TAKES_COMPLEX, .lower = lower_istft},
    WINDOW("hann_window|hamming_window|bartlett_window|blackman_window|kaiser_window", ""),
    WINDOW("hann_window|hamming_window|bartlett_window|blackman_window|kaiser_window", "bool periodic, "),
    WINDOW("hamming_window", "bool periodic, float alpha, "),
    WINDOW("hamming_window", "bool periodic, float alpha, float beta, "),
    WINDOW("kaiser_window", "bool periodic, float beta, "),
    {0},
};
// clang-format on
