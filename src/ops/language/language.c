// What TorchScript and torch.export have of their own: tests of type and identity, devices,
// autocast, exceptions, assertions and warnings.
#include "base/log.h"
#include "ops/builtin/builtin.h"
#include "ops/language/plain_values.h"
#include "ops/quantised/qtensor.h"

#include <stdlib.h>
#include <string.h>

Value lower_self(Builder *b, const Call *c) {
    (void)b;
    return argument(c, "self");
}

Value lower_none(Builder *b, const Call *c) {
    (void)b;
    (void)c;
    return (Value){0};
}

// ---- Identity and type ----

// The settings are the answer for one object, and the address of each operand that is a constant
// container.
static void run_is(const BuiltinCall *call) {
    uintptr_t addresses[2];
    for (int i = 0; i < 2; i++)
        addresses[i] = call->settings[1 + i] ? (uintptr_t)call->settings[1 + i]
                                             : (uintptr_t)call->operands[i]->object;
    void *handle = tenon_value_handle(call->operands[0]);
    bool same =
        addresses[0] == addresses[1] || (handle && handle == tenon_value_handle(call->operands[1]));
    tenon_value_set_bool(call->results[0], same == call->settings[0]);
}

// A constant that Tenon loaded itself is no object of the host's. The host would be given a copy,
// and so could not tell whether two are one.
static bool is_own_constant(const Builder *b, const Tensor *x) {
    const Datum *sample = b->samples.items[x->source];
    return datum_is_constant(sample) && !tenon_value_handle(sample);
}

// A builtin gets a copy of a constant container, which would be identical to nothing.
static int64_t address_of_constant(Value value) {
    return kind_has_items(value.kind) ? (int64_t)(uintptr_t)value.list->constant : 0;
}

static Value compare_at_run_time(Builder *b, const Call *c) {
    Builtin compare = {run_is,
                       {c->row->op == OP_EQ, address_of_constant(argument(c, "a")),
                        address_of_constant(argument(c, "b"))},
                       .ignores_elements = true};
    return use_builtin(b, c, compare, "the trace does not know whether these are one object");
}

// A container that the trace made is identical only to itself. Two that come from outside the trace
// may be one object in some calls and not in others.
static Value is_same_container(Builder *b, const Call *c) {
    const List *left = list_argument(c, "a");
    const List *right = list_argument(c, "b");
    bool may_be_same = left->source != NONE || left->constant;
    if (left != right && may_be_same && (right->source != NONE || right->constant))
        return compare_at_run_time(b, c);
    return answer_equality(b, c, left == right);
}

// Whether two inputs are one object is not guarded, so the trace cannot know it.
static Value lower_is(Builder *b, const Call *c) {
    Value left = argument(c, "a");
    Value right = argument(c, "b");
    bool are_of_one_kind = left.kind == right.kind;
    if (left.kind == TENON_KIND_NONE || right.kind == TENON_KIND_NONE)
        return answer_equality(b, c, are_of_one_kind);
    if (left.kind == TENON_KIND_BOOL || right.kind == TENON_KIND_BOOL)
        return answer_equality(b, c, are_of_one_kind && values_equal(b, left, right));
    if (are_of_one_kind && kind_has_items(left.kind))
        return is_same_container(b, c);
    if (!are_of_one_kind || left.kind != TENON_KIND_TENSOR)
        unsupported("only None, bools, tensors and containers are compared by identity");
    Tensor *x = operand(c, "a");
    Tensor *y = operand(c, "b");
    bool is_unknown = x != y && x->source != NONE && y->source != NONE;
    if (is_unknown && b->has_host && !is_own_constant(b, x) && !is_own_constant(b, y))
        unsupported("the trace does not know whether these are one object");
    if (is_unknown)
        return compare_at_run_time(b, c);
    return answer_equality(b, c, x == y);
}

// A type as Graph text spells it, which is not followed by a NUL.
typedef struct Spelling {
    const char *text;
    size_t length;
} Spelling;

static bool is_spelled(Spelling type, const char *text) {
    return type.length == strlen(text) && !memcmp(type.text, text, type.length);
}

static bool unwrap(Spelling type, const char *before, const char *after, Spelling *inside) {
    size_t outside = strlen(before) + strlen(after);
    if (type.length < outside || memcmp(type.text, before, strlen(before)) != 0 ||
        memcmp(type.text + type.length - strlen(after), after, strlen(after)) != 0)
        return false;
    *inside = (Spelling){type.text + strlen(before), type.length - outside};
    return true;
}

// Takes the first of some types that have commas between them.
static Spelling take_type(Spelling *types) {
    Spelling first = {types->text, 0};
    for (int depth = 0; first.length < types->length; first.length++) {
        char next = first.text[first.length];
        if (next == ',' && !depth)
            break;
        depth += (next == '(' || next == '[') - (next == ')' || next == ']');
    }
    size_t taken = first.length;
    while (taken < types->length && strchr(", ", types->text[taken]))
        taken++;
    *types = (Spelling){types->text + taken, types->length - taken};
    return first;
}

typedef struct Tester {
    Builder *b;
    bool met_empty; // a list or dict, which was taken to have items of any type
} Tester;

static bool has_type(Tester *t, Value value, Spelling type, int depth);

static bool has_any_type(Tester *t, Value value, Spelling types, int depth) {
    while (types.length)
        if (has_type(t, value, take_type(&types), depth + 1))
            return true;
    return false;
}

// The items take the types in turn: a list has one, a dict two, and a tuple one for each item.
static bool items_have_types(Tester *t, Value value, Spelling types, int depth) {
    Values items = list_items(t->b, value.list);
    Spelling left = types;
    t->met_empty |= !items.count && value.kind != TENON_KIND_TUPLE;
    EACH (const Value, item, items) {
        left = left.length || value.kind == TENON_KIND_TUPLE ? left : types;
        if (!left.length || !has_type(t, *item, take_type(&left), depth + 1))
            return false;
    }
    return value.kind != TENON_KIND_TUPLE || !left.length;
}

static bool has_type(Tester *t, Value value, Spelling type, int depth) {
    Spelling inside;
    spend_on_walk(t->b, depth);
    if (is_qtensor(t->b, value))
        value = tensor_value(any_qtensor_of(t->b, value).codes);
    if (value.kind == TENON_KIND_OPAQUE && (is_spelled(type, "list") || is_spelled(type, "tuple")))
        return false;
    if (value.kind == TENON_KIND_OPAQUE)
        unsupported("only the host knows the types of its own objects");
    if (value.kind == TENON_KIND_STRING && is_spelled(type, "Device"))
        unsupported("Tenon cannot tell a device from its name");
    if (unwrap(type, "", "?", &inside))
        return value.kind == TENON_KIND_NONE || has_type(t, value, inside, depth + 1);
    if (unwrap(type, "", "[]", &inside))
        return value.kind == TENON_KIND_LIST && items_have_types(t, value, inside, depth);
    if (unwrap(type, "(", ")", &inside))
        return value.kind == TENON_KIND_TUPLE && items_have_types(t, value, inside, depth);
    if (unwrap(type, "Dict(", ")", &inside))
        return value.kind == TENON_KIND_DICT && items_have_types(t, value, inside, depth);
    if (unwrap(type, "Union(", ")", &inside))
        return has_any_type(t, value, inside, depth);
    const char *name = value.kind == TENON_KIND_NONE ? "NoneType" : kind_name(value.kind);
    return is_spelled(type, name) || is_spelled(type, "Any") ||
           (is_spelled(type, "Scalar") && kind_is_number(value.kind) &&
            value.kind != TENON_KIND_BOOL);
}

typedef ARRAY(Spelling) Spellings;

// Adds the types, with the members of each optional and union in its place.
static void add_members(Builder *b, Spellings *members, Spelling types, int depth) {
    while (types.length) {
        Spelling type = take_type(&types);
        Spelling inside;
        spend_on_walk(b, depth);
        if (unwrap(type, "", "?", &inside) || unwrap(type, "Union(", ")", &inside))
            add_members(b, members, inside, depth + 1);
        else
            PUSH(b->arena, *members, type);
    }
}

// The types in an attribute such as `[Tensor, int[]]`. There are none if it is absent.
static Spelling listed_types(const Node *node, const char *name) {
    const char *text = node_string(node, name);
    Spelling types = {"", 0};
    if (text)
        unwrap((Spelling){text, strlen(text)}, "[", "]", &types);
    return types;
}

// An empty list fits both `int[]` and `Tensor[]`, since values carry no type. The node's attribute
// "declared" lists the types that the value may have. If all of those that it fits are among the
// tested `types`, or none is, that is the answer.
static bool has_declared_type(Builder *b, const Call *c, Spelling types) {
    Spellings tested = {0}, declared = {0};
    add_members(b, &tested, types, 0);
    add_members(b, &declared, listed_types(c->node, "declared"), 0);
    bool answers[2] = {false, false};
    EACH (const Spelling, type, declared) {
        const char *text = arena_string(b->arena, type->text, type->length);
        bool is_tested = false;
        EACH (const Spelling, other, tested)
            is_tested |= is_spelled(*other, text) ||
                         is_spelled(*other, kind_name(argument(c, "value").kind));
        answers[is_tested] |= has_type(&(Tester){b, false}, argument(c, "value"), *type, 0);
    }
    if (answers[false] == answers[true])
        unsupported("the answer depends on the type of an empty list or dict, which Tenon cannot "
                    "tell here; test its length first");
    return answers[true];
}

// `prim::isinstance[types=[Tensor, int[]]](%x)`
static Value lower_isinstance(Builder *b, const Call *c) {
    Spelling types = listed_types(c->node, "types");
    if (!types.length)
        unsupported("the node does not list its types");
    Tester tester = {b, false};
    bool fits = has_any_type(&tester, argument(c, "value"), types, 0);
    return bool_value(b, fits && (!tester.met_empty || has_declared_type(b, c, types)));
}

static Value lower_unwrap_optional(Builder *b, const Call *c) {
    if (!is_given(c, "self"))
        invalid("the value is None");
    return lower_self(b, c);
}

// TorchScript's fusers guard their groups this way. Tenon has guards of its own, so the fused
// branch is right.
static Value lower_type_check(Builder *b, const Call *c) {
    Value outputs = sequence_of(b, TENON_KIND_TUPLE, c->args.items, c->args.count);
    list_append(b, outputs.list, bool_value(b, true));
    return outputs;
}

// ---- Devices. One is PyTorch's name for it, such as "cuda:0" ----

static Value lower_device_type(Builder *b, const Call *c) {
    const char *name = string_argument(c, "device");
    return string_value(arena_string(b->arena, name, strcspn(name, ":")));
}

static Value lower_device_index(Builder *b, const Call *c) {
    const char *colon = strchr(string_argument(c, "device"), ':');
    return colon ? int_value(b, strtol(colon + 1, NULL, 10)) : (Value){0};
}

// ---- Autocast ----

// A file's reader casts every argument, since it cannot tell which are tensors. copy.c has the rows
// for tensors, and anything else passes unchanged.
static Value lower_autocast_other(Builder *b, const Call *c) {
    if (argument(c, "self").kind == TENON_KIND_OPAQUE)
        unsupported("only the host can cast its own tensors");
    return lower_self(b, c);
}

// ---- Exceptions, assertions and warnings ----

// A file's reader also raises where the code is more than Tenon can follow.
static Value lower_raise(Builder *b, const Call *c) {
    (void)b;
    const char *message = string_argument(c, "message");
    if (node_attribute(c->node, "unsupported"))
        unsupported("%s", message);
    if (is_given(c, "exception"))
        invalid("%s: %s", string_argument(c, "exception"), message);
    invalid("%s", message);
}

static Value lower_assert(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    if (count_of(x) != 1)
        invalid("the truth of a tensor with %lld elements is ambiguous", (long long)count_of(x));
    require_none(b, unary(b, OP_NOT, cast(b, x, TENON_BOOL)), TENON_ERROR_INVALID,
                 string_argument(c, "assert_msg"));
    return (Value){0};
}

// What `torch._check_tensor_all` and its like ask of a condition.
static Tensor *lower_is_true(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    if (x->dtype != TENON_BOOL)
        invalid("the condition must be of bools, but is %s", dtype_name(x->dtype));
    return APPLY(b, c, name_has(c, "all") ? "aten::all" : "aten::any", tensor_value(x));
}

// A size is not negative either.
static Value lower_constrain_range(Builder *b, const Call *c) {
    Tensor *number = checked_cast(b, operand(c, "size"), TENON_INT64);
    int64_t lowest = int_argument_or(b, c, "min", name_has(c, "for_size") ? 0 : INT64_MIN);
    int64_t highest = int_argument_or(b, c, "max", INT64_MAX);
    if (!decide_truth(b, is_between(b, number, int_constant(b, number, lowest),
                                    int_constant(b, number, highest))))
        invalid("%lld is outside the range from %lld to %lld that the program was exported for",
                (long long)decide_int(b, number), (long long)lowest, (long long)highest);
    return (Value){0};
}

// TorchScript gives each warning once. Here it is once for each plan, and costs a call nothing.
static Value lower_warn(Builder *b, const Call *c) {
    log_warning(string_argument(c, "message"));
    return lower_none(b, c);
}

// clang-format off
const Operator LANGUAGE_OPERATORS[] = {
    {"__is__(Any a, Any b)", .op = OP_EQ, .lower_value = lower_is},
    {"__isnot__(Any a, Any b)", .op = OP_NE, .lower_value = lower_is},
    {"prim::isinstance(Any value)", .lower_value = lower_isinstance},
    {"prim::unchecked_cast|prim::unchecked_unwrap_optional|prim::profile|prim::Guard(aliased Any self|value)", .lower_value = lower_self},
    {"_unwrap_optional(aliased Any self|optional)", .lower_value = lower_unwrap_optional},
    {"prim::Uninitialized|prim::profile()", .lower_value = lower_none},
    {"prim::TypeCheck(aliased ...)", PLAIN, MANY, .lower_value = lower_type_check},
    {"device(str self|a)", .lower_value = lower_self},
    {"prim::type(str device)", .lower_value = lower_device_type},
    {"prim::index(str device)", .lower_value = lower_device_index},
    {"_autocast_to_reduced_precision(aliased Any self, bool cuda_enabled, bool cpu_enabled, int cuda_dtype, int cpu_dtype)", .lower_value = lower_autocast_other},
    {"_autocast_to_full_precision(aliased Any self, bool cuda_enabled, bool cpu_enabled)", .lower_value = lower_autocast_other},
    {"prim::RaiseException(str message, str? exception=None)", .lower_value = lower_raise},
    {"_assert_async|_assert_scalar(Operand self, str assert_msg='the assertion failed')", .lower_value = lower_assert},
    {"_is_all_true|_is_any_true(Tensor self)", .lower = lower_is_true},
    {"sym_constrain_range|sym_constrain_range_for_size(Scalar size, int? min=None, int? max=None)", .lower_value = lower_constrain_range},
    {"warn(str message, int stacklevel=2)", .lower_value = lower_warn},
    {"prim::Print|_print|higher_order::print(...)", PLAIN, WITHOUT_HOST, .lower_value = lower_none},
    {"set_grad_enabled(bool val)", PLAIN, WITHOUT_HOST, .lower_value = lower_none},
    {0},
};
// clang-format on
