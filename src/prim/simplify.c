// Every rule here holds for NaN, infinities and signed zeros, so `x * 0`, `x - x` and `x + 0.0` are
// left alone. Ranges let a comparison be decided early: after a clamp to finite bounds,
// nan_to_num's tests for infinity fold away, and so does the check of an index that is known to be
// in bounds.
#include "prim/simplify.h"

#include <math.h>

// Past this, a double no longer holds every integer.
#define EXACT_INTEGERS 0x1p53

static Range any_value(DType dtype) {
    if (dtype_is_float(dtype) || dtype == TENON_INT64)
        return (Range){-INFINITY, INFINITY, dtype_is_float(dtype)};
    return (Range){dtype_lowest(dtype), dtype_highest(dtype), false};
}

static Range range_of(const PrimGraph *g, Prim prim) {
    return prim_node(g, prim)->range;
}

static Range either(Range a, Range b) {
    return (Range){fmin(a.low, b.low), fmax(a.high, b.high), a.maybe_nan || b.maybe_nan};
}

// Integer arithmetic that might wrap could give anything.
static Range integer_range(DType dtype, double low, double high) {
    bool fits = low >= fmax(dtype_lowest(dtype), 1 - EXACT_INTEGERS) &&
                high <= fmin(dtype_highest(dtype), EXACT_INTEGERS - 1);
    return fits ? (Range){low, high, false} : any_value(dtype);
}

static Range constant_range(DType dtype, Scalar scalar) {
    double value = scalar_to_double(dtype, scalar);
    if (!dtype_is_float(dtype))
        return integer_range(dtype, value, value);
    return isnan(value) ? any_value(dtype) : (Range){value, value, false};
}

// Rounding to a float keeps the order of values, so the bounds round as the elements do.
static Range cast_range(DType to, DType from, Range a) {
    if (!dtype_is_float(to))
        return dtype_is_float(from) ? any_value(to) : integer_range(to, a.low, a.high);
    return (Range){scalar_to_double(to, scalar_from_double(to, a.low)),
                   scalar_to_double(to, scalar_from_double(to, a.high)), a.maybe_nan};
}

// Rounding to a whole number, adding a finite constant and multiplying by a positive one keep the
// order of floats, and make no NaN. So the bounds go through them as the elements do.
static Range ordered_range(const PrimGraph *g, const PrimNode *node, Range a) {
    Scalar operands[MAX_ARITY] = {0};
    if (node->operand_count > 1) {
        const PrimNode *other = prim_node(g, node->operands[1]);
        double lowest = node->op == OP_MUL ? 0 : -INFINITY;
        if (other->kind != PRIM_CONSTANT || other->range.low <= lowest ||
            other->range.high == INFINITY)
            return any_value(node->dtype);
        operands[1] = other->value;
    }
    double bounds[] = {a.low, a.high};
    for (int i = 0; i < 2; i++) {
        operands[0] = scalar_from_double(node->dtype, bounds[i]);
        bounds[i] = scalar_to_double(node->dtype,
                                     op_evaluate(node->op, node->dtype, node->dtype, operands));
    }
    return (Range){bounds[0], bounds[1], a.maybe_nan};
}

static Range apply_range(const PrimGraph *g, const PrimNode *node) {
    Range a = range_of(g, node->operands[0]);
    Range b = range_of(g, node->operands[node->operand_count > 1]);
    bool is_float = dtype_is_float(node->dtype);
    bool nan = a.maybe_nan || b.maybe_nan;
    // UPPER and LOWER pass over a NaN in their second operand, and then give the first.
    switch (node->op) {
    case OP_COPY: return a;
    case OP_CAST: return cast_range(node->dtype, prim_dtype(g, node->operands[0]), a);
    case OP_WHERE: return either(b, range_of(g, node->operands[2]));
    case OP_MAX: return (Range){fmax(a.low, b.low), fmax(a.high, b.high), nan};
    case OP_MIN: return (Range){fmin(a.low, b.low), fmin(a.high, b.high), nan};
    case OP_UPPER:
        return (Range){b.maybe_nan ? a.low : fmax(a.low, b.low), fmax(a.high, b.high), a.maybe_nan};
    case OP_LOWER:
        return (Range){fmin(a.low, b.low), b.maybe_nan ? a.high : fmin(a.high, b.high),
                       a.maybe_nan};
    case OP_ABS: return is_float ? (Range){0, fmax(-a.low, a.high), nan} : any_value(node->dtype);
    case OP_NEG: return is_float ? (Range){-a.high, -a.low, nan} : any_value(node->dtype);
    case OP_ADD:
        return is_float ? ordered_range(g, node, a)
                        : integer_range(node->dtype, a.low + b.low, a.high + b.high);
    case OP_MUL:
    case OP_ROUND: return is_float ? ordered_range(g, node, a) : any_value(node->dtype);
    case OP_TANH:
    case OP_ERF: return (Range){-1, 1, nan};
    case OP_SIGMOID: return (Range){0, 1, nan};
    case OP_EXP: return (Range){0, INFINITY, nan};
    default: return any_value(node->dtype);
    }
}

Range prim_range(const PrimGraph *g, const PrimNode *node) {
    switch (node->kind) {
    case PRIM_CONSTANT:
    case PRIM_SIZE: return constant_range(node->dtype, node->value);
    case PRIM_IOTA: return (Range){0, (double)(node->count - 1), false};
    case PRIM_APPLY: return apply_range(g, node);
    case PRIM_VIEW: return range_of(g, node->operands[0]);
    case PRIM_SCALAR:
    case PRIM_SEED:
    case PRIM_INPUT:
    case PRIM_CAT:
    case PRIM_REDUCE:
    case PRIM_SCAN:
    case PRIM_CONTRACT:
    case PRIM_UPDATE:
    case PRIM_CHECK: break;
    }
    return any_value(node->dtype);
}

static Prim truth(PrimGraph *g, bool value) {
    return prim_constant(g, TENON_BOOL, (Scalar){.bits = value});
}

// An int64 has infinite bounds where they are unknown, but never reaches them.
static Prim decide_comparison(PrimGraph *g, Op op, Prim left, Prim right) {
    Range a = range_of(g, left);
    Range b = range_of(g, right);
    bool ordered = !a.maybe_nan && !b.maybe_nan;
    if (left == right && (ordered || op == OP_LT))
        return truth(g, op == OP_EQ || op == OP_LE);
    if ((op == OP_EQ || op == OP_NE) && (a.high < b.low || b.high < a.low))
        return truth(g, op == OP_NE);
    if ((op == OP_LT && a.low >= b.high) || (op == OP_LE && a.low > b.high))
        return truth(g, false);
    if (ordered && ((op == OP_LT && a.high < b.low) || (op == OP_LE && a.high <= b.low)))
        return truth(g, true);
    return NONE;
}

// Compares bits, so 0.0 is not -0.0.
static bool is_constant(const PrimGraph *g, Prim prim, double number) {
    const PrimNode *node = prim_node(g, prim);
    return node->kind == PRIM_CONSTANT &&
           node->value.bits == scalar_from_double(node->dtype, number).bits;
}

// The other operand, if either is this number; or else NONE.
static Prim without_identity(const PrimGraph *g, Prim a, Prim b, double identity) {
    if (is_constant(g, b, identity))
        return a;
    return is_constant(g, a, identity) ? b : NONE;
}

// Adding 0.0 changes only the sign of a zero, which an integer does not keep. Quantising adds such
// a zero point and then clamps, so this looks under a clamp's two `bounds`.
static Prim without_added_zero(PrimGraph *g, Prim a, int bounds) {
    const PrimNode node = *prim_node(g, a);
    if (node.kind != PRIM_APPLY || node.boundary)
        return a;
    if (node.op == OP_ADD && is_constant(g, node.operands[1], 0.0))
        return node.operands[0];
    if (!bounds || (node.op != OP_UPPER && node.op != OP_LOWER))
        return a;
    Prim inner = without_added_zero(g, node.operands[0], bounds - 1);
    return inner == node.operands[0]
               ? a
               : prim_apply(g, node.op, node.dtype, (Prim[]){inner, node.operands[1]});
}

static Prim simplify_cast(PrimGraph *g, DType dtype, Prim a) {
    if (prim_dtype(g, a) == dtype)
        return a;
    Prim plain = dtype_is_float(dtype) ? a : without_added_zero(g, a, 2);
    if (plain != a)
        return prim_apply(g, OP_CAST, dtype, &plain);
    const PrimNode *node = prim_node(g, a);
    bool undoes_widening = node_applies(node, OP_CAST) &&
                           prim_dtype(g, node->operands[0]) == dtype &&
                           dtype_is_float(dtype) == dtype_is_float(node->dtype) &&
                           dtype_size(dtype) < dtype_size(node->dtype);
    return undoes_widening && !node->boundary ? node->operands[0] : NONE;
}

// With no NaN to pass on from one side, a maximum is a single instruction.
static Prim simplify_extreme(PrimGraph *g, Op op, DType dtype, Prim a, Prim b) {
    Op cheap = op == OP_MAX ? OP_UPPER : OP_LOWER;
    if (!range_of(g, b).maybe_nan)
        return prim_apply(g, cheap, dtype, (Prim[]){a, b});
    return range_of(g, a).maybe_nan ? NONE : prim_apply(g, cheap, dtype, (Prim[]){b, a});
}

static Prim simplify_logic(const PrimGraph *g, Op op, Prim a, Prim b) {
    bool absorbing = op == OP_OR;
    if (is_constant(g, a, absorbing) || is_constant(g, b, !absorbing))
        return a;
    return is_constant(g, b, absorbing) || is_constant(g, a, !absorbing) ? b : NONE;
}

Prim prim_simplify(PrimGraph *g, Op op, DType dtype, const Prim *operands) {
    Prim a = operands[0];
    Prim b = operands[op_arity(op) > 1];
    switch (op) {
    case OP_COPY: return a;
    case OP_CAST: return simplify_cast(g, dtype, a);
    case OP_ADD: return without_identity(g, a, b, -0.0);
    case OP_SUB: return is_constant(g, b, 0.0) ? a : NONE;
    case OP_MUL: return without_identity(g, a, b, 1);
    case OP_DIV: return is_constant(g, b, 1) ? a : NONE;
    case OP_MAX:
    case OP_MIN: return simplify_extreme(g, op, dtype, a, b);
    case OP_UPPER: return range_of(g, b).high <= range_of(g, a).low ? a : NONE;
    case OP_LOWER: return range_of(g, b).low >= range_of(g, a).high ? a : NONE;
    case OP_AND:
    case OP_OR: return dtype == TENON_BOOL ? simplify_logic(g, op, a, b) : NONE;
    case OP_EQ:
    case OP_NE:
    case OP_LT:
    case OP_LE: return decide_comparison(g, op, a, b);
    case OP_WHERE:
        if (prim_is_fixed(g, a))
            return prim_node(g, a)->value.truth ? b : operands[2];
        return b == operands[2] ? b : NONE;
    default: return NONE;
    }
}
