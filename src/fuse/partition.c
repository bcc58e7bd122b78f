// One pass over the primitives, from last to first. A *demand* says that some group needs a
// primitive at some index. Users come after their operands, so when the pass reaches a primitive it
// has all the demands on it. It meets them in one of two ways:
//
//   - each of those groups computes the primitive, which makes demands on its operands; or
//   - one group stores it, and the others load it. That is a group that computes all of it anyway,
//     or else a new one (store.c).
//
// A primitive with no demands is dead, unless it is a root.
//
// Merging two groups is wrong if a third must run between them. To rule that out without searching,
// each group has a *level*, above that of every group that reads from it, and only groups of one
// level merge. Higher levels run first.
#include "fuse/partition.h"

#include "fuse/partitioner.h"

// Whether computing the primitive wherever it is needed would cost more than storing it once.
static bool is_worth_storing(Partitioner *p, Prim prim) {
    const PrimNode *node = prim_node(p->g, prim);
    double evaluations = 0;
    EACH (const Demand, d, p->demands[prim])
        evaluations +=
            (1 - d->skipped) * cost_evaluations(p->x, group_of(p, d->group), p->costs[prim], d->at);
    double repeats = evaluations - (double)node->count;
    // A contraction is never repeated. So if its epilogue has several users, one of the two must be
    // stored, and storing the epilogue lets it share the contraction's kernel.
    if (p->costs[prim].follows_contraction && p->demands[prim].count > 1)
        return true;
    if (repeats < 1 || node->kind == PRIM_REDUCE || p->costs[prim].follows_contraction)
        return repeats >= 1;
    double kernel = has_storing_reader(p, prim) ? 0 : p->g->policy->kernel_cost;
    return repeats * (p->costs[prim].element - HIDDEN_COST) >
           cost_of_storing(p->g, node, evaluations) + kernel;
}

// If a view's sizes do not divide its user's loops, the user must divide to find each element.
// Copying the view in a loop of its own may be cheaper.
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
    return divisions * DIVISION_COST >
           cost_of_storing(p->g, view, divisions) + p->g->policy->kernel_cost;
}

// A reduction is never repeated. So all its demands must come from one group, and split that
// group's loop into the same rows.
static bool same_rows(Partitioner *p, Demand a, Demand b) {
    Group *group = group_of(p, a.group);
    RowSplit first;
    RowSplit second;
    return group == group_of(p, b.group) && index_split_rows(p->x, a.at, group->count, &first) &&
           index_split_rows(p->x, b.at, group->count, &second) && first.row == second.row;
}

// Moving, widening or decoding elements costs a reader no more than loading a copy would.
static bool is_nearly_a_load(const Partitioner *p, const PrimNode *node) {
    if (node->is_decoding)
        return true;
    if (node_applies(node, OP_CAST)) {
        DType from = prim_dtype(p->g, node->operands[0]);
        if (node->dtype == TENON_FLOAT32)
            return dtype_is_narrow_float(from);
        return node->dtype == TENON_FLOAT64 && dtype_is_float(from) &&
               node_traits(p->g, node)->has_cheap_float64;
    }
    for (int i = 1; i < node->operand_count; i++)
        if (!prim_is_uniform(p->g, node->operands[i]))
            return false;
    return node->kind == PRIM_VIEW;
}

static bool is_worth_folding(const Partitioner *p, Prim prim) {
    const PrimNode *node = prim_node(p->g, prim);
    return can_fold(p, prim) && !is_nearly_a_load(p, node) &&
           (node->kind != PRIM_VIEW || p->g->policy->folds_gathers);
}

// Whether neighbouring points of some loop are neighbouring elements.
static bool is_in_own_order(const Partitioner *p, Index at) {
    EACH (const Term, term, index_sum(p->x, at).terms)
        if (term->divisor == 1 && term->coefficient == 1 && symbol_is_loop(term_symbol(p->x, term)))
            return true;
    return false;
}

static Reason reason_not_to_compute(Partitioner *p, Prim prim, Demand d) {
    const PrimNode *node = prim_node(p->g, prim);
    const Group *group = group_of(p, d.group);
    if (!group->is_prologue && is_worth_folding(p, prim))
        return REASON_FOLDED;
    if (node->kind == PRIM_SCAN)
        return REASON_SCAN;
    if (node->wants_own_order && !is_in_own_order(p, d.at))
        return REASON_MISALIGNED;
    if (d.is_factor && !is_nearly_a_load(p, node))
        return REASON_FACTOR;
    // A factor gets more room. It may be every window of an image, and storing that would take
    // far more memory than the image does.
    if (group->size >= (d.is_factor ? 2 : 1) * MAX_GROUP_SIZE)
        return REASON_FULL;
    if (can_compute(p, prim, d, false) &&
        (node->kind != PRIM_REDUCE || same_rows(p, d, p->demands[prim].items[0])))
        return REASON_NONE;
    if (node->kind == PRIM_REDUCE)
        return REASON_REDUCTION;
    return node->kind == PRIM_CAT ? REASON_PIECES : REASON_CONTRACTION;
}

// Whether the primitive widens or decodes a factor. The product does that even if it means doing it
// again and again, since it then reads fewer bytes, and may have instructions for them.
static bool product_will_widen(const Partitioner *p, Prim prim) {
    const PrimNode *node = prim_node(p->g, prim);
    EACH (const Demand, d, p->demands[prim])
        if (d->is_factor && is_nearly_a_load(p, node))
            return true;
    return false;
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
    if (node->lookup)
        return REASON_LOOKUP;
    if (node->kind == PRIM_VIEW && is_worth_aligning(p, prim))
        return REASON_MISALIGNED;
    // An iota, or a plain view of memory, costs no more to compute than a stored copy would to
    // load.
    if (node->kind == PRIM_IOTA || (node->kind == PRIM_VIEW && node->operand_count == 1 &&
                                    prim_is_memory(p->g, node->operands[0])))
        return REASON_NONE;
    EACH (const Demand, d, *demands) {
        Reason reason = reason_not_to_compute(p, prim, *d);
        if (reason != REASON_NONE)
            return reason;
    }
    // A primitive with very many demands is stored, unless it is a broadcast. Every layer may ask
    // for one mask, repeated for each head, and it is better to store the mask than its repeats.
    bool is_broadcast =
        node->kind == PRIM_VIEW && prim_node(p->g, node->operands[0])->count < node->count;
    bool repeated =
        (demands->count > MAX_DEMANDS && !is_broadcast) ||
        (node->kind != PRIM_VIEW && !product_will_widen(p, prim) && is_worth_storing(p, prim));
    return repeated ? REASON_REPEATED : REASON_NONE;
}

static void visit(Partitioner *p, Prim prim) {
    Demands *demands = &p->demands[prim];
    merge_demands(p, demands);
    PrimKind kind = prim_node(p->g, prim)->kind;
    if (kind == PRIM_UPDATE) {
        visit_update(p, prim);
    } else if (kind == PRIM_INPUT) {
        p->is_kept[prim] = prim_node(p->g, prim)->is_frozen;
        note_loads(p, prim);
    } else if (demands->count || p->is_root[prim]) {
        Reason reason = reason_to_store(p, prim);
        if (reason == REASON_NONE && prim_node(p->g, prim)->limit)
            reason = REASON_LIMITED;
        if (reason != REASON_NONE)
            store(p, prim, reason);
        else
            for (int i = 0; i < demands->count; i++)
                compute_in_group(p, prim, demands->items[i]);
    }
}

static Prim *name_memory_buffers(Arena *arena, const PrimGraph *g) {
    Prim *buffer = NEW(arena, Prim, g->nodes.count);
    for (Prim prim = 0; prim < g->nodes.count; prim++) {
        const PrimNode *node = prim_node(g, prim);
        buffer[prim] = prim_is_memory(g, prim) ? prim : NONE;
        if (node->kind == PRIM_UPDATE && prim_is_memory(g, node->operands[0]))
            buffer[prim] = buffer[node->operands[0]];
    }
    return buffer;
}

Partition *partition(Arena *arena, const PartitionRequest *request) {
    const PrimGraph *g = request->g;
    Partition *result = NEW(arena, Partition, 1);
    result->indices = (Indices){.arena = arena, .g = g};
    result->buffer = name_memory_buffers(arena, g);
    result->is_kept = NEW(arena, bool, g->nodes.count);
    Partitioner p = {.arena = arena,
                     .request = request,
                     .g = g,
                     .x = &result->indices,
                     .buffer = result->buffer,
                     .is_kept = result->is_kept,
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
