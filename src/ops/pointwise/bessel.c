// Bessel functions of orders 0 and 1. Near 0 each is a polynomial in x^2, with a logarithm for
// those of the second kind. Further out it is a wave or an exponential, over sqrt(x), which
// polynomials in 1 / x correct.
#include "ops/pointwise/coefficients.h"

#include <math.h>

typedef struct Order {
    bool is_one;
    const Fit *i_near, *i_far, *k_near, *k_far, *j_near, *y_near, *modulus, *phase;
} Order;

// Where the fits for large x begin.
enum { I_FAR = 8, K_FAR = 2, WAVE_FAR = 5 };

static Order order_of(const Call *c) {
    if (name_has(c, "1"))
        return (Order){true,     &I1_NEAR, &I1_FAR,   &K1_NEAR, &K1_FAR,
                       &J1_NEAR, &Y1_NEAR, &MODULUS1, &PHASE1};
    return (Order){false,    &I0_NEAR, &I0_FAR,   &K0_NEAR, &K0_FAR,
                   &J0_NEAR, &Y0_NEAR, &MODULUS0, &PHASE0};
}

// For order 1, the polynomial is multiplied by `factor`, which is x or its reciprocal.
static Tensor *near_zero(Builder *b, Order order, const Fit *fit, Tensor *x, Tensor *factor) {
    Tensor *y = evaluate_fit(b, fit, binary(b, OP_MUL, x, x));
    return order.is_one ? binary(b, OP_MUL, y, factor) : y;
}

static Tensor *far_out(Builder *b, const Fit *fit, Tensor *x) {
    return binary(b, OP_DIV, evaluate_fit(b, fit, reciprocal(b, x)), unary(b, OP_SQRT, x));
}

// Those of the first kind are even for order 0, and odd for order 1.
static Tensor *with_symmetry(Builder *b, Order order, Tensor *y, Tensor *x) {
    return order.is_one ? where(b, with_constant(b, OP_LT, x, 0), unary(b, OP_NEG, y), y) : y;
}

// ---- I, which grows, and K, which decays. Their scaled forms lack the exponential ----

static Tensor *lower_i(Builder *b, const Call *c) {
    if (name_has(c, "modified"))
        refuse_narrow_floats(c);
    Order order = order_of(c);
    Tensor *x = unary(b, OP_ABS, operand(c, "self"));
    Tensor *near = near_zero(b, order, order.i_near, x, x);
    Tensor *far = far_out(b, order.i_far, x);
    if (name_has(c, "0e") || name_has(c, "1e"))
        near = binary(b, OP_MUL, near, unary(b, OP_EXP, unary(b, OP_NEG, x)));
    else
        far = binary(b, OP_MUL, far, unary(b, OP_EXP, x));
    Tensor *y = where(b, with_constant(b, OP_LE, x, I_FAR), near, far);
    return with_symmetry(b, order, y, operand(c, "self"));
}

static Tensor *lower_k(Builder *b, const Call *c) {
    refuse_narrow_floats(c);
    Order order = order_of(c);
    Tensor *x = operand(c, "self");
    Tensor *logarithm = unary(b, OP_LOG, with_constant(b, OP_MUL, x, 0.5));
    Tensor *near = multiply_add(b, order.is_one ? logarithm : unary(b, OP_NEG, logarithm),
                                near_zero(b, order, order.i_near, x, x),
                                near_zero(b, order, order.k_near, x, reciprocal(b, x)));
    Tensor *far = far_out(b, order.k_far, x);
    if (name_has(c, "scaled"))
        near = binary(b, OP_MUL, near, unary(b, OP_EXP, x));
    else
        far = binary(b, OP_MUL, far, unary(b, OP_EXP, unary(b, OP_NEG, x)));
    Tensor *y = where(b, with_constant(b, OP_LE, x, K_FAR), near, far);
    return where(b, with_constant(b, OP_EQ, x, 0), constant(b, x, INFINITY), y);
}

// ---- J and Y, which are the cosine and the sine of one wave ----

static void require_float32(const Call *c) {
    refuse_narrow_floats(c);
    if (c->dtype == TENON_FLOAT64)
        unsupported(
            "eager's float64 results are up to 1e-6 from the true ones, which Tenon would give");
}

static Tensor *wave(Builder *b, Order order, Op op, Tensor *x) {
    Tensor *angle = binary(b, OP_ADD, x, evaluate_fit(b, order.phase, reciprocal(b, x)));
    return binary(b, OP_MUL, far_out(b, order.modulus, x), unary(b, op, angle));
}

static Tensor *lower_j(Builder *b, const Call *c) {
    require_float32(c);
    Order order = order_of(c);
    Tensor *x = unary(b, OP_ABS, operand(c, "self"));
    Tensor *near = near_zero(b, order, order.j_near, x, x);
    Tensor *far = wave(b, order, OP_COS, with_constant(b, OP_MAX, x, WAVE_FAR));
    Tensor *y = where(b, with_constant(b, OP_LE, x, WAVE_FAR), near, far);
    return with_symmetry(b, order, y, operand(c, "self"));
}

static Tensor *lower_y(Builder *b, const Call *c) {
    require_float32(c);
    Order order = order_of(c);
    Tensor *x = operand(c, "self");
    Tensor *near = multiply_add(b, with_constant(b, OP_MUL, unary(b, OP_LOG, x), M_2_PI),
                                near_zero(b, order, order.j_near, x, x),
                                near_zero(b, order, order.y_near, x, reciprocal(b, x)));
    Tensor *far = wave(b, order, OP_SIN, with_constant(b, OP_MAX, x, WAVE_FAR));
    Tensor *y = where(b, with_constant(b, OP_LE, x, WAVE_FAR), near, far);
    return where(b, with_constant(b, OP_EQ, x, 0), constant(b, x, -INFINITY), y);
}

static Tensor *lower_spherical_j0(Builder *b, const Call *c) {
    refuse_narrow_floats(c);
    Tensor *x = unary(b, OP_ABS, operand(c, "self"));
    Tensor *y = binary(b, OP_DIV, unary(b, OP_SIN, x), x);
    y = where(b, with_constant(b, OP_EQ, x, 0), constant(b, x, 1), y);
    return zero_where(b, with_constant(b, OP_EQ, x, INFINITY), y);
}

// clang-format off
const Operator BESSEL_OPERATORS[] = {
    {"i0|special_i0|special_i0e|special_i1|special_i1e(Tensor self)", TO_FLOAT, .lower = lower_i},
    {"special_modified_bessel_i0|special_modified_bessel_i1(Tensor self)", TO_FLOAT, .lower = lower_i},
    {"special_modified_bessel_k0|special_modified_bessel_k1(Tensor self)", TO_FLOAT, .lower = lower_k},
    {"special_scaled_modified_bessel_k0|special_scaled_modified_bessel_k1(Tensor self|x)", TO_FLOAT, .lower = lower_k},
    {"special_bessel_j0|special_bessel_j1(Tensor self)", TO_FLOAT, .lower = lower_j},
    {"special_bessel_y0|special_bessel_y1(Tensor self)", TO_FLOAT, .lower = lower_y},
    {"special_spherical_bessel_j0(Tensor self|x)", TO_FLOAT, .lower = lower_spherical_j0},
    {0},
};
// clang-format on
