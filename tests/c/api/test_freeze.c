// Inputs that are made constants, and models that share what they compute from them.
#include "support.h"

#include <pthread.h>
#include <string.h>

static const char SCALED[] = "graph(%w : Tensor, %x : Tensor, %p : float):\n"
                             "  %zero : int = prim::Constant[value=0]()\n"
                             "  %one : int = prim::Constant[value=1]()\n"
                             "  %square : Tensor = aten::mul(%w, %w)\n"
                             "  %result : Tensor = aten::mul(%square, %x)\n"
                             "  %second : Tensor = aten::select(%w, %zero, %one)\n"
                             "  return (%result, %w, %second)\n";

typedef struct Weight {
    float elements[3];
    int releases;
} Weight;

static void count_release(void *handle) {
    ((Weight *)handle)->releases++;
}

static tenon_model *parse(const char *graph) {
    tenon_model *model = NULL;
    assert_ok(tenon_model_parse(graph, strlen(graph), NULL, NULL, &model));
    return model;
}

static tenon_status freeze(tenon_model *model, size_t input, Weight *weight) {
    tenon_value *value = NULL;
    assert_ok(tenon_value_create(&value));
    assert_ok(tenon_value_set_tensor(value, TENON_FLOAT32, SIZES(3), NULL, weight->elements, weight,
                                     count_release));
    tenon_status status = tenon_model_freeze_input(model, input, value);
    tenon_value_destroy(value);
    return status;
}

static Run open_frozen(const char *graph, Weight *weight, const tenon_model *sharer) {
    Run run = {parse(graph), NULL};
    assert_ok(freeze(run.model, 0, weight));
    if (sharer)
        assert_ok(tenon_model_share_constants(run.model, sharer));
    assert_ok(tenon_instance_create(run.model, &run.instance));
    return run;
}

static bool scales_correctly(Run run, int64_t rows, const Weight *weight) {
    bind_counting(run, 1, SIZES(rows, 3));
    tenon_value_set_float(tenon_instance_argument(run.instance, 2), 0);
    bool right = tenon_instance_run(run.instance) == TENON_OK;
    const float *out = tenon_value_data(tenon_instance_result(run.instance, 0));
    for (int64_t i = 0; i < 3 * rows; i++)
        right = right && out[i] == weight->elements[i % 3] * weight->elements[i % 3] * (float)i;
    return right;
}

static void a_frozen_input_is_held_and_keeps_its_handle(void **state) {
    (void)state;
    Weight weight = {{1, 2, 3}, 0};
    Run run = open_frozen(SCALED, &weight, NULL);
    assert_true(scales_correctly(run, 2, &weight));
    tenon_value_set_int(tenon_instance_argument(run.instance, 0), 7);
    assert_true(scales_correctly(run, 2, &weight));

    const tenon_value *whole = tenon_instance_result(run.instance, 1);
    const tenon_value *view = tenon_instance_result(run.instance, 2);
    int64_t offset = 0;
    assert_ptr_equal(tenon_value_handle(whole), &weight);
    assert_false(tenon_value_is_view(whole, NULL));
    assert_ptr_equal(tenon_value_handle(view), &weight);
    assert_true(tenon_value_is_view(view, &offset));
    assert_int_equal(offset, 1);
    assert_true(tenon_value_is_constant(whole) && tenon_value_is_constant(view));
    assert_false(tenon_value_is_constant(tenon_instance_result(run.instance, 0)));
    assert_false(tenon_value_is_constant(tenon_instance_argument(run.instance, 0)));
    assert_int_equal(weight.releases, 0);
    run_close(run);
    assert_int_equal(weight.releases, 1);
}

static tenon_status note_handle(void *context, tenon_host_call *call) {
    *(void **)context = tenon_value_handle(tenon_host_call_argument(call, 0));
    return TENON_OK;
}

static void the_host_sees_a_frozen_input_and_nothing_writes_it(void **state) {
    (void)state;
    Weight weight = {{1, 2, 3}, 0};
    Run run = open_frozen("graph(%w : Tensor):\n"
                          "  = mine::look(%w)\n"
                          "  %same : Tensor = aten::mul_(%w, %w)\n"
                          "  return (%same)\n",
                          &weight, NULL);
    void *seen = NULL;
    tenon_instance_set_host(run.instance, note_handle, &seen);
    assert_run_fails(run, TENON_ERROR_INVALID, "cannot be written");
    assert_ptr_equal(seen, &weight);
    assert_true(weight.elements[2] == 3);
    run_close(run);
}

static void freezing_is_refused_with_a_reason(void **state) {
    (void)state;
    Weight weight = {{1, 2, 3}, 0};
    Run run = {parse(SCALED), NULL};
    assert_int_equal(freeze(run.model, 3, &weight), TENON_ERROR_INDEX);
    assert_int_equal(freeze(run.model, 2, &weight), TENON_ERROR_TYPE);
    assert_contains(tenon_last_error(), "(%p) is float");
    assert_ok(freeze(run.model, 0, &weight));
    assert_int_equal(freeze(run.model, 0, &weight), TENON_ERROR_INVALID);
    assert_contains(tenon_last_error(), "already frozen");

    assert_ok(tenon_instance_create(run.model, &run.instance));
    assert_int_equal(
        tenon_model_freeze_input(run.model, 1, tenon_instance_argument(run.instance, 1)),
        TENON_ERROR_TYPE);
    assert_int_equal(freeze(run.model, 1, &weight), TENON_ERROR_INVALID);
    assert_contains(tenon_last_error(), "before the model's first instance");
    assert_int_equal(tenon_model_share_constants(run.model, run.model), TENON_ERROR_INVALID);
    run_close(run);
    assert_int_equal(weight.releases, 5);
}

static void models_that_share_outlive_each_other(void **state) {
    (void)state;
    Weight weight = {{1, 2, 3}, 0};
    Weight other = {{4, 5, 6}, 0};
    Run first = open_frozen(SCALED, &weight, NULL);
    assert_true(scales_correctly(first, 2, &weight));
    Run second = open_frozen(SCALED, &weight, first.model);
    Run third = open_frozen(SCALED, &other, first.model);
    assert_true(scales_correctly(second, 2, &weight));
    run_close(first);
    assert_true(scales_correctly(second, 2, &weight));
    assert_true(scales_correctly(third, 2, &other));
    run_close(second);
    run_close(third);
}

// Breaking the promise shows whose copy of exp(w) a model reads.
static void only_models_that_share_use_one_copy(void **state) {
    (void)state;
    static const char GRAPH[] = "graph(%w : Tensor, %x : Tensor):\n"
                                "  %folded : Tensor = aten::exp(%w)\n"
                                "  %result : Tensor = aten::mul(%folded, %x)\n"
                                "  return (%result)\n";
    Weight weight = {{0, 0, 0}, 0};
    Run first = open_frozen(GRAPH, &weight, NULL);
    Run runs[] = {first, open_frozen(GRAPH, &weight, first.model),
                  open_frozen(GRAPH, &weight, NULL)};
    for (int i = 0; i < 3; i++) {
        bind_counting(runs[i], 1, SIZES(2 + i, 3));
        run_counting(runs[i]);
        assert_float_equal(result_floats(runs[i], 0)[1], i < 2 ? 1 : 2.7182817F, 1e-6);
        weight.elements[1] = 1;
    }
    for (int i = 0; i < 3; i++)
        run_close(runs[i]);
}

// Returns NULL if an answer was wrong.
static void *run_on_own_instance(void *model) {
    static const Weight SAME = {{1, 2, 3}, 0};
    Run run = {model, NULL};
    bool right = tenon_instance_create(model, &run.instance) == TENON_OK;
    for (int i = 0; i < 200; i++)
        right = right && scales_correctly(run, 2 + i % 2, &SAME);
    tenon_instance_destroy(run.instance);
    return right ? model : NULL;
}

static void threads_share_a_frozen_model(void **state) {
    (void)state;
    Weight weight = {{1, 2, 3}, 0};
    Run run = open_frozen(SCALED, &weight, NULL);
    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, run_on_own_instance, run.model), 0);
    for (int i = 0; i < 3; i++) {
        void *result = NULL;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
    run_close(run);
    assert_int_equal(weight.releases, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_frozen_input_is_held_and_keeps_its_handle),
        cmocka_unit_test(the_host_sees_a_frozen_input_and_nothing_writes_it),
        cmocka_unit_test(freezing_is_refused_with_a_reason),
        cmocka_unit_test(models_that_share_outlive_each_other),
        cmocka_unit_test(only_models_that_share_use_one_copy),
        cmocka_unit_test(threads_share_a_frozen_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
