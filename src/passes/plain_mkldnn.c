// torch.jit.optimize_for_inference moves convolutions, and the work around them, to tensors in
// oneDNN's own layout. Its nodes cannot be handed to PyTorch, whose functions for them read the
// node itself. Tenon chooses layouts anyway, so here those tensors become ordinary ones:
//
//     m = to_mkldnn(x)                            m = clone(x)
//     y = mkldnn_convolution(m, w, ...)     =>    y = convolution(m, w, ...)
//     z = to_dense(MKLDNNHardSwish_(y))           z = clone(hardswish_(y))
#include "passes/plain.h"

#include "graph/names.h"
#include "passes/edit.h"

// These become a plain operator with the same operands. `layer_norm` has no in-place form, and
// needs none: PyTorch works in place only on a tensor that nothing reads afterwards.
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

// Both conversions copy, and what comes back is row-major.
static void become_copy(Editor e, Node *node) {
    enum { ROW_MAJOR = 0 };
    node_become(e.graph, node, "aten::clone",
                (int[]){node->inputs.items[0], edit_add_int(e, ROW_MAJOR)}, 2);
}

// (input, weight, bias, stride, padding, dilation, groups). Only a transposed convolution looks at
// its output padding.
static void become_convolution(Editor e, Node *node) {
    const int *x = node->inputs.items;
    int transposed = edit_add_constant(e, (Datum){TENON_KIND_BOOL, .scalar.bits = 0});
    int no_padding = ADD_VALUE(e, "prim::ListConstruct", edit_add_int(e, 0));
    int inputs[] = {x[0], x[1], x[2], x[3], x[4], x[5], transposed, no_padding, x[6]};
    node_become(e.graph, node, "aten::convolution", inputs, COUNT_OF(inputs));
}

// The next node may write to either result, so one that is expanded is copied.
static void become_broadcast(Editor e, Node *node) {
    int pair = edit_add_value(e, "prim::ListConstruct", node->inputs.items, 2);
    int expanded = ADD_VALUE(e, "aten::broadcast_tensors", pair);
    int results[2];
    for (int i = 0; i < 2; i++) {
        int item = ADD_VALUE(e, "aten::__getitem__", expanded, edit_add_int(e, i));
        results[i] = ADD_VALUE(e, "aten::contiguous", item);
    }
    pair = edit_add_value(e, "prim::ListConstruct", results, 2);
    node_become(e.graph, node, "prim::ListUnpack", &pair, 1);
}

// The clamps have their bounds as attributes, which become operands. A node that lacks them stays
// as it is, and is refused if a run reaches it.
static void rename_node(Editor e, Node *node, const char *kind) {
    if (!starts_with(kind, "aten::hardtanh") && !starts_with(kind, "aten::clamp")) {
        node_become(e.graph, node, kind, node->inputs.items, node->inputs.count);
        return;
    }
    const Datum *least = node_attribute(node, "min_val");
    const Datum *most = node_attribute(node, "max_val");
    if (!least || !most || !kind_is_number(least->kind) || !kind_is_number(most->kind))
        return;
    int lower = edit_add_constant(e, *least);
    int upper = edit_add_constant(e, *most);
    node_become(e.graph, node, kind, (int[]){node->inputs.items[0], lower, upper}, 3);
}

static bool keeps_dtype(const Graph *graph, const Node *node) {
    if (node->inputs.count < 2)
        return true;
    const Datum *dtype = graph_constant(graph, node->inputs.items[1]);
    return dtype && dtype->kind == TENON_KIND_NONE;
}

// `is_mkldnn` says which variables would have had oneDNN's layout.
static void undo_node(Editor e, Node *node, bool *is_mkldnn) {
    bool has_mkldnn = false;
    EACH (const int, input, node->inputs)
        has_mkldnn |= is_mkldnn[*input];
    bool enters = node_is(node, "aten::to_mkldnn") && keeps_dtype(e.graph, node);
    bool leaves = node_is(node, "aten::to_dense") && keeps_dtype(e.graph, node) && has_mkldnn;
    EACH (const int, output, node->outputs)
        is_mkldnn[*output] = enters || (has_mkldnn && !leaves);
    if (enters || leaves)
        become_copy(e, node);
    else if (node_is(node, "prim::mkldnn_convolution") && node->inputs.count == 7)
        become_convolution(e, node);
    else if (node_is(node, "prim::BroadcastMKLDNNTensors") && node->inputs.count == 2)
        become_broadcast(e, node);
    for (int i = 0; i < COUNT_OF(RENAMED); i++)
        if (node_is(node, RENAMED[i][0]))
            rename_node(e, node, RENAMED[i][1]);
}

static void undo_block(Graph *graph, Block *block, bool *is_mkldnn) {
    Block undone = {0};
    for (int i = 0; i < block->nodes.count; i++) {
        Node *node = block->nodes.items[i];
        EACH (Block, inner, node->blocks)
            undo_block(graph, inner, is_mkldnn);
        if (node->inputs.count && !node->blocks.count)
            undo_node((Editor){graph, &undone, node}, node, is_mkldnn);
        PUSH(graph->arena, undone.nodes, node);
    }
    block->nodes = undone.nodes;
}

static bool is_convolution(const Node *node) {
    return node_is(node, "prim::mkldnn_convolution");
}

// In a Graph without such a convolution, a `to_mkldnn` is the user's own, and must stay one.
void graph_undo_mkldnn(Graph *graph) {
    if (block_has_node(&graph->body, is_convolution))
        undo_block(graph, &graph->body, NEW(graph->arena, bool, graph->variables.count));
}
