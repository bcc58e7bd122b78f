// The function around a kernel's bodies: its arguments, the loop over tasks, and each action's
// loops.
#include "target/cpu/llvm/emit.h"

#include "base/datum/layout.h"
#include "target/cpu/llvm/emitter.h"

static bool is_pinned(const Emitter *e, int axis) {
    return kernel_is_pinned(e->k, e->k->extents[axis]);
}

static Register extent_of(const Emitter *e, int axis) {
    return e->slots[e->k->extents[axis]];
}

// Whether every task has all of the axis, so that its length is known here.
static bool is_whole(const Emitter *e, int axis) {
    return is_pinned(e, axis) &&
           (!(e->k->outer & AXIS_BIT(axis)) || e->s->block[axis] >= kernel_extent(e->k, axis));
}

static Register is_less(Writer *w, Register a, Register b) {
    return write_binary(w, OP_LT, a, b);
}

// ---- Strips ----

// A mask of fewer than `lanes`. The numbers that are compared fill just one vector.
static Register first_lanes(Writer *w, Register count, int lanes) {
    static const DType BY_SIZE[] = {
        [1] = TENON_INT8, [2] = TENON_INT16, [4] = TENON_INT32, [8] = TENON_INT64};
    DType dtype = BY_SIZE[w->machine->vector_bytes / lanes];
    Register numbers = {vector_literal(w, type_text(w, dtype, SCALAR), NULL, lanes), dtype, lanes};
    return is_less(w, numbers, write_cast(w, dtype, count));
}

static void emit_vector_loop(Emitter *e, Body body, Register start, Register end, bool masked) {
    Writer *w = e->w;
    Loop loop = begin_loop_if_any(w, start, end, (int64_t)body.copies * body.lanes);
    body.within = loop.counter;
    if (masked)
        body.mask = first_lanes(w, write_index(w, "sub", end, loop.counter), body.lanes);
    emit_body(e, &body);
    end_loop(w, loop);
}

// A strip computes a group of several vectors in each trip, and then what is left. Every block but
// the last is whole groups. So with a pinned extent the remainder is known, and needs no loop and
// at most one mask. Otherwise it takes a loop of single vectors, and then a masked one.
static void emit_strip(Emitter *e, const Action *action) {
    Writer *w = e->w;
    int axis = action->axis;
    Body body = {action, e->s->lanes,
                 .copies = choose_copies(e->k, action->refs, axis, e->s->lanes)};
    int64_t extent = kernel_extent(e->k, axis);
    // A passed extent is most often like the one that the kernel was scheduled with, so a longer
    // group would seldom run.
    while (!is_pinned(e, axis) && body.copies > 1 && (int64_t)body.copies * body.lanes > extent)
        body.copies /= 2;
    EACH (const Fetch, fetch, action->fetches)
        if (fetch->is_lookup)
            emit_fetch(e, *fetch, axis, index_of(w, 0), min_int(extent, LOOKUP_ELEMENTS));
    int64_t group = (int64_t)body.copies * body.lanes;
    Register whole_groups = write_index(w, "and", e->length[axis], index_of(w, -group));
    if (!is_pinned(e, axis) || extent >= group)
        emit_vector_loop(e, body, index_of(w, 0), whole_groups, false);
    if (!is_pinned(e, axis)) {
        Register whole_vectors = write_index(w, "and", e->length[axis], index_of(w, -body.lanes));
        body.copies = 1;
        if (group > body.lanes)
            emit_vector_loop(e, body, whole_groups, whole_vectors, false);
        emit_vector_loop(e, body, whole_vectors, e->length[axis], true);
    } else if (extent % group) {
        int join = begin_if(w, is_less(w, whole_groups, e->length[axis]));
        body.copies = (int)divide_up(extent % group, body.lanes);
        body.within = whole_groups;
        if (extent % body.lanes)
            body.mask = is_less(w, lane_numbers(w, body.lanes), index_of(w, extent % body.lanes));
        emit_body(e, &body);
        end_if(w, join);
    }
}

// ---- Reductions ----

static void emit_start(Emitter *e, Ref ref, int column_axis) {
    Writer *w = e->w;
    const Instr *instr = kernel_instr(e->k, ref);
    DType dtype = held_dtype(instr);
    Register identity = constant_of(w, dtype, op_identity(instr->op, dtype));
    Register zero = index_of(w, 0);
    if (column_axis == NONE) {
        int lanes = e->k->is_ordered ? SCALAR : e->s->lanes;
        e->scratch[ref] = write_alloca(w, dtype, max_int(lanes, 1));
        write_store(w, location_at(e->scratch[ref], dtype, lanes, zero), identity);
        return;
    }
    Loop loop = begin_loop(w, zero, e->length[column_axis], e->s->lanes);
    write_store(w, scratch_location(e, ref, column_axis, loop.counter, e->s->lanes), identity);
    end_loop(w, loop);
}

// Folds the upper half of the totals onto the lower, until one lane is left.
static void emit_finish(Emitter *e, Ref ref) {
    Writer *w = e->w;
    const Instr *instr = kernel_instr(e->k, ref);
    Register totals =
        write_load(w, location_at(e->scratch[ref], held_dtype(instr), e->s->lanes, index_of(w, 0)));
    int picks[MAX_LANES];
    for (int lane = 0; lane < totals.lanes; lane++)
        picks[lane] = lane;
    for (int half = totals.lanes / 2; half >= 1; half /= 2) {
        Register lower = shuffle(w, totals, totals, picks, half);
        totals = write_binary(w, instr->op, lower, shuffle(w, totals, totals, picks + half, half));
    }
    Register total =
        write_value(w, totals.dtype, SCALAR, "extractelement %s, i64 0", typed(w, totals));
    e->scalars[ref] = write_cast(w, instr->dtype, total);
}

// ---- Transposes ----

// Swaps ever smaller blocks across the diagonal.
static void transpose_square(Writer *w, Register *rows) {
    for (int size = TRANSPOSED_SIDE / 2; size >= 1; size /= 2) {
        int upper[TRANSPOSED_SIDE];
        int lower[TRANSPOSED_SIDE];
        for (int lane = 0; lane < TRANSPOSED_SIDE; lane++) {
            upper[lane] = lane & size ? TRANSPOSED_SIDE + lane - size : lane;
            lower[lane] = upper[lane] + size;
        }
        for (int row = 0; row < TRANSPOSED_SIDE; row++) {
            if (row & size)
                continue;
            Register first = rows[row];
            rows[row] = shuffle(w, first, rows[row + size], upper, TRANSPOSED_SIDE);
            rows[row + size] = shuffle(w, first, rows[row + size], lower, TRANSPOSED_SIDE);
        }
    }
}

static bool has_ragged_square(const Emitter *e, int axis) {
    return !is_pinned(e, axis) || kernel_extent(e->k, axis) % TRANSPOSED_SIDE;
}

// Loads one square, transposes it, and stores it in the load's scratch array. A square that
// overhangs the tile must not read past it: it repeats its last row, and masks its last columns.
static void emit_square(Emitter *e, const Action *action, Ref load, Register down, Register along,
                        bool overhangs) {
    Writer *w = e->w;
    DType dtype = stored_dtype(kernel_dtype(e->k, load));
    int axis = e->s->column_axis;
    int across = action->axis;
    Register rows[TRANSPOSED_SIDE];
    e->within[across] = along;
    for (int row = 0; row < TRANSPOSED_SIDE; row++) {
        Register within = write_index(w, "add", down, index_of(w, row));
        if (overhangs && has_ragged_square(e, axis))
            within = write_binary(w, OP_MIN, within,
                                  write_index(w, "sub", e->length[axis], index_of(w, 1)));
        Location at = location_at(e->buffers[kernel_access(e->k, load)->buffer], dtype,
                                  TRANSPOSED_SIDE, access_offset(e, load, axis, within));
        at.known_stride = kernel_stride(e->k, load, across);
        if (overhangs && has_ragged_square(e, across))
            at.mask = is_less(w, lane_numbers(w, TRANSPOSED_SIDE),
                              write_index(w, "sub", e->length[across], along));
        rows[row] = write_load(w, at);
        EACH (const Fetch, fetch, action->fetches)
            if (fetch->ref == load)
                emit_fetch(e, *fetch, axis, within, 1);
    }
    transpose_square(w, rows);
    for (int row = 0; row < TRANSPOSED_SIDE; row++) {
        e->within[across] = write_index(w, "add", along, index_of(w, row));
        Location at = scratch_location(e, load, axis, down, TRANSPOSED_SIDE);
        at.dtype = dtype;
        write_store(w, at, rows[row]);
    }
}

static void emit_squares(Emitter *e, const Action *action, Ref load, Register down, Register start,
                         Register end, bool overhang) {
    Loop along = begin_loop_if_any(e->w, start, end, TRANSPOSED_SIDE);
    emit_square(e, action, load, down, along.counter, overhang);
    end_loop(e->w, along);
}

// Where an extent is passed, any square might overhang. So the whole ones get a loop of their own.
static void emit_transpose(Emitter *e, const Action *action, Ref load) {
    Writer *w = e->w;
    int across = action->axis;
    int axis = e->s->column_axis;
    Register zero = index_of(w, 0);
    Loop down = begin_loop(w, zero, e->length[axis], TRANSPOSED_SIDE);
    Register whole = zero;
    if (!is_pinned(e, axis) || !is_pinned(e, across)) {
        Register last_row = write_index(w, "add", down.counter, index_of(w, TRANSPOSED_SIDE - 1));
        whole = write_where(w, is_less(w, last_row, e->length[axis]),
                            write_index(w, "and", e->length[across], index_of(w, -TRANSPOSED_SIDE)),
                            zero);
        emit_squares(e, action, load, down.counter, zero, whole, false);
    }
    emit_squares(e, action, load, down.counter, whole, e->length[across], true);
    end_loop(w, down);
}

// ---- The function ----

static void emit_actions(Emitter *e) {
    Loop open[MAX_AXES] = {0};
    int depth = 0;
    EACH (const Action, action, e->s->actions) {
        switch (action->kind) {
        case ACTION_LOOP:
            open[depth] = begin_loop(e->w, index_of(e->w, 0), e->length[action->axis], 1);
            e->within[action->axis] = open[depth++].counter;
            break;
        case ACTION_END: end_loop(e->w, open[--depth]); break;
        case ACTION_SCALARS: emit_body(e, &(Body){action, SCALAR, .copies = 1}); break;
        case ACTION_STRIP: emit_strip(e, action); break;
        case ACTION_TRANSPOSE:
            EACH (const Ref, ref, action->refs)
                emit_transpose(e, action, *ref);
            break;
        case ACTION_START:
            EACH (const Ref, ref, action->refs)
                emit_start(e, *ref, action->axis);
            break;
        case ACTION_FINISH:
            EACH (const Ref, ref, action->refs)
                emit_finish(e, *ref);
            break;
        }
    }
}

static bool has_fixed_block(const Emitter *e, int axis) {
    return !e->s->task_points || axis == e->s->column_axis || axis == e->s->across;
}

// Cuts an axis into blocks, and returns how many. `points` is how many a task has in the axes that
// were cut before this one, and is multiplied by this block.
static Register cut_axis(Emitter *e, int axis, Register *points) {
    Writer *w = e->w;
    Register block = index_of(w, e->s->block[axis]);
    if (!has_fixed_block(e, axis))
        block = write_binary(w, OP_MAX, block,
                             write_index(w, "udiv", index_of(w, e->s->task_points), *points));
    *points = write_index(w, "mul", *points, write_binary(w, OP_MIN, block, extent_of(e, axis)));
    Register padded =
        write_index(w, "add", extent_of(e, axis), write_index(w, "sub", block, index_of(w, 1)));
    e->block[axis] = block;
    return e->blocks[axis] = write_index(w, "udiv", padded, block);
}

// The outer axes, innermost first.
static IntArray task_axes(const Emitter *e) {
    IntArray axes = {0};
    if (e->s->column_axis != NONE)
        PUSH(e->w->arena, axes, e->s->column_axis);
    for (int i = e->s->order.count - 1; i >= 0; i--)
        PUSH(e->w->arena, axes, e->s->order.items[i]);
    return axes;
}

// Where the slots are pinned, LLVM folds all of this to a number.
static Register count_tasks(Emitter *e, IntArray axes) {
    Register points = index_of(e->w, 1);
    Register count = index_of(e->w, 1);
    EACH_AXIS (axis, kernel_inner_axes(e->k))
        points = write_index(e->w, "mul", points, extent_of(e, axis));
    EACH (const int, axis, axes)
        count = write_index(e->w, "mul", count, cut_axis(e, *axis, &points));
    return count;
}

// A task's number has a digit for each axis, which says which block it takes. This sets the axis's
// range from the lowest digit, and returns the others.
static Register enter_block(Emitter *e, int axis, Register task) {
    Writer *w = e->w;
    if (is_whole(e, axis))
        return task;
    Register block = e->block[axis];
    e->start[axis] = write_index(w, "mul", write_index(w, "urem", task, e->blocks[axis]), block);
    bool is_even = has_fixed_block(e, axis) &&
                   (e->s->block[axis] == 1 ||
                    (is_pinned(e, axis) && kernel_extent(e->k, axis) % e->s->block[axis] == 0));
    e->length[axis] = is_even
                          ? block
                          : write_binary(w, OP_MIN, block,
                                         write_index(w, "sub", extent_of(e, axis), e->start[axis]));
    return write_index(w, "udiv", task, e->blocks[axis]);
}

static void read_slots(Emitter *e) {
    const Kernel *k = e->k;
    int passed = kernel_slot_argument(k, 0);
    for (int i = 0; i < k->slots.count; i++)
        e->slots[i] = kernel_is_pinned(k, i) ? index_of(e->w, k->slots.items[i].value)
                                             : index_argument(e->w, passed++);
    for (int axis = 0; axis < k->axis_count; axis++) {
        e->start[axis] = index_of(e->w, 0);
        e->length[axis] = extent_of(e, axis);
    }
}

static void find_memory(Emitter *e) {
    const Kernel *k = e->k;
    for (int i = 0; i < k->buffers.count; i++)
        e->buffers[i] = pointer_argument(e->w, i);
    for (Ref ref = 0; ref < k->instrs.count; ref++)
        if (e->s->scratch[ref].count)
            e->scratch[ref] =
                write_alloca(e->w, held_dtype(kernel_instr(k, ref)), e->s->scratch[ref].count);
}

// The function is asked for a range of tasks. This part's are numbered after `earlier` others, and
// it runs those that fall in the range. Returns how many the part has in all.
static Register emit_part(Writer *w, const Schedule *schedule, Register earlier) {
    const Kernel *k = schedule->kernel;
    Emitter e = {w,
                 k,
                 schedule,
                 .slots = NEW(w->arena, Register, k->slots.count),
                 .buffers = NEW(w->arena, const char *, k->buffers.count),
                 .scalars = NEW(w->arena, Register, k->instrs.count),
                 .scratch = NEW(w->arena, const char *, k->instrs.count)};
    read_slots(&e);
    IntArray axes = task_axes(&e);
    Register count = count_tasks(&e, axes);
    Register first = write_index(w, "sub", FIRST_TASK, earlier);
    Register last = write_index(w, "sub", LAST_TASK, earlier);
    first = write_binary(w, OP_MAX, first, index_of(w, 0));
    last = write_binary(w, OP_MIN, last, count);

    int join = begin_if(w, is_less(w, first, last));
    find_memory(&e);
    Loop tasks = begin_loop(w, first, last, 1);
    Register task = tasks.counter;
    EACH (const int, axis, axes)
        task = enter_block(&e, *axis, task);
    emit_actions(&e);
    end_loop(w, tasks);
    end_if(w, join);
    return count;
}

const char *emit_module(Arena *arena, Schedules schedules, const Machine *machine) {
    Writer w = writer_in(arena, machine);
    Register count = index_of(&w, 0);
    for (int i = 0; i < schedules.count; i++)
        count = write_index(&w, "add", count, emit_part(&w, schedules.items[i], count));
    return finish_module(&w, count);
}
