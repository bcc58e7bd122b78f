// Making and merging groups, and passing their demands from a primitive to its operands.
#include "fuse/partitioner.h"

int resolve_group(const Partitioner *p, int group) {
    while (p->groups.items[group]->merged_into != NONE)
        group = p->groups.items[group]->merged_into;
    return group;
}

Group *group_of(const Partitioner *p, int group) {
    return p->groups.items[resolve_group(p, group)];
}

int new_group(Partitioner *p, int64_t count, int level) {
    Group *group = NEW(p->arena, Group, 1);
    *group = (Group){.count = count, .level = level, .merged_into = NONE};
    group_cut(p->x, group, index_loop(p->x, SYMBOL_GROUP, count));
    PUSH(p->arena, p->groups, group);
    return p->groups.count - 1;
}

Index loop_of(Partitioner *p, int group) {
    return index_loop(p->x, SYMBOL_GROUP, group_of(p, group)->count);
}

void add_demand(Partitioner *p, Prim prim, Demand d) {
    if (!prim_is_uniform(p->g, prim))
        PUSH(p->arena, p->demands[prim], d);
}

static Demand moved_to(Demand d, Index at) {
    return (Demand){d.group, at, d.skipped, d.is_factor};
}

void add_store(Partitioner *p, int group, Store store) {
    PUSH(p->arena, group_of(p, group)->stores, store);
    group_of(p, group)->device = prim_node(p->g, store.owner)->device;
    group_cut(p->x, group_of(p, group), store.to);
    group_of(p, group)->has_leaders |= store.reason == REASON_WRITE || store.reason == REASON_CHECK;
}

int origin_of(const Partitioner *p, const Group *group) {
    return prim_node(p->g, group->stores.items[0].owner)->origin;
}

bool try_merge(Partitioner *p, int into, int other) {
    Group *a = group_of(p, into);
    Group *b = group_of(p, other);
    if (a == b)
        return true;
    if (!group_can_merge(p->x, a, b) || (!p->request->fuse && origin_of(p, a) != origin_of(p, b)))
        return false;
    group_absorb(p->x, a, b);
    b->merged_into = resolve_group(p, into);
    return true;
}

static bool merge_with_earlier(Partitioner *p, const Demand *earlier, int count, Demand d) {
    for (int i = (int)max_int(count - MAX_DEMANDS, 0); i < count; i++)
        if (earlier[i].at == d.at && earlier[i].is_factor == d.is_factor &&
            try_merge(p, earlier[i].group, d.group))
            return true;
    return false;
}

void merge_demands(Partitioner *p, Demands *demands) {
    int kept = 0;
    EACH (const Demand, next, *demands)
        if (!merge_with_earlier(p, demands->items, kept, *next))
            demands->items[kept++] = *next;
    demands->count = kept;
}

int level_before(const Partitioner *p, const Demands *demands) {
    int level = demands->count ? group_of(p, demands->items[0].group)->level + 1 : 0;
    EACH (const Demand, d, *demands)
        level = (int)max_int(level, group_of(p, d->group)->level + 1);
    return level;
}

void note_loads(Partitioner *p, Prim prim) {
    EACH (const Demand, d, p->demands[prim]) {
        Group *group = group_of(p, d->group);
        group_cut(p->x, group, d->at);
        group->has_leaders |= prim_node(p->g, prim)->kind != PRIM_INPUT;
    }
}

static void use_rows_at(Partitioner *p, Group *group, Index at) {
    RowSplit split;
    index_split_rows(p->x, at, group->count, &split);
    group_use_rows(p->x, group, &split);
}

void make_ordered(Partitioner *p, int group, const View *view) {
    View rows = {.layout = view->layout};
    use_rows_at(p, group_of(p, group), index_view(p->x, &rows, NULL, loop_of(p, group)));
    group_of(p, group)->kind = GROUP_ORDERED;
}

// ---- Computing a primitive in a group ----

static void compute_view(Partitioner *p, const PrimNode *node, Demand d) {
    Index at = index_view(p->x, node->view, prim_shifts(node), d.at);
    group_cut(p->x, group_of(p, d.group), at);
    add_demand(p, node->operands[0], moved_to(d, at));
    for (int i = 1; i < node->operand_count; i++)
        add_demand(p, node->operands[i], d);
}

static void compute_cat(Partitioner *p, const PrimNode *cat, Demand d) {
    CatIndex parts = index_cat(p->x, cat, d.at);
    group_cut(p->x, group_of(p, d.group), parts.position);
    for (int i = parts.first; i <= parts.last; i++) {
        double share = cost_share_of_piece(p->x, group_of(p, d.group), cat, &parts, i);
        Index at = index_cat_piece(p->x, cat, &parts, i);
        add_demand(p, cat->operands[i],
                   (Demand){d.group, at, .skipped = 1 - share * (1 - d.skipped)});
    }
}

static void compute_reduction(Partitioner *p, const PrimNode *node, Demand d) {
    Group *group = group_of(p, d.group);
    use_rows_at(p, group, d.at);
    Index loop = group_reduction_loop(p->x, group, node->length);
    group_cut(p->x, group, loop);
    add_demand(p, node->operands[0], moved_to(d, index_scale_add(p->x, d.at, node->length, loop)));
}

static void compute_contraction(Partitioner *p, const PrimNode *node, Demand d) {
    Group *group = group_of(p, d.group);
    use_rows_at(p, group, loop_of(p, d.group));
    group->kind = GROUP_CONTRACTION;
    for (int i = 0; i < 2; i++) {
        Index at = index_factor(p->x, node, i, d.at);
        group_cut(p->x, group, index_loop(p->x, SYMBOL_INNER, node->length));
        group_cut(p->x, group, at);
        add_demand(p, node->operands[i], (Demand){d.group, at, .is_factor = true});
    }
}

// A scan is always stored, by a group of its own.
static void compute_scan(Partitioner *p, const PrimNode *node, Demand d) {
    View rows = {{2, {node->count / node->length, node->length}, {1, 0}}, .offset = 0};
    make_ordered(p, d.group, &rows);
    add_demand(p, node->operands[0], d);
}

// A group's size is bounded (MAX_GROUP_SIZE), and usually each primitive adds 1 to it. Some devices
// also limit a kernel's arguments. There a primitive with n operands adds n - 1, which is how many
// more buffers or scalars it can bring in, so that the same bound limits those too.
void compute_in_group(Partitioner *p, Prim prim, Demand d) {
    const PrimNode *node = prim_node(p->g, prim);
    bool counts_operands = node_traits(p->g, node)->most_arguments;
    int branches = counts_operands ? (int)min_int(node->operand_count, MAX_PICKED) - 1 : 0;
    group_of(p, d.group)->size += (int)max_int(branches, 1);
    switch (node->kind) {
    case PRIM_VIEW: compute_view(p, node, d); break;
    case PRIM_APPLY:
    case PRIM_CHECK:
        for (int i = 0; i < node->operand_count; i++)
            add_demand(p, node->operands[i], d);
        break;
    case PRIM_CAT: compute_cat(p, node, d); break;
    case PRIM_REDUCE: compute_reduction(p, node, d); break;
    case PRIM_CONTRACT: compute_contraction(p, node, d); break;
    case PRIM_SCAN: compute_scan(p, node, d); break;
    case PRIM_IOTA: group_cut(p->x, group_of(p, d.group), d.at); break;
    case PRIM_CONSTANT:
    case PRIM_SIZE:
    case PRIM_SCALAR:
    case PRIM_SEED:
    case PRIM_INPUT:
    case PRIM_UPDATE: break;
    }
}
