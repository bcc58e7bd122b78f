// A gather of rows is a view with one shift, which is itself a view that repeats each index along
// its row. The pass copies the graph, and moves such a view down to the tables that it reads.
#include "fuse/factors/tables.h"

enum {
    // Smaller tables, and shorter rows, are not worth two more kernels.
    SMALLEST_TABLE = 1 << 18,
    SHORTEST_ROW = 16,
    MOST_STEPS = 8 // from a table's codes to its values
};

typedef struct Rewriter {
    PrimGraph *g;
    bool marks_lookups;
    InputRange input_range;
    const void *context;
    bool *is_factor; // by source: a product reads it
} Rewriter;

static bool has_layout(const View *view, Layout layout) {
    layout = layout_coalesce(&layout);
    return !view->offset && layout_equal(&view->layout, &layout);
}

static bool gathers_rows(const PrimGraph *g, const PrimNode *node) {
    if (node->kind != PRIM_VIEW || node->view->shift_count != 1 || node->is_frozen || node->limit ||
        !node_traits(g, node)->multiplies_codes)
        return false;
    const PrimNode *table = prim_node(g, node->operands[0]);
    const PrimNode *shift = prim_node(g, node->operands[1]);
    int64_t row = node->view->shifts[0].stride;
    if (!table->is_frozen || table->count < SMALLEST_TABLE || row < SHORTEST_ROW ||
        table->count % row || shift->kind != PRIM_VIEW || shift->view->shift_count)
        return false;
    int64_t rows = node->count / row;
    return has_layout(node->view, (Layout){2, {rows, row}, {0, 1}}) &&
           has_layout(shift->view, (Layout){2, {rows, row}, {1, 0}});
}

// A product's factor is a few views, casts and steps of decoding away from its weights.
static void find_factors(Rewriter *r, const PrimGraph *old, const bool *is_live) {
    bool *leads_to_product = NEW(old->arena, bool, old->nodes.count);
    int sources = 0;
    EACH (const PrimNode, node, old->nodes)
        sources = (int)max_int(sources, node->kind == PRIM_INPUT ? node->source + 1 : 0);
    r->is_factor = NEW(old->arena, bool, sources);
    for (Prim prim = old->nodes.count - 1; prim >= 0; prim--) {
        const PrimNode *node = prim_node(old, prim);
        bool passes = node->kind == PRIM_VIEW || node->is_decoding || node_applies(node, OP_CAST);
        if (node->kind == PRIM_INPUT)
            r->is_factor[node->source] |= leads_to_product[prim];
        if (node->kind == PRIM_CONTRACT ? is_live[prim]
                                        : leads_to_product[prim] && passes && node->is_frozen)
            for (int i = 0; i < node->operand_count; i++)
                leads_to_product[node->operands[i]] = true;
    }
}

static bool may_be_packed(const Rewriter *r, const PrimNode *table) {
    if (!r->marks_lookups || table->kind != PRIM_INPUT)
        return false;
    if (r->is_factor[table->source] || !dtype_is_byte(table->dtype))
        return r->is_factor[table->source];
    Range range = r->input_range(r->context, table->source);
    return nibbles_for(range.low, range.high) != NIBBLES_NONE;
}

// Memory is always read through a view, even if that picks all of it.
static Prim behind_whole_view(const PrimGraph *g, Prim prim) {
    const PrimNode *node = prim_node(g, prim);
    bool is_whole = node->kind == PRIM_VIEW && !node->view->shift_count &&
                    prim_node(g, node->operands[0])->kind == PRIM_INPUT &&
                    prim_node(g, node->operands[0])->count == node->count &&
                    has_layout(node->view, (Layout){1, {node->count}, {1}});
    return is_whole ? node->operands[0] : prim;
}

static bool dequantises(const PrimGraph *g, Prim prim) {
    const PrimNode *node = prim_node(g, prim);
    return node->kind == PRIM_APPLY && !node->limit && prim_is_from_codes(g, prim);
}

static Prim rows_of(Rewriter *r, const PrimNode *gather, Prim table, int steps) {
    PrimGraph *g = r->g;
    if (steps < MOST_STEPS && !prim_is_uniform(g, table) && dequantises(g, table)) {
        PrimNode step = *prim_node(g, table);
        Prim operands[MAX_ARITY] = {0};
        for (int i = 0; i < step.operand_count; i++)
            operands[i] = rows_of(r, gather, step.operands[i], steps + 1);
        return prim_apply(g, step.op, step.dtype, operands);
    }
    table = behind_whole_view(g, table);
    Prim rows = prim_view(g, table, gather->view, &gather->operands[1]);
    if (may_be_packed(r, prim_node(g, table))) {
        g->nodes.items[lookup_indices(g, prim_node(g, rows))].lookup = LOOKUP_INDICES;
        g->nodes.items[rows].lookup = LOOKUP_ROWS;
    }
    return rows;
}

static bool is_rewritten(const Rewriter *r, const PrimGraph *g, const PrimNode *node) {
    return gathers_rows(g, node) &&
           (dequantises(g, node->operands[0]) ||
            may_be_packed(r, prim_node(g, behind_whole_view(g, node->operands[0]))));
}

const Prim *rewrite_tables(PrimGraph *g, IntArray roots, bool marks_lookups, InputRange input_range,
                           const void *context) {
    const PrimGraph old = *g;
    bool has_any = false;
    EACH (const PrimNode, node, old.nodes)
        has_any |= gathers_rows(&old, node);
    if (!has_any)
        return NULL;
    const bool *is_live = prim_live(&old, roots);
    Rewriter r = {g, marks_lookups, input_range, .context = context};
    find_factors(&r, &old, is_live);
    has_any = false;
    for (Prim prim = 0; prim < old.nodes.count; prim++)
        has_any |= is_live[prim] && is_rewritten(&r, &old, prim_node(&old, prim));
    if (!has_any)
        return NULL;

    *g = prim_graph_like(&old);
    Prim *moved = NEW(old.arena, Prim, old.nodes.count);
    for (Prim prim = 0; prim < old.nodes.count; prim++) {
        const PrimNode *node = prim_node(&old, prim);
        if (!is_live[prim] && node->count != UNIFORM)
            continue;
        moved[prim] = prim_move(g, node, moved);
        PrimNode copy = *prim_node(g, moved[prim]);
        if (is_rewritten(&r, &old, node))
            moved[prim] = rows_of(&r, &copy, copy.operands[0], 0);
    }
    return moved;
}
