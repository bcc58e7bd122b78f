// Conversions to and from 16-bit floats, for a machine with instructions for them and one without.
#include "accuracy.h"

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

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_narrow_float_widens),
        cmocka_unit_test(float32_rounds_to_nearest_even),
        cmocka_unit_test(other_dtypes_narrow_through_float32),
        cmocka_unit_test(bfloat16_round_trips_round_only_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
