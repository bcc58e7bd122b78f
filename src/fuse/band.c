#include "fuse/band.h"

enum {
    // Scores smaller than this stay in the cache as they are.
    LARGE_BYTES = 256 << 10,
    // Each band packs the products' other factors again, which is cheap only while they are narrow.
    WIDEST_FACTOR = 256
};

// The kernels that use a buffer.
typedef struct Users {
    int count;
    int last;
} Users;

typedef struct Finder {
    const PrimGraph *g;
    const Partition *partition;
    const Lowered *kernels;
    Users *users; // by primitive
} Finder;

bool chain_passes(const Chain *chain, Prim prim) {
    for (int i = 0; i + 1 < chain->count; i++)
        if (chain->passed[i] == prim)
            return true;
    return false;
}

// ---- Rows ----

// Succeeds if the access stays within the row that the outer axes number, each row in turn.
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

// Every access to what is passed must number the rows in the same way.
static bool agree_on_rows(const Finder *f, Chain *chain, int member) {
    const Lowered *lowered = chain->kernels[member];
    const Kernel *k = lowered->kernel;
    bool is_first = true;
    for (Ref ref = 0; ref < k->instrs.count; ref++) {
        InstrKind kind = kernel_instr(k, ref)->kind;
        if (kind != INSTR_LOAD && kind != INSTR_STORE)
            continue;
        Binding binding = lowered->buffers.items[kernel_access(k, ref)->buffer];
        if (binding.is_frozen)
            return false;
        if (!chain_passes(chain, binding.prim))
            continue;
        int64_t count = prim_node(f->g, binding.prim)->count;
        int64_t steps[MAX_AXES];
        if (binding.offset || count % chain->rows ||
            !find_row_steps(k, ref, chain->rows, count / chain->rows, steps))
            return false;
        for (int axis = 0; axis < k->axis_count; axis++) {
            if (!is_first && chain->row_steps[member][axis] != steps[axis])
                return false;
            chain->row_steps[member][axis] = steps[axis];
        }
        is_first = false;
    }
    return true;
}

static bool find_run(Chain *chain) {
    int64_t extents[MAX_CHAIN] = {0};
    chain->run = chain->rows;
    for (int member = 0; member < chain->count; member++) {
        const Kernel *k = chain->kernels[member]->kernel;
        EACH_AXIS (axis, k->outer)
            extents[member] += chain->row_steps[member][axis] == 1 ? kernel_extent(k, axis) : 0;
        chain->run = min_int(chain->run, extents[member]);
    }
    for (int member = 0; member < chain->count; member++)
        if (!chain->run || extents[member] % chain->run)
            return false;
    return true;
}

// ---- Order ----

static bool stores(const Finder *f, const Lowered *kernel, Prim buffer) {
    EACH (const Store, store, kernel->group->stores)
        if (f->partition->buffer[store->owner] == buffer)
            return true;
    return false;
}

static bool are_independent(const Finder *f, const Chain *chain, const Lowered *a,
                            const Lowered *b) {
    EACH (const Binding, one, a->buffers)
        EACH (const Binding, other, b->buffers)
            if (one->prim == other->prim && !chain_passes(chain, one->prim) &&
                (stores(f, a, one->prim) || stores(f, b, one->prim)))
                return false;
    return true;
}

// The chain runs where its last kernel stood, so the others must be free to wait until then.
static bool can_run_together(const Finder *f, const Chain *chain) {
    for (int member = 0; member < chain->count; member++) {
        const Lowered *own = chain->kernels[member];
        EACH (const Store, store, own->group->stores)
            if (store->reason == REASON_WRITE || store->reason == REASON_CHECK)
                return false;
        for (const Lowered *later = own + 1; later <= chain->kernels[chain->count - 1]; later++)
            if (!are_independent(f, chain, own, later))
                return false;
    }
    return true;
}

// ---- Chains ----

// Adds the only kernel that reads what the chain's last one stores.
static bool extend(const Finder *f, Chain *chain, GroupKind kind) {
    const Lowered *last = chain->kernels[chain->count - 1];
    EACH (const Store, store, last->group->stores) {
        const PrimNode *node = prim_node(f->g, store->owner);
        Users users = f->users[store->owner];
        const Lowered *reader = &f->kernels[users.last];
        bool is_large = f->g->sizes_vary || node->count * dtype_size(node->dtype) >= LARGE_BYTES;
        if (store->reason != REASON_RESULT && store->value == store->owner && users.count == 2 &&
            reader->group->kind == kind && is_large && !node->limit) {
            chain->passed[chain->count - 1] = store->owner;
            chain->kernels[chain->count++] = reader;
            return true;
        }
    }
    return false;
}

static bool make_chain(const Finder *f, Chain *chain) {
    const Kernel *first = chain->kernels[0]->kernel;
    const Group *group = chain->kernels[0]->group;
    if (group->kind != GROUP_CONTRACTION || group->device != TENON_CPU ||
        !extend(f, chain, GROUP_PLAIN) || !chain->kernels[1]->group->has_rows ||
        !extend(f, chain, GROUP_CONTRACTION))
        return false;
    chain->rows = chain->kernels[1]->group->rows.rows;
    bool fits = kernel_points(first, kernel_inner_axes(first)) <= WIDEST_FACTOR &&
                chain->kernels[2]->group->count / chain->rows <= WIDEST_FACTOR;
    for (int member = 0; fits && member < chain->count; member++)
        fits = agree_on_rows(f, chain, member);
    return fits && find_run(chain) && can_run_together(f, chain);
}

static Users *find_users(Arena *arena, const Partition *partition, const Lowered *kernels) {
    Users *users = NEW(arena, Users, partition->indices.g->nodes.count);
    for (int i = 0; i < partition->groups.count; i++)
        EACH (const Binding, binding, kernels[i].buffers)
            users[binding->prim] = (Users){users[binding->prim].count + 1, i};
    return users;
}

// `chain_of` gives the chain of each kernel that is in one already.
static const Chain *start_chain(Arena *arena, const Finder *f, const Chain **chain_of, int first,
                                bool may_join) {
    Chain alone = {1, .kernels = {&f->kernels[first]}};
    Chain longer = alone;
    bool joins = may_join && make_chain(f, &longer) && !chain_of[longer.kernels[1] - f->kernels] &&
                 !chain_of[longer.kernels[2] - f->kernels];
    const Chain *chain = arena_copy(arena, joins ? &longer : &alone, sizeof alone);
    for (int member = 0; member < chain->count; member++)
        chain_of[chain->kernels[member] - f->kernels] = chain;
    return chain;
}

Chains find_chains(Arena *arena, const Partition *partition, const Lowered *kernels,
                   bool may_join) {
    Finder f = {partition->indices.g, partition, kernels, find_users(arena, partition, kernels)};
    const Chain **chain_of = NEW(arena, const Chain *, partition->groups.count);
    Chains chains = {0};
    for (int i = 0; i < partition->groups.count; i++) {
        const Chain *chain =
            chain_of[i] ? chain_of[i] : start_chain(arena, &f, chain_of, i, may_join);
        if (chain->kernels[chain->count - 1] == &kernels[i])
            PUSH(arena, chains, chain);
    }
    return chains;
}
