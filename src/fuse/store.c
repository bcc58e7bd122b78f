// Once a primitive is to be stored, this finds the group that does it: one that computes all of it
// anyway, a new one, or one for each piece of a cat.
#include "fuse/partitioner.h"

// ---- What a group can compute ----

static bool can_reduce(Partitioner *p, const PrimNode *node, Demand d) {
    RowSplit split;
    return group_can_use_rows(p->x, group_of(p, d.group), d.at, &split) &&
           group_has_room_for_reduction(p->x, group_of(p, d.group), node->length);
}

// Whether a factor's views, down to what will be loaded, line up with the group's loops.
static bool factor_lines_up(Partitioner *p, const Group *group, Prim factor, Index at) {
    while (!group_must_divide(p->x, group, at)) {
        const PrimNode *node = prim_node(p->g, factor);
        if (node->kind == PRIM_VIEW)
            at = index_view(p->x, node->view, prim_shifts(node), at);
        else if (!node->is_decoding)
            return true;
        factor = node->operands[0];
    }
    return false;
}

// A group has room for one contraction, if each of its points is one of the contraction's elements.
// The factors must not make it divide to find their elements, unless they would do so even in a
// group of the contraction's own.
static bool can_contract(Partitioner *p, const PrimNode *node, Demand d) {
    const Group *group = group_of(p, d.group);
    if (group->kind != GROUP_PLAIN || group->has_rows || group->cuts.count > MAX_EPILOGUE_CUTS ||
        !group_meets_once(p->x, group, d.at, node->count))
        return false;
    if (group->cuts.count <= 1 && d.at == loop_of(p, d.group))
        return true;
    return factor_lines_up(p, group, node->operands[0], index_factor(p->x, node, 0, d.at)) &&
           factor_lines_up(p, group, node->operands[1], index_factor(p->x, node, 1, d.at));
}

// Whether the cat's own operator made each piece by a product, as a transposed convolution does its
// phases. Those must be stored in any case, and may as well go straight to their places.
static bool joins_own_products(const Partitioner *p, const PrimNode *cat) {
    for (int i = 0; i < cat->operand_count; i++) {
        const PrimNode *piece = prim_node(p->g, cat->operands[i]);
        if (piece->origin != cat->origin ||
            !(piece->kind == PRIM_CAT ? joins_own_products(p, piece)
                                      : p->costs[cat->operands[i]].follows_contraction))
            return false;
    }
    return true;
}

static bool can_pick(Partitioner *p, Prim prim, Demand d, bool stored_anyway) {
    const PrimNode *node = prim_node(p->g, prim);
    CatIndex parts = index_cat(p->x, node, d.at);
    if (parts.last - parts.first >= MAX_PICKED ||
        (parts.last > parts.first && joins_own_products(p, node)))
        return false;
    const Group *group = group_of(p, d.group);
    double evaluations = cost_evaluations(p->x, group, p->costs[prim], d.at);
    double waste = evaluations * cost_of_picking(p->x, group, p->costs, node, &parts);
    double traffic = stored_anyway ? 0 : cost_of_storing(p->g, node, evaluations);
    return waste <= traffic + (double)node->operand_count * p->g->policy->kernel_cost;
}

bool can_compute(Partitioner *p, Prim prim, Demand d, bool stored_anyway) {
    const PrimNode *node = prim_node(p->g, prim);
    if (node->kind == PRIM_REDUCE)
        return can_reduce(p, node, d);
    if (node->kind == PRIM_CONTRACT)
        return can_contract(p, node, d);
    if (node->kind == PRIM_CAT)
        return can_pick(p, prim, d, stored_anyway);
    return node->kind != PRIM_SCAN;
}

// Weights with a limit are always kept, so that they are checked once, before anything runs.
bool can_fold(const Partitioner *p, Prim prim) {
    const PrimNode *node = prim_node(p->g, prim);
    int64_t read = p->costs[prim].frozen_bytes;
    bool is_small = read && node_bytes(node) <= max_int(2 * read, p->g->policy->small_fold);
    return p->request->fuse && !p->is_root[prim] && (is_small || (node->is_frozen && node->limit));
}

// ---- In a group that needs it ----

// Several groups may need this value. If one of them runs before all the others, it can also write
// the value to memory for them, which saves a kernel. Returns that group's demand, or NULL.
static const Demand *find_storing_reader(Partitioner *p, Prim prim, RowSplit *split) {
    const PrimNode *node = prim_node(p->g, prim);
    int level = level_before(p, &p->demands[prim]) - 1;
    const Demand *reader = NULL;
    EACH (const Demand, d, p->demands[prim]) {
        if (group_of(p, d->group)->level != level)
            continue;
        if (reader)
            return NULL;
        reader = d;
    }
    if (!reader || reader->is_factor || overwrite_of_source(p, node).update)
        return NULL;
    const Group *group = group_of(p, reader->group);
    // An epilogue belongs with its contraction, for which such a group has no room.
    if (p->costs[prim].follows_contraction && group->has_rows)
        return NULL;
    bool allowed = p->request->fuse || origin_of(p, group) == node->origin;
    if (!allowed || !group_can_store(p->x, group, reader->at, node->count, split))
        return NULL;
    // Fixing a group's rows limits its loop order. That is a fair price only for a result, or
    // for a reduction, which then shares its pass over each row with the group.
    bool is_fair = group->has_rows || p->is_root[prim] || node->kind == PRIM_REDUCE;
    return !split->rows || is_fair ? reader : NULL;
}

bool has_storing_reader(Partitioner *p, Prim prim) {
    RowSplit split;
    return find_storing_reader(p, prim, &split);
}

static bool store_in_reader(Partitioner *p, Prim prim, Reason reason) {
    RowSplit split;
    const Demand *reader = find_storing_reader(p, prim, &split);
    if (!reader || !can_compute(p, prim, *reader, true))
        return false;
    Group *group = group_of(p, reader->group);
    if (split.rows)
        group_use_rows(p->x, group, &split);
    add_store(p, reader->group, (Store){prim, prim, reader->at, reader->at, .reason = reason});
    group->has_followers |= p->demands[prim].count > 1;
    compute_in_group(p, prim, *reader);
    return true;
}

// ---- Piece by piece ----

// Where the elements of a primitive go in the buffer of a cat, which it is part of.
typedef struct Place {
    View view;
    const struct Place *within; // or NULL
} Place;

typedef struct Filling {
    Prim cat;
    int level;
    Reason reason;
} Filling;

// Whether a piece is itself a cat, whose own pieces can go straight to their places. Only a cat
// from the same operator counts: one that grows in a loop would be copied piece by piece at each
// step.
static bool is_nested(const Partitioner *p, const PrimNode *cat, int piece) {
    const PrimNode *node = prim_node(p->g, cat->operands[piece]);
    return node->kind == PRIM_CAT && node->origin == cat->origin;
}

// Whether each piece should get a group of its own. A contraction needs one. For pieces of equal
// size it costs nothing, since their groups are merged into one kernel later.
static bool wants_pieces(const Partitioner *p, const PrimNode *cat) {
    bool are_equal = true;
    for (int i = 0; i < cat->operand_count; i++) {
        if (p->costs[cat->operands[i]].follows_contraction || is_nested(p, cat, i))
            return true;
        are_equal &= cat_size(cat, i) == cat_size(cat, 0);
    }
    return are_equal;
}

static int new_storing_group(Partitioner *p, Prim prim, int64_t count, int level) {
    int group = new_group(p, count, level);
    group_of(p, group)->is_prologue = p->is_kept[prim];
    return group;
}

static void store_piece(Partitioner *p, Filling filling, Prim piece, const Place *place) {
    int group = new_storing_group(p, filling.cat, layout_count(&place->view.layout), filling.level);
    Index at = loop_of(p, group);
    Index to = at;
    for (; place; place = place->within)
        to = index_view(p->x, &place->view, NULL, to);
    add_store(p, group, (Store){filling.cat, piece, at, to, .reason = filling.reason});
    group_of(p, group)->has_followers = true;
    add_demand(p, piece, (Demand){group, .at = at});
}

// Each piece is stored straight into its place, and so is each piece of a piece: that is how an
// image gets a border on four sides.
static void store_pieces(Partitioner *p, Filling filling, const PrimNode *cat,
                         const Place *within) {
    int64_t row = cat->ends[cat->operand_count - 1] * cat->length;
    for (int i = 0; i < cat->operand_count; i++) {
        Layout layout = {2, {cat->count / row, cat_size(cat, i) * cat->length}, {row, 1}};
        Place place = {{layout_coalesce(&layout), .offset = cat_start(cat, i) * cat->length},
                       within};
        if (is_nested(p, cat, i))
            store_pieces(p, filling, prim_node(p->g, cat->operands[i]), &place);
        else
            store_piece(p, filling, cat->operands[i], &place);
    }
}

// ---- In a new group ----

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
    int group = new_storing_group(p, prim, node->count, level);
    Demand whole = {group, .at = loop_of(p, group)};
    if (node->kind == PRIM_CAT && (wants_pieces(p, node) || !can_pick(p, prim, whole, true))) {
        p->groups.count--;
        store_pieces(p, (Filling){prim, level, reason}, node, NULL);
        return;
    }
    if (node->lookup == LOOKUP_ROWS)
        group_of(p, group)->kind = GROUP_LOOKUP;
    add_store(p, group, (Store){prim, prim, whole.at, whole.at, .reason = reason});
    group_of(p, group)->has_followers =
        p->demands[prim].count || node->kind == PRIM_CHECK || overwrite_of_source(p, node).update;
    compute_in_group(p, prim, whole);
}

static bool prologue_needs(const Partitioner *p, Prim prim) {
    EACH (const Demand, d, p->demands[prim])
        if (group_of(p, d->group)->is_prologue)
            return true;
    return false;
}

void store(Partitioner *p, Prim prim, Reason reason) {
    p->buffer[prim] = prim;
    p->is_kept[prim] = can_fold(p, prim) || prologue_needs(p, prim);
    if (p->is_kept[prim] || reason == REASON_MISALIGNED || prim_node(p->g, prim)->lookup ||
        !store_in_reader(p, prim, reason))
        store_in_new_group(p, prim, reason);
    note_loads(p, prim);
}
