// ONNX's Resize and Upsample, one dimension at a time. Every way of transforming coordinates is a
// straight line from places in the output to places in the input, which is evaluated in float64.
#include "ops/onnx/layers/layers.h"
#include "ops/tensor/selection.h"

#include <math.h>

typedef enum Mode { NEAREST, LINEAR, CUBIC } Mode;
typedef enum Rounding { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL } Rounding;
typedef enum Transform {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    HALF_PIXEL_FOR_NEAREST,
    CROP
} Transform;

// Up to this many taps are added elementwise, so that the work fuses with its neighbours.
enum { FEW_TAPS = 4 };
// Below this, float32 can still tell apart sixteenths of an element.
enum { FINE_IN_FLOAT32 = 1 << 20 };

typedef struct Axis {
    int dim;
    int64_t input;
    int64_t output;
    // The scale is `up / down`. Sizes are not divided beforehand, so that ties stay exact.
    double up;
    double down;
    double start; // of the crop, as fractions of the input
    double end;
} Axis;

// Element i of the output lies at (i + lead) * times / over + shift in the input.
typedef struct Line {
    double lead;
    double times;
    double over;
    double shift;
} Line;

// ---- Arguments ----

// The early form has its scales as the second input, and no choice of coordinates.
static bool is_early(const Call *c) {
    return is_operator(c, "Upsample") || opset_of(c) < 11;
}

static Transform transform_of(const Call *c) {
    return is_early(c) ? ASYMMETRIC
                       : (Transform)choice_argument(
                             c, "coordinate_transformation_mode",
                             "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners "
                             "asymmetric tf_half_pixel_for_nn tf_crop_and_resize");
}

static int64_t whole_size(double size) {
    if (!(size >= 0 && size < (double)MAX_ELEMENTS))
        invalid("the result would have a negative size or more than 2^48 elements");
    return (int64_t)size;
}

// The product is rounded like the scale, so that 10 times 0.7 is 7. A crop has no say in the size,
// as in ONNX's reference and its inference of shapes.
static void scale_axis(Axis *axis, double scale) {
    if (!(scale > 0))
        invalid("a scale must be positive, but is %g", scale);
    double size = (double)axis->input * scale;
    axis->up = scale;
    axis->down = 1;
    axis->output = whole_size(size < FINE_IN_FLOAT32 ? (float)size : size);
}

// All take the least of the scales, or the greatest.
static void keep_aspect_ratio(Axis *axes, int count, bool takes_greatest) {
    Axis chosen = axes[0];
    for (int i = 1; i < count; i++)
        if ((axes[i].up * chosen.down > chosen.up * axes[i].down) == takes_greatest)
            chosen = axes[i];
    for (int i = 0; i < count; i++) {
        axes[i].up = chosen.up;
        axes[i].down = chosen.down;
        axes[i].output = whole_size((double)axes[i].input * chosen.up / fmax(chosen.down, 1) + 0.5);
    }
}

// Gives how many there are.
static int read_axes(Builder *b, const Call *c, Axis *axes) {
    Tensor *x = operand(c, "X");
    Ints dims = ints_argument(b, c, "axes");
    Ints sizes = ints_argument(b, c, "sizes");
    Floats scales = is_early(c) && is_given(c, "roi") ? floats_argument(b, c, "roi")
                                                      : floats_argument(b, c, "scales");
    Floats roi = transform_of(c) == CROP ? floats_argument(b, c, "roi") : (Floats){0};
    int count = dims.count ? dims.count : rank_of(x);
    if (!rank_of(x) || (sizes.count && scales.count) || sizes.count + scales.count != count ||
        (roi.count && roi.count != 2 * count))
        invalid("takes either scales or sizes, with a number for each of the %d axes, and in a roi "
                "two for each",
                count);
    dims_argument(b, c, "axes", rank_of(x)); // none is repeated, so they fit the array
    for (int i = 0; i < count; i++) {
        int dim = dims.count ? wrap_dim(dims.items[i], rank_of(x)) : i;
        int64_t input = sizes_of(x)[dim];
        int64_t output = sizes.count ? whole_size((double)sizes.items[i]) : 0;
        axes[i] = (Axis){dim,
                         input,
                         output,
                         (double)output,
                         (double)input,
                         roi.count ? roi.items[i] : 0,
                         roi.count ? roi.items[count + i] : 1};
        if (scales.count)
            scale_axis(&axes[i], scales.items[i]);
    }
    int policy = choice_argument(c, "keep_aspect_ratio_policy", "stretch not_larger not_smaller");
    if (sizes.count && policy)
        keep_aspect_ratio(axes, count, policy == 2);
    return count;
}

// ---- Places ----

static Line line_of(const Axis *axis, Transform transform) {
    double input = (double)axis->input;
    double output = (double)axis->output;
    Line centres = {0.5, axis->down, axis->up, -0.5};
    switch (transform) {
    case HALF_PIXEL: break;
    case HALF_PIXEL_SYMMETRIC:
        return (Line){(1 - output) / 2, axis->down, axis->up, (input - 1) / 2};
    case PYTORCH_HALF_PIXEL: return output > 1 ? centres : (Line){.over = 1};
    case ASYMMETRIC: return (Line){0, axis->down, axis->up, 0};
    case HALF_PIXEL_FOR_NEAREST: return (Line){0.5, axis->down, axis->up, 0};
    case ALIGN_CORNERS: return (Line){0, input - 1, fmax(output - 1, 1), 0};
    case CROP:
        return (Line){output > 1 ? 0 : 0.5, (axis->end - axis->start) * (input - 1),
                      fmax(output - 1, 1), axis->start * (input - 1)};
    }
    return centres;
}

// A whole number may have come from a size, and kernels that get it as an argument serve other
// shapes.
static Tensor *with_term(Builder *b, Op op, Tensor *x, double term) {
    bool is_whole = term == floor(term) && fabs(term) <= (double)MAX_ELEMENTS;
    return is_whole ? with_size(b, op, x, (int64_t)term) : with_constant(b, op, x, term);
}

// A column, with a row for each element of the output. A scale is a float32, so 4 over "four
// thirds" falls just short of 3. Rounding such a quotient to float32 too gives the element that was
// meant.
static Tensor *places_of(Builder *b, const Axis *axis, Transform transform) {
    Line line = line_of(axis, transform);
    Tensor *i = cast(b, iota(b, axis->output, 0, 2), TENON_FLOAT64);
    i = with_term(b, OP_MUL, with_constant(b, OP_ADD, i, line.lead), line.times);
    i = with_term(b, OP_DIV, i, line.over);
    if (line.over != floor(line.over) && axis->input < FINE_IN_FLOAT32)
        i = cast(b, cast(b, i, TENON_FLOAT32), TENON_FLOAT64);
    return with_constant(b, OP_ADD, i, line.shift);
}

static Tensor *along_axis(Builder *b, Tensor *column, const Tensor *x, const Axis *axis) {
    return placed_at(b, flatten(b, column), axis->dim, rank_of(x));
}

static Tensor *clamped(Builder *b, Tensor *places, const Axis *axis) {
    return clamp_index(b, cast(b, places, TENON_INT64), axis->input);
}

static Tensor *is_inside(Builder *b, Tensor *places, const Axis *axis) {
    return is_between(b, places, constant(b, places, 0), size_constant(b, places, axis->input - 1));
}

// ---- Nearest neighbours ----

static Rounding rounding_of(const Call *c, const Axis *axis) {
    if (is_early(c))
        return axis->up < axis->down ? CEIL : FLOOR;
    return (Rounding)choice_argument(c, "nearest_mode",
                                     "round_prefer_floor round_prefer_ceil floor ceil");
}

// Whether each element comes the same number of times.
static bool only_repeats(const Axis *axis, Transform transform, Rounding rounding) {
    int64_t times = axis->output / axis->input;
    if (axis->output % axis->input || axis->up != (double)times * axis->down)
        return false;
    if (transform == ASYMMETRIC || transform == HALF_PIXEL_FOR_NEAREST)
        return rounding == FLOOR ||
               (transform == ASYMMETRIC && rounding == PREFER_FLOOR && times == 2);
    return transform <= PYTORCH_HALF_PIXEL && rounding <= PREFER_CEIL;
}

static Tensor *nearest(Builder *b, const Call *c, Tensor *x, const Axis *axis) {
    static const double NUDGES[] = {
        [PREFER_FLOOR] = -0.5, [PREFER_CEIL] = 0.5, [FLOOR] = 0, [CEIL] = 0};
    Rounding rounding = rounding_of(c, axis);
    if (only_repeats(axis, transform_of(c), rounding))
        return repeat_each(b, x, axis->dim, axis->output / axis->input);
    Tensor *places =
        with_constant(b, OP_ADD, places_of(b, axis, transform_of(c)), NUDGES[rounding]);
    places = unary(b, rounding == PREFER_FLOOR || rounding == CEIL ? OP_CEIL : OP_FLOOR, places);
    return pick(b, x, axis->dim, clamped(b, places, axis));
}

// ---- Interpolation ----

// A triangle, or Keys's kernel: (d - 1)((a + 2)d^2 - d - 1) up to 1, and then a(d - 1)(d - 2)^2.
static Tensor *filter_at(Builder *b, const Call *c, Mode mode, Tensor *d) {
    if (mode == LINEAR)
        return with_constant(b, OP_MAX, one_minus(b, d), 0);
    double a = float_argument(b, c, "cubic_coeff_a");
    Tensor *minus_one = constant(b, d, -1);
    Tensor *near =
        multiply_add(b, multiply_add(b, d, constant(b, d, a + 2), minus_one), d, minus_one);
    Tensor *rest = with_constant(b, OP_MIN, with_constant(b, OP_SUB, d, 2), 0);
    Tensor *far = with_constant(b, OP_MUL, binary(b, OP_MUL, rest, rest), a);
    return binary(b, OP_MUL, binary(b, OP_ADD, d, minus_one),
                  where(b, with_constant(b, OP_LT, d, 1), near, far));
}

// The positions and the weights have a row for each element of the output, and a column for each
// tap.
static Tensor *weighted_sums(Builder *b, Tensor *x, const Axis *axis, Tensor *positions,
                             Tensor *weights) {
    int64_t count = sizes_of(weights)[1];
    if (count > FEW_TAPS && rank_of(x) == MAX_RANK)
        unsupported("antialiasing takes fewer than %d dimensions", MAX_RANK);
    if (count > FEW_TAPS) {
        Tensor *terms = binary(b, OP_MUL, take(b, x, axis->dim, positions),
                               placed_at(b, weights, axis->dim, rank_of(x) + 1));
        return reduce(b, OP_ADD, terms, DIM_BIT(axis->dim + 1), DROP_DIMS);
    }
    Tensor *sum = NULL;
    for (int64_t i = 0; i < count; i++) {
        Tensor *values = pick(b, x, axis->dim, narrow(b, positions, 1, i, 1));
        Tensor *weight = along_axis(b, narrow(b, weights, 1, i, 1), x, axis);
        sum = sum ? multiply_add(b, values, weight, sum) : binary(b, OP_MUL, values, weight);
    }
    return sum;
}

// Antialiasing widens the filter by as much as the image shrinks. Taps beyond an edge take the
// element at the edge, unless they are excluded.
static Tensor *interpolate(Builder *b, const Call *c, Mode mode, Tensor *x, const Axis *axis) {
    double width = int_argument(b, c, "antialias") ? fmax(axis->down / axis->up, 1) : 1;
    int64_t reach = whole_size(ceil(width * (mode == CUBIC ? 2 : 1)));
    Tensor *places = places_of(b, axis, transform_of(c));
    Tensor *offsets = with_constant(b, OP_SUB, cast(b, iota(b, 2 * reach, 1, 2), TENON_FLOAT64),
                                    (double)(reach - 1));
    Tensor *taps = binary(b, OP_ADD, unary(b, OP_FLOOR, places), offsets);
    Tensor *distances = unary(b, OP_ABS, binary(b, OP_SUB, taps, places));
    Tensor *weights = filter_at(b, c, mode, with_constant(b, OP_DIV, distances, width));
    bool excludes = int_argument(b, c, "exclude_outside");
    weights = excludes ? only_where(b, is_inside(b, taps, axis), weights) : weights;
    if (excludes || width > 1) {
        Tensor *total = reduce(b, OP_ADD, weights, DIM_BIT(1), KEEP_DIMS);
        weights =
            zero_where(b, with_constant(b, OP_EQ, total, 0), binary(b, OP_DIV, weights, total));
    }
    return weighted_sums(b, x, axis, clamped(b, taps, axis), cast(b, weights, x->dtype));
}

// ---- The operator ----

static bool is_unchanged(const Axis *axis) {
    return axis->output == axis->input && axis->up == axis->down && axis->start == 0 &&
           axis->end == 1;
}

// Interpolated integers are rounded, and kept within their type.
static Tensor *as_integers(Builder *b, Tensor *y, DType dtype) {
    return clamp(b, unary(b, OP_ROUND, y), cast(b, identity_of(b, OP_MAX, dtype), y->dtype),
                 cast(b, identity_of(b, OP_MIN, dtype), y->dtype));
}

// Picking along the last dimension may gather single elements, while the others move whole rows. So
// the last goes first, before the image has grown.
static Tensor *lower_resize(Builder *b, const Call *c) {
    Tensor *input = operand(c, "X");
    Mode mode = (Mode)choice_argument(c, "mode", "nearest linear cubic");
    Axis axes[MAX_RANK] = {0};
    int count = read_axes(b, c, axes);
    Layout sizes = *layout_of(input);
    for (int i = 0; i < count; i++)
        sizes.sizes[axes[i].dim] = axes[i].output;
    sizes = checked_layout(sizes.rank, sizes.sizes);
    if (!layout_count(&sizes))
        return zeros(b, input, sizes);
    if (!count_of(input))
        invalid("an empty input cannot be resized to %s", sizes_text(b, &sizes));
    bool rounds = mode != NEAREST && !dtype_is_float(input->dtype);
    Tensor *x = as_computed(b, input);
    x = mode == NEAREST ? x : widen(b, cast(b, x, rounds ? TENON_FLOAT64 : x->dtype));
    Tensor *is_kept = bool_value(b, true).tensor;
    for (const Axis *axis = axes + count; axis-- > axes;) {
        if (is_unchanged(axis))
            continue;
        x = mode == NEAREST ? nearest(b, c, x, axis) : interpolate(b, c, mode, x, axis);
        if (transform_of(c) == CROP)
            is_kept = binary(b, OP_AND, is_kept,
                             along_axis(b, is_inside(b, places_of(b, axis, CROP), axis), x, axis));
    }
    if (!is_kept->is_number)
        x = where(b, is_kept, x, cast(b, operand(c, "extrapolation_value"), x->dtype));
    x = rounds ? as_integers(b, x, input->dtype) : x;
    return present_like(b, cast(b, x, input->dtype), input, sizes);
}

// clang-format off
const Operator ONNX_RESIZE_OPERATORS[] = {
    {"onnx::Resize|onnx::Upsample(Tensor X, Tensor? roi=None, Floats? scales=None, Tensor? sizes=None, *, str mode='nearest', int[]? axes=None, "
     "str coordinate_transformation_mode='half_pixel', str nearest_mode='round_prefer_floor', str keep_aspect_ratio_policy='stretch', "
     "float cubic_coeff_a=-0.75, int antialias=0, int exclude_outside=0, float extrapolation_value=0)", .lower = lower_resize},
    {0},
};
// clang-format on
