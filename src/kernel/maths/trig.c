// sin and cos.
//
// With |x| = n pi/2 + r and |r| <= pi/4, the result is +-sin(r) or +-cos(r), by the last two bits
// of n. Near a multiple of pi/2 nearly every bit of x cancels, so pi/2 is subtracted in pieces. Far
// from zero that would take too many, and the C library is called instead.
#include "kernel/maths/builder.h"
#include "kernel/maths/coefficients.h"

#include <math.h>

// In float32, the error of x * 2/pi must keep r within the range that was fitted. In float64, n
// times a piece must be exact. Both cover the angles of rotary embeddings of long sequences.
static double largest_inlined(const Maths *m) {
    return is_single(m) ? 0x1p18 : 0x1p20;
}

// x - n pi/2. Without FMA, float32 would need pieces of 6 bits, so it borrows float64.
static Ref remove_quarter_turns(const Maths *m, Ref x, Ref n) {
    if (is_single(m) && !m->has_fma) {
        Maths wide = maths_in(m->k, TENON_FLOAT64, false);
        Ref r = remove_quarter_turns(&wide, kernel_cast(m->k, wide.dtype, x),
                                     kernel_cast(m->k, wide.dtype, n));
        return kernel_cast(m->k, m->dtype, r);
    }
    const double *pieces = is_single(m) ? HALF_PI_32 : HALF_PI_64;
    int count = is_single(m) ? COUNT_OF(HALF_PI_32) : COUNT_OF(HALF_PI_64);
    for (int i = 0; i < count; i++)
        x = multiply_add(m, n, number(m, -pieces[i]), x);
    return x;
}

Ref maths_sin_or_cos(const Maths *m, Op op, Ref x) {
    // cos is sin a quarter turn later, which only the count of turns needs to know.
    Ref size = absolute(m, x);
    Ref shifter = number(m, rounder(m) + (op == OP_COS));
    Ref shifted = multiply_add(m, size, number(m, M_2_PI), shifter);
    Ref turns = to_bits(m, shifted);
    Ref r = remove_quarter_turns(m, size, subtract(m, shifted, shifter));

    Ref square = multiply(m, r, r);
    Ref sine = multiply_add(m, multiply(m, r, square), evaluate(m, FITTED(m, SIN), square), r);
    Ref cosine = multiply_add(m, square, evaluate(m, FITTED(m, COS), square), number(m, 1));

    // Each of the two bits is moved to the sign's place, which is where a blend looks.
    int sign_place = 8 * dtype_size(m->dtype) - 1;
    Ref odd = less(m, shift_left(m, turns, sign_place), integer(m, 0));
    Ref flips = shift_left(m, turns, sign_place - 1);
    if (op == OP_SIN)
        flips = bit_xor(m, flips, to_bits(m, x));
    Ref inlined = flip_sign(m, where(m, odd, cosine, sine), sign_of(m, flips));
    return kernel_call(m->k, op, x, NONE, less(m, number(m, largest_inlined(m)), size), inlined);
}
