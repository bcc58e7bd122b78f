// First every launch, and every kernel of the prologue that must run, gets its code. Only then are
// constants computed and arguments placed, so that giving up for want of a routine wastes little.
#include "run/link/link.h"

#include "code/resolve.h"
#include "run/link/lookups.h"
#include "run/link/prologue.h"
#include "target/interpreter/interpreter.h"
#include "target/nest.h"

#include <stdlib.h>

typedef struct Linker {
    Arena *scratch;
    const LinkRequest *request;
    const Draft *draft;
    Plan *plan;
    Arena *kept; // the plan's
    Scheduler scheduler;
    Resolver resolver;
    ScheduledLaunch *scheduled; // by launch
    Prologue prologue;
    const int *registers; // by uniform primitive
    bool is_linked;
} Linker;

static const Widened *widened_of(const Linker *l, const Member *member) {
    return &l->request->widening->kernels[member->number];
}

// ---- Code ----

// The constants that a launch reads, packed as its code wants them.
static void ask_for_constants(Linker *l, const Chain *chain, const Code *code) {
    int first_argument = 0;
    EACH (const Member, member, chain->members) {
        for (int i = 0; i < member->lowered->buffers.count; i++) {
            Binding binding = member->lowered->buffers.items[i];
            if (l->draft->memory.placements[binding.prim].kind == IN_CONSTANT)
                prologue_ask(&l->prologue, binding, code_packer(code, first_argument + i));
        }
        first_argument += kernel_argument_count(widened_of(l, member)->kernel);
    }
}

// It stops at the first routine that is missing, if that may not be compiled.
static bool find_code_of_launches(Linker *l) {
    l->scheduled = NEW(l->scratch, ScheduledLaunch, l->draft->launches.count);
    for (int i = 0; i < l->draft->launches.count; i++) {
        l->scheduled[i] =
            schedule_launch(&l->scheduler, l->draft, l->request->widening->kernels, i);
        if (!resolver_find(&l->resolver))
            return false;
    }
    return true;
}

// A prologue kernel need not run if another plan has its result already, packed as the launch wants
// it. So this can be decided only once each launch has its form.
static bool find_code_of_prologue(Linker *l) {
    for (int i = 0; i < l->draft->launches.count; i++)
        ask_for_constants(l, &l->draft->launches.items[i], l->scheduled[i].code);
    prologue_schedule(&l->prologue, &l->scheduler);
    return resolver_find(&l->resolver);
}

// A kernel that falls back on the interpreter wants its weights unpacked, so then this looks again.
static bool get_code(Linker *l) {
    if (!find_code_of_launches(l))
        return false;
    prologue_begin(&l->prologue);
    do {
        if (!find_code_of_prologue(l))
            return false;
    } while (resolver_finish(&l->resolver));
    return true;
}

// ---- Weights that a run reads where they lie ----

static void keep_constant(const Linker *l, const Datum *constant) {
    if (constant)
        originals_keep_constant(l->request->originals, constant);
}

static void keep_source(const Linker *l, int source) {
    keep_constant(l, l->draft->region->builder.sources.items[source].constant);
}

// Once a weight is in the frame, or in the hands of the host or the caller, the linker cannot tell
// who will read it. So its original must stay in memory for good.
static void keep_what_escapes(const Linker *l) {
    const Region *region = l->draft->region;
    const Program *program = l->draft->request.program;
    EACH (const LiveOut, live_out, region->live_outs.list)
        if (live_out->kind == LIVE_OUT_SOURCE)
            keep_source(l, live_out->index);
    IntArray variables = {0};
    if (region->exit == EXIT_HOST)
        variables = program->steps.items[region->end].inputs;
    else if (region->exit == EXIT_RETURN)
        variables = program->graph->body.results;
    EACH (const int, variable, variables)
        keep_constant(l, program->constants[*variable]);
}

// ---- Arguments ----

static const char *check_message(const Linker *l, Arena *arena, const PrimNode *check) {
    return arena_print(arena, "%s: %s", draft_describe_step(l->scratch, l->draft, check->origin),
                       check->message);
}

static Place fixed_place(const void *address) {
    return (Place){MEMORY_FIXED, .offset = (intptr_t)address};
}

// Where a buffer starts.
static Place place_of(Linker *l, const Launch *launch, Prim buffer) {
    const PrimNode *node = prim_node(l->draft->g, buffer);
    Placement placement = l->draft->memory.placements[buffer];
    switch (placement.kind) {
    case IN_SLAB: return (Place){MEMORY_SLAB, .offset = placement.offset};
    case IN_SOURCE:
        keep_source(l, placement.index);
        return (Place){MEMORY_SOURCE, .index = placement.index};
    case IN_LIVE_OUT: return (Place){MEMORY_LIVE_OUT, .index = placement.index};
    case IN_CONSTANT:
        l->plan->devices.items[launch->device].has_constants = true;
        return fixed_place(prologue_value(&l->prologue, buffer));
    case IN_FLAG:
        return fixed_place(launch->target->find_flag(node->device, node->status,
                                                     check_message(l, l->scratch, node),
                                                     launch->is_interpreted));
    case IN_BAND: break; // the nest finds it
    }
    return fixed_place(NULL);
}

static Place buffer_argument(Linker *l, const Launch *launch, Binding binding) {
    const Packer *packer = code_packer(launch->code, launch->arguments.count);
    if (packer)
        return fixed_place(prologue_packed(&l->prologue, binding, packer));
    Place place = place_of(l, launch, binding.prim);
    place.offset += binding.offset * dtype_size(prim_dtype(l->draft->g, binding.prim));
    return place;
}

static void add_arguments(Linker *l, Launch *launch, const Member *member) {
    EACH (const Binding, binding, member->lowered->buffers) {
        Place place = buffer_argument(l, launch, *binding);
        PUSH(l->kept, launch->arguments, place);
    }
    EACH (const Prim, scalar, member->lowered->scalars)
        PUSH(l->kept, launch->arguments, (Place){MEMORY_REGISTER, .index = l->registers[*scalar]});
    EACH (const Scalar, number, widened_of(l, member)->arguments)
        PUSH(l->kept, launch->arguments, (Place){MEMORY_NUMBER, .offset = number->i64});
}

// ---- Launches ----

// They are sorted, so that of several failures the program's first is the one that is raised.
static void add_checks(Linker *l, Launch *launch, const Group *group) {
    IntArray checks = {0};
    EACH (const Store, store, group->stores)
        if (prim_node(l->draft->g, store->owner)->kind == PRIM_CHECK &&
            l->draft->memory.placements[store->owner].kind != IN_FLAG)
            PUSH(l->scratch, checks, store->owner);
    sort_distinct(&checks);
    EACH (const Prim, check, checks) {
        const PrimNode *node = prim_node(l->draft->g, *check);
        PUSH(l->kept, launch->checks,
             (Check){place_of(l, launch, *check), node->status, check_message(l, l->kept, node)});
    }
}

const Code *staged_code(Arena *arena, const Draft *draft, const Code *interpreted,
                        const Lowered *lowered) {
    Reach *reaches = NEW(arena, Reach, lowered->buffers.count);
    for (int i = 0; i < lowered->buffers.count; i++) {
        Binding binding = lowered->buffers.items[i];
        const PrimNode *node = prim_node(draft->g, binding.prim);
        int64_t start = -binding.offset * dtype_size(node->dtype);
        if (draft->memory.placements[binding.prim].kind != IN_FLAG)
            reaches[i] = (Reach){start, start + node_bytes(node)};
    }
    return interpreter_staged(arena, interpreted, reaches);
}

static Launch link_launch(Linker *l, int number) {
    const Chain *chain = &l->draft->launches.items[number];
    const ScheduledLaunch *scheduled = &l->scheduled[number];
    const Label *label = &l->draft->labels[number];
    Device device = launch_device(chain);
    Launch launch = {target_of(device),
                     scheduled->code,
                     memory_slab_of(&l->draft->memory, device),
                     code_uses_interpreter(scheduled->code),
                     .name = shared_keep_name(l->request->shared, label->name),
                     .main_step = label->main_step,
                     .identity = scheduled->kernels.items[0]->identity};
    EACH (const Member, member, chain->members) {
        add_arguments(l, &launch, member);
        add_checks(l, &launch, member->lowered->group);
    }
    if (launch.is_interpreted && device != TENON_CPU)
        launch.code = staged_code(l->kept, l->draft, launch.code, chain_last(chain));
    return launch;
}

static void add_launches(Linker *l) {
    Plan *plan = l->plan;
    EACH (const Slab, slab, l->draft->memory.slabs)
        PUSH(l->kept, plan->devices, (DeviceNeed){slab->device, .slab_bytes = slab->bytes});
    for (int i = 0; i < l->draft->launches.count; i++) {
        Launch launch = link_launch(l, i);
        prologue_settle(&l->prologue);
        PUSH(l->kept, plan->launches, launch);
        DeviceNeed *need = &plan->devices.items[launch.device];
        need->scratch_bytes = max_int(need->scratch_bytes, (int64_t)launch.code->scratch_bytes);
        plan->most_arguments = (int)max_int(plan->most_arguments, launch.arguments.count);
    }
}

// A buffer with a limit is checked after the last launch that stores to it. One that only passes
// between a chain's kernels never exists whole, so the chain checks it.
static void add_limits(Linker *l) {
    bool *is_checked = NEW(l->scratch, bool, l->draft->g->nodes.count);
    for (int i = l->draft->launches.count - 1; i >= 0; i--) {
        Launch *launch = &l->plan->launches.items[i];
        EACH (const Member, member, l->draft->launches.items[i].members) {
            EACH (const Store, store, member->lowered->group->stores) {
                const PrimNode *node = prim_node(l->draft->g, store->owner);
                if (node->limit && !is_checked[store->owner] &&
                    l->draft->memory.placements[store->owner].kind != IN_BAND)
                    PUSH(l->kept, launch->limited,
                         (LimitedBuffer){place_of(l, launch, store->owner), limit_of(node)});
                is_checked[store->owner] = true;
            }
        }
    }
}

// ---- The whole ----

static void link(void *context) {
    Linker *l = context;
    if (!get_code(l))
        return;
    l->registers = link_values(l->scratch, l->draft, l->plan);
    keep_what_escapes(l);
    unpack_lookups(l->kept, l->draft, l->request->originals, l->scheduled);
    add_launches(l);
    add_limits(l);
    l->is_linked = true;
}

Plan *link_draft(const LinkRequest *r) {
    static _Atomic int64_t serial;
    Arena *scratch = r->widening->arena;
    const Draft *draft = r->widening->draft;
    Plan *plan = malloc(sizeof *plan);
    if (!plan)
        fail_out_of_memory(sizeof *plan);
    *plan = (Plan){.serial = ++serial,
                   .inputs_overlap = draft->request.inputs_overlap,
                   .has_host = draft->request.has_host,
                   .shortcuts = draft->request.shortcuts,
                   .sizing = r->widening->sizing,
                   .machine = r->machine,
                   .cache_bytes = r->bundle ? BUNDLED_CACHE_BYTES : machine_cache_bytes()};
    Linker l = {scratch,
                r,
                draft,
                plan,
                &plan->arena,
                .scheduler = {scratch, &plan->arena, r->machine, plan->cache_bytes,
                              .interpret = r->interpret},
                .prologue = {scratch, r, draft, .plan = plan}};
    l.resolver = (Resolver){&l.scheduler,
                            {scratch, r->bundle, r->may_compile, &plan->arena, .held = &plan->code},
                            r->strict,
                            .may_settle = r->may_settle};
    Status status = attempt(link, &l);
    prologue_end(&l.prologue);
    if (!l.is_linked) {
        plan_destroy(plan);
        must(status);
        return NULL;
    }
    plan->bytes += plan->arena.total;
    return plan;
}

void plan_destroy(Plan *plan) {
    held_release(&plan->constants, 0);
    held_release(&plan->code, 0);
    arena_free(&plan->arena);
    free(plan);
}
