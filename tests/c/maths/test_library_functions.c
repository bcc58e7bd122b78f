// The functions that kernels call rather than inline: those of base/element/functions.c.
#include "accuracy.h"
#include "base/element/functions.h"

#include <string.h>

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
            if (op > OP_POW && op != OP_FMOD) {
                bool is_inlined = op == OP_EXP2 || op == OP_ATANH || op == OP_ERFINV ||
                                  (op == OP_LGAMMA && *dtype == TENON_FLOAT32);
                assert_int_equal(run(op, "x86-64-v3") > 0, is_inlined);
                assert_accurate(op, "a kernel");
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
        cmocka_unit_test(library_functions_are_within_4_ulp),
        cmocka_unit_test(library_results_ignore_position),
        cmocka_unit_test(library_is_exact_on_powers),
        cmocka_unit_test(integer_pow_is_exact_and_wraps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
