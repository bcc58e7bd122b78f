// Asking whether a model will run, without running it.
#include "support.h"

#include <string.h>

static const char CUSTOM[] = "graph(%x : Tensor):\n"
                             "  %a : Tensor = mine::same(%x)\n"
                             "  %b : Tensor = mine::same(%a)\n"
                             "  return (%b)\n";

static const char WRITES[] = "graph(%x : Tensor):\n"
                             "  %a : Tensor = aten::neg_(%x)\n"
                             "  %b : float = aten::Float(%a)\n"
                             "  %c : Tensor = aten::mul(%a, %b)\n"
                             "  return (%c)\n";

static void assert_call_is(tenon_instance *instance, tenon_verdict expected, const char *part) {
    tenon_verdict verdict;
    char *text;
    assert_ok(tenon_instance_check(instance, &verdict, &text));
    assert_int_equal(verdict, expected);
    assert_true(*part ? strstr(text, part) != NULL : !*text);
    tenon_text_free(text);
}

static void assert_graph_is(const tenon_model *model, tenon_verdict expected, const char *lines) {
    tenon_verdict verdict;
    char *text;
    assert_ok(tenon_model_check(model, &verdict, &text));
    assert_int_equal(verdict, expected);
    assert_string_equal(text, lines);
    tenon_text_free(text);
}

static tenon_status never_called(void *context, tenon_host_call *call) {
    (void)context;
    (void)call;
    fail();
    return TENON_ERROR_HOST;
}

static void a_registered_operator_is_present_but_is_not_run(void **state) {
    (void)state;
    Run run = {0};
    assert_ok(tenon_model_parse(CUSTOM, strlen(CUSTOM), "g", NULL, &run.model));
    assert_graph_is(run.model, TENON_VERDICT_FAILS,
                    "g:2:17: mine::same: Tenon does not have this operator\n");
    tenon_model_register_operator(run.model, "mine::same", never_called, NULL);
    assert_graph_is(run.model, TENON_VERDICT_UNKNOWN, "");
    assert_ok(tenon_instance_create(run.model, &run.instance));
    bind_counting(run, 0, SIZES(4));
    assert_call_is(run.instance, TENON_VERDICT_UNKNOWN, "not checked beyond g:2:17");
    run_close(run);
}

static void a_check_launches_nothing_and_writes_nothing(void **state) {
    (void)state;
    Run run = run_open_with(WRITES, TENON_OPTION_STRICT, 1);
    int64_t launches = tenon_stat("kernel_launches"), compiled = tenon_stat("kernels_compiled");
    assert_call_is(run.instance, TENON_VERDICT_FAILS, "must be Tensor");
    bind_counting(run, 0, SIZES(1));
    assert_call_is(run.instance, TENON_VERDICT_PROBABLY_RUNS, "aten::Float");
    assert_false(tenon_value_was_written(tenon_instance_argument(run.instance, 0)));
    assert_int_equal(tenon_stat("kernel_launches"), launches);
    assert_int_equal(tenon_stat("kernels_compiled"), compiled);
    run_close(run);
}

#ifdef TENON_MODEL_FILES
static void a_file_with_state_is_checked_and_takes_eval(void **state) {
    (void)state;
    Run run = {0};
    tenon_options *options;
    tenon_training training;
    assert_ok(tenon_options_create(&options));
    assert_ok(tenon_options_set(options, TENON_OPTION_EVAL, 1));
    assert_ok(tenon_model_load("tests/models/running.pt", options, &run.model));
    tenon_options_destroy(options);
    assert_ok(tenon_model_training(run.model, &training));
    assert_int_equal(training, TENON_TRAINING_OFF);
    assert_ok(tenon_instance_create(run.model, &run.instance));
    bind_counting(run, 0, SIZES(2, 24));
    assert_call_is(run.instance, TENON_VERDICT_RUNS, "");
    bind_counting(run, 0, SIZES(2, 25));
    assert_call_is(run.instance, TENON_VERDICT_FAILS, "aten::linear");
    run_close(run);
}
#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_registered_operator_is_present_but_is_not_run),
        cmocka_unit_test(a_check_launches_nothing_and_writes_nothing),
#ifdef TENON_MODEL_FILES
        cmocka_unit_test(a_file_with_state_is_checked_and_takes_eval),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
