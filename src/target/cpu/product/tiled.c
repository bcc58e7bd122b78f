// for each block:                       a task
//     for each chunk of the depth:
//         for each strip of columns:    packed now, unless that was done once and for all
//             for each tile of rows:    the microkernel
//     the epilogue
//
// Frozen panels lie as [batch][panel][depth][column], whatever the blocks are, so that kernels for
// any number of rows share them.
#include "target/cpu/product/tiled.h"

#include "base/datum/layout.h"
#include "target/cpu/product/microkernel.h"

#include <string.h>

typedef struct Run {
    const Tiled *t;
    const Argument *arguments;
    char *scratch;
    int64_t extents[MAX_AXES];
    int64_t depth;
    Box box;
    Argument tile[TILE_ARGUMENTS];
    // Where the last panel was packed, and from which column.
    const char *panel;
    int64_t panel_column;
} Run;

static void begin_run(Run *r, const Tiled *t, const Argument *arguments, char *scratch) {
    r->t = t;
    r->arguments = arguments;
    r->scratch = scratch;
    r->depth = 1;
    r->panel = NULL;
    r->panel_column = 0;
    for (int axis = 0; axis < t->k->axis_count; axis++) {
        r->extents[axis] = kernel_slot_value(t->k, arguments, t->k->extents[axis]);
        r->depth *= t->k->outer & AXIS_BIT(axis) ? 1 : r->extents[axis];
        r->box.start[axis] = 0;
        r->box.length[axis] = min_int(t->tiling.block[axis], r->extents[axis]);
    }
}

// ---- Boxes ----

static void move_box(Run *r, int axis, int64_t start) {
    r->box.start[axis] = start;
    r->box.length[axis] = min_int(r->t->tiling.block[axis], r->extents[axis] - start);
}

static void enter_block(Run *r, IntArray axes, int64_t number) {
    for (int i = axes.count - 1; i >= 0 && number; i--) {
        int axis = axes.items[i];
        int64_t blocks = divide_up(r->extents[axis], r->t->tiling.block[axis]);
        move_box(r, axis, number % blocks * r->t->tiling.block[axis]);
        number /= blocks;
    }
}

// After the last block it goes back to the first, and says so with false.
static bool next_block(Run *r, IntArray axes) {
    for (int i = axes.count - 1; i >= 0; i--) {
        int axis = axes.items[i];
        int64_t next = r->box.start[axis] + r->box.length[axis];
        move_box(r, axis, next < r->extents[axis] ? next : 0);
        if (next < r->extents[axis])
            return true;
    }
    return false;
}

static int64_t box_points(const Run *r, IntArray axes) {
    int64_t points = 1;
    EACH (const int, axis, axes)
        points *= r->box.length[*axis];
    return points;
}

static void run_slice(const Run *r, const CompiledSlice *part, void *memory) {
    Argument *arguments = (Argument *)r->scratch;
    slice_arguments(&part->slice, r->arguments, &r->box, memory, arguments);
    routine_run(part->routine, arguments, 0, ALL_TASKS);
}

// ---- Panels ----

// Lanes past the last column hold zeros, so that they cannot slow the arithmetic down. In a batch
// of narrow matrices, the zeros are still there from the last one.
static void pack_panel(Run *r, int64_t column, char *panel) {
    const Tiled *t = r->t;
    int axis = t->tiling.column_axis;
    int64_t block_start = r->box.start[axis];
    r->box.start[axis] = column;
    r->box.length[axis] = min_int(t->panel, r->extents[axis] - column);
    bool has_zeros = r->panel == panel && r->panel_column == column;
    r->panel = panel;
    r->panel_column = column;
    if (r->box.length[axis] % t->tiling.lanes && !has_zeros)
        memset(panel, 0, (size_t)(box_points(r, t->tiling.depth) * t->panel * t->element_bytes));
    run_slice(r, &t->pack_columns, panel);
    move_box(r, axis, block_start);
}

// In bytes, among the frozen panels of the box's batch.
static int64_t frozen_offset(const Run *r, int64_t column, int64_t step) {
    const Tiled *t = r->t;
    int64_t batch = 0;
    EACH (const int, axis, t->tiling.batches)
        batch = batch * r->extents[*axis] + r->box.start[*axis];
    int64_t columns = batch ? round_up(r->extents[t->tiling.column_axis], t->panel) : 0;
    return ((batch * columns + column) * r->depth + step * t->panel) * t->element_bytes;
}

void tiled_pack(const Tiled *t, const Argument *arguments, char *packed, char *scratch) {
    Run r;
    begin_run(&r, t, arguments, scratch);
    do {
        for (int64_t column = 0; column < r.extents[t->tiling.column_axis]; column += t->panel) {
            for (int64_t step = 0; step < r.depth; next_block(&r, t->tiling.depth)) {
                pack_panel(&r, column, packed + frozen_offset(&r, column, step));
                step += box_points(&r, t->tiling.depth);
            }
        }
    } while (next_block(&r, t->tiling.batches));
}

// ---- Fetching ahead ----

// The panel after this one: the block's next, or its first in the next chunk, or else the first of
// the next block.
static void find_next_panel(const Run *r, int64_t *column, int64_t *step) {
    int axis = r->t->tiling.column_axis;
    int64_t next_step = *step + r->tile[TILE_DEPTH].scalar.i64;
    *column += r->t->panel;
    if (*column < r->box.start[axis] + r->box.length[axis])
        return;
    *column = next_step < r->depth ? r->box.start[axis] : *column;
    *step = next_step < r->depth ? next_step : 0;
}

static void fetch(Run *r, uintptr_t start, int64_t tiles, int64_t stride, int64_t step) {
    r->tile[TILE_PREFETCH].pointer = (void *)start;
    r->tile[TILE_PREFETCH_TILES].scalar.i64 = tiles;
    r->tile[TILE_PREFETCH_STRIDE].scalar.i64 = stride;
    r->tile[TILE_PREFETCH_STEP].scalar.i64 = step;
}

// A panel whose columns lie side by side, and whose steps are this many bytes apart.
static void fetch_by_steps(Run *r, uintptr_t start, int64_t step_bytes) {
    fetch(r, start, STEPS_AT_ONCE, r->tile[TILE_DEPTH].scalar.i64 / STEPS_AT_ONCE * step_bytes,
          step_bytes);
}

// What the next live panel will be packed from, if the factor is a matrix in either order.
static void fetch_unpacked(Run *r, int64_t column, int64_t step) {
    const Tiled *t = r->t;
    int64_t columns = column - r->box.start[t->tiling.column_axis];
    if (!t->can_fetch_columns) {
        fetch(r, (uintptr_t)r->scratch, 0, 0, 0);
        return;
    }
    uintptr_t start =
        (uintptr_t)box_address(t->k, t->column_access, r->arguments, &r->box, t->k->outer) +
        (uintptr_t)(columns * t->column_bytes + step * t->step_bytes);
    if (t->column_bytes < t->step_bytes)
        fetch_by_steps(r, start, t->step_bytes);
    else
        fetch(r, start, t->panel, t->column_bytes, STEPS_AT_ONCE * t->step_bytes);
}

static void find_panels(Run *r, int64_t column, int64_t width, int64_t step) {
    const Tiled *t = r->t;
    int64_t next_column = column;
    int64_t next_step = step;
    find_next_panel(r, &next_column, &next_step);
    if (t->tiling.frozen_buffer != NONE) {
        char *packed = r->arguments[t->tiling.frozen_buffer].pointer;
        r->tile[TILE_PANELS].pointer = packed + frozen_offset(r, column, step);
        r->tile[TILE_PANEL_STRIDE].scalar.i64 = r->depth * t->panel;
        fetch_by_steps(r, (uintptr_t)packed + (uintptr_t)frozen_offset(r, next_column, next_step),
                       t->panel * t->element_bytes);
        return;
    }
    char *panels = r->scratch + t->panels_at;
    int64_t steps = r->tile[TILE_DEPTH].scalar.i64;
    for (int64_t done = 0; done < width; done += t->panel)
        pack_panel(r, column + done, panels + done * steps * t->element_bytes);
    r->tile[TILE_PANELS].pointer = panels;
    r->tile[TILE_PANEL_STRIDE].scalar.i64 = steps * t->panel;
    fetch_unpacked(r, next_column, next_step);
}

// ---- Multiplying ----

// Rows are shared evenly between tiles: the first are one taller than the others.
typedef struct Tiles {
    int64_t height; // of the others
    int64_t count;
    int64_t taller;
} Tiles;

// Each taller tile has moved the others down by a row.
static void multiply_strip(Run *r, Tiles tiles, int64_t vectors, char *sums) {
    const Tiled *t = r->t;
    r->tile[TILE_ROW_OFFSETS].pointer = (void *)t->row_offsets;
    r->tile[TILE_SUMS].pointer = sums;
    if (tiles.taller)
        routine_run(t->microkernels[tiles.height + 1][vectors], r->tile, 0, tiles.taller);
    r->tile[TILE_ROW_OFFSETS].pointer = (void *)(t->row_offsets + tiles.taller);
    r->tile[TILE_SUMS].pointer = sums + tiles.taller * t->sum_stride * t->element_bytes;
    routine_run(t->microkernels[tiles.height][vectors], r->tile, tiles.taller, tiles.count);
}

static void *find_rows(Run *r) {
    const Tiled *t = r->t;
    if (!t->tiling.packs_rows)
        return box_address(t->k, t->row_access, r->arguments, &r->box, kernel_axes(t->k));
    run_slice(r, &t->pack_rows, r->scratch + t->rows_at);
    return r->scratch + t->rows_at;
}

static void multiply_chunk(Run *r, Tiles tiles, int64_t step) {
    const Tiled *t = r->t;
    int64_t first = r->box.start[t->tiling.column_axis];
    int64_t columns = r->box.length[t->tiling.column_axis];
    int64_t strip = (int64_t)t->tiling.tile_vectors * t->tiling.lanes;
    r->tile[TILE_ROW_FACTOR].pointer = find_rows(r);
    r->tile[TILE_DEPTH].scalar.i64 = box_points(r, t->tiling.depth);
    r->tile[TILE_ADDS].scalar.i64 = step;
    for (int64_t done = 0; done < columns; done += strip) {
        int64_t width = min_int(strip, columns - done);
        find_panels(r, first + done, width, step);
        multiply_strip(r, tiles,
                       width == strip ? t->tiling.tile_vectors : divide_up(width, t->tiling.lanes),
                       r->scratch + t->sums_at + done * t->element_bytes);
    }
}

static void run_block(Run *r) {
    const Tiled *t = r->t;
    int64_t rows = box_points(r, t->tiling.rows);
    int64_t count = divide_up(rows, TILE_ROWS);
    Tiles tiles = {rows / count, count, rows % count};
    for (int64_t step = 0; step < r->depth; next_block(r, t->tiling.depth)) {
        multiply_chunk(r, tiles, step);
        step += r->tile[TILE_DEPTH].scalar.i64;
    }
    run_slice(r, &t->epilogue, r->scratch + t->sums_at);
}

int64_t tiled_task_count(const Tiled *t, const Argument *arguments) {
    int64_t count = 1;
    EACH (const int, axis, t->task_axes)
        count *= divide_up(kernel_slot_value(t->k, arguments, t->k->extents[*axis]),
                           t->tiling.block[*axis]);
    return count;
}

void tiled_run(const Tiled *t, const Argument *arguments, int64_t first, int64_t last,
               char *scratch) {
    Run r;
    begin_run(&r, t, arguments, scratch);
    r.tile[TILE_DEPTH_OFFSETS].pointer = (void *)t->depth_offsets;
    r.tile[TILE_SUM_STRIDE].scalar.i64 = t->sum_stride;
    enter_block(&r, t->task_axes, first);
    for (int64_t task = first; task < last; task++, next_block(&r, t->task_axes))
        run_block(&r);
}
