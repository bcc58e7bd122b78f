// This is plain C, on vectors that are one line of a square. Only a CPU with AVX-512 has the
// instruction, but any can test this with its expansion.
#include "target/cpu/product/split.h"

#include "base/inlined.h"
#include "os/cpus.h"

#include <string.h>

typedef int32_t Words __attribute__((vector_size(MATRIX_SIDE * WORD_BYTES), aligned(4), may_alias));
typedef uint32_t Bits __attribute__((vector_size(sizeof(Words)), aligned(4), may_alias));
typedef float Floats __attribute__((vector_size(sizeof(Words)), aligned(4), may_alias));

// The exponents between which a value is split. A product of two is then far from overflowing, and
// its last bit is a normal number. Activations get more of the range than weights do.
enum { HIGHEST = 60, LOWEST_IN_ROWS = -64, LOWEST_IN_COLUMNS = -36 };

enum { HALF = 16, HALFWAY = 1 << (HALF - 1), BIAS = 127, FRACTION_BITS = 23 };

static const float NOTHING[MATRIX_SIDE];

// Sets the sign of each lane of `unsafe` where x is neither zero nor within the exponents.
INLINED void note_range(const float *x, int lowest, Words *unsafe) {
    Words magnitude = *(const Words *)x & INT32_MAX;
    *unsafe |= (((HIGHEST + BIAS) << FRACTION_BITS) - magnitude) |
               ((magnitude - ((lowest + BIAS) << FRACTION_BITS)) & -magnitude);
}

INLINED bool has_sign(const Words *x) {
    int32_t all = 0;
    for (int lane = 0; lane < MATRIX_SIDE; lane++)
        all |= (*x)[lane];
    return all < 0;
}

// Fills one line of each piece's square.
INLINED void split_line(const float *low, const float *high, int lowest, Bits *line,
                        Words *unsafe) {
    Floats rest[] = {*(const Floats *)low, *(const Floats *)high};
    note_range(low, lowest, unsafe);
    note_range(high, lowest, unsafe);
#pragma GCC unroll 3
    for (int piece = 0; piece < PIECES; piece++) {
        Bits first = ((Bits)rest[0] + HALFWAY) & (UINT32_MAX << HALF);
        Bits second = ((Bits)rest[1] + HALFWAY) & (UINT32_MAX << HALF);
        line[(ptrdiff_t)piece * MATRIX_SIDE] = first >> HALF | second;
        rest[0] -= (Floats)first;
        rest[1] -= (Floats)second;
    }
}

INLINED Bits *line_of(void *squares, int64_t sixteen, int64_t slabs, int64_t slab, int64_t line) {
    return (Bits *)squares + (sixteen * slabs + slab) * PIECES * MATRIX_SIDE + line;
}

INLINED int64_t split_rows_here(FloatRows rows, void *squares, int64_t *left) {
    int64_t slabs = divide_up(rows.points, SLAB);
    int64_t count = 0;
    for (int64_t row = 0; row < round_up(rows.count, MATRIX_ROWS); row++) {
        Words unsafe = {0};
        for (int64_t slab = 0; slab < (row < rows.count ? slabs : 0); slab++) {
            const float *start = rows.elements + rows.row_offsets[row];
            int64_t middle = slab * SLAB + MATRIX_SIDE;
            split_line(
                start + rows.depth_offsets[slab * SLAB],
                middle < rows.points ? start + rows.depth_offsets[middle] : NOTHING, LOWEST_IN_ROWS,
                line_of(squares, row / MATRIX_SIDE, slabs, slab, row % MATRIX_SIDE), &unsafe);
        }
        if (has_sign(&unsafe))
            left[count++] = row;
        else if (row < rows.count)
            continue;
        for (int64_t square = 0; square < slabs * PIECES; square++)
            memset(line_of(squares, row / MATRIX_SIDE, slabs, 0,
                           square * MATRIX_SIDE + row % MATRIX_SIDE),
                   0, sizeof(Bits));
    }
    return count;
}

INLINED bool split_panel_here(const float *panel, int64_t stride, int64_t vectors, int64_t points,
                              void *squares) {
    int64_t slabs = divide_up(points, SLAB);
    Words unsafe = {0};
    for (int64_t slab = 0; slab < slabs; slab++) {
        for (int64_t line = 0; line < MATRIX_SIDE; line++) {
            int64_t point = slab * SLAB + line;
            for (int64_t vector = 0; vector < vectors; vector++) {
                const float *low = panel + point * stride + vector * MATRIX_SIDE;
                split_line(low, point + MATRIX_SIDE < points ? low + MATRIX_SIDE * stride : NOTHING,
                           LOWEST_IN_COLUMNS, line_of(squares, vector, slabs, slab, line), &unsafe);
            }
        }
    }
    return !has_sign(&unsafe);
}

// ---- The same, compiled for wide vectors ----

#if defined(__x86_64__)
#define WIDE __attribute__((target("avx512f")))
#define IS_WIDE cpu_has_avx512()
#else
#define WIDE
#define IS_WIDE false
#endif

WIDE static int64_t split_wide_rows(FloatRows rows, void *squares, int64_t *left) {
    return split_rows_here(rows, squares, left);
}

WIDE static bool split_wide_panel(const float *panel, int64_t stride, int64_t vectors,
                                  int64_t points, void *squares) {
    return split_panel_here(panel, stride, vectors, points, squares);
}

int64_t split_rows(FloatRows rows, void *squares, int64_t *left) {
    return IS_WIDE ? split_wide_rows(rows, squares, left) : split_rows_here(rows, squares, left);
}

bool split_panel(const float *panel, int64_t stride, int64_t vectors, int64_t points,
                 void *squares) {
    return IS_WIDE ? split_wide_panel(panel, stride, vectors, points, squares)
                   : split_panel_here(panel, stride, vectors, points, squares);
}
