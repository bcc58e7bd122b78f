// Runs that are cancelled: by a call, by a time limit or by a callback.
#include "support.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>

// Adds 1 as many times as `turns` says.
static const char LOOP[] = "graph(%x : Tensor, %turns : int):\n"
                           "  %yes : bool = prim::Constant[value=1]()\n"
                           "  %one : int = prim::Constant[value=1]()\n"
                           "  %y : Tensor = prim::Loop(%turns, %yes, %x)\n"
                           "    block0(%i : int, %sum : Tensor):\n"
                           "      %next : Tensor = aten::add(%sum, %one)\n"
                           "      -> (%yes, %next)\n"
                           "  return (%y)\n";

// It launches no kernel at all.
static const char COUNTING[] = "graph(%turns : int):\n"
                               "  %yes : bool = prim::Constant[value=1]()\n"
                               "  %zero : int = prim::Constant[value=0]()\n"
                               "  %y : int = prim::Loop(%turns, %yes, %zero)\n"
                               "    block0(%i : int, %last : int):\n"
                               "      -> (%yes, %i)\n"
                               "  return (%y)\n";

static const char THREE_STEPS[] = "graph(%x : Tensor):\n"
                                  "  %a : Tensor = aten::neg(%x)\n"
                                  "  %b : Tensor = aten::mul(%a, %a)\n"
                                  "  %c : Tensor = aten::sub(%b, %x)\n"
                                  "  return (%c)\n";

static Run open_endless_loop(void) {
    Run run = run_open(LOOP);
    bind_counting(run, 0, SIZES(4));
    tenon_value_set_int(tenon_instance_argument(run.instance, 1), INT64_MAX);
    return run;
}

static void assert_still_loops(Run run) {
    tenon_value_set_int(tenon_instance_argument(run.instance, 1), 100);
    run_counting(run);
    assert_true(result_floats(run, 0)[3] == 103);
    run_close(run);
}

static void note_launch(void *launched, const tenon_event *event, tenon_moment moment) {
    (void)event, (void)moment;
    atomic_store((_Atomic bool *)launched, true);
}

static _Atomic bool has_launched;

static void *cancel_once_running(void *instance) {
    while (!atomic_load(&has_launched))
        sched_yield();
    tenon_instance_cancel(instance);
    return NULL;
}

static void another_thread_ends_a_loop(void **state) {
    (void)state;
    Run run = open_endless_loop();
    tenon_instance_set_observer(run.instance, note_launch, &has_launched);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, cancel_once_running, run.instance), 0);
    assert_run_fails(run, TENON_ERROR_CANCELLED, "the run was cancelled");
    pthread_join(thread, NULL);
    assert_int_equal(tenon_value_kind(tenon_instance_result(run.instance, 0)), TENON_KIND_NONE);
    assert_still_loops(run);
}

static void a_time_limit_ends_each_run_until_it_is_lifted(void **state) {
    (void)state;
    Run run = open_endless_loop();
    assert_ok(tenon_instance_set_time_limit(run.instance, 0.01));
    assert_run_fails(run, TENON_ERROR_CANCELLED, "time limit of 0.01 seconds");
    assert_run_fails(run, TENON_ERROR_CANCELLED, "time limit");
    assert_int_equal(tenon_instance_set_time_limit(run.instance, -1), TENON_ERROR_INVALID);
    assert_int_equal(tenon_instance_set_time_limit(run.instance, NAN), TENON_ERROR_INVALID);
    assert_ok(tenon_instance_set_time_limit(run.instance, 0));
    assert_still_loops(run);
}

static void a_loop_without_kernels_ends_too(void **state) {
    (void)state;
    Run run = run_open(COUNTING);
    tenon_value_set_int(tenon_instance_argument(run.instance, 0), INT64_MAX);
    assert_ok(tenon_instance_set_time_limit(run.instance, 0.01));
    assert_run_fails(run, TENON_ERROR_CANCELLED, "time limit");
    run_close(run);
}

static void an_early_cancellation_waits_for_one_run_unless_withdrawn(void **state) {
    (void)state;
    Run run = run_open(THREE_STEPS);
    bind_counting(run, 0, SIZES(4));
    tenon_instance_cancel(run.instance);
    assert_run_fails(run, TENON_ERROR_CANCELLED, "cancelled");
    run_counting(run);
    tenon_instance_cancel(run.instance);
    tenon_instance_uncancel(run.instance);
    run_counting(run);
    run_close(run);
}

static bool counts_down(void *left) {
    return (*(int *)left)-- == 0;
}

static void a_run_can_end_before_each_of_its_kernels(void **state) {
    (void)state;
    Run run = run_open_with(THREE_STEPS, TENON_OPTION_FUSE, 0);
    bind_counting(run, 0, SIZES(4));
    for (int kernels = 0; kernels < 3; kernels++) {
        int left = kernels;
        int64_t before = tenon_stat("kernel_launches");
        tenon_instance_set_canceller(run.instance, counts_down, &left);
        assert_run_fails(run, TENON_ERROR_CANCELLED, "cancelled");
        assert_int_equal(tenon_stat("kernel_launches") - before, kernels);
        tenon_instance_set_canceller(run.instance, NULL, NULL);
        assert_int_equal(run_counting(run), 3);
        assert_true(result_floats(run, 0)[3] == 6);
    }
    run_close(run);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(another_thread_ends_a_loop),
        cmocka_unit_test(a_time_limit_ends_each_run_until_it_is_lifted),
        cmocka_unit_test(a_loop_without_kernels_ends_too),
        cmocka_unit_test(an_early_cancellation_waits_for_one_run_unless_withdrawn),
        cmocka_unit_test(a_run_can_end_before_each_of_its_kernels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
