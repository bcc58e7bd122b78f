#include "base/stats.h"

#include "os/locks.h"

#include <string.h>

static const char *const NAMES[STAT_COUNT] = {"traces",
                                              "kernels_compiled",
                                              "kernels_loaded",
                                              "kernel_launches",
                                              "interpreted_launches",
                                              "host_ops",
                                              "interpreted_gpu_launches"};
static atomic_int_fast64_t counts[STAT_COUNT];
static Tally *tallies; // the brief lock of `counts` guards the list

void tally_open(Tally *tally) {
    lock_briefly(counts);
    tally->next = tallies;
    tally->link = &tallies;
    if (tallies)
        tallies->link = &tally->next;
    tallies = tally;
    unlock_briefly(counts);
}

void tally_close(Tally *tally) {
    lock_briefly(counts);
    *tally->link = tally->next;
    if (tally->next)
        tally->next->link = tally->link;
    stat_add(STAT_KERNEL_LAUNCHES, tally->launches);
    unlock_briefly(counts);
}

static int64_t count_launches(void) {
    lock_briefly(counts);
    int64_t launches = counts[STAT_KERNEL_LAUNCHES];
    for (const Tally *tally = tallies; tally; tally = tally->next)
        launches += tally->launches;
    unlock_briefly(counts);
    return launches;
}

void stat_add(Stat stat, int64_t amount) {
    atomic_fetch_add_explicit(&counts[stat], amount, memory_order_relaxed);
}

void stat_add_interpreted(tenon_device device) {
    stat_add(STAT_INTERPRETED_LAUNCHES, 1);
    if (device != TENON_CPU)
        stat_add(STAT_INTERPRETED_GPU_LAUNCHES, 1);
}

const char *tenon_stat_name(size_t index) {
    return index < STAT_COUNT ? NAMES[index] : NULL;
}

int64_t tenon_stat(const char *name) {
    for (int stat = 0; stat < STAT_COUNT; stat++)
        if (!strcmp(NAMES[stat], name))
            return stat == STAT_KERNEL_LAUNCHES ? count_launches() : counts[stat];
    return -1;
}
