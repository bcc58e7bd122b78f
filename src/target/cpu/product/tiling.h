// How a contraction is cut up, so that each element that is loaded serves many multiplications.
//
// One factor gives the *columns*: it is packed into panels a few vectors wide. The other gives the
// *rows*: its elements are broadcast, one at a time, from wherever they lie. A *tile* of sums, some
// rows by some vectors, stays in registers (microkernel.h). A *block* of tiles stays in the cache:
// it is one task, which goes through the depth chunk by chunk, and then runs the epilogue.
//
// So in this folder a tile is smaller than in target/nest.h: the nest's tile is a block. The
// *depth* is the axes that are summed over, and a *step* is one point of them, or the few
// that a dot instruction takes (dots.h).
#pragma once

#include "kernel/kernel.h"
#include "kernel/machine.h"
#include "target/cpu/product/dots.h"
#include "target/cpu/product/microkernel.h"
#include "target/cpu/tuning.h"

enum { MAX_TILE_VECTORS = 16 };

typedef struct Tiling {
    Ref sum;
    Ref row_factor;
    Ref column_factor;
    // The loads that the column factor is made from, by part (microkernel.h), or NONE. The codes
    // are NONE too if it has another form.
    Ref loads[PARTS];
    Nibbles nibbles;
    bool has_small_codes;  // within LARGEST_REDUCED, so that no instruction saturates
    const Dot *dot;        // or NULL
    const Dot *matrix_dot; // that takes most of the steps from `dot`; or NULL
    const Dot *split_dot;  // that multiplies float32 in pieces (split.h); or NULL
    bool packs_rows; // the row factor is more than a plain load, so each chunk is computed first
    bool is_frozen;  // each part is packed once, in place of its buffer
    // The instruction wants the rows with the other sign, so they are moved by 128 as they are
    // packed. One more row, of 128s alone, gives the sums that this adds to each column.
    bool flips_rows;
    // Each frozen panel is decoded into scratch memory, and multiplied from there.
    bool decodes_first;
    bool is_in_place; // the columns are not packed at all
    // The store that is all of the epilogue, if the microkernels can do it themselves; or NONE.
    Ref direct_store;
    int group_axes; // how many of the depth's innermost axes share a zero point and a scale

    // Each list has its outermost axis first.
    IntArray batches; // the outer axes that are neither rows nor the columns
    IntArray rows;
    IntArray depth;
    int column_axis;
    int64_t block[MAX_AXES];

    int64_t cache_bytes;
    int lanes;
    int panel_vectors;
    int tile_vectors; // whole panels: a tile with few rows has room for several
    int run;          // as in TileShape
    double cycles;
} Tiling;

// Whether there are few rows, so that each panel is read once, and memory sets the speed.
static inline bool tiling_is_wide(const Tiling *t) {
    return t->tile_vectors > t->panel_vectors;
}

// A wide tile has another way not to saturate (microkernel.c).
static inline bool tiling_has_outliers(const Tiling *t) {
    return t->dot && t->dot->has_outliers && !t->has_small_codes && !tiling_is_wide(t);
}

// A block may get one more row, for what an offset in the others adds to the sums.
static inline int tiling_extra_rows(const Tiling *t) {
    return t->flips_rows || tiling_has_outliers(t);
}

// The axes of the depth that make a group.
static inline IntArray tiling_group(const Tiling *t) {
    return (IntArray){t->depth.items + t->depth.count - t->group_axes, .count = t->group_axes};
}

// The best tiling of a kernel's contraction. False if no axis could be its columns.
bool choose_tiling(Arena *arena, const Kernel *k, const Machine *machine, int64_t cache_bytes,
                   Tiling *tiling);

// The same factors and tile as `like`, with blocks that suit this kernel's extents.
Tiling adapt_tiling(Arena *arena, const Kernel *k, const Tiling *like);
// Whether two tilings of a widened kernel need the same code.
bool tilings_are_alike(const Tiling *a, const Tiling *b);

// The load behind a factor that is a plain load, converted or not; or else NONE.
Ref load_of(const Kernel *k, Ref factor);
// What a factor was widened from, if it was; or else the factor itself.
Ref narrow_value_of(const Kernel *k, Ref factor);
// The bytes of one step of a panel of codes.
int64_t tiling_step_bytes(const Kernel *k, const Tiling *tiling);
// The points of a block along some axes.
int64_t block_points(const Tiling *tiling, IntArray axes);
