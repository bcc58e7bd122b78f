// The last step of partitioning: sorting groups by level, and merging neighbours.
#include "fuse/partitioner.h"

#include <stdlib.h>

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
    if (a->count != b->count)
        return a->count < b->count ? -1 : 1;
    return b->group - a->group;
}

static bool merge_with_earlier(Partitioner *p, const Ranked *earlier, int count, int group) {
    for (int i = (int)max_int(count - MERGE_ATTEMPTS, 0); i < count; i++)
        if (try_merge(p, earlier[i].group, group))
            return true;
    return false;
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
    for (int i = 0; i < count; i++)
        if (!merge_with_earlier(p, ranked, kept, ranked[i].group))
            ranked[kept++] = ranked[i];
    for (int i = 0; i < kept; i++)
        PUSH(p->arena, result->groups, group_of(p, ranked[i].group));
}
