// Resolving takes two steps, so that the missing routines of all a plan's kernels can be compiled
// together between them. A kernel that fails in either step goes to the interpreter.
#include "code/resolve.h"

#include "base/log.h"
#include "base/stats.h"
#include "target/interpreter/interpreter.h"

typedef struct Resolution {
    Scheduled *scheduled;
    const Form *form;    // NULL if it is left to the interpreter
    const char *failure; // why, unless that was asked for
    bool is_compiled;    // it counts as one kernel, however many of its routines were new
} Resolution;

typedef struct Working {
    Resolver *resolver;
    const Form *form;
    Device device;
} Working;

// NULL, or why the work cannot be done. Any other failure unwinds.
static const char *try_to(void (*work)(void *), Working working) {
    Status status = attempt(work, &working);
    if (status == TENON_ERROR_UNSUPPORTED)
        return arena_print(working.resolver->finder.arena, "%s", tenon_last_error());
    must(status);
    return NULL;
}

// ---- Finding ----

static void find_routines(void *context) {
    const Working *w = context;
    EACH (const Need, need, w->form->needs)
        if (need->blueprint.generator)
            need->code->routine = routines_find(&w->resolver->finder, &need->blueprint);
}

// The usual form's routines are wanted in any case, so that they are there for the shapes to come.
static Resolution choose_form(Resolver *r, Scheduled *scheduled) {
    const Forms *forms = &scheduled->forms;
    const char *failure = scheduled->refusal;
    if (!failure)
        failure = try_to(find_routines, (Working){r, .form = &forms->usual});
    if (!failure && forms->faster.code) {
        failure = try_to(find_routines, (Working){r, .form = &forms->faster});
        if (!failure)
            return (Resolution){scheduled, .form = &forms->faster};
        failure = r->may_settle ? NULL : failure;
    }
    return (Resolution){scheduled, failure ? NULL : &forms->usual, .failure = failure};
}

static Resolution find(Resolver *r, Scheduled *scheduled) {
    if (r->scheduler->interpret)
        return (Resolution){.scheduled = scheduled};
    int ordered = r->finder.ordered_count;
    int loaded = r->finder.loaded_count;
    Resolution found = choose_form(r, scheduled);
    found.is_compiled = r->finder.ordered_count > ordered;
    stat_add(STAT_KERNELS_LOADED, r->finder.loaded_count > loaded && !found.is_compiled);
    if (found.form)
        *scheduled->code = *found.form->code;
    return found;
}

bool resolver_find(Resolver *r) {
    while (r->found.count < r->scheduler->kernels.count) {
        Resolution found = find(r, r->scheduler->kernels.items[r->found.count]);
        if (found.failure && !r->finder.may_compile)
            return false;
        PUSH(r->finder.arena, r->found, found);
    }
    return true;
}

// ---- Finishing ----

static void load_code(void *context) {
    const Working *w = context;
    RoutineFinder *finder = &w->resolver->finder;
    EACH (const Need, need, w->form->needs)
        if (need->code->routine && !need->code->routine->memory)
            fail(TENON_ERROR_UNSUPPORTED, "%s", finder->failure);
    EACH (const Need, need, w->form->needs) {
        if (!need->code->kind->load)
            continue;
        need->code->kind->load(need->code, w->device, held_place(finder->kept, finder->held));
    }
}

static void use_interpreter(const Resolver *r, const Resolution *found) {
    if (found->failure && r->strict)
        fail(TENON_ERROR_UNSUPPORTED, "%s (and strict mode forbids the interpreter)",
             found->failure);
    if (found->failure)
        log_warning_once(arena_print(r->finder.arena,
                                     "%s; until then kernels run in the interpreter, slowly",
                                     found->failure));
    *found->scheduled->code = interpreter_code(r->scheduler->kept, found->scheduled->kernel);
}

bool resolver_finish(Resolver *r) {
    routines_compile(&r->finder);
    bool has_replaced = false;
    while (r->finished_count < r->found.count) {
        Resolution *found = &r->found.items[r->finished_count++];
        if (found->form) {
            found->failure = try_to(load_code, (Working){r, found->form, found->scheduled->device});
            has_replaced |= found->failure != NULL;
        }
        if (found->form && !found->failure)
            stat_add(STAT_KERNELS_COMPILED, found->is_compiled);
        else
            use_interpreter(r, found);
    }
    return has_replaced;
}

// ---- Bundles ----

void add_scheduled_to_bundle(const Scheduler *scheduler, Bundle *bundle) {
    RoutineFinder finder = {.arena = scheduler->arena};
    int compiled = 0;
    for (int i = 0; i < scheduler->kernels.count; i++) {
        const Scheduled *scheduled = scheduler->kernels.items[i];
        if (scheduled->refusal)
            fail(TENON_ERROR_UNSUPPORTED, "%s", scheduled->refusal);
        Blueprints blueprints = forms_blueprints(finder.arena, &scheduled->forms);
        bool is_new = false;
        EACH (const Blueprint, blueprint, blueprints)
            is_new |= routines_order_for(&finder, bundle, blueprint);
        compiled += is_new;
    }
    routines_compile(&finder);
    if (finder.failure)
        fail(TENON_ERROR_UNSUPPORTED, "%s", finder.failure);
    stat_add(STAT_KERNELS_COMPILED, compiled);
}
