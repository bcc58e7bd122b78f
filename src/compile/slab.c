// Each buffer in turn gets the tightest gap between those that are placed already and in use at the
// same time. Taking the largest first nearly always packs best, but compares every pair. Taking
// them in order of launch is linear, and is sometimes better. So both are tried. If the slab is
// still well above the peak, the buffer that lies highest goes first instead, a few times over.
#include "compile/slab.h"

#include "base/datum/layout.h"
#include "os/pages.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_SORTED = 2048, MOST_RETRIED = 512, RETRIES = 24, CLOSE_ENOUGH_PERCENT = 103 };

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

static void place_in_turn(Lifetime **placed, Lifetime *const *order, int count) {
    for (int i = 0; i < count; i++)
        place_among(placed, i, order[i]);
}

static void move_highest_to_front(Lifetime **order, int count) {
    int highest = 0;
    for (int i = 1; i < count; i++)
        highest = end_of(order[i]) > end_of(order[highest]) ? i : highest;
    Lifetime *moved = order[highest];
    memmove((void *)(order + 1), (void *)order, (size_t)highest * sizeof(Lifetime *));
    order[0] = moved;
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
    if (!count || count > MOST_SORTED)
        return size_of(lifetimes, count);
    Lifetime *others = arena_copy(arena, lifetimes, (size_t)count * sizeof *lifetimes);
    Lifetime **order = NEW(arena, Lifetime *, count);
    for (int i = 0; i < count; i++)
        order[i] = &others[i];
    qsort((void *)order, (size_t)count, sizeof(Lifetime *), compare_sizes);
    double enough = (double)slab_peak(arena, lifetimes, count) * CLOSE_ENOUGH_PERCENT / 100;
    for (int retries = count <= MOST_RETRIED ? RETRIES : 0; retries >= 0; retries--) {
        place_in_turn(placed, order, count);
        if (size_of(others, count) < size_of(lifetimes, count))
            memcpy(lifetimes, others, (size_t)count * sizeof *lifetimes);
        if ((double)size_of(lifetimes, count) <= enough)
            break;
        move_highest_to_front(order, count);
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
