// float32 products by an instruction for matrices of bfloat16 (matrix.h), with no loss of accuracy.
//
// A float32 is exactly the sum of three bfloat16s, its *pieces*: round, subtract, and repeat. Each
// is at most 2^-8 of the one before. So of the nine products of pieces, three are too small to
// count:
//
//     a b = a0 b0 + (a0 b1 + a1 b0) + (a0 b2 + a1 b1 + a2 b0)
//
// Both factors are split chunk by chunk, in scratch memory, so weights stay as they were packed.
//
// The instruction takes subnormals for zeros, and splitting turns an infinity into NaN. So a row or
// a panel that has a value which is tiny, huge or not finite is left to plain multiply-adds.
#pragma once

#include "base/datum/layout.h"
#include "target/cpu/product/dots.h"
#include "target/cpu/product/matrix.h"

// A square of words holds one piece of a *slab* of points, for 16 rows or one vector of columns.
// The squares lie as [those 16][slab][piece]. A word has two points that are half a slab apart,
// which needs no shuffle.
enum {
    PIECES = 3,
    SPLIT_PRODUCTS = 6,
    SLAB = 2 * MATRIX_SIDE,
    SQUARE_BYTES = MATRIX_SIDE * MATRIX_SIDE * WORD_BYTES
};

static inline int64_t split_bytes(int64_t lines, int64_t points) {
    return round_up(lines, MATRIX_ROWS) / MATRIX_SIDE * divide_up(points, SLAB) * PIECES *
           SQUARE_BYTES;
}

// As a microkernel finds them. The points come in runs of half a slab that lie side by side.
typedef struct FloatRows {
    const float *elements;
    const int64_t *row_offsets;
    const int64_t *depth_offsets;
    int64_t count;
    int64_t points;
} FloatRows;

// Rows that cannot be split become zeros. This lists them in `left`, and says how many there are.
int64_t split_rows(FloatRows rows, void *squares, int64_t *left);
// The first few vectors of a panel, whose steps are `stride` elements apart. False if it cannot be.
bool split_panel(const float *panel, int64_t stride, int64_t vectors, int64_t points,
                 void *squares);
