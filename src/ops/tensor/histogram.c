// Counts of the elements that fall in each of some bins. Each is a scatter that adds.
#include "ops/builtin/builtin.h"
#include "ops/tensor/selection.h"

#include <math.h>

typedef struct Bounds {
    Tensor *low;
    Tensor *high;
} Bounds;

// As float64. Equal bounds stand for those of the elements, and if these are equal too, for one
// more on either side.
static Bounds find_bounds(Builder *b, const Call *c, Tensor *x) {
    Bounds bounds = {cast(b, operand(c, "min"), TENON_FLOAT64),
                     cast(b, operand(c, "max"), TENON_FLOAT64)};
    if (decide_truth(b, binary(b, OP_EQ, bounds.low, bounds.high)) && count_of(x)) {
        bounds.low = cast(b, reduce(b, OP_MIN, x, all_dims(x), DROP_DIMS), TENON_FLOAT64);
        bounds.high = cast(b, reduce(b, OP_MAX, x, all_dims(x), DROP_DIMS), TENON_FLOAT64);
    }
    Tensor *margin = cast(b, binary(b, OP_EQ, bounds.low, bounds.high), TENON_FLOAT64);
    bounds =
        (Bounds){binary(b, OP_SUB, bounds.low, margin), binary(b, OP_ADD, bounds.high, margin)};
    Tensor *width = binary(b, OP_SUB, bounds.high, bounds.low);
    Tensor *is_good =
        binary(b, OP_AND, is_positive(b, width), with_constant(b, OP_LT, width, INFINITY));
    require_none(b, unary(b, OP_NOT, is_good), TENON_ERROR_INVALID,
                 "the range must be finite, and max must be larger than min");
    return bounds;
}

// The last bin includes its upper bound. What lies outside the range, or is NaN, is not counted.
static Tensor *lower_histc(Builder *b, const Call *c) {
    Tensor *input = operand(c, "self");
    int64_t bins = int_argument(b, c, "bins");
    if (bins < 1 || bins > MAX_ELEMENTS)
        invalid("bins must be > 0");
    // CUDA counts integers too, and the CPU rounds every step for 16-bit floats.
    if (dtype_is_narrow_float(input->dtype) || !(dtype_is_float(input->dtype) || follows_cuda(b)))
        refuse_dtype(input->dtype);
    Tensor *x = flatten(b, dtype_is_float(input->dtype) ? input : cast(b, input, TENON_FLOAT64));
    Bounds bounds = find_bounds(b, c, x);
    Tensor *low = cast(b, bounds.low, x->dtype);
    Tensor *high = cast(b, bounds.high, x->dtype);
    Tensor *scaled = with_size(b, OP_MUL, binary(b, OP_SUB, x, low), bins);
    Tensor *bin = cast(b, binary(b, OP_DIV, scaled, binary(b, OP_SUB, high, low)), TENON_INT64);
    bin = where(b, is_between(b, x, low, high), clamp_index(b, bin, bins),
                size_constant(b, bin, bins));
    Tensor *ones = expand(b, constant(b, bin, 1), *layout_of(x));
    return finish(b, sum_at(b, ones, bin, bins), input->dtype);
}

static Tensor *lower_bincount(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Tensor *weights = operand(c, "weights");
    int64_t bins = int_argument(b, c, "minlength");
    if (!dtype_is_integer(x->dtype))
        refuse_dtype(x->dtype);
    if (rank_of(x) != 1 || bins < 0)
        invalid("takes a vector, and a minlength that is not negative");
    x = cast(b, x, TENON_INT64);
    if (!count_of(x))
        return zeros(b, x, checked_layout(1, &bins));
    if (weights && !same_sizes(weights, x))
        invalid("the weights must be a vector with the input's length");
    require_none(b, with_constant(b, OP_LT, x, 0), TENON_ERROR_INVALID,
                 "only supports non-negative integral inputs");
    Tensor *greatest = read_number(b, reduce(b, OP_MAX, x, DIM_BIT(0), DROP_DIMS), TENON_INT64);
    // Only the size is a decision, so a minlength that covers every value gives one plan.
    greatest = with_size(b, OP_MAX, with_size(b, OP_MIN, greatest, MAX_ELEMENTS), bins - 1);
    bins = decide_int(b, greatest) + 1;
    if (weights && weights->dtype != TENON_FLOAT32)
        weights = cast(b, weights, TENON_FLOAT64);
    weights = weights ? weights : expand(b, constant(b, x, 1), *layout_of(x));
    return sum_slices_at(b, weights, 0, clamp_index(b, x, bins), bins);
}

// clang-format off
const Operator HISTOGRAM_OPERATORS[] = {
    {"histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0)", .lower = lower_histc},
    {"bincount(Tensor self, Tensor? weights=None, int minlength=0)", .lower = lower_bincount},
    {0},
};
// clang-format on
