// The multiplying step of a tiled contraction, for one chunk of one block.
#include "target/cpu/product/tiled.h"

#include "target/cpu/product/outliers.h"
#include "target/cpu/product/split.h"

#include <string.h>

typedef struct Run {
    const Tiled *t;
    Tile *tile;
    char *scratch;
    LastPanel *last_panel;
    int64_t points; // of the depth, in this chunk
    int64_t steps;
    int64_t outliers;
    int64_t rows_left;            // that could not be split
    char *sums;                   // of the block
    char *frozen[PARTS];          // where each part's first panel has this chunk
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
    const Part *codes = &t->parts[CODES];
    if (codes->t) {
        panel_fill(&codes->panels, box_address(&codes->source, tile->arguments, &tile->box),
                   tile->box.length, panel);
        tile_move(tile, axis, block_start);
        return;
    }
    bool has_zeros = last->memory == panel && last->column == column;
    *last = (LastPanel){panel, column};
    if (tile->box.length[axis] % t->tiling.lanes && !has_zeros)
        memset(panel, 0,
               (size_t)(tile_points(tile, t->tiling.depth) * t->panel * t->element_bytes));
    tile_run_slice(tile, &t->pack_panel, panel);
    tile_move(tile, axis, block_start);
}

static int64_t panels_of_batch(const Tiled *t) {
    return divide_up(kernel_extent(t->k, t->tiling.column_axis), t->panel);
}

// Where the first panel of a frozen part has the tile's batch and chunk.
static char *frozen_start(const Part *part, const Tile *tile) {
    const Panels *p = &part->panels;
    int64_t batch = 0;
    int64_t step = 0;
    EACH (const int, axis, part->t->tiling.batches)
        batch = batch * tile->extents[*axis] + tile->box.start[*axis];
    for (int i = 0; i < p->depth.count; i++) {
        int axis = p->depth.items[i];
        int points = i == p->depth.count - 1 ? p->step_points : 1;
        step = step * divide_up(tile->extents[axis], points) + tile->box.start[axis] / points;
    }
    return (char *)tile->arguments[part->source.index].pointer +
           (batch ? batch * panels_of_batch(part->t) * part->panel_bytes : 0) +
           step * panels_step_bytes(p);
}

void tiled_pack(const void *state, Arena *scratch, const void *buffer, void *packed) {
    const Part *part = state;
    const Tiled *t = part->t;
    int axis = t->tiling.column_axis;
    Argument *arguments = NEW(scratch, Argument, kernel_argument_count(t->k));
    arguments[part->source.index].pointer = (void *)buffer;
    kernel_pass_slots(t->k, arguments);
    Tile tile;
    tile_begin(&tile, t->nest, arguments, &(Queue){.device = TENON_CPU});
    int64_t sides[MAX_AXES];
    memcpy(sides, tile.extents, (size_t)t->k->axis_count * sizeof *sides);
    char *panel = packed;
    do {
        for (int64_t column = 0; column < tile.extents[axis]; column += t->panel) {
            tile.box.start[axis] = column;
            sides[axis] = min_int(t->panel, tile.extents[axis] - column);
            panel_fill(&part->panels, box_address(&part->source, arguments, &tile.box), sides,
                       panel);
            panel += part->panel_bytes;
        }
    } while (tile_advance(&tile, t->tiling.batches));
}

// ---- Fetching ahead ----

typedef struct PanelPlace {
    int64_t column;
    int64_t point;
} PanelPlace;

// The panel after this one: the block's next, or its first in the next chunk, or else the first of
// the next block.
static PanelPlace next_panel(const Run *r, int64_t column) {
    const Tile *tile = r->tile;
    int64_t first = tile->box.start[r->t->tiling.column_axis];
    if (column + r->t->panel < first + tile->box.length[r->t->tiling.column_axis])
        return (PanelPlace){column + r->t->panel, tile->inner_done};
    if (tile->inner_done + r->points < tile->inner_points)
        return (PanelPlace){first, tile->inner_done + r->points};
    return (PanelPlace){column + r->t->panel, 0};
}

static void fetch(Run *r, uintptr_t start, int64_t tiles, int64_t stride, int64_t step) {
    r->own[TILE_PREFETCH].pointer = (void *)start;
    r->own[TILE_PREFETCH_TILES].scalar.i64 = tiles;
    r->own[TILE_PREFETCH_STRIDE].scalar.i64 = stride;
    r->own[TILE_PREFETCH_STEP].scalar.i64 = step;
}

// A microkernel always asks for some line (microkernel.c), so it gets one that is at hand.
static void fetch_nothing(Run *r) {
    fetch(r, (uintptr_t)r->scratch, 0, 0, 0);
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
        fetch_nothing(r);
        return;
    }
    int64_t columns = next.column - tile->box.start[t->tiling.column_axis];
    int64_t step_bytes = t->point_bytes * dot_depth(t->tiling.dot);
    uintptr_t start = (uintptr_t)box_address(&t->columns, tile->arguments, &tile->box) +
                      (uintptr_t)(columns * t->column_bytes + next.point * t->point_bytes);
    if (t->column_bytes < t->point_bytes)
        fetch_by_steps(r, start, step_bytes);
    else
        fetch(r, start, t->panel, t->column_bytes, STEPS_AT_ONCE * step_bytes);
}

// ---- Multiplying ----

static void use_frozen_panels(Run *r, int64_t column) {
    const Tiled *t = r->t;
    int64_t panel = column / t->panel;
    for (int part = 0; part < PARTS; part++)
        if (t->parts[part].t)
            r->own[TILE_PANELS + part].pointer =
                r->frozen[part] + panel * t->parts[part].panel_bytes;
    if (tiling_is_wide(&t->tiling)) {
        fetch_nothing(r);
        return;
    }
    PanelPlace next = next_panel(r, column);
    int64_t steps = (next.point - r->tile->inner_done) / dot_depth(t->tiling.dot);
    int64_t bytes = next.column / t->panel * t->parts[CODES].panel_bytes + steps * t->step_bytes;
    fetch_by_steps(r, (uintptr_t)r->frozen[CODES] + (uintptr_t)bytes, t->step_bytes);
    if (!t->decoder)
        return;
    r->own[TILE_SUMS].pointer = r->scratch + t->panels_at;
    cpu_call(t->decoder, r->own, 0, 1);
    r->own[TILE_PANELS].pointer = r->scratch + t->panels_at;
    fetch_nothing(r);
}

static void use_columns_in_place(Run *r, int64_t done) {
    const Tiled *t = r->t;
    char *first = box_address(&t->columns, r->tile->arguments, &r->tile->box);
    r->own[TILE_PANELS].pointer =
        first + done * t->column_bytes + r->tile->inner_done * t->point_bytes;
    r->own[TILE_PANEL_STRIDES].scalar.i64 = t->panel * t->column_bytes;
    r->own[TILE_STEP_STRIDE].scalar.i64 = t->point_bytes / t->column_bytes;
    fetch_nothing(r);
}

static void use_live_panels(Run *r, int64_t column, int64_t width) {
    const Tiled *t = r->t;
    char *panel = r->scratch + t->panels_at;
    r->own[TILE_PANELS].pointer = panel;
    r->own[TILE_PANEL_STRIDES].scalar.i64 = r->steps * t->step_bytes;
    for (int64_t done = 0; done < width; done += t->panel, panel += r->steps * t->step_bytes)
        pack_panel(t, r->tile, r->last_panel, column + done, panel);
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

// The steps that do not fill a square are left to the usual microkernels.
static void multiply_by_matrices(const Run *r, Heights heights, int64_t vectors, char *sums) {
    const Tiled *t = r->t;
    int64_t rows = heights.height * heights.count + heights.taller;
    int64_t steps = r->steps - r->steps % MATRIX_SIDE;
    Run part = *r;
    part.own[TILE_ROW_OFFSETS].pointer = (void *)t->row_offsets;
    part.own[TILE_SUMS].pointer = sums;
    part.own[TILE_DEPTH].scalar.i64 = steps;
    if (steps)
        cpu_call(t->matrix_kernels[vectors], part.own, 0, divide_up(rows, MATRIX_ROWS));
    part.own[TILE_ROW_FACTOR].pointer =
        (char *)r->own[TILE_ROW_FACTOR].pointer + steps * WORD_BYTES;
    part.own[TILE_PANELS].pointer = (char *)r->own[TILE_PANELS].pointer + steps * t->step_bytes;
    part.own[TILE_DEPTH].scalar.i64 = r->steps - steps;
    part.own[TILE_ADDS].scalar.i64 += steps;
    if (steps < r->steps)
        multiply_strip(&part, heights, vectors, sums);
}

static void multiply_in_pieces(Run *r, Heights heights, int64_t vectors, char *sums) {
    const Tiled *t = r->t;
    if (!split_panel(r->own[TILE_PANELS].pointer, t->panel, vectors, r->points,
                     r->scratch + t->split_panel_at)) {
        multiply_strip(r, heights, vectors, sums);
        return;
    }
    r->own[TILE_ROW_OFFSETS].pointer = (void *)t->row_offsets;
    r->own[TILE_SUMS].pointer = sums;
    Run part = *r;
    part.own[TILE_ROW_FACTOR].pointer = r->scratch + t->split_rows_at;
    part.own[TILE_PANELS].pointer = r->scratch + t->split_panel_at;
    part.own[TILE_DEPTH].scalar.i64 = divide_up(r->points, SLAB);
    int64_t rows = heights.height * heights.count + heights.taller;
    cpu_call(t->matrix_kernels[vectors], part.own, 0, divide_up(rows, MATRIX_ROWS));
    const int64_t *left = (const int64_t *)(r->scratch + t->left_at);
    for (int64_t i = 0; i < r->rows_left; i++) {
        part = *r;
        part.own[TILE_ADDS].scalar.i64 = true;
        cpu_call(t->microkernels[1][vectors], part.own, left[i], left[i] + 1);
    }
}

static void begin_frozen_parts(Run *r) {
    const Tiled *t = r->t;
    for (int part = 0; part < PARTS; part++) {
        r->frozen[part] = t->parts[part].t ? frozen_start(&t->parts[part], r->tile) : NULL;
        r->own[TILE_PANEL_STRIDES + part].scalar.i64 = t->parts[part].panel_bytes;
    }
    IntArray group = tiling_group(&t->tiling);
    r->own[TILE_GROUP].scalar.i64 =
        steps_within(group, dot_depth(t->tiling.dot), r->tile->box.length);
}

static void begin_run(Run *r, const Tiled *t, Tile *tile) {
    r->t = t;
    r->tile = tile;
    r->scratch = tile->locals;
    r->last_panel = (LastPanel *)(r->scratch + t->last_panel_at);
    if (tile->is_fresh)
        *r->last_panel = (LastPanel){0};
    r->points = tile_points(tile, t->tiling.depth);
    r->steps = steps_within(t->tiling.depth, dot_depth(t->tiling.dot), tile->box.length);
    memset((void *)r->frozen, 0, sizeof r->frozen);
    if (t->tiling.is_frozen)
        begin_frozen_parts(r);
    r->own[TILE_ROW_FACTOR].pointer = t->tiling.packs_rows
                                          ? r->scratch + t->rows_at
                                          : box_address(&t->rows, tile->arguments, &tile->box);
    r->sums = t->tiling.direct_store == NONE
                  ? r->scratch + t->sums_at
                  : box_address(&t->results, tile->arguments, &tile->box);
    r->own[TILE_DEPTH_OFFSETS].pointer = (void *)t->depth_offsets;
    r->own[TILE_DEPTH].scalar.i64 = r->steps;
    r->own[TILE_SUM_STRIDE].scalar.i64 = t->sum_stride;
    r->own[TILE_ADDS].scalar.i64 = tile->inner_done;
    r->outliers = r->rows_left = 0;
}

Status tiled_clear_rows(Tile *tile, const void *state) {
    const Tiled *t = state;
    memset(tile->locals + t->rows_at, 0,
           (size_t)(tile_points(tile, t->tiling.rows) * t->row_bytes));
    return TENON_OK;
}

static void multiply_outliers(Run *r, int64_t vectors, char *sums) {
    void *rows = r->own[TILE_ROW_FACTOR].pointer;
    r->own[TILE_ROW_FACTOR].pointer = r->scratch + r->t->outliers_at;
    r->own[TILE_SUMS].pointer = sums;
    cpu_call(r->t->sparse_kernels[vectors], r->own, 0, r->outliers);
    r->own[TILE_ROW_FACTOR].pointer = rows;
}

static void multiply_block(Run *r, int64_t rows) {
    const Tiled *t = r->t;
    int64_t calls = divide_up(rows, TILE_ROWS);
    Heights heights = {rows / calls, calls, rows % calls};
    int64_t first = r->tile->box.start[t->tiling.column_axis];
    int64_t columns = r->tile->box.length[t->tiling.column_axis];
    int64_t strip = (int64_t)t->tiling.tile_vectors * t->tiling.lanes;
    for (int64_t done = 0; done < columns; done += strip) {
        int64_t width = min_int(strip, columns - done);
        if (t->tiling.is_frozen)
            use_frozen_panels(r, first + done);
        else if (t->tiling.is_in_place)
            use_columns_in_place(r, done);
        else
            use_live_panels(r, first + done, width);
        int64_t vectors =
            width == strip ? t->tiling.tile_vectors : divide_up(width, t->tiling.lanes);
        char *sums = r->sums + done * t->element_bytes;
        if (t->tiling.split_dot)
            multiply_in_pieces(r, heights, vectors, sums);
        else if (t->tiling.matrix_dot)
            multiply_by_matrices(r, heights, vectors, sums);
        else
            multiply_strip(r, heights, vectors, sums);
        if (r->outliers)
            multiply_outliers(r, vectors, sums);
    }
}

// ---- Rows with an offset ----
//
// Moving every byte of the rows by some number moves each column's sums by one amount, which is the
// sum of an extra row that holds only that number.

static void set_extra_row(const Run *r, int64_t rows, int byte) {
    memset(r->scratch + r->t->rows_at + rows * r->t->row_bytes, byte, (size_t)r->t->row_bytes);
}

static bool is_last_chunk(const Run *r) {
    return r->tile->inner_done + r->points == r->tile->inner_points;
}

// A row of sums is whole vectors long, and a vector has at least this many lanes.
typedef uint32_t Integers __attribute__((vector_size(16), may_alias));
typedef float Floats __attribute__((vector_size(16), may_alias));

static void use_extra_row(const Run *r, int64_t rows, bool adds) {
    int64_t width = r->t->sum_stride * WORD_BYTES / (int64_t)sizeof(Integers);
    Integers *sums = (Integers *)(r->scratch + r->t->sums_at);
    Integers *extra = sums + rows * width;
    for (int64_t i = 0; i < (adds ? width : 0); i++)
        extra[i] = -extra[i];
    for (; sums < extra; sums += width) {
        if (r->t->dtype == TENON_FLOAT32)
            for (int64_t i = 0; i < width; i++)
                ((Floats *)sums)[i] -= ((Floats *)extra)[i];
        else
            for (int64_t i = 0; i < width; i++)
                sums[i] -= extra[i];
    }
}

// If the rows have too many outliers, they are packed again and multiplied in two passes, each with
// one byte of every pair cleared. That cannot saturate, and needs no offset.
static void multiply_with_outliers(Run *r, int64_t rows) {
    const Tiled *t = r->t;
    PackedRows packed = {(uint8_t *)r->scratch + t->rows_at, rows, t->row_bytes,
                         r->steps * WORD_BYTES, t->sum_stride};
    int *offset = (int *)(r->scratch + t->offset_at);
    if (!r->tile->inner_done)
        *offset = outliers_offset(packed);
    int64_t count = outliers_take(packed, *offset, (Outlier *)(r->scratch + t->outliers_at));
    r->outliers = max_int(count, 0);
    set_extra_row(r, rows, count < 0 ? 0 : *offset);
    for (int pass = 0; pass < (count < 0 ? 2 : 1); pass++) {
        if (count < 0) {
            tile_run_slice(r->tile, &t->pack_rows, (char *)packed.bytes);
            outliers_clear_half(packed, pass);
        }
        multiply_block(r, rows + (*offset != 0));
        r->own[TILE_ADDS].scalar.i64 = true;
    }
    if (*offset && is_last_chunk(r))
        use_extra_row(r, rows, true);
}

Status tiled_multiply(Tile *tile, const void *state) {
    const Tiled *t = state;
    Run r;
    begin_run(&r, t, tile);
    int64_t rows = tile_points(tile, t->tiling.rows);
    if (tiling_has_outliers(&t->tiling)) {
        multiply_with_outliers(&r, rows);
        return TENON_OK;
    }
    if (t->tiling.split_dot) {
        FloatRows floats = {r.own[TILE_ROW_FACTOR].pointer, t->row_offsets, t->depth_offsets, rows,
                            r.points};
        r.rows_left =
            split_rows(floats, r.scratch + t->split_rows_at, (int64_t *)(r.scratch + t->left_at));
    }
    if (t->tiling.flips_rows)
        set_extra_row(&r, rows, 128);
    multiply_block(&r, rows + t->tiling.flips_rows);
    if (t->tiling.flips_rows && is_last_chunk(&r))
        use_extra_row(&r, rows, false);
    return TENON_OK;
}
