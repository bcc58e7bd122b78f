// torchvision's deformable convolution. Each tap of each window is moved by an offset of its own,
// and reads the image between pixels. So the windows are no view of the image: they are gathered,
// with the channels last, and then contracted with the weights as in any convolution.
#include "ops/image/convolution.h"
#include "ops/tensor/selection.h"

#include <inttypes.h>

// The dimensions of the gathered windows. Channels that share their offsets make a *band*.
enum { SAMPLE, ROW, COLUMN, TAP_ROW, TAP_COLUMN, BAND, CHANNEL, WINDOW_RANK };

// The image gets a border of zeros. Before it there is room for both pixels of a tap that is
// outside, and after it for the second pixel of a tap on the last row or column.
enum { BORDER_BEFORE = 2, BORDER_AFTER = 1 };

static Sweep read_sweep(const Convolution *v, int d, int64_t stride, int64_t padding,
                        int64_t dilation) {
    if (stride < 1 || dilation < 1 || padding < 0 || stride > INT32_MAX || dilation > INT32_MAX ||
        padding > INT32_MAX)
        invalid("strides and dilations must be from 1 to 2^31, and padding from 0 to 2^31");
    if (taps_of(v, d) < 1 || taps_of(v, d) > INT32_MAX)
        invalid("the weight must have from 1 to 2^31 rows and columns");
    int64_t spare = sizes_of(v->image)[2 + d] + 2 * padding - dilation * (taps_of(v, d) - 1) - 1;
    // Eager rounds towards zero, so a window may be a little larger than the padded image.
    int64_t outputs = spare / stride + 1;
    if (outputs < 1)
        invalid("the window is larger than the padded image");
    return (Sweep){stride, dilation, padding, .outputs = outputs};
}

static Convolution read_arguments(Builder *b, const Call *c) {
    Convolution v = {2, require_float(operand(c, "input")), operand(c, "weight"),
                     operand(c, "bias"), .groups = int_argument(b, c, "groups")};
    if (rank_of(v.image) != 4 || rank_of(v.weight) != 4)
        invalid("the input and the weight must have 4 dimensions, but are %s and %s",
                shape_text(b, v.image), shape_text(b, v.weight));
    if (v.image->dtype == TENON_BFLOAT16)
        refuse_dtype(v.image->dtype);
    if (v.weight->dtype != v.image->dtype)
        invalid("the input is %s, but the weight is %s", dtype_name(v.image->dtype),
                dtype_name(v.weight->dtype));
    int64_t channels = sizes_of(v.image)[1];
    int64_t outputs = sizes_of(v.weight)[0];
    if (v.groups < 1 || outputs % v.groups || channels % v.groups ||
        channels / v.groups != sizes_of(v.weight)[1])
        invalid("a weight of sizes %s does not fit %" PRId64 " channels in %" PRId64 " groups",
                shape_text(b, v.weight), channels, v.groups);
    if (count_of(v.bias) != outputs)
        invalid("the bias has sizes %s, for %" PRId64 " outputs", shape_text(b, v.bias), outputs);
    if (v.bias->dtype != v.image->dtype)
        unsupported("the bias has another dtype than the input");
    v.sweeps[0] = read_sweep(&v, 0, int_argument(b, c, "stride_h"), int_argument(b, c, "pad_h"),
                             int_argument(b, c, "dilation_h"));
    v.sweeps[1] = read_sweep(&v, 1, int_argument(b, c, "stride_w"), int_argument(b, c, "pad_w"),
                             int_argument(b, c, "dilation_w"));
    return v;
}

// The offsets or the mask, which have `parts` numbers for each tap, with the dimensions of the
// windows. The parts take the place of the channels.
static Tensor *for_each_tap(Builder *b, const Convolution *v, const char *name, Tensor *x,
                            int64_t bands, int64_t parts) {
    Layout split = checked_layout(
        WINDOW_RANK, (int64_t[]){sizes_of(v->image)[0], bands, taps_of(v, 0), taps_of(v, 1), parts,
                                 v->sweeps[0].outputs, v->sweeps[1].outputs});
    Layout each = checked_layout(4, split.sizes + 1);
    Layout wanted = {
        4, .sizes = {split.sizes[0], layout_count(&each), split.sizes[5], split.sizes[6]}};
    if (!layout_same_sizes(layout_of(x), &wanted) || x->dtype != v->image->dtype)
        invalid("the %s must be %s %s, but is %s %s", name, dtype_name(v->image->dtype),
                sizes_text(b, &wanted), dtype_name(x->dtype), shape_text(b, x));
    return permute(b, reshape(b, widen(b, x), split), (int[]){0, 5, 6, 2, 3, 1, 4});
}

// Where each tap reads along one axis. One that is outside the image, or NaN, reads the border.
static Tensor *tap_positions(Builder *b, const Convolution *v, Tensor *offsets, int d) {
    const Sweep *sweep = &v->sweeps[d];
    Tensor *window = iota(b, sweep->outputs, ROW + d, WINDOW_RANK);
    Tensor *tap = iota(b, taps_of(v, d), TAP_ROW + d, WINDOW_RANK);
    Tensor *unmoved = binary(b, OP_ADD, with_size(b, OP_MUL, window, sweep->stride),
                             with_size(b, OP_MUL, tap, sweep->dilation));
    unmoved = cast(b, with_size(b, OP_SUB, unmoved, sweep->before), offsets->dtype);
    Tensor *position = binary(b, OP_ADD, unmoved, narrow(b, offsets, CHANNEL, d, 1));
    Tensor *is_inside = binary(b, OP_AND, binary(b, OP_LT, constant(b, position, -1), position),
                               with_size(b, OP_LT, position, sizes_of(v->image)[2 + d]));
    return where(b, is_inside, position, constant(b, position, -BORDER_BEFORE));
}

// The image is bordered. `pixels` numbers its rows and columns together.
static Tensor *pixels_at(Builder *b, Tensor *image, Tensor *pixels, int64_t further,
                         Layout windows) {
    const Layout *own = layout_of(image);
    int64_t reach = own->sizes[2] * own->sizes[3] - own->sizes[3] - 1;
    Layout moving = {1, {reach}, {own->strides[3]}};
    Selection selection = {tensor_view(b, image, &moving, further * own->strides[3]),
                           .base = {WINDOW_RANK}, .positions = {clamp_index(b, pixels, reach)}};
    for (int d = 0; d < WINDOW_RANK; d++)
        selection.base.sizes[d] = windows.sizes[d];
    selection.base.strides[SAMPLE] = own->strides[0];
    selection.base.strides[BAND] = windows.sizes[CHANNEL] * own->strides[1];
    selection.base.strides[CHANNEL] = own->strides[1];
    return read_selection(b, selection, windows);
}

// The mask may be NULL.
static Tensor *gather_windows(Builder *b, Convolution v, Tensor *offsets, Tensor *mask) {
    Layout windows = resized(offsets, CHANNEL, sizes_of(v.image)[1] / sizes_of(offsets)[BAND]);
    Tensor *wholes[2];
    Tensor *parts[2];
    for (int d = 0; d < 2; d++) {
        Tensor *position = tap_positions(b, &v, offsets, d);
        Tensor *whole = unary(b, OP_FLOOR, position);
        parts[d] = binary(b, OP_SUB, position, whole);
        wholes[d] = with_constant(b, OP_ADD, cast(b, whole, TENON_INT64), BORDER_BEFORE);
        v.sweeps[d] = (Sweep){.before = BORDER_BEFORE, .after = BORDER_AFTER};
    }
    Tensor *image = padded_image(b, &v);
    int64_t width = sizes_of(image)[3];
    Tensor *pixels = binary(b, OP_ADD, with_size(b, OP_MUL, wholes[0], width), wholes[1]);
    Tensor *sum = constant(b, image, 0);
    for (int corner = 0; corner < 4; corner++) {
        bool is_next[] = {corner / 2, corner % 2};
        Tensor *weight = mask ? mask : constant(b, image, 1);
        for (int d = 0; d < 2; d++)
            weight = binary(b, OP_MUL, weight, is_next[d] ? parts[d] : one_minus(b, parts[d]));
        Tensor *values = pixels_at(b, image, pixels, is_next[0] * width + is_next[1], windows);
        sum = multiply_add(b, values, weight, sum);
    }
    return copy_as(b, sum, windows);
}

static Tensor *lower_deformable(Builder *b, const Call *c) {
    Convolution v = read_arguments(b, c);
    int64_t bands = int_argument(b, c, "offset_groups");
    if (bands < 1 || sizes_of(v.image)[1] % bands)
        invalid("%" PRId64 " channels do not make %" PRId64 " groups of offsets",
                sizes_of(v.image)[1], bands);
    Tensor *offsets = for_each_tap(b, &v, "offset", operand(c, "offset"), bands, 2);
    Tensor *mask = bool_argument(b, c, "use_mask")
                       ? for_each_tap(b, &v, "mask", operand(c, "mask"), bands, 1)
                       : NULL;
    Layout shape = checked_layout(4, (int64_t[]){sizes_of(v.image)[0], v.sweeps[0].outputs,
                                                 v.sweeps[1].outputs, sizes_of(v.weight)[0]});
    int64_t rows = shape.sizes[0] * shape.sizes[1] * shape.sizes[2];
    Layout by_group = checked_layout(
        4, (int64_t[]){rows, taps_of(&v, 0) * taps_of(&v, 1), v.groups, sizes_of(v.weight)[1]});
    Tensor *windows = reshape(b, gather_windows(b, v, offsets, mask), by_group);
    Tensor *weight = permute(b, widen(b, v.weight), (int[]){0, 2, 3, 1});
    Contraction sizes = {1, rows, v.groups, shape.sizes[3] / v.groups};
    Tensor *sums =
        contract(b, transpose(b, windows, 1, 2), weight, sizes, &shape, SUM_AS_MATRIX_PRODUCT);
    sums = binary(b, OP_ADD, sums, widen(b, flatten(b, v.bias)));
    return present_convolved(b, sums, v.image->dtype, false);
}

// clang-format off
const Operator DEFORMABLE_OPERATORS[] = {
    {"torchvision::deform_conv2d(Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor bias, int stride_h, int stride_w, int pad_h, int pad_w, int dilation_h, int dilation_w, int groups, int offset_groups, bool use_mask)", .lower = lower_deformable},
    {0},
};
// clang-format on
