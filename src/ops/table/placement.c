#include "ops/table/placement.h"

// A list counts as its first item. A closed one stays closed: a lowering that reads the items
// guards them then.
static Device device_of_value(const Builder *b, Value value) {
    if (value.kind == TENON_KIND_TENSOR)
        return device_of(value.tensor);
    if (!kind_is_sequence(value.kind))
        return TENON_CPU;
    const List *list = value.list;
    const Datum *first =
        list->is_closed ? tenon_value_item(b->samples.items[list->source], 0) : NULL;
    if (first)
        return tenon_value_device(first);
    bool has_tensor = list->items.count && list->items.items[0].kind == TENON_KIND_TENSOR;
    return has_tensor ? device_of(list->items.items[0].tensor) : TENON_CPU;
}

static Device choose_device(const Builder *b, const Schema *schema, const Call *c) {
    for (int i = 0; i < schema->parameters.count; i++) {
        if (schema->parameters.items[i].role != ROLE_DEVICE || !is_given(c, i))
            continue;
        Device named = device_named(c->args[i].string);
        if (named == NONE)
            unsupported("Tenon takes \"cpu\" or \"cuda:N\" as a device, not \"%s\"",
                        c->args[i].string);
        return named;
    }
    Device device = TENON_CPU;
    for (int i = 0; i < c->count && device == TENON_CPU; i++)
        device = device_of_value(b, c->args[i]);
    return device;
}

// Wherever a number would do, and anywhere in pointwise work.
static bool takes_scalars(const Call *c, const Parameter *parameter) {
    return c->row->rule != PLAIN ||
           (parameter->role == ROLE_PROMOTED && parameter->kinds & 1U << TENON_KIND_FLOAT);
}

void place_call(Builder *b, const Schema *schema, Call *c) {
    b->prims.device = choose_device(b, schema, c);
    for (int i = 0; i < schema->parameters.count; i++) {
        const Tensor *x = c->args[i].kind == TENON_KIND_TENSOR ? c->x[i] : NULL;
        if (!x || device_of(x) == b->prims.device ||
            !takes_scalars(c, &schema->parameters.items[i]))
            continue;
        if (rank_of(x) || device_of(x) != TENON_CPU)
            require_own_device(b, x);
        c->x[i] = tensor_as_scalar(b, x);
    }
}
