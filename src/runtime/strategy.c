// A history that an earlier process left, on disk or in a bundle, says under which preconditions
// there should be code. Looking for that takes a plan for each sizing, which is far cheaper than
// loading LLVM.
#include "runtime/strategy.h"

#include "code/disk.h"
#include "runtime/stats.h"
#include "target/cpu/llvm/llvm.h"

#include <assert.h>
#include <string.h>

// Only Graphs that keep changing fill a history so far. It then starts again.
enum { LARGEST_HISTORY = 32 << 20 };

// ---- Histories in files ----

Bytes history_key(Arena *arena, const tenon_model *model) {
    Text key = {.arena = arena};
    text_print(&key, "history %d %d", model->main->options.fuse, model->main->options.freeze);
    for (int i = 0; i < model->main->methods.count; i++) {
        EACH (const Step, step, model->main->methods.items[i]->program->steps) {
            const char *kind = step->node ? step->node->kind : "";
            text_append(&key, &(uint32_t){hash_bytes(kind, strlen(kind))}, sizeof(uint32_t));
        }
    }
    return text_bytes(&key);
}

// Whoever asks for more exact shapes is not served by what was widened sooner.
static Bytes key_on_disk(Arena *arena, const tenon_model *model) {
    Text key = {.arena = arena};
    Bytes rest = history_key(arena, model);
    text_print(&key, "%s %d ", machine_native()->name, model->options.exact_shapes);
    text_append(&key, rest.data, rest.length);
    return text_bytes(&key);
}

typedef struct Filing {
    tenon_model *model; // the main one
    Arena arena;
    History merged;
} Filing;

static void inherit(void *context) {
    Filing *f = context;
    history_read(&f->model->inherited, disk_read(&f->arena, key_on_disk(&f->arena, f->model)));
    f->model->has_inherited = true;
}

// Another process may have added to it meanwhile.
static void bequeath(void *context) {
    Filing *f = context;
    Bytes key = key_on_disk(&f->arena, f->model);
    Text own = {.arena = &f->arena};
    Text all = {.arena = &f->arena};
    history_write(&f->model->family->history, &own);
    history_read(&f->merged, disk_read(&f->arena, key));
    history_read(&f->merged, text_bytes(&own));
    history_write(&f->merged, &all);
    disk_write(&f->arena, key, text_bytes(&all));
}

static Status file_history(void (*body)(void *), tenon_model *model) {
    Filing f = {.model = model->main};
    Status status = attempt(body, &f);
    history_clear(&f.merged);
    arena_free(&f.arena);
    return status;
}

// ---- Attempts ----

// Each choice of shortcuts counts its shapes apart, as if it were another method.
static PlanRequest request_for(tenon_instance *instance, int step, bool inputs_overlap,
                               Shortcuts shortcuts) {
    const tenon_model *model = instance->model;
    const tenon_options *options = &model->main->options;
    return (PlanRequest){
        {model->program, step, instance->frame, options->default_float, options->fuse,
         .has_host = instance_has_host(instance), .inputs_overlap = inputs_overlap,
         .freeze = options->freeze, .shortcuts = options->freeze ? shortcuts : SHORTCUTS_NONE},
        model->main->family,
        {.exact_shapes = options->exact_shapes,
         .method = model->method_index * (SHORTCUTS_NONE + 1) + (int)shortcuts,
         .history = &model->main->family->history},
        .variants = {.supplier.bundle = model->main->bundle_machine ? &model->main->bundle : NULL,
                     .machine = machine_native(),
                     .interpret = options->interpret,
                     .strict = options->strict}};
}

static Sizing own_sizing(const PlanRequest *request) {
    const Widener *w = &request->widener;
    return !w->exact_shapes                                              ? SIZING_GENERAL
           : history_varies(w->history, w->method, request->trace.start) ? SIZING_VARYING
                                                                         : SIZING_EXACT;
}

static void note_varying(const PlanRequest *request) {
    history_note_varying(request->widener.history, request->widener.method, request->trace.start);
}

// NULL if it gives up. A crowded site of the prologue shows too late for that, and counts from the
// next plan on.
static Plan *try_sizing(PlanRequest request, Sizing sizing, bool *has_widened) {
    Plan *plan = NULL;
    request.widener.sizing = sizing;
    request.trace.sizes_vary = sizing != SIZING_EXACT;
    must(plan_create(&request, &plan));
    *has_widened = request.widener.has_widened;
    if (request.widener.is_crowded)
        note_varying(&request);
    return plan;
}

static Plan *plan_without_compiling(PlanRequest request, const tenon_model *main,
                                    const Machine *machine) {
    Sizing own = own_sizing(&request);
    Sizing sizings[] = {own, own == SIZING_EXACT ? SIZING_VARYING : SIZING_EXACT, SIZING_GENERAL};
    bool has_bundle = machine == main->bundle_machine;
    bool unused;
    request.widener.inherited = &main->inherited;
    request.variants.machine = machine;
    request.variants.may_settle = has_bundle;
    for (int i = 0; i < COUNT_OF(sizings) - !has_bundle; i++) {
        Plan *plan = try_sizing(request, sizings[i], &unused);
        if (plan)
            return plan;
    }
    return NULL;
}

static Plan *plan_by_compiling(PlanRequest request, const History *inherited, bool *has_widened) {
    request.widener.adds_to_history = !request.variants.interpret;
    request.variants.supplier.may_compile = true;
    Sizing sizing = own_sizing(&request);
    Plan *plan = sizing == SIZING_VARYING ? NULL : try_sizing(request, sizing, has_widened);
    if (plan)
        return plan;
    request.widener.inherited = inherited;
    return try_sizing(request, SIZING_VARYING, has_widened);
}

// With no compiler, a bundle's general kernels leave the least to the interpreter.
static Plan *plan_with_gaps(PlanRequest request, const tenon_model *main) {
    bool unused;
    request.variants.machine = main->bundle_machine;
    request.variants.supplier.may_compile = true;
    return try_sizing(request, SIZING_GENERAL, &unused);
}

static Plan *find_code(PlanRequest request, tenon_model *main, bool *has_widened) {
    const char *library = NULL;
    if (request.variants.interpret)
        return try_sizing(request, SIZING_EXACT, has_widened);
    if (!main->has_inherited)
        must(file_history(inherit, main));
    Plan *plan = NULL;
    if (main->bundle_machine)
        plan = plan_without_compiling(request, main, main->bundle_machine);
    bool may_be_on_disk =
        main->bundle_machine ||
        history_varies(&main->inherited, request.widener.method, request.trace.start);
    if (!plan && may_be_on_disk && main->bundle_machine != machine_native())
        plan = plan_without_compiling(request, main, machine_native());
    request.variants.may_settle = true;
    if (!plan && main->bundle_machine && llvm_open(&library) != TENON_OK)
        plan = plan_with_gaps(request, main);
    return plan ? plan : plan_by_compiling(request, &main->inherited, has_widened);
}

typedef struct Making {
    tenon_model *main;
    PlanRequest request;
    Plan *plan;
} Making;

static void make(void *context) {
    Making *m = context;
    tenon_model *main = m->main;
    PlanRequest request = m->request;
    request.prepares_whole_prologue = !main->family->has_planned;
    if (main->family->history.arena.total > LARGEST_HISTORY)
        history_clear(&main->family->history);
    bool has_widened = false;
    Plan *plan = m->plan = find_code(request, main, &has_widened);
    main->family->has_planned = true;
    stat_add(STAT_TRACES, 1);
    // Another of the family may have done the widening, and filed it under its own key.
    bool is_unfiled =
        plan->sizing == SIZING_VARYING && !main->has_bequeathed &&
        !history_varies(&main->inherited, request.widener.method, request.trace.start);
    // It is only advice, so a plan is not lost for want of the memory to write it.
    if (has_widened || is_unfiled)
        main->has_bequeathed = file_history(bequeath, main) == TENON_OK;
}

Plan *make_plan(tenon_instance *instance, int step, bool inputs_overlap, bool is_redo,
                bool is_first) {
    for (Shortcuts *usable = &instance->model->shortcuts[step];; ++*usable) {
        Making m = {instance->model->main,
                    .request = request_for(instance, step, inputs_overlap,
                                           is_redo ? SHORTCUTS_NONE : *usable)};
        m.request.is_first = is_first;
        Status status = attempt(make, &m);
        if (status != OUT_OF_RANGE) {
            must(status);
            m.plan->is_redo = is_redo;
            return m.plan;
        }
        assert(!is_redo && *usable < SHORTCUTS_NONE);
    }
}

void report_on_plan(tenon_instance *instance, int step, const Plan *plan, struct Report *report) {
    tenon_model *main = instance->model->main;
    PlanRequest request = request_for(instance, step, plan->inputs_overlap, plan->shortcuts);
    bool unused;
    request.report = report;
    request.widener.inherited = &main->inherited;
    request.variants.machine = plan->machine;
    request.variants.may_settle = request.variants.supplier.may_compile = true;
    plan_destroy(try_sizing(request, plan->sizing, &unused));
}

// A bundle holds no weights, so any of the plans with fewer shortcuts may be needed.
Exit record_plan(tenon_instance *instance, int step, bool inputs_overlap, Bundle *bundle,
                 History *history, const Machine *machine) {
    for (Shortcuts shortcuts = SHORTCUTS_ALL;; shortcuts++) {
        PlanRequest request = request_for(instance, step, inputs_overlap, shortcuts);
        bool unused;
        request.widener.history = history;
        request.variants =
            (Variants){{.recording = bundle, .may_compile = true}, .machine = machine};
        request.prepares_whole_prologue = true;
        Plan *exact = plan_by_compiling(request, NULL, &unused);
        bool may_fail = exact->has_limits;
        plan_destroy(exact);
        Plan *general = try_sizing(request, SIZING_GENERAL, &unused);
        Exit exit = general->exit;
        may_fail |= general->has_limits;
        plan_destroy(general);
        if (!may_fail || shortcuts == SHORTCUTS_NONE)
            return exit;
    }
}
