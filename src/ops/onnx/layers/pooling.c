// ONNX's pools, on the windows of ops/image/pooling.h. Unlike PyTorch's, they may be padded
// differently at each end, and averages may be dilated.
#include "ops/image/pooling.h"

#include "ops/onnx/layers/layers.h"
#include "ops/tensor/selection.h"

#include <inttypes.h>

typedef struct PaddedPool {
    Pool pool;
    int64_t after[MAX_POOLED]; // the padding at the end
} PaddedPool;

static int64_t kernel_size(Builder *b, const Call *c, int rank, int d) {
    if (!ints_argument(b, c, "kernel_shape?").count)
        invalid("kernel_shape is empty");
    return list_setting(b, c, "kernel_shape?", rank, d, 1);
}

static int64_t span_of(const Windows *w) {
    return (w->length - 1) * w->dilation + 1;
}

static PaddedPool read_pool(Builder *b, const Call *c, const Tensor *x) {
    PaddedPool p = {.pool.rank = spatial_rank(b, x)};
    for (int d = 0; d < p.pool.rank; d++) {
        Windows *w = &p.pool.along[d];
        int64_t size = sizes_of(x)[2 + d];
        int64_t length = kernel_size(b, c, p.pool.rank, d);
        Sweep s = read_sweep(b, c, p.pool.rank, d, size, length);
        *w = (Windows){size, s.outputs, length, s.stride, s.before, .dilation = s.dilation};
        p.after[d] = s.after;
        if (max_int(s.before, s.after) >= span_of(w))
            unsupported("the padding is as long as the window");
    }
    return p;
}

static Tensor *present(Builder *b, const Call *c, Tensor *y, DType dtype) {
    return present_like(b, cast(b, y, dtype), operand(c, "X"), row_major_like(y));
}

// Windows that overlap much are combined one dimension at a time: 5 + 5 steps in place of 25.
static Tensor *combined(Builder *b, Op op, Tensor *x, const Pool *pool) {
    enum { MANY_OVERLAPS = 8 };
    Tensor *fill = identity_of(b, op, x->dtype);
    double overlaps = 1;
    for (int d = 0; d < pool->rank; d++)
        overlaps *= (double)pool->along[d].length / (double)pool->along[d].stride;
    if (overlaps < MANY_OVERLAPS)
        return combine_windows(b, op, windows_of(b, x, pool, fill), pool);
    for (int d = 0; d < pool->rank; d++) {
        Pool one = {.rank = pool->rank};
        for (int i = 0; i < pool->rank; i++) {
            int64_t size = size_from_end(x, pool->rank - i);
            one.along[i] = i == d ? pool->along[d] : (Windows){size, size, 1, 1, .dilation = 1};
        }
        x = combine_windows(b, op, windows_of(b, x, &one, fill), &one);
    }
    return x;
}

// ---- Maxima ----

// From a position in its plane to one in the whole input.
static Tensor *in_whole_input(Builder *b, Tensor *position, const Tensor *x, bool is_by_column) {
    int64_t plane = reduced_count(x, ~(DIM_BIT(0) | DIM_BIT(1)));
    Tensor *planes = placed_at(b, numbered(b, layout_row_major(2, sizes_of(x))), 0, rank_of(x));
    if (!is_by_column)
        return binary(b, OP_ADD, with_size(b, OP_MUL, planes, plane), position);
    for (int d = rank_of(x) - 1; d >= 2; d--) {
        Tensor *outer = with_size(b, OP_DIV, position, sizes_of(x)[d]);
        planes = binary(b, OP_ADD, position,
                        with_size(b, OP_MUL, binary(b, OP_SUB, planes, outer), sizes_of(x)[d]));
        position = outer;
    }
    return planes;
}

static Value lower_max_pool(Builder *b, const Call *c) {
    Tensor *input = operand(c, "X");
    if (input->dtype == TENON_BOOL)
        refuse_dtype(input->dtype);
    Pool pool = read_pool(b, c, input).pool;
    Tensor *x = widen(b, as_computed(b, input));
    Tensor *maxima = combined(b, OP_MAX, x, &pool);
    Tensor *y = present(b, c, maxima, input->dtype);
    if (!wants_output(c, 1))
        return RESULTS(b, c, y);
    Tensor *windows = windows_of(b, x, &pool, identity_of(b, OP_MAX, x->dtype));
    Tensor *positions = in_whole_input(b, positions_of_maxima(b, maxima, windows, &pool), x,
                                       int_argument(b, c, "storage_order"));
    return RESULTS(b, c, y, present(b, c, positions, TENON_INT64));
}

// The indices count through the whole result.
static Tensor *lower_max_unpool(Builder *b, const Call *c) {
    Tensor *x = operand(c, "X");
    Tensor *indices = operand(c, "I");
    int rank = rank_of(x) - 2;
    if (rank < 1)
        invalid("the input must have at least 3 dimensions, but has sizes %s", shape_text(b, x));
    require_sizes(b, "I", indices, *layout_of(x));
    require_index_dtype(indices);
    Layout sizes = *layout_of(x);
    for (int d = 0; d < rank; d++) {
        if (sizes.sizes[2 + d] > INT32_MAX)
            unsupported("the input has a size that does not fit 32 bits");
        sizes.sizes[2 + d] = (sizes.sizes[2 + d] - 1) * list_setting(b, c, "strides", rank, d, 1) +
                             kernel_size(b, c, rank, d) -
                             list_setting(b, c, "pads", 2 * rank, d, 0) -
                             list_setting(b, c, "pads", 2 * rank, rank + d, 0);
    }
    sizes = is_given(c, "output_shape") ? sizes_argument(b, c, "output_shape")
                                        : checked_layout(sizes.rank, sizes.sizes);
    if (sizes.rank != rank_of(x))
        invalid("output_shape must have %d numbers, but has %d", rank_of(x), sizes.rank);
    Tensor *y = zeros(b, x, sizes);
    indices =
        checked_index(b, flatten(b, indices), count_of(y), REFUSE_NEGATIVE, TENON_ERROR_INDEX);
    write_selection(b, select_slices(b, flatten(b, y), 0, indices), flatten(b, x), OP_COPY);
    return y;
}

// ---- Averages and norms ----

// How many elements each window counts along one dimension, which is a sum of ones. What hangs over
// the padding with `ceil_mode` is not counted. That is so in PyTorch, where such windows come from,
// and in ONNX Runtime, though not in ONNX's reference. PyTorch has no dilated ones to go by.
static Tensor *counted(Builder *b, const Tensor *like, const PaddedPool *p, int d,
                       bool counts_padding) {
    Windows w = p->pool.along[d];
    if (counts_padding) {
        w.input += w.padding + p->after[d];
        w.padding = 0;
    }
    if (!w.padding && (w.count - 1) * w.stride + span_of(&w) <= w.input)
        return size_constant(b, like, w.length);
    if (counts_padding && w.dilation > 1)
        unsupported("the divisor of a dilated window that hangs over the padding is not defined");
    Tensor *ones = copy_as(b, constant(b, like, 1), checked_layout(1, &w.input));
    return placed_at(b, combined(b, OP_ADD, ones, &(Pool){1, {w}}), 2 + d, rank_of(like));
}

Tensor *average_by_attributes(Builder *b, const Call *c, Tensor *input) {
    PaddedPool p = read_pool(b, c, input);
    Tensor *sums = combined(b, OP_ADD, widen(b, as_computed(b, input)), &p.pool);
    Tensor *divisor = constant(b, sums, 1);
    for (int d = 0; d < p.pool.rank; d++)
        divisor = binary(b, OP_MUL, divisor,
                         counted(b, sums, &p, d, int_argument_or(b, c, "count_include_pad?", 0)));
    Tensor *y = cast(b, binary(b, OP_DIV, sums, divisor), input->dtype);
    return present_like(b, y, input, row_major_like(y));
}

static Tensor *lower_average_pool(Builder *b, const Call *c) {
    return average_by_attributes(b, c, require_float(operand(c, "X")));
}

static DimSet spatial_dims(Builder *b, const Tensor *x) {
    if (rank_of(x) < 2)
        invalid("an input of sizes %s has no channels", shape_text(b, x));
    return all_dims(x) & ~(DIM_BIT(0) | DIM_BIT(1));
}

static Tensor *lower_lp_pool(Builder *b, const Call *c) {
    Tensor *input = require_float(operand(c, "X"));
    int64_t p = int_argument(b, c, "p");
    if (p < 1)
        invalid("p must be positive, but is %" PRId64, p);
    Tensor *x = unary(b, OP_ABS, widen(b, as_computed(b, input)));
    x = APPLY(b, c, "aten::pow", tensor_value(x), int_value(b, p));
    if (has_parameter(c, "kernel_shape")) {
        Pool pool = read_pool(b, c, input).pool;
        x = combined(b, OP_ADD, x, &pool);
    } else {
        x = reduce_in_order(b, OP_ADD, x, spatial_dims(b, x));
    }
    x = APPLY(b, c, "aten::pow", tensor_value(x), float_value(b, 1 / (double)p));
    return present(b, c, x, input->dtype);
}

static Tensor *lower_global_pool(Builder *b, const Call *c) {
    Tensor *input = require_float(operand(c, "X"));
    DimSet dims = spatial_dims(b, input);
    Tensor *y = reduce_in_order(b, c->row->op, widen(b, as_computed(b, input)), dims);
    if (c->row->op == OP_ADD)
        y = with_size(b, OP_DIV, y, reduced_count(input, dims));
    return finish(b, y, input->dtype);
}

#define POOL                                                                                       \
    "(Tensor X, *, int[] kernel_shape, str auto_pad='NOTSET', int "                                \
    "ceil_mode=0, " SLIDING_ATTRIBUTES

// clang-format off
const Operator ONNX_POOLING_OPERATORS[] = {
    {"onnx::MaxPool" POOL ", int storage_order=0)", PLAIN, SOME, .lower_value = lower_max_pool},
    {"onnx::AveragePool" POOL ", int count_include_pad=0)", .lower = lower_average_pool},
    {"onnx::LpPool" POOL ", int p=2)", .lower = lower_lp_pool},
    {"onnx::GlobalMaxPool(Tensor X)", .lower = lower_global_pool, .op = OP_MAX},
    {"onnx::GlobalAveragePool(Tensor X)", .lower = lower_global_pool, .op = OP_ADD},
    {"onnx::GlobalLpPool(Tensor X, *, int p=2)", .lower = lower_lp_pool},
    {"onnx::MaxUnpool(Tensor X, Tensor I, Tensor? output_shape=None, *, int[] kernel_shape, int[]? strides=None, int[]? pads=None)", .lower = lower_max_unpool},
    {0},
};
// clang-format on
