// Finds a call's arguments by the names in its row's schema. Turns those that shape a lowering into
// C values, and refuses those that eager refuses.
#include "ops/table/schema.h"

#include "ops/builtin/builtin.h"
#include "value/known.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

// Of the first of the names in "self|input?" that the schema has, or NONE. Every lowering comes
// here several times, and for such short names a plain loop is faster than strcspn.
static int find_parameter(const Call *c, const char *names) {
    const char *end = names;
    while (*end && *end != '|' && *end != '?')
        end++;
    int position = schema_find(c->schema, names, (size_t)(end - names));
    return position == NONE && *end == '|' ? find_parameter(c, end + 1) : position;
}

static int position_of(const Call *c, const char *name) {
    int position = find_parameter(c, name);
    assert(position != NONE || strchr(name, '?'));
    return position;
}

bool has_parameter(const Call *c, const char *name) {
    return find_parameter(c, name) != NONE;
}

Tensor *operand(const Call *c, const char *name) {
    int position = position_of(c, name);
    return position == NONE ? NULL : c->operands[position];
}

Value argument(const Call *c, const char *name) {
    int position = position_of(c, name);
    return position == NONE ? (Value){0} : c->args.items[position];
}

Tensor *operand_at(const Call *c, int position) {
    return c->operands[position];
}

Value argument_at(const Call *c, int position) {
    return c->args.items[position];
}

void set_argument_at(Call *c, int position, Value value) {
    bool is_operand = value.kind == TENON_KIND_TENSOR || kind_is_number(value.kind);
    c->args.items[position] = value;
    c->operands[position] = is_operand ? value.tensor : NULL;
}

Values further_arguments(const Call *c) {
    int named = c->schema->parameters.count;
    return (Values){c->args.items + named, c->args.count - named, 0};
}

bool is_given(const Call *c, const char *name) {
    return argument(c, name).kind != TENON_KIND_NONE;
}

const char *string_argument(const Call *c, const char *name) {
    return argument(c, name).string;
}

List *list_argument(const Call *c, const char *name) {
    return argument(c, name).list;
}

Values items_argument(Builder *b, const Call *c, const char *name) {
    return list_items(b, list_argument(c, name));
}

int64_t int_argument(Builder *b, const Call *c, const char *name) {
    if (kind_is_number(argument(c, name).kind))
        return decide_int(b, argument(c, name).tensor);
    Ints ints = ints_argument(b, c, name);
    if (ints.count != 1)
        invalid("%s must have one element, but has %d", name, ints.count);
    return ints.items[0];
}

int64_t int_argument_or(Builder *b, const Call *c, const char *name, int64_t otherwise) {
    return is_given(c, name) ? int_argument(b, c, name) : otherwise;
}

bool bool_argument(Builder *b, const Call *c, const char *name) {
    return is_given(c, name) && decide_truth(b, argument(c, name).tensor);
}

Keep keep_argument(Builder *b, const Call *c) {
    return bool_argument(b, c, "keepdim?") ? KEEP_DIMS : DROP_DIMS;
}

Values numbers_argument(Builder *b, const Call *c, const char *name) {
    Value given = argument(c, name);
    if (kind_is_sequence(given.kind))
        return list_items(b, given.list);
    Values numbers = {0};
    if (kind_is_number(given.kind))
        PUSH(b->arena, numbers, given);
    if (given.kind != TENON_KIND_TENSOR)
        return numbers;
    const Prim *elements = known_elements(b, given.tensor, FIXED_ONLY);
    elements = elements ? elements : needed_elements(b, on_cpu(b, given.tensor));
    DType dtype = kind_dtype(dtype_kind(given.tensor->dtype));
    for (int64_t i = 0; i < count_of(given.tensor); i++)
        PUSH(b->arena, numbers, tensor_value(tensor_number(b, apply_cast(b, elements[i], dtype))));
    return numbers;
}

Ints ints_argument(Builder *b, const Call *c, const char *name) {
    Values items = numbers_argument(b, c, name);
    Ints ints = {NEW(b->arena, int64_t, items.count), items.count};
    for (int i = 0; i < items.count; i++)
        ints.items[i] = decide_int(b, items.items[i].tensor);
    return ints;
}

Layout sizes_argument(Builder *b, const Call *c, const char *name) {
    Ints sizes = ints_argument(b, c, name);
    return checked_layout(sizes.count, sizes.items);
}

Layout strided_argument(Builder *b, const Call *c) {
    Layout layout = sizes_argument(b, c, "size");
    Ints strides = ints_argument(b, c, "stride");
    if (strides.count != layout.rank ||
        !layout_is_possible(layout.rank, layout.sizes, strides.items))
        invalid("there must be a stride for each size, and none may be negative");
    for (int d = 0; d < layout.rank; d++)
        layout.strides[d] = strides.items[d];
    return layout;
}

// A 0-dim tensor accepts 0 and -1.
int wrap_dim(int64_t dim, int rank) {
    int limit = rank ? rank : 1;
    if (dim < -limit || dim >= limit)
        fail(TENON_ERROR_INDEX,
             "dimension out of range (expected to be in range of [%d, %d], but got %" PRId64 ")",
             -limit, limit - 1, dim);
    return (int)(dim < 0 ? dim + limit : dim);
}

int dim_argument(Builder *b, const Call *c, const char *name, int rank) {
    return wrap_dim(int_argument(b, c, name), rank);
}

DimSet dims_argument(Builder *b, const Call *c, const char *name, int rank) {
    Ints list = ints_argument(b, c, name);
    DimSet all = DIM_BIT(rank) - 1;
    DimSet dims = 0;
    for (int i = 0; i < list.count; i++) {
        int dim = wrap_dim(list.items[i], rank);
        if (dims & DIM_BIT(dim))
            invalid("dimension %d appears more than once in the list of dimensions", dim);
        dims |= DIM_BIT(dim);
    }
    return list.count ? dims & all : all;
}

DType dtype_argument(Builder *b, const Call *c, const char *name, DType otherwise) {
    int64_t number = int_argument_or(b, c, name, otherwise);
    if (!dtype_exists(number))
        unsupported("Tenon has no dtype number %" PRId64, number);
    if (dtype_is_complex((DType)number) && !c->is_complex)
        refuse_dtype((DType)number);
    return (DType)number;
}

MemoryFormat format_argument(Builder *b, const Call *c, MemoryFormat otherwise) {
    int64_t number = int_argument_or(b, c, "memory_format?", otherwise);
    if (number < FORMAT_CONTIGUOUS || number > FORMAT_CHANNELS_LAST_3D)
        invalid("there is no memory format number %" PRId64, number);
    return (MemoryFormat)number;
}

DType options_argument(Builder *b, const Call *c, DType otherwise) {
    if (int_argument_or(b, c, "layout?", 0) != 0)
        unsupported("Tenon has only strided tensors");
    if (bool_argument(b, c, "pin_memory?"))
        unsupported("Tenon cannot pin memory");
    return dtype_argument(b, c, "dtype?", otherwise);
}

Wanted wanted_result(Builder *b, const Call *c, DType otherwise) {
    const Tensor *self = operand(c, "self?");
    bool is_like = self && !has_parameter(c, "size");
    Layout sizes = is_like ? *layout_of(self) : sizes_argument(b, c, "size?");
    MemoryFormat format = format_argument(b, c, is_like ? FORMAT_PRESERVE : FORMAT_CONTIGUOUS);
    Layout layout = layout_in_format(&sizes, format);
    return (Wanted){layout, options_argument(b, c, self ? self->dtype : otherwise)};
}

bool name_has(const Call *c, const char *part) {
    return strstr(c->node->kind, part);
}

int named_rank(const Call *c) {
    return *strpbrk(c->node->kind, "123") - '0';
}

Value sequence_of(Builder *b, Kind kind, const Value *items, int count) {
    Value sequence = sequence_value(b, kind);
    for (int i = 0; i < count; i++)
        list_append(b, sequence.list, items[i]);
    return sequence;
}

Value list_of_int(Builder *b, int64_t number) {
    return sequence_of(b, TENON_KIND_LIST, (Value[]){int_value(b, number)}, 1);
}

Value results_of(Builder *b, const Call *c, int count, Tensor *const *tensors) {
    if (!(c->row->flags & (MANY | SOME)))
        return tensor_value(tensors[0]);
    Value tuple = sequence_value(b, TENON_KIND_TUPLE);
    for (int i = 0; i < count; i++)
        list_append(b, tuple.list, tensors[i] ? tensor_value(tensors[i]) : (Value){0});
    return tuple;
}
