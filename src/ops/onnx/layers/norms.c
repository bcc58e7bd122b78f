// ONNX's normalisations. Statistics are taken in float32 or better, whatever `stash_type` says.
#include "ops/image/pooling.h"
#include "ops/nn/normalisation.h"
#include "ops/onnx/layers/layers.h"

#include <inttypes.h>

// ---- Along the last dimensions ----

static DimSet dims_from_axis(Builder *b, const Call *c, const Tensor *x) {
    if (!rank_of(x))
        invalid("the input has no dimensions");
    return all_dims(x) & ~(DIM_BIT(dim_argument(b, c, "axis", rank_of(x))) - 1);
}

// In the dtype that x is computed in. NULL stays so.
static Tensor *broadcasting(Builder *b, Tensor *parameter, Tensor *x) {
    if (parameter && !broadcasts_to(b, parameter, x))
        invalid("a parameter of sizes %s does not broadcast to the input's %s",
                shape_text(b, parameter), shape_text(b, x));
    return parameter ? cast(b, require_float(parameter), widen(b, x)->dtype) : NULL;
}

static Value lower_layer_norm(Builder *b, const Call *c) {
    Tensor *x = require_float(operand(c, "X"));
    DType stashed = type_argument(b, c, "stash_type", TENON_FLOAT32);
    LayerNorm n = layer_norm(b, x, dims_from_axis(b, c, x), broadcasting(b, operand(c, "Scale"), x),
                             broadcasting(b, operand(c, "B"), x), operand(c, "epsilon"));
    return RESULTS(b, c, n.output, finish(b, n.mean, stashed),
                   finish(b, n.inverse_deviation, stashed));
}

// The result has the scale's type.
static Tensor *lower_rms_norm(Builder *b, const Call *c) {
    Tensor *x = widen(b, require_float(operand(c, "X")));
    Tensor *scale = operand(c, "scale");
    Tensor *mean_square = average(b, squared(b, x), dims_from_axis(b, c, x));
    Tensor *y = binary(b, OP_MUL, x, inverse_root(b, mean_square, operand(c, "epsilon")));
    return finish(b, binary(b, OP_MUL, y, broadcasting(b, scale, x)), scale->dtype);
}

// ---- By channel ----

static int64_t channels_of(Builder *b, Tensor *x) {
    if (rank_of(require_float(x)) < 2)
        invalid("an input of sizes %s has no channels", shape_text(b, x));
    return sizes_of(x)[1];
}

// Without `spatial`, there is a number for each element of a sample. A vector is one channel.
static Tensor *channel_parameter(Builder *b, const Call *c, const char *name, Tensor *x) {
    Tensor *parameter = require_float(operand(c, name));
    Layout sizes = {1, .sizes = {rank_of(x) > 1 ? sizes_of(x)[1] : 1}};
    require_sizes(b, name, parameter,
                  int_argument(b, c, "spatial") ? sizes : layout_without(layout_of(x), DIM_BIT(0)));
    return placed_at(b, cast(b, parameter, x->dtype), rank_of(x) > 1, rank_of(x));
}

static Tensor *next_running(Builder *b, const Call *c, Tensor *given, Tensor *measured) {
    Tensor *momentum = cast(b, operand(c, "momentum"), measured->dtype);
    Tensor *added =
        binary(b, OP_MUL, reshape(b, measured, *layout_of(given)), one_minus(b, momentum));
    return finish(b, multiply_add(b, cast(b, given, measured->dtype), momentum, added),
                  given->dtype);
}

// Before opset 14, a node is in training if it has more than one output.
static Value lower_batch_norm(Builder *b, const Call *c) {
    Tensor *input = require_float(operand(c, "X"));
    if (!rank_of(input))
        invalid("the input has no dimensions");
    bool measures = opset_of(c) < 14 ? wants_output(c, 1) : int_argument(b, c, "training_mode");
    if (wants_output(c, 3))
        unsupported("the specification does not define saved_mean and saved_var");
    if (wants_output(c, 1) && !measures)
        invalid("there are running statistics only in training mode");
    Tensor *x = widen(b, input);
    Tensor *mean = channel_parameter(b, c, "input_mean", x);
    Tensor *variance = channel_parameter(b, c, "input_var", x);
    if (measures) {
        DimSet dims = int_argument(b, c, "spatial") ? all_dims(x) & ~DIM_BIT(1) : DIM_BIT(0);
        mean = average(b, x, dims);
        variance = average(b, squared(b, binary(b, OP_SUB, x, mean)), dims);
    }
    Tensor *scale = binary(b, OP_MUL, inverse_root(b, variance, operand(c, "epsilon")),
                           channel_parameter(b, c, "scale", x));
    Tensor *y = affine(b, binary(b, OP_SUB, x, mean), scale, channel_parameter(b, c, "B", x));
    y = finish(b, y, input->dtype);
    if (!measures)
        return RESULTS(b, c, y);
    return RESULTS(b, c, y, next_running(b, c, operand(c, "input_mean"), mean),
                   next_running(b, c, operand(c, "input_var"), variance));
}

// Instance norm has a group for each channel. Before opset 21, a group shares its parameters.
static Tensor *lower_group_norm(Builder *b, const Call *c) {
    Tensor *x = operand(c, "X|input");
    int64_t channels = channels_of(b, x);
    int64_t groups = int_argument_or(b, c, "num_groups?", channels);
    if (!count_of(x))
        return finish(b, x, x->dtype);
    if (groups < 1 || channels % groups)
        invalid("%" PRId64 " channels cannot be divided into %" PRId64 " groups", channels, groups);
    int64_t count = opset_of(c) < 21 ? groups : channels;
    Tensor *parameters[] = {operand(c, "scale"), operand(c, "bias|B")};
    for (int i = 0; i < COUNT_OF(parameters); i++) {
        require_sizes(b, i ? "the bias" : "the scale", parameters[i],
                      (Layout){1, .sizes = {count}});
        parameters[i] = repeat_each(b, parameters[i], 0, channels / count);
    }
    return APPLY(b, c, "aten::group_norm", tensor_value(x), int_value(b, groups),
                 tensor_value(parameters[0]), tensor_value(parameters[1]), argument(c, "epsilon"));
}

// A window of an even size reaches further up than down.
static Tensor *lower_local_response_norm(Builder *b, const Call *c) {
    Tensor *input = operand(c, "X");
    int64_t channels = channels_of(b, input);
    int64_t size = list_setting(b, c, "size", 1, 0, 1);
    if (!count_of(input))
        return finish(b, input, input->dtype);
    if (rank_of(input) == MAX_RANK)
        unsupported("the input has more than %d dimensions", MAX_RANK - 1);
    int64_t before[MAX_RANK] = {0, min_int((size - 1) / 2, channels)};
    int64_t after[MAX_RANK] = {0, min_int(size / 2, channels)};
    Tensor *x = widen(b, as_computed(b, input));
    Tensor *squares = pad(b, squared(b, x), before, after, constant(b, x, 0));
    Layout windows = *layout_of(narrow(b, squares, 1, 0, channels));
    add_dimension(&windows, before[1] + 1 + after[1], windows.strides[1]);
    Tensor *sums =
        combine_windows(b, OP_ADD, tensor_view(b, squares, &windows, 0), &(Pool){.rank = 1});
    Tensor *base =
        multiply_add(b, sums, constant(b, x, float_argument(b, c, "alpha") / (double)size),
                     cast(b, operand(c, "bias"), x->dtype));
    Tensor *y =
        binary(b, OP_DIV, x, APPLY(b, c, "aten::pow", tensor_value(base), argument(c, "beta")));
    return present_like(b, cast(b, y, input->dtype), input, row_major_like(input));
}

// ---- Along any dimensions ----

static Tensor *lower_lp_norm(Builder *b, const Call *c) {
    Tensor *input = require_float(operand(c, "input"));
    int64_t p = int_argument(b, c, "p");
    if ((p != 1 && p != 2) || !rank_of(input))
        invalid("p must be 1 or 2, and the input must have a dimension");
    DimSet dims = DIM_BIT(dim_argument(b, c, "axis", rank_of(input)));
    Tensor *x = widen(b, input);
    Tensor *norm = reduce(b, OP_ADD, p == 1 ? unary(b, OP_ABS, x) : squared(b, x), dims, KEEP_DIMS);
    norm = p == 1 ? norm : unary(b, OP_SQRT, norm);
    return finish(b, zero_where(b, with_constant(b, OP_EQ, norm, 0), binary(b, OP_DIV, x, norm)),
                  input->dtype);
}

static Tensor *lower_mean_variance_norm(Builder *b, const Call *c) {
    Tensor *input = require_float(operand(c, "X"));
    DimSet dims = dims_argument(b, c, "axes", rank_of(input));
    Tensor *x = widen(b, input);
    x = binary(b, OP_SUB, x, average(b, x, dims));
    Tensor *deviation = unary(b, OP_SQRT, average(b, squared(b, x), dims));
    deviation = binary(b, OP_ADD, deviation, cast(b, operand(c, "epsilon"), x->dtype));
    return finish(b, binary(b, OP_DIV, x, deviation), input->dtype);
}

#define EPSILON "float epsilon=1e-5"

// clang-format off
const Operator ONNX_NORM_OPERATORS[] = {
    {"onnx::LayerNormalization(Tensor X, Tensor Scale, Tensor? B=None, *, int axis=-1, int stash_type=1, " EPSILON ")", PLAIN, SOME, .lower_value = lower_layer_norm},
    {"onnx::RMSNormalization(Tensor X, Tensor scale, *, int axis=-1, int stash_type=1, " EPSILON ")", .lower = lower_rms_norm},
    {"onnx::BatchNormalization(Tensor X, Tensor scale, Tensor B, Tensor input_mean, Tensor input_var, *, float momentum=0.9, int spatial=1, int training_mode=0, " EPSILON ")", PLAIN, SOME, .lower_value = lower_batch_norm},
    {"onnx::InstanceNormalization(Tensor input, Tensor scale, Tensor B, *, " EPSILON ")", .lower = lower_group_norm},
    {"onnx::GroupNormalization(Tensor X, Tensor scale, Tensor bias, *, int num_groups, int stash_type=1, " EPSILON ")", .lower = lower_group_norm},
    {"onnx::LRN(Tensor X, *, int size, float alpha=1e-4, float beta=0.75, float bias=1)", .lower = lower_local_response_norm},
    {"onnx::LpNormalization(Tensor input, *, int axis=-1, int p=2)", .lower = lower_lp_norm},
    {"onnx::MeanVarianceNormalization(Tensor X, *, int[] axes=[0 2 3], float epsilon=1e-9)", .lower = lower_mean_variance_norm},
    {0},
};
// clang-format on
