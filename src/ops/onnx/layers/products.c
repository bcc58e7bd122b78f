// ONNX's products of matrices, other than MatMul, and determinants.
#include "ops/onnx/layers/layers.h"

// Integers are scaled in float64, unless the factor is 1.
static Tensor *scaled(Builder *b, Tensor *x, double factor) {
    if (factor == 1)
        return x;
    return with_constant(b, OP_MUL, dtype_is_float(x->dtype) ? x : cast(b, x, TENON_FLOAT64),
                         factor);
}

// From opset 29, A may have any number of dimensions before its last.
static Tensor *lower_gemm(Builder *b, const Call *c) {
    Tensor *x = operand(c, "A");
    Tensor *weight = operand(c, "B");
    Tensor *addend = operand(c, "C");
    if (rank_of(weight) != 2 || (rank_of(x) != 2 && opset_of(c) < 29))
        invalid("A and B must be matrices, but have sizes %s and %s", shape_text(b, x),
                shape_text(b, weight));
    if (int_argument(b, c, "transA") && rank_of(x) > 1)
        x = transpose(b, x, rank_of(x) - 2, rank_of(x) - 1);
    weight = int_argument(b, c, "transB") ? weight : transpose(b, weight, 0, 1);
    Tensor *y = scaled(b, linear(b, x, weight, NULL), float_argument(b, c, "alpha"));
    double beta = float_argument(b, c, "beta");
    if (!addend || beta == 0)
        return finish(b, y, x->dtype);
    require_one_dtype(x, addend);
    if (!broadcasts_to(b, addend, y))
        invalid("a C of sizes %s does not broadcast to the product's %s", shape_text(b, addend),
                shape_text(b, y));
    addend = scaled(b, widen(b, addend), beta);
    DType dtype = promote_types(y->dtype, addend->dtype);
    return finish(b, binary(b, OP_ADD, cast(b, y, dtype), cast(b, addend, dtype)), x->dtype);
}

static Tensor *lower_einsum(Builder *b, const Call *c) {
    Values factors = items_argument(b, c, "Inputs");
    EACH (const Value, factor, factors)
        require_one_dtype(factor->tensor, factors.items[0].tensor);
    Tensor *y = APPLY(b, c, "aten::einsum", argument(c, "equation"), argument(c, "Inputs"));
    return cast(b, y, factors.items[0].tensor->dtype);
}

static Tensor *lower_det(Builder *b, const Call *c) {
    Tensor *x = require_float(operand(c, "X"));
    return cast(b, APPLY(b, c, "aten::linalg_det", tensor_value(widen(b, x))), x->dtype);
}

// clang-format off
const Operator ONNX_PRODUCT_OPERATORS[] = {
    {"onnx::Gemm(Tensor A, Tensor B, Tensor? C=None, *, float alpha=1, float beta=1, int transA=0, int transB=0)", .lower = lower_gemm},
    {"onnx::Einsum(items_aliased Tensor[] Inputs, *, str equation)", .lower = lower_einsum},
    {"onnx::Det(Tensor X)", .lower = lower_det},
    {0},
};
// clang-format on
