// Weights that have a scale for each block of codes, and several codes in a byte: MatMulNBits and
// GatherBlockQuantized.
#include "ops/onnx/quantised/quantised.h"

#include "ops/tensor/selection.h"

#include <inttypes.h>

static int bits_argument(Builder *b, const Call *c) {
    int64_t bits = int_argument(b, c, "bits");
    if (bits != 2 && bits != 4 && bits != 8)
        unsupported("Tenon has codes of 2, 4 and 8 bits, but not of %" PRId64, bits);
    return (int)bits;
}

// A byte for each code along the last dimension.
static Tensor *unpacked(Builder *b, Tensor *bytes, int bits) {
    int rank = rank_of(bytes);
    if (bytes->dtype != TENON_UINT8 || !rank || rank == MAX_RANK)
        invalid("packed codes must be uint8 with 1 to %d dimensions, but are %s of sizes %s",
                MAX_RANK - 1, dtype_name(bytes->dtype), shape_text(b, bytes));
    return bits == 8 ? bytes : unpack_codes(b, bytes, bits);
}

// Packed zero points have a whole number of bytes in each row. Without any, it is the middle code.
static Tensor *unpacked_zeros(Builder *b, Tensor *zeros, const Tensor *scales, int bits) {
    int last = rank_of(scales) - 1;
    int64_t blocks = sizes_of(scales)[last];
    if (!zeros)
        return expand(b, cast(b, int_value(b, 1 << (bits - 1)).tensor, TENON_UINT8),
                      row_major_like(scales));
    Layout sizes = resized(scales, last, divide_up(blocks * bits, 8));
    if (count_of(zeros) != layout_count(&sizes))
        invalid("scales of sizes %s need zero points of sizes %s, not %s", shape_text(b, scales),
                sizes_text(b, &sizes), shape_text(b, zeros));
    return narrow(b, unpacked(b, reshape(b, zeros, sizes), bits), last, 0, blocks);
}

// ---- MatMulNBits ----

// Files differ in the dimensions that they give these operands.
static Tensor *as_rows(Builder *b, Tensor *x, const char *name, int64_t rows, int64_t length) {
    Layout sizes = checked_layout(2, (int64_t[]){rows, length});
    if (count_of(x) != layout_count(&sizes))
        invalid("%s has sizes %s, but the attributes call for %s", name, shape_text(b, x),
                sizes_text(b, &sizes));
    return reshape(b, x, sizes);
}

// As float32, with a row for each output, of whole blocks.
static Tensor *block_weights(Builder *b, const Call *c, int64_t length) {
    int bits = bits_argument(b, c);
    int64_t block = int_argument(b, c, "block_size");
    if (block < 8 || block > INT32_MAX || block % 8)
        invalid("block_size must be a multiple of 8 that fits 32 bits, but is %" PRId64, block);
    int64_t rows = int_argument(b, c, "N");
    int64_t blocks = divide_up(length, block);
    Tensor *bytes = as_rows(b, operand(c, "B"), "B", rows, blocks * block * bits / 8);
    Tensor *codes = unpacked(b, bytes, bits);
    Tensor *scales = as_rows(b, operand(c, "scales"), "scales", rows, blocks);
    Tensor *zeros = operand(c, "zero_points");
    zeros = zeros && dtype_is_float(zeros->dtype) ? as_rows(b, zeros, "zero_points", rows, blocks)
                                                  : unpacked_zeros(b, zeros, scales, bits);
    Scaling scaling = scaling_in_blocks(b, (Scaling){scales, zeros}, codes, 1, block);
    Tensor *steps =
        binary(b, OP_SUB, cast(b, codes, TENON_FLOAT32), cast(b, scaling.zero, TENON_FLOAT32));
    return binary(b, OP_MUL, steps, cast(b, scaling.scale, TENON_FLOAT32));
}

// accuracy_level allows less precision for A, but does not ask for it. A short last block is filled
// with zeros in A, so that the weights' blocks stay whole.
static Tensor *lower_product(Builder *b, const Call *c) {
    Tensor *x = require_float(operand(c, "A"));
    int64_t length = int_argument(b, c, "K");
    if (is_given(c, "g_idx") || int_argument(b, c, "weight_prepacked"))
        unsupported("Tenon has neither g_idx nor weights that are packed for a GPU");
    if (!rank_of(x) || size_from_end(x, 1) != length)
        invalid("K is %" PRId64 ", but A has sizes %s", length, shape_text(b, x));
    require_same_dtype(x, operand(c, "scales"));
    Tensor *weights = block_weights(b, c, length);
    int64_t after[MAX_RANK] = {0};
    after[rank_of(x) - 1] = sizes_of(weights)[1] - length;
    Tensor *rows = cast(b, x, TENON_FLOAT32);
    if (sizes_of(weights)[1] > length)
        rows = pad(b, rows, (int64_t[MAX_RANK]){0}, after, constant(b, rows, 0));
    Tensor *bias = operand(c, "bias");
    if (bias) {
        require_same_dtype(x, bias);
        bias =
            flatten(b, as_rows(b, cast(b, bias, TENON_FLOAT32), "bias", 1, sizes_of(weights)[0]));
    }
    return cast(b, linear(b, rows, weights, bias), x->dtype);
}

// ---- GatherBlockQuantized ----

// Codes of int4 or uint4 come from the loader with a byte each. Those of uint8 are still packed.
// The compiler dequantises only the rows that are gathered (fuse/factors/tables.h).
static Tensor *lower_gather(Builder *b, const Call *c) {
    Tensor *codes = require_bytes(operand(c, "data"));
    Scaling given = {require_float(operand(c, "scales")), operand(c, "zero_points")};
    int dim = dim_argument(b, c, "quantize_axis", rank_of(codes));
    if (!rank_of(codes) || rank_of(given.scale) != rank_of(codes))
        invalid("scales of sizes %s do not fit data of sizes %s", shape_text(b, given.scale),
                shape_text(b, codes));
    if (!node_attribute(c->node, "has_nibbles")) {
        if (dim != rank_of(codes) - 1)
            unsupported("the blocks of uint8 data must run along its last dimension");
        codes = unpacked(b, codes, bits_argument(b, c));
        given.zero = unpacked_zeros(b, given.zero, given.scale, bits_argument(b, c));
    }
    Scaling scaling = scaling_in_blocks(b, given, codes, dim, int_argument(b, c, "block_size"));
    Tensor *table = cast(b, to_values(b, codes, scaling), given.scale->dtype);
    Tensor *indices = operand(c, "indices");
    int axis = dim_argument(b, c, "gather_axis", rank_of(table));
    require_index_dtype(indices);
    return take(b, table, axis,
                checked_index(b, indices, sizes_of(table)[axis], WRAP_NEGATIVE, TENON_ERROR_INDEX));
}

// clang-format off
const Operator ONNX_BLOCK_OPERATORS[] = {
    {"microsoft::MatMulNBits(Tensor A, Tensor B, Tensor scales, Tensor? zero_points=None, Tensor? g_idx=None, Tensor? bias=None, *, int K, int N, int bits=4, int block_size, int accuracy_level=0, int weight_prepacked=0)", .lower = lower_product},
    {"microsoft::GatherBlockQuantized(Tensor data, Tensor indices, Tensor scales, Tensor? zero_points=None, *, int bits=4, int block_size=128, int gather_axis=0, int quantize_axis=1)", .lower = lower_gather},
    {0},
};
// clang-format on
