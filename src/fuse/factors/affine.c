// Works back from a primitive to its codes. A view of an affine tensor is the same view of each
// part, so the parts come out with the views inside and the arithmetic outside.
#include "fuse/factors/affine.h"

#include <math.h>

// Quantisers take a dozen steps or so. A limit keeps the search short in any graph.
enum { LONGEST_SPELLING = 24, MOST_STEPS = 400 };

static const Affine NOT_AFFINE = {NONE, NONE, NONE};

// The same view as this one, of something else.
static Prim viewed_like(PrimGraph *g, PrimNode view, Prim source) {
    return source == NONE ? NONE : prim_view(g, source, view.view, prim_shifts(&view));
}

static Prim joined_like(PrimGraph *g, PrimNode cat, const Prim *pieces) {
    cat.dtype = prim_dtype(g, pieces[0]);
    g->origin = cat.origin; // which tells the partitioner that two cats make one border
    return prim_clone(g, &cat, pieces);
}

// ---- Ranges and runs ----

static Range joined_range(Range a, Range b) {
    return (Range){fmin(a.low, b.low), fmax(a.high, b.high), false};
}

// These are the steps by which quantisers unpack two codes from a byte, or make a zero point.
static Range range_within(const Recogniser *r, Prim prim, int *steps) {
    const PrimNode *node = prim_node(r->g, prim);
    if (node->kind == PRIM_INPUT && node->is_frozen && dtype_is_integer(node->dtype))
        return r->input_range(r->context, node->source);
    bool is_followed =
        node->kind == PRIM_VIEW || node->kind == PRIM_CAT || node_applies(node, OP_CAST) ||
        (dtype_is_integer(node->dtype) &&
         (node_applies(node, OP_AND) || node_applies(node, OP_SHR) || node_applies(node, OP_SUB)));
    if (!is_followed || ++*steps > MOST_STEPS)
        return node->range;
    Range a = range_within(r, node->operands[0], steps);
    if (node->kind == PRIM_CAT)
        for (int i = 1; i < node->operand_count; i++)
            a = joined_range(a, range_within(r, node->operands[i], steps));
    if (node->kind == PRIM_APPLY && node->op != OP_CAST) {
        Range b = range_within(r, node->operands[1], steps);
        bool shifts_plainly = b.low == b.high && b.low >= 0 && b.low < 8 * dtype_size(node->dtype);
        if (node->op == OP_SUB)
            a = (Range){a.low - b.high, a.high - b.low, false};
        else if (node->op == OP_AND && b.low >= 0)
            a = (Range){0, b.high, false};
        else if (node->op == OP_SHR && shifts_plainly)
            a = (Range){floor(a.low / exp2(b.low)), floor(a.high / exp2(b.low)), false};
        else
            return node->range;
    }
    // A NaN that becomes an integer is 0 in 8 bits, and the lowest integer in more.
    if (a.maybe_nan && dtype_size(node->dtype) == 1)
        a = joined_range(a, (Range){0, 0, false});
    bool fits = a.low >= dtype_lowest(node->dtype) && a.high <= dtype_highest(node->dtype);
    return fits && dtype_is_integer(node->dtype) ? a : node->range;
}

Range affine_range(const Recogniser *r, Prim prim) {
    return range_within(r, prim, &(int){0});
}

double affine_largest_integer(const Recogniser *r, Affine a) {
    Range codes = prim_node(r->g, a.codes)->range;
    Range zero = a.zero == NONE ? (Range){0} : affine_range(r, a.zero);
    return fmax(codes.high - zero.low, zero.high - codes.low);
}

// Follows the index through views and arithmetic. If its lowest digit is then v / n, the element
// stays the same for n points of the loop.
static int64_t run_at(Recogniser *r, Prim prim, Index at, int *steps) {
    const PrimNode *node = prim_node(r->g, prim);
    int64_t run = 0;
    if (node->count <= 1)
        return 0;
    if (++*steps > MOST_STEPS)
        return 1;
    if (node->kind == PRIM_VIEW)
        return run_at(r, node->operands[0],
                      index_view(&r->indices, node->view, prim_shifts(node), at), steps);
    if (node->kind == PRIM_APPLY) {
        for (int i = 0; i < node->operand_count; i++)
            run = common_divisor(run, run_at(r, node->operands[i], at, steps));
        return run;
    }
    Sum sum = index_sum(&r->indices, at);
    EACH (const Term, term, sum.terms)
        run =
            common_divisor(run, symbol_is_loop(term_symbol(&r->indices, term)) ? term->divisor : 1);
    return run;
}

int64_t affine_run(Recogniser *r, Prim prim) {
    if (prim == NONE || prim_is_uniform(r->g, prim))
        return 0;
    Index all = index_loop(&r->indices, SYMBOL_GROUP, prim_node(r->g, prim)->count);
    return run_at(r, prim, all, &(int){0});
}

// ---- Changing a source ----

static Prim change_within(PrimGraph *g, Prim prim, Change change, int depth) {
    PrimNode node = *prim_node(g, prim);
    if (node.kind == PRIM_INPUT) // only a view may read memory
        return change(g, prim_view(g, prim, &(View){.layout = {1, {node.count}, {1}}}, NULL));
    if (depth < LONGEST_SPELLING && node.kind == PRIM_VIEW &&
        (node.is_frozen || !prim_is_memory(g, node.operands[0])))
        return viewed_like(g, node, change_within(g, node.operands[0], change, depth + 1));
    if (depth >= LONGEST_SPELLING || node.kind != PRIM_CAT)
        return change(g, prim);
    Prim *pieces = NEW(g->arena, Prim, node.operand_count);
    for (int i = 0; i < node.operand_count; i++)
        pieces[i] = change_within(g, node.operands[i], change, depth + LONGEST_SPELLING / 6);
    return joined_like(g, node, pieces);
}

Prim affine_change_source(PrimGraph *g, Prim prim, Change change) {
    int origin = g->origin;
    Prim changed = change_within(g, prim, change, 0);
    g->origin = origin;
    return changed;
}

// ---- Recognising ----

typedef struct Search {
    Recogniser *r;
    PrimGraph *g;
    DType ignored;
    int steps;
} Search;

static bool is_small(Range range) {
    return fmax(-range.low, range.high) <= LARGEST_ZERO;
}

// The integers that a zero point was converted from, or NONE.
static Prim integers_behind(Search *s, Prim prim) {
    PrimNode node = *prim_node(s->g, prim);
    if (dtype_is_integer(node.dtype))
        return is_small(affine_range(s->r, prim)) ? prim : NONE;
    if (prim_is_fixed(s->g, prim)) {
        double value = scalar_to_double(node.dtype, node.value);
        return value == floor(value) && is_small(node.range)
                   ? prim_apply(s->g, OP_CAST, TENON_INT32, &prim)
                   : NONE;
    }
    if (++s->steps > MOST_STEPS)
        return NONE;
    if (node.kind == PRIM_VIEW && !prim_is_memory(s->g, node.operands[0]))
        return viewed_like(s->g, node, integers_behind(s, node.operands[0]));
    return node_applies(&node, OP_CAST) ? integers_behind(s, node.operands[0]) : NONE;
}

static Prim to_float32(PrimGraph *g, Prim prim) {
    return prim_apply(g, OP_CAST, TENON_FLOAT32, &prim);
}

static Affine search(Search *s, Prim prim);

static Affine less_zero(Search *s, const PrimNode *node) {
    Affine a = search(s, node->operands[0]);
    if (a.codes == NONE || a.zero != NONE || a.scale != NONE)
        return NOT_AFFINE;
    Prim zero = integers_behind(s, node->operands[1]);
    if (zero == NONE)
        return NOT_AFFINE;
    Range range = affine_range(s->r, zero);
    return (Affine){a.codes, range.low || range.high ? zero : NONE, NONE};
}

// Whether each value serves several elements. They need not be neighbours: a transpose may follow.
static bool is_shared(Search *s, Prim prim) {
    const PrimNode *node = prim_node(s->g, prim);
    while (node->kind == PRIM_VIEW || node_applies(node, OP_CAST)) {
        const PrimNode *source = prim_node(s->g, node->operands[0]);
        if (source->count < node->count)
            return true;
        node = source;
    }
    return affine_run(s->r, prim) != 1;
}

static Affine times_scale(Search *s, const PrimNode *node) {
    for (int i = 0; i < 2; i++) {
        Prim scale = node->operands[1 - i];
        Affine a = is_shared(s, scale) ? search(s, node->operands[i]) : NOT_AFFINE;
        if (a.codes == NONE || a.scale != NONE)
            continue;
        a.scale =
            node->dtype == TENON_FLOAT32 ? scale : affine_change_source(s->g, scale, to_float32);
        return a;
    }
    return NOT_AFFINE;
}

static bool is_zero_constant(const PrimGraph *g, Prim prim) {
    return prim_is_fixed(g, prim) && !prim_node(g, prim)->value.bits;
}

// The one value that a part has throughout, as a primitive of `count` elements.
static Prim spread(PrimGraph *g, Prim part, int64_t count) {
    return part == NONE ? NONE : prim_view(g, part, &(View){.layout = {1, {count}, {0}}}, NULL);
}

// The pieces must have one zero point and one scale, which a call may compute. A border of zeros
// then has that zero point for its codes.
static Affine joined(Search *s, PrimNode cat) {
    Prim *codes = NEW(s->g->arena, Prim, cat.operand_count);
    Affine first = NOT_AFFINE;
    for (int i = 0; i < cat.operand_count; i++) {
        if (is_zero_constant(s->g, cat.operands[i]))
            continue;
        Affine a = search(s, cat.operands[i]);
        first = first.codes == NONE ? a : first;
        if (a.codes == NONE || a.zero != first.zero || a.scale != first.scale ||
            prim_dtype(s->g, a.codes) != prim_dtype(s->g, first.codes))
            return NOT_AFFINE;
        codes[i] = a.codes;
    }
    if (first.codes == NONE || affine_run(s->r, first.zero) || affine_run(s->r, first.scale))
        return NOT_AFFINE;
    DType dtype = prim_dtype(s->g, first.codes);
    Prim zero = first.zero == NONE ? prim_constant(s->g, dtype, (Scalar){0}) : first.zero;
    Range range = affine_range(s->r, zero);
    if (range.low < dtype_lowest(dtype) || range.high > dtype_highest(dtype))
        return NOT_AFFINE;
    int64_t across = cat.count / cat.ends[cat.operand_count - 1];
    for (int i = 0; i < cat.operand_count; i++) {
        if (!is_zero_constant(s->g, cat.operands[i]))
            continue;
        Prim border = spread(s->g, zero, across * cat_size(&cat, i));
        codes[i] = prim_apply(s->g, OP_CAST, dtype, &border);
    }
    return (Affine){joined_like(s->g, cat, codes), spread(s->g, first.zero, cat.count),
                    spread(s->g, first.scale, cat.count)};
}

// Whether the node's dtype could change the value that the parts stand for.
static bool is_rounded(const Search *s, const PrimNode *node, Affine a) {
    enum { EXACT_IN_BFLOAT16 = 256 };
    return dtype_is_narrow_float(node->dtype) && node->dtype != s->ignored &&
           (a.scale != NONE || affine_largest_integer(s->r, a) > EXACT_IN_BFLOAT16);
}

static Affine through_arithmetic(Search *s, const PrimNode *node) {
    bool is_float = dtype_is_float(node->dtype);
    if (node_applies(node, OP_CAST) &&
        (is_float || dtype_is_integer(prim_dtype(s->g, node->operands[0]))))
        return search(s, node->operands[0]);
    if (node_applies(node, OP_SUB))
        return less_zero(s, node);
    return node_applies(node, OP_MUL) && is_float ? times_scale(s, node) : NOT_AFFINE;
}

// The graph grows meanwhile, so the node is a copy.
static Affine search(Search *s, Prim prim) {
    PrimNode node = *prim_node(s->g, prim);
    if (dtype_is_byte(node.dtype) && node.count != UNIFORM)
        return (Affine){prim, NONE, NONE};
    if (++s->steps > MOST_STEPS || node.dtype == TENON_BOOL || node.count == UNIFORM)
        return NOT_AFFINE;
    if (node.kind == PRIM_VIEW) {
        Affine a = search(s, node.operands[0]);
        a.codes = viewed_like(s->g, node, a.codes);
        a.zero = viewed_like(s->g, node, a.zero);
        a.scale = viewed_like(s->g, node, a.scale);
        return a;
    }
    if (node.kind == PRIM_CAT)
        return joined(s, node);
    if (node_applies(&node, OP_COPY)) { // it asks for the elements in this order in memory
        Affine a = search(s, node.operands[0]);
        a.codes = a.codes == NONE ? NONE : prim_copy(s->g, a.codes, node.count);
        return a;
    }
    Affine a = through_arithmetic(s, &node);
    return a.codes != NONE && is_rounded(s, &node, a) ? NOT_AFFINE : a;
}

Affine affine_of(Recogniser *r, Prim prim, DType ignored) {
    int origin = r->g->origin;
    Affine affine = search(&(Search){r, r->g, ignored, 0}, prim);
    r->g->origin = origin;
    return affine;
}
