#include "ops/table/placement.h"

// A list is taken to be where its first item is. Reading a closed list (value.h) would tie the plan
// to its length, so this peeks at the sample instead. A lowering that reads the items guards them.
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

static Device choose_device(const Builder *b, const Call *c) {
    for (int i = 0; i < c->schema->parameters.count; i++) {
        Value name = c->args.items[i];
        if (c->schema->parameters.items[i].role != ROLE_DEVICE || name.kind == TENON_KIND_NONE)
            continue;
        Device named = device_named(name.string);
        if (named == NONE)
            unsupported("Tenon takes \"cpu\" or \"cuda:N\" as a device, not \"%s\"", name.string);
        return named;
    }
    EACH (const Value, given, c->args) {
        Device device = device_of_value(b, *given);
        if (device != TENON_CPU)
            return device;
    }
    return TENON_CPU;
}

// Whether eager takes a 0-dim CPU tensor for this parameter on any device. It does wherever a
// number would do, and for every operand of a pointwise operator.
static bool takes_scalars(const Call *c, const Parameter *parameter) {
    return c->row->rule != PLAIN ||
           (parameter->role == ROLE_PROMOTED && parameter->kinds & 1U << TENON_KIND_FLOAT);
}

void place_call(Builder *b, Call *c) {
    const Schema *schema = c->schema;
    b->prims.device = choose_device(b, c);
    for (int i = 0; i < schema->parameters.count; i++) {
        const Tensor *x = c->args.items[i].kind == TENON_KIND_TENSOR ? c->operands[i] : NULL;
        if (!x || device_of(x) == b->prims.device ||
            !takes_scalars(c, &schema->parameters.items[i]))
            continue;
        if (rank_of(x) || device_of(x) != TENON_CPU)
            require_own_device(b, x);
        c->operands[i] = tensor_as_scalar(b, x);
    }
}
