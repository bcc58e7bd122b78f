// Decides where in the loops each instruction is computed. A value that does not vary along the
// vectors is a scalar, computed as soon as its axes are bound. Any other is computed in each strip
// that needs it, unless it is costly and would be repeated: then one strip keeps it in an array on
// the stack. That one rule keeps the exponentials of a softmax, the column terms of an outer
// product, and the tile of a transpose.
#include "target/cpu/schedule/schedule.h"

#include "base/datum/layout.h"

#include <assert.h>

typedef struct Placer {
    Arena *arena;
    const Kernel *k;
    const Stages *stages;
    Schedule *s;
    bool *available; // by instruction: it has been computed, as a scalar or into its array
    int *scope;      // how many loops were open when it became so
    AxisSet bound;   // by the open loops
    int depth;       // of the current stage
} Placer;

static int open_loops(const Placer *p) {
    return __builtin_popcount(p->bound);
}

static void add_action(Placer *p, Action action) {
    if (action.refs.count || action.kind == ACTION_LOOP || action.kind == ACTION_END)
        PUSH(p->arena, p->s->actions, action);
}

static void make_available(Placer *p, IntArray refs) {
    EACH (const Ref, ref, refs) {
        p->available[*ref] = true;
        p->scope[*ref] = open_loops(p);
    }
}

// What must still be computed to get the targets.
static bool *needed_for(Placer *p, IntArray targets) {
    return kernel_needed(p->arena, p->k, targets, p->available);
}

static IntArray list_marked(Placer *p, const bool *marked) {
    IntArray refs = {0};
    for (Ref ref = 0; ref < p->k->instrs.count; ref++)
        if (marked[ref])
            PUSH(p->arena, refs, ref);
    return refs;
}

// Those of `needed` that could be computed now, with these axes at hand.
static bool *ready_among(Placer *p, const bool *needed, AxisSet axes) {
    bool *ready = NEW(p->arena, bool, p->k->instrs.count);
    for (Ref ref = 0; ref < p->k->instrs.count; ref++) {
        const Instr *instr = kernel_instr(p->k, ref);
        ready[ref] = needed[ref] && !instr_is_effect(instr) && !(instr->axes & ~axes) &&
                     p->stages->depth[ref] <= p->depth;
    }
    return ready;
}

// ---- Scratch arrays ----

// Adds a dimension outside the others. False if its size has no bound, or is absurd.
static bool add_dimension(const Placer *p, Scratch *scratch, int axis, int64_t unit) {
    bool is_outer = p->k->outer & AXIS_BIT(axis);
    int64_t size = is_outer ? p->s->block[axis] : kernel_extent_bound(p->k, axis);
    scratch->strides[axis] = scratch->count;
    scratch->count *= round_up(size, unit);
    return size > 0 && scratch->count <= INT32_MAX;
}

// The array is indexed by `lane_axis`, and by those of `others` that the value varies with. It is
// refused if it is optional and does not fit.
static bool reserve_scratch(Placer *p, Ref ref, int lane_axis, AxisSet others, bool optional) {
    const Instr *instr = kernel_instr(p->k, ref);
    Scratch scratch = {.count = 1};
    assert(lane_axis >= 0);
    if (p->s->scratch[ref].count)
        return true;
    if (!add_dimension(p, &scratch, lane_axis, max_int(p->s->lanes, TRANSPOSED_SIDE)))
        return false;
    EACH_AXIS (axis, others & instr->axes & ~AXIS_BIT(lane_axis))
        if (!add_dimension(p, &scratch, axis, 1))
            return false;
    int64_t bytes = scratch.count * dtype_size(held_dtype(instr));
    if (optional && p->s->scratch_bytes + bytes > p->s->scratch_limit)
        return false;
    p->s->scratch[ref] = scratch;
    p->s->scratch_bytes += bytes;
    return true;
}

// A strip is about to compute the instructions `now`. Of those that `later` ones use, this chooses
// the ones that are costly enough to keep, and reserves their arrays. A value's cost includes that
// of its operands, unless they are kept themselves.
static IntArray choose_kept(Placer *p, const bool *now, const bool *later, int lane_axis,
                            AxisSet others) {
    const Kernel *k = p->k;
    bool *crosses = NEW(p->arena, bool, k->instrs.count);
    for (Ref ref = 0; ref < k->instrs.count; ref++)
        if (later[ref] && !now[ref])
            EACH_OPERAND (operand, kernel_instr(k, ref))
                crosses[*operand] = true;
    double *costs = NEW(p->arena, double, k->instrs.count);
    IntArray kept = {0};
    for (Ref ref = 0; ref < k->instrs.count; ref++) {
        const Instr *instr = kernel_instr(k, ref);
        if (!(instr->axes & AXIS_BIT(lane_axis)))
            continue;
        costs[ref] = 1;
        if (!now[ref])
            continue;
        costs[ref] = vector_cost(k, ref, lane_axis, p->s->lanes);
        EACH_OPERAND (operand, instr)
            costs[ref] += costs[*operand];
        if (crosses[ref] && costs[ref] >= WORTH_KEEPING &&
            reserve_scratch(p, ref, lane_axis, others, true)) {
            PUSH(p->arena, kept, ref);
            costs[ref] = 1;
        }
    }
    return kept;
}

// ---- Hoisting ----

static void hoist_scalars(Placer *p, IntArray targets) {
    IntArray refs = list_marked(p, ready_among(p, needed_for(p, targets), p->bound));
    add_action(p, (Action){ACTION_SCALARS, .refs = refs});
    make_available(p, refs);
}

static void hoist_columns(Placer *p, IntArray targets) {
    int axis = p->s->column_axis;
    const bool *needed = needed_for(p, targets);
    IntArray kept =
        choose_kept(p, ready_among(p, needed, p->bound | AXIS_BIT(axis)), needed, axis, 0);
    add_action(p, (Action){ACTION_STRIP, axis, list_marked(p, needed_for(p, kept)), .kept = kept});
    make_available(p, kept);
}

static void hoist_transposes(Placer *p) {
    IntArray loads = {0};
    for (Ref ref = 0; ref < p->k->instrs.count; ref++)
        if (is_transposable(p->k, ref, p->s->column_axis, p->s->across) &&
            reserve_scratch(p, ref, p->s->column_axis, AXIS_BIT(p->s->across), true))
            PUSH(p->arena, loads, ref);
    add_action(p, (Action){ACTION_TRANSPOSE, p->s->across, .refs = loads});
    make_available(p, loads);
}

static void open_loop(Placer *p, int axis, IntArray targets) {
    hoist_scalars(p, targets);
    if (p->s->column_axis != NONE) {
        hoist_columns(p, targets);
        if (axis == p->s->across)
            hoist_transposes(p);
    }
    add_action(p, (Action){ACTION_LOOP, .axis = axis});
    p->bound |= AXIS_BIT(axis);
}

static void close_loops(Placer *p, AxisSet axes) {
    EACH_AXIS (axis, axes)
        add_action(p, (Action){.kind = ACTION_END});
    p->bound &= ~axes;
    for (Ref ref = 0; ref < p->k->instrs.count; ref++)
        p->available[ref] &= p->scope[ref] <= open_loops(p);
}

// ---- Stages ----

// Later stages may pass along the same row. Returns the values of this stage that are kept for
// them.
static IntArray keep_for_later(Placer *p, const Stage *stage, const bool *now, int lane_axis) {
    IntArray targets = {0};
    EACH (const Stage, later, p->stages->list)
        if (later > stage && later->over == stage->over)
            EACH (const Ref, effect, later->effects)
                PUSH(p->arena, targets, *effect);
    bool *given = NEW(p->arena, bool, p->k->instrs.count);
    bool *values = NEW(p->arena, bool, p->k->instrs.count);
    for (Ref ref = 0; ref < p->k->instrs.count; ref++) {
        given[ref] = p->available[ref] || now[ref];
        values[ref] = now[ref] && kernel_instr(p->k, ref)->kind != INSTR_REDUCE;
    }
    return choose_kept(p, values, kernel_needed(p->arena, p->k, targets, given), lane_axis,
                       stage->over);
}

static void place_stage(Placer *p, const Stage *stage) {
    int column_axis = p->s->column_axis;
    AxisSet own = stage->over & p->s->lane_axes;
    int lane_axis = own ? lowest_axis(own) : column_axis;
    IntArray reductions = stage->reductions;
    if (column_axis != NONE)
        EACH (const Ref, ref, reductions)
            reserve_scratch(p, *ref, column_axis, 0, false);

    p->depth = stage->depth;
    add_action(p, (Action){ACTION_START, column_axis, .refs = reductions});
    EACH_AXIS (axis, stage->over & ~own)
        open_loop(p, axis, stage->effects);
    hoist_scalars(p, stage->effects);
    const bool *needed = needed_for(p, stage->effects);
    IntArray kept = own ? keep_for_later(p, stage, needed, lane_axis) : (IntArray){0};
    add_action(p, (Action){lane_axis == NONE ? ACTION_SCALARS : ACTION_STRIP, lane_axis,
                           list_marked(p, needed), .kept = kept});
    close_loops(p, stage->over & ~own);
    if (own)
        add_action(p, (Action){ACTION_FINISH, .refs = reductions});
    make_available(p, kept);
    make_available(p, reductions);
}

void place_instructions(Arena *arena, const Kernel *k, const Stages *stages, Schedule *schedule) {
    Placer p = {arena,
                k,
                stages,
                schedule,
                .available = NEW(arena, bool, k->instrs.count),
                .scope = NEW(arena, int, k->instrs.count)};
    schedule->scratch = NEW(arena, Scratch, k->instrs.count);
    schedule->scratch_bytes = schedule->actions.count = 0;
    IntArray effects = {0};
    EACH (const Stage, stage, stages->list)
        EACH (const Ref, effect, stage->effects)
            PUSH(arena, effects, *effect);
    EACH (const int, axis, schedule->order)
        open_loop(&p, *axis, effects);
    EACH (const Stage, stage, stages->list)
        place_stage(&p, stage);
    close_loops(&p, p.bound);
}
