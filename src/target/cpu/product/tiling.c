// Tries each factor as the columns, along each axis that it has to itself, and estimates the
// cycles.
#include "target/cpu/product/tiling.h"

#include "base/datum/layout.h"

#include <math.h>

Ref load_of(const Kernel *k, Ref factor) {
    const Instr *instr = kernel_instr(k, factor);
    if (instr->kind == INSTR_APPLY && instr->op == OP_CAST)
        return load_of(k, instr->operands[0]);
    bool is_plain = instr->kind == INSTR_LOAD && instr->operands[SHIFT] == NONE &&
                    instr->operands[GUARD] == NONE;
    return is_plain ? factor : NONE;
}

static int64_t points_of(const Kernel *k, IntArray axes) {
    int64_t points = 1;
    EACH (const int, axis, axes)
        points *= kernel_extent(k, *axis);
    return points;
}

int64_t block_points(const Tiling *tiling, IntArray axes) {
    int64_t points = 1;
    EACH (const int, axis, axes)
        points *= tiling->block[*axis];
    return points;
}

// ---- Axes ----

// A stride that is passed counts as the largest, so that every shape gets the same order.
static int64_t known_stride(const Kernel *k, Ref load, int axis) {
    return kernel_is_pinned(k, kernel_access(k, load)->strides[axis]) ? kernel_stride(k, load, axis)
                                                                      : INT64_MAX;
}

// The row factor is read through a table, so any order of the depth suits it. The depth therefore
// follows the column factor's memory, which makes packing that fast.
static void sort_by_stride(const Kernel *k, Ref load, IntArray axes) {
    for (int i = 1; i < axes.count; i++) {
        int axis = axes.items[i];
        int place = i;
        while (place &&
               known_stride(k, load, axes.items[place - 1]) < known_stride(k, load, axis)) {
            axes.items[place] = axes.items[place - 1];
            place--;
        }
        axes.items[place] = axis;
    }
}

static void sort_axes(Arena *arena, const Kernel *k, Tiling *t) {
    for (int axis = 0; axis < k->axis_count; axis++) {
        IntArray *list = &t->depth;
        if (k->outer & AXIS_BIT(axis))
            list = kernel_varies(k, t->column_factor, axis) ? &t->batches : &t->rows;
        if (axis != t->column_axis)
            PUSH(arena, *list, axis);
        t->block[axis] = 1;
    }
    Ref load = load_of(k, t->column_factor);
    t->packs_rows = load_of(k, t->row_factor) != t->row_factor;
    // Frozen panels have one layout, which a depth that differs between launches would not keep to.
    bool packs_once =
        load != NONE && kernel_access(k, load)->is_frozen && !(k->ragged & kernel_inner_axes(k));
    t->frozen_buffer = packs_once ? kernel_access(k, load)->buffer : NONE;
    if (load != NONE && t->frozen_buffer == NONE)
        sort_by_stride(k, load, t->depth);
}

// ---- Blocks ----

// Inner axes are taken whole, then one in part, so a block's points follow each other.
static void choose_sides(const Kernel *k, Tiling *t, IntArray axes, int64_t most, int64_t unit) {
    for (int i = axes.count - 1; i >= 0; i--) {
        int axis = axes.items[i];
        t->block[axis] =
            even_side(kernel_extent(k, axis), max_int(most, 1), i == axes.count - 1 ? unit : 1);
        bool is_whole = t->block[axis] == kernel_extent(k, axis) && !(k->ragged & AXIS_BIT(axis));
        most = is_whole ? most / t->block[axis] : 1;
    }
}

static int64_t count_blocks(const Kernel *k, const Tiling *t, IntArray axes) {
    int64_t count = 1;
    EACH (const int, axis, axes)
        count *= divide_up(kernel_extent(k, *axis), t->block[*axis]);
    return count;
}

static void choose_blocks(const Kernel *k, Tiling *t) {
    int size = dtype_size(kernel_dtype(k, t->sum));
    int64_t columns = kernel_extent(k, t->column_axis);
    int64_t depth = points_of(k, t->depth);
    int64_t strip = (int64_t)t->tile_vectors * t->lanes;
    int64_t panel_row = (int64_t)t->panel_vectors * t->lanes * size;
    choose_sides(k, t, t->depth,
                 min_int(LONGEST_CHUNK, max_int(PANEL_BYTES / panel_row, LONGEST_CHUNK / 3)), 1);

    int64_t rows = t->frozen_buffer == NONE ? PACKED_ROWS : STREAMED_ROWS;
    if (t->frozen_buffer != NONE && columns * depth * size <= RESIDENT_BYTES)
        rows = max_int(FEWEST_ROWS, SMALL_BLOCK_BYTES / (columns * size));
    choose_sides(k, t, t->rows, rows, TILE_ROWS);
    rows = block_points(t, t->rows);

    int64_t others = points_of(k, t->batches) * count_blocks(k, t, t->rows);
    int64_t for_threads = columns / divide_up(ENOUGH_TASKS, others);
    int64_t worth_a_task =
        (int64_t)LEAST_BLOCK_CYCLES * 2 * t->lanes / (max_int(rows, TILE_ROWS) * depth);
    int64_t most = min_int(LARGE_BLOCK_BYTES / (rows * size),
                           max_int(max_int(for_threads, worth_a_task), 4 * strip));
    t->block[t->column_axis] = even_side(columns, max_int(most, strip), strip);
}

// ---- Cycles ----

static bool is_contiguous_along(const Kernel *k, Ref load, AxisSet axes) {
    EACH_AXIS (axis, axes)
        if (load != NONE && kernel_stride(k, load, axis) == 1)
            return true;
    return false;
}

// For one element, to bring a factor into scratch memory that is contiguous along `axis`: by a
// copy, by a transpose, or lane by lane.
static double packing_cycles(const Kernel *k, const Tiling *t, Ref factor, int axis) {
    Ref load = load_of(k, factor);
    if (is_contiguous_along(k, load, AXIS_BIT(axis)))
        return 2.0 / t->lanes;
    return is_contiguous_along(k, load, kernel_axes(k)) ? 0.5 : 2;
}

static double epilogue_cycles(const Kernel *k, const Tiling *t) {
    double cycles = 0;
    for (Ref ref = t->sum; ref < k->instrs.count; ref++)
        if (kernel_instr(k, ref)->kind == INSTR_STORE)
            cycles += kernel_stride(k, ref, t->column_axis) == 1 ? 2.0 / t->lanes : 0.75;
    return cycles;
}

static double estimate_cycles(const Kernel *k, const Tiling *t) {
    double batches = (double)points_of(k, t->batches);
    double rows = (double)points_of(k, t->rows);
    double depth = (double)points_of(k, t->depth);
    int64_t columns = kernel_extent(k, t->column_axis);
    double row_blocks = (double)count_blocks(k, t, t->rows);
    double column_blocks = (double)divide_up(columns, t->block[t->column_axis]);
    double vectors = (double)divide_up(columns, t->lanes);
    double tiles = ceil(rows / TILE_ROWS) * ceil(vectors / t->tile_vectors);

    double cycles = fmax(rows * vectors, tiles * SUMS_IN_FLIGHT) * depth / 2;
    cycles += tiles * (double)count_blocks(k, t, t->depth) * TILE_CYCLES;
    cycles +=
        row_blocks * column_blocks * BLOCK_CYCLES + rows * (double)columns * epilogue_cycles(k, t);
    if (t->frozen_buffer == NONE)
        cycles += row_blocks * (double)columns * depth *
                  packing_cycles(k, t, t->column_factor, t->column_axis);
    if (!t->packs_rows && !is_contiguous_along(k, t->row_factor, kernel_inner_axes(k)))
        cycles += tiles * depth * LINE_CYCLES;
    if (t->packs_rows)
        cycles += column_blocks * rows * depth *
                  packing_cycles(k, t, t->row_factor, t->depth.items[t->depth.count - 1]);
    return batches * cycles;
}

// The sums take all the registers but those for one step's factors.
static void choose_tile(const Kernel *k, const Machine *machine, Tiling *t) {
    t->lanes = machine->vector_bytes / dtype_size(kernel_dtype(k, t->sum));
    t->panel_vectors = (machine->vector_registers - 2) / (TILE_ROWS + 1);
    int64_t panels = min_int(max_int(TILE_ROWS / points_of(k, t->rows), 1), MOST_PANELS);
    int longest_run = kernel_instr(k, t->sum)->index;
    t->run = panels > 1 ? (int)min_int(longest_run, FEW_ROWS_RUN) : longest_run;
    t->tile_vectors = t->panel_vectors * (int)panels;
}

Tiling adapt_tiling(Arena *arena, const Kernel *k, const Tiling *like) {
    Tiling t = *like;
    t.batches = t.rows = t.depth = (IntArray){0};
    sort_axes(arena, k, &t);
    choose_blocks(k, &t);
    t.cycles = estimate_cycles(k, &t);
    return t;
}

bool tilings_are_alike(const Tiling *a, const Tiling *b) {
    return a->column_factor == b->column_factor && a->column_axis == b->column_axis &&
           a->tile_vectors == b->tile_vectors;
}

bool choose_tiling(Arena *arena, const Kernel *k, const Machine *machine, Tiling *tiling) {
    Ref sum = kernel_contraction(k);
    const Ref *factors = kernel_instr(k, sum)->operands;
    tiling->cycles = INFINITY;
    for (int i = 0; i < 2; i++) {
        AxisSet own =
            k->outer & kernel_instr(k, factors[i])->axes & ~kernel_instr(k, factors[1 - i])->axes;
        EACH_AXIS (axis, own) {
            Tiling t = {sum, factors[1 - i], factors[i], .column_axis = axis};
            sort_axes(arena, k, &t);
            choose_tile(k, machine, &t);
            t = adapt_tiling(arena, k, &t);
            if (t.cycles <= tiling->cycles)
                *tiling = t;
        }
    }
    return tiling->cycles < INFINITY;
}
