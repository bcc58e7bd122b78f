// ONNX's arithmetic, logic and elementary functions. Most are one of PyTorch's operators under
// another name.
#include "ops/onnx/onnx.h"

#include <float.h>
#include <math.h>
#include <string.h>

// Those whose names differ by more than their case.
static const char *torch_name(Builder *b, const Call *c) {
    static const char *const NAMES[][2] = {{"And", "logical_and"},
                                           {"Or", "logical_or"},
                                           {"Xor", "logical_xor"},
                                           {"Not", "logical_not"},
                                           {"BitwiseAnd", "bitwise_and"},
                                           {"BitwiseOr", "bitwise_or"},
                                           {"BitwiseXor", "bitwise_xor"},
                                           {"BitwiseNot", "bitwise_not"},
                                           {"Equal", "eq"},
                                           {"GreaterOrEqual", "ge"},
                                           {"LessOrEqual", "le"},
                                           {"Max", "maximum"},
                                           {"Min", "minimum"},
                                           {"Sum", "add"},
                                           {"Mean", "add"}};
    for (int i = 0; i < COUNT_OF(NAMES); i++)
        if (is_operator(c, NAMES[i][0]))
            return arena_print(b->arena, "aten::%s", NAMES[i][1]);
    char *name = (char *)arena_print(b->arena, "aten%s", strchr(c->node->kind, ':'));
    for (char *at = name; *at; at++)
        *at = (char)(*at >= 'A' && *at <= 'Z' ? *at - 'A' + 'a' : *at);
    return name;
}

static Tensor *lower_unary(Builder *b, const Call *c) {
    return APPLY(b, c, torch_name(b, c), argument(c, "X"));
}

// Unlike PyTorch's, it keeps a NaN.
static Tensor *lower_sign(Builder *b, const Call *c) {
    Value x = argument(c, "X");
    return APPLY(b, c, "aten::where", tensor_value(APPLY(b, c, "aten::isnan", x)), x,
                 tensor_value(lower_unary(b, c)));
}

static Tensor *combine(Builder *b, const Call *c, Value x, Value y) {
    require_same_dtype(x.tensor, y.tensor);
    return APPLY(b, c, torch_name(b, c), x, y);
}

static Tensor *lower_binary(Builder *b, const Call *c) {
    return combine(b, c, argument(c, "A"), argument(c, "B"));
}

static Tensor *lower_many(Builder *b, const Call *c) {
    Values all = items_argument(b, c, "inputs");
    if (!all.count)
        invalid("needs an input");
    Value total = all.items[0];
    for (int i = 1; i < all.count; i++)
        total = tensor_value(combine(b, c, total, all.items[i]));
    return is_operator(c, "Mean") ? APPLY(b, c, "aten::div", total, int_value(b, all.count))
                                  : total.tensor;
}

// A quotient of integers is rounded towards zero.
static Tensor *lower_divide(Builder *b, const Call *c) {
    require_same_dtype(operand(c, "A"), operand(c, "B"));
    Value mode = dtype_is_integer(operand(c, "A")->dtype)
                     ? (Value){TENON_KIND_STRING, .string = "trunc"}
                     : (Value){0};
    return APPLY(b, c, "aten::div", argument(c, "A"), argument(c, "B"), mode);
}

static Tensor *lower_mod(Builder *b, const Call *c) {
    require_same_dtype(operand(c, "A"), operand(c, "B"));
    return APPLY(b, c, int_argument(b, c, "fmod") ? "aten::fmod" : "aten::remainder",
                 argument(c, "A"), argument(c, "B"));
}

// The result has the base's type. An exponent that is known gets the short ways for squares and
// roots.
static Tensor *lower_pow(Builder *b, const Call *c) {
    Tensor *x = operand(c, "X");
    Tensor *y = operand(c, "Y");
    DType working = x->dtype;
    if (!dtype_is_float(x->dtype))
        working = dtype_is_float(y->dtype) ? TENON_FLOAT64 : TENON_INT64;
    bool is_single = count_of(y) == 1 && rank_of(y) <= rank_of(x) && dtype_is_float(working);
    y = is_single ? as_single(b, y) : y;
    y = y->is_number ? y : cast(b, y, dtype_is_narrow_float(working) ? TENON_FLOAT32 : working);
    return cast(
        b, APPLY(b, c, "aten::pow", tensor_value(widen(b, cast(b, x, working))), tensor_value(y)),
        x->dtype);
}

// A count of the type's width or more shifts every bit out.
static Tensor *lower_shift(Builder *b, const Call *c) {
    require_same_dtype(operand(c, "X"), operand(c, "Y"));
    bool is_right = choice_argument(c, "direction", "LEFT RIGHT");
    return APPLY(b, c, is_right ? "aten::bitwise_right_shift" : "aten::bitwise_left_shift",
                 argument(c, "X"), argument(c, "Y"));
}

static Tensor *lower_where(Builder *b, const Call *c) {
    require_same_dtype(operand(c, "X"), operand(c, "Y"));
    return APPLY(b, c, "aten::where", argument(c, "condition"), argument(c, "X"), argument(c, "Y"));
}

static Tensor *lower_is_infinite(Builder *b, const Call *c) {
    Tensor *x = widen(b, require_float(operand(c, "X")));
    Tensor *above =
        with_constant(b, OP_EQ, x, int_argument(b, c, "detect_positive") ? INFINITY : NAN);
    return binary(
        b, OP_OR, above,
        with_constant(b, OP_EQ, x, int_argument(b, c, "detect_negative") ? -INFINITY : NAN));
}

// The upper bound wins where the two cross. As attributes, their defaults are float32's limits.
static Tensor *lower_clip(Builder *b, const Call *c) {
    Tensor *x = operand(c, "input");
    Tensor *low = operand(c, "min");
    Tensor *high = operand(c, "max");
    Tensor *y = widen(b, x);
    if (opset_of(c) < 11 && dtype_is_float(x->dtype)) {
        low = low ? low : float_value(b, -FLT_MAX).tensor;
        high = high ? high : float_value(b, FLT_MAX).tensor;
    }
    y = low ? binary(b, OP_MAX, y, cast(b, as_single(b, low), y->dtype)) : y;
    y = high ? binary(b, OP_MIN, y, cast(b, as_single(b, high), y->dtype)) : y;
    return cast(b, y, x->dtype);
}

#define O "|onnx::"

// clang-format off
const Operator ONNX_ARITHMETIC_OPERATORS[] = {
    {"onnx::Abs" O "Neg" O "Ceil" O "Floor" O "Round" O "Reciprocal" O "Sqrt" O "Exp" O "Expm1" O "Log" O "Log1p" O "Erf"
     O "Sin" O "Cos" O "Tan" O "Asin" O "Acos" O "Atan" O "Sinh" O "Cosh" O "Tanh" O "Asinh" O "Acosh" O "Atanh"
     O "Relu" O "Sigmoid" O "HardSwish" O "Mish" O "IsNaN" O "Not" O "BitwiseNot(aliased Tensor X)", .lower = lower_unary},
    {"onnx::Sign(Tensor X)", .lower = lower_sign},
    {"onnx::Add" O "Sub" O "Mul" O "And" O "Or" O "Xor" O "BitwiseAnd" O "BitwiseOr" O "BitwiseXor" O "Equal" O "Greater" O "GreaterOrEqual"
     O "Less" O "LessOrEqual" O "MatMul(Tensor A, Tensor B)", .lower = lower_binary},
    {"onnx::Sum" O "Mean" O "Max" O "Min(items_aliased Tensor[] inputs)", .lower = lower_many},
    {"onnx::Div(Tensor A, Tensor B)", .lower = lower_divide},
    {"onnx::Mod(Tensor A, Tensor B, *, int fmod=0)", .lower = lower_mod},
    {"onnx::Pow(Tensor X, Tensor Y)", .lower = lower_pow},
    {"onnx::BitShift(Tensor X, Tensor Y, *, str direction)", .lower = lower_shift},
    {"onnx::Where(Tensor condition, Tensor X, Tensor Y)", .lower = lower_where},
    {"onnx::IsInf(Tensor X, *, int detect_negative=1, int detect_positive=1)", .lower = lower_is_infinite},
    {"onnx::Clip(aliased Tensor input, Operand? min=None, Operand? max=None)", .lower = lower_clip},
    {0},
};
// clang-format on
