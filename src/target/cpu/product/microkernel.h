// The loop in which a contraction spends its time. It is generated for its dtypes and a tile's
// shape, and everything else is an argument, so a process compiles only a handful.
#pragma once

#include "base/arena.h"
#include "kernel/machine.h"
#include "target/cpu/tuning.h"

// The column factor is (codes - zero) * scale, and each of these *parts* has panels of its own. A
// factor that is not quantised has only the first.
enum { CODES, ZEROS, SCALES, PARTS };

// Ints, so that it has no padding, and its bytes can identify a routine.
typedef struct TileShape {
    int dtype; // of the sums
    int lanes;
    int rows; // with none, it only decodes one panel, and stores that in place of the sums
    int vectors;
    int panel_vectors;
    int run;           // how many steps are summed from zero, before that sum joins the total
    int group;         // TILE_GROUP, if that is short and always the same; or else 0
    int is_dense;      // each step follows the last, so the depth offsets need not be read
    int dot;           // its place in DOTS, or NONE for plain multiply-adds
    int dtypes[PARTS]; // of the panels, which are widened in registers; NONE for a missing part
    int streams;       // it has few rows, and reads frozen panels straight from memory
    int is_in_place;   // its panels are parts of a matrix, whose steps are TILE_STEP_STRIDE apart
    int is_sparse;     // it has no rows: its tasks are the Outliers at TILE_ROW_FACTOR (outliers.h)
    int is_split; // its factors are squares of pieces, and its depth counts their slabs (split.h)
    int nibbles;  // of the codes
} TileShape;

// A microkernel's tasks are tiles, one below another. For each of `depth` steps, it adds
// ROWS[ROW_OFFSETS[row] + DEPTH_OFFSETS[step]] times a step of the panels to that row's sums. Those
// offsets count elements.
enum {
    TILE_ROW_FACTOR,
    TILE_ROW_OFFSETS,
    TILE_DEPTH_OFFSETS,
    TILE_DEPTH,
    TILE_GROUP, // how many steps share a zero and a scale, if there are any; it divides the depth
    // For each part: its first panel (panels.h), and the bytes from one panel to the next.
    TILE_PANELS,
    TILE_PANEL_STRIDES = TILE_PANELS + PARTS,
    TILE_SUMS = TILE_PANEL_STRIDES + PARTS,
    TILE_SUM_STRIDE, // these two count elements
    TILE_STEP_STRIDE,
    TILE_ADDS, // whether the sums are added to what is there
    // Meanwhile the first few tiles fetch what is needed next: each from its own start, and moving
    // on after every STEPS_AT_ONCE steps. These count bytes.
    TILE_PREFETCH,
    TILE_PREFETCH_TILES,
    TILE_PREFETCH_STRIDE,
    TILE_PREFETCH_STEP,
    TILE_ARGUMENTS
};

// Its module of LLVM IR.
const char *write_microkernel(Arena *arena, TileShape shape, const Machine *machine);
