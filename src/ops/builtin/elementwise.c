// Hands a builtin its operands as dense arrays of one layout, and shares those among the threads.
#include "ops/builtin/elementwise.h"

#include "base/parallel.h"

Tensor *call_on_elements(Builder *b, Builtin builtin, const char *reason, Tensor *x, Tensor *y) {
    Tensor *pair[] = {x, y};
    Layout layout = elementwise_layout(b, pair, COUNT_OF(pair));
    DType dtype = dtype_is_float(x->dtype) ? TENON_FLOAT64 : TENON_INT64;
    Value operands[2] = {0};
    for (int i = 0; i < COUNT_OF(pair); i++)
        if (pair[i])
            operands[i] = tensor_value(finish_as(b, pair[i], dtype, layout));
    return call_builtin(b, builtin, reason, COUNT_OF(operands), operands).items[0].tensor;
}

typedef struct Work {
    ElementLoop *loop;
    Elements elements;
} Work;

static void run_tasks(int64_t first, int64_t last, char *scratch, const void *context) {
    (void)scratch;
    const Work *work = context;
    work->loop(work->elements, first, last);
}

// All three tensors are dense and have one layout, so the loop can follow their memory.
void run_on_elements(const BuiltinCall *call, ElementLoop *loop) {
    enum { ELEMENT_CYCLES = 100 };
    const TensorObject *x = call->operands[0]->tensor;
    const Datum *y = call->operands[1];
    Elements elements = {
        .x = (const Scalar *)x->data,
        .y = y->kind == TENON_KIND_TENSOR ? (const Scalar *)y->tensor->data : NULL,
        .results = (Scalar *)builtin_result(call, 0, x->dtype, &x->layout)->data,
        .call = call,
    };
    Work work = {loop, elements};
    must(share_tasks(&(Tasks){run_tasks, &work, layout_count(&x->layout), ELEMENT_CYCLES, 0}));
}
