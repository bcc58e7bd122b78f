// Making and destroying models. A module gives one for each method. The main one owns the others,
// and the file.
#include "api/api.h"

#include "base/log.h"
#include "os/pages.h"
#include "run/link/substitutes.h"
#include "run/plans.h"

#include <stdlib.h>
#include <string.h>

// A value that Tenon cannot look into may stand for whatever is expected, except None.
static unsigned accepted_kinds(const Type *type) {
    return kinds_of_type(type) | (type->kind == TYPE_NONE ? 0 : 1U << TENON_KIND_OPAQUE);
}

static void set_up_method(tenon_model *model, tenon_model *main, const Method *method) {
    static _Atomic int64_t serial;
    Arena *arena = &main->arena;
    const Graph *graph = model->graph = method->graph;
    model->serial = serial++;
    model->main = main;
    model->method = method;
    model->describing = (Mutex)MUTEX_INITIALISER;
    if (dump_wanted("graph")) {
        Text text = {.arena = arena};
        graph_print(graph, &text);
        dump(arena, "graph", text_string(&text));
    }
    Program *program = program_create(arena, graph);
    model->program = program;
    model->plans = NEW(arena, Plan *, program->steps.count);
    model->shortcuts = NEW(arena, Shortcuts, program->steps.count);
    EACH (const BoundInput, bound, method->bound)
        program->constants[bound->variable] = &bound->value;
    model->input_kinds = NEW(arena, unsigned, method->defaults.count);
    model->frozen = NEW(arena, Datum, method->defaults.count);
    for (int i = 0; i < method->defaults.count; i++) {
        model->input_kinds[i] =
            accepted_kinds(graph->variables.items[graph->body.parameters.items[i]].type);
        PUSH(arena, model->live_inputs, i);
    }
}

// The main method is `forward`, or else the first.
static void set_up_methods(tenon_model *main) {
    const Module *module = &main->module;
    int main_method = 0;
    for (int i = 0; i < module->methods.count; i++)
        main_method = strcmp(module->methods.items[i]->name, "forward") ? main_method : i;
    main->shared = shared_create();
    for (int i = 0; i < module->methods.count; i++) {
        tenon_model *model = i == main_method ? main : NEW(&main->arena, tenon_model, 1);
        PUSH(&main->arena, main->methods, model);
        model->method_index = i;
        set_up_method(model, main, module->methods.items[i]);
    }
}

// ---- Where the bytes come from ----

typedef struct Loading {
    tenon_model *model;
    const char *name;
    void (*read)(Module *module, const char *bytes, size_t length);
    const char *bytes;
    size_t length;
    bool name_is_path; // from which the bytes are still to come
} Loading;

static size_t shift_of(const ModelFile *file) {
    return (size_t)(file->bytes - (const char *)file->pages);
}

// A weight's pages may go away unless the linker knows that a run reads them. It does not see
// instances copy the state or pass the defaults, so those are kept from the start.
static void open_originals(tenon_model *model) {
    Originals *originals = &model->originals;
    const Module *module = &model->module;
    originals_open(originals, model->file.pages, shift_of(&model->file) + model->file.length,
                   model->file.is_mapped);
    EACH (const Datum, item, module->state)
        originals_keep_constant(originals, item);
    for (int i = 0; i < module->methods.count; i++)
        EACH (const Datum *const, given, module->methods.items[i]->defaults)
            if (*given)
                originals_keep_constant(originals, *given);
    substitute_deflated(originals, module->document);
    data_files_join(&model->data_files, originals);
    originals_settle(originals);
}

static void load(void *context) {
    Loading *l = context;
    tenon_model *model = l->model;
    options_read_environment(&model->options);
    if (l->name_is_path) {
        model_file_open(&model->file, &model->arena, l->name, model->options.map_file);
        l->bytes = model->file.bytes;
        l->length = model->file.length;
    }
    model->module = (Module){&model->arena, .name = arena_print(&model->arena, "%s", l->name)};
    model->module.only_reads = model->options.only_reads;
    model->module.only_reads_context = model->options.only_reads_context;
    model->module.names_device = model->options.device != NONE;
    model->module.device = model->module.names_device ? model->options.device : TENON_CPU;
    model->module.wants_eval = model->options.eval;
    model->data_files = (DataFiles){&model->arena, .model_path = model->module.name};
    model->module.find_data = model->file.pages ? data_files_find : NULL;
    model->module.data_files = &model->data_files;
    if (model->file.pages && !model->file.is_mapped) {
        Bytes file = {l->bytes, l->length};
        model_file_shift(&model->file, module_misalignment(&model->module, file));
        l->bytes = model->file.bytes;
    }
    l->read(&model->module, l->bytes, l->length);
    // A file is mapped so that weights can stay in it. Graph text has none that could, so it is
    // copied and the mapping is closed.
    if (model->file.is_mapped && module_is_text(&model->module)) {
        const char *text = arena_copy(&model->arena, l->bytes, l->length);
        model_file_close(&model->file);
        model->file = (ModelFile){text, .length = l->length};
    }
    set_up_methods(model);
    if (model->options.eval)
        warn_of_fixed_training(model);
    model_move_constants(model);
    if (model->file.pages)
        open_originals(model);
    // Reading a document takes several times its size, which malloc would keep.
    if (model->file.length >= WORTH_TRIMMING)
        pages_trim();
}

static Status create(Loading loading, const tenon_options *options, tenon_model **model) {
    loading.model = calloc(1, sizeof(tenon_model));
    if (!loading.model)
        return set_out_of_memory(sizeof(tenon_model));
    loading.model->main = loading.model;
    loading.model->options = options ? *options : DEFAULT_OPTIONS;
    Status status = attempt(load, &loading);
    if (status == TENON_OK)
        *model = loading.model;
    else
        tenon_model_destroy(loading.model);
    return status;
}

tenon_status tenon_model_parse(const char *text, size_t length, const char *name,
                               const tenon_options *options, tenon_model **model) {
    CLEAR_ANSWER(model);
    NOT_NULL(model);
    if (length)
        NOT_NULL(text);
    return create((Loading){NULL, name ? name : "graph", module_read_text, text, length, false},
                  options, model);
}

tenon_status tenon_model_load_memory(const void *data, size_t length, const char *name,
                                     const tenon_options *options, tenon_model **model) {
    CLEAR_ANSWER(model);
    NOT_NULL(model);
    if (length)
        NOT_NULL(data);
    return create((Loading){NULL, name ? name : "model", module_read, data, length, false}, options,
                  model);
}

tenon_status tenon_model_load(const char *path, const tenon_options *options, tenon_model **model) {
    CLEAR_ANSWER(model);
    NOT_NULL(path, model);
    return create((Loading){NULL, path, module_read, .name_is_path = true}, options, model);
}

// ---- The file ----

static void keep_file(void *main) {
    tenon_model *model = main;
    originals_keep(&model->originals, (Bytes){model->file.bytes, model->file.length});
}

const void *tenon_model_file_content(const tenon_model *model, size_t *length) {
    bool is_whole = shared_attempt(model->main->shared, keep_file, model->main) == TENON_OK;
    *length = is_whole ? model->main->file.length : 0;
    return is_whole ? model->main->file.bytes : NULL;
}

size_t tenon_model_file_size(const tenon_model *model) {
    return model->main->file.length;
}

typedef struct Copying {
    tenon_model *main;
    char *to;
} Copying;

static void copy_file(void *context) {
    const Copying *c = context;
    const ModelFile *file = &c->main->file;
    if (file->pages)
        originals_copy(&c->main->originals, shift_of(file), c->to);
    else if (file->length)
        memcpy(c->to, file->bytes, file->length);
}

tenon_status tenon_model_copy_file(const tenon_model *model, void *buffer) {
    NOT_NULL(model);
    if (tenon_model_file_size(model))
        NOT_NULL(buffer);
    Status status = tenon_model_check_file(model);
    return status == TENON_OK
               ? shared_attempt(model->main->shared, copy_file, &(Copying){model->main, buffer})
               : status;
}

tenon_status tenon_model_check_file(const tenon_model *model) {
    NOT_NULL(model);
    Status status = model_file_check(&model->main->file, model->main->module.name);
    return status == TENON_OK ? data_files_check(&model->main->data_files) : status;
}

// ---- The end ----

void tenon_model_trim(tenon_model *model) {
    for (int i = 0; i < model->main->methods.count; i++)
        plans_forget(model->main->methods.items[i]);
}

static void release_method(tenon_model *model) {
    plans_forget(model);
    plans_unpin(model);
    if (!model->frozen)
        return;
    for (size_t i = 0; i < tenon_model_input_count(model); i++)
        tenon_value_set_none(&model->frozen[i]);
}

void tenon_model_destroy(tenon_model *model) {
    if (!model || model->main != model)
        return;
    for (int i = 0; i < model->methods.count; i++)
        release_method(model->methods.items[i]);
    model_release_weights(model);
    originals_close(&model->originals);
    shared_leave(model->shared);
    history_clear(&model->saved_history);
    arena_free(&model->bundle.arena);
    data_files_close(&model->data_files);
    model_file_close(&model->file);
    arena_free(&model->arena);
    free(model);
}
