// The same arithmetic in float64 is nearly right, and a result that has wrapped is at least 2^64
// away from that. For sizes and constants all of this folds, and leaves no guard.
#include "trace/overflow.h"

static Prim as_float(PrimGraph *g, Value number) {
    return prim_apply(g, OP_CAST, TENON_FLOAT64, &number.tensor->storage->version);
}

static Prim apply(PrimGraph *g, Op op, Prim a, Prim b) {
    return prim_apply(g, op, op_is_comparison(op) ? TENON_BOOL : TENON_FLOAT64,
                      (Prim[MAX_ARITY]){a, b});
}

// NONE for any other node. A power refuses to wrap by itself.
static Prim estimate(PrimGraph *g, const Node *node, Values arguments) {
    static const struct {
        const char *name;
        Op op;
    } ARITHMETIC[] = {{"aten::add", OP_ADD}, {"aten::sub", OP_SUB}, {"aten::mul", OP_MUL},
                      {"aten::neg", OP_NEG}, {"aten::abs", OP_ABS}, {"aten::__lshift__", OP_SHL}};
    for (int i = 0; i < COUNT_OF(ARITHMETIC); i++) {
        Op op = ARITHMETIC[i].op;
        if (!node_is(node, ARITHMETIC[i].name) || arguments.count != op_arity(op))
            continue;
        Prim a = as_float(g, arguments.items[0]);
        Prim b = as_float(g, arguments.items[arguments.count - 1]);
        return op == OP_SHL ? apply(g, OP_MUL, a, apply(g, OP_EXP2, b, b)) : apply(g, op, a, b);
    }
    return NONE;
}

void refuse_overflow(Builder *b, const Node *node, Values arguments, Values results) {
    PrimGraph *g = &b->prims;
    bool is_on_ints = results.count == 1 && results.items[0].kind == TENON_KIND_INT;
    EACH (const Value, argument, arguments)
        is_on_ints &= kind_is_number(argument->kind);
    Prim nearly = is_on_ints ? estimate(g, node, arguments) : NONE;
    if (nearly == NONE)
        return;
    Prim error = apply(g, OP_SUB, nearly, as_float(g, results.items[0]));
    Prim limit = prim_constant(g, TENON_FLOAT64, scalar_from_double(TENON_FLOAT64, 0x1p63));
    if (decide(b, apply(g, OP_LT, limit, apply(g, OP_ABS, error, error))).truth)
        invalid("the result does not fit the 64 bits that Tenon has for an int");
}
