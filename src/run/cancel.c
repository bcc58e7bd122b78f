// Ending a run early. A run asks between its launches and between its regions, so a loop asks in
// each turn. Nothing is ever left half made: a kernel, a builtin and a compilation run to their
// end.
#include "run/cancel.h"

#include "os/process.h"

void tenon_instance_cancel(tenon_instance *instance) {
    if (instance)
        atomic_store_explicit(&instance->owner->is_cancelled, true, memory_order_relaxed);
}

void tenon_instance_uncancel(tenon_instance *instance) {
    if (instance)
        atomic_store_explicit(&instance->owner->is_cancelled, false, memory_order_relaxed);
}

tenon_status tenon_instance_set_time_limit(tenon_instance *instance, double seconds) {
    NOT_NULL(instance);
    if (!(seconds >= 0))
        return set_error(TENON_ERROR_INVALID, "a time limit must be 0 or more seconds, not %g",
                         seconds);
    instance->time_limit = seconds;
    return TENON_OK;
}

void tenon_instance_set_canceller(tenon_instance *instance, tenon_cancel_fn cancels,
                                  void *context) {
    instance->cancels = cancels;
    instance->cancel_context = context;
}

Status check_cancelled_slowly(tenon_instance *instance) {
    const char *name = instance->model->graph->name;
    _Atomic bool *flag = &instance->owner->is_cancelled;
    if ((atomic_load_explicit(flag, memory_order_relaxed) && atomic_exchange(flag, false)) ||
        (instance->cancels && instance->cancels(instance->cancel_context)))
        return set_error(TENON_ERROR_CANCELLED, "%s: the run was cancelled", name);
    if (instance->time_limit > 0 && monotonic_seconds() - instance->start > instance->time_limit)
        return set_error(TENON_ERROR_CANCELLED, "%s: the run passed its time limit of %g seconds",
                         name, instance->time_limit);
    return TENON_OK;
}
