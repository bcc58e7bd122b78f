// The buffers of released tensors are taken again, within bounds.
#include "support.h"

#include "os/pages.h"
#include "os/spare_buffers.h"
#include "os/thread_memory.h"

#include <string.h>

enum { BYTES = 1 << 20, COUNT = 12 };

static void a_released_buffer_serves_a_size_like_its_own(void **state) {
    (void)state;
    char *first = buffer_take(BYTES);
    buffer_give(first);
    char *others[] = {buffer_take(BYTES / 2), buffer_take((size_t)2 * BYTES)};
    assert_ptr_equal(buffer_take(BYTES - 100), first);
    char *second = buffer_take(BYTES);
    assert_true(second != first && others[0] != first && others[1] != first);
    buffer_give(first);
    buffer_give(second);
    buffer_give(others[0]);
    buffer_give(others[1]);
    buffers_trim();
}

static void the_latest_are_kept_and_each_is_given_out_once(void **state) {
    (void)state;
    char *buffers[COUNT];
    for (int round = 0; round < 3; round++) {
        char *latest = round ? buffers[COUNT - 1] : NULL;
        for (int i = 0; i < COUNT; i++)
            buffers[i] = memset(buffer_take(BYTES), i, BYTES);
        assert_true(!round || buffers[0] == latest);
        for (int i = 0; i < COUNT; i++) {
            assert_true(buffers[i][0] == i && buffers[i][BYTES - 1] == i);
            buffer_give(buffers[i]);
        }
    }
    tenon_trim();
}

static void small_buffers_are_aligned_and_apart(void **state) {
    (void)state;
    for (size_t bytes = 0; bytes <= SMALL_BUFFER_BYTES; bytes += 16) {
        char *buffers[COUNT];
        for (int i = 0; i < COUNT; i++)
            buffers[i] = memset(small_buffer_take(bytes), i, bytes);
        for (int i = 0; i < COUNT; i++) {
            assert_int_equal((uintptr_t)buffers[i] % TENSOR_ALIGNMENT, 0);
            assert_true(!bytes || (buffers[i][0] == i && buffers[i][bytes - 1] == i));
            small_buffer_give(buffers[i]);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_released_buffer_serves_a_size_like_its_own),
        cmocka_unit_test(the_latest_are_kept_and_each_is_given_out_once),
        cmocka_unit_test(small_buffers_are_aligned_and_apart),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
