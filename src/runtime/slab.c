// Each buffer in turn gets the tightest gap between those that are placed already and in use at the
// same time. Taking the largest first nearly always packs best, but compares every pair. Taking
// them in order of launch is linear, and is sometimes better. So both are tried.
#include "runtime/slab.h"

#include "base/datum/layout.h"
#include "os/pages.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_SORTED = 2048 };

static int64_t end_of(const Lease *lease) {
    return lease->offset + round_up(lease->bytes, TENSOR_ALIGNMENT);
}

// Adds a lease to the placed ones, which stand by offset.
static void place_among(Lease **placed, int count, Lease *lease) {
    int64_t best_size = INT64_MAX;
    int64_t reached = 0;
    for (int i = 0; i < count; i++) {
        if (placed[i]->last < lease->first || placed[i]->first > lease->last)
            continue;
        int64_t size = placed[i]->offset - reached;
        if (size >= lease->bytes && size < best_size) {
            lease->offset = reached;
            best_size = size;
        }
        reached = max_int(reached, end_of(placed[i]));
    }
    if (best_size == INT64_MAX)
        lease->offset = reached;
    for (; count && placed[count - 1]->offset > lease->offset; count--)
        placed[count] = placed[count - 1];
    placed[count] = lease;
}

static void place_in_order(Lease **placed, Lease *leases, int count) {
    int live = 0;
    for (int next = 0; next < count; next++) {
        int kept = 0;
        for (int i = 0; i < live; i++)
            if (placed[i]->last >= leases[next].first)
                placed[kept++] = placed[i];
        place_among(placed, kept, &leases[next]);
        live = kept + 1;
    }
}

static int compare_sizes(const void *left, const void *right) {
    const Lease *a = *(Lease *const *)left;
    const Lease *b = *(Lease *const *)right;
    return a->bytes != b->bytes ? (a->bytes < b->bytes) - (a->bytes > b->bytes) : (int)(a - b);
}

// The array holds the placed leases, and after them those that wait.
static void place_largest_first(Lease **placed, Lease *leases, int count) {
    for (int i = 0; i < count; i++)
        placed[i] = &leases[i];
    qsort(placed, (size_t)count, sizeof(Lease *), compare_sizes);
    for (int i = 0; i < count; i++)
        place_among(placed, i, placed[i]);
}

static int64_t size_of(const Lease *leases, int count) {
    int64_t size = 0;
    for (int i = 0; i < count; i++)
        size = max_int(size, end_of(&leases[i]));
    return size;
}

int64_t slab_place(Arena *arena, Lease *leases, int count) {
    Lease **placed = NEW(arena, Lease *, count);
    place_in_order(placed, leases, count);
    if (count && count <= MOST_SORTED) {
        Lease *others = arena_copy(arena, leases, (size_t)count * sizeof *leases);
        place_largest_first(placed, others, count);
        if (size_of(others, count) < size_of(leases, count))
            memcpy(leases, others, (size_t)count * sizeof *leases);
    }
    return size_of(leases, count);
}

int64_t slab_peak(Arena *arena, const Lease *leases, int count) {
    int launches = 0;
    for (int i = 0; i < count; i++)
        launches = (int)max_int(launches, leases[i].last + 1);
    int64_t *change = NEW(arena, int64_t, launches + 1);
    for (int i = 0; i < count; i++) {
        change[leases[i].first] += round_up(leases[i].bytes, TENSOR_ALIGNMENT);
        change[leases[i].last + 1] -= round_up(leases[i].bytes, TENSOR_ALIGNMENT);
    }
    int64_t peak = 0;
    for (int64_t launch = 0, live = 0; launch < launches; launch++)
        peak = max_int(peak, live += change[launch]);
    return peak;
}
