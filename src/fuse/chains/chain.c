// A chain starts at a contraction, and grows through the readers of each result. It is kept if all
// its kernels number the rows of what they pass alike, and can all be moved to one place in the
// order.
#include "fuse/chains/chain.h"

#include "fuse/tuning.h"

typedef struct Finder {
    Arena *arena;
    const Partition *partition;
    const PrimGraph *g;
    const Lowered *kernels;
    IntArray *users;        // by primitive: the kernels that use its buffer, once for each binding
    int *places;            // by kernel: the one at whose turn it runs
    const Chain **chain_of; // by kernel, if it is in one with others
} Finder;

// ---- Order ----

static bool stores(const Partition *partition, const Lowered *kernel, Prim buffer) {
    EACH (const Store, store, kernel->group->stores)
        if (partition->buffer[store->owner] == buffer)
            return true;
    return false;
}

static bool is_member(const Chain *chain, int kernel) {
    EACH (const Member, member, chain->members)
        if (member->number == kernel)
            return true;
    return false;
}

// Whether the two must keep their order. They need not if both only read the buffer, or if each
// fills a piece of it.
static bool conflict(const Finder *f, const Lowered *a, const Lowered *b, Prim buffer) {
    int writers = stores(f->partition, a, buffer) + stores(f->partition, b, buffer);
    return writers == 1 || (writers && prim_is_memory(f->g, buffer));
}

// Whether a member can run at the turn `place` instead of its own. It must not move past a kernel
// that it conflicts with. Members take turns band by band, so it must not conflict with one of them
// either, except over what is passed.
static bool can_move(const Finder *f, const Chain *chain, int kernel, int place) {
    const Lowered *own = &f->kernels[kernel];
    EACH (const Store, store, own->group->stores)
        if (kernel != place && (store->reason == REASON_WRITE || store->reason == REASON_CHECK))
            return false;
    EACH (const Binding, binding, own->buffers) {
        EACH (const int, other, f->users[binding->prim]) {
            bool is_crossed = (f->places[*other] < kernel) != (f->places[*other] < place);
            if (*other != kernel && (is_crossed || is_member(chain, *other)) &&
                !chain_passes(chain, binding->prim) &&
                conflict(f, own, &f->kernels[*other], binding->prim))
                return false;
        }
    }
    return true;
}

static bool can_gather(const Finder *f, const Chain *chain, int place) {
    EACH (const Member, member, chain->members)
        if (f->chain_of[member->number] || !can_move(f, chain, member->number, place))
            return false;
    return true;
}

// ---- What both kinds share ----

static void add_member(const Finder *f, Chain *chain, int kernel) {
    PUSH(f->arena, chain->members, (Member){&f->kernels[kernel], kernel, .key_axis = NONE});
}

static bool could_be_passed(const Finder *f, const Store *store) {
    return store->reason != REASON_RESULT && store->value == store->owner &&
           !prim_node(f->g, store->owner)->limit;
}

static bool passes_much(const PrimGraph *g, const Chain *chain) {
    EACH (const Prim, passed, chain->passed)
        if (node_bytes(prim_node(g, *passed)) < g->policy->least_chained_bytes)
            return false;
    return true;
}

static int buffer_of(const Lowered *lowered, Prim prim) {
    int buffer = 0;
    while (lowered->buffers.items[buffer].prim != prim)
        buffer++;
    return buffer;
}

// The load of a buffer that a value is, but for casts; or NONE.
static Ref load_behind(const Kernel *k, Ref ref) {
    const Instr *instr = kernel_instr(k, ref);
    if (instr->kind == INSTR_APPLY && instr->op == OP_CAST)
        return load_behind(k, instr->operands[0]);
    return instr->kind == INSTR_LOAD ? ref : NONE;
}

static bool loads_passed(const Chain *chain, const Lowered *lowered, Ref ref) {
    const Kernel *k = lowered->kernel;
    return ref != NONE && kernel_instr(k, ref)->kind == INSTR_LOAD &&
           chain_passes(chain, lowered->buffers.items[kernel_access(k, ref)->buffer].prim);
}

// Whether the member is a plain sum of what is passed times something narrow, along one axis.
static bool sums_passed(const Chain *chain, const Member *member) {
    const Kernel *k = member->lowered->kernel;
    const Instr *sum = kernel_instr(k, kernel_contraction(k));
    int loads = 0;
    for (Ref ref = 0; ref < k->instrs.count; ref++)
        loads += loads_passed(chain, member->lowered, ref);
    bool is_factor = false;
    for (int i = 0; i < 2; i++)
        is_factor |= loads_passed(chain, member->lowered, load_behind(k, sum->operands[i]));
    AxisSet columns = member_columns(member);
    return loads == 1 && is_factor && dtype_is_float(sum->dtype) &&
           __builtin_popcount(sum->over) == 1 && __builtin_popcount(columns) <= 1 &&
           kernel_points(k, columns) <= WIDEST_CHAINED_FACTOR;
}

// ---- Attention ----

// If something that the chain's last kernel stores has just one reader, of this kind, that reader
// joins the chain.
static bool extend(const Finder *f, Chain *chain, GroupKind kind) {
    EACH (const Store, store, chain_last(chain)->group->stores) {
        IntArray users = f->users[store->owner];
        if (could_be_passed(f, store) && users.count == 2 &&
            f->kernels[users.items[1]].group->kind == kind) {
            PUSH(f->arena, chain->passed, store->owner);
            add_member(f, chain, users.items[1]);
            return true;
        }
    }
    return false;
}

static bool has_frozen_factors(const Chain *chain) {
    EACH (const Member, member, chain->members)
        EACH (const Binding, binding, member->lowered->buffers)
            if (binding->is_frozen)
                return true;
    return false;
}

static bool sums_over_keys(const Member *member) {
    return kernel_inner_axes(member->lowered->kernel) == AXIS_BIT(member->key_axis);
}

// The last product's dtype must be able to hold the softmax's totals.
static bool can_take_chunks(const Finder *f, Chain *chain) {
    const Member *members = chain->members.items;
    const Kernel *last = members[2].lowered->kernel;
    return chain_find_rows(f->g, chain) && chain_find_keys(f->g, chain) &&
           members[0].lowered->group->stores.count == 1 && !member_columns(&members[0]) &&
           !member_columns(&members[1]) && sums_over_keys(&members[1]) &&
           sums_over_keys(&members[2]) && sums_passed(chain, &members[2]) &&
           dtype_size(kernel_dtype(last, kernel_contraction(last))) >=
               dtype_size(kernel_dtype(chain->softmax->k, chain->softmax->total));
}

// Chaining is known to pay for attention: a product, work along rows and a product, where the
// products' other factors are narrow. With a mask it pays at any size, since keys can be left out.
static bool grow_into_attention(const Finder *f, Chain *chain) {
    if (!extend(f, chain, GROUP_PLAIN) || !chain_last(chain)->group->has_rows)
        return false;
    const Lowered *middle = chain_last(chain);
    chain->rows = middle->group->rows.rows;
    if (!extend(f, chain, GROUP_CONTRACTION) ||
        chain_last(chain)->group->count / chain->rows > WIDEST_CHAINED_FACTOR)
        return false;
    bool pays = passes_much(f->g, chain) && !has_frozen_factors(chain);
    chain->kind = CHAIN_ATTENTION;
    chain->softmax =
        find_softmax(f->arena, middle->kernel, buffer_of(middle, chain->passed.items[0]));
    if (chain->softmax && (pays || chain->softmax->is_masked) && can_take_chunks(f, chain))
        return true;
    chain->kind = CHAIN_OF_ROWS;
    chain->softmax = NULL;
    return pays && chain_find_rows(f->g, chain);
}

// ---- Its gradient ----

// Whether the value is zero wherever what is passed is, as long as its other factors are finite.
static bool is_multiple_of_passed(const Chain *chain, const Lowered *lowered, Ref ref) {
    const Instr *instr = kernel_instr(lowered->kernel, ref);
    bool passes_zeros =
        instr->kind == INSTR_STORE ||
        (instr->kind == INSTR_APPLY && (instr->op == OP_MUL || instr->op == OP_CAST));
    if (passes_zeros)
        EACH_OPERAND (operand, instr)
            if (is_multiple_of_passed(chain, lowered, *operand))
                return true;
    return loads_passed(chain, lowered, ref);
}

// The only thing that the kernel stores becomes passed.
static bool pass_result(const Finder *f, Chain *chain, const Lowered *lowered) {
    const Store *store = lowered->group->stores.items;
    PUSH(f->arena, chain->passed, store->owner);
    return lowered->group->stores.count == 1 && could_be_passed(f, store);
}

// The weights' readers join, and then those of the gradient of the scores. That is the one reader
// which uses the weights after its sum, and is not there if only the values need a gradient.
static bool add_readers(const Finder *f, Chain *chain) {
    IntArray others = {0};
    for (int i = 0; i < chain->passed.count; i++) {
        EACH (const int, user, f->users[chain->passed.items[i]]) {
            const Lowered *reader = &f->kernels[*user];
            if (reader->group->kind != GROUP_CONTRACTION)
                return false;
            if (is_member(chain, *user))
                continue;
            if (i || chain->passed.count > 1 ||
                !is_multiple_of_passed(chain, reader, reader->kernel->instrs.count - 1)) {
                PUSH(f->arena, others, *user);
                continue;
            }
            add_member(f, chain, *user);
            if (!pass_result(f, chain, reader))
                return false;
        }
    }
    sort_distinct(&others);
    EACH (const int, other, others)
        add_member(f, chain, *other);
    return others.count;
}

// The extent of the axis along which the kernel's last store is dense, or 0.
static int64_t stored_row_length(const Kernel *k) {
    EACH_AXIS (axis, k->outer)
        if (kernel_stride(k, k->instrs.count - 1, axis) == 1)
            return kernel_extent(k, axis);
    return 0;
}

// A member that makes what is passed must have just the queries and the keys for its matrix's axes.
// Any other must sum what is passed, over one of the two.
static bool suits_gradient(const Chain *chain, int number) {
    const Member *member = &chain->members.items[number];
    const Kernel *k = member->lowered->kernel;
    int rows = member_row_axis(member);
    if (rows == NONE || kernel_extent(k, rows) != chain->matrix_rows)
        return false;
    AxisSet both = AXIS_BIT(rows) | AXIS_BIT(member->key_axis);
    if (number < chain->passed.count)
        return (k->outer & both) == both && !member_columns(member);
    return (k->outer & both) != both && sums_passed(chain, member);
}

static bool grow_into_gradient(const Finder *f, Chain *chain) {
    const Lowered *first = chain_last(chain);
    int64_t keys = stored_row_length(first->kernel);
    chain->kind = CHAIN_GRADIENT;
    chain->softmax = find_remade_softmax(f->arena, first->kernel);
    if (!chain->softmax || !keys || !pass_result(f, chain, first) || !add_readers(f, chain))
        return false;
    chain->rows = first->group->count / keys;
    if (!passes_much(f->g, chain) || !chain_find_rows(f->g, chain) || !chain_find_keys(f->g, chain))
        return false;
    for (int i = 0; i < chain->members.count; i++)
        if (!suits_gradient(chain, i))
            return false;
    return chain->passed.count > 1 || !sums_over_keys(&chain->members.items[1]);
}

// ---- The whole ----

static bool may_start_chain(const Finder *f, const Lowered *first) {
    return first->group->kind == GROUP_CONTRACTION &&
           f->g->traits_of(first->group->device)->runs_chains &&
           kernel_points(first->kernel, kernel_inner_axes(first->kernel)) <= WIDEST_CHAINED_FACTOR;
}

static Chain chain_of_one(const Finder *f, int kernel) {
    Chain chain = {0};
    add_member(f, &chain, kernel);
    return chain;
}

// Grows a chain from its first kernel. All the members must then run at one place in the order,
// which is the latest member's turn to which the others can move. False if there is no such chain.
static bool try_chain(const Finder *f, int first, bool (*grow)(const Finder *, Chain *)) {
    Chain chain = chain_of_one(f, first);
    if (!grow(f, &chain))
        return false;
    int place = NONE;
    EACH (const Member, member, chain.members)
        if (member->number > place && can_gather(f, &chain, member->number))
            place = member->number;
    if (place == NONE)
        return false;
    const Chain *kept = arena_copy(f->arena, &chain, sizeof chain);
    EACH (const Member, member, chain.members) {
        f->chain_of[member->number] = kept;
        f->places[member->number] = place;
    }
    return true;
}

Chains find_chains(Arena *arena, const Partition *partition, const Lowered *kernels,
                   bool may_join) {
    const PrimGraph *g = partition->indices.g;
    int count = partition->groups.count;
    Finder f = {arena,
                partition,
                g,
                kernels,
                NEW(arena, IntArray, g->nodes.count),
                NEW(arena, int, count),
                .chain_of = NEW(arena, const Chain *, count)};
    for (int i = 0; i < count; i++) {
        f.places[i] = i;
        EACH (const Binding, binding, kernels[i].buffers)
            PUSH(arena, f.users[binding->prim], i);
    }
    Chains ordered = {0};
    for (int i = 0; i < count; i++) {
        if (!f.chain_of[i] && may_join && may_start_chain(&f, &kernels[i]) &&
            !try_chain(&f, i, grow_into_attention))
            try_chain(&f, i, grow_into_gradient);
        if (f.places[i] == i)
            PUSH(arena, ordered, f.chain_of[i] ? *f.chain_of[i] : chain_of_one(&f, i));
    }
    return ordered;
}
