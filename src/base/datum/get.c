// Reading run-time values: the getters of tenon.h, for which NULL is None.
#include "base/datum/datum.h"

const char *kind_name(Kind kind) {
    static const char *const NAMES[] = {"None", "bool",  "int",    "float", "str",    "Tensor",
                                        "list", "tuple", "object", "dict",  "complex"};
    return NAMES[kind];
}

DType kind_dtype(Kind number) {
    if (number == TENON_KIND_FLOAT)
        return TENON_FLOAT64;
    return number == TENON_KIND_INT ? TENON_INT64 : TENON_BOOL;
}

Kind dtype_kind(DType dtype) {
    if (dtype_is_float(dtype))
        return TENON_KIND_FLOAT;
    return dtype_is_integer(dtype) ? TENON_KIND_INT : TENON_KIND_BOOL;
}

static const TensorObject *tensor_of(const Datum *value) {
    static const TensorObject NOTHING;
    return tenon_value_kind(value) == TENON_KIND_TENSOR ? value->tensor : &NOTHING;
}

static const TensorObject *base_of(const Datum *value) {
    return tenon_value_kind(value) == TENON_KIND_TENSOR ? tensor_owner(value->tensor)
                                                        : tensor_of(value);
}

tenon_kind tenon_value_kind(const tenon_value *value) {
    return value ? value->kind : TENON_KIND_NONE;
}

bool tenon_value_bool(const tenon_value *value) {
    return tenon_value_kind(value) == TENON_KIND_BOOL && value->scalar.truth;
}

int64_t tenon_value_int(const tenon_value *value) {
    return tenon_value_kind(value) == TENON_KIND_INT ? value->scalar.i64 : 0;
}

double tenon_value_float(const tenon_value *value) {
    return tenon_value_kind(value) == TENON_KIND_FLOAT ? value->scalar.f64 : 0;
}

const char *tenon_value_string(const tenon_value *value) {
    return tenon_value_kind(value) == TENON_KIND_STRING ? value->string->text : NULL;
}

size_t tenon_value_count(const tenon_value *value) {
    if (kind_has_items(tenon_value_kind(value)))
        return (size_t)value->list->count / (tenon_value_kind(value) == TENON_KIND_DICT ? 2 : 1);
    if (tenon_value_kind(value) == TENON_KIND_TENSOR)
        return (size_t)layout_count(&value->tensor->layout);
    return tenon_value_kind(value) == TENON_KIND_STRING ? value->string->length : 0;
}

tenon_value *tenon_value_item(const tenon_value *value, size_t index) {
    if (!kind_has_items(tenon_value_kind(value)) || index >= tenon_value_count(value))
        return NULL;
    return &value->list->items[tenon_value_kind(value) == TENON_KIND_DICT ? 2 * index + 1 : index];
}

tenon_value *tenon_value_key(const tenon_value *dict, size_t index) {
    bool exists = tenon_value_kind(dict) == TENON_KIND_DICT && index < tenon_value_count(dict);
    return exists ? &dict->list->items[2 * index] : NULL;
}

tenon_dtype tenon_value_dtype(const tenon_value *value) {
    return tensor_of(value)->dtype;
}

int tenon_value_rank(const tenon_value *value) {
    return tensor_of(value)->layout.rank;
}

const int64_t *tenon_value_sizes(const tenon_value *value) {
    return tenon_value_kind(value) == TENON_KIND_TENSOR ? value->tensor->layout.sizes : NULL;
}

const int64_t *tenon_value_strides(const tenon_value *value) {
    return tenon_value_kind(value) == TENON_KIND_TENSOR ? value->tensor->layout.strides : NULL;
}

void *tenon_value_data(const tenon_value *value) {
    return tensor_of(value)->data;
}

tenon_device tenon_value_device(const tenon_value *value) {
    return tensor_of(value)->device;
}

void *tenon_value_handle(const tenon_value *value) {
    return tenon_value_kind(value) == TENON_KIND_OPAQUE ? value->object->handle
                                                        : base_of(value)->object.handle;
}

bool tenon_value_is_constant(const tenon_value *value) {
    return tenon_value_kind(value) == TENON_KIND_TENSOR && datum_is_constant(value);
}

bool tenon_value_is_view(const tenon_value *value, int64_t *offset) {
    const TensorObject *tensor = tensor_of(value);
    if (tensor->base && offset) {
        intptr_t bytes = (intptr_t)tensor->data - (intptr_t)tensor->base->data;
        *offset = bytes / min_int(dtype_size(tensor->dtype), dtype_size(tensor->base->dtype));
    }
    return tensor->base != NULL;
}

bool tenon_value_was_written(const tenon_value *value) {
    return base_of(value)->written;
}
