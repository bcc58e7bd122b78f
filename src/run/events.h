// Each launch and each host operator is an event, which an observer may be told of and a profile
// may time.
#pragma once

#include "os/process.h"
#include "run/model.h"

struct tenon_event {
    const tenon_instance *instance;
    const Launch *launch; // NULL for a host operator
    int step;             // that operator's, or the launch's main one
    double start;
};

static inline bool instance_has_events(const tenon_instance *instance) {
    return instance->profile || instance->observe;
}

// The observer's own time is left out.
static inline void event_begin(tenon_event *event) {
    const tenon_instance *instance = event->instance;
    if (instance->observe)
        instance->observe(instance->observe_context, event, TENON_MOMENT_BEGIN);
    event->start = monotonic_seconds();
}

// Passes on the status of the work, unless that succeeded and could not be added to the profile.
static inline Status event_end(const tenon_event *event, Status status) {
    const tenon_instance *instance = event->instance;
    double seconds = monotonic_seconds() - event->start;
    if (instance->observe)
        instance->observe(instance->observe_context, event, TENON_MOMENT_END);
    return instance->profile && status == TENON_OK
               ? instance->add_time(instance->profile, event, seconds)
               : status;
}
