// Draws. Each has a key of its own, and counts its elements in the order of their memory.
#include "ops/table/table.h"

#include <math.h>

// As int32. A captured CUDA graph would replay the key, which only the host's generator can avoid.
static Tensor *random_bits(Builder *b, const Layout *layout) {
    leave_to_host_on_gpu(b);
    PrimGraph *g = &b->prims;
    int64_t count = max_int(layout_count(layout), 1);
    // Nothing may be decided from a seed, so even one element is an array.
    Prim places = count > 1 ? prim_iota(g, count) : prim_copy(g, prim_iota(g, 1), 1);
    Prim operands[] = {prim_apply(g, OP_CAST, TENON_INT32, &places), prim_seed(g), prim_seed(g)};
    if (count > UINT32_MAX) {
        Prim high =
            prim_apply(g, OP_SHR, TENON_INT64,
                       (Prim[]){places, prim_constant(g, TENON_INT64, (Scalar){.i64 = 32})});
        operands[2] = prim_apply(g, OP_XOR, TENON_INT32,
                                 (Prim[]){operands[2], prim_apply(g, OP_CAST, TENON_INT32, &high)});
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
    int digits = dtype == TENON_FLOAT64    ? 53
                 : dtype == TENON_FLOAT16  ? 11
                 : dtype == TENON_BFLOAT16 ? 8
                                           : 24;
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
