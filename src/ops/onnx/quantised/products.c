// Matrix products of codes. Each sums the products of their steps in int32, which is exact, and
// applies the scales to the sums.
#include "ops/onnx/quantised/quantised.h"

Tensor *unit_of_product(Builder *b, Scaling left, Scaling right) {
    return binary(b, OP_MUL, cast(b, require_float(left.scale), TENON_FLOAT32),
                  cast(b, require_float(right.scale), TENON_FLOAT32));
}

Tensor *sums_to_codes(Builder *b, Tensor *sums, Tensor *unit, Scaling result) {
    Tensor *scale = cast(b, require_float(result.scale), TENON_FLOAT32);
    Tensor *steps = binary(b, OP_MUL, cast(b, sums, TENON_FLOAT32), binary(b, OP_DIV, unit, scale));
    return steps_to_codes(b, steps, result.zero, require_bytes(result.zero)->dtype);
}

// ---- Factors ----

// Counted from the end, the dimension that a factor's sums run along.
typedef enum Side { LEFT = 1, RIGHT = 2 } Side;

// One element, or one for each sum: as a vector, or with the factor's own dimensions.
static Tensor *for_each_sum(Builder *b, Tensor *part, Tensor *factor, Side side) {
    if (!part || rank_of(part) < 2 || count_of(part) == 1) {
        int dim = rank_of(factor) < 2 ? NONE : rank_of(factor) - (side == LEFT ? 2 : 1);
        return scaling_along(b, (Scaling){part, NULL}, factor, dim).scale;
    }
    if (size_from_end(part, side) != 1 || !broadcasts_to(b, part, factor))
        invalid("scales or zero points of sizes %s do not fit the %s of a factor of sizes %s",
                shape_text(b, part), side == LEFT ? "rows" : "columns", shape_text(b, factor));
    return part;
}

typedef struct Factor {
    Tensor *steps;
    Scaling scaling;
} Factor;

static Factor factor_of(Builder *b, Tensor *codes, Tensor *scale, Tensor *zero, Side side) {
    Scaling scaling = {for_each_sum(b, scale, codes, side), for_each_sum(b, zero, codes, side)};
    return (Factor){to_steps(b, require_bytes(codes), scaling.zero), scaling};
}

static Factor left_factor(Builder *b, const Call *c, Tensor *codes) {
    return factor_of(b, codes, operand(c, "a_scale?"), operand(c, "a_zero_point"), LEFT);
}

static Factor right_factor(Builder *b, const Call *c, Tensor *codes) {
    return factor_of(b, codes, operand(c, "b_scale?"), operand(c, "b_zero_point"), RIGHT);
}

static Tensor *sums_of(Builder *b, const Call *c, Factor left, Factor right) {
    return APPLY(b, c, "aten::matmul", tensor_value(left.steps), tensor_value(right.steps));
}

// A factor that is a vector leaves the result without one of the dimensions.
static Tensor *unit_of(Builder *b, Factor left, Factor right) {
    Tensor *unit = unit_of_product(b, left.scaling, right.scaling);
    if (rank_of(unit) && rank_of(left.steps) == 1)
        return drop_dims(b, unit, DIM_BIT(rank_of(unit) - 2));
    if (rank_of(unit) && rank_of(right.steps) == 1)
        return drop_dims(b, unit, DIM_BIT(rank_of(unit) - 1));
    return unit;
}

static Tensor *with_addend(Builder *b, Tensor *product, Tensor *addend) {
    if (!addend)
        return product;
    require_same_dtype(product, addend);
    if (!broadcasts_to(b, addend, product))
        invalid("a bias of sizes %s does not broadcast to the product's %s", shape_text(b, addend),
                shape_text(b, product));
    return binary(b, OP_ADD, product, addend);
}

// ---- The operators ----

static Tensor *lower_integer(Builder *b, const Call *c) {
    Factor left = left_factor(b, c, operand(c, "A"));
    return sums_of(b, c, left, right_factor(b, c, operand(c, "B")));
}

static Tensor *lower_linear(Builder *b, const Call *c) {
    Factor left = left_factor(b, c, operand(c, "A"));
    Factor right = right_factor(b, c, operand(c, "B"));
    Tensor *sums = sums_of(b, c, left, right);
    Scaling result = {for_each_sum(b, operand(c, "y_scale"), sums, LEFT),
                      for_each_sum(b, operand(c, "y_zero_point"), sums, LEFT)};
    return sums_to_codes(b, sums, unit_of(b, left, right), result);
}

static Tensor *product_in_floats(Builder *b, const Call *c, Factor left, Factor right) {
    Tensor *sums = cast(b, sums_of(b, c, left, right), TENON_FLOAT32);
    return binary(b, OP_MUL, sums, unit_of(b, left, right));
}

Tensor *dynamic_product(Builder *b, const Call *c, Tensor *x, Tensor *codes, Scaling scaling) {
    Scaling own = dynamic_scaling(b, x);
    Factor left = factor_of(b, values_to_codes(b, x, own, TENON_UINT8), own.scale, own.zero, LEFT);
    return product_in_floats(b, c, left, factor_of(b, codes, scaling.scale, scaling.zero, RIGHT));
}

static Tensor *lower_to_float(Builder *b, const Call *c) {
    Factor left = left_factor(b, c, operand(c, "A"));
    Tensor *product = product_in_floats(b, c, left, right_factor(b, c, operand(c, "B")));
    Tensor *bias = operand(c, "bias");
    return cast(b, with_addend(b, product, bias ? widen(b, bias) : NULL),
                operand(c, "b_scale")->dtype);
}

static Tensor *lower_dynamic(Builder *b, const Call *c) {
    Scaling scaling = {operand(c, "b_scale"), operand(c, "b_zero_point")};
    return with_addend(b, dynamic_product(b, c, operand(c, "A"), operand(c, "B"), scaling),
                       operand(c, "bias"));
}

static Tensor *matrix_operand(Builder *b, Tensor *x, bool is_transposed) {
    if (rank_of(x) != 2)
        invalid("the factors must be matrices, but one has sizes %s", shape_text(b, x));
    return is_transposed ? transpose(b, x, 0, 1) : x;
}

// C is in the unit of the sums. Without a scale for the result, that is float32.
static Tensor *lower_gemm(Builder *b, const Call *c) {
    Factor left =
        left_factor(b, c, matrix_operand(b, operand(c, "A"), int_argument(b, c, "transA")));
    Factor right =
        right_factor(b, c, matrix_operand(b, operand(c, "B"), int_argument(b, c, "transB")));
    Tensor *sums = with_addend(b, sums_of(b, c, left, right), operand(c, "C"));
    Tensor *unit = with_constant(b, OP_MUL, unit_of(b, left, right), float_argument(b, c, "alpha"));
    Scaling result = whole_scaling(b, operand(c, "y_scale"), operand(c, "y_zero_point"));
    if (!result.scale != !result.zero)
        invalid("y_scale and y_zero_point must be given together");
    return result.scale ? sums_to_codes(b, sums, unit, result)
                        : binary(b, OP_MUL, cast(b, sums, TENON_FLOAT32), unit);
}

// clang-format off
#define FACTORS "(Tensor A, Tensor a_scale, Tensor a_zero_point, Tensor B, Tensor b_scale, Tensor b_zero_point, "

const Operator ONNX_QUANTISED_PRODUCT_OPERATORS[] = {
    {"onnx::MatMulInteger(Tensor A, Tensor B, Tensor? a_zero_point=None, Tensor? b_zero_point=None)", .lower = lower_integer},
    {"onnx::QLinearMatMul" FACTORS "Tensor y_scale, Tensor y_zero_point)", .lower = lower_linear},
    {"microsoft::MatMulIntegerToFloat(Tensor A, Tensor B, Tensor a_scale, Tensor b_scale, Tensor? a_zero_point=None, Tensor? b_zero_point=None, Tensor? bias=None)", .lower = lower_to_float},
    {"microsoft::DynamicQuantizeMatMul(Tensor A, Tensor B, Tensor b_scale, Tensor? b_zero_point=None, Tensor? bias=None)", .lower = lower_dynamic},
    {"microsoft::QGemm" FACTORS "Tensor? C=None, Tensor? y_scale=None, Tensor? y_zero_point=None, *, float alpha=1.0, int transA=0, int transB=0)", .lower = lower_gemm},
    {0},
};
// clang-format on
