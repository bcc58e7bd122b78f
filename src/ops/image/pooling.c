// Pooling. Each operator gives its input one more dimension for each that it pools, which runs over
// the elements of a window, and then combines along those. Sliding windows are a view of the padded
// input; only adaptive windows of unequal sizes need a gather.
#include "ops/image/pooling.h"

#include <inttypes.h>

// A window of up to SMALL_WINDOW elements is combined elementwise, so that the work fuses with its
// neighbours as any pointwise work does.
enum { SMALL_WINDOW = 16 };
// Eager skips the padding, whereas here it costs as much as the image.
enum { LONGEST_OVERHANG = 256 };

// ---- Windows ----

static Tensor *scaled(Builder *b, Tensor *x, int64_t factor, int64_t offset) {
    return multiply_add(b, x, size_constant(b, x, factor), size_constant(b, x, offset));
}

// These two are columns, with a row for each window. They count the padding as negative.
static Tensor *window_starts(Builder *b, const Windows *w) {
    Tensor *i = iota(b, w->count, 0, 2);
    return w->is_uneven
               ? binary(b, OP_DIV, scaled(b, i, w->input, 0), size_constant(b, i, w->count))
               : scaled(b, i, w->stride, -w->padding);
}

static Tensor *window_ends(Builder *b, const Windows *w) {
    Tensor *i = iota(b, w->count, 0, 2);
    return w->is_uneven ? binary(b, OP_DIV, scaled(b, i, w->input, w->input + w->count - 1),
                                 size_constant(b, i, w->count))
                        : scaled(b, i, w->stride, w->length - w->padding);
}

// Lays uneven windows end to end, each filled up to the longest.
static Tensor *spread(Builder *b, Tensor *x, int dim, const Windows *w, Tensor *fill) {
    Tensor *positions = binary(b, OP_ADD, window_starts(b, w), iota(b, w->length, 1, 2));
    Tensor *is_inside = binary(b, OP_LT, positions, window_ends(b, w));
    x = pick(b, x, dim, with_size(b, OP_MIN, positions, w->input - 1));
    is_inside = placed_at(b, flatten(b, is_inside), dim, rank_of(x));
    return copy_as(b, where(b, is_inside, x, fill), *layout_of(x));
}

Tensor *windows_of(Builder *b, Tensor *x, const Pool *pool, Tensor *fill) {
    int first = rank_of(x) - pool->rank;
    int64_t before[MAX_RANK] = {0};
    int64_t after[MAX_RANK] = {0};
    for (int i = 0; i < pool->rank; i++) {
        const Windows *w = &pool->along[i];
        if (w->is_uneven)
            x = spread(b, x, first + i, w, fill);
        int64_t reach = (w->count - 1) * w->stride + (w->length - 1) * w->dilation + 1;
        before[first + i] = w->padding;
        after[first + i] = reach - w->padding - sizes_of(x)[first + i];
    }
    x = pad(b, x, before, after, fill);
    Layout layout = *layout_of(x);
    for (int i = 0; i < pool->rank; i++) {
        const Windows *w = &pool->along[i];
        add_dimension(&layout, w->length, layout.strides[first + i] * w->dilation);
        layout.sizes[first + i] = w->count;
        layout.strides[first + i] *= w->stride;
    }
    return tensor_view(b, x, &layout, 0);
}

// Small ones go in row-major order, as in eager.
Tensor *combine_windows(Builder *b, Op op, Tensor *windows, const Pool *pool) {
    DimSet dims = DIM_BIT(rank_of(windows)) - DIM_BIT(rank_of(windows) - pool->rank);
    Layout outer = layout_without(layout_of(windows), dims);
    Layout window = layout_without(layout_of(windows), ~dims);
    if (layout_count(&window) > SMALL_WINDOW)
        return drop_dims(b, reduce_in_order(b, op, windows, dims), dims);
    Tensor *total = tensor_view(b, windows, &outer, 0);
    if (op == OP_ADD)
        total = with_constant(b, op, total, 0);
    for (int64_t i = 1; i < layout_count(&window); i++)
        total = binary(b, op, total, tensor_view(b, windows, &outer, layout_offset(&window, i)));
    return total;
}

// ---- Arguments ----

// A list with an int for each pooled dimension, or one for all.
static int64_t setting(Builder *b, const Call *c, const char *name, int dim, int64_t otherwise) {
    Ints list = ints_argument(b, c, name);
    if (list.count > 1 && list.count != named_rank(c))
        invalid("expected one int or %d, but got %d", named_rank(c), list.count);
    int64_t value = otherwise;
    if (list.count)
        value = list.items[list.count > 1 ? dim : 0];
    if (value > INT32_MAX)
        unsupported("a window's size, stride, padding or dilation does not fit 32 bits");
    return value;
}

static Pool pool_of_input(Builder *b, const Call *c) {
    Pool pool = {.rank = named_rank(c)};
    const Layout *input = layout_of(operand(c, "self"));
    int first = input->rank - pool.rank;
    // Eager accepts a few of these, and refuses the others in several ways.
    if (first != 1 && first != 2)
        unsupported("the input should have %d or %d dimensions, but has sizes %s", pool.rank + 1,
                    pool.rank + 2, sizes_text(b, input));
    for (int i = 0; i < pool.rank; i++) {
        pool.along[i] = (Windows){.input = input->sizes[first + i], .dilation = 1};
        if (!pool.along[i].input)
            unsupported("a pooled dimension is empty");
    }
    if (operand(c, "self")->dtype == TENON_BOOL)
        refuse_dtype(TENON_BOOL);
    return pool;
}

// With `ceil_mode` the last window may hang over the end, so long as it starts inside the input.
static void count_windows(Windows *w, bool ceil_mode) {
    if (w->length < 1 || w->stride < 1 || w->dilation < 1)
        invalid("the kernel size, stride and dilation must be greater than zero");
    if (w->padding < 0 || w->padding > w->length / 2)
        invalid("the padding must be from 0 to half of the kernel size, but is %" PRId64,
                w->padding);
    int64_t span = (w->length - 1) * w->dilation + 1;
    int64_t room = w->input + 2 * w->padding - span + (ceil_mode ? w->stride - 1 : 0);
    if (room < 0)
        invalid("the window is larger than the padded input, so the output size is too small");
    if (span > w->input + LONGEST_OVERHANG)
        unsupported("the window is nearly all padding");
    w->count = room / w->stride + 1;
    w->count -= (w->count - 1) * w->stride >= w->input + w->padding;
    // A step that is never taken might overflow.
    w->stride = w->count > 1 ? w->stride : 1;
    w->dilation = w->length > 1 ? w->dilation : 1;
}

Pool sliding_pool(Builder *b, const Call *c) {
    Pool pool = pool_of_input(b, c);
    Tensor *x = operand(c, "self");
    if (!sizes_of(x)[rank_of(x) - pool.rank - 1])
        invalid("the input of sizes %s has no channels", shape_text(b, x));
    for (int i = 0; i < pool.rank; i++) {
        Windows *w = &pool.along[i];
        w->length = setting(b, c, "kernel_size", i, 0);
        w->stride = setting(b, c, "stride", i, w->length);
        w->padding = setting(b, c, "padding", i, 0);
        w->dilation = setting(b, c, "dilation?", i, 1);
        count_windows(w, bool_argument(b, c, "ceil_mode"));
    }
    return pool;
}

// An uneven window's start is rounded down and its end up. Unless the remainder divides the count,
// some window gains an element at both ends.
static int64_t longest_window(int64_t input, int64_t count) {
    int64_t remainder = input % count;
    return divide_up(input, count) + (remainder && count % remainder);
}

Pool adaptive_pool(Builder *b, const Call *c, Layout output) {
    Pool pool = pool_of_input(b, c);
    Tensor *x = require_float(operand(c, "self"));
    if (output.rank != pool.rank)
        invalid("the output size must have %d ints, but has %d", pool.rank, output.rank);
    if (!layout_count(&output) || !sizes_of(x)[rank_of(x) - pool.rank - 1])
        unsupported("there are no windows or no channels");
    for (int i = 0; i < pool.rank; i++) {
        Windows *w = &pool.along[i];
        w->count = output.sizes[i];
        if (w->count > INT32_MAX || w->input > INT32_MAX)
            unsupported("a pooled dimension does not fit 32 bits");
        w->is_uneven = w->input % w->count;
        w->stride = w->length = longest_window(w->input, w->count);
    }
    return pool;
}

// Eager keeps the channels last in a batch of images, and in a single volume. It pools a sequence
// as an image of one row.
static Layout pooled_layout(Builder *b, const Call *c, Tensor *result) {
    Tensor *x = operand(c, "self");
    Layout row_major = row_major_like(result);
    // The CPU has a kernel of its own for max_pool1d, which CUDA lacks.
    if (c->row->flags & ROW_MAJOR && !(named_rank(c) == 1 && follows_cuda(b)))
        return row_major;
    if (rank_of(x) == named_rank(c) + 2) {
        Tensor *image = rank_of(x) == 3 ? unsqueeze(b, x, 2) : x;
        return suggested_format(layout_of(image)) == FORMAT_CONTIGUOUS ? row_major
                                                                       : channels_last(&row_major);
    }
    if (named_rank(c) < 3 || layout_is_contiguous(layout_of(x)) ||
        !layout_has_format(layout_of(unsqueeze(b, x, 0)), FORMAT_CHANNELS_LAST_3D))
        return row_major;
    return layout_in_order(row_major.rank, row_major.sizes, (int[]){1, 2, 3, 0});
}

Tensor *present_pooled(Builder *b, const Call *c, Tensor *result) {
    return present_like(b, result, operand(c, "self"), pooled_layout(b, c, result));
}

// ---- Maxima ----

// Eager takes the last NaN of a window, or else the first of its greatest elements. One minimum
// finds either: a greatest element counts as its position p, and a NaN as ~p, which is negative.
Tensor *positions_of_maxima(Builder *b, Tensor *maxima, Tensor *windows, const Pool *pool) {
    Layout plane = {.rank = pool->rank};
    for (int i = 0; i < pool->rank; i++) {
        plane.sizes[i] = pool->along[i].input;
        maxima = unsqueeze(b, maxima, rank_of(maxima));
        if (pool->along[i].padding && pool->along[i].dilation > pool->along[i].input)
            unsupported("a window might step over the whole input");
    }
    Tensor *positions = numbered(b, plane);
    Tensor *nowhere = int_constant(b, positions, INT64_MAX);
    positions = windows_of(b, positions, pool, nowhere);
    Tensor *rank = where(b, binary(b, OP_EQ, windows, maxima), positions, nowhere);
    rank = where(b, binary(b, OP_NE, windows, windows), unary(b, OP_NOT, positions), rank);
    Tensor *best = combine_windows(b, OP_MIN, rank, pool);
    return binary(b, OP_MAX, best, unary(b, OP_NOT, best));
}

static Value pool_maxima(Builder *b, const Call *c, Pool pool) {
    Tensor *input = operand(c, "self");
    Tensor *x = widen(b, as_computed(b, input));
    Tensor *windows = windows_of(b, x, &pool, identity_of(b, OP_MAX, x->dtype));
    Tensor *maxima = combine_windows(b, OP_MAX, windows, &pool);
    Tensor *result = present_pooled(b, c, cast(b, maxima, input->dtype));
    if (!(c->row->flags & MANY))
        return tensor_value(result);
    return RESULTS(b, c, result,
                   present_pooled(b, c, positions_of_maxima(b, maxima, windows, &pool)));
}

static Value lower_max_pool(Builder *b, const Call *c) {
    return pool_maxima(b, c, sliding_pool(b, c));
}

static Value lower_max_pool_of_floats(Builder *b, const Call *c) {
    Value maxima = lower_max_pool(b, c);
    require_float(operand(c, "self"));
    return maxima;
}

static Value lower_adaptive_max_pool(Builder *b, const Call *c) {
    return pool_maxima(b, c, adaptive_pool(b, c, sizes_argument(b, c, "output_size")));
}

// ---- Averages ----

// How many elements each window has along one dimension: a number, if all have the same.
static Tensor *window_lengths(Builder *b, const Windows *w, bool counts_padding) {
    int64_t margin = counts_padding ? w->padding : 0;
    int64_t last_end = (w->count - 1) * w->stride + w->length - w->padding;
    if (!w->is_uneven && margin == w->padding && last_end <= w->input + margin)
        return size_value(b, w->length).tensor;
    Tensor *starts = window_starts(b, w);
    starts = with_size(b, OP_MAX, starts, -margin);
    Tensor *ends =
        binary(b, OP_MIN, window_ends(b, w), size_constant(b, starts, w->input + margin));
    return drop_dims(b, binary(b, OP_SUB, ends, starts), DIM_BIT(1));
}

Tensor *window_divisors(Builder *b, const Call *c, const Pool *pool, DType dtype) {
    if (is_given(c, "divisor_override?"))
        return cast(b, operand(c, "divisor_override?"), dtype);
    bool counts_padding = bool_argument(b, c, "count_include_pad?");
    Tensor *sizes = cast(b, window_lengths(b, &pool->along[0], counts_padding), dtype);
    for (int i = 1; i < pool->rank; i++)
        sizes = binary(b, OP_MUL, unsqueeze(b, sizes, rank_of(sizes)),
                       cast(b, window_lengths(b, &pool->along[i], counts_padding), dtype));
    return sizes;
}

// Uneven windows along the last dimension are gathered element by element, if that is innermost in
// memory. So the other dimensions are summed first, whole rows at a time, which leaves far fewer.
static Tensor *window_sums(Builder *b, Tensor *x, const Pool *pool) {
    int last = pool->rank - 1;
    Pool down = *pool;
    Pool across = {1, {pool->along[last]}};
    down.along[last] = (Windows){pool->along[last].input, pool->along[last].input, .length = 1,
                                 .stride = 1, .dilation = 1};
    int64_t rows = 1;
    for (int i = 0; i < last; i++)
        rows *= pool->along[i].length;
    Tensor *zero = constant(b, x, 0);
    if (!across.along[0].is_uneven || layout_of(x)->strides[rank_of(x) - 1] != 1 || rows == 1 ||
        rows * across.along[0].length <= SMALL_WINDOW)
        return combine_windows(b, OP_ADD, windows_of(b, x, pool, zero), pool);
    Tensor *windows = windows_of(b, x, &down, zero);
    DimSet dims = DIM_BIT(rank_of(windows)) - DIM_BIT(rank_of(x));
    x = reduce(b, OP_ADD, windows, dims, DROP_DIMS);
    return combine_windows(b, OP_ADD, windows_of(b, x, &across, zero), &across);
}

static Tensor *pool_averages(Builder *b, const Call *c, Pool pool) {
    Tensor *input = operand(c, "self");
    Tensor *x = widen(b, as_computed(b, input));
    Tensor *sums = window_sums(b, x, &pool);
    Tensor *divisor = window_divisors(b, c, &pool, x->dtype);
    return present_pooled(b, c, cast(b, binary(b, OP_DIV, sums, divisor), input->dtype));
}

Pool averaging_pool(Builder *b, const Call *c) {
    Pool pool = sliding_pool(b, c);
    DType dtype = operand(c, "self")->dtype;
    Tensor *divisor = operand(c, "divisor_override?");
    if (divisor && !decide_truth(b, divisor))
        invalid("the divisor must not be zero");
    if (pool.rank == 3)
        for (int i = 0; i < pool.rank; i++)
            if (pool.along[i].length > pool.along[i].input)
                invalid("the input is smaller than the kernel");
    // Only CUDA averages volumes of 16-bit floats.
    if (dtype_is_float(dtype) ? pool.rank == 3 && dtype_is_narrow_float(dtype) && !follows_cuda(b)
                              : dtype != TENON_INT64)
        refuse_dtype(dtype);
    return pool;
}

static Tensor *lower_avg_pool(Builder *b, const Call *c) {
    return pool_averages(b, c, averaging_pool(b, c));
}

static Tensor *lower_adaptive_avg_pool(Builder *b, const Call *c) {
    return pool_averages(b, c, adaptive_pool(b, c, sizes_argument(b, c, "output_size")));
}

#define SLIDING "(Tensor self, int[] kernel_size, int[] stride=[], int[] padding=[], "
#define MAX_POOL SLIDING "int[] dilation=[], bool ceil_mode=False)"
#define AVG_POOL SLIDING "bool ceil_mode=False, bool count_include_pad=True"
#define ADAPTIVE "(Tensor self, int[] output_size)"

// clang-format off
const Operator POOLING_OPERATORS[] = {
    {"max_pool1d" MAX_POOL, PLAIN, ROW_MAJOR, .lower_value = lower_max_pool_of_floats},
    {"max_pool2d|max_pool3d" MAX_POOL, PLAIN, FLOATS_ON_CUDA, .lower_value = lower_max_pool},
    {"max_pool1d_with_indices|max_pool2d_with_indices|max_pool3d_with_indices" MAX_POOL, PLAIN, MANY | FLOATS_ON_CUDA, .lower_value = lower_max_pool},
    {"adaptive_max_pool1d|adaptive_max_pool2d" ADAPTIVE, PLAIN, MANY, .lower_value = lower_adaptive_max_pool},
    {"adaptive_max_pool3d" ADAPTIVE, PLAIN, MANY | ROW_MAJOR, .lower_value = lower_adaptive_max_pool},
    {"avg_pool1d" AVG_POOL ")", PLAIN, FLOATS_ON_CUDA, .lower = lower_avg_pool},
    {"avg_pool2d" AVG_POOL ", int? divisor_override=None)", PLAIN, FLOATS_ON_CUDA, .lower = lower_avg_pool},
    {"avg_pool3d" AVG_POOL ", int? divisor_override=None)", PLAIN, ROW_MAJOR | FLOATS_ON_CUDA, .lower = lower_avg_pool},
    {"adaptive_avg_pool1d|adaptive_avg_pool2d|_adaptive_avg_pool2d" ADAPTIVE, .lower = lower_adaptive_avg_pool},
    {"adaptive_avg_pool3d|_adaptive_avg_pool3d" ADAPTIVE, PLAIN, ROW_MAJOR, .lower = lower_adaptive_avg_pool},
    {0},
};
// clang-format on
