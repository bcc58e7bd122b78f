#include "fuse/cost.h"

#include <math.h>

enum {
    CACHE_BYTES = 1 << 20, // about a core's own cache
    CACHED_ACCESS = 1,
    MEMORY_ACCESS = 6,
    // Shared operands are counted once for each use, which would grow without bound.
    HIGHEST_COST = 1000
};

static double access_cost(const PrimNode *node) {
    return node->count * dtype_size(node->dtype) > CACHE_BYTES ? MEMORY_ACCESS : CACHED_ACCESS;
}

static double element_cost(const PrimGraph *g, const double *costs, Prim prim) {
    const PrimNode *node = prim_node(g, prim);
    if (node->count == UNIFORM)
        return 0;
    // A reduction is never repeated: where it would be, it is stored.
    if (prim_is_memory(g, prim) || node->kind == PRIM_REDUCE)
        return access_cost(node);
    double cost = node->kind == PRIM_APPLY ? op_cost(node->op) : node->kind != PRIM_VIEW;
    for (int i = 0; i < node->operand_count; i++)
        if (!i || node->operands[i] != node->operands[i - 1])
            cost += costs[node->operands[i]];
    return fmin(cost, HIGHEST_COST);
}

double *cost_of_elements(Arena *arena, const PrimGraph *g) {
    double *costs = NEW(arena, double, g->nodes.count);
    for (Prim prim = 0; prim < g->nodes.count; prim++)
        costs[prim] = element_cost(g, costs, prim);
    return costs;
}

// A value is hoisted out of the innermost loops that it does not vary with.
double cost_evaluations(const Indices *x, const Group *group, Index at) {
    Sum sum = index_sum(x, at);
    int64_t evaluations = 1;
    EACH (const Term, term, sum.terms) {
        Symbol symbol = term_symbol(x, term);
        int64_t points =
            symbol.kind == SYMBOL_INNER ? group->rows.rows * symbol.extent : group->count;
        bool is_uniform = symbol.kind == SYMBOL_DATA && prim_is_uniform(x->g, symbol.prim);
        if (!is_uniform)
            evaluations =
                max_int(evaluations, symbol_is_loop(symbol) ? points / term->divisor : points);
    }
    return (double)evaluations;
}

double cost_of_storing(const PrimNode *node, double loads) {
    return ((double)node->count + loads) * access_cost(node);
}

// A piece outside its range loads nothing from memory, but its arithmetic is still done.
double cost_of_picking(const double *element_costs, const PrimNode *cat, int first, int last) {
    double waste = 0;
    double total = (double)(cat->ends[last] - (first ? cat->ends[first - 1] : 0));
    for (int i = first; i <= last; i++) {
        double share = (double)(cat->ends[i] - (i ? cat->ends[i - 1] : 0)) / total;
        waste += (1 - share) * fmax(element_costs[cat->operands[i]] - access_cost(cat) + 1, 1);
    }
    return waste;
}
