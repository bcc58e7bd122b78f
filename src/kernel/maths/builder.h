// What the files that expand maths functions share: a way to write formulas in Kernel IR for either
// float32 or float64, and the expansions themselves. Only this folder includes it.
//
// No expansion has a branch. Each computes every case and selects, so its cost is its number of
// instructions, and much of the work is in finding one formula that is also right for NaN,
// the infinities and the zeros.
#pragma once

#include "kernel/kernel.h"
#include "kernel/machine.h"

// Where instructions go, and the float format that they compute in.
typedef struct Maths {
    Kernel *k;
    bool has_fma;
    DType dtype;
    DType bits_dtype;  // the integer type of the same size
    int fraction_bits; // 23 or 52
    int bias;          // 127 or 1023
} Maths;

typedef struct Polynomial {
    const double *coefficients; // the lowest power first
    int count;
} Polynomial;

#define POLYNOMIAL(table) ((Polynomial){table, COUNT_OF(table)})
// Chooses between NAME_32 and NAME_64 of coefficients.h.
#define FITTED(m, name) (is_single(m) ? POLYNOMIAL(name##_32) : POLYNOMIAL(name##_64))

// A number as the sum of two floats, which holds about twice as many bits as one.
typedef struct Pair {
    Ref high;
    Ref low;
} Pair;

// x = 2^exponent * mantissa, with the mantissa in [sqrt(1/2), sqrt(2)).
typedef struct Normalised {
    Ref exponent;
    Ref mantissa;
} Normalised;

static inline Maths maths_in(Kernel *k, DType dtype, bool has_fma) {
    return dtype == TENON_FLOAT32 ? (Maths){k, has_fma, dtype, TENON_INT32, 23, 127}
                                  : (Maths){k, has_fma, dtype, TENON_INT64, 52, 1023};
}

static inline bool is_single(const Maths *m) {
    return m->dtype == TENON_FLOAT32;
}

static inline Ref number(const Maths *m, double value) {
    return kernel_float(m->k, m->dtype, value);
}

static inline Ref integer(const Maths *m, int64_t value) {
    return kernel_int(m->k, m->bits_dtype, value);
}

static inline Ref to_bits(const Maths *m, Ref a) {
    return kernel_bitcast(m->k, m->bits_dtype, a);
}

static inline Ref from_bits(const Maths *m, Ref a) {
    return kernel_bitcast(m->k, m->dtype, a);
}

#define DEFINE_UNARY(name, op)                                                                     \
    static inline Ref name(const Maths *m, Ref a) {                                                \
        return kernel_unary(m->k, op, a);                                                          \
    }
#define DEFINE_BINARY(name, op)                                                                    \
    static inline Ref name(const Maths *m, Ref a, Ref b) {                                         \
        return kernel_binary(m->k, op, a, b);                                                      \
    }
DEFINE_UNARY(negate, OP_NEG) // free as an operand of FMA
DEFINE_UNARY(absolute, OP_ABS)
DEFINE_BINARY(add, OP_ADD)
DEFINE_BINARY(subtract, OP_SUB)
DEFINE_BINARY(multiply, OP_MUL)
DEFINE_BINARY(divide, OP_DIV)
DEFINE_BINARY(at_least, OP_UPPER) // these two keep a NaN in a
DEFINE_BINARY(at_most, OP_LOWER)
DEFINE_BINARY(bit_and, OP_AND)
DEFINE_BINARY(bit_or, OP_OR)
DEFINE_BINARY(bit_xor, OP_XOR)
DEFINE_BINARY(equal, OP_EQ)
DEFINE_BINARY(unequal, OP_NE)
DEFINE_BINARY(less, OP_LT)
#undef DEFINE_UNARY
#undef DEFINE_BINARY

static inline Ref where(const Maths *m, Ref condition, Ref a, Ref b) {
    return kernel_where(m->k, condition, a, b);
}

static inline Ref shift_left(const Maths *m, Ref a, int count) {
    return kernel_binary(m->k, OP_SHL, a, integer(m, count));
}

static inline Ref shift_right(const Maths *m, Ref a, int count) {
    return kernel_binary(m->k, OP_SHR, a, integer(m, count));
}

// a * b + c. Every formula has to be accurate whether this rounds once or twice.
static inline Ref multiply_add(const Maths *m, Ref a, Ref b, Ref c) {
    return m->has_fma ? kernel_fma(m->k, a, b, c) : add(m, multiply(m, a, b), c);
}

// Keeps NaN.
static inline Ref clamp(const Maths *m, Ref x, double lowest, double highest) {
    return at_most(m, at_least(m, x, number(m, lowest)), number(m, highest));
}

// The sign bit of x, as an integer.
static inline Ref sign_of(const Maths *m, Ref x) {
    return bit_and(m, to_bits(m, x), to_bits(m, number(m, -0.0)));
}

static inline Ref flip_sign(const Maths *m, Ref x, Ref sign) {
    return from_bits(m, bit_xor(m, to_bits(m, x), sign));
}

// Floats near this are spaced 1 apart. So adding it rounds a small number to an integer, and leaves
// that integer in the low bits of the sum, without any conversion instruction.
static inline double rounder(const Maths *m) {
    return 1.5 * (double)((int64_t)1 << m->fraction_bits);
}

// By Horner's rule, which takes the fewest instructions. Targets hide its latency by interleaving.
static inline Ref evaluate(const Maths *m, Polynomial p, Ref x) {
    Ref sum = number(m, p.coefficients[p.count - 1]);
    for (int i = p.count - 2; i >= 0; i--)
        sum = multiply_add(m, sum, x, number(m, p.coefficients[i]));
    return sum;
}

// exp.c
Ref maths_exp(const Maths *m, Ref x);
Ref maths_exp_of_negative(const Maths *m, Ref x); // x may also be 0 or NaN
Ref maths_exp2(const Maths *m, Ref x);
Ref maths_expm1(const Maths *m, Ref x);
Ref maths_sigmoid(const Maths *m, Ref x);
Ref maths_tanh(const Maths *m, Ref x);
Ref maths_erf(const Maths *m, Ref x);
// For pow, in float64: exp to 34 bits where float32 can hold the result, and exp of a pair.
Ref maths_exp_roughly(const Maths *m, Ref x);
Ref maths_exp_of_pair(const Maths *m, Pair x);

// log.c
Ref maths_log(const Maths *m, Ref x);
Ref maths_log1p(const Maths *m, Ref x, bool may_be_negative);
Ref maths_atanh(const Maths *m, Ref x);
// For positive finite x. The parts of any other are meaningless, but finite.
Normalised maths_normalise(const Maths *m, Ref x);
// log(x) for any x, given a value that is right for positive finite x.
Ref maths_log_special_cases(const Maths *m, Ref x, Ref logarithm);

// pow.c
Ref maths_pow(const Maths *m, Ref x, Ref y);

// special.c
Ref maths_erfinv(const Maths *m, Ref x);
Ref maths_lgamma_single(const Maths *m, Ref x);

// trig.c
Ref maths_sin_or_cos(const Maths *m, Op op, Ref x);

// random.c
Ref maths_random(Kernel *k, Ref counter, Ref first_key, Ref second_key);

// narrow.c: a cast from or to a 16-bit float.
Ref maths_narrow_cast(Kernel *k, const Machine *machine, DType to, Ref x);
