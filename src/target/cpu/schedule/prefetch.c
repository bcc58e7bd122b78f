// A processor fetches ahead only within a page, and only while loads keep coming. So memory would
// stand idle whenever a tile jumps to its next row, and in every pass along a row but the first.
// Where tensors are too large for the caches, the strips of one row therefore ask for a later row,
// or for a later part of a row that is very long.
#include "target/cpu/schedule/schedule.h"

#include "base/datum/layout.h"

static bool is_large(const Kernel *k, Ref access) {
    const Instr *instr = kernel_instr(k, access);
    return dtype_size(instr->dtype) * kernel_points(k, instr->axes) >= LARGE_TENSOR_BYTES;
}

static bool is_stream(const Kernel *k, Ref ref, int lane_axis) {
    const Instr *instr = kernel_instr(k, ref);
    return instr_is_access(instr) && instr->operands[SHIFT] == NONE &&
           kernel_stride(k, ref, lane_axis) == 1 && is_large(k, ref);
}

// The bytes that a strip covers, or 0 if the next row is not worth fetching.
static int64_t row_bytes(const Schedule *s, Ref ref, int lane_axis, int step_axis) {
    const Kernel *k = s->kernel;
    const Instr *instr = kernel_instr(k, ref);
    if (!is_stream(k, ref, lane_axis) || !(instr->axes & AXIS_BIT(step_axis)))
        return 0;
    int size = dtype_size(instr->dtype);
    int64_t length = kernel_extent(k, lane_axis);
    int64_t bytes = size * (s->column_axis == NONE ? length : min_int(length, s->block[lane_axis]));
    return bytes <= LONGEST_ROW_BYTES ? bytes : 0;
}

// Fetches are spread over the strips that pass along a row, so that memory is busy all the time.
// This is the strip that would have the most cycles for each of its fetches, if it took one more.
static Action *idlest_strip(const Schedule *s, Action *first, const Action *end, int lane_axis) {
    Action *idlest = NULL;
    double most = -1;
    for (Action *strip = first; strip < end; strip++) {
        if (strip->kind != ACTION_STRIP || strip->axis != lane_axis)
            continue;
        double cycles = 0;
        EACH (const Ref, ref, strip->refs)
            cycles += vector_cost(s->kernel, *ref, lane_axis, s->lanes);
        cycles /= strip->fetches.count + 1;
        idlest = cycles > most ? strip : idlest;
        most = cycles > most ? cycles : most;
    }
    return idlest;
}

// These actions are all the body of a loop over `step_axis`.
static void share_fetches(Arena *arena, const Schedule *s, Action *first, const Action *end,
                          int step_axis, bool *is_fetched) {
    int streams = 0;
    for (const Action *strip = first; strip < end; strip++) {
        if (strip->kind != ACTION_STRIP)
            continue;
        for (int i = 0; i < strip->refs.count; i++) {
            Ref ref = strip->refs.items[i];
            int64_t bytes = row_bytes(s, ref, strip->axis, step_axis);
            if (!bytes || is_fetched[ref] || streams++ >= MOST_STREAMS)
                continue;
            is_fetched[ref] = true;
            Fetch fetch = {ref, step_axis, .steps = divide_up(AHEAD_BYTES, bytes)};
            Action *idlest = idlest_strip(s, first, end, strip->axis);
            PUSH(arena, idlest->fetches, fetch);
        }
    }
}

// Stores are left out: a new result's next page is not mapped yet, and asking for it costs time.
static void fetch_along_row(Arena *arena, const Kernel *k, Action *strip, const bool *is_fetched) {
    EACH (const Ref, ref, strip->refs) {
        int size = dtype_size(kernel_dtype(k, *ref));
        if (kernel_instr(k, *ref)->kind == INSTR_LOAD && is_stream(k, *ref, strip->axis) &&
            size * kernel_extent(k, strip->axis) > LONGEST_ROW_BYTES && !is_fetched[*ref] &&
            strip->fetches.count < MOST_STREAMS)
            PUSH(arena, strip->fetches, ((Fetch){*ref, strip->axis, .steps = AHEAD_BYTES / size}));
    }
}

// The innermost of the outer loops along which a shift is read from memory, or NONE. It is worked
// out early, so it may need no reduction, and no load whose own place depends on memory.
static int lookup_axis(Arena *arena, const Schedule *s, Ref shift) {
    const Kernel *k = s->kernel;
    const bool *live = kernel_live(arena, k, shift, NONE);
    AxisSet axes = 0;
    for (Ref ref = 0; ref <= shift; ref++) {
        const Instr *instr = kernel_instr(k, ref);
        if (live[ref] && (instr->kind == INSTR_REDUCE ||
                          (instr->kind == INSTR_LOAD && instr->operands[SHIFT] != NONE)))
            return NONE;
        axes |= live[ref] && instr->kind == INSTR_LOAD ? instr->axes : 0;
    }
    int innermost = NONE;
    EACH (const int, axis, s->order)
        innermost = axes & AXIS_BIT(*axis) ? *axis : innermost;
    return innermost;
}

// Whether a load reads whole rows of a table, several for each result.
static bool pools_rows(const Kernel *k, Ref ref, int lane_axis) {
    const Instr *instr = kernel_instr(k, ref);
    return instr->kind == INSTR_LOAD && instr->operands[SHIFT] != NONE &&
           !kernel_varies(k, instr->operands[SHIFT], lane_axis) &&
           kernel_stride(k, ref, lane_axis) == 1 &&
           instr->axes & ~k->outer & ~AXIS_BIT(lane_axis) &&
           dtype_size(instr->dtype) * kernel_points(k, instr->axes) >= POOLED_BYTES;
}

// No processor can guess which rows the next result takes, but the indices are there to be read.
static void fetch_later_rows(Arena *arena, const Schedule *s, Action *strip) {
    EACH (const Ref, ref, strip->refs) {
        if (!pools_rows(s->kernel, *ref, strip->axis) || strip->fetches.count >= MOST_STREAMS)
            continue;
        int axis = lookup_axis(arena, s, kernel_instr(s->kernel, *ref)->operands[SHIFT]);
        if (axis != NONE)
            PUSH(arena, strip->fetches, ((Fetch){*ref, axis, 1, .is_lookup = true}));
    }
}

static void fetch_later_squares(Arena *arena, const Schedule *s, Action *transpose) {
    int64_t steps = (int64_t)AHEAD_SQUARES * TRANSPOSED_SIDE;
    EACH (const Ref, ref, transpose->refs)
        if (is_large(s->kernel, *ref))
            PUSH(arena, transpose->fetches, ((Fetch){*ref, s->column_axis, .steps = steps}));
}

void place_fetches(Arena *arena, Schedule *s) {
    bool *is_fetched = NEW(arena, bool, s->kernel->instrs.count);
    Action *innermost = NULL;
    EACH (Action, action, s->actions) {
        if (action->kind == ACTION_TRANSPOSE)
            fetch_later_squares(arena, s, action);
        if (action->kind == ACTION_END && innermost)
            share_fetches(arena, s, innermost + 1, action, innermost->axis, is_fetched);
        if (action->kind == ACTION_END || action->kind == ACTION_LOOP)
            innermost = action->kind == ACTION_LOOP ? action : NULL;
    }
    EACH (Action, action, s->actions)
        if (action->kind == ACTION_STRIP) {
            fetch_along_row(arena, s->kernel, action, is_fetched);
            fetch_later_rows(arena, s, action);
        }
}
