#include "ops/builtin/builtin.h"

// Keywords may have put the argument anywhere among the node's inputs.
static int input_holding(const Call *c, Value wanted) {
    for (int i = 0; i < c->given.count; i++) {
        Value input = c->given.items[i];
        if (input.kind == wanted.kind &&
            ((input.kind == TENON_KIND_TENSOR && input.tensor == wanted.tensor) ||
             (kind_has_items(input.kind) && input.list == wanted.list)))
            return i;
    }
    return NONE;
}

void use_builtin(Builder *b, const Call *c, Builtin builtin, const char *reason) {
    leave_to_host_on_gpu(b);
    int count = c->row->flags & MANY ? 2 : 1;
    if (c->node->outputs.count != count && (c->node->outputs.count || count > 1))
        invalid("gives %d values, but the node has %d outputs", count, c->node->outputs.count);
    for (int i = 0; i < BUILTIN_OPERANDS; i++)
        builtin.inputs[i] = i < c->args.count ? input_holding(c, c->args.items[i]) : NONE;
    b->builtin = builtin;
    unsupported("%s", reason);
}

TensorObject *builtin_result(const BuiltinCall *call, int index, DType dtype,
                             const Layout *layout) {
    must(call->allocate(call->allocate_context, call->results[index], TENON_CPU, dtype,
                        layout->rank, layout->sizes, layout->strides));
    return call->results[index]->tensor;
}
