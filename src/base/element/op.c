// What each elementwise operation means. Constant folding, run-time scalars and the interpreter all
// come here, and generated code must agree.
#include "base/element/op.h"

#include "base/element/functions.h"
#include "base/element/random.h"

#include <assert.h>
#include <math.h>

#define OP_ROW(name, text, arity, cost) {text, arity, cost},
static const struct {
    const char *name;
    int arity;
    int cost;
} OPS[OP_LIMIT] = {FOR_BASIC_OPS(OP_ROW) FOR_FUNCTION_OPS(OP_ROW)};

const char *op_name(Op op) {
    return OPS[op].name;
}

int op_arity(Op op) {
    return OPS[op].arity;
}

int op_cost(Op op) {
    return OPS[op].cost;
}

bool op_is_function(Op op) {
    return op >= OP_EXP;
}

bool op_is_comparison(Op op) {
    return op == OP_EQ || op == OP_NE || op == OP_LT || op == OP_LE;
}

static bool is_defined_on(Op op, DType dtype) {
    bool rounds = op == OP_FLOOR || op == OP_CEIL || op == OP_TRUNC || op == OP_ROUND;
    if (op == OP_COPY || op == OP_WHERE)
        return true;
    if (dtype_is_narrow_float(dtype))
        return false;
    if (op == OP_NOT || op == OP_AND || op == OP_OR || op == OP_XOR)
        return !dtype_is_float(dtype);
    if (op == OP_RANDOM)
        return dtype == TENON_INT32;
    if (op == OP_REM || op == OP_SHL || op == OP_SHR)
        return dtype_is_integer(dtype);
    if (op == OP_NEG || op == OP_ABS || op == OP_SUB || op == OP_DIV)
        return dtype != TENON_BOOL;
    if (rounds || op == OP_SQRT || op == OP_COPYSIGN || op == OP_FMA || op_is_function(op))
        return dtype_is_float(dtype) || (op == OP_POW && dtype == TENON_INT64);
    return true;
}

bool op_accepts(Op op, DType dtype, const DType *operands) {
    DType from = operands[op_arity(op) - 1];
    if (op == OP_CAST || op == OP_BITCAST)
        return op == OP_CAST || dtype_size(from) == dtype_size(dtype);
    for (int i = 0; i < op_arity(op); i++)
        if (operands[i] != (op == OP_WHERE && i == 0 ? TENON_BOOL : from))
            return false;
    return is_defined_on(op, from) && dtype == (op_is_comparison(op) ? TENON_BOOL : from);
}

Scalar op_identity(Op op, DType dtype) {
    if (op == OP_ADD || op == OP_MUL)
        return scalar_from_int(dtype, op == OP_MUL);
    if (dtype_is_float(dtype))
        return scalar_from_double(dtype, op == OP_MIN ? INFINITY : -INFINITY);
    if (dtype == TENON_INT64)
        return (Scalar){.i64 = op == OP_MIN ? INT64_MAX : INT64_MIN};
    return scalar_from_double(dtype, op == OP_MIN ? dtype_highest(dtype) : dtype_lowest(dtype));
}

// float32 operands come here too, so their result is rounded twice: to double, then to float32. For
// these operations double has enough bits for that to equal one rounding. It has not for FMA.
static double evaluate_float(Op op, double a, double b) {
    switch (op) {
    case OP_NEG: return -a;
    case OP_ABS: return fabs(a);
    case OP_SQRT: return sqrt(a);
    case OP_FLOOR: return floor(a);
    case OP_CEIL: return ceil(a);
    case OP_TRUNC: return trunc(a);
    case OP_ROUND: return nearbyint(a);
    case OP_ADD: return a + b;
    case OP_SUB: return a - b;
    case OP_MUL: return a * b;
    case OP_DIV: return a / b;
    case OP_MAX: return b > a || isnan(b) ? b : a;
    case OP_MIN: return b < a || isnan(b) ? b : a;
    case OP_UPPER: return b > a ? b : a;
    case OP_LOWER: return b < a ? b : a;
    case OP_COPYSIGN: return copysign(a, b);
    case OP_EQ: return a == b;
    case OP_NE: return a != b;
    case OP_LT: return a < b;
    case OP_LE: return a <= b;
    default: assert(!"not an operation on floats"); return 0;
    }
}

static int64_t evaluate_integer(Op op, DType dtype, int64_t a, int64_t b) {
    uint64_t x = (uint64_t)a;
    uint64_t y = (uint64_t)b;
    int shift = (int)(y & (uint64_t)(8 * dtype_size(dtype) - 1));
    switch (op) {
    case OP_NEG: return (int64_t)-x;
    case OP_ABS: return a < 0 ? (int64_t)-x : a;
    case OP_NOT: return dtype == TENON_BOOL ? !a : ~a;
    case OP_ADD: return (int64_t)(x + y);
    case OP_SUB: return (int64_t)(x - y);
    case OP_MUL: return (int64_t)(x * y);
    case OP_DIV:
        if (b == -1) // dividing the lowest integer by it would trap
            return (int64_t)-x;
        return b == 0 ? 0 : a / b;
    case OP_REM: return b == 0 || b == -1 ? 0 : a % b;
    case OP_MAX:
    case OP_UPPER: return b > a ? b : a;
    case OP_MIN:
    case OP_LOWER: return b < a ? b : a;
    case OP_AND: return a & b;
    case OP_OR: return a | b;
    case OP_XOR: return a ^ b;
    case OP_SHL: return (int64_t)(x << shift);
    case OP_SHR: return a >> shift;
    case OP_EQ: return a == b;
    case OP_NE: return a != b;
    case OP_LT: return a < b;
    case OP_LE: return a <= b;
    default: assert(!"not an operation on integers"); return 0;
    }
}

Scalar op_evaluate(Op op, DType dtype, DType from, const Scalar *operands) {
    Scalar a = operands[0];
    Scalar b = operands[op_arity(op) > 1];
    Scalar result = {0};
    if (op == OP_COPY || op == OP_BITCAST)
        result = a;
    else if (op == OP_CAST)
        result = scalar_cast(dtype, from, a);
    else if (op == OP_WHERE)
        result = a.truth ? b : operands[2];
    else if (op == OP_FMA && dtype == TENON_FLOAT32)
        result.f32 = fmaf(a.f32, b.f32, operands[2].f32);
    else if (op == OP_FMA)
        result.f64 = fma(a.f64, b.f64, operands[2].f64);
    else if (op == OP_RANDOM)
        result.bits = threefry((uint32_t)a.bits, operands[2].bits << 32 | (uint32_t)b.bits) >> 32;
    else if (op_is_function(op))
        function_table()[function_index(op, dtype)](&result, &a, &b, 1);
    else if (dtype_is_float(from))
        result = scalar_from_double(
            dtype, evaluate_float(op, scalar_to_double(from, a), scalar_to_double(from, b)));
    else
        result = scalar_from_int(
            dtype, evaluate_integer(op, from, scalar_to_int(from, a), scalar_to_int(from, b)));
    return result;
}
