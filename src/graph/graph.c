// Small questions about a Graph, and the one way to add a variable to it.
#include "graph/graph.h"

#include "graph/names.h"

#include <string.h>

// The length of "x" in "x.12", so that a second "x.12" becomes "x.13" or so, and not "x.12.1".
static size_t stem_length(const char *name) {
    const char *dot = strrchr(name, '.');
    bool has_suffix = dot && dot > name && dot[1 + strspn(dot + 1, "0123456789")] == '\0';
    return has_suffix ? (size_t)(dot - name) : strlen(name);
}

// Tries "x.1", "x.2" and so on. The last number given to each stem is remembered, or making many
// copies of one name would take quadratic time.
static const char *free_name(Graph *graph, const char *name) {
    const char *stem = arena_string(graph->arena, name, stem_length(name));
    int *suffix = name_place(graph->arena, &graph->names, stem);
    if (*suffix == NONE) {
        *suffix = 0;
        return stem;
    }
    do
        name = arena_print(graph->arena, "%s.%d", stem, ++*suffix);
    while (name_find(&graph->names, name) != NONE);
    return name;
}

int graph_add_variable(Graph *graph, const char *name, const Type *type, Node *producer) {
    if (name_find(&graph->names, name) != NONE)
        name = free_name(graph, name);
    *name_place(graph->arena, &graph->names, name) = 0;
    PUSH(graph->arena, graph->variables, (Variable){name, type, producer});
    return graph->variables.count - 1;
}

bool node_is(const Node *node, const char *kind) {
    return strcmp(node->kind, kind) == 0;
}

const Datum *node_attribute(const Node *node, const char *name) {
    EACH (const Attribute, attribute, node->attributes)
        if (strcmp(attribute->name, name) == 0)
            return &attribute->value;
    return NULL;
}

const Node *block_find_node(const Block *block, bool (*fits)(const Node *)) {
    EACH (Node *, node, block->nodes) {
        if (fits(*node))
            return *node;
        EACH (const Block, inner, (*node)->blocks) {
            const Node *found = block_find_node(inner, fits);
            if (found)
                return found;
        }
    }
    return NULL;
}

void append_variables(Arena *arena, IntArray *to, IntArray variables) {
    EACH (const int, variable, variables)
        PUSH(arena, *to, *variable);
}

static void block_collect_uses(Arena *arena, const Block *block, IntArray *uses) {
    EACH (Node *, node, block->nodes)
        node_collect_uses(arena, *node, uses);
    append_variables(arena, uses, block->results);
}

void node_collect_uses(Arena *arena, const Node *node, IntArray *uses) {
    append_variables(arena, uses, node->inputs);
    EACH (const Block, block, node->blocks)
        block_collect_uses(arena, block, uses);
}

int *graph_count_uses(const Graph *graph) {
    int *counts = NEW(graph->arena, int, graph->variables.count);
    IntArray uses = {0};
    block_collect_uses(graph->arena, &graph->body, &uses);
    EACH (const int, use, uses)
        counts[*use]++;
    return counts;
}

bool *graph_find_used(const Graph *graph) {
    const int *counts = graph_count_uses(graph);
    bool *is_used = NEW(graph->arena, bool, graph->variables.count);
    for (int i = 0; i < graph->variables.count; i++)
        is_used[i] = counts[i] > 0;
    return is_used;
}

Node *graph_producer(const Graph *graph, int variable) {
    return graph->variables.items[variable].producer;
}

const Type *graph_type(const Graph *graph, int variable) {
    return graph->variables.items[variable].type;
}

const Datum *graph_constant(const Graph *graph, int variable) {
    static const Datum NOTHING;
    const Node *producer = graph_producer(graph, variable);
    if (!producer || !node_is(producer, "prim::Constant"))
        return NULL;
    const Datum *value = node_attribute(producer, "value");
    return value ? value : &NOTHING;
}

const Datum *graph_constant_of(const Graph *graph, int variable, Kind kind) {
    const Datum *constant = graph_constant(graph, variable);
    return constant && constant->kind == kind ? constant : NULL;
}

const char *node_describe(Arena *arena, const Graph *graph, const Node *node) {
    // The reader of ONNX adds operators of its own, whose names would mean nothing to a user.
    if (node->place && starts_with(node->kind, "onnx::_"))
        return node->place;
    if (node->place)
        return arena_print(arena, "%s: %s", node->place, node->kind);
    return arena_print(arena, "%s:%d:%d: %s", graph->name, node->line, node->column, node->kind);
}
