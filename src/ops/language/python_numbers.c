// Python's arithmetic on numbers, for graphs that were made from Python code. TorchScript's ints
// wrap and its floats become NaN, where Python's ints grow and its floats raise. So each operator
// here computes in int64 or float64, and gives up unless that is Python's result too. A host then
// runs Python's own operator, and also whatever follows on an int that is too large for Tenon.
#include "ops/table/table.h"

#include <math.h>

static void leave_to_python_unless(Builder *b, Tensor *holds, const char *why) {
    if (!decide_truth(b, holds))
        unsupported("%s", why);
}

static Tensor *real(Builder *b, Tensor *x) {
    return cast(b, x, TENON_FLOAT64);
}

static Tensor *is_within(Builder *b, Tensor *x, double bound) {
    return with_constant(b, OP_LT, unary(b, OP_ABS, real(b, x)), bound);
}

// Gives up unless float64 holds each of the call's ints exactly.
static void require_exact_as_floats(Builder *b, const Call *c) {
    EACH (const Value, number, c->args)
        if (number->kind != TENON_KIND_FLOAT)
            leave_to_python_unless(b, is_within(b, number->tensor, 0x1p53),
                                   "an int has more than 53 bits");
}

static bool has_float(const Call *c) {
    EACH (const Value, number, c->args)
        if (number->kind == TENON_KIND_FLOAT)
            return true;
    return false;
}

// In the dtype of the arithmetic, in which a bool is an int.
static Tensor *promoted(Builder *b, const Call *c, const char *name) {
    return cast(b, operand(c, name), has_float(c) ? TENON_FLOAT64 : TENON_INT64);
}

// `estimate` is the same result in float64. An int that has wrapped is a multiple of 2^64 away from
// it, and any other is within rounding.
static Tensor *unless_wrapped(Builder *b, Tensor *result, Tensor *estimate) {
    if (!dtype_is_float(result->dtype))
        leave_to_python_unless(b,
                               is_within(b, binary(b, OP_SUB, real(b, result), estimate), 0x1p62),
                               "the result is an int of more than 64 bits");
    return result;
}

static Tensor *lower_unary(Builder *b, const Call *c) {
    Tensor *x = promoted(b, c, "a");
    return unless_wrapped(b, unary(b, c->row->op, x), unary(b, c->row->op, real(b, x)));
}

static Tensor *exactly(Builder *b, Op op, Tensor *x, Tensor *y) {
    return unless_wrapped(b, binary(b, op, x, y), binary(b, op, real(b, x), real(b, y)));
}

static Tensor *lower_binary(Builder *b, const Call *c) {
    return exactly(b, c->row->op, promoted(b, c, "a"), promoted(b, c, "b"));
}

static Tensor *as_in_torchscript(Builder *b, const Call *c, const char *name) {
    return APPLY(b, c, name, tensor_value(promoted(b, c, "a")), tensor_value(promoted(b, c, "b")));
}

static Tensor *lower_floordiv(Builder *b, const Call *c) {
    return unless_wrapped(b, as_in_torchscript(b, c, "aten::floordiv"),
                          binary(b, OP_DIV, real(b, operand(c, "a")), real(b, operand(c, "b"))));
}

// In Python a remainder of 0.0 has the divisor's sign, like any other.
static Tensor *lower_mod(Builder *b, const Call *c) {
    Tensor *rest = as_in_torchscript(b, c, "aten::remainder");
    return has_float(c) ? binary(b, OP_COPYSIGN, rest, real(b, operand(c, "b"))) : rest;
}

// Python rounds the quotient of two ints once, however large they are.
static Tensor *lower_truediv(Builder *b, const Call *c) {
    Tensor *y = operand(c, "b");
    require_none(b, with_constant(b, OP_EQ, real(b, y), 0), TENON_ERROR_ZERO_DIVISION,
                 "ZeroDivisionError: division by zero");
    if (!has_float(c))
        require_exact_as_floats(b, c);
    return binary(b, OP_DIV, real(b, operand(c, "a")), real(b, y));
}

static Tensor *lower_pow(Builder *b, const Call *c) {
    Tensor *x = real(b, operand(c, "a"));
    Tensor *y = real(b, operand(c, "b"));
    if (!has_float(c) && decide_truth(b, is_at_least(b, y, 0)))
        return exactly(b, OP_POW, promoted(b, c, "a"), promoted(b, c, "b"));
    Tensor *power = binary(b, OP_POW, x, y);
    Tensor *are_finite = binary(b, OP_AND, is_within(b, x, INFINITY), is_within(b, y, INFINITY));
    leave_to_python_unless(
        b, binary(b, OP_OR, is_within(b, power, INFINITY), unary(b, OP_NOT, are_finite)),
        "the power overflows, is complex, or divides by zero");
    return power;
}

static Tensor *lower_sqrt(Builder *b, Tensor *x) {
    x = real(b, x);
    leave_to_python_unless(b, unary(b, OP_NOT, with_constant(b, OP_LT, x, 0)),
                           "a negative number has no square root");
    return unary(b, OP_SQRT, x);
}

static Tensor *lower_shift(Builder *b, const Call *c) {
    Tensor *count = real(b, operand(c, "b"));
    leave_to_python_unless(b, is_at_least(b, count, 0), "the count of a shift is negative");
    if (c->row->op == OP_SHR)
        return as_in_torchscript(b, c, "aten::__rshift__");
    return unless_wrapped(b, as_in_torchscript(b, c, "aten::__lshift__"),
                          binary(b, OP_MUL, real(b, operand(c, "a")), unary(b, OP_EXP2, count)));
}

static Tensor *lower_bitwise(Builder *b, const Call *c) {
    Tensor *x = operand(c, "a");
    Tensor *y = operand(c, "b");
    if (has_float(c))
        unsupported("a float has no bits");
    DType dtype = promote_types(x->dtype, y->dtype);
    return binary(b, c->row->op, cast(b, x, dtype), cast(b, y, dtype));
}

// Python compares an int with a float exactly, however large it is.
static Tensor *lower_compare(Builder *b, const Call *c) {
    if (has_float(c))
        require_exact_as_floats(b, c);
    Tensor *x = promoted(b, c, "a");
    Tensor *y = promoted(b, c, "b");
    return c->row->flags & REVERSED ? binary(b, c->row->op, y, x) : binary(b, c->row->op, x, y);
}

static Tensor *lower_round_to_int(Builder *b, const Call *c) {
    Tensor *x = operand(c, "a");
    if (!has_float(c))
        return promoted(b, c, "a");
    leave_to_python_unless(b, is_within(b, x, 0x1p63), "the float is beyond int64, or NaN");
    return cast(b, unary(b, c->row->op, x), TENON_INT64);
}

#define ONE "(Number a)"
#define TWO "(Number a, Number b)"

// clang-format off
const Operator PYTHON_NUMBER_OPERATORS[] = {
    {"python::neg" ONE, .op = OP_NEG, .lower = lower_unary},
    {"python::abs" ONE, .op = OP_ABS, .lower = lower_unary},
    {"python::add" TWO, .op = OP_ADD, .lower = lower_binary},
    {"python::sub" TWO, .op = OP_SUB, .lower = lower_binary},
    {"python::mul" TWO, .op = OP_MUL, .lower = lower_binary},
    {"python::floordiv" TWO, .lower = lower_floordiv},
    {"python::mod" TWO, .lower = lower_mod},
    {"python::truediv" TWO, .lower = lower_truediv},
    {"python::pow" TWO, .lower = lower_pow},
    {"python::sqrt" ONE, .unary = lower_sqrt},
    {"python::lshift" TWO, .op = OP_SHL, .lower = lower_shift},
    {"python::rshift" TWO, .op = OP_SHR, .lower = lower_shift},
    {"python::and" TWO, .op = OP_AND, .lower = lower_bitwise},
    {"python::or" TWO, .op = OP_OR, .lower = lower_bitwise},
    {"python::xor" TWO, .op = OP_XOR, .lower = lower_bitwise},
    {"python::eq" TWO, .op = OP_EQ, .lower = lower_compare},
    {"python::ne" TWO, .op = OP_NE, .lower = lower_compare},
    {"python::lt" TWO, .op = OP_LT, .lower = lower_compare},
    {"python::le" TWO, .op = OP_LE, .lower = lower_compare},
    {"python::gt" TWO, PLAIN, REVERSED, .op = OP_LT, .lower = lower_compare},
    {"python::ge" TWO, PLAIN, REVERSED, .op = OP_LE, .lower = lower_compare},
    {"python::trunc" ONE, .op = OP_TRUNC, .lower = lower_round_to_int},
    {"python::floor" ONE, .op = OP_FLOOR, .lower = lower_round_to_int},
    {"python::ceil" ONE, .op = OP_CEIL, .lower = lower_round_to_int},
    {"python::float" ONE, .unary = real},
    {0},
};
// clang-format on
