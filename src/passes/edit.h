// Small edits of a Graph, which the passes share.
#pragma once

#include "graph/graph.h"

// A pass rebuilds a block by walking its old nodes and pushing each onto a new one. Nodes that it
// adds meanwhile land before the one that it is looking at, and take that node's source line.
typedef struct Editor {
    Graph *graph;
    Block *block;     // that is being filled
    const Node *like; // whose place in the source new nodes take
} Editor;

// The node has no outputs.
Node *edit_add_node(Editor e, const char *kind, const int *inputs, int input_count);
// These give the one output of a new node.
int edit_add_value(Editor e, const char *kind, const int *inputs, int input_count);
int edit_add_constant(Editor e, Datum value); // None, a bool, an int or a float
int edit_add_int(Editor e, int64_t number);

// ADD_VALUE(e, "aten::add", a, b)
#define ADD_VALUE(e, kind, ...)                                                                    \
    edit_add_value(e, kind, (int[]){__VA_ARGS__}, COUNT_OF(((int[]){__VA_ARGS__})))

// Makes the node a call of another operator. It keeps its outputs, and loses its attributes.
void node_become(Graph *graph, Node *node, const char *kind, const int *inputs, int input_count);
// Does nothing if the node has an attribute of this name.
void node_add_attribute(Graph *graph, Node *node, const char *name, const char *text);

// `view` and its like give a tensor other sizes, and fail if its strides do not allow that.
bool is_strict_reshape(const Graph *graph, const Node *node);
// Turns such a node into a `reshape`, which copies where the other would fail.
void node_let_view_copy(Graph *graph, Node *node);
