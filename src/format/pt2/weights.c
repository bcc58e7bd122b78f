// A .pt2 file's weights. Each is a constant unless the graph may write to it, and the file does not
// say which those are: a default graph just applies in-place operators to them, or to their views.
#include "format/pt2/subclasses.h"

#include "graph/names.h"

// ---- Reading ----

static Datum read_tensor(Reader *r, const char *name, const char *entry, const json_t *meta) {
    DType dtype = pt2_tensor_dtype(r, meta, arena_print(r->arena, "the weight '%s'", name));
    ARRAY(int64_t) sizes = {0}, strides = {0};
    bool is_empty = false;
    EACH_JSON (size, pt2_array(r, meta, "sizes")) {
        PUSH(r->arena, sizes, pt2_int(r, size, "as_int"));
        is_empty |= !sizes.items[sizes.count - 1];
    }
    EACH_JSON (stride, pt2_array(r, meta, "strides"))
        PUSH(r->arena, strides, pt2_int(r, stride, "as_int"));
    if (sizes.count != strides.count)
        pt2_malformed(r, "the weight '%s' has %d sizes and %d strides", name, sizes.count,
                      strides.count);
    if (!is_empty && !archive_read(r->archive, entry).length)
        pt2_refuse(r,
                   "the weight '%.200s' was saved without its data, as a fake tensor is; export "
                   "the model with its real weights",
                   name);
    return archive_tensor(r->archive, entry, dtype, sizes.count, sizes.items, strides.items,
                          pt2_int(r, json_object_get(meta, "storage_offset"), "as_int"), name);
}

static bool is_same_tensor(const TensorObject *a, const TensorObject *b) {
    return a->data == b->data && a->dtype == b->dtype && layout_equal(&a->layout, &b->layout);
}

void pt2_add_weight(Reader *r, const char *name, Datum tensor, const char *entry,
                    const json_t *meta) {
    if (pt2_device(r, pt2_object(r, meta, "device")) != r->module->device)
        *table_place(r->module->arena, &r->module->kept_on_cpu, &tensor.tensor->base,
                     sizeof(TensorObject *)) = 0;
    int *first = name_place(r->arena, &r->weight_entries, entry);
    if (*first == NONE)
        *first = r->weights.count;
    else if (is_same_tensor(tensor.tensor, r->weights.items[*first].weight.tensor.tensor))
        tensor = r->weights.items[*first].weight.tensor; // tied weights are one constant
    Weight weight = {arena_print(r->module->arena, "%s", name), tensor};
    PUSH(r->module->arena, r->module->weights, weight);
    *name_place(r->arena, &r->weight_names, name) = r->weights.count;
    PUSH(r->arena, r->weights, (SavedWeight){weight, *first, NONE});
}

static void read_weight(Reader *r, const char *folder, const char *name, const json_t *payload) {
    const char *entry =
        arena_print(r->arena, "data/%s/%s", folder, pt2_string(r, payload, "path_name"));
    if (json_is_true(json_object_get(payload, "use_pickle"))) {
        pt2_read_subclass(r, name, entry, json_object_get(payload, "tensor_meta"));
        return;
    }
    const json_t *meta = pt2_object(r, payload, "tensor_meta");
    pt2_add_weight(r, name, read_tensor(r, name, entry, meta), entry, meta);
}

const char *pt2_weight_name(const Reader *r, Choice spec) {
    if (choice_is(spec, "parameter") || choice_is(spec, "parameter_mutation"))
        return pt2_string(r, spec.value, "parameter_name");
    if (choice_is(spec, "buffer") || choice_is(spec, "buffer_mutation"))
        return pt2_string(r, spec.value, "buffer_name");
    if (choice_is(spec, "tensor_constant"))
        return pt2_string(r, spec.value, "tensor_constant_name");
    return NULL;
}

void pt2_read_weights(Reader *r) {
    static const char *const FOLDERS[] = {"weights", "constants"};
    for (int i = 0; i < COUNT_OF(FOLDERS); i++) {
        const char *listing =
            arena_print(r->arena, "data/%s/%s_%s_config.json", FOLDERS[i], r->name, FOLDERS[i]);
        json_t *config = (json_t *)pt2_object(r, pt2_parse_entry(r, listing), "config");
        for (void *at = json_object_iter(config); at; at = json_object_iter_next(config, at))
            read_weight(r, FOLDERS[i], json_object_iter_key(at), json_object_iter_value(at));
    }
}

// Tied weights are one variable, which has the name of the first to be used.
int pt2_saved_weight(Reader *r, int place) {
    SavedWeight *saved = &r->weights.items[place];
    return saved->variable = method_constant(r->m, saved->weight.tensor, saved->weight.name);
}

int pt2_weight(Reader *r, const char *name) {
    int marker = pt2_subclass_marker(r, name);
    if (marker != NONE)
        return marker;
    int place = name_find(&r->weight_names, name);
    if (place == NONE)
        pt2_malformed(r, "the graph uses the weight '%s', which the file does not list", name);
    return pt2_saved_weight(r, place);
}

// ---- What may change ----

// Why a variable's memory may change.
enum { CHANGED_BY_NODE = 1, CHANGED_BY_WRITE_BACK = 2 };

static uint8_t changes_of(const uint8_t *changes, IntArray variables) {
    uint8_t all = 0;
    EACH (const int, variable, variables)
        all |= changes[*variable];
    return all;
}

static void mark(uint8_t *changes, IntArray variables, uint8_t why) {
    EACH (const int, variable, variables)
        changes[*variable] |= why;
}

// Walks from the last node to the first, so that a write to a view reaches what it is a view of.
// A branch or a loop may pass any of its inputs on to any of its outputs.
static void mark_block(EffectSources *sources, const Graph *graph, const Block *block,
                       uint8_t *changes) {
    for (int n = block->nodes.count - 1; n >= 0; n--) {
        const Node *node = block->nodes.items[n];
        uint8_t of_results = changes_of(changes, node->outputs);
        EACH (const Block, inner, node->blocks) {
            mark(changes, inner->results, of_results);
            mark_block(sources, graph, inner, changes);
            of_results |= changes_of(changes, inner->parameters);
        }
        if (node->blocks.count) {
            mark(changes, node->inputs, of_results);
            continue;
        }
        const unsigned *effects = effects_of_node(sources, graph, node);
        for (int i = 0; i < node->inputs.count; i++) {
            if (effects[i] & EFFECTS_THAT_WRITE)
                changes[node->inputs.items[i]] |= CHANGED_BY_NODE;
            if (effects[i] & EFFECTS_THAT_SHARE)
                changes[node->inputs.items[i]] |= of_results;
        }
    }
}

// Export drops a `contiguous()` that did nothing to its example. With other strides than the
// example's, a `view` after it may then be impossible, so it is allowed to copy. But a copy would
// miss a later write to either side. So a view of memory that a node writes stays one, and fails as
// PyTorch's does.
static void loosen_views(EffectSources *sources, Graph *graph, const Block *block,
                         uint8_t *changes) {
    for (int i = 0; i < block->nodes.count; i++) {
        Node *node = block->nodes.items[i];
        EACH (const Block, inner, node->blocks)
            loosen_views(sources, graph, inner, changes);
        if (!node->inputs.count || node->blocks.count)
            continue;
        if (!(changes[node->inputs.items[0]] & CHANGED_BY_NODE))
            node_let_view_copy(graph, node);
        else if (effects_of_node(sources, graph, node)[0] & EFFECTS_THAT_SHARE)
            mark(changes, node->outputs, CHANGED_BY_NODE);
    }
}

uint8_t *pt2_find_changes(Reader *r, IntArray targets) {
    Graph *graph = r->m->graph;
    EffectSources sources = module_effect_sources(r->module, r->arena);
    uint8_t *changes = NEW(r->arena, uint8_t, graph->variables.count);
    mark(changes, targets, CHANGED_BY_WRITE_BACK);
    mark_block(&sources, graph, &graph->body, changes);
    loosen_views(&sources, graph, &graph->body, changes);
    return changes;
}

// ---- State ----

// A weight that may change becomes an item of the state.
static Node *read_from_state(MethodBuilder *m, BoundInput bound, const void *is_changing) {
    if (!((const bool *)is_changing)[bound.variable])
        return NULL;
    int state = method_state(m);
    int slot = method_int(m, m->module->state.count);
    PUSH(m->module->arena, m->module->state, bound.value);
    return method_node(m, "aten::__getitem__", VARIABLES(state, slot), 0);
}

// Weights that share memory change together. An instance makes a separate copy of that memory for
// each dtype, so they must all have one dtype.
void pt2_move_to_state(Reader *r, const uint8_t *changes) {
    const SavedWeight **writers = NEW(r->arena, const SavedWeight *, r->weights.count); // by entry
    bool *is_changing = NEW(r->arena, bool, r->m->graph->variables.count);
    EACH (const SavedWeight, saved, r->weights)
        if (saved->variable != NONE && changes[saved->variable])
            writers[saved->entry] = saved;
    EACH (const SavedWeight, saved, r->weights) {
        const SavedWeight *writer = writers[saved->entry];
        if (saved->variable == NONE || !writer)
            continue;
        if (writer->weight.tensor.tensor->dtype != saved->weight.tensor.tensor->dtype)
            pt2_refuse(r,
                       "'%.200s' may be written, and shares its memory with '%.200s', of another "
                       "dtype; keep one of them, and take the other with view() in forward",
                       writer->weight.name, saved->weight.name);
        is_changing[saved->variable] = true;
    }
    method_rebind(r->m, read_from_state, is_changing);
}
