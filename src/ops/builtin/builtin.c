// Hands an operator over to a builtin while tracing, and allocates its results while it runs.
#include "ops/builtin/builtin.h"

void use_builtin(Builder *b, const Call *c, Builtin builtin, const char *reason) {
    leave_to_host_libraries(b);
    int count = c->row->flags & MANY ? 2 : 1;
    if (c->node->outputs.count != count && (c->node->outputs.count || count > 1))
        invalid("gives %d values, but the node has %d outputs", count, c->node->outputs.count);
    for (int i = 0; i < BUILTIN_OPERANDS; i++) {
        Kind kind = i < c->args.count ? c->args.items[i].kind : TENON_KIND_NONE;
        builtin.inputs[i] = kind == TENON_KIND_TENSOR || kind_has_items(kind) ? c->places[i] : NONE;
    }
    b->builtin = builtin;
    unsupported("%s", reason);
}

TensorObject *builtin_result(const BuiltinCall *call, int index, DType dtype,
                             const Layout *layout) {
    must(call->allocate(call->allocate_context, call->results[index], TENON_CPU, dtype,
                        layout->rank, layout->sizes, layout->strides));
    return call->results[index]->tensor;
}
