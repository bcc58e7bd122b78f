// ONNX's random operators. The specification names no generator, so a node's `seed` could not give
// the numbers of another runtime. It is not used: every draw comes from Tenon's own generator.
#include "ops/onnx/onnx.h"

static Tensor *lower_random(Builder *b, const Call *c) {
    Tensor *like = operand(c, "input?");
    Layout layout = like ? row_major_like(like) : sizes_argument(b, c, "shape?");
    DType dtype = type_argument(b, c, "dtype", like ? like->dtype : TENON_FLOAT32);
    if (!dtype_is_float(dtype))
        invalid("the result must be a float, but is %s", dtype_name(dtype));
    bool is_normal = name_has(c, "Normal");
    Tensor *x = (is_normal ? random_normals : random_fractions)(b, &layout, dtype);
    Tensor *start = operand(c, "mean|low");
    Tensor *scale = cast(b, operand(c, "scale|high"), x->dtype);
    start = cast(b, start, x->dtype);
    return finish(b, multiply_add(b, x, is_normal ? scale : binary(b, OP_SUB, scale, start), start),
                  dtype);
}

static Tensor *lower_bernoulli(Builder *b, const Call *c) {
    Tensor *p = require_float(operand(c, "input"));
    return cast(b, APPLY(b, c, "aten::bernoulli", tensor_value(p)),
                type_argument(b, c, "dtype", p->dtype));
}

// The input holds the logarithms of weights.
static Tensor *lower_multinomial(Builder *b, const Call *c) {
    DType dtype = type_argument(b, c, "dtype", TENON_INT32);
    if (rank_of(operand(c, "input")) != 2 || (dtype != TENON_INT32 && dtype != TENON_INT64))
        invalid("the input must have 2 dimensions, and the result be int32 or int64");
    Tensor *p =
        APPLY(b, c, "aten::softmax", tensor_value(widen(b, operand(c, "input"))), int_value(b, 1));
    return cast(b,
                APPLY(b, c, "aten::multinomial", tensor_value(p), argument(c, "sample_size"),
                      bool_value(b, true)),
                dtype);
}

// Before opset 10 the mask has the data's type.
static Value lower_dropout(Builder *b, const Call *c) {
    Tensor *x = operand(c, "data");
    Tensor *kept = finish_as(b, bool_value(b, true).tensor,
                             opset_of(c) < 10 ? x->dtype : TENON_BOOL, row_major_like(x));
    if (!is_given(c, "training_mode") || float_argument(b, c, "training_mode") == 0)
        return RESULTS(b, c, x, kept);
    double ratio = is_given(c, "ratio") ? float_argument(b, c, "ratio") : 0.5;
    if (!(ratio >= 0 && ratio < 1))
        invalid("the ratio must be at least 0 and less than 1, but is %g", ratio);
    Value operands[] = {tensor_value(x), float_value(b, ratio), bool_value(b, true)};
    return ratio == 0 ? RESULTS(b, c, x, kept)
                      : apply_named(b, c, "aten::native_dropout", COUNT_OF(operands), operands);
}

#define DRAWN "int? dtype=None, float? seed=None)"

// clang-format off
const Operator ONNX_RANDOM_OPERATORS[] = {
    {"onnx::RandomNormal(*, int[] shape, float mean=0, float scale=1, " DRAWN, .lower = lower_random},
    {"onnx::RandomNormalLike(Tensor input, *, float mean=0, float scale=1, " DRAWN, .lower = lower_random},
    {"onnx::RandomUniform(*, int[] shape, float low=0, float high=1, " DRAWN, .lower = lower_random},
    {"onnx::RandomUniformLike(Tensor input, *, float low=0, float high=1, " DRAWN, .lower = lower_random},
    {"onnx::Bernoulli(Tensor input, *, " DRAWN, .lower = lower_bernoulli},
    {"onnx::Multinomial(Tensor input, *, int sample_size=1, " DRAWN, .lower = lower_multinomial},
    {"onnx::Dropout(aliased Tensor data, Floats? ratio=None, Tensor? training_mode=None, *, int? seed=None)", PLAIN, SOME, .lower_value = lower_dropout},
    {0},
};
// clang-format on
