// The constructors of primitives. Common subexpressions are removed here, as nodes are made; dead
// ones are simply never reached by the partitioner.
#include "prim/prim.h"

#include "prim/simplify.h"

#include <assert.h>
#include <string.h>

static bool never_changes(const PrimGraph *g, const PrimNode *node) {
    if (node->kind == PRIM_INPUT)
        return node->is_frozen;
    bool frozen = node->kind != PRIM_SCALAR && node->kind != PRIM_SEED &&
                  node->kind != PRIM_UPDATE && node->kind != PRIM_CHECK;
    for (int i = 0; i < node->operand_count; i++)
        frozen &= prim_node(g, node->operands[i])->is_frozen;
    return frozen;
}

static Device device_for(const PrimGraph *g, const PrimNode *node) {
    if (node->count == UNIFORM)
        return TENON_CPU;
    return node->kind == PRIM_INPUT ? node->device : g->device;
}

static Prim append(PrimGraph *g, PrimNode node) {
    node.operands = arena_copy(g->arena, node.operands, (size_t)node.operand_count * sizeof(Prim));
    if (node.view)
        node.view = arena_copy(g->arena, node.view, sizeof *node.view);
    if (node.contraction)
        node.contraction = arena_copy(g->arena, node.contraction, sizeof *node.contraction);
    node.origin = g->origin;
    node.device = device_for(g, &node);
    node.range = prim_range(g, &node);
    node.is_frozen = never_changes(g, &node);
    PUSH(g->arena, g->nodes, node);
    return g->nodes.count - 1;
}

static void describe_view(const View *view, Text *bytes) {
    size_t rank = (size_t)view->layout.rank;
    int64_t head[] = {view->offset, view->layout.rank};
    text_append(bytes, head, sizeof head);
    text_append(bytes, view->layout.sizes, rank * sizeof(int64_t));
    text_append(bytes, view->layout.strides, rank * sizeof(int64_t));
    text_append(bytes, view->shifts, (size_t)view->shift_count * sizeof(Shift));
}

void prim_describe(const PrimNode *node, Text *bytes) {
    int64_t head[] = {node->kind | node->op << 8 | node->dtype << 16 | node->is_reordering << 24 |
                          (int64_t)node->operand_count << 32,
                      node->count, node->value.i64, node->length};
    text_append(bytes, head, sizeof head);
    if (node->ends)
        text_append(bytes, node->ends, (size_t)node->operand_count * sizeof *node->ends);
    if (node->view)
        describe_view(node->view, bytes);
    if (node->contraction) {
        text_append(bytes, node->contraction, sizeof *node->contraction);
        text_append(bytes, (int[]){node->longest_run, node->allows_tf32}, sizeof(int[2]));
    }
}

static Prim intern(PrimGraph *g, PrimNode node) {
    g->key.arena = g->arena;
    g->key.length = 0;
    prim_describe(&node, &g->key);
    text_append(&g->key, (int[]){node.source, device_for(g, &node)}, sizeof(int[2]));
    text_append(&g->key, node.operands, (size_t)node.operand_count * sizeof(Prim));
    int *known = table_place(g->arena, &g->known, g->key.bytes, g->key.length);
    if (*known == NONE)
        *known = append(g, node);
    return *known;
}

Prim prim_clone(PrimGraph *g, const PrimNode *node, const Prim *operands) {
    PrimNode clone = *node;
    clone.operands = operands;
    return append(g, clone);
}

PrimGraph prim_graph_like(const PrimGraph *g) {
    return (PrimGraph){g->arena, .policy = g->policy, .traits_of = g->traits_of,
                       .shortcuts = g->shortcuts, .rolls_chains = g->rolls_chains};
}

Prim prim_move(PrimGraph *g, const PrimNode *node, const Prim *moved) {
    Prim *operands = NEW(g->arena, Prim, node->operand_count);
    for (int i = 0; i < node->operand_count; i++)
        operands[i] = moved[node->operands[i]];
    g->origin = node->origin;
    g->device = node->device;
    return prim_clone(g, node, operands);
}

void prim_mark_table(PrimGraph *g, Prim prim) {
    g->nodes.items[prim].is_table = true;
}

// It does not apply to a GPU, whose threads need not load whole vectors.
void prim_want_own_order(PrimGraph *g, Prim prim) {
    PrimNode *node = &g->nodes.items[prim];
    node->wants_own_order = !node_traits(g, node)->has_many_threads;
}

// A primitive with a limit gets stored. Storing a reordering would do the very copy that it exists
// to avoid, so the limit goes on its source, which has the same elements.
void prim_limit(PrimGraph *g, Prim prim, double limit) {
    while (prim_node(g, prim)->is_reordering)
        prim = prim_node(g, prim)->operands[0];
    assert(!prim_is_uniform(g, prim) && !prim_is_memory(g, prim));
    PrimNode *node = &g->nodes.items[prim];
    node->limit = node->limit && node->limit < limit ? node->limit : limit;
}

Prim prim_constant(PrimGraph *g, DType dtype, Scalar value) {
    return intern(g, (PrimNode){PRIM_CONSTANT, .dtype = dtype, .value = value});
}

Prim prim_fixed(PrimGraph *g, DType dtype, Scalar value) {
    return intern(g, (PrimNode){PRIM_SIZE, .dtype = dtype, .value = value});
}

Prim prim_size(PrimGraph *g, int64_t size) {
    return prim_fixed(g, TENON_INT64, (Scalar){.i64 = size});
}

Prim prim_scalar(PrimGraph *g, DType dtype, int source, Scalar value) {
    return prim_element(g, dtype, source, 0, value);
}

Prim prim_element(PrimGraph *g, DType dtype, int source, int64_t offset, Scalar value) {
    return intern(g, (PrimNode){PRIM_SCALAR, .dtype = dtype, .value = value, .source = source,
                                .length = offset});
}

Prim prim_input(PrimGraph *g, Device device, DType dtype, int source, int64_t count,
                bool is_frozen) {
    return append(g, (PrimNode){PRIM_INPUT, .dtype = dtype, .count = count, .source = source,
                                .device = device, .is_frozen = is_frozen});
}

Prim prim_iota(PrimGraph *g, int64_t count) {
    if (count == 1)
        return prim_constant(g, TENON_INT64, (Scalar){0});
    return intern(g, (PrimNode){PRIM_IOTA, .dtype = TENON_INT64, .count = count});
}

// The view that undoes a permutation.
static View inverse_of(const Layout *permutation) {
    int order[MAX_RANK];
    layout_memory_order(permutation, order);
    Layout permuted = layout_row_major(permutation->rank, permutation->sizes);
    return (View){.layout = layout_permute(&permuted, order)};
}

static bool can_look_through(const PrimNode *node) {
    return node->is_reordering && !node->boundary;
}

// Rewrites op(reorder(a), b) as reorder(op(a, undo(b))), which moves the reordering past the work.
static Prim apply_before(PrimGraph *g, const View *reordering, Op op, DType dtype,
                         const Prim *operands) {
    View inverse = inverse_of(&reordering->layout);
    Prim earlier[MAX_ARITY] = {0};
    for (int i = 0; i < op_arity(op); i++) {
        const PrimNode *operand = prim_node(g, operands[i]);
        bool cancels = can_look_through(operand) && prim_same_view(operand, reordering, NULL);
        earlier[i] = cancels ? operand->operands[0] : prim_view(g, operands[i], &inverse, NULL);
    }
    return prim_reorder(g, prim_apply(g, op, dtype, earlier), &reordering->layout);
}

Prim prim_apply(PrimGraph *g, Op op, DType dtype, const Prim *operands) {
    for (int i = 0; i < op_arity(op); i++)
        if (can_look_through(prim_node(g, operands[i])))
            return apply_before(g, prim_node(g, operands[i])->view, op, dtype, operands);
    PrimNode node = {PRIM_APPLY, op, dtype, .operand_count = op_arity(op), .operands = operands};
    Scalar values[MAX_ARITY];
    bool fixed = true;
    PrimKind folded = PRIM_CONSTANT;
    for (int i = 0; i < node.operand_count; i++) {
        const PrimNode *operand = prim_node(g, operands[i]);
        node.count = max_int(node.count, operand->count);
        values[i] = operand->value;
        fixed &= prim_is_fixed(g, operands[i]);
        folded = operand->kind == PRIM_SIZE ? PRIM_SIZE : folded;
    }
    Prim simpler = fixed ? NONE : prim_simplify(g, op, dtype, operands);
    if (simpler != NONE)
        return simpler;
    if (node.count == UNIFORM)
        node.value = op_evaluate(op, dtype, prim_dtype(g, operands[op_arity(op) - 1]), values);
    return intern(g, fixed ? (PrimNode){folded, .dtype = dtype, .value = node.value} : node);
}

const Prim *prim_shifts(const PrimNode *node) {
    return node->operands + node->operand_count - node->view->shift_count;
}

bool prim_widens(const PrimGraph *g, Prim prim) {
    const PrimNode *node = prim_node(g, prim);
    while (node->kind == PRIM_VIEW)
        node = prim_node(g, node->operands[0]);
    return node_applies(node, OP_CAST) && dtype_is_narrow_float(prim_dtype(g, node->operands[0]));
}

static bool leads_to_bytes(const PrimGraph *g, Prim prim, int *steps) {
    enum { MOST_STEPS = 64 };
    const PrimNode *node = prim_node(g, prim);
    if (node->count == UNIFORM || ++*steps > MOST_STEPS)
        return false;
    if (dtype_is_byte(node->dtype))
        return true;
    bool is_arithmetic = node->kind == PRIM_APPLY && (node->op == OP_COPY || node->op == OP_CAST ||
                                                      node->op == OP_SUB || node->op == OP_MUL);
    if (is_arithmetic || node->kind == PRIM_VIEW || node->kind == PRIM_CAT)
        for (int i = 0; i < node->operand_count; i++)
            if (leads_to_bytes(g, node->operands[i], steps))
                return true;
    return false;
}

bool prim_is_from_codes(const PrimGraph *g, Prim prim) {
    return leads_to_bytes(g, prim, &(int){0});
}

Prim prim_guard(const PrimNode *node) {
    return prim_shifts(node) > node->operands + 2 ? node->operands[2] : NONE;
}

bool prim_same_view(const PrimNode *a, const View *view, const Prim *shifts) {
    if (a->view->offset != view->offset || a->view->shift_count != view->shift_count ||
        !layout_equal(&a->view->layout, &view->layout))
        return false;
    int compared = shifts ? view->shift_count : 0;
    for (int i = 0; i < compared; i++)
        if (prim_shifts(a)[i] != shifts[i] || a->view->shifts[i].stride != view->shifts[i].stride)
            return false;
    return true;
}

static bool picks_everything(const View *view, int64_t count) {
    return !view->offset && !view->shift_count && layout_count(&view->layout) == count &&
           layout_is_contiguous(&view->layout);
}

static Prim add_with_view(PrimGraph *g, PrimNode node, const Prim *shifts) {
    Prim operands[3 + MAX_SHIFTS];
    memcpy(operands, node.operands, (size_t)node.operand_count * sizeof(Prim));
    for (int i = 0; i < node.view->shift_count; i++)
        operands[node.operand_count++] = shifts[i];
    node.operands = operands;
    return node.kind == PRIM_UPDATE ? append(g, node) : intern(g, node);
}

// Whether it is a cat of two pieces whose elements alternate, as a complex tensor's parts do.
static bool joins_pairs(const PrimNode *node) {
    return node->kind == PRIM_CAT && node->operand_count == 2 && node->length == 1 &&
           node->ends[0] == 1 && node->ends[1] == 2;
}

// If the view takes only even elements, or only odd ones, makes it count in pairs.
static bool count_in_pairs(View *view) {
    View half = *view;
    int64_t steps = 0;
    for (int d = 0; d < view->layout.rank; d++) {
        steps |= view->layout.sizes[d] > 1 ? view->layout.strides[d] : 0;
        half.layout.strides[d] /= 2;
    }
    for (int i = 0; i < view->shift_count; i++) {
        steps |= view->shifts[i].stride;
        half.shifts[i].stride /= 2;
    }
    half.offset /= 2;
    *view = steps % 2 ? *view : half;
    return steps % 2 == 0;
}

Prim prim_view(PrimGraph *g, Prim source, const View *view, const Prim *shifts) {
    const PrimNode *from = prim_node(g, source);
    View merged = *view;
    merged.layout = layout_coalesce(&view->layout);
    if (from->count == UNIFORM)
        return source;
    if (!prim_is_memory(g, source) && picks_everything(&merged, from->count))
        return source;
    if (joins_pairs(from) && !from->boundary && count_in_pairs(&merged))
        return prim_view(g, from->operands[view->offset % 2], &merged, shifts);
    // Reading what was just written need not wait for memory.
    if (from->kind == PRIM_UPDATE && !from->boundary && !from->is_scatter) {
        if (prim_same_view(from, &merged, shifts))
            return from->operands[1];
        if (picks_everything(from->view, from->count))
            return prim_view(g, from->operands[1], &merged, shifts);
    }
    PrimNode node = {PRIM_VIEW,          .dtype = from->dtype, .count = layout_count(&view->layout),
                     .operand_count = 1, .operands = &source,  .view = &merged};
    return add_with_view(g, node, shifts);
}

Prim prim_reorder(PrimGraph *g, Prim source, const Layout *permutation) {
    View view = {.layout = layout_coalesce(permutation)};
    const PrimNode *from = prim_node(g, source);
    if (from->count == UNIFORM || picks_everything(&view, from->count))
        return source;
    return intern(g, (PrimNode){PRIM_VIEW, .dtype = from->dtype, .count = from->count,
                                .operand_count = 1, .operands = &source, .view = &view,
                                .is_reordering = true});
}

// If a cat joins along the innermost dimension, and each piece is a multiple of a vector long, the
// pieces are counted in units of their common divisor, which becomes `length`. All the lanes of a
// vector then lie in one piece, and no load needs a mask.
enum { WHOLE_VECTOR = 8 };

Prim prim_cat(PrimGraph *g, const Prim *pieces, const int64_t *sizes, int piece_count, int64_t rows,
              int64_t length) {
    if (piece_count == 1)
        return pieces[0];
    int64_t unit = 0;
    for (int i = 0; i < piece_count; i++)
        unit = common_divisor(sizes[i], unit);
    if (length > 1 || !unit || unit % WHOLE_VECTOR)
        unit = 1;
    int64_t *ends = NEW(g->arena, int64_t, piece_count);
    for (int i = 0; i < piece_count; i++)
        ends[i] = (i ? ends[i - 1] : 0) + sizes[i] / unit;
    return intern(g, (PrimNode){PRIM_CAT, .dtype = prim_dtype(g, pieces[0]),
                                .count = rows * ends[piece_count - 1] * length * unit,
                                .operand_count = piece_count, .operands = pieces,
                                .length = length * unit, .ends = ends});
}

Prim prim_reduce(PrimGraph *g, Op op, Prim source, int64_t count, int64_t length) {
    DType dtype = prim_dtype(g, source);
    // A sum starts from +0, which turns a lone -0 into +0.
    if (length == 1 && op == OP_ADD)
        return prim_apply(g, op, dtype,
                          (Prim[MAX_ARITY]){source, prim_constant(g, dtype, (Scalar){0})});
    if (length == 1 || (prim_is_uniform(g, source) && op != OP_ADD && op != OP_MUL))
        return source;
    return intern(g, (PrimNode){PRIM_REDUCE, op, dtype, count, .operand_count = 1,
                                .operands = &source, .length = length});
}

Prim prim_scan(PrimGraph *g, Op op, Prim source, int64_t count, int64_t length) {
    if (length == 1)
        return prim_reduce(g, op, source, count, length);
    return intern(g, (PrimNode){PRIM_SCAN, op, prim_dtype(g, source), count, .operand_count = 1,
                                .operands = &source, .length = length});
}

View contraction_view(const PrimNode *node, int operand) {
    Contraction c = *node->contraction;
    int64_t length = node->length;
    Layout layout = {5,
                     {c.batches, c.rows, c.groups, c.columns, length},
                     {c.rows * c.groups * length, c.groups * length, length, 0, 1}};
    if (operand) {
        layout.strides[0] = c.groups * c.columns * length;
        layout.strides[1] = 0;
        layout.strides[2] = c.columns * length;
        layout.strides[3] = length;
    }
    return (View){.layout = layout_coalesce(&layout)};
}

Prim prim_products(PrimGraph *g, Prim left, Prim right, Contraction sizes, int64_t length) {
    PrimNode node = {.length = length, .contraction = &sizes};
    View views[] = {contraction_view(&node, 0), contraction_view(&node, 1)};
    Prim factors[MAX_ARITY] = {prim_view(g, left, &views[0], NULL),
                               prim_view(g, right, &views[1], NULL)};
    return prim_apply(g, OP_MUL, prim_dtype(g, left), factors);
}

Prim prim_contract(PrimGraph *g, Prim left, Prim right, Contraction sizes, int64_t length,
                   Accumulation accumulation) {
    int64_t count = sizes.batches * sizes.rows * sizes.groups * sizes.columns;
    if (prim_dtype(g, left) != accumulation.dtype) {
        left = prim_apply(g, OP_CAST, accumulation.dtype, &left);
        right = prim_apply(g, OP_CAST, accumulation.dtype, &right);
    }
    if (length == 1)
        return prim_reduce(g, OP_ADD, prim_products(g, left, right, sizes, 1), count, 1);
    return intern(g,
                  (PrimNode){PRIM_CONTRACT, OP_FMA, accumulation.dtype, count, .operand_count = 2,
                             .operands = (Prim[]){left, right}, .length = length,
                             .contraction = &sizes, .longest_run = accumulation.longest_run,
                             .allows_tf32 = accumulation.allows_tf32});
}

Prim prim_seed(PrimGraph *g) {
    return append(g, (PrimNode){PRIM_SEED, .dtype = TENON_INT32});
}

Prim prim_copy(PrimGraph *g, Prim source, int64_t count) {
    return append(g, (PrimNode){PRIM_APPLY, OP_COPY, prim_dtype(g, source), count,
                                .operand_count = 1, .operands = &source});
}

Prim prim_update(PrimGraph *g, Update update) {
    View merged = *update.view;
    merged.layout = layout_coalesce(&merged.layout);
    PrimNode node = {PRIM_UPDATE,
                     update.op,
                     prim_dtype(g, update.base),
                     update.count,
                     .operand_count = update.guard == NONE ? 2 : 3,
                     .operands = (Prim[]){update.base, update.value, update.guard},
                     .view = &merged,
                     .is_scatter = update.is_scatter,
                     .keeps_order = update.keeps_order};
    return add_with_view(g, node, update.shifts);
}

Prim prim_check(PrimGraph *g, Prim failed, Status status, const char *message) {
    assert(prim_node(g, failed)->count == 1);
    return append(g, (PrimNode){PRIM_CHECK, .dtype = TENON_BOOL, .count = 1, .operand_count = 1,
                                .operands = &failed, .status = status, .message = message});
}

void prim_mark_operands(const PrimGraph *g, bool *marked) {
    for (Prim prim = g->nodes.count - 1; prim >= 0; prim--)
        if (marked[prim])
            for (int i = 0; i < prim_node(g, prim)->operand_count; i++)
                marked[prim_node(g, prim)->operands[i]] = true;
}

const bool *prim_live(const PrimGraph *g, IntArray roots) {
    bool *is_live = NEW(g->arena, bool, g->nodes.count);
    EACH (const Prim, root, roots)
        is_live[*root] = true;
    prim_mark_operands(g, is_live);
    return is_live;
}
