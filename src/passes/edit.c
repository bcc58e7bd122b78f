// Adds nodes to a Graph, and changes those that it has.
#include "passes/edit.h"

#include "graph/names.h"
#include "graph/text/parse.h"

#include <string.h>

static void edit_block(Graph *graph, Block *block, void (*edit)(Editor, Node *, void *),
                       void *context) {
    Block edited = {0};
    for (int i = 0; i < block->nodes.count; i++) {
        Node *node = block->nodes.items[i];
        EACH (Block, inner, node->blocks)
            edit_block(graph, inner, edit, context);
        edit((Editor){graph, &edited, node}, node, context);
        PUSH(graph->arena, edited.nodes, node);
    }
    block->nodes = edited.nodes;
}

void graph_edit(Graph *graph, void (*edit)(Editor, Node *, void *), void *context) {
    edit_block(graph, &graph->body, edit, context);
}

Node *edit_add_node(Editor e, const char *kind, IntArray inputs) {
    Node *node = NEW(e.graph->arena, Node, 1);
    *node = (Node){.line = e.like->line, .column = e.like->column, .place = e.like->place};
    node_become(e.graph, node, kind, inputs);
    PUSH(e.graph->arena, e.block->nodes, node);
    return node;
}

int graph_add_unnamed(Graph *graph, const Type *type, Node *producer) {
    const char *name = arena_print(graph->arena, "%d", graph->variables.count);
    return graph_add_variable(graph, name, type, producer);
}

int node_add_output(Graph *graph, Node *node) {
    int variable = graph_add_unnamed(graph, type_simple(TYPE_OTHER), node);
    PUSH(graph->arena, node->outputs, variable);
    return variable;
}

int edit_add_value(Editor e, const char *kind, IntArray inputs) {
    return node_add_output(e.graph, edit_add_node(e, kind, inputs));
}

int edit_add_constant(Editor e, Datum value) {
    Node *node = edit_add_node(e, "prim::Constant", (IntArray){0});
    if (value.kind != TENON_KIND_NONE)
        PUSH(e.graph->arena, node->attributes, (Attribute){"value", .value = value});
    PUSH(e.graph->arena, node->outputs,
         graph_add_unnamed(e.graph, type_of_scalar(value.kind), node));
    return node->outputs.items[0];
}

int edit_add_int(Editor e, int64_t number) {
    return edit_add_constant(e, (Datum){TENON_KIND_INT, .scalar.i64 = number});
}

void node_become(Graph *graph, Node *node, const char *kind, IntArray inputs) {
    node->kind = kind;
    node->inputs = (IntArray){0};
    append_variables(graph->arena, &node->inputs, inputs);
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
           node->inputs.count == 2 && graph_type(graph, node->inputs.items[1])->kind != TYPE_INT;
}

void node_let_view_copy(Graph *graph, Node *node) {
    if (!is_strict_reshape(graph, node))
        return;
    const char *kind = node_is(node, "aten::view_as") ? "aten::reshape_as" : "aten::reshape";
    node_become(graph, node, kind, node->inputs);
    node_add_attribute(graph, node, "overload", "");
}
