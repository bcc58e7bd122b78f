#include "os/cpus.h"

#include "base/datum/layout.h"
#include "base/log.h"
#include "os/cgroup.h"

#include <limits.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

// Linux refuses a set with less room than the machine has CPUs, and supports this many.
enum { MAX_CPUS = 8192 };

int usable_cpus(const char *root) {
    cpu_set_t allowed[MAX_CPUS / CPU_SETSIZE];
    if (sched_getaffinity(0, sizeof allowed, allowed) != 0)
        return 1;
    return (int)min_int(CPU_COUNT_S(sizeof allowed, allowed), cgroup_cpu_limit(root));
}

static void warn_of_malformed(const char *asked) {
    static atomic_bool has_warned;
    char message[160];
    snprintf(message, sizeof message,
             "TENON_NUM_THREADS is \"%.40s\", which is not a whole number above 0; using the "
             "default number of threads",
             asked);
    if (!atomic_exchange(&has_warned, true))
        log_warning(message);
}

int default_thread_count(void) {
    const char *asked = getenv("TENON_NUM_THREADS");
    if (asked && *asked) {
        char *end;
        long count = strtol(asked, &end, 10);
        if (count > 0 && !*end)
            return (int)min_int(count, INT_MAX);
        warn_of_malformed(asked);
    }
    return usable_cpus("");
}
