// Whether a run is to end early.
#pragma once

#include "run/model.h"

#include <stdatomic.h>

Status check_cancelled_slowly(tenon_instance *instance);

// TENON_OK, or TENON_ERROR_CANCELLED. It may ask the host, so no lock may be held.
static inline Status check_cancelled(tenon_instance *instance) {
    bool may_be = instance->cancels || instance->time_limit > 0 ||
                  atomic_load_explicit(&instance->owner->is_cancelled, memory_order_relaxed);
    return may_be ? check_cancelled_slowly(instance) : TENON_OK;
}
