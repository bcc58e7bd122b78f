// Turns the values of the running call into traced ones, recording a source for each, and keeps the
// items of lists.
#include "value/value.h"

#include "graph/graph.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

// A short program that keeps doubling a list could otherwise take all memory, or all day, to trace.
enum { LONGEST_LIST = 1 << 20, MOST_WALKED = 1 << 25 };
// An item of a constant takes memory as well as time, so it counts as this many.
enum { WALKED_PER_CONSTANT = 16 };

Value tensor_value(Tensor *x) {
    bool is_real_number = x->is_number && !dtype_is_complex(x->dtype);
    return (Value){is_real_number ? dtype_kind(x->dtype) : TENON_KIND_TENSOR, .tensor = x};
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

Value float_value(Builder *b, double number) {
    return number_value(b, TENON_KIND_FLOAT, (Scalar){.f64 = number});
}

Value size_value(Builder *b, int64_t size) {
    return tensor_value(tensor_number(b, prim_size(&b->prims, size)));
}

Value sequence_value(Builder *b, Kind kind) {
    List *list = NEW(b->arena, List, 1);
    list->source = list->live_out = NONE;
    return (Value){kind, .list = list};
}

static const char *text_of(const Datum *string) {
    if (strlen(string->string->text) != string->string->length)
        invalid("a string that holds a NUL character can only be passed to the host");
    return string->string->text;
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
        value.tensor = tensor_of_source(b, id, source.constant);
        source.device = datum->tensor->device;
        source.dtype = value.tensor->dtype;
        source.layout = layout_of(value.tensor);
        source.bytes = (int64_t)span_bytes(source.dtype, source.layout);
    } else if (datum->kind == TENON_KIND_STRING) {
        source.string = value.string = text_of(datum);
    } else if (kind_has_items(datum->kind)) {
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
    return read_source(b, (Source){NONE, variable, .position = NONE}, datum);
}

// A tensor's elements are not compiled in, so graphs that differ only in them share kernels.
Value value_of_constant(Builder *b, const Datum *constant) {
    if (kind_is_number(constant->kind))
        return number_value(b, constant->kind, constant->scalar);
    if (constant->kind == TENON_KIND_TENSOR)
        return read_source(b, (Source){NONE, .position = NONE, .constant = constant}, constant);
    if (!kind_has_items(constant->kind))
        return (Value){constant->kind,
                       .string = constant->kind == TENON_KIND_STRING ? text_of(constant) : NULL};
    Value value = sequence_value(b, constant->kind);
    b->walked += (int64_t)WALKED_PER_CONSTANT * constant->list->count;
    spend_on_walk(b, 0);
    for (int i = 0; i < constant->list->count; i++)
        list_append(b, value.list, value_of_constant(b, &constant->list->items[i]));
    value.list->constant = constant->list;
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
             read_source(b, (Source){list->source, i, .position = NONE}, &sample->items[i]));
    EACH (const Value, appended, list->items)
        PUSH(b->arena, items, *appended);
    list->is_closed = false;
    list->items = items;
    return items;
}

// For a long list, the length that it has in its source, as a run-time scalar. Otherwise NONE.
static Prim long_length(Builder *b, const List *list) {
    if (!list->is_closed)
        return NONE;
    Scalar count = {.i64 = b->samples.items[list->source]->list->count};
    Prim length = prim_scalar(&b->prims, TENON_INT64, list->source, count);
    if (count.i64 <= LONGEST_UNROLLED)
        return NONE;
    decide(b, apply_binary(b, OP_LT, prim_size(&b->prims, LONGEST_UNROLLED), length));
    return length;
}

bool list_is_long(Builder *b, const List *list) {
    return long_length(b, list) != NONE;
}

Value list_length(Builder *b, List *list) {
    Prim length = long_length(b, list);
    if (length == NONE)
        return size_value(b, list_items(b, list).count);
    if (list->items.count)
        length = apply_binary(b, OP_ADD, length, prim_size(&b->prims, list->items.count));
    return tensor_value(tensor_number(b, length));
}

Prim list_position(Builder *b, List *list, const Tensor *index) {
    Prim length = list_length(b, list).tensor->storage->version;
    Prim given = index->storage->version;
    Prim zero = prim_size(&b->prims, 0);
    Prim choices[] = {apply_binary(b, OP_LT, given, zero), apply_binary(b, OP_ADD, given, length),
                      given};
    Prim position = prim_apply(&b->prims, OP_WHERE, TENON_INT64, choices);
    Prim fits = apply_binary(b, OP_AND, apply_binary(b, OP_LE, zero, position),
                             apply_binary(b, OP_LT, position, length));
    if (!decide(b, fits).truth)
        fail(TENON_ERROR_INDEX, "index %" PRId64 " is out of range for %" PRId64 " items",
             decide(b, given).i64, decide(b, length).i64);
    return position;
}

Value list_item(Builder *b, List *list, const Tensor *index) {
    Prim position = list_position(b, list, index);
    if (!list->is_closed)
        return list->items.items[decide(b, position).i64];
    Prim length = long_length(b, list);
    if (list->items.count && decide(b, apply_binary(b, OP_LE, length, position)).truth)
        return list->items.items[decide(b, apply_binary(b, OP_SUB, position, length)).i64];
    const ListObject *sample = b->samples.items[list->source]->list;
    return read_source(b, (Source){list->source, .position = position},
                       &sample->items[prim_node(&b->prims, position)->value.i64]);
}

static void note_change(Builder *b, List *list) {
    if (list->constant ||
        (list->source != NONE && datum_is_constant(b->samples.items[list->source])))
        invalid("a constant of the graph cannot be changed; copy it first");
    if (list->source == NONE || b->sources.items[list->source].is_written)
        return;
    b->sources.items[list->source].is_written = true;
    PUSH(b->arena, b->changed, list);
}

Values *list_edit(Builder *b, List *list) {
    list_items(b, list);
    note_change(b, list);
    return &list->items;
}

void list_insert(Builder *b, List *list, int position, Value item) {
    int count = list_items(b, list).count;
    list_append(b, list, item);
    Value *place = &list->items.items[position];
    memmove(place + 1, place, (size_t)(count - position) * sizeof item);
    *place = item;
}

Value list_remove(Builder *b, List *list, int position) {
    Values *items = list_edit(b, list);
    assert(items->items && position < items->count);
    Value item = items->items[position];
    memmove(&items->items[position], &items->items[position + 1],
            (size_t)(--items->count - position) * sizeof item);
    return item;
}

void spend_on_walk(Builder *b, int depth) {
    if (depth > MAX_NESTING)
        invalid("lists, tuples and dicts are nested more than %d deep", MAX_NESTING);
    if (++b->walked > MOST_WALKED)
        invalid("the program reads, compares or prints too many items of lists and dicts");
}

void list_append(Builder *b, List *list, Value item) {
    if (list->items.count >= LONGEST_LIST)
        invalid("the list would have more than %d items", LONGEST_LIST);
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
    return decide(b, apply_cast(b, number->storage->version, TENON_BOOL)).truth;
}

bool is_fixed(const Builder *b, const Tensor *number) {
    return prim_is_fixed(&b->prims, number->storage->version);
}
