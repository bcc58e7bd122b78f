// ONNX's products of matrices, other than MatMul, and determinants.
#include "ops/onnx/layers/layers.h"
#include "ops/tensor/selection.h"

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
    require_same_dtype(x, addend);
    if (!broadcasts_to(b, addend, y))
        invalid("a C of sizes %s does not broadcast to the product's %s", shape_text(b, addend),
                shape_text(b, y));
    addend = scaled(b, widen(b, addend), beta);
    DType dtype = promote_types(y->dtype, addend->dtype);
    return finish(b, binary(b, OP_ADD, cast(b, y, dtype), cast(b, addend, dtype)), x->dtype);
}

// Each row of x times the matrices of its `choices` groups. The rows are sorted by group, so that
// each matrix is read once.
static Tensor *multiply_by_group(Builder *b, const Call *c, Tensor *x, Tensor *matrices,
                                 Tensor *groups, int64_t choices) {
    Tensor *order =
        clamp_index(b, APPLY(b, c, "aten::argsort", tensor_value(groups)), count_of(groups));
    Tensor *is_within = binary(b, OP_LE, groups, iota(b, sizes_of(matrices)[0], 0, 2));
    Tensor *ends = reduce(b, OP_ADD, cast(b, is_within, TENON_INT64), DIM_BIT(1), DROP_DIMS);
    Tensor *rows = take(b, x, 0, with_size(b, OP_DIV, order, choices));
    Tensor *sorted = APPLY(b, c, "transformers::grouped_mm_fallback", tensor_value(rows),
                           tensor_value(matrices), tensor_value(ends));
    Tensor *y = zeros(b, x, row_major_like(sorted));
    write_selection(b, select_slices(b, y, 0, order), sorted, OP_COPY);
    return y;
}

static Tensor *lower_grouped_product(Builder *b, const Call *c) {
    Tensor *x = require_float(operand(c, "input"));
    Tensor *matrices = operand(c, "weights");
    Tensor *groups = operand(c, "group_indices");
    Tensor *bias = operand(c, "bias");
    if (rank_of(x) != 2 || rank_of(matrices) != 3 || rank_of(groups) != 2)
        invalid("the input and the indices must be matrices, and the weights a batch of them");
    matrices = int_argument(b, c, "transB") ? transpose(b, matrices, 1, 2) : matrices;
    const int64_t *sizes = sizes_of(matrices);
    Layout result =
        checked_layout(3, (int64_t[]){sizes_of(groups)[0], sizes_of(groups)[1], sizes[2]});
    require_sizes(b, "the input", x, (Layout){2, .sizes = {result.sizes[0], sizes[1]}});
    require_sizes(b, "the bias", bias, (Layout){2, .sizes = {sizes[0], sizes[2]}});
    require_same_dtype(x, matrices);
    require_same_dtype(x, bias ? bias : x);
    require_index_dtype(groups);
    if (!layout_count(&result))
        return zeros(b, x, result);
    groups = checked_index(b, flatten(b, groups), sizes[0], REFUSE_NEGATIVE, TENON_ERROR_INDEX);
    Tensor *y = widen(b, multiply_by_group(b, c, x, matrices, groups, result.sizes[1]));
    y = bias ? binary(b, OP_ADD, y, widen(b, take(b, bias, 0, groups))) : y;
    return reshape(b, cast(b, y, x->dtype), result);
}

static Tensor *lower_einsum(Builder *b, const Call *c) {
    Values factors = items_argument(b, c, "Inputs");
    EACH (const Value, factor, factors)
        require_same_dtype(factor->tensor, factors.items[0].tensor);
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
    {"onnx::GroupedMatMul(Tensor input, Tensor weights, Tensor group_indices, Tensor? bias=None, *, int transB=0)", .lower = lower_grouped_product},
    {"onnx::Einsum(items_aliased Tensor[] Inputs, *, str equation)", .lower = lower_einsum},
    {"onnx::Det(Tensor X)", .lower = lower_det},
    {0},
};
// clang-format on
