// Padding. Along each dimension the result is a few pieces side by side, each of which is a number
// or a view of the input.
#include "ops/table/table.h"

#include <inttypes.h>
#include <string.h>

typedef enum Border { BORDER_REFLECT, BORDER_REPLICATE, BORDER_CIRCULAR } Border;

// How many elements each dimension gains at either end. A negative amount takes some away.
typedef struct Margins {
    int first; // the dimensions before this one are not padded
    int64_t before[MAX_RANK];
    int64_t after[MAX_RANK];
} Margins;

// The list has pairs, from the last dimension backwards.
static Margins read_margins(Builder *b, const Call *c) {
    Ints list = ints_argument(b, c, "padding|pad");
    int rank = rank_of(operand(c, "self"));
    if (list.count % 2 || list.count > 2 * rank)
        invalid("the padding must be at most %d pairs of ints, but has %d ints", rank, list.count);
    Margins margins = {.first = rank - list.count / 2};
    for (int i = 0; i < list.count; i++) {
        if (list.items[i] > MAX_ELEMENTS || list.items[i] < -MAX_ELEMENTS)
            invalid("the result would have a negative size or more than 2^48 elements");
        (i % 2 ? margins.after : margins.before)[rank - 1 - i / 2] = list.items[i];
    }
    return margins;
}

static Tensor *crop(Builder *b, Tensor *x, int dim, const Margins *margins) {
    int64_t start = max_int(-margins->before[dim], 0);
    int64_t length = sizes_of(x)[dim] - start + min_int(margins->after[dim], 0);
    if (length < 0)
        invalid("the padding takes away more than the %" PRId64 " elements of dimension %d",
                sizes_of(x)[dim], dim);
    return narrow(b, x, dim, start, length);
}

// If nothing is added, eager clones what is left, and does not look at the value.
static Tensor *pad_with_number(Builder *b, Tensor *x, const Margins *margins, Tensor *value) {
    Tensor *kept = x;
    bool grows = false;
    for (int d = margins->first; d < rank_of(x); d++) {
        kept = crop(b, kept, d, margins);
        grows |= margins->before[d] > 0 || margins->after[d] > 0;
    }
    Layout layout = layout_like(kept);
    if (!grows)
        return present_like(b, kept, x, layout);
    for (int d = 0; d < rank_of(x); d++)
        layout.sizes[d] = sizes_of(x)[d] + margins->before[d] + margins->after[d];
    layout = checked_layout(layout.rank, layout.sizes);
    layout = layout_in_format(&layout, suggested_format(layout_of(x)));
    value = value ? fill_value(b, value, x->dtype, layout_count(&layout)) : constant(b, x, 0);
    Tensor *padded = pad(b, as_computed(b, x), margins->before, margins->after, value);
    return present_like(b, padded, x, layout);
}

// The `length` elements that continue x along `dim`, before its start or after its end.
static Tensor *margin(Builder *b, Tensor *x, int dim, Border border, int64_t length,
                      bool is_after) {
    int64_t size = sizes_of(x)[dim];
    if (length <= 0)
        return narrow(b, x, dim, 0, 0);
    if (border == BORDER_CIRCULAR)
        return narrow(b, x, dim, is_after ? 0 : size - length, length);
    if (border == BORDER_REFLECT)
        return flip(b, narrow(b, x, dim, is_after ? size - 1 - length : 1, length), DIM_BIT(dim));
    return expand(b, narrow(b, x, dim, is_after ? size - 1 : 0, 1), resized(x, dim, length));
}

// Eager wraps around what is left after cropping, but reflects and replicates the whole input.
static Tensor *extend(Builder *b, Tensor *x, int dim, Border border, const Margins *margins) {
    int64_t before = margins->before[dim];
    int64_t after = margins->after[dim];
    int64_t size = sizes_of(x)[dim];
    if (border != BORDER_REPLICATE && max_int(before, after) > size - (border == BORDER_REFLECT))
        invalid("a padding of %" PRId64 " is too much for dimension %d, of size %" PRId64,
                max_int(before, after), dim, size);
    if (size + before + after < 1)
        unsupported("the padding leaves nothing of a dimension");
    if (border == BORDER_CIRCULAR)
        x = crop(b, x, dim, margins);
    if (border == BORDER_CIRCULAR && max_int(before, after) > sizes_of(x)[dim])
        unsupported("the padding wraps around more than is left after cropping");
    Tensor *pieces[] = {margin(b, x, dim, border, before, false), x,
                        margin(b, x, dim, border, after, true)};
    x = join_in_order(b, pieces, COUNT_OF(pieces), dim, x);
    return border == BORDER_CIRCULAR ? x : crop(b, x, dim, margins);
}

static Tensor *pad_with_border(Builder *b, Tensor *x, const Margins *margins, Border border) {
    int padded = rank_of(x) - margins->first;
    if (margins->first < 1 || margins->first > 2 || padded < 1 || padded > 3)
        unsupported("only 1 to 3 dimensions after the channels can be padded in this mode");
    for (int d = margins->first - 1; d < rank_of(x); d++)
        if (!sizes_of(x)[d])
            unsupported("a dimension other than the batch is empty");
    if (x->dtype == TENON_BOOL && border != BORDER_CIRCULAR)
        refuse_dtype(TENON_BOOL);
    Tensor *result = as_computed(b, x);
    for (int d = rank_of(x) - 1; d >= margins->first; d--)
        result = extend(b, result, d, border, margins);
    // CUDA's result is always row-major.
    bool keeps_format = border != BORDER_CIRCULAR && margins->first == 2 && !follows_cuda(b);
    Layout layout = layout_in_format(
        layout_of(result), keeps_format ? suggested_format(layout_of(x)) : FORMAT_CONTIGUOUS);
    return present_like(b, result, x, layout);
}

static Tensor *lower_constant_pad(Builder *b, const Call *c) {
    Margins margins = read_margins(b, c);
    return pad_with_number(b, operand(c, "self"), &margins, operand(c, "value"));
}

// The name, such as "reflection_pad2d", gives the border and the number of dimensions.
static Tensor *lower_border_pad(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Margins margins = read_margins(b, c);
    int padded = named_rank(c);
    if (margins.first != rank_of(x) - padded || margins.first < 1 || margins.first > 2)
        invalid("takes %d pairs of ints, and an input of %d or %d dimensions", padded, padded + 1,
                padded + 2);
    Border border = name_has(c, "reflection") ? BORDER_REFLECT : BORDER_REPLICATE;
    return pad_with_border(b, x, &margins, border);
}

static Tensor *lower_pad(Builder *b, const Call *c) {
    static const char *const BORDERS[] = {"reflect", "replicate", "circular"};
    Tensor *x = operand(c, "self");
    Tensor *value = operand(c, "value");
    Margins margins = read_margins(b, c);
    const char *mode = string_argument(c, "mode");
    if (!strcmp(mode, "constant"))
        return pad_with_number(b, x, &margins, value ? cast(b, value, TENON_FLOAT64) : NULL);
    if (value && decide_truth(b, value))
        invalid("only constant padding takes a value");
    for (int border = 0; border < COUNT_OF(BORDERS); border++)
        if (!strcmp(mode, BORDERS[border]))
            return pad_with_border(b, x, &margins, (Border)border);
    unsupported("there is no padding mode \"%s\"", mode);
}

// clang-format off
const Operator PADDING_OPERATORS[] = {
    {"pad(Tensor self, int[] pad, str mode='constant', float? value=None)", .lower = lower_pad},
    {"constant_pad_nd(Tensor self, int[] pad, Scalar value=0)", .lower = lower_constant_pad},
    {"reflection_pad1d|reflection_pad2d|reflection_pad3d(Tensor self, int[] padding)", .lower = lower_border_pad},
    {"replication_pad1d|replication_pad2d|replication_pad3d(Tensor self, int[] padding)", .lower = lower_border_pad},
    {0},
};
// clang-format on
