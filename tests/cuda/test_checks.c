// A kernel on a GPU cannot fail the run that queued it. It must stay inside its buffers, which the
// stand-in checks at each access, and its failure must be reported later, once.
#include "twins.h"

#include "target/cuda/flags.h"

#include <stdlib.h>

enum { ROWS = 9, INDICES = 70 };

static const int64_t BAD_INDICES[] = {ROWS, -ROWS - 1, (int64_t)1 << 32, INT64_MAX, INT64_MIN};

// Changes the tested twin's last element.
static void spoil(Twins t, size_t input, int64_t element) {
    const tenon_value *tensor = tenon_instance_argument(t.tested.instance, input);
    uintptr_t end = (uintptr_t)tenon_value_data(tensor) + bytes_spanned(tensor);
    assert_int_equal(stand_in_write(end - sizeof element, &element, sizeof element), 0);
}

static void assert_synchronize_reports(Twins t, tenon_status status, const char *name) {
    assert_ok(tenon_instance_run(t.tested.instance));
    assert_int_equal(tenon_synchronize(), status);
    assert_contains(tenon_last_error(), name);
    assert_contains(tenon_last_error(), "in a CUDA kernel");
    assert_ok(tenon_synchronize());
}

// The status is the one that the CPU gives. Input 1 is the index.
static void assert_bad_indices_are_caught(Twins t, const char *name) {
    const tenon_value *index = tenon_instance_argument(t.reference.instance, 1);
    int64_t *last = (int64_t *)tenon_value_data(index) + tenon_value_count(index) - 1;
    for (int i = 0; i < COUNT_OF(BAD_INDICES); i++) {
        *last = BAD_INDICES[i];
        tenon_status status = tenon_instance_run(t.reference.instance);
        assert_int_not_equal(status, TENON_OK);
        copy_argument(t, 1, GPU_0, 0);
        assert_synchronize_reports(t, status, name);
    }
    *last = 0;
    copy_argument(t, 1, GPU_0, 0);
    assert_twins_agree(t);
    twins_close(t);
}

static Twins open_select(tenon_device device, bool is_strict) {
    Twins t =
        twins_open_with(GRAPH("%x, %index", "%y = aten::index_select(%x, %0, %index)\nreturn (%y)"),
                        TENON_OPTION_STRICT, is_strict);
    bind_floats(t, 0, device, SIZES(ROWS, 8));
    bind_indices(t, 1, device, ROWS, SIZES(INDICES));
    return t;
}

static void a_bad_index_reads_nothing_wild(void) {
    assert_bad_indices_are_caught(open_select(GPU_0, true), "aten::index_select");
}

static void assert_scatter_is_checked(const char *graph, const char *name) {
    Twins t = twins_open(graph);
    bind_floats(t, 0, GPU_0, SIZES(ROWS));
    bind_indices(t, 1, GPU_0, ROWS, SIZES(INDICES));
    bind_floats(t, 2, GPU_0, SIZES(INDICES));
    assert_bad_indices_are_caught(t, name);
}

static void a_bad_index_writes_nothing_wild(void) {
    assert_scatter_is_checked(
        GRAPH("%x, %index, %source", "%y = aten::scatter(%x, %0, %index, %source)\nreturn (%y)"),
        "aten::scatter");
}

static void a_bad_index_adds_to_nothing_wild(void) {
    assert_scatter_is_checked(
        GRAPH("%x, %index, %source", "%y = aten::index_add(%x, %0, %index, %source)\nreturn (%y)"),
        "aten::index_add");
}

static void an_integer_division_by_zero_is_reported(void) {
    Twins t = twins_open(GRAPH("%x, %y", "%d = aten::add(%y, %1)\n"
                                         "%z = aten::floor_divide(%x, %d)\n"
                                         "return (%z)"));
    bind_tensor(t, 0, GPU_1, TENON_INT64, SIZES(INDICES));
    bind_indices(t, 1, GPU_1, 5, SIZES(INDICES));
    spoil(t, 1, -1);
    assert_synchronize_reports(t, TENON_ERROR_INVALID, "aten::floor_divide");
    copy_argument(t, 1, GPU_1, 0);
    assert_twins_agree(t);
    twins_close(t);
}

static void the_next_run_on_a_gpu_reports_a_failure_and_queues_nothing(void) {
    Twins bad = open_select(GPU_0, true);
    Twins good = open_select(GPU_1, true);
    spoil(bad, 1, ROWS);
    assert_ok(tenon_instance_run(bad.tested.instance));
    // The kernel has not run yet, and Tenon does not wait to find out.
    assert_ok(tenon_instance_run(good.tested.instance));
    assert_int_equal(stand_in_synchronize(), 0);
    assert_ok(tenon_instance_run(good.reference.instance));

    int launches = stand_in_launches();
    assert_run_fails(good.tested, TENON_ERROR_INDEX, "aten::index_select");
    assert_int_equal(stand_in_launches(), launches);
    assert_twins_agree(good);
    twins_close(good);
    twins_close(bad);
}

static void a_failure_outlives_its_model(void) {
    Twins t = open_select(GPU_0, true);
    spoil(t, 1, ROWS);
    assert_ok(tenon_instance_run(t.tested.instance));
    twins_close(t);
    tenon_trim();
    assert_int_equal(tenon_synchronize(), TENON_ERROR_INDEX);
    assert_contains(tenon_last_error(), "aten::index_select");
    assert_ok(tenon_synchronize());
}

static void a_run_that_copies_to_the_cpu_reports_its_own_failure(void) {
    Twins t = twins_open(GRAPH("%x, %index", "%y = aten::index_select(%x, %0, %index)\n"
                                             "%home = aten::cpu(%y)\n"
                                             "return (%home)"));
    bind_floats(t, 0, GPU_0, SIZES(ROWS, 8));
    bind_indices(t, 1, GPU_0, ROWS, SIZES(INDICES));
    spoil(t, 1, ROWS);
    assert_run_fails(t.tested, TENON_ERROR_INDEX, "aten::index_select");
    assert_ok(tenon_synchronize());
    twins_close(t);
}

static void an_interpreted_kernel_has_the_same_checks(void) {
    setenv("TENON_NVRTC", STAND_IN ".missing", true);
    assert_bad_indices_are_caught(open_select(GPU_0, false), "aten::index_select");
    assert_int_equal(stand_in_launches(), 0);
    assert_int_equal(take_warning_count(), 1);
}

static void failures_with_one_message_keep_their_own_statuses(void) {
    assert_ok(gpu_open(GPU_0));
    const tenon_status statuses[] = {TENON_ERROR_INVALID, TENON_ERROR_INDEX, TENON_ERROR_INVALID};
    for (int i = 0; i < COUNT_OF(statuses); i++) {
        *(char *)flags_find(GPU_0, statuses[i], "out of range", true) = 1;
        assert_int_equal(tenon_synchronize(), statuses[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        gpu_test(a_bad_index_reads_nothing_wild),
        gpu_test(a_bad_index_writes_nothing_wild),
        gpu_test(a_bad_index_adds_to_nothing_wild),
        gpu_test(an_integer_division_by_zero_is_reported),
        gpu_test(the_next_run_on_a_gpu_reports_a_failure_and_queues_nothing),
        gpu_test(a_failure_outlives_its_model),
        gpu_test(failures_with_one_message_keep_their_own_statuses),
        gpu_test(a_run_that_copies_to_the_cpu_reports_its_own_failure),
        gpu_test(an_interpreted_kernel_has_the_same_checks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
