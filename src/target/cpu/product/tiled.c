// The multiplying step of a tiled contraction, for one chunk of one block.
//
// Frozen panels lie as [batch][panel][depth][column], whatever the blocks are, so that kernels for
// any number of rows share them.
#include "target/cpu/product/tiled.h"

#include <string.h>

typedef struct Run {
    const Tiled *t;
    Tile *tile;
    char *scratch;
    LastPanel *last_panel;
    int64_t steps;                // of the depth, in this chunk
    Argument own[TILE_ARGUMENTS]; // the microkernels'
} Run;

// ---- Panels ----

// Lanes past the last column hold zeros, so that they cannot slow the arithmetic down. In a batch
// of narrow matrices, the zeros are still there from the last one.
static void pack_panel(const Tiled *t, Tile *tile, LastPanel *last, int64_t column, char *panel) {
    int axis = t->tiling.column_axis;
    int64_t block_start = tile->box.start[axis];
    tile->box.start[axis] = column;
    tile->box.length[axis] = min_int(t->panel, tile->extents[axis] - column);
    bool has_zeros = last->memory == panel && last->column == column;
    *last = (LastPanel){panel, column};
    if (tile->box.length[axis] % t->tiling.lanes && !has_zeros)
        memset(panel, 0,
               (size_t)(tile_points(tile, t->tiling.depth) * t->panel * t->element_bytes));
    tile_run_slice(tile, &t->pack_panel, panel);
    tile_move(tile, axis, block_start);
}

// In bytes, among the frozen panels of the tile's batch.
static int64_t frozen_offset(const Tiled *t, const Tile *tile, int64_t column, int64_t step) {
    int64_t batch = 0;
    EACH (const int, axis, t->tiling.batches)
        batch = batch * kernel_extent(t->k, *axis) + tile->box.start[*axis];
    int64_t columns = batch ? round_up(kernel_extent(t->k, t->tiling.column_axis), t->panel) : 0;
    return ((batch * columns + column) * t->depth + step * t->panel) * t->element_bytes;
}

void tiled_pack(const void *state, Arena *scratch, const void *buffer, void *packed) {
    const Tiled *t = state;
    Argument *arguments = NEW(scratch, Argument, kernel_argument_count(t->k));
    arguments[t->tiling.frozen_buffer].pointer = (void *)buffer;
    kernel_pass_slots(t->k, arguments);
    Queue queue = {.device = TENON_CPU};
    LastPanel last = {0};
    Tile tile;
    tile_begin(&tile, t->nest, arguments, &queue);
    do {
        for (int64_t column = 0; column < tile.extents[t->tiling.column_axis]; column += t->panel) {
            for (int64_t step = 0; step < t->depth; tile_advance(&tile, t->tiling.depth)) {
                char *panel = (char *)packed + frozen_offset(t, &tile, column, step);
                pack_panel(t, &tile, &last, column, panel);
                step += tile_points(&tile, t->tiling.depth);
            }
        }
    } while (tile_advance(&tile, t->tiling.batches));
}

// ---- Fetching ahead ----

typedef struct PanelPlace {
    int64_t column;
    int64_t step;
} PanelPlace;

// The panel after this one: the block's next, or its first in the next chunk, or else the first of
// the next block.
static PanelPlace next_panel(const Run *r, int64_t column) {
    const Tile *tile = r->tile;
    int64_t first = tile->box.start[r->t->tiling.column_axis];
    if (column + r->t->panel < first + tile->box.length[r->t->tiling.column_axis])
        return (PanelPlace){column + r->t->panel, tile->inner_done};
    if (tile->inner_done + r->steps < tile->inner_points)
        return (PanelPlace){first, tile->inner_done + r->steps};
    return (PanelPlace){column + r->t->panel, 0};
}

static void fetch(Run *r, uintptr_t start, int64_t tiles, int64_t stride, int64_t step) {
    r->own[TILE_PREFETCH].pointer = (void *)start;
    r->own[TILE_PREFETCH_TILES].scalar.i64 = tiles;
    r->own[TILE_PREFETCH_STRIDE].scalar.i64 = stride;
    r->own[TILE_PREFETCH_STEP].scalar.i64 = step;
}

// A panel whose columns lie side by side, and whose steps are this many bytes apart.
static void fetch_by_steps(Run *r, uintptr_t start, int64_t step_bytes) {
    fetch(r, start, STEPS_AT_ONCE, r->steps / STEPS_AT_ONCE * step_bytes, step_bytes);
}

// What the next live panel will be packed from, if the factor is a matrix in either order.
static void fetch_unpacked(Run *r, PanelPlace next) {
    const Tiled *t = r->t;
    const Tile *tile = r->tile;
    if (!t->can_fetch_columns) {
        fetch(r, (uintptr_t)r->scratch, 0, 0, 0);
        return;
    }
    int64_t columns = next.column - tile->box.start[t->tiling.column_axis];
    uintptr_t start = (uintptr_t)box_address(&t->columns, tile->arguments, &tile->box) +
                      (uintptr_t)(columns * t->column_bytes + next.step * t->step_bytes);
    if (t->column_bytes < t->step_bytes)
        fetch_by_steps(r, start, t->step_bytes);
    else
        fetch(r, start, t->panel, t->column_bytes, STEPS_AT_ONCE * t->step_bytes);
}

// ---- Multiplying ----

static void use_frozen_panels(Run *r, int64_t column) {
    const Tiled *t = r->t;
    char *packed = r->tile->arguments[t->tiling.frozen_buffer].pointer;
    PanelPlace next = next_panel(r, column);
    r->own[TILE_PANELS].pointer = packed + frozen_offset(t, r->tile, column, r->tile->inner_done);
    r->own[TILE_PANEL_STRIDE].scalar.i64 = t->depth * t->panel;
    fetch_by_steps(r,
                   (uintptr_t)packed + (uintptr_t)frozen_offset(t, r->tile, next.column, next.step),
                   t->panel * t->element_bytes);
}

static void use_live_panels(Run *r, int64_t column, int64_t width) {
    const Tiled *t = r->t;
    char *panels = r->scratch + t->panels_at;
    for (int64_t done = 0; done < width; done += t->panel)
        pack_panel(t, r->tile, r->last_panel, column + done,
                   panels + done * r->steps * t->element_bytes);
    r->own[TILE_PANELS].pointer = panels;
    r->own[TILE_PANEL_STRIDE].scalar.i64 = r->steps * t->panel;
    fetch_unpacked(r, next_panel(r, column));
}

// A block's rows are shared evenly between calls of the microkernel. If they do not divide, the
// first few calls are one row taller than the others.
typedef struct Heights {
    int64_t height; // of the others
    int64_t count;
    int64_t taller;
} Heights;

// Task n of a microkernel starts at row n times its own height. The taller calls come first and
// take one more row each, so the rows and sums of the others are moved on by `taller`.
static void multiply_strip(Run *r, Heights heights, int64_t vectors, char *sums) {
    const Tiled *t = r->t;
    r->own[TILE_ROW_OFFSETS].pointer = (void *)t->row_offsets;
    r->own[TILE_SUMS].pointer = sums;
    if (heights.taller)
        cpu_call(t->microkernels[heights.height + 1][vectors], r->own, 0, heights.taller);
    r->own[TILE_ROW_OFFSETS].pointer = (void *)(t->row_offsets + heights.taller);
    r->own[TILE_SUMS].pointer = sums + heights.taller * t->sum_stride * t->element_bytes;
    cpu_call(t->microkernels[heights.height][vectors], r->own, heights.taller, heights.count);
}

static void begin_run(Run *r, const Tiled *t, Tile *tile) {
    r->t = t;
    r->tile = tile;
    r->scratch = tile->locals;
    r->last_panel = (LastPanel *)(r->scratch + t->last_panel_at);
    if (tile->is_fresh)
        *r->last_panel = (LastPanel){0};
    r->steps = tile_points(tile, t->tiling.depth);
    r->own[TILE_ROW_FACTOR].pointer = t->tiling.packs_rows
                                          ? r->scratch + t->rows_at
                                          : box_address(&t->rows, tile->arguments, &tile->box);
    r->own[TILE_DEPTH_OFFSETS].pointer = (void *)t->depth_offsets;
    r->own[TILE_DEPTH].scalar.i64 = r->steps;
    r->own[TILE_SUM_STRIDE].scalar.i64 = t->sum_stride;
    r->own[TILE_ADDS].scalar.i64 = tile->inner_done;
}

void tiled_multiply(Tile *tile, const void *state) {
    const Tiled *t = state;
    Run r;
    begin_run(&r, t, tile);
    int64_t rows = tile_points(tile, t->tiling.rows);
    int64_t calls = divide_up(rows, TILE_ROWS);
    Heights heights = {rows / calls, calls, rows % calls};
    int64_t first = tile->box.start[t->tiling.column_axis];
    int64_t columns = tile->box.length[t->tiling.column_axis];
    int64_t strip = (int64_t)t->tiling.tile_vectors * t->tiling.lanes;
    for (int64_t done = 0; done < columns; done += strip) {
        int64_t width = min_int(strip, columns - done);
        if (t->tiling.frozen_buffer != NONE)
            use_frozen_panels(&r, first + done);
        else
            use_live_panels(&r, first + done, width);
        multiply_strip(&r, heights,
                       width == strip ? t->tiling.tile_vectors : divide_up(width, t->tiling.lanes),
                       r.scratch + t->sums_at + done * t->element_bytes);
    }
}
