// A chain starts at a contraction, and grows through the only reader of each result. It is kept if
// all its kernels number the rows of what they pass alike, and can wait until the last one's turn.
#include "fuse/chain.h"

#include "fuse/tuning.h"

bool chain_passes(const Chain *chain, Prim prim) {
    EACH (const Prim, passed, chain->passed)
        if (*passed == prim)
            return true;
    return false;
}

// ---- Rows ----

// A passed buffer is `rows` rows of `length` elements. This succeeds if some outer axes count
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
        fits &=
            stride >= 0 && (!steps[axis] || (k->outer & AXIS_BIT(axis) && stride % length == 0));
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
    return shares_frozen_factors(member);
}

// The extent of the axis along which the member's rows follow each other, or 0 if it has none.
static int64_t matrix_rows_of(const Member *member) {
    const Kernel *k = member->lowered->kernel;
    EACH_AXIS (axis, k->outer)
        if (member->row_steps[axis] == 1)
            return kernel_extent(k, axis);
    return 0;
}

static bool find_matrix_rows(Chain *chain) {
    chain->matrix_rows = chain->rows;
    EACH (const Member, member, chain->members)
        chain->matrix_rows = min_int(chain->matrix_rows, matrix_rows_of(member));
    EACH (const Member, member, chain->members)
        if (!chain->matrix_rows || matrix_rows_of(member) % chain->matrix_rows)
            return false;
    return true;
}

// ---- Order ----

static bool stores(const Partition *partition, const Lowered *kernel, Prim buffer) {
    EACH (const Store, store, kernel->group->stores)
        if (partition->buffer[store->owner] == buffer)
            return true;
    return false;
}

static bool are_independent(const Partition *partition, const Chain *chain, const Lowered *a,
                            const Lowered *b) {
    EACH (const Binding, one, a->buffers)
        EACH (const Binding, other, b->buffers)
            if (one->prim == other->prim && !chain_passes(chain, one->prim) &&
                (stores(partition, a, one->prim) || stores(partition, b, one->prim)))
                return false;
    return true;
}

// The chain runs where its last kernel stood, so the others must be free to wait until then.
static bool can_wait(const Partition *partition, const Chain *chain, const Lowered *own) {
    EACH (const Store, store, own->group->stores)
        if (store->reason == REASON_WRITE || store->reason == REASON_CHECK)
            return false;
    for (const Lowered *later = own + 1; later <= chain_last(chain); later++)
        if (!are_independent(partition, chain, own, later))
            return false;
    return true;
}

bool chain_find_rows(const Partition *partition, Chain *chain) {
    EACH (Member, member, chain->members)
        if (!agree_on_rows(partition->indices.g, chain, member) ||
            !can_wait(partition, chain, member->lowered))
            return false;
    return find_matrix_rows(chain);
}

// ---- Which kernels are worth chaining ----

// The kernels that use a buffer.
typedef struct Users {
    int count;
    int last;
} Users;

typedef struct Finder {
    Arena *arena;
    const Partition *partition;
    const Lowered *kernels;
    Users *users;           // by primitive
    const Chain **chain_of; // by kernel, once it is in one
} Finder;

// If something that the chain's last kernel stores is large, and has just one reader, of this kind,
// that reader joins the chain.
static bool extend(const Finder *f, Chain *chain, GroupKind kind) {
    const PrimGraph *g = f->partition->indices.g;
    EACH (const Store, store, chain_last(chain)->group->stores) {
        const PrimNode *node = prim_node(g, store->owner);
        Users users = f->users[store->owner];
        if (store->reason != REASON_RESULT && store->value == store->owner && users.count == 2 &&
            f->kernels[users.last].group->kind == kind && !node->limit &&
            node_bytes(node) >= g->policy->least_chained_bytes) {
            PUSH(f->arena, chain->passed, store->owner);
            PUSH(f->arena, chain->members, (Member){&f->kernels[users.last], .number = users.last});
            return !f->chain_of[users.last];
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

// Chaining is known to pay for attention: a product, work along rows and a product, where the
// products' other factors are narrow. Weights are too wide to be read again for each band.
static bool grow_into_attention(const Finder *f, Chain *chain) {
    const Lowered *first = chain_last(chain);
    if (first->group->kind != GROUP_CONTRACTION ||
        !f->partition->indices.g->traits_of(first->group->device)->band_bytes ||
        !extend(f, chain, GROUP_PLAIN) || !chain_last(chain)->group->has_rows)
        return false;
    chain->rows = chain_last(chain)->group->rows.rows;
    return extend(f, chain, GROUP_CONTRACTION) && !has_frozen_factors(chain) &&
           kernel_points(first->kernel, kernel_inner_axes(first->kernel)) <=
               WIDEST_CHAINED_FACTOR &&
           chain_last(chain)->group->count / chain->rows <= WIDEST_CHAINED_FACTOR;
}

static const Chain *start_chain(const Finder *f, int first, bool may_join) {
    Chain chain = {0};
    PUSH(f->arena, chain.members, (Member){&f->kernels[first], .number = first});
    if (!may_join || !grow_into_attention(f, &chain) || !chain_find_rows(f->partition, &chain)) {
        chain.members.count = 1;
        chain.passed.count = 0;
    }
    const Chain *kept = arena_copy(f->arena, &chain, sizeof chain);
    EACH (const Member, member, chain.members)
        f->chain_of[member->number] = kept;
    return kept;
}

Chains find_chains(Arena *arena, const Partition *partition, const Lowered *kernels,
                   bool may_join) {
    int count = partition->groups.count;
    Finder f = {arena, partition, kernels, NEW(arena, Users, partition->indices.g->nodes.count),
                .chain_of = NEW(arena, const Chain *, count)};
    for (int i = 0; i < count; i++)
        EACH (const Binding, binding, kernels[i].buffers)
            f.users[binding->prim] = (Users){f.users[binding->prim].count + 1, i};
    Chains ordered = {0};
    for (int i = 0; i < count; i++) {
        const Chain *chain = f.chain_of[i] ? f.chain_of[i] : start_chain(&f, i, may_join);
        if (chain_last(chain) == &kernels[i])
            PUSH(arena, ordered, *chain);
    }
    return ordered;
}
