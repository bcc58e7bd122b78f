// ONNX's reductions, softmax and running totals.
#include "ops/onnx/onnx.h"

#include <math.h>

// An empty list of axes means all of them, unless the node says that it means none.
static DimSet reduced_dims(Builder *b, const Call *c, const Tensor *x) {
    bool is_empty = !ints_argument(b, c, "axes").count;
    return is_empty && int_argument(b, c, "noop_with_empty_axes")
               ? 0
               : dims_argument(b, c, "axes", rank_of(x));
}

static Tensor *sum(Builder *b, Tensor *x, DimSet dims) {
    return reduce_in_order(b, OP_ADD, x, dims);
}

// The greatest element, unless it is infinite.
static Tensor *finite_peak(Builder *b, Tensor *x, DimSet dims) {
    Tensor *peak = reduce_in_order(b, OP_UPPER, x, dims);
    return only_where(b, with_constant(b, OP_LT, unary(b, OP_ABS, peak), INFINITY), peak);
}

// log(sum(exp(x))) where the greatest x is 0. Its term of 1 would swallow the small ones, so it
// stays out of their sum.
static Tensor *log_of_total(Builder *b, Tensor *x, DimSet dims) {
    Tensor *is_other = with_constant(b, OP_NE, x, 0);
    Tensor *others = sum(b, only_where(b, is_other, unary(b, OP_EXP, x)), dims);
    Tensor *ones = sum(b, cast(b, with_constant(b, OP_EQ, x, 0), x->dtype), dims);
    return unary(b, OP_LOG1P, binary(b, OP_ADD, others, with_constant(b, OP_SUB, ones, 1)));
}

static Tensor *log_sum_exp(Builder *b, Tensor *x, DimSet dims) {
    Tensor *peak = finite_peak(b, x, dims);
    return binary(b, OP_ADD, log_of_total(b, binary(b, OP_SUB, x, peak), dims), peak);
}

static Tensor *log_softmax(Builder *b, Tensor *input, DimSet dims) {
    Tensor *x = as_computed(b, widen(b, input));
    x = binary(b, OP_SUB, x, finite_peak(b, x, dims));
    return finish(b, binary(b, OP_SUB, x, log_of_total(b, x, dims)), input->dtype);
}

// The reduced dimensions are kept.
static Tensor *reduced(Builder *b, const Call *c, Tensor *x, DimSet dims) {
    Tensor *real = dtype_is_float(x->dtype) ? x : cast(b, x, TENON_FLOAT64);
    if (is_operator(c, "ReduceMean"))
        return with_size(b, OP_DIV, sum(b, real, dims), reduced_count(x, dims));
    if (is_operator(c, "ReduceL1"))
        return sum(b, unary(b, OP_ABS, x), dims);
    if (is_operator(c, "ReduceL2"))
        return unary(b, OP_SQRT, sum(b, binary(b, OP_MUL, real, real), dims));
    if (is_operator(c, "ReduceSumSquare"))
        return sum(b, binary(b, OP_MUL, x, x), dims);
    if (is_operator(c, "ReduceLogSum"))
        return unary(b, OP_LOG, sum(b, real, dims));
    if (is_operator(c, "ReduceLogSumExp"))
        return log_sum_exp(b, real, dims);
    return reduce_in_order(b, c->row->op, x, dims);
}

static Tensor *lower_reduce(Builder *b, const Call *c) {
    Tensor *x = operand(c, "data");
    DimSet dims = reduced_dims(b, c, x);
    if (x->dtype == TENON_BOOL && c->row->op != OP_MAX && c->row->op != OP_MIN)
        refuse_dtype(x->dtype);
    Tensor *y = cast(b, reduced(b, c, as_computed(b, widen(b, x)), dims), x->dtype);
    return int_argument(b, c, "keepdims") ? y : drop_dims(b, y, dims);
}

// The last of several extremes is the first from the other end.
static Tensor *lower_position(Builder *b, const Call *c) {
    Tensor *x = operand(c, "data");
    int dim = dim_argument(b, c, "axis", rank_of(x));
    bool takes_last = int_argument(b, c, "select_last_index") && rank_of(x);
    Tensor *place = APPLY(b, c, is_operator(c, "ArgMax") ? "aten::argmax" : "aten::argmin",
                          tensor_value(takes_last ? flip(b, x, DIM_BIT(dim)) : x),
                          int_value(b, dim), bool_value(b, int_argument(b, c, "keepdims")));
    return takes_last ? binary(b, OP_SUB, size_constant(b, place, sizes_of(x)[dim] - 1), place)
                      : place;
}

static Tensor *one_at_greatest(Builder *b, const Call *c, Tensor *x, int dim) {
    if (!count_of(x))
        return finish(b, x, x->dtype);
    Tensor *place =
        APPLY(b, c, "aten::argmax", tensor_value(x), int_value(b, dim), bool_value(b, true));
    return finish(b, binary(b, OP_EQ, place, iota(b, sizes_of(x)[dim], dim, rank_of(x))), x->dtype);
}

// Before opset 13 these work on all the dimensions from the axis on, as one.
static Tensor *lower_softmax(Builder *b, const Call *c) {
    Tensor *input = require_float(operand(c, "input"));
    bool is_flattened = opset_of(c) < 13;
    if (!rank_of(input))
        invalid("the input has no dimensions");
    int dim = wrap_dim(int_argument_or(b, c, "axis", is_flattened ? 1 : -1), rank_of(input));
    Value x = tensor_value(input);
    if (is_flattened)
        x = tensor_value(APPLY(b, c, "aten::flatten", x, int_value(b, dim)));
    Tensor *y = NULL;
    if (is_operator(c, "Hardmax"))
        y = one_at_greatest(b, c, x.tensor, dim);
    else if (is_operator(c, "LogSoftmax"))
        y = log_softmax(b, x.tensor, DIM_BIT(dim));
    else
        y = APPLY(b, c, "aten::softmax", x, int_value(b, dim));
    return reshape(b, y, *layout_of(input));
}

// An exclusive total is the inclusive one, moved on by one place.
static Tensor *lower_running_total(Builder *b, const Call *c) {
    Tensor *x = operand(c, "x");
    if (!rank_of(x))
        invalid("the input has no dimensions");
    int dim = dim_argument(b, c, "axis", rank_of(x));
    DimSet reversed = int_argument(b, c, "reverse") ? DIM_BIT(dim) : 0;
    Value operands[] = {tensor_value(reversed ? flip(b, x, reversed) : x), int_value(b, dim),
                        int_value(b, x->dtype)};
    bool is_logarithm = is_operator(c, "LogCumSumExp");
    const char *plain = c->row->op == OP_ADD ? "aten::cumsum" : "aten::cumprod";
    Tensor *y =
        apply_named(b, c, is_logarithm ? "aten::logcumsumexp" : plain, 3 - is_logarithm, operands)
            .tensor;
    if (int_argument(b, c, "exclusive") && count_of(y)) {
        Tensor *first = constant(b, y, is_logarithm ? -INFINITY : (float)(c->row->op == OP_MUL));
        Tensor *pieces[] = {expand(b, first, resized(y, dim, 1)),
                            narrow(b, y, dim, 0, sizes_of(y)[dim] - 1)};
        y = join_row_major(b, pieces, COUNT_OF(pieces), dim);
    }
    return reversed ? flip(b, y, reversed) : y;
}

#define ALONG_AXES                                                                                 \
    "(aliased Tensor data, Ints? axes=None, *, int keepdims=1, int noop_with_empty_axes=0)"
#define RUNNING "(Tensor x, Ints axis=0, *, int exclusive=0, int reverse=0)"

// clang-format off
const Operator ONNX_REDUCTION_OPERATORS[] = {
    {"onnx::ReduceSum|onnx::ReduceMean|onnx::ReduceL1|onnx::ReduceL2|onnx::ReduceSumSquare|onnx::ReduceLogSum|onnx::ReduceLogSumExp" ALONG_AXES, .lower = lower_reduce, .op = OP_ADD},
    {"onnx::ReduceProd" ALONG_AXES, .lower = lower_reduce, .op = OP_MUL},
    {"onnx::ReduceMax" ALONG_AXES, .lower = lower_reduce, .op = OP_MAX},
    {"onnx::ReduceMin" ALONG_AXES, .lower = lower_reduce, .op = OP_MIN},
    {"onnx::ArgMax|onnx::ArgMin(Tensor data, *, int axis=0, int keepdims=1, int select_last_index=0)", .lower = lower_position},
    {"onnx::Softmax|onnx::LogSoftmax|onnx::Hardmax(Tensor input, *, int? axis=None)", .lower = lower_softmax},
    {"onnx::CumSum|onnx::LogCumSumExp" RUNNING, .lower = lower_running_total, .op = OP_ADD},
    {"onnx::CumProd" RUNNING, .lower = lower_running_total, .op = OP_MUL},
    {0},
};
// clang-format on
