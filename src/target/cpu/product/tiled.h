// A contraction as a nest (target/nest.h), cut up as its tiling says:
//
//     for each block:                       a tile of the nest
//         for each chunk of the depth:
//             pack the rows                 unless they can be read where they lie
//             for each strip of columns:    the multiplying step, in tiled.c
//                 pack its panels           unless they are frozen, and were packed once for all
//                 run the microkernels
//         the epilogue                      unless the sums are the results, and are in place
//
// The epilogue, and packing that has anything to compute, are slices of the kernel. They are
// compiled like any other kernel.
#pragma once

#include "target/cpu/cpu.h"
#include "target/cpu/product/microkernel.h"
#include "target/cpu/product/panels.h"
#include "target/cpu/product/tiling.h"
#include "target/nest.h"

typedef struct Tiled Tiled;

// One part of the column factor, if its panels keep the load's dtype. All a frozen part's panels
// lie as [batch][panel], whatever the blocks are, so that kernels for any number of rows share
// them.
typedef struct Part {
    const Tiled *t; // NULL if there is no such part
    Panels panels;
    Supply source;
    int64_t panel_bytes; // for the whole depth
} Part;

// What the multiplying step works from.
struct Tiled {
    const Kernel *k; // without its instructions
    const Nest *nest;
    Tiling tiling;
    DType dtype; // of the sums
    int element_bytes;
    int64_t panel;      // its columns
    int64_t step_bytes; // of a panel of codes
    int64_t row_bytes;  // of one packed row of a chunk
    int64_t sum_stride; // from one row of a block's sums to the next

    const Code *microkernels[TILE_ROWS + 1][MAX_TILE_VECTORS + 1];
    const Code *matrix_kernels[MAX_TILE_VECTORS + 1];
    const Code *sparse_kernels[MAX_TILE_VECTORS + 1];
    const Code *decoder;
    NestStep pack_rows; // for a dot instruction
    Part parts[PARTS];
    NestStep pack_panel; // if there are no parts
    Supply rows;         // unless they are packed
    Supply columns;      // if that factor is a load
    Supply results;      // if the sums are stored directly
    // Of the row factor, for each row of a block and each step of a chunk.
    const int64_t *row_offsets;
    const int64_t *depth_offsets;
    // Of the column factor, if it is a load and all its steps are evenly spaced.
    bool can_fetch_columns;
    int64_t column_bytes;
    int64_t point_bytes;

    // The nest's locals.
    size_t last_panel_at;
    size_t sums_at;
    size_t panels_at;
    size_t rows_at;
    size_t offset_at; // an int: the block's offset (outliers.h)
    size_t outliers_at;
    size_t split_rows_at; // these three are for split.h
    size_t split_panel_at;
    size_t left_at;
};

// Where the last panel was packed, and from which column.
typedef struct LastPanel {
    const char *memory;
    int64_t column;
} LastPanel;

// tiled_schedule.c
Code *tiled_schedule(Scheduling *scheduling, const Kernel *k, const Tiling *tiling);

// tiled.c: steps of the nest, whose state is a Tiled. A dot instruction must find zeros where the
// rows' last step is not full, and the first puts them there.
Status tiled_clear_rows(Tile *tile, const void *state);
Status tiled_multiply(Tile *tile, const void *state);
// Packs a frozen Part, which is the state.
void tiled_pack(const void *state, Arena *scratch, const void *buffer, void *packed);

// packing.c
Packer tiled_packer(Arena *kept, const Part *part);
