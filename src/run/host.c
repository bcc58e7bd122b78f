// Hands one step to the host. Its arguments and results are variables of the frame, so the next
// region guards whatever the host did to them.
#include "base/stats.h"
#include "run/model.h"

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
    NOT_NULL(call, argument);
    if (rank > 0)
        NOT_NULL(sizes);
    if (sizes_have_elements(rank, sizes))
        NOT_NULL(data);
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

void release_inputs(tenon_instance *instance, int step) {
    const Program *program = instance->model->program;
    EACH (const int, input, program->steps.items[step].inputs)
        if (program->last_use[*input] <= step)
            datum_clear(&instance->frame[*input]);
}

Status run_on_host(tenon_instance *instance, const Plan *plan) {
    const Program *program = instance->model->program;
    tenon_host_call call = {instance, &program->steps.items[plan->end]};
    EACH (const int, output, call.step->outputs)
        tenon_value_set_none(frame_place(instance, *output));
    Status status = call_host(&call, plan);
    if (status == TENON_OK)
        release_inputs(instance, plan->end);
    return status;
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
