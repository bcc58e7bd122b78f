// Results in the caller's buffers.
#include "support.h"

#include <string.h>

#define assert_floats(actual, ...)                                                                 \
    assert_memory_equal(actual, ((float[]){__VA_ARGS__}), sizeof((float[]){__VA_ARGS__}))

static tenon_status supply(Run run, size_t index, float *data, int rank, const int64_t *sizes,
                           const int64_t *strides) {
    tenon_value *buffer = NULL;
    assert_ok(tenon_value_create(&buffer));
    assert_ok(
        tenon_value_set_tensor(buffer, TENON_FLOAT32, rank, sizes, strides, data, NULL, NULL));
    tenon_status status = tenon_instance_set_output(run.instance, index, buffer);
    tenon_value_destroy(buffer);
    return status;
}

// Each element depends on another, so writing over the argument too early shows.
static const char PLUS_TRANSPOSE[] = "graph(%x : Tensor):\n"
                                     "  %t : Tensor = aten::t(%x)\n"
                                     "  %two : int = prim::Constant[value=2]()\n"
                                     "  %y : Tensor = aten::add(%x, %t, %two)\n"
                                     "  return (%y)\n";

static void a_kernel_writes_straight_into_a_buffer_that_fits(void **state) {
    (void)state;
    float buffer[4];
    Run run = run_open(PLUS_TRANSPOSE);
    bind_counting(run, 0, SIZES(2, 2));
    assert_ok(supply(run, 0, buffer, SIZES(2, 2), NULL));
    assert_int_equal(run_counting(run), 1);
    assert_ptr_equal(result_floats(run, 0), buffer);
    assert_floats(buffer, 0, 5, 4, 9);

    assert_ok(tenon_instance_set_output(run.instance, 0, NULL));
    buffer[0] = -1;
    run_counting(run);
    assert_floats(buffer, -1, 5, 4, 9);
    assert_floats(result_floats(run, 0), 0, 5, 4, 9);
    run_close(run);
}

static void other_strides_get_a_copy_and_their_gaps_stay(void **state) {
    (void)state;
    float buffer[] = {-1, -1, -1, -1, -1};
    Run run = run_open(PLUS_TRANSPOSE);
    bind_counting(run, 0, SIZES(2, 2));
    assert_ok(supply(run, 0, buffer, SIZES(2, 2), (int64_t[]){1, 3}));
    run_counting(run);
    assert_floats(buffer, 0, 4, -1, 5, 9);
    run_close(run);
}

static void a_larger_buffer_has_the_result_at_its_start(void **state) {
    (void)state;
    const int64_t sizes[][2] = {{3, 3}, {9}};
    for (int rank = 2; rank > 0; rank--) {
        float buffer[] = {-1, -1, -1, -1, -1, -1, -1, -1, -1};
        Run run = run_open(PLUS_TRANSPOSE);
        assert_ok(supply(run, 0, buffer, rank, sizes[2 - rank], NULL));
        bind_counting(run, 0, SIZES(2, 2));
        assert_int_equal(run_counting(run), 1);
        assert_ptr_equal(result_floats(run, 0), buffer);
        assert_int_equal(tenon_value_count(tenon_instance_result(run.instance, 0)), 4);
        assert_floats(buffer, 0, 5, 4, 9, -1, -1, -1, -1, -1);
        bind_counting(run, 0, SIZES(3, 3));
        run_counting(run);
        assert_floats(buffer, 0, 7, 14, 5, 12, 19, 10, 17, 24);
        bind_counting(run, 0, SIZES(0, 0));
        run_counting(run);
        bind_counting(run, 0, SIZES(4, 4));
        assert_run_fails(run, TENON_ERROR_INVALID, "but the result is float32 [4, 4]");
        assert_floats(buffer, 0, 7, 14, 5, 12, 19, 10, 17, 24);
        run_close(run);
    }
}

static void a_larger_buffer_is_row_major_whatever_the_result_is(void **state) {
    (void)state;
    float buffer[] = {-1, -1, -1, -1, -1, -1, -1};
    Run run = run_open("graph(%x : Tensor):\n"
                       "  %t : Tensor = aten::t(%x)\n"
                       "  %y : Tensor = aten::add(%t, %t)\n"
                       "  return (%y)\n");
    bind_counting(run, 0, SIZES(2, 3));
    assert_ok(supply(run, 0, buffer, SIZES(7), NULL));
    run_counting(run);
    assert_floats(buffer, 0, 6, 2, 8, 4, 10, -1);
    run_close(run);
}

static void a_buffer_may_be_an_argument(void **state) {
    (void)state;
    Run run = run_open(PLUS_TRANSPOSE);
    float *x = bind_counting(run, 0, SIZES(2, 2));
    assert_ok(supply(run, 0, x, SIZES(2, 2), NULL));
    run_counting(run);
    assert_floats(x, 0, 5, 4, 9);
    run_counting(run);
    assert_floats(x, 0, 13, 14, 27);
    run_close(run);
}

static const char NESTED[] =
    "graph(%x : Tensor, %other : Tensor?):\n"
    "  %one : int = prim::Constant[value=1]()\n"
    "  %key : str = prim::Constant[value=\"key\"]()\n"
    "  %sum : Tensor = aten::add(%x, %one)\n"
    "  %square : Tensor = aten::mul(%sum, %sum)\n"
    "  %cube : Tensor = aten::mul(%square, %sum)\n"
    "  %list : Tensor[] = prim::ListConstruct(%sum, %x)\n"
    "  %dict : Dict(str, Tensor) = prim::DictConstruct(%key, %square)\n"
    "  %all : (Tensor[], int, Dict(str, Tensor)) = prim::TupleConstruct(%list, %one, %dict)\n"
    "  return (%all, %other, %cube)\n";

static void the_index_counts_tensors_within_containers(void **state) {
    (void)state;
    float buffers[5][2] = {{0}};
    Run run = run_open(NESTED);
    bind_counting(run, 0, SIZES(2));
    for (size_t i = 0; i < 4; i++)
        assert_ok(supply(run, i, buffers[i], SIZES(2), NULL));
    run_counting(run);
    assert_floats(buffers, 1, 2, 0, 1, 1, 4, 1, 8, 0, 0);
    const tenon_value *dict = tenon_value_item(tenon_instance_result(run.instance, 0), 2);
    assert_ptr_equal(tenon_value_data(tenon_value_item(dict, 0)), buffers[2]);

    // A tensor in place of None moves every later one along.
    bind_counting(run, 1, SIZES(2))[0] = 7;
    assert_ok(supply(run, 4, buffers[4], SIZES(2), NULL));
    run_counting(run);
    assert_floats(buffers, 1, 2, 0, 1, 1, 4, 7, 1, 1, 8);
    tenon_value_set_none(tenon_instance_argument(run.instance, 1));
    assert_run_fails(run, TENON_ERROR_INDEX, "only 4 tensors");
    run_close(run);
}

static const char SHIFT[] = "graph(%x : Tensor):\n"
                            "  %one : int = prim::Constant[value=1]()\n"
                            "  %next : Tensor = aten::add(%x, %one)\n"
                            "  return (%next, %x, %next)\n";

// As a caller does who feeds a result back as the next argument, and also wants the old one.
static void a_result_that_is_another_s_buffer_is_read_before_it_is_written(void **state) {
    (void)state;
    float old[2], again[2];
    Run run = run_open(SHIFT);
    float *x = bind_counting(run, 0, SIZES(2));
    assert_ok(supply(run, 0, x, SIZES(2), NULL));
    run_counting(run);
    assert_floats(x, 1, 2);
    assert_floats(result_floats(run, 1), 0, 1);
    assert_ok(supply(run, 1, old, SIZES(2), NULL));
    assert_ok(supply(run, 2, again, SIZES(2), NULL));
    run_counting(run);
    assert_floats(x, 2, 3);
    assert_floats(old, 1, 2);
    assert_floats(again, 2, 3);
    run_close(run);
}

static void unsuitable_buffers_are_refused(void **state) {
    (void)state;
    float buffer[8] = {0};
    Run run = run_open(PLUS_TRANSPOSE);
    bind_counting(run, 0, SIZES(2, 2));
    assert_ok(supply(run, 0, buffer, SIZES(3), NULL));
    assert_run_fails(run, TENON_ERROR_INVALID, "float32 [3], but the result is float32 [2, 2]");
    assert_ok(supply(run, 0, buffer, SIZES(2, 3), (int64_t[]){1, 2}));
    assert_run_fails(run, TENON_ERROR_INVALID, "float32 [2, 3], but the result is float32 [2, 2]");
    assert_ok(supply(run, 0, buffer, SIZES(4, 1), NULL));
    assert_run_fails(run, TENON_ERROR_INVALID, "float32 [4, 1], but the result is float32 [2, 2]");
    assert_floats(buffer, 0, 0, 0, 0);
    assert_int_equal(supply(run, 1, buffer + 3, SIZES(4), NULL), TENON_ERROR_INVALID);
    assert_contains(tenon_last_error(), "overlap");
    assert_int_equal(supply(run, 0, buffer, SIZES(2, 2), (int64_t[]){0, 1}), TENON_ERROR_INVALID);
    assert_int_equal(supply(run, SIZE_MAX, buffer + 4, SIZES(4), NULL), TENON_ERROR_INDEX);

    tenon_value *other = NULL;
    assert_ok(tenon_value_create(&other));
    tenon_value_set_int(other, 1);
    assert_int_equal(tenon_instance_set_output(run.instance, 0, other), TENON_ERROR_TYPE);
    assert_ok(tenon_value_set_empty(other, TENON_INT32, SIZES(2, 2), NULL));
    assert_ok(tenon_instance_set_output(run.instance, 0, other));
    assert_run_fails(run, TENON_ERROR_INVALID, "int32 [2, 2], but the result is float32 [2, 2]");
    tenon_value_destroy(other);
    run_close(run);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_kernel_writes_straight_into_a_buffer_that_fits),
        cmocka_unit_test(other_strides_get_a_copy_and_their_gaps_stay),
        cmocka_unit_test(a_larger_buffer_has_the_result_at_its_start),
        cmocka_unit_test(a_larger_buffer_is_row_major_whatever_the_result_is),
        cmocka_unit_test(a_buffer_may_be_an_argument),
        cmocka_unit_test(the_index_counts_tensors_within_containers),
        cmocka_unit_test(a_result_that_is_another_s_buffer_is_read_before_it_is_written),
        cmocka_unit_test(unsuitable_buffers_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
