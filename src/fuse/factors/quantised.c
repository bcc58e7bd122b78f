// Copies the graph, and recognises each contraction's factors in the copy. What it made for
// factors that turn out not to be quantised is dead, and costs nothing further.
#include "fuse/factors/quantised.h"

// A contraction that is being rewritten.
typedef struct Product {
    Recogniser *r;
    PrimGraph *g;
    PrimNode node; // with its operands in the new graph
    DType kept_as; // see find_precisions
    Affine left;
    Affine right;
} Product;

enum { LEFT, RIGHT };

static Prim apply(PrimGraph *g, Op op, Prim a, Prim b) {
    return prim_apply(g, op, prim_dtype(g, a), (Prim[MAX_ARITY]){a, b});
}

static Prim cast(PrimGraph *g, DType dtype, Prim a) {
    return prim_apply(g, OP_CAST, dtype, &a);
}

static Prim integer(PrimGraph *g, DType dtype, int64_t value) {
    return prim_constant(g, dtype, scalar_from_int(dtype, value));
}

static bool is_frozen(const PrimGraph *g, Prim prim) {
    return prim == NONE || prim_node(g, prim)->is_frozen;
}

// ---- Signs ----
//
// The dot instructions of x86 multiply unsigned bytes by signed ones. Flipping a byte's top bit
// moves it between the two kinds, and moves its value by 128, for which its zero point can make up.

static Prim flipped(PrimGraph *g, Prim codes) {
    DType dtype = prim_dtype(g, codes);
    Prim bits = apply(g, OP_XOR, codes, integer(g, dtype, 128));
    return prim_apply(g, OP_BITCAST, dtype == TENON_INT8 ? TENON_UINT8 : TENON_INT8, &bits);
}

// The same as `flipped`, but it undoes an earlier flip rather than add a second.
static Prim made_unsigned(PrimGraph *g, Prim codes) {
    const PrimNode *node = prim_node(g, codes);
    if (node_applies(node, OP_BITCAST)) {
        const PrimNode *bits = prim_node(g, node->operands[0]);
        if (node_applies(bits, OP_XOR) && bits->dtype == TENON_UINT8 &&
            bits->operands[1] == integer(g, TENON_UINT8, 128))
            return prim_node(g, prim_node(g, codes)->operands[0])->operands[0];
    }
    return flipped(g, codes);
}

// Signed codes that a call computes are defined by their unsigned form. If a product wants that
// form, it is then the only one that is stored. If none does, the two flips cancel in the code.
static Prim through_unsigned(PrimGraph *g, Prim prim) {
    const PrimNode *node = prim_node(g, prim);
    bool is_quantising = node_applies(node, OP_CAST) && node->dtype == TENON_INT8 &&
                         !node->is_frozen && node->count != UNIFORM &&
                         dtype_is_float(prim_dtype(g, node->operands[0]));
    return is_quantising ? flipped(g, flipped(g, prim)) : prim;
}

// The same tensor, with unsigned codes if they were signed, and signed ones if they were not.
static Affine with_other_sign(PrimGraph *g, Affine a) {
    bool is_signed = prim_dtype(g, a.codes) == TENON_INT8;
    Prim shift = integer(g, TENON_INT32, is_signed ? 128 : -128);
    a.codes = affine_change_source(g, a.codes, is_signed ? made_unsigned : flipped);
    a.zero = a.zero == NONE ? shift : apply(g, OP_ADD, cast(g, TENON_INT32, a.zero), shift);
    return a;
}

// One zero point for all the weights is taken from them once, if the rest fits a signed byte.
static Affine without_plain_zero(Recogniser *r, Affine a) {
    PrimGraph *g = r->g;
    if (a.zero == NONE || !is_frozen(g, a.codes) || !is_frozen(g, a.zero))
        return a;
    Range zero = affine_range(r, a.zero);
    Range codes = affine_range(r, a.codes);
    if (zero.low != zero.high || codes.low - zero.low < INT8_MIN ||
        codes.high - zero.low > INT8_MAX)
        return a;
    Prim rest =
        apply(g, OP_SUB, cast(g, TENON_INT16, a.codes), integer(g, TENON_INT16, (int64_t)zero.low));
    return (Affine){cast(g, TENON_INT8, rest), NONE, a.scale};
}

// ---- Decoding ----

static Prim decoding_step(PrimGraph *g, PrimNode step, Prim a, Prim b) {
    if (prim_is_uniform(g, a))
        return prim_apply(g, step.op, step.dtype, (Prim[MAX_ARITY]){a, b});
    step.count = prim_node(g, a)->count;
    step.operand_count = op_arity(step.op);
    step.is_decoding = true;
    return prim_clone(g, &step, (Prim[]){a, b});
}

static Prim widened(Recogniser *r, Prim integers, DType dtype) {
    PrimNode step = {PRIM_APPLY, OP_CAST, .dtype = dtype};
    if (is_frozen(r->g, integers)) {
        Range range = affine_range(r, integers);
        step.code_range = arena_copy(r->g->arena, &range, sizeof range);
    }
    return decoding_step(r->g, step, integers, NONE);
}

static Prim decoded(Recogniser *r, Affine a) {
    Prim value = widened(r, a.codes, TENON_FLOAT32);
    PrimNode step = {PRIM_APPLY, OP_SUB, .dtype = TENON_FLOAT32};
    if (a.zero != NONE)
        value = decoding_step(r->g, step, value, widened(r, a.zero, TENON_FLOAT32));
    step.op = OP_MUL;
    return a.scale == NONE ? value : decoding_step(r->g, step, value, a.scale);
}

// Whether the codes are there before the call. Others are better converted once, as they are made.
static bool are_weights(const PrimGraph *g, Affine a) {
    Prim source = a.codes;
    while (source != NONE && prim_node(g, source)->kind == PRIM_VIEW)
        source = prim_node(g, source)->operands[0];
    return source != NONE && (is_frozen(g, source) || prim_is_memory(g, source));
}

static Prim contracted(const Product *p, Prim left, Prim right) {
    // A sum of integers is exact in any order, so it needs no runs.
    bool is_exact = prim_dtype(p->g, left) == TENON_INT32;
    return prim_contract(p->g, left, right, *p->node.contraction, p->node.length,
                         (Accumulation){prim_dtype(p->g, left),
                                        .longest_run = is_exact ? INT16_MAX : p->node.longest_run});
}

// ---- Multiplying codes ----

static int64_t sums_of(const Product *p, int side) {
    Contraction c = *p->node.contraction;
    return c.batches * c.groups * (side == LEFT ? c.rows : c.columns);
}

// A part of a factor that is the same along each sum, with one element for each.
static Prim for_each_sum(const Product *p, int side, Prim part) {
    View view = {.layout = {1, {sums_of(p, side)}, {p->node.length}}};
    return prim_view(p->g, part, &view, NULL);
}

// From one element for each row, or each column, to one for each result.
static Prim for_each_result(const Product *p, int side, Prim prim) {
    PrimNode sums = {.length = 1, .contraction = p->node.contraction};
    View view = contraction_view(&sums, side);
    return prim_view(p->g, prim, &view, NULL);
}

static Prim summed(const Product *p, int side, Prim terms) {
    return prim_reduce(p->g, OP_ADD, terms, sums_of(p, side), p->node.length);
}

// A zero point times the other factor's sums. It is worked out for each column if it can be, since
// frozen weights then have it folded.
static Prim excess(const Product *p, int side, Prim zero, Prim other_terms) {
    Prim sums = summed(p, 1 - side, other_terms);
    zero = cast(p->g, prim_dtype(p->g, sums), for_each_sum(p, side, zero));
    if (prim_is_uniform(p->g, zero))
        return for_each_result(p, 1 - side, apply(p->g, OP_MUL, sums, zero));
    return apply(p->g, OP_MUL, for_each_result(p, 1 - side, sums), for_each_result(p, side, zero));
}

// Applied to each term, an infinite scale would make the sum NaN. So the scale that is applied to
// the sum is s - (s - s), which is s unless that is infinite.
static Prim scale_of_sums(const Product *p, int side, Prim scale) {
    scale = for_each_sum(p, side, scale);
    return apply(p->g, OP_SUB, scale, apply(p->g, OP_SUB, scale, scale));
}

// The scales are multiplied first, since a sum times one of them alone could overflow.
static Prim scaled(const Product *p, Prim sums, Prim left_scale, Prim right_scale) {
    PrimGraph *g = p->g;
    Prim left = left_scale == NONE ? NONE : scale_of_sums(p, LEFT, left_scale);
    Prim right = right_scale == NONE ? NONE : scale_of_sums(p, RIGHT, right_scale);
    if (left != NONE && right != NONE && prim_is_fixed(g, left)) {
        right = apply(g, OP_MUL, right, left); // which frozen weights have folded
        left = NONE;
    }
    Prim scale = left == NONE ? NONE : for_each_result(p, LEFT, left);
    if (right != NONE) {
        right = for_each_result(p, RIGHT, right);
        scale = scale == NONE ? right : apply(g, OP_MUL, scale, right);
    }
    return cast(g, p->node.dtype,
                scale == NONE ? sums : apply(g, OP_MUL, cast(g, TENON_FLOAT32, sums), scale));
}

// The corrections are made first, so that the contraction is the latest total and they are its
// epilogue. Integers wrap, so only the final sum has to fit.
static Prim in_integers(const Product *p) {
    PrimGraph *g = p->g;
    Affine left = p->left;
    Affine right = p->right;
    Prim excesses[] = {NONE, NONE};
    if (left.zero != NONE) {
        Prim terms = cast(g, TENON_INT32, right.codes);
        if (right.zero != NONE)
            terms = apply(g, OP_SUB, terms, cast(g, TENON_INT32, right.zero));
        excesses[LEFT] = excess(p, LEFT, left.zero, terms);
    }
    if (right.zero != NONE)
        excesses[RIGHT] = excess(p, RIGHT, right.zero, cast(g, TENON_INT32, left.codes));
    Prim left_factor = widened(p->r, left.codes, TENON_INT32);
    Prim sums = contracted(p, left_factor, widened(p->r, right.codes, TENON_INT32));
    for (int side = LEFT; side <= RIGHT; side++)
        sums = excesses[side] == NONE ? sums : apply(g, OP_SUB, sums, excesses[side]);
    return scaled(p, sums, left.scale, right.scale);
}

// For weights with a scale for each group of terms. The product decodes them, so only the left
// factor's zero point and scale come out of the sum. A target may still sum each group in integers
// (target/cpu/product/dots.h).
static Prim in_groups(const Product *p) {
    Prim extra =
        p->left.zero == NONE ? NONE : excess(p, LEFT, p->left.zero, decoded(p->r, p->right));
    Prim left_factor = widened(p->r, p->left.codes, TENON_FLOAT32);
    Prim sums = contracted(p, left_factor, decoded(p->r, p->right));
    return scaled(p, extra == NONE ? sums : apply(p->g, OP_SUB, sums, extra), p->left.scale, NONE);
}

// ---- Choosing ----

static bool is_same_along_sums(const Product *p, Affine a) {
    return affine_run(p->r, a.zero) % p->node.length == 0 &&
           affine_run(p->r, a.scale) % p->node.length == 0;
}

// A product of floats must not wrap where eager's does not.
static bool fits_int32(const Product *p) {
    double largest_term =
        affine_largest_integer(p->r, p->left) * affine_largest_integer(p->r, p->right);
    return p->node.dtype == TENON_INT32 || (double)p->node.length * largest_term <= INT32_MAX;
}

// A small product of float32s is summed in float64, and then rounded. Any other sum in float64 must
// keep its precision, even if its factors were float32s.
static Affine affine_factor(Product *p, int side) {
    Prim factor = p->node.operands[side];
    const PrimNode *node = prim_node(p->g, factor);
    if (node->dtype == TENON_FLOAT64 && p->kept_as != TENON_FLOAT64 && node_applies(node, OP_CAST))
        factor = node->operands[0];
    DType dtype = prim_dtype(p->g, factor);
    if (dtype != TENON_FLOAT32 && dtype != TENON_INT32)
        return (Affine){NONE, NONE, NONE};
    Affine a = affine_of(p->r, factor, p->kept_as);
    return a.codes == NONE ? a : without_plain_zero(p->r, a);
}

// NONE if it stays as it is.
static Prim rewritten(Product *p) {
    PrimGraph *g = p->g;
    p->left = affine_factor(p, LEFT);
    p->right = affine_factor(p, RIGHT);
    if (p->left.codes != NONE && p->right.codes != NONE && is_same_along_sums(p, p->left)) {
        bool is_whole = is_same_along_sums(p, p->right) && fits_int32(p);
        // Small codes, such as those of four bits, suit either sign as they are.
        if (is_whole && is_frozen(g, p->right.codes) &&
            affine_range(p->r, p->right.codes).high > INT8_MAX)
            p->right = with_other_sign(g, p->right);
        // A zero point costs a sum over the weights, which is free only if they are frozen.
        if (is_frozen(g, p->right.codes) && prim_dtype(g, p->right.codes) == TENON_INT8 &&
            prim_dtype(g, p->left.codes) == TENON_INT8)
            p->left = with_other_sign(g, p->left);
        if (is_whole)
            return in_integers(p);
        if (p->node.dtype == TENON_FLOAT32)
            return in_groups(p);
    }
    if (p->node.dtype != TENON_FLOAT32)
        return NONE;
    if (are_weights(g, p->right))
        return contracted(p, p->node.operands[LEFT], decoded(p->r, p->right));
    bool has_left_weights = p->left.codes != NONE && is_frozen(g, p->left.codes);
    return has_left_weights ? contracted(p, decoded(p->r, p->left), p->node.operands[RIGHT]) : NONE;
}

// ---- The pass ----

static bool is_wanted(const PrimGraph *g, const PrimNode *node) {
    return node->kind == PRIM_CONTRACT && !node->limit && node_traits(g, node)->multiplies_codes;
}

static bool may_have_any(const PrimGraph *g, const bool *is_live) {
    for (Prim prim = 0; prim < g->nodes.count; prim++) {
        const PrimNode *node = prim_node(g, prim);
        if (is_live[prim] && is_wanted(g, node) &&
            (prim_is_from_codes(g, node->operands[0]) || prim_is_from_codes(g, node->operands[1])))
            return true;
    }
    return false;
}

// By primitive: the precision in which a float is kept. That is less than its own if every use
// rounds it, at once or after more steps of the same operator, such as adding a bias.
static const DType *find_precisions(const PrimGraph *g, IntArray roots, const bool *is_live) {
    DType *kept_as = NEW(g->arena, DType, g->nodes.count);
    for (Prim prim = 0; prim < g->nodes.count; prim++)
        kept_as[prim] = TENON_BOOL; // until a use asks for more
    EACH (const Prim, root, roots)
        kept_as[*root] = prim_dtype(g, *root);
    for (Prim prim = g->nodes.count - 1; prim >= 0; prim--) {
        const PrimNode *node = prim_node(g, prim);
        if (!is_live[prim])
            continue;
        if (!dtype_is_float(node->dtype) || dtype_is_narrow_float(node->dtype))
            kept_as[prim] = node->dtype;
        for (int i = 0; i < node->operand_count; i++) {
            Prim operand = node->operands[i];
            const PrimNode *source = prim_node(g, operand);
            bool passes_on = dtype_is_float(node->dtype) &&
                             (node_applies(node, OP_CAST) || node->origin == source->origin);
            DType wanted = passes_on ? kept_as[prim] : source->dtype;
            kept_as[operand] = promote_types(kept_as[operand], wanted);
        }
    }
    return kept_as;
}

const Prim *rewrite_quantised(PrimGraph *g, IntArray roots, InputRange input_range,
                              const void *context) {
    Arena *arena = g->arena;
    const PrimGraph old = *g;
    const bool *is_live = prim_live(&old, roots);
    if (!may_have_any(&old, is_live))
        return NULL;
    const DType *kept_as = find_precisions(&old, roots, is_live);
    *g = prim_graph_like(&old);
    Recogniser r = {g, {.arena = arena, .g = g}, input_range, context};
    Prim *moved = NEW(arena, Prim, old.nodes.count);
    for (Prim prim = 0; prim < old.nodes.count; prim++) {
        const PrimNode *node = prim_node(&old, prim);
        if (!is_live[prim] && node->count != UNIFORM)
            continue;
        moved[prim] = through_unsigned(g, prim_move(g, node, moved));
        if (!is_wanted(&old, node))
            continue;
        Product product = {&r, g, *prim_node(g, moved[prim]), .kept_as = kept_as[prim]};
        Prim better = rewritten(&product);
        moved[prim] = better == NONE ? moved[prim] : better;
    }
    return moved;
}
