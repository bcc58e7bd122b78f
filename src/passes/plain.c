// Two passes that only add what the tracer needs to know of a node: plain.h says why.
#include "passes/plain.h"

#include "graph/names.h"
#include "passes/edit.h"

#include <string.h>

// ---- The types of empty containers ----

// The Kind of the numbers in a list, however it nests; None for other types.
static Kind number_within(const Type *type) {
    static const Kind KINDS[TYPE_OTHER + 1] = {[TYPE_BOOL] = TENON_KIND_BOOL,
                                               [TYPE_INT] = TENON_KIND_INT,
                                               [TYPE_FLOAT] = TENON_KIND_FLOAT};
    if (type->kind != TYPE_LIST)
        return TENON_KIND_NONE;
    return type->items[0]->kind == TYPE_LIST ? number_within(type->items[0])
                                             : KINDS[type->items[0]->kind];
}

static void note_type(Editor e, Node *node, void *context) {
    (void)context;
    if (!node->inputs.count)
        return;
    const Type *type = graph_type(e.graph, node->inputs.items[0]);
    if (node_is(node, "prim::isinstance") && !strstr(type->text, "Any"))
        node_add_attribute(e.graph, node, "declared",
                           arena_print(e.graph->arena, "[%s]", type->text));
    if (!number_within(type) || node->inputs.count < 2 || node_attribute(node, "keywords") ||
        !is_listed(" aten::tensor aten::as_tensor ", node->kind) ||
        !graph_constant_of(e.graph, node->inputs.items[1], TENON_KIND_NONE))
        return;
    // `torch.tensor(numbers)` gets the dtype that one such number would have.
    int zero = edit_add_constant(e, (Datum){number_within(type), .scalar.bits = 0});
    node->inputs.items[1] = ADD_VALUE(e, "prim::dtype", ADD_VALUE(e, "aten::tensor", zero));
}

void graph_note_types(Graph *graph) {
    graph_edit(graph, note_type, NULL);
}

// ---- Text that is more than a message ----

static void mark_all(bool *is_needed, IntArray variables) {
    EACH (const int, variable, variables)
        is_needed[*variable] = true;
}

// Walks from the last node to the first, marking the variables that are needed for more than a
// message. A block's results all count as needed, so that one walk is enough even for a loop.
static void note_exact_text(Graph *graph, bool *is_needed, const Block *block) {
    static const char SHOWS[] = " prim::RaiseException prim::Print aten::warn aten::_print ";
    static const char FORMATS[] = " aten::format aten::percentFormat aten::str ";
    static const char PASSES_ON[] = " aten::add prim::TupleConstruct ";
    mark_all(is_needed, block->results);
    for (int i = block->nodes.count - 1; i >= 0; i--) {
        Node *node = block->nodes.items[i];
        EACH (const Block, inner, node->blocks)
            note_exact_text(graph, is_needed, inner);
        bool formats = is_listed(FORMATS, node->kind);
        bool is_message = node->outputs.count == 1 && !is_needed[node->outputs.items[0]] &&
                          (formats || is_listed(PASSES_ON, node->kind));
        if (is_message || is_listed(SHOWS, node->kind))
            continue;
        mark_all(is_needed, node->inputs);
        if (formats)
            node_add_attribute(graph, node, "exact", "1");
    }
}

void graph_note_exact_text(Graph *graph) {
    note_exact_text(graph, NEW(graph->arena, bool, graph->variables.count), &graph->body);
}
