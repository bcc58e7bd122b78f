#include "base/stats.h"

#include "tenon.h"

#include <stdatomic.h>
#include <string.h>

static const char *const NAMES[STAT_COUNT] = {
    "traces",          "kernels_compiled",     "kernels_loaded",
    "kernel_launches", "interpreted_launches", "host_ops"};
static atomic_int_fast64_t counts[STAT_COUNT];

void stat_add(Stat stat, int64_t amount) {
    atomic_fetch_add_explicit(&counts[stat], amount, memory_order_relaxed);
}

const char *tenon_stat_name(size_t index) {
    return index < STAT_COUNT ? NAMES[index] : NULL;
}

int64_t tenon_stat(const char *name) {
    for (int stat = 0; stat < STAT_COUNT; stat++)
        if (!strcmp(NAMES[stat], name))
            return counts[stat];
    return -1;
}
