// The generator, and seeds from C.
#include "support.h"

#include "base/element/random.h"

#include <string.h>

// The known answers that come with Random123, by Salmon, Moraes, Dror and Shaw.
static void threefry_gives_the_published_answers(void **state) {
    (void)state;
    assert_int_equal(threefry(0, 0), 0x8bd507319d1c5ec6);
    assert_int_equal(threefry(UINT64_MAX, UINT64_MAX), 0x2d17272cfd36d048);
    assert_int_equal(threefry(0x85a308d3243f6a88, 0x0370734413198a2e), 0xf27d669eba3e4725);
}

enum { COUNT = 37 };

static const char NOISE[] = "graph(%x : Tensor):\n"
                            "  %noise : Tensor = aten::rand_like(%x)\n"
                            "  return (%noise)\n";

static Run open_noise(void) {
    Run run = run_open(NOISE);
    bind_counting(run, 0, SIZES(COUNT));
    return run;
}

static void draw(Run run, float *numbers) {
    assert_int_equal(run_counting(run), 1);
    memcpy(numbers, result_floats(run, 0), sizeof(float[COUNT]));
}

static void instances_differ_until_they_are_given_one_seed(void **state) {
    (void)state;
    Run runs[] = {open_noise(), open_noise()};
    float numbers[2][2][COUNT];
    for (int i = 0; i < 2; i++)
        draw(runs[i], numbers[i][0]);
    assert_memory_not_equal(numbers[0][0], numbers[1][0], sizeof numbers[0][0]);
    for (int i = 0; i < 2; i++) {
        tenon_instance_set_seed(runs[i].instance, 7);
        draw(runs[i], numbers[i][0]);
        draw(runs[i], numbers[i][1]);
        run_close(runs[i]);
    }
    assert_memory_equal(numbers[0], numbers[1], sizeof numbers[0]);
    assert_memory_not_equal(numbers[0][0], numbers[0][1], sizeof numbers[0][0]);
}

static tenon_status seed_twice(void *context, uint64_t *seed) {
    *seed = 5;
    return ++*(int *)context > 2 ? TENON_ERROR_INVALID : TENON_OK;
}

static void a_seeder_is_asked_once_in_each_run(void **state) {
    (void)state;
    Run run = open_noise();
    float numbers[2][COUNT];
    int calls = 0;
    tenon_instance_set_seeder(run.instance, seed_twice, &calls);
    draw(run, numbers[0]);
    draw(run, numbers[1]);
    assert_memory_equal(numbers[0], numbers[1], sizeof numbers[0]);
    assert_run_fails(run, TENON_ERROR_HOST, "the seeder failed");
    assert_int_equal(calls, 3);
    run_close(run);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threefry_gives_the_published_answers),
        cmocka_unit_test(instances_differ_until_they_are_given_one_seed),
        cmocka_unit_test(a_seeder_is_asked_once_in_each_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
