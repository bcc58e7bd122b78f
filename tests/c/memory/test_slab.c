// The memory planner.
#include "support.h"

#include "compile/slab.h"
#include "os/pages.h"

static void a_chain_alternates_between_two_places(void **state) {
    (void)state;
    Arena arena = {0};
    Lifetime lifetimes[10];
    for (int i = 0; i < COUNT_OF(lifetimes); i++)
        lifetimes[i] = (Lifetime){1000, i, i + 1, 0};
    assert_int_equal(slab_place(&arena, lifetimes, COUNT_OF(lifetimes)), 2 * 1024);
    assert_int_equal(slab_place(&arena, NULL, 0), 0);
    arena_free(&arena);
}

static void buffers_in_use_together_never_overlap(void **state) {
    (void)state;
    Arena arena = {0};
    Lifetime lifetimes[300];
    for (int i = 0; i < COUNT_OF(lifetimes); i++)
        lifetimes[i] = (Lifetime){1 + i * 7919 % 5000, i / 2, i / 2 + i * 31 % 17, 0};
    int64_t size = slab_place(&arena, lifetimes, COUNT_OF(lifetimes));
    for (const Lifetime *a = lifetimes; a < lifetimes + COUNT_OF(lifetimes); a++) {
        assert_int_equal(a->offset % TENSOR_ALIGNMENT, 0);
        assert_true(a->offset + a->bytes <= size);
        for (const Lifetime *b = lifetimes; b < a; b++)
            assert_true(b->last < a->first || a->offset + a->bytes <= b->offset ||
                        b->offset + b->bytes <= a->offset);
    }
    arena_free(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_chain_alternates_between_two_places),
        cmocka_unit_test(buffers_in_use_together_never_overlap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
