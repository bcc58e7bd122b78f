// A chain grows backwards from its last kernel. It takes in a large buffer that only its members
// read, with the kernels that write it, and then the next such buffer, for as long as it can.
//
// A kernel that one chain takes in cannot end a chain of its own, which might have saved more. So a
// first pass finds each kernel's *merit*: the most that a chain which ends there saves, less the
// merits of its other members. A second pass, from the last kernel, keeps the chains that have any.
#include "compile/chains/rolling.h"

enum {
    MOST_MEMBERS = 24, // which bounds the time that this takes
    // Drafts are the same for every machine, so this stands for the cache of any.
    USUAL_CACHE_BYTES = 1 << 20
};

// The launches that use a buffer, in order, with repeats.
typedef struct Uses {
    IntArray writers;
    IntArray readers;
    bool is_irregular; // where some kernel reaches it is known only at run time
} Uses;

typedef struct Grower {
    Arena *arena;
    const PrimGraph *g;
    Chains launches;
    Uses *uses;     // by primitive
    double *merits; // by launch, as are the next two
    Chain *best;
    bool *is_member; // of the chain that is growing
} Grower;

static void note_uses(const Grower *w, const Lowered *lowered, int launch) {
    const Kernel *k = lowered->kernel;
    for (Ref ref = 0; ref < k->instrs.count; ref++) {
        const Instr *instr = kernel_instr(k, ref);
        if (!instr_is_access(instr))
            continue;
        Uses *uses = &w->uses[lowered->buffers.items[kernel_access(k, ref)->buffer].prim];
        IntArray *list = instr->kind == INSTR_STORE ? &uses->writers : &uses->readers;
        PUSH(w->arena, *list, launch);
        uses->is_irregular |= instr->operands[SHIFT] != NONE;
    }
}

static bool can_roll(const Grower *w, int launch) {
    const Chain *own = &w->launches.items[launch];
    const Group *group = chain_last(own)->group;
    return own->members.count == 1 && w->g->traits_of(group->device)->runs_chains &&
           (group->kind == GROUP_PLAIN || group->kind == GROUP_CONTRACTION);
}

// Whether the launch that writes a buffer can join the chain that reads it. It must store nothing
// else, since some of its rows are done twice. And it waits for the chain's last kernel, so nothing
// may write to what it reads in the meantime.
static bool can_fill_window(const Grower *w, int launch, Prim buffer) {
    const Lowered *lowered = chain_last(&w->launches.items[launch]);
    EACH (const Store, store, lowered->group->stores)
        if (store->owner != buffer || store->reason == REASON_RESULT ||
            store->reason == REASON_WRITE || store->reason == REASON_CHECK ||
            store->reason == REASON_LOOKUP)
            return false;
    EACH (const Binding, binding, lowered->buffers) {
        IntArray writers = w->uses[binding->prim].writers;
        if (binding->prim != buffer && writers.count && writers.items[writers.count - 1] > launch)
            return false;
    }
    return can_roll(w, launch);
}

static bool can_pass(const Grower *w, const Chain *chain, Prim buffer) {
    const Uses *uses = &w->uses[buffer];
    const PrimNode *node = prim_node(w->g, buffer);
    if (node_bytes(node) < LEAST_ROLLED_BYTES || uses->is_irregular ||
        prim_is_memory(w->g, buffer) || !uses->writers.count || !uses->readers.count ||
        uses->writers.items[uses->writers.count - 1] >= uses->readers.items[0] ||
        chain_passes(chain, buffer))
        return false;
    EACH (const int, reader, uses->readers)
        if (!w->is_member[*reader])
            return false;
    EACH (const int, writer, uses->writers)
        if (!can_fill_window(w, *writer, buffer))
            return false;
    return true;
}

// Of those that the chain could take in, the one that is written last; or NONE.
static Prim next_buffer(const Grower *w, const Chain *chain) {
    Prim next = NONE;
    EACH (const Member, member, chain->members)
        EACH (const Binding, binding, member->lowered->buffers)
            if (can_pass(w, chain, binding->prim) &&
                (next == NONE ||
                 w->uses[binding->prim].writers.items[0] > w->uses[next].writers.items[0]))
                next = binding->prim;
    return next;
}

// A new chain, whose members are these launches. They are in order, but `passed` has the last
// buffer first.
static Chain chain_of(const Grower *w, IntArray launches, IntArray passed) {
    Chain chain = {.kind = CHAIN_ROLLING};
    for (int i = passed.count - 1; i >= 0; i--)
        PUSH(w->arena, chain.passed, passed.items[i]);
    EACH (const int, launch, launches)
        PUSH(w->arena, chain.members, w->launches.items[*launch].members.items[0]);
    return chain;
}

static void find_merit(const Grower *w, int last) {
    IntArray launches = {0};
    IntArray passed = {0};
    Chain chain = w->launches.items[last];
    double saved = 0;
    PUSH(w->arena, launches, last);
    w->is_member[last] = true;
    for (Prim buffer = next_buffer(w, &chain); buffer != NONE; buffer = next_buffer(w, &chain)) {
        PUSH(w->arena, passed, buffer);
        saved += storing_cycles(node_bytes(prim_node(w->g, buffer)), USUAL_CACHE_BYTES);
        EACH (const int, writer, w->uses[buffer].writers) {
            saved -= w->is_member[*writer] ? 0 : w->merits[*writer];
            w->is_member[*writer] = true;
            PUSH(w->arena, launches, *writer);
        }
        sort_distinct(&launches);
        if (launches.count > MOST_MEMBERS)
            break;
        chain = chain_of(w, launches, passed);
        double merit = saved - best_cutting(w->arena, w->g, &chain, USUAL_CACHE_BYTES).cycles;
        if (merit > w->merits[last]) {
            w->merits[last] = merit;
            w->best[last] = chain;
        }
    }
    EACH (const int, launch, launches)
        w->is_member[*launch] = false;
}

Chains grow_chains(Arena *arena, const Partition *partition, Chains launches) {
    const PrimGraph *g = partition->indices.g;
    int count = launches.count;
    Grower w = {arena,
                g,
                launches,
                NEW(arena, Uses, g->nodes.count),
                NEW(arena, double, count),
                NEW(arena, Chain, count),
                .is_member = NEW(arena, bool, count)};
    for (int i = 0; i < count; i++)
        EACH (const Member, member, launches.items[i].members)
            note_uses(&w, member->lowered, i);
    for (int i = 0; i < count; i++) {
        w.best[i] = launches.items[i];
        if (can_roll(&w, i))
            find_merit(&w, i);
    }
    bool *is_taken = NEW(arena, bool, count); // by a later chain
    for (int i = count - 1; i >= 0; i--)
        if (w.best[i].kind == CHAIN_ROLLING && !is_taken[i])
            EACH (const Prim, passed, w.best[i].passed)
                EACH (const int, writer, w.uses[*passed].writers)
                    is_taken[*writer] = true;
    Chains grown = {0};
    for (int i = 0; i < count; i++)
        if (!is_taken[i])
            PUSH(arena, grown, w.best[i]);
    return grown;
}
