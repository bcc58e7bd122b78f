// Watching a run: each kernel and host operator is an event, which an observer may be told of and a
// profile may time.
#ifndef TENON_RUNTIME_PROFILE_H
#define TENON_RUNTIME_PROFILE_H

#include "runtime/model.h"

struct tenon_event {
    const tenon_instance *instance;
    const Launch *launch; // NULL for a host operator
    int step;             // that operator's, or the launch's main one
    double start;
};

static inline bool instance_is_watched(const tenon_instance *instance) {
    return instance->profile || instance->observe;
}

void event_begin(tenon_event *event);
// Passes on the status of the work, unless that succeeded and could not be recorded.
Status event_end(const tenon_event *event, Status status);

double seconds_now(void);
void profile_add_run(tenon_profile *profile, double seconds);

#endif
