// Drafts are cheap, and loading LLVM is not. An earlier process may have saved its routines, on
// disk or in a bundle, with a history that says under which preconditions. So the region is drafted
// with each sizing in turn, and linked without compiling. Only if none has all its routines is
// anything compiled.
#include "run/strategy.h"

#include "base/stats.h"
#include "code/disk.h"
#include "code/resolve.h"
#include "os/pages.h"
#include "run/link/link.h"

#include <assert.h>
#include <string.h>

// A history with more bytes than this is cleared. Only Graphs that keep changing get so far.
enum { LARGEST_HISTORY = 32 << 20 };

// ---- Histories in files ----

Bytes history_key(Arena *arena, const tenon_model *model) {
    Text key = {.arena = arena};
    text_print(&key, "history %d %d", model->main->options.fuse, model->main->options.freeze);
    text_print(&key, "%s", model->main->module.is_training ? " training" : "");
    for (int i = 0; i < model->main->methods.count; i++) {
        EACH (const Step, step, model->main->methods.items[i]->program->steps) {
            const char *kind = step->node ? step->node->kind : "";
            text_append(&key, &(uint32_t){hash_bytes(kind, strlen(kind))}, sizeof(uint32_t));
        }
    }
    return text_bytes(&key);
}

// A model that is allowed more exact shapes must not get the history of one that widened sooner.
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

static void load_history(void *context) {
    Filing *f = context;
    history_read(&f->model->saved_history, disk_read(&f->arena, key_on_disk(&f->arena, f->model)));
    f->model->has_loaded_history = true;
}

// Another process may have added to it meanwhile.
static void save_history(void *context) {
    Filing *f = context;
    Bytes key = key_on_disk(&f->arena, f->model);
    Text own = {.arena = &f->arena};
    Text all = {.arena = &f->arena};
    history_write(&f->model->shared->history, &own);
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

// ---- Candidates ----

// A *candidate* is a draft of the region, widened in one way.
typedef struct Drafting {
    Arena *arena; // has the latest candidate, and nothing else
    TraceRequest request;
    Widener widener;
} Drafting;

static void restore_originals(void *originals, Bytes range) {
    originals_restore(originals, range);
}

// Each choice of shortcuts has a history of its own, as if it were another method.
static Drafting drafting_for(Arena *arena, RegionCall call, Shortcuts shortcuts) {
    const tenon_model *model = call.instance->model;
    const tenon_options *options = &model->main->options;
    shortcuts = options->freeze ? shortcuts : SHORTCUTS_NONE;
    TraceRequest request = {model->program,
                            call.step,
                            call.instance->frame,
                            options->default_float,
                            .fuse = options->fuse,
                            .has_host = instance_has_host(call.instance),
                            .strict = options->strict,
                            .inputs_overlap = call.inputs_overlap,
                            .freeze = options->freeze,
                            .is_from_file = model->main->module.weights.count > 0,
                            .modes = call.instance->modes.on,
                            .traits_of = target_traits,
                            .shortcuts = shortcuts,
                            .restorer = {restore_originals, &model->main->originals},
                            .rows = &model->main->shared->rows};
    Widener widener = {options->exact_shapes,
                       .method = model->method_index * (SHORTCUTS_NONE + 1) + (int)shortcuts,
                       .site_steps = model->program->sites,
                       .history = &model->main->shared->history};
    return (Drafting){arena, request, .widener = widener};
}

// Compiles and widens the region, and frees the candidate before it. Preconditions come from the
// model's history, or from `saved`, which may be NULL.
static Widening *candidate(Drafting *d, Sizing sizing, const History *saved, bool adds_to_history) {
    arena_free(d->arena);
    d->request.policy = policy_for(sizing);
    d->widener.saved = saved;
    d->widener.adds_to_history = adds_to_history;
    const Draft *draft = compile_region(d->arena, &d->request);
    originals_settle(d->request.restorer.context);
    return widen_draft(d->arena, d->widener, draft, sizing);
}

// One that adds nothing to the history.
static Widening *known_candidate(Drafting *d, const History *saved, Sizing sizing) {
    return candidate(d, sizing, saved, false);
}

static bool has_varied(const Drafting *d, const History *history) {
    return history_varies(history, d->widener.method, d->request.start);
}

static Sizing own_sizing(const Drafting *d) {
    if (!d->widener.exact_shapes)
        return SIZING_GENERAL;
    return has_varied(d, d->widener.history) ? SIZING_VARYING : SIZING_EXACT;
}

// Once a site has met too many shapes, the region's sizes count as varying.
static void note_if_varying(const Drafting *d, const Widening *c) {
    if (c->has_too_many_shapes)
        history_note_varying(d->widener.history, d->widener.method, d->request.start);
}

// The candidate whose code is worth compiling, which is added to the history.
static Widening *new_candidate(Drafting *d, const History *saved) {
    if (own_sizing(d) != SIZING_VARYING) {
        Widening *own = candidate(d, own_sizing(d), NULL, true);
        note_if_varying(d, own);
        if (!own->has_too_many_shapes)
            return own;
    }
    return candidate(d, SIZING_VARYING, saved, true);
}

const Widening *widening_of_plan(Arena *arena, RegionCall call, const Plan *plan) {
    Drafting d = drafting_for(arena, call, plan->shortcuts);
    return known_candidate(&d, &call.instance->model->main->saved_history, plan->sizing);
}

const Draft *draft_region(Arena *arena, RegionCall call) {
    Drafting d = drafting_for(arena, call, SHORTCUTS_ALL);
    d.request.policy = policy_for(SIZING_EXACT);
    const Draft *draft = compile_region(arena, &d.request);
    originals_settle(d.request.restorer.context);
    return draft;
}

// ---- Plans ----

typedef struct Planning {
    tenon_model *main;
    Drafting drafting;
    bool is_first;
    bool has_widened;
    Plan *plan;
} Planning;

static Plan *link_candidate(const Planning *p, Widening *c, const Machine *machine,
                            bool may_compile) {
    tenon_model *main = p->main;
    LinkRequest request = {
        c, main->shared, &main->originals, machine,
        .bundle = main->bundle_machine ? &main->bundle : NULL, .interpret = main->options.interpret,
        .strict = main->options.strict, .may_compile = may_compile,
        // A bundle's usual form is accepted, since a bundle is there to avoid compiling. If only
        // the disk has the usual form, the faster one should still be compiled.
        .may_settle = may_compile || machine == main->bundle_machine, .is_first = p->is_first};
    return link_draft(&request);
}

// NULL if no sizing has all its code. Only a bundle has general code.
static Plan *plan_from_saved_code(Planning *p, const Machine *machine) {
    Sizing own = own_sizing(&p->drafting);
    Sizing sizings[] = {own, own == SIZING_EXACT ? SIZING_VARYING : SIZING_EXACT, SIZING_GENERAL};
    int count = COUNT_OF(sizings) - (machine != p->main->bundle_machine);
    for (int i = 0; i < count; i++) {
        Widening *c = known_candidate(&p->drafting, &p->main->saved_history, sizings[i]);
        Plan *plan = link_candidate(p, c, machine, false);
        if (plan)
            return plan;
    }
    return NULL;
}

static bool has_compiler(void) {
    const char *library = NULL;
    return CPU_TARGET.generator->open(&library) == TENON_OK;
}

static Plan *choose_plan(Planning *p) {
    Drafting *d = &p->drafting;
    tenon_model *main = p->main;
    const Machine *native = machine_native();
    const Machine *bundled = main->bundle_machine;
    if (main->options.interpret)
        return link_candidate(p, known_candidate(d, NULL, SIZING_EXACT), native, false);
    if (!main->has_loaded_history)
        must(file_history(load_history, main));
    Plan *plan = bundled ? plan_from_saved_code(p, bundled) : NULL;
    if (!plan && bundled != native && (bundled || has_varied(d, &main->saved_history)))
        plan = plan_from_saved_code(p, native);
    if (plan)
        return plan;
    // With no compiler, a bundle's general kernels leave the least to the interpreter.
    if (bundled && !has_compiler())
        return link_candidate(p, known_candidate(d, NULL, SIZING_GENERAL), bundled, true);
    Widening *c = new_candidate(d, &main->saved_history);
    p->plan = link_candidate(p, c, native, true);
    // Linking has widened the prologue's kernels too. If they have met too many shapes, that is too
    // late for this plan, but is noted for the next.
    p->has_widened = c->is_new;
    note_if_varying(d, c);
    return p->plan;
}

static void plan_and_save_history(void *context) {
    Planning *p = context;
    tenon_model *main = p->main;
    if (main->shared->history.arena.total > LARGEST_HISTORY)
        history_clear(&main->shared->history);
    p->plan = choose_plan(p);
    stat_add(STAT_TRACES, 1);
    // A model that shares the history may have done the widening, and saved it under its own key.
    bool is_unsaved = p->plan->sizing == SIZING_VARYING && !main->has_saved_history &&
                      !has_varied(&p->drafting, &main->saved_history);
    // A history is only advice, so a plan is not lost for want of the memory to write it.
    if (p->has_widened || is_unsaved)
        main->has_saved_history = file_history(save_history, main) == TENON_OK;
}

// The draft, the prologue's temporaries and LLVM's have been freed, but malloc keeps their memory.
// The next plan would have to fault that in again, so it is returned only after slow work, and for
// a large file, whose process is judged by its size. A large draft counts only in a first plan:
// where a second is made, more will follow.
static void trim_after_planning(Originals *originals, size_t draft_bytes, bool has_compiled) {
    bool was_slow = has_compiled || draft_bytes + originals->bytes_read >= WORTH_TRIMMING;
    if (was_slow && originals->length >= WORTH_TRIMMING)
        pages_trim();
    originals->bytes_read = 0;
}

Plan *make_plan(RegionCall call, bool is_redo, bool is_first) {
    tenon_model *model = call.instance->model;
    Shortcuts *usable = &model->shortcuts[call.step];
    int64_t compiled = tenon_stat("kernels_compiled");
    while (true) {
        Arena arena = {0};
        Planning p = {model->main, drafting_for(&arena, call, is_redo ? SHORTCUTS_NONE : *usable),
                      .is_first = is_first};
        Status status = attempt(plan_and_save_history, &p);
        size_t draft_bytes = arena.total;
        arena_free(&arena);
        if (status == TENON_OK) {
            trim_after_planning(&model->main->originals, is_first ? draft_bytes : 0,
                                tenon_stat("kernels_compiled") > compiled);
            p.plan->is_redo = is_redo;
            return p.plan;
        }
        if (p.plan)
            plan_destroy(p.plan);
        must(status == OUT_OF_RANGE ? TENON_OK : status);
        assert(!is_redo && *usable < SHORTCUTS_NONE);
        ++*usable;
    }
}

// ---- Bundles ----

typedef struct Bundling {
    Drafting drafting;
    Bundle *bundle;
    Machines machines;
    bool has_limits;
    Exit exit;
} Bundling;

// The weights may be others when the bundle is used, so all of the prologue is wanted.
static void add_candidate(Bundling *b, Widening *c) {
    Widened *prologue = NEW(c->arena, Widened, c->draft->partition->prologue.count);
    for (int i = 0; i < c->draft->partition->prologue.count; i++) {
        Lowered lowered = draft_prologue_kernel(c->arena, c->draft, i);
        prologue[i] = widen_kernel(c, &lowered);
    }
    note_if_varying(&b->drafting, c);
    for (int machine = 0; machine < b->machines.count; machine++) {
        Scheduler scheduler = {c->arena, c->arena, b->machines.items[machine],
                               .cache_bytes = BUNDLED_CACHE_BYTES};
        for (int i = 0; i < c->draft->launches.count; i++)
            schedule_launch(&scheduler, c->draft, c->kernels, i);
        for (int i = 0; i < c->draft->partition->prologue.count; i++)
            schedule_on(&scheduler, c->draft->partition->prologue.items[i]->device,
                        prologue[i].kernel, "prologue");
        add_scheduled_to_bundle(&scheduler, b->bundle);
    }
    b->has_limits |= c->draft->has_limits;
    b->exit = c->draft->region->exit;
}

static void add_own_and_general(void *context) {
    Bundling *b = context;
    add_candidate(b, new_candidate(&b->drafting, NULL));
    add_candidate(b, known_candidate(&b->drafting, NULL, SIZING_GENERAL));
}

// The bundle may be used with other weights, for which a shortcut fails. So it also gets the drafts
// with fewer shortcuts.
Exit add_region_to_bundle(RegionCall call, Bundle *bundle, History *history, Machines machines) {
    for (Shortcuts shortcuts = SHORTCUTS_ALL;; shortcuts++) {
        Arena arena = {0};
        Bundling b = {drafting_for(&arena, call, shortcuts), bundle, .machines = machines};
        b.drafting.widener.history = history;
        Status status = attempt(add_own_and_general, &b);
        arena_free(&arena);
        must(status);
        if (!b.has_limits || shortcuts == SHORTCUTS_NONE)
            return b.exit;
    }
}
