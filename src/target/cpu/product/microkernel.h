// The loop in which a contraction spends its time. It is generated for a dtype and a tile's shape,
// and everything else is an argument, so a process compiles only a handful.
#pragma once

#include "base/arena.h"
#include "kernel/machine.h"
#include "target/cpu/tuning.h"

typedef struct TileShape {
    int dtype;
    int lanes;
    int rows;
    int vectors;
    int panel_vectors;
    int run;      // how many steps are summed from zero, before that sum joins the total
    int is_dense; // the depth offsets are 0, 1, 2, ..., so they need not be read
} TileShape;

// A microkernel's tasks are tiles, one below another. For each of `depth` steps, it adds
// ROWS[ROW_OFFSETS[row] + DEPTH_OFFSETS[step]] times a row of the panels to that row's sums.
// Offsets and strides count elements.
enum {
    TILE_ROW_FACTOR,
    TILE_ROW_OFFSETS,
    TILE_DEPTH_OFFSETS,
    TILE_DEPTH,
    TILE_PANELS, // each is [depth][panel_vectors * lanes]
    TILE_PANEL_STRIDE,
    TILE_SUMS,
    TILE_SUM_STRIDE,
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
