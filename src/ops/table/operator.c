// Applies an operator: chooses its row and its device, and does around the row's lowering what all
// rows share, such as promotion and writing in place.
#include "ops/table/operator.h"

#include "ops/complex/rules.h"
#include "ops/table/schema.h"
#include "value/known.h"

// ---- Choosing a row ----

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
    for (int row = 0; row < overloads->lowered; row++) {
        const Schema *schema = &overloads->schemas.items[row];
        text_print(&text, row ? " and (" : "; Tenon has (");
        for (int i = 0; i < schema->texts.count; i++)
            text_print(&text, "%s%s", i ? ", " : "", schema->texts.items[i]);
        text_print(&text, ")");
    }
    fail(TENON_ERROR_TYPE, "no overload takes (%s", text_string(&text));
}

// Makes `c`, which has its node, a call of the first row that takes the arguments.
static void choose(Builder *b, Call *c, const Overloads *overloads, Values arguments) {
    const char *text = node_string(c->node, "keywords");
    Words keywords = split_words(b->arena, text, " ");
    for (int row = 0; row < overloads->lowered; row++) {
        c->schema = &overloads->schemas.items[row];
        c->row = c->schema->row;
        c->is_in_place = c->schema->form == FORM_IN_PLACE;
        if (schema_fit(b, c->schema, text || b->uses_keywords ? &keywords : NULL, arguments, c))
            return;
    }
    refuse_arguments(b, overloads, arguments, text);
}

// ---- Choosing a device ----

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

// The one that the call names, or else that of its first tensor that is not on the CPU.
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

// Sets the device of new primitives. Eager lets an operator on a GPU take a 0-dim tensor that is on
// the CPU, so this turns such operands into scalars, which a kernel gets as arguments.
static void place_call(Builder *b, Call *c) {
    const Schema *schema = c->schema;
    b->prims.device = choose_device(b, c);
    b->rounding_modes = TENON_MODE_TF32_PRODUCTS | TENON_MODE_BFLOAT16_PRODUCTS;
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

// ---- Lowering ----

static DType common_dtype(Builder *b, const Call *c) {
    Tensor *promoted[MAX_PARAMETERS] = {0};
    for (int i = 0; i < c->schema->parameters.count; i++)
        if (c->schema->parameters.items[i].role == ROLE_PROMOTED)
            promoted[i] = c->operands[i];
    DType dtype = result_type(b, promoted, c->schema->parameters.count);
    if (dtype_is_complex(dtype))
        return dtype;
    if (c->row->rule == TO_FLOAT && !dtype_is_float(dtype))
        dtype = b->default_float;
    int refusal = dtype_is_float(dtype) ? NO_FLOAT : NO_INTEGER;
    if (c->row->flags & (dtype == TENON_BOOL ? NO_BOOL : refusal))
        refuse_dtype(dtype);
    return dtype;
}

// Whether the operand at this position escapes being rounded to a 16-bit common dtype.
static bool stays_exact(const Builder *b, const Call *c, int position) {
    int flags = c->row->flags;
    bool may =
        (flags & EXACT_SCALAR && position == 1) || (flags & EXACT_ON_CUDA && follows_cuda(b));
    return may && dtype_is_narrow_float(c->dtype) && is_scalar(b, c->args.items[position].tensor);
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
            if (flags & CHECKED && x->is_number)
                require_fit(b, x, working_dtype(b, c));
            *place = cast(b, x, c->dtype);
            c->operands[i] = cast(b, stays_exact(b, c, i) ? x : *place, wide);
            // CUDA converts as it reads, so it goes by the strides of the operand as it was given.
            if (follows_cuda(b))
                *place = x;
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
        on_numbers &= given->kind != TENON_KIND_TENSOR || given->tensor->is_number;
    c->dtype = common_dtype(b, c);
    if (on_numbers)
        c->dtype = dtype_is_complex(c->dtype) ? TENON_COMPLEX128 : kind_dtype(dtype_kind(c->dtype));
    if (c->is_complex && !dtype_is_complex(c->dtype))
        refuse_complex();
    Tensor *seen[MAX_PARAMETERS] = {0};
    convert_operands(b, c, seen);
    Layout layout = (c->row->flags & ROW_MAJOR ? broadcast_sizes : elementwise_layout)(
        b, seen, c->schema->parameters.count);
    Tensor *result =
        dtype_is_complex(c->dtype)
            ? lower_complex_pointwise(b, c, &layout)
            : cast(b, lower_tensor(b, c), c->row->rule == TO_BOOL ? TENON_BOOL : c->dtype);
    return on_numbers ? result : copy_as(b, result, layout);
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

// For a `_copy` form. `views` is one view, or a list of them that nothing else holds.
static Value copy_of_views(Builder *b, Value views) {
    if (views.kind == TENON_KIND_TENSOR)
        return tensor_value(finish(b, views.tensor, views.tensor->dtype));
    EACH (Value, view, views.list->items)
        *view = copy_of_views(b, *view);
    return views;
}

// `results` is one tensor, or a tuple that nothing else holds.
static Value in_row_major(Builder *b, Value results) {
    if (results.kind == TENON_KIND_TENSOR && !layout_is_contiguous(layout_of(results.tensor)))
        return tensor_value(finish(b, results.tensor, results.tensor->dtype));
    if (kind_is_sequence(results.kind))
        EACH (Value, result, results.list->items)
            *result = in_row_major(b, *result);
    return results;
}

Value lower_row(Builder *b, Call *c) {
    if (c->row->lower_value)
        return c->row->lower_value(b, c);
    return tensor_value(c->row->rule == PLAIN ? lower_tensor(b, c) : lower_pointwise(b, c));
}

static Value lower(Builder *b, Call *c) {
    if (c->row->flags & WITHOUT_HOST && b->has_host)
        unsupported("this operator is the host's, where there is one");
    c->is_complex = involves_complex(b, c);
    if (c->row->flags & FLOATS_ON_CUDA && follows_cuda(b) && !c->is_complex)
        require_float(c->operands[0]);
    Value result = c->is_complex ? lower_complex(b, c) : lower_row(b, c);
    if (c->row->flags & ROW_MAJOR_ON_CUDA && follows_cuda(b))
        result = in_row_major(b, result);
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

Value apply_named(Builder *b, const Call *c, const char *name, int count, Value *arguments) {
    Call call = {.node = &(Node){.kind = name, .place = c->node->place}, .declared = TYPE_OTHER};
    if (!b->rows)
        b->rows = arena_copy(b->arena, &(RowFinder){.arena = b->arena}, sizeof *b->rows);
    const Overloads *overloads = operator_find(b->rows, name);
    choose(b, &call, overloads, (Values){arguments, count, count});
    return lower(b, &call);
}

Values operator_apply(Builder *b, const Overloads *overloads, const Node *node, TypeKind declared,
                      Values arguments) {
    if (is_out_form(node))
        unsupported("out= forms are not lowered");
    Call call = {.node = node, .declared = declared};
    choose(b, &call, overloads, arguments);
    place_call(b, &call);
    int earlier_writes = b->writes.count;
    Value result = lower(b, &call);
    check_marks(b, &call, result, earlier_writes);
    Values results = {0};
    if (call.row->flags & (MANY | SOME) ||
        (call.row->flags & MANY_OR_ONE && node->outputs.count > 1))
        results = list_items(b, result.list);
    else if (node->outputs.count)
        PUSH(b->arena, results, result);
    if (call.row->flags & SOME)
        results.count = (int)min_int(results.count, node->outputs.count);
    for (int i = 0; i < results.count; i++)
        if (results.items[i].kind == TENON_KIND_TENSOR)
            results.items[i].tensor = folded(b, results.items[i].tensor);
    if (results.count != node->outputs.count)
        invalid("gives %d values, but the node has %d outputs", results.count, node->outputs.count);
    return results;
}
