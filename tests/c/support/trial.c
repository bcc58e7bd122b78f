#include "trial.h"

#include "support.h"

#include "target/interpreter/interpreter.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

// A kernel is run with new operands until it has met this many, or been run this often.
enum { POINTS = 4096, MOST_ROUNDS = 256 };

static const double SPECIAL[] = {
    0,      0.5,    1,        1.5,       2,         2.5,      8,       32,       64,
    127,    128,    255,      256,       32767,     32768,    65504,   65520,    0x1p31 - 1,
    0x1p31, 0x1p32, 0x1p63,   0x1p64,    0x1p-14,   0x1p-25,  0x1p127, 0x1p1023, 0x1p52 + 1,
    88.5,   1e9,    0x1p-149, 0x1p-1074, 8388607.5, INFINITY, NAN};

// SplitMix64.
static uint64_t random_bits(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

// Floats to be reduced are 1/2, 1 or 2 in size, so that sums and products are exact in any order.
static Scalar random_element(uint64_t *state, DType dtype, bool is_reduced) {
    uint64_t bits = random_bits(state);
    double sign = bits >> 63 ? -1 : 1;
    if (dtype == TENON_BOOL)
        return scalar_from_int(dtype, sign < 0);
    if (is_reduced && dtype_is_float(dtype))
        return scalar_from_double(dtype, ldexp(sign, (int)(bits % 3) - 1));
    switch (random_bits(state) % 4) {
    case 0: return (Scalar){.bits = bits >> (64 - 8 * dtype_size(dtype))};
    case 1: return scalar_from_double(dtype, sign * (double)(bits % 1000003) / 1e5);
    default: return scalar_from_double(dtype, sign * SPECIAL[bits % COUNT_OF(SPECIAL)]);
    }
}

size_t sample_bytes(const Sample *sample, int buffer) {
    return (size_t)(sample->buffers.items[buffer].count *
                    dtype_size(sample->k->buffers.items[buffer]));
}

// Only what is loaded needs new values.
static void fill_operands(Trial *t) {
    const Kernel *k = t->sample->k;
    for (Ref ref = 0; ref < k->instrs.count; ref++) {
        if (kernel_instr(k, ref)->kind != INSTR_LOAD)
            continue;
        int buffer = kernel_access(k, ref)->buffer;
        DType dtype = kernel_dtype(k, ref);
        for (int64_t i = 0; i < t->sample->buffers.items[buffer].count; i++)
            scalar_store(dtype, t->compiled[buffer].pointer, i,
                         random_element(&t->random, dtype, t->sample->reduces));
        memcpy(t->interpreted[buffer].pointer, t->compiled[buffer].pointer,
               sample_bytes(t->sample, buffer));
    }
}

static bool is_from_library(const Kernel *k, int buffer) {
    for (Ref ref = 0; ref < k->instrs.count; ref++) {
        if (kernel_instr(k, ref)->kind != INSTR_STORE || kernel_access(k, ref)->buffer != buffer)
            continue;
        const Instr *value = kernel_instr(k, kernel_instr(k, ref)->operands[VALUE]);
        return value->kind == INSTR_CALL && value->operands[WHEN] == NONE &&
               dtype_is_float(value->dtype);
    }
    return false;
}

// Bit for bit, or within `library_ulps`, except that any NaN equals any other. Prints the first
// difference.
static bool buffer_agrees(const Trial *t, const Kernel *expanded, int buffer) {
    const void *compiled = t->compiled[buffer].pointer;
    const void *interpreted = t->interpreted[buffer].pointer;
    if (!memcmp(compiled, interpreted, sample_bytes(t->sample, buffer)))
        return true;
    DType dtype = t->sample->k->buffers.items[buffer];
    SampleBuffer about = t->sample->buffers.items[buffer];
    uint64_t ulps = is_from_library(expanded, buffer) ? (uint64_t)t->library_ulps : 0;
    for (int64_t i = 0; i < about.count; i++) {
        Scalar got = scalar_load(dtype, compiled, i);
        Scalar expected = scalar_load(dtype, interpreted, i);
        if (got.bits - expected.bits <= ulps || expected.bits - got.bits <= ulps ||
            (isnan(scalar_to_double(dtype, got)) && isnan(scalar_to_double(dtype, expected))))
            continue;
        print_error("%s, %s, %s: element %" PRId64 " is %#" PRIx64 ", not %#" PRIx64 "\n",
                    t->target, t->sample->name, about.name, i, got.bits, expected.bits);
        return false;
    }
    // scalar_load makes every true the same, but a stored one must be 1.
    return dtype != TENON_BOOL;
}

bool trial_agrees(Trial *t, const Kernel *expanded, Launcher launch, const void *code) {
    bool agrees = true;
    int64_t points = kernel_points(expanded, kernel_axes(expanded));
    for (int round = 0; round < MOST_ROUNDS; round++) {
        if (!agrees || round * points >= POINTS)
            break;
        fill_operands(t);
        launch(code, t);
        assert_ok(interpreter_run(expanded, t->interpreted));
        for (int buffer = 0; buffer < expanded->buffers.count; buffer++)
            agrees &= buffer_agrees(t, expanded, buffer);
    }
    return agrees;
}
