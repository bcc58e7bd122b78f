// How the nodes of a functional Graph use memory, which both passes of writes.h need to know.
#include "passes/writes.h"

#include "graph/names.h"

static bool starts_with_input(const Graph *graph, const Node *node) {
    return node->inputs.count >= 2 && !graph_producer(graph, node->inputs.items[0]);
}

bool is_write_back(const Graph *graph, const Node *node) {
    return node_is(node, "aten::copy_") && node->outputs.count == 1 &&
           starts_with_input(graph, node);
}

bool is_holds(const Graph *graph, const Node *node) {
    return node_is(node, "tenon::holds") && node->inputs.count == 2 && !node->outputs.count &&
           starts_with_input(graph, node);
}

static bool builds_sequence(const Node *node) {
    return node && is_listed(" prim::ListConstruct prim::TupleConstruct ", node->kind);
}

IntArray items_of(const Graph *graph, int *variable) {
    const Node *producer = graph_producer(graph, *variable);
    return builds_sequence(producer) ? producer->inputs : (IntArray){variable, 1, 1};
}

IntArray all_items_of(Arena *arena, const Graph *graph, IntArray variables) {
    IntArray all = {0};
    EACH (int, variable, variables)
        append_variables(arena, &all, items_of(graph, variable));
    return all;
}

MemoryUse memory_use(EffectSources *sources, const Graph *graph, const Node *node) {
    static const char READS_NO_ELEMENTS[] =
        " aten::sym_size aten::sym_stride aten::sym_numel aten::sym_storage_offset ";
    Arena *arena = sources->table.arena;
    MemoryUse use = {0};
    // A block may return an alias of anything that it sees.
    if (node->blocks.count) {
        node_collect_uses(arena, node, &use.lost);
        return (MemoryUse){.lost = all_items_of(arena, graph, use.lost)};
    }
    if (!node->inputs.count || is_listed(READS_NO_ELEMENTS, node->kind))
        return use;
    const unsigned *effects = effects_of_node(sources, graph, node);
    int first = is_write_back(graph, node) || is_holds(graph, node);
    for (int i = first; i < node->inputs.count; i++) {
        int *input = &node->inputs.items[i];
        bool is_followed =
            (i == 0 || builds_sequence(node)) && !builds_sequence(graph_producer(graph, *input));
        if (effects[i] & EFFECTS_THAT_WRITE || (effects[i] & EFFECTS_THAT_SHARE && !is_followed))
            append_variables(arena, &use.lost, items_of(graph, input));
        else if (!builds_sequence(node))
            append_variables(arena, &use.read, items_of(graph, input));
    }
    use.gives_view = effects[0] & EFFECTS_THAT_SHARE && !builds_sequence(node);
    return use;
}
