// Helpers for the tests of maths. A test fills `data` with operands, runs a function over them, and
// compares the results with the C library's in long double.
#pragma once

#include "kernel/maths/maths.h"
#include "support.h"
#include "target/interpreter/interpreter.h"

#include <float.h>
#include <math.h>

enum { CAPACITY = 1 << 18, SWEEP = 6000, MAX_ULPS = 4 };

static const char *const MACHINES[] = {"x86-64-v2", "x86-64-v3"};
static const DType FLOATS[] = {TENON_FLOAT32, TENON_FLOAT64};

// A plain array, as EACH wants it.
#define ALL(array)                                                                                 \
    ((struct {                                                                                     \
        __typeof__(&*array) items;                                                                 \
        int count;                                                                                 \
    }){array, COUNT_OF(array)})

// Operands and results, packed as a tensor's are.
static struct {
    DType dtype;
    int count;
    Scalar x[CAPACITY], y[CAPACITY], out[CAPACITY];
} data;

static inline void start(DType dtype) {
    data.dtype = dtype;
    data.count = 0;
}

static inline void push_scalars(Scalar x, Scalar y) {
    assert_true(data.count < CAPACITY);
    scalar_store(data.dtype, data.x, data.count, x);
    scalar_store(data.dtype, data.y, data.count++, y);
}

static inline void push(double x, double y) {
    push_scalars(scalar_from_double(data.dtype, x), scalar_from_double(data.dtype, y));
}

static inline double element(const void *array, int i) {
    return scalar_to_double(data.dtype, scalar_load(data.dtype, array, i));
}

// The golden ratio spreads any number of points evenly, with no pattern in their low bits.
static inline uint64_t spread_bits(int i) {
    return (uint64_t)i * 0x9e3779b97f4a7c15;
}

static inline double spread(int i, double from, double to) {
    return from + (to - from) * ldexp((double)spread_bits(i), -64);
}

static inline Scalar any_float(int i) {
    return (Scalar){.bits = spread_bits(i) >> (64 - 8 * dtype_size(data.dtype))};
}

// A kernel that loads x and y from `data` and stores to its `out`.
typedef struct Program {
    Arena arena;
    Kernel *k;
    Ref x, y;
} Program;

static inline Access contiguous(int buffer) {
    return (Access){buffer, SLOT_ZERO, .strides = {SLOT_ONE}};
}

static inline void begin(Program *p) {
    *p = (Program){0};
    p->k = kernel_create(&p->arena);
    kernel_add_axis(p->k, data.count, true);
    PUSH(&p->arena, p->k->buffers, data.dtype);
    PUSH(&p->arena, p->k->buffers, data.dtype);
    Access x = contiguous(0), y = contiguous(1);
    p->x = kernel_load(p->k, &x, NONE, NONE);
    p->y = kernel_load(p->k, &y, NONE, NONE);
}

static inline void assert_runs_on(const Kernel *k, const Instr *instr, const Machine *machine) {
    assert_false(op_is_function(instr->op));
    assert_true(instr->op != OP_FMA || machine->has_fma);
    DType from = kernel_dtype(k, instr->operands[0]);
    if (instr->op == OP_CAST &&
        (dtype_is_narrow_float(from) || dtype_is_narrow_float(instr->dtype))) {
        assert_true(machine->converts_float16);
        assert_true(from == TENON_FLOAT16 || instr->dtype == TENON_FLOAT16);
        assert_true(from == TENON_FLOAT32 || instr->dtype == TENON_FLOAT32);
    }
}

// Expands and runs it. Returns the number of operations that cost an instruction.
static inline int finish(Program *p, Ref result, const char *machine_name) {
    const Machine *machine = machine_named(machine_name);
    PUSH(&p->arena, p->k->buffers, kernel_dtype(p->k, result));
    Access out = contiguous(2);
    kernel_store(p->k, &out, NONE, result);
    Kernel *k = kernel_expand(&p->arena, p->k, machine);
    kernel_verify(k);
    int operations = 0;
    EACH (const Instr, instr, k->instrs)
        if (instr->kind == INSTR_APPLY) {
            assert_runs_on(k, instr, machine);
            operations += instr->op != OP_BITCAST && instr->op != OP_NEG;
        }
    Argument arguments[] = {{data.x}, {data.y}, {data.out}};
    assert_int_equal(interpreter_run(k, arguments), TENON_OK);
    arena_free(&p->arena);
    return operations;
}

static inline int run(Op op, const char *machine) {
    Program p;
    begin(&p);
    Ref result = op_arity(op) == 1 ? kernel_unary(p.k, op, p.x) : kernel_binary(p.k, op, p.x, p.y);
    return finish(&p, result, machine);
}

// Newton's method would test itself, so this halves an interval.
static inline long double erfinv_by_bisection(long double y) {
    long double size = fabsl(y), low = size / 2, high = fminl(8 * size, 8);
    if (!(size < 1))
        return size == 1 ? y * INFINITY : NAN;
    for (int i = 0; i < 64; i++) {
        long double middle = (low + high) / 2;
        bool below = size < 0.5 ? erfl(middle) < size : erfcl(middle) > 1 - size;
        *(below ? &low : &high) = middle;
    }
    return copysignl(low, y);
}

static inline long double reference(Op op, long double x, long double y) {
    static long double (*const UNARY[OP_LIMIT])(long double) = {[OP_EXP] = expl,
                                                                [OP_EXPM1] = expm1l,
                                                                [OP_LOG] = logl,
                                                                [OP_LOG1P] = log1pl,
                                                                [OP_TANH] = tanhl,
                                                                [OP_ERF] = erfl,
                                                                [OP_SIN] = sinl,
                                                                [OP_COS] = cosl,
                                                                [OP_EXP2] = exp2l,
                                                                [OP_LOG2] = log2l,
                                                                [OP_LOG10] = log10l,
                                                                [OP_LGAMMA] = lgammal,
                                                                [OP_ERFC] = erfcl,
                                                                [OP_TAN] = tanl,
                                                                [OP_ASIN] = asinl,
                                                                [OP_ACOS] = acosl,
                                                                [OP_ATAN] = atanl,
                                                                [OP_SINH] = sinhl,
                                                                [OP_COSH] = coshl,
                                                                [OP_ASINH] = asinhl,
                                                                [OP_ACOSH] = acoshl,
                                                                [OP_ATANH] = atanhl,
                                                                [OP_ERFINV] = erfinv_by_bisection};
    switch (op) {
    case OP_SIGMOID: return 1 / (1 + expl(-x));
    case OP_POW: return powl(x, y);
    case OP_ATAN2: return atan2l(x, y);
    case OP_FMOD: return fmodl(x, y);
    default: return UNARY[op](x);
    }
}

// NaN, infinities, exact zeros and signs are either right or infinitely wrong.
static inline double error_in_ulps(double got, long double expected) {
    bool single = data.dtype == TENON_FLOAT32;
    double rounded = single ? (float)expected : (double)expected;
    if (isnan(got) || isnan(expected))
        return isnan(got) && isnan(expected) ? 0 : INFINITY;
    if (!signbit(got) != !signbit(expected))
        return INFINITY;
    if (isinf(rounded) || expected == 0)
        return got == rounded ? 0 : INFINITY;
    int exponent = ilogbl(fmaxl(fabsl(expected), single ? FLT_MIN : DBL_MIN));
    return (double)ldexpl(fabsl(got - expected), (single ? 23 : 52) - exponent);
}

static inline void assert_accurate(Op op, const char *where) {
    bool bounded =
        op == OP_TANH || op == OP_SIGMOID || op == OP_ERF || op == OP_SIN || op == OP_COS;
    for (int i = 0; i < data.count; i++) {
        double x = element(data.x, i), y = element(data.y, i), got = element(data.out, i);
        double error = error_in_ulps(got, reference(op, x, y));
        if (error > MAX_ULPS || (bounded && fabs(got) > 1))
            fail_msg("%s %s(%a, %a) in %s is %a: %.2f ULP out", dtype_name(data.dtype), op_name(op),
                     x, y, where, got, error);
    }
}

static const double SPECIAL[] = {0,         1,       2,        3,   0.5,       2.5,     0x1p-149,
                                 0x1p-1074, FLT_MIN, DBL_MIN,  1e9, 0x1p24,    8388609, 0x1p53,
                                 FLT_MAX,   DBL_MAX, INFINITY, NAN, 0x1p52 + 1};

static inline void push_special_pairs(void) {
    EACH (const double, x, ALL(SPECIAL))
        EACH (const double, y, ALL(SPECIAL))
            for (int signs = 0; signs < 4; signs++)
                push(signs & 1 ? -*x : *x, signs & 2 ? -*y : *y);
}

// x and -x, and their neighbours on both sides.
static inline void push_around(double x) {
    for (int sign = -1; sign <= 1; sign += 2)
        for (int step = -2; step <= 2; step++) {
            Scalar near = scalar_from_double(data.dtype, sign * x);
            near.bits += (uint64_t)step;
            push_scalars(near, near);
        }
}

// Where a result overflows, turns subnormal or vanishes, and where a formula changes.
static inline void push_edges(void) {
    static const int POWERS[] = {127, 128, 126, 149, 150, 1022, 1023, 1024, 1074, 1075};
    static const double POINTS[] = {3.92,          6,       0x1p-60,   0x1p18,
                                    0x1p20,        M_SQRT2, M_SQRT1_2, M_SQRT2 - 1,
                                    1 - M_SQRT1_2, 0x1p126, 0x1p127,   0x1p1023};
    EACH (const double, x, ALL(SPECIAL))
        push_around(*x);
    EACH (const double, x, ALL(POINTS))
        push_around(*x);
    EACH (const int, power, ALL(POWERS))
        push_around(*power * M_LN2);
    for (int i = 1; i < 100; i++)
        push_around(i * M_LN2 / 4);
}
