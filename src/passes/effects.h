// Whether a node may write to an operand, for the rewriter and the readers of files.
#ifndef TENON_GRAPH_EFFECTS_H
#define TENON_GRAPH_EFFECTS_H

#include "graph/graph.h"

// Whether the node may change one of its operands. In doubt, it may.
bool node_may_write(const Graph *graph, const Node *node);
// `add_` and `__iand__`, but not `__and__` or `__is__`.
bool is_named_in_place(const char *name);

#endif
