// Winograd's F(2 x 2, 3 x 3): a 3 x 3 convolution with 16 multiplications for each square of four
// outputs, in place of 36. Along one dimension, with inputs d and weights g:
//
//     v = [d0 - d2,  d1 + d2,              d2 - d1,              d1 - d3]
//     u = [g0,       (g0 + g1 + g2) / 2,   (g0 - g1 + g2) / 2,   g2]
//     m = v * u                            y = [m0 + m1 + m2,  m1 - m2 - m3]
//
// Larger squares would save more, but their error is several times that of the plain sum.
//
// The differences turn an infinity into NaN, and may overflow where the plain sum does not. So the
// image and u are checked against limits, within which neither form can overflow: y is less than
// 2^6 times the channels times the two limits, and there are at most 2^13 channels.
#include "ops/image/winograd.h"

enum {
    POINTS = 4,
    // Outside a rolling chain, with fewer channels the transforms cost what the products save.
    FEWEST_CHANNELS = 48,
    FEWEST_SQUARES = 16,
    MOST_CHANNELS = 1 << 13,
    // v and m are each four times an image. Unless a chain makes them band by band
    // (compile/chains/rolling.h), they must stay in the cache, and the slab stay small.
    MOST_BYTES = 8 << 20
};

#define IMAGE_LIMIT 0x1p64
#define WEIGHT_LIMIT 0x1p40

static int64_t squares_along(const Tensor *image, int dim) {
    return divide_up(sizes_of(image)[dim] - 2, 2);
}

// By the cycles of one square. An odd side leaves part of its last squares unused, and the result
// must then be copied.
static bool pays_in_a_chain(const int64_t *channels, int64_t height, int64_t width) {
    enum {
        PRODUCTS_A_CYCLE = 32,
        FOR_AN_INPUT = 4,
        FOR_AN_OUTPUT = 5,
        FOR_A_COPY = 2,
        PERCENT = 90
    };
    double tap = (double)channels[0] * (double)channels[1] / PRODUCTS_A_CYCLE;
    double outputs =
        (double)height / (double)divide_up(height, 2) * (double)width / (double)divide_up(width, 2);
    int64_t transforms =
        channels[1] * FOR_AN_INPUT + channels[0] * (FOR_AN_OUTPUT + (outputs < 4 ? FOR_A_COPY : 0));
    return 100 * (POINTS * POINTS * tap + (double)transforms) < PERCENT * outputs * 3 * 3 * tap;
}

bool winograd_suits(const Builder *b, const Tensor *weight, int64_t samples, int64_t height,
                    int64_t width) {
    const int64_t *sizes = sizes_of(weight);
    double squares = (double)samples * (double)divide_up(height, 2) * (double)divide_up(width, 2);
    double bytes = squares * POINTS * POINTS * (double)(sizes[0] + sizes[1]) * sizeof(float);
    const PrimNode *weights = prim_node(&b->prims, weight->storage->version);
    bool pays = b->prims.rolls_chains
                    ? pays_in_a_chain(sizes, height, width)
                    : min_int(sizes[0], sizes[1]) >= FEWEST_CHANNELS && bytes <= MOST_BYTES;
    return weights->is_frozen && !node_traits(&b->prims, weights)->is_queued &&
           !prim_is_from_codes(&b->prims, weight->storage->version) &&
           weight->dtype == TENON_FLOAT32 && sizes[2] == 3 && sizes[3] == 3 &&
           sizes[1] <= MOST_CHANNELS && squares >= FEWEST_SQUARES && pays;
}

// x, which is all of its storage, with a check that its elements stay below the limit (prim.h).
static Tensor *limited(Builder *b, Tensor *x, double limit) {
    Prim elements = x->storage->version;
    if (prim_is_uniform(&b->prims, elements))
        elements = prim_copy(&b->prims, elements, count_of(x));
    prim_limit(&b->prims, elements, limit);
    return tensor_create(b, elements, layout_of(x));
}

// Turns d into v along one dimension, in place. The four points are `step` apart in the array.
static void transform_inputs(Builder *b, Tensor **d, ptrdiff_t step) {
    Tensor *v[] = {binary(b, OP_SUB, d[0], d[2 * step]), binary(b, OP_ADD, d[step], d[2 * step]),
                   binary(b, OP_SUB, d[2 * step], d[step]),
                   binary(b, OP_SUB, d[step], d[3 * step])};
    for (int i = 0; i < POINTS; i++)
        d[i * step] = v[i];
}

// [samples, squares down, squares across, points, channels]
static Tensor *transformed_image(Builder *b, Tensor *image) {
    const int64_t *strides = layout_of(image)->strides;
    Layout squares = {
        4,
        {sizes_of(image)[0], squares_along(image, 2), squares_along(image, 3), sizes_of(image)[1]},
        {strides[0], 2 * strides[2], 2 * strides[3], strides[1]}};
    Tensor *points[POINTS * POINTS];
    for (int i = 0; i < POINTS * POINTS; i++)
        points[i] = finish(
            b, tensor_view(b, image, &squares, i / POINTS * strides[2] + i % POINTS * strides[3]),
            image->dtype);
    for (ptrdiff_t row = 0; row < POINTS; row++)
        transform_inputs(b, &points[row * POINTS], 1);
    for (int column = 0; column < POINTS; column++)
        transform_inputs(b, &points[column], POINTS);
    for (int i = 0; i < POINTS * POINTS; i++)
        points[i] = unsqueeze(b, points[i], 3);
    return join_row_major(b, points, POINTS * POINTS, 3);
}

// The matrix that turns g into u. Its points run along `point_dim` of four dimensions, and its
// three taps along `tap_dim`, so that two of them multiply to the matrix for both dimensions of an
// image.
static Tensor *shares(Builder *b, int point_dim, int tap_dim) {
    Tensor *point = cast(b, iota(b, POINTS, point_dim, 4), TENON_FLOAT32);
    Tensor *tap = cast(b, iota(b, 3, tap_dim, 4), TENON_FLOAT32);
    Tensor *is_negative =
        binary(b, OP_AND, with_constant(b, OP_EQ, point, 2), with_constant(b, OP_EQ, tap, 1));
    Tensor *half = where(b, is_negative, constant(b, tap, -0.5), constant(b, tap, 0.5));
    Tensor *first = cast(b, with_constant(b, OP_EQ, tap, 0), TENON_FLOAT32);
    Tensor *last = cast(b, with_constant(b, OP_EQ, tap, 2), TENON_FLOAT32);
    return where(b, with_constant(b, OP_EQ, point, 0), first,
                 where(b, with_constant(b, OP_EQ, point, 3), last, half));
}

// [points, outputs, channels]
static Tensor *transformed_weight(Builder *b, Tensor *weight) {
    Layout shape = {3,
                    .sizes = {(int64_t)POINTS * POINTS, sizes_of(weight)[0], sizes_of(weight)[1]}};
    Contraction sizes = {1, shape.sizes[0], 1, shape.sizes[1] * shape.sizes[2]};
    return contract(b, binary(b, OP_MUL, shares(b, 0, 2), shares(b, 1, 3)), weight, sizes, &shape,
                    SUM_AS_MATRIX_PRODUCT);
}

// Turns m into y along one dimension. The caller's views move one point on for the second output,
// so both are `m[0] + sign * (m[1] + m[2])`, with a sign of 1 for the first and -1 for the second.
static Tensor *combine(Builder *b, Tensor *const *m, int dim) {
    Tensor *is_second = cast(b, iota(b, 2, dim, rank_of(m[0])), m[0]->dtype);
    Tensor *sign = with_constant(b, OP_ADD, with_constant(b, OP_MUL, is_second, -2), 1);
    return multiply_add(b, binary(b, OP_ADD, m[1], m[2]), sign, m[0]);
}

Tensor *winograd(Builder *b, Tensor *image, Tensor *weight) {
    Tensor *v = transformed_image(b, limited(b, image, IMAGE_LIMIT));
    Layout shape = *layout_of(v);
    shape.sizes[4] = sizes_of(weight)[0];
    Contraction sizes = {1, shape.sizes[0] * shape.sizes[1] * shape.sizes[2], shape.sizes[3],
                         shape.sizes[4]};
    Tensor *u = limited(b, transformed_weight(b, weight), WEIGHT_LIMIT);
    Tensor *m = contract(b, v, u, sizes, &shape, SUM_AS_MATRIX_PRODUCT);

    const int64_t *strides = layout_of(m)->strides;
    Layout outputs = {6,
                      {shape.sizes[0], shape.sizes[1], 2, shape.sizes[2], 2, shape.sizes[4]},
                      {strides[0], strides[1], POINTS * strides[3], strides[2], strides[3], 1}};
    Tensor *rows[3];
    for (int64_t row = 0; row < 3; row++) {
        Tensor *points[3];
        for (int column = 0; column < 3; column++)
            points[column] = finish(
                b, tensor_view(b, m, &outputs, (row * POINTS + column) * strides[3]), m->dtype);
        rows[row] = combine(b, points, 4);
    }
    Layout merged = {
        4, .sizes = {shape.sizes[0], 2 * shape.sizes[1], 2 * shape.sizes[2], shape.sizes[4]}};
    Tensor *y = combine(b, rows, 2);
    prim_want_own_order(&b->prims, y->storage->version);
    return reshape(b, y, merged);
}
