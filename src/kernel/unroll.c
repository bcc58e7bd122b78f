// The instructions that compute a term, or a product's two factors, are copied once for each, with
// their loads moved to its place. The inner axes then take fewer, longer steps, or
// disappear.
#include "kernel/unroll.h"

#include "base/datum/layout.h"

// Each multiply-add waits for the one before it. So a long sum is split into several chains, which
// the processor can work on side by side.
enum { LONGEST_CHAIN = 16 };

int64_t unrolled_chains(int64_t terms) {
    return divide_up(terms, LONGEST_CHAIN);
}

// Each step along an inner axis now covers `sides` of its old points. `at` is one of those.
typedef struct Unrolling {
    AxisSet axes;
    int64_t sides[MAX_AXES];
    int64_t at[MAX_AXES];
    int64_t terms;
} Unrolling;

static Unrolling plan_unrolling(const Kernel *k, int64_t most) {
    Unrolling u = {kernel_inner_axes(k), .terms = 1};
    for (int axis = k->axis_count - 1; axis >= 0; axis--) {
        bool is_pinned = u.axes & AXIS_BIT(axis) && kernel_is_pinned(k, k->extents[axis]);
        int64_t side = is_pinned ? min_int(most / u.terms, kernel_extent(k, axis)) : 1;
        while (side > 1 && kernel_extent(k, axis) % side)
            side--;
        // Writing out part of an axis multiplies its stride, which must therefore be known now.
        EACH (const Access, access, k->accesses)
            if (side < kernel_extent(k, axis) && !kernel_is_pinned(k, access->strides[axis]))
                side = 1;
        u.terms *= u.sides[axis] = side;
        most = side == kernel_extent(k, axis) ? most : u.terms;
    }
    return u;
}

// Whether the kernel does nothing along its inner axes but one sum over them all.
static bool is_one_sum(const Kernel *k) {
    int sums = 0;
    EACH (const Instr, instr, k->instrs) {
        if (instr->kind == INSTR_STORE && instr->axes & ~k->outer)
            return false;
        if (instr->kind != INSTR_REDUCE)
            continue;
        if ((instr->op != OP_ADD && instr->op != OP_FMA) || instr->over != kernel_inner_axes(k))
            return false;
        sums++;
    }
    return sums == 1 && !k->is_ordered;
}

int64_t unrollable_terms(const Kernel *kernel, int64_t most) {
    return is_one_sum(kernel) ? plan_unrolling(kernel, most).terms : 1;
}

static bool is_whole(const Kernel *k, const Unrolling *u, int axis) {
    return u->sides[axis] == kernel_extent(k, axis);
}

// Moves an access by a slot times a number: in its offset if that can be known, or else at run
// time.
static void move_access(Kernel *k, Access *access, Ref *shift, int slot, int64_t times) {
    if (kernel_is_pinned(k, slot) && kernel_is_pinned(k, access->offset)) {
        access->offset = kernel_add_slot(k, k->slots.items[access->offset].value +
                                                times * k->slots.items[slot].value);
        return;
    }
    Ref distance = kernel_binary(k, OP_MUL, kernel_leaf(k, INSTR_SLOT, TENON_INT64, slot),
                                 kernel_int(k, TENON_INT64, times));
    *shift = *shift == NONE ? distance : kernel_binary(k, OP_ADD, *shift, distance);
}

static Ref at_point(Kernel *k, Instr instr, const Unrolling *u) {
    if (instr.kind == INSTR_AXIS) {
        Ref within = kernel_int(k, TENON_INT64, u->at[instr.index]);
        Ref start = kernel_binary(k, OP_MUL, kernel_add(k, instr),
                                  kernel_int(k, TENON_INT64, u->sides[instr.index]));
        return is_whole(k, u, instr.index) ? within : kernel_binary(k, OP_ADD, start, within);
    }
    if (instr.kind != INSTR_LOAD)
        return kernel_add(k, instr);
    Access access = k->accesses.items[instr.index];
    EACH_AXIS (axis, u->axes) {
        int64_t stride = k->slots.items[access.strides[axis]].value;
        if (u->at[axis] && stride)
            move_access(k, &access, &instr.operands[SHIFT], access.strides[axis], u->at[axis]);
        if (u->sides[axis] > 1)
            access.strides[axis] =
                kernel_add_slot(k, is_whole(k, u, axis) ? 0 : stride * u->sides[axis]);
    }
    return kernel_load(k, &access, instr.operands[SHIFT], instr.operands[GUARD]);
}

// Copies those of the first `count` instructions that vary with the inner axes, for one term.
static void copy_term(Kernel *k, Unrolling *u, int64_t term, int count, Ref *moved) {
    for (int axis = k->axis_count - 1; axis >= 0; term /= u->sides[axis--])
        u->at[axis] = term % u->sides[axis];
    for (Ref ref = 0; ref < count; ref++) {
        Instr instr = kernel_moved_instr(k, ref, moved);
        moved[ref] = instr.axes & u->axes ? at_point(k, instr, u) : ref;
    }
}

static Ref multiply_add(Kernel *k, Ref a, Ref b, Ref c) {
    return dtype_is_float(kernel_dtype(k, a))
               ? kernel_fma(k, a, b, c)
               : kernel_binary(k, OP_ADD, kernel_binary(k, OP_MUL, a, b), c);
}

// `total` is NONE for the first term of a chain.
static Ref with_term(Kernel *k, const Instr *reduction, const Ref *moved, Ref total) {
    Ref term = moved[reduction->operands[0]];
    if (reduction->op != OP_FMA)
        return total == NONE ? term : kernel_binary(k, OP_ADD, total, term);
    return multiply_add(k, term, moved[reduction->operands[1]],
                        total == NONE ? kernel_int(k, reduction->dtype, 0) : total);
}

static Ref unroll(Kernel *k, Instr instr, const void *context) {
    if (instr.kind != INSTR_REDUCE)
        return kernel_add(k, instr);
    Unrolling u = *(const Unrolling *)context;
    int count = k->instrs.count;
    Ref *moved = NEW(k->arena, Ref, count);
    int64_t chain_count = unrolled_chains(u.terms);
    Ref *chains = NEW(k->arena, Ref, chain_count);
    for (int64_t i = 0; i < u.terms; i++) {
        copy_term(k, &u, i, count, moved);
        Ref *chain = &chains[i % chain_count];
        *chain = with_term(k, &instr, moved, i < chain_count ? NONE : *chain);
    }
    for (int64_t i = 1; i < chain_count; i++)
        chains[0] = kernel_binary(k, OP_ADD, chains[0], chains[i]);
    AxisSet left = 0;
    EACH_AXIS (axis, u.axes) {
        left |= is_whole(k, &u, axis) ? 0 : AXIS_BIT(axis);
        if (u.sides[axis] > 1)
            k->extents[axis] = kernel_add_slot(k, kernel_extent(k, axis) / u.sides[axis]);
    }
    return left ? kernel_reduce(k, OP_ADD, chains[0], left) : chains[0];
}

Kernel *kernel_unroll(Arena *arena, const Kernel *kernel, int64_t most) {
    Unrolling u = plan_unrolling(kernel, most);
    return kernel_rebuild(arena, kernel, unroll, &u);
}
