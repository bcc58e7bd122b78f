// Runs a contraction as its tiling says. The loops over blocks and chunks are plain C. Inside them
// everything is generated: the microkernels, and slices of the kernel that pack each factor and run
// the epilogue.
#ifndef TENON_TARGET_CPU_TILED_H
#define TENON_TARGET_CPU_TILED_H

#include "kernel/slice.h"
#include "target/cpu/cpu.h"
#include "target/cpu/product/microkernel.h"
#include "target/cpu/product/tiling.h"

typedef struct CompiledSlice {
    Slice slice;
    const Routine *routine;
} CompiledSlice;

typedef struct Tiled {
    const Kernel *k; // without its instructions
    Tiling tiling;
    DType dtype; // of the sums
    int element_bytes;
    int64_t panel;      // its columns
    int64_t sum_stride; // from one row of a block's sums to the next
    IntArray task_axes; // all the outer ones, outermost first

    const Routine *microkernels[TILE_ROWS + 1][MAX_TILE_VECTORS + 1];
    CompiledSlice pack_rows;
    CompiledSlice pack_columns;
    CompiledSlice epilogue;
    const Access *row_access;    // unless the rows are packed
    const Access *column_access; // if the column factor is a load
    // Of the row factor, for each row of a block and each step of a chunk.
    const int64_t *row_offsets;
    const int64_t *depth_offsets;
    // Of the column factor, if it is a load and all its steps are evenly spaced.
    bool can_fetch_columns;
    int64_t column_bytes;
    int64_t step_bytes;

    // Scratch memory starts with the arguments of a slice. These parts follow, at these bytes.
    size_t sums_at;
    size_t panels_at;
    size_t rows_at;
    size_t scratch_bytes;
} Tiled;

// ---- tiled_prepare.c ----

const Tiled *tiled_prepare(Arena *arena, const Kernel *k, const Tiling *tiling,
                           const CodeRequest *request);
// What the panels of a frozen factor take, and bytes that are equal when its panels would be.
size_t tiled_packed_bytes(const Tiled *t);
void tiled_describe_packing(const Tiled *t, Text *bytes);

// ---- tiled.c ----

int64_t tiled_task_count(const Tiled *t, const Argument *arguments);
void tiled_run(const Tiled *t, const Argument *arguments, int64_t first, int64_t last,
               char *scratch);
// Packs the frozen factor. Of the arguments, only its buffer is read.
void tiled_pack(const Tiled *t, const Argument *arguments, char *packed, char *scratch);

#endif
