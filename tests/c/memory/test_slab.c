// The memory planner.
#include "support.h"

#include "os/pages.h"
#include "runtime/slab.h"

static void a_chain_alternates_between_two_places(void **state) {
    (void)state;
    Arena arena = {0};
    Lease leases[10];
    for (int i = 0; i < COUNT_OF(leases); i++)
        leases[i] = (Lease){1000, i, i + 1, 0};
    assert_int_equal(slab_place(&arena, leases, COUNT_OF(leases)), 2 * 1024);
    assert_int_equal(slab_place(&arena, NULL, 0), 0);
    arena_free(&arena);
}

static void buffers_in_use_together_never_overlap(void **state) {
    (void)state;
    Arena arena = {0};
    Lease leases[300];
    for (int i = 0; i < COUNT_OF(leases); i++)
        leases[i] = (Lease){1 + i * 7919 % 5000, i / 2, i / 2 + i * 31 % 17, 0};
    int64_t size = slab_place(&arena, leases, COUNT_OF(leases));
    for (const Lease *a = leases; a < leases + COUNT_OF(leases); a++) {
        assert_int_equal(a->offset % TENSOR_ALIGNMENT, 0);
        assert_true(a->offset + a->bytes <= size);
        for (const Lease *b = leases; b < a; b++)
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
