// One pass over the primitives, from last to first. By the time it reaches one, every user has said
// in which group, and at which index, it needs it: its demands. The pass then either computes the
// primitive in those groups, passing the demands on to its operands, or stores it. A stored
// primitive joins a group that computes all of it anyway, or else starts a new one. A primitive
// with no demands is dead.
//
// Each group has a level, above that of any group that reads from it. So groups of one level can
// always be merged, and no merge needs a search for cycles.
#include "fuse/partition.h"

#include "fuse/partitioner.h"

enum {
    MAX_PICKED = 16,  // the most pieces of a cat that one kernel chooses between
    MAX_DIVISIONS = 3 // in a row, to find one element: each is slow to compile
};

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
        if (cat_size(cat, i) != cat_size(cat, 0))
            return false;
    return true;
}

// Each piece is stored straight into its place. Equal pieces merge into one kernel later.
static void store_pieces(Partitioner *p, Prim prim, int level, Reason reason) {
    const PrimNode *cat = prim_node(p->g, prim);
    int64_t row = cat->ends[cat->operand_count - 1] * cat->length;
    for (int i = 0; i < cat->operand_count; i++) {
        View place = {{2, {cat->count / row, cat_size(cat, i) * cat->length}, {row, 1}},
                      .offset = cat_start(cat, i) * cat->length};
        int group = new_group(p, layout_count(&place.layout), level);
        Index at = loop_of(p, group);
        place.layout = layout_coalesce(&place.layout);
        add_store(p, group,
                  (Store){prim, cat->operands[i], at, index_view(p->x, &place, NULL, at), reason});
        group_of(p, group)->has_followers = true;
        add_demand(p, cat->operands[i], (Demand){group, at, 0});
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
    compute_in_group(p, prim, whole);
}

static void store(Partitioner *p, Prim prim, Reason reason) {
    RowSplit split;
    const Demand *host = reason == REASON_MISALIGNED ? NULL : find_host(p, prim, &split);
    p->buffer[prim] = prim;
    if (host && can_compute(p, prim, *host, true)) {
        Group *group = group_of(p, host->group);
        if (split.rows)
            group_use_rows(p->x, group, &split);
        add_store(p, host->group, (Store){prim, prim, host->at, host->at, reason});
        group->has_followers |= p->demands[prim].count > 1;
        compute_in_group(p, prim, *host);
    } else {
        store_in_new_group(p, prim, reason);
    }
    note_loads(p, prim);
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
    return repeats * (p->costs[prim].element - HIDDEN_COST) >
           cost_of_storing(node, evaluations) + kernel;
}

// A view whose sizes do not divide the loop's is fast only in a loop of its own.
static bool is_worth_aligning(Partitioner *p, Prim prim) {
    const PrimNode *view = prim_node(p->g, prim);
    double divisions = 0;
    EACH (const Demand, d, p->demands[prim]) {
        const Group *group = group_of(p, d->group);
        if (index_divisions(p->x, d->at) >= MAX_DIVISIONS &&
            !prim_is_memory(p->g, view->operands[0]))
            return true;
        if (!group_must_divide(p->x, group, d->at) &&
            group_must_divide(p->x, group, index_view(p->x, view->view, prim_shifts(view), d->at)))
            divisions += cost_evaluations(p->x, group, p->costs[prim], d->at);
    }
    return divisions * DIVISION_COST > cost_of_storing(view, divisions) + KERNEL_COST;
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
    if (node->kind == PRIM_VIEW && is_worth_aligning(p, prim))
        return REASON_MISALIGNED;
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
            compute_in_group(p, prim, demands->items[i]);
    }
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
