// Bundles, as tenon.h has them: recording calls into one, and giving one to a model.
#include "api/api.h"
#include "base/log.h"
#include "run/strategy.h"

#include <stdlib.h>
#include <string.h>

struct tenon_bundle {
    const tenon_model *model; // the main one
    Machines machines;
    Bundle contents;
    History history;
    bool has_calls;
};

// ---- Making ----

tenon_status tenon_bundle_create(const tenon_model *model, tenon_bundle **bundle) {
    CLEAR_ANSWER(bundle);
    NOT_NULL(model, bundle);
    *bundle = calloc(1, sizeof **bundle);
    if (!*bundle)
        return set_out_of_memory(sizeof **bundle);
    (*bundle)->model = model->main;
    (*bundle)->contents.levels = "";
    return TENON_OK;
}

void tenon_bundle_destroy(tenon_bundle *bundle) {
    if (!bundle)
        return;
    arena_free(&bundle->contents.arena);
    history_clear(&bundle->history);
    free(bundle);
}

static bool has_level(const Bundle *bundle, const Machine *machine) {
    size_t length = strlen(machine->name);
    for (const char *at = bundle->levels; (at = strstr(at, machine->name)); at += length)
        if (at[length] == ' ')
            return true;
    return false;
}

typedef struct Adding {
    tenon_bundle *bundle;
    const Machine *machine;
} Adding;

static void add_machine(void *context) {
    const Adding *a = context;
    Bundle *contents = &a->bundle->contents;
    if (has_level(contents, a->machine))
        return;
    const char *levels = arena_print(&contents->arena, "%s%s ", contents->levels, a->machine->name);
    PUSH(&contents->arena, a->bundle->machines, a->machine);
    contents->levels = levels;
}

tenon_status tenon_bundle_add_cpu(tenon_bundle *bundle, const char *level) {
    NOT_NULL(bundle, level);
    if (!machine_named(level))
        return set_error(TENON_ERROR_INVALID, "\"%s\" is not a CPU level; they are %s", level,
                         MACHINE_NAMES);
    if (bundle->has_calls)
        return set_error(TENON_ERROR_INVALID,
                         "a CPU can be added only before a bundle's first call");
    return attempt(add_machine, &(Adding){bundle, machine_named(level)});
}

typedef struct Recording {
    tenon_bundle *bundle;
    RegionCall call;
    Exit exit;
} Recording;

static void record(void *context) {
    Recording *r = context;
    tenon_bundle *bundle = r->bundle;
    r->exit = add_region_to_bundle(r->call, &bundle->contents, &bundle->history, bundle->machines);
}

// The last region need not run, unless it leaves state for the next call.
static bool record_region(void *bundle, tenon_instance *instance, int step, bool inputs_overlap) {
    Recording r = {bundle, {instance, step, inputs_overlap}, EXIT_RETURN};
    must(instance_find_modes(instance, ALL_MODES));
    must(shared_attempt(instance->model->main->shared, record, &r));
    return r.exit != EXIT_RETURN || tenon_model_uses_state(instance->model);
}

// With its base level, so that the bundle also serves CPUs that lack this one's extensions.
static Status add_own_cpu(tenon_bundle *bundle) {
    Status status = tenon_bundle_add_cpu(bundle, machine_base(machine_native())->name);
    return status == TENON_OK ? tenon_bundle_add_cpu(bundle, machine_native()->name) : status;
}

tenon_status tenon_bundle_add_call(tenon_bundle *bundle, tenon_instance *instance) {
    NOT_NULL(bundle, instance);
    if (instance->model->main != bundle->model)
        return set_error(TENON_ERROR_INVALID, "the bundle was made for another model");
    if (!bundle->machines.count && !machine_native()->cpu)
        return set_error(TENON_ERROR_UNSUPPORTED,
                         "this CPU is below x86-64-v2, so name the level that the bundle is for");
    Status status = bundle->machines.count ? TENON_OK : add_own_cpu(bundle);
    bundle->has_calls = status == TENON_OK;
    Inspector recorder = {.before_plan = record_region, .context = bundle};
    return status == TENON_OK ? instance_call(instance, &recorder) : status;
}

typedef struct Saving {
    tenon_bundle *bundle;
    const char *path;
    Arena arena;
} Saving;

static void save(void *context) {
    Saving *s = context;
    Text history = {.arena = &s->arena};
    history_write(&s->bundle->history, &history);
    bundle_put(&s->bundle->contents, history_key(&s->arena, s->bundle->model),
               text_bytes(&history));
    bundle_write(&s->arena, &s->bundle->contents, s->path);
}

tenon_status tenon_bundle_save(tenon_bundle *bundle, const char *path) {
    NOT_NULL(bundle, path);
    if (!bundle->has_calls)
        return set_error(TENON_ERROR_INVALID, "%s: no call has been added to the bundle", path);
    Saving s = {bundle, .path = path};
    Status status = attempt(save, &s);
    arena_free(&s.arena);
    return status;
}

// ---- Using ----

typedef struct Opening {
    tenon_model *model; // the main one
    const char *path;
    const Bytes *content; // or NULL to read the file
    Bundle bundle;
} Opening;

static const char *other_mode(const tenon_model *model) {
    if (model->module.is_training)
        return ", or with the option eval";
    return model->options.eval ? ", or without the option eval" : "";
}

static void open_bundle(void *context) {
    Opening *o = context;
    Bundle *bundle = &o->bundle;
    Bytes content = o->content ? *o->content : bundle_file(&bundle->arena, o->path);
    if (o->content)
        content.data = arena_copy(&bundle->arena, content.data, content.length);
    bundle_read(bundle, content, o->path);
    const Machine *machine = machine_native();
    if (!machine->cpu)
        fail(TENON_ERROR_UNSUPPORTED, "%s: " CPU_TOO_OLD, o->path);
    while (machine && !has_level(bundle, machine))
        machine = machine_below(machine);
    if (!machine)
        fail(TENON_ERROR_UNSUPPORTED,
             "%s: the bundle has kernels for %sonly, which this CPU does not run; run `tenon "
             "compile` with --cpu %s",
             o->path, bundle->levels, machine_native()->name);
    Bytes history = bundle_find(bundle, history_key(&bundle->arena, o->model));
    if (!history.data)
        fail(TENON_ERROR_UNSUPPORTED,
             "%s: the bundle was compiled for another model than %s, or with fusion %s or "
             "freezing %s%s; run `tenon compile` again",
             o->path, o->model->module.name, o->model->options.fuse ? "off" : "on",
             o->model->options.freeze ? "off" : "on", other_mode(o->model));
    history_read(&o->model->saved_history, history);
    o->model->bundle = *bundle;
    o->model->bundle_machine = machine;
}

// A bundle that does not suit is only a warning, unless the model is strict. Every bundle stops
// suiting when Tenon is upgraded, and a program that names one must go on working.
static Status use_bundle(tenon_model *model, const char *path, const Bytes *content) {
    Opening o = {model->main, path, .content = content};
    Status status = model_check_unused(model, "a bundle can be given");
    if (status == TENON_OK && o.model->bundle_machine)
        return set_error(TENON_ERROR_INVALID, "%s: the model already has the bundle %s", path,
                         o.model->bundle.path);
    status = status == TENON_OK ? attempt(open_bundle, &o) : status;
    if (status != TENON_OK)
        arena_free(&o.bundle.arena);
    if (status != TENON_ERROR_UNSUPPORTED || o.model->options.strict)
        return status;
    set_error(status, "%s. Until then it is not used", tenon_last_error());
    log_warning(tenon_last_error());
    return TENON_OK;
}

tenon_status tenon_model_use_bundle(tenon_model *model, const char *path) {
    NOT_NULL(model, path);
    return use_bundle(model, path, NULL);
}

tenon_status tenon_model_use_bundle_memory(tenon_model *model, const void *data, size_t length,
                                           const char *name) {
    NOT_NULL(model, name);
    if (length)
        NOT_NULL(data);
    return use_bundle(model, name, &(Bytes){data, length});
}
