// Copies between devices that are no part of a run: a model's weights and state as it is loaded,
// and tenon_value_copy. They know no stream, so each waits for the devices before and after, and
// its memory belongs to no queue.
#include "run/model.h"

#include <stdlib.h>

// ---- One tensor ----

typedef struct Reservation {
    Device device;
    void *address;
} Reservation;

static void release_reservation(void *owned) {
    Reservation *r = owned;
    if (r->address)
        target_of(r->device)->release(r->device, r->address);
    free(r);
}

static Status reserve_like(Datum *to, Device device, const TensorObject *like) {
    const Layout *layout = &like->layout;
    Status status =
        datum_set_unplaced(to, like->dtype, layout->rank, layout->sizes, layout->strides);
    if (status != TENON_OK)
        return status;
    Reservation *r = calloc(1, sizeof *r);
    if (!r)
        return set_out_of_memory(sizeof *r);
    to->tensor->device = r->device = device;
    to->tensor->owned = r;
    to->tensor->free_owned = release_reservation;
    size_t bytes = span_bytes(like->dtype, layout);
    status = target_of(device)->reserve(device, bytes ? bytes : 1, &r->address);
    to->tensor->data = r->address;
    return status;
}

static Status open_device(Device device) {
    const Machine *machine = NULL;
    return target_of(device)->open(device, &machine);
}

// The tensors have one layout and dtype.
static Status copy_elements(const TensorObject *to, const TensorObject *from) {
    Status status = device_wait(from->device);
    if (status == TENON_OK)
        status = device_wait(to->device);
    Queue queue = {.device = to->device == TENON_CPU ? from->device : to->device};
    size_t bytes = span_bytes(from->dtype, &from->layout);
    if (status != TENON_OK)
        return status;
    if (from->device == queue.device || from->device == TENON_CPU)
        return queue_copy_and_wait(&queue, to->data, from->data, bytes);
    const Target *target = target_of(queue.device);
    status = target->copy_from_peer(&queue, to->data, from->device, from->data, bytes);
    return status == TENON_OK ? target->wait(&queue) : status;
}

static Status copy_to(Device device, Datum *to, const TensorObject *from) {
    Status status = reserve_like(to, device, from);
    if (status == TENON_OK)
        status = copy_elements(to->tensor, from);
    const Target *source = target_of(from->device);
    return status == TENON_OK && source->traits.is_queued ? source->check_flags() : status;
}

static Status clone_on_device(void *device, Datum *to, const TensorObject *from) {
    return copy_to(*(const Device *)device, to, from);
}

tenon_status tenon_value_copy(tenon_value *value, const tenon_value *other, tenon_device device) {
    NOT_NULL(value, other);
    if (!device_exists(device))
        return set_error(TENON_ERROR_UNSUPPORTED, "Tenon has no device number %d", (int)device);
    Status status = open_device(device);
    return status == TENON_OK ? datum_deep_copy(value, other, clone_on_device, &device) : status;
}

// ---- State ----

static Status clone_for_module(void *module, Datum *to, const TensorObject *from) {
    return copy_to(module_device_of(module, from), to, from);
}

Status model_copy_state(const tenon_model *model, Datum *state) {
    const Module *module = &model->module;
    ListObject saved = {
        {.references = IMMORTAL}, module->state.items, .count = module->state.count};
    return datum_deep_copy(state, &(Datum){TENON_KIND_LIST, .list = &saved}, clone_for_module,
                           (void *)module);
}

// ---- Constants ----

// The copies are constants like the originals, in the model's arena. What was shared stays shared,
// so tied weights are on the GPU once.
typedef struct Mover {
    tenon_model *model;
    Table places; // an object's place in `moved`
    ARRAY(Datum) moved;
} Mover;

static Datum moved(Mover *m, Datum constant);

static Datum moved_storage(Mover *m, const TensorObject *storage, Device device) {
    tenon_model *model = m->model;
    const tenon_options *options = &model->options;
    PUSH(&model->arena, model->gpu_weights, (Datum){0});
    Datum *memory = &model->gpu_weights.items[model->gpu_weights.count - 1];
    if (options->allocate_weights)
        must(allocate_with(options->allocate_weights, options->weights_context, memory, device,
                           storage->dtype, storage->layout.rank, storage->layout.sizes,
                           storage->layout.strides));
    else
        must(reserve_like(memory, device, storage));
    must(copy_elements(memory->tensor, storage));
    return datum_constant_alias(&model->arena, memory->tensor);
}

static Datum moved_tensor(Mover *m, Datum constant) {
    TensorObject *from = constant.tensor;
    Device device = module_device_of(&m->model->module, tensor_owner(from));
    if (device == TENON_CPU)
        return constant;
    Datum copy = {.kind = TENON_KIND_TENSOR};
    if (from->base) {
        copy.tensor = arena_copy(&m->model->arena, from, sizeof *from);
        copy.tensor->base = moved(m, (Datum){TENON_KIND_TENSOR, .tensor = from->base}).tensor;
        copy.tensor->data = (char *)((uintptr_t)copy.tensor->base->data + (uintptr_t)from->data -
                                     (uintptr_t)from->base->data);
        copy.tensor->device = device;
    } else {
        copy = moved_storage(m, from, device);
    }
    copy.tensor->original = from->data;
    return copy;
}

// The loaders limit how deep constants nest.
static Datum moved_container(Mover *m, Datum constant) {
    Datum copy = datum_constant_sequence(&m->model->arena, constant.kind, constant.list->count);
    for (int i = 0; i < constant.list->count; i++)
        copy.list->items[i] = moved(m, constant.list->items[i]);
    return copy;
}

static Datum moved(Mover *m, Datum constant) {
    if (constant.kind != TENON_KIND_TENSOR && !kind_has_items(constant.kind))
        return constant;
    Arena *arena = &m->model->arena;
    int place = table_find(&m->places, &constant.object, sizeof(Object *));
    if (place != NONE && m->moved.items)
        return m->moved.items[place];
    Datum copy = (constant.kind == TENON_KIND_TENSOR ? moved_tensor : moved_container)(m, constant);
    *table_place(arena, &m->places, &constant.object, sizeof(Object *)) = m->moved.count;
    PUSH(arena, m->moved, copy);
    return copy;
}

static void move_all(Mover *m, const Datum **constants, int count) {
    for (int i = 0; i < count; i++) {
        if (!constants[i])
            continue;
        Datum copy = moved(m, *constants[i]);
        constants[i] = arena_copy(&m->model->arena, &copy, sizeof copy);
    }
}

void model_move_constants(tenon_model *model) {
    if (model->module.device == TENON_CPU)
        return;
    must(open_device(model->module.device));
    Mover m = {.model = model};
    for (int i = 0; i < model->methods.count; i++) {
        Program *program = model->methods.items[i]->program;
        Method *method = model->module.methods.items[i];
        move_all(&m, program->constants, program->variable_count);
        move_all(&m, method->defaults.items, method->defaults.count);
    }
}

// The caller's allocator may reuse the memory at once, and does not know which queues read it.
void model_release_weights(tenon_model *model) {
    if (model->gpu_weights.count)
        device_wait(model->module.device);
    EACH (Datum, memory, model->gpu_weights)
        tenon_value_set_none(memory);
}
