// Questions about the nodes of a functional Graph, which both passes of writes.h ask.
#include "passes/writes.h"

#include "graph/names.h"

bool is_write_back(const Graph *graph, const Node *node) {
    return node_is(node, "aten::copy_") && node->inputs.count >= 2 && node->outputs.count == 1 &&
           !graph->variables.items[node->inputs.items[0]].producer;
}

bool reads_no_elements(const Node *node) {
    return is_listed(" aten::sym_size aten::sym_stride aten::sym_numel aten::sym_storage_offset ",
                     node->kind);
}

bool builds_sequence(const Node *node) {
    return node_is(node, "prim::ListConstruct") || node_is(node, "prim::TupleConstruct");
}

IntArray items_of(const Graph *graph, int *variable) {
    const Node *producer = graph->variables.items[*variable].producer;
    return producer && builds_sequence(producer) ? producer->inputs : (IntArray){variable, 1, 1};
}

bool alias_is_followed(const Graph *graph, const Node *node, int position) {
    const Node *producer = graph->variables.items[node->inputs.items[position]].producer;
    if (producer && builds_sequence(producer))
        return false;
    return position == 0 || builds_sequence(node);
}
