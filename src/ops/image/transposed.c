// A transposed convolution adds a scaled copy of its taps to the output for each input, `stride`
// apart. It has two routes, and neither multiplies the zeros between the inputs.
#include "ops/image/convolution.h"

// ---- Phase by phase ----

// Output `q * stride + phase` gets input `q + (phase + padding - tap * dilation) / stride` from
// each tap for which that divides. So a phase is an ordinary convolution with some of the taps,
// last first, and no zeros are multiplied between the inputs.
typedef struct Phase {
    int64_t taps;
    int64_t last_tap;
    int64_t tap_step;
    int64_t first_input; // for q = 0, which may be outside the image
} Phase;

static Phase phase_of(Sweep sweep, int64_t taps, int64_t phase) {
    Phase found = {.tap_step = sweep.stride};
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t distance = phase + sweep.before - tap * sweep.dilation;
        if (distance % sweep.stride)
            continue;
        found = (Phase){found.taps + 1, tap, found.taps ? tap - found.last_tap : sweep.stride,
                        distance / sweep.stride};
    }
    return found;
}

// `v` has been narrowed to one phase along the dimensions before `d`. `margins` are its padding.
static Tensor *interleave_phases(Builder *b, const Convolution *v, int d, const Sweep *margins) {
    if (d == v->dims)
        return convolve(b, v);
    Sweep sweep = v->sweeps[d];
    Tensor **pieces = NEW(b->arena, Tensor *, sweep.stride);
    for (int64_t i = 0; i < sweep.stride; i++) {
        Phase phase = phase_of(sweep, taps_of(v, d), i);
        Convolution part = *v;
        part.sweeps[d] = (Sweep){1, phase.tap_step * sweep.dilation / sweep.stride,
                                 .outputs = divide_up(sweep.outputs, sweep.stride)};
        part.image = narrow(b, v->image, 2 + d, margins[d].before + phase.first_input, 1);
        // Only a contraction reads this view, so its stride may be negative.
        part.weight = arena_copy(b->arena, v->weight, sizeof(Tensor));
        View *taps = &part.weight->view;
        taps->offset += phase.last_tap * taps->layout.strides[2 + d];
        taps->layout.sizes[2 + d] = phase.taps;
        taps->layout.strides[2 + d] *= -phase.tap_step;
        pieces[i] = unsqueeze(b, interleave_phases(b, &part, d + 1, margins), 2 + d);
    }
    Tensor *joined = join_row_major(b, pieces, (int)sweep.stride, 2 + d);
    Layout merged = *layout_of(drop_dims(b, joined, DIM_BIT(2 + d)));
    merged.sizes[1 + d] *= sweep.stride;
    return reshape(b, joined, merged);
}

static Tensor *convolve_by_phases(Builder *b, Convolution *v) {
    enum { MOST_PHASES = 1024 };
    Convolution margins = *v;
    double phases = 1;
    for (int d = 0; d < v->dims; d++) {
        Sweep sweep = v->sweeps[d];
        int64_t last =
            divide_up(sweep.outputs, sweep.stride) + divide_up(sweep.before, sweep.stride);
        margins.sweeps[d].before =
            max_int((taps_of(v, d) - 1) * sweep.dilation - sweep.before, 0) / sweep.stride;
        margins.sweeps[d].after = max_int(last - sizes_of(v->image)[2 + d], 0);
        phases *= (double)sweep.stride;
    }
    if (phases > MOST_PHASES)
        unsupported("the strides multiply to more than %d", MOST_PHASES);
    v->image = padded_image(b, &margins);
    Tensor *result = interleave_phases(b, v, 0, margins.sweeps);
    for (int d = 0; d < v->dims; d++)
        result = narrow(b, result, 1 + d, 0, v->sweeps[d].outputs);
    return result;
}

// ---- Overlapping and adding ----
//
// One product gives every tap's term for every input. With a stride of 2 and 4 taps, input q's
// terms go to outputs 2q to 2q + 3. So its first two terms are output pair q, and the others are
// added to pair q + 1.

static int64_t overlaps_of(const Convolution *v, int d) {
    return divide_up(taps_of(v, d), v->sweeps[d].stride);
}

// [samples, inputs..., groups, taps..., outputs]
static Tensor *terms_of(Builder *b, const Convolution *v) {
    Convolution single = *v;
    int order[MAX_RANK] = {0};
    for (int d = 0; d < v->dims; d++) {
        single.sweeps[d] = (Sweep){1, 1, .outputs = sizes_of(v->image)[2 + d]};
        single.weight = narrow(b, single.weight, 2 + d, 0, 1);
        order[1 + d] = 2 + d;
    }
    order[v->dims + 1] = 1;
    order[v->dims + 2] = v->dims + 2;
    Tensor *weight = permute(b, v->weight, order);
    single.image = padded_image(b, &single);
    Tensor *pixels = convolution_windows(b, &single);
    Layout shape = {.rank = v->dims + 1};
    for (int d = 0; d < shape.rank; d++)
        shape.sizes[d] = sizes_of(pixels)[d];
    Contraction sizes = {1, layout_count(&shape), v->groups, sizes_of(v->weight)[1]};
    for (int d = 0; d < v->dims + 2; d++)
        shape.sizes[shape.rank++] = sizes_of(weight)[d];
    for (int d = 0; d < v->dims; d++)
        sizes.columns *= taps_of(v, d);
    return contract(b, pixels, weight, sizes, &shape, SUM_AS_MATRIX_PRODUCT);
}

// Along one dimension, the taps become the `stride` outputs that start at each input's place.
static Tensor *add_overlaps(Builder *b, const Convolution *v, int d, Tensor *terms) {
    Sweep sweep = v->sweeps[d];
    int taps = v->dims + 2 + d;
    int64_t inputs = sizes_of(terms)[1 + d];
    int64_t places = max_int(divide_up(sweep.before + sweep.outputs, sweep.stride),
                             inputs + overlaps_of(v, d) - 1);
    Tensor *total = NULL;
    for (int64_t i = 0; i < overlaps_of(v, d); i++) {
        int64_t before[MAX_RANK] = {0};
        int64_t after[MAX_RANK] = {0};
        before[1 + d] = i;
        after[1 + d] = places - inputs - i;
        before[taps] = -i * sweep.stride;
        after[taps] = (i + 1) * sweep.stride - taps_of(v, d);
        Tensor *moved = pad(b, terms, before, after, constant(b, terms, 0));
        total = total ? binary(b, OP_ADD, total, moved) : moved;
    }
    return total;
}

static Tensor *overlap_and_add(Builder *b, const Convolution *v) {
    Tensor *y = terms_of(b, v);
    Layout merged = {v->dims + 2, .sizes = {sizes_of(y)[0]}};
    int order[MAX_RANK] = {0};
    for (int d = 0; d < v->dims; d++) {
        y = add_overlaps(b, v, d, y);
        order[1 + 2 * d] = 1 + d;
        order[2 + 2 * d] = v->dims + 2 + d;
        merged.sizes[1 + d] = sizes_of(y)[1 + d] * v->sweeps[d].stride;
    }
    order[2 * v->dims + 1] = v->dims + 1;
    order[2 * v->dims + 2] = 2 * v->dims + 2;
    merged.sizes[v->dims + 1] = v->groups * sizes_of(v->weight)[1];
    y = reshape(b, permute(b, y, order), merged);
    for (int d = 0; d < v->dims; d++)
        y = narrow(b, y, 1 + d, v->sweeps[d].before, v->sweeps[d].outputs);
    return v->bias ? binary(b, OP_ADD, y, widen(b, v->bias)) : y;
}

// ---- Choosing ----

// A phase is a product of its own, which is slow if it has too few columns to fill a vector, and
// slow to compile if there are many. Overlapping instead stores each output that many times over,
// which is no cost if the taps just fill the stride.
static bool suits_overlapping(const Convolution *v) {
    enum { FEW_OUTPUTS = 16, MANY_PHASES = 16, MOST_OVERLAPS = 16 };
    double phases = 1;
    double overlaps = 1;
    for (int d = 0; d < v->dims; d++) {
        phases *= (double)v->sweeps[d].stride;
        overlaps *= v->sweeps[d].dilation == 1 ? (double)overlaps_of(v, d) : MOST_OVERLAPS + 1;
    }
    bool is_depthwise = sizes_of(v->image)[1] == v->groups;
    bool is_narrow = sizes_of(v->weight)[1] < FEW_OUTPUTS && !is_depthwise;
    return phases > 1 && overlaps <= MOST_OVERLAPS && count_of(v->image) &&
           (is_narrow || phases > MANY_PHASES || (overlaps == 1 && !is_depthwise));
}

Tensor *convolve_transposed(Builder *b, Convolution *v) {
    return suits_overlapping(v) ? overlap_and_add(b, v) : convolve_by_phases(b, v);
}
