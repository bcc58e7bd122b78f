// Many threads on one model, while its plans are made, evicted and trimmed. `make sanitize-threads`
// runs this under ThreadSanitizer. Every element is a small whole number, so results are exact.
#include "code/records.h"
#include "run/model.h"

#include "folder.h"
#include "support.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

// ---- Workloads: each takes a matrix with any number of rows, and gives another like it ----

enum { WIDTH = 48, TRIPS = 3, PERIOD = 7 };

typedef struct Rows {
    const float *elements;
    int rows;
} Rows;

typedef struct Job {
    const char *graph;
    bool has_weights; // as its second input, to be frozen
    void (*compute)(Rows x, float *result);
} Job;

// Sums in both directions take several kernels, with the slab between them.
static void compute_centred(Rows x, float *result) {
    float columns[WIDTH] = {0};
    for (int i = 0; i < x.rows * WIDTH; i++)
        columns[i % WIDTH] += x.elements[i] * x.elements[i];
    for (int start = 0; start < x.rows * WIDTH; start += WIDTH) {
        float row = 0;
        for (int i = 0; i < WIDTH; i++)
            row += x.elements[start + i] - columns[i];
        for (int i = 0; i < WIDTH; i++)
            result[start + i] = x.elements[start + i] - row;
    }
}

static const Job CENTRED = {"graph(%x : Tensor):\n"
                            "  %down : int[] = prim::Constant[value=[0]]()\n"
                            "  %across : int[] = prim::Constant[value=[1]]()\n"
                            "  %keep : bool = prim::Constant[value=1]()\n"
                            "  %square : Tensor = aten::mul(%x, %x)\n"
                            "  %columns : Tensor = aten::sum(%square, %down)\n"
                            "  %centred : Tensor = aten::sub(%x, %columns)\n"
                            "  %rows : Tensor = aten::sum(%centred, %across, %keep)\n"
                            "  %result : Tensor = aten::sub(%x, %rows)\n"
                            "  return (%result)\n",
                            false, compute_centred};

static float weights[WIDTH * WIDTH];

// The square of the weights is computed once, and then packed. `fill` repeats its rows, which saves
// most of this work. Under a sanitizer or an emulator it would take longer than all the rest.
static void compute_layer(Rows x, float *result) {
    int distinct = (int)min_int(x.rows, PERIOD) * WIDTH;
    for (int i = 0; i < distinct; i++) {
        const float *row = &x.elements[i - i % WIDTH];
        const float *column = &weights[i * WIDTH % (WIDTH * WIDTH)];
        float sum = 0;
        for (int k = 0; k < WIDTH; k++)
            sum += row[k] * column[k] * column[k];
        result[i] = sum > 0 ? sum : 0;
    }
    for (int i = distinct; i < x.rows * WIDTH; i++)
        result[i] = result[i - distinct];
}

static const Job LAYER = {"graph(%x : Tensor, %w : Tensor):\n"
                          "  %square : Tensor = aten::mul(%w, %w)\n"
                          "  %product : Tensor = aten::linear(%x, %square)\n"
                          "  %result : Tensor = aten::relu(%product)\n"
                          "  return (%result)\n",
                          true, compute_layer};

// The loop and the branch on data each start regions, with plans of their own.
static void compute_looped(Rows x, float *result) {
    memcpy(result, x.elements, sizeof(float) * WIDTH * (size_t)x.rows);
    for (int trip = 0; trip < TRIPS; trip++) {
        float total = 0;
        for (int i = 0; i < x.rows * WIDTH; i++)
            total += result[i];
        for (int i = 0; i < x.rows * WIDTH; i++)
            result[i] = total > 0 ? x.elements[i] - 2 * result[i] : -result[i];
    }
}

static const Job LOOPED = {"graph(%x : Tensor):\n"
                           "  %zero : int = prim::Constant[value=0]()\n"
                           "  %two : int = prim::Constant[value=2]()\n"
                           "  %trips : int = prim::Constant[value=3]()\n"
                           "  %true : bool = prim::Constant[value=1]()\n"
                           "  %result : Tensor = prim::Loop(%trips, %true, %x)\n"
                           "    block0(%i : int, %y : Tensor):\n"
                           "      %total : Tensor = aten::sum(%y)\n"
                           "      %above : Tensor = aten::gt(%total, %zero)\n"
                           "      %is_above : bool = aten::Bool(%above)\n"
                           "      %next : Tensor = prim::If(%is_above)\n"
                           "        block0():\n"
                           "          %less : Tensor = aten::sub(%x, %y, %two)\n"
                           "          -> (%less)\n"
                           "        block1():\n"
                           "          %negated : Tensor = aten::neg(%y)\n"
                           "          -> (%negated)\n"
                           "      -> (%true, %next)\n"
                           "  return (%result)\n",
                           false, compute_looped};

static void fill(float *elements, int count, int seed) {
    for (int i = 0; i < count; i++)
        elements[i] = (float)((i * 5 + i / WIDTH + seed) % PERIOD - 3);
}

static tenon_model *open_model(const Job *workload, int plan_limit) {
    tenon_model *model = NULL;
    tenon_options *options = NULL;
    assert_ok(tenon_options_create(&options));
    assert_ok(tenon_options_set(options, TENON_OPTION_STRICT, 1));
    assert_ok(tenon_options_set(options, TENON_OPTION_PLAN_LIMIT, plan_limit));
    assert_ok(tenon_model_parse(workload->graph, strlen(workload->graph), NULL, options, &model));
    tenon_options_destroy(options);
    if (workload->has_weights) {
        tenon_value *frozen = NULL;
        assert_ok(tenon_value_create(&frozen));
        assert_ok(tenon_value_set_tensor(frozen, TENON_FLOAT32, SIZES(WIDTH, WIDTH), NULL, weights,
                                         NULL, NULL));
        assert_ok(tenon_model_freeze_input(model, 1, frozen));
        tenon_value_destroy(frozen);
    }
    return model;
}

// ---- Calls, on any thread ----

// A failed assertion of cmocka's jumps to the main thread's stack.
#define REQUIRE(condition) require(condition, #condition, __LINE__)

static void require(bool holds, const char *condition, int line) {
    if (!holds) {
        fprintf(stderr, "%s:%d: %s is false. %s\n", __FILE__, line, condition, tenon_last_error());
        _exit(1);
    }
}

static tenon_instance *open_instance(tenon_model *model) {
    tenon_instance *instance = NULL;
    REQUIRE(tenon_instance_create(model, &instance) == TENON_OK);
    return instance;
}

typedef tenon_status (*Way)(tenon_instance *instance);

static tenon_status explain(tenon_instance *instance) {
    char *text = NULL;
    tenon_status status = tenon_instance_explain(instance, TENON_DETAIL_KERNELS, &text);
    REQUIRE(status != TENON_OK || strstr(text, "kernel 1"));
    tenon_text_free(text);
    return status;
}

static void check_call(const Job *workload, tenon_instance *instance, Way way, int rows, int seed) {
    int count = rows * WIDTH;
    tenon_value *x = tenon_instance_argument(instance, 0);
    REQUIRE(tenon_value_set_empty(x, TENON_FLOAT32, SIZES(rows, WIDTH), NULL) == TENON_OK);
    fill(tenon_value_data(x), count, seed);
    REQUIRE(way(instance) == TENON_OK);

    const tenon_value *result = tenon_instance_result(instance, 0);
    const float *actual = tenon_value_data(result);
    float *expected = calloc((size_t)count, sizeof *expected);
    REQUIRE(expected && tenon_value_count(result) == (size_t)count);
    workload->compute((Rows){tenon_value_data(x), rows}, expected);
    for (int i = 0; i < count; i++)
        REQUIRE(actual[i] == expected[i]);
    free(expected);
}

// ---- A crowd of callers ----

enum {
    CALLERS = 8,
    CALLS = 40,
    SHAPES = 23,
    FEW_PLANS = 2,
    MANY_PLANS = 512,
    POOL_SIZE = 3,
    POOLED_ROWS = 4000 // enough for each workload to share out a kernel
};

typedef struct Crowd {
    const Job *workload;
    tenon_model *models[2]; // the callers take them in turn; they may be the same
    pthread_t threads[CALLERS];
    pthread_barrier_t gate;
    atomic_int arrivals;
    atomic_bool has_finished;
} Crowd;

typedef void *(*Role)(void *crowd);

static void start_callers(Crowd *crowd, Role role) {
    crowd->arrivals = 0;
    pthread_barrier_init(&crowd->gate, NULL, CALLERS);
    for (int i = 0; i < CALLERS; i++)
        REQUIRE(pthread_create(&crowd->threads[i], NULL, role, crowd) == 0);
}

static void join_callers(Crowd *crowd) {
    for (int i = 0; i < CALLERS; i++)
        pthread_join(crowd->threads[i], NULL);
    pthread_barrier_destroy(&crowd->gate);
}

// All begin with the same shape. After that each has an order of its own, so that a plan is often
// made by one, found by a second and evicted by a third.
static void *call_with_many_shapes(void *context) {
    Crowd *crowd = context;
    int caller = crowd->arrivals++;
    pthread_barrier_wait(&crowd->gate);
    tenon_instance *instance = open_instance(crowd->models[caller % 2]);
    for (int call = 0; call < CALLS; call++) {
        int shape = call / 2 * (caller / 2 + 1) % SHAPES;
        int rows = shape % 8 == 7 ? POOLED_ROWS + shape : 1 + 3 * shape;
        Way way = call % 16 == caller + 1 ? explain : tenon_instance_run;
        check_call(crowd->workload, instance, way, rows, caller + call);
        if (call % 16 == caller + 8)
            tenon_instance_trim(instance);
    }
    tenon_instance_destroy(instance);
    return NULL;
}

static void *trim_until_finished(void *context) {
    enum { PAUSE_MICROSECONDS = 2000 };
    Crowd *crowd = context;
    for (int turn = 0; !crowd->has_finished; turn++) {
        tenon_model_trim(crowd->models[turn % 2]);
        // Code that is freed has to be compiled again, which is slow.
        if (turn % 16 == 0)
            tenon_trim();
        usleep(PAUSE_MICROSECONDS);
    }
    return NULL;
}

static void jostle(const Job *workload, tenon_model *first, tenon_model *second) {
    Crowd crowd = {workload, .models = {first, second}};
    pthread_t trimmer;
    REQUIRE(pthread_create(&trimmer, NULL, trim_until_finished, &crowd) == 0);
    start_callers(&crowd, call_with_many_shapes);
    join_callers(&crowd);
    crowd.has_finished = true;
    pthread_join(trimmer, NULL);
}

static void jostle_one_model(const Job *workload) {
    tenon_model *model = open_model(workload, FEW_PLANS);
    jostle(workload, model, model);
    tenon_model_destroy(model);
}

// ---- One model on many threads ----

static void threads_share_a_model_whose_plans_keep_going(void **state) {
    (void)state;
    jostle_one_model(&CENTRED);
}

static void threads_share_packed_weights(void **state) {
    (void)state;
    jostle_one_model(&LAYER);
}

static void threads_share_the_regions_of_a_loop(void **state) {
    (void)state;
    jostle_one_model(&LOOPED);
}

static void threads_run_two_models_that_share_constants(void **state) {
    (void)state;
    tenon_model *first = open_model(&LAYER, FEW_PLANS);
    tenon_model *second = open_model(&LAYER, FEW_PLANS);
    assert_ok(tenon_model_share_constants(second, first));
    jostle(&LAYER, first, second);
    tenon_model_destroy(first);
    tenon_model_destroy(second);
}

// They have no lock in common, so both may compile one routine, and write its file, at once.
static void threads_of_separate_models_share_a_disk_cache(void **state) {
    (void)state;
    if (!HAS_KERNEL_FILES)
        skip();
    int64_t loaded = tenon_stat("kernels_loaded");
    for (int generation = 0; generation < 2; generation++) {
        tenon_model *first = open_model(&LAYER, FEW_PLANS);
        tenon_model *second = open_model(&LAYER, FEW_PLANS);
        jostle(&LAYER, first, second);
        tenon_model_destroy(first);
        tenon_model_destroy(second);
        tenon_trim();
    }
    assert_true(tenon_stat("kernels_loaded") > loaded);
}

static void *call_in_step(void *context) {
    Crowd *crowd = context;
    int caller = crowd->arrivals++;
    tenon_instance *instance = open_instance(crowd->models[0]);
    for (int shape = 0; shape < SHAPES; shape++) {
        pthread_barrier_wait(&crowd->gate);
        check_call(crowd->workload, instance, tenon_instance_run, 2 + shape, caller);
    }
    tenon_instance_destroy(instance);
    return NULL;
}

static void threads_that_meet_a_shape_together_trace_it_once(void **state) {
    (void)state;
    Crowd crowd = {&LAYER, .models = {open_model(&LAYER, MANY_PLANS)}};
    int64_t traces = tenon_stat("traces");
    start_callers(&crowd, call_in_step);
    join_callers(&crowd);
    assert_int_equal(tenon_stat("traces") - traces, SHAPES);
    tenon_model_destroy(crowd.models[0]);
}

// Otherwise the tests above would leave the pool out.
static void the_large_shapes_are_shared_out(void **state) {
    (void)state;
    const Job *workloads[] = {&CENTRED, &LAYER, &LOOPED};
    for (int i = 0; i < COUNT_OF(workloads); i++) {
        Run run = {open_model(workloads[i], FEW_PLANS), NULL};
        int jobs = 0;
        run.instance = open_instance(run.model);
        check_call(workloads[i], run.instance, tenon_instance_run, POOLED_ROWS, 0);
        tenon_set_parallel_for(run_backwards, &jobs);
        check_call(workloads[i], run.instance, tenon_instance_run, POOLED_ROWS, 0);
        tenon_set_parallel_for(NULL, NULL);
        assert_true(jobs > 0);
        run_close(run);
    }
}

// ---- What is kept ----

static int64_t traces_for(tenon_instance *instance, int rows) {
    int64_t before = tenon_stat("traces");
    check_call(&CENTRED, instance, tenon_instance_run, rows, 0);
    return tenon_stat("traces") - before;
}

static void the_limit_evicts_the_plan_that_was_used_longest_ago(void **state) {
    (void)state;
    static const struct {
        int rows;
        int traces;
    } calls[] = {{10, 1}, {11, 1}, {12, 1}, {10, 0}, {13, 1}, {12, 0},
                 {10, 0}, {13, 0}, {11, 1}, {10, 0}, {12, 1}};
    Run run = run_open_with(CENTRED.graph, TENON_OPTION_PLAN_LIMIT, 3);
    for (int i = 0; i < COUNT_OF(calls); i++)
        assert_int_equal(traces_for(run.instance, calls[i].rows), calls[i].traces);
    run_close(run);
}

static void an_instance_keeps_its_latest_plan_whatever_the_model_drops(void **state) {
    (void)state;
    Run run = run_open_with(CENTRED.graph, TENON_OPTION_PLAN_LIMIT, 1);
    tenon_instance *other = open_instance(run.model);
    assert_int_equal(traces_for(run.instance, 10), 1);
    assert_int_equal(traces_for(other, 11), 1);
    assert_int_equal(traces_for(run.instance, 10), 0);
    assert_int_equal(traces_for(other, 10), 1);
    tenon_instance_destroy(other);
    tenon_model_trim(run.model);
    tenon_trim();
    assert_int_equal(traces_for(run.instance, 10), 0);
    run_close(run);
}

// tenon.h does not show the slab, so this looks inside the instance.
static void trimming_an_instance_frees_its_slab_and_lets_go_of_its_plan(void **state) {
    (void)state;
    Run run = run_open(CENTRED.graph);
    const Workspace *workspace = &run.instance->workspace;
    assert_int_equal(traces_for(run.instance, POOLED_ROWS), 1);
    const char *slab = workspace->slab;
    assert_non_null(slab);
    assert_int_equal(traces_for(run.instance, POOLED_ROWS), 0);
    assert_ptr_equal(workspace->slab, slab);

    tenon_instance_trim(run.instance);
    assert_null(workspace->slab);
    assert_int_equal(workspace->slab_bytes, 0);
    assert_int_equal(traces_for(run.instance, POOLED_ROWS), 0);
    tenon_instance_trim(run.instance);
    tenon_model_trim(run.model);
    assert_int_equal(traces_for(run.instance, POOLED_ROWS), 1);
    run_close(run);
}

// ---- Forks ----

enum { FORKS = 8, PATIENCE_SECONDS = 120 };

// Each call is compiled for exactly, and evicts a plan.
static void *compile_until_finished(void *context) {
    Crowd *crowd = context;
    int caller = crowd->arrivals++;
    tenon_instance *instance = open_instance(crowd->models[caller % 2]);
    for (int call = 0; !crowd->has_finished; call++) {
        check_call(crowd->workload, instance, tenon_instance_run, 2 + call * CALLERS + caller, 0);
        tenon_trim();
    }
    tenon_instance_destroy(instance);
    return NULL;
}

static void compile_in_child(const Crowd *crowd) {
    alarm(PATIENCE_SECONDS);
    for (int i = 0; i < COUNT_OF(crowd->models); i++) {
        tenon_instance *instance = open_instance(crowd->models[i]);
        int64_t compiled = tenon_stat("kernels_compiled");
        check_call(crowd->workload, instance, tenon_instance_run, 10 * POOLED_ROWS + i, 0);
        REQUIRE(tenon_stat("kernels_compiled") > compiled);
        tenon_model_trim(crowd->models[i]);
        tenon_trim();
    }
    _exit(0);
}

// A sanitizer's allocator may be locked at the fork, and stay so in the child. Under qemu, the
// child would share its parent's connection to the code generator.
static void a_child_forked_while_others_compile_and_evict_can_compile(void **state) {
    (void)state;
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
    skip();
#endif
    if (getenv("TENON_LLVM_SERVER"))
        skip();
    Crowd crowd = {.workload = &CENTRED};
    setenv("TENON_EXACT_SHAPES", "1000000", true);
    for (int i = 0; i < COUNT_OF(crowd.models); i++)
        crowd.models[i] = open_model(&CENTRED, FEW_PLANS);
    unsetenv("TENON_EXACT_SHAPES");
    alarm(FORKS * PATIENCE_SECONDS);
    start_callers(&crowd, compile_until_finished);
    int status = 0;
    for (int i = 0; i < FORKS; i++) {
        if (status != 0)
            break;
        for (int64_t traces = tenon_stat("traces"); tenon_stat("traces") < traces + FEW_PLANS;)
            usleep(100);
        pid_t child = fork();
        if (child == 0)
            compile_in_child(&crowd);
        REQUIRE(child > 0 && waitpid(child, &status, 0) == child);
    }
    crowd.has_finished = true;
    join_callers(&crowd);
    alarm(0);
    for (int i = 0; i < COUNT_OF(crowd.models); i++)
        tenon_model_destroy(crowd.models[i]);
    assert_int_equal(status, 0);
}

// ---- Setting up ----

static int start_cold(void **state) {
    (void)state;
    tenon_trim();
    return setenv("TENON_CACHE_MIB", "0", true);
}

static int make_cache(void **directory) {
    tenon_trim();
    if (make_folder(directory))
        return -1;
    return setenv("TENON_CACHE_DIR", *directory, true) || unsetenv("TENON_CACHE_MIB");
}

#define COLD(test) cmocka_unit_test_setup(test, start_cold)

int main(void) {
    const struct CMUnitTest tests[] = {
        COLD(threads_share_a_model_whose_plans_keep_going),
        COLD(threads_share_packed_weights),
        COLD(threads_share_the_regions_of_a_loop),
        COLD(threads_run_two_models_that_share_constants),
        cmocka_unit_test_setup_teardown(threads_of_separate_models_share_a_disk_cache, make_cache,
                                        remove_folder),
        COLD(threads_that_meet_a_shape_together_trace_it_once),
        COLD(the_large_shapes_are_shared_out),
        COLD(the_limit_evicts_the_plan_that_was_used_longest_ago),
        COLD(an_instance_keeps_its_latest_plan_whatever_the_model_drops),
        COLD(trimming_an_instance_frees_its_slab_and_lets_go_of_its_plan),
        COLD(a_child_forked_while_others_compile_and_evict_can_compile),
    };
    fill(weights, WIDTH * WIDTH, 0);
    tenon_set_thread_count(POOL_SIZE);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
