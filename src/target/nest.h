// A nest runs several kernels one after another over a *tile*, and then goes on to the next tile.
// What they pass to each other lives for one tile only, in scratch memory, and so stays in the
// cache.
//
//     for each tile of the outer axes:          a task
//         the steps before the chunks
//         for each chunk of the inner axes:
//             the steps for each chunk          which may carry values from chunk to chunk
//         the steps after the chunks
//
// | Nest                            | Outer axes    | For each chunk | After the chunks          |
// |---------------------------------|---------------|----------------|---------------------------|
// | a product on a CPU              | rows, columns | pack, multiply | the epilogue              |
// | a product on a GPU              | one tile      |                | copy, a library, epilogue |
// | a chain of whole rows           | rows          |                | each kernel in turn       |
// | a rolling one (steps/windows.h) | rows          | each kernel    |                           |
// | attention (steps/online.h)      | queries       | four kernels   | the epilogue              |
// | its gradient (steps/gradient.h) | heads         | five products  | three epilogues           |
//
// A *chunk* is to the inner axes what a tile is to the outer ones. The values that steps pass to
// each other are the nest's *locals*. A step is usually a slice of a kernel (kernel/slice.h) with
// its Code, which may be a nest itself. The extent of any axis may be known only at run time.
#pragma once

#include "base/datum/layout.h"
#include "kernel/slice.h"
#include "target/code.h"

typedef struct Extent {
    int64_t most;
    int argument; // that passes it in a launch, where it is at least 1; or NONE if it is `most`
} Extent;

typedef struct NestAxis {
    Extent extent;
    int64_t block; // the side of a tile or a chunk
} NestAxis;

// How an axis of a step's kernel follows the nest. The kernels of a chain may cut the same rows
// into different axes: one as [heads, queries], another as one long axis. So the nest only counts
// how many outer points, and how many inner ones, it has done. The axis is then at count / points %
// extent.
typedef struct StepAxis {
    enum { TAKEN_WHOLE, FOLLOWS_TILES, FOLLOWS_CHUNKS } follows;
    int64_t points; // that one step along it stands for
    Extent extent;  // among the arguments of the step's whole kernel
} StepAxis;

typedef struct Tile Tile;

typedef struct NestStep {
    Slice slice;
    const Code *code;
    int first_argument;   // where those of the slice's whole kernel start among the nest's
    size_t locals_at;     // the byte of scratch memory that the slice sees as the first
    ARRAY(StepAxis) axes; // those of that kernel, or none if it has the nest's own
    // A step that has loops of its own is this function instead of all the above.
    Status (*run)(Tile *tile, const void *state);
    const void *state;
} NestStep;

typedef ARRAY(NestStep) NestSteps;

// The steps ON_REQUEST run only when a step with loops of its own runs them.
enum { BEFORE_CHUNKS, EACH_CHUNK, AFTER_CHUNKS, ON_REQUEST, STEP_LISTS };

typedef struct Nest {
    ARRAY(NestAxis) axes;
    // Each has its outermost axis first.
    IntArray outer;
    IntArray inner;
    NestSteps steps[STEP_LISTS];
    // Scratch memory holds the locals, and after them whatever a step's code needs for itself.
    size_t local_bytes;
    int64_t alignment; // of each part of it
    double cycles;     // for all tiles, roughly
} Nest;

// ---- Making one ----

Extent extent_of_axis(const Kernel *k, int axis);
// A nest with the kernel's axes, of which none is outer or inner yet.
Nest *nest_like(Arena *arena, const Kernel *k, const int64_t *block, int64_t alignment);
// Sets memory aside for a local, and returns where it starts.
size_t nest_add_local(Nest *nest, int64_t bytes);
// The code of a finished nest.
Code *nest_code(Arena *arena, const Nest *nest);

// ---- Questions about any code, which look into its nest ----

// How the code wants an argument packed, or NULL.
const Packer *code_packer(const Code *code, int argument);
bool code_uses_interpreter(const Code *code);

// ---- Running, for steps that have loops of their own ----

// [start, end), of elements, rows or keys.
typedef struct Stretch {
    int64_t start;
    int64_t end;
} Stretch;

static inline void stretch_include(Stretch *all, Stretch more) {
    *all = (Stretch){min_int(all->start, more.start), max_int(all->end, more.end)};
}

// Where one thread is in a nest.
struct Tile {
    const Nest *nest;
    const Argument *arguments;
    char *locals;
    Queue queue; // for the steps' code
    int64_t extents[MAX_AXES];
    Box box; // the present tile and chunk
    // The points of the outer axes in the tiles before this one, if they follow each other; and of
    // the inner axes, in all and in the chunks before this one.
    int64_t outer_done;
    int64_t inner_points;
    int64_t inner_done;
    bool is_fresh; // no step has run yet, so the scratch memory holds nothing of this nest's
};

// At the first chunk of the first tile.
void tile_begin(Tile *tile, const Nest *nest, const Argument *arguments, const Queue *queue);
// Moves to the next block along these axes. After the last it goes back to the first, and says so
// with false.
bool tile_advance(Tile *tile, IntArray axes);
// Runs a step's slice on the tile's box, with its locals at this address.
Status tile_run_slice(const Tile *tile, const NestStep *step, char *locals);

static inline void tile_move(Tile *tile, int axis, int64_t start) {
    tile->box.start[axis] = start;
    tile->box.length[axis] =
        min_int(tile->nest->axes.items[axis].block, tile->extents[axis] - start);
}

static inline int64_t tile_points(const Tile *tile, IntArray axes) {
    int64_t points = 1;
    for (int i = 0; i < axes.count; i++)
        points *= tile->box.length[axes.items[i]];
    return points;
}
