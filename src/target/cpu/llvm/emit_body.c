// The inside of a loop: each instruction in turn, for each copy.
#include "target/cpu/llvm/emitter.h"

#include "base/element/functions.h"

typedef Register Copies[MAX_UNROLL];

typedef struct BodyEmitter {
    Emitter *e;
    Writer *w;
    const Body *body;
    int axis;        // that the lanes run along, or NONE
    Copies within;   // each copy's place along it
    Copies *vectors; // by instruction
} BodyEmitter;

static Register coordinate(Emitter *e, int axis, Register within) {
    return write_index(e->w, "add", e->start[axis], within);
}

Register access_offset(Emitter *e, Ref ref, int lane_axis, Register within) {
    const Access *access = kernel_access(e->k, ref);
    Register offset = e->slots[access->offset];
    for (int axis = 0; axis < e->k->axis_count; axis++) {
        if (access->strides[axis] == SLOT_ZERO)
            continue;
        Register place = coordinate(e, axis, axis == lane_axis ? within : e->within[axis]);
        offset = write_index(e->w, "add", offset,
                             write_index(e->w, "mul", place, e->slots[access->strides[axis]]));
    }
    return offset;
}

Location scratch_location(Emitter *e, Ref ref, int lane_axis, Register within, int lanes) {
    const int64_t *strides = e->s->scratch[ref].strides;
    Register offset = within;
    for (int axis = 0; axis < e->k->axis_count; axis++)
        if (strides[axis] && axis != lane_axis)
            offset = write_index(
                e->w, "add", offset,
                write_index(e->w, "mul", e->within[axis], index_of(e->w, strides[axis])));
    return location_at(e->scratch[ref], held_dtype(kernel_instr(e->k, ref)), lanes, offset);
}

static Location kept_location(BodyEmitter *b, Ref ref, int copy) {
    return scratch_location(b->e, ref, b->axis, b->within[copy], b->body->lanes);
}

static bool is_vector(const BodyEmitter *b, Ref ref) {
    return b->axis != NONE && kernel_varies(b->e->k, ref, b->axis);
}

// A vector that this body has not computed is in its scratch array.
static Register operand(BodyEmitter *b, Ref ref, int copy) {
    if (ref == NONE)
        return (Register){0};
    if (!is_vector(b, ref))
        return b->e->scalars[ref];
    if (!b->vectors[ref][copy].name)
        b->vectors[ref][copy] = write_cast(b->w, kernel_dtype(b->e->k, ref),
                                           write_load(b->w, kept_location(b, ref, copy)));
    return b->vectors[ref][copy];
}

// The same, but a scalar is repeated in every lane, once for all the copies.
static Register vector_operand(BodyEmitter *b, Ref ref, int copy) {
    if (b->axis == NONE || is_vector(b, ref))
        return operand(b, ref, copy);
    if (!b->vectors[ref][0].name)
        b->vectors[ref][0] = splat(b->w, b->e->scalars[ref], b->body->lanes);
    return b->vectors[ref][0];
}

static Register mask_of(const BodyEmitter *b, int copy) {
    return copy == b->body->copies - 1 ? b->body->mask : (Register){0};
}

static Location access_location(BodyEmitter *b, Ref ref, int copy) {
    Emitter *e = b->e;
    const Instr *instr = kernel_instr(e->k, ref);
    const Access *access = &e->k->accesses.items[instr->index];
    Location at = location_at(e->buffers[access->buffer], instr->dtype, b->body->lanes,
                              access_offset(e, ref, b->axis, b->within[copy]));
    if (b->axis != NONE) {
        Slot stride = e->k->slots.items[access->strides[b->axis]];
        at.known_stride = stride.value;
        at.stride = stride.pinned ? (Register){0} : e->slots[access->strides[b->axis]];
    }
    Register shift = operand(b, instr->operands[SHIFT], copy);
    Register guard = operand(b, instr->operands[GUARD], copy);
    at.mask = mask_of(b, copy);
    if (shift.lanes)
        at.shift = shift;
    else if (shift.name)
        at.offset = write_index(b->w, "add", at.offset, shift);
    if (guard.lanes)
        at.mask = at.mask.name ? write_binary(b->w, OP_AND, at.mask, guard) : guard;
    else
        at.guard = guard;
    return at;
}

static Register emit_axis(BodyEmitter *b, int axis, int copy) {
    if (axis != b->axis)
        return coordinate(b->e, axis, b->e->within[axis]);
    return write_index(b->w, "add", lane_numbers(b->w, b->body->lanes),
                       coordinate(b->e, axis, b->within[copy]));
}

static Register emit_value(BodyEmitter *b, Ref ref, int copy) {
    Emitter *e = b->e;
    const Instr *instr = kernel_instr(e->k, ref);
    Register operands[MAX_ARITY] = {0};
    switch (instr->kind) {
    case INSTR_CONSTANT: return constant_of(b->w, instr->dtype, instr->constant);
    case INSTR_SLOT: return e->slots[instr->index];
    case INSTR_AXIS: return emit_axis(b, instr->index, copy);
    case INSTR_LOAD: return write_load(b->w, access_location(b, ref, copy));
    case INSTR_SCALAR: {
        int per_argument = (int)sizeof(Argument) / dtype_size(instr->dtype);
        int64_t offset = (int64_t)(e->k->buffers.count + instr->index) * per_argument;
        return write_load(b->w,
                          location_at("%arguments", instr->dtype, SCALAR, index_of(b->w, offset)));
    }
    case INSTR_APPLY:
        for (int i = 0; i < op_arity(instr->op); i++)
            operands[i] = vector_operand(b, instr->operands[i], copy);
        return write_op(b->w, instr->op, instr->dtype, operands);
    case INSTR_CALL:
    case INSTR_REDUCE:
    case INSTR_STORE: break; // these take all copies at once
    }
    return (Register){0};
}

// ---- Calls ----

static Location call_buffer(BodyEmitter *b, int buffer, DType dtype, int copy) {
    const char **place = &b->e->call_buffers[buffer];
    if (!*place)
        *place = write_alloca(b->w, TENON_FLOAT64, (int64_t)MAX_UNROLL * b->e->s->lanes);
    return location_at(*place, dtype, b->body->lanes,
                       index_of(b->w, (int64_t)copy * b->body->lanes));
}

// All copies go to the library in one call, through the stack.
static void call_library(BodyEmitter *b, const Instr *instr, const Copies *operands,
                         Copies results) {
    Writer *w = b->w;
    for (int i = 0; i < 2; i++)
        for (int copy = 0; copy < b->body->copies; copy++)
            write_store(w, call_buffer(b, i + 1, instr->dtype, copy),
                        operands[i % op_arity(instr->op)][copy]);
    const char *entry = write_named(w, "getelementptr ptr, ptr %%functions, i64 %d",
                                    function_index(instr->op, instr->dtype));
    const char *function = write_named(w, "load ptr, ptr %s", entry);
    const char *out = call_buffer(b, 0, instr->dtype, 0).base;
    write_line(w, "call void %s(ptr %s, ptr %s, ptr %s, i64 %d)", function, out,
               b->e->call_buffers[1], b->e->call_buffers[2],
               b->body->lanes ? b->body->lanes * b->body->copies : 1);
    for (int copy = 0; copy < b->body->copies; copy++)
        results[copy] = write_load(w, call_buffer(b, 0, instr->dtype, copy));
}

static Register any_lane(Writer *w, Register truth) {
    if (!truth.lanes)
        return truth;
    const char *bits = write_named(w, "bitcast %s to i%d", typed(w, truth), truth.lanes);
    return write_value(w, TENON_BOOL, SCALAR, "icmp ne i%d %s, 0", truth.lanes, bits);
}

// A call with a WHEN operand is a rare path. It is branched around unless some lane of some copy
// needs it.
static void emit_call(BodyEmitter *b, const Instr *instr, Copies results) {
    Writer *w = b->w;
    Copies operands[MAX_OPERANDS] = {0};
    Register needed = {0};
    for (int copy = 0; copy < b->body->copies; copy++) {
        for (int i = 0; i < MAX_OPERANDS; i++)
            if (instr->operands[i] != NONE)
                operands[i][copy] = vector_operand(b, instr->operands[i], copy);
        Register when = operands[WHEN][copy];
        needed = needed.name ? write_binary(w, OP_OR, needed, when) : when;
    }
    if (!needed.name) {
        call_library(b, instr, (const Copies *)operands, results);
        return;
    }
    Register is_rare = any_lane(w, needed);
    int common = w->block;
    int join = begin_if(w, is_rare);
    call_library(b, instr, (const Copies *)operands, results);
    for (int copy = 0; copy < b->body->copies; copy++)
        results[copy] =
            write_where(w, operands[WHEN][copy], results[copy], operands[OTHERWISE][copy]);
    int rare = w->block;
    end_if(w, join);
    for (int copy = 0; copy < b->body->copies; copy++)
        results[copy] =
            write_value(w, instr->dtype, b->body->lanes, "phi %s [%s, %%block%d], [%s, %%block%d]",
                        type_text(w, instr->dtype, b->body->lanes), results[copy].name, rare,
                        operands[OTHERWISE][copy].name, common);
}

// ---- Effects ----

// Returns the total so far.
static Register accumulate(Writer *w, Op op, Location totals, Register value) {
    Register total = write_binary(w, op, write_load(w, totals), write_cast(w, totals.dtype, value));
    write_store(w, totals, total);
    return write_cast(w, value.dtype, total);
}

// Down columns, each copy has totals of its own in a scratch array. Along a row the copies are
// combined in pairs first, so that the loop carries one vector of totals.
static void emit_reduce(BodyEmitter *b, Ref ref) {
    const Instr *instr = kernel_instr(b->e->k, ref);
    bool along_row = b->e->s->column_axis == NONE;
    Register identity = constant_of(b->w, instr->dtype, op_identity(instr->op, instr->dtype));
    Copies values = {0};
    int count = b->body->copies;
    for (int copy = 0; copy < count; copy++) {
        values[copy] = vector_operand(b, instr->operands[VALUE], copy);
        if (!along_row)
            b->vectors[ref][copy] =
                accumulate(b->w, instr->op, kept_location(b, ref, copy), values[copy]);
        else if (mask_of(b, copy).name)
            values[copy] = write_where(b->w, mask_of(b, copy), values[copy], identity);
    }
    if (!along_row)
        return;
    Location totals =
        location_at(b->e->scratch[ref], held_dtype(instr), b->body->lanes, index_of(b->w, 0));
    for (int distance = 1; distance < count; distance *= 2)
        for (int copy = 0; copy + distance < count; copy += 2 * distance)
            values[copy] = write_binary(b->w, instr->op, values[copy], values[copy + distance]);
    b->vectors[ref][0] = accumulate(b->w, instr->op, totals, values[0]);
}

static void emit_instruction(BodyEmitter *b, Ref ref) {
    const Instr *instr = kernel_instr(b->e->k, ref);
    Register *results = b->vectors[ref];
    if (instr->kind == INSTR_REDUCE) {
        emit_reduce(b, ref);
    } else if (instr->kind == INSTR_CALL) {
        emit_call(b, instr, results);
    } else {
        for (int copy = 0; copy < b->body->copies; copy++)
            results[copy] = emit_value(b, ref, copy);
    }
    if (b->axis == NONE)
        b->e->scalars[ref] = results[0];
}

static void emit_store(BodyEmitter *b, Ref ref) {
    const Instr *instr = kernel_instr(b->e->k, ref);
    for (int copy = 0; copy < b->body->copies; copy++) {
        Register value = vector_operand(b, instr->operands[VALUE], copy);
        Location at = access_location(b, ref, copy);
        if (instr->op != OP_COPY)
            value = write_binary(b->w, instr->op, write_load(b->w, at), value);
        write_store(b->w, at, value);
    }
}

// A lookup's shift as it will be some steps later. Finding it reads memory, so the steps stop at
// the end of the axis.
static Register later_shift(const Emitter *e, Fetch fetch) {
    Ref shift = kernel_instr(e->k, fetch.ref)->operands[SHIFT];
    Writer *w = e->w;
    Emitter later = *e;
    later.scalars = arena_copy(w->arena, e->scalars, (size_t)e->k->instrs.count * sizeof(Register));
    Register last = write_index(w, "sub", e->slots[e->k->extents[fetch.axis]], index_of(w, 1));
    later.within[fetch.axis] = write_binary(
        w, OP_MIN, write_index(w, "add", e->within[fetch.axis], index_of(w, fetch.steps)),
        write_index(w, "sub", last, e->start[fetch.axis]));
    Action action = {.kind = ACTION_SCALARS};
    const bool *live = kernel_live(w->arena, e->k, shift, NONE);
    for (Ref ref = 0; ref <= shift; ref++)
        if (live[ref] && kernel_varies(e->k, ref, fetch.axis))
            PUSH(w->arena, action.refs, ref);
    emit_body(&later, &(Body){&action, SCALAR, .copies = 1});
    return later.scalars[shift];
}

void emit_fetch(Emitter *e, Fetch fetch, int lane_axis, Register within, int64_t count) {
    Writer *w = e->w;
    const Access *access = kernel_access(e->k, fetch.ref);
    DType dtype = kernel_dtype(e->k, fetch.ref);
    Register ahead =
        write_index(w, "mul", e->slots[access->strides[fetch.axis]], index_of(w, fetch.steps));
    Register offset = write_index(w, "add", access_offset(e, fetch.ref, lane_axis, within), ahead);
    if (fetch.is_lookup)
        offset = write_index(w, "add", offset, later_shift(e, fetch));
    const char *pointer = write_named(w, "getelementptr i%d, ptr %s, %s", 8 * dtype_size(dtype),
                                      e->buffers[access->buffer], typed(w, offset));
    (fetch.is_lookup ? write_near_prefetch : write_prefetch)(w, pointer, count * dtype_size(dtype));
}

// Stores come last, since one may overwrite what a load reads.
void emit_body(Emitter *e, const Body *body) {
    const Action *action = body->action;
    BodyEmitter b = {e, e->w, body, body->lanes ? action->axis : NONE,
                     .vectors = NEW(e->w->arena, Copies, e->k->instrs.count)};
    if (body->lanes)
        for (int copy = 0; copy < body->copies; copy++)
            b.within[copy] =
                write_index(e->w, "add", body->within, index_of(e->w, (int64_t)copy * body->lanes));
    EACH (const Fetch, fetch, action->fetches)
        if (!fetch->is_lookup)
            emit_fetch(e, *fetch, b.axis, body->within, (int64_t)body->copies * body->lanes);
    EACH (const Ref, ref, action->refs)
        if (kernel_instr(e->k, *ref)->kind != INSTR_STORE)
            emit_instruction(&b, *ref);
    EACH (const Ref, ref, action->kept)
        for (int copy = 0; copy < body->copies; copy++)
            write_store(e->w, kept_location(&b, *ref, copy), operand(&b, *ref, copy));
    EACH (const Ref, ref, action->refs)
        if (kernel_instr(e->k, *ref)->kind == INSTR_STORE)
            emit_store(&b, *ref);
}
