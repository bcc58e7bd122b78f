// Sources, live-outs, constants and flags have memory of their own. Every other buffer is a
// temporary, and gets a part of the slab for its lifetime. If its kernel replaces another temporary
// element by element, and is the last to read that, it continues the other's lifetime instead.
#include "compile/memory.h"

#include "compile/slab.h"
#include "kernel/stages.h"

// For one device. Until the slab is packed, a temporary's `index` is its lifetime, or NONE.
typedef struct Planner {
    Arena *arena;
    const PrimGraph *g;
    Placement *placements;
    int *last_use;       // by primitive: a launch
    bool *is_replaced;   // by primitive: another buffer continues its lifetime
    Lifetime *lifetimes; // with room for one for each primitive
    int lifetime_count;
} Planner;

static int64_t bytes_of(const Planner *p, Prim prim) {
    return node_bytes(prim_node(p->g, prim));
}

// ---- Reuse in place ----

static bool is_access_to(const Kernel *k, Ref ref, int buffer) {
    return instr_is_access(kernel_instr(k, ref)) && kernel_access(k, ref)->buffer == buffer;
}

static bool same_elements(const Kernel *k, Ref a, Ref b) {
    bool same = kernel_instr(k, a)->operands[SHIFT] == NONE &&
                kernel_instr(k, b)->operands[SHIFT] == NONE &&
                k->slots.items[kernel_access(k, a)->offset].value ==
                    k->slots.items[kernel_access(k, b)->offset].value;
    for (int axis = 0; axis < k->axis_count; axis++)
        same &= kernel_stride(k, a, axis) == kernel_stride(k, b, axis);
    return same;
}

// The buffer's only access, if that is a store in the kernel's last stage; or else NONE.
static Ref final_store(Arena *arena, const Kernel *k, int buffer) {
    Ref store = NONE;
    for (Ref ref = 0; ref < k->instrs.count; ref++) {
        if (!is_access_to(k, ref, buffer))
            continue;
        if (store != NONE || kernel_instr(k, ref)->kind != INSTR_STORE)
            return NONE;
        store = ref;
    }
    Stages stages = kernel_stages(arena, k);
    EACH (const Ref, effect, stages.list.items[stages.list.count - 1].effects)
        if (*effect == store && !k->is_ordered)
            return store;
    return NONE;
}

// Whether each element of the buffer is read only on the way to the store that would replace it.
static bool is_replaced_by(const Kernel *k, int buffer, Ref store) {
    for (Ref ref = 0; ref < k->instrs.count; ref++)
        if (is_access_to(k, ref, buffer) &&
            (kernel_instr(k, ref)->kind == INSTR_STORE || !same_elements(k, ref, store)))
            return false;
    return true;
}

// In `b = a + 1`, if nothing reads `a` later, `b` can be written over it. Returns the lifetime of
// such an `a` for the new buffer, or NONE.
static int find_replaced(const Planner *p, const Lowered *lowered, int buffer, int launch) {
    const Kernel *k = lowered->kernel;
    Binding new = lowered->buffers.items[buffer];
    for (int i = 0; i < lowered->buffers.count; i++) {
        Binding old = lowered->buffers.items[i];
        Placement placement = p->placements[old.prim];
        if (placement.kind != IN_SLAB || placement.index == NONE || old.offset != new.offset ||
            bytes_of(p, old.prim) != bytes_of(p, new.prim) ||
            k->buffers.items[i] != k->buffers.items[buffer] ||
            p->lifetimes[placement.index].last != launch || p->is_replaced[old.prim])
            continue;
        Ref store = final_store(p->arena, k, buffer);
        if (store != NONE && is_replaced_by(k, i, store)) {
            p->is_replaced[old.prim] = true;
            return placement.index;
        }
    }
    return NONE;
}

// ---- Lifetimes ----

// Gives a lifetime to each temporary that this kernel is the first to use. The kernels of a chain
// take turns band by band, so none of them may write over a buffer that another reads.
static void begin_lifetimes(Planner *p, const Chain *chain, const Lowered *lowered, int launch) {
    for (int buffer = 0; buffer < lowered->buffers.count; buffer++) {
        Prim prim = lowered->buffers.items[buffer].prim;
        Placement *placement = &p->placements[prim];
        if (placement->kind != IN_SLAB || placement->index != NONE)
            continue;
        int lifetime = chain->members.count == 1 ? find_replaced(p, lowered, buffer, launch) : NONE;
        if (lifetime == NONE) {
            lifetime = p->lifetime_count++;
            p->lifetimes[lifetime] = (Lifetime){bytes_of(p, prim), .first = launch};
        }
        placement->index = lifetime;
        p->lifetimes[lifetime].last = p->last_use[prim];
    }
}

static void plan_slab(Planner *p, Chains launches, Slab *slab) {
    p->lifetime_count = 0;
    for (int i = 0; i < launches.count; i++)
        EACH (const Member, member, launches.items[i].members)
            if (member->lowered->group->device == slab->device)
                begin_lifetimes(p, &launches.items[i], member->lowered, i);
    slab->bytes = slab_place(p->arena, p->lifetimes, p->lifetime_count);
    slab->peak_bytes = slab_peak(p->arena, p->lifetimes, p->lifetime_count);
    for (Prim prim = 0; prim < p->g->nodes.count; prim++) {
        Placement *placement = &p->placements[prim];
        if (placement->kind == IN_SLAB && placement->index != NONE &&
            prim_node(p->g, prim)->device == slab->device)
            placement->offset = p->lifetimes[placement->index].offset;
    }
}

// ---- The whole ----

static Placement first_placement(const Partition *partition, Prim prim) {
    const PrimNode *node = prim_node(partition->indices.g, prim);
    if (partition->is_kept[prim])
        return (Placement){.kind = IN_CONSTANT};
    if (node->kind == PRIM_INPUT)
        return (Placement){IN_SOURCE, .index = node->source};
    if (node->kind == PRIM_CHECK && node_traits(partition->indices.g, node)->is_queued)
        return (Placement){.kind = IN_FLAG};
    return (Placement){IN_SLAB, .index = NONE};
}

static Placement *place_all_but_temporaries(Arena *arena, const Partition *partition,
                                            Chains launches, const LiveOuts *live_outs) {
    int count = partition->indices.g->nodes.count;
    Placement *placements = NEW(arena, Placement, count);
    for (Prim prim = 0; prim < count; prim++)
        placements[prim] = first_placement(partition, prim);
    for (int i = 0; i < live_outs->list.count; i++) {
        const LiveOut *live_out = &live_outs->list.items[i];
        if (live_out->kind == LIVE_OUT_TENSOR && live_out->prim != NONE)
            placements[partition->buffer[live_out->prim]] = (Placement){IN_LIVE_OUT, .index = i};
    }
    EACH (const Chain, chain, launches)
        EACH (const Prim, passed, chain->passed)
            placements[*passed] = (Placement){.kind = IN_BAND};
    return placements;
}

int memory_slab_of(const MemoryPlan *plan, Device device) {
    for (int i = 0; i < plan->slabs.count; i++)
        if (plan->slabs.items[i].device == device)
            return i;
    return NONE;
}

MemoryPlan plan_memory(Arena *arena, const Partition *partition, Chains launches,
                       const LiveOuts *live_outs) {
    const PrimGraph *g = partition->indices.g;
    MemoryPlan plan = {.placements =
                           place_all_but_temporaries(arena, partition, launches, live_outs)};
    Planner p = {arena,
                 g,
                 plan.placements,
                 NEW(arena, int, g->nodes.count),
                 NEW(arena, bool, g->nodes.count),
                 .lifetimes = NEW(arena, Lifetime, g->nodes.count)};
    PUSH(arena, plan.slabs, (Slab){.device = TENON_CPU});
    for (int i = 0; i < launches.count; i++) {
        EACH (const Member, member, launches.items[i].members) {
            if (memory_slab_of(&plan, member->lowered->group->device) == NONE)
                PUSH(arena, plan.slabs, (Slab){.device = member->lowered->group->device});
            EACH (const Binding, binding, member->lowered->buffers)
                p.last_use[binding->prim] = i;
        }
    }
    EACH (Slab, slab, plan.slabs)
        plan_slab(&p, launches, slab);
    return plan;
}
