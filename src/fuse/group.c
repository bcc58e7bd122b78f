// What one group's loops allow: where they can be cut, and which rows and stores they can take.
#include "fuse/group.h"

#include "kernel/kernel.h"

enum {
    MAX_REDUCTION_LOOPS = 3,
    // Each cut makes an axis. Some axes are kept back for the rows, and for each loop's first.
    MAX_ROW_DIGITS = 3,
    MAX_PLAIN_CUTS = MAX_AXES - 2 * MAX_ROW_DIGITS - MAX_REDUCTION_LOOPS - 1
};

static bool has_cut(const Group *group, Cut cut) {
    EACH (const Cut, other, group->cuts)
        if (other->symbol == cut.symbol && other->at == cut.at)
            return true;
    return false;
}

// Axes can nest only if, of any two cuts of a loop, one divides the other, and each divides the
// loop's extent.
static bool cut_agrees(const Indices *x, const Group *group, Cut cut) {
    EACH (const Cut, other, group->cuts)
        if (other->symbol == cut.symbol && other->at % cut.at && cut.at % other->at)
            return false;
    return x->symbols.items[cut.symbol].extent % cut.at == 0;
}

static void add_cut(Indices *x, Group *group, Cut cut, int limit) {
    if (cut.at < x->symbols.items[cut.symbol].extent && group->cuts.count < limit &&
        !has_cut(group, cut) && cut_agrees(x, group, cut))
        PUSH(x->arena, group->cuts, cut);
}

static void cut_up_to(Indices *x, Group *group, Index at, int limit) {
    Sum sum = index_sum(x, at);
    EACH (const Term, term, sum.terms) {
        Symbol symbol = term_symbol(x, term);
        if (symbol_is_loop(symbol)) {
            add_cut(x, group, (Cut){term->symbol, 1}, MAX_AXES);
            add_cut(x, group, (Cut){term->symbol, term->divisor}, limit);
            add_cut(x, group, (Cut){term->symbol, term->divisor * term->extent}, limit);
        } else if (symbol.kind == SYMBOL_WINDOW) {
            cut_up_to(x, group, symbol.index, limit);
        }
    }
}

void group_cut(Indices *x, Group *group, Index at) {
    cut_up_to(x, group, at, MAX_PLAIN_CUTS);
}

static bool digit_agrees(const Indices *x, const Group *group, const Term *digit) {
    return cut_agrees(x, group, (Cut){digit->symbol, digit->divisor}) &&
           cut_agrees(x, group, (Cut){digit->symbol, digit->divisor * digit->extent});
}

bool group_must_divide(const Indices *x, const Group *group, Index at) {
    Sum sum = index_sum(x, at);
    EACH (const Term, term, sum.terms) {
        Symbol symbol = term_symbol(x, term);
        if (symbol.kind == SYMBOL_SUM || (symbol_is_loop(symbol) && !digit_agrees(x, group, term)))
            return true;
    }
    return false;
}

// Only rows run in parallel, so a large group needs enough of them to keep its device busy.
static bool are_enough_rows(const Indices *x, const Group *group, const RowSplit *split) {
    const Traits *traits = x->g->traits_of(group->device);
    if (group->count <= SMALL_GROUP)
        return true;
    if (!traits->has_many_threads)
        return split->rows >= traits->along_rows.enough_results;
    // If the rows have the loop's lowest digit, they lie side by side in memory, as columns do.
    Sum row = index_sum(x, split->row);
    bool is_along_rows = !row.terms.count || row.terms.items[0].divisor > 1;
    return !policy_piece_length(x->g, group->device, split->rows, group->count / split->rows,
                                is_along_rows);
}

bool group_can_use_rows(Indices *x, const Group *group, Index at, RowSplit *split) {
    if (!index_split_rows(x, at, group->count, split))
        return false;
    if (group->has_rows)
        return split->row == group->rows.row && group->kind == GROUP_PLAIN;
    return are_enough_rows(x, group, split) &&
           index_sum(x, split->row).terms.count <= MAX_ROW_DIGITS &&
           !group_must_divide(x, group, split->row);
}

void group_use_rows(Indices *x, Group *group, const RowSplit *split) {
    group->has_rows = true;
    group->rows = *split;
    cut_up_to(x, group, split->row, MAX_AXES);
}

bool group_has_outer_digit(const Indices *x, const Group *group, const Term *digit) {
    if (!group->has_rows)
        return term_symbol(x, digit).kind == SYMBOL_GROUP;
    Sum row = index_sum(x, group->rows.row);
    EACH (const Term, term, row.terms)
        if (term->symbol == digit->symbol && term->divisor <= digit->divisor &&
            digit->divisor * digit->extent <= term->divisor * term->extent)
            return true;
    return false;
}

Index group_reduction_loop(Indices *x, const Group *group, int64_t length) {
    if (group->rows.rows * length == group->count)
        return group->rows.rest;
    return index_loop(x, SYMBOL_INNER, length);
}

static int count_reduction_loops(const Indices *x, const Group *group) {
    int count = 0;
    EACH (const Cut, cut, group->cuts)
        count += cut->at == 1 && x->symbols.items[cut->symbol].kind == SYMBOL_INNER;
    return count;
}

bool group_has_room_for_reduction(Indices *x, const Group *group, int64_t length) {
    return count_reduction_loops(x, group) < MAX_REDUCTION_LOOPS ||
           has_cut(group, (Cut){index_loop_symbol(x, SYMBOL_INNER, length), 1});
}

// Whether the terms count from 0 to `count` without gaps, with each loop's digits in their order.
static bool is_dense_in_order(Sum sum, int64_t count) {
    int64_t reached = 1;
    for (int step = 0; step < sum.terms.count; step++) {
        int i = 0;
        while (i < sum.terms.count && sum.terms.items[i].coefficient != reached)
            i++;
        if (i == sum.terms.count)
            return false;
        const Term *term = &sum.terms.items[i];
        if (i && term[-1].symbol == term->symbol &&
            (term[-1].coefficient > reached ||
             term->divisor % (term[-1].divisor * term[-1].extent)))
            return false;
        reached *= term->extent;
    }
    return sum.constant == 0 && reached == count;
}

// Unlike is_dense_in_order, this lets the digits stand in any order.
bool group_meets_once(const Indices *x, const Group *group, Index at, int64_t count) {
    Sum sum = index_sum(x, at);
    int64_t points = 1;
    EACH (const Term, term, sum.terms) {
        if (term_symbol(x, term).kind != SYMBOL_GROUP || term->divisor != points)
            return false;
        points *= term->extent;
    }
    return points == group->count && count == group->count;
}

bool group_can_store(Indices *x, const Group *group, Index at, int64_t count, RowSplit *split) {
    Sum sum = index_sum(x, at);
    *split = (RowSplit){0};
    if (group->is_prologue || group->kind == GROUP_ORDERED || group->size >= MAX_GROUP_SIZE ||
        group->stores.count >= MAX_GROUP_STORES || !is_dense_in_order(sum, count))
        return false;
    Sum outer = {0};
    int64_t inner_symbol = NONE;
    int64_t inner_points = 1;
    EACH (const Term, term, sum.terms) {
        SymbolKind kind = term_symbol(x, term).kind;
        if (kind == SYMBOL_GROUP) {
            PUSH(x->arena, outer.terms, *term);
        } else if (kind == SYMBOL_INNER) {
            inner_symbol = term->symbol;
            inner_points *= term->extent;
        } else {
            return false;
        }
    }
    if (inner_symbol == NONE && count == group->count)
        return true;
    if (inner_symbol != NONE && inner_points != x->symbols.items[inner_symbol].extent)
        return false;
    return !group_must_divide(x, group, at) &&
           group_can_use_rows(x, group, index_of_sum(x, outer), split);
}

static int64_t innermost_extent(const Indices *x, const Group *group) {
    int64_t extent = group->count;
    EACH (const Cut, cut, group->cuts)
        if (cut->at > 1 && x->symbols.items[cut->symbol].kind == SYMBOL_GROUP)
            extent = min_int(extent, cut->at);
    return extent;
}

// A chain fills an image's border band by band (target/steps/windows.h), which it could not if the
// same kernel filled one that lies far away.
static bool fills_large_border(const PrimGraph *g, const Group *group) {
    EACH (const Store, store, group->stores)
        if (store->value != store->owner && prim_is_uniform(g, store->value) &&
            node_bytes(prim_node(g, store->owner)) >= LEAST_ROLLED_BYTES)
            return g->rolls_chains && g->traits_of(group->device)->runs_chains;
    return false;
}

bool group_can_merge(Indices *x, const Group *a, const Group *b) {
    if (fills_large_border(x->g, a) || fills_large_border(x->g, b))
        return false;
    if (a->kind != GROUP_PLAIN || b->kind != GROUP_PLAIN || a->is_prologue || b->is_prologue)
        return false;
    if (a->device != b->device || a->level != b->level || a->count != b->count ||
        a->size + b->size > MAX_GROUP_SIZE ||
        a->stores.count + b->stores.count > MAX_GROUP_STORES ||
        (a->has_rows && b->has_rows && a->rows.row != b->rows.row))
        return false;
    int cuts = a->cuts.count;
    int loops = count_reduction_loops(x, a);
    EACH (const Cut, cut, b->cuts) {
        if (!cut_agrees(x, a, *cut))
            return false;
        bool is_new = !has_cut(a, *cut);
        cuts += is_new;
        loops += is_new && cut->at == 1 && x->symbols.items[cut->symbol].kind == SYMBOL_INNER;
    }
    int64_t first = innermost_extent(x, a);
    int64_t second = innermost_extent(x, b);
    return cuts <= MAX_PLAIN_CUTS && loops <= MAX_REDUCTION_LOOPS &&
           (first == second || min_int(first, second) >= LONG_ENOUGH ||
            a->count <= x->g->policy->tiny_group);
}

void group_absorb(Indices *x, Group *group, const Group *other) {
    EACH (const Store, store, other->stores)
        PUSH(x->arena, group->stores, *store);
    EACH (const Cut, cut, other->cuts)
        add_cut(x, group, *cut, MAX_AXES);
    if (other->has_rows)
        group_use_rows(x, group, &other->rows);
    group->size += other->size;
    group->has_followers |= other->has_followers;
    group->has_leaders |= other->has_leaders;
}
