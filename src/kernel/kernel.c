// Building Kernel IR, and simplifying it as it is built.
#include "kernel/kernel.h"

#include <assert.h>

Fit fit_for(double least, double greatest) {
    Nibbles nibbles = nibbles_for(least, greatest);
    if (nibbles)
        return nibbles == NIBBLES_SIGNED ? FITS_SIGNED_NIBBLE : FITS_UNSIGNED_NIBBLE;
    return least >= -LARGEST_REDUCED && greatest <= LARGEST_REDUCED ? FITS_REDUCED : FITS_DTYPE;
}

Kernel *kernel_create(Arena *arena) {
    Kernel *k = NEW(arena, Kernel, 1);
    k->arena = arena;
    PUSH(arena, k->slots, (Slot){0, .pinned = true});
    PUSH(arena, k->slots, (Slot){1, .pinned = true});
    return k;
}

#define COPY_ARRAY(arena, array)                                                                   \
    ((array).capacity = (array).count,                                                             \
     (array).items =                                                                               \
         arena_copy(arena, (array).items, (size_t)(array).count * sizeof *(array).items))

Kernel *kernel_create_like(Arena *arena, const Kernel *kernel) {
    Kernel *k = arena_copy(arena, kernel, sizeof *kernel);
    k->arena = arena;
    k->instrs.items = NULL;
    k->instrs.count = k->instrs.capacity = 0;
    k->known = (Table){0};
    COPY_ARRAY(arena, k->slots);
    COPY_ARRAY(arena, k->buffers);
    COPY_ARRAY(arena, k->scalars);
    COPY_ARRAY(arena, k->accesses);
    return k;
}

Kernel *kernel_copy(Arena *arena, const Kernel *kernel) {
    Kernel *k = kernel_create_like(arena, kernel);
    k->instrs = kernel->instrs;
    COPY_ARRAY(arena, k->instrs);
    return k;
}

// Apart from 0 and 1, equal values do not share a slot, since for another shape they may differ.
int kernel_add_slot(Kernel *k, int64_t value) {
    if (value == 0 || value == 1)
        return value ? SLOT_ONE : SLOT_ZERO;
    PUSH(k->arena, k->slots, (Slot){value, .pinned = true});
    return k->slots.count - 1;
}

int kernel_add_passed_slot(Kernel *k, int64_t value, int64_t most) {
    PUSH(k->arena, k->slots, (Slot){value, false, most});
    return k->slots.count - 1;
}

int kernel_add_axis(Kernel *k, int64_t extent, bool outer) {
    assert(k->axis_count < MAX_AXES);
    k->extents[k->axis_count] = kernel_add_slot(k, extent);
    k->outer |= outer ? AXIS_BIT(k->axis_count) : 0;
    return k->axis_count++;
}

static AxisSet axes_of(const Kernel *k, const Instr *instr) {
    AxisSet axes = instr->kind == INSTR_AXIS ? AXIS_BIT(instr->index) : 0;
    EACH_OPERAND (operand, instr)
        axes |= kernel_instr(k, *operand)->axes;
    if (instr_is_access(instr))
        for (int axis = 0; axis < k->axis_count; axis++)
            if (k->accesses.items[instr->index].strides[axis] != SLOT_ZERO)
                axes |= AXIS_BIT(axis);
    if (instr_is_effect(instr) && k->is_ordered)
        return kernel_axes(k);
    // Effects happen once for each outer point, even where their operands do not change.
    if (instr->kind == INSTR_REDUCE)
        return k->outer;
    return instr->kind == INSTR_STORE ? k->outer | axes : axes;
}

static bool is_constant(const Kernel *k, Ref ref) {
    return kernel_instr(k, ref)->kind == INSTR_CONSTANT;
}

// A simpler instruction with the same value, or NONE.
static Ref fold(Kernel *k, const Instr *instr) {
    assert(k->instrs.items && "operands come before their users");
    const Ref *operands = instr->operands;
    const Instr *first = kernel_instr(k, operands[0]);
    bool converts = instr->op == OP_CAST || instr->op == OP_BITCAST;
    if (instr->op == OP_COPY || (converts && first->dtype == instr->dtype))
        return operands[0];
    if (instr->op == OP_BITCAST && first->kind == INSTR_APPLY && first->op == OP_BITCAST)
        return kernel_bitcast(k, instr->dtype, first->operands[0]);
    if (instr->op == OP_WHERE && is_constant(k, operands[0]))
        return operands[first->constant.truth ? 1 : 2];
    if (instr->op == OP_WHERE && operands[1] == operands[2])
        return operands[1];

    Scalar values[MAX_ARITY];
    int arity = op_arity(instr->op);
    for (int i = 0; i < arity; i++) {
        if (!is_constant(k, operands[i]))
            return NONE;
        values[i] = kernel_instr(k, operands[i])->constant;
    }
    DType from = kernel_dtype(k, operands[arity - 1]);
    return kernel_constant(k, instr->dtype, op_evaluate(instr->op, instr->dtype, from, values));
}

Ref kernel_add(Kernel *k, Instr instr) {
    Ref folded = instr.kind == INSTR_APPLY ? fold(k, &instr) : NONE;
    if (folded != NONE)
        return folded;
    instr.axes = axes_of(k, &instr);
    if (instr.kind == INSTR_STORE)
        instr.over = instr.axes & ~k->outer;
    int *known = table_place(k->arena, &k->known, &instr, sizeof instr);
    if (*known == NONE) {
        PUSH(k->arena, k->instrs, instr);
        *known = k->instrs.count - 1;
    }
    return *known;
}

static Ref add(Kernel *k, InstrKind kind, Op op, DType dtype, Ref a, Ref b, Ref c) {
    return kernel_add(k, (Instr){kind, op, dtype, .operands = {a, b, c, NONE}});
}

Ref kernel_leaf(Kernel *k, InstrKind kind, DType dtype, int index) {
    return kernel_add(k,
                      (Instr){kind, OP_COPY, dtype, index, .operands = {NONE, NONE, NONE, NONE}});
}

Ref kernel_constant(Kernel *k, DType dtype, Scalar constant) {
    return kernel_add(k, (Instr){INSTR_CONSTANT, OP_COPY, dtype,
                                 .operands = {NONE, NONE, NONE, NONE}, .constant = constant});
}

Ref kernel_float(Kernel *k, DType dtype, double number) {
    return kernel_constant(k, dtype, scalar_from_double(dtype, number));
}

Ref kernel_int(Kernel *k, DType dtype, int64_t number) {
    return kernel_constant(k, dtype, scalar_from_int(dtype, number));
}

Ref kernel_unary(Kernel *k, Op op, Ref a) {
    return add(k, INSTR_APPLY, op, kernel_dtype(k, a), a, NONE, NONE);
}

Ref kernel_binary(Kernel *k, Op op, Ref a, Ref b) {
    DType dtype = op_is_comparison(op) ? TENON_BOOL : kernel_dtype(k, a);
    return add(k, INSTR_APPLY, op, dtype, a, b, NONE);
}

Ref kernel_where(Kernel *k, Ref condition, Ref a, Ref b) {
    return add(k, INSTR_APPLY, OP_WHERE, kernel_dtype(k, a), condition, a, b);
}

Ref kernel_fma(Kernel *k, Ref a, Ref b, Ref c) {
    return add(k, INSTR_APPLY, OP_FMA, kernel_dtype(k, a), a, b, c);
}

Ref kernel_cast(Kernel *k, DType dtype, Ref a) {
    return add(k, INSTR_APPLY, OP_CAST, dtype, a, NONE, NONE);
}

Ref kernel_bitcast(Kernel *k, DType dtype, Ref a) {
    return add(k, INSTR_APPLY, OP_BITCAST, dtype, a, NONE, NONE);
}

Ref kernel_call(Kernel *k, Op op, Ref a, Ref b, Ref when, Ref otherwise) {
    return kernel_add(
        k, (Instr){INSTR_CALL, op, kernel_dtype(k, a), .operands = {a, b, when, otherwise}});
}

static Ref add_access(Kernel *k, InstrKind kind, Op op, const Access *access, Ref value, Ref shift,
                      Ref guard) {
    PUSH(k->arena, k->accesses, *access);
    return kernel_add(k, (Instr){kind, op, k->buffers.items[access->buffer], k->accesses.count - 1,
                                 .operands = {value, shift, guard, NONE}});
}

Ref kernel_load(Kernel *k, const Access *access, Ref shift, Ref guard) {
    return add_access(k, INSTR_LOAD, OP_COPY, access, NONE, shift, guard);
}

void kernel_store(Kernel *k, const Access *access, Ref shift, Ref value) {
    kernel_combine(k, OP_COPY, access, shift, value, NONE);
}

void kernel_combine(Kernel *k, Op op, const Access *access, Ref shift, Ref value, Ref guard) {
    add_access(k, INSTR_STORE, op, access, value, shift, guard);
}

Ref kernel_contract(Kernel *k, Ref a, Ref b, AxisSet over, int longest_run) {
    return kernel_add(k, (Instr){INSTR_REDUCE, OP_FMA, kernel_dtype(k, a), longest_run,
                                 .operands = {a, b, NONE, NONE}, .over = over});
}

Ref kernel_contraction(const Kernel *k) {
    for (Ref ref = 0; ref < k->instrs.count; ref++)
        if (kernel_instr(k, ref)->kind == INSTR_REDUCE && kernel_instr(k, ref)->op == OP_FMA)
            return ref;
    return NONE;
}

Ref kernel_reduce(Kernel *k, Op op, Ref value, AxisSet over) {
    return kernel_add(k, (Instr){INSTR_REDUCE, op, kernel_dtype(k, value),
                                 .operands = {value, NONE, NONE, NONE}, .over = over});
}

int64_t kernel_stride(const Kernel *k, Ref ref, int axis) {
    return k->slots.items[kernel_access(k, ref)->strides[axis]].value;
}

int64_t kernel_points(const Kernel *k, AxisSet axes) {
    int64_t points = 1;
    EACH_AXIS (axis, axes)
        points *= kernel_extent(k, axis);
    return points;
}

int kernel_slot_argument(const Kernel *k, int slot) {
    int position = k->buffers.count + k->scalars.count;
    for (int i = 0; i < slot; i++)
        position += !k->slots.items[i].pinned;
    return position;
}

int kernel_argument_count(const Kernel *k) {
    return kernel_slot_argument(k, k->slots.count);
}

void kernel_pass_slots(const Kernel *k, Argument *arguments) {
    Argument *next = arguments + kernel_slot_argument(k, 0);
    EACH (const Slot, slot, k->slots)
        if (!slot->pinned)
            (next++)->scalar.i64 = slot->value;
}

bool *kernel_live(Arena *arena, const Kernel *k, Ref wanted, Ref given) {
    bool *live = NEW(arena, bool, k->instrs.count);
    for (Ref ref = k->instrs.count - 1; ref >= 0; ref--) {
        const Instr *instr = kernel_instr(k, ref);
        live[ref] |= wanted == NONE ? instr->kind == INSTR_STORE : ref == wanted;
        if (live[ref] && ref != given)
            EACH_OPERAND (operand, instr)
                live[*operand] = true;
    }
    return live;
}

Instr kernel_moved_instr(const Kernel *k, Ref ref, const Ref *moved) {
    Instr instr = *kernel_instr(k, ref);
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (instr.operands[i] != NONE)
            instr.operands[i] = moved[instr.operands[i]];
    return instr;
}

Kernel *kernel_rebuild(Arena *arena, const Kernel *kernel, Rebuild rebuild, const void *context) {
    const bool *live = kernel_live(arena, kernel, NONE, NONE);
    Kernel *k = kernel_create_like(arena, kernel);
    Ref *moved = NEW(arena, Ref, kernel->instrs.count);
    for (Ref ref = 0; ref < kernel->instrs.count; ref++) {
        if (!live[ref])
            continue;
        Instr instr = kernel_moved_instr(kernel, ref, moved);
        moved[ref] = rebuild ? rebuild(k, instr, context) : kernel_add(k, instr);
    }
    return rebuild ? kernel_rebuild(arena, k, NULL, NULL) : k;
}

#define APPEND_ARRAY(text, array)                                                                  \
    (text_append(text, &(array).count, sizeof(array).count),                                       \
     text_append(text, (array).items, (size_t)(array).count * sizeof *(array).items))

void kernel_skeleton(const Kernel *k, Text *bytes) {
    int head[] = {k->axis_count,  (int)k->outer,  k->is_ordered,     k->keeps_order,
                  k->allows_tf32, k->slots.count, k->accesses.count, k->instrs.count};
    text_append(bytes, head, sizeof head);
    text_append(bytes, k->extents, (size_t)k->axis_count * sizeof k->extents[0]);
    APPEND_ARRAY(bytes, k->buffers);
    APPEND_ARRAY(bytes, k->scalars);
    EACH (const Access, access, k->accesses) {
        int numbers[] = {access->buffer, access->offset, access->is_frozen, (int)access->fit,
                         access->is_padded};
        text_append(bytes, numbers, sizeof numbers);
        text_append(bytes, access->strides, (size_t)k->axis_count * sizeof access->strides[0]);
    }
    EACH (const Instr, instr, k->instrs) {
        Instr blank = *instr;
        blank.constant = (Scalar){0};
        text_append(bytes, &blank, sizeof blank);
    }
}

void kernel_identity(const Kernel *k, Text *bytes) {
    kernel_skeleton(k, bytes);
    text_append(bytes, &k->is_widened, sizeof k->is_widened);
    EACH (const Instr, instr, k->instrs)
        if (instr->kind == INSTR_CONSTANT)
            text_append(bytes, &instr->constant, sizeof instr->constant);
    EACH (const Slot, slot, k->slots) {
        text_append(bytes, &slot->pinned, sizeof slot->pinned);
        text_append(bytes, slot->pinned ? &slot->value : &slot->most, sizeof slot->value);
    }
}
