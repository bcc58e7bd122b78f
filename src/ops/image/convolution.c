// A convolution is a contraction of the weights with a view of every window of the image. The
// image has its channels last and its padding stored around it, so that view is plain strides, and
// nothing is copied into columns.
#include "ops/image/convolution.h"

#include "ops/image/winograd.h"

#include <inttypes.h>
#include <string.h>

// ---- The contraction ----

// With this many channels and taps, transposing the image and the result once costs less than
// transposing for each tap. The weights are in their second form.
static bool is_wide_depthwise(const Convolution *v) {
    enum { WIDE = 8 };
    return v->groups >= WIDE && sizes_of(v->image)[1] == v->groups &&
           count_of(v->weight) >= WIDE * v->groups * sizes_of(v->weight)[1];
}

Tensor *convolution_windows(Builder *b, const Convolution *v) {
    const Layout *image = layout_of(v->image);
    int64_t channels = image->sizes[1] / v->groups;
    Layout layout = {1, {image->sizes[0]}, {image->strides[0]}};
    for (int d = 0; d < v->dims; d++)
        add_dimension(&layout, v->sweeps[d].outputs, v->sweeps[d].stride * image->strides[2 + d]);
    add_dimension(&layout, v->groups, channels * image->strides[1]);
    for (int d = 0; d < v->dims; d++)
        add_dimension(&layout, taps_of(v, d), v->sweeps[d].dilation * image->strides[2 + d]);
    add_dimension(&layout, channels, image->strides[1]);
    return tensor_view(b, v->image, &layout, 0);
}

// A copy, in which the elements along one dimension lie side by side.
static Tensor *with_innermost(Builder *b, Tensor *weight, int dim) {
    Layout layout = layout_with_innermost(layout_of(weight), dim);
    Prim copy = prim_copy(&b->prims, tensor_read(b, weight, &layout), count_of(weight));
    return tensor_create(b, copy, &layout);
}

Tensor *convolve(Builder *b, const Convolution *v) {
    Contraction sizes = {1, sizes_of(v->image)[0], v->groups, sizes_of(v->weight)[1]};
    Layout shape = {.rank = v->dims + 2, .sizes = {sizes.rows}};
    for (int d = 0; d < v->dims; d++)
        sizes.rows *= shape.sizes[1 + d] = v->sweeps[d].outputs;
    shape.sizes[v->dims + 1] = sizes.groups * sizes.columns;
    // With one channel in each group, vectors run across the groups.
    bool is_depthwise = v->groups > 1 && sizes_of(v->image)[1] == v->groups && count_of(v->weight);
    Tensor *weight = is_depthwise ? with_innermost(b, v->weight, 0) : v->weight;
    Summing summing = SUM_AS_MATRIX_PRODUCT;
    for (int d = 0; d < v->dims; d++)
        summing = taps_of(v, d) > 1 ? v->summing : summing;
    Tensor *sums = contract(b, convolution_windows(b, v), weight, sizes, &shape, summing);
    if (is_wide_depthwise(v) && count_of(sums))
        prim_want_own_order(&b->prims, sums->storage->version);
    return v->bias ? binary(b, OP_ADD, sums, widen(b, v->bias)) : sums;
}

Tensor *padded_image(Builder *b, const Convolution *v) {
    int64_t before[MAX_RANK] = {0};
    int64_t after[MAX_RANK] = {0};
    for (int d = 0; d < v->dims; d++) {
        before[2 + d] = v->sweeps[d].before;
        after[2 + d] = v->sweeps[d].after;
    }
    Tensor *image = copy_as(b, v->image, channels_last(layout_of(v->image)));
    return widen(b, pad(b, image, before, after, constant(b, image, 0)));
}

// From [outputs, channels, taps...], or for a transposed one [channels, outputs, taps...]. The
// first dimension holds all the groups.
static Tensor *arranged_weight(Builder *b, const Convolution *v) {
    Tensor *weight = widen(b, v->weight);
    Layout own = *layout_of(weight);
    own.sizes[0] /= v->groups;
    Layout layout = {1, {v->groups}, {own.sizes[0] * own.strides[0]}};
    add_dimension(&layout, own.sizes[v->is_transposed], own.strides[v->is_transposed]);
    for (int d = 2; d < own.rank; d++)
        add_dimension(&layout, own.sizes[d], own.strides[d]);
    add_dimension(&layout, own.sizes[!v->is_transposed], own.strides[!v->is_transposed]);
    return tensor_view(b, weight, &layout, 0);
}

// ---- Choosing the route ----

static bool suits_winograd(const Builder *b, const Convolution *v) {
    bool is_plain = v->dims == 2 && !v->is_transposed && v->groups == 1;
    for (int d = 0; d < v->dims; d++)
        is_plain &= v->sweeps[d].stride == 1 && v->sweeps[d].dilation == 1;
    return is_plain && winograd_suits(b, v->weight, sizes_of(v->image)[0], v->sweeps[0].outputs,
                                      v->sweeps[1].outputs);
}

static Tensor *convolve_by_winograd(Builder *b, Convolution *v) {
    for (int d = 0; d < v->dims; d++)
        v->sweeps[d].after += v->sweeps[d].outputs % 2;
    Tensor *sums = winograd(b, padded_image(b, v), v->weight);
    for (int d = 0; d < v->dims; d++)
        sums = narrow(b, sums, 1 + d, 0, v->sweeps[d].outputs);
    return v->bias ? binary(b, OP_ADD, sums, v->bias) : sums;
}

// If a shortcut turns out not to suit a call, the region is run again without it. That is possible
// only while no input has been written, so after such a write the tracer ends the region first.
static bool may_take_shortcut(Builder *b) {
    b->may_be_redone = true;
    return b->prims.shortcuts != SHORTCUTS_NONE && !b->written.count;
}

// A depthwise convolution has no sums across channels, so bfloat16 would make it no faster.
static bool convolves_in_bfloat16(Builder *b, const Convolution *v) {
    double multiplications = (double)sizes_of(v->image)[0] * (double)count_of(v->weight);
    for (int d = 0; d < v->dims; d++)
        multiplications *= (double)v->sweeps[d].outputs;
    return (v->groups == 1 || sizes_of(v->image)[1] > v->groups) &&
           multiplies_in_bfloat16(b, v->image, v->weight, multiplications);
}

// A dot instruction takes a few neighbouring points at once, and pads what is left over. If frozen
// weights have their channels last, as a window does, a row of taps is padded instead of each tap.
// With few outputs, vectors run along the channels of both.
static bool wants_channels_last(const Builder *b, const Convolution *v) {
    enum { FEW_CHANNELS = 8 };
    bool has_few_inputs = sizes_of(v->image)[1] < FEW_CHANNELS;
    return v->groups == 1 && !v->is_transposed && count_of(v->weight) &&
           (has_few_inputs ? prim_node(&b->prims, v->weight->storage->version)->is_frozen
                           : sizes_of(v->weight)[0] < FEW_CHANNELS);
}

// Without padding, an image that has its channels first would be read where it lies.
static bool is_transposing_view(const Builder *b, const Tensor *image) {
    const PrimNode *node = prim_node(&b->prims, image->storage->version);
    const Layout *layout = node->kind == PRIM_VIEW ? &node->view->layout : NULL;
    return layout && layout->rank && layout->strides[layout->rank - 1] > 1;
}

Tensor *convolve_by_best_route(Builder *b, Convolution *v) {
    if (convolves_in_bfloat16(b, v)) {
        v->image = cast(b, v->image, TENON_BFLOAT16);
        v->weight = cast(b, v->weight, TENON_BFLOAT16);
    }
    if (suits_winograd(b, v) && may_take_shortcut(b))
        return convolve_by_winograd(b, v);
    if (wants_channels_last(b, v))
        v->weight = with_innermost(b, v->weight, 1);
    v->weight = arranged_weight(b, v);
    if (v->is_transposed)
        return convolve_transposed(b, v);
    v->image = padded_image(b, v);
    if (is_wide_depthwise(v) && count_of(v->image) && is_transposing_view(b, v->image))
        v->image = with_innermost(b, v->image, 1);
    return convolve(b, v);
}

// ---- Arguments ----

// A list of one number stands for all the dimensions.
static int64_t per_dimension(Builder *b, const Call *c, const char *name, const Convolution *v,
                             int d, int64_t least) {
    Ints list = ints_argument(b, c, name);
    int length = (int)strcspn(name, "?");
    if (list.count != 1 && list.count != v->dims)
        invalid("%.*s must have 1 or %d numbers, but has %d", length, name, v->dims, list.count);
    int64_t value = list.items[list.count == 1 ? 0 : d];
    if (value < least || value > INT32_MAX)
        invalid("%.*s must be at least %" PRId64 " and fit 32 bits, but is %" PRId64, length, name,
                least, value);
    return value;
}

static void read_padding(Builder *b, const Call *c, Convolution *v, int d) {
    Sweep *sweep = &v->sweeps[d];
    Value padding = argument(c, "padding");
    const char *word = padding.kind == TENON_KIND_STRING ? padding.string : NULL;
    if (!word) {
        sweep->before = sweep->after = per_dimension(b, c, "padding", v, d, 0);
    } else if (!strcmp(word, "same") && sweep->stride == 1) {
        int64_t total = sweep->dilation * (taps_of(v, d) - 1);
        sweep->before = total / 2;
        sweep->after = total - sweep->before;
    } else if (strcmp(word, "valid") != 0) {
        invalid("padding may be \"valid\", or \"same\" with a stride of 1, but is \"%s\"", word);
    }
}

static void count_outputs(Builder *b, Convolution *v, int d) {
    Sweep *sweep = &v->sweeps[d];
    int64_t size = sizes_of(v->image)[2 + d];
    if (!size || !taps_of(v, d) || max_int(size, taps_of(v, d)) > INT32_MAX)
        unsupported("an image or a kernel is empty, or is very large");
    int64_t reach = sweep->dilation * (taps_of(v, d) - 1) + 1;
    int64_t padding = sweep->before + sweep->after;
    if (v->is_transposed && sweep->extra >= max_int(sweep->stride, sweep->dilation))
        unsupported("the output padding must be less than the stride or the dilation");
    if (v->is_transposed)
        sweep->outputs = (size - 1) * sweep->stride + reach + sweep->extra - padding;
    else
        sweep->outputs = size + padding < reach ? 0 : (size + padding - reach) / sweep->stride + 1;
    if (v->is_transposed && !sweep->outputs)
        unsupported("the result is empty, which only some of eager's routes allow");
    if (sweep->outputs < 1)
        invalid("an input of sizes %s is too small for a weight of sizes %s",
                shape_text(b, v->image), shape_text(b, v->weight));
}

static void check_channels(Builder *b, const Convolution *v) {
    const int64_t *weight = sizes_of(v->weight);
    if (v->groups < 1 || weight[0] < v->groups || weight[0] % v->groups)
        invalid("a weight of sizes %s cannot be split into %" PRId64 " groups",
                shape_text(b, v->weight), v->groups);
    if (sizes_of(v->image)[1] != (v->is_transposed ? weight[0] : weight[1] * v->groups))
        invalid("an input of sizes %s has the wrong channels for a weight of sizes %s in %" PRId64
                " groups",
                shape_text(b, v->image), shape_text(b, v->weight), v->groups);
    int64_t outputs = v->is_transposed ? weight[1] * v->groups : weight[0];
    if (v->bias && (rank_of(v->bias) != 1 || count_of(v->bias) != outputs))
        invalid("the bias must have sizes [%" PRId64 "], but has %s", outputs,
                shape_text(b, v->bias));
    DType dtype = v->image->dtype;
    if (v->weight->dtype != dtype || (v->bias && v->bias->dtype != dtype))
        unsupported("the operands have different dtypes: %s and %s", dtype_name(dtype),
                    dtype_name(v->weight->dtype != dtype ? v->weight->dtype : v->bias->dtype));
    if (!weight[1])
        unsupported("there are no channels");
    if (!dtype_is_float(dtype) && dtype != TENON_INT64)
        unsupported("whether eager convolves this dtype depends on the route that it takes");
}

// Eager makes a signal contiguous, and convolves it as an image of one row.
static bool signal_has_channels_last(Builder *b, const Convolution *v) {
    bool is_copied =
        !layout_is_contiguous(layout_of(v->image)) || v->sweeps[0].before != v->sweeps[0].after;
    Tensor *signal = is_copied ? finish(b, v->image, v->image->dtype) : v->image;
    return suggested_format(layout_of(unsqueeze(b, signal, 2))) == FORMAT_CHANNELS_LAST ||
           suggested_format(layout_of(unsqueeze(b, v->weight, 2))) == FORMAT_CHANNELS_LAST;
}

static bool cudnn_can_keep_channels_last(const Convolution *v) {
    bool can = v->image->dtype != TENON_FLOAT64;
    for (int d = 0; d < v->dims; d++)
        can &= v->sweeps[d].extra < v->sweeps[d].stride;
    return can;
}

// Eager keeps the channels last if either operand has them so. For volumes on the CPU, only some of
// its routes do.
bool result_has_channels_last(Builder *b, const Convolution *v) {
    // On CUDA only cuDNN does.
    if (follows_cuda(b) && !cudnn_can_keep_channels_last(v))
        return false;
    if (v->dims == 1)
        return signal_has_channels_last(b, v);
    MemoryFormat format = suggested_format(layout_of(v->image));
    if (format == FORMAT_CONTIGUOUS)
        format = suggested_format(layout_of(v->weight));
    if (format == FORMAT_CHANNELS_LAST_3D && !follows_cuda(b))
        unsupported("eager's strides for this layout depend on the route that it takes");
    return format != FORMAT_CONTIGUOUS;
}

Convolution read_convolution(Builder *b, const Call *c, int dims, bool is_transposed) {
    leave_to_host_libraries(b);
    // Tracing writes PyTorch's setting into each call, and eager then goes by that.
    bool forbids_tf32 = has_parameter(c, "allow_tf32") && !bool_argument(b, c, "allow_tf32?");
    b->rounding_modes =
        TENON_MODE_BFLOAT16_CONVOLUTIONS | (forbids_tf32 ? 0 : TENON_MODE_TF32_CONVOLUTIONS);
    Tensor *input = operand(c, "input");
    Convolution v = {.dims = dims,
                     .image = input,
                     .weight = operand(c, "weight"),
                     .bias = operand(c, "bias?"),
                     .is_transposed = is_transposed,
                     .groups = int_argument(b, c, "groups"),
                     .summing = is_transposed ? SUM_TAP_BY_TAP : SUM_AS_MATRIX_PRODUCT};
    v.image = rank_of(input) == dims + 1 ? unsqueeze(b, input, 0) : input;
    if (dims < 1 || dims > MAX_SPATIAL || rank_of(v.image) != dims + 2 ||
        rank_of(v.weight) != dims + 2)
        invalid("an input of sizes %s and a weight of sizes %s have the wrong number of dimensions",
                shape_text(b, input), shape_text(b, v.weight));
    check_channels(b, &v);
    for (int d = 0; d < dims; d++) {
        v.sweeps[d].stride = per_dimension(b, c, "stride", &v, d, 1);
        v.sweeps[d].dilation = per_dimension(b, c, "dilation", &v, d, 1);
        if (is_transposed)
            v.sweeps[d].extra = per_dimension(b, c, "output_padding?", &v, d, 0);
        read_padding(b, c, &v, d);
        count_outputs(b, &v, d);
    }
    return v;
}

Tensor *present_convolved(Builder *b, Tensor *y, DType dtype, bool has_channels_last) {
    int order[MAX_RANK] = {0, rank_of(y) - 1};
    for (int d = 2; d < rank_of(y); d++)
        order[d] = d - 1;
    y = permute(b, cast(b, y, dtype), order);
    Layout layout = has_channels_last ? channels_last(layout_of(y)) : row_major_like(y);
    return tensor_reorder(b, y, &layout);
}

static Tensor *lower_convolution(Builder *b, const Call *c, int dims, bool is_transposed) {
    Tensor *input = operand(c, "input");
    Convolution v = read_convolution(b, c, dims, is_transposed);
    bool has_channels_last = result_has_channels_last(b, &v);
    Tensor *y =
        present_convolved(b, convolve_by_best_route(b, &v), input->dtype, has_channels_last);
    return rank_of(input) == dims + 1 ? drop_dims(b, y, DIM_BIT(0)) : y;
}

static Tensor *lower_conv(Builder *b, const Call *c) {
    return lower_convolution(b, c, named_rank(c), name_has(c, "transpose"));
}

static Tensor *lower_any_convolution(Builder *b, const Call *c) {
    Tensor *x = operand(c, "input");
    Tensor *weight = operand(c, "weight");
    if (rank_of(x) != rank_of(weight))
        invalid("the input has %d dimensions, but the weight has %d", rank_of(x), rank_of(weight));
    return lower_convolution(b, c, rank_of(weight) - 2, bool_argument(b, c, "transposed"));
}

#define OPERANDS "(Tensor input, Tensor weight, Tensor? bias=None, int[] stride=1, "

// clang-format off
#define GENERAL "(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] dilation, bool transposed, int[] output_padding, int groups"

const Operator CONVOLUTION_OPERATORS[] = {
    {"conv1d|conv2d|conv3d" OPERANDS "int[] padding=0, int[] dilation=1, int groups=1)", PLAIN, FLOATS_ON_CUDA, .lower = lower_conv},
    {"conv1d|conv2d|conv3d" OPERANDS "str padding='valid', int[] dilation=1, int groups=1)", PLAIN, FLOATS_ON_CUDA, .lower = lower_conv},
    {"conv_transpose1d|conv_transpose2d|conv_transpose3d" OPERANDS "int[] padding=0, int[] output_padding=0, int groups=1, int[] dilation=1)", PLAIN, FLOATS_ON_CUDA, .lower = lower_conv},
    {"convolution" GENERAL ")", PLAIN, FLOATS_ON_CUDA, .lower = lower_any_convolution},
    {"_convolution" GENERAL ", bool benchmark, bool deterministic, bool cudnn_enabled, bool allow_tf32=True)", PLAIN, FLOATS_ON_CUDA, .lower = lower_any_convolution},
    {0},
};
// clang-format on
