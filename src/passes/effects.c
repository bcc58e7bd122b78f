// Whether a node may write to an operand, judged from its text alone. A wrong "yes" only costs a
// match, while a wrong "no" would change what the program computes, so doubt counts as yes.
#include "passes/effects.h"

#include "graph/names.h"

#include <string.h>

// These change a list, a dict or an object, though their names do not end in "_".
static const char MUTATORS[] = " append extend insert pop popitem remove clear reverse Delete "
                               "_set_item update setdefault SetAttr ";

// These update their running statistics unless one operand says not to.
static const char NORMS[] = " batch_norm native_batch_norm instance_norm _batch_norm_impl_index "
                            "_native_batch_norm_legit cudnn_batch_norm ";
enum { TRAINING_OPERAND = 5 };

// PyTorch prints `sin(x, out=y)` as `aten::sin(%x, %y)`, just as it prints `mul(x, y)`. So a tensor
// in last place counts as `out=`, unless it is the only operand or the operator is listed here,
// under the greatest number of operands that it takes with a tensor last and no `out=`.
static const char *const TENSOR_LAST[] = {
    [2] = " mul div true_divide floor_divide fmod remainder pow float_power atan2 hypot copysign "
          "xlogy logaddexp min max minimum maximum fmin fmax clamp_min clamp_max eq ne lt le gt ge "
          "logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor "
          "bitwise_left_shift bitwise_right_shift __and__ __or__ __xor__ __lshift__ __rshift__ "
          "matmul mm bmm mv dot outer prelu type_as view_as expand_as reshape_as masked_select "
          "take tanh_backward sigmoid_backward silu_backward ",
    [3] = " add sub rsub where lerp clamp clip masked_fill masked_scatter index_select linear ",
    [4] = " scatter scatter_add index_fill index_copy bilinear ",
    [6] = " lstm_cell gru_cell ",
};

bool is_named_in_place(const char *name) {
    size_t length = strlen(name);
    if (length > 4 && strncmp(name, "__", 2) == 0 && strcmp(name + length - 2, "__") == 0)
        return (name[2] == 'i' && !is_listed(" __is__ __isnot__ __invert__ ", name)) ||
               is_listed(" __setitem__ __delitem__ ", name);
    return length > 0 && name[length - 1] == '_';
}

// "out", "Tensor_out", "out_mode"
static bool has_out_overload(const Node *node) {
    const Datum *overload = node_attribute(node, "overload");
    return overload && overload->kind == TENON_KIND_STRING && strstr(overload->string->text, "out");
}

static bool may_end_in_out(const Graph *graph, const Node *node, const char *name) {
    int count = node->inputs.count;
    if (count < 2 ||
        graph->variables.items[node->inputs.items[count - 1]].type->kind != TYPE_TENSOR)
        return false;
    for (int most = count; most < COUNT_OF(TENSOR_LAST); most++)
        if (is_listed(TENSOR_LAST[most], name))
            return false;
    return true;
}

static bool may_be_training(const Graph *graph, const Node *node) {
    if (node->inputs.count <= TRAINING_OPERAND)
        return false;
    const Datum *training = graph_constant(graph, node->inputs.items[TRAINING_OPERAND]);
    return !training || training->kind != TENON_KIND_BOOL || training->scalar.truth;
}

bool node_may_write(const Graph *graph, const Node *node) {
    const char *colon = strrchr(node->kind, ':');
    const char *name = colon ? colon + 1 : node->kind;
    if (is_named_in_place(name) || is_listed(MUTATORS, name) || has_out_overload(node))
        return true;
    // A call may do anything. So does sorting a list, in place, unlike sorting a tensor.
    if (is_listed(" CallMethod CallFunction PythonOp ", name) ||
        (node_is(node, "aten::sort") && node->outputs.count < 2))
        return true;
    if (is_listed(NORMS, name) && may_be_training(graph, node))
        return true;
    return starts_with(node->kind, "aten::") && may_end_in_out(graph, node, name);
}
