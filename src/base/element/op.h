// The elementwise operations, which primitives, run-time scalars and Kernel IR all share.
//
// Operands have one dtype, which is also the result's, except that comparisons give bool, WHERE's
// first operand is bool, and CAST and BITCAST name their result. 16-bit floats may only be copied,
// cast or selected. Every operation is total, so no lane of any kernel can trap:
//   - integers wrap; x / 0 and x % 0 are 0; DIV and REM round towards zero;
//   - a shift's count is taken modulo the width, and SHR keeps the sign of a signed type;
//   - on bools, ADD and MAX are "or", MUL and MIN are "and";
//   - MAX and MIN give NaN if either operand is NaN. UPPER(a, b) is `b > a ? b : a` and LOWER(a, b)
//     is `b < a ? b : a`: one instruction, which keeps a NaN in a and ignores one in b;
//   - ROUND rounds halves to even; FMA(a, b, c) is a * b + c with one rounding;
//   - RANDOM(counter, key, key), on int32, is the second word of `threefry` in random.h.
#pragma once

#include "base/element/dtype.h"

// X(name, text, arity, cost). A cost is roughly the cycles that one vector of float32 takes.
#define FOR_BASIC_OPS(X)                                                                           \
    X(COPY, "copy", 1, 0)                                                                          \
    X(CAST, "cast", 1, 1)                                                                          \
    X(BITCAST, "bitcast", 1, 0)                                                                    \
    X(NEG, "neg", 1, 1)                                                                            \
    X(ABS, "abs", 1, 1)                                                                            \
    X(NOT, "not", 1, 1)                                                                            \
    X(SQRT, "sqrt", 1, 6)                                                                          \
    X(FLOOR, "floor", 1, 1)                                                                        \
    X(CEIL, "ceil", 1, 1)                                                                          \
    X(TRUNC, "trunc", 1, 1)                                                                        \
    X(ROUND, "round", 1, 1)                                                                        \
    X(ADD, "add", 2, 1)                                                                            \
    X(SUB, "sub", 2, 1)                                                                            \
    X(MUL, "mul", 2, 1)                                                                            \
    X(DIV, "div", 2, 5)                                                                            \
    X(REM, "rem", 2, 20)                                                                           \
    X(MAX, "max", 2, 1)                                                                            \
    X(MIN, "min", 2, 1)                                                                            \
    X(UPPER, "upper", 2, 1)                                                                        \
    X(LOWER, "lower", 2, 1)                                                                        \
    X(AND, "and", 2, 1)                                                                            \
    X(OR, "or", 2, 1)                                                                              \
    X(XOR, "xor", 2, 1)                                                                            \
    X(SHL, "shl", 2, 1)                                                                            \
    X(SHR, "shr", 2, 1)                                                                            \
    X(COPYSIGN, "copysign", 2, 1)                                                                  \
    X(EQ, "eq", 2, 1)                                                                              \
    X(NE, "ne", 2, 1)                                                                              \
    X(LT, "lt", 2, 1)                                                                              \
    X(LE, "le", 2, 1)                                                                              \
    X(WHERE, "where", 3, 1)                                                                        \
    X(FMA, "fma", 3, 1)                                                                            \
    X(RANDOM, "random", 3, 30)

// Functions of float32 and float64 (POW takes integers too). kernel/maths/maths.c expands the hot
// ones into basic operations, and turns the rest into calls to base/element/functions.c.
#define FOR_FUNCTION_OPS(X)                                                                        \
    X(EXP, "exp", 1, 10)                                                                           \
    X(EXPM1, "expm1", 1, 14)                                                                       \
    X(LOG, "log", 1, 14)                                                                           \
    X(LOG1P, "log1p", 1, 16)                                                                       \
    X(TANH, "tanh", 1, 14)                                                                         \
    X(SIGMOID, "sigmoid", 1, 14)                                                                   \
    X(ERF, "erf", 1, 16)                                                                           \
    X(SIN, "sin", 1, 16)                                                                           \
    X(COS, "cos", 1, 16)                                                                           \
    X(POW, "pow", 2, 50)                                                                           \
    X(EXP2, "exp2", 1, 10)                                                                         \
    X(LOG2, "log2", 1, 40)                                                                         \
    X(LOG10, "log10", 1, 40)                                                                       \
    X(LGAMMA, "lgamma", 1, 150)                                                                    \
    X(ERFC, "erfc", 1, 80)                                                                         \
    X(ERFINV, "erfinv", 1, 45)                                                                     \
    X(TAN, "tan", 1, 60)                                                                           \
    X(ASIN, "asin", 1, 50)                                                                         \
    X(ACOS, "acos", 1, 50)                                                                         \
    X(ATAN, "atan", 1, 50)                                                                         \
    X(ATAN2, "atan2", 2, 60)                                                                       \
    X(SINH, "sinh", 1, 50)                                                                         \
    X(COSH, "cosh", 1, 50)                                                                         \
    X(ASINH, "asinh", 1, 70)                                                                       \
    X(ACOSH, "acosh", 1, 70)                                                                       \
    X(ATANH, "atanh", 1, 30)                                                                       \
    X(FMOD, "fmod", 2, 12)

#define OP_ENUMERATOR(name, text, arity, cost) OP_##name,
typedef enum Op { FOR_BASIC_OPS(OP_ENUMERATOR) FOR_FUNCTION_OPS(OP_ENUMERATOR) } Op;
#undef OP_ENUMERATOR

enum { OP_LIMIT = OP_FMOD + 1, MAX_ARITY = 3 };

// For a switch over Op that has no default.
#define OP_CASE(name, text, arity, cost) case OP_##name:
#define CASE_FUNCTION_OPS FOR_FUNCTION_OPS(OP_CASE)

const char *op_name(Op op);
int op_arity(Op op);
int op_cost(Op op);
bool op_is_function(Op op);
bool op_is_comparison(Op op);

// Whether these are valid dtypes for the result and the operands.
bool op_accepts(Op op, DType dtype, const DType *operands);

// What a reduction by ADD, MUL, MAX, MIN or UPPER starts from.
Scalar op_identity(Op op, DType dtype);

// The meaning of an operation on one element. `from` is the dtype of the last operand.
Scalar op_evaluate(Op op, DType dtype, DType from, const Scalar *operands);
