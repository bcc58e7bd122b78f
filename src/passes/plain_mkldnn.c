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
                VARIABLES(node->inputs.items[0], edit_add_int(e, ROW_MAJOR)));
}

// (input, weight, bias, stride, padding, dilation, groups). Only a transposed convolution looks at
// its output padding.
static void become_convolution(Editor e, Node *node) {
    const int *x = node->inputs.items;
    int transposed = edit_add_constant(e, (Datum){TENON_KIND_BOOL, .scalar.bits = 0});
    int no_padding = ADD_VALUE(e, "prim::ListConstruct", edit_add_int(e, 0));
    node_become(e.graph, node, "aten::convolution",
                VARIABLES(x[0], x[1], x[2], x[3], x[4], x[5], transposed, no_padding, x[6]));
}

// The next node may write to either result, so one that is expanded is copied.
static void become_broadcast(Editor e, Node *node) {
    int pair = edit_add_value(e, "prim::ListConstruct", node->inputs);
    int expanded = ADD_VALUE(e, "aten::broadcast_tensors", pair);
    int results[2];
    for (int i = 0; i < 2; i++) {
        int item = ADD_VALUE(e, "aten::__getitem__", expanded, edit_add_int(e, i));
        results[i] = ADD_VALUE(e, "aten::contiguous", item);
    }
    pair = ADD_VALUE(e, "prim::ListConstruct", results[0], results[1]);
    node_become(e.graph, node, "prim::ListUnpack", VARIABLES(pair));
}

// The clamps have their bounds as attributes, which become operands. A node that lacks them stays
// as it is, and is refused if a run reaches it.
static void rename_node(Editor e, Node *node, const char *kind) {
    if (!starts_with(kind, "aten::hardtanh") && !starts_with(kind, "aten::clamp")) {
        node_become(e.graph, node, kind, node->inputs);
        return;
    }
    const Datum *least = node_attribute(node, "min_val");
    const Datum *most = node_attribute(node, "max_val");
    if (!least || !most || !kind_is_number(least->kind) || !kind_is_number(most->kind))
        return;
    int lower = edit_add_constant(e, *least);
    int upper = edit_add_constant(e, *most);
    node_become(e.graph, node, kind, VARIABLES(node->inputs.items[0], lower, upper));
}

static void undo_node(Editor e, Node *node, void *context) {
    bool *is_mkldnn = context; // by variable: whether it would have had oneDNN's layout
    if (!node->inputs.count || node->blocks.count)
        return;
    bool keeps_dtype = node->inputs.count < 2 ||
                       graph_constant_of(e.graph, node->inputs.items[1], TENON_KIND_NONE);
    bool has_mkldnn = false;
    EACH (const int, input, node->inputs)
        has_mkldnn |= is_mkldnn[*input];
    bool enters = node_is(node, "aten::to_mkldnn") && keeps_dtype;
    bool leaves = node_is(node, "aten::to_dense") && keeps_dtype && has_mkldnn;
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

static bool is_convolution(const Node *node) {
    return node_is(node, "prim::mkldnn_convolution");
}

// In a Graph without such a convolution, a `to_mkldnn` is the user's own, and must stay one.
void graph_undo_mkldnn(Graph *graph) {
    if (block_find_node(&graph->body, is_convolution))
        graph_edit(graph, undo_node, NEW(graph->arena, bool, graph->variables.count));
}
