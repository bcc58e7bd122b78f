#include "passes/plain.h"

#include "graph/names.h"
#include "graph/text/parse.h"

#include <string.h>

// ---- Adding nodes ----

Node *block_add_node(Graph *graph, Block *block, const Node *like, const char *kind,
                     const int *inputs, int input_count) {
    Node *node = NEW(graph->arena, Node, 1);
    *node = (Node){kind, .line = like->line, .column = like->column, .place = like->place};
    for (int i = 0; i < input_count; i++)
        PUSH(graph->arena, node->inputs, inputs[i]);
    PUSH(graph->arena, block->nodes, node);
    return node;
}

static int add_output(Graph *graph, Node *node, TypeKind type) {
    int variable = graph_add_variable(graph, "added", type_simple(type), node);
    PUSH(graph->arena, node->outputs, variable);
    return variable;
}

int block_add_value(Graph *graph, Block *block, const Node *like, const char *kind,
                    const int *inputs, int input_count) {
    Node *node = block_add_node(graph, block, like, kind, inputs, input_count);
    return add_output(graph, node, TYPE_OTHER);
}

int block_add_constant(Graph *graph, Block *block, const Node *like, Datum value) {
    static const TypeKind TYPES[] = {[TENON_KIND_NONE] = TYPE_NONE,
                                     [TENON_KIND_BOOL] = TYPE_BOOL,
                                     [TENON_KIND_INT] = TYPE_INT,
                                     [TENON_KIND_FLOAT] = TYPE_FLOAT};
    Node *node = block_add_node(graph, block, like, "prim::Constant", NULL, 0);
    if (value.kind != TENON_KIND_NONE)
        PUSH(graph->arena, node->attributes, (Attribute){"value", .value = value});
    return add_output(graph, node, TYPES[value.kind]);
}

static void set_attribute(Graph *graph, Node *node, const char *name, const char *text) {
    Datum value = datum_constant_string(graph->arena, text, strlen(text));
    if (!node_attribute(node, name))
        PUSH(graph->arena, node->attributes, (Attribute){name, .value = value});
}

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

// `torch.tensor(numbers)` gets the dtype that one such number would have.
static void give_dtype(Graph *graph, Block *block, Node *node, Kind number) {
    int zero = block_add_constant(graph, block, node, (Datum){number, .scalar.bits = 0});
    int example = ADD_VALUE(graph, block, node, "aten::tensor", zero);
    node->inputs.items[1] = ADD_VALUE(graph, block, node, "prim::dtype", example);
}

static void note_type(Graph *graph, Block *block, Node *node) {
    const Type *type = graph->variables.items[node->inputs.items[0]].type;
    if (node_is(node, "prim::isinstance") && !strstr(type->text, "Any"))
        set_attribute(graph, node, "declared", arena_print(graph->arena, "[%s]", type->text));
    if (!number_within(type) || node->inputs.count < 2 || node_attribute(node, "keywords") ||
        !is_listed(" aten::tensor aten::as_tensor ", node->kind))
        return;
    const Datum *dtype = graph_constant(graph, node->inputs.items[1]);
    if (dtype && dtype->kind == TENON_KIND_NONE)
        give_dtype(graph, block, node, number_within(type));
}

static void note_types(Graph *graph, Block *block) {
    Block noted = {0};
    for (int i = 0; i < block->nodes.count; i++) {
        Node *node = block->nodes.items[i];
        EACH (Block, inner, node->blocks)
            note_types(graph, inner);
        if (node->inputs.count)
            note_type(graph, &noted, node);
        PUSH(graph->arena, noted.nodes, node);
    }
    block->nodes = noted.nodes;
}

void graph_note_types(Graph *graph) {
    note_types(graph, &graph->body);
}

// ---- Text that is more than a message ----

static void mark_all(bool *is_needed, IntArray variables) {
    EACH (const int, variable, variables)
        is_needed[*variable] = true;
}

// From the last node to the first. A loop's results count as needed, which spares a fixed point.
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
            set_attribute(graph, node, "exact", "1");
    }
}

void graph_note_exact_text(Graph *graph) {
    note_exact_text(graph, NEW(graph->arena, bool, graph->variables.count), &graph->body);
}
