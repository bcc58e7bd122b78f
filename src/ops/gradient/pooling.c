// The gradients of pooling. Each window adds to the elements of its plane that it read: its whole
// gradient to the greatest, or an equal share to all.
#include "ops/image/pooling.h"
#include "ops/gradient/backward.h"
#include "ops/tensor/selection.h"

static Tensor *read_gradient(Builder *b, const Call *c, const Pool *pool) {
    Tensor *x = operand(c, "self");
    Layout pooled = *layout_of(x);
    for (int i = 0; i < pool->rank; i++)
        pooled.sizes[pooled.rank - pool->rank + i] = pool->along[i].count;
    if (!dtype_is_float(x->dtype) || !count_of(x))
        unsupported("the input is empty, or not of floats");
    return expect_operand(b, operand(c, "grad_output"), &pooled, x->dtype);
}

// The sizes of x's pooled dimensions.
static Layout plane_of(const Call *c, const Tensor *x) {
    if (rank_of(x) < named_rank(c))
        unsupported("an operand has too few dimensions");
    return layout_row_major(named_rank(c), sizes_of(x) + rank_of(x) - named_rank(c));
}

// Adds each value to the element of its plane that its position names. Values and positions have
// the same sizes, which start with the input's leading dimensions.
static Tensor *add_to_planes(Builder *b, const Call *c, Tensor *values, Tensor *positions) {
    Tensor *x = operand(c, "self");
    Layout plane = plane_of(c, x);
    int64_t planes = count_of(x) / layout_count(&plane);
    Layout rows = layout_row_major(2, (int64_t[]){planes, count_of(values) / planes});
    Tensor *sums =
        sum_at(b, reshape(b, values, rows), reshape(b, positions, rows), layout_count(&plane));
    return present_pooled(b, c, cast(b, reshape(b, sums, *layout_of(x)), x->dtype));
}

static Tensor *to_maxima(Builder *b, const Call *c, Pool pool) {
    Tensor *dy = read_gradient(b, c, &pool);
    Layout plane = plane_of(c, operand(c, "self"));
    Tensor *indices = expect_operand(b, operand(c, "indices"), layout_of(dy), TENON_INT64);
    indices = checked_index(b, indices, layout_count(&plane), REFUSE_NEGATIVE, TENON_ERROR_INDEX);
    return add_to_planes(b, c, dy, indices);
}

static Tensor *lower_max_pool(Builder *b, const Call *c) {
    return to_maxima(b, c, sliding_pool(b, c));
}

static Tensor *lower_adaptive_max_pool(Builder *b, const Call *c) {
    return to_maxima(b, c, adaptive_pool(b, c, plane_of(c, operand(c, "grad_output"))));
}

// Whether the windows cover the input, and overlap by at most one element.
static bool barely_overlap(const Pool *pool) {
    for (int i = 0; i < pool->rank; i++) {
        Windows w = pool->along[i];
        bool tile = w.stride == w.length && !w.padding && w.count * w.length == w.input;
        if (w.is_uneven ? w.count > w.input || w.input > INT32_MAX : !tile)
            return false;
    }
    return true;
}

// Along one dimension of such windows, each element takes the shares of its one or two.
static Tensor *gather_shares(Builder *b, Tensor *shares, int dim, Windows w) {
    if (!w.is_uneven)
        return reshape(b, insert_dim(b, shares, dim + 1, w.length), resized(shares, dim, w.input));
    Tensor *place = iota(b, w.input, 0, 1);
    Tensor *count = size_constant(b, place, w.count);
    Tensor *input = size_constant(b, place, w.input);
    Tensor *scaled = binary(b, OP_MUL, place, count);
    Tensor *first = binary(b, OP_DIV, scaled, input);
    Tensor *last =
        binary(b, OP_DIV, with_constant(b, OP_SUB, binary(b, OP_ADD, scaled, count), 1), input);
    Tensor *has_two = binary(b, OP_LT, first, last);
    for (int d = dim + 1; d < rank_of(shares); d++)
        has_two = unsqueeze(b, has_two, 1);
    Tensor *second = where(b, has_two, pick(b, shares, dim, last), constant(b, shares, 0));
    return binary(b, OP_ADD, pick(b, shares, dim, first), second);
}

// For other windows, to find where each share goes, this takes the windows of a plane whose
// elements hold their own positions.
static Tensor *share_out(Builder *b, const Call *c, Pool pool) {
    Tensor *dy = read_gradient(b, c, &pool);
    Tensor *shares = binary(b, OP_DIV, dy, window_divisors(b, c, &pool, dy->dtype));
    if (barely_overlap(&pool)) {
        for (int i = 1; i <= pool.rank; i++)
            shares = gather_shares(b, shares, rank_of(shares) - i, pool.along[pool.rank - i]);
        shares = with_constant(b, OP_ADD, shares, 0); // eager adds to zeros, so gives no -0
        return present_pooled(b, c, cast(b, shares, operand(c, "self")->dtype));
    }
    for (int i = 0; i < pool.rank; i++)
        shares = unsqueeze(b, shares, rank_of(shares));
    Layout plane = plane_of(c, operand(c, "self"));
    Tensor *positions = numbered(b, plane);
    positions = windows_of(b, positions, &pool, size_constant(b, positions, layout_count(&plane)));
    Layout all = broadcast_sizes(b, (Tensor *[]){shares, positions}, 2);
    return add_to_planes(b, c, expand(b, shares, all), expand(b, positions, all));
}

static Tensor *lower_avg_pool(Builder *b, const Call *c) {
    return share_out(b, c, averaging_pool(b, c));
}

static Tensor *lower_adaptive_avg_pool(Builder *b, const Call *c) {
    return share_out(b, c, adaptive_pool(b, c, plane_of(c, operand(c, "grad_output"))));
}

#define POOL "(Tensor grad_output, Tensor self"
#define SLIDING POOL ", int[] kernel_size, int[] stride, int[] padding, "

// clang-format off
const Operator POOLING_BACKWARD_OPERATORS[] = {
    {"max_pool2d_with_indices_backward" SLIDING "int[] dilation, bool ceil_mode, Tensor indices)", .lower = lower_max_pool},
    {"adaptive_max_pool2d_backward" POOL ", Tensor indices)", .lower = lower_adaptive_max_pool},
    {"avg_pool2d_backward" SLIDING "bool ceil_mode, bool count_include_pad, int? divisor_override)", .lower = lower_avg_pool},
    {"_adaptive_avg_pool2d_backward" POOL ")", .lower = lower_adaptive_avg_pool},
    {0},
};
// clang-format on
