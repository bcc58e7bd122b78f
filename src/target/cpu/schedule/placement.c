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
    bool *available; // as a scalar, or in its array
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

static bool *mark(Placer *p, IntArray targets, const bool *given) {
    bool *marked = NEW(p->arena, bool, p->k->instrs.count);
    EACH (const Ref, target, targets)
        marked[*target] = true;
    kernel_mark_operands(p->k, marked, given);
    return marked;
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
        ready[ref] = needed[ref] && instr->kind != INSTR_REDUCE && instr->kind != INSTR_STORE &&
                     !(instr->axes & ~axes) && p->stages->depth[ref] <= p->depth;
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

// The costly values of `now` that instructions of `later` use.
static IntArray choose_kept(Placer *p, const bool *now, const bool *later, int lane_axis,
                            AxisSet others) {
    const Kernel *k = p->k;
    bool *crosses = NEW(p->arena, bool, k->instrs.count);
    for (Ref ref = 0; ref < k->instrs.count; ref++)
        for (int i = 0; later[ref] && !now[ref] && i < MAX_OPERANDS; i++)
            if (kernel_instr(k, ref)->operands[i] != NONE)
                crosses[kernel_instr(k, ref)->operands[i]] = true;
    double *costs = NEW(p->arena, double, k->instrs.count);
    IntArray kept = {0};
    for (Ref ref = 0; ref < k->instrs.count; ref++) {
        const Instr *instr = kernel_instr(k, ref);
        if (!(instr->axes & AXIS_BIT(lane_axis)))
            continue;
        costs[ref] = now[ref] ? vector_cost(k, ref, lane_axis, p->s->lanes) : 1;
        for (int i = 0; now[ref] && i < MAX_OPERANDS; i++)
            costs[ref] += instr->operands[i] == NONE ? 0 : costs[instr->operands[i]];
        if (now[ref] && crosses[ref] && costs[ref] >= WORTH_KEEPING &&
            reserve_scratch(p, ref, lane_axis, others, true)) {
            PUSH(p->arena, kept, ref);
            costs[ref] = 1;
        }
    }
    return kept;
}

// ---- Hoisting ----

static void hoist_scalars(Placer *p, IntArray targets) {
    IntArray refs = list_marked(p, ready_among(p, mark(p, targets, p->available), p->bound));
    add_action(p, (Action){ACTION_SCALARS, .refs = refs});
    make_available(p, refs);
}

static void hoist_columns(Placer *p, IntArray targets) {
    int axis = p->s->column_axis;
    const bool *needed = mark(p, targets, p->available);
    IntArray kept =
        choose_kept(p, ready_among(p, needed, p->bound | AXIS_BIT(axis)), needed, axis, 0);
    add_action(
        p, (Action){ACTION_STRIP, axis, list_marked(p, mark(p, kept, p->available)), .kept = kept});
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

// What later passes along the same row would otherwise compute again.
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
    return choose_kept(p, values, mark(p, targets, given), lane_axis, stage->over);
}

static void place_stage(Placer *p, const Stage *stage) {
    int column_axis = p->s->column_axis;
    AxisSet own = stage->over & p->s->lane_axes;
    int lane_axis = own ? __builtin_ctz(own) : column_axis;
    IntArray reductions = {0};
    EACH (const Ref, effect, stage->effects)
        if (kernel_instr(p->k, *effect)->kind == INSTR_REDUCE)
            PUSH(p->arena, reductions, *effect);
    for (int i = 0; column_axis != NONE && i < reductions.count; i++)
        reserve_scratch(p, reductions.items[i], column_axis, 0, false);

    p->depth = stage->depth;
    add_action(p, (Action){ACTION_START, column_axis, .refs = reductions});
    EACH_AXIS (axis, stage->over & ~own)
        open_loop(p, axis, stage->effects);
    hoist_scalars(p, stage->effects);
    const bool *needed = mark(p, stage->effects, p->available);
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
