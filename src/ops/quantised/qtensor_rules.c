// What plain operators do with quantised tensors (qtensor_tuples.h). Each rule turns the qtensor
// into a plain tensor, applies the operator's ordinary row, and makes a qtensor of the result. An
// operator that no rule lists is refused, so none mistakes the codes for values, or the tuple for a
// list.
#include "graph/names.h"
#include "ops/quantised/qtensor.h"
#include "ops/table/operator.h"

#include <string.h>

// These move or choose codes, or only ask about sizes.
static const char ON_CODES[] =
    " alias as_strided channel_shuffle chunk clone contiguous cpu detach device dim expand "
    "expand_as flatten flip index_select is_contiguous is_cpu is_cuda is_floating_point is_nested "
    "layout len max_pool2d max_pool3d movedim narrow numel permute pixel_shuffle "
    "pixel_unshuffle repeat reshape reshape_as select shape size slice split split_with_sizes "
    "squeeze squeeze_ stride t transpose unbind unflatten unfold unsqueeze unsqueeze_ view "
    "view_as ";

// Averages. They work on whole numbers, so that a half is exactly one.
static const char ON_STEPS[] =
    " _adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d "
    "adaptive_avg_pool3d avg_pool1d avg_pool2d avg_pool3d mean upsample_bilinear2d ";

// These work on values. The result has the coding of the first operand, but see result_coding.
static const char ON_VALUES[] =
    " _upsample_nearest_exact2d _upsample_nearest_exact3d cat clamp concat concatenate"
    " constant_pad_nd dropout dropout_ feature_dropout feature_dropout_ gelu gelu_ hardsigmoid"
    " hardtanh hardtanh_ leaky_relu leaky_relu_ max_pool1d pad reflection_pad1d reflection_pad2d"
    " relu relu6 relu6_ relu_ sigmoid stack tanh threshold upsample_nearest2d upsample_nearest3d ";

// These take any value as it is.
static const char ON_ANY_VALUE[] =
    " DictConstruct ListConstruct TupleConstruct __is__ __isnot__ _autocast_to_full_precision "
    "_autocast_to_reduced_precision _unwrap_optional isinstance unchecked_cast ";

// These do so too, if the first operand is a container. Some are also operators on tensors.
static const char ON_CONTAINERS[] =
    " Delete ListUnpack TupleIndex TupleSlice TupleUnpack __getitem__ _set_item add add_ append "
    "clear copy dict extend get insert items keys len list pop popitem reverse select setdefault "
    "slice update values ";

// Their own rows take qtensors, like those of every operator with "quantize" in its name.
static const char OWN_ROWS[] = " dtype int_repr q_scale q_zero_point ";

typedef struct Application {
    const Overloads *overloads;
    const Node *node;
    const char *name; // without its namespace
    TypeKind declared;
    Values arguments; // a copy, which a rule changes
} Application;

static Values apply(Builder *b, const Application *a) {
    return operator_apply(b, a->overloads, a->node, a->declared, a->arguments);
}

// ---- On codes ----

// `codes` is a tensor or a new list of them, or else the answer to a question.
static Value with_coding(Builder *b, Value codes, Coding coding) {
    if (codes.kind == TENON_KIND_TENSOR)
        return qtensor_value(b, (QTensor){codes.tensor, coding});
    if (kind_is_sequence(codes.kind))
        EACH (Value, item, codes.list->items)
            *item = with_coding(b, *item, coding);
    return codes;
}

// `view_as` and its like read only the sizes of their second operand.
static Values apply_to_codes(Builder *b, Application *a) {
    Value *given = a->arguments.items;
    Value self = given[0];
    if (strstr(a->name, "_as") && a->arguments.count == 2 && is_qtensor(b, given[1]))
        given[1] = tensor_value(any_qtensor_of(b, given[1]).codes);
    if (!is_qtensor(b, self))
        return apply(b, a);
    QTensor q = qtensor_of(b, self);
    given[0] = tensor_value(q.codes);
    // Unless it is given a format, a clone is row-major.
    if (!strcmp(a->name, "clone") && given[a->arguments.count - 1].kind != TENON_KIND_INT)
        given[0] = tensor_value(finish(b, q.codes, q.codes->dtype));
    Values results = apply(b, a);
    EACH (Value, result, results)
        *result = with_coding(b, *result, q.coding);
    return results;
}

// ---- On steps or values ----

// Functions with a fixed range spread that over the codes.
static Coding result_coding(Builder *b, const char *name, Coding given) {
    int64_t lowest = (int64_t)dtype_lowest(given.dtype);
    if (strstr(name, "sigmoid"))
        return fixed_coding(b, given.dtype, 1.0 / 256, lowest);
    return strcmp(name, "tanh") ? given : fixed_coding(b, given.dtype, 1.0 / 128, lowest + 128);
}

// A reflection is row-major, whatever its operand is.
static Value with_format(Builder *b, const Application *a, QTensor result) {
    bool reflects = starts_with(a->name, "reflection");
    EACH (const Value, given, a->arguments)
        reflects |= given->kind == TENON_KIND_STRING && !strcmp(given->string, "reflect");
    Tensor *codes = result.codes;
    result.codes = reflects ? finish(b, codes, codes->dtype) : in_format_of(b, codes, codes);
    return qtensor_value(b, result);
}

static Value list_of_values(Builder *b, Values qtensors) {
    Value list = sequence_value(b, TENON_KIND_LIST);
    EACH (const Value, item, qtensors)
        list_append(b, list.list, tensor_value(values_of(b, qtensor_of(b, *item))));
    return list;
}

// Eager interpolates the codes themselves, whose coarser rounding decides where there are halves.
static Tensor *as_floats(Builder *b, const char *name, QTensor q) {
    if (strstr(name, "bilinear"))
        return cast(b, q.codes, TENON_FLOAT32);
    return is_listed(ON_STEPS, name) ? steps_of(b, q) : fused_values(b, q);
}

// An average is often a half. Eager's kernels for channels-last images round it as steps, and the
// others as a code.
static QTensor from_floats(Builder *b, const char *name, Tensor *y, QTensor q) {
    if (strstr(name, "bilinear"))
        return from_steps(b, binary(b, OP_SUB, y, zero_of(b, q.coding)), q.coding);
    if (!is_listed(ON_STEPS, name))
        return from_values(b, y, result_coding(b, name, q.coding));
    if (has_channels_last(b, q.codes))
        return from_steps(b, y, q.coding);
    return from_codes(b, binary(b, OP_ADD, y, zero_of(b, q.coding)), q.coding);
}

// The first operand of `cat` and `stack` is a list.
static Values apply_to_floats(Builder *b, Application *a) {
    Value self = a->arguments.items[0];
    bool is_list = self.kind == TENON_KIND_LIST && list_items(b, self.list).count;
    QTensor q = qtensor_of(b, is_list ? self.list->items.items[0] : self);
    Value plain =
        is_list ? list_of_values(b, self.list->items) : tensor_value(as_floats(b, a->name, q));
    a->arguments.items[0] = plain;
    Values results = apply(b, a);
    if (results.count != 1 || results.items[0].kind != TENON_KIND_TENSOR)
        unsupported("Tenon does not have this form for quantised tensors");
    Tensor *y = cast(b, results.items[0].tensor, TENON_FLOAT32);
    Value result = with_format(b, a, from_floats(b, a->name, y, q));
    if (a->name[strlen(a->name) - 1] == '_')
        tensor_write(b, q.codes, qtensor_of(b, result).codes);
    // An operator gives its operand back if it works in place, or has nothing to do.
    results.items[0] = !is_list && y == plain.tensor ? self : result;
    return results;
}

// ---- Choosing a rule ----

static bool needs_no_rule(Builder *b, const Application *a) {
    if (!a->arguments.count || strstr(a->node->kind, "quantize") || is_listed(OWN_ROWS, a->name) ||
        is_listed(ON_ANY_VALUE, a->name))
        return true;
    Value first = a->arguments.items[0];
    bool is_container = kind_has_items(first.kind) && !is_qtensor(b, first);
    return (is_container && is_listed(ON_CONTAINERS, a->name)) ||
           !any_holds_qtensor(b, a->arguments);
}

Values apply_with_qtensors(Builder *b, const Overloads *overloads, const Node *node,
                           TypeKind declared, Values arguments) {
    const char *colon = strrchr(node->kind, ':');
    Application a = {overloads, node, colon ? colon + 1 : node->kind, declared, arguments};
    if (needs_no_rule(b, &a))
        return apply(b, &a);
    a.arguments.items =
        arena_copy(b->arena, arguments.items, (size_t)arguments.count * sizeof(Value));
    if (is_listed(ON_CODES, a.name))
        return apply_to_codes(b, &a);
    if (is_listed(ON_STEPS, a.name) || is_listed(ON_VALUES, a.name))
        return apply_to_floats(b, &a);
    unsupported("Tenon does not have this operator for quantised tensors");
}
