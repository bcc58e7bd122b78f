// Operators that the trace itself evaluates: on lists, tuples, strings and shapes. They leave
// nothing in a kernel. Arithmetic on numbers shares the pointwise rows.
#include "ops/table.h"

#include <inttypes.h>
#include <string.h>

static Value sequence_of(Builder *b, Kind kind, const Value *items, int count) {
    Value sequence = sequence_value(b, kind);
    for (int i = 0; i < count; i++)
        list_append(b, sequence.list, items[i]);
    return sequence;
}

static Value lower_first(Builder *b, const Call *c) {
    (void)b;
    return c->args[0];
}

static Value lower_none(Builder *b, const Call *c) {
    (void)b;
    (void)c;
    return (Value){0};
}

// ---- Lists and tuples ----

static Value lower_list(Builder *b, const Call *c) {
    return sequence_of(b, TENON_KIND_LIST, c->args, c->count);
}

static Value lower_tuple(Builder *b, const Call *c) {
    return sequence_of(b, TENON_KIND_TUPLE, c->args, c->count);
}

static int item_position(Builder *b, const Call *c) {
    return (int)decide(b, list_position(b, c->args[0].list, c->x[1])).i64;
}

static Value lower_get_item(Builder *b, const Call *c) {
    return list_item(b, c->args[0].list, c->x[1]);
}

static Value lower_set_item(Builder *b, const Call *c) {
    int position = item_position(b, c);
    list_edit(b, c->args[0].list)->items[position] = c->args[2];
    return c->args[0];
}

static Value lower_append(Builder *b, const Call *c) {
    list_append(b, c->args[0].list, c->args[1]);
    return c->args[0];
}

static void extend(Builder *b, List *list, List *more) {
    Values items = list_items(b, more);
    for (int i = 0; i < items.count; i++)
        list_append(b, list, items.items[i]);
}

static Value lower_extend(Builder *b, const Call *c) {
    extend(b, c->args[0].list, c->args[1].list);
    return c->args[0];
}

// `list(a)` and `a + b`.
static Value lower_join(Builder *b, const Call *c) {
    Value joined = sequence_value(b, TENON_KIND_LIST);
    for (int i = 0; i < c->count; i++)
        extend(b, joined.list, c->args[i].list);
    return joined;
}

// A bound of a slice, within [lowest, lowest + count].
static int64_t slice_bound(Builder *b, const Call *c, int position, int count, int64_t lowest) {
    int64_t bound = int_argument(b, c, position);
    return min_int(max_int(bound < 0 ? bound + count : bound, lowest), lowest + count);
}

static Value lower_slice(Builder *b, const Call *c) {
    Values items = list_items(b, c->args[0].list);
    int64_t step = max_int(min_int(int_argument(b, c, 3), INT32_MAX), INT32_MIN);
    if (!step)
        invalid("the step of a slice must not be zero");
    int64_t lowest = step < 0 ? -1 : 0;
    int64_t start = is_given(c, 1) ? slice_bound(b, c, 1, items.count, lowest)
                    : step < 0     ? items.count - 1
                                   : 0;
    int64_t end = is_given(c, 2) ? slice_bound(b, c, 2, items.count, lowest)
                  : step < 0     ? -1
                                 : items.count;
    Value part = sequence_value(b, TENON_KIND_LIST);
    for (int64_t i = start; step < 0 ? i > end : i < end; i += step)
        list_append(b, part.list, items.items[i]);
    return part;
}

static Value lower_pop(Builder *b, const Call *c) {
    int position = item_position(b, c);
    Values *items = list_edit(b, c->args[0].list);
    Value item = items->items[position];
    memmove(&items->items[position], &items->items[position + 1],
            (size_t)(--items->count - position) * sizeof item);
    return item;
}

static Value lower_insert(Builder *b, const Call *c) {
    int64_t index = int_argument(b, c, 1);
    Values *items = list_edit(b, c->args[0].list);
    int64_t position = index < 0 ? max_int(index + items->count, 0) : min_int(index, items->count);
    PUSH(b->arena, *items, c->args[2]);
    memmove(&items->items[position + 1], &items->items[position],
            (size_t)(items->count - 1 - position) * sizeof(Value));
    items->items[position] = c->args[2];
    return (Value){0};
}

static Value lower_reverse(Builder *b, const Call *c) {
    Values *items = list_edit(b, c->args[0].list);
    for (int low = 0, high = items->count - 1; low < high; low++, high--) {
        Value item = items->items[low];
        items->items[low] = items->items[high];
        items->items[high] = item;
    }
    return (Value){0};
}

static Value lower_clear(Builder *b, const Call *c) {
    list_edit(b, c->args[0].list)->count = 0;
    return (Value){0};
}

static Value lower_length(Builder *b, const Call *c) {
    return list_length(b, c->args[0].list);
}

// A row's operation says which truth settles the answer.
static Value lower_all_or_any(Builder *b, const Call *c) {
    bool settling = c->row->op == OP_OR;
    Values items = list_items(b, c->args[0].list);
    EACH (const Value, item, items) {
        if (!kind_is_number(item->kind))
            unsupported("the list must hold numbers");
        if (decide_truth(b, item->tensor) == settling)
            return bool_value(b, settling);
    }
    return bool_value(b, !settling);
}

// ---- Strings ----

static Value lower_string_length(Builder *b, const Call *c) {
    return int_value(b, (int64_t)strlen(c->args[0].string));
}

static Value lower_contains_string(Builder *b, const Call *c) {
    Values items = list_items(b, c->args[0].list);
    EACH (const Value, item, items)
        if (item->kind == TENON_KIND_STRING && !strcmp(item->string, c->args[1].string))
            return bool_value(b, true);
    return bool_value(b, false);
}

// A device is its name, such as "cuda:0".
static Value lower_device_type(Builder *b, const Call *c) {
    const char *name = c->args[0].string;
    return (Value){TENON_KIND_STRING, .string = arena_string(b->arena, name, strcspn(name, ":"))};
}

// ---- Comparisons of things that are not numbers ----

static Value compare(Builder *b, const Call *c, bool equal) {
    return bool_value(b, equal == (c->row->op == OP_EQ));
}

// Whether two inputs are one object is not guarded, so the trace cannot know it.
static Value lower_is(Builder *b, const Call *c) {
    if (!is_given(c, 0) || !is_given(c, 1))
        return compare(b, c, is_given(c, 0) == is_given(c, 1));
    if (c->args[0].kind != TENON_KIND_TENSOR || c->args[1].kind != TENON_KIND_TENSOR ||
        (c->x[0] != c->x[1] && c->x[0]->source != NONE && c->x[1]->source != NONE))
        unsupported("the trace does not know whether these are one object");
    return compare(b, c, c->x[0] == c->x[1]);
}

static Value lower_equal_strings(Builder *b, const Call *c) {
    return compare(b, c, !strcmp(c->args[0].string, c->args[1].string));
}

static Value lower_equal_ints(Builder *b, const Call *c) {
    Ints left = ints_argument(b, c, 0);
    Ints right = ints_argument(b, c, 1);
    return compare(b, c,
                   left.count == right.count &&
                       !memcmp(left.items, right.items, (size_t)left.count * sizeof(int64_t)));
}

// ---- Numbers ----

static Tensor *as_number(Builder *b, Tensor *x) {
    return x->is_number ? x : tensor_item(b, x);
}

static Tensor *lower_item(Builder *b, const Call *c) {
    return as_number(b, c->x[0]);
}

static Tensor *lower_int(Builder *b, const Call *c) {
    return checked_cast(b, as_number(b, c->x[0]), TENON_INT64);
}

static Tensor *lower_float(Builder *b, const Call *c) {
    return cast(b, as_number(b, c->x[0]), TENON_FLOAT64);
}

static Tensor *lower_bool(Builder *b, const Call *c) {
    return cast(b, as_number(b, c->x[0]), TENON_BOOL);
}

// `for i in range(start, stop, step)` is a loop over a length, and an index derived from its count.
static Tensor *lower_range_length(Builder *b, const Call *c) {
    int64_t step = int_argument(b, c, 2);
    if (!step)
        invalid("the step of a range must not be zero");
    Tensor *distance = binary(b, OP_SUB, c->x[1], c->x[0]);
    Tensor *padded =
        binary(b, OP_ADD, distance, int_constant(b, distance, step - (step > 0 ? 1 : -1)));
    return with_constant(b, OP_MAX, binary(b, OP_DIV, padded, c->x[2]), 0);
}

static Tensor *lower_derive_index(Builder *b, const Call *c) {
    return multiply_add(b, c->x[0], c->x[2], c->x[1]);
}

// ---- What a tensor's guard fixes ----

static Value one_or_all(Builder *b, const Call *c, const int64_t *numbers) {
    int rank = rank_of(c->x[0]);
    if (c->count > 1 && !rank)
        fail(TENON_ERROR_INDEX, "the tensor has no dimensions");
    if (c->count > 1)
        return size_value(b, numbers[dim_argument(b, c, 1, rank)]);
    Value list = sequence_value(b, TENON_KIND_LIST);
    for (int d = 0; d < rank; d++)
        list_append(b, list.list, size_value(b, numbers[d]));
    return list;
}

static Value lower_size(Builder *b, const Call *c) {
    return one_or_all(b, c, sizes_of(c->x[0]));
}

static Value lower_stride(Builder *b, const Call *c) {
    return one_or_all(b, c, layout_of(c->x[0])->strides);
}

static Value lower_rows(Builder *b, const Call *c) {
    if (!rank_of(c->x[0]))
        invalid("a tensor with no dimensions has no length");
    return size_value(b, sizes_of(c->x[0])[0]);
}

static Value lower_dim(Builder *b, const Call *c) {
    return int_value(b, rank_of(c->x[0]));
}

static Value lower_numel(Builder *b, const Call *c) {
    return size_value(b, count_of(c->x[0]));
}

static Value lower_dtype(Builder *b, const Call *c) {
    return int_value(b, c->x[0]->dtype);
}

static Value lower_device(Builder *b, const Call *c) {
    (void)b;
    (void)c;
    return (Value){TENON_KIND_STRING, .string = "cpu"};
}

static Value lower_is_floating_point(Builder *b, const Call *c) {
    return bool_value(b, dtype_is_float(c->x[0]->dtype));
}

// A nested tensor is opaque, so the host answers for it.
static Value lower_is_nested(Builder *b, const Call *c) {
    (void)c;
    return bool_value(b, false);
}

static Value lower_is_contiguous(Builder *b, const Call *c) {
    MemoryFormat format = format_argument(b, c, 1, FORMAT_CONTIGUOUS);
    return bool_value(b, layout_has_format(layout_of(c->x[0]), format));
}

// ---- TorchScript's own ----

// Its fusers guard their groups this way. Tenon has guards of its own, so the fused branch is
// right.
static Value lower_type_check(Builder *b, const Call *c) {
    Value outputs = lower_tuple(b, c);
    list_append(b, outputs.list, bool_value(b, true));
    return outputs;
}

static void print_formatted(Builder *b, const Call *c, int position, Text *text) {
    Value value = c->args[position];
    if (value.kind == TENON_KIND_STRING) {
        text_print(text, "%s", value.string);
    } else if (value.kind == TENON_KIND_INT) {
        text_print(text, "%" PRId64, int_argument(b, c, position));
    } else {
        Values items =
            value.kind == TENON_KIND_LIST ? list_items(b, value.list) : (Values){&value, 1, 1};
        EACH (const Value, item, items)
            if (item->kind != TENON_KIND_INT)
                unsupported("only strings, ints and lists of ints are formatted");
        Ints ints = ints_argument(b, c, position);
        text_print_ints(text, ints.items, ints.count);
    }
}

// Mostly for the messages of exceptions.
static Value lower_format(Builder *b, const Call *c) {
    Text text = {.arena = b->arena};
    const char *rest = c->args[0].string;
    for (int position = 1; strstr(rest, "{}"); position++) {
        if (position == c->count)
            invalid("there are too few values for the format");
        text_append(&text, rest, (size_t)(strstr(rest, "{}") - rest));
        print_formatted(b, c, position, &text);
        rest = strstr(rest, "{}") + 2;
    }
    text_print(&text, "%s", rest);
    return (Value){TENON_KIND_STRING, .string = text_string(&text)};
}

static Value lower_raise(Builder *b, const Call *c) {
    (void)b;
    invalid("%s%s%s", is_given(c, 1) ? c->args[1].string : "", is_given(c, 1) ? ": " : "",
            c->args[0].string);
}

// clang-format off
const Operator HOST_VALUE_OPERATORS[] = {
    {"prim::ListConstruct(...)", .lower_value = lower_list},
    {"prim::TupleConstruct(...)", .lower_value = lower_tuple},
    {"prim::ListUnpack|prim::TupleUnpack(list items)", PLAIN, MANY, .lower_value = lower_first},
    {"__getitem__|prim::TupleIndex(list items, int index)", .lower_value = lower_get_item},
    {"_set_item(list items, int index, Any item)", .lower_value = lower_set_item},
    {"append(list items, Any item)", .lower_value = lower_append},
    {"extend|add_(list items, list more)", .lower_value = lower_extend},
    {"add(list items, list more)", .lower_value = lower_join},
    {"list|copy(list items)", .lower_value = lower_join},
    {"slice(list items, int? start=None, int? end=None, int step=1)", .lower_value = lower_slice},
    {"pop|Delete(list items, int index=-1)", .lower_value = lower_pop},
    {"insert(list items, int index, Any item)", .lower_value = lower_insert},
    {"reverse(list items)", .lower_value = lower_reverse},
    {"clear(list items)", .lower_value = lower_clear},
    {"len(list items)", .lower_value = lower_length},
    {"all(list items)", .op = OP_AND, .lower_value = lower_all_or_any},
    {"any(list items)", .op = OP_OR, .lower_value = lower_all_or_any},
    {"len(str self)", .lower_value = lower_string_length},
    {"__contains__(list items, str item)", .lower_value = lower_contains_string},
    {"prim::type(str device)", .lower_value = lower_device_type},
    {"__is__(Any a, Any b)", .op = OP_EQ, .lower_value = lower_is},
    {"__isnot__(Any a, Any b)", .op = OP_NE, .lower_value = lower_is},
    {"eq(str a, str b)", .op = OP_EQ, .lower_value = lower_equal_strings},
    {"ne(str a, str b)", .op = OP_NE, .lower_value = lower_equal_strings},
    {"eq(int[] a, int[] b)", .op = OP_EQ, .lower_value = lower_equal_ints},
    {"ne(int[] a, int[] b)", .op = OP_NE, .lower_value = lower_equal_ints},
    {"item|_local_scalar_dense|ScalarImplicit(Operand self)", .lower = lower_item},
    {"Int|IntImplicit(Operand self)", .lower = lower_int},
    {"Float|FloatImplicit(Operand self)", .lower = lower_float},
    {"Bool|is_nonzero(Operand self)", .lower = lower_bool},
    {"__range_length(int start, int stop, int step)", .lower = lower_range_length},
    {"__derive_index(int index, int start, int step)", .lower = lower_derive_index},
    {"size|sym_size(Tensor self)", .lower_value = lower_size},
    {"size|sym_size(Tensor self, int dim)", .lower_value = lower_size},
    {"stride|sym_stride(Tensor self)", .lower_value = lower_stride},
    {"stride|sym_stride(Tensor self, int dim)", .lower_value = lower_stride},
    {"len(Tensor self)", .lower_value = lower_rows},
    {"dim(Tensor self)", .lower_value = lower_dim},
    {"numel|sym_numel(Tensor self)", .lower_value = lower_numel},
    {"prim::dtype(Tensor self)", .lower_value = lower_dtype},
    {"prim::device(Tensor self)", .lower_value = lower_device},
    {"prim::is_nested(Tensor self)", .lower_value = lower_is_nested},
    {"is_floating_point(Tensor self)", .lower_value = lower_is_floating_point},
    {"is_contiguous(Tensor self, int? memory_format=None)", .lower_value = lower_is_contiguous},
    {"prim::unchecked_cast|prim::profile|prim::Guard(Any value)", .lower_value = lower_first},
    {"prim::Uninitialized|prim::profile()", .lower_value = lower_none},
    {"prim::TypeCheck(...)", PLAIN, MANY, .lower_value = lower_type_check},
    {"format(str self, ...)", .lower_value = lower_format},
    {"prim::RaiseException(str message, str? exception=None)", .lower_value = lower_raise},
    {0},
};
// clang-format on
