// The number of threads, the pool's workers, and forks. Whatever starts workers runs in a child
// process, which begins with none, and which an alarm ends if it hangs.
#include "support.h"

#include "base/parallel.h"
#include "os/cpus.h"
#include "os/workers.h"

#include <glob.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

// ---- Child processes ----

enum { PATIENCE_SECONDS = 60 };

// A failed assertion of cmocka's would go on to the next test, within the child.
#define REQUIRE(condition) require(condition, #condition, __LINE__)

static void require(bool holds, const char *condition, int line) {
    if (!holds) {
        fprintf(stderr, "%s:%d: %s is false\n", __FILE__, line, condition);
        _exit(1);
    }
}

static bool passes_in_child(void (*body)(void)) {
    pid_t child = fork();
    if (child == 0) {
        setenv("CMOCKA_TEST_ABORT", "1", true);
        alarm(PATIENCE_SECONDS);
        body();
        _exit(0);
    }
    int status = -1;
    if (child > 0 && waitpid(child, &status, 0) == child && WIFSIGNALED(status))
        fprintf(stderr, "the child ended with: %s\n", strsignal(WTERMSIG(status)));
    return status == 0;
}

typedef struct Child {
    void (*body)(void);
} Child;

static void run_in_child(void **child) {
    assert_true(passes_in_child(((Child *)*child)->body));
}

// Neither ThreadSanitizer nor qemu-user, under which that variable is set, can follow a child that
// starts threads if its parent had any.
static void run_in_child_if_native(void **child) {
#ifdef __SANITIZE_THREAD__
    skip();
#endif
    if (getenv("TENON_LLVM_SERVER"))
        skip();
    run_in_child(child);
}

// ---- The default number of threads ----

static void count_warning(void *count, tenon_log_level level, const char *message) {
    REQUIRE(level == TENON_LOG_WARNING && strstr(message, "TENON_NUM_THREADS is \"4x\""));
    ++*(int *)count;
}

static void a_malformed_variable_gives_the_default_and_one_warning(void) {
    static const char *const ignored[] = {"", "4x", "many", "0", "-3", "2.5"};
    int warnings = 0;
    tenon_set_log(count_warning, &warnings);
    for (size_t i = 0; i < sizeof ignored / sizeof *ignored; i++) {
        setenv("TENON_NUM_THREADS", ignored[i], true);
        REQUIRE(default_thread_count() == usable_cpus(""));
        REQUIRE(warnings == (i > 0));
    }
}

static void the_program_overrides_the_variable(void) {
    setenv("TENON_NUM_THREADS", "7", true);
    REQUIRE(pool_thread_count() == 7);
    tenon_set_thread_count(3);
    REQUIRE(pool_thread_count() == 3);
    tenon_set_thread_count(0);
    REQUIRE(pool_thread_count() == 7);
}

static void keep_to_one_cpu(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    unsetenv("TENON_NUM_THREADS");
    REQUIRE(sched_setaffinity(0, sizeof one, &one) == 0);
    REQUIRE(pool_thread_count() == 1);
}

static void a_child_counts_its_own_cpus(void) {
    setenv("TENON_NUM_THREADS", "7", true);
    REQUIRE(pool_thread_count() == 7);
    REQUIRE(passes_in_child(keep_to_one_cpu));
}

// ---- Workers, as /proc shows them ----

typedef struct Census {
    int workers;
    int asleep;
} Census;

static Census take_census(void) {
    static const char NAME[] = "(" WORKER_NAME ") ";
    Census census = {0};
    glob_t threads;
    REQUIRE(glob("/proc/self/task/*/stat", 0, NULL, &threads) == 0);
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        char line[128];
        FILE *file = fopen(threads.gl_pathv[i], "r");
        const char *name = file && fgets(line, sizeof line, file) ? strstr(line, NAME) : NULL;
        census.workers += name != NULL;
        census.asleep += name && name[strlen(NAME)] == 'S';
        if (file)
            fclose(file);
    }
    globfree(&threads);
    return census;
}

static void wait_until_asleep(int workers) {
    while (take_census().asleep < workers)
        sched_yield();
    REQUIRE(take_census().workers == workers);
}

static void meet(int64_t first, int64_t last, void *barrier) {
    REQUIRE(last == first + 1);
    pthread_barrier_wait(barrier);
}

// Returns only if that many threads each take a task.
static void gather(int threads, tenon_tasks_fn task) {
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, (unsigned)threads);
    parallel_for(threads, task, &barrier);
    pthread_barrier_destroy(&barrier);
}

// ---- The pool ----

enum { TINY = 100, LARGE = 400003 };

static const char DOUBLED[] = "graph(%x : Tensor):\n"
                              "  %sum : Tensor = aten::add(%x, %x)\n"
                              "  return (%sum)\n";

// The result has a buffer, so that a warm run calls no allocator: a sanitizer's may not bear a
// fork.
static Run open_doubling(tenon_model *model, int64_t count) {
    Run run = {model, NULL};
    tenon_value *buffer = NULL;
    assert_ok(tenon_instance_create(model, &run.instance));
    bind_counting(run, 0, SIZES(count));
    assert_ok(tenon_value_create(&buffer));
    assert_ok(tenon_value_set_empty(buffer, TENON_FLOAT32, SIZES(count), NULL));
    assert_ok(tenon_instance_set_output(run.instance, 0, buffer));
    tenon_value_destroy(buffer);
    return run;
}

static void check_doubling(Run run) {
    REQUIRE(tenon_instance_run(run.instance) == TENON_OK);
    const tenon_value *result = tenon_instance_result(run.instance, 0);
    float *out = tenon_value_data(result);
    size_t count = tenon_value_count(result);
    for (size_t i = 0; i < count; i++)
        REQUIRE(out[i] == 2 * (float)i);
    memset(out, 0, count * sizeof *out);
}

static void refuse_to_share(void *context, int64_t count, tenon_tasks_fn tasks, void *work) {
    (void)context, (void)count, (void)tasks, (void)work;
    REQUIRE(!"a tiny kernel stays on its caller");
}

static void only_a_large_kernel_starts_workers(void) {
    tenon_model *model = run_open(DOUBLED).model;
    tenon_set_thread_count(3);
    check_doubling(open_doubling(model, TINY));
    REQUIRE(take_census().workers == 0);
    check_doubling(open_doubling(model, LARGE));
    wait_until_asleep(2);
    tenon_set_parallel_for(refuse_to_share, NULL);
    check_doubling(open_doubling(model, TINY));
}

static void workers_sleep_and_wake_for_the_next_job(void) {
    tenon_set_thread_count(4);
    for (int job = 0; job < 3; job++) {
        gather(4, meet);
        wait_until_asleep(3);
    }
}

static atomic_int threads_met;

static void meet_and_count(int64_t first, int64_t last, void *barrier) {
    static _Thread_local bool is_counted;
    threads_met += !is_counted;
    is_counted = true;
    meet(first, last, barrier);
}

static void a_smaller_count_leaves_the_other_workers_out(void) {
    tenon_set_thread_count(6);
    gather(6, meet);
    tenon_set_thread_count(2);
    for (int job = 0; job < 100; job++)
        gather(2, meet_and_count);
    REQUIRE(threads_met == 2);
}

static pthread_t caller;

static void meet_and_check_signals(int64_t first, int64_t last, void *barrier) {
    sigset_t blocked;
    pthread_sigmask(SIG_SETMASK, NULL, &blocked);
    bool is_worker = !pthread_equal(pthread_self(), caller);
    REQUIRE(sigismember(&blocked, SIGINT) == is_worker);
    REQUIRE(sigismember(&blocked, SIGTERM) == is_worker);
    REQUIRE(sigismember(&blocked, SIGCHLD) == is_worker);
    REQUIRE(!sigismember(&blocked, SIGSEGV) && !sigismember(&blocked, SIGBUS));
    meet(first, last, barrier);
}

static void workers_block_signals_other_than_faults(void) {
    caller = pthread_self();
    tenon_set_thread_count(3);
    gather(3, meet_and_check_signals);
}

enum { CALLERS = 8, TASKS = 1000, JOBS = 200 };

static void visit(int64_t first, int64_t last, void *visits) {
    for (int64_t task = first; task < last; task++)
        ((int *)visits)[task]++;
}

static void *visit_repeatedly(void *unused) {
    for (int job = 0; job < JOBS; job++) {
        int visits[TASKS] = {0};
        int count = 1 + job * job % TASKS;
        parallel_for(count, visit, visits);
        for (int task = 0; task < TASKS; task++)
            REQUIRE(visits[task] == (task < count));
    }
    return unused;
}

static void many_callers_share_one_pool_and_each_task_runs_once(void) {
    pthread_t callers[CALLERS];
    tenon_set_thread_count(4);
    gather(4, meet);
    for (int i = 0; i < CALLERS; i++)
        REQUIRE(pthread_create(&callers[i], NULL, visit_repeatedly, NULL) == 0);
    for (int i = 0; i < CALLERS; i++)
        pthread_join(callers[i], NULL);
    wait_until_asleep(3);
}

// ---- In the middle of another thread's job ----

enum { POOL_SIZE = 3 };

static pthread_barrier_t gate;
static Run doubling;

static void stop_at_gate(int64_t first, int64_t last, void *barrier) {
    meet(first, last, barrier);
    pthread_barrier_wait(&gate);
    pthread_barrier_wait(&gate);
}

static void *occupy_pool(void *unused) {
    gather(POOL_SIZE, stop_at_gate);
    return unused;
}

static void while_pool_is_occupied(void (*body)(void)) {
    pthread_t occupier;
    doubling = open_doubling(run_open(DOUBLED).model, LARGE);
    tenon_set_thread_count(POOL_SIZE);
    check_doubling(doubling);
    pthread_barrier_init(&gate, NULL, POOL_SIZE + 1);
    REQUIRE(pthread_create(&occupier, NULL, occupy_pool, NULL) == 0);
    pthread_barrier_wait(&gate);
    body();
    pthread_barrier_wait(&gate);
    pthread_join(occupier, NULL);
    gather(POOL_SIZE, meet);
}

static void run_alone(void) {
    check_doubling(doubling);
    REQUIRE(take_census().workers == POOL_SIZE - 1);
}

static void a_caller_does_not_wait_for_a_busy_pool(void) {
    while_pool_is_occupied(run_alone);
}

static void run_on_new_workers(void) {
    REQUIRE(take_census().workers == 0);
    check_doubling(doubling);
    gather(POOL_SIZE, meet);
}

static void run_and_fork_again(void) {
    run_on_new_workers();
    REQUIRE(passes_in_child(run_on_new_workers));
}

static void fork_twice_over(void) {
    REQUIRE(passes_in_child(run_and_fork_again));
}

static void a_child_forked_during_a_job_gets_a_pool_of_its_own(void) {
    while_pool_is_occupied(fork_twice_over);
}

static atomic_bool has_finished;

static void *double_until_finished(void *run) {
    check_doubling(*(Run *)run);
    pthread_barrier_wait(&gate);
    while (!has_finished)
        REQUIRE(tenon_instance_run(((Run *)run)->instance) == TENON_OK);
    check_doubling(*(Run *)run);
    return NULL;
}

static void a_child_shares_a_model_that_other_threads_were_running(void) {
    enum { OTHERS = 2, FORKS = 20 };
    pthread_t others[OTHERS];
    Run runs[OTHERS];
    doubling = open_doubling(run_open(DOUBLED).model, LARGE);
    tenon_set_thread_count(POOL_SIZE);
    check_doubling(doubling);
    gather(POOL_SIZE, meet);
    pthread_barrier_init(&gate, NULL, OTHERS + 1);
    for (int i = 0; i < OTHERS; i++) {
        runs[i] = open_doubling(doubling.model, LARGE);
        REQUIRE(pthread_create(&others[i], NULL, double_until_finished, &runs[i]) == 0);
    }
    pthread_barrier_wait(&gate);
    for (int i = 0; i < FORKS; i++)
        REQUIRE(passes_in_child(run_on_new_workers));
    has_finished = true;
    for (int i = 0; i < OTHERS; i++)
        pthread_join(others[i], NULL);
}

#define TEST_OF(body, runner)                                                                      \
    {                                                                                              \
        .name = #body, .test_func = runner, .initial_state = &(Child) {                            \
            body                                                                                   \
        }                                                                                          \
    }
#define IN_CHILD(body) TEST_OF(body, run_in_child)
#define FORKING_THREADS(body) TEST_OF(body, run_in_child_if_native)

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_CHILD(a_malformed_variable_gives_the_default_and_one_warning),
        IN_CHILD(the_program_overrides_the_variable),
        IN_CHILD(a_child_counts_its_own_cpus),
        IN_CHILD(only_a_large_kernel_starts_workers),
        IN_CHILD(workers_sleep_and_wake_for_the_next_job),
        IN_CHILD(a_smaller_count_leaves_the_other_workers_out),
        IN_CHILD(workers_block_signals_other_than_faults),
        IN_CHILD(many_callers_share_one_pool_and_each_task_runs_once),
        IN_CHILD(a_caller_does_not_wait_for_a_busy_pool),
        FORKING_THREADS(a_child_forked_during_a_job_gets_a_pool_of_its_own),
        FORKING_THREADS(a_child_shares_a_model_that_other_threads_were_running),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
