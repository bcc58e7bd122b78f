// How a contraction is cut up, so that each element that is loaded serves many multiplications.
//
// One factor gives the *columns*: it is packed into panels a few vectors wide. The other gives the
// *rows*: its elements are broadcast, one at a time, from wherever they lie. A *tile* of sums, some
// rows by some vectors, stays in registers (microkernel.h). A *block* of tiles stays in the cache:
// it is one task, which goes through the depth chunk by chunk, and then runs the epilogue.
//
// So in this folder a tile is smaller than in target/nest.h: the nest's tile is a block. The
// *depth* is the axes that are summed over, and a *step* is one point of them.
#pragma once

#include "kernel/kernel.h"
#include "kernel/machine.h"
#include "target/cpu/tuning.h"

enum { MAX_TILE_VECTORS = 16 };

typedef struct Tiling {
    Ref sum;
    Ref row_factor;
    Ref column_factor;
    bool packs_rows;   // the row factor is more than a plain load, so each chunk is computed first
    int frozen_buffer; // the column factor is packed once, in place of this buffer; or NONE

    // Each list has its outermost axis first.
    IntArray batches; // the outer axes that are neither rows nor the columns
    IntArray rows;
    IntArray depth;
    int column_axis;
    int64_t block[MAX_AXES];

    int lanes;
    int panel_vectors;
    int tile_vectors; // whole panels: a tile with few rows has room for several
    int run;          // as in TileShape
    double cycles;
} Tiling;

// The best tiling of a kernel's contraction. False if no axis could be its columns.
bool choose_tiling(Arena *arena, const Kernel *k, const Machine *machine, Tiling *tiling);

// The same factors and tile as `like`, with blocks that suit this kernel's extents.
Tiling adapt_tiling(Arena *arena, const Kernel *k, const Tiling *like);
// Whether two tilings of a widened kernel need the same code.
bool tilings_are_alike(const Tiling *a, const Tiling *b);

// The load behind a factor that is a plain load, converted or not; or else NONE.
Ref load_of(const Kernel *k, Ref factor);
// The points of a block along some axes.
int64_t block_points(const Tiling *tiling, IntArray axes);
