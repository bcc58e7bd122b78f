#include "value/value.h"

Value tensor_value(Tensor *x) {
    return (Value){x->is_number ? dtype_kind(x->dtype) : TENON_KIND_TENSOR, .tensor = x};
}

Value number_value(Builder *b, Kind kind, Scalar number) {
    return tensor_value(tensor_number(b, prim_constant(&b->prims, kind_dtype(kind), number)));
}

Value bool_value(Builder *b, bool truth) {
    return number_value(b, TENON_KIND_BOOL, (Scalar){.bits = truth});
}

Value int_value(Builder *b, int64_t number) {
    return number_value(b, TENON_KIND_INT, (Scalar){.i64 = number});
}

Value size_value(Builder *b, int64_t size) {
    return tensor_value(tensor_number(b, prim_size(&b->prims, size)));
}

Value sequence_value(Builder *b, Kind kind) {
    List *list = NEW(b->arena, List, 1);
    list->source = list->product = NONE;
    return (Value){kind, .list = list};
}

// Records the guard on a run-time value, and gives the value that stands for it.
static Value read_source(Builder *b, Source source, const Datum *datum) {
    int id = b->sources.count;
    Value value = {.kind = datum->kind};
    source.kind = datum->kind;
    source.count = NONE;
    PUSH(b->arena, b->samples, datum);
    if (kind_is_number(datum->kind)) {
        value.tensor =
            tensor_number(b, prim_scalar(&b->prims, kind_dtype(datum->kind), id, datum->scalar));
    } else if (datum->kind == TENON_KIND_TENSOR) {
        value.tensor = tensor_of_source(b, id);
        source.dtype = value.tensor->dtype;
        source.layout = layout_of(value.tensor);
    } else if (datum->kind == TENON_KIND_STRING) {
        source.string = value.string = datum->string->text;
    } else if (kind_is_sequence(datum->kind)) {
        value = sequence_value(b, datum->kind);
        value.list->source = id;
        value.list->is_closed = true;
    } else {
        value.opaque = id;
    }
    PUSH(b->arena, b->sources, source);
    return value;
}

Value value_of_variable(Builder *b, int variable, const Datum *datum) {
    return read_source(b, (Source){.parent = NONE, .index = variable}, datum);
}

// A tensor's elements are not compiled in, so graphs that differ only in them share kernels.
Value value_of_constant(Builder *b, const Datum *constant) {
    if (kind_is_number(constant->kind))
        return number_value(b, constant->kind, constant->scalar);
    if (constant->kind == TENON_KIND_TENSOR)
        return read_source(b, (Source){.parent = NONE, .constant = constant}, constant);
    if (!kind_is_sequence(constant->kind))
        return (Value){constant->kind, .string = tenon_value_string(constant)};
    Value value = sequence_value(b, constant->kind);
    for (int i = 0; i < constant->list->count; i++)
        list_append(b, value.list, value_of_constant(b, &constant->list->items[i]));
    return value;
}

Values list_items(Builder *b, List *list) {
    if (!list->is_closed)
        return list->items;
    const ListObject *sample = b->samples.items[list->source]->list;
    Values items = {0};
    b->sources.items[list->source].count = sample->count;
    for (int i = 0; i < sample->count; i++)
        PUSH(b->arena, items,
             read_source(b, (Source){.parent = list->source, .index = i}, &sample->items[i]));
    EACH (const Value, appended, list->items)
        PUSH(b->arena, items, *appended);
    list->is_closed = false;
    list->items = items;
    return items;
}

static void note_change(Builder *b, List *list) {
    if (list->source == NONE || b->sources.items[list->source].is_written)
        return;
    if (b->samples.items[list->source]->object->references == IMMORTAL)
        invalid("a constant of the graph cannot be changed");
    b->sources.items[list->source].is_written = true;
    PUSH(b->arena, b->changed, list);
}

Values *list_edit(Builder *b, List *list) {
    list_items(b, list);
    note_change(b, list);
    return &list->items;
}

void list_append(Builder *b, List *list, Value item) {
    note_change(b, list);
    PUSH(b->arena, list->items, item);
}

int64_t decide_int(Builder *b, const Tensor *number) {
    return scalar_to_int(number->dtype, decide(b, number->storage->version));
}

double decide_float(Builder *b, const Tensor *number) {
    return scalar_to_double(number->dtype, decide(b, number->storage->version));
}

bool decide_truth(Builder *b, const Tensor *number) {
    return decide(b, prim_apply(&b->prims, OP_CAST, TENON_BOOL, &number->storage->version)).truth;
}

bool is_fixed(const Builder *b, const Tensor *number) {
    return prim_is_fixed(&b->prims, number->storage->version);
}
