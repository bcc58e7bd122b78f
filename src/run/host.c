// Hands one step to the host. Its arguments and results are variables of the frame, so the next
// region guards whatever the host did to them.
#include "base/stats.h"
#include "ops/builtin/builtin.h"
#include "run/events.h"

struct tenon_host_call {
    tenon_instance *instance;
    const Step *step;
};

// The memory that a tensor had before the host ran.
typedef struct Vacated {
    TensorObject *tensor;
    const char *data;
    size_t bytes;
} Vacated;

static bool still_uses(const Datum *datum, Vacated vacated, int depth) {
    if (kind_has_items(datum->kind)) {
        for (int i = 0; i < datum->list->count; i++)
            if (depth < MAX_NESTING && still_uses(&datum->list->items[i], vacated, depth + 1))
                return true;
        return false;
    }
    if (datum->kind != TENON_KIND_TENSOR || datum->tensor == vacated.tensor)
        return false;
    size_t bytes = span_bytes(datum->tensor->dtype, &datum->tensor->layout);
    if (!bytes)
        return false;
    uintptr_t start = (uintptr_t)datum->tensor->data;
    return tensor_owner(datum->tensor) == tensor_owner(vacated.tensor) ||
           (start < (uintptr_t)vacated.data + vacated.bytes &&
            (uintptr_t)vacated.data < start + bytes);
}

// Resizing may free a tensor's memory, and Tenon cannot follow its other views to the new place.
tenon_status tenon_host_call_update_tensor(tenon_host_call *call, tenon_value *argument, int rank,
                                           const int64_t *sizes, const int64_t *strides,
                                           void *data) {
    if (argument->kind != TENON_KIND_TENSOR || datum_is_constant(argument))
        return set_error(TENON_ERROR_TYPE, "only a tensor that is not a constant can be resized");
    const tenon_instance *instance = call->instance;
    const int *last_use = instance->model->program->last_use;
    Vacated vacated = {argument->tensor, argument->tensor->data,
                       span_bytes(argument->tensor->dtype, &argument->tensor->layout)};
    for (int i = 0; i < instance->held_count; i++) {
        int variable = instance->held[i];
        if (data != vacated.data && last_use[variable] > (int)tenon_host_call_node(call) &&
            still_uses(&instance->frame[variable], vacated, 0))
            return set_error(
                TENON_ERROR_INVALID,
                "%s moved a tensor to other memory while a view of it was still in use; "
                "take the view afterwards",
                call->step->node->kind);
    }
    return datum_move_tensor(argument->tensor, rank, sizes, strides, data);
}

// ---- Builtins ----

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

// Copies the operands to the CPU, and returns the first other device that one was on, if any.
static Device bring_operands_to_cpu(BuiltinRun *run) {
    Device device = TENON_CPU;
    for (int i = 0; i < BUILTIN_OPERANDS; i++) {
        Device own = device_within(run->call.operands[i]);
        if (own == NONE || own == TENON_CPU)
            continue;
        device = device == TENON_CPU ? own : device;
        must(instance_deep_copy(run->instance, &run->copies[i], run->call.operands[i], TENON_CPU));
        run->call.operands[i] = &run->copies[i];
    }
    return device;
}

static void call_builtin(void *context) {
    BuiltinRun *run = context;
    const Builtin *builtin = run->builtin;
    Device device = builtin->ignores_elements ? TENON_CPU : bring_operands_to_cpu(run);
    if (builtin->draws)
        must(take_seed(run->instance, &run->call.seed));
    builtin->run(&run->call);
    device = builtin->moves ? builtin->destination : device;
    if (device == TENON_CPU)
        return;
    for (int i = 0; i < BUILTIN_RESULTS; i++)
        must(instance_deep_copy(run->instance, run->call.results[i], run->call.results[i], device));
}

static Status run_builtin(tenon_instance *instance, const Step *step, const Builtin *builtin) {
    Datum unused[BUILTIN_RESULTS] = {0};
    BuiltinRun run = {instance, builtin,
                      .call = {.settings = builtin->settings,
                               .allocate = instance_allocate,
                               .allocate_context = instance}};
    for (int i = 0; i < BUILTIN_OPERANDS; i++)
        if (builtin->inputs[i] != NONE)
            run.call.operands[i] = frame_value(instance, step->inputs.items[builtin->inputs[i]]);
    for (int i = 0; i < BUILTIN_RESULTS; i++)
        run.call.results[i] =
            i < step->outputs.count ? frame_place(instance, step->outputs.items[i]) : &unused[i];
    Status status = attempt(call_builtin, &run);
    for (int i = 0; i < BUILTIN_RESULTS; i++)
        tenon_value_set_none(&unused[i]);
    for (int i = 0; i < BUILTIN_OPERANDS; i++)
        tenon_value_set_none(&run.copies[i]);
    const Node *node = step->node;
    return status == TENON_OK ? status
                              : set_error(status, "%s: %s: %s",
                                          node->place ? node->place : instance->model->graph->name,
                                          node->kind, tenon_last_error());
}

// ---- The host ----

static Status call_host(tenon_host_call *call, const Plan *plan) {
    const Step *step = call->step;
    const tenon_instance *instance = call->instance;
    Status status = TENON_ERROR_UNSUPPORTED;
    if (step->custom)
        status = step->custom(step->custom_context, call);
    else if (instance->host)
        status = instance->host(instance->host_context, call);
    if (status == TENON_ERROR_UNSUPPORTED)
        return set_error(plan->refusal, "%s%s", plan->refusal_message,
                         step->custom ? ", which declined it" : "");
    stat_add(STAT_HOST_OPS, 1);
    return status == TENON_OK
               ? status
               : set_error(TENON_ERROR_HOST, "the host failed to run %s", step->node->kind);
}

static Status hand_over(tenon_instance *instance, const Plan *plan) {
    const Program *program = instance->model->program;
    tenon_host_call call = {instance, &program->steps.items[plan->end]};
    EACH (const int, output, call.step->outputs)
        tenon_value_set_none(frame_place(instance, *output));
    Status status = plan->builtin.run ? run_builtin(instance, call.step, &plan->builtin)
                                      : call_host(&call, plan);
    if (status != TENON_OK)
        return status;
    EACH (const int, input, call.step->inputs)
        if (program->last_use[*input] <= plan->end)
            tenon_value_set_none(&instance->frame[*input]);
    return TENON_OK;
}

Status run_on_host(tenon_instance *instance, const Plan *plan) {
    if (!instance_has_events(instance))
        return hand_over(instance, plan);
    tenon_event event = {instance, .step = plan->end};
    event_begin(&event);
    return event_end(&event, hand_over(instance, plan));
}

const char *tenon_host_call_operator(const tenon_host_call *call) {
    return call->step->node->kind;
}

size_t tenon_host_call_node(const tenon_host_call *call) {
    return (size_t)(call->step - call->instance->model->program->steps.items);
}

const tenon_value *tenon_host_call_attribute(const tenon_host_call *call, const char *name) {
    return node_attribute(call->step->node, name);
}

size_t tenon_host_call_argument_count(const tenon_host_call *call) {
    return (size_t)call->step->inputs.count;
}

// A constant is copied into the frame, so that the host cannot set the model's own.
tenon_value *tenon_host_call_argument(tenon_host_call *call, size_t index) {
    if (index >= tenon_host_call_argument_count(call))
        return NULL;
    int variable = call->step->inputs.items[index];
    Datum *place = frame_place(call->instance, variable);
    tenon_value_assign(place, frame_value(call->instance, variable));
    return place;
}

size_t tenon_host_call_result_count(const tenon_host_call *call) {
    return (size_t)call->step->outputs.count;
}

tenon_value *tenon_host_call_result(tenon_host_call *call, size_t index) {
    return index < tenon_host_call_result_count(call)
               ? &call->instance->frame[call->step->outputs.items[index]]
               : NULL;
}
