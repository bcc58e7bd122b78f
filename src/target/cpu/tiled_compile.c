// Prepares all that a tiled contraction needs, so that running it decides nothing.
#include "target/cpu/tiled.h"

#include "base/layout.h"
#include "base/pages.h"
#include "target/cpu/microkernel.h"

static void append_axes(Arena *arena, IntArray *list, IntArray more) {
    EACH (const int, axis, more)
        PUSH(arena, *list, *axis);
}

// Lays a block's points along `axes` out one after another, `stride` apart.
static void lay_out(const Tiling *tiling, IntArray axes, int64_t stride, int64_t *strides) {
    for (int i = axes.count - 1; i >= 0; i--) {
        strides[axes.items[i]] = stride;
        stride *= tiling->block[axes.items[i]];
    }
}

static const int64_t *list_offsets(Arena *arena, const Tiling *tiling, IntArray axes,
                                   const int64_t *strides) {
    int64_t *offsets = NEW(arena, int64_t, block_points(tiling, axes));
    int64_t count = 1;
    for (int i = axes.count - 1; i >= 0; i--) {
        int axis = axes.items[i];
        for (int64_t at = count; at < count * tiling->block[axis]; at++)
            offsets[at] = offsets[at - count] + strides[axis];
        count *= tiling->block[axis];
    }
    return offsets;
}

// ---- Slices ----

static CompiledSlice compile_slice(Tiled *t, SliceRequest slicing, const CpuRequest *request,
                                   const char *role) {
    slicing.outer = kernel_axes(t->k);
    Slice slice = kernel_slice(request->kept, t->k, &slicing);
    size_t argument_bytes = (size_t)slice.supplies.count * sizeof(Argument);
    t->scratch_bytes = argument_bytes > t->scratch_bytes ? argument_bytes : t->scratch_bytes;
    const char *name = arena_print(request->kept, "%s_%s", request->name, role);
    return (CompiledSlice){slice, request->compile_part(request->context, slice.kernel, name)};
}

static void prepare_rows(Arena *arena, Tiled *t, const CpuRequest *request) {
    const Tiling *tiling = &t->tiling;
    int64_t strides[MAX_AXES] = {0};
    if (tiling->packs_rows) {
        SliceRequest slicing = {.block = tiling->block,
                                .given = NONE,
                                .wanted = tiling->row_factor,
                                .strides = strides};
        append_axes(arena, &slicing.axes, tiling->rows);
        append_axes(arena, &slicing.axes, tiling->depth);
        lay_out(tiling, slicing.axes, 1, strides);
        t->pack_rows = compile_slice(t, slicing, request, "rows");
    }
    for (int axis = 0; !tiling->packs_rows && axis < t->k->axis_count; axis++)
        strides[axis] = kernel_stride(t->k, tiling->row_factor, axis);
    t->row_offsets = list_offsets(request->kept, tiling, tiling->rows, strides);
    t->depth_offsets = list_offsets(request->kept, tiling, tiling->depth, strides);
}

// Its box is one chunk of one panel.
static void prepare_columns(Arena *arena, Tiled *t, const CpuRequest *request) {
    Tiling panel = t->tiling;
    int64_t strides[MAX_AXES] = {0};
    SliceRequest slicing = {
        .block = panel.block, .given = NONE, .wanted = panel.column_factor, .strides = strides};
    panel.block[panel.column_axis] = t->panel;
    append_axes(arena, &slicing.axes, panel.depth);
    PUSH(arena, slicing.axes, panel.column_axis);
    lay_out(&panel, slicing.axes, 1, strides);
    t->pack_columns = compile_slice(t, slicing, request, "panel");
}

static void find_unpacked(Tiled *t) {
    const Kernel *k = t->k;
    IntArray depth = t->tiling.depth;
    Ref load = load_of(k, t->tiling.column_factor);
    for (int i = 1; load != NONE && i < depth.count; i++)
        if (kernel_stride(k, load, depth.items[i - 1]) !=
            kernel_stride(k, load, depth.items[i]) * kernel_extent(k, depth.items[i]))
            return;
    if (load == NONE)
        return;
    t->unpacked = kernel_access(k, load);
    t->column_bytes =
        kernel_stride(k, load, t->tiling.column_axis) * dtype_size(kernel_dtype(k, load));
    t->step_bytes =
        kernel_stride(k, load, depth.items[depth.count - 1]) * dtype_size(kernel_dtype(k, load));
}

static void prepare_epilogue(Arena *arena, Tiled *t, const CpuRequest *request) {
    const Tiling *tiling = &t->tiling;
    int64_t strides[MAX_AXES] = {0};
    SliceRequest slicing = {
        .block = tiling->block, .given = tiling->sum, .wanted = NONE, .strides = strides};
    EACH_AXIS (axis, t->k->outer)
        PUSH(arena, slicing.axes, axis);
    lay_out(tiling, tiling->rows, t->sum_stride, strides);
    strides[tiling->column_axis] = 1;
    t->epilogue = compile_slice(t, slicing, request, "epilogue");
}

// ---- Microkernels ----

// Whether a block may have this length along an axis.
static bool may_have_length(const Tiled *t, int axis, int64_t length) {
    int64_t block = t->tiling.block[axis];
    return !t->k->slots.items[t->k->extents[axis]].pinned || length == block ||
           length == kernel_extent(t->k, axis) % block;
}

// Rows are shared evenly between tiles, which leaves two heights at most.
static void find_heights(const Tiled *t, bool *has_height) {
    const Tiling *tiling = &t->tiling;
    int64_t most = block_points(tiling, tiling->rows);
    int first = 0;
    while (first < tiling->rows.count && tiling->block[tiling->rows.items[first]] == 1)
        first++;
    int axis = first < tiling->rows.count ? tiling->rows.items[first] : NONE;
    int64_t side = axis == NONE ? 1 : tiling->block[axis];
    for (int64_t length = 1; length <= side; length++) {
        int64_t rows = most / side * length;
        int64_t tiles = divide_up(rows, TILE_ROWS);
        if (axis == NONE || may_have_length(t, axis, length))
            has_height[rows / tiles] = has_height[divide_up(rows, tiles)] = true;
    }
}

static void find_widths(const Tiled *t, bool *has_width) {
    const Tiling *tiling = &t->tiling;
    for (int64_t length = 1; length <= tiling->block[tiling->column_axis]; length++) {
        int64_t vectors = divide_up(length, tiling->lanes);
        if (may_have_length(t, tiling->column_axis, length))
            has_width[min_int(vectors, tiling->tile_vectors)] =
                has_width[vectors % tiling->tile_vectors] = true;
    }
}

static void prepare_microkernels(Arena *arena, Tiled *t, const Machine *machine) {
    bool has_height[TILE_ROWS + 1] = {0};
    bool has_width[MAX_TILE_VECTORS + 1] = {0};
    find_heights(t, has_height);
    find_widths(t, has_width);
    TileShape shape = {kernel_dtype(t->k, t->tiling.sum), t->tiling.lanes,
                       .panel_vectors = t->tiling.panel_vectors, .run = t->tiling.run,
                       .is_dense = true};
    for (int64_t step = 0; step < block_points(&t->tiling, t->tiling.depth); step++)
        shape.is_dense &= t->depth_offsets[step] == step;
    for (shape.rows = 1; shape.rows <= TILE_ROWS; shape.rows++)
        for (shape.vectors = 1; shape.vectors <= MAX_TILE_VECTORS; shape.vectors++)
            if (has_height[shape.rows] && has_width[shape.vectors])
                t->microkernels[shape.rows][shape.vectors] = microkernel_for(arena, shape, machine);
}

// ---- The whole ----

static size_t reserve(Tiled *t, int64_t elements) {
    size_t start = (size_t)round_up((int64_t)t->scratch_bytes, TENSOR_ALIGNMENT);
    t->scratch_bytes = start + (size_t)(elements * t->element_bytes);
    return start;
}

const Tiled *tiled_compile(Arena *arena, const Kernel *k, const Tiling *tiling,
                           const CpuRequest *request) {
    Tiled *t = NEW(request->kept, Tiled, 1);
    *t = (Tiled){k, *tiling, dtype_size(kernel_dtype(k, tiling->sum)),
                 .panel = (int64_t)tiling->panel_vectors * tiling->lanes,
                 .sum_stride = round_up(tiling->block[tiling->column_axis], tiling->lanes)};
    append_axes(request->kept, &t->task_axes, tiling->batches);
    append_axes(request->kept, &t->task_axes, tiling->rows);
    PUSH(request->kept, t->task_axes, tiling->column_axis);
    prepare_rows(arena, t, request);
    prepare_microkernels(arena, t, request->machine);
    prepare_columns(arena, t, request);
    find_unpacked(t);
    prepare_epilogue(arena, t, request);

    int64_t rows = block_points(tiling, tiling->rows);
    int64_t chunk = block_points(tiling, tiling->depth);
    t->sums_at = reserve(t, rows * t->sum_stride);
    t->panels_at = reserve(t, chunk * tiling->tile_vectors * tiling->lanes);
    t->rows_at = reserve(t, tiling->packs_rows ? rows * chunk : 0);
    return t;
}

size_t tiled_packed_bytes(const Tiled *t) {
    int64_t elements = round_up(kernel_extent(t->k, t->tiling.column_axis), t->panel);
    EACH (const int, axis, t->tiling.batches)
        elements *= kernel_extent(t->k, *axis);
    return (size_t)(elements * kernel_points(t->k, kernel_inner_axes(t->k)) * t->element_bytes);
}

void tiled_describe_packing(const Tiled *t, Text *bytes) {
    const Kernel *k = t->k;
    Ref load = load_of(k, t->tiling.column_factor);
    int64_t head[] = {t->panel, kernel_dtype(k, t->tiling.sum), t->tiling.batches.count};
    text_append(bytes, head, sizeof head);
    IntArray axes = {0};
    append_axes(bytes->arena, &axes, t->tiling.batches);
    PUSH(bytes->arena, axes, t->tiling.column_axis);
    append_axes(bytes->arena, &axes, t->tiling.depth);
    EACH (const int, axis, axes) {
        int64_t dimension[] = {kernel_extent(k, *axis), kernel_stride(k, load, *axis)};
        text_append(bytes, dimension, sizeof dimension);
    }
}
