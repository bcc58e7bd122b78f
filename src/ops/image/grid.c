// Reading an image or a volume wherever a grid says, and making such grids. A grid's coordinates go
// from -1 to 1, and come in the opposite order to the dimensions: x, y, z.
#include "ops/image/upsample.h"

#include <math.h>

// Numbered as in PyTorch.
enum { SAMPLE_LINEAR, SAMPLE_NEAREST, SAMPLE_CUBIC };
enum { OUTSIDE_ZEROS, OUTSIDE_BORDER, OUTSIDE_REFLECTION };

typedef struct Sampler {
    Tensor *input;
    Tensor *grid;
    int rank; // 2 or 3
    int64_t mode;
    int64_t outside;
    bool aligns_corners;
} Sampler;

// ---- Positions along one dimension of the input, as [samples, 1, the grid's places...] ----

static Tensor *in_pixels(Builder *b, const Sampler *s, int dim) {
    int last = s->rank + 1;
    Tensor *given = drop_dims(b, narrow(b, s->grid, last, last - dim, 1), DIM_BIT(last));
    given = unsqueeze(b, given, 1);
    Tensor *span = size_constant(b, given, sizes_of(s->input)[dim] - s->aligns_corners);
    return multiply_add(b, with_constant(b, OP_ADD, given, 1), with_constant(b, OP_MUL, span, 0.5),
                        constant(b, given, s->aligns_corners ? 0 : -0.5));
}

// The mirrors stand at the corner pixels' centres if those are aligned, and otherwise at their
// edges.
static Tensor *reflected(Builder *b, const Sampler *s, Tensor *position, int64_t size) {
    if (size == 1)
        return zeros(b, position, row_major_like(position));
    double mirror = s->aligns_corners ? 0 : -0.5;
    Tensor *period = size_constant(b, position, 2 * (size - s->aligns_corners));
    Tensor *distance = unary(b, OP_ABS, with_constant(b, OP_SUB, position, mirror));
    Tensor *periods = unary(b, OP_TRUNC, binary(b, OP_DIV, distance, period));
    Tensor *rest = multiply_add(b, unary(b, OP_NEG, periods), period, distance);
    return with_constant(b, OP_ADD, binary(b, OP_MIN, rest, binary(b, OP_SUB, period, rest)),
                         mirror);
}

// Brings positions into the input, unless what lies outside it is zeros.
static Tensor *bounded(Builder *b, const Sampler *s, Tensor *position, int dim) {
    int64_t size = sizes_of(s->input)[dim];
    Tensor *zero = constant(b, position, 0);
    Tensor *last = size_constant(b, position, size - 1);
    if (s->outside == OUTSIDE_REFLECTION)
        position = reflected(b, s, position, size);
    // A NaN becomes the first pixel, except in the CPU's volumes, where it becomes the last.
    if (s->outside != OUTSIDE_ZEROS && s->rank == 3 && !follows_cuda(b))
        return binary(b, OP_LOWER, last, binary(b, OP_UPPER, position, zero));
    if (s->outside != OUTSIDE_ZEROS)
        return binary(b, OP_LOWER, binary(b, OP_UPPER, zero, position), last);
    if (s->rank == 2 && !follows_cuda(b))
        return position;
    // The other kernels take a position that is not finite as one outside, which gives zero.
    Tensor *is_finite = with_constant(b, OP_LT, unary(b, OP_ABS, position), INFINITY);
    return where(b, is_finite, position, constant(b, position, -2));
}

// The positions are whole, but still floats. Cubic sampling bounds each of them, and the others
// bound the place itself.
static Taps taps_along(Builder *b, const Sampler *s, int dim) {
    Tensor *place = in_pixels(b, s, dim);
    place = s->mode == SAMPLE_CUBIC ? place : bounded(b, s, place, dim);
    if (s->mode == SAMPLE_NEAREST)
        return (Taps){1, {unary(b, OP_ROUND, place)}, {constant(b, place, 1)}};
    Tensor *whole = unary(b, OP_FLOOR, place);
    Tensor *fraction = binary(b, OP_SUB, place, whole);
    if (s->mode == SAMPLE_LINEAR)
        return (Taps){
            2, {whole, with_constant(b, OP_ADD, whole, 1)}, {one_minus(b, fraction), fraction}};
    Taps taps = cubic_weights(b, fraction);
    for (int i = 0; i < taps.count; i++)
        taps.positions[i] = bounded(b, s, with_constant(b, OP_ADD, whole, i - 1), dim);
    return taps;
}

// ---- Sampling ----

// The pixels at these whole positions, or zero outside the input.
static Tensor *pixels_at(Builder *b, const Call *c, Tensor *const *positions, int count) {
    Tensor *x = operand(c, "input");
    Tensor *is_inside = bool_value(b, true).tensor;
    Value items[2 + MAX_RESAMPLED];
    for (int d = 0; d < 2; d++)
        items[d] = tensor_value(iota(b, sizes_of(x)[d], d, 2 + count));
    for (int i = 0; i < count; i++) {
        Tensor *index = cast(b, positions[i], TENON_INT64);
        Tensor *kept = clamp_index(b, index, sizes_of(x)[2 + i]);
        is_inside = binary(b, OP_AND, is_inside, binary(b, OP_EQ, index, kept));
        items[2 + i] = tensor_value(kept);
    }
    Value indices = sequence_of(b, TENON_KIND_LIST, items, 2 + count);
    return only_where(b, is_inside, APPLY(b, c, "aten::index", tensor_value(x), indices));
}

static Sampler read_sampler(Builder *b, const Call *c) {
    Tensor *x = operand(c, "input");
    Tensor *grid = operand(c, "grid");
    Sampler s = {x, grid, .rank = rank_of(x) - 2};
    s.mode = int_argument(b, c, "interpolation_mode");
    s.outside = int_argument(b, c, "padding_mode");
    s.aligns_corners = bool_argument(b, c, "align_corners");
    bool is_named = !node_is(c->node, "aten::grid_sampler");
    if (s.rank < 2 || s.rank > 3 || (is_named && s.rank != named_rank(c)) ||
        (s.rank == 3 && s.mode == SAMPLE_CUBIC))
        invalid("an input of %d dimensions cannot be sampled in this way", rank_of(x));
    if (!count_of(x) || dtype_size(require_float(x)->dtype) < 4 ||
        (uint64_t)s.mode > SAMPLE_CUBIC || (uint64_t)s.outside > OUTSIDE_REFLECTION)
        unsupported("the input is empty or has 16 bits, or there is no such mode");
    if (rank_of(grid) != rank_of(x) || sizes_of(grid)[0] != sizes_of(x)[0] ||
        size_from_end(grid, 1) != s.rank || grid->dtype != x->dtype)
        invalid("the grid must have the input's rank, samples and dtype, and end in %d coordinates",
                s.rank);
    return s;
}

// The sum over every way to choose one tap along each dimension.
static Tensor *lower_grid_sample(Builder *b, const Call *c) {
    Sampler s = read_sampler(b, c);
    Taps taps[MAX_RESAMPLED];
    int choices = 1;
    for (int i = 0; i < s.rank; i++) {
        taps[i] = taps_along(b, &s, 2 + i);
        choices *= taps[i].count;
    }
    Tensor *sum = NULL;
    for (int choice = 0; choice < choices; choice++) {
        Tensor *positions[MAX_RESAMPLED];
        Tensor *weight = constant(b, s.input, 1);
        int digits = choice;
        for (int i = 0; i < s.rank; i++) {
            positions[i] = taps[i].positions[digits % taps[i].count];
            weight = binary(b, OP_MUL, weight, taps[i].weights[digits % taps[i].count]);
            digits /= taps[i].count;
        }
        Tensor *pixels = pixels_at(b, c, positions, s.rank);
        sum = sum ? multiply_add(b, pixels, weight, sum) : binary(b, OP_MUL, pixels, weight);
    }
    return finish(b, sum, s.input->dtype);
}

// ---- affine_grid ----

// theta times each place's own coordinates, followed by a 1.
static Tensor *lower_affine_grid(Builder *b, const Call *c) {
    Tensor *theta = require_float(operand(c, "theta"));
    Layout sizes = sizes_argument(b, c, "size");
    int rank = sizes.rank - 2;
    if (rank < 2 || rank > 3 ||
        !layout_same_sizes(layout_of(theta), &(Layout){3, {sizes.sizes[0], rank, rank + 1}, {0}}))
        invalid(
            "theta, of sizes %s, must be [samples, 2, 3] for images or [samples, 3, 4] for volumes",
            shape_text(b, theta));
    Tensor *columns = widen(b, theta);
    for (int i = 0; i < rank; i++)
        columns = unsqueeze(b, columns, 1);
    int last = rank + 2;
    Tensor *sum = narrow(b, columns, last, rank, 1);
    bool aligns_corners = bool_argument(b, c, "align_corners");
    for (int i = 0; i < rank; i++) {
        int64_t size = sizes.sizes[2 + i];
        Tensor *place = cast(b, iota(b, size, 1 + i, last + 1), sum->dtype);
        place = with_size(b, OP_SUB, binary(b, OP_ADD, place, place), size - 1);
        place = with_size(b, OP_DIV, place, max_int(size - aligns_corners, 1));
        sum = multiply_add(b, round_to(b, place, theta->dtype),
                           narrow(b, columns, last, rank - 1 - i, 1), sum);
    }
    return finish(b, drop_dims(b, sum, DIM_BIT(last)), theta->dtype);
}

// clang-format off
const Operator GRID_OPERATORS[] = {
    {"grid_sampler|grid_sampler_2d|grid_sampler_3d(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners)", .lower = lower_grid_sample},
    {"affine_grid_generator(Tensor theta, int[] size, bool align_corners)", .lower = lower_affine_grid},
    {0},
};
// clang-format on
