// Compiles a region, and copies what a run needs out of the compilation's arena into the plan's.
#include "runtime/plan.h"

#include "base/log.h"
#include "fuse/weights.h"
#include "runtime/planner.h"
#include "runtime/report.h"

#include <stdlib.h>

#ifdef NDEBUG
enum { VERIFY = false };
#else
enum { VERIFY = true };
#endif

// ---- Guards and scalars ----

static const char *keep_string(Planner *p, const char *string) {
    return string ? arena_print(p->kept, "%s", string) : NULL;
}

static void keep_sources(Planner *p) {
    EACH (const Source, traced, p->region->builder.sources) {
        Source source = *traced;
        source.layout = source.layout ? arena_copy(p->kept, source.layout, sizeof(Layout)) : NULL;
        source.string = keep_string(p, source.string);
        source.position = source.position == NONE ? NONE : p->registers[source.position];
        if (source.is_written)
            PUSH(p->kept, p->plan->written, p->plan->sources.count);
        PUSH(p->kept, p->plan->sources, source);
    }
}

static bool *find_needed_scalars(Planner *p) {
    bool *needed = NEW(&p->scratch, bool, p->g->nodes.count);
    EACH (const Prim, decision, p->region->builder.decisions)
        needed[*decision] = true;
    EACH (const Source, source, p->region->builder.sources)
        if (source->position != NONE)
            needed[source->position] = true;
    for (int i = 0; i < p->partition->groups.count; i++)
        EACH (const Prim, scalar, p->kernels[i].scalars)
            needed[*scalar] = true;
    EACH (const Product, product, p->region->products.list) {
        if (product->kind == PRODUCT_NUMBER)
            needed[product->prim] = true;
        for (int i = 0; product->kind == PRODUCT_VIEW && i < product->items.count; i++)
            needed[product->items.items[i]] = true;
    }
    for (Prim prim = p->g->nodes.count - 1; prim >= 0; prim--)
        for (int i = 0; needed[prim] && i < prim_node(p->g, prim)->operand_count; i++)
            needed[prim_node(p->g, prim)->operands[i]] = true;
    return needed;
}

static void plan_scalar(Planner *p, Prim prim) {
    const PrimNode *node = prim_node(p->g, prim);
    ScalarStep step = {.result = p->plan->registers.count,
                       .source = node->kind == PRIM_SCALAR ? node->source : NONE,
                       .op = node->op,
                       .dtype = node->dtype};
    for (int i = 0; i < node->operand_count; i++) {
        step.operands[i] = p->registers[node->operands[i]];
        step.from = prim_dtype(p->g, node->operands[i]);
    }
    p->registers[prim] = step.result;
    PUSH(p->kept, p->plan->registers, node->value);
    if (node->kind == PRIM_SEED)
        PUSH(p->kept, p->plan->seeds, step.result);
    else if (!prim_is_fixed(p->g, prim))
        PUSH(p->kept, p->plan->scalar_steps, step);
}

static void plan_scalars(Planner *p) {
    bool *needed = find_needed_scalars(p);
    p->registers = NEW(&p->scratch, int, p->g->nodes.count);
    for (Prim prim = 0; prim < p->g->nodes.count; prim++)
        if (needed[prim])
            plan_scalar(p, prim);
    EACH (const Prim, decision, p->region->builder.decisions)
        PUSH(p->kept, p->plan->decisions,
             (Decision){p->registers[*decision], prim_node(p->g, *decision)->value});
}

static void keep_products(Planner *p) {
    EACH (const Product, traced, p->region->products.list) {
        Product product = *traced;
        product.items = (IntArray){0};
        EACH (const int, item, traced->items)
            PUSH(p->kept, product.items,
                 product.kind == PRODUCT_VIEW ? p->registers[*item] : *item);
        product.view = product.view ? arena_copy(p->kept, product.view, sizeof(View)) : NULL;
        product.string = keep_string(p, product.string);
        if (product.kind == PRODUCT_NUMBER)
            product.index = p->registers[product.prim];
        PUSH(p->kept, p->plan->products, product);
    }
    EACH (const Assignment, assignment, p->region->assignments)
        PUSH(p->kept, p->plan->assignments, *assignment);
}

// ---- The pipeline ----

static void inspect_primitives(Planner *p) {
    Text text = {.arena = &p->scratch};
    if (dump_wanted("primitives")) {
        prim_graph_print(p->g, &text);
        dump(&p->scratch, "primitives", text_string(&text));
    }
    if (VERIFY)
        prim_graph_verify(p->g);
}

static void inspect_kernel(Planner *p, const Kernel *kernel) {
    Text text = {.arena = &p->scratch};
    if (dump_wanted("kernel")) {
        kernel_print(kernel, &text);
        dump(&p->scratch, "kernel", text_string(&text));
    }
    if (VERIFY)
        kernel_verify(kernel);
}

// A region that no host can follow is refused before anything is compiled or run.
static void keep_exit(Planner *p) {
    Plan *plan = p->plan;
    plan->inputs_overlap = p->request->trace.inputs_overlap;
    plan->has_host = p->request->trace.has_host;
    plan->exit = p->region->exit;
    plan->end = p->region->end;
    if (plan->exit != EXIT_HOST)
        return;
    plan->refusal = p->region->refusal;
    plan->refusal_message =
        arena_print(p->kept, "%s: %s", describe_step(p, plan->end), p->region->reason);
    plan->builtin = p->region->builder.builtin;
    if (plan->builtin.run || p->request->trace.program->steps.items[plan->end].custom)
        return;
    if (!p->request->trace.has_host)
        fail(plan->refusal, "%s%s", plan->refusal_message,
             p->request->variants.strict ? " (and strict mode forbids handing it to the host)"
                                         : "");
}

static void note_shortcuts(Planner *p) {
    p->plan->shortcuts = p->g->shortcuts;
    EACH (const PrimNode, node, p->g->nodes)
        p->plan->has_limits |= node->limit != 0;
}

static void lower_groups(Planner *p) {
    int count = p->partition->groups.count;
    Lowered *kernels = NEW(&p->scratch, Lowered, count);
    p->kernels = kernels;
    p->widened = NEW(&p->scratch, Widened, count);
    for (int i = 0; i < count; i++) {
        kernels[i] = lower_group(&p->scratch, p->partition, p->partition->groups.items[i]);
        p->widened[i] = widen_at_site(&p->scratch, &p->request->widener, p->g, &kernels[i]);
        if (kernels[i].group->device != TENON_CPU &&
            kernel_argument_count(p->widened[i].kernel) > MOST_CUDA_ARGUMENTS)
            p->widened[i] = (Widened){.kernel = kernels[i].kernel};
        inspect_kernel(p, p->widened[i].kernel);
    }
}

// No buffer is on two devices, so each has a slab of its own.
static MemoryPlan plan_station(Planner *p, Chains chains, int station) {
    Chains own = {0};
    for (int i = 0; i < chains.count; i++)
        if (p->plan->launches.items[i].station == station)
            PUSH(&p->scratch, own, chains.items[i]);
    MemoryPlan memory = plan_memory(&p->scratch, p->partition, own, &p->region->products);
    if (VERIFY)
        memory_verify(&p->scratch, p->partition, own, &memory);
    *(station ? &p->plan->gpus.items[station - 1].slab_bytes : &p->plan->slab_bytes) =
        memory.slab_bytes;
    return memory;
}

static void keep_values(Planner *p, Chains chains) {
    plan_scalars(p);
    keep_sources(p);
    keep_products(p);
    if (p->region->exit == EXIT_RETURN)
        number_outputs(&p->scratch, p->plan, p->request->trace.program->graph->body.results);
    p->memories = NEW(&p->scratch, MemoryPlan, 1 + p->plan->gpus.count);
    for (int station = 0; station <= p->plan->gpus.count; station++)
        p->memories[station] = plan_station(p, chains, station);
}

static void report_plan(const Planner *p, Chains chains) {
    Report *report = p->request->report;
    report_region(report, p->region, p->partition);
    for (int i = 0; i < chains.count; i++) {
        const Kernel *kernels[MAX_CHAIN] = {0};
        for (int member = 0; member < chains.items[i]->count; member++)
            kernels[member] = p->widened[chains.items[i]->kernels[member] - p->kernels].kernel;
        report_launch(report, p->partition, chains.items[i], kernels, &p->plan->launches.items[i],
                      p->request->variants.machine);
    }
    for (int station = 0; station <= p->plan->gpus.count; station++)
        report_memory(report, &p->memories[station], p->plan->constants);
    report_exit(report, p->region);
}

static void compile(void *context) {
    Planner *p = context;
    PlanRequest *request = p->request;
    const TraceRequest *trace = &request->trace;
    Region *region = p->region = trace_region(&p->scratch, trace);
    keep_exit(p);
    p->g = &region->builder.prims;
    if (trace->fuse && trace->freeze)
        region_renumber(region, rewrite_weights(&region->builder.prims, region->roots));
    inspect_primitives(p);
    note_shortcuts(p);

    p->partition = partition(
        &p->scratch, &(PartitionRequest){p->g, region->roots, trace->fuse, trace->inputs_overlap});
    lower_groups(p);
    if (request->widener.is_crowded)
        return;
    Chains chains =
        find_chains(&p->scratch, p->partition, p->kernels, trace->fuse && !trace->inputs_overlap);

    for (int i = 0; i < chains.count; i++)
        plan_launch(p, chains.items[i]);
    p->prologue = prologue_create(&p->scratch, request, &region->builder, p->partition, p->plan);
    variants_finish(&request->variants);
    p->is_made = request->variants.supplier.recording;
    if (p->is_made)
        return;

    keep_values(p, chains);
    for (int i = 0; i < chains.count; i++)
        plan_arguments(p, chains.items[i], &p->plan->launches.items[i]);
    plan_watches(p, chains);
    if (request->report)
        report_plan(p, chains);
    p->is_made = true;
}

Status plan_create(PlanRequest *request, Plan **plan) {
    static _Atomic int64_t serial;
    Planner p = {.request = request, .plan = calloc(1, sizeof(Plan))};
    *plan = NULL;
    if (!p.plan)
        return set_out_of_memory(sizeof(Plan));
    p.kept = &p.plan->arena;
    request->variants.supplier.arena = &p.scratch;
    request->variants.supplier.kept = p.kept;
    request->variants.supplier.held = &p.plan->routines;
    Status status = attempt(compile, &p);
    arena_free(&p.scratch);
    p.plan->serial = ++serial;
    p.plan->sizing = request->widener.sizing;
    p.plan->machine = request->variants.machine;
    p.plan->bytes += p.kept->total;
    if (p.is_made)
        *plan = p.plan;
    else
        plan_destroy(p.plan);
    return request->variants.gave_up ? TENON_OK : status;
}

void plan_destroy(Plan *plan) {
    for (int i = 0; plan->gpus.count && i < plan->launches.count; i++)
        variant_release(launch_variant(&plan->launches.items[i]));
    constants_release(&plan->constants, 0);
    routines_release(&plan->routines);
    arena_free(&plan->arena);
    free(plan);
}
