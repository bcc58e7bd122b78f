// Makes the nest of a tiled contraction, and all that its steps need, so that running it decides
// nothing.
//
// Each shape of a widened kernel gets its own blocks and tables of offsets, which cost little. Its
// routines are asked for in a way that does not depend on them, so all the shapes share those.
#include "target/cpu/product/tiled.h"

#include "os/pages.h"
#include "target/cpu/product/outliers.h"
#include "target/cpu/product/probe.h"
#include "target/cpu/product/split.h"

#include <math.h>

typedef struct Preparer {
    Arena *arena;
    const Kernel *k;
    Scheduling *scheduling;
    Nest *nest;
    Tiled *t;
    const Tiling *tiling;
    AxisSet varying; // where another shape may have another block
    int64_t row_strides[MAX_AXES];
} Preparer;

static void append_axes(Arena *arena, IntArray *list, IntArray more) {
    EACH (const int, axis, more)
        PUSH(arena, *list, *axis);
}

static AxisSet set_of(IntArray axes) {
    AxisSet set = 0;
    EACH (const int, axis, axes)
        set |= AXIS_BIT(*axis);
    return set;
}

static bool has_pinned_extents(const Kernel *k, AxisSet axes) {
    EACH_AXIS (axis, axes)
        if (!kernel_is_pinned(k, k->extents[axis]))
            return false;
    return true;
}

// The axes along which another shape of a widened kernel may have another block. Chunks depend on
// the depth alone, and columns that fit in one strip are always one block.
static AxisSet find_varying(const Kernel *k, const Tiling *tiling) {
    AxisSet depth = set_of(tiling->depth);
    AxisSet column = AXIS_BIT(tiling->column_axis);
    bool is_one_strip =
        has_pinned_extents(k, column) &&
        kernel_extent(k, tiling->column_axis) <= (int64_t)tiling->tile_vectors * tiling->lanes;
    return set_of(tiling->rows) | (has_pinned_extents(k, depth) ? 0 : depth) |
           (is_one_strip ? 0 : column);
}

// Lays a block's points along `axes` out one after another. The innermost have `stride`, and
// `varies` says whether that may differ for another shape.
static void lay_out(SliceRequest *slicing, IntArray axes, int64_t stride, bool varies,
                    int64_t *strides) {
    slicing->strides = strides;
    for (int i = axes.count - 1; i >= 0; i--) {
        int axis = axes.items[i];
        strides[axis] = stride;
        slicing->varying_strides |= varies ? AXIS_BIT(axis) : 0;
        stride *= slicing->block[axis];
        varies |= (slicing->varying_blocks & AXIS_BIT(axis)) != 0;
    }
}

// One offset for every `points` along the innermost axis.
static const int64_t *list_offsets(const Preparer *p, IntArray axes, int points) {
    int64_t *offsets = NEW(p->scheduling->kept, int64_t, block_points(p->tiling, axes));
    int64_t count = 1;
    for (int i = axes.count - 1; i >= 0; i--, points = 1) {
        int axis = axes.items[i];
        int64_t side = p->tiling->block[axis] / points;
        for (int64_t at = count; at < count * side; at++)
            offsets[at] = offsets[at - count] + p->row_strides[axis] * points;
        count *= side;
    }
    return offsets;
}

// Of a block. Matrices work on rows past its last too, whose sums nothing reads.
static int64_t rows_with_memory(const Tiling *tiling) {
    int64_t rows = block_points(tiling, tiling->rows) + tiling_extra_rows(tiling);
    return tiling->matrix_dot || tiling->split_dot ? round_up(rows, MATRIX_ROWS) : rows;
}

// ---- Slices ----

static SliceRequest slicing_for(const Preparer *p, Ref given, Ref wanted) {
    return (SliceRequest){.outer = kernel_axes(p->k),
                          .block = p->tiling->block,
                          .varying_blocks = p->varying,
                          .given = given,
                          .wanted = wanted};
}

static NestStep slice_step(Preparer *p, const Kernel *whole, const SliceRequest *slicing,
                           const char *role, size_t locals_at) {
    Slice slice = kernel_slice(p->arena, p->scheduling->kept, whole, slicing);
    const char *name = arena_print(p->arena, "%s_%s", p->scheduling->name, role);
    return (NestStep){slice, cpu_routine(p->scheduling, name, slice.kernel, (Bytes){0}),
                      .locals_at = locals_at};
}

// The rows as the instruction wants them, in a copy of the kernel that can compute that.
static Ref rows_for_dot(const Preparer *p, Kernel *k) {
    DType dtype = p->tiling->dot->rows;
    Ref value = narrow_value_of(k, p->tiling->row_factor);
    if (!p->tiling->flips_rows)
        return kernel_cast(k, dtype, value);
    Ref top_bit = kernel_int(k, kernel_dtype(k, value), 128);
    return kernel_bitcast(k, dtype, kernel_binary(k, OP_XOR, value, top_bit));
}

// Each pass along the innermost axis is padded to whole steps, as in a panel.
static void prepare_rows_for_dot(Preparer *p) {
    const Tiling *tiling = p->tiling;
    Arena *kept = p->scheduling->kept;
    Kernel *k = kernel_copy(p->arena, p->k);
    SliceRequest slicing = slicing_for(p, NONE, rows_for_dot(p, k));
    append_axes(p->arena, &slicing.axes, tiling->rows);
    append_axes(p->arena, &slicing.axes, tiling->depth);
    IntArray others = slicing.axes;
    int innermost = others.items[--others.count];
    int points = dot_depth(tiling->dot);
    lay_out(&slicing, others, round_up(tiling->block[innermost], points),
            p->varying & AXIS_BIT(innermost), p->row_strides);
    p->row_strides[innermost] = 1;
    if (kernel_extent(k, innermost) % points || k->ragged & AXIS_BIT(innermost))
        PUSH(kept, p->nest->steps[EACH_CHUNK], (NestStep){.run = tiled_clear_rows, .state = p->t});
    p->t->pack_rows = slice_step(p, k, &slicing, "rows", p->t->rows_at);
    PUSH(kept, p->nest->steps[EACH_CHUNK], p->t->pack_rows);

    int64_t rows = rows_with_memory(tiling);
    int64_t *offsets = NEW(kept, int64_t, rows);
    for (int64_t row = 0; row < rows; row++)
        offsets[row] = row * p->t->row_bytes / dtype_size(tiling->dot->rows);
    p->t->row_offsets = offsets;
}

static void prepare_rows(Preparer *p) {
    const Tiling *tiling = p->tiling;
    if (tiling->packs_rows) {
        SliceRequest slicing = slicing_for(p, NONE, tiling->row_factor);
        append_axes(p->arena, &slicing.axes, tiling->rows);
        append_axes(p->arena, &slicing.axes, tiling->depth);
        lay_out(&slicing, slicing.axes, 1, false, p->row_strides);
        NestStep step = slice_step(p, p->k, &slicing, "rows", p->t->rows_at);
        PUSH(p->scheduling->kept, p->nest->steps[EACH_CHUNK], step);
    } else {
        Ref load = load_of(p->k, tiling->row_factor);
        p->t->rows =
            box_supply(p->scheduling->kept, p->k, kernel_access(p->k, load), kernel_axes(p->k));
        EACH_AXIS (axis, kernel_axes(p->k))
            p->row_strides[axis] = kernel_stride(p->k, load, axis);
    }
    p->t->row_offsets = list_offsets(p, tiling->rows, 1);
    p->t->depth_offsets = list_offsets(p, tiling->depth, dot_depth(tiling->dot));
}

// Its box is one chunk of one panel.
static void prepare_columns(Preparer *p) {
    Tiling panel = *p->tiling;
    int64_t strides[MAX_AXES] = {0};
    SliceRequest slicing = slicing_for(p, NONE, panel.column_factor);
    panel.block[panel.column_axis] = p->t->panel;
    slicing.block = panel.block;
    slicing.varying_blocks &= ~AXIS_BIT(panel.column_axis);
    append_axes(p->arena, &slicing.axes, panel.depth);
    PUSH(p->arena, slicing.axes, panel.column_axis);
    lay_out(&slicing, slicing.axes, 1, false, strides);
    p->t->pack_panel = slice_step(p, p->k, &slicing, "panel", p->t->panels_at);
}

// Zero points and scales have one step for each group.
static void prepare_part(Preparer *p, int number) {
    const Tiling *tiling = &p->t->tiling;
    Ref load = tiling->loads[number];
    Panels panels = {kernel_dtype(p->k, load),
                     number == CODES ? tiling->nibbles : NIBBLES_NONE,
                     (int)p->t->panel,
                     tiling->lanes,
                     number == CODES ? dot_depth(tiling->dot) : 1,
                     tiling->depth,
                     .column_axis = tiling->column_axis};
    panels.depth.count -= number == CODES ? 0 : tiling->group_axes;
    int64_t extents[MAX_AXES];
    EACH_AXIS (axis, kernel_axes(p->k)) {
        panels.strides[axis] = kernel_stride(p->k, load, axis) * dtype_size(panels.dtype);
        extents[axis] = kernel_extent(p->k, axis);
    }
    p->t->parts[number] = (Part){
        p->t, panels,
        box_supply(p->scheduling->kept, p->k, kernel_access(p->k, load), kernel_axes(p->k)),
        steps_within(panels.depth, panels.step_points, extents) * panels_step_bytes(&panels)};
}

static void describe_columns(Preparer *p) {
    const Kernel *k = p->k;
    IntArray depth = p->tiling->depth;
    Ref load = p->tiling->loads[CODES];
    if (load == NONE)
        return;
    int size = dtype_size(kernel_dtype(k, load));
    p->t->columns = box_supply(p->scheduling->kept, k, kernel_access(k, load), k->outer);
    p->t->column_bytes = kernel_stride(k, load, p->tiling->column_axis) * size;
    p->t->point_bytes = kernel_stride(k, load, depth.items[depth.count - 1]) * size;
    p->t->can_fetch_columns = true;
    for (int i = 1; i < depth.count; i++)
        p->t->can_fetch_columns &=
            kernel_stride(k, load, depth.items[i - 1]) ==
            kernel_stride(k, load, depth.items[i]) * kernel_extent(k, depth.items[i]);
}

static void prepare_epilogue(Preparer *p) {
    int column_axis = p->tiling->column_axis;
    int64_t strides[MAX_AXES] = {0};
    SliceRequest slicing = slicing_for(p, p->tiling->sum, NONE);
    EACH_AXIS (axis, p->k->outer)
        PUSH(p->arena, slicing.axes, axis);
    lay_out(&slicing, p->tiling->rows, p->t->sum_stride, p->varying & AXIS_BIT(column_axis),
            strides);
    strides[column_axis] = 1;
    NestStep step = slice_step(p, p->k, &slicing, "epilogue", p->t->sums_at);
    PUSH(p->scheduling->kept, p->nest->steps[AFTER_CHUNKS], step);
}

static void prepare_direct_store(Preparer *p) {
    IntArray rows = p->tiling->rows;
    Ref store = p->tiling->direct_store;
    p->t->results = box_supply(p->scheduling->kept, p->k, kernel_access(p->k, store), p->k->outer);
    p->t->sum_stride = rows.count ? kernel_stride(p->k, store, rows.items[rows.count - 1]) : 0;
}

// ---- Microkernels ----

// Whether a block may have this length along an axis.
static bool may_have_length(const Preparer *p, int axis, int64_t length) {
    int64_t block = p->tiling->block[axis];
    return p->k->ragged & AXIS_BIT(axis) || length == block ||
           length == kernel_extent(p->k, axis) % block;
}

// Which heights of microkernel are needed. A block's rows are shared evenly, so each length of
// block needs two at most. A widened kernel gets them all, unless its tile is a wide one for few
// rows, which no shape with more rows would use.
static void find_heights(const Preparer *p, bool *has_height) {
    const Tiling *tiling = p->tiling;
    int64_t most = block_points(tiling, tiling->rows);
    int first = 0;
    while (first < tiling->rows.count && tiling->block[tiling->rows.items[first]] == 1)
        first++;
    int axis = first < tiling->rows.count ? tiling->rows.items[first] : NONE;
    int64_t side = axis == NONE ? 1 : tiling->block[axis];
    for (int64_t length = 1; length <= side; length++) {
        for (int extra = tiling->flips_rows; extra <= tiling_extra_rows(tiling); extra++) {
            int64_t rows = most / side * length + extra;
            int64_t tiles = divide_up(rows, TILE_ROWS);
            if (axis == NONE || may_have_length(p, axis, length))
                has_height[rows / tiles] = has_height[divide_up(rows, tiles)] = true;
        }
    }
    for (int height = 1; height <= TILE_ROWS; height++)
        has_height[height] |= p->k->is_widened && !tiling_is_wide(tiling);
    has_height[1] |= tiling->split_dot != NULL; // for the rows that are left
}

static void find_widths(const Preparer *p, bool *has_width) {
    const Tiling *tiling = p->tiling;
    for (int64_t length = 1; length <= tiling->block[tiling->column_axis]; length++) {
        int64_t vectors = divide_up(length, tiling->lanes);
        if (may_have_length(p, tiling->column_axis, length))
            has_width[min_int(vectors, tiling->tile_vectors)] =
                has_width[vectors % tiling->tile_vectors] = true;
    }
    for (int width = 1; width <= tiling->tile_vectors; width++)
        has_width[width] |=
            p->k->is_widened && !has_pinned_extents(p->k, AXIS_BIT(tiling->column_axis));
}

// Whether a chunk's steps are consecutive elements of the row factor, in every shape that will
// share the code.
static bool has_dense_depth(const Preparer *p) {
    IntArray depth = p->tiling->depth;
    if (p->tiling->packs_rows)
        return true;
    const Access *rows = kernel_access(p->k, load_of(p->k, p->tiling->row_factor));
    EACH (const int, axis, depth)
        if (p->k->is_widened && (!kernel_is_pinned(p->k, rows->strides[*axis]) ||
                                 (depth.count > 1 && p->varying & AXIS_BIT(*axis))))
            return false;
    int points = dot_depth(p->tiling->dot);
    for (int64_t step = 0; step < block_points(p->tiling, depth) / points; step++)
        if (p->t->depth_offsets[step] != step * points)
            return false;
    return true;
}

static int short_group(const Preparer *p) {
    const Tiling *tiling = p->tiling;
    IntArray axes = tiling_group(tiling);
    bool has_groups = p->t->parts[ZEROS].t || p->t->parts[SCALES].t;
    if (!tiling->dot || !has_groups || !has_pinned_extents(p->k, set_of(axes)))
        return 0;
    int64_t extents[MAX_AXES];
    EACH (const int, axis, axes)
        extents[*axis] = kernel_extent(p->k, *axis);
    int64_t steps = steps_within(axes, dot_depth(tiling->dot), extents);
    return steps <= SHORT_GROUP ? (int)steps : 0;
}

static const Code *microkernel(const Preparer *p, TileShape shape) {
    const char *kind = shape.dot == NONE ? dtype_name(shape.dtypes[CODES]) : DOTS[shape.dot].name;
    const char *name =
        arena_print(p->arena, "tile_%s_%dx%d", kind, shape.rows, shape.vectors * shape.lanes);
    Bytes choices = {arena_copy(p->arena, &shape, sizeof shape), sizeof shape};
    return cpu_routine(p->scheduling, name, NULL, choices);
}

static void prepare_widths(const Preparer *p, TileShape shape, const bool *has_width,
                           const Code **codes) {
    for (shape.vectors = 1; shape.vectors <= MAX_TILE_VECTORS; shape.vectors++)
        if (has_width[shape.vectors])
            codes[shape.vectors] = microkernel(p, shape);
}

static void prepare_microkernels(Preparer *p) {
    const Tiling *tiling = p->tiling;
    Tiled *t = p->t;
    bool has_height[TILE_ROWS + 1] = {0};
    bool has_width[MAX_TILE_VECTORS + 1] = {0};
    find_heights(p, has_height);
    find_widths(p, has_width);
    TileShape plain = {t->dtype,
                       tiling->lanes,
                       .panel_vectors = tiling->panel_vectors,
                       .run = tiling->run,
                       .is_dense = has_dense_depth(p),
                       .dot = tiling->dot ? (int)(tiling->dot - DOTS) : NONE,
                       .dtypes = {t->dtype, NONE, NONE},
                       .streams = tiling->is_frozen && tiling_is_wide(tiling)};
    TileShape shape = plain;
    shape.nibbles = tiling->nibbles;
    shape.group = short_group(p);
    for (int part = 0; part < PARTS; part++)
        if (t->parts[part].t)
            shape.dtypes[part] = t->parts[part].panels.dtype;
    shape.is_in_place = tiling->is_in_place;
    if (tiling->is_in_place)
        shape.dtypes[CODES] = kernel_dtype(p->k, tiling->loads[CODES]);
    if (tiling->decodes_first) {
        shape.vectors = shape.panel_vectors;
        t->decoder = microkernel(p, shape);
        shape = plain;
    }
    for (shape.rows = 1; shape.rows <= TILE_ROWS; shape.rows++)
        if (has_height[shape.rows])
            prepare_widths(p, shape, has_width, t->microkernels[shape.rows]);
    shape.rows = 0;
    shape.is_sparse = tiling_has_outliers(tiling);
    if (shape.is_sparse)
        prepare_widths(p, shape, has_width, t->sparse_kernels);
    if (!tiling->matrix_dot && !tiling->split_dot)
        return;
    shape.is_split = tiling->split_dot != NULL;
    shape.rows = MATRIX_ROWS;
    shape.dot = (int)((shape.is_split ? tiling->split_dot : tiling->matrix_dot) - DOTS);
    prepare_widths(p, shape, has_width, t->matrix_kernels);
}

// ---- The whole ----

static Tiled *create(Arena *kept, const Kernel *k, const Tiling *tiling, Nest *nest) {
    DType dtype = kernel_dtype(k, tiling->sum);
    Tiled *t = NEW(kept, Tiled, 1);
    *t = (Tiled){kernel_create_like(kept, k),
                 nest,
                 *tiling,
                 dtype,
                 dtype_size(dtype),
                 .panel = (int64_t)tiling->panel_vectors * tiling->lanes,
                 .step_bytes = tiling_step_bytes(k, tiling),
                 .sum_stride = round_up(tiling->block[tiling->column_axis], tiling->lanes)};
    t->tiling.batches = t->tiling.rows = t->tiling.depth = (IntArray){0};
    append_axes(kept, &t->tiling.batches, tiling->batches);
    append_axes(kept, &t->tiling.rows, tiling->rows);
    append_axes(kept, &t->tiling.depth, tiling->depth);

    int64_t rows = rows_with_memory(tiling);
    int64_t steps = steps_within(tiling->depth, dot_depth(tiling->dot), tiling->block);
    int64_t live_panels =
        tiling->is_frozen || tiling->is_in_place ? 0 : tiling->tile_vectors / tiling->panel_vectors;
    int64_t step_bytes =
        tiling->decodes_first ? t->panel * t->element_bytes : live_panels * t->step_bytes;
    t->row_bytes = steps * t->element_bytes;
    t->last_panel_at = nest_add_local(nest, sizeof(LastPanel));
    t->sums_at = nest_add_local(
        nest, tiling->direct_store == NONE ? rows * t->sum_stride * t->element_bytes : 0);
    t->panels_at = nest_add_local(nest, steps * step_bytes);
    t->rows_at = nest_add_local(nest, tiling->packs_rows ? rows * t->row_bytes : 0);
    if (tiling_has_outliers(tiling)) {
        t->offset_at = nest_add_local(nest, sizeof(int));
        t->outliers_at =
            nest_add_local(nest, outliers_room(rows, t->row_bytes) * (int64_t)sizeof(Outlier));
    }
    if (tiling->split_dot) {
        t->split_rows_at = nest_add_local(nest, split_bytes(rows, steps));
        t->split_panel_at = nest_add_local(nest, split_bytes(t->panel, steps));
        t->left_at = nest_add_local(nest, rows * (int64_t)sizeof(int64_t));
    }
    return t;
}

// Threads are worth waking for a product that waits on memory, however little it computes.
static double streaming_cycles(const Kernel *k, const Tiling *tiling) {
    if (!tiling->is_frozen || !tiling_is_wide(tiling))
        return 0;
    double weights = (double)kernel_points(k, kernel_axes(k) & ~set_of(tiling->rows));
    return weights * dtype_size(kernel_dtype(k, tiling->loads[CODES])) / STREAMED_BYTES_A_CYCLE;
}

Code *tiled_schedule(Scheduling *scheduling, const Kernel *k, const Tiling *tiling) {
    Arena *kept = scheduling->kept;
    Nest *nest = nest_like(kept, k, tiling->block, TENSOR_ALIGNMENT);
    Tiled *t = create(kept, k, tiling, nest);
    append_axes(kept, &nest->outer, tiling->batches);
    append_axes(kept, &nest->outer, tiling->rows);
    PUSH(kept, nest->outer, tiling->column_axis);
    nest->inner = t->tiling.depth;
    nest->cycles = fmax(tiling->cycles, streaming_cycles(k, tiling));

    Preparer p = {scheduling->arena,
                  k,
                  scheduling,
                  nest,
                  t,
                  tiling,
                  .varying = k->is_widened ? find_varying(k, tiling) : 0};
    (tiling->dot && tiling->packs_rows ? prepare_rows_for_dot : prepare_rows)(&p);
    const Dot *dots[] = {tiling->dot, tiling->matrix_dot, tiling->split_dot};
    for (int i = 0; i < COUNT_OF(dots); i++)
        if (dots[i] && !dots[i]->is_paired)
            probe_dot(scheduling, dots[i]);
    for (int part = 0; part < PARTS; part++)
        if ((tiling->is_frozen || tiling->dot) && tiling->loads[part] != NONE)
            prepare_part(&p, part);
    prepare_microkernels(&p);
    if (!t->parts[CODES].t && !tiling->is_in_place)
        prepare_columns(&p);
    describe_columns(&p);
    PUSH(kept, nest->steps[EACH_CHUNK], (NestStep){.run = tiled_multiply, .state = t});
    (tiling->direct_store == NONE ? prepare_epilogue : prepare_direct_store)(&p);

    Code *code = nest_code(kept, nest);
    for (int part = 0; part < PARTS; part++)
        if (tiling->is_frozen && t->parts[part].t)
            PUSH(kept, code->packers, tiled_packer(kept, &t->parts[part]));
    return code;
}
