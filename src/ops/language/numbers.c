// Operators on ints and floats. Most arithmetic on them shares the pointwise rows; these are the
// conversions, and the cases in which a number's result has another type than a tensor's.
#include "ops/builtin/builtin.h"
#include "ops/language/plain_values.h"

#include <math.h>

// The only element of `self` as a bool, int64 or float64. Reading it from a GPU means waiting for
// the GPU, which a builtin can do and the check of a plan's guards cannot.
static Tensor *as_number(Builder *b, const Call *c, DType dtype) {
    Tensor *x = operand(c, "self");
    if (device_of(x) != TENON_CPU && count_of(x) == 1 &&
        !prim_is_uniform(&b->prims, x->storage->version))
        return read_number(b, x, dtype);
    return checked_cast(b, x->is_number ? x : tensor_item(b, x), dtype);
}

static Tensor *lower_item(Builder *b, const Call *c) {
    return as_number(b, c, kind_dtype(dtype_kind(operand(c, "self")->dtype)));
}

static Tensor *lower_int(Builder *b, const Call *c) {
    return as_number(b, c, TENON_INT64);
}

static Tensor *lower_float(Builder *b, const Call *c) {
    return as_number(b, c, TENON_FLOAT64);
}

static Tensor *lower_bool(Builder *b, const Call *c) {
    return as_number(b, c, TENON_BOOL);
}

// `for i in range(start, stop, step)` is a loop over a length, and an index derived from its count.
static Tensor *lower_range_length(Builder *b, const Call *c) {
    int64_t step = int_argument(b, c, "step");
    if (!step)
        invalid("the step of a range must not be zero");
    Tensor *distance = binary(b, OP_SUB, operand(c, "stop"), operand(c, "start"));
    Tensor *padded =
        binary(b, OP_ADD, distance, int_constant(b, distance, step - (step > 0 ? 1 : -1)));
    return with_constant(b, OP_MAX, binary(b, OP_DIV, padded, operand(c, "step")), 0);
}

static Tensor *lower_derive_index(Builder *b, Tensor *index, Tensor *start, Tensor *step) {
    return multiply_add(b, index, step, start);
}

static Tensor *lower_round_to_int(Builder *b, const Call *c) {
    Tensor *x = operand(c, "a");
    return checked_cast(b, dtype_is_float(x->dtype) ? unary(b, c->row->op, x) : x, TENON_INT64);
}

static Tensor *as_float(Builder *b, Tensor *number) {
    return cast(b, number, TENON_FLOAT64);
}

// TorchScript's `round` and `fabs` give floats.
static Tensor *lower_on_float(Builder *b, const Call *c) {
    return unary(b, c->row->op, as_float(b, operand(c, "a")));
}

static Tensor *lower_log_in_base(Builder *b, Tensor *x, Tensor *y) {
    return binary(b, OP_DIV, unary(b, OP_LOG, as_float(b, x)), unary(b, OP_LOG, as_float(b, y)));
}

static Tensor *lower_degrees(Builder *b, Tensor *x) {
    return with_constant(b, OP_MUL, as_float(b, x), 180 / M_PI);
}

static Tensor *lower_radians(Builder *b, Tensor *x) {
    return with_constant(b, OP_MUL, as_float(b, x), M_PI / 180);
}

static Tensor *lower_gcd(Builder *b, Tensor *x, Tensor *y) {
    while (decide_truth(b, y)) {
        Tensor *rest = binary(b, OP_REM, x, y);
        x = y;
        y = rest;
    }
    return unary(b, OP_ABS, x);
}

// ---- Dividing floats ----

// TorchScript's `//` and `%` of floats are not Python's: they round the quotient before taking its
// floor, and accept a divisor of zero. A node that means those has the attribute "script".
static bool divides_as_script(const Call *c) {
    return node_attribute(c->node, "script") &&
           (dtype_is_float(operand(c, "a")->dtype) || dtype_is_float(operand(c, "b")->dtype));
}

static Tensor *floor_of_quotient(Builder *b, const Call *c) {
    return unary(b, OP_FLOOR,
                 binary(b, OP_DIV, as_float(b, operand(c, "a")), as_float(b, operand(c, "b"))));
}

static Tensor *lower_floordiv(Builder *b, const Call *c) {
    return divides_as_script(c)
               ? floor_of_quotient(b, c)
               : APPLY(b, c, "aten::floor_divide", argument(c, "a"), argument(c, "b"));
}

static Tensor *lower_modulo(Builder *b, const Call *c) {
    if (divides_as_script(c)) {
        Tensor *x = as_float(b, operand(c, "a"));
        Tensor *y = as_float(b, operand(c, "b"));
        return binary(b, OP_FMOD, binary(b, OP_ADD, y, binary(b, OP_FMOD, x, y)), y);
    }
    Tensor *rest = APPLY(b, c, "aten::fmod", argument(c, "a"), argument(c, "b"));
    return floored_remainder(b, rest, cast(b, operand(c, "b"), rest->dtype));
}

// Unlike its `//`, TorchScript's `divmod` refuses a divisor of zero.
static Value lower_divmod(Builder *b, const Call *c) {
    Value results[] = {apply_named(b, c, "aten::floordiv", 2, c->args.items),
                       apply_named(b, c, "aten::remainder", 2, c->args.items)};
    if (divides_as_script(c)) {
        Tensor *quotient = floor_of_quotient(b, c);
        Tensor *multiple = binary(b, OP_MUL, quotient, as_float(b, operand(c, "b")));
        results[0] = tensor_value(quotient);
        results[1] = tensor_value(binary(b, OP_SUB, as_float(b, operand(c, "a")), multiple));
    }
    return sequence_of(b, TENON_KIND_TUPLE, results, 2);
}

// clang-format off
const Operator NUMBER_OPERATORS[] = {
    {"item|_local_scalar_dense|ScalarImplicit(Operand self)", .lower = lower_item},
    {"Int|IntImplicit|sym_int(Operand self)", .lower = lower_int},
    {"Float|FloatImplicit|sym_float(Operand self)", .lower = lower_float},
    {"Bool|is_nonzero(Operand self)", .lower = lower_bool},
    {"__range_length(int start, int stop, int step)", .lower = lower_range_length},
    {"__derive_index(int index, int start, int step)", .ternary = lower_derive_index},
    {"floor(Number a)", .op = OP_FLOOR, .lower = lower_round_to_int},
    {"ceil(Number a)", .op = OP_CEIL, .lower = lower_round_to_int},
    {"round(Number a)", .op = OP_ROUND, .lower = lower_on_float},
    {"fabs(Number a)", .op = OP_ABS, .lower = lower_on_float},
    {"log(Number a, Number b)", .binary = lower_log_in_base},
    {"degrees(Number a)", .unary = lower_degrees},
    {"radians(Number a)", .unary = lower_radians},
    {"gcd(int a, int b)", .binary = lower_gcd},
    {"floordiv(Number a, Number b)", .lower = lower_floordiv},
    {"remainder(Number a, Number b)", .lower = lower_modulo},
    {"divmod(Number a|x, Number b|y)", PLAIN, MANY_OR_ONE, .lower_value = lower_divmod},
    {0},
};
// clang-format on
