// Operators that a decomposed graph wraps, to make them look pure. A Graph runs its nodes in order
// and lets them write, so each becomes a plain call again:
//
//     token, y = with_effects(token, op, x)                      y = op(x)
//     y, new = auto_functionalized_v2(op, x=x, _w_base_index=0,  new = clone(w)
//                                     _all_bases=[w])            y = op(x=x, w=new)
#include "format/pt2/pt2.h"

#include "graph/names.h"

#include <string.h>

// "aten.add.Tensor"
static const char *wrapped_path(const Reader *r, const json_t *node, size_t position) {
    const char *target = pt2_text(r, pt2_argument(r, node, position).value, "operator");
    const char *path = after_prefix(target, "torch.ops.");
    if (!path)
        pt2_malformed(r, "'%s' is not the name of an operator", target);
    return path;
}

static int output_count(const Reader *r, const json_t *node) {
    return (int)json_array_size(pt2_array(r, node, "outputs"));
}

// Adds a variable to `results` for each of the node's next `count` outputs, which are the
// operator's. One that gives nothing has a None there.
static void call_wrapped(Reader *r, const json_t *node, const char *path, Operands operands,
                         int count, IntArray *results) {
    if (count < 0)
        pt2_malformed(r, "a wrapped operator has too few outputs");
    const json_t *first = json_array_get(pt2_array(r, node, "outputs"), (size_t)results->count);
    bool gives_nothing = count == 1 && json_object_get(first, "as_none");
    append_variables(r->arena, results, pt2_call(r, path, operands, gives_nothing ? 0 : count));
    if (gives_nothing)
        PUSH(r->arena, *results, method_none(r->m));
}

// ---- Effects ----

// print(format, *values, **named) takes any names, which no row of the operator table can.
void pt2_read_print(Reader *r, const Scope *scope, const json_t *node, size_t first) {
    int format = pt2_read_value(r, scope, pt2_argument(r, node, first));
    IntArray values = {0}, named = {0};
    EACH_JSON (input, pt2_array(r, node, "inputs")) {
        if (input_index <= first)
            continue;
        const char *name = pt2_string(r, input, "name");
        if (*name)
            PUSH(r->arena, named, method_string(r->m, name));
        int value = pt2_read_value(r, scope, pt2_argument(r, node, input_index));
        PUSH(r->arena, *(*name ? &named : &values), value);
    }
    int positional = method_apply(r->m, "prim::TupleConstruct", values);
    int keywords = method_apply(r->m, "prim::DictConstruct", named);
    method_node(r->m, "higher_order::print", VARIABLES(format, positional, keywords), 0);
}

IntArray pt2_read_with_effects(Reader *r, const Scope *scope, const json_t *node) {
    enum { OPERATOR = 1, FIRST_OPERAND };
    const char *path = wrapped_path(r, node, OPERATOR);
    int count = output_count(r, node) - 1;
    IntArray results = {0};
    PUSH(r->arena, results, method_none(r->m));
    if (!strcmp(path, "higher_order.print")) {
        pt2_read_print(r, scope, node, FIRST_OPERAND);
        if (count > 0)
            PUSH(r->arena, results, method_none(r->m));
    } else if (starts_with(path, "higher_order.")) {
        pt2_refuse(r,
                   "the graph has effects within %.100s, which Tenon does not read; save it "
                   "without run_decompositions()",
                   path);
    } else {
        call_wrapped(r, node, path, pt2_read_operands(r, scope, node, path, FIRST_OPERAND), count,
                     &results);
    }
    return results;
}

// ---- Writes ----

// An operand `w` that is written is described by several arguments, such as `_w_base_index`.
typedef struct Unwrapper {
    Reader *r;
    const Scope *scope;
    const json_t *node;
    Table places;   // of the node's arguments, by name
    bool *is_taken; // by place
    IntArray bases;
    IntArray copies;
} Unwrapper;

// The argument `_<prefix><suffix>`. Its tag is NULL if there is none.
static Choice take(Unwrapper *u, const char *prefix, const char *suffix) {
    const char *name = arena_print(u->r->arena, "_%s%s", prefix, suffix);
    int place = name_find(&u->places, name);
    if (place == NONE)
        return (Choice){0};
    u->is_taken[place] = true;
    return pt2_argument(u->r, u->node, (size_t)place);
}

static Choice require(Unwrapper *u, const char *prefix, const char *suffix) {
    Choice argument = take(u, prefix, suffix);
    if (!argument.tag)
        pt2_malformed(u->r, "auto_functionalized_v2 lacks its argument _%s%s", prefix, suffix);
    return argument;
}

static int value_of(Unwrapper *u, const char *prefix, const char *suffix) {
    return pt2_read_value(u->r, u->scope, require(u, prefix, suffix));
}

// The file counts the view's offset from the start of its base's storage. The copy has a storage of
// its own, so the base's own offset is subtracted.
static int strided_view(Unwrapper *u, const char *prefix, int base, int copy) {
    Reader *r = u->r;
    const json_t *meta = base < r->metas.count ? r->metas.items[base] : NULL;
    int64_t start = pt2_int(r, pt2_object(r, meta, "storage_offset"), "as_int");
    int offset =
        APPLY(r, "aten::sub", value_of(u, prefix, "_storage_offset"), method_int(r->m, start));
    int sizes = value_of(u, prefix, "_size");
    return APPLY(r, "aten::as_strided", copy, sizes, value_of(u, prefix, "_stride"), offset);
}

static int written_tensor(Unwrapper *u, const char *prefix) {
    Reader *r = u->r;
    Choice index = require(u, prefix, "_base_index");
    if (choice_is(index, "as_none"))
        return method_none(r->m);
    int64_t place = json_integer_value(pt2_expect(r, index.value, JSON_INTEGER, "base_index"));
    if (place < 0 || place >= u->copies.count)
        pt2_malformed(r, "_%s has no base", prefix);
    int copy = u->copies.items[place];
    take(u, prefix, "_alias");
    if (take(u, prefix, "_storage_offset").tag)
        return strided_view(u, prefix, u->bases.items[place], copy);
    if (!take(u, prefix, "_slice_dim").tag)
        return copy;
    int dim = value_of(u, prefix, "_slice_dim");
    int start = value_of(u, prefix, "_slice_start");
    return APPLY(r, "aten::slice", copy, dim, start, value_of(u, prefix, "_slice_end"));
}

static int written_list(Unwrapper *u, const char *prefix) {
    Reader *r = u->r;
    Choice length = require(u, prefix, "_length");
    if (choice_is(length, "as_none"))
        return method_none(r->m);
    IntArray items = {0};
    while (items.count < json_integer_value(length.value)) {
        int item = written_tensor(u, arena_print(r->arena, "%s_%d", prefix, items.count));
        PUSH(r->arena, items, item);
    }
    return method_apply(r->m, "prim::ListConstruct", items);
}

static void add_operand(Unwrapper *u, Operands *operands, const char *name, size_t place) {
    Reader *r = u->r;
    const char *list = name_between(r->arena, name, "_", "_length");
    const char *tensor = name_between(r->arena, name, "_", "_base_index");
    if (list)
        pt2_add_operand(r, operands, list, written_list(u, list));
    else if (tensor)
        pt2_add_operand(r, operands, tensor, written_tensor(u, tensor));
    else if (*name != '_')
        pt2_add_operand(r, operands, name,
                        pt2_read_value(r, u->scope, pt2_argument(r, u->node, place)));
    else
        pt2_refuse(r,
                   "a custom operator is wrapped with the argument '%.100s', which Tenon does not "
                   "read; save the model without run_decompositions()",
                   name);
}

static int copy_with_strides(Reader *r, int tensor) {
    int sizes = APPLY(r, "aten::size", tensor);
    int copy = APPLY(r, "aten::new_empty_strided", tensor, sizes, APPLY(r, "aten::stride", tensor));
    return APPLY(r, "aten::copy_", copy, tensor);
}

// Its outputs are the operator's, and then the new value of each base.
IntArray pt2_read_functionalized(Reader *r, const Scope *scope, const json_t *node) {
    const char *path = wrapped_path(r, node, 0);
    const json_t *inputs = pt2_array(r, node, "inputs");
    Unwrapper u = {r, scope, node, .is_taken = NEW(r->arena, bool, json_array_size(inputs))};
    EACH_JSON (input, inputs) {
        const char *name = pt2_string(r, input, "name");
        *name_place(r->arena, &u.places, name) = (int)input_index;
    }
    u.bases = pt2_read_items(r, scope, require(&u, "all_bases", ""));
    EACH (const int, base, u.bases)
        PUSH(r->arena, u.copies, copy_with_strides(r, *base));
    Operands operands = {.keywords.arena = r->arena};
    EACH_JSON (input, inputs)
        if (input_index && !u.is_taken[input_index])
            add_operand(&u, &operands, pt2_string(r, input, "name"), input_index);
    IntArray results = {0};
    call_wrapped(r, node, path, operands, output_count(r, node) - u.copies.count, &results);
    append_variables(r->arena, &results, u.copies);
    return results;
}
