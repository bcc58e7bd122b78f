// Making and destroying instances, and all that tenon.h can set on one.
#include "api/api.h"

#include "run/plans.h"

#include <stdlib.h>

static void set_up_state(tenon_instance *instance) {
    const tenon_model *main = instance->model->main;
    instance->methods = NEW(&instance->arena, tenon_instance *, main->methods.count);
    instance->methods[instance->model->method_index] = instance;
    must(tenon_model_check_file(main));
    if (main->module.state.count)
        must(model_copy_state(main, &instance->state));
}

static void set_up(void *context) {
    tenon_instance *instance = context;
    const tenon_model *model = instance->model;
    int variables = model->program->variable_count;
    instance->frame = NEW(&instance->arena, Datum, variables);
    instance->is_held = NEW(&instance->arena, bool, variables);
    instance->held = NEW(&instance->arena, int, variables);
    instance->latest = NEW(&instance->arena, Plan *, model->program->steps.count);
    instance->arguments = NEW(&instance->arena, Datum, tenon_model_input_count(model));
    instance->results = NEW(&instance->arena, Datum, tenon_model_output_count(model));
    for (size_t i = 0; i < tenon_model_input_count(model); i++)
        if (tenon_model_input_default(model, i))
            tenon_value_assign(&instance->arguments[i], tenon_model_input_default(model, i));
    if (instance->owner == instance)
        set_up_state(instance);
}

static void drop_all(Datum *values, size_t count) {
    if (!values)
        return;
    for (size_t i = 0; i < count; i++)
        tenon_value_set_none(&values[i]);
}

static void destroy(tenon_instance *instance) {
    int methods = instance->methods ? instance->model->main->methods.count : 0;
    for (int i = 0; i < methods; i++)
        if (instance->methods[i] && instance->methods[i] != instance)
            destroy(instance->methods[i]);
    drop_all(instance->results, tenon_model_output_count(instance->model));
    drop_all(instance->arguments, tenon_model_input_count(instance->model));
    drop_all(instance->outputs, (size_t)instance->output_count);
    tenon_value_set_none(&instance->state);
    free(instance->outputs);
    plans_let_go(instance);
    workspace_free(&instance->workspace);
    arena_free(&instance->arena);
    tally_close(&instance->tally);
    free(instance);
}

static Status create(tenon_model *model, tenon_instance *owner, tenon_instance **instance) {
    *instance = calloc(1, sizeof **instance);
    if (!*instance)
        return set_out_of_memory(sizeof **instance);
    tally_open(&(*instance)->tally);
    (*instance)->model = model;
    (*instance)->owner = owner ? owner : *instance;
    Status status = attempt(set_up, *instance);
    if (status != TENON_OK) {
        destroy(*instance);
        *instance = NULL;
    }
    return status;
}

Status instance_create_unseen(tenon_model *model, tenon_instance **instance) {
    return create(model, NULL, instance);
}

tenon_status tenon_instance_create(tenon_model *model, tenon_instance **instance) {
    CLEAR_ANSWER(instance);
    NOT_NULL(model, instance);
    model->main->has_had_instance = true;
    Status status = create(model, NULL, instance);
    if (*instance)
        (*instance)->seed = first_seed();
    return status;
}

void tenon_instance_destroy(tenon_instance *instance) {
    if (instance && instance->owner == instance)
        destroy(instance);
}

void tenon_instance_trim(tenon_instance *instance) {
    const tenon_instance *owner = instance->owner;
    if (owner->is_running)
        return;
    for (int i = 0; i < owner->model->main->methods.count; i++) {
        if (owner->methods[i]) {
            plans_let_go(owner->methods[i]);
            workspace_free(&owner->methods[i]->workspace);
        }
    }
}

tenon_status tenon_instance_method(tenon_instance *instance, const char *name,
                                   tenon_instance **method) {
    CLEAR_ANSWER(method);
    NOT_NULL(instance, name, method);
    tenon_model *model = tenon_model_find_method(instance->model, name);
    if (!model)
        return set_error(TENON_ERROR_INVALID, "%s: there is no method \"%s\"",
                         instance->model->graph->name, name);
    tenon_instance **known = &instance->owner->methods[model->method_index];
    Status status = *known ? TENON_OK : create(model, instance->owner, known);
    *method = *known;
    return status;
}

tenon_value *tenon_instance_state(tenon_instance *instance) {
    return &instance->owner->state;
}

tenon_status tenon_instance_copy_state(tenon_instance *instance, const tenon_instance *other) {
    NOT_NULL(instance, other);
    const char *name = instance->model->graph->name;
    if (instance->model->main != other->model->main)
        return set_error(TENON_ERROR_INVALID, "%s: the state to copy is another model's", name);
    if (instance->owner->is_running || other->owner->is_running)
        return set_error(TENON_ERROR_INVALID, "%s: state cannot be copied during a run", name);
    Datum copy = {0};
    Status status = tenon_model_check_file(instance->model);
    if (status == TENON_OK)
        status = instance_deep_copy(instance, &copy, &other->owner->state, NONE);
    if (status == TENON_OK)
        tenon_value_assign(&instance->owner->state, &copy);
    tenon_value_set_none(&copy);
    return status;
}

tenon_value *tenon_instance_argument(tenon_instance *instance, size_t input) {
    if (instance && input < tenon_model_input_count(instance->model))
        return &instance->arguments[input];
    note_failed_lookup(false);
    return NULL;
}

tenon_value *tenon_instance_result(tenon_instance *instance, size_t output) {
    return instance && output < tenon_model_output_count(instance->model)
               ? &instance->results[output]
               : NULL;
}

void tenon_instance_set_allocator(tenon_instance *instance, tenon_allocate_fn allocate,
                                  void *context) {
    instance->allocate = allocate;
    instance->allocate_context = context;
}

void tenon_instance_set_host(tenon_instance *instance, tenon_host_fn host, void *context) {
    instance->host = host;
    instance->host_context = context;
}

void tenon_instance_set_observer(tenon_instance *instance, tenon_observe_fn observe,
                                 void *context) {
    instance->observe = observe;
    instance->observe_context = context;
}

tenon_status tenon_instance_set_stream(tenon_instance *instance, tenon_device device,
                                       void *stream) {
    NOT_NULL(instance);
    if (device == TENON_CPU || !device_exists(device))
        return set_error(TENON_ERROR_INVALID,
                         "only a CUDA device has streams, not device number %d", (int)device);
    instance->streams[gpu_index(device)] = stream;
    return TENON_OK;
}

void tenon_instance_set_stream_finder(tenon_instance *instance, tenon_stream_fn find,
                                      void *context) {
    instance->find_stream = find;
    instance->stream_context = context;
}

void tenon_instance_set_modes(tenon_instance *instance, tenon_modes modes) {
    instance->given_modes = modes;
}

void tenon_instance_set_mode_finder(tenon_instance *instance, tenon_modes_fn find, void *context) {
    instance->find_modes = find;
    instance->modes_context = context;
}

void tenon_instance_set_seed(tenon_instance *instance, uint64_t seed) {
    instance->owner->seed = seed;
    instance->owner->seeds_taken = 0;
}

void tenon_instance_set_seeder(tenon_instance *instance, tenon_seed_fn seed, void *context) {
    instance->seeder = seed;
    instance->seeder_context = context;
}

tenon_status tenon_instance_run(tenon_instance *instance) {
    NOT_NULL(instance);
    return instance_call(instance, NULL);
}
