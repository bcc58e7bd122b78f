// What the loader adds around a model's own nodes, and the operators on sequences and optionals.
// A sequence is a list that is never changed, and an optional is its value or None.
#include "ops/onnx/onnx.h"

#include "ops/tensor/selection.h"

#include <inttypes.h>

// ---- The model's inputs and outputs ----

static const char *declared_sizes(Builder *b, Ints sizes) {
    Text text = {.arena = b->arena};
    for (int d = 0; d < sizes.count; d++) {
        text_print(&text, "%s", d ? ", " : "");
        text_print(&text, sizes.items[d] < 0 ? "any" : "%" PRId64, sizes.items[d]);
    }
    return text_string(&text);
}

// As in ONNX Runtime, sizes that share a name are not compared, nor are those within a sequence.
static Value lower_input(Builder *b, const Call *c) {
    Value given = argument(c, "value");
    Values tensors = kind_is_sequence(given.kind)
                         ? list_items(b, given.list)
                         : (Values){&given, given.kind != TENON_KIND_NONE, 1};
    DType dtype = type_argument(b, c, "type", TENON_FLOAT32);
    EACH (const Value, item, tensors)
        if (item->kind != TENON_KIND_TENSOR || item->tensor->dtype != dtype)
            invalid("expected %s, but got %s", dtype_name(dtype),
                    item->kind == TENON_KIND_TENSOR ? dtype_name(item->tensor->dtype)
                                                    : kind_name(item->kind));
    if (given.kind != TENON_KIND_TENSOR || !is_given(c, "sizes"))
        return (Value){0};
    Ints sizes = ints_argument(b, c, "sizes");
    bool fits = sizes.count == rank_of(given.tensor);
    for (int d = 0; d < (fits ? sizes.count : 0); d++)
        fits = sizes.items[d] < 0 || sizes.items[d] == sizes_of(given.tensor)[d];
    if (!fits)
        invalid("expected the sizes [%s], but got %s", declared_sizes(b, sizes),
                shape_text(b, given.tensor));
    return (Value){0};
}

// Each output is row-major, and shares no memory with an input, a weight or another output.
static Value own_copy(Builder *b, Value value) {
    if (value.kind == TENON_KIND_TENSOR)
        return tensor_value(finish(b, value.tensor, value.tensor->dtype));
    if (!kind_is_sequence(value.kind))
        return value;
    Value copy = sequence_value(b, TENON_KIND_LIST);
    Values items = list_items(b, value.list);
    EACH (const Value, item, items) {
        spend_on_walk(b, 0);
        if (item->kind != TENON_KIND_TENSOR)
            invalid("a sequence holds something other than tensors");
        list_append(b, copy.list, own_copy(b, *item));
    }
    return copy;
}

static Value lower_output(Builder *b, const Call *c) {
    return own_copy(b, argument(c, "value"));
}

// The indices are places in row-major order, or rows of coordinates.
static Tensor *lower_dense(Builder *b, const Call *c) {
    Tensor *values = operand(c, "values");
    Tensor *places = operand(c, "indices");
    Layout layout = sizes_argument(b, c, "sizes");
    if (rank_of(places) == 2 && sizes_of(places)[1] == layout.rank && places->dtype == TENON_INT64)
        places = reduce(b, OP_ADD,
                        binary(b, OP_MUL, places, vector_of_sizes(b, layout.strides, layout.rank)),
                        DIM_BIT(1), DROP_DIMS);
    if (rank_of(values) != 1 || !same_sizes(values, places))
        invalid("a sparse tensor must have an index for each of its values");
    places = checked_index(b, places, layout_count(&layout), REFUSE_NEGATIVE, TENON_ERROR_INDEX);
    Tensor *dense = zeros(b, values, (Layout){1, {layout_count(&layout)}, {1}});
    write_selection(b, select_slices(b, dense, 0, places), values, OP_COPY);
    return reshape(b, dense, layout);
}

// ---- Branches and loops ----

// It stays a run-time scalar, so one plan serves every count of a loop.
static Tensor *lower_number(Builder *b, const Call *c) {
    Values numbers = numbers_argument(b, c, "value");
    if (numbers.count != 1)
        invalid("a condition or a count must have one element, but has %d", numbers.count);
    return cast(b, numbers.items[0].tensor, name_has(c, "truth") ? TENON_BOOL : TENON_INT64);
}

// Of a sequence, or of the first dimension that some tensors share.
static Value lower_length(Builder *b, const Call *c) {
    Values all = further_arguments(c);
    if (all.count && kind_is_sequence(all.items[0].kind))
        return list_length(b, all.items[0].list);
    EACH (const Value, x, all)
        if (x->kind != TENON_KIND_TENSOR || !rank_of(x->tensor) ||
            sizes_of(x->tensor)[0] != sizes_of(all.items[0].tensor)[0])
            invalid("the inputs to loop over must have one length");
    return size_value(b, all.count ? sizes_of(all.items[0].tensor)[0] : 0);
}

static Value lower_item(Builder *b, const Call *c) {
    Value whole = argument(c, "whole");
    return kind_is_sequence(whole.kind) ? list_item(b, whole.list, operand(c, "place")) : whole;
}

// With no items, the declared type and sizes say what they would have been.
static Tensor *lower_stack(Builder *b, const Call *c) {
    List *items = list_argument(c, "items");
    if (list_is_long(b, items) || list_items(b, items).count)
        return APPLY(b, c, "aten::stack", argument(c, "items"), argument(c, "axis"));
    Ints sizes = ints_argument(b, c, "sizes");
    for (int d = 0; d < sizes.count; d++)
        sizes.items[d] = max_int(sizes.items[d], 0);
    Tensor *zero = cast(b, int_value(b, 0).tensor, type_argument(b, c, "type", TENON_FLOAT32));
    Tensor *one = zeros(b, zero, checked_layout(sizes.count, sizes.items));
    return finish(b, insert_dim(b, one, dim_argument(b, c, "axis", sizes.count + 1), 0),
                  zero->dtype);
}

// ---- Sequences and optionals ----

static Value lower_identity(Builder *b, const Call *c) {
    (void)b;
    Value value = argument(c, "input");
    if (value.kind == TENON_KIND_NONE && is_operator(c, "OptionalGetElement"))
        invalid("the optional has no element");
    return value;
}

static Tensor *lower_has_element(Builder *b, const Call *c) {
    return copy_as(b, bool_value(b, is_given(c, "input")).tensor, (Layout){0});
}

static Value lower_empty(Builder *b, const Call *c) {
    (void)c;
    return sequence_value(b, TENON_KIND_LIST);
}

static Tensor *lower_sequence_length(Builder *b, const Call *c) {
    return copy_as(b, list_length(b, list_argument(c, "sequence")).tensor, (Layout){0});
}

static Value lower_at(Builder *b, const Call *c) {
    Values place = numbers_argument(b, c, "position");
    if (place.count != 1)
        invalid("the position must have one element");
    return list_item(b, list_argument(c, "sequence"), cast(b, place.items[0].tensor, TENON_INT64));
}

// By default both work at the end.
static Value lower_edit(Builder *b, const Call *c) {
    Values items = items_argument(b, c, "sequence");
    Value edited = sequence_of(b, TENON_KIND_LIST, items.items, items.count);
    int last = items.count - !is_given(c, "tensor?");
    int64_t place = int_argument_or(b, c, "position", last);
    place += place < 0 ? items.count : 0;
    if (place < 0 || place > last)
        fail(TENON_ERROR_INDEX, "the position is out of range for %d items", items.count);
    if (is_given(c, "tensor?"))
        list_insert(b, edited.list, (int)place, argument(c, "tensor?"));
    else
        list_remove(b, edited.list, (int)place);
    return edited;
}

static Tensor *lower_join(Builder *b, const Call *c) {
    return APPLY(b, c, int_argument(b, c, "new_axis") ? "aten::stack" : "aten::cat",
                 argument(c, "sequence"), argument(c, "axis"));
}

// One size cuts equal pieces. Only with no sizes at all can the dimension go.
static Value lower_split(Builder *b, const Call *c) {
    Value x = argument(c, "input");
    Value axis = argument(c, "axis");
    if (!is_given(c, "split") && !int_argument(b, c, "keepdims"))
        return apply_named(b, c, "aten::unbind", 2, (Value[]){x, axis});
    Ints sizes = ints_argument(b, c, "split");
    bool is_list = is_given(c, "split") && rank_of(operand(c, "split"));
    if (!is_list && rank_of(x.tensor) && !sizes_of(x.tensor)[axis_of(b, c, "axis", x.tensor)])
        return sequence_value(b, TENON_KIND_LIST);
    Value cuts = is_list ? ints_value(b, sizes.items, sizes.count)
                         : int_value(b, sizes.count ? sizes.items[0] : 1);
    return apply_named(b, c, "aten::split", 3, (Value[]){x, cuts, axis});
}

// clang-format off
const Operator ONNX_STRUCTURE_OPERATORS[] = {
    {"onnx::_input(Any value, int type, int[]? sizes)", .lower_value = lower_input},
    {"onnx::_output(Any value)", .lower_value = lower_output},
    {"onnx::_dense(Tensor values, Tensor indices, int[] sizes)", .lower = lower_dense},
    {"onnx::_truth|onnx::_count(Tensor value)", .lower = lower_number},
    {"onnx::_length(...)", .lower_value = lower_length},
    {"onnx::_item(aliased items_aliased Any whole, int place)", .lower_value = lower_item},
    {"onnx::_stack(list items, int axis, int type, int[]? sizes)", .lower = lower_stack},
    {"onnx::Identity|onnx::OptionalGetElement|onnx::SequenceConstruct(aliased Any input)", .lower_value = lower_identity},
    {"onnx::Optional(aliased Any input=None, *, Any type=None)", .lower_value = lower_identity},
    {"onnx::OptionalHasElement(Any input=None)", .lower = lower_has_element},
    {"onnx::SequenceEmpty(*, int? dtype=None)", .lower_value = lower_empty},
    {"onnx::SequenceLength(list sequence)", .lower = lower_sequence_length},
    {"onnx::SequenceAt(items_aliased list sequence, Tensor position)", .lower_value = lower_at},
    {"onnx::SequenceInsert(items_collected list sequence, collected Tensor tensor, Tensor? position=None)", .lower_value = lower_edit},
    {"onnx::SequenceErase(items_collected list sequence, Tensor? position=None)", .lower_value = lower_edit},
    {"onnx::ConcatFromSequence(list sequence, *, int axis, int new_axis=0)", .lower = lower_join},
    {"onnx::SplitToSequence(collected Tensor input, Tensor? split=None, *, int axis=0, int keepdims=1)", .lower_value = lower_split},
    {0},
};
// clang-format on
