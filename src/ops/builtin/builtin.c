// Ends a region at a call of a builtin, or finds the results that the call has given.
#include "ops/builtin/builtin.h"

#include <assert.h>

// The call takes the place after those that the lowering has come to.
static _Noreturn void end_region(Builder *b, Builtin builtin, const char *reason, int count,
                                 const Value *operands) {
    assert(count <= BUILTIN_OPERANDS && builtin.result_count <= BUILTIN_RESULTS);
    Carry *carry = &b->carry;
    const Value *earlier = carry->calls ? list_items(b, carry->calls).items : NULL;
    carry->calls = sequence_of(b, TENON_KIND_TUPLE, earlier, earlier ? carry->used : 0).list;
    list_append(b, carry->calls, sequence_of(b, TENON_KIND_TUPLE, operands, count));
    b->builtin = builtin;
    b->builtin.result_count = (int)max_int(builtin.result_count, 1);
    unsupported("%s", reason);
}

Values call_builtin(Builder *b, Builtin builtin, const char *reason, int count,
                    const Value *operands) {
    leave_to_host_libraries(b);
    Carry *carry = &b->carry;
    if (carry->sample && !carry->calls) {
        Value earlier = value_of_variable(b, carry->variable, carry->sample);
        carry->calls = earlier.kind == TENON_KIND_NONE ? NULL : earlier.list;
    }
    Values calls = carry->calls ? list_items(b, carry->calls) : (Values){0};
    assert(carry->used >= 0);
    if (carry->used < calls.count)
        return list_items(b, calls.items[carry->used++].list);
    end_region(b, builtin, reason, count, operands);
}

void repeat_builtin(Builder *b, Builtin builtin, const char *reason, int count,
                    const Value *operands) {
    b->carry.used--;
    end_region(b, builtin, reason, count, operands);
}

Value use_builtin(Builder *b, const Call *c, Builtin builtin, const char *reason) {
    Value operands[2] = {0};
    for (int i = 0; i < min_int(COUNT_OF(operands), c->args.count); i++)
        if (c->args.items[i].kind == TENON_KIND_TENSOR || kind_has_items(c->args.items[i].kind))
            operands[i] = c->args.items[i];
    int outputs = c->node->outputs.count;
    builtin.finishes = c->node == b->carry.node && outputs == max_int(builtin.result_count, 1);
    Values results = call_builtin(b, builtin, reason, COUNT_OF(operands), operands);
    return c->row->flags & MANY ? sequence_of(b, TENON_KIND_TUPLE, results.items, results.count)
                                : results.items[0];
}

TensorObject *builtin_result(const BuiltinCall *call, int index, DType dtype,
                             const Layout *layout) {
    must(call->allocate(call->allocate_context, call->results[index], TENON_CPU, dtype,
                        layout->rank, layout->sizes, layout->strides));
    return call->results[index]->tensor;
}

// The setting is the dtype of the result.
static void run_item(const BuiltinCall *call) {
    const TensorObject *x = call->operands[0]->tensor;
    DType dtype = (DType)call->settings[0];
    Scalar element = scalar_load(x->dtype, x->data, 0);
    double number = scalar_to_double(x->dtype, element);
    if (dtype == TENON_INT64 && !(number >= dtype_lowest(dtype) && number <= dtype_highest(dtype)))
        invalid("value cannot be converted to type int64 without overflow");
    *call->results[0] = (Datum){dtype_kind(dtype), .scalar = scalar_cast(dtype, x->dtype, element)};
}

Tensor *read_number(Builder *b, Tensor *x, DType dtype) {
    assert(count_of(x) == 1);
    const char *reason =
        device_of(x) == TENON_CPU ? "it needs the value of a tensor" : "it waits for a GPU";
    Builtin item = {run_item, .settings = {dtype}};
    return CALL_BUILTIN(b, item, reason, tensor_value(x)).items[0].tensor;
}

// The operands are on the CPU already.
static void run_nothing(const BuiltinCall *call) {
    tenon_value_assign(call->results[0], call->operands[0]);
}

Tensor *on_cpu(Builder *b, Tensor *x) {
    if (device_of(x) == TENON_CPU)
        return x;
    Builtin fetch = {run_nothing, .moves = true, .destination = TENON_CPU};
    return CALL_BUILTIN(b, fetch, "it waits for a GPU", tensor_value(x)).items[0].tensor;
}
