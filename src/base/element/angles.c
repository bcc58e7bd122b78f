// Kernels come here with large angles, whose quadrants are as good as random. The C library
// branches on the quadrant, and spends most of its time on wrong guesses. This has no such branch.
//
// An angle becomes a 64-bit fraction of a turn, so whole turns fall away as the integers wrap.
#include "base/element/angles.h"

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

static const uint64_t QUARTER_TURN = 1ULL << 62;

// The bits of 1 / (2 pi), of which the first word lies before the point.
static const uint64_t TURNS_IN_A_RADIAN[] = {0, 0x28be60db9391054a, 0x7f09d5f47d4d3770,
                                             0x36d8a5664f10e410, 0x7f9458eaf7aef158};

// The 64 bits that follow the first `skipped`.
static uint64_t bits_after(unsigned skipped) {
    const uint64_t *word = &TURNS_IN_A_RADIAN[skipped / 64];
    return word[0] << skipped % 64 | word[1] >> 1 >> (63 - skipped % 64);
}

// |x| is a 24-bit integer times 2^e. The first e bits after the point make whole turns of it, and
// those beyond the next 96 make less than the last bit of the fraction.
static uint64_t fraction_of_turn(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    uint64_t whole = (bits & 0x7fffff) | 0x800000;
    unsigned skipped = 64 + (bits >> 23 & 0xff) - 150;
    uint64_t turn = whole * bits_after(skipped) + (whole * (bits_after(skipped + 64) >> 32) >> 32);
    uint64_t sign = 0 - (uint64_t)(bits >> 31);
    return (turn ^ sign) - sign;
}

// The nearest half turn is taken away, which changes the sign if it is an odd one. For what is
// left, Taylor's series up to the 15th power is within 2^-37.
static inline float sine_of_turn(uint64_t turn) {
    static const double RADIANS[] = {M_PI * 0x1p-64, -M_PI * 0x1p-64};
    double r = (double)(int64_t)(turn << 1) * RADIANS[(turn + QUARTER_TURN) >> 63];
    double s = r * r;
    double s2 = s * s;
    double low = (1 - s * (1.0 / 6)) + s2 * (1.0 / 120 - s * (1.0 / 5040));
    double high =
        (1.0 / 362880 - s * (1.0 / 39916800)) + s2 * (1.0 / 6227020800 - s * (1.0 / 1307674368000));
    return (float)(r * (low + s2 * s2 * high));
}

// A fraction of a turn would lose the last bits of a small angle.
static bool is_large(float x) {
    return fabsf(x) >= 1 && fabsf(x) < INFINITY;
}

float angle_sin(float x) {
    return is_large(x) ? sine_of_turn(fraction_of_turn(x)) : sinf(x);
}

float angle_cos(float x) {
    return is_large(x) ? sine_of_turn(fraction_of_turn(x) + QUARTER_TURN) : cosf(x);
}
