// Finds an operator's row, and does what all rows share: defaults, promotion and writing in place.
#include "ops/table/operator.h"

#include "graph/names.h"
#include "ops/table/placement.h"

#include <stdio.h>
#include <string.h>

struct Overloads {
    ARRAY(Schema) schemas;
};

enum { LONGEST_NAME = 80 };

// "aten::add" for "aten::add_", and "aten::__and__" for "aten::__iand__". False for other names.
static bool name_of_pure_form(const char *name, char pure[LONGEST_NAME]) {
    static const char AUGMENTED[] = "aten::__i";
    int length = (int)strnlen(name, LONGEST_NAME);
    if (length < 2 || length == LONGEST_NAME || name[length - 1] != '_')
        return false;
    if (name[length - 2] != '_')
        return snprintf(pure, LONGEST_NAME, "%.*s", length - 1, name) > 0;
    return starts_with(name, AUGMENTED) &&
           snprintf(pure, LONGEST_NAME, "aten::__%s", name + strlen(AUGMENTED)) > 0;
}

// "aten::permute" for "aten::permute_copy". False for other names.
static bool name_of_view(const char *name, char view[LONGEST_NAME]) {
    static const char SUFFIX[] = "_copy";
    int length = (int)strnlen(name, LONGEST_NAME) - (int)strlen(SUFFIX);
    return length > 0 && !strcmp(name + length, SUFFIX) &&
           snprintf(view, LONGEST_NAME, "%.*s", length, name) > 0;
}

static bool has_form(const Operator *family, const Operator *row, Form form) {
    if (form == FORM_COPY)
        return family == VIEW_OPERATORS || family == SLICE_OPERATORS;
    return form == FORM_OWN || row->rule != PLAIN || row->flags & (IN_PLACE | VIEW_IN_PLACE);
}

// Counts the rows that have this form with this name, and with `found` collects them.
static int find_rows(Arena *arena, const char *name, Form form, Overloads *found) {
    char own[LONGEST_NAME];
    if (form != FORM_OWN && !(form == FORM_COPY ? name_of_view : name_of_pure_form)(name, own))
        return 0;
    name = form == FORM_OWN ? name : own;
    size_t length = strlen(name);
    int count = 0;
    for (const OperatorFamily *family = OPERATOR_FAMILIES; family->rows; family++) {
        for (const Operator *row = family->rows; row->schema; row++) {
            if (!has_form(family->rows, row, form) || !schema_has_name(row->schema, name, length))
                continue;
            count++;
            if (found) {
                Schema schema = schema_parse(arena, row);
                schema.form = form;
                PUSH(arena, found->schemas, schema);
            }
        }
    }
    return count;
}

static int find_all_forms(Arena *arena, const char *name, Overloads *found) {
    int count = 0;
    for (Form form = FORM_OWN; form <= FORM_COPY; form++)
        count += find_rows(arena, name, form, found);
    return count;
}

const Overloads *operator_find(Arena *arena, const char *name) {
    Overloads *found = NEW(arena, Overloads, 1);
    return find_all_forms(arena, name, found) ? found : NULL;
}

bool operator_exists(const char *name) {
    return find_all_forms(NULL, name, NULL);
}

// Kinds alone cannot tell `max(x, out=y)` from `max(x, y)`, so this goes by the overload's name.
static void refuse_out_form(const Node *node) {
    const Datum *overload = node_attribute(node, "overload");
    if (!overload || overload->kind != TENON_KIND_STRING)
        return;
    const char *separator = strrchr(overload->string->text, '_');
    if (!strcmp(separator ? separator + 1 : overload->string->text, "out"))
        unsupported("out= forms are not lowered");
}

// Leaves the arguments in the order of the schema's parameters.
static const Schema *choose(Builder *b, const Overloads *overloads, const Node *node,
                            Values *given) {
    const Datum *attribute = node_attribute(node, "keywords");
    const char *keywords = attribute ? tenon_value_string(attribute) : b->uses_keywords ? "" : NULL;
    Values arguments = *given;
    EACH (const Schema, schema, overloads->schemas) {
        *given = arguments;
        if (!schema_arrange(b, schema, keywords, given))
            continue;
        bool has_target = given->count && given->items[0].kind == TENON_KIND_TENSOR;
        if ((has_target || schema->form != FORM_IN_PLACE) && schema_accepts(b, schema, *given))
            return schema;
    }
    Text text = {.arena = b->arena};
    EACH (const Value, argument, arguments) {
        if (argument->kind == TENON_KIND_OPAQUE)
            unsupported("an argument has a dtype, layout or device that Tenon lacks");
        text_print(&text, "%s%s", argument > arguments.items ? ", " : "",
                   kind_name(argument->kind));
    }
    text_print(&text, ")%s%s; Tenon has", keywords && *keywords ? " ending in the keywords " : "",
               keywords ? keywords : "");
    EACH (const Schema, schema, overloads->schemas)
        text_print(&text, "%s %s", schema > overloads->schemas.items ? " and" : "",
                   strchr(schema->row->schema, '('));
    fail(TENON_ERROR_TYPE, "no overload takes (%s", text_string(&text));
}

static DType common_dtype(Builder *b, const Schema *schema, const Call *c) {
    Tensor *promoted[MAX_PARAMETERS] = {0};
    for (int i = 0; i < schema->parameters.count; i++)
        if (schema->parameters.items[i].role == ROLE_PROMOTED)
            promoted[i] = c->x[i];
    DType dtype = result_type(b, promoted, schema->parameters.count);
    if (c->row->rule == TO_FLOAT && !dtype_is_float(dtype))
        dtype = b->default_float;
    int refusal = dtype_is_float(dtype) ? NO_FLOAT : dtype == TENON_BOOL ? NO_BOOL : NO_INTEGER;
    if (c->row->flags & refusal)
        refuse_dtype(dtype);
    return dtype;
}

// Converts c->x, and returns the operands as eager sees them when it chooses strides.
static void convert_operands(Builder *b, const Schema *schema, Call *c, Tensor **seen) {
    DType wide = dtype_is_narrow_float(c->dtype) ? TENON_FLOAT32 : c->dtype;
    int flags = c->row->flags;
    for (int i = 0; i < schema->parameters.count; i++) {
        Role role = c->x[i] ? schema->parameters.items[i].role : ROLE_NONE;
        Tensor **place = &seen[flags & REVERSED && i < 2 ? 1 - i : i];
        if (role == ROLE_MASK) {
            *place = c->x[i];
        } else if (role == ROLE_CONVERTED) {
            c->x[i] = checked_cast(b, c->x[i], wide);
        } else if (role == ROLE_PROMOTED) {
            bool is_exact = flags & EXACT_SCALAR && i == 1 && count_of(c->x[i]) == 1 &&
                            dtype_is_narrow_float(c->dtype);
            *place = (flags & CHECKED ? checked_cast : cast)(b, c->x[i], c->dtype);
            c->x[i] = cast(b, is_exact ? c->x[i] : *place, wide);
            if (flags & BY_TENSORS && (*place)->is_number)
                *place = NULL;
        }
    }
}

static Tensor *lower_tensor(Builder *b, const Call *c) {
    if (c->row->lower)
        return c->row->lower(b, c);
    return op_arity(c->row->op) == 1 ? unary(b, c->row->op, c->x[0])
                                     : binary(b, c->row->op, c->x[0], c->x[1]);
}

// On numbers alone, the same rows are Python's arithmetic: in int64 and float64.
static Tensor *lower_pointwise(Builder *b, const Schema *schema, Call *c) {
    bool on_numbers = true;
    for (int i = 0; i < c->count; i++)
        on_numbers &= c->args[i].kind != TENON_KIND_TENSOR;
    c->dtype = common_dtype(b, schema, c);
    if (on_numbers)
        c->dtype = kind_dtype(dtype_kind(c->dtype));
    Tensor *seen[MAX_PARAMETERS] = {0};
    convert_operands(b, schema, c, seen);
    Layout layout = (c->row->flags & ROW_MAJOR ? broadcast_sizes : elementwise_layout)(
        b, seen, schema->parameters.count);
    Tensor *result = cast(b, lower_tensor(b, c), c->row->rule == TO_BOOL ? TENON_BOOL : c->dtype);
    return on_numbers ? result : copy_as(b, result, &layout);
}

// Every variable that holds the tensor sees the change. One from outside the trace is the host's
// object, which only the host can change.
static Tensor *become_view(Tensor *target, const Tensor *view) {
    if (target->source != NONE)
        unsupported("only the host can change an input's sizes, strides or history");
    target->view = view->view;
    return target;
}

static Tensor *write_in_place(Builder *b, const Call *c, Tensor *result) {
    Tensor *target = c->args[0].tensor;
    if (c->row->flags & VIEW_IN_PLACE)
        return become_view(target, result);
    if (c->row->flags & IN_PLACE && is_expanded(target))
        unsupported("eager lets only some operators write to an expanded tensor");
    check_in_place(b, target, result);
    for (int i = 1; i < c->count; i++)
        if (c->args[i].kind == TENON_KIND_TENSOR)
            check_no_partial_overlap(b, target, c->args[i].tensor);
    tensor_write(b, target, cast(b, result, target->dtype));
    return target;
}

static Call prepare_call(Builder *b, const Schema *schema, const Node *node, Values arguments) {
    for (int i = arguments.count; i < schema->parameters.count; i++)
        PUSH(b->arena, arguments, value_of_constant(b, &schema->parameters.items[i].default_value));
    Call call = {.row = schema->row,
                 .node = node,
                 .declared = TYPE_OTHER,
                 .count = arguments.count,
                 .args = arguments.items};
    for (int i = 0; i < schema->parameters.count; i++)
        if (call.args[i].kind == TENON_KIND_TENSOR || kind_is_number(call.args[i].kind))
            call.x[i] = call.args[i].tensor;
    return call;
}

// A view, or a new list of them.
static Value copy_of_views(Builder *b, Value views) {
    if (views.kind == TENON_KIND_TENSOR)
        return tensor_value(finish(b, views.tensor, views.tensor->dtype));
    EACH (Value, view, views.list->items)
        *view = copy_of_views(b, *view);
    return views;
}

static Value lower(Builder *b, const Schema *schema, Call *c) {
    if (c->row->flags & WITHOUT_HOST && b->has_host)
        unsupported("this operator is the host's, where there is one");
    Value result = c->row->lower_value     ? c->row->lower_value(b, c)
                   : c->row->rule == PLAIN ? tensor_value(lower_tensor(b, c))
                                           : tensor_value(lower_pointwise(b, schema, c));
    if (schema->form == FORM_IN_PLACE)
        return tensor_value(write_in_place(b, c, result.tensor));
    return schema->form == FORM_COPY ? copy_of_views(b, result) : result;
}

Value apply_named(Builder *b, const Call *c, const char *name, int count, const Value *arguments) {
    Node *node = NEW(b->arena, Node, 1);
    *node = (Node){.kind = name, .place = c->node->place};
    Values given = {0};
    for (int i = 0; i < count; i++)
        PUSH(b->arena, given, arguments[i]);
    const Schema *schema = choose(b, operator_find(b->arena, name), node, &given);
    Call call = prepare_call(b, schema, node, given);
    return lower(b, schema, &call);
}

Values operator_apply(Builder *b, const Overloads *overloads, const Node *node, TypeKind declared,
                      Values arguments) {
    refuse_out_form(node);
    Values arranged = arguments;
    const Schema *schema = choose(b, overloads, node, &arranged);
    Call call = prepare_call(b, schema, node, arranged);
    call.declared = declared;
    call.given = arguments;
    place_call(b, schema, &call);
    Value result = lower(b, schema, &call);
    Values results = {0};
    if (call.row->flags & MANY || (call.row->flags & MANY_OR_ONE && node->outputs.count > 1))
        results = list_items(b, result.list);
    else if (node->outputs.count)
        PUSH(b->arena, results, result);
    if (results.count != node->outputs.count)
        invalid("gives %d values, but the node has %d outputs", results.count, node->outputs.count);
    return results;
}
