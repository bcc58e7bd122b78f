// ONNX's operators that move elements, or their bits, to places that only sizes decide.
#include "ops/onnx/onnx.h"

#include <inttypes.h>
#include <math.h>

// ---- Padding ----

typedef enum Border { BORDER_CONSTANT, BORDER_REFLECT, BORDER_EDGE, BORDER_WRAP } Border;

// The dimensions that `axes` names, in its order, or else all of x's.
static Ints chosen_dims(Builder *b, const Call *c, const Tensor *x) {
    bool is_chosen = is_given(c, "axes");
    Ints dims = is_chosen ? ints_argument(b, c, "axes")
                          : (Ints){NEW(b->arena, int64_t, MAX_RANK), rank_of(x)};
    DimSet seen = 0;
    for (int i = 0; i < dims.count; i++) {
        dims.items[i] = is_chosen ? wrap_dim(dims.items[i], rank_of(x)) : i;
        if (seen & DIM_BIT(dims.items[i]) || !rank_of(x))
            invalid("the axes must be different dimensions of the input");
        seen |= DIM_BIT(dims.items[i]);
    }
    return dims;
}

// What x would have along `dim` at `length` places from `first` on, if it went on for ever.
static Tensor *margin(Builder *b, Tensor *x, int dim, Border border, int64_t first,
                      int64_t length) {
    int64_t size = sizes_of(x)[dim];
    if (border == BORDER_EDGE || size == 1)
        return expand(b, narrow(b, x, dim, first < 0 ? 0 : size - 1, 1), resized(x, dim, length));
    int64_t period = border == BORDER_WRAP ? size : 2 * (size - 1);
    Tensor *places = with_size(b, OP_ADD, iota(b, length, 0, 1), first % period + period);
    places = with_size(b, OP_REM, places, period);
    if (border == BORDER_REFLECT)
        places =
            binary(b, OP_MIN, places, binary(b, OP_SUB, size_constant(b, places, period), places));
    return pick(b, x, dim, clamp_index(b, places, size));
}

static Tensor *extended(Builder *b, Tensor *x, int dim, Border border, int64_t before,
                        int64_t after) {
    if (!sizes_of(x)[dim])
        invalid("dimension %d is empty, so only a constant can pad it", dim);
    Tensor *none = narrow(b, x, dim, 0, 0);
    Tensor *pieces[] = {before ? margin(b, x, dim, border, -before, before) : none, x,
                        after ? margin(b, x, dim, border, sizes_of(x)[dim], after) : none};
    return join_in_order(b, pieces, COUNT_OF(pieces), dim, x);
}

// A negative amount takes elements away, before any are added.
static Tensor *padded(Builder *b, Tensor *input, int64_t *before, int64_t *after, Border border,
                      Tensor *value) {
    Tensor *x = as_computed(b, input);
    for (int d = 0; d < rank_of(x); d++) {
        int64_t size = sizes_of(x)[d];
        if (max_int(before[d], after[d]) > MAX_ELEMENTS ||
            min_int(before[d], after[d]) < -MAX_ELEMENTS || before[d] + after[d] < -size)
            invalid("pads of %" PRId64 " and %" PRId64 " do not fit a size of %" PRId64, before[d],
                    after[d], size);
        int64_t whole = size + before[d] + after[d];
        int64_t kept = max_int(size + min_int(before[d], 0) + min_int(after[d], 0), 0);
        x = narrow(b, x, d, kept ? max_int(-before[d], 0) : 0, kept);
        before[d] = kept ? max_int(before[d], 0) : 0;
        after[d] = whole - kept - before[d];
    }
    if (border == BORDER_CONSTANT)
        return pad(b, x, before, after,
                   cast(b, value ? as_single(b, value) : constant(b, x, 0), x->dtype));
    for (int d = rank_of(x) - 1; d >= 0; d--)
        x = before[d] || after[d] ? extended(b, x, d, border, before[d], after[d]) : x;
    return x;
}

static Tensor *lower_pad(Builder *b, const Call *c) {
    Tensor *x = operand(c, "data");
    Ints pads = ints_argument(b, c, "pads");
    Ints dims = chosen_dims(b, c, x);
    if (pads.count != 2 * dims.count)
        invalid("there must be %d pads, but there are %d", 2 * dims.count, pads.count);
    int64_t before[MAX_RANK] = {0};
    int64_t after[MAX_RANK] = {0};
    for (int i = 0; i < dims.count; i++) {
        before[dims.items[i]] = pads.items[i];
        after[dims.items[i]] = pads.items[dims.count + i];
    }
    return padded(b, x, before, after,
                  (Border)choice_argument(c, "mode", "constant reflect edge wrap"),
                  operand(c, "constant_value|value"));
}

// Of an odd difference, the greater half is at the end.
static Tensor *lower_center_crop_pad(Builder *b, const Call *c) {
    Tensor *x = operand(c, "input_data");
    Layout wanted = sizes_argument(b, c, "shape");
    Ints dims = chosen_dims(b, c, x);
    if (wanted.rank != dims.count)
        invalid("the shape must have %d sizes, but has %d", dims.count, wanted.rank);
    int64_t before[MAX_RANK] = {0};
    int64_t after[MAX_RANK] = {0};
    for (int i = 0; i < dims.count; i++) {
        int64_t more = wanted.sizes[i] - sizes_of(x)[dims.items[i]];
        before[dims.items[i]] = more / 2;
        after[dims.items[i]] = more - more / 2;
    }
    return padded(b, x, before, after, BORDER_CONSTANT, NULL);
}

// ---- Blocks of pixels as channels ----

// An image is [samples, channels, rows, block, columns, block]. Its deep form has the same six
// dimensions in an order that the mode gives, with the middle three as its channels.
static Tensor *lower_blocks(Builder *b, const Call *c) {
    static const int DEEP_ORDERS[][6] = {{0, 3, 5, 1, 2, 4}, {0, 1, 3, 5, 2, 4}};
    const int *order = DEEP_ORDERS[choice_argument(c, "mode", "DCR CRD")];
    Tensor *x = operand(c, "input");
    const int64_t *sizes = sizes_of(x);
    int64_t block = int_argument(b, c, "blocksize");
    bool deepens = is_operator(c, "SpaceToDepth");
    if (rank_of(x) != 4 || block < 1 || block > INT16_MAX ||
        (deepens ? sizes[2] % block || sizes[3] % block : sizes[1] % (block * block)))
        invalid("an image of sizes %s has no blocks of size %" PRId64, shape_text(b, x), block);
    int64_t channels = deepens ? sizes[1] : sizes[1] / (block * block);
    int64_t rows = deepens ? sizes[2] / block : sizes[2];
    int64_t columns = deepens ? sizes[3] / block : sizes[3];
    int64_t wide[] = {sizes[0], channels, rows, block, columns, block};
    if (deepens)
        return reshape(
            b, permute(b, reshape(b, x, checked_layout(6, wide)), order),
            checked_layout(4, (int64_t[]){sizes[0], channels * block * block, rows, columns}));
    int64_t deep[6];
    int back[6];
    for (int d = 0; d < 6; d++) {
        deep[d] = wide[order[d]];
        back[order[d]] = d;
    }
    return reshape(
        b, permute(b, reshape(b, x, checked_layout(6, deep)), back),
        checked_layout(4, (int64_t[]){sizes[0], channels, rows * block, columns * block}));
}

// ---- Bits ----

// A bool's byte is 0 or 1, whatever the byte that it came from.
static Tensor *lower_bit_cast(Builder *b, const Call *c) {
    Tensor *x = operand(c, "input");
    DType dtype = type_argument(b, c, "to", x->dtype);
    if (dtype_size(dtype) != dtype_size(x->dtype))
        invalid("%s and %s differ in width", dtype_name(x->dtype), dtype_name(dtype));
    if (dtype_is_complex(dtype) || dtype_is_complex(x->dtype))
        unsupported("the bits of complex numbers cannot be cast");
    bool is_plain = dtype == x->dtype || dtype == TENON_BOOL || x->dtype == TENON_BOOL;
    return is_plain ? cast(b, x, dtype) : bitcast(b, x, dtype);
}

// A group of codes is one number in base `radix`, which takes `width` bits. Digits and bits both
// go from the least significant on.
typedef struct Packing {
    int64_t radix;
    int64_t group;
    int64_t width;
} Packing;

static Packing read_packing(Builder *b, const Call *c) {
    int64_t bits = int_argument_or(b, c, "bits", 1);
    bool is_plain = is_given(c, "bits");
    if (is_plain == is_given(c, "radix") || is_plain == is_given(c, "group_size") || bits < 1 ||
        bits > 8)
        invalid("there must be either from 1 to 8 bits, or a radix and a group_size");
    Packing p = {int_argument_or(b, c, "radix", (int64_t)1 << bits),
                 int_argument_or(b, c, "group_size", 1), 0};
    double rough = pow((double)p.radix, (double)p.group);
    if (p.radix < 2 || p.radix > 256 || p.group < 1 || rough >= 0x1p63)
        invalid("the radix must be from 2 to 256, and a group must fit in an int64");
    uint64_t limit = 1;
    for (int64_t i = 0; i < p.group; i++)
        limit *= (uint64_t)p.radix;
    p.width = 64 - __builtin_clzll(limit - 1);
    return p;
}

static Tensor *place_values(Builder *b, const Tensor *x, int64_t radix, int64_t digits) {
    return binary(b, OP_POW, int_constant(b, x, radix), iota(b, digits, 0, 1));
}

// Each `digits` elements of a row become one number. The row is first filled up with zeros.
static Tensor *from_digits(Builder *b, Tensor *x, int64_t radix, int64_t digits) {
    int last = rank_of(x) - 1;
    Layout sizes = resized(x, last, divide_up(sizes_of(x)[last], digits));
    int64_t after[MAX_RANK] = {0};
    after[last] = sizes.sizes[last] * digits - sizes_of(x)[last];
    add_dimension(&sizes, digits, 1);
    x = reshape(b, pad(b, x, (int64_t[MAX_RANK]){0}, after, constant(b, x, 0)), sizes);
    return reduce(b, OP_ADD, binary(b, OP_MUL, x, place_values(b, x, radix, digits)),
                  DIM_BIT(last + 1), DROP_DIMS);
}

// The reverse, which keeps the first `count` digits of each row.
static Tensor *to_digits(Builder *b, Tensor *x, int64_t radix, int64_t digits, int64_t count) {
    int last = rank_of(x) - 1;
    Tensor *y = binary(b, OP_DIV, unsqueeze(b, x, last + 1), place_values(b, x, radix, digits));
    y = reshape(b, with_constant(b, OP_REM, y, (double)radix),
                resized(x, last, sizes_of(x)[last] * digits));
    return narrow(b, y, last, 0, count);
}

static Tensor *lower_packing(Builder *b, const Call *c) {
    Tensor *x = operand(c, "X");
    Packing p = read_packing(b, c);
    int dim = axis_of(b, c, "axis", x);
    int last = rank_of(x) - 1;
    if (x->dtype != TENON_UINT8 || type_argument(b, c, "output_type?", x->dtype) != x->dtype)
        invalid("codes and words must be uint8");
    Ints counts = is_given(c, "count?") ? ints_argument(b, c, "count?")
                                        : (Ints){(int64_t[]){sizes_of(x)[dim]}, 1};
    if (counts.count != 1 || counts.items[0] < 0 || counts.items[0] > MAX_ELEMENTS)
        invalid("there must be one count, from 0 to 2^48");
    int64_t bits = divide_up(counts.items[0], p.group) * p.width;
    x = cast(b, transpose(b, x, dim, last), TENON_INT64);
    if (is_operator(c, "Pack"))
        x = from_digits(b, to_digits(b, from_digits(b, x, p.radix, p.group), 2, p.width, bits), 2,
                        8);
    else if (sizes_of(x)[last] == divide_up(bits, 8))
        x = to_digits(b, from_digits(b, to_digits(b, x, 2, 8, bits), 2, p.width), p.radix, p.group,
                      counts.items[0]);
    else
        invalid("%" PRId64 " codes take %" PRId64 " bytes", counts.items[0], divide_up(bits, 8));
    return finish(b, transpose(b, x, dim, last), TENON_UINT8);
}

#define PACKED "*, int axis=-1, int? bits=None, int? radix=None, int? group_size=None"

// clang-format off
const Operator ONNX_ARRANGING_OPERATORS[] = {
    {"onnx::Pad(aliased Tensor data, Ints pads, Operand? constant_value|value=None, Ints? axes=None, *, str mode='constant')", .lower = lower_pad},
    {"onnx::CenterCropPad(aliased Tensor input_data, Tensor shape, *, int[]? axes=None)", .lower = lower_center_crop_pad},
    {"onnx::SpaceToDepth|onnx::DepthToSpace(aliased Tensor input, *, int blocksize, str mode='DCR')", .lower = lower_blocks},
    {"onnx::BitCast(aliased Tensor input, *, int to)", .lower = lower_bit_cast},
    {"onnx::Pack(Tensor X, " PACKED ", int output_type=2)", .lower = lower_packing},
    {"onnx::Unpack(Tensor X, Tensor count, " PACKED ")", .lower = lower_packing},
    {0},
};
// clang-format on
