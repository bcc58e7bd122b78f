// Tries each factor as the columns, along each axis that it has to itself, with each instruction
// that could multiply them, and estimates the cycles.
#include "target/cpu/product/tiling.h"

#include "base/datum/layout.h"
#include "target/cpu/product/split.h"

#include <math.h>
#include <stdlib.h>

// A factor is only ever converted to a dtype that holds all its values.
Ref narrow_value_of(const Kernel *k, Ref factor) {
    const Instr *instr = kernel_instr(k, factor);
    bool is_cast = instr->kind == INSTR_APPLY && instr->op == OP_CAST;
    return is_cast ? narrow_value_of(k, instr->operands[0]) : factor;
}

Ref load_of(const Kernel *k, Ref factor) {
    Ref value = narrow_value_of(k, factor);
    const Instr *instr = kernel_instr(k, value);
    bool is_plain = instr->kind == INSTR_LOAD && instr->operands[SHIFT] == NONE &&
                    instr->operands[GUARD] == NONE;
    return is_plain ? value : NONE;
}

int64_t tiling_step_bytes(const Kernel *k, const Tiling *t) {
    int size = dtype_size(
        kernel_dtype(k, t->is_frozen || t->dot || t->is_in_place ? t->loads[CODES] : t->sum));
    return (int64_t)t->panel_vectors * t->lanes * dot_depth(t->dot) * size / (t->nibbles ? 2 : 1);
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

// ---- Factors ----

// If `*factor` is `op` of something and a load, this gives the load, and leaves the rest.
static Ref take_part(const Kernel *k, Ref *factor, Op op) {
    const Instr *instr = kernel_instr(k, *factor);
    Ref load =
        instr->kind == INSTR_APPLY && instr->op == op ? load_of(k, instr->operands[1]) : NONE;
    if (load != NONE)
        *factor = instr->operands[0];
    return load;
}

static bool has_parts(const Tiling *t) {
    return t->loads[ZEROS] != NONE || t->loads[SCALES] != NONE;
}

static int count_group_axes(const Kernel *k, const Tiling *t) {
    int count = 0;
    for (; count < t->depth.count; count++) {
        int axis = t->depth.items[t->depth.count - 1 - count];
        if (kernel_varies(k, t->loads[ZEROS], axis) || kernel_varies(k, t->loads[SCALES], axis))
            break;
    }
    return count;
}

static bool can_widen(const Kernel *k, const Machine *machine, Ref load) {
    return machine->converts_float16 || kernel_dtype(k, load) != TENON_FLOAT16;
}

// Frozen panels have one layout, which a depth that differs between launches would not keep to.
static bool can_pack_once(const Kernel *k, const Machine *machine, const Tiling *t) {
    bool can = t->loads[CODES] != NONE && t->group_axes && !(k->ragged & kernel_inner_axes(k));
    for (int part = 0; part < PARTS; part++)
        if (t->loads[part] != NONE)
            can &= kernel_access(k, t->loads[part])->is_frozen &&
                   can_widen(k, machine, t->loads[part]);
    return can;
}

// Matches the column factor against (codes - zero) * scale.
static void find_parts(const Kernel *k, const Machine *machine, Tiling *t) {
    Ref factor = t->column_factor;
    t->loads[SCALES] = take_part(k, &factor, OP_MUL);
    t->loads[ZEROS] = take_part(k, &factor, OP_SUB);
    t->loads[CODES] = load_of(k, factor);
    t->group_axes = count_group_axes(k, t);
    t->is_frozen = can_pack_once(k, machine, t);
    Fit fit = t->is_frozen ? kernel_access(k, t->loads[CODES])->fit : FITS_DTYPE;
    t->nibbles = fit_nibbles(fit);
    t->has_small_codes = fit != FITS_DTYPE;
}

// The largest magnitude of a code less its zero point.
static int largest_column(const Kernel *k, const Tiling *t) {
    enum { SPAN = 15, ANY = INT16_MAX };
    int lowest = nibbles_lowest(t->nibbles);
    if (!t->nibbles)
        return ANY;
    if (t->loads[ZEROS] == NONE)
        return (int)max_int(-lowest, lowest + SPAN);
    Nibbles zeros = fit_nibbles(kernel_access(k, t->loads[ZEROS])->fit);
    return zeros ? SPAN + abs(lowest - nibbles_lowest(zeros)) : ANY;
}

// Looking for outliers is a pass over the rows, and an offset one over the sums. The padding of a
// step would count among the outliers too.
static bool repays_outliers(const Kernel *k, const Tiling *t) {
    return kernel_extent(k, t->column_axis) >= OUTLIERS_SIDE &&
           points_of(k, t->depth) >= OUTLIERS_SIDE &&
           kernel_extent(k, t->depth.items[t->depth.count - 1]) % dot_depth(t->dot) == 0;
}

// A dot instruction broadcasts a few points of a row, which must lie side by side.
static bool lies_in_whole_steps(const Kernel *k, const Tiling *t, Ref load) {
    int axis = t->depth.items[t->depth.count - 1];
    return kernel_dtype(k, load) == t->dot->rows &&
           kernel_access(k, load)->strides[axis] == SLOT_ONE && !(k->ragged & AXIS_BIT(axis)) &&
           kernel_is_pinned(k, k->extents[axis]) && kernel_extent(k, axis) % dot_depth(t->dot) == 0;
}

// Pairs save too little to repay packing either factor for them.
static bool suits_pairs(const Kernel *k, const Machine *machine, const Tiling *t) {
    return t->is_frozen && kernel_is_pinned(k, k->extents[t->column_axis]) &&
           kernel_extent(k, t->column_axis) * WORD_BYTES <= machine->vector_bytes &&
           load_of(k, t->row_factor) == t->row_factor && lies_in_whole_steps(k, t, t->row_factor);
}

// Whether the instruction gives the exact products of the two factors. It may set `flips_rows`.
static bool can_use_dot(const Kernel *k, Tiling *t) {
    const Dot *dot = t->dot;
    DType sums = kernel_dtype(k, t->sum);
    if (t->loads[CODES] == NONE || (has_parts(t) && !t->is_frozen) ||
        dtype_size(sums) != WORD_BYTES)
        return false;
    DType rows = kernel_dtype(k, narrow_value_of(k, t->row_factor));
    DType columns = kernel_dtype(k, t->loads[CODES]);
    if (dtype_is_float(dot->sums))
        return rows == dot->rows && columns == dot->columns && !has_parts(t);
    bool has_zeros = t->loads[ZEROS] != NONE;
    if (!dtype_is_byte(rows) || !dtype_is_byte(columns) ||
        (has_zeros && !dtype_is_byte(kernel_dtype(k, t->loads[ZEROS]))))
        return false;
    if (dot->rows == TENON_INT16)
        return true;
    if (dot->has_outliers)
        return t->is_frozen && sums == TENON_INT32 && !has_parts(t) && !t->nibbles &&
               rows == dot->rows && columns == dot->columns &&
               (t->has_small_codes || repays_outliers(k, t));
    t->flips_rows = rows != dot->rows;
    if (t->flips_rows && has_zeros) // the padding of a step would not count as nothing
        return false;
    return largest_column(k, t) <= INT8_MAX ||
           (dot->sums != TENON_INT16 && columns == dot->columns && !has_zeros);
}

// ---- Axes ----

// A stride that is passed counts as the largest, so that every shape gets the same order.
static int64_t known_stride(const Kernel *k, Ref load, int axis) {
    return kernel_is_pinned(k, kernel_access(k, load)->strides[axis]) ? kernel_stride(k, load, axis)
                                                                      : INT64_MAX;
}

// The row factor is read through a table, so any order of the depth suits it. The depth therefore
// follows the column factor's memory, which makes packing that fast. That is not so for a dot
// instruction: it takes neighbouring points of a row, and a short innermost axis would be padded.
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

static bool follows_columns(const Tiling *t) {
    return t->loads[CODES] != NONE && !t->is_frozen && !t->dot;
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
    if (follows_columns(t))
        sort_by_stride(k, t->loads[CODES], t->depth);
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

static int64_t longest_chunk(const Kernel *k, const Tiling *t) {
    if (t->is_frozen && tiling_is_wide(t))
        return STREAMED_CHUNK;
    if (t->dot)
        return (int64_t)DOT_CHUNK * dot_depth(t->dot);
    int64_t decoded = (int64_t)t->panel_vectors * t->lanes * dtype_size(kernel_dtype(k, t->sum));
    int64_t step_bytes = t->decodes_first ? decoded : tiling_step_bytes(k, t);
    return min_int(LONGEST_CHUNK, max_int(PANEL_BYTES / step_bytes, LONGEST_CHUNK / 3));
}

// A chunk is one run. Threads get their tasks from the rows, if there are enough.
static void choose_split_blocks(const Kernel *k, Tiling *t) {
    int64_t strip = (int64_t)t->tile_vectors * t->lanes;
    int64_t columns = kernel_extent(k, t->column_axis);
    int axis = t->depth.items[t->depth.count - 1];
    choose_sides(k, t, t->depth, t->run, kernel_extent(k, axis) % SLAB ? MATRIX_SIDE : SLAB);
    choose_sides(k, t, t->rows, SPLIT_BLOCK, MATRIX_ROWS);
    int64_t others = points_of(k, t->batches) * count_blocks(k, t, t->rows);
    int64_t most = max_int(columns / divide_up(ENOUGH_TASKS / 2, others), FEWEST_SPLIT);
    t->block[t->column_axis] = even_side(columns, min_int(most, SPLIT_BLOCK), strip);
}

static void choose_blocks(const Kernel *k, Tiling *t) {
    int size = dtype_size(kernel_dtype(k, t->sum));
    int64_t columns = kernel_extent(k, t->column_axis);
    int64_t depth = divide_up(points_of(k, t->depth), dot_depth(t->dot));
    int64_t strip = (int64_t)t->tile_vectors * t->lanes;
    choose_sides(k, t, t->depth, longest_chunk(k, t),
                 (int64_t)dot_depth(t->dot) * (t->matrix_dot ? MATRIX_SIDE : 1));

    bool is_ready = t->is_frozen && !t->decodes_first;
    int64_t rows = is_ready ? STREAMED_ROWS : PACKED_ROWS;
    if (is_ready && t->packs_rows)
        rows = tiling_has_outliers(t) ? SEARCHED_ROWS : REPACKED_ROWS;
    int64_t panels = divide_up(columns, (int64_t)t->panel_vectors * t->lanes);
    if (is_ready &&
        panels * depth * tiling_step_bytes(k, t) <= t->cache_bytes * RESIDENT_EIGHTHS / 8)
        rows = max_int(FEWEST_ROWS, SMALL_BLOCK_BYTES / (columns * size));
    int64_t unit = t->matrix_dot ? MATRIX_ROWS : TILE_ROWS;
    choose_sides(k, t, t->rows, max_int(rows, unit), unit);
    rows = block_points(t, t->rows);

    int64_t others = points_of(k, t->batches) * count_blocks(k, t, t->rows);
    int64_t for_threads = columns / divide_up(ENOUGH_TASKS, others);
    int64_t worth_a_task =
        (int64_t)LEAST_BLOCK_CYCLES * 2 * t->lanes / (max_int(rows, TILE_ROWS) * depth);
    int64_t most = min_int(LARGE_BLOCK_BYTES / (rows * size),
                           max_int(max_int(for_threads, worth_a_task), 4 * strip));
    if (tiling_has_outliers(t))
        most = max_int(most, SEARCHED_COLUMNS);
    if (t->is_frozen && tiling_is_wide(t)) // a strip is much more work than its estimate says
        most = min_int(most, max_int(for_threads, 2 * strip));
    t->block[t->column_axis] = even_side(columns, max_int(most, strip), strip);
}

// ---- Cycles ----

static bool is_contiguous_along(const Kernel *k, Ref load, AxisSet axes) {
    EACH_AXIS (axis, axes)
        if (load != NONE && kernel_stride(k, load, axis) == 1)
            return true;
    return false;
}

// For one element, to bring a load into scratch memory that is contiguous along `axis`: by a
// copy, by a transpose, or lane by lane.
static double packing_cycles(const Kernel *k, const Tiling *t, Ref load, int axis) {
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
    double rows = (double)(points_of(k, t->rows) + t->flips_rows);
    double depth = (double)points_of(k, t->depth);
    int64_t columns = kernel_extent(k, t->column_axis);
    double row_blocks = (double)count_blocks(k, t, t->rows);
    double column_blocks = (double)divide_up(columns, t->block[t->column_axis]);
    double vectors = (double)divide_up(columns, t->lanes);
    double tiles = ceil(rows / TILE_ROWS) * ceil(vectors / t->tile_vectors);

    double cycles = fmax(rows * vectors, tiles * SUMS_IN_FLIGHT) * depth / 2;
    const Dot *dot = t->matrix_dot ? t->matrix_dot : t->dot;
    cycles /= dot ? dot->speed : 1;
    if (t->split_dot)
        cycles = cycles * SPLIT_PRODUCTS / t->split_dot->speed;
    cycles += tiles * (double)count_blocks(k, t, t->depth) * TILE_CYCLES;
    cycles +=
        row_blocks * column_blocks * BLOCK_CYCLES + rows * (double)columns * epilogue_cycles(k, t);
    if (!t->is_frozen && !t->is_in_place)
        cycles +=
            row_blocks * (double)columns * depth *
            (t->dot ? PLAIN_PACKING_CYCLES : packing_cycles(k, t, t->loads[CODES], t->column_axis));
    if (!t->packs_rows && !is_contiguous_along(k, load_of(k, t->row_factor), kernel_inner_axes(k)))
        cycles += tiles * depth * LINE_CYCLES;
    if (t->packs_rows)
        cycles +=
            column_blocks * rows * depth *
            packing_cycles(k, t, load_of(k, t->row_factor), t->depth.items[t->depth.count - 1]);
    return batches * cycles;
}

// ---- The tile ----

// Sums of integers are exact, so their runs need only keep them from overflowing. A lane of int16
// gains two products in each step.
static int choose_run(const Kernel *k, const Tiling *t) {
    if (t->dot && t->dot->sums == TENON_INT16)
        return INT16_MAX / (2 * UINT8_MAX * largest_column(k, t));
    if (t->dot && t->dot->sums == TENON_INT32)
        return STREAMED_CHUNK;
    int run = kernel_instr(k, t->sum)->index;
    if (tiling_is_wide(t))
        run = (int)min_int(run, FEW_ROWS_RUN);
    return run / dot_depth(t->dot);
}

// NULL unless the panels hold just what such an instruction takes.
static const Dot *find_matrix_dot(const Machine *machine, const Tiling *t) {
    for (const Dot *dot = DOTS; dot < DOTS + DOT_COUNT; dot++)
        if (dot->is_matrix && machine_has_dot(machine, dot) && t->dot && !t->nibbles &&
            !has_parts(t) && dot->rows == t->dot->rows && dot->columns == t->dot->columns)
            return dot;
    return NULL;
}

// Packing what is read only once is a waste, if its vectors are whole and their columns lie side by
// side.
static bool can_read_in_place(const Kernel *k, const Machine *machine, const Tiling *t) {
    Ref load = t->loads[CODES];
    int extent = k->extents[t->column_axis];
    return tiling_is_wide(t) && !t->is_frozen && !t->dot && load != NONE && !has_parts(t) &&
           t->depth.count == 1 && kernel_access(k, load)->strides[t->column_axis] == SLOT_ONE &&
           kernel_is_pinned(k, extent) && kernel_extent(k, t->column_axis) % t->lanes == 0 &&
           can_widen(k, machine, load);
}

// Matrices want evenly spaced rows, and outliers are taken out of a copy.
static bool must_pack_rows(const Kernel *k, const Tiling *t) {
    Ref load = load_of(k, t->row_factor);
    if (!t->dot || load == NONE)
        return load != t->row_factor;
    return t->matrix_dot || (t->dot->has_outliers && !t->has_small_codes) ||
           !lies_in_whole_steps(k, t, load);
}

// Whether the rows lie in runs of half a slab, in the order that the depth will have once it is
// sorted.
static bool has_half_slabs(const Kernel *k, const Tiling *t) {
    int axis = t->depth.items[t->depth.count - 1];
    Ref load = t->loads[CODES];
    EACH (const int, other, t->depth)
        if (follows_columns(t) && known_stride(k, load, *other) < known_stride(k, load, axis))
            return false;
    return kernel_is_pinned(k, k->extents[axis]) && kernel_extent(k, axis) % MATRIX_SIDE == 0 &&
           (t->packs_rows || kernel_access(k, t->row_factor)->strides[axis] == SLOT_ONE);
}

// NULL unless the product is a large one, and its panels are of float32.
static const Dot *find_split_dot(const Kernel *k, const Machine *machine, const Tiling *t) {
    bool is_narrow =
        t->is_frozen && (has_parts(t) || kernel_dtype(k, t->loads[CODES]) != TENON_FLOAT32);
    int64_t least = min_int(min_int(points_of(k, t->rows), points_of(k, t->depth)),
                            min_int(kernel_extent(k, t->column_axis), t->run));
    bool suits = kernel_dtype(k, t->sum) == TENON_FLOAT32 && !t->dot && !is_narrow &&
                 least >= FEWEST_SPLIT && has_half_slabs(k, t);
    for (const Dot *dot = DOTS; dot < DOTS + DOT_COUNT; dot++)
        if (suits && dot->is_matrix && dot->rows == TENON_BFLOAT16 && machine_has_dot(machine, dot))
            return dot;
    return NULL;
}

// The sums take all the registers but those for one step's factors.
static void choose_tile(const Kernel *k, const Machine *machine, Tiling *t) {
    t->lanes = machine->vector_bytes / dtype_size(kernel_dtype(k, t->sum));
    t->panel_vectors = (machine->vector_registers - 2) / (TILE_ROWS + 1);
    // A panel that was mostly padding would spread its steps over a few sets of the cache.
    int64_t vectors = divide_up(kernel_extent(k, t->column_axis), t->lanes);
    if ((!t->dot || t->dot->is_paired) && !t->nibbles &&
        kernel_is_pinned(k, k->extents[t->column_axis]) && 2 * vectors <= t->panel_vectors)
        t->panel_vectors = (int)vectors;
    int64_t rows = points_of(k, t->rows) + t->flips_rows;
    t->tile_vectors = t->panel_vectors * (int)min_int(max_int(TILE_ROWS / rows, 1), MOST_PANELS);
    t->run = choose_run(k, t);
    t->is_in_place = can_read_in_place(k, machine, t);
    t->matrix_dot = rows > TILE_ROWS ? find_matrix_dot(machine, t) : NULL;
    t->decodes_first = t->is_frozen && !t->dot && rows >= DECODED_ROWS &&
                       (has_parts(t) || dtype_size(kernel_dtype(k, t->loads[CODES])) == 1) &&
                       kernel_dtype(k, t->sum) == TENON_FLOAT32;
    t->packs_rows = must_pack_rows(k, t);
    t->split_dot = find_split_dot(k, machine, t);
}

// ---- Storing sums with no epilogue ----

// The kernel's only store, if that is of the sums as they are.
static Ref store_of_sums(const Kernel *k, const Tiling *t) {
    Ref found = NONE;
    for (Ref ref = t->sum; ref < k->instrs.count; ref++) {
        const Instr *instr = kernel_instr(k, ref);
        if (instr->kind != INSTR_STORE)
            continue;
        if (found != NONE || instr->operands[VALUE] != t->sum || instr->operands[SHIFT] != NONE ||
            instr->op != OP_COPY)
            return NONE;
        found = ref;
    }
    for (Ref ref = 0; ref < t->sum; ref++)
        if (kernel_instr(k, ref)->kind == INSTR_STORE)
            return NONE;
    return found;
}

// Whether a block's rows are evenly spaced in what is stored, for every shape of the kernel. Each
// chunk goes over them again, so they must not compete for a few sets of the cache.
static bool suits_rows_of_sums(const Kernel *k, const Tiling *t, Ref store) {
    if (!t->rows.count)
        return true;
    int innermost = t->rows.items[t->rows.count - 1];
    for (int i = 1; i < t->rows.count; i++) {
        int axis = t->rows.items[i];
        int64_t span = kernel_stride(k, store, axis) * kernel_extent(k, axis);
        if (k->is_widened || (t->block[t->rows.items[i - 1]] > 1 &&
                              kernel_stride(k, store, t->rows.items[i - 1]) != span))
            return false;
    }
    int64_t bytes = kernel_stride(k, store, innermost) * dtype_size(kernel_dtype(k, store));
    if (kernel_is_pinned(k, kernel_access(k, store)->strides[innermost]) && bytes % ALIASED_BYTES)
        return true;
    return !k->is_widened && (count_blocks(k, t, t->depth) == 1 ||
                              block_points(t, t->rows) * bytes <= t->cache_bytes);
}

// A microkernel stores whole vectors, of just the block's own rows.
static Ref find_direct_store(const Kernel *k, const Tiling *t) {
    Ref store = store_of_sums(k, t);
    int axis = t->column_axis;
    if (store == NONE || t->matrix_dot || t->split_dot || tiling_extra_rows(t) ||
        kernel_access(k, store)->strides[axis] != SLOT_ONE)
        return NONE;
    bool is_whole = kernel_is_pinned(k, k->extents[axis]) && kernel_extent(k, axis) % t->lanes == 0;
    bool can = (is_whole || kernel_access(k, store)->is_padded) && suits_rows_of_sums(k, t, store);
    return can ? store : NONE;
}

// ---- The search ----

Tiling adapt_tiling(Arena *arena, const Kernel *k, const Tiling *like) {
    Tiling t = *like;
    t.batches = t.rows = t.depth = (IntArray){0};
    sort_axes(arena, k, &t);
    (t.split_dot ? choose_split_blocks : choose_blocks)(k, &t);
    t.direct_store = find_direct_store(k, &t);
    t.cycles = estimate_cycles(k, &t);
    return t;
}

bool tilings_are_alike(const Tiling *a, const Tiling *b) {
    return a->column_factor == b->column_factor && a->column_axis == b->column_axis &&
           a->tile_vectors == b->tile_vectors && a->dot == b->dot &&
           a->matrix_dot == b->matrix_dot && a->split_dot == b->split_dot &&
           a->decodes_first == b->decodes_first;
}

// The layout of frozen panels follows from the instruction. So that all shapes share them, it is
// the fastest that the factors allow, however few the rows are.
static double dot_merit(const Tiling *t) {
    return t->dot ? t->dot->speed - t->flips_rows / 2.0 : 1;
}

static Tiling with_fastest_dot(const Kernel *k, const Machine *machine, Tiling plain) {
    Tiling best = plain;
    for (int i = 0; i < DOT_COUNT; i++) {
        Tiling t = plain;
        t.dot = &DOTS[i];
        if (!t.dot->is_matrix && machine_has_dot(machine, t.dot) && can_use_dot(k, &t) &&
            (!t.dot->is_paired || suits_pairs(k, machine, &t)) && dot_merit(&t) > dot_merit(&best))
            best = t;
    }
    return best;
}

static void consider(Arena *arena, const Kernel *k, const Machine *machine, Tiling t,
                     Tiling *best) {
    choose_tile(k, machine, &t);
    t = adapt_tiling(arena, k, &t);
    if (t.cycles <= best->cycles)
        *best = t;
}

bool choose_tiling(Arena *arena, const Kernel *k, const Machine *machine, int64_t cache_bytes,
                   Tiling *tiling) {
    Ref sum = kernel_contraction(k);
    const Ref *factors = kernel_instr(k, sum)->operands;
    tiling->cycles = INFINITY;
    for (int i = 0; i < 2; i++) {
        AxisSet own =
            k->outer & kernel_instr(k, factors[i])->axes & ~kernel_instr(k, factors[1 - i])->axes;
        EACH_AXIS (axis, own) {
            Tiling plain = {sum,
                            factors[1 - i],
                            factors[i],
                            {NONE, NONE, NONE},
                            .column_axis = axis,
                            .cache_bytes = cache_bytes};
            sort_axes(arena, k, &plain);
            find_parts(k, machine, &plain);
            Tiling fastest = with_fastest_dot(k, machine, plain);
            consider(arena, k, machine, fastest, tiling);
            if (fastest.dot && !plain.is_frozen)
                consider(arena, k, machine, plain, tiling);
        }
    }
    return tiling->cycles < INFINITY;
}
