// Checks a memory plan without using any of the planner's reasoning: no lifetimes.
// It plays the launches through, and notes which buffers still hold what was stored in them.
#include "compile/memory.h"

#include <string.h>

typedef enum State { UNWRITTEN, INTACT, OVERWRITTEN } State;

typedef struct Replay {
    const PrimGraph *g;
    const MemoryPlan *plan;
    State *states; // by primitive
    IntArray intact;
    int launch;
} Replay;

// An access to the slab, in bytes.
typedef struct Touch {
    Prim prim;
    bool writes;
    bool is_shifted;
    int64_t start;
    int64_t strides[MAX_AXES];
} Touch;

typedef ARRAY(Touch) Touches;

static int64_t end_of(const Replay *r, Prim prim) {
    return r->plan->placements[prim].offset + node_bytes(prim_node(r->g, prim));
}

static bool overlap(const Replay *r, Prim a, Prim b) {
    return a != b && prim_node(r->g, a)->device == prim_node(r->g, b)->device &&
           r->plan->placements[a].offset < end_of(r, b) &&
           r->plan->placements[b].offset < end_of(r, a);
}

static void require(const Replay *r, bool holds, Prim prim, const char *fault) {
    if (!holds)
        fail(TENON_ERROR_INVALID, "internal error: at launch %d, the buffer of %%%d %s", r->launch,
             prim, fault);
}

static void add_touches(Arena *arena, const Replay *r, const Lowered *lowered, Touches *touches) {
    const Kernel *k = lowered->kernel;
    EACH (const Instr, instr, k->instrs) {
        if (!instr_is_access(instr))
            continue;
        const Access *access = &k->accesses.items[instr->index];
        Binding binding = lowered->buffers.items[access->buffer];
        Placement place = r->plan->placements[binding.prim];
        int64_t size = dtype_size(instr->dtype);
        Touch touch = {binding.prim, instr->kind == INSTR_STORE, instr->operands[SHIFT] != NONE,
                       .start = place.offset +
                                (binding.offset + k->slots.items[access->offset].value) * size};
        for (int axis = 0; axis < k->axis_count; axis++)
            touch.strides[axis] = k->slots.items[access->strides[axis]].value * size;
        if (place.kind == IN_SLAB)
            PUSH(arena, *touches, touch);
    }
}

// Within a launch, buffers may share memory only if each byte is read just where it is written.
static void check_launch(const Replay *r, const Chain *chain, Touches touches) {
    const Slab *slab =
        &r->plan->slabs.items[memory_slab_of(r->plan, chain_last(chain)->group->device)];
    EACH (const Touch, a, touches) {
        require(r, r->plan->placements[a->prim].offset >= 0 && end_of(r, a->prim) <= slab->bytes,
                a->prim, "leaves the slab");
        require(r, r->states[a->prim] != OVERWRITTEN, a->prim, "has been overwritten");
        EACH (const Touch, b, touches) {
            bool is_in_step = chain->members.count == 1 && !b->writes && !a->is_shifted &&
                              !b->is_shifted && a->start == b->start &&
                              !memcmp(a->strides, b->strides, sizeof a->strides);
            require(r, !a->writes || !overlap(r, a->prim, b->prim) || is_in_step, a->prim,
                    "overlaps another");
        }
    }
}

static void note_write(Arena *arena, Replay *r, Prim prim) {
    int kept = 0;
    EACH (const Prim, other, r->intact) {
        if (overlap(r, prim, *other))
            r->states[*other] = OVERWRITTEN;
        else
            r->intact.items[kept++] = *other;
    }
    r->intact.count = kept;
    if (r->states[prim] == UNWRITTEN)
        PUSH(arena, r->intact, prim);
    r->states[prim] = INTACT;
}

void memory_verify(Arena *arena, const Partition *partition, Chains launches,
                   const MemoryPlan *plan) {
    Replay r = {partition->indices.g, plan,
                .states = NEW(arena, State, partition->indices.g->nodes.count)};
    for (; r.launch < launches.count; r.launch++) {
        const Chain *chain = &launches.items[r.launch];
        Touches touches = {0};
        EACH (const Member, member, chain->members)
            add_touches(arena, &r, member->lowered, &touches);
        check_launch(&r, chain, touches);
        EACH (const Touch, touch, touches)
            if (touch->writes)
                note_write(arena, &r, touch->prim);
        EACH (const Touch, touch, touches)
            require(&r, r.states[touch->prim] != UNWRITTEN, touch->prim,
                    "is read before it is written");
    }
}
