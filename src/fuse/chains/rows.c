// Finds how each kernel of a chain numbers the rows of what it passes, which must be alike in all.
#include "fuse/chains/chain.h"

int chain_passed_index(const Chain *chain, Prim prim) {
    for (int i = 0; i < chain->passed.count; i++)
        if (chain->passed.items[i] == prim)
            return i;
    return NONE;
}

bool chain_passes(const Chain *chain, Prim prim) {
    return chain_passed_index(chain, prim) != NONE;
}

int member_row_axis(const Member *member) {
    EACH_AXIS (axis, kernel_axes(member->lowered->kernel))
        if (member->row_steps[axis] == 1)
            return axis;
    return NONE;
}

AxisSet member_columns(const Member *member) {
    AxisSet columns = 0;
    EACH_AXIS (axis, member->lowered->kernel->outer)
        columns |= member->row_steps[axis] || axis == member->key_axis ? 0 : AXIS_BIT(axis);
    return columns;
}

// ---- Rows ----

// A passed buffer is `rows` rows of `length` elements. This succeeds if some axes count
// through those rows, and all other axes move the access only within its row.
static bool find_row_steps(const Kernel *k, Ref ref, int64_t rows, int64_t length, int64_t *steps) {
    const Instr *instr = kernel_instr(k, ref);
    int64_t span = 1;
    int64_t counted = 1;
    bool fits = instr->operands[SHIFT] == NONE && instr->operands[GUARD] == NONE &&
                kernel_access(k, ref)->offset == SLOT_ZERO;
    for (int axis = k->axis_count - 1; axis >= 0; axis--) {
        int64_t stride = kernel_stride(k, ref, axis);
        steps[axis] = stride / length;
        fits &= stride >= 0 && (!steps[axis] || stride % length == 0);
        span += steps[axis] ? 0 : stride * (kernel_extent(k, axis) - 1);
    }
    for (int64_t before = 0; counted > before;) {
        before = counted;
        for (int axis = 0; axis < k->axis_count; axis++)
            counted *= steps[axis] == counted ? kernel_extent(k, axis) : 1;
    }
    for (int axis = 0; axis < k->axis_count; axis++)
        fits &= steps[axis] < counted;
    return fits && span <= length && counted == rows;
}

// A frozen factor is packed once for all bands, so it must be the same in each.
static bool shares_frozen_factors(const Member *member) {
    const Kernel *k = member->lowered->kernel;
    EACH (const Access, access, k->accesses)
        EACH_AXIS (axis, k->outer)
            if (access->is_frozen && member->row_steps[axis] && access->strides[axis] != SLOT_ZERO)
                return false;
    return true;
}

// Every access to what is passed must number the rows in the same way.
static bool agree_on_rows(const PrimGraph *g, const Chain *chain, Member *member) {
    const Kernel *k = member->lowered->kernel;
    bool is_first = true;
    for (Ref ref = 0; ref < k->instrs.count; ref++) {
        if (!instr_is_access(kernel_instr(k, ref)))
            continue;
        Binding binding = member->lowered->buffers.items[kernel_access(k, ref)->buffer];
        if (!chain_passes(chain, binding.prim))
            continue;
        int64_t count = prim_node(g, binding.prim)->count;
        int64_t steps[MAX_AXES];
        if (binding.offset || count % chain->rows ||
            !find_row_steps(k, ref, chain->rows, count / chain->rows, steps))
            return false;
        for (int axis = 0; axis < k->axis_count; axis++) {
            if (!is_first && member->row_steps[axis] != steps[axis])
                return false;
            member->row_steps[axis] = steps[axis];
        }
        is_first = false;
    }
    return chain->kind != CHAIN_OF_ROWS || shares_frozen_factors(member);
}

// The extent of the axis along which the member's rows follow each other, or 0 if it has none.
static int64_t matrix_rows_of(const Member *member) {
    int axis = member_row_axis(member);
    return axis == NONE ? 0 : kernel_extent(member->lowered->kernel, axis);
}

static bool find_matrix_rows(Chain *chain) {
    chain->matrix_rows = chain->rows;
    if (chain->rows == 1)
        return true;
    EACH (const Member, member, chain->members)
        chain->matrix_rows = min_int(chain->matrix_rows, matrix_rows_of(member));
    EACH (const Member, member, chain->members)
        if (!chain->matrix_rows || matrix_rows_of(member) % chain->matrix_rows)
            return false;
    return true;
}

// Only a gradient sums over rows, and then over just those of one matrix.
static bool sums_within_bands(const Chain *chain, const Member *member) {
    const Kernel *k = member->lowered->kernel;
    EACH_AXIS (axis, kernel_inner_axes(k))
        if (member->row_steps[axis] &&
            (chain->kind != CHAIN_GRADIENT || member->row_steps[axis] > 1 ||
             kernel_extent(k, axis) != chain->matrix_rows))
            return false;
    return true;
}

bool chain_find_rows(const PrimGraph *g, Chain *chain) {
    EACH (Member, member, chain->members)
        if (!agree_on_rows(g, chain, member))
            return false;
    if (!find_matrix_rows(chain))
        return false;
    EACH (const Member, member, chain->members)
        if (!sums_within_bands(chain, member))
            return false;
    return true;
}

// ---- Keys ----

// Whether the member goes through each row of what is passed along this axis, in order.
static bool follows_keys(const Chain *chain, const Member *member, int axis, int64_t keys) {
    const Kernel *k = member->lowered->kernel;
    if (kernel_extent(k, axis) != keys)
        return false;
    EACH (const Access, access, k->accesses)
        if (chain_passes(chain, member->lowered->buffers.items[access->buffer].prim) &&
            access->strides[axis] != SLOT_ONE)
            return false;
    return true;
}

bool chain_find_keys(const PrimGraph *g, Chain *chain) {
    int64_t keys = prim_node(g, chain->passed.items[0])->count / chain->rows;
    EACH (Member, member, chain->members) {
        member->key_axis = NONE;
        EACH_AXIS (axis, kernel_axes(member->lowered->kernel))
            if (follows_keys(chain, member, axis, keys))
                member->key_axis = axis;
        if (member->key_axis == NONE)
            return false;
    }
    return true;
}
