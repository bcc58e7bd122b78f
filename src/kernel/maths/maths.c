// The pass that leaves only instructions that a machine has. The other files in this folder hold
// the formulas, and docs/maths.md has their measured errors.
#include "kernel/maths/maths.h"

#include "kernel/maths/builder.h"

#include <math.h>

typedef struct Expansion {
    const Machine *machine;
    // The results of the exps that have been expanded. They are never negative, but that can no
    // longer be seen from their instructions.
    IntArray *exponentials;
} Expansion;

// log1p nearly always follows abs or exp (softplus, mish, log-sigmoid), and is then shorter.
static bool may_be_negative(const Kernel *k, const Expansion *expansion, Ref x) {
    EACH (const Ref, exponential, *expansion->exponentials)
        if (*exponential == x)
            return false;
    const Instr *instr = kernel_instr(k, x);
    return instr->kind != INSTR_APPLY || instr->op != OP_ABS;
}

// Whether x is clamped to at most 0, or is something less the largest of its row, as in a softmax.
static bool is_never_positive(const Kernel *k, Ref x) {
    const Instr *instr = kernel_instr(k, x);
    if (instr->kind != INSTR_APPLY || (instr->op != OP_LOWER && instr->op != OP_SUB))
        return false;
    const Instr *other = kernel_instr(k, instr->operands[1]);
    if (instr->op == OP_LOWER)
        return other->kind == INSTR_CONSTANT &&
               scalar_to_double(other->dtype, other->constant) <= 0;
    return other->kind == INSTR_REDUCE && (other->op == OP_UPPER || other->op == OP_MAX) &&
           other->operands[0] == instr->operands[0] && !k->is_ordered;
}

// Exact. While the quotient is a small integer, rounding can only make it one too large, and an FMA
// takes that multiple away with no error. Large quotients, infinities and NaN go to the library.
static Ref expand_fmod(const Maths *m, Ref x, Ref y) {
    if (!m->has_fma)
        return kernel_call(m->k, OP_FMOD, x, y, NONE, NONE);
    Ref divisor = absolute(m, y);
    Ref quotient = kernel_unary(m->k, OP_TRUNC, divide(m, absolute(m, x), divisor));
    Ref rest = multiply_add(m, negate(m, quotient), divisor, absolute(m, x));
    rest = where(m, less(m, rest, number(m, 0)), add(m, rest, divisor), rest);
    Ref is_ordinary = bit_and(m, less(m, quotient, number(m, ldexp(1, m->fraction_bits))),
                              less(m, divisor, number(m, INFINITY)));
    return kernel_call(m->k, OP_FMOD, x, y, kernel_unary(m->k, OP_NOT, is_ordinary),
                       kernel_binary(m->k, OP_COPYSIGN, rest, x));
}

// A CPU's library has these only for one element at a time, or slowly. lgamma in float64 would need
// pairs of floats, and gain nothing.
static Ref expand_rarer_function(const Maths *m, const Machine *machine, Op op, Ref x, Ref y) {
    if (!machine->has_inline_library) {
        if (op == OP_EXP2)
            return maths_exp2(m, x);
        if (op == OP_ATANH)
            return maths_atanh(m, x);
        if (op == OP_ERFINV)
            return maths_erfinv(m, x);
        if (op == OP_LGAMMA && is_single(m))
            return maths_lgamma_single(m, x);
    }
    return kernel_call(m->k, op, x, y, NONE, NONE);
}

static Ref expand_function(const Maths *m, const Expansion *expansion, Op op, Ref x, Ref y) {
    switch (op) {
    case OP_EXP: {
        Ref exponential = (is_never_positive(m->k, x) ? maths_exp_of_negative : maths_exp)(m, x);
        PUSH(m->k->arena, *expansion->exponentials, exponential);
        return exponential;
    }
    case OP_EXPM1: return maths_expm1(m, x);
    case OP_LOG: return maths_log(m, x);
    case OP_LOG1P: return maths_log1p(m, x, may_be_negative(m->k, expansion, x));
    case OP_TANH: return maths_tanh(m, x);
    case OP_SIGMOID: return maths_sigmoid(m, x);
    case OP_ERF: return maths_erf(m, x);
    case OP_SIN:
    case OP_COS: return maths_sin_or_cos(m, op, x);
    case OP_POW: return maths_pow(m, x, y);
    case OP_FMOD: return expand_fmod(m, x, y);
    default: return expand_rarer_function(m, expansion->machine, op, x, y);
    }
}

// Dividing by a power of two is the same as multiplying by its inverse, if that is a normal
// float32. It is done this late because a divisor may change with the shape, as a mean's does. Done
// before widening, it would give the kernels for two shapes different instructions, and they could
// not share code.
static Ref expand_division(Kernel *k, Instr instr) {
    const Instr *divisor = kernel_instr(k, instr.operands[1]);
    double value =
        divisor->kind == INSTR_CONSTANT ? scalar_to_double(instr.dtype, divisor->constant) : 0;
    int exponent = 0;
    if (fabs(frexp(value, &exponent)) != 0.5 || exponent < -100 || exponent > 100)
        return kernel_add(k, instr);
    return kernel_binary(k, OP_MUL, instr.operands[0], kernel_float(k, instr.dtype, 1 / value));
}

static Ref expand(Kernel *k, Instr instr, const void *context) {
    const Expansion *expansion = context;
    const Ref *operands = instr.operands;
    if (instr.kind == INSTR_REDUCE && instr.op == OP_FMA)
        return kernel_reduce(k, OP_ADD, kernel_binary(k, OP_MUL, operands[0], operands[1]),
                             instr.over);
    if (instr.kind != INSTR_APPLY)
        return kernel_add(k, instr);
    if (instr.op == OP_CAST &&
        (dtype_is_narrow_float(instr.dtype) || dtype_is_narrow_float(kernel_dtype(k, operands[0]))))
        return maths_narrow_cast(k, expansion->machine, instr.dtype, operands[0]);
    if (instr.op == OP_RANDOM)
        return maths_random(k, operands[0], operands[1], operands[2]);
    if (instr.op == OP_DIV && dtype_is_float(instr.dtype))
        return expand_division(k, instr);
    if (instr.op != OP_FMA && !op_is_function(instr.op))
        return kernel_add(k, instr);
    if (instr.op == OP_POW && !dtype_is_float(instr.dtype))
        return kernel_call(k, OP_POW, operands[0], operands[1], NONE, NONE);

    Maths m = maths_in(k, instr.dtype, expansion->machine->has_fma);
    if (instr.op == OP_FMA)
        return multiply_add(&m, operands[0], operands[1], operands[2]);
    return expand_function(&m, expansion, instr.op, operands[0], operands[1]);
}

Kernel *kernel_expand(Arena *arena, const Kernel *kernel, const Machine *machine) {
    IntArray exponentials = {0};
    Expansion expansion = {machine, &exponentials};
    return kernel_rebuild(arena, kernel, expand, &expansion);
}
