// Gives each kernel its code, and ties each of its arguments to a place that a run can find.
#include "runtime/planner.h"

#include "target/cuda/flags.h"

static const char *check_message(Planner *p, Arena *arena, const PrimNode *check) {
    return arena_print(arena, "%s: %s", describe_step(p, check->origin), check->message);
}

// Of several failures, the program's first is reported.
static void add_checks(Planner *p, Launch *launch, const Group *group) {
    IntArray checks = {0};
    EACH (const Store, store, group->stores)
        if (prim_node(p->g, store->owner)->kind == PRIM_CHECK)
            PUSH(&p->scratch, checks, store->owner);
    sort_distinct(&checks);
    EACH (const Prim, check, checks) {
        const PrimNode *node = prim_node(p->g, *check);
        PUSH(p->kept, launch->checks,
             (Check){p->memories[0].places[*check], node->status, check_message(p, p->kept, node)});
    }
}

static Place place_of(Planner *p, const Launch *launch, Binding binding) {
    const PrimNode *node = prim_node(p->g, binding.prim);
    Place place = p->memories[launch->station].places[binding.prim];
    if (node->kind == PRIM_CHECK && launch->station) {
        Flag flag = flag_for(launch_variant(launch)->gpu, node->status,
                             check_message(p, &p->scratch, node));
        place.offset = (int64_t)(launch_variant(launch)->interpreted ? flag.on_cpu : flag.on_gpu);
    }
    if (p->partition->is_kept[binding.prim])
        place.offset = (intptr_t)prologue_value(p->prologue, binding.prim);
    place.offset += binding.offset * dtype_size(node->dtype);
    return place;
}

static Place packed_place(Planner *p, Binding binding, const CpuCode *code) {
    return (Place){MEMORY_CONSTANT,
                   .offset = (intptr_t)prologue_packed(p->prologue, binding, code)};
}

static const Widened *widened_of(const Planner *p, const Lowered *lowered) {
    return &p->widened[lowered - p->kernels];
}

static void add_arguments(Planner *p, Launch *launch, const Lowered *lowered) {
    const CpuCode *code = launch->variant ? &launch->variant->code : &(CpuCode){0};
    for (int i = 0; i < lowered->buffers.count; i++) {
        Binding binding = lowered->buffers.items[i];
        Place place = i == cpu_packing(code).buffer ? packed_place(p, binding, code)
                                                    : place_of(p, launch, binding);
        PUSH(p->kept, launch->arguments, place);
    }
    EACH (const Prim, scalar, lowered->scalars)
        PUSH(p->kept, launch->arguments, (Place){MEMORY_REGISTER, .index = p->registers[*scalar]});
    EACH (const Scalar, number, widened_of(p, lowered)->arguments)
        PUSH(p->kept, launch->arguments, (Place){MEMORY_NUMBER, .offset = number->i64});
}

static void add_reaches(Planner *p, Launch *launch, const Lowered *lowered) {
    EACH (const Binding, binding, lowered->buffers) {
        const PrimNode *node = prim_node(p->g, binding->prim);
        int64_t size = node->kind == PRIM_CHECK ? 0 : dtype_size(node->dtype);
        PUSH(p->kept, launch->reaches,
             (Reach){-binding->offset * size, (node->count - binding->offset) * size});
    }
}

static int station_for(Planner *p, Device device) {
    const Gpu *gpu = NULL;
    if (device == TENON_CPU)
        return 0;
    must(gpu_open(device, &gpu));
    for (int i = 0; i < p->plan->gpus.count; i++)
        if (p->plan->gpus.items[i].gpu == gpu)
            return 1 + i;
    PUSH(p->kept, p->plan->gpus, (GpuNeed){.gpu = gpu});
    return p->plan->gpus.count;
}

void plan_launch(Planner *p, const Chain *chain) {
    IntArray computed = {0};
    const Kernel *kernels[MAX_CHAIN] = {0};
    for (int i = 0; i < chain->count; i++) {
        kernels[i] = widened_of(p, chain->kernels[i])->kernel;
        EACH (const Prim, prim, chain->kernels[i]->computed)
            PUSH(&p->scratch, computed, *prim);
    }
    Launch launch = {.label = label_of(p->kept, p->request->trace.program, p->partition, computed)};
    const char *name = launch.label.name = family_keep_name(p->request->family, launch.label.name);
    launch.station = station_for(p, chain->kernels[0]->group->device);
    const Gpu *gpu = launch.station ? p->plan->gpus.items[launch.station - 1].gpu : NULL;
    if (chain->count == 1)
        launch.variant = variant_for(&p->request->variants, gpu, kernels[0], name);
    else
        launch.banded = banded_create(&p->request->variants, p->g, chain, kernels, name);
    PUSH(p->kept, p->plan->launches, launch);
}

void plan_watches(Planner *p, Chains chains) {
    bool *is_watched = NEW(&p->scratch, bool, p->g->nodes.count);
    for (int i = chains.count - 1; i >= 0; i--) {
        for (int member = 0; member < chains.items[i]->count; member++) {
            EACH (const Store, store, chains.items[i]->kernels[member]->group->stores) {
                const PrimNode *node = prim_node(p->g, store->owner);
                if (node->limit && !is_watched[store->owner])
                    PUSH(p->kept, p->plan->launches.items[i].watched,
                         (Watched){p->memories[0].places[store->owner], watch_of(node)});
                is_watched[store->owner] = true;
            }
        }
    }
}

void plan_arguments(Planner *p, const Chain *chain, Launch *launch) {
    for (int i = 0; i < chain->count; i++)
        add_arguments(p, launch, chain->kernels[i]);
    p->plan->most_arguments = (int)max_int(p->plan->most_arguments, launch->arguments.count);
    if (!launch->station) {
        add_checks(p, launch, chain->kernels[0]->group);
        return;
    }
    GpuNeed *need = &p->plan->gpus.items[launch->station - 1];
    need->scratch_bytes = max_int(need->scratch_bytes, launch->variant->cuda.scratch_bytes);
    if (launch->variant->interpreted)
        add_reaches(p, launch, chain->kernels[0]);
}
