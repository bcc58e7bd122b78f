// Each buffer in turn gets the tightest gap between those that are placed already and in use at the
// same time. Taking the largest first nearly always packs best, but compares every pair. Taking
// them in order of launch is linear, and is sometimes better. So both are tried.
#include "compile/slab.h"

#include "base/datum/layout.h"
#include "os/pages.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_SORTED = 2048 };

static int64_t end_of(const Lifetime *lifetime) {
    return lifetime->offset + round_up(lifetime->bytes, TENSOR_ALIGNMENT);
}

// Finds a buffer its offset, and adds it to the placed ones, which are sorted by theirs.
static void place_among(Lifetime **placed, int count, Lifetime *lifetime) {
    int64_t best_size = INT64_MAX;
    int64_t reached = 0;
    for (int i = 0; i < count; i++) {
        if (placed[i]->last < lifetime->first || placed[i]->first > lifetime->last)
            continue;
        int64_t size = placed[i]->offset - reached;
        if (size >= lifetime->bytes && size < best_size) {
            lifetime->offset = reached;
            best_size = size;
        }
        reached = max_int(reached, end_of(placed[i]));
    }
    if (best_size == INT64_MAX)
        lifetime->offset = reached;
    while (count && placed[count - 1]->offset > lifetime->offset) {
        placed[count] = placed[count - 1];
        count--;
    }
    placed[count] = lifetime;
}

static void place_in_order(Lifetime **placed, Lifetime *lifetimes, int count) {
    int live = 0;
    for (int next = 0; next < count; next++) {
        int kept = 0;
        for (int i = 0; i < live; i++)
            if (placed[i]->last >= lifetimes[next].first)
                placed[kept++] = placed[i];
        place_among(placed, kept, &lifetimes[next]);
        live = kept + 1;
    }
}

static int compare_sizes(const void *left, const void *right) {
    const Lifetime *a = *(Lifetime *const *)left;
    const Lifetime *b = *(Lifetime *const *)right;
    return a->bytes != b->bytes ? (a->bytes < b->bytes) - (a->bytes > b->bytes) : (int)(a - b);
}

// The first `i` entries of `placed` have their offsets, and the rest still wait for one.
static void place_largest_first(Lifetime **placed, Lifetime *lifetimes, int count) {
    for (int i = 0; i < count; i++)
        placed[i] = &lifetimes[i];
    qsort(placed, (size_t)count, sizeof(Lifetime *), compare_sizes);
    for (int i = 0; i < count; i++)
        place_among(placed, i, placed[i]);
}

static int64_t size_of(const Lifetime *lifetimes, int count) {
    int64_t size = 0;
    for (int i = 0; i < count; i++)
        size = max_int(size, end_of(&lifetimes[i]));
    return size;
}

int64_t slab_place(Arena *arena, Lifetime *lifetimes, int count) {
    Lifetime **placed = NEW(arena, Lifetime *, count);
    place_in_order(placed, lifetimes, count);
    if (count && count <= MOST_SORTED) {
        Lifetime *others = arena_copy(arena, lifetimes, (size_t)count * sizeof *lifetimes);
        place_largest_first(placed, others, count);
        if (size_of(others, count) < size_of(lifetimes, count))
            memcpy(lifetimes, others, (size_t)count * sizeof *lifetimes);
    }
    return size_of(lifetimes, count);
}

int64_t slab_peak(Arena *arena, const Lifetime *lifetimes, int count) {
    int launches = 0;
    for (int i = 0; i < count; i++)
        launches = (int)max_int(launches, lifetimes[i].last + 1);
    int64_t *change = NEW(arena, int64_t, launches + 1);
    for (int i = 0; i < count; i++) {
        change[lifetimes[i].first] += round_up(lifetimes[i].bytes, TENSOR_ALIGNMENT);
        change[lifetimes[i].last + 1] -= round_up(lifetimes[i].bytes, TENSOR_ALIGNMENT);
    }
    int64_t peak = 0;
    for (int64_t launch = 0, live = 0; launch < launches; launch++)
        peak = max_int(peak, live += change[launch]);
    return peak;
}
