// Random numbers. An element's bits are a hash of its position in memory and of a key, so kernels
// need no state. Each draw has a key of its own, which is new in every run.
#include "ops/algebra/algebra.h"

#include <math.h>

// As int32. Where launches can be recorded and replayed, a replay would repeat the key. Only the
// host's generator can avoid that.
static Tensor *random_bits(Builder *b, const Layout *layout) {
    leave_to_host_libraries(b);
    PrimGraph *g = &b->prims;
    int64_t count = max_int(layout_count(layout), 1);
    // Uniform primitives are evaluated before the key is drawn, so even one element is an array.
    Prim places = count > 1 ? prim_iota(g, count) : prim_copy(g, prim_iota(g, 1), 1);
    Prim operands[] = {apply_cast(b, places, TENON_INT32), prim_seed(g), prim_seed(g)};
    if (count > UINT32_MAX) { // the position's upper half goes into the key
        Prim high =
            apply_binary(b, OP_SHR, places, prim_constant(g, TENON_INT64, (Scalar){.i64 = 32}));
        operands[2] = apply_binary(b, OP_XOR, operands[2], apply_cast(b, high, TENON_INT32));
    }
    Prim bits = layout_count(layout) ? prim_apply(g, OP_RANDOM, TENON_INT32, operands)
                                     : prim_constant(g, TENON_INT32, (Scalar){0});
    return tensor_create(b, bits, layout);
}

static Tensor *low_bits(Builder *b, Tensor *x, int bits) {
    return binary(b, OP_AND, x, int_constant(b, x, (int64_t)(((uint64_t)1 << bits) - 1)));
}

Tensor *random_integers(Builder *b, const Layout *layout, int bits) {
    if (bits < 32)
        return low_bits(b, random_bits(b, layout), bits);
    Tensor *high = cast(b, random_bits(b, layout), TENON_INT64);
    Tensor *low = low_bits(b, cast(b, random_bits(b, layout), TENON_INT64), 32);
    return low_bits(b, binary(b, OP_OR, with_constant(b, OP_SHL, high, 32), low), bits);
}

Tensor *random_fractions(Builder *b, const Layout *layout, DType dtype) {
    static const int DIGITS[] = {
        [TENON_FLOAT64] = 53, [TENON_FLOAT32] = 24, [TENON_FLOAT16] = 11, [TENON_BFLOAT16] = 8};
    int digits = DIGITS[dtype];
    Tensor *whole =
        cast(b, random_integers(b, layout, digits), dtype == TENON_FLOAT64 ? dtype : TENON_FLOAT32);
    return with_constant(b, OP_MUL, whole, ldexp(1, -digits));
}

// Box and Muller's transform. One minus a fraction is never zero.
Tensor *random_normals(Builder *b, const Layout *layout, DType dtype) {
    DType wide = dtype == TENON_FLOAT64 ? dtype : TENON_FLOAT32;
    Tensor *fraction = random_fractions(b, layout, wide);
    Tensor *logarithm = unary(b, OP_LOG, one_minus(b, fraction));
    Tensor *angle = with_constant(b, OP_MUL, random_fractions(b, layout, wide), 2 * M_PI);
    return binary(b, OP_MUL, unary(b, OP_SQRT, with_constant(b, OP_MUL, logarithm, -2)),
                  unary(b, OP_COS, angle));
}

Tensor *random_truths(Builder *b, const Layout *layout, Tensor *probability) {
    bool is_wide = probability->dtype == TENON_FLOAT64 && !probability->is_number;
    Tensor *fraction = random_fractions(b, layout, is_wide ? TENON_FLOAT64 : TENON_FLOAT32);
    return binary(b, OP_LT, fraction, cast(b, probability, fraction->dtype));
}
