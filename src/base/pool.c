// Workers start when first needed and take runs of tasks from a shared counter. After a job they
// spin for a moment, since the next kernel of a plan usually follows at once, and then sleep.
#include "base/pool.h"

#include "base/layout.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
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
    int64_t run;
    int helpers;
    atomic_int_fast64_t next;
} Job;

static struct {
    pthread_mutex_t owner; // held by the caller whose job is running
    pthread_mutex_t lock;  // guards `job` and `joined`
    pthread_cond_t wake;
    Job *job;
    int joined;
    atomic_uint generation;
    atomic_int working;
    int workers;
} pool = {.owner = PTHREAD_MUTEX_INITIALIZER,
          .lock = PTHREAD_MUTEX_INITIALIZER,
          .wake = PTHREAD_COND_INITIALIZER};

static int chosen_threads;
static int default_threads;
static tenon_parallel_fn replacement;
static void *replacement_context;

void tenon_set_thread_count(int count) {
    chosen_threads = (int)min_int(max_int(count, 0), MAX_THREADS);
}

void tenon_set_parallel_for(tenon_parallel_fn parallel, void *context) {
    replacement = parallel;
    replacement_context = context;
}

// A forked child has none of the workers, and may have copied a lock that one of them held.
static void forget_workers(void) {
    pthread_mutex_init(&pool.owner, NULL);
    pthread_mutex_init(&pool.lock, NULL);
    pthread_cond_init(&pool.wake, NULL);
    pool.job = NULL;
    pool.workers = 0;
    pool.working = 0;
}

static void set_up(void) {
    const char *asked = getenv("TENON_NUM_THREADS");
    long count = asked ? strtol(asked, NULL, 10) : 0;
    cpu_set_t allowed;
    if (count < 1)
        count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
    default_threads = (int)min_int(count, MAX_THREADS);
    pthread_atfork(NULL, NULL, forget_workers);
}

int pool_thread_count(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
    return chosen_threads ? chosen_threads : default_threads;
}

static void take_runs(Job *job) {
    for (int64_t first; (first = atomic_fetch_add(&job->next, job->run)) < job->count;)
        job->tasks(first, min_int(first + job->run, job->count), job->work);
}

// Waits for a generation after `seen`. Returns its job, unless that is over or has enough help.
static Job *join_next_job(unsigned *seen) {
    for (int spin = 0; spin < SPINS && pool.generation == *seen; spin++)
        sched_yield();
    pthread_mutex_lock(&pool.lock);
    while (pool.generation == *seen)
        pthread_cond_wait(&pool.wake, &pool.lock);
    *seen = pool.generation;
    Job *job = pool.job && pool.joined++ < pool.job->helpers ? pool.job : NULL;
    pool.working += job != NULL;
    pthread_mutex_unlock(&pool.lock);
    return job;
}

static void *work_forever(void *unused) {
    for (unsigned seen = 0;;) {
        Job *job = join_next_job(&seen);
        if (job) {
            take_runs(job);
            pool.working--;
        }
    }
    return unused;
}

static void offer(Job *job) {
    pthread_mutex_lock(&pool.lock);
    pool.job = job;
    pool.joined = 0;
    if (job) {
        pool.generation++;
        pthread_cond_broadcast(&pool.wake);
    }
    pthread_mutex_unlock(&pool.lock);
}

static void run_on_pool(Job *job) {
    pthread_t thread;
    while (pool.workers < job->helpers && pthread_create(&thread, NULL, work_forever, NULL) == 0) {
        pthread_detach(thread);
        pool.workers++;
    }
    offer(job);
    take_runs(job);
    offer(NULL);
    while (pool.working > 0)
        sched_yield();
}

void parallel_for(int64_t count, tenon_tasks_fn tasks, void *work) {
    if (replacement) {
        replacement(replacement_context, count, tasks, work);
        return;
    }
    int64_t threads = min_int(pool_thread_count(), count);
    if (threads < 2 || pthread_mutex_trylock(&pool.owner) != 0) {
        tasks(0, count, work);
        return;
    }
    Job job = {tasks, work, count, divide_up(count, threads * RUNS_PER_THREAD), (int)threads - 1,
               0};
    run_on_pool(&job);
    pthread_mutex_unlock(&pool.owner);
}
