// Finds an operator's row, and does what all rows share: defaults, promotion and writing in place.
#include "ops/table/operator.h"

#include "ops/table/placement.h"

const Overloads *operator_find(Arena *arena, const char *name) {
    Overloads *found = NEW(arena, Overloads, 1);
    return find_rows(arena, OPERATOR_FAMILIES, name, found) ? found : NULL;
}

bool operator_exists(const char *name) {
    return find_rows(NULL, OPERATOR_FAMILIES, name, NULL);
}

static _Noreturn void refuse_arguments(Builder *b, const Overloads *overloads, Values arguments,
                                       const char *keywords) {
    Text text = {.arena = b->arena};
    for (int i = 0; i < arguments.count; i++) {
        if (arguments.items[i].kind == TENON_KIND_OPAQUE)
            unsupported("an argument has a dtype, layout or device that Tenon lacks");
        text_print(&text, "%s%s", i ? ", " : "", kind_name(arguments.items[i].kind));
    }
    text_print(&text, ")");
    if (keywords && *keywords)
        text_print(&text, " ending in the keywords %s", keywords);
    EACH (const Schema, schema, overloads->schemas) {
        text_print(&text, schema == overloads->schemas.items ? "; Tenon has (" : " and (");
        for (int i = 0; i < schema->texts.count; i++)
            text_print(&text, "%s%s", i ? ", " : "", schema->texts.items[i]);
        text_print(&text, ")");
    }
    fail(TENON_ERROR_TYPE, "no overload takes (%s", text_string(&text));
}

// Leaves the arguments in the order of the schema's parameters.
static const Schema *choose(Builder *b, const Overloads *overloads, const Node *node,
                            Values *given) {
    const char *text = node_string(node, "keywords");
    Words keywords = split_words(b->arena, text, " ");
    Values arguments = *given;
    EACH (const Schema, schema, overloads->schemas) {
        *given = arguments;
        if (schema_arrange(b, schema, text || b->uses_keywords ? &keywords : NULL, given) &&
            schema_accepts(b, schema, *given))
            return schema;
    }
    refuse_arguments(b, overloads, arguments, text);
}

static DType common_dtype(Builder *b, const Call *c) {
    Tensor *promoted[MAX_PARAMETERS] = {0};
    for (int i = 0; i < c->schema->parameters.count; i++)
        if (c->schema->parameters.items[i].role == ROLE_PROMOTED)
            promoted[i] = c->operands[i];
    DType dtype = result_type(b, promoted, c->schema->parameters.count);
    if (c->row->rule == TO_FLOAT && !dtype_is_float(dtype))
        dtype = b->default_float;
    int refusal = dtype_is_float(dtype) ? NO_FLOAT : NO_INTEGER;
    if (c->row->flags & (dtype == TENON_BOOL ? NO_BOOL : refusal))
        refuse_dtype(dtype);
    return dtype;
}

// Converts the operands for the lowering. Eager chooses a result's strides from the operands in the
// common dtype, before any widening, so `seen` gets those.
static void convert_operands(Builder *b, Call *c, Tensor **seen) {
    DType wide = dtype_is_narrow_float(c->dtype) ? TENON_FLOAT32 : c->dtype;
    int flags = c->row->flags;
    for (int i = 0; i < c->schema->parameters.count; i++) {
        Tensor *x = c->operands[i];
        Role role = x ? c->schema->parameters.items[i].role : ROLE_NONE;
        Tensor **place = &seen[flags & REVERSED && i < 2 ? 1 - i : i];
        if (role == ROLE_MASK) {
            *place = x;
        } else if (role == ROLE_CONVERTED) {
            c->operands[i] = checked_cast(b, x, wide);
        } else if (role == ROLE_PROMOTED) {
            bool is_exact = flags & EXACT_SCALAR && i == 1 && count_of(x) == 1 &&
                            dtype_is_narrow_float(c->dtype);
            *place = (flags & CHECKED ? checked_cast : cast)(b, x, c->dtype);
            c->operands[i] = cast(b, is_exact ? x : *place, wide);
            if (flags & BY_TENSORS && (*place)->is_number)
                *place = NULL;
        }
    }
}

static Tensor *lower_tensor(Builder *b, const Call *c) {
    const Operator *row = c->row;
    Tensor *const *x = c->operands;
    if (row->lower)
        return row->lower(b, c);
    if (row->unary)
        return row->unary(b, x[0]);
    if (row->binary)
        return row->binary(b, x[0], x[1]);
    if (row->ternary)
        return row->ternary(b, x[0], x[1], x[2]);
    return op_arity(row->op) == 1 ? unary(b, row->op, x[0]) : binary(b, row->op, x[0], x[1]);
}

// When no operand is a tensor, the same rows serve for arithmetic on numbers, in int64 and float64.
static Tensor *lower_pointwise(Builder *b, Call *c) {
    bool on_numbers = true;
    EACH (const Value, given, c->args)
        on_numbers &= given->kind != TENON_KIND_TENSOR;
    c->dtype = common_dtype(b, c);
    if (on_numbers)
        c->dtype = kind_dtype(dtype_kind(c->dtype));
    Tensor *seen[MAX_PARAMETERS] = {0};
    convert_operands(b, c, seen);
    Layout layout = (c->row->flags & ROW_MAJOR ? broadcast_sizes : elementwise_layout)(
        b, seen, c->schema->parameters.count);
    Tensor *result = cast(b, lower_tensor(b, c), c->row->rule == TO_BOOL ? TENON_BOOL : c->dtype);
    return on_numbers ? result : copy_as(b, result, &layout);
}

// `x.unsqueeze_(0)` changes the Tensor itself, so every variable that holds it sees the new sizes.
// A tensor from outside the trace is the caller's object, which only the host can change.
static Tensor *become_view(Tensor *target, const Tensor *view) {
    if (target->source != NONE)
        unsupported("only the host can change an input's sizes, strides or history");
    target->view = view->view;
    return target;
}

static Tensor *write_in_place(Builder *b, const Call *c, Tensor *result) {
    Tensor *target = c->args.items[0].tensor;
    if (c->row->flags & VIEW_IN_PLACE)
        return become_view(target, result);
    if (c->row->flags & IN_PLACE && is_expanded(target))
        unsupported("eager lets only some operators write to an expanded tensor");
    check_in_place(b, target, result);
    for (int i = 1; i < c->args.count; i++)
        if (c->args.items[i].kind == TENON_KIND_TENSOR)
            check_no_partial_overlap(b, target, c->args.items[i].tensor);
    tensor_write(b, target, cast(b, result, target->dtype));
    return target;
}

static Call prepare_call(Builder *b, const Schema *schema, const Node *node, Values arguments) {
    for (int i = arguments.count; i < schema->parameters.count; i++)
        PUSH(b->arena, arguments, value_of_constant(b, &schema->parameters.items[i].default_value));
    Call call = {.row = schema->row,
                 .schema = schema,
                 .node = node,
                 .declared = TYPE_OTHER,
                 .args = arguments,
                 .is_in_place = schema->form == FORM_IN_PLACE};
    for (int i = 0; i < schema->parameters.count; i++) {
        Value given = arguments.items[i];
        if (given.kind == TENON_KIND_TENSOR || kind_is_number(given.kind))
            call.operands[i] = given.tensor;
    }
    return call;
}

// For a `_copy` form. `views` is one view, or a list of them that nothing else holds.
static Value copy_of_views(Builder *b, Value views) {
    if (views.kind == TENON_KIND_TENSOR)
        return tensor_value(finish(b, views.tensor, views.tensor->dtype));
    EACH (Value, view, views.list->items)
        *view = copy_of_views(b, *view);
    return views;
}

static Value lower(Builder *b, Call *c) {
    if (c->row->flags & WITHOUT_HOST && b->has_host)
        unsupported("this operator is the host's, where there is one");
    Value result;
    if (c->row->lower_value)
        result = c->row->lower_value(b, c);
    else
        result = tensor_value(c->row->rule == PLAIN ? lower_tensor(b, c) : lower_pointwise(b, c));
    if (c->is_in_place && !(c->row->flags & OWN_IN_PLACE))
        return tensor_value(write_in_place(b, c, result.tensor));
    return c->schema->form == FORM_COPY ? copy_of_views(b, result) : result;
}

// ---- Holding a lowering to its row's marks ----

// The value alone, or as much of a container as the trace has read.
static Values contents(Value *value) {
    return kind_has_items(value->kind) ? value->list->items : (Values){value, 1, 1};
}

static bool holds(Value value, const Storage *storage) {
    Values items = contents(&value);
    EACH (const Value, item, items)
        if (item->kind == TENON_KIND_TENSOR && item->tensor->storage == storage)
            return true;
    return false;
}

static unsigned marks_of(const Schema *schema, int position) {
    return position < schema->parameters.count ? schema->parameters.items[position].effects
                                               : schema->rest.effects;
}

// One tensor may be several arguments, and a mark on any of them will do.
static bool is_marked(const Call *c, const Storage *storage, unsigned marks) {
    for (int i = 0; i < c->args.count; i++)
        if (marks_of(c->schema, i) & marks && holds(c->args.items[i], storage))
            return true;
    return false;
}

// Weights are folded and nodes are moved on the word of the marks. A lowering that shares or writes
// more than they say gives up instead, which every test of its operator then notices.
static void check_marks(const Builder *b, const Call *c, Value result, int earlier_writes) {
    for (int i = 0; i < c->args.count; i++) {

        bool may_be_shared = marks_of(c->schema, i) & (EFFECTS_THAT_SHARE | EFFECT_EDITED |
                                                       EFFECT_INSERTED | EFFECT_ITEMS_INSERTED);
        if (may_be_shared && b->writes.count == earlier_writes)
            continue;
        Values items = contents(&c->args.items[i]);
        EACH (const Value, item, items) {
            if (item->kind != TENON_KIND_TENSOR)
                continue;
            const Storage *storage = item->tensor->storage;
            if (!may_be_shared && holds(result, storage) &&
                !is_marked(c, storage, EFFECTS_THAT_SHARE))
                unsupported("its result shares argument %d, which its row does not mark", i);
            for (int w = earlier_writes; w < b->writes.count; w++)
                if (b->writes.items[w].storage == storage &&
                    !is_marked(c, storage, EFFECTS_THAT_WRITE))
                    unsupported("it writes argument %d, which its row does not mark", i);
        }
    }
}

// ---- Applying ----

Value apply_named(Builder *b, const Call *c, const char *name, int count, const Value *arguments) {
    Node *node = NEW(b->arena, Node, 1);
    *node = (Node){.kind = name, .place = c->node->place};
    Values given = {0};
    for (int i = 0; i < count; i++)
        PUSH(b->arena, given, arguments[i]);
    const Schema *schema = choose(b, operator_find(b->arena, name), node, &given);
    Call call = prepare_call(b, schema, node, given);
    return lower(b, &call);
}

Values operator_apply(Builder *b, const Overloads *overloads, const Node *node, TypeKind declared,
                      Values arguments) {
    if (is_out_form(node))
        unsupported("out= forms are not lowered");
    Values arranged = arguments;
    const Schema *schema = choose(b, overloads, node, &arranged);
    Call call = prepare_call(b, schema, node, arranged);
    call.declared = declared;
    call.given = arguments;
    place_call(b, &call);
    int earlier_writes = b->writes.count;
    Value result = lower(b, &call);
    check_marks(b, &call, result, earlier_writes);
    Values results = {0};
    if (call.row->flags & MANY || (call.row->flags & MANY_OR_ONE && node->outputs.count > 1))
        results = list_items(b, result.list);
    else if (node->outputs.count)
        PUSH(b->arena, results, result);
    if (results.count != node->outputs.count)
        invalid("gives %d values, but the node has %d outputs", results.count, node->outputs.count);
    return results;
}
