// Finds comparisons of the form `scale * axis + offset < constant`, works out where along the axis
// the answer turns, and rebuilds the kernel for each side of that point with the answer folded in.
#include "kernel/split.h"

// scale * axis + offset
typedef struct Linear {
    bool exists;
    int axis; // NONE for a constant
    int64_t scale;
    int64_t offset;
} Linear;

// The range [first, first + extent) of an axis.
typedef struct Window {
    int axis;
    int64_t first;
    int64_t extent;
} Window;

// Whether it can be multiplied by another such number without overflow.
static bool is_small(int64_t number) {
    return number > -INT32_MAX && number < INT32_MAX;
}

// A part starts further along the axis, which moves each access by a number that must be known.
static bool can_narrow(const Kernel *k, int axis) {
    bool is_known = kernel_is_pinned(k, k->extents[axis]);
    EACH (const Access, access, k->accesses)
        is_known &=
            access->strides[axis] == SLOT_ZERO ||
            (kernel_is_pinned(k, access->strides[axis]) && kernel_is_pinned(k, access->offset));
    return is_known;
}

// The instruction's value as a linear function of one axis, if it is one. The search goes only
// `depth` operands deep, which is enough for what the lowering of a cat makes.
static Linear as_linear(const Kernel *k, Ref ref, int depth) {
    const Instr *instr = kernel_instr(k, ref);
    if (instr->dtype != TENON_INT64 || !depth)
        return (Linear){0};
    if (instr->kind == INSTR_AXIS)
        return (Linear){is_small(kernel_extent(k, instr->index)) && can_narrow(k, instr->index),
                        instr->index, 1, 0};
    if (instr->kind == INSTR_SLOT && !kernel_is_pinned(k, instr->index))
        return (Linear){0};
    if (instr->kind == INSTR_CONSTANT || instr->kind == INSTR_SLOT) {
        int64_t value =
            instr->kind == INSTR_SLOT ? k->slots.items[instr->index].value : instr->constant.i64;
        return (Linear){is_small(value), NONE, 0, value};
    }
    if (instr->kind != INSTR_APPLY || (instr->op != OP_ADD && instr->op != OP_MUL))
        return (Linear){0};
    Linear a = as_linear(k, instr->operands[0], depth - 1);
    Linear b = as_linear(k, instr->operands[1], depth - 1);
    if (!a.exists || !b.exists || (a.axis != NONE && b.axis != NONE))
        return (Linear){0};
    bool adds = instr->op == OP_ADD;
    int64_t scale = adds ? a.scale + b.scale : a.scale * b.offset + b.scale * a.offset;
    int64_t offset = adds ? a.offset + b.offset : a.offset * b.offset;
    return (Linear){is_small(scale) && is_small(offset), a.axis == NONE ? b.axis : a.axis, scale,
                    offset};
}

// For a comparison along one axis, a value that is positive exactly where it holds.
static Linear margin_of(const Kernel *k, const Instr *instr) {
    enum { DEPTH = 8 };
    if (instr->kind != INSTR_APPLY || (instr->op != OP_LT && instr->op != OP_LE))
        return (Linear){0};
    Linear a = as_linear(k, instr->operands[0], DEPTH);
    Linear b = as_linear(k, instr->operands[1], DEPTH);
    if (!a.exists || !b.exists || (a.axis == NONE) == (b.axis == NONE))
        return (Linear){0};
    return (Linear){true, a.axis == NONE ? b.axis : a.axis, b.scale - a.scale,
                    b.offset - a.offset + (instr->op == OP_LE)};
}

// The first point of the axis at which the comparison's answer differs from its answer at 0, or 0
// if there is none.
static int64_t turning_point(const Kernel *k, Linear margin) {
    if (!margin.scale || (margin.offset > 0) == (margin.scale > 0))
        return 0;
    int64_t point = margin.scale > 0 ? -margin.offset / margin.scale + 1
                                     : (margin.offset - margin.scale - 1) / -margin.scale;
    return point < kernel_extent(k, margin.axis) ? point : 0;
}

static bool is_true(const Kernel *k, Ref ref) {
    return ref != NONE && kernel_instr(k, ref)->kind == INSTR_CONSTANT &&
           kernel_instr(k, ref)->constant.truth;
}

static Ref rebuild_in_window(Kernel *k, Instr instr, const void *context) {
    const Window *window = context;
    if (kernel_extent(k, window->axis) != window->extent)
        k->extents[window->axis] = kernel_add_slot(k, window->extent);
    if (instr.kind == INSTR_AXIS && instr.index == window->axis && window->first)
        return kernel_binary(k, OP_ADD, kernel_add(k, instr),
                             kernel_int(k, TENON_INT64, window->first));
    if (instr_is_access(&instr)) {
        Access *access = &k->accesses.items[instr.index];
        int64_t skipped = window->first * k->slots.items[access->strides[window->axis]].value;
        if (skipped)
            access->offset = kernel_add_slot(k, k->slots.items[access->offset].value + skipped);
        if (is_true(k, instr.operands[GUARD]))
            instr.operands[GUARD] = NONE;
    }
    Linear margin = margin_of(k, &instr);
    if (margin.exists && !turning_point(k, margin))
        return kernel_int(k, TENON_BOOL, margin.offset > 0);
    return kernel_add(k, instr);
}

static bool split_part(Arena *arena, Parts *parts, int part) {
    const Kernel *k = parts->kernels[part];
    EACH (const Instr, instr, k->instrs) {
        Linear margin = margin_of(k, instr);
        int64_t point =
            margin.exists && k->outer & AXIS_BIT(margin.axis) ? turning_point(k, margin) : 0;
        if (!point)
            continue;
        Window before = {margin.axis, 0, point};
        Window after = {margin.axis, point, kernel_extent(k, margin.axis) - point};
        parts->kernels[part] = kernel_rebuild(arena, k, rebuild_in_window, &before);
        parts->kernels[parts->count++] = kernel_rebuild(arena, k, rebuild_in_window, &after);
        return true;
    }
    return false;
}

Parts kernel_split(Arena *arena, const Kernel *k) {
    Parts parts = {{k}, 1};
    int part = 0; // those before it cannot be split further
    while (part < parts.count && parts.count < MAX_PARTS)
        if (!split_part(arena, &parts, part))
            part++;
    return parts;
}
