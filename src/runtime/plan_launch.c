// Ties each argument of a kernel to a place that a run can find.
#include "runtime/planner.h"
#include "runtime/report.h"

static void add_checks(Planner *p, Launch *launch, const Group *group) {
    // Of several failures, the program's first is reported.
    EACH (const Prim, check, p->region->builder.checks) {
        const PrimNode *node = prim_node(p->g, *check);
        EACH (const Store, store, group->stores)
            if (store->owner == *check)
                PUSH(p->kept, launch->checks,
                     (Check){p->memory.places[*check], node->status,
                             arena_print(p->kept, "%s: %s", describe_step(p, node->origin),
                                         node->message)});
    }
}

static Place place_of(Planner *p, Binding binding) {
    Place place = p->memory.places[binding.prim];
    if (p->partition->is_kept[binding.prim])
        place.offset = (intptr_t)prologue_value(p->prologue, binding.prim);
    place.offset += binding.offset * dtype_size(prim_dtype(p->g, binding.prim));
    return place;
}

static Place packed_place(Planner *p, Binding binding, const CpuCode *code) {
    return (Place){MEMORY_CONSTANT,
                   .offset = (intptr_t)prologue_packed(p->prologue, binding, code)};
}

static void add_arguments(Planner *p, Launch *launch, const Lowered *lowered) {
    const CpuCode *code = launch->variant ? &launch->variant->code : &(CpuCode){0};
    for (int i = 0; i < lowered->buffers.count; i++) {
        Binding binding = lowered->buffers.items[i];
        Place place =
            i == cpu_packing(code).buffer ? packed_place(p, binding, code) : place_of(p, binding);
        PUSH(p->kept, launch->arguments, place);
    }
    EACH (const Prim, scalar, lowered->scalars)
        PUSH(p->kept, launch->arguments, (Place){MEMORY_REGISTER, .index = p->registers[*scalar]});
}

void plan_launch(Planner *p, const Chain *chain) {
    IntArray computed = {0};
    for (int i = 0; i < chain->count; i++)
        EACH (const Prim, prim, chain->kernels[i]->computed)
            PUSH(&p->scratch, computed, *prim);
    Launch launch = {.label = label_of(p->kept, p->request->trace.program, p->partition, computed)};
    VariantRequest request = {launch.label.name, p->request->interpret, p->request->strict};
    if (chain->count == 1)
        launch.variant = variant_for(&p->scratch, chain->kernels[0]->kernel, &request);
    else
        launch.banded = banded_create(&p->scratch, p->kept, p->g, chain, &request);
    for (int i = 0; i < chain->count; i++)
        add_arguments(p, &launch, chain->kernels[i]);
    add_checks(p, &launch, chain->kernels[0]->group);
    PUSH(p->kept, p->plan->launches, launch);
    p->plan->most_arguments = (int)max_int(p->plan->most_arguments, launch.arguments.count);
    if (p->request->report)
        report_launch(p->request->report, p->partition, chain, &launch);
}
