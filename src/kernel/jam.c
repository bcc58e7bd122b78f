// Each instruction that varies along the axis is copied for each of a few neighbouring points, and
// the copies stand side by side. Loads that then reach the same element become one.
#include "kernel/unroll.h"

typedef struct Jammer {
    Kernel *k;
    int axis;
    int count;
    Table loads; // by LoadKey
} Jammer;

// Two accesses to one element may name different slots that hold equal numbers. So loads are
// compared by the values of their slots.
typedef struct LoadKey {
    int64_t buffer;
    int64_t offset;
    int64_t operands[MAX_OPERANDS];
    int64_t strides[MAX_AXES];
} LoadKey;

static Ref load_once(Jammer *j, const Access *access, Instr instr) {
    Kernel *k = j->k;
    LoadKey key = {access->buffer, .offset = k->slots.items[access->offset].value};
    for (int i = 0; i < MAX_OPERANDS; i++)
        key.operands[i] = instr.operands[i];
    for (int axis = 0; axis < k->axis_count; axis++)
        key.strides[axis] = k->slots.items[access->strides[axis]].value;
    int *place = table_place(k->arena, &j->loads, &key, sizeof key);
    if (*place == NONE)
        *place = kernel_load(k, access, instr.operands[SHIFT], instr.operands[GUARD]);
    return *place;
}

static Ref copy_at(Jammer *j, Instr instr, int point) {
    Kernel *k = j->k;
    if (instr.kind == INSTR_AXIS) {
        Ref first =
            kernel_binary(k, OP_MUL, kernel_add(k, instr), kernel_int(k, TENON_INT64, j->count));
        return kernel_binary(k, OP_ADD, first, kernel_int(k, TENON_INT64, point));
    }
    if (!instr_is_access(&instr))
        return kernel_add(k, instr);
    Access access = k->accesses.items[instr.index];
    int64_t stride = k->slots.items[access.strides[j->axis]].value;
    access.offset = kernel_add_slot(k, k->slots.items[access.offset].value + point * stride);
    access.strides[j->axis] = kernel_add_slot(k, j->count * stride);
    if (instr.kind == INSTR_LOAD)
        return load_once(j, &access, instr);
    kernel_combine(k, instr.op, &access, instr.operands[SHIFT], instr.operands[VALUE],
                   instr.operands[GUARD]);
    return NONE;
}

int jammable_points(const Kernel *k, int axis, int most) {
    bool can = kernel_is_pinned(k, k->extents[axis]);
    EACH (const Instr, instr, k->instrs)
        can &= instr->kind != INSTR_REDUCE;
    EACH (const Access, access, k->accesses) {
        can &= kernel_is_pinned(k, access->offset);
        EACH_AXIS (along, kernel_axes(k))
            can &= kernel_is_pinned(k, access->strides[along]);
    }
    int count = can ? most : 1;
    while (count > 1 && kernel_extent(k, axis) % count)
        count--;
    return count;
}

Kernel *kernel_jam(Arena *arena, const Kernel *kernel, int axis, int count) {
    Jammer j = {kernel_create_like(arena, kernel), axis, .count = count};
    int instrs = kernel->instrs.count;
    Ref *moved = NEW(arena, Ref, (int64_t)count * instrs);
    j.k->extents[axis] = kernel_add_slot(j.k, kernel_extent(kernel, axis) / count);
    j.k->is_jammed = true;
    for (Ref ref = 0; ref < instrs; ref++) {
        for (int point = 0; point < count; point++) {
            Ref *own = moved + (ptrdiff_t)point * instrs;
            Instr instr = kernel_moved_instr(kernel, ref, own);
            if (kernel_varies(kernel, ref, axis))
                own[ref] = copy_at(&j, instr, point);
            else
                own[ref] = point ? moved[ref] : kernel_add(j.k, instr);
        }
    }
    return j.k;
}
