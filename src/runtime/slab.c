// Goes through the launches in order, and gives each new buffer the tightest gap between the live
// ones.
#include "runtime/slab.h"

#include "base/layout.h"
#include "base/pages.h"

#include <string.h>

static int64_t end_of(const Lease *lease) {
    return lease->offset + divide_up(lease->bytes, TENSOR_ALIGNMENT) * TENSOR_ALIGNMENT;
}

// Sets the lease's offset, and returns its place among the live ones, which stand by offset.
static int find_gap(Lease *const *live, int live_count, Lease *lease) {
    int best = live_count;
    int64_t best_size = INT64_MAX;
    for (int i = 0; i < live_count; i++) {
        int64_t size = live[i]->offset - (i ? end_of(live[i - 1]) : 0);
        if (size >= lease->bytes && size < best_size) {
            best = i;
            best_size = size;
        }
    }
    lease->offset = best ? end_of(live[best - 1]) : 0;
    return best;
}

int64_t slab_place(Arena *arena, Lease *leases, int count) {
    Lease **live = NEW(arena, Lease *, count);
    int live_count = 0;
    int64_t size = 0;
    for (Lease *lease = leases; count > 0; lease++, count--) {
        int kept = 0;
        for (int i = 0; i < live_count; i++)
            if (live[i]->last >= lease->first)
                live[kept++] = live[i];
        int place = find_gap(live, kept, lease);
        memmove(&live[place + 1], &live[place], (size_t)(kept - place) * sizeof(Lease *));
        live[place] = lease;
        live_count = kept + 1;
        size = max_int(size, end_of(lease));
    }
    return size;
}
