// An element's cost is that of its own operation plus its operands', back to the nearest memory or
// total (a reduction, contraction or scan). The rest of the file counts how often a group pays it.
#include "fuse/cost.h"

#include <math.h>

static double access_cost(const PrimGraph *g, const PrimNode *node) {
    return node_bytes(node) > g->policy->cached_bytes ? MEMORY_ACCESS : CACHED_ACCESS;
}

static bool is_total(const PrimNode *node) {
    return node->kind == PRIM_REDUCE || node->kind == PRIM_CONTRACT || node->kind == PRIM_SCAN;
}

static Cost cost_of(const PrimGraph *g, const Cost *costs, Prim prim) {
    const PrimNode *node = prim_node(g, prim);
    if (node->count == UNIFORM)
        return (Cost){0};
    // A total is never repeated: where it would be, it is stored.
    if (prim_is_memory(g, prim) || is_total(node))
        return (Cost){access_cost(g, node), node->kind == PRIM_REDUCE, node->kind == PRIM_CONTRACT,
                      .latest = is_total(node) ? prim : 0};
    Cost cost = {.element = node->kind == PRIM_APPLY ? op_cost(node->op) : node->kind != PRIM_VIEW};
    for (int i = 0; i < node->operand_count; i++) {
        Cost operand = costs[node->operands[i]];
        if (!i || node->operands[i] != node->operands[i - 1])
            cost.element = fmin(cost.element + operand.element, HIGHEST_COST);
        cost.follows_reduction |= node->kind == PRIM_APPLY && operand.follows_reduction;
        if (operand.latest > cost.latest)
            cost.follows_contraction = operand.follows_contraction && node->kind != PRIM_CAT &&
                                       prim_node(g, node->operands[i])->count == node->count;
        cost.latest = (Prim)max_int(cost.latest, operand.latest);
    }
    return cost;
}

static int64_t frozen_bytes(const PrimGraph *g, const Cost *costs, Prim prim) {
    const PrimNode *node = prim_node(g, prim);
    int64_t bytes = node->kind == PRIM_INPUT || node->is_table ? node_bytes(node) : 0;
    for (int i = 0; i < node->operand_count; i++) {
        int64_t more = costs[node->operands[i]].frozen_bytes;
        bytes =
            node->kind == PRIM_CAT ? min_int(bytes + more, node_bytes(node)) : max_int(bytes, more);
    }
    return node->is_frozen ? bytes : 0;
}

const Cost *cost_of_primitives(Arena *arena, const PrimGraph *g) {
    Cost *costs = NEW(arena, Cost, g->nodes.count);
    for (Prim prim = 0; prim < g->nodes.count; prim++) {
        costs[prim] = cost_of(g, costs, prim);
        costs[prim].frozen_bytes = frozen_bytes(g, costs, prim);
    }
    return costs;
}

// A value that does not vary with the innermost loops is computed outside them, so those do not
// count. Pointwise work on a reduction's result is done once for each row, if the group can be
// given such rows.
double cost_evaluations(Indices *x, const Group *group, Cost cost, Index at) {
    RowSplit split;
    if (cost.follows_reduction && group_can_use_rows(x, group, at, &split))
        return (double)split.rows;
    Sum sum = index_sum(x, at);
    int64_t evaluations = 1;
    EACH (const Term, term, sum.terms) {
        Symbol symbol = term_symbol(x, term);
        int64_t points =
            symbol.kind == SYMBOL_INNER ? group->rows.rows * symbol.extent : group->count;
        if (symbol.kind != SYMBOL_DATA || !prim_is_uniform(x->g, symbol.prim))
            evaluations =
                max_int(evaluations, symbol_is_loop(symbol) ? points / term->divisor : points);
    }
    return (double)evaluations;
}

double cost_of_storing(const PrimGraph *g, const PrimNode *node, double loads) {
    return ((double)node->count + loads) * access_cost(g, node);
}

static double share_of_range(const PrimNode *cat, const CatIndex *parts, int piece) {
    int64_t range = cat->ends[parts->last] - cat_start(cat, parts->first);
    return (double)cat_size(cat, piece) / (double)range;
}

// Pieces that follow each other along an outer axis get loops of their own (kernel/split.h).
double cost_share_of_piece(const Indices *x, const Group *group, const PrimNode *cat,
                           const CatIndex *parts, int piece) {
    Sum position = index_sum(x, parts->position);
    bool splits =
        position.terms.count == 1 && group_has_outer_digit(x, group, position.terms.items);
    return splits ? share_of_range(cat, parts, piece) : 1;
}

// A piece outside its range loads nothing from memory, but its arithmetic is still done.
double cost_of_picking(const Indices *x, const Group *group, const Cost *costs, const PrimNode *cat,
                       const CatIndex *parts) {
    double waste = 0;
    for (int i = parts->first; i <= parts->last; i++) {
        double excess =
            cost_share_of_piece(x, group, cat, parts, i) - share_of_range(cat, parts, i);
        waste += excess * fmax(costs[cat->operands[i]].element - access_cost(x->g, cat) + 1, 1);
    }
    return waste;
}
