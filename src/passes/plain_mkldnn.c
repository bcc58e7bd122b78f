// torch.jit.optimize_for_inference moves convolutions, and the work around them, to tensors in
// oneDNN's own layout. Its nodes cannot be handed to PyTorch, whose functions for them read the
// node itself. Tenon chooses layouts anyway, so here those tensors become ordinary ones:
//
//     m = to_mkldnn(x)                            m = clone(x)
//     y = mkldnn_convolution(m, w, ...)     =>    y = convolution(m, w, ...)
//     z = to_dense(MKLDNNHardSwish_(y))           z = clone(hardswish_(y))
#include "passes/plain.h"

#include "graph/names.h"

#include <string.h>

// These keep their operands. PyTorch works in place only on a tensor that nothing reads afterwards.
static const char *const RENAMED[][2] = {
    {"prim::MKLDNNHardSwish", "aten::hardswish"},
    {"prim::MKLDNNHardSigmoid", "aten::hardsigmoid"},
    {"prim::MKLDNNScalarMul", "aten::mul"},
    {"prim::MKLDNNHardTanh", "aten::hardtanh"},
    {"prim::MKLDNNClamp", "aten::clamp"},
    {"prim::MKLDNNLayerNorm", "aten::layer_norm"},
    {"prim::MKLDNNHardSwish_", "aten::hardswish_"},
    {"prim::MKLDNNHardSigmoid_", "aten::hardsigmoid_"},
    {"prim::MKLDNNScalarMul_", "aten::mul_"},
    {"prim::MKLDNNHardTanh_", "aten::hardtanh_"},
    {"prim::MKLDNNClamp_", "aten::clamp_"},
    {"prim::MKLDNNLayerNorm_", "aten::layer_norm"},
};

typedef struct Undoer {
    Graph *graph;
    Block *block;    // which gets the nodes that another needs before it
    bool *is_mkldnn; // by variable, for those that the Graph had
} Undoer;

static int constant(const Undoer *u, const Node *node, Datum value) {
    return block_add_constant(u->graph, u->block, node, value);
}

static void become(const Undoer *u, Node *node, const char *kind, const int *inputs, int count) {
    node->kind = kind;
    node->inputs =
        (IntArray){arena_copy(u->graph->arena, inputs, (size_t)count * sizeof(int)), count, count};
    node->attributes.count = 0;
}

// Both conversions copy, and what comes back is row-major.
static void become_copy(const Undoer *u, Node *node) {
    int row_major = constant(u, node, (Datum){TENON_KIND_INT, .scalar.i64 = 0});
    become(u, node, "aten::clone", (int[]){node->inputs.items[0], row_major}, 2);
}

// (input, weight, bias, stride, padding, dilation, groups). Only a transposed convolution looks at
// its output padding.
static void become_convolution(const Undoer *u, Node *node) {
    const int *x = node->inputs.items;
    int transposed = constant(u, node, (Datum){TENON_KIND_BOOL, .scalar.bits = 0});
    int zero = constant(u, node, (Datum){TENON_KIND_INT, .scalar.i64 = 0});
    int no_padding = ADD_VALUE(u->graph, u->block, node, "prim::ListConstruct", zero);
    int inputs[] = {x[0], x[1], x[2], x[3], x[4], x[5], transposed, no_padding, x[6]};
    become(u, node, "aten::convolution", inputs, COUNT_OF(inputs));
}

// The next node may write to either result, so one that is expanded is copied.
static void become_broadcast(const Undoer *u, Node *node) {
    const int *x = node->inputs.items;
    int pair = ADD_VALUE(u->graph, u->block, node, "prim::ListConstruct", x[0], x[1]);
    int expanded = ADD_VALUE(u->graph, u->block, node, "aten::broadcast_tensors", pair);
    int results[2];
    for (int i = 0; i < 2; i++) {
        int index = constant(u, node, (Datum){TENON_KIND_INT, .scalar.i64 = i});
        int item = ADD_VALUE(u->graph, u->block, node, "aten::__getitem__", expanded, index);
        results[i] = ADD_VALUE(u->graph, u->block, node, "aten::contiguous", item);
    }
    pair = ADD_VALUE(u->graph, u->block, node, "prim::ListConstruct", results[0], results[1]);
    become(u, node, "prim::ListUnpack", &pair, 1);
}

// A node that lacks its bounds stays as it is, and is refused if a run reaches it.
static void rename_node(const Undoer *u, Node *node, const char *kind) {
    if (!starts_with(kind, "aten::hardtanh") && !starts_with(kind, "aten::clamp")) {
        become(u, node, kind, node->inputs.items, node->inputs.count);
        return;
    }
    const Datum *least = node_attribute(node, "min_val");
    const Datum *most = node_attribute(node, "max_val");
    if (!least || !most || !kind_is_number(least->kind) || !kind_is_number(most->kind))
        return;
    int lower = constant(u, node, *least);
    become(u, node, kind, (int[]){node->inputs.items[0], lower, constant(u, node, *most)}, 3);
}

static bool keeps_dtype(const Undoer *u, const Node *node) {
    const Datum *dtype =
        node->inputs.count > 1 ? graph_constant(u->graph, node->inputs.items[1]) : &(Datum){0};
    return dtype && dtype->kind == TENON_KIND_NONE;
}

static void undo_node(const Undoer *u, Node *node) {
    bool has_mkldnn = false;
    EACH (const int, input, node->inputs)
        has_mkldnn |= u->is_mkldnn[*input];
    bool enters = node_is(node, "aten::to_mkldnn") && keeps_dtype(u, node);
    bool leaves = node_is(node, "aten::to_dense") && keeps_dtype(u, node) && has_mkldnn;
    EACH (const int, output, node->outputs)
        u->is_mkldnn[*output] = enters || (has_mkldnn && !leaves);
    if (enters || leaves)
        become_copy(u, node);
    else if (node_is(node, "prim::mkldnn_convolution") && node->inputs.count == 7)
        become_convolution(u, node);
    else if (node_is(node, "prim::BroadcastMKLDNNTensors") && node->inputs.count == 2)
        become_broadcast(u, node);
    for (int i = 0; i < COUNT_OF(RENAMED); i++)
        if (node_is(node, RENAMED[i][0]))
            rename_node(u, node, RENAMED[i][1]);
}

static void undo_block(Undoer u, Block *block) {
    Block undone = {0};
    u.block = &undone;
    for (int i = 0; i < block->nodes.count; i++) {
        Node *node = block->nodes.items[i];
        EACH (Block, inner, node->blocks)
            undo_block(u, inner);
        if (node->inputs.count && !node->blocks.count)
            undo_node(&u, node);
        PUSH(u.graph->arena, undone.nodes, node);
    }
    block->nodes = undone.nodes;
}

// Without one of these, a `to_mkldnn` is the user's own, and its result must be what it says.
static bool is_convolution(const Node *node) {
    return node_is(node, "prim::mkldnn_convolution");
}

void graph_undo_mkldnn(Graph *graph) {
    if (block_has_node(&graph->body, is_convolution))
        undo_block((Undoer){graph, NULL, NEW(graph->arena, bool, graph->variables.count)},
                   &graph->body);
}
