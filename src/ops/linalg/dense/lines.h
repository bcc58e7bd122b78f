// A matrix as the factorisations work on it, and the few loops in which they spend their time.
//
// It is a copy in float64, whatever the tensor's dtype. So each algorithm is written once, and a
// float32 result is as good as its last rounding. The copy is a set of *lines*, which are the rows
// or the columns, as suits the algorithm. Each line is padded with zeros to whole vectors, so no
// loop has a tail. One that starts inside a vector masks the lanes before its start.
#pragma once

#include "base/datum/layout.h"
#include "base/inlined.h"

#include <math.h>
#include <stddef.h>

// A *strip* is as many vectors of a line as are kept in registers together.
enum { LANES = 4, STRIP = 4 };

typedef double Vector __attribute__((vector_size(LANES * sizeof(double)), may_alias));
typedef int64_t LaneMask __attribute__((vector_size(sizeof(Vector))));

static const LaneMask LANES_FROM[LANES] = {
    {-1, -1, -1, -1}, {0, -1, -1, -1}, {0, 0, -1, -1}, {0, 0, 0, -1}};

// These are macros because a function cannot take or give a Vector in the same way on every CPU.
#define VECTOR_AT(line, at) (*(Vector *)((line) + (at)))
#define MASKED(vector, mask) ((Vector)((LaneMask)(vector) & (mask)))
#define BLENDED(vector, mask, other)                                                               \
    ((Vector)(((LaneMask)(vector) & (mask)) | ((LaneMask)(other) & ~(mask))))
#define SUM_OF_LANES(vector) (((vector)[0] + (vector)[2]) + ((vector)[1] + (vector)[3]))

typedef struct Lines {
    double *data;
    int64_t count;
    int64_t length;
    int64_t stride;
} Lines;

// Numbers that are evenly spaced, such as one from each line.
typedef struct Factors {
    const double *first;
    int64_t step;
} Factors;

static inline double *line_at(Lines m, int64_t index) {
    return m.data + index * m.stride;
}

static inline Lines lines_between(Lines m, int64_t first, int64_t end) {
    return (Lines){line_at(m, first), end - first, m.length, m.stride};
}

static inline Lines lines_from(Lines m, int64_t first) {
    return lines_between(m, first, m.count);
}

// Element `place` of each line.
static inline Factors across(Lines m, int64_t place) {
    return (Factors){m.data + place, m.stride};
}

static inline int64_t vector_start(int64_t place) {
    return place & -(int64_t)LANES;
}

// ---- Single lines. Each loop runs from `start` to `length` ----

// With a one at `place` and zeros elsewhere. A place outside the line gives only zeros.
static inline void set_unit(double *x, int64_t length, int64_t place) {
    for (int64_t at = 0; at < length; at += LANES) {
        LaneMask is_place = (LaneMask){0, 1, 2, 3} == place - at;
        VECTOR_AT(x, at) = MASKED(((Vector){1, 1, 1, 1}), is_place);
    }
}

static inline void clear(double *x, int64_t length) {
    set_unit(x, length, -1);
}

static inline void clear_from(double *x, int64_t start, int64_t length) {
    LaneMask mask = LANES_FROM[start & (LANES - 1)];
    for (int64_t at = vector_start(start); at < length; at += LANES, mask = LANES_FROM[0])
        VECTOR_AT(x, at) = MASKED(VECTOR_AT(x, at), ~mask);
}

static inline void set_identity(Lines m) {
    for (int64_t i = 0; i < m.count; i++)
        set_unit(line_at(m, i), m.length, i);
}

static inline void multiply_line(double *x, int64_t start, int64_t length, double factor) {
    LaneMask mask = LANES_FROM[start & (LANES - 1)];
    for (int64_t at = vector_start(start); at < length; at += LANES, mask = LANES_FROM[0])
        VECTOR_AT(x, at) = BLENDED(VECTOR_AT(x, at) * factor, mask, VECTOR_AT(x, at));
}

static inline void divide_line(double *x, int64_t start, int64_t length, double divisor) {
    LaneMask mask = LANES_FROM[start & (LANES - 1)];
    for (int64_t at = vector_start(start); at < length; at += LANES, mask = LANES_FROM[0])
        VECTOR_AT(x, at) = BLENDED(VECTOR_AT(x, at) / divisor, mask, VECTOR_AT(x, at));
}

static inline double dot(const double *x, const double *y, int64_t start, int64_t length) {
    LaneMask mask = LANES_FROM[start & (LANES - 1)];
    Vector sum = {0};
    for (int64_t at = vector_start(start); at < length; at += LANES, mask = LANES_FROM[0])
        sum += MASKED(VECTOR_AT(x, at) * VECTOR_AT(y, at), mask);
    return SUM_OF_LANES(sum);
}

// ---- Pairs of lines ----

static inline void swap_numbers(double *x, double *y) {
    double first = *x;
    *x = *y;
    *y = first;
}

static inline void swap_lines(Lines m, int64_t i, int64_t j) {
    double *x = line_at(m, i);
    double *y = line_at(m, j);
    for (int64_t at = 0; at < m.length; at += LANES) {
        Vector first = VECTOR_AT(x, at);
        VECTOR_AT(x, at) = VECTOR_AT(y, at);
        VECTOR_AT(y, at) = first;
    }
}

static inline void rotate_lines(Lines m, int64_t i, int64_t j, double cosine, double sine) {
    double *x = line_at(m, i);
    double *y = line_at(m, j);
    for (int64_t at = 0; at < m.length; at += LANES) {
        Vector first = VECTOR_AT(x, at);
        Vector second = VECTOR_AT(y, at);
        VECTOR_AT(x, at) = cosine * first + sine * second;
        VECTOR_AT(y, at) = cosine * second - sine * first;
    }
}

// ---- Many lines. Each loop leaves out the elements before `start` ----

// Calls `function(arguments..., at, width)` for strips that cover a line from `start`.
#define FOR_EACH_STRIP(start, length, function, ...)                                               \
    do {                                                                                           \
        int64_t at = vector_start(start);                                                          \
        for (; (length)-at > (int64_t)(STRIP - 1) * LANES; at += (int64_t)STRIP * LANES)           \
            function(__VA_ARGS__, at, STRIP);                                                      \
        if ((length)-at > (int64_t)2 * LANES)                                                      \
            function(__VA_ARGS__, at, 3);                                                          \
        else if ((length)-at > LANES)                                                              \
            function(__VA_ARGS__, at, 2);                                                          \
        else if ((length) > at)                                                                    \
            function(__VA_ARGS__, at, 1);                                                          \
    } while (0)

INLINED void combine_strip(double *y, Lines m, Factors factors, int64_t start, int64_t at,
                           int width) {
    Vector *target = (Vector *)(y + at);
    Vector sums[STRIP];
#pragma GCC unroll 4
    for (int v = 0; v < width; v++)
        sums[v] = target[v];
    for (int64_t i = 0; i < m.count; i++) {
        const Vector *x = (const Vector *)(line_at(m, i) + at);
        double factor = factors.first[i * factors.step];
#pragma GCC unroll 4
        for (int v = 0; v < width; v++)
            sums[v] -= factor * x[v];
    }
    sums[0] = BLENDED(sums[0], LANES_FROM[max_int(start - at, 0)], target[0]);
#pragma GCC unroll 4
    for (int v = 0; v < width; v++)
        target[v] = sums[v];
}

// Subtracts from y each of the lines, times its factor.
static inline void subtract_combination(double *y, Lines m, Factors factors, int64_t start) {
    FOR_EACH_STRIP(start, m.length, combine_strip, y, m, factors, start);
}

INLINED void update_strip(Lines m, Factors factors, const double *x, int64_t start, int64_t at,
                          int width) {
    LaneMask mask = LANES_FROM[max_int(start - at, 0)];
    Vector held[STRIP];
#pragma GCC unroll 4
    for (int v = 0; v < width; v++)
        held[v] = ((const Vector *)(x + at))[v];
    for (int64_t i = 0; i < m.count; i++) {
        Vector *y = (Vector *)(line_at(m, i) + at);
        double factor = factors.first[i * factors.step];
        y[0] -= MASKED(factor * held[0], mask);
#pragma GCC unroll 4
        for (int v = 1; v < width; v++)
            y[v] -= factor * held[v];
    }
}

// Subtracts from each of the lines x, times that line's factor.
static inline void subtract_outer(Lines m, Factors factors, const double *x, int64_t start) {
    FOR_EACH_STRIP(start, m.length, update_strip, m, factors, x, start);
}

// The dot product of x with each line, times `scale`. Several sums are made together, so that none
// waits for its own last addition.
static inline void dot_each(double *results, Lines m, const double *x, int64_t start,
                            double scale) {
    int64_t first = vector_start(start);
    int64_t i = 0;
    for (; i + STRIP <= m.count; i += STRIP) {
        Vector sums[STRIP];
#pragma GCC unroll 4
        for (int v = 0; v < STRIP; v++)
            sums[v] = MASKED(VECTOR_AT(x, first) * VECTOR_AT(line_at(m, i + v), first),
                             LANES_FROM[start - first]);
        for (int64_t at = first + LANES; at < m.length; at += LANES) {
#pragma GCC unroll 4
            for (int v = 0; v < STRIP; v++)
                sums[v] += VECTOR_AT(x, at) * VECTOR_AT(line_at(m, i + v), at);
        }
#pragma GCC unroll 4
        for (int v = 0; v < STRIP; v++)
            results[i + v] = scale * SUM_OF_LANES(sums[v]);
    }
    for (; i < m.count; i++)
        results[i] = scale * dot(x, line_at(m, i), start, m.length);
}

// ---- Range ----

// NaN if any element is.
static inline double greatest_magnitude(Lines m) {
    // Without their signs, floats are in the order of their bits, and NaN comes last.
    LaneMask greatest = {0};
    for (int64_t i = 0; i < m.count; i++)
        for (int64_t at = 0; at < m.length; at += LANES) {
            LaneMask bits = (LaneMask)VECTOR_AT(line_at(m, i), at) & INT64_MAX;
            greatest = (LaneMask)BLENDED(bits, bits > greatest, greatest);
        }
    greatest[0] = max_int(max_int(greatest[0], greatest[1]), max_int(greatest[2], greatest[3]));
    return ((Vector)greatest)[0];
}

// A power of two, by which to multiply numbers up to `greatest` so that even fourth powers of those
// that matter are in range. It is 1 if they are already, or if nothing can help.
static inline double factor_into_range(double greatest) {
    enum { MOST_EXPONENT = 1000 };
    if ((greatest > 0x1p-128 && greatest < 0x1p128) || greatest == 0 || !isfinite(greatest))
        return 1;
    return ldexp(1, (int)min_int(-ilogb(greatest), MOST_EXPONENT));
}

static inline void multiply_lines(Lines m, double factor) {
    if (factor != 1)
        for (int64_t i = 0; i < m.count; i++)
            multiply_line(line_at(m, i), 0, m.length, factor);
}
