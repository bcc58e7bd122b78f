// The lifetime of run-time values, and the setters of tenon.h. The getters are in get.c.
#include "base/datum/datum.h"

#include "os/spare_buffers.h"
#include "os/thread_memory.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

static size_t string_bytes(size_t length) {
    return sizeof(StringObject) + length + 1;
}

static size_t object_bytes(Datum datum) {
    if (datum.kind == TENON_KIND_STRING)
        return string_bytes(datum.string->length);
    return datum.kind == TENON_KIND_TENSOR ? sizeof(TensorObject) : sizeof(Object);
}

// Gives up one reference. A container that loses its last is not freed here, but added to `dead`, a
// chain that is linked through the `handle` that containers do not otherwise use.
static void let_go(Datum datum, ListObject **dead) {
    if (!datum_is_counted(&datum) || --datum.object->references > 0)
        return;
    if (kind_has_items(datum.kind)) {
        datum.object->handle = *dead;
        *dead = datum.list;
        return;
    }
    if (datum.object->release)
        datum.object->release(datum.object->handle);
    if (datum.kind == TENON_KIND_TENSOR) {
        if (datum.tensor->base)
            let_go((Datum){TENON_KIND_TENSOR, .tensor = datum.tensor->base}, dead);
        if (datum.tensor->owned)
            datum.tensor->free_owned(datum.tensor->owned);
    }
    block_give(datum.object, object_bytes(datum));
}

// A model's loop can nest lists to any depth, so they are freed from a chain and not by recursion.
void datum_drop(Datum datum) {
    ListObject *dead = NULL;
    let_go(datum, &dead);
    while (dead) {
        ListObject *list = dead;
        dead = list->object.handle;
        for (int i = 0; i < list->count; i++)
            let_go(list->items[i], &dead);
        block_give(list->items, (size_t)list->capacity * sizeof(Datum));
        block_give(list, sizeof *list);
    }
}

tenon_status tenon_value_create(tenon_value **value) {
    NOT_NULL(value);
    *value = calloc(1, sizeof **value);
    return *value ? TENON_OK : set_out_of_memory(sizeof **value);
}

void tenon_value_destroy(tenon_value *value) {
    if (value)
        datum_drop(*value);
    free(value);
}

tenon_status tenon_value_assign(tenon_value *value, const tenon_value *other) {
    NOT_NULL(value, other);
    datum_assign(value, other);
    return TENON_OK;
}

tenon_status tenon_value_set_none(tenon_value *value) {
    NOT_NULL(value);
    datum_clear(value);
    return TENON_OK;
}

tenon_status tenon_value_set_bool(tenon_value *value, bool truth) {
    NOT_NULL(value);
    datum_replace(value, (Datum){TENON_KIND_BOOL, .scalar.bits = truth});
    return TENON_OK;
}

tenon_status tenon_value_set_int(tenon_value *value, int64_t number) {
    NOT_NULL(value);
    datum_replace(value, (Datum){TENON_KIND_INT, .scalar.i64 = number});
    return TENON_OK;
}

tenon_status tenon_value_set_float(tenon_value *value, double number) {
    NOT_NULL(value);
    datum_replace(value, (Datum){TENON_KIND_FLOAT, .scalar.f64 = number});
    return TENON_OK;
}

tenon_status tenon_value_set_string(tenon_value *value, const char *text, size_t length) {
    NOT_NULL(value);
    if (length)
        NOT_NULL(text);
    StringObject *string = block_take(string_bytes(length));
    if (!string)
        return set_out_of_memory(length);
    string->object = (Object){.references = 1};
    string->text[length] = '\0';
    string->length = length;
    if (length)
        memcpy(string->text, text, length);
    datum_replace(value, (Datum){TENON_KIND_STRING, .string = string});
    return TENON_OK;
}

tenon_status tenon_value_set_opaque(tenon_value *value, void *handle, tenon_release_fn release) {
    NOT_NULL(value);
    Object *object = block_take(sizeof *object);
    if (!object)
        return set_out_of_memory(sizeof *object);
    *object = (Object){1, handle, release};
    datum_replace(value, (Datum){TENON_KIND_OPAQUE, .object = object});
    return TENON_OK;
}

Status datum_set_container(Datum *value, Kind kind, size_t count) {
    size_t bytes = (count + 1) * sizeof(Datum);
    Datum *items = count < INT_MAX ? block_take(bytes) : NULL;
    if (!items)
        return set_out_of_memory(bytes);
    ListObject *list = block_take(sizeof *list);
    if (!list) {
        block_give(items, bytes);
        return set_out_of_memory(sizeof *list);
    }
    *list = (ListObject){{.references = 1}, memset(items, 0, bytes), (int)count, (int)count + 1};
    datum_replace(value, (Datum){kind, .list = list});
    return TENON_OK;
}

tenon_status tenon_value_set_list(tenon_value *value, size_t count) {
    NOT_NULL(value);
    return datum_set_container(value, TENON_KIND_LIST, count);
}

tenon_status tenon_value_set_tuple(tenon_value *value, size_t count) {
    NOT_NULL(value);
    return datum_set_container(value, TENON_KIND_TUPLE, count);
}

tenon_status tenon_value_set_complex(tenon_value *value, double real, double imaginary) {
    NOT_NULL(value);
    Status status = datum_set_container(value, TENON_KIND_COMPLEX, 2);
    if (status == TENON_OK) {
        tenon_value_set_float(&value->list->items[0], real);
        tenon_value_set_float(&value->list->items[1], imaginary);
    }
    return status;
}

tenon_status tenon_value_set_dict(tenon_value *value, size_t count) {
    NOT_NULL(value);
    return datum_set_container(value, TENON_KIND_DICT, count < INT_MAX ? 2 * count : count);
}

Status datum_append(ListObject *list, const Datum *item) {
    if (list->count == list->capacity) {
        size_t bytes = 2 * (size_t)list->capacity * sizeof *item;
        Datum *items = list->capacity < INT_MAX / 2 ? block_take(bytes) : NULL;
        if (!items)
            return set_out_of_memory(bytes);
        memcpy(items, list->items, bytes / 2);
        block_give(list->items, bytes / 2);
        list->items = items;
        list->capacity *= 2;
    }
    list->items[list->count] = (Datum){0};
    tenon_value_assign(&list->items[list->count++], item);
    return TENON_OK;
}

static Status check_tensor(DType dtype, int rank, const int64_t *sizes, const int64_t *strides) {
    if (!dtype_exists(dtype))
        return set_error(TENON_ERROR_UNSUPPORTED, "Tenon has no dtype number %d", (int)dtype);
    if (rank < 0 || rank > MAX_RANK)
        return set_error(TENON_ERROR_UNSUPPORTED, "a tensor has %d dimensions; the limit is %d",
                         rank, MAX_RANK);
    if (!layout_is_possible(rank, sizes, strides))
        return set_error(TENON_ERROR_UNSUPPORTED,
                         "a tensor has a negative size or stride, or more than 2^48 elements");
    return TENON_OK;
}

static void describe(Layout *layout, int rank, const int64_t *sizes, const int64_t *strides) {
    if (!strides) {
        *layout = layout_row_major(rank, sizes);
        return;
    }
    layout->rank = rank;
    for (int d = 0; d < rank; d++) {
        layout->sizes[d] = sizes[d];
        layout->strides[d] = strides[d];
    }
}

// Rebinding an argument reuses its object, so that a warm call allocates nothing for its inputs.
static bool is_reusable(const Datum *value) {
    return value->kind == TENON_KIND_TENSOR && value->object->references == 1 &&
           !value->object->release && !value->tensor->base && !value->tensor->owned;
}

static inline Status set_checked_tensor(Datum *value, DType dtype, int rank, const int64_t *sizes,
                                        const int64_t *strides, void *data, void *handle,
                                        tenon_release_fn release) {
    bool reused = is_reusable(value);
    TensorObject *tensor = reused ? value->tensor : block_take(sizeof *tensor);
    if (!tensor)
        return set_out_of_memory(sizeof *tensor);
    tensor->object = (Object){1, handle, release};
    tensor->base = NULL;
    tensor->owned = NULL;
    tensor->data = data;
    tensor->original = NULL;
    tensor->device = TENON_CPU;
    tensor->dtype = dtype;
    tensor->written = false;
    describe(&tensor->layout, rank, sizes, strides);
    if (!reused)
        datum_replace(value, (Datum){TENON_KIND_TENSOR, .tensor = tensor});
    return TENON_OK;
}

tenon_status tenon_value_set_tensor(tenon_value *value, tenon_dtype dtype, int rank,
                                    const int64_t *sizes, const int64_t *strides, void *data,
                                    void *handle, tenon_release_fn release) {
    NOT_NULL(value);
    if (rank > 0)
        NOT_NULL(sizes);
    Status status = check_tensor(dtype, rank, sizes, strides);
    if (status == TENON_OK && !data && sizes_have_elements(rank, sizes))
        NOT_NULL(data);
    return status == TENON_OK
               ? set_checked_tensor(value, dtype, rank, sizes, strides, data, handle, release)
               : status;
}

Status datum_set_unplaced(Datum *value, DType dtype, int rank, const int64_t *sizes,
                          const int64_t *strides) {
    Status status = check_tensor(dtype, rank, sizes, strides);
    return status == TENON_OK
               ? set_checked_tensor(value, dtype, rank, sizes, strides, NULL, NULL, NULL)
               : status;
}

tenon_status tenon_value_set_device(tenon_value *tensor, tenon_device device) {
    NOT_NULL(tensor);
    if (!device_exists(device))
        return set_error(TENON_ERROR_UNSUPPORTED, "Tenon has no device number %d", (int)device);
    if (tensor->kind != TENON_KIND_TENSOR || tensor->object->references != 1 ||
        tensor->tensor->base || tensor->tensor->owned)
        return set_error(TENON_ERROR_TYPE,
                         "a device can be set only straight after tenon_value_set_tensor");
    tensor->tensor->device = device;
    return TENON_OK;
}

tenon_status tenon_value_set_empty(tenon_value *value, tenon_dtype dtype, int rank,
                                   const int64_t *sizes, const int64_t *strides) {
    NOT_NULL(value);
    if (rank > 0)
        NOT_NULL(sizes);
    Status status = check_tensor(dtype, rank, sizes, strides);
    if (status != TENON_OK)
        return status;
    Layout layout;
    describe(&layout, rank, sizes, strides);
    size_t bytes = span_bytes(dtype, &layout);
    bool is_small = bytes <= SMALL_BUFFER_BYTES;
    void *data = is_small ? small_buffer_take(bytes) : buffer_take(bytes);
    void (*give)(void *) = is_small ? small_buffer_give : buffer_give;
    if (!data)
        return set_out_of_memory(bytes);
    status = set_checked_tensor(value, dtype, rank, sizes, strides, data, NULL, NULL);
    if (status != TENON_OK) {
        give(data);
        return status;
    }
    value->tensor->owned = data;
    value->tensor->free_owned = give;
    return TENON_OK;
}

Status datum_move_tensor(TensorObject *tensor, int rank, const int64_t *sizes,
                         const int64_t *strides, void *data) {
    Status status = check_tensor(tensor->dtype, rank, sizes, strides);
    if (status == TENON_OK) {
        describe(&tensor->layout, rank, sizes, strides);
        tensor->data = data;
    }
    return status;
}

Status datum_set_view(Datum *view, TensorObject *of, const Layout *layout, int64_t offset) {
    return datum_set_view_as(view, of, of->dtype, layout, offset);
}

Status datum_set_view_as(Datum *view, TensorObject *of, DType dtype, const Layout *layout,
                         int64_t offset) {
    TensorObject *base = tensor_owner(of);
    TensorObject *tensor = block_take(sizeof *tensor);
    if (!tensor)
        return set_out_of_memory(sizeof *tensor);
    // An empty tensor's data may be NULL, to which C forbids adding.
    uintptr_t address = (uintptr_t)of->data + (uintptr_t)(offset * dtype_size(dtype));
    *tensor = (TensorObject){{.references = 1},    .base = base,   .data = (char *)address,
                             .device = of->device, .dtype = dtype, .layout = *layout};
    if (base->object.references != IMMORTAL)
        base->object.references++;
    datum_replace(view, (Datum){TENON_KIND_TENSOR, .tensor = tensor});
    return TENON_OK;
}

Datum datum_constant_string(Arena *arena, const char *text, size_t length) {
    StringObject *string = arena_alloc(arena, string_bytes(length));
    string->object.references = IMMORTAL;
    string->length = length;
    if (length)
        memcpy(string->text, text, length);
    return (Datum){TENON_KIND_STRING, .string = string};
}

Datum datum_constant_sequence(Arena *arena, Kind kind, int count) {
    ListObject *list = NEW(arena, ListObject, 1);
    *list = (ListObject){{.references = IMMORTAL}, NEW(arena, Datum, count), count, count};
    return (Datum){kind, .list = list};
}

Datum datum_constant_tensor(Arena *arena, DType dtype, const Layout *layout) {
    TensorObject *tensor = NEW(arena, TensorObject, 1);
    char *data = arena_alloc(arena, span_bytes(dtype, layout));
    *tensor =
        (TensorObject){{.references = IMMORTAL}, .data = data, .dtype = dtype, .layout = *layout};
    return (Datum){TENON_KIND_TENSOR, .tensor = tensor};
}

Datum datum_constant_alias(Arena *arena, const TensorObject *tensor) {
    TensorObject *alias = NEW(arena, TensorObject, 1);
    *alias = (TensorObject){{.references = IMMORTAL, .handle = tensor->object.handle},
                            .base = tensor->base ? datum_constant_alias(arena, tensor->base).tensor
                                                 : NULL,
                            .data = tensor->data,
                            .device = tensor->device,
                            .dtype = tensor->dtype,
                            .layout = tensor->layout};
    return (Datum){TENON_KIND_TENSOR, .tensor = alias};
}
