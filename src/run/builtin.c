// Runs a builtin (ops/builtin/builtin.h) on the operands that a region has left for it, and puts
// its results in their place.
#include "ops/builtin/builtin.h"
#include "run/model.h"

typedef struct BuiltinRun {
    tenon_instance *instance;
    const Builtin *builtin;
    BuiltinCall call;
    Datum copies[BUILTIN_OPERANDS]; // on the CPU, of operands that are elsewhere
} BuiltinRun;

// A builtin looks no deeper than the items of a list. NONE if there is no tensor.
static Device device_within(const Datum *operand) {
    if (!operand || operand->kind == TENON_KIND_TENSOR)
        return operand ? operand->tensor->device : NONE;
    Device device = NONE;
    for (size_t i = 0; i < tenon_value_count(operand); i++) {
        const Datum *item = tenon_value_item(operand, i);
        if (item->kind == TENON_KIND_TENSOR && device != NONE && item->tensor->device != device)
            fail(TENON_ERROR_INVALID, "expected all tensors to be on the same device");
        device = item->kind == TENON_KIND_TENSOR ? item->tensor->device : device;
    }
    return device;
}

// A weight of an ONNX file may lie at any address, and is then copied in each call. Keeping the
// copy would double its memory for little gain: ONNX's operators give a weight to a builtin only
// to sort, search or transform all of it. A gather from one is a kernel, which takes any address.
static bool is_aligned(const Datum *operand) {
    const TensorObject *x = operand->kind == TENON_KIND_TENSOR ? operand->tensor : NULL;
    return !x || (uintptr_t)x->data % (size_t)dtype_size(dtype_part(x->dtype)) == 0;
}

// Copies the operands to the CPU, and returns the first other device that one was on, if any.
static Device bring_operands_to_cpu(BuiltinRun *run) {
    Device device = TENON_CPU;
    for (int i = 0; i < BUILTIN_OPERANDS; i++) {
        Device own = device_within(run->call.operands[i]);
        if (own == NONE || (own == TENON_CPU && is_aligned(run->call.operands[i])))
            continue;
        device = device == TENON_CPU ? own : device;
        must(instance_deep_copy(run->instance, &run->copies[i], run->call.operands[i], TENON_CPU));
        run->call.operands[i] = &run->copies[i];
    }
    return device;
}

static void call_function(void *context) {
    BuiltinRun *run = context;
    const Builtin *builtin = run->builtin;
    Device device = builtin->ignores_elements ? TENON_CPU : bring_operands_to_cpu(run);
    if (builtin->draws)
        must(take_seed(run->instance, &run->call.seed));
    builtin->run(&run->call);
    device = builtin->moves ? builtin->destination : device;
    if (device == TENON_CPU)
        return;
    for (int i = 0; i < builtin->result_count; i++)
        must(instance_deep_copy(run->instance, run->call.results[i], run->call.results[i], device));
}

static Status call_on(tenon_instance *instance, const Builtin *builtin, const ListObject *operands,
                      ListObject *results) {
    Datum unused[BUILTIN_RESULTS] = {0};
    BuiltinRun run = {instance, builtin,
                      .call = {.settings = builtin->settings,
                               .allocate = instance_allocate,
                               .allocate_context = instance}};
    for (int i = 0; i < operands->count; i++)
        run.call.operands[i] = &operands->items[i];
    for (int i = 0; i < BUILTIN_RESULTS; i++)
        run.call.results[i] = i < results->count ? &results->items[i] : &unused[i];
    Status status = attempt(call_function, &run);
    for (int i = 0; i < BUILTIN_RESULTS; i++)
        datum_clear(&unused[i]);
    for (int i = 0; i < BUILTIN_OPERANDS; i++)
        datum_clear(&run.copies[i]);
    return status;
}

Status run_builtin(tenon_instance *instance, const Plan *plan) {
    const Program *program = instance->model->program;
    const ListObject *calls = instance->frame[program->carry].list;
    Datum *last = &calls->items[calls->count - 1];
    Datum results = {0};
    Status status = tenon_value_set_tuple(&results, (size_t)plan->builtin.result_count);
    if (status == TENON_OK)
        status = call_on(instance, &plan->builtin, last->list, results.list);
    datum_replace(last, results);
    const Step *step = &program->steps.items[plan->end];
    if (status == TENON_OK && plan->builtin.finishes) {
        for (int i = 0; i < step->outputs.count; i++)
            datum_assign(frame_place(instance, step->outputs.items[i]), &results.list->items[i]);
        datum_clear(&instance->frame[program->carry]);
        release_inputs(instance, plan->end);
    }
    const Node *node = step->node;
    return status == TENON_OK ? status
                              : set_error(status, "%s: %s: %s",
                                          node->place ? node->place : instance->model->graph->name,
                                          node->kind, tenon_last_error());
}
