// Starting from each store, asks for the element of each operand that the index picks, down to the
// loads. This retraces the partitioner's demands, so it meets the same indices, and the group's
// cuts are the axes that those need. The recursion is as deep as a group is large.
#include "fuse/lower.h"

#include <assert.h>

// An axis counts `symbol / divisor % extent`.
typedef struct Axis {
    int64_t symbol;
    int64_t divisor;
    int64_t extent;
} Axis;

typedef struct Lowering {
    Arena *arena;
    const PrimGraph *g;
    Indices *x;
    const Partition *partition;
    const Group *group;
    Kernel *k;
    Lowered result;
    Axis axes[MAX_AXES];
    int factor; // 0, or 1 or 2 within a factor, which shares no instructions with the rest
    // What has been lowered already, so that shared work stays shared.
    Table elements; // by primitive and index
    Table indices;  // by index
    Table guards;   // by index
} Lowering;

// An index in terms of the axes, and whatever part of it has to be computed.
typedef struct Address {
    int64_t constant;
    int64_t strides[MAX_AXES];
    Ref shift;
} Address;

static Ref element(Lowering *l, Prim prim, Index at);
static Ref index_value(Lowering *l, Index index);

// ---- Axes ----

static bool covers(const Term *term, const Axis *axis) {
    return term->symbol == axis->symbol && axis->divisor >= term->divisor &&
           axis->divisor * axis->extent <= term->divisor * term->extent;
}

static bool uses_axis(const Lowering *l, Index index, const Axis *axis) {
    Sum sum = index_sum(l->x, index);
    EACH (const Term, term, sum.terms)
        if (covers(term, axis))
            return true;
    return false;
}

static void add_axes_of_loop(Lowering *l, int64_t symbol) {
    const Group *group = l->group;
    for (int64_t top = l->x->symbols.items[symbol].extent; top > 1;) {
        int64_t below = 1;
        EACH (const Cut, cut, group->cuts)
            if (cut->symbol == symbol && cut->at < top)
                below = max_int(below, cut->at);
        Axis axis = {symbol, below, top / below};
        bool outer = group_has_outer_digit(l->x, group, &(Term){symbol, below, axis.extent, 1});
        l->axes[kernel_add_axis(l->k, axis.extent, outer)] = axis;
        top = below;
    }
}

static AxisSet axes_of(const Lowering *l, Index index) {
    AxisSet axes = 0;
    for (int axis = 0; axis < l->k->axis_count; axis++)
        axes |= uses_axis(l, index, &l->axes[axis]) ? AXIS_BIT(axis) : 0;
    return axes;
}

// ---- Indices ----

static Ref slot(Lowering *l, int64_t value) {
    if (value == 0 || value == 1)
        return kernel_int(l->k, TENON_INT64, value);
    return kernel_leaf(l->k, INSTR_SLOT, TENON_INT64, kernel_add_slot(l->k, value));
}

static Ref add_scaled(Lowering *l, Ref sum, Ref value, int64_t scale) {
    Ref scaled = scale == 1 ? value : kernel_binary(l->k, OP_MUL, value, slot(l, scale));
    return sum == NONE ? scaled : kernel_binary(l->k, OP_ADD, sum, scaled);
}

// Computes the symbol of a term, so that the kernel can divide it. A loop's variable is rebuilt
// from its axes, leaving out those that cannot affect the term's digit.
static Ref symbol_value(Lowering *l, const Term *term) {
    Symbol symbol = term_symbol(l->x, term);
    if (symbol.kind == SYMBOL_DATA)
        return element(l, symbol.prim, symbol.index);
    if (!symbol_is_loop(symbol))
        return index_value(l, symbol.index);
    Sum sum = {0};
    for (int i = 0; i < l->k->axis_count; i++) {
        Axis axis = l->axes[i];
        assert(axis.divisor > 0 && axis.extent > 1);
        bool is_below = term->divisor % (axis.divisor * axis.extent) == 0;  // lost in the division
        bool is_above = axis.divisor % (term->divisor * term->extent) == 0; // lost in the remainder
        if (axis.symbol == term->symbol && !is_below && !is_above)
            PUSH(l->arena, sum.terms, (Term){axis.symbol, axis.divisor, axis.extent, axis.divisor});
    }
    return index_value(l, index_of_sum(l->x, sum));
}

// If the digit is made of whole axes, this adds it to the address as strides, and succeeds.
static bool add_axes(const Lowering *l, Address *address, const Term *term, int64_t scale) {
    int64_t points = 1;
    for (int axis = 0; axis < l->k->axis_count; axis++)
        points *= covers(term, &l->axes[axis]) ? l->axes[axis].extent : 1;
    if (points != term->extent)
        return false;
    for (int axis = 0; axis < l->k->axis_count; axis++)
        if (covers(term, &l->axes[axis]))
            address->strides[axis] += scale * (l->axes[axis].divisor / term->divisor);
    return true;
}

static void add_index(Lowering *l, Address *address, Index index, int64_t scale) {
    Sum sum = index_sum(l->x, index);
    address->constant += scale * sum.constant;
    EACH (const Term, term, sum.terms) {
        Symbol symbol = term_symbol(l->x, term);
        bool wraps = term->divisor * term->extent < symbol.extent;
        if (symbol.kind == SYMBOL_WINDOW && term->divisor == 1 && !wraps) {
            add_index(l, address, symbol.index, scale * term->coefficient);
        } else if (!add_axes(l, address, term, scale * term->coefficient)) {
            Ref digit = symbol_value(l, term);
            if (term->divisor > 1)
                digit = kernel_binary(l->k, OP_DIV, digit, slot(l, term->divisor));
            if (wraps)
                digit = kernel_binary(l->k, OP_REM, digit, slot(l, term->extent));
            address->shift = add_scaled(l, address->shift, digit, scale * term->coefficient);
        }
    }
}

static Address address_of(Lowering *l, Index index) {
    Address address = {.shift = NONE};
    add_index(l, &address, index, 1);
    return address;
}

static Ref index_value(Lowering *l, Index index) {
    Ref known = table_find(&l->indices, &index, sizeof index);
    if (known != NONE)
        return known;
    Address address = address_of(l, index);
    Ref sum = address.constant ? slot(l, address.constant) : NONE;
    for (int axis = 0; axis < l->k->axis_count; axis++)
        if (address.strides[axis])
            sum = add_scaled(l, sum, kernel_leaf(l->k, INSTR_AXIS, TENON_INT64, axis),
                             address.strides[axis]);
    if (address.shift != NONE)
        sum = add_scaled(l, sum, address.shift, 1);
    sum = sum == NONE ? slot(l, 0) : sum;
    *table_place(l->arena, &l->indices, &index, sizeof index) = sum;
    return sum;
}

static Ref both(Lowering *l, Ref a, Ref b) {
    if (a == NONE || a == b)
        return b;
    return b == NONE ? a : kernel_binary(l->k, OP_AND, a, b);
}

static Ref window_guard(Lowering *l, Symbol window) {
    int64_t low;
    int64_t high;
    index_bounds(index_sum(l->x, window.index), &low, &high);
    Ref value = index_value(l, window.index);
    // Two statements, because C leaves the order of a call's arguments open. A kernel must be the
    // same from every build of Tenon, or a bundle for another architecture would not have it.
    Ref before_end =
        high >= window.extent ? kernel_binary(l->k, OP_LT, value, slot(l, window.extent)) : NONE;
    Ref after_start = low < 0 ? kernel_binary(l->k, OP_LE, slot(l, 0), value) : NONE;
    return both(l, after_start, before_end);
}

// A kernel computes every piece of a cat that a point might come from, and then picks one. For the
// other pieces the index leaves its window, and so their buffers: their loads need this guard,
// which is true while the index is inside all of its windows. NONE if it has no windows.
static Ref guard_of(Lowering *l, Index index) {
    enum { UNGUARDED = NONE - 1 }; // in the table, where NONE means not yet known
    Ref guard = table_find(&l->guards, &index, sizeof index);
    if (guard != NONE)
        return guard == UNGUARDED ? NONE : guard;
    Sum sum = index_sum(l->x, index);
    EACH (const Term, term, sum.terms) {
        Symbol symbol = term_symbol(l->x, term);
        if (!symbol_is_loop(symbol))
            guard = both(l, guard, guard_of(l, symbol.index));
        if (symbol.kind == SYMBOL_WINDOW)
            guard = both(l, guard, window_guard(l, symbol));
    }
    *table_place(l->arena, &l->guards, &index, sizeof index) = guard == NONE ? UNGUARDED : guard;
    return guard;
}

// ---- Memory and arguments ----

static bool is_frozen_factor(const Lowering *l, Prim prim) {
    return l->factor && !l->group->is_prologue && l->partition->is_kept[prim];
}

static Access access_of(Lowering *l, Prim prim, const Address *address) {
    Prim owner = l->partition->buffer[prim];
    bool is_frozen = is_frozen_factor(l, prim);
    int buffer = is_frozen ? l->result.buffers.count : 0;
    while (buffer < l->result.buffers.count && (l->result.buffers.items[buffer].prim != owner ||
                                                l->result.buffers.items[buffer].is_frozen))
        buffer++;
    if (buffer == l->result.buffers.count) {
        PUSH(l->arena, l->result.buffers, (Binding){owner, address->constant, is_frozen});
        PUSH(l->arena, l->k->buffers, prim_dtype(l->g, prim));
    }
    int64_t offset = address->constant - l->result.buffers.items[buffer].offset;
    Access access = {buffer, .offset = kernel_add_slot(l->k, offset), .is_frozen = is_frozen};
    for (int axis = 0; axis < l->k->axis_count; axis++)
        access.strides[axis] = kernel_add_slot(l->k, address->strides[axis]);
    return access;
}

static Ref load(Lowering *l, Prim prim, Index at) {
    Address address = address_of(l, at);
    Ref guard = guard_of(l, at);
    Access access = access_of(l, prim, &address);
    return kernel_load(l->k, &access, address.shift, guard);
}

static Ref uniform(Lowering *l, Prim prim) {
    const PrimNode *node = prim_node(l->g, prim);
    if (node->kind == PRIM_CONSTANT)
        return kernel_constant(l->k, node->dtype, node->value);
    PUSH(l->arena, l->result.scalars, prim);
    PUSH(l->arena, l->k->scalars, node->dtype);
    return kernel_leaf(l->k, INSTR_SCALAR, node->dtype, l->k->scalars.count - 1);
}

// ---- Primitives ----

static Ref compute_apply(Lowering *l, const PrimNode *node, Index at) {
    Instr instr = {INSTR_APPLY, node->op, node->dtype, .operands = {NONE, NONE, NONE, NONE}};
    for (int i = 0; i < node->operand_count; i++)
        instr.operands[i] = element(l, node->operands[i], at);
    const Instr *first = kernel_instr(l->k, instr.operands[0]);
    Access *access = first->kind == INSTR_LOAD ? &l->k->accesses.items[first->index] : NULL;
    if (node->code_range && access && access->is_frozen)
        access->fit = fit_for(node->code_range->low, node->code_range->high);
    return kernel_add(l->k, instr);
}

static Ref compute_cat(Lowering *l, const PrimNode *cat, Index at) {
    CatIndex parts = index_cat(l->x, cat, at);
    Ref value = NONE;
    for (int i = parts.last; i >= parts.first; i--) {
        Ref piece = element(l, cat->operands[i], index_cat_piece(l->x, cat, &parts, i));
        if (value != NONE) {
            Ref position = index_value(l, parts.position);
            Ref is_within = kernel_binary(l->k, OP_LT, position, slot(l, cat->ends[i]));
            piece = kernel_where(l->k, is_within, piece, value);
        }
        value = piece;
    }
    return value;
}

static Ref compute_reduction(Lowering *l, const PrimNode *node, Index at) {
    Index loop = group_reduction_loop(l->x, l->group, node->length);
    Ref value = element(l, node->operands[0], index_scale_add(l->x, at, node->length, loop));
    return kernel_reduce(l->k, node->op, value, axes_of(l, loop));
}

static Ref compute_contraction(Lowering *l, const PrimNode *node, Index at) {
    Ref factors[2];
    for (int i = 0; i < 2; i++) {
        l->factor = i + 1;
        factors[i] = element(l, node->operands[i], index_factor(l->x, node, i, at));
    }
    l->factor = 0;
    l->k->allows_tf32 = node->allows_tf32;
    return kernel_contract(l->k, factors[0], factors[1], kernel_inner_axes(l->k),
                           node->longest_run);
}

static Ref compute(Lowering *l, Prim prim, Index at) {
    const PrimNode *node = prim_node(l->g, prim);
    PUSH(l->arena, l->result.computed, prim);
    switch (node->kind) {
    case PRIM_IOTA: return index_value(l, at);
    case PRIM_APPLY: return compute_apply(l, node, at);
    case PRIM_VIEW:
        return element(l, node->operands[0], index_view(l->x, node->view, prim_shifts(node), at));
    case PRIM_CAT: return compute_cat(l, node, at);
    case PRIM_REDUCE: return compute_reduction(l, node, at);
    case PRIM_SCAN:
        return kernel_reduce(l->k, node->op, element(l, node->operands[0], at),
                             axes_of(l, l->group->rows.rest));
    case PRIM_CONTRACT: return compute_contraction(l, node, at);
    case PRIM_CHECK: return element(l, node->operands[0], at);
    case PRIM_CONSTANT:
    case PRIM_SIZE:
    case PRIM_SCALAR:
    case PRIM_SEED:
    case PRIM_INPUT:
    case PRIM_UPDATE: break;
    }
    assert(!"uniform values and memory are not computed");
    return NONE;
}

static bool is_stored_here(const Lowering *l, Prim prim) {
    EACH (const Store, store, l->group->stores)
        if (store->owner == prim && store->value == prim)
            return true;
    return false;
}

static Ref element(Lowering *l, Prim prim, Index at) {
    bool is_uniform = prim_is_uniform(l->g, prim);
    int key[] = {prim, is_uniform ? NONE : at, is_uniform ? 0 : l->factor};
    Ref ref = table_find(&l->elements, key, sizeof key);
    if (ref != NONE)
        return ref;
    if (is_uniform)
        ref = uniform(l, prim);
    else if (l->partition->buffer[prim] != NONE && !is_stored_here(l, prim))
        ref = load(l, prim, at);
    else
        ref = compute(l, prim, at);
    *table_place(l->arena, &l->elements, key, sizeof key) = ref;
    return ref;
}

static void lower_store(Lowering *l, const Store *store) {
    const PrimNode *owner = prim_node(l->g, store->owner);
    Ref value = element(l, store->value, store->from);
    Ref guard = store->is_guarded ? element(l, prim_guard(owner), store->from) : NONE;
    Address address = address_of(l, store->to);
    Access access = access_of(l, store->owner, &address);
    bool scatters = l->k->is_ordered && owner->is_scatter;
    Op op = scatters ? owner->op : OP_COPY;
    l->k->keeps_order |= scatters && owner->keeps_order;
    // Where launches are queued, a check sets a flag, which must stay set until it is read.
    if (owner->kind == PRIM_CHECK && node_traits(l->g, owner)->is_queued)
        op = OP_MAX;
    kernel_combine(l->k, op, &access, address.shift, value, guard);
    PUSH(l->arena, l->result.computed, store->owner);
}

Lowered lower_group(Arena *arena, Partition *partition, const Group *group) {
    Lowering l = {.arena = arena,
                  .g = partition->indices.g,
                  .x = &partition->indices,
                  .partition = partition,
                  .group = group,
                  .k = kernel_create(arena)};
    l.k->is_ordered = group->kind == GROUP_ORDERED;
    EACH (const Cut, cut, group->cuts)
        if (cut->at == 1)
            add_axes_of_loop(&l, cut->symbol);
    EACH (const Store, store, group->stores)
        lower_store(&l, store);
    l.result.group = group;
    l.result.kernel = l.k;
    return l.result;
}
