// The compiler's pipeline. docs/tour.md follows one small function through it.
#include "compile/draft.h"

#include "base/log.h"
#include "compile/chains/rolling.h"
#include "fuse/factors/quantised.h"
#include "fuse/factors/tables.h"
#include "fuse/factors/weights.h"

#ifdef NDEBUG
enum { VERIFY = false };
#else
enum { VERIFY = true };
#endif

const char *draft_describe_step(Arena *arena, const Draft *draft, int step) {
    const Program *program = draft->request.program;
    return node_describe(arena, program->graph, program->steps.items[step].node);
}

static void show(Arena *arena, const Draft *draft, const char *stage,
                 void (*print)(const Draft *, Text *)) {
    if (!dump_wanted(stage))
        return;
    Text text = {.arena = arena};
    print(draft, &text);
    dump(arena, stage, text_string(&text));
}

// A region may end at an operator that Tenon lacks. If no host or registered function
// could run that operator, the call fails here, before any of the region is compiled or run.
static void require_someone_to_go_on(Arena *arena, const Draft *draft) {
    const Region *region = draft->region;
    const TraceRequest *request = &draft->request;
    if (region->exit == EXIT_HOST && !request->has_host &&
        !request->program->steps.items[region->end].custom)
        fail(region->refusal, "%s: %s%s", draft_describe_step(arena, draft, region->end),
             region->reason,
             request->strict ? " (and strict mode forbids handing it to the host)" : "");
}

static bool has_limits(const PrimGraph *g) {
    EACH (const PrimNode, node, g->nodes)
        if (node->limit)
            return true;
    return false;
}

static Range range_of_source(const void *region, int source) {
    IntegerBounds bounds = source_bounds(&((const Region *)region)->builder, source);
    return (Range){bounds.least, bounds.greatest, false};
}

static void verify(Arena *arena, const Draft *draft) {
    EACH (const Lowered, lowered, draft->kernels)
        kernel_verify(lowered->kernel);
    for (int i = 0; i < draft->partition->prologue.count; i++)
        kernel_verify(draft_prologue_kernel(arena, draft, i).kernel);
    memory_verify(arena, draft->partition, draft->launches, &draft->memory);
}

const Draft *compile_region(Arena *arena, const TraceRequest *request) {
    Draft *draft = NEW(arena, Draft, 1);
    draft->request = *request;

    Region *region = trace_region(arena, request);
    PrimGraph *g = &region->builder.prims;
    draft->region = region;
    draft->g = g;
    require_someone_to_go_on(arena, draft);
    if (request->fuse)
        region_renumber(region, rewrite_quantised(g, region->roots, range_of_source, region));
    if (request->fuse && request->freeze) {
        region_renumber(region, rewrite_weights(g, region->roots));
        region_renumber(region, rewrite_tables(g, region->roots, request->is_from_file,
                                               range_of_source, region));
    }
    draft->has_limits = has_limits(g);
    show(arena, draft, "primitives", draft_print_primitives);
    if (VERIFY)
        prim_graph_verify(g);

    Partition *groups = partition(
        arena, &(PartitionRequest){g, region->roots, request->fuse, request->inputs_overlap});
    draft->partition = groups;
    for (int i = 0; i < groups->groups.count; i++)
        PUSH(arena, draft->kernels, lower_group(arena, groups, groups->groups.items[i]));
    show(arena, draft, "groups", draft_print_groups);
    show(arena, draft, "kernel", draft_print_kernels);

    draft->launches =
        find_chains(arena, groups, draft->kernels.items, request->fuse && !request->inputs_overlap);
    if (g->rolls_chains)
        draft->launches = grow_chains(arena, groups, draft->launches);
    draft->labels = label_launches(arena, request->program, groups, draft->launches);
    draft->memory = plan_memory(arena, groups, draft->launches, &region->live_outs);
    show(arena, draft, "launches", draft_print_launches);
    if (VERIFY)
        verify(arena, draft);
    return draft;
}
