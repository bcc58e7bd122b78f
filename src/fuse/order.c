// The last step of partitioning: sorting groups by level, and merging neighbours.
#include "fuse/partitioner.h"

#include <stdlib.h>

// The neighbours that a group tries to merge with.
enum { MERGE_ATTEMPTS = 16 };

typedef struct Ranked {
    int level;
    int64_t count;
    int group;
} Ranked;

static int compare_ranks(const void *left, const void *right) {
    const Ranked *a = left;
    const Ranked *b = right;
    if (a->level != b->level)
        return b->level - a->level;
    return a->count != b->count ? (a->count < b->count ? -1 : 1) : b->group - a->group;
}

void order_groups(Partitioner *p, Partition *result) {
    Ranked *ranked = NEW(p->arena, Ranked, p->groups.count);
    int count = 0;
    for (int i = 0; i < p->groups.count; i++)
        if (group_of(p, i)->is_prologue)
            PUSH(p->arena, result->prologue, group_of(p, i));
        else if (resolve_group(p, i) == i)
            ranked[count++] = (Ranked){group_of(p, i)->level, group_of(p, i)->count, i};
    qsort(ranked, (size_t)count, sizeof *ranked, compare_ranks);
    int kept = 0;
    for (int i = 0; i < count; i++) {
        bool merged = false;
        for (int j = (int)max_int(kept - MERGE_ATTEMPTS, 0); j < kept && !merged; j++)
            merged = try_merge(p, ranked[j].group, ranked[i].group);
        if (!merged)
            ranked[kept++] = ranked[i];
    }
    for (int i = 0; i < kept; i++)
        PUSH(p->arena, result->groups, group_of(p, ranked[i].group));
}
