// Solves triangular systems, by substitution. Each function replaces B by the X for which A X = B.
#pragma once

#include "ops/linalg/dense/batches.h"

// The lines as the rows of a matrix.
static inline Sheet sheet_of_rows(Lines m) {
    return (Sheet){(char *)m.data, TENON_FLOAT64, m.count, m.length, m.stride, 1};
}

// ---- Several right-hand sides ----

// A is float64. The lines are the rows of X, so that vectors run along several systems. Each row is
// that of B, less what the rows that are known account for.
static inline void substitute(Sheet a, Lines x, bool is_upper, bool is_unit) {
    for (int64_t done = 0; done < x.count; done++) {
        int64_t i = is_upper ? x.count - 1 - done : done;
        // The row that was found last is needed last, so the next sum can start without it.
        int64_t first = is_upper ? x.count - 1 : 0;
        int64_t direction = is_upper ? -1 : 1;
        const double *row = (const double *)a.data + i * a.row_stride;
        Lines known = {line_at(x, first), done, x.length, direction * x.stride};
        Factors factors = {row + first * a.column_stride, direction * a.column_stride};
        subtract_combination(line_at(x, i), known, factors, 0);
        if (!is_unit)
            divide_line(line_at(x, i), 0, x.length, row[i * a.column_stride]);
    }
}

// ---- One right-hand side ----
//
// Each element of A is then used just once, so it is read where it lies.

// The part of a row of a sheet from `first` to `end`. Between those, whole vectors can be read.
typedef struct Stretch {
    int64_t row; // its offset
    int64_t first;
    int64_t first_whole;
    int64_t end_whole;
    int64_t end;
} Stretch;

static inline Stretch stretch_of(Sheet a, int64_t row, int64_t first, int64_t end) {
    int64_t first_whole =
        a.column_stride == 1 ? min_int(vector_start(first + LANES - 1), end) : end;
    return (Stretch){row * a.row_stride, first, first_whole,
                     max_int(vector_start(end), first_whole), end};
}

INLINED double stretch_times(Sheet a, Stretch s, const double *x, bool is_float32) {
    Vector sums = {0};
    for (int64_t at = s.first_whole; at < s.end_whole; at += LANES)
        sums += VECTOR_OF(a.data, is_float32, s.row + at) * VECTOR_AT(x, at);
    double sum = SUM_OF_LANES(sums);
    for (int64_t j = s.end_whole; j < s.end; j++)
        sum += element_of(a.data, is_float32, s.row + j) * x[j];
    for (int64_t j = s.first_whole - 1; j >= s.first; j--)
        sum += element_of(a.data, is_float32, s.row + j * a.column_stride) * x[j];
    return sum;
}

INLINED void subtract_stretch(double *x, Sheet a, Stretch s, double factor, bool is_float32) {
    for (int64_t j = s.first; j < s.first_whole; j++)
        x[j] -= factor * element_of(a.data, is_float32, s.row + j);
    for (int64_t j = s.end_whole; j < s.end; j++)
        x[j] -= factor * element_of(a.data, is_float32, s.row + j);
    for (int64_t at = s.first_whole; at < s.end_whole; at += LANES)
        VECTOR_AT(x, at) -= factor * VECTOR_OF(a.data, is_float32, s.row + at);
}

// By rows, an unknown gathers what the known ones account for. By columns, which is for an A that
// lies that way, it is taken out of all the others as soon as it is known.
INLINED void substitute_one_as(Sheet a, double *x, int64_t count, bool is_upper, bool is_unit,
                               bool is_float32) {
    bool is_by_columns = a.row_stride == 1;
    a = is_by_columns ? transposed(a) : a;
    for (int64_t done = 0; done < count; done++) {
        int64_t i = is_upper ? count - 1 - done : done;
        Stretch s =
            is_upper != is_by_columns ? stretch_of(a, i, i + 1, count) : stretch_of(a, i, 0, i);
        double found = is_by_columns ? x[i] : x[i] - stretch_times(a, s, x, is_float32);
        if (!is_unit)
            found /= element_of(a.data, is_float32, s.row + i * a.column_stride);
        x[i] = found;
        if (is_by_columns)
            subtract_stretch(x, a, s, found, is_float32);
    }
}

static inline void substitute_one(Sheet a, double *x, int64_t count, bool is_upper, bool is_unit) {
    if (a.dtype == TENON_FLOAT32)
        substitute_one_as(a, x, count, is_upper, is_unit, true);
    else
        substitute_one_as(a, x, count, is_upper, is_unit, false);
}
