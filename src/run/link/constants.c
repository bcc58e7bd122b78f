// The constants of the whole process are in one reference-counted cache.
#include "run/link/constants.h"

#include "os/pages.h"

#include <stdlib.h>

static void destroy(void *constant) {
    free(((Constant *)constant)->data);
}

// A constant is freed as soon as no plan holds it. Its key rests on the addresses of weights, which
// other weights may have later.
static Cache constants = {sizeof(Constant), destroy, .idle_limit = 0};

bool constant_find(Arena *arena, Held *held, Bytes key) {
    void **place = held_place(arena, held);
    *place = cache_find(&constants, key);
    return *place;
}

Constant *constant_hold(Arena *arena, Held *held, Bytes key, size_t bytes, bool *is_new) {
    static _Atomic int64_t numbers;
    *is_new = !constant_find(arena, held, key);
    if (*is_new)
        held->items[held->count - 1] = cache_create(&constants, key);
    Constant *constant = held->items[held->count - 1];
    if (*is_new)
        *constant = (Constant){++numbers, bytes ? pages_allocate(bytes) : NULL, bytes};
    if (bytes && !constant->data)
        must(set_out_of_memory(bytes));
    return constant;
}

void constant_publish(Constant *constant) {
    cache_publish(constant, constant->bytes);
}
