// A contraction as a nest (target/nest.h), cut up as its tiling says:
//
//     for each block:                       a tile of the nest
//         for each chunk of the depth:
//             pack the rows                 unless they can be read where they lie
//             for each strip of columns:    the multiplying step, in tiled.c
//                 pack its panels           unless they are frozen, and were packed once for all
//                 run the microkernels
//         the epilogue
//
// Packing and the epilogue are slices of the kernel, and are compiled like any other kernel.
#pragma once

#include "target/cpu/cpu.h"
#include "target/cpu/product/microkernel.h"
#include "target/cpu/product/tiling.h"
#include "target/nest.h"

// What the multiplying step works from.
typedef struct Tiled {
    const Kernel *k; // without its instructions
    const Nest *nest;
    Tiling tiling;
    DType dtype; // of the sums
    int element_bytes;
    int64_t depth;      // the points of all its axes
    int64_t panel;      // its columns
    int64_t sum_stride; // from one row of a block's sums to the next

    const Code *microkernels[TILE_ROWS + 1][MAX_TILE_VECTORS + 1];
    NestStep pack_panel;
    Supply rows;    // unless they are packed
    Supply columns; // if that factor is a load
    // Of the row factor, for each row of a block and each step of a chunk.
    const int64_t *row_offsets;
    const int64_t *depth_offsets;
    // Of the column factor, if it is a load and all its steps are evenly spaced.
    bool can_fetch_columns;
    int64_t column_bytes;
    int64_t step_bytes;

    // The nest's locals.
    size_t last_panel_at;
    size_t sums_at;
    size_t panels_at;
    size_t rows_at;
} Tiled;

// Where the last panel was packed, and from which column.
typedef struct LastPanel {
    const char *memory;
    int64_t column;
} LastPanel;

// tiled_schedule.c
Code *tiled_schedule(Scheduling *scheduling, const Kernel *k, const Tiling *tiling);

// tiled.c: the nest's multiplying step, and the Packer of a frozen factor. The state is a Tiled.
void tiled_multiply(Tile *tile, const void *state);
void tiled_pack(const void *state, Arena *scratch, const void *buffer, void *packed);
