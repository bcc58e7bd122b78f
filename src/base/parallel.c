// Decides how many threads a job gets, and whose: Tenon's own (os/workers.h) or the host's.
#include "base/parallel.h"

#include "base/datum/layout.h"
#include "base/log.h"
#include "os/cpus.h"
#include "os/locks.h"
#include "os/thread_memory.h"
#include "os/workers.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    LOADING_THREADS = 8 // about as many as memory can keep busy
};

static atomic_int chosen_threads;
static atomic_int default_threads; // 0 until it is needed
static tenon_parallel_fn replacement;
static void *replacement_context;
static _Thread_local int own_threads;

// ---- Settings ----

void tenon_set_thread_count(int count) {
    chosen_threads = (int)min_int(max_int(count, 0), MAX_THREADS);
}

void tenon_set_parallel_for(tenon_parallel_fn parallel, void *context) {
    replacement = parallel;
    replacement_context = context;
}

int parallel_choose(int threads) {
    int before = own_threads;
    own_threads = (int)min_int(threads, MAX_THREADS);
    return before;
}

// A forked child counts its CPUs again, because a server often gives each child CPUs of its own.
static void forget_default(void) {
    default_threads = 0;
}

__attribute__((constructor(101))) static void set_up(void) {
    run_after_forks(forget_default);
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

int pool_thread_count(void) {
    int chosen = chosen_threads;
    if (!chosen && !default_threads)
        default_threads = (int)min_int(default_thread_count(), MAX_THREADS);
    return chosen ? chosen : default_threads;
}

// ---- Jobs ----

void parallel_for(int64_t count, tenon_tasks_fn tasks, void *work) {
    // This comes first so that a malformed TENON_NUM_THREADS is warned of even when the host's
    // parallel-for is in use.
    int threads = (int)min_int(own_threads ? own_threads : pool_thread_count(), count);
    if (replacement && !own_threads)
        replacement(replacement_context, count, tasks, work);
    else
        run_on_pool(threads, count, tasks, work);
}

void parallel_for_once(int64_t count, tenon_tasks_fn tasks, void *work) {
    int64_t threads = count < 2 ? 1 : min_int(pool_thread_count(), count);
    run_on_new_threads((int)min_int(threads, LOADING_THREADS), count, tasks, work);
}

typedef struct Sharing {
    const Tasks *tasks;
    atomic_bool has_failed;
} Sharing;

static void run_some(int64_t first, int64_t last, void *context) {
    Sharing *sharing = context;
    const Tasks *tasks = sharing->tasks;
    char *scratch = tasks->scratch_bytes ? thread_scratch(tasks->scratch_bytes) : NULL;
    if (scratch || !tasks->scratch_bytes)
        tasks->run(first, last, scratch, tasks->context);
    else
        sharing->has_failed = true;
}

Status share_tasks(const Tasks *tasks) {
    Sharing sharing = {tasks, false};
    if (tasks->count < 2 || (double)tasks->count * tasks->cycles < PARALLEL_CYCLES)
        run_some(0, tasks->count, &sharing);
    else
        parallel_for(tasks->count, run_some, &sharing);
    return sharing.has_failed ? set_out_of_memory(tasks->scratch_bytes) : TENON_OK;
}
