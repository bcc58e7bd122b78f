// A region whose shortcuts meet a value that they cannot take is done again without them.
#include "support.h"

#include "target/limits.h"

#include <math.h>
#include <string.h>

enum { CHANNELS = 48, SIDE = 8, PIXELS = SIDE * SIDE, TAPS = 9 };

static const char CONVOLUTION[] =
    "graph(%w : Tensor, %x : Tensor):\n"
    "  %none : NoneType = prim::Constant()\n"
    "  %one : int = prim::Constant[value=1]()\n"
    "  %ones : int[] = prim::ListConstruct(%one, %one)\n"
    "  %y : Tensor = aten::conv2d(%x, %w, %none, %ones, %ones, %ones, %one)\n"
    "  return (%y)\n";

static void a_limit_is_checked_for_each_element(void **state) {
    (void)state;
    enum { COUNT = 3 * 8192 + 21 };
    static float x[COUNT];
    const float bad[] = {NAN, -NAN, INFINITY, -4, 4};
    const int places[] = {0, 5, 10, 15, 8191, 8192, COUNT - 6, COUNT - 1};
    Limit limit = {TENON_FLOAT32, COUNT, 4};
    for (int i = 0; i < COUNT_OF(places); i++) {
        for (int j = 0; j < COUNT_OF(bad); j++) {
            x[places[i]] = bad[j];
            assert_int_equal(limit_check(limit, x), OUT_OF_RANGE);
        }
        x[places[i]] = nextafterf(-4, 0);
        assert_int_equal(limit_check(limit, x), TENON_OK);
    }
}

// Every weight is 1, and so is every input but the first. The result goes to the caller's buffer.
static int64_t launches_with_a_corner_of(float corner, bool freezes) {
    static float weight[CHANNELS * CHANNELS * TAPS], y[CHANNELS * PIXELS];
    for (int i = 0; i < COUNT_OF(weight); i++)
        weight[i] = 1;
    Run run = {0};
    tenon_options *options = NULL;
    tenon_value *value = NULL;
    assert_ok(tenon_options_create(&options));
    assert_ok(tenon_options_set(options, TENON_OPTION_FREEZE, freezes));
    assert_ok(tenon_model_parse(CONVOLUTION, strlen(CONVOLUTION), NULL, options, &run.model));
    assert_ok(tenon_value_create(&value));
    assert_ok(tenon_value_set_tensor(value, TENON_FLOAT32, SIZES(CHANNELS, CHANNELS, 3, 3), NULL,
                                     weight, NULL, NULL));
    assert_ok(tenon_model_freeze_input(run.model, 0, value));
    assert_ok(tenon_instance_create(run.model, &run.instance));
    assert_ok(tenon_value_set_tensor(value, TENON_FLOAT32, SIZES(1, CHANNELS, SIDE, SIDE), NULL, y,
                                     NULL, NULL));
    assert_ok(tenon_instance_set_output(run.instance, 0, value));
    float *x = bind_counting(run, 1, SIZES(1, CHANNELS, SIDE, SIDE));
    for (int i = 0; i < CHANNELS * PIXELS; i++)
        x[i] = i ? 1 : corner;

    int64_t launches = run_counting(run);
    for (int i = 0; i < COUNT_OF(y); i++) {
        int row = i % PIXELS / SIDE, column = i % SIDE;
        int taps = (row % (SIDE - 1) ? 3 : 2) * (column % (SIDE - 1) ? 3 : 2);
        assert_true(y[i] == (float)(taps * CHANNELS) + (row < 2 && column < 2 ? corner - 1 : 0));
    }
    tenon_value_destroy(value);
    tenon_options_destroy(options);
    run_close(run);
    return launches;
}

static void an_infinity_stays_in_its_windows(void **state) {
    (void)state;
    int64_t direct = launches_with_a_corner_of(2, false);
    assert_int_equal(launches_with_a_corner_of(-INFINITY, false), direct);
    assert_true(launches_with_a_corner_of(2, true) > direct);
    assert_true(launches_with_a_corner_of(-INFINITY, true) > direct);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_limit_is_checked_for_each_element),
        cmocka_unit_test(an_infinity_stays_in_its_windows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
