// Chooses the axis for vectors by estimating the cycles that each would take, then the order of the
// other loops, and then the blocks that make a task.
#include "target/cpu/schedule/schedule.h"

#include "base/datum/layout.h"
#include "kernel/split.h"
#include "os/pages.h"

#include <math.h>
#include <stdlib.h>

bool is_transposable(const Kernel *k, Ref load, int lane_axis, int across) {
    const Instr *instr = kernel_instr(k, load);
    if (instr->kind != INSTR_LOAD || across == NONE || instr->axes & ~k->outer ||
        instr->operands[SHIFT] != NONE || instr->operands[GUARD] != NONE)
        return false;
    // A stride of 2 is that of a complex tensor's parts.
    int64_t stride = kernel_stride(k, load, across);
    return (stride == 1 || stride == 2) &&
           kernel_is_pinned(k, kernel_access(k, load)->strides[across]) &&
           kernel_stride(k, load, lane_axis) > MAX_SHUFFLED_STRIDE &&
           kernel_extent(k, across) >= TRANSPOSED_SIDE / 2;
}

static double access_cost(const Kernel *k, Ref ref, int lane_axis, int lanes) {
    const Instr *instr = kernel_instr(k, ref);
    int64_t stride = kernel_stride(k, ref, lane_axis);
    if (kernel_varies(k, instr->operands[SHIFT], lane_axis))
        return LANE_BY_LANE * lanes;
    if (stride == 1)
        return 1;
    if (instr->kind == INSTR_STORE && llabs(stride) * dtype_size(instr->dtype) >= TENSOR_ALIGNMENT)
        return FAR_STORE * lanes;
    bool shuffles = stride == -1 || (stride > 1 && stride <= MAX_SHUFFLED_STRIDE);
    return shuffles && instr->kind == INSTR_LOAD ? 2 * fabs((double)stride) : LANE_BY_LANE * lanes;
}

double vector_cost(const Kernel *k, Ref ref, int lane_axis, int lanes) {
    const Instr *instr = kernel_instr(k, ref);
    switch (instr->kind) {
    case INSTR_CONSTANT:
    case INSTR_SCALAR:
    case INSTR_SLOT: return 0;
    case INSTR_AXIS:
    case INSTR_REDUCE: return 1;
    case INSTR_APPLY: return op_cost(instr->op);
    case INSTR_CALL: return instr->operands[WHEN] == NONE ? op_cost(instr->op) : RARE_CALL;
    case INSTR_LOAD:
    case INSTR_STORE: break;
    }
    return lane_axis == NONE ? 1 : access_cost(k, ref, lane_axis, lanes);
}

// More copies hide the latency of arithmetic. They do nothing for accesses that go lane by lane,
// which are also the slowest to compile.
int choose_copies(const Kernel *k, IntArray refs, int lane_axis, int lanes) {
    int copies = k->is_jammed ? 1 : MAX_UNROLL;
    EACH (const Ref, ref, refs)
        if (instr_is_access(kernel_instr(k, *ref)) &&
            access_cost(k, *ref, lane_axis, lanes) >= LANE_BY_LANE * lanes)
            return 1;
    while (copies > 1 && copies * refs.count > UNROLLED_SIZE)
        copies /= 2;
    return copies;
}

// The widest element that varies along these axes sets the lanes. An int64 that is only computed is
// most likely an index. Those are rare, and would halve the lanes, so they count as four bytes.
static int choose_lanes(const Kernel *k, const Machine *machine, AxisSet axes) {
    int widest = 1;
    EACH (const Instr, instr, k->instrs) {
        bool is_index = instr->dtype == TENON_INT64 && !instr_is_access(instr);
        if (instr->axes & axes)
            widest = (int)max_int(widest, is_index ? 4 : dtype_size(instr->dtype));
    }
    return machine->vector_bytes / widest;
}

static int find_across(const Kernel *k, int lane_axis) {
    for (Ref ref = 0; ref < k->instrs.count; ref++)
        EACH_AXIS (axis, k->outer)
            if (is_transposable(k, ref, lane_axis, axis))
                return axis;
    return NONE;
}

// Whether the kernel is a short sum of products, which is what kernel_expand makes of a short
// contraction. Such a sum may yet be written out (kernel/unroll.h), which leaves no inner loop.
static bool was_short_contraction(const Kernel *k) {
    if (kernel_points(k, kernel_inner_axes(k)) > SHORT_SUM)
        return false;
    EACH (const Instr, instr, k->instrs) {
        if (instr->kind != INSTR_REDUCE)
            continue;
        const Instr *term = kernel_instr(k, instr->operands[VALUE]);
        return instr->op == OP_ADD && term->kind == INSTR_APPLY && term->op == OP_MUL &&
               term->operands[0] != term->operands[1];
    }
    return false;
}

static double instruction_cycles(const Kernel *k, Ref ref, AxisSet lane_axes, int lanes,
                                 int across) {
    const Instr *instr = kernel_instr(k, ref);
    AxisSet axes = instr->axes | instr->over;
    int axis = lowest_axis(axes & lane_axes);
    double cost = vector_cost(k, ref, axis, lanes);
    if (axis == NONE)
        return cost * (double)kernel_points(k, axes);
    int64_t extent = kernel_extent(k, axis);
    double once = instr_is_effect(instr) ? STRIP_COST : 0;
    if (instr->kind == INSTR_STORE && cost == 1 && extent % lanes)
        once += MASKED_STORE;
    if (is_transposable(k, ref, axis, across))
        cost = TRANSPOSE_COST;
    // The loops of outer axes lie around those of inner ones, so a gather there is repeated.
    if (instr->kind == INSTR_LOAD && cost >= LANE_BY_LANE * lanes && axes & ~k->outer &&
        !was_short_contraction(k))
        axes |= k->outer;
    double cycles = (cost * (double)divide_up(extent, lanes) + once) *
                    (double)kernel_points(k, axes & ~AXIS_BIT(axis));
    bool combines = instr->kind == INSTR_REDUCE && instr->over & lane_axes;
    return cycles + (combines ? COMBINE_LANES * (double)kernel_points(k, k->outer) : 0);
}

static double estimate_cycles(const Kernel *k, AxisSet lane_axes, int lanes) {
    int across = lane_axes & k->outer ? find_across(k, lowest_axis(lane_axes)) : NONE;
    double cycles = 1;
    for (Ref ref = 0; ref < k->instrs.count; ref++)
        cycles += instruction_cycles(k, ref, lane_axes, lanes, across);
    return cycles;
}

// Of equally good axes, the innermost.
static AxisSet best_axis(const Kernel *k, AxisSet candidates, int lanes) {
    AxisSet best = 0;
    double least = INFINITY;
    EACH_AXIS (axis, candidates) {
        double cycles = estimate_cycles(k, AXIS_BIT(axis), lanes);
        best = cycles <= least ? AXIS_BIT(axis) : best;
        least = fmin(cycles, least);
    }
    return best;
}

// The rows of an ordered kernel can only be run one point at a time.
static void choose_lane_axes(const Kernel *k, const Stages *stages, Schedule *s) {
    AxisSet along_rows = 0;
    EACH (const Stage, stage, stages->list)
        if (!(along_rows & stage->over) && !k->is_ordered)
            along_rows |= best_axis(k, stage->over, s->lanes);
    AxisSet down_columns = best_axis(k, k->outer, s->lanes);
    bool uses_rows = (along_rows || k->is_ordered) &&
                     (!down_columns || estimate_cycles(k, along_rows, s->lanes) <=
                                           estimate_cycles(k, down_columns, s->lanes));
    s->lane_axes = uses_rows ? along_rows : down_columns;
    s->column_axis = uses_rows ? NONE : lowest_axis(down_columns);
    s->across = s->column_axis == NONE ? NONE : find_across(k, s->column_axis);
}

// An element that has turned out to be a scalar, such as the index of a row, limits no vector.
static void widen_lanes(const Kernel *k, const Machine *machine, Schedule *s) {
    int lanes = s->lane_axes ? choose_lanes(k, machine, s->lane_axes) : s->lanes;
    double cycles = lanes > s->lanes ? estimate_cycles(k, s->lane_axes, lanes) : s->cycles;
    if (cycles < s->cycles) {
        s->lanes = lanes;
        s->cycles = cycles;
    }
}

// Blocks of about this size that divide the longest extent evenly, in multiples of `unit`.
static int64_t even_block(const Kernel *k, int axis, int64_t size, int64_t unit) {
    int64_t extent = kernel_extent_bound(k, axis) ? kernel_extent_bound(k, axis) : MAX_ELEMENTS;
    int64_t block = divide_up(extent, divide_up(extent, max_int(size, 1)));
    return round_up(block, unit);
}

// A task should take about TASK_CYCLES. From the innermost axis out, each block is as long as that
// leaves room for. `tile` is the most columns that the scratch arrays may have, or 0 if there are
// none.
static void choose_blocks(const Kernel *k, Schedule *s, int64_t tile) {
    double cycles = s->cycles / (double)kernel_points(k, k->outer);
    bool is_pointwise = k->outer == kernel_axes(k);
    if (k->is_widened)
        s->task_points =
            (int64_t)(TASK_CYCLES / cycles * (double)kernel_points(k, kernel_inner_axes(k)));
    if (s->column_axis != NONE) {
        int64_t size = tile ? tile : (int64_t)(TASK_CYCLES / cycles);
        size = k->is_ordered && !tile ? max_int(size, ORDERED_TILE) : size;
        int64_t extent = kernel_extent(k, s->column_axis);
        s->block[s->column_axis] =
            even_block(k, s->column_axis, size, (int64_t)MAX_UNROLL * s->lanes);
        cycles *= (double)min_int(extent, s->block[s->column_axis]);
    }
    for (int i = s->order.count - 1; i >= 0; i--) {
        int axis = s->order.items[i];
        int64_t size = k->is_widened ? 1 : (int64_t)(TASK_CYCLES / cycles);
        bool shares_columns = tile && i == s->order.count - 1 && is_pointwise;
        if (axis == s->across)
            size = SCRATCH_ROWS;
        else if (shares_columns)
            size = max_int(size, SCRATCH_ROWS);
        s->block[axis] = even_block(k, axis, size, axis == s->across ? TRANSPOSED_SIDE : 1);
        cycles *= (double)s->block[axis];
    }
}

// Whether each of a few steps along the axis would reduce the whole of one large operand again.
// Such an axis goes innermost, where the steps find each row in the cache.
static bool rereads_a_matrix(const Kernel *k, int axis) {
    EACH (const Instr, instr, k->instrs)
        if (instr->kind == INSTR_LOAD && !(instr->axes & AXIS_BIT(axis)) &&
            instr->axes & k->outer && instr->axes & ~k->outer &&
            kernel_points(k, instr->axes) >= LARGE_OPERAND)
            return kernel_extent(k, axis) <= FEW_STEPS;
    return false;
}

static const Schedule *schedule_part(Arena *arena, const Kernel *k, const Machine *machine,
                                     int part_count) {
    Schedule *s = NEW(arena, Schedule, 1);
    s->kernel = k;
    s->scratch_limit = STACK_BYTES / part_count;
    Stages stages = kernel_stages(arena, k);
    s->lanes = choose_lanes(k, machine, kernel_axes(k));
    choose_lane_axes(k, &stages, s);
    s->cycles = estimate_cycles(k, s->lane_axes, s->lanes);
    widen_lanes(k, machine, s);
    for (int last = 0; last < 2; last++)
        EACH_AXIS (axis, k->outer)
            if (axis != s->column_axis && axis != s->across && rereads_a_matrix(k, axis) == last)
                PUSH(arena, s->order, axis);
    if (s->across != NONE)
        PUSH(arena, s->order, s->across);
    // The tile shrinks until its scratch arrays fit on the stack. If placement finds no values to
    // keep in such arrays, the blocks need not be small, and are chosen again.
    int64_t tile = s->across == NONE ? SCRATCH_TILE : TRANSPOSED_TILE;
    do {
        choose_blocks(k, s, tile);
        place_instructions(arena, k, &stages, s);
        tile /= 2;
    } while (s->scratch_bytes > s->scratch_limit && tile >= (int64_t)MAX_UNROLL * s->lanes);
    if (!s->scratch_bytes)
        choose_blocks(k, s, 0);
    place_fetches(arena, s);
    return s;
}

Schedules schedule_kernel(Arena *arena, const Kernel *k, const Machine *machine) {
    Schedules whole = {0};
    PUSH(arena, whole, schedule_part(arena, k, machine, 1));
    Parts parts = kernel_split(arena, k);
    if (parts.count == 1)
        return whole;
    Schedules split = {0};
    double saved = whole.items[0]->cycles;
    for (int i = 0; i < parts.count; i++) {
        PUSH(arena, split, schedule_part(arena, parts.kernels[i], machine, parts.count));
        saved -= split.items[i]->cycles;
    }
    bool pays = saved > SPLIT_CYCLES && 100 * saved > SPLIT_PERCENT * whole.items[0]->cycles;
    return pays ? split : whole;
}

double schedules_cycles(Schedules schedules) {
    double cycles = 0;
    for (int i = 0; i < schedules.count; i++)
        cycles += schedules.items[i]->cycles;
    return cycles;
}
