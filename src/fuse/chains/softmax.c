// Everything is recognised in the exact kernel, because widening may turn a constant into an
// argument.
#include "fuse/chains/softmax.h"

#include <math.h>

static bool applies(const Kernel *k, Ref ref, Op op) {
    return kernel_instr(k, ref)->kind == INSTR_APPLY && kernel_instr(k, ref)->op == op;
}

static Ref operand_of(const Kernel *k, Ref ref, int number) {
    return kernel_instr(k, ref)->operands[number];
}

static bool is_number(const Kernel *k, Ref ref, double number) {
    const Instr *instr = kernel_instr(k, ref);
    return instr->kind == INSTR_CONSTANT &&
           scalar_to_double(instr->dtype, instr->constant) == number;
}

static bool converts_float(const Kernel *k, Ref ref) {
    return applies(k, ref, OP_CAST) && dtype_is_float(kernel_dtype(k, ref)) &&
           dtype_is_float(kernel_dtype(k, operand_of(k, ref, 0)));
}

static Ref unconverted(const Kernel *k, Ref ref) {
    return converts_float(k, ref) ? unconverted(k, operand_of(k, ref, 0)) : ref;
}

// ---- Copying part of a kernel ----

typedef struct Copier {
    const Softmax *s;
    const Kernel *from;
    Kernel *k;
    // These two are by instruction of `from`.
    Ref *moved; // NONE until it is copied, or something is put in its place
    bool *needs_products;
    // A mask is added to the scores, so a product that is not finite would show through it.
    bool adds_mask;
} Copier;

static Copier copier_for(Arena *arena, const Softmax *s, const Kernel *from) {
    int count = from->instrs.count;
    Copier c = {s, from, kernel_create_like(arena, from), NEW(arena, Ref, count),
                .needs_products = NEW(arena, bool, count)};
    for (Ref ref = 0; ref < count; ref++) {
        c.moved[ref] = NONE;
        c.needs_products[ref] = ref == s->products;
        EACH_OPERAND (operand, kernel_instr(from, ref))
            c.needs_products[ref] |= c.needs_products[*operand];
    }
    return c;
}

static Ref copy(Copier *c, Ref ref) {
    if (c->moved[ref] != NONE)
        return c->moved[ref];
    EACH_OPERAND (operand, kernel_instr(c->from, ref))
        copy(c, *operand);
    return c->moved[ref] = kernel_add(c->k, kernel_moved_instr(c->from, ref, c->moved));
}

static Ref like(Copier *c, Ref ref, double number) {
    return kernel_float(c->k, kernel_dtype(c->k, ref), number);
}

// ---- Masks ----

static Ref truth(Copier *c, bool value) {
    return kernel_int(c->k, TENON_BOOL, value);
}

static Ref choose(Copier *c, Ref condition, Ref a, Ref b) {
    if (a == truth(c, true) && b == truth(c, false))
        return condition;
    if (a == truth(c, false) && b == truth(c, true))
        return kernel_unary(c->k, OP_NOT, condition);
    return kernel_where(c->k, condition, a, b);
}

static Ref both(Copier *c, Ref a, Ref b) {
    return choose(c, a, b, truth(c, false));
}

static Ref is_positive_and_finite(Copier *c, Ref ref) {
    Ref is_positive = kernel_binary(c->k, OP_LT, like(c, ref, 0), ref);
    return both(c, is_positive, kernel_binary(c->k, OP_LT, ref, like(c, ref, INFINITY)));
}

// Builds a bool that is false where `ref` is sure to be -inf, whatever the products are. For the
// scores, that is the mask.
static Ref may_be_seen(Copier *c, Ref ref) {
    const Kernel *k = c->s->k;
    const Ref *operands = kernel_instr(k, ref)->operands;
    if (kernel_instr(k, ref)->kind == INSTR_CONSTANT)
        return truth(c, !is_number(k, ref, -INFINITY));
    if (applies(k, ref, OP_WHERE) && !c->needs_products[operands[0]]) {
        Ref condition = copy(c, operands[0]);
        Ref first = may_be_seen(c, operands[1]);
        return choose(c, condition, first, may_be_seen(c, operands[2]));
    }
    if (converts_float(k, ref))
        return may_be_seen(c, operands[0]);
    if (!c->needs_products[ref]) {
        Ref value = copy(c, ref);
        if (dtype_is_narrow_float(kernel_dtype(k, ref)))
            value = kernel_cast(c->k, TENON_FLOAT32, value);
        return kernel_binary(c->k, OP_NE, value, like(c, value, -INFINITY));
    }
    int varying = operands[1] != NONE && c->needs_products[operands[1]];
    if (operands[1] == NONE || c->needs_products[operands[1 - varying]])
        return truth(c, true);
    if (applies(k, ref, OP_ADD)) {
        Ref mask = may_be_seen(c, operands[1 - varying]);
        c->adds_mask |= mask != truth(c, true);
        return both(c, mask, may_be_seen(c, operands[varying]));
    }
    if (!applies(k, ref, OP_MUL) && !(applies(k, ref, OP_DIV) && !varying))
        return truth(c, true);
    Ref keeps_mask = is_positive_and_finite(c, copy(c, operands[1 - varying]));
    return choose(c, keeps_mask, may_be_seen(c, operands[varying]), truth(c, true));
}

// ---- Recognising ----

static bool reduces(const Kernel *k, Ref ref, Op op) {
    return kernel_instr(k, ref)->kind == INSTR_REDUCE && kernel_instr(k, ref)->op == op;
}

// The x of `x == from ? to : x`, or else `ref` itself.
static Ref unguarded(const Kernel *k, Ref ref, double from, double to) {
    const Ref *operands = kernel_instr(k, ref)->operands;
    bool is_guard = applies(k, ref, OP_WHERE) && applies(k, operands[0], OP_EQ) &&
                    operand_of(k, operands[0], 0) == operands[2] &&
                    is_number(k, operand_of(k, operands[0], 1), from) &&
                    is_number(k, operands[1], to);
    return is_guard ? operands[2] : ref;
}

// The y of x / y or x * (1 / y), or NONE.
static Ref divisor_of(const Kernel *k, Ref ref) {
    Ref second = operand_of(k, ref, 1);
    if (applies(k, ref, OP_DIV))
        return second;
    bool is_reciprocal = applies(k, ref, OP_MUL) && applies(k, second, OP_DIV) &&
                         is_number(k, operand_of(k, second, 0), 1);
    return is_reciprocal ? operand_of(k, second, 1) : NONE;
}

// Finds the load of the products and the store of the weights. There must be one of each.
static bool find_ends(Softmax *s, int products) {
    int loads = 0;
    int reductions = 0;
    int stores = 0;
    for (Ref ref = 0; ref < s->k->instrs.count; ref++) {
        const Instr *instr = kernel_instr(s->k, ref);
        reductions += instr->kind == INSTR_REDUCE;
        if (instr->kind == INSTR_LOAD && kernel_access(s->k, ref)->buffer == products) {
            s->products = ref;
            loads++;
        } else if (instr->kind == INSTR_STORE && instr->over) {
            s->store = ref;
            stores++;
        }
    }
    return loads == 1 && reductions == 2 && stores == 1;
}

// Works back from that store, and matches each step of the formula in softmax.h.
static bool find_middle(Softmax *s) {
    const Kernel *k = s->k;
    s->weights = unconverted(k, operand_of(k, s->store, VALUE));
    Ref divisor = divisor_of(k, s->weights);
    Ref power = operand_of(k, s->weights, 0);
    if (divisor == NONE || !applies(k, power, OP_EXP) ||
        !applies(k, operand_of(k, power, 0), OP_SUB))
        return false;
    Ref shift = operand_of(k, operand_of(k, power, 0), 1);
    s->scores = operand_of(k, operand_of(k, power, 0), 0);
    s->peak = unguarded(k, shift, -INFINITY, 0);
    s->total = unguarded(k, divisor, 0, 1);
    s->is_safe = s->peak != shift;
    return s->is_safe == (s->total != divisor) && reduces(k, s->total, OP_ADD) &&
           (reduces(k, s->peak, OP_UPPER) || reduces(k, s->peak, OP_MAX)) &&
           operand_of(k, s->peak, 0) == s->scores && operand_of(k, s->total, 0) == power;
}

static const Softmax *with_mask_noted(Arena *arena, Softmax s) {
    Copier c = copier_for(arena, &s, s.k);
    s.is_masked = may_be_seen(&c, s.scores) != truth(&c, true);
    return arena_copy(arena, &s, sizeof s);
}

const Softmax *find_softmax(Arena *arena, const Kernel *k, int products) {
    Softmax s = {.k = k};
    return find_ends(&s, products) && find_middle(&s) ? with_mask_noted(arena, s) : NULL;
}

const Softmax *find_remade_softmax(Arena *arena, const Kernel *k) {
    Softmax s = {k, kernel_contraction(k), .store = k->instrs.count - 1};
    s.weights = unconverted(k, operand_of(k, s.store, VALUE));
    if (!applies(k, s.weights, OP_EXP) || !applies(k, operand_of(k, s.weights, 0), OP_SUB))
        return NULL;
    s.scores = operand_of(k, operand_of(k, s.weights, 0), 0);
    return with_mask_noted(arena, s);
}

// ---- Kernels ----

static Ref guard(Copier *c, Ref x, double from, double to) {
    Ref is_from = kernel_binary(c->k, OP_EQ, x, like(c, x, from));
    return kernel_where(c->k, is_from, like(c, x, to), x);
}

static Ref masked_scores(Copier *c) {
    Ref is_seen = may_be_seen(c, c->s->scores);
    Ref scores = copy(c, c->s->scores);
    return c->adds_mask ? kernel_where(c->k, is_seen, scores, like(c, scores, -INFINITY)) : scores;
}

// The scores take the place of the products if they can, so that the mask is read just once.
static bool keeps_scores(const Softmax *s) {
    return s->is_masked && kernel_dtype(s->k, s->scores) == kernel_dtype(s->k, s->products);
}

static void store_for_row(Copier *c, const Access *access, Ref value) {
    kernel_store(c->k, access, NONE, kernel_cast(c->k, c->k->buffers.items[access->buffer], value));
}

Kernel *softmax_peaks(Arena *arena, const Softmax *s, const Kernel *k, const Access *peaks) {
    Copier c = copier_for(arena, s, k);
    Ref scores = masked_scores(&c);
    if (keeps_scores(s))
        kernel_store(c.k, kernel_access(k, s->products), NONE, scores);
    store_for_row(&c, peaks, kernel_reduce(c.k, OP_UPPER, scores, kernel_inner_axes(k)));
    return kernel_rebuild(arena, c.k, NULL, NULL);
}

// Powers go up to 1, so a chunk's weighted sum could overflow where the mean does not. They are
// therefore divided by this. float16 has no range to spare for that, and needs none.
static double shrinking(const Softmax *s) {
    for (Ref ref = operand_of(s->k, s->store, VALUE); ref != s->weights;
         ref = operand_of(s->k, ref, 0))
        if (kernel_dtype(s->k, ref) == TENON_FLOAT16)
            return 1;
    return MOST_CHUNK_KEYS;
}

Kernel *softmax_powers(Arena *arena, const Softmax *s, const Kernel *k, const Access *peaks,
                       const Access *totals, const Access *scales) {
    Copier c = copier_for(arena, s, k);
    Ref scores = keeps_scores(s) ? copy(&c, s->products) : masked_scores(&c);
    Ref peak = kernel_cast(c.k, kernel_dtype(c.k, scores), kernel_load(c.k, peaks, NONE, NONE));
    Ref shifted = kernel_binary(c.k, OP_SUB, scores, guard(&c, peak, -INFINITY, 0));
    // The clamp changes nothing, but lets a target use a shorter exp.
    Ref power = kernel_unary(c.k, OP_EXP, kernel_binary(c.k, OP_LOWER, shifted, like(&c, peak, 0)));
    Ref total = kernel_reduce(c.k, OP_ADD, power, kernel_inner_axes(k));
    c.moved[s->weights] = kernel_binary(c.k, OP_MUL, power, like(&c, power, 1 / shrinking(s)));
    copy(&c, s->store);
    store_for_row(&c, totals, total);
    store_for_row(
        &c, scales,
        kernel_binary(c.k, OP_DIV, like(&c, total, shrinking(s)), guard(&c, total, 0, 1)));
    return kernel_rebuild(arena, c.k, NULL, NULL);
}

Kernel *softmax_of_rows(Arena *arena, const Softmax *s, const Kernel *k, const Access *peaks,
                        const Access *totals) {
    Copier c = copier_for(arena, s, k);
    DType dtype = kernel_dtype(k, s->total);
    c.moved[s->peak] = kernel_cast(c.k, dtype, kernel_load(c.k, peaks, NONE, NONE));
    c.moved[s->total] = kernel_cast(c.k, dtype, kernel_load(c.k, totals, NONE, NONE));
    for (Ref ref = 0; ref < k->instrs.count; ref++)
        if (kernel_instr(k, ref)->kind == INSTR_STORE && ref != s->store)
            copy(&c, ref);
    Kernel *rows = kernel_rebuild(arena, c.k, NULL, NULL);
    return rows->instrs.count ? rows : NULL;
}

Kernel *softmax_seen_keys(Arena *arena, const Softmax *s, const Kernel *k, int row_axis,
                          const Access *seen) {
    Copier c = copier_for(arena, s, k);
    c.k->outer = kernel_axes(k) & ~(row_axis == NONE ? 0 : AXIS_BIT(row_axis));
    // A maximum of bytes has a third of the latency of one of bools, which live in mask registers.
    Ref is_seen = kernel_cast(c.k, TENON_UINT8, may_be_seen(&c, s->scores));
    if (kernel_instr(c.k, is_seen)->axes & kernel_inner_axes(c.k))
        is_seen = kernel_reduce(c.k, OP_MAX, is_seen, kernel_inner_axes(c.k));
    kernel_store(c.k, seen, NONE, is_seen);
    return kernel_rebuild(arena, c.k, NULL, NULL);
}
