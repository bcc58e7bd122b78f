// Small questions about a Graph, and the one way to add a variable to it.
#include "graph/graph.h"

#include <string.h>

// The length of "x" in "x.12", so that a second "x.12" becomes "x.13" or so, and not "x.12.1".
static size_t stem_length(const char *name) {
    const char *dot = strrchr(name, '.');
    bool has_suffix = dot && dot > name && dot[1 + strspn(dot + 1, "0123456789")] == '\0';
    return has_suffix ? (size_t)(dot - name) : strlen(name);
}

static bool is_taken(const Graph *graph, const char *name) {
    return table_find(&graph->names, name, strlen(name)) != NONE;
}

// Tries "x.1", "x.2" and so on. The last number given to each stem is remembered, or making many
// copies of one name would take quadratic time.
static const char *free_name(Graph *graph, const char *name) {
    const char *stem = arena_string(graph->arena, name, stem_length(name));
    int *suffix = table_place(graph->arena, &graph->names, stem, strlen(stem));
    if (*suffix == NONE) {
        *suffix = 0;
        return stem;
    }
    do
        name = arena_print(graph->arena, "%s.%d", stem, ++*suffix);
    while (is_taken(graph, name));
    return name;
}

int graph_add_variable(Graph *graph, const char *name, const Type *type, Node *producer) {
    if (is_taken(graph, name))
        name = free_name(graph, name);
    *table_place(graph->arena, &graph->names, name, strlen(name)) = 0;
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

bool block_has_node(const Block *block, bool (*fits)(const Node *)) {
    for (int i = 0; i < block->nodes.count; i++) {
        const Node *node = block->nodes.items[i];
        if (fits(node))
            return true;
        EACH (const Block, inner, node->blocks)
            if (block_has_node(inner, fits))
                return true;
    }
    return false;
}

const Datum *graph_constant(const Graph *graph, int variable) {
    static const Datum NOTHING;
    const Node *producer = graph->variables.items[variable].producer;
    if (!producer || !node_is(producer, "prim::Constant"))
        return NULL;
    const Datum *value = node_attribute(producer, "value");
    return value ? value : &NOTHING;
}

const char *node_describe(Arena *arena, const Graph *graph, const Node *node) {
    if (node->place)
        return arena_print(arena, "%s: %s", node->place, node->kind);
    return arena_print(arena, "%s:%d:%d: %s", graph->name, node->line, node->column, node->kind);
}
