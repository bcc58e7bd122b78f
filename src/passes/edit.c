// Adds nodes to a Graph, and changes those that it has.
#include "passes/edit.h"

#include "graph/names.h"
#include "graph/text/parse.h"

#include <string.h>

static IntArray copy_of(Graph *graph, const int *variables, int count) {
    IntArray copy = {0};
    for (int i = 0; i < count; i++)
        PUSH(graph->arena, copy, variables[i]);
    return copy;
}

Node *edit_add_node(Editor e, const char *kind, const int *inputs, int input_count) {
    Node *node = NEW(e.graph->arena, Node, 1);
    *node = (Node){kind, copy_of(e.graph, inputs, input_count), .line = e.like->line,
                   .column = e.like->column, .place = e.like->place};
    PUSH(e.graph->arena, e.block->nodes, node);
    return node;
}

static int add_output(Graph *graph, Node *node, TypeKind type) {
    int variable = graph_add_variable(graph, "added", type_simple(type), node);
    PUSH(graph->arena, node->outputs, variable);
    return variable;
}

int edit_add_value(Editor e, const char *kind, const int *inputs, int input_count) {
    return add_output(e.graph, edit_add_node(e, kind, inputs, input_count), TYPE_OTHER);
}

int edit_add_constant(Editor e, Datum value) {
    static const TypeKind TYPES[] = {[TENON_KIND_NONE] = TYPE_NONE,
                                     [TENON_KIND_BOOL] = TYPE_BOOL,
                                     [TENON_KIND_INT] = TYPE_INT,
                                     [TENON_KIND_FLOAT] = TYPE_FLOAT};
    Node *node = edit_add_node(e, "prim::Constant", NULL, 0);
    if (value.kind != TENON_KIND_NONE)
        PUSH(e.graph->arena, node->attributes, (Attribute){"value", .value = value});
    return add_output(e.graph, node, TYPES[value.kind]);
}

int edit_add_int(Editor e, int64_t number) {
    return edit_add_constant(e, (Datum){TENON_KIND_INT, .scalar.i64 = number});
}

void node_become(Graph *graph, Node *node, const char *kind, const int *inputs, int input_count) {
    node->kind = kind;
    node->inputs = copy_of(graph, inputs, input_count);
    node->attributes.count = 0;
}

void node_add_attribute(Graph *graph, Node *node, const char *name, const char *text) {
    if (node_attribute(node, name))
        return;
    Datum value = datum_constant_string(graph->arena, text, strlen(text));
    PUSH(graph->arena, node->attributes, (Attribute){name, .value = value});
}

// Given an int, `view` changes the dtype instead.
bool is_strict_reshape(const Graph *graph, const Node *node) {
    return is_listed(" aten::view aten::_unsafe_view aten::view_as ", node->kind) &&
           node->inputs.count == 2 &&
           graph->variables.items[node->inputs.items[1]].type->kind != TYPE_INT;
}

void node_let_view_copy(Graph *graph, Node *node) {
    if (!is_strict_reshape(graph, node))
        return;
    const char *kind = node_is(node, "aten::view_as") ? "aten::reshape_as" : "aten::reshape";
    node_become(graph, node, kind, node->inputs.items, node->inputs.count);
    node_add_attribute(graph, node, "overload", "");
}
