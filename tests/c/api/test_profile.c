// Observers and profiles. Only counts, order and sums are tested, and never a duration.
#include "support.h"

#include <stdio.h>
#include <string.h>

static const char GRAPH[] = "graph(%x : Tensor):\n"
                            "  %a : Tensor = aten::neg(%x)\n"
                            "  %b : Tensor = aten::tanh(%a) # model.py:7:0\n"
                            "  %c : Tensor = mine::same(%b)\n"
                            "  %d : Tensor = aten::tanh(%c)\n"
                            "  return (%d)\n";

static tenon_status pass_on(void *fails, tenon_host_call *call) {
    tenon_value_assign(tenon_host_call_result(call, 0), tenon_host_call_argument(call, 0));
    return fails ? TENON_ERROR_HOST : TENON_OK;
}

static Run open_graph(void) {
    Run run = run_open_with(GRAPH, TENON_OPTION_STRICT, 0);
    tenon_instance_set_host(run.instance, pass_on, NULL);
    bind_counting(run, 0, SIZES(100));
    return run;
}

enum { LOG_BYTES = 256 };

static void log_event(void *context, const tenon_event *event, tenon_moment moment) {
    char *log = context;
    size_t length = strlen(log);
    const char *brackets = tenon_event_is_host(event) ? "<>" : "()";
    snprintf(log + length, LOG_BYTES - length, "%c%s", brackets[moment],
             moment == TENON_MOMENT_BEGIN ? tenon_event_name(event) : "");
}

static void an_observer_sees_each_event_begin_and_end(void **state) {
    (void)state;
    char log[LOG_BYTES] = "";
    Run run = open_graph();
    tenon_instance_set_observer(run.instance, log_event, log);
    run_counting(run);
    assert_string_equal(log, "(fused_neg_tanh)<mine::same>(fused_tanh)");

    log[0] = '\0';
    tenon_instance_set_host(run.instance, pass_on, &run);
    assert_run_fails(run, TENON_ERROR_HOST, "mine::same");
    tenon_instance_set_observer(run.instance, NULL, NULL);
    assert_run_fails(run, TENON_ERROR_HOST, "mine::same");
    assert_string_equal(log, "(fused_neg_tanh)<mine::same>");
    run_close(run);
}

static const tenon_row *row_named(tenon_profile *profile, tenon_grouping grouping,
                                  const char *name) {
    const tenon_row *row = tenon_profile_row(profile, grouping, 0);
    size_t next = 1;
    while (row && strcmp(tenon_row_name(row), name) != 0)
        row = tenon_profile_row(profile, grouping, next++);
    assert_non_null(row);
    return row;
}

static size_t count_ranked_rows(tenon_profile *profile, tenon_grouping grouping) {
    double bound = tenon_profile_seconds(profile);
    size_t count = 0;
    for (const tenon_row *row; (row = tenon_profile_row(profile, grouping, count)); count++) {
        assert_true(tenon_row_seconds(row) <= bound);
        bound = tenon_row_seconds(row);
    }
    return count;
}

static void add_three_runs(tenon_profile *profile) {
    Run run = open_graph();
    tenon_instance_set_profile(run.instance, profile);
    for (int i = 0; i < 3; i++)
        run_counting(run);
    tenon_instance_set_profile(run.instance, NULL);
    run_counting(run);
    run_close(run);
}

static void a_profile_sums_by_kernel_and_operator_and_outlives_models(void **state) {
    (void)state;
    tenon_profile *profile = NULL;
    assert_ok(tenon_profile_create(&profile));
    add_three_runs(profile);
    assert_int_equal(count_ranked_rows(profile, TENON_BY_KERNEL), 3);
    assert_int_equal(count_ranked_rows(profile, TENON_BY_OPERATOR), 2);
    assert_null(tenon_profile_row(profile, (tenon_grouping)2, 0));

    const tenon_row *first = row_named(profile, TENON_BY_KERNEL, "fused_neg_tanh");
    const tenon_row *second = row_named(profile, TENON_BY_KERNEL, "fused_tanh");
    const tenon_row *sum = row_named(profile, TENON_BY_OPERATOR, "aten::tanh");
    assert_string_equal(tenon_row_operator(first), "aten::tanh");
    assert_string_equal(tenon_row_place(first), "model.py:7:0");
    assert_int_equal(tenon_row_count(first), 3);
    assert_int_equal(tenon_row_count(sum), 6);
    assert_float_equal(tenon_row_seconds(sum), tenon_row_seconds(first) + tenon_row_seconds(second),
                       1e-9);
    assert_false(tenon_row_is_host(sum));
    assert_true(tenon_row_is_host(row_named(profile, TENON_BY_KERNEL, "mine::same")));

    add_three_runs(profile);
    assert_int_equal(count_ranked_rows(profile, TENON_BY_KERNEL), 6);
    char *table = NULL;
    assert_int_equal(tenon_profile_print(profile, 0, &table), TENON_ERROR_INVALID);
    assert_ok(tenon_profile_print(profile, 6, &table));
    assert_contains(table, " 2  aten::tanh\n");
    assert_contains(table, " 1  mine::same (host)\n");
    tenon_text_free(table);
    tenon_profile_destroy(profile);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_observer_sees_each_event_begin_and_end),
        cmocka_unit_test(a_profile_sums_by_kernel_and_operator_and_outlives_models),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
