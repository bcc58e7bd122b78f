#include "kernel/unroll.h"

// One point of the inner axes.
typedef struct Point {
    AxisSet axes;
    int64_t at[MAX_AXES];
} Point;

static Ref at_point(Kernel *k, Instr instr, const Point *point) {
    if (instr.kind == INSTR_AXIS)
        return kernel_int(k, TENON_INT64, point->at[instr.index]);
    if (instr.kind != INSTR_LOAD)
        return kernel_add(k, instr);
    Access access = k->accesses.items[instr.index];
    int64_t offset = k->slots.items[access.offset].value;
    EACH_AXIS (axis, point->axes) {
        offset += point->at[axis] * k->slots.items[access.strides[axis]].value;
        access.strides[axis] = SLOT_ZERO;
    }
    access.offset = kernel_add_slot(k, offset);
    return kernel_load(k, &access, instr.operands[SHIFT], instr.operands[GUARD]);
}

// Adds a copy of everything before `sum` that varies with its axes, and notes where each went.
static void copy_factors(Kernel *k, const Instr *sum, const Point *point, int count, Ref *moved) {
    for (Ref ref = 0; ref < count; ref++) {
        Instr instr = *kernel_instr(k, ref);
        for (int i = 0; i < MAX_OPERANDS; i++)
            instr.operands[i] = instr.operands[i] == NONE ? NONE : moved[instr.operands[i]];
        moved[ref] = instr.axes & sum->over ? at_point(k, instr, point) : ref;
    }
}

static Ref unroll(Kernel *k, Instr instr, const void *unused) {
    (void)unused;
    if (instr.kind != INSTR_REDUCE)
        return kernel_add(k, instr);
    int count = k->instrs.count;
    Ref *moved = NEW(k->arena, Ref, count);
    Ref total = kernel_int(k, instr.dtype, 0);
    for (int64_t i = 0; i < kernel_points(k, instr.over); i++) {
        Point point = {.axes = instr.over};
        int64_t rest = i;
        for (int axis = k->axis_count - 1; axis >= 0; axis--) {
            if (instr.over & AXIS_BIT(axis)) {
                point.at[axis] = rest % kernel_extent(k, axis);
                rest /= kernel_extent(k, axis);
            }
        }
        copy_factors(k, &instr, &point, count, moved);
        Ref a = moved[instr.operands[0]];
        Ref b = moved[instr.operands[1]];
        total = dtype_is_float(instr.dtype)
                    ? kernel_fma(k, a, b, total)
                    : kernel_binary(k, OP_ADD, kernel_binary(k, OP_MUL, a, b), total);
    }
    return total;
}

Kernel *kernel_unroll(Arena *arena, const Kernel *kernel) {
    return kernel_rebuild(arena, kernel_rebuild(arena, kernel, unroll, NULL), NULL, NULL);
}
