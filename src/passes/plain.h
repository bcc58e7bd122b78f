// Passes that a Graph takes before it is run, for what the tracer cannot see from one node.
#ifndef TENON_GRAPH_PLAIN_H
#define TENON_GRAPH_PLAIN_H

#include "graph/graph.h"

// Turns the nodes that torch.jit.optimize_for_inference makes back into plain operators.
void graph_undo_mkldnn(Graph *graph);

// Gives the nodes whose result depends on the type of an empty list or dict that type.
void graph_note_types(Graph *graph);

// Gives the attribute "exact" to each node that formats text which is more than a message.
void graph_note_exact_text(Graph *graph);

// For passes. Each adds a node to the end of the block, at the place of `like`.
Node *block_add_node(Graph *graph, Block *block, const Node *like, const char *kind,
                     const int *inputs, int input_count);
int block_add_value(Graph *graph, Block *block, const Node *like, const char *kind,
                    const int *inputs, int input_count);
int block_add_constant(Graph *graph, Block *block, const Node *like, Datum value);

// A new node's one output: ADD_VALUE(graph, block, like, "aten::add", a, b).
#define ADD_VALUE(graph, block, like, kind, ...)                                                   \
    block_add_value(graph, block, like, kind, (int[]){__VA_ARGS__},                                \
                    COUNT_OF(((int[]){__VA_ARGS__})))

#endif
