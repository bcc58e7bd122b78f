// Loads a TorchScript file: makes passes over the methods of its module until one has relied on
// nothing wrong. script.h tells how the parts fit.
#include "format/torchscript/script.h"

#include <stdlib.h>
#include <string.h>

enum {
    OLDEST_VERSION = 3,
    NEWEST_VERSION = 10,
    // Inlining can be exponential, so the work is limited. A step makes about one term, and takes
    // about 100 bytes. An operator takes ten steps.
    MOST_STEPS = 1 << 21,
    // How deep calls, blocks and expressions may nest, all together. It bounds the stack. A call
    // takes about three levels.
    MOST_DEPTH = 3 * MAX_NESTING,
};

// ---- Limits and refusals ----

void script_refuse(const Script *s, const char *format, ...) {
    Text message = {.arena = s->arena};
    va_list arguments;
    va_start(arguments, format);
    text_vprint(&message, format, arguments);
    va_end(arguments);
    fail(TENON_ERROR_UNSUPPORTED, "%s: %s", s->m && s->m->place ? s->m->place : s->module->name,
         text_string(&message));
}

void script_spend(Script *s, int64_t steps) {
    s->work += steps;
    if (s->work > MOST_STEPS)
        module_refuse(s->module,
                      "with its calls inlined, the code takes more than the limit of %d steps to "
                      "compile; script long loops rather than tracing them",
                      MOST_STEPS);
}

void script_descend(Script *s) {
    script_spend(s, 1);
    if (++s->depth > MOST_DEPTH)
        script_refuse(s, "calls, blocks and expressions nest deeper than the limit of %d",
                      MOST_DEPTH);
}

void script_ascend(Script *s) {
    s->depth--;
}

static int read_version(const Script *s) {
    const char *record = archive_has(s->archive, ".data/version") ? ".data/version" : "version";
    Bytes bytes = archive_read(s->archive, record);
    const char *digits =
        arena_string(s->arena, bytes.data, (size_t)min_int((int64_t)bytes.length, 9));
    long version = strtol(digits, NULL, 10);
    if (version < 1)
        fail(TENON_ERROR_SYNTAX,
             "%s: its version is not a number; the file is damaged, so save it again",
             s->module->name);
    if (version < OLDEST_VERSION || version > NEWEST_VERSION)
        module_refuse(s->module, "this is TorchScript version %ld, and Tenon reads %d to %d; %s",
                      version, OLDEST_VERSION, NEWEST_VERSION,
                      version < OLDEST_VERSION
                          ? "open it with torch.jit.load and save it again"
                          : "use a newer Tenon, or save the model with an older PyTorch");
    return (int)version;
}

// ---- One method ----

typedef struct Job {
    Script *s;
    Term module;
    Function *function;
    const char *failure; // why its body cannot be compiled, or NULL
} Job;

static void run_restorations(Script *s) {
    Term is_due = emit_state_read(s, &s->restoration_slot, term_bool(true), s->unnamed);
    Branches *branches = branches_open(s, is_due);
    EACH (Restoration, restoration, s->restorations)
        member_call(s, restoration->object, "__setstate__",
                    (Arguments){.terms = TERMS(restoration->state)});
    emit_state_write(s, &s->restoration_slot, term_bool(true), term_bool(false));
    branches_close(s, branches);
}

// A pre-hook returns the new inputs as a tuple. If there is only one, it may return that bare,
// unless the input is itself a tuple.
static Term as_tuple(Script *s, Term value, const void *site) {
    Term wrapped = term_tuple(s, (Terms){arena_copy(s->arena, &value, sizeof value), 1, 1}, site);
    if (value.kind == TERM_TUPLE)
        return value;
    if (term_is_static(value))
        return term_datum(s, value).kind == TENON_KIND_TUPLE && term_items(&value) ? value
                                                                                   : wrapped;
    Branches *branches = branches_open(s, emit_isinstance(s, value, "tuple"));
    return branches_finish(s, branches, value, wrapped);
}

// The hooks of submodules are calls in the source. Those of the top module are only listed, under
// "__forward_hooks__" and "__forward_pre_hooks__".
static Term call_with_hooks(Script *s, Term module, Terms inputs) {
    const Class *class = module.saved->class;
    Names before = listed_names(s, class, "__forward_pre_hooks__");
    for (int i = 0; i < before.count; i++) {
        const char *hook = before.items[i];
        Term changed =
            member_call(s, module, hook, (Arguments){.terms = TERMS(term_tuple(s, inputs, hook))});
        if (term_is(changed, TENON_KIND_NONE))
            continue;
        if (inputs.count == 1)
            changed = as_tuple(s, changed, hook);
        inputs = unpack(s, changed, inputs.count);
    }
    Term result = member_call(s, module, "forward", (Arguments){.terms = inputs});
    Names after = listed_names(s, class, "__forward_hooks__");
    for (int i = 0; i < after.count; i++) {
        const char *hook = after.items[i];
        Terms both = TERMS(term_tuple(s, inputs, hook), result);
        Term changed = member_call(s, module, hook, (Arguments){.terms = both});
        result = term_is(changed, TENON_KIND_NONE) ? result : changed;
    }
    return result;
}

static Terms begin_method(Script *s, const Function *function) {
    s->m = method_begin(s->module, function->name);
    s->m->graph->has_qtensors = s->has_qtensors;
    s->frame = NULL;
    s->with = NULL;
    s->depth = s->exit_depth = s->open_awaits = 0;
    script_spend(s, 16);
    return declare_inputs(s, function);
}

static void compile_body(void *context) {
    const Job *job = context;
    Script *s = job->s;
    const char *name = job->function->name;
    Terms inputs = begin_method(s, job->function);
    declare_result(s, job->function);
    if (s->restorations.count)
        run_restorations(s);
    exit_interrupted_blocks(s);
    Term result = strcmp(name, "forward")
                      ? member_call(s, job->module, name, (Arguments){.terms = inputs})
                      : call_with_hooks(s, job->module, inputs);
    method_end(s->m, VARIABLES(variable_of(s, result)));
}

static void compile_method(Job *job) {
    Script *s = job->s;
    Status status = job->failure ? TENON_OK : attempt(compile_body, job);
    if (status == TENON_ERROR_MEMORY || s->work > MOST_STEPS)
        must(status);
    if (status != TENON_OK)
        job->failure = arena_print(s->arena, "%s cannot be compiled: %s", job->function->title,
                                   tenon_last_error());
    if (!job->failure)
        return;
    begin_method(s, job->function);
    emit_refusal(s, job->failure);
    method_end(s->m, VARIABLES(variable_of(s, term_none())));
}

// ---- The module ----

static bool is_hook(Script *s, const Class *class, const char *list, const char *name) {
    Names hooks = listed_names(s, class, list);
    for (int i = 0; i < hooks.count; i++)
        if (!strcmp(hooks.items[i], name))
            return true;
    return false;
}

// Whether users of the model can call the method.
static bool is_offered(Script *s, const Class *class, const Function *function) {
    const char *name = function->name;
    return class_method(class, name) == function && strcmp(name, "__getstate__") != 0 &&
           strcmp(name, "__setstate__") != 0 && !is_hook(s, class, "__forward_hooks__", name) &&
           !is_hook(s, class, "__forward_pre_hooks__", name);
}

void read_torchscript(Module *module, Archive *archive) {
    Script *s = NEW(module->arena, Script, 1);
    *s = (Script){module, module->arena, archive, .restoration_slot = NONE, .pass = 1};
    s->version = read_version(s);
    s->effects = module_effect_sources(module, s->arena);
    s->unnamed = origins_only(s, origin_create(s, ORIGIN_CONTAINER, NULL));
    module->format = arena_print(s->arena, "TorchScript %d", s->version);
    read_constants(s);
    Term top = read_module(s);
    ARRAY(Job) jobs = {0};
    EACH (Function *, function, top.saved->class->methods)
        if (is_offered(s, top.saved->class, *function))
            PUSH(s->arena, jobs, (Job){s, top, .function = *function});
    if (!jobs.count)
        module_refuse(
            module,
            "the module has no methods; define forward, or mark some with @torch.jit.export");
    do {
        s->pass++;
        s->is_stale = false;
        s->awaits = 0;
        module->methods.count = 0;
        EACH (Job, job, jobs)
            compile_method(job);
        plan_for_interruptions(s);
    } while (s->is_stale);
    read_traced_inputs(s);
    EACH (Method *const, method, module->methods)
        method_find_ports(*method);
    archive_list_extra_files(archive, "extra/");
}
