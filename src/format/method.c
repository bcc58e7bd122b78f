// Builds the Graph of a method, for the loaders.
#include "format/module.h"

#include "graph/names.h"
#include "graph/text/parse.h"
#include "passes/edit.h"
#include "passes/plain.h"

#include <string.h>

EffectSources module_effect_sources(const Module *module, Arena *arena) {
    return (EffectSources){{.arena = arena}, module->only_reads, module->only_reads_context};
}

MethodBuilder *method_begin(Module *module, const char *name) {
    Arena *arena = module->arena;
    Graph *graph = NEW(arena, Graph, 1);
    Method *method = NEW(arena, Method, 1);
    MethodBuilder *m = NEW(arena, MethodBuilder, 1);
    *graph = (Graph){arena, .name = module->name, .uses_keywords = true};
    *method =
        (Method){arena_print(arena, "%s", name), graph, .state = NONE, .converts_numbers = true};
    *m = (MethodBuilder){module, method, graph, .block = &graph->body};
    return m;
}

// ---- Variables ----

// Any character that Graph text cannot have in a name becomes `_`.
static int add_variable(MethodBuilder *m, const char *name, const Type *type, Node *producer) {
    name = name && *name ? name : arena_print(m->graph->arena, "%d", m->graph->variables.count);
    char *spelled = arena_string(m->graph->arena, name, strlen(name));
    char *at = spelled + variable_name_length(spelled);
    while (*at) {
        *at = '_';
        at += variable_name_length(at);
    }
    return graph_add_variable(m->graph, spelled, type, producer);
}

int method_input(MethodBuilder *m, const char *name, const char *type, const Datum *default_value) {
    Arena *arena = m->graph->arena;
    Scanner scanner = scanner_open(arena, type, strlen(type), m->graph->name);
    int variable = add_variable(m, name, parse_type(&scanner), NULL);
    PUSH(arena, m->graph->body.parameters, variable);
    PUSH(arena, m->method->defaults,
         default_value ? arena_copy(arena, default_value, sizeof(Datum)) : NULL);
    return variable;
}

int method_state(MethodBuilder *m) {
    if (m->method->state == NONE)
        m->method->state = add_variable(m, "state", type_simple(TYPE_OTHER), NULL);
    return m->method->state;
}

int method_block_parameter(MethodBuilder *m) {
    int variable = add_variable(m, NULL, type_simple(TYPE_OTHER), NULL);
    PUSH(m->graph->arena, m->block->parameters, variable);
    return variable;
}

// ---- Nodes ----

static Node *add_node(MethodBuilder *m, Block *block, const char *kind) {
    Node *node = NEW(m->graph->arena, Node, 1);
    *node = (Node){kind, .place = m->place ? m->place : m->graph->name};
    PUSH(m->graph->arena, block->nodes, node);
    return node;
}

int method_add_output(MethodBuilder *m, Node *node) {
    int variable = add_variable(m, NULL, type_simple(TYPE_OTHER), node);
    PUSH(m->graph->arena, node->outputs, variable);
    return variable;
}

Node *method_node(MethodBuilder *m, const char *kind, const int *inputs, int input_count,
                  int output_count) {
    Node *node = add_node(m, m->block, kind);
    for (int i = 0; i < input_count; i++)
        PUSH(m->graph->arena, node->inputs, inputs[i]);
    for (int i = 0; i < output_count; i++)
        method_add_output(m, node);
    return node;
}

int method_apply(MethodBuilder *m, const char *kind, const int *inputs, int input_count) {
    return method_add_output(m, method_node(m, kind, inputs, input_count, 0));
}

void method_set_attribute(MethodBuilder *m, Node *node, const char *name, const char *text) {
    node_add_attribute(m->graph, node, name, text);
}

// ---- Constants ----

static int add_constant(MethodBuilder *m, Datum value, const char *name) {
    static const TypeKind TYPES[] = {
        [TENON_KIND_NONE] = TYPE_NONE,     [TENON_KIND_BOOL] = TYPE_BOOL,
        [TENON_KIND_INT] = TYPE_INT,       [TENON_KIND_FLOAT] = TYPE_FLOAT,
        [TENON_KIND_STRING] = TYPE_STRING, [TENON_KIND_TENSOR] = TYPE_TENSOR};
    Arena *arena = m->graph->arena;
    const Type *type =
        type_simple(value.kind <= TENON_KIND_TENSOR ? TYPES[value.kind] : TYPE_OTHER);
    if (value.kind >= TENON_KIND_TENSOR) {
        int variable = add_variable(m, name, type, NULL);
        PUSH(arena, m->method->bound, (BoundInput){variable, value});
        return variable;
    }
    Node *node = add_node(m, &m->constants, "prim::Constant");
    int variable = add_variable(m, NULL, type, node);
    PUSH(arena, node->outputs, variable);
    node->place = NULL;
    if (value.kind != TENON_KIND_NONE)
        PUSH(arena, node->attributes, (Attribute){"value", .value = value});
    return variable;
}

int method_constant(MethodBuilder *m, Datum value, const char *name) {
    uint64_t key[] = {value.kind, value.kind == TENON_KIND_NONE ? 0 : value.scalar.bits};
    int *known = table_place(m->graph->arena, &m->known, key, sizeof key);
    if (*known == NONE)
        *known = add_constant(m, value, name);
    return *known;
}

int method_int(MethodBuilder *m, int64_t number) {
    return method_constant(m, (Datum){TENON_KIND_INT, .scalar.i64 = number}, NULL);
}

int method_string(MethodBuilder *m, const char *text) {
    return method_constant(m, datum_constant_string(m->graph->arena, text, strlen(text)), NULL);
}

// ---- Weights within their storages ----

// `as_strided` and its like count from the start of a tensor's storage, and may reach any of it.
static bool looks_at_storage(const Node *node) {
    return starts_with(node->kind, "aten::as_strided");
}

static int int_list(MethodBuilder *m, const int64_t *numbers, int count) {
    int items[MAX_RANK];
    for (int i = 0; i < count; i++)
        items[i] = method_int(m, numbers[i]);
    return method_apply(m, "prim::ListConstruct", items, count);
}

// The variable was bound to the tensor, and becomes a view of its storage, which is bound instead.
static void view_in_storage(MethodBuilder *m, int variable, const TensorObject *tensor) {
    const Layout *layout = &tensor->layout;
    int storage = method_constant(m, (Datum){TENON_KIND_TENSOR, .tensor = tensor->base}, "storage");
    int sizes = int_list(m, layout->sizes, layout->rank);
    int strides = int_list(m, layout->strides, layout->rank);
    int offset = method_int(m, (tensor->data - tensor->base->data) / dtype_size(tensor->dtype));
    Node *node = method_node(m, "aten::as_strided", (int[]){storage, sizes, strides, offset}, 4, 0);
    PUSH(m->graph->arena, node->outputs, variable);
    m->graph->variables.items[variable].producer = node;
}

// A weight may be only a part of the storage that was saved, and the tracer sees only a constant's
// own elements. So for a method that may reach beyond those, whole storages are bound.
static void bind_whole_storages(MethodBuilder *m) {
    Method before = *m->method;
    m->method->bound.items = NULL;
    m->method->bound.count = m->method->bound.capacity = 0;
    m->block = &m->constants;
    EACH (const BoundInput, bound, before.bound) {
        const TensorObject *tensor =
            bound->value.kind == TENON_KIND_TENSOR ? bound->value.tensor : NULL;
        if (tensor && tensor->base &&
            layout_span(&tensor->layout) != layout_span(&tensor->base->layout))
            view_in_storage(m, bound->variable, tensor);
        else
            PUSH(m->graph->arena, m->method->bound, *bound);
    }
}

// ---- The end ----

// Constants go first, where every block can see them.
void method_end(MethodBuilder *m, const int *results, int result_count) {
    Arena *arena = m->graph->arena;
    Block *body = &m->graph->body;
    if (block_has_node(body, looks_at_storage))
        bind_whole_storages(m);
    for (int i = 0; i < body->nodes.count; i++)
        PUSH(arena, m->constants.nodes, body->nodes.items[i]);
    body->nodes = m->constants.nodes;
    if (m->method->state != NONE)
        PUSH(arena, body->parameters, m->method->state);
    EACH (const BoundInput, bound, m->method->bound)
        PUSH(arena, body->parameters, bound->variable);
    for (int i = 0; i < result_count; i++)
        PUSH(arena, body->results, results[i]);
    graph_verify(m->graph);
    graph_note_exact_text(m->graph);
    PUSH(arena, m->module->methods, m->method);
}

void module_read_text(Module *module, const char *text, size_t length) {
    Method *method = NEW(module->arena, Method, 1);
    *method =
        (Method){"forward", graph_parse(module->arena, text, length, module->name), .state = NONE};
    graph_undo_mkldnn(method->graph);
    graph_note_types(method->graph);
    graph_note_exact_text(method->graph);
    for (int i = 0; i < method->graph->body.parameters.count; i++)
        PUSH(module->arena, method->defaults, NULL);
    module->format = "Graph text";
    PUSH(module->arena, module->methods, method);
}
