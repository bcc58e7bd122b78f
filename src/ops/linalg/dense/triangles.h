// Solves triangular systems, by substitution.
#pragma once

#include "ops/linalg/dense/lines.h"

// A square matrix that lies in lines, either way round.
typedef struct Square {
    const double *data;
    int64_t row_step;
    int64_t column_step;
} Square;

static inline Square with_rows(Lines m) {
    return (Square){m.data, m.stride, 1};
}

static inline Square flipped(Square a) {
    return (Square){a.data, a.column_step, a.row_step};
}

// Replaces B by the X for which A X = B. The lines are their rows, so that vectors run along
// several systems. Each row of X is that of B, less what the rows that are known account for.
static inline void substitute(Square a, Lines x, bool is_upper, bool is_unit) {
    for (int64_t done = 0; done < x.count; done++) {
        int64_t i = is_upper ? x.count - 1 - done : done;
        // The row that was found last is needed last, so the next sum can start without it.
        int64_t first = is_upper ? x.count - 1 : 0;
        int64_t direction = is_upper ? -1 : 1;
        const double *row = a.data + i * a.row_step;
        Lines known = {line_at(x, first), done, x.length, direction * x.stride};
        Factors factors = {row + first * a.column_step, direction * a.column_step};
        subtract_combination(line_at(x, i), known, factors, 0);
        if (!is_unit)
            divide_line(line_at(x, i), 0, x.length, row[i * a.column_step]);
    }
}
