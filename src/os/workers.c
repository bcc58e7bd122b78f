// Workers start when first needed and take runs of tasks from a shared counter. After a job they
// spin for a moment, since the next kernel of a plan usually follows at once, and then sleep. A job
// calls on only the first few workers, as many as it can use, and the rest sleep through it.
#include "os/workers.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>

enum {
    RUNS_PER_THREAD = 4, // so that the others can make up for a thread that starts late
    SPINS = 200          // yields, about 100 microseconds in all
};

typedef struct Job {
    RunTasks tasks;
    void *work;
    int64_t count;
    int64_t run; // how many tasks a thread takes at a time
    int helpers; // how many workers may join the caller
    atomic_int_fast64_t next;
} Job;

typedef struct Worker {
    pthread_cond_t wake;
    atomic_bool is_called; // changed under the pool's lock, and watched without it
} Worker;

static struct {
    pthread_mutex_t owner; // held by the caller whose job is running; guards `started`
    pthread_mutex_t lock;  // guards `job`
    Job *job;
    atomic_int working;
    int started;
} pool = {.owner = PTHREAD_MUTEX_INITIALIZER, .lock = PTHREAD_MUTEX_INITIALIZER};

static Worker workers[MAX_THREADS - 1];

// A forked child has none of the workers, and may have copied a lock that one of them held.
static void start_afresh(void) {
    pthread_mutex_init(&pool.owner, NULL);
    pthread_mutex_init(&pool.lock, NULL);
    pool.job = NULL;
    pool.working = 0;
    pool.started = 0;
}

__attribute__((constructor(101))) static void set_up(void) {
    pthread_atfork(NULL, NULL, start_afresh);
}

// ---- Workers ----

// Signals are meant for the host's own threads. A new thread inherits its creator's mask, so they
// are blocked while it is created. Faults are not blocked, or one would end the process without
// running the host's crash handler.
static bool start_thread(pthread_t *thread, void *(*body)(void *), void *argument) {
    static const int FAULTS[] = {SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    sigset_t blocked, usual;
    sigfillset(&blocked);
    for (size_t i = 0; i < sizeof FAULTS / sizeof *FAULTS; i++)
        sigdelset(&blocked, FAULTS[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &usual);
    bool has_started = pthread_create(thread, NULL, body, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    return has_started;
}

static void take_runs(Job *job) {
    for (int64_t first; (first = atomic_fetch_add(&job->next, job->run)) < job->count;)
        job->tasks(first, first + job->run < job->count ? first + job->run : job->count, job->work);
}

// Waits to be called. Returns NULL if the job is over by then.
static Job *join_next_job(Worker *worker) {
    for (int spin = 0; spin < SPINS; spin++) {
        if (worker->is_called)
            break;
        sched_yield();
    }
    pthread_mutex_lock(&pool.lock);
    while (!worker->is_called)
        pthread_cond_wait(&worker->wake, &pool.lock);
    worker->is_called = false;
    Job *job = pool.job && worker - workers < pool.job->helpers ? pool.job : NULL;
    pool.working += job != NULL;
    pthread_mutex_unlock(&pool.lock);
    return job;
}

static void *work_forever(void *worker) {
    pthread_detach(pthread_self());
    pthread_setname_np(pthread_self(), WORKER_NAME);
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
    pthread_cond_init(&worker->wake, NULL);
    worker->is_called = false;
    pthread_t thread;
    return start_thread(&thread, work_forever, worker);
}

// ---- Callers ----

static void offer(Job *job) {
    int called = job->helpers < pool.started ? job->helpers : pool.started;
    pthread_mutex_lock(&pool.lock);
    pool.job = job;
    for (int i = 0; i < called; i++)
        workers[i].is_called = true;
    pthread_mutex_unlock(&pool.lock);
    for (int i = 0; i < called; i++)
        pthread_cond_signal(&workers[i].wake);
}

// Ends the job. Only workers that have joined it are waited for, so one that wakes late delays
// nobody.
static void withdraw(void) {
    pthread_mutex_lock(&pool.lock);
    pool.job = NULL;
    pthread_mutex_unlock(&pool.lock);
    while (pool.working > 0)
        sched_yield();
}

void run_on_pool(int threads, int64_t count, RunTasks tasks, void *work) {
    if (threads < 2 || pthread_mutex_trylock(&pool.owner) != 0) {
        tasks(0, count, work);
        return;
    }
    int64_t runs = (int64_t)threads * RUNS_PER_THREAD;
    Job job = {tasks, work, count, (count + runs - 1) / runs, .helpers = threads - 1};
    while (pool.started < job.helpers && start_worker(&workers[pool.started]))
        pool.started++;
    offer(&job);
    take_runs(&job);
    withdraw();
    pthread_mutex_unlock(&pool.owner);
}

// ---- Threads for one job ----

static void *work_once(void *job) {
    take_runs(job);
    return NULL;
}

void run_on_new_threads(int threads, int64_t count, RunTasks tasks, void *work) {
    Job job = {tasks, work, count, .run = 1};
    pthread_t helpers[MAX_THREADS - 1];
    int started = 0;
    while (started + 1 < threads && start_thread(&helpers[started], work_once, &job))
        started++;
    take_runs(&job);
    for (int i = 0; i < started; i++)
        pthread_join(helpers[i], NULL);
}
