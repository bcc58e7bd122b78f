// The inlined maths functions and 16-bit conversions, as the interpreter runs them for a machine
// with FMA and one without, and the library functions of base/element/functions.c.
#include "base/element/functions.h"
#include "kernel/maths/maths.h"
#include "target/interpreter/interpreter.h"

#include <float.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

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

static void start(DType dtype) {
    data.dtype = dtype;
    data.count = 0;
}

static void push_scalars(Scalar x, Scalar y) {
    assert_true(data.count < CAPACITY);
    scalar_store(data.dtype, data.x, data.count, x);
    scalar_store(data.dtype, data.y, data.count++, y);
}

static void push(double x, double y) {
    push_scalars(scalar_from_double(data.dtype, x), scalar_from_double(data.dtype, y));
}

// x and -x, and their neighbours on both sides.
static void push_around(double x) {
    for (int sign = -1; sign <= 1; sign += 2)
        for (int step = -2; step <= 2; step++) {
            Scalar near = scalar_from_double(data.dtype, sign * x);
            near.bits += (uint64_t)step;
            push_scalars(near, near);
        }
}

static double element(const void *array, int i) {
    return scalar_to_double(data.dtype, scalar_load(data.dtype, array, i));
}

// The golden ratio spreads any number of points evenly, with no pattern in their low bits.
static uint64_t spread_bits(int i) {
    return (uint64_t)i * 0x9e3779b97f4a7c15;
}

static double spread(int i, double from, double to) {
    return from + (to - from) * ldexp((double)spread_bits(i), -64);
}

static Scalar any_float(int i) {
    return (Scalar){.bits = spread_bits(i) >> (64 - 8 * dtype_size(data.dtype))};
}

// A kernel that loads x and y from `data` and stores to its `out`.
typedef struct Program {
    Arena arena;
    Kernel *k;
    Ref x, y;
} Program;

static Access contiguous(int buffer) {
    return (Access){buffer, SLOT_ZERO, .strides = {SLOT_ONE}};
}

static void begin(Program *p) {
    *p = (Program){0};
    p->k = kernel_create(&p->arena);
    kernel_add_axis(p->k, data.count, true);
    PUSH(&p->arena, p->k->buffers, data.dtype);
    PUSH(&p->arena, p->k->buffers, data.dtype);
    Access x = contiguous(0), y = contiguous(1);
    p->x = kernel_load(p->k, &x, NONE, NONE);
    p->y = kernel_load(p->k, &y, NONE, NONE);
}

static void assert_runs_on(const Kernel *k, const Instr *instr, const Machine *machine) {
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
static int finish(Program *p, Ref result, const char *machine_name) {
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

static int run(Op op, const char *machine) {
    Program p;
    begin(&p);
    Ref result = op_arity(op) == 1 ? kernel_unary(p.k, op, p.x) : kernel_binary(p.k, op, p.x, p.y);
    return finish(&p, result, machine);
}

// Newton's method would test itself, so this halves an interval.
static long double erfinv_by_bisection(long double y) {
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

static long double reference(Op op, long double x, long double y) {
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
static double error_in_ulps(double got, long double expected) {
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

static void assert_accurate(Op op, const char *where) {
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

static void push_special_pairs(void) {
    EACH (const double, x, ALL(SPECIAL))
        EACH (const double, y, ALL(SPECIAL))
            for (int signs = 0; signs < 4; signs++)
                push(signs & 1 ? -*x : *x, signs & 2 ? -*y : *y);
}

// Where a result overflows, turns subnormal or vanishes, and where a formula changes.
static void push_edges(void) {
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

static void unary_functions_are_within_4_ulp(void **state) {
    (void)state;
    EACH (const DType, dtype, ALL(FLOATS)) {
        start(*dtype);
        push_edges();
        double widest = *dtype == TENON_FLOAT32 ? 110 : 750;
        for (int i = 0; i < SWEEP; i++) {
            push_scalars(any_float(i), (Scalar){0});
            push(spread(i, -1, 2), 0);
            push(spread(i, -10, 10), 0);
            push(spread(i, -widest, widest), 0);
        }
        for (Op op = OP_EXP; op <= OP_COS; op++)
            EACH (const char *const, machine, ALL(MACHINES)) {
                run(op, *machine);
                assert_accurate(op, *machine);
            }
    }
}

static void sin_and_cos_survive_cancellation(void **state) {
    (void)state;
    EACH (const DType, dtype, ALL(FLOATS)) {
        start(*dtype);
        for (int i = 0; i < SWEEP; i++) {
            push((double)(i * M_PI_2l), 0);
            push((double)(round(spread(i, -7e5, 7e5)) * M_PI_2l), 0);
            push(spread(i, -0x1p20, 0x1p20), 0);
        }
        for (Op op = OP_SIN; op <= OP_COS; op++)
            EACH (const char *const, machine, ALL(MACHINES)) {
                run(op, *machine);
                assert_accurate(op, *machine);
            }
    }
}

static void log1p_of_abs_is_shorter_and_the_same(void **state) {
    (void)state;
    EACH (const DType, dtype, ALL(FLOATS)) {
        start(*dtype);
        push_edges();
        Program p;
        begin(&p);
        Ref logarithm = kernel_unary(p.k, OP_LOG1P, kernel_unary(p.k, OP_ABS, p.x));
        int operations = finish(&p, logarithm, "x86-64-v3");
        for (int i = 0; i < data.count; i++)
            assert_true(error_in_ulps(element(data.out, i), log1pl(fabs(element(data.x, i)))) <=
                        MAX_ULPS);
        assert_true(operations < run(OP_LOG1P, "x86-64-v3"));
    }
}

static void pow_is_within_4_ulp(void **state) {
    (void)state;
    EACH (const DType, dtype, ALL(FLOATS)) {
        start(*dtype);
        push_special_pairs();
        double widest = *dtype == TENON_FLOAT32 ? 105 : 750;
        for (int i = 1; i < SWEEP; i++) {
            // Exponents that put the result anywhere in the range, which is hardest for x near 1.
            double target = widest * sin(i);
            double any = fabs(scalar_to_double(*dtype, any_float(i)));
            double near_one = spread(i, 0.5, 2);
            push(any, target / log(any));
            push(near_one, target / log(near_one));
            push(spread(i, -10, 10), i % 41 - 20);
        }
        EACH (const char *const, machine, ALL(MACHINES)) {
            run(OP_POW, *machine);
            assert_accurate(OP_POW, *machine);
        }
    }
}

static void pow_is_exact_where_it_can_be(void **state) {
    (void)state;
    EACH (const DType, dtype, ALL(FLOATS)) {
        start(*dtype);
        for (int base = -200; base <= 200; base++) {
            push(base * base, 0.5);
            for (int exponent = 0; exponent < 24 && pow(fabs(base * 1.0), exponent) < 0x1p24;
                 exponent++)
                push(base, exponent);
        }
        EACH (const char *const, machine, ALL(MACHINES)) {
            run(OP_POW, *machine);
            for (int i = 0; i < data.count; i++)
                assert_true(element(data.out, i) == pow(element(data.x, i), element(data.y, i)));
        }
    }
}

// Next to a multiple of the divisor, the quotient rounds up to an integer that is too large.
static void fmod_is_exact(void **state) {
    (void)state;
    EACH (const DType, dtype, ALL(FLOATS)) {
        start(*dtype);
        push_special_pairs();
        for (int i = 1; i < SWEEP; i++) {
            double divisor = scalar_to_double(*dtype, any_float(i));
            push(divisor * trunc(exp2(spread(i, 0, 56))), divisor);
            push(spread(i, -100, 100), sin(i));
        }
        run(OP_FMOD, "x86-64-v3");
        for (int i = 0; i < data.count; i++)
            assert_true(error_in_ulps(element(data.out, i),
                                      fmodl(element(data.x, i), element(data.y, i))) == 0);
    }
}

static void landmarks_are_exact(void **state) {
    (void)state;
    static const struct Landmark {
        Op op;
        double x, expected;
    } LANDMARKS[] = {{OP_EXP, 0, 1},          {OP_EXP, -1e9, 0},         {OP_EXP, -800, 0},
                     {OP_EXPM1, -50, -1},     {OP_EXPM1, -INFINITY, -1}, {OP_LOG, 1, 0},
                     {OP_TANH, 20, 1},        {OP_TANH, -INFINITY, -1},  {OP_ERF, 6, 1},
                     {OP_ERF, -INFINITY, -1}, {OP_SIGMOID, 0, 0.5},      {OP_SIGMOID, 40, 1},
                     {OP_SIGMOID, -800, 0},   {OP_SIGMOID, INFINITY, 1}, {OP_COS, 0, 1}};
    EACH (const struct Landmark, landmark, ALL(LANDMARKS))
        EACH (const DType, dtype, ALL(FLOATS))
            EACH (const char *const, machine, ALL(MACHINES)) {
                start(*dtype);
                push(landmark->x, 0);
                run(landmark->op, *machine);
                if (element(data.out, 0) != landmark->expected)
                    fail_msg("%s %s(%g) is %a", dtype_name(*dtype), op_name(landmark->op),
                             landmark->x, element(data.out, 0));
            }
}

// Speed is the number of instructions, which can be tested on a noisy machine.
static void hot_functions_stay_short(void **state) {
    (void)state;
    static const int OPERATIONS[OP_LIMIT] = {
        [OP_EXP] = 17,     [OP_EXPM1] = 19, [OP_LOG] = 23, [OP_LOG1P] = 23, [OP_TANH] = 15,
        [OP_SIGMOID] = 14, [OP_ERF] = 17,   [OP_SIN] = 22, [OP_COS] = 21};
    start(TENON_FLOAT32);
    push(1, 0);
    for (Op op = OP_EXP; op <= OP_COS; op++)
        assert_in_range(run(op, "x86-64-v3"), 1, OPERATIONS[op]);
}

static void fma_rounds_twice_only_without_the_instruction(void **state) {
    (void)state;
    EACH (const char *const, machine, ALL(MACHINES)) {
        start(TENON_FLOAT32);
        push(1 + 0x1p-20, -1 - 0x1p-19);
        Program p;
        begin(&p);
        finish(&p, kernel_fma(p.k, p.x, p.x, p.y), *machine);
        assert_true(element(data.out, 0) == (machine_named(*machine)->has_fma ? 0x1p-40 : 0));
    }
}

// Casts `data` through each dtype in turn, and compares with scalar_cast. Any NaN equals any other.
static int assert_casts(const char *machine, const DType *chain, int length) {
    Program p;
    begin(&p);
    Ref value = p.x;
    for (int step = 0; step < length; step++)
        value = kernel_cast(p.k, chain[step], value);
    int operations = finish(&p, value, machine);

    DType last = chain[length - 1];
    for (int i = 0; i < data.count; i++) {
        Scalar x = scalar_load(data.dtype, data.x, i), got = scalar_load(last, data.out, i);
        Scalar expected = x;
        for (int step = 0; step < length; step++)
            expected = scalar_cast(chain[step], step ? chain[step - 1] : data.dtype, expected);
        if (got.bits != expected.bits &&
            !(isnan(scalar_to_double(last, got)) && isnan(scalar_to_double(last, expected))))
            fail_msg("%s %#llx to %s on %s is %#llx", dtype_name(data.dtype),
                     (unsigned long long)x.bits, dtype_name(last), machine,
                     (unsigned long long)got.bits);
    }
    return operations;
}

static const DType NARROW[] = {TENON_FLOAT16, TENON_BFLOAT16};

static void every_narrow_float_widens(void **state) {
    (void)state;
    static const DType TARGETS[] = {TENON_FLOAT32,  TENON_FLOAT64, TENON_FLOAT16,
                                    TENON_BFLOAT16, TENON_INT32,   TENON_BOOL};
    EACH (const DType, narrow, ALL(NARROW)) {
        start(*narrow);
        for (uint64_t bits = 0; bits <= UINT16_MAX; bits++)
            push_scalars((Scalar){.bits = bits}, (Scalar){0});
        EACH (const DType, target, ALL(TARGETS))
            EACH (const char *const, machine, ALL(MACHINES))
                assert_casts(*machine, target, 1);
    }
}

// Each 16-bit value, the tie above it, and the floats on either side of the tie.
static void push_values_and_ties(DType narrow) {
    for (uint64_t bits = 0; bits <= UINT16_MAX; bits++) {
        Scalar value = scalar_cast(TENON_FLOAT32, narrow, (Scalar){.bits = bits});
        Scalar tie = {.bits = narrow == TENON_BFLOAT16 ? bits << 16 | 0x8000 : value.bits | 0x1000};
        if (narrow == TENON_FLOAT16 && fabsf(value.f32) < 0x1p-14f)
            tie.f32 = value.f32 + copysignf(0x1p-25f, value.f32);
        push_scalars(value, value);
        for (int step = -1; step <= 1; step++)
            push_scalars((Scalar){.bits = tie.bits + (uint64_t)step}, value);
    }
}

static void float32_rounds_to_nearest_even(void **state) {
    (void)state;
    EACH (const DType, narrow, ALL(NARROW)) {
        start(TENON_FLOAT32);
        push_values_and_ties(*narrow);
        EACH (const char *const, machine, ALL(MACHINES))
            assert_casts(*machine, narrow, 1);
    }
}

static void other_dtypes_narrow_through_float32(void **state) {
    (void)state;
    static const DType SOURCES[] = {TENON_FLOAT32, TENON_FLOAT64, TENON_INT64, TENON_UINT8};
    EACH (const DType, source, ALL(SOURCES)) {
        start(*source);
        push_edges();
        push(1 + 0x1p-8 + 0x1p-40, 0); // a tie only once it is a float32
        push(1 + 0x1p-11 + 0x1p-40, 0);
        for (int i = 0; i < SWEEP; i++)
            push_scalars(any_float(i), (Scalar){0});
        EACH (const DType, narrow, ALL(NARROW))
            EACH (const char *const, machine, ALL(MACHINES))
                assert_casts(*machine, narrow, 1);
    }
}

static void bfloat16_round_trips_round_only_once(void **state) {
    (void)state;
    static const DType TWICE[] = {TENON_BFLOAT16, TENON_FLOAT32, TENON_BFLOAT16, TENON_FLOAT32};
    start(TENON_FLOAT32);
    push_values_and_ties(TENON_BFLOAT16);
    assert_int_equal(assert_casts("x86-64-v3", TWICE, 2), 7);
    assert_int_equal(assert_casts("x86-64-v3", TWICE, 4), 7);

    start(TENON_BFLOAT16);
    push_edges();
    assert_int_equal(assert_casts("x86-64-v3", TWICE + 1, 3), 2);
}

static void push_library_operands(Op op) {
    if (op_arity(op) == 2)
        push_special_pairs();
    else
        EACH (const double, x, ALL(SPECIAL)) {
            push(*x, 0);
            push(-*x, 0);
        }
    // lgamma has no relative accuracy near its negative zeros.
    double lowest = op == OP_LGAMMA ? 0 : -12;
    for (int i = 1; i < 300; i++) {
        push(spread(i, -1, 1), sin(i));
        push(spread(i, lowest, 12), 9 * sin(i));
        push(1 - ldexp(spread(i, 1, 2), -i % 53 - 1), i);
    }
}

static void library_functions_are_within_4_ulp(void **state) {
    (void)state;
    for (Op op = OP_EXP; (int)op < OP_LIMIT; op++)
        EACH (const DType, dtype, ALL(FLOATS)) {
            start(*dtype);
            push_library_operands(op);
            function_table()[function_index(op, *dtype)](data.out, data.x, data.y, data.count);
            assert_accurate(op, "the library");
            if (op > OP_POW && op != OP_FMOD) { // which is inlined too
                assert_int_equal(run(op, "x86-64-v3"), 0);
                assert_accurate(op, "a call");
            }
        }
}

static void library_results_ignore_position(void **state) {
    (void)state;
    for (Op op = OP_EXP; (int)op < OP_LIMIT; op++)
        EACH (const DType, dtype, ALL(FLOATS)) {
            start(*dtype);
            push_library_operands(op);
            ArrayFunction function = function_table()[function_index(op, *dtype)];
            memcpy(data.out, data.x, (size_t)data.count * sizeof(Scalar));
            function(data.out, data.out, op_arity(op) == 2 ? data.y : NULL, data.count);
            for (int i = 0; i < data.count; i++) {
                Scalar x = scalar_load(*dtype, data.x, i), y = scalar_load(*dtype, data.y, i);
                Scalar alone = {0};
                function(&alone, &x, &y, 1);
                assert_int_equal(alone.bits, scalar_load(*dtype, data.out, i).bits);
            }
        }
}

// Programs take floor(log2(x)) and the like, where one ULP is a wrong answer.
static void library_is_exact_on_powers(void **state) {
    (void)state;
    static const struct Inverse {
        Op op;
        double base;
        int lowest, highest;
    } INVERSES[] = {{OP_LOG2, 2, -149, 127}, {OP_LOG10, 10, 0, 10}, {OP_EXP2, 2, -149, 127}};
    EACH (const struct Inverse, inverse, ALL(INVERSES))
        EACH (const DType, dtype, ALL(FLOATS)) {
            start(*dtype);
            for (int n = inverse->lowest; n <= inverse->highest; n++) {
                double power = pow(inverse->base, n);
                push(inverse->op == OP_EXP2 ? n : power, inverse->op == OP_EXP2 ? power : n);
            }
            run(inverse->op, "x86-64-v3");
            for (int i = 0; i < data.count; i++)
                if (element(data.out, i) != element(data.y, i))
                    fail_msg("%s %s(%a) is %a", dtype_name(*dtype), op_name(inverse->op),
                             element(data.x, i), element(data.out, i));
        }
}

static void integer_pow_is_exact_and_wraps(void **state) {
    (void)state;
    static const int64_t CASES[][3] = {{0, 0, 1},
                                       {3, 39, 4052555153018976267},
                                       {-2, 63, INT64_MIN},
                                       {2, 64, 0},
                                       {3, 41, -420491770248316829},
                                       {-7, 3, -343},
                                       {2, -1, 0},
                                       {0, -1, 0},
                                       {1, -5, 1},
                                       {-1, -5, -1},
                                       {-1, -4, 1},
                                       {-1, INT64_MIN, 1},
                                       {-1, INT64_MAX, -1}};
    start(TENON_INT64);
    for (int i = 0; i < COUNT_OF(CASES); i++)
        push_scalars((Scalar){.i64 = CASES[i][0]}, (Scalar){.i64 = CASES[i][1]});
    run(OP_POW, "x86-64-v3");
    for (int i = 0; i < COUNT_OF(CASES); i++)
        assert_int_equal(data.out[i].i64, CASES[i][2]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unary_functions_are_within_4_ulp),
        cmocka_unit_test(sin_and_cos_survive_cancellation),
        cmocka_unit_test(log1p_of_abs_is_shorter_and_the_same),
        cmocka_unit_test(pow_is_within_4_ulp),
        cmocka_unit_test(pow_is_exact_where_it_can_be),
        cmocka_unit_test(fmod_is_exact),
        cmocka_unit_test(landmarks_are_exact),
        cmocka_unit_test(hot_functions_stay_short),
        cmocka_unit_test(fma_rounds_twice_only_without_the_instruction),
        cmocka_unit_test(every_narrow_float_widens),
        cmocka_unit_test(float32_rounds_to_nearest_even),
        cmocka_unit_test(other_dtypes_narrow_through_float32),
        cmocka_unit_test(bfloat16_round_trips_round_only_once),
        cmocka_unit_test(library_functions_are_within_4_ulp),
        cmocka_unit_test(library_results_ignore_position),
        cmocka_unit_test(library_is_exact_on_powers),
        cmocka_unit_test(integer_pow_is_exact_and_wraps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
