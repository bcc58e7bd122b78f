#include "support.h"

#include <string.h>

Run run_open_with(const char *graph, tenon_option option, int64_t value) {
    Run run = {0};
    tenon_options *options = NULL;
    assert_ok(tenon_options_create(&options));
    assert_ok(tenon_options_set(options, option, value));
    assert_ok(tenon_model_parse(graph, strlen(graph), "test.ir", options, &run.model));
    tenon_options_destroy(options);
    assert_ok(tenon_instance_create(run.model, &run.instance));
    return run;
}

Run run_open(const char *graph) {
    return run_open_with(graph, TENON_OPTION_STRICT, 1);
}

void run_close(Run run) {
    tenon_instance_destroy(run.instance);
    tenon_model_destroy(run.model);
}

float *bind_counting(Run run, size_t input, int rank, const int64_t *sizes) {
    tenon_value *value = tenon_instance_argument(run.instance, input);
    assert_ok(tenon_value_set_empty(value, TENON_FLOAT32, rank, sizes, NULL));
    float *elements = tenon_value_data(value);
    for (size_t i = 0; i < tenon_value_count(value); i++)
        elements[i] = (float)i;
    return elements;
}

int64_t run_counting(Run run) {
    int64_t before = tenon_stat("kernel_launches");
    assert_ok(tenon_instance_run(run.instance));
    return tenon_stat("kernel_launches") - before;
}

const float *result_floats(Run run, size_t output) {
    const tenon_value *result = tenon_instance_result(run.instance, output);
    assert_int_equal(tenon_value_dtype(result), TENON_FLOAT32);
    return tenon_value_data(result);
}

void assert_contains(const char *text, const char *part) {
    if (!strstr(text, part))
        fail_msg("\"%s\" is not in:\n%s", part, text);
}

void assert_run_fails(Run run, tenon_status status, const char *text) {
    assert_int_equal(tenon_instance_run(run.instance), status);
    assert_contains(tenon_last_error(), text);
}

void run_backwards(void *calls, int64_t count, tenon_tasks_fn tasks, void *work) {
    ++*(int *)calls;
    for (int64_t task = count - 1; task >= 0; task--)
        tasks(task, task + 1, work);
}
