// Resampling images, one dimension at a time. Positions are computed in eager's own arithmetic, as
// a different rounding would pick a different pixel.
#include "ops/image/upsample.h"

#include "ops/tensor/selection.h"

#include <assert.h>
#include <math.h>

typedef struct Resampling {
    int rank;
    Axis axes[MAX_RESAMPLED];
    bool aligns_corners;
} Resampling;

// ---- Arguments ----

static double factor_of(Builder *b, Value number) {
    if (number.kind == TENON_KIND_NONE)
        return 0;
    if (!kind_is_number(number.kind))
        invalid("a scale factor must be a number");
    return decide_float(b, cast(b, number.tensor, TENON_FLOAT64));
}

double factor_argument(Builder *b, const Call *c, int i) {
    Value factors[] = {argument(c, "scales_d?"), argument(c, "scales_h?"),
                       argument(c, "scales_w|scales?")};
    return factor_of(b, factors[MAX_RESAMPLED - named_rank(c) + i]);
}

static int64_t scaled_size(const Axis *axis) {
    double size = (double)axis->input * axis->factor;
    if (!(size < (double)MAX_ELEMENTS))
        invalid("the result would have more than 2^48 elements");
    return (int64_t)fmax(size, 0);
}

// A call has either the output's sizes, perhaps with a factor for each, or only a list of factors.
static Resampling read_resampling(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self|input");
    Resampling r = {named_rank(c), .aligns_corners = bool_argument(b, c, "align_corners?")};
    Ints sizes = ints_argument(b, c, "output_size");
    bool has_list = is_given(c, "scale_factors?");
    if (has_list == is_given(c, "output_size"))
        invalid("takes either the output size or the scale factors");
    Values list = has_list ? items_argument(b, c, "scale_factors?") : (Values){0};
    if (rank_of(x) != r.rank + 2 || (has_list ? list.count : sizes.count) != r.rank)
        invalid("takes an input of %d dimensions, and %d sizes or factors", r.rank + 2, r.rank);
    for (int i = 0; i < r.rank; i++) {
        Axis *axis = &r.axes[i];
        *axis = (Axis){.dim = 2 + i, .input = sizes_of(x)[2 + i]};
        axis->factor = has_list ? factor_of(b, list.items[i]) : factor_argument(b, c, i);
        axis->output = has_list ? scaled_size(axis) : sizes.items[i];
        if (axis->input < 1 || axis->output < 1 || !sizes_of(x)[1])
            invalid("only the batch may be empty, in the input and in the output");
    }
    return r;
}

bool keeps_sizes(const Axis *axes, int count) {
    for (int i = 0; i < count; i++)
        if (axes[i].input != axes[i].output)
            return false;
    return true;
}

static Tensor *like_input(Builder *b, Tensor *result, const Tensor *x) {
    Layout layout = layout_in_format(layout_of(result), suggested_format(layout_of(x)));
    return present_like(b, cast(b, result, x->dtype), x, layout);
}

// ---- Positions ----

// The distance in the input between neighbours in the output, rounded to `dtype`.
static double step_of(const Axis *axis, bool aligns_corners, DType dtype) {
    double step = (double)axis->input / (double)axis->output;
    if (aligns_corners)
        step = axis->output > 1 ? (double)(axis->input - 1) / (double)(axis->output - 1) : 0;
    else if (axis->factor > 0)
        step = 1 / axis->factor;
    return dtype == TENON_FLOAT32 ? (float)step : step;
}

static Tensor *counting(Builder *b, const Axis *axis, int rank, DType dtype) {
    return cast(b, iota(b, axis->output, axis->dim, rank), dtype);
}

// Where each element of the output lies in the input, if their centres are to line up.
static Tensor *centres(Builder *b, Tensor *i, double step) {
    return multiply_add(b, with_constant(b, OP_ADD, i, 0.5), constant(b, i, step),
                        constant(b, i, -0.5));
}

// Eager rounds to float32 first, even for a float64 image.
static Tensor *whole_part(Builder *b, Tensor *position, const Axis *axis) {
    Tensor *whole = unary(b, OP_FLOOR, cast(b, position, TENON_FLOAT32));
    whole = cast(b, with_constant(b, OP_MIN, whole, (double)MAX_ELEMENTS), TENON_INT64);
    return with_size(b, OP_MIN, whole, axis->input - 1);
}

// The positions `offset` after these, or else at the nearer edge.
static Tensor *neighbours(Builder *b, const Axis *axis, Tensor *positions, int offset) {
    return clamp_index(b, with_constant(b, OP_ADD, positions, offset), axis->input);
}

// ---- Nearest neighbours ----

// The cases for which eager has its second kernel, which rounds differently.
static bool goes_by_pixel(const Tensor *x, const Resampling *r) {
    enum { FEW_CHANNELS = 3, SMALL_OUTLINE = 128 };
    MemoryFormat format = r->rank == 2 ? FORMAT_CHANNELS_LAST : FORMAT_CHANNELS_LAST_3D;
    return (layout_has_format(layout_of(x), format) && sizes_of(x)[1] > FEW_CHANNELS) ||
           (r->rank == 2 && r->axes[0].output + r->axes[1].output <= SMALL_OUTLINE);
}

Axis axis_by_pixel(const Builder *b, const Call *c, Axis axis) {
    bool is_kept = axis.output == axis.input;
    bool is_doubled = axis.output == 2 * axis.input;
    // CUDA ignores a factor only in an image, and there only if it leaves the size as it is.
    if (follows_cuda(b) ? is_kept && named_rank(c) == 2
                        : (is_kept || is_doubled) && !name_has(c, "exact"))
        axis.factor = 0;
    return axis;
}

// A whole factor does not ensure it: in float32, 41 times 1/41 is less than 1.
bool only_repeats(const Axis *axis, bool is_exact) {
    int64_t times = axis->output / axis->input;
    float step = (float)step_of(axis, false, TENON_FLOAT32);
    if (axis->output % axis->input || axis->output >= 1 << 22 || step != (float)(1 / (double)times))
        return false;
    for (int64_t i = 0; i < axis->output; i++)
        if ((int64_t)(((float)i + (is_exact ? 0.5F : 0)) * step) != i / times)
            return false;
    return true;
}

Tensor *nearest_positions(Builder *b, const Axis *axis, DType dtype, bool is_exact, bool by_pixel) {
    dtype = dtype == TENON_FLOAT64 && !by_pixel ? dtype : TENON_FLOAT32;
    double step = step_of(axis, false, dtype);
    Tensor *i = counting(b, axis, axis->dim + 1, dtype);
    Tensor *position =
        with_constant(b, OP_MUL, is_exact ? with_constant(b, OP_ADD, i, 0.5) : i, step);
    if (is_exact && !by_pixel)
        position = with_constant(b, OP_ADD, centres(b, i, step), 0.5);
    return neighbours(b, axis, whole_part(b, position, axis), 0);
}

static Tensor *lower_nearest(Builder *b, const Call *c) {
    Tensor *input = operand(c, "self|input");
    Resampling r = read_resampling(b, c);
    Tensor *x = as_computed(b, input);
    if (x->dtype != TENON_UINT8)
        require_float(x);
    bool is_exact = name_has(c, "exact");
    bool by_pixel = follows_cuda(b) || goes_by_pixel(input, &r); // CUDA has no other way
    for (int i = r.rank - 1; i >= 0; i--) {
        Axis axis = by_pixel ? axis_by_pixel(b, c, r.axes[i]) : r.axes[i];
        assert(axis.input > 0);
        x = only_repeats(&axis, is_exact)
                ? repeat_each(b, x, axis.dim, axis.output / axis.input)
                : pick(b, x, axis.dim, nearest_positions(b, &axis, x->dtype, is_exact, by_pixel));
    }
    return like_input(b, x, input);
}

// ---- Interpolation ----

// An element of the output lies `fraction` of the way from element `whole` of the input to the
// next.
typedef struct Place {
    Tensor *whole;
    Tensor *fraction;
} Place;

static Place place_of(Builder *b, const Tensor *x, const Axis *axis, bool aligns_corners,
                      double lowest) {
    Tensor *i = counting(b, axis, rank_of(x), x->dtype);
    double step = step_of(axis, aligns_corners, x->dtype);
    Tensor *position = aligns_corners ? with_constant(b, OP_MUL, i, step) : centres(b, i, step);
    position = with_constant(b, OP_MAX, position, lowest);
    Tensor *whole = whole_part(b, position, axis);
    Tensor *fraction = binary(b, OP_SUB, position, cast(b, whole, x->dtype));
    return (Place){whole, with_constant(b, OP_MIN, with_constant(b, OP_MAX, fraction, 0), 1)};
}

Tensor *linear_in_same_size(Builder *b, Tensor *x) {
    return multiply_add(b, x, constant(b, x, 0), x);
}

Taps linear_taps(Builder *b, const Tensor *x, const Axis *axis, bool aligns_corners) {
    Place at = place_of(b, x, axis, aligns_corners, 0);
    Taps taps = {2, .weights = {one_minus(b, at.fraction), at.fraction}};
    for (int i = 0; i < taps.count; i++)
        taps.positions[i] = neighbours(b, axis, at.whole, i);
    return taps;
}

static Tensor *cubic(Builder *b, Tensor *x, const double coefficients[4]) {
    Tensor *sum = constant(b, x, coefficients[0]);
    for (int i = 1; i < 4; i++)
        sum = multiply_add(b, sum, x, constant(b, x, coefficients[i]));
    return sum;
}

// Keys's kernel with a = -0.75: one cubic in the distance up to 1, and another from 1 to 2.
Taps cubic_weights(Builder *b, Tensor *fraction) {
    static const double NEAR[] = {1.25, -2.25, 0, 1};
    static const double FAR[] = {-0.75, 3.75, -6, 3};
    Tensor *rest = one_minus(b, fraction);
    return (Taps){4, .weights = {cubic(b, with_constant(b, OP_ADD, fraction, 1), FAR),
                                 cubic(b, fraction, NEAR), cubic(b, rest, NEAR),
                                 cubic(b, with_constant(b, OP_ADD, rest, 1), FAR)}};
}

Taps cubic_taps(Builder *b, const Tensor *x, const Axis *axis, bool aligns_corners) {
    Place at = place_of(b, x, axis, aligns_corners, -1);
    Taps taps = cubic_weights(b, at.fraction);
    for (int i = 0; i < taps.count; i++)
        taps.positions[i] = neighbours(b, axis, at.whole, i - 1);
    return taps;
}

static Tensor *interpolate(Builder *b, Tensor *x, const Axis *axis, bool is_cubic,
                           bool aligns_corners) {
    // CUDA goes by the factor even where the size stays.
    if (!is_cubic && axis->input == axis->output && !follows_cuda(b))
        return linear_in_same_size(b, x);
    Taps taps = (is_cubic ? cubic_taps : linear_taps)(b, x, axis, aligns_corners);
    Tensor *sum = binary(b, OP_MUL, pick(b, x, axis->dim, taps.positions[0]), taps.weights[0]);
    for (int i = 1; i < taps.count; i++)
        sum = multiply_add(b, pick(b, x, axis->dim, taps.positions[i]), taps.weights[i], sum);
    return sum;
}

// With the channels first in memory, picking along the last dimension gathers single elements,
// while the others move whole rows. So the last dimension goes first, before the image has grown.
static Tensor *lower_interpolation(Builder *b, const Call *c) {
    Tensor *input = operand(c, "self|input");
    Resampling r = read_resampling(b, c);
    if (input->dtype == TENON_UINT8)
        unsupported("eager interpolates uint8 in fixed point");
    Tensor *x = widen(b, as_computed(b, require_float(input)));
    // CUDA copies if no size changes, whatever the factors.
    if (follows_cuda(b) && keeps_sizes(r.axes, r.rank))
        return like_input(b, x, input);
    bool is_cubic = name_has(c, "cubic");
    for (int i = r.rank - 1; i >= 0; i--)
        x = interpolate(b, x, &r.axes[i], is_cubic, r.aligns_corners);
    return like_input(b, x, input);
}

// ---- Antialiasing, which widens the filter by as much as the image shrinks ----

// A triangle, or Keys's kernel with a = -0.5.
static Tensor *filter_at(Builder *b, Tensor *distance, bool is_cubic) {
    static const double NEAR[] = {1.5, -2.5, 0, 1};
    static const double FAR[] = {-0.5, 2.5, -4, 2};
    Tensor *is_near = with_constant(b, OP_LT, distance, 1);
    if (!is_cubic)
        return only_where(b, is_near, one_minus(b, distance));
    Tensor *far = only_where(b, with_constant(b, OP_LT, distance, 2), cubic(b, distance, FAR));
    return where(b, is_near, cubic(b, distance, NEAR), far);
}

// The taps are a new dimension after the axis. The filter is cut off at the image's edges, so each
// window is scaled to a sum of 1.
static Tensor *filter_along(Builder *b, Tensor *x, const Axis *axis, bool is_cubic,
                            bool aligns_corners) {
    double step = step_of(axis, aligns_corners, x->dtype);
    double reach = fmax(step, 1) * (is_cubic ? 2 : 1);
    int64_t count = (int64_t)fmin(2 * ceil(reach) + 1, (double)axis->input);
    Tensor *outputs = cast(b, iota(b, axis->output, 0, 2), x->dtype);
    Tensor *centre = with_constant(b, OP_MUL, with_constant(b, OP_ADD, outputs, 0.5), step);
    Tensor *bounds[2];
    for (int i = 0; i < COUNT_OF(bounds); i++) {
        Tensor *edge = with_constant(b, OP_ADD, centre, i ? reach : -reach);
        edge = cast(b, with_constant(b, OP_ADD, edge, 0.5), TENON_INT64);
        bounds[i] = clamp_index(b, edge, axis->input + 1);
    }
    Tensor *taps = binary(b, OP_ADD, bounds[0], iota(b, count, 1, 2));
    Tensor *distance =
        with_constant(b, OP_ADD, binary(b, OP_SUB, cast(b, taps, x->dtype), centre), 0.5);
    distance = unary(b, OP_ABS, with_constant(b, OP_MUL, distance, 1 / fmax(step, 1)));
    Tensor *weights =
        only_where(b, binary(b, OP_LT, taps, bounds[1]), filter_at(b, distance, is_cubic));
    Tensor *total = reduce(b, OP_ADD, weights, DIM_BIT(1), KEEP_DIMS);
    weights = zero_where(b, with_constant(b, OP_EQ, total, 0), binary(b, OP_DIV, weights, total));
    taps = clamp_index(b, binary(b, OP_MIN, taps, with_constant(b, OP_SUB, bounds[1], 1)),
                       axis->input);
    Tensor *terms = binary(b, OP_MUL, take(b, x, axis->dim, taps),
                           placed_at(b, weights, axis->dim, rank_of(x) + 1));
    return reduce(b, OP_ADD, terms, DIM_BIT(axis->dim + 1), DROP_DIMS);
}

// Images usually shrink here, so the rows go first, and leave fewer single elements to gather.
static Tensor *lower_antialiased(Builder *b, const Call *c) {
    Tensor *input = operand(c, "self|input");
    Resampling r = read_resampling(b, c);
    if (input->dtype != TENON_FLOAT32 && input->dtype != TENON_FLOAT64)
        unsupported("only float32 and float64 images are antialiased");
    Tensor *x = input;
    for (int i = 0; i < r.rank; i++)
        if (r.axes[i].input != r.axes[i].output)
            x = filter_along(b, x, &r.axes[i], name_has(c, "cubic"), r.aligns_corners);
    return copy_in_format(b, x, x->dtype, suggested_format(layout_of(input)));
}

#define SIZED "(Tensor self, int[] output_size, "
#define SCALED "(Tensor input, int[]? output_size, "
#define ALIGNED "bool align_corners, "

// clang-format off
const Operator UPSAMPLE_OPERATORS[] = {
    {"upsample_nearest1d|_upsample_nearest_exact1d" SIZED FACTORS_1, .lower = lower_nearest},
    {"upsample_nearest2d|_upsample_nearest_exact2d" SIZED FACTORS_2, .lower = lower_nearest},
    {"upsample_nearest3d|_upsample_nearest_exact3d" SIZED FACTORS_3, .lower = lower_nearest},
    {"upsample_nearest1d|upsample_nearest2d|upsample_nearest3d" SCALED "list? scale_factors)", .lower = lower_nearest},
    {"_upsample_nearest_exact1d|_upsample_nearest_exact2d|_upsample_nearest_exact3d" SCALED "list? scale_factors)", .lower = lower_nearest},
    {"upsample_linear1d" SIZED ALIGNED FACTORS_1, .lower = lower_interpolation},
    {"upsample_bilinear2d|upsample_bicubic2d" SIZED ALIGNED FACTORS_2, .lower = lower_interpolation},
    {"upsample_trilinear3d" SIZED ALIGNED FACTORS_3, .lower = lower_interpolation},
    {"upsample_linear1d|upsample_bilinear2d|upsample_bicubic2d|upsample_trilinear3d" SCALED ALIGNED "list? scale_factors)", .lower = lower_interpolation},
    {"_upsample_bilinear2d_aa|_upsample_bicubic2d_aa" SIZED ALIGNED FACTORS_2, .lower = lower_antialiased},
    {"_upsample_bilinear2d_aa|_upsample_bicubic2d_aa" SCALED ALIGNED "list? scale_factors)", .lower = lower_antialiased},
    {0},
};
// clang-format on
