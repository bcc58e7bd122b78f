// Workers start when first needed and take runs of tasks from a shared counter. After a job they
// spin for a moment, since the next kernel of a plan usually follows at once, and then sleep. A job
// calls on only the first few workers, as many as it can use, and the rest sleep through it.
#include "base/threads/pool.h"

#include "base/datum/layout.h"
#include "base/log.h"
#include "os/cpus.h"
#include "os/threads.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MAX_THREADS = 256,
    RUNS_PER_THREAD = 4, // so that the others can make up for a thread that starts late
    SPINS = 200          // yields, about 100 microseconds in all
};

typedef struct Job {
    tenon_tasks_fn tasks;
    void *work;
    int64_t count;
    int64_t run; // how many tasks a thread takes at a time
    int helpers; // how many workers may join the caller
    atomic_int_fast64_t next;
} Job;

typedef struct Worker {
    ConditionVariable wake;
    atomic_bool is_called; // changed under the pool's lock, and watched without it
} Worker;

static struct {
    Mutex owner; // held by the caller whose job is running; guards `started`
    Mutex lock;  // guards `job`
    Job *job;
    atomic_int working;
    int started;
} pool = {.owner = MUTEX_INITIALISER, .lock = MUTEX_INITIALISER};

static Worker workers[MAX_THREADS - 1];

static atomic_int chosen_threads;
static atomic_int default_threads; // 0 until it is needed
static tenon_parallel_fn replacement;
static void *replacement_context;

// ---- Settings ----

void tenon_set_thread_count(int count) {
    chosen_threads = (int)min_int(max_int(count, 0), MAX_THREADS);
}

void tenon_set_parallel_for(tenon_parallel_fn parallel, void *context) {
    replacement = parallel;
    replacement_context = context;
}

// A forked child has none of the workers, and may have copied a lock that one of them held. It
// counts its CPUs again, because a server often gives each child CPUs of its own.
static void start_afresh(void) {
    mutex_init(&pool.owner);
    mutex_init(&pool.lock);
    pool.job = NULL;
    pool.working = 0;
    pool.started = 0;
    default_threads = 0;
}

__attribute__((constructor(101))) static void set_up(void) {
    watch_forks(NULL, NULL, start_afresh);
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

// ---- Workers ----

static void take_runs(Job *job) {
    for (int64_t first; (first = atomic_fetch_add(&job->next, job->run)) < job->count;)
        job->tasks(first, min_int(first + job->run, job->count), job->work);
}

// Waits to be called. Returns NULL if the job is over by then.
static Job *join_next_job(Worker *worker) {
    for (int spin = 0; spin < SPINS; spin++) {
        if (worker->is_called)
            break;
        thread_yield();
    }
    mutex_lock(&pool.lock);
    while (!worker->is_called)
        condition_wait(&worker->wake, &pool.lock);
    worker->is_called = false;
    Job *job = pool.job && worker - workers < pool.job->helpers ? pool.job : NULL;
    pool.working += job != NULL;
    mutex_unlock(&pool.lock);
    return job;
}

static void *work_forever(void *worker) {
    thread_detach_as(WORKER_NAME);
    for (;;) {
        Job *job = join_next_job(worker);
        if (job) {
            take_runs(job);
            pool.working--;
        }
    }
    return NULL;
}

static bool start_worker(Worker *worker) {
    condition_init(&worker->wake);
    worker->is_called = false;
    Thread thread;
    return thread_start(&thread, work_forever, worker);
}

// ---- Callers ----

static void offer(Job *job) {
    int called = (int)min_int(job->helpers, pool.started);
    mutex_lock(&pool.lock);
    pool.job = job;
    for (int i = 0; i < called; i++)
        workers[i].is_called = true;
    mutex_unlock(&pool.lock);
    for (int i = 0; i < called; i++)
        condition_signal(&workers[i].wake);
}

// Ends the job. Only workers that have joined it are waited for, so one that wakes late delays
// nobody.
static void withdraw(void) {
    mutex_lock(&pool.lock);
    pool.job = NULL;
    mutex_unlock(&pool.lock);
    while (pool.working > 0)
        thread_yield();
}

static void run_on_pool(Job *job) {
    while (pool.started < job->helpers && start_worker(&workers[pool.started]))
        pool.started++;
    offer(job);
    take_runs(job);
    withdraw();
}

void parallel_for(int64_t count, tenon_tasks_fn tasks, void *work) {
    // This comes first so that a malformed TENON_NUM_THREADS is warned of even when the host's
    // parallel-for is in use.
    int64_t threads = min_int(pool_thread_count(), count);
    if (replacement) {
        replacement(replacement_context, count, tasks, work);
        return;
    }
    if (threads < 2 || !mutex_try_lock(&pool.owner)) {
        tasks(0, count, work);
        return;
    }
    int64_t run = divide_up(divide_up(count, threads), RUNS_PER_THREAD);
    Job job = {tasks, work, count, run, .helpers = (int)threads - 1};
    run_on_pool(&job);
    mutex_unlock(&pool.owner);
}

// ---- Threads for one job ----

static void *work_once(void *job) {
    take_runs(job);
    return NULL;
}

void parallel_for_once(int64_t count, tenon_tasks_fn tasks, void *work) {
    enum { MOST_THREADS = 8 }; // about as many as memory can keep busy
    Job job = {tasks, work, count, .run = 1};
    Thread threads[MOST_THREADS];
    int64_t wanted = count < 2 ? 1 : min_int(min_int(pool_thread_count(), count), MOST_THREADS);
    int started = 0;
    while (started + 1 < wanted && thread_start(&threads[started], work_once, &job))
        started++;
    take_runs(&job);
    for (int i = 0; i < started; i++)
        thread_join(threads[i]);
}
