// One pass over the primitives, from last to first. By the time it reaches one, every user has said
// in which group, and at which index, it needs it: its demands. The pass then either computes the
// primitive in those groups, passing the demands on to its operands, or stores it. A stored
// primitive joins a group that computes all of it anyway, or else starts a new one. A primitive
// with no demands is dead.
//
// Each group has a level, above that of any group that reads from it. So groups of one level can
// always be merged, and no merge needs a search for cycles.
#include "fuse/partition.h"

#include "fuse/cost.h"

#include <stdlib.h>

enum {
    MAX_DEMANDS = 16,   // a primitive needed in more places is stored, which keeps the pass linear
    MAX_PICKED = 16,    // the most pieces of a cat that one kernel chooses between
    MERGE_ATTEMPTS = 16 // the neighbours that an independent group tries to merge with
};

typedef ARRAY(Demand) Demands;

// The update that overwrites an input or an earlier update.
typedef struct Overwrite {
    Prim update; // 0, which is never an update, if there is none
    int group;
    Index to;
} Overwrite;

typedef struct Partitioner {
    Arena *arena;
    const PartitionRequest *request;
    const PrimGraph *g;
    Indices *x;
    Prim *buffer;
    const Cost *costs;
    bool *is_root;
    Demands *demands;
    Overwrite *overwrites;
    ARRAY(Group *) groups;
    // An error stops the run after its kernel, so checks and writes to inputs keep their order.
    int check_level;
    int write_level;
} Partitioner;

static int resolve(const Partitioner *p, int group) {
    while (p->groups.items[group]->merged_into != NONE)
        group = p->groups.items[group]->merged_into;
    return group;
}

static Group *group_of(const Partitioner *p, int group) {
    return p->groups.items[resolve(p, group)];
}

static int new_group(Partitioner *p, int64_t count, int level) {
    Group *group = NEW(p->arena, Group, 1);
    *group = (Group){.count = count, .level = level, .merged_into = NONE};
    group_cut(p->x, group, index_loop(p->x, SYMBOL_GROUP, count));
    PUSH(p->arena, p->groups, group);
    return p->groups.count - 1;
}

static Index loop_of(Partitioner *p, int group) {
    return index_loop(p->x, SYMBOL_GROUP, group_of(p, group)->count);
}

static void demand(Partitioner *p, Prim prim, Demand d) {
    if (!prim_is_uniform(p->g, prim))
        PUSH(p->arena, p->demands[prim], d);
}

static Demand moved_to(Demand d, Index at) {
    return (Demand){d.group, at, d.skipped};
}

static void add_store(Partitioner *p, int group, Store store) {
    PUSH(p->arena, group_of(p, group)->stores, store);
    group_cut(p->x, group_of(p, group), store.to);
    group_of(p, group)->has_leaders |= store.reason == REASON_WRITE || store.reason == REASON_CHECK;
}

static int origin_of(const Partitioner *p, const Group *group) {
    return prim_node(p->g, group->stores.items[0].owner)->origin;
}

static bool try_merge(Partitioner *p, int into, int other) {
    Group *a = group_of(p, into);
    Group *b = group_of(p, other);
    if (a == b)
        return true;
    if (!group_can_merge(p->x, a, b) || (!p->request->fuse && origin_of(p, a) != origin_of(p, b)))
        return false;
    group_absorb(p->x, a, b);
    b->merged_into = resolve(p, into);
    return true;
}

// Groups that need the same elements become one where they can, and their demands with them.
static void merge_demands(Partitioner *p, Demands *demands) {
    int kept = 0;
    EACH (const Demand, next, *demands) {
        bool met = false;
        for (int i = (int)max_int(kept - MAX_DEMANDS, 0); i < kept && !met; i++)
            met = demands->items[i].at == next->at &&
                  try_merge(p, demands->items[i].group, next->group);
        if (!met)
            demands->items[kept++] = *next;
    }
    demands->count = kept;
}

// The lowest level that runs before all of these demands.
static int level_before(const Partitioner *p, const Demands *demands) {
    int level = demands->count ? group_of(p, demands->items[0].group)->level + 1 : 0;
    EACH (const Demand, d, *demands)
        level = (int)max_int(level, group_of(p, d->group)->level + 1);
    return level;
}

static void note_loads(Partitioner *p, Prim prim) {
    EACH (const Demand, d, p->demands[prim]) {
        Group *group = group_of(p, d->group);
        group_cut(p->x, group, d->at);
        group->has_leaders |= prim_node(p->g, prim)->kind != PRIM_INPUT;
    }
}

// ---- Computing a primitive in a group ----

static void compute_cat(Partitioner *p, const PrimNode *cat, Demand d) {
    CatIndex parts = index_cat(p->x, cat, d.at);
    group_cut(p->x, group_of(p, d.group), parts.position);
    for (int i = parts.first; i <= parts.last; i++) {
        double share = cost_share_of_piece(p->x, group_of(p, d.group), cat, &parts, i);
        Index at = index_cat_piece(p->x, cat, &parts, i);
        demand(p, cat->operands[i], (Demand){d.group, at, 1 - share * (1 - d.skipped)});
    }
}

static void compute_reduction(Partitioner *p, const PrimNode *node, Demand d) {
    Group *group = group_of(p, d.group);
    RowSplit split;
    index_split_rows(p->x, d.at, group->count, &split);
    group_use_rows(p->x, group, &split);
    Index loop = group_reduction_loop(p->x, group, node->length);
    group_cut(p->x, group, loop);
    demand(p, node->operands[0], moved_to(d, index_scale_add(p->x, d.at, node->length, loop)));
}

static void compute(Partitioner *p, Prim prim, Demand d) {
    const PrimNode *node = prim_node(p->g, prim);
    group_of(p, d.group)->size++;
    switch (node->kind) {
    case PRIM_VIEW:
        demand(p, node->operands[0],
               moved_to(d, index_view(p->x, node->view, prim_shifts(node), d.at)));
        for (int i = 1; i < node->operand_count; i++)
            demand(p, node->operands[i], d);
        break;
    case PRIM_APPLY:
    case PRIM_CHECK:
        for (int i = 0; i < node->operand_count; i++)
            demand(p, node->operands[i], d);
        break;
    case PRIM_CAT: compute_cat(p, node, d); break;
    case PRIM_REDUCE: compute_reduction(p, node, d); break;
    case PRIM_IOTA: group_cut(p->x, group_of(p, d.group), d.at); break;
    case PRIM_CONSTANT:
    case PRIM_SIZE:
    case PRIM_SCALAR:
    case PRIM_INPUT:
    case PRIM_UPDATE: break;
    }
}

// ---- Reading memory that a later update overwrites ----

static Overwrite overwrite_of_source(const Partitioner *p, const PrimNode *node) {
    return node->kind == PRIM_VIEW ? p->overwrites[node->operands[0]] : (Overwrite){0};
}

// A read is safe in an earlier kernel than the write, or in the same loop if it reads the very
// element that is written. Failing that, the write moves later or the read earlier, if either is
// free to.
static bool make_read_safe(Partitioner *p, const PrimNode *view, Demand d) {
    Overwrite overwrite = overwrite_of_source(p, view);
    if (!p->request->inputs_overlap &&
        index_view(p->x, view->view, prim_shifts(view), d.at) == overwrite.to &&
        try_merge(p, overwrite.group, d.group))
        return true;
    Group *reader = group_of(p, d.group);
    Group *writer = group_of(p, overwrite.group);
    bool is_late = reader != writer && reader->level <= writer->level;
    if (is_late && !writer->has_followers)
        writer->level = reader->level - 1;
    else if (is_late && !reader->has_leaders)
        reader->level = writer->level + 1;
    reader->has_followers |= reader->level > writer->level;
    return reader->level > writer->level;
}

static bool make_reads_safe(Partitioner *p, Prim prim) {
    const PrimNode *node = prim_node(p->g, prim);
    EACH (const Demand, d, p->demands[prim])
        if (overwrite_of_source(p, node).update && !make_read_safe(p, node, *d))
            return false;
    return true;
}

// ---- Storing a primitive ----

// The demand whose group could store the primitive as well: the only one at the earliest level.
static const Demand *find_host(Partitioner *p, Prim prim, RowSplit *split) {
    const PrimNode *node = prim_node(p->g, prim);
    int level = level_before(p, &p->demands[prim]) - 1;
    const Demand *host = NULL;
    EACH (const Demand, d, p->demands[prim]) {
        if (group_of(p, d->group)->level != level)
            continue;
        if (host)
            return NULL;
        host = d;
    }
    if (!host || overwrite_of_source(p, node).update)
        return NULL;
    const Group *group = group_of(p, host->group);
    bool allowed = p->request->fuse || origin_of(p, group) == node->origin;
    if (!allowed || !group_can_store(p->x, group, host->at, node->count, split))
        return NULL;
    // Fixing a group's rows limits its loop order. That is a fair price only for a result.
    return !split->rows || group->has_rows || p->is_root[prim] ? host : NULL;
}

static bool can_reduce(Partitioner *p, const PrimNode *node, Demand d) {
    RowSplit split;
    return group_can_use_rows(p->x, group_of(p, d.group), d.at, &split) &&
           group_has_room_for_reduction(p->x, group_of(p, d.group), node->length);
}

// Whether a group can compute a reduction, or pick between the pieces of a cat at a fair price.
static bool can_compute(Partitioner *p, Prim prim, Demand d, bool stored_anyway) {
    const PrimNode *node = prim_node(p->g, prim);
    if (node->kind == PRIM_REDUCE)
        return can_reduce(p, node, d);
    if (node->kind != PRIM_CAT)
        return true;
    CatIndex parts = index_cat(p->x, node, d.at);
    if (parts.last - parts.first >= MAX_PICKED)
        return false;
    const Group *group = group_of(p, d.group);
    double evaluations = cost_evaluations(p->x, group, p->costs[prim], d.at);
    double waste = evaluations * cost_of_picking(p->x, group, p->costs, node, &parts);
    double traffic = stored_anyway ? 0 : cost_of_storing(node, evaluations);
    return waste <= traffic + (double)node->operand_count * KERNEL_COST;
}

static bool has_equal_pieces(const PrimNode *cat) {
    for (int i = 1; i < cat->operand_count; i++)
        if (cat->ends[i] != (i + 1) * cat->ends[0])
            return false;
    return true;
}

// Each piece is stored straight into its place. Equal pieces merge into one kernel later.
static void store_pieces(Partitioner *p, Prim prim, int level, Reason reason) {
    const PrimNode *cat = prim_node(p->g, prim);
    int64_t row = cat->ends[cat->operand_count - 1] * cat->length;
    for (int i = 0; i < cat->operand_count; i++) {
        int64_t start = (i ? cat->ends[i - 1] : 0) * cat->length;
        View place = {{2, {cat->count / row, cat->ends[i] * cat->length - start}, {row, 1}},
                      .offset = start};
        int group = new_group(p, layout_count(&place.layout), level);
        Index at = loop_of(p, group);
        place.layout = layout_coalesce(&place.layout);
        add_store(p, group,
                  (Store){prim, cat->operands[i], at, index_view(p->x, &place, NULL, at), reason});
        group_of(p, group)->has_followers = true;
        demand(p, cat->operands[i], (Demand){group, at, 0});
    }
}

static int level_for_new_group(Partitioner *p, Prim prim) {
    const PrimNode *node = prim_node(p->g, prim);
    int level = level_before(p, &p->demands[prim]);
    Overwrite overwrite = overwrite_of_source(p, node);
    if (overwrite.update)
        level = (int)max_int(level, group_of(p, overwrite.group)->level + 1);
    if (node->kind == PRIM_CHECK)
        level = p->check_level = (int)max_int(p->check_level, p->write_level + 1);
    return level;
}

static void store_in_new_group(Partitioner *p, Prim prim, Reason reason) {
    const PrimNode *node = prim_node(p->g, prim);
    int level = level_for_new_group(p, prim);
    int group = new_group(p, node->count, level);
    Demand whole = {group, loop_of(p, group), 0};
    if (node->kind == PRIM_CAT && (has_equal_pieces(node) || !can_compute(p, prim, whole, true))) {
        p->groups.count--;
        store_pieces(p, prim, level, reason);
        return;
    }
    add_store(p, group, (Store){prim, prim, whole.at, whole.at, reason});
    group_of(p, group)->has_followers =
        p->demands[prim].count || node->kind == PRIM_CHECK || overwrite_of_source(p, node).update;
    compute(p, prim, whole);
}

static void store(Partitioner *p, Prim prim, Reason reason) {
    RowSplit split;
    const Demand *host = find_host(p, prim, &split);
    p->buffer[prim] = prim;
    if (host && can_compute(p, prim, *host, true)) {
        Group *group = group_of(p, host->group);
        if (split.rows)
            group_use_rows(p->x, group, &split);
        add_store(p, host->group, (Store){prim, prim, host->at, host->at, reason});
        group->has_followers |= p->demands[prim].count > 1;
        compute(p, prim, *host);
    } else {
        store_in_new_group(p, prim, reason);
    }
    note_loads(p, prim);
}

// ---- Updates ----

static bool hides(const Partitioner *p, Prim later, const PrimNode *earlier) {
    const PrimNode *node = prim_node(p->g, later);
    return layout_count(&node->view->layout) == node->count ||
           prim_same_view(node, earlier->view, prim_shifts(earlier));
}

static Overwrite place_update(Partitioner *p, Prim prim) {
    const PrimNode *node = prim_node(p->g, prim);
    Overwrite next = p->overwrites[prim];
    int level = level_before(p, &p->demands[prim]);
    if (next.update)
        level = (int)max_int(level, group_of(p, next.group)->level + 1);
    if (prim_node(p->g, p->buffer[prim])->kind == PRIM_INPUT) {
        level = (int)max_int(level, p->check_level + 1);
        p->write_level = (int)max_int(p->write_level, level);
    }
    int group = new_group(p, layout_count(&node->view->layout), level);
    Index at = loop_of(p, group);
    Index to = index_view(p->x, node->view, prim_shifts(node), at);
    add_store(p, group, (Store){prim, node->operands[1], at, to, REASON_WRITE});
    group_of(p, group)->has_followers =
        p->demands[prim].count || next.update || p->check_level >= 0;
    for (int i = 1; i < node->operand_count; i++)
        demand(p, node->operands[i], (Demand){group, at, 0});
    return (Overwrite){prim, group, to};
}

// The first update of a computed value starts from a copy of its own.
static void fill_base(Partitioner *p, Prim prim, Overwrite first) {
    const PrimNode *node = prim_node(p->g, prim);
    int group = new_group(p, node->count, group_of(p, first.group)->level + 1);
    Index at = loop_of(p, group);
    add_store(p, group, (Store){prim, node->operands[0], at, at, REASON_WRITE});
    group_of(p, group)->has_followers = true;
    demand(p, node->operands[0], (Demand){group, at, 0});
}

static void visit_update(Partitioner *p, Prim prim) {
    const PrimNode *node = prim_node(p->g, prim);
    Overwrite overwrite = p->overwrites[prim];
    bool is_read = p->demands[prim].count || p->is_root[prim];
    if (!is_read && !overwrite.update)
        return;
    if (is_read || node->boundary || !hides(p, overwrite.update, node))
        overwrite = place_update(p, prim);
    note_loads(p, prim);
    if (prim_is_memory(p->g, node->operands[0]))
        p->overwrites[node->operands[0]] = overwrite;
    else
        fill_base(p, prim, overwrite);
    if (p->request->inputs_overlap && prim_node(p->g, p->buffer[prim])->kind == PRIM_INPUT)
        for (Prim input = 0; input < prim; input++)
            if (prim_node(p->g, input)->kind == PRIM_INPUT)
                p->overwrites[input] = overwrite;
}

// ---- The pass ----

static bool is_worth_storing(Partitioner *p, Prim prim) {
    const PrimNode *node = prim_node(p->g, prim);
    double evaluations = 0;
    EACH (const Demand, d, p->demands[prim])
        evaluations +=
            (1 - d->skipped) * cost_evaluations(p->x, group_of(p, d->group), p->costs[prim], d->at);
    double repeats = evaluations - (double)node->count;
    if (repeats < 1 || node->kind == PRIM_REDUCE)
        return repeats >= 1;
    RowSplit split;
    double kernel = find_host(p, prim, &split) ? 0 : KERNEL_COST;
    return repeats * p->costs[prim].element > cost_of_storing(node, evaluations) + kernel;
}

// A reduction is computed by one group at most, and on one choice of its rows.
static bool same_rows(Partitioner *p, Demand a, Demand b) {
    Group *group = group_of(p, a.group);
    RowSplit first;
    RowSplit second;
    return group == group_of(p, b.group) && index_split_rows(p->x, a.at, group->count, &first) &&
           index_split_rows(p->x, b.at, group->count, &second) && first.row == second.row;
}

static Reason reason_to_store(Partitioner *p, Prim prim) {
    const PrimNode *node = prim_node(p->g, prim);
    const Demands *demands = &p->demands[prim];
    if (p->is_root[prim])
        return node->kind == PRIM_CHECK ? REASON_CHECK : REASON_RESULT;
    if (node->boundary)
        return REASON_UNFUSED;
    if (!make_reads_safe(p, prim))
        return REASON_OVERWRITTEN;
    // Storing these would save nothing: a view's source is judged for itself.
    if (node->kind == PRIM_IOTA || (node->kind == PRIM_VIEW && node->operand_count == 1 &&
                                    prim_is_memory(p->g, node->operands[0])))
        return REASON_NONE;
    Reason own = node->kind == PRIM_REDUCE ? REASON_REDUCTION : REASON_PIECES;
    EACH (const Demand, d, *demands) {
        if (group_of(p, d->group)->size >= MAX_GROUP_SIZE)
            return REASON_FULL;
        if (!can_compute(p, prim, *d, false) ||
            (node->kind == PRIM_REDUCE && !same_rows(p, *d, demands->items[0])))
            return own;
    }
    bool repeated =
        demands->count > MAX_DEMANDS || (node->kind != PRIM_VIEW && is_worth_storing(p, prim));
    return repeated ? REASON_REPEATED : REASON_NONE;
}

static void visit(Partitioner *p, Prim prim) {
    Demands *demands = &p->demands[prim];
    merge_demands(p, demands);
    PrimKind kind = prim_node(p->g, prim)->kind;
    if (kind == PRIM_UPDATE) {
        visit_update(p, prim);
    } else if (kind == PRIM_INPUT) {
        note_loads(p, prim);
    } else if (demands->count || p->is_root[prim]) {
        Reason reason = reason_to_store(p, prim);
        if (reason != REASON_NONE)
            store(p, prim, reason);
        for (int i = 0; reason == REASON_NONE && i < demands->count; i++)
            compute(p, prim, demands->items[i]);
    }
}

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

// Puts the groups in order, and merges independent ones that run over the same loops.
static void order_groups(Partitioner *p, Partition *result) {
    Ranked *ranked = NEW(p->arena, Ranked, p->groups.count);
    int count = 0;
    for (int i = 0; i < p->groups.count; i++)
        if (resolve(p, i) == i)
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

static Prim *name_memory_buffers(Arena *arena, const PrimGraph *g) {
    Prim *buffer = NEW(arena, Prim, g->nodes.count);
    for (Prim prim = 0; prim < g->nodes.count; prim++) {
        const PrimNode *node = prim_node(g, prim);
        bool continues = node->kind == PRIM_UPDATE && prim_is_memory(g, node->operands[0]);
        buffer[prim] = continues                 ? buffer[node->operands[0]]
                       : prim_is_memory(g, prim) ? prim
                                                 : NONE;
    }
    return buffer;
}

Partition *partition(Arena *arena, const PartitionRequest *request) {
    const PrimGraph *g = request->g;
    Partition *result = NEW(arena, Partition, 1);
    result->indices = (Indices){.arena = arena, .g = g};
    result->buffer = name_memory_buffers(arena, g);
    Partitioner p = {.arena = arena,
                     .request = request,
                     .g = g,
                     .x = &result->indices,
                     .buffer = result->buffer,
                     .costs = cost_of_primitives(arena, g),
                     .is_root = NEW(arena, bool, g->nodes.count),
                     .demands = NEW(arena, Demands, g->nodes.count),
                     .overwrites = NEW(arena, Overwrite, g->nodes.count),
                     .check_level = -1,
                     .write_level = -1};
    EACH (const Prim, root, request->roots)
        p.is_root[*root] = true;
    for (Prim prim = g->nodes.count - 1; prim >= 0; prim--)
        visit(&p, prim);
    order_groups(&p, result);
    return result;
}
