// The transform of one vector of lines (lines.h), for either precision. The file that includes this
// has defined the types `Real`, `Vector` and `Unaligned`, LANES, the name TRANSFORM, and the
// shuffles of lanes: see float32.c.
#pragma once

#include "os/cpus.h"

#include <string.h>

// One element of every line.
typedef struct Element {
    Vector re;
    Vector im;
} Element;

typedef struct Root {
    Real re;
    Real im;
} Root;

#define SUM(x, y) ((Element){(x).re + (y).re, (x).im + (y).im})
#define DIFFERENCE(x, y) ((Element){(x).re - (y).re, (x).im - (y).im})
#define ROTATED(x, w)                                                                              \
    ((Element){(x).re * (w).re - (x).im * (w).im, (x).re * (w).im + (x).im * (w).re})
// x + iy and x - iy
#define PLUS_I(x, y) ((Element){(x).re - (y).im, (x).im + (y).re})
#define MINUS_I(x, y) ((Element){(x).re + (y).im, (x).im - (y).re})

// ---- Butterflies. Each sets y to the small transform of x[0], x[apart], ... ----

INLINED void butterfly_2(Element *x, int64_t apart, Element *y) {
    y[0] = SUM(x[0], x[apart]);
    y[1] = DIFFERENCE(x[0], x[apart]);
}

INLINED void butterfly_4(Element *x, int64_t apart, Element *y) {
    Element even[2];
    Element odd[2];
    butterfly_2(x, 2 * apart, even);
    butterfly_2(x + apart, 2 * apart, odd);
    y[0] = SUM(even[0], odd[0]);
    y[1] = MINUS_I(even[1], odd[1]);
    y[2] = DIFFERENCE(even[0], odd[0]);
    y[3] = PLUS_I(even[1], odd[1]);
}

// Elements j and -j meet the same cosines and opposite sines, and so do frequencies k and -k. That
// leaves a quarter of the multiplications.
INLINED void butterfly_odd(Element *x, int64_t apart, Element *y, int radix, const Root *roots) {
    Element sums[LARGEST_RADIX / 2 + 1];
    Element differences[LARGEST_RADIX / 2 + 1];
    int half = radix / 2;
    y[0] = x[0];
    UNROLLED for (int j = 1; j <= half; j++) {
        sums[j] = SUM(x[j * apart], x[(radix - j) * apart]);
        differences[j] = DIFFERENCE(x[j * apart], x[(radix - j) * apart]);
        y[0] = SUM(y[0], sums[j]);
    }
    UNROLLED for (int k = 1; k <= half; k++) {
        Element even = {x->re + sums[1].re * roots[k].re, x->im + sums[1].im * roots[k].re};
        Element odd = {differences[1].re * roots[k].im, differences[1].im * roots[k].im};
        int turn = k;
        UNROLLED for (int j = 2; j <= half; j++) {
            turn += turn + k < radix ? k : k - radix;
            Root w = roots[turn];
            even = (Element){even.re + sums[j].re * w.re, even.im + sums[j].im * w.re};
            odd = (Element){odd.re + differences[j].re * w.im, odd.im + differences[j].im * w.im};
        }
        y[k] = PLUS_I(even, odd);
        y[radix - k] = MINUS_I(even, odd);
    }
}

// ---- Passes ----

// Cooley and Tukey's step, by decimation in frequency: it turns the transform of each block of
// `block` elements into `radix` transforms of its parts.
INLINED void pass_of(const Transform *t, Element *x, int64_t count, int64_t block, int radix) {
    const Root *roots = t->roots;
    int64_t part = block / radix;
    int64_t step = t->root_step * (t->length / block);
    Root own[LARGEST_RADIX];
    for (int k = 0; k < radix; k++)
        own[k] = roots[k * part * step];
    for (Element *start = x; start < x + count; start += block) {
        for (int64_t j = 0; j < part; j++) {
            Element y[LARGEST_RADIX];
            if (radix % 2)
                butterfly_odd(start + j, part, y, radix, own);
            else if (radix == 4)
                butterfly_4(start + j, part, y);
            else
                butterfly_2(start + j, part, y);
            start[j] = y[0];
            if (j == 0) {
                UNROLLED for (int k = 1; k < radix; k++) start[k * part] = y[k];
                continue;
            }
            UNROLLED for (int k = 1; k < radix; k++) start[j + k * part] =
                ROTATED(y[k], roots[j * k * step]);
        }
    }
}

// The common radices get loops of their own, in which everything stays in registers.
INLINED void pass(const Transform *t, Element *x, int64_t count, int64_t block, int radix) {
    switch (radix) {
    case 2: pass_of(t, x, count, block, 2); break;
    case 3: pass_of(t, x, count, block, 3); break;
    case 4: pass_of(t, x, count, block, 4); break;
    case 5: pass_of(t, x, count, block, 5); break;
    case 7: pass_of(t, x, count, block, 7); break;
    default: pass_of(t, x, count, block, radix | 1); break;
    }
}

// Depth first, so that a block is finished while it is in the cache. A *leaf* is a block that fits
// in the first level, and each larger one takes its pass just before its first leaf does.
INLINED void all_passes(const Transform *t, Element *x) {
    enum { LEAF_BYTES = 16 << 10 };
    int64_t leaf = t->length;
    for (int p = 0; leaf * (int64_t)sizeof(Element) > LEAF_BYTES; p++)
        leaf /= t->radices[p];
    for (int64_t start = 0; start < t->length; start += leaf) {
        int64_t block = t->length;
        for (int p = 0; p < t->pass_count; block /= t->radices[p++])
            if (start % block == 0)
                pass(t, x + start, max_int(block, leaf), block, t->radices[p]);
    }
}

// ---- Real signals ----

// The transform Z of x[2j] + i x[2j + 1] is E + iO, where E and O are those of the even and the odd
// elements. Being transforms of real numbers they are symmetric, so Z[k] and Z[-k] give both. One
// more butterfly then gives frequencies k and n/2 - k of x, doubled.
INLINED void separate(const Transform *t, Element *x) {
    x[t->length] = x[0];
    for (int64_t k = 0; k <= t->length / 2; k++) {
        Element *low = &x[t->order[k]];
        Element *high = &x[t->order[t->length - k]];
        Element even = {low->re + high->re, low->im - high->im};
        Element odd = {low->im + high->im, high->re - low->re};
        odd = ROTATED(odd, ((const Root *)t->roots)[k]);
        *high = (Element){even.re - odd.re, odd.im - even.im};
        *low = SUM(even, odd);
    }
}

// The reverse. The first and the last frequency of a real signal have no imaginary part.
INLINED void combine(const Transform *t, Element *x) {
    x[0].im = x[t->length].im = (Vector){0};
    for (int64_t k = 0; k <= t->length / 2; k++) {
        Element *low = &x[k];
        Element *high = &x[t->length - k];
        Root w = ((const Root *)t->roots)[k];
        Element even = {low->re + high->re, low->im - high->im};
        Element odd = {low->re - high->re, low->im + high->im};
        odd = ROTATED(odd, ((Root){w.re, -w.im}));
        *high = (Element){even.re + odd.im, odd.re - even.im};
        *low = PLUS_I(even, odd);
    }
}

// ---- Weights ----

INLINED void weight_input(const Transform *t, Element *x) {
    for (int64_t k = 0; k < t->from.count; k++)
        x[k] = ROTATED(x[k], ((const Root *)t->before)[k]);
    memset(x + t->from.count, 0, (size_t)(t->length - t->from.count) * sizeof *x);
}

INLINED void weight_result(const Transform *t, Element *x) {
    for (int64_t k = 0; k < t->to.count; k++)
        x[t->order[k]] = ROTATED(x[t->order[k]], ((const Root *)t->after)[k]);
}

// ---- Between lines and lanes ----

// Lanes beyond the last line repeat it. Gives whether the lines' elements lie side by side.
INLINED bool find_starts(const Transform *t, const Lines *lines, int64_t first, Real **starts) {
    bool are_adjacent = lines->gap == 1;
    for (int64_t lane = 0; lane < LANES; lane++) {
        int64_t line = min_int(first + lane, t->line_count - 1);
        starts[lane] = (Real *)lines->data + layout_offset(&lines->starts, line);
        are_adjacent &= starts[lane] == starts[0] + 2 * lane;
    }
    return are_adjacent;
}

// How many elements of each line can go by whole vectors.
INLINED int64_t whole_vectors(const Lines *lines) {
    return lines->step == 2 && lines->gap == 1 ? lines->count - lines->count % (LANES / 2) : 0;
}

INLINED void load(const Transform *t, int64_t first, Element *x) {
    const Lines lines = t->from;
    Real *starts[LANES];
    if (find_starts(t, &lines, first, starts)) {
        for (int64_t k = 0; k < lines.count; k++) {
            const Unaligned *pairs = (const Unaligned *)(starts[0] + k * lines.step);
            x[k] = (Element){EVENS(pairs[0], pairs[1]), ODDS(pairs[0], pairs[1])};
        }
        return;
    }
    int64_t whole = whole_vectors(&lines);
    for (int64_t k = 0; k < whole; k += LANES / 2) {
        Vector square[LANES];
        UNROLLED for (int lane = 0; lane < LANES; lane++) square[lane] =
            *(const Unaligned *)(starts[lane] + 2 * k);
        transpose_square(square);
        UNROLLED for (int64_t i = 0; i < LANES / 2; i++) x[k + i] =
            (Element){square[2 * i], square[2 * i + 1]};
    }
    for (int64_t k = whole; k < lines.count; k++) {
        UNROLLED for (int lane = 0; lane < LANES; lane++) {
            x[k].re[lane] = starts[lane][k * lines.step];
            x[k].im[lane] = starts[lane][k * lines.step + lines.gap];
        }
    }
}

INLINED void store(const Transform *t, int64_t first, const Element *x) {
    const Lines lines = t->to;
    const int64_t *order = t->order;
    Real scale = (Real)(t->form == REAL_TO_HALF ? t->scale / 2 : t->scale);
    Real *starts[LANES];
    if (find_starts(t, &lines, first, starts)) {
        for (int64_t k = 0; k < lines.count; k++) {
            Element y = {x[order[k]].re * scale, x[order[k]].im * scale};
            Unaligned *pairs = (Unaligned *)(starts[0] + k * lines.step);
            pairs[0] = FIRST_PAIRS(y.re, y.im);
            pairs[1] = LAST_PAIRS(y.re, y.im);
        }
        return;
    }
    int64_t whole = whole_vectors(&lines);
    for (int64_t k = 0; k < whole; k += LANES / 2) {
        Vector square[LANES];
        UNROLLED for (int64_t i = 0; i < LANES / 2; i++) {
            square[2 * i] = x[order[k + i]].re * scale;
            square[2 * i + 1] = x[order[k + i]].im * scale;
        }
        transpose_square(square);
        UNROLLED for (int lane = 0; lane < LANES; lane++) * (Unaligned *)(starts[lane] + 2 * k) =
            square[lane];
    }
    for (int64_t k = whole; k < lines.count; k++) {
        UNROLLED for (int lane = 0; lane < LANES; lane++) {
            starts[lane][k * lines.step] = x[order[k]].re[lane] * scale;
            starts[lane][k * lines.step + lines.gap] = x[order[k]].im[lane] * scale;
        }
    }
}

INLINED void transform_lines(int64_t first, int64_t last, char *scratch, const void *transform) {
    const Transform *t = transform;
    Element *x = (Element *)scratch;
    for (int64_t task = first; task < last; task++) {
        load(t, task * LANES, x);
        if (t->form == HALF_TO_REAL)
            combine(t, x);
        if (t->before)
            weight_input(t, x);
        all_passes(t, x);
        if (t->after)
            weight_result(t, x);
        if (t->form == REAL_TO_HALF)
            separate(t, x);
        store(t, task * LANES, x);
    }
}

// The same arithmetic, and so the same bits, in wider instructions.
#if defined(__x86_64__)
__attribute__((target("avx2"))) static void transform_by_avx2(int64_t first, int64_t last,
                                                              char *scratch, const void *t) {
    transform_lines(first, last, scratch, t);
}
#endif

void TRANSFORM(int64_t first, int64_t last, char *scratch, const void *transform) {
#if defined(__x86_64__)
    if (cpu_has_avx2_and_fma()) {
        transform_by_avx2(first, last, scratch, transform);
        return;
    }
#endif
    transform_lines(first, last, scratch, transform);
}
