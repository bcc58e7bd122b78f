// A .pt2 file's weights. Each is a constant unless the graph may write to it, and the file does not
// say which those are: a default graph just applies in-place operators to them, or to their views.
#include "format/pt2/pt2.h"

#include "format/operands.h"
#include "graph/names.h"
#include "passes/effects.h"

#include <string.h>

// ---- Reading ----

static int64_t static_int(const Reader *r, const json_t *symint) {
    return pt2_int(r, symint, "as_int");
}

static Datum read_tensor(Reader *r, const char *name, const char *entry, const json_t *meta) {
    DType dtype = pt2_tensor_dtype(r, meta, arena_print(r->arena, "the weight '%s'", name));
    ARRAY(int64_t) sizes = {0}, strides = {0};
    bool is_empty = false;
    EACH_JSON (size, pt2_array(r, meta, "sizes")) {
        PUSH(r->arena, sizes, static_int(r, size));
        is_empty |= !static_int(r, size);
    }
    EACH_JSON (stride, pt2_array(r, meta, "strides"))
        PUSH(r->arena, strides, static_int(r, stride));
    if (sizes.count != strides.count)
        pt2_malformed(r, "the weight '%s' has %d sizes and %d strides", name, sizes.count,
                      strides.count);
    if (!is_empty && !archive_read(r->archive, entry).length)
        pt2_refuse(r,
                   "the weight '%.200s' was saved without its data, as a fake tensor is; export "
                   "the model with its real weights",
                   name);
    return archive_tensor(r->archive, entry, dtype, sizes.count, sizes.items, strides.items,
                          static_int(r, json_object_get(meta, "storage_offset")), name);
}

static bool is_same_tensor(const TensorObject *a, const TensorObject *b) {
    return a->data == b->data && a->dtype == b->dtype && layout_equal(&a->layout, &b->layout);
}

static void add_weight(Reader *r, Table *entries, const char *folder, const char *name,
                       const json_t *payload) {
    if (json_is_true(json_object_get(payload, "use_pickle")))
        pt2_refuse(r,
                   "'%.200s' is pickled, as a quantised weight, another tensor subclass or a "
                   "custom object is, and Tenon runs no pickles; export the model with plain "
                   "tensors, before it is quantised",
                   name);
    const char *entry =
        arena_print(r->arena, "data/%s/%s", folder, pt2_string(r, payload, "path_name"));
    Datum tensor = read_tensor(r, name, entry, pt2_object(r, payload, "tensor_meta"));
    int *first = table_place(r->arena, entries, entry, strlen(entry));
    if (*first == NONE)
        *first = r->stored.count;
    else if (is_same_tensor(tensor.tensor, r->stored.items[*first].weight.tensor.tensor))
        tensor = r->stored.items[*first].weight.tensor; // tied, and so packed once
    Weight weight = {arena_print(r->module->arena, "%s", name), tensor};
    PUSH(r->module->arena, r->module->weights, weight);
    *table_place(r->arena, &r->stored_names, name, strlen(name)) = r->stored.count;
    PUSH(r->arena, r->stored, (Stored){weight, *first, NONE});
}

void pt2_read_weights(Reader *r) {
    static const char *const FOLDERS[] = {"weights", "constants"};
    Table entries = {0};
    for (int i = 0; i < COUNT_OF(FOLDERS); i++) {
        const char *listing =
            arena_print(r->arena, "data/%s/%s_%s_config.json", FOLDERS[i], r->name, FOLDERS[i]);
        json_t *config = (json_t *)pt2_object(r, pt2_parse_entry(r, listing), "config");
        for (void *at = json_object_iter(config); at; at = json_object_iter_next(config, at))
            add_weight(r, &entries, FOLDERS[i], json_object_iter_key(at),
                       json_object_iter_value(at));
    }
}

int pt2_weight(Reader *r, const char *name) {
    int place = table_find(&r->stored_names, name, strlen(name));
    if (place == NONE)
        pt2_malformed(r, "the graph uses the weight '%s', which the file does not list", name);
    Stored *stored = &r->stored.items[place];
    return stored->variable = method_constant(r->m, stored->weight.tensor, name);
}

// ---- What is written ----

// PyTorch's views, and the operators that give back their operand when they have nothing to do.
static const char ALIASING[] =
    " _autocast_to_full_precision _autocast_to_reduced_precision _conj _neg_view _reshape_alias "
    "_unsafe_view adjoint alias alpha_dropout as_strided atleast_1d atleast_2d atleast_3d "
    "broadcast_tensors broadcast_to cartesian_prod chunk conj conj_physical contiguous cpu data "
    "detach diagonal diff dropout dsplit einsum expand expand_as feature_alpha_dropout "
    "feature_dropout flatten hsplit imag lift lift_fresh linalg_diagonal mH mT matrix_H meshgrid "
    "moveaxis movedim narrow numpy_T permute pin_memory positive ravel real reshape reshape_as "
    "resolve_conj resolve_neg select slice slice_inverse split split_with_sizes squeeze "
    "sum_to_size swapaxes swapdims t tensor_split to to_dense transpose type_as unbind unflatten "
    "unfold unsafe_chunk unsafe_split unsafe_split_with_sizes unsqueeze view view_as "
    "view_as_complex view_as_real vsplit ListUnpack unchecked_cast "
    "_fw_primal _make_dual _unpack_dual ";

static const char *short_name(const Node *node) {
    return strrchr(node->kind, ':') + 1;
}

bool pt2_may_alias(const Node *node) {
    return is_listed(ALIASING, short_name(node));
}

static void mark(bool *is_written, IntArray variables, int first, int count) {
    for (int i = first; i < first + count && i < variables.count; i++)
        is_written[variables.items[i]] = true;
}

static bool any_of(const bool *flags, IntArray variables) {
    EACH (const int, variable, variables)
        if (flags[*variable])
            return true;
    return false;
}

static void mark_writes(const Reader *r, bool *is_written, const Node *node) {
    enum { RUNNING_STATISTICS = 3 };
    const char *name = short_name(node);
    const char *keywords = "";
    int positional = node->inputs.count - pt2_keyword_count(node);
    if (positional < node->inputs.count)
        keywords = node_attribute(node, "keywords")->string->text;
    for (int i = 0; i < node->inputs.count && !node_is(node, "higher_order::print"); i++) {
        size_t length = i < positional ? 0 : strcspn(keywords, " ");
        const char *keyword = length ? arena_string(r->arena, keywords, length) : NULL;
        keywords += length + (length && keywords[length]);
        if (!graph_constant(r->m->graph, node->inputs.items[i]))
            is_written[node->inputs.items[i]] |=
                may_write_operand(r->module, node->kind, i, keyword);
    }
    if (is_torch_operator(node->kind) && is_named_in_place(name))
        mark(is_written, node->inputs, 0, 1);
    else if ((strstr(name, "batch_norm") || !strcmp(name, "instance_norm")) &&
             node_may_write(r->m->graph, node))
        mark(is_written, node->inputs, RUNNING_STATISTICS, 2);
}

// From the last node to the first, so that a write to a view reaches what it is a view of.
static void mark_block(const Reader *r, bool *is_written, const Block *block) {
    for (int i = block->nodes.count - 1; i >= 0; i--) {
        const Node *node = block->nodes.items[i];
        bool result_is_written = any_of(is_written, node->outputs);
        EACH (const Block, inner, node->blocks) {
            mark(is_written, inner->results, 0, result_is_written ? inner->results.count : 0);
            mark_block(r, is_written, inner);
            result_is_written |= any_of(is_written, inner->parameters);
        }
        if (result_is_written && (node->blocks.count || node_is(node, "prim::ListConstruct")))
            mark(is_written, node->inputs, 0, node->inputs.count);
        else if (result_is_written && pt2_may_alias(node))
            mark(is_written, node->inputs, node_is(node, "aten::einsum"), 1);
        if (!node->blocks.count)
            mark_writes(r, is_written, node);
    }
}

// By variable.
static bool *find_written(const Reader *r) {
    bool *is_written = NEW(r->arena, bool, r->m->graph->variables.count);
    mark_block(r, is_written, &r->m->graph->body);
    return is_written;
}

// ---- Views ----

// The sizes go by position, since `reshape` has another name for them. `view.dtype` stays.
static void let_copy(Node *node) {
    if (!is_listed(" aten::view aten::_unsafe_view aten::view_as ", node->kind) ||
        node_attribute(node, "overload")->string->length)
        return;
    node->kind = node_is(node, "aten::view_as") ? "aten::reshape_as" : "aten::reshape";
    node->attributes.count = 1;
}

// Export drops a `contiguous()` that did nothing to its example, so with other strides than the
// example's a view may have to copy. A copy would miss a later write to either side, so such a view
// stays one, and fails as PyTorch's does.
static void loosen_views(bool *may_change, const Block *block) {
    for (int i = 0; i < block->nodes.count; i++) {
        Node *node = block->nodes.items[i];
        EACH (const Block, inner, node->blocks)
            loosen_views(may_change, inner);
        if (!node->inputs.count || !pt2_may_alias(node))
            continue;
        if (may_change[node->inputs.items[0]])
            mark(may_change, node->outputs, 0, node->outputs.count);
        else
            let_copy(node);
    }
}

void pt2_loosen_views(Reader *r) {
    loosen_views(find_written(r), &r->m->graph->body);
}

// ---- State ----

// The variable was a bound input, and becomes the output of a node that reads the state.
static void move_to_state(Reader *r, const BoundInput *bound) {
    int operands[] = {method_state(r->m), method_int(r->m, r->module->state.count)};
    Node *node = method_node(r->m, "aten::__getitem__", operands, 2, 0);
    PUSH(r->module->arena, node->outputs, bound->variable);
    r->m->graph->variables.items[bound->variable].producer = node;
    PUSH(r->module->arena, r->module->state, bound->value);
}

// Weights that share memory change together. An instance copies that memory once for each dtype.
static const bool *find_changing(Reader *r) {
    const bool *is_written = find_written(r);
    const Stored **writers = NEW(r->arena, const Stored *, r->stored.count); // by entry
    bool *variables = NEW(r->arena, bool, r->m->graph->variables.count);
    EACH (const Stored, stored, r->stored)
        if (stored->variable != NONE && is_written[stored->variable])
            writers[stored->entry] = stored;
    EACH (const Stored, stored, r->stored) {
        const Stored *writer = writers[stored->entry];
        if (stored->variable == NONE || !writer)
            continue;
        if (writer->weight.tensor.tensor->dtype != stored->weight.tensor.tensor->dtype)
            pt2_refuse(r,
                       "'%.200s' may be written, and shares its memory with '%.200s', of another "
                       "dtype; keep one of them, and take the other with view() in forward",
                       writer->weight.name, stored->weight.name);
        variables[stored->variable] = true;
    }
    return variables;
}

void pt2_find_state(Reader *r) {
    const bool *is_changing = find_changing(r);
    Method *method = r->m->method;
    Block *body = r->m->block;
    Block start = {0};
    int kept = 0;
    r->m->block = &start;
    EACH (const BoundInput, bound, method->bound) {
        if (is_changing[bound->variable])
            move_to_state(r, bound);
        else
            method->bound.items[kept++] = *bound;
    }
    method->bound.count = kept;
    for (int i = 0; i < body->nodes.count; i++)
        PUSH(r->module->arena, start.nodes, body->nodes.items[i]);
    body->nodes = start.nodes;
    r->m->block = body;
}
