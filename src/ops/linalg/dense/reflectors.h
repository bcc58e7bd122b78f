// Householder's reflectors. I - tau v v' is a mirror, which can be placed so as to turn a given
// vector onto an axis. It changes no lengths, and so magnifies no errors.
#pragma once

#include "ops/linalg/dense/lines.h"

typedef struct Reflector {
    const double *v; // a line, which counts as zero before `start`, and has a one there
    int64_t start;
    double tau; // 0 if it changes nothing
} Reflector;

// Turns x, from `start` on, into the v of the reflector that leaves of it only `*image`, at
// `start`. That gets the opposite sign to x's own, as in LAPACK, so that nothing cancels.
static inline Reflector make_reflector(double *x, int64_t start, int64_t length, double *image) {
    double scale = 1;
    double rest = start + 1 < length ? dot(x, x, start + 1, length) : 0;
    // Either there is nothing to do, or the squares may be out of range.
    if (!(rest > 0x1p-900 && rest < 0x1p900 && fabs(x[start]) < 0x1p450)) {
        double greatest = 0;
        for (int64_t i = start + 1; i < length; i++)
            greatest = fabs(x[i]) > greatest ? fabs(x[i]) : greatest;
        if (greatest == 0 && rest == 0) {
            *image = x[start];
            x[start] = 1;
            return (Reflector){x, start, 0};
        }
        scale = factor_into_range(fmax(greatest, fabs(x[start])));
        multiply_line(x, start, length, scale);
        rest = dot(x, x, start + 1, length);
    }
    double head = x[start];
    double beta = -copysign(sqrt(head * head + rest), head);
    multiply_line(x, start + 1, length, 1 / (head - beta));
    x[start] = 1;
    *image = scale == 1 ? beta : beta / scale;
    return (Reflector){x, start, (beta - head) / beta};
}

// Reflects each line. `spare` has a place for each.
static inline void reflect_lines(Lines m, Reflector h, double *spare) {
    if (h.tau == 0)
        return;
    dot_each(spare, m, h.v, h.start, h.tau);
    subtract_outer(m, (Factors){spare, 1}, h.v, h.start);
}

// Reflects each vector that has one element in every line, from place `first` of the lines on.
// `spare` is as long as a line.
static inline void reflect_across(Lines m, Reflector h, int64_t first, double *spare) {
    if (h.tau == 0)
        return;
    Lines changed = lines_from(m, h.start);
    Factors v = {h.v + h.start, 1};
    clear(spare, m.length);
    subtract_combination(spare, changed, v, first);
    multiply_line(spare, first, m.length, -h.tau);
    subtract_outer(changed, v, spare, first);
}

// Makes the lines of q the first columns of a product of reflectors. Reflector k is in line k of
// `vectors`, and starts at k + `shift`. Taken from the last, each changes only the later columns.
static inline void multiply_reflectors(Lines q, Lines vectors, const double *taus, int64_t shift,
                                       double *spare) {
    set_identity(q);
    for (int64_t k = min_int(vectors.count, q.count - shift) - 1; k >= 0; k--)
        reflect_lines(lines_from(q, k + shift),
                      (Reflector){line_at(vectors, k), k + shift, taus[k]}, spare);
}
