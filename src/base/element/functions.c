// The function ops on arrays. Each is a loop over the C library's scalar function, or over glibc's
// vector form of it (libmvec) on a CPU with AVX2.
//
// The functions that kernel/maths/maths.c inlines always use the scalar form. They come here only
// to fold a constant, to evaluate a run-time scalar or on a rare path, where the last bit matters
// more than speed: Python's `2.0 ** x` and `math.exp(x)` are these same scalar functions.
#include "base/element/functions.h"

#include "base/element/angles.h"
#include "os/cpus.h"
#include "os/libraries.h"
#include "os/locks.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

// Functions that the C library lacks, or has only with global state.

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static float sigmoid_single(float x) {
    return (float)sigmoid(x);
}

static double log_gamma(double x) {
    int sign;
    return lgamma_r(x, &sign);
}

static float log_gamma_single(float x) {
    return (float)log_gamma(x);
}

// What Newton's method adds to x on its way to erf(x) = y, for 0 <= y < 1. Near 1, erf is too flat
// to say where x is, so the equation there is log(erfc(x)) = log(1 - y), in which 1 - y is exact.
static double erfinv_step(double x, double y) {
    double slope = M_2_SQRTPI * exp(-x * x);
    if (y < 0.5)
        return (y - erf(x)) / slope;
    double tail = erfc(x);
    return log(tail / (1 - y)) * tail / slope;
}

// The first guess inverts erf(x)^2 ~ 1 - exp(-4 x^2 / pi), and is within 10%. Each step squares the
// relative error, so after a step as small as `converged`, the error is below the last bit.
static double erfinv_until(double y, double converged) {
    enum { MAX_STEPS = 8 }; // five suffice, but a subnormal x may never settle
    double size = fabs(y);
    if (!(size < 1))
        return size == 1 ? copysign(INFINITY, y) : NAN;
    double x = sqrt(-M_PI_4 * log1p(-size * size));
    for (int i = 0; i < MAX_STEPS; i++) {
        double step = erfinv_step(x, size);
        x += step;
        if (fabs(step) <= converged * x)
            break;
    }
    return copysign(x, y);
}

static double erfinv(double y) {
    return erfinv_until(y, 0x1p-28);
}

static float erfinv_single(float y) {
    return (float)erfinv_until(y, 0x1p-14);
}

// By repeated squaring, in unsigned arithmetic so that it wraps as eager PyTorch does.
static int64_t integer_power(int64_t base, int64_t exponent) {
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    uint64_t power = 1;
    uint64_t square = (uint64_t)base;
    for (uint64_t rest = (uint64_t)exponent; rest; rest >>= 1, square *= square)
        power *=
            1 + (rest & 1) * (square - 1); // a branch on the bit would often be guessed wrongly
    return (int64_t)power;
}

static const struct {
    float (*unary32)(float);
    double (*unary64)(double);
    float (*binary32)(float, float);
    double (*binary64)(double, double);
    bool prefers_vectors;
} SCALAR_FORMS[OP_LIMIT] = {
    [OP_EXP] = {.unary32 = expf, exp},
    [OP_EXPM1] = {.unary32 = expm1f, expm1},
    [OP_LOG] = {.unary32 = logf, log},
    [OP_LOG1P] = {.unary32 = log1pf, log1p},
    [OP_TANH] = {.unary32 = tanhf, tanh},
    [OP_SIGMOID] = {.unary32 = sigmoid_single, sigmoid},
    [OP_ERF] = {.unary32 = erff, erf},
    [OP_SIN] = {.unary32 = angle_sin, sin},
    [OP_COS] = {.unary32 = angle_cos, cos},
    [OP_POW] = {.binary32 = powf, pow},
    [OP_EXP2] = {.unary32 = exp2f, exp2},
    [OP_LOG2] = {.unary32 = log2f, log2, .prefers_vectors = true},
    [OP_LOG10] = {.unary32 = log10f, log10, .prefers_vectors = true},
    [OP_LGAMMA] = {.unary32 = log_gamma_single, log_gamma},
    [OP_ERFC] = {.unary32 = erfcf, erfc, .prefers_vectors = true},
    [OP_ERFINV] = {.unary32 = erfinv_single, erfinv},
    [OP_TAN] = {.unary32 = tanf, tan, .prefers_vectors = true},
    [OP_ASIN] = {.unary32 = asinf, asin, .prefers_vectors = true},
    [OP_ACOS] = {.unary32 = acosf, acos, .prefers_vectors = true},
    [OP_ATAN] = {.unary32 = atanf, atan, .prefers_vectors = true},
    [OP_ATAN2] = {.binary32 = atan2f, atan2, .prefers_vectors = true},
    [OP_SINH] = {.unary32 = sinhf, sinh, .prefers_vectors = true},
    [OP_COSH] = {.unary32 = coshf, cosh, .prefers_vectors = true},
    [OP_ASINH] = {.unary32 = asinhf, asinh, .prefers_vectors = true},
    [OP_ACOSH] = {.unary32 = acoshf, acosh, .prefers_vectors = true},
    [OP_ATANH] = {.unary32 = atanhf, atanh},
    [OP_FMOD] = {.binary32 = fmodf, fmod},
};

static void map_singles(Op op, float *out, const float *a, const float *b, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        out[i] = SCALAR_FORMS[op].unary32 ? SCALAR_FORMS[op].unary32(a[i])
                                          : SCALAR_FORMS[op].binary32(a[i], b[i]);
}

static void map_doubles(Op op, double *out, const double *a, const double *b, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        out[i] = SCALAR_FORMS[op].unary64 ? SCALAR_FORMS[op].unary64(a[i])
                                          : SCALAR_FORMS[op].binary64(a[i], b[i]);
}

static void map_integer_powers(int64_t *out, const int64_t *a, const int64_t *b, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        out[i] = integer_power(a[i], b[i]);
}

#if defined(__x86_64__)

// One AVX register, whatever its lanes hold: the calling convention is the same for all.
typedef float Vector __attribute__((vector_size(32)));
typedef Vector (*UnaryVectorForm)(Vector);
typedef Vector (*BinaryVectorForm)(Vector, Vector);
typedef union VectorForm {
    void *symbol;
    UnaryVectorForm unary;
    BinaryVectorForm binary;
} VectorForm;

static VectorForm vector_forms[OP_LIMIT * DTYPE_LIMIT];

// Names follow the vector function ABI: _ZGVdN8v_tanf is AVX2, unmasked, 8 lanes, one operand. Most
// are new in glibc 2.35, and one that is missing stays NULL. The library is never closed.
static void find_vector_forms(void) {
    void *library = cpu_has_avx2_and_fma() ? library_open("libmvec.so.1") : NULL;
    if (!library)
        return;
    for (Op op = 0; (int)op < OP_LIMIT; op++) {
        if (!SCALAR_FORMS[op].prefers_vectors)
            continue;
        const char *operands = op_arity(op) == 1 ? "v" : "vv";
        char name[32];
        snprintf(name, sizeof name, "_ZGVdN8%s_%sf", operands, op_name(op));
        library_function(library, name, &vector_forms[function_index(op, TENON_FLOAT32)]);
        if (op == OP_LOG10) // glibc 2.36's float64 form makes log10(1e7) more than 7
            continue;
        snprintf(name, sizeof name, "_ZGVdN4%s_%s", operands, op_name(op));
        library_function(library, name, &vector_forms[function_index(op, TENON_FLOAT64)]);
    }
}

__attribute__((target("avx2"))) static void map_one_vector(VectorForm form, bool unary, void *out,
                                                           const void *a, const void *b) {
    Vector x, y;
    memcpy(&x, a, sizeof x);
    memcpy(&y, b, sizeof y);
    x = unary ? form.unary(x) : form.binary(x, y);
    memcpy(out, &x, sizeof x);
}

// Returns false, having done nothing, if there is no vector form. A tail is padded rather than left
// to the scalar form, which rounds differently. The padding repeats an element, since a made-up
// value could send the whole vector down the library's slow path.
static bool map_vectors(Op op, DType dtype, char *out, const char *a, const char *b,
                        int64_t count) {
    static Once once = ONCE_INITIALISER;
    if (!SCALAR_FORMS[op].prefers_vectors)
        return false;
    run_once(&once, find_vector_forms);
    VectorForm form = vector_forms[function_index(op, dtype)];
    if (!form.symbol)
        return false;

    bool unary = op_arity(op) == 1;
    b = unary ? a : b;
    size_t size = (size_t)dtype_size(dtype);
    size_t left = (size_t)count * size;
    for (; left >= sizeof(Vector); left -= sizeof(Vector)) {
        map_one_vector(form, unary, out, a, b);
        out += sizeof(Vector), a += sizeof(Vector), b += sizeof(Vector);
    }
    if (left) {
        char x[sizeof(Vector)], y[sizeof(Vector)];
        for (size_t at = 0; at < sizeof(Vector); at += size) {
            memcpy(x + at, a + (at < left ? at : 0), size);
            memcpy(y + at, b + (at < left ? at : 0), size);
        }
        map_one_vector(form, unary, x, x, y);
        memcpy(out, x, left);
    }
    return true;
}

#endif

static void map(Op op, DType dtype, void *out, const void *a, const void *b, int64_t count) {
#if defined(__x86_64__)
    if (map_vectors(op, dtype, out, a, b, count))
        return;
#endif
    if (dtype == TENON_FLOAT32)
        map_singles(op, out, a, b, count);
    else if (dtype == TENON_FLOAT64)
        map_doubles(op, out, a, b, count);
    else
        map_integer_powers(out, a, b, count);
}

// An ArrayFunction has no context, so each entry is a function of its own.
#define DEFINE_ENTRY(name, dtype)                                                                  \
    static void map_##name##_##dtype(void *out, const void *a, const void *b, int64_t count) {     \
        map(OP_##name, TENON_##dtype, out, a, b, count);                                           \
    }
#define DEFINE_ENTRIES(name, text, arity, cost)                                                    \
    DEFINE_ENTRY(name, FLOAT32) DEFINE_ENTRY(name, FLOAT64)
FOR_FUNCTION_OPS(DEFINE_ENTRIES)
DEFINE_ENTRY(POW, INT64)

#define ENTRY(name, dtype) [OP_##name * DTYPE_LIMIT + TENON_##dtype] = map_##name##_##dtype,
#define ENTRIES(name, text, arity, cost) ENTRY(name, FLOAT32) ENTRY(name, FLOAT64)

const ArrayFunction *function_table(void) {
    static const ArrayFunction table[OP_LIMIT * DTYPE_LIMIT] = {FOR_FUNCTION_OPS(ENTRIES)
                                                                    ENTRY(POW, INT64)};
    return table;
}
