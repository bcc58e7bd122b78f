// The instructions that compute a product's two factors are copied once for each product, with
// their loads moved to that product's place. The inner axes then take fewer, longer steps, or
// disappear.
#include "kernel/unroll.h"

#include "base/datum/layout.h"

// Each multiply-add waits for the one before it. So a long sum is split into several chains, which
// the processor can work on side by side.
enum { LONGEST_CHAIN = 16 };

// Each step along an inner axis now covers `sides` of its old points. `at` is one of those.
typedef struct Unrolling {
    AxisSet axes;
    int64_t sides[MAX_AXES];
    int64_t at[MAX_AXES];
    int64_t products;
} Unrolling;

static Unrolling plan_unrolling(const Kernel *k, int64_t most) {
    Unrolling u = {kernel_inner_axes(k), .products = 1};
    for (int axis = k->axis_count - 1; axis >= 0; axis--) {
        bool is_pinned = u.axes & AXIS_BIT(axis) && kernel_is_pinned(k, k->extents[axis]);
        int64_t side = is_pinned ? min_int(most / u.products, kernel_extent(k, axis)) : 1;
        while (side > 1 && kernel_extent(k, axis) % side)
            side--;
        // Writing out part of an axis multiplies its stride, which must therefore be known now.
        EACH (const Access, access, k->accesses)
            if (side < kernel_extent(k, axis) && !kernel_is_pinned(k, access->strides[axis]))
                side = 1;
        u.products *= u.sides[axis] = side;
        most = side == kernel_extent(k, axis) ? most : u.products;
    }
    return u;
}

int64_t unrollable_products(const Kernel *kernel, int64_t most) {
    return plan_unrolling(kernel, most).products;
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

// Copies those of the first `count` instructions that vary with the inner axes, for one product.
static void copy_factors(Kernel *k, Unrolling *u, int64_t product, int count, Ref *moved) {
    for (int axis = k->axis_count - 1; axis >= 0; product /= u->sides[axis--])
        u->at[axis] = product % u->sides[axis];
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

static Ref unroll(Kernel *k, Instr instr, const void *context) {
    if (instr.kind != INSTR_REDUCE)
        return kernel_add(k, instr);
    Unrolling u = *(const Unrolling *)context;
    int count = k->instrs.count;
    Ref *moved = NEW(k->arena, Ref, count);
    int64_t chain_count = divide_up(u.products, LONGEST_CHAIN);
    Ref *chains = NEW(k->arena, Ref, chain_count);
    for (int64_t i = 0; i < u.products; i++) {
        copy_factors(k, &u, i, count, moved);
        Ref *chain = &chains[i % chain_count];
        *chain = multiply_add(k, moved[instr.operands[0]], moved[instr.operands[1]],
                              i < chain_count ? kernel_int(k, instr.dtype, 0) : *chain);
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
