// Adding nodes to a Graph and changing them, for the passes and the loaders.
#pragma once

#include "graph/graph.h"

// Says where new nodes go.
typedef struct Editor {
    Graph *graph;
    Block *block;     // they go to its end
    const Node *like; // they take its place in the source
} Editor;

// Calls `edit` on each node, after those in its blocks. The nodes that it adds land just before the
// one that it was given.
void graph_edit(Graph *graph, void (*edit)(Editor e, Node *node, void *context), void *context);

// The node has no outputs.
Node *edit_add_node(Editor e, const char *kind, IntArray inputs);
// These give the one output of a new node. A constant is None, a number or a string.
int edit_add_value(Editor e, const char *kind, IntArray inputs);
int edit_add_constant(Editor e, Datum value);
int edit_add_int(Editor e, int64_t number);

// Some variables, as in `edit_add_value(e, "aten::add", VARIABLES(a, b))`.
#define VARIABLES(...) ((IntArray){(int[]){__VA_ARGS__}, .count = COUNT_OF(((int[]){__VA_ARGS__}))})
#define ADD_VALUE(e, kind, ...) edit_add_value(e, kind, VARIABLES(__VA_ARGS__))

// A new variable that is named by its number. `producer` is NULL for a parameter.
int graph_add_unnamed(Graph *graph, const Type *type, Node *producer);
// Gives the node one more output, of the type Any.
int node_add_output(Graph *graph, Node *node);
// Makes the node a call of another operator. It keeps its outputs, and loses its attributes.
void node_become(Graph *graph, Node *node, const char *kind, IntArray inputs);
// Does nothing if the node has an attribute of this name.
void node_add_attribute(Graph *graph, Node *node, const char *name, const char *text);

// `view` and its like give a tensor other sizes, and fail if its strides do not allow that.
bool is_strict_reshape(const Graph *graph, const Node *node);
// Turns such a node into a `reshape`, which copies where the other would fail.
void node_let_view_copy(Graph *graph, Node *node);
