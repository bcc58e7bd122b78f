// The inlined maths functions, as the interpreter runs them for a machine with FMA and one without.
#include "accuracy.h"

#include <string.h>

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

static void exp2_is_within_4_ulp(void **state) {
    (void)state;
    EACH (const DType, dtype, ALL(FLOATS)) {
        start(*dtype);
        push_edges();
        for (int n = 0; n < 2100; n++)
            push_around(n * 0.5 + (n > 2000 ? 30 : 0));
        for (int i = 0; i < SWEEP; i++) {
            push_scalars(any_float(i), (Scalar){0});
            push(spread(i, -160, 160), 0);
        }
        EACH (const char *const, machine, ALL(MACHINES)) {
            run(OP_EXP2, *machine);
            assert_accurate(OP_EXP2, *machine);
        }
    }
}

static void atanh_and_erfinv_are_within_4_ulp(void **state) {
    (void)state;
    static const Op INVERSES[] = {OP_ATANH, OP_ERFINV};
    EACH (const DType, dtype, ALL(FLOATS)) {
        start(*dtype);
        EACH (const double, x, ALL(SPECIAL))
            push_around(*x);
        push_around(3 - 2 * M_SQRT2);     // where atanh's n becomes 1
        push_around(sqrt(1 - exp(-5.0))); // where erfinv changes its polynomial
        for (int i = 0; i < SWEEP / 8; i++) {
            push_scalars(any_float(i), (Scalar){0});
            push(spread(i, -1, 1), 0);
            push(1 - exp2(spread(i, *dtype == TENON_FLOAT32 ? -24 : -53, 0)), 0);
        }
        EACH (const Op, op, ALL(INVERSES))
            EACH (const char *const, machine, ALL(MACHINES)) {
                run(*op, *machine);
                assert_accurate(*op, *machine);
            }
    }
}

// Around its negative zeros only the absolute error is bounded, by that of a result of 1/64.
static void lgamma_is_within_4_ulp(void **state) {
    (void)state;
    start(TENON_FLOAT32);
    push_edges();
    for (int i = 0; i < SWEEP; i++) {
        push_scalars(any_float(i), (Scalar){0});
        push(spread(i, -12, 12), 0);
        push_around(i % 64 * 0.5);
    }
    EACH (const char *const, machine, ALL(MACHINES)) {
        run(OP_LGAMMA, *machine);
        for (int i = 0; i < data.count; i++) {
            double x = element(data.x, i), got = element(data.out, i);
            long double exact = lgammal(x);
            if (x < 0 && fabsl(exact) < 0x1p-6)
                assert_true(fabsl(got - exact) <= MAX_ULPS * 0x1p-29);
            else if (error_in_ulps(got, exact) > MAX_ULPS)
                fail_msg("lgamma(%a) in %s is %a", x, *machine, got);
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
            for (int exponent = 0; exponent < 24; exponent++)
                if (pow(fabs(base * 1.0), exponent) < 0x1p24)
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

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unary_functions_are_within_4_ulp),
        cmocka_unit_test(exp2_is_within_4_ulp),
        cmocka_unit_test(atanh_and_erfinv_are_within_4_ulp),
        cmocka_unit_test(lgamma_is_within_4_ulp),
        cmocka_unit_test(sin_and_cos_survive_cancellation),
        cmocka_unit_test(log1p_of_abs_is_shorter_and_the_same),
        cmocka_unit_test(pow_is_within_4_ulp),
        cmocka_unit_test(pow_is_exact_where_it_can_be),
        cmocka_unit_test(fmod_is_exact),
        cmocka_unit_test(landmarks_are_exact),
        cmocka_unit_test(hot_functions_stay_short),
        cmocka_unit_test(fma_rounds_twice_only_without_the_instruction),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
