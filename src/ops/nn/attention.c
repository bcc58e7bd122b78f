// Attention is two products with a softmax between them, exactly as people write it by hand. The
// three kernels then run as one (fuse/chains/chain.h), so the scores are never all in memory.
#include "ops/nn/attention.h"

#include <inttypes.h>
#include <math.h>

// Query i sees the keys up to i.
static Tensor *hide_later_keys(Builder *b, Tensor *scores) {
    int rank = rank_of(scores);
    Tensor *queries = iota(b, sizes_of(scores)[rank - 2], 0, 2);
    Tensor *is_seen = binary(b, OP_LE, iota(b, sizes_of(scores)[rank - 1], 1, 2), queries);
    return where(b, is_seen, scores, constant(b, scores, -INFINITY));
}

// In eager's float32, adding a mask of -1e9 rounds the score away. The scores here may be float64,
// so the sum is rounded to eager's dtype.
static Tensor *add_mask(Builder *b, Tensor *scores, Tensor *mask, DType eager_dtype) {
    bool is_bool = mask->dtype == TENON_BOOL;
    if (is_bool)
        mask = where(b, mask, constant(b, scores, 0), constant(b, scores, -INFINITY));
    Tensor *sum = binary(b, OP_ADD, scores, cast(b, mask, scores->dtype));
    if (!same_sizes(sum, scores))
        invalid("a mask of sizes %s does not broadcast to the scores' %s", shape_text(b, mask),
                shape_text(b, scores));
    return is_bool ? sum : cast(b, cast(b, sum, eager_dtype), sum->dtype);
}

static Tensor *usual_scale(Builder *b, const Tensor *query) {
    Tensor *width = cast(b, size_value(b, size_from_end(query, 1)).tensor, TENON_FLOAT64);
    return reciprocal(b, unary(b, OP_SQRT, width));
}

Tensor *apply_scale(Builder *b, const Attention *a, Tensor *x) {
    Tensor *scale = a->scale ? a->scale : usual_scale(b, a->query);
    return binary(b, OP_MUL, x, cast(b, scale, x->dtype));
}

// A softmax magnifies the rounding of its scores, so in a small attention they are never rounded.
Tensor *attention_scores(Builder *b, const Attention *a, double few) {
    leave_to_host_libraries(b);
    Tensor *query = widen(b, a->query);
    Tensor *keys = transpose(b, widen(b, a->key), rank_of(a->key) - 2, rank_of(a->key) - 1);
    double multiplications = fmax((double)count_of(query) * (double)size_from_end(keys, 1),
                                  (double)count_of(keys) * (double)size_from_end(query, 2));
    DType dtype = policy_sum_dtype(&b->prims, query->dtype, multiplications <= few);
    Tensor *scores =
        apply_scale(b, a, matrix_product(b, cast(b, query, dtype), cast(b, keys, dtype)));
    scores = a->mask ? add_mask(b, scores, a->mask, query->dtype) : scores;
    return a->is_causal ? hide_later_keys(b, scores) : scores;
}

// Neither is rounded to 16 bits.
typedef struct Attended {
    Tensor *output;
    Tensor *log_total; // of each query's exponentials
} Attended;

static Attended attention(Builder *b, const Attention *a) {
    Tensor *scores = attention_scores(b, a, FEW_MULTIPLICATIONS);
    DimSet row = DIM_BIT(rank_of(scores) - 1);
    Tensor *log_total;
    Tensor *weights = safe_softmax(b, scores, row, &log_total);
    weights = finish(b, a->dropout ? dropout(b, weights, a->dropout) : weights, weights->dtype);
    Tensor *output = matrix_product(b, weights, cast(b, a->value, weights->dtype));
    log_total = drop_dims(b, log_total, row);
    DType dtype = widen(b, a->query)->dtype;
    return (Attended){cast(b, output, dtype), cast(b, log_total, dtype)};
}

Tensor *for_each_head(Builder *b, Tensor *x, const Tensor *query) {
    int dim = rank_of(x) - 3;
    if (dim < 0 || rank_of(query) < 3)
        fail(TENON_ERROR_INDEX, "grouped heads need at least 3 dimensions");
    int64_t heads = size_from_end(query, 3);
    if (!sizes_of(x)[dim] || heads % sizes_of(x)[dim])
        invalid("%" PRId64 " heads of keys or values do not divide the query's %" PRId64,
                sizes_of(x)[dim], heads);
    return reshape(b, insert_dim(b, x, dim + 1, heads / sizes_of(x)[dim]), resized(x, dim, heads));
}

static void check_kinds(const Attention *a) {
    DType dtype = a->query->dtype;
    if (a->key->dtype != dtype || a->value->dtype != dtype)
        invalid("the query, key and value must have the same dtype");
    if (rank_of(a->query) < 2 || rank_of(a->key) < 2 || rank_of(a->value) < 2)
        invalid("the query, key and value must have at least 2 dimensions");
    if (a->mask && a->mask->dtype != TENON_BOOL && a->mask->dtype != TENON_FLOAT32 &&
        a->mask->dtype != dtype)
        invalid("the mask must be bool, float32 or of the query's dtype");
}

static void check_sizes(Builder *b, const Attention *a) {
    if (!dtype_is_float(a->query->dtype) || !count_of(a->query) || !count_of(a->key) ||
        !count_of(a->value))
        unsupported("attention on integers or on empty tensors is not lowered");
    if (size_from_end(a->query, 1) != size_from_end(a->key, 1) ||
        size_from_end(a->key, 2) != size_from_end(a->value, 2))
        invalid("a query of sizes %s, a key of sizes %s and a value of sizes %s do not fit",
                shape_text(b, a->query), shape_text(b, a->key), shape_text(b, a->value));
}

// What all of eager's fused kernels ask of the operands.
static bool suits_fused_kernels(const Attention *a, bool groups_heads) {
    const Tensor *all[] = {a->query, a->key, a->value};
    int rank = rank_of(a->query);
    if (rank != 3 && rank != 4)
        return false;
    for (int i = 0; i < COUNT_OF(all); i++)
        if (rank_of(all[i]) != rank || layout_of(all[i])->strides[rank - 1] != 1 ||
            (rank == 4 && sizes_of(all[i])[0] != sizes_of(a->query)[0]))
            return false;
    int64_t heads = size_from_end(a->key, 3);
    return heads == size_from_end(a->value, 3) &&
           (heads == size_from_end(a->query, 3) || heads == 1 || groups_heads);
}

// Whether the CPU would use its tiled kernel, whose result is laid out like the query.
static bool eager_uses_tiles(const Attention *a, bool groups_heads) {
    int rank = rank_of(a->query);
    return suits_fused_kernels(a, groups_heads) && !a->dropout &&
           size_from_end(a->key, 1) == size_from_end(a->query, 1) &&
           size_from_end(a->value, 1) == size_from_end(a->query, 1) &&
           (!a->mask || rank == 3 || rank_of(a->mask) == 2 || rank_of(a->mask) == 4);
}

// CUDA has two fused kernels, "flash" and "efficient", each with a layout of its own. This is the
// choice that it makes on sm_80.
static Tensor *laid_out_as_on_cuda(Builder *b, const Attention *a, Tensor *output,
                                   bool groups_heads) {
    enum { ALIGNED_BYTES = 16, WIDEST_FLASH = 256 };
    int rank = rank_of(output);
    int64_t width = size_from_end(a->query, 1);
    int64_t result_width = size_from_end(output, 1);
    int64_t step = ALIGNED_BYTES / dtype_size(output->dtype);
    if (output->dtype == TENON_FLOAT64 || !suits_fused_kernels(a, groups_heads))
        return finish(b, output, output->dtype);
    bool is_square = size_from_end(a->query, 2) == size_from_end(a->key, 2);
    if (dtype_is_narrow_float(output->dtype) && !a->mask && width == result_width &&
        width <= WIDEST_FLASH && (is_square || !a->is_causal)) {
        if (width % step == 0)
            return copy_as(b, output, layout_like(a->query));
        // It pads the rows, and gives a view of the padded result.
        Tensor *padded = zeros(b, output, resized(output, rank - 1, divide_up(width, step) * step));
        Tensor *result = narrow(b, padded, rank - 1, 0, width);
        tensor_write(b, result, output);
        return result;
    }
    if (width % step || result_width % step)
        return finish(b, output, output->dtype);
    Tensor *by_query = finish(b, transpose(b, output, rank - 3, rank - 2), output->dtype);
    return transpose(b, by_query, rank - 3, rank - 2);
}

static Attended attend(Builder *b, Attention a, bool groups_heads) {
    bool is_like_query = eager_uses_tiles(&a, groups_heads);
    if (groups_heads) {
        a.key = for_each_head(b, a.key, a.query);
        a.value = for_each_head(b, a.value, a.query);
    }
    Attended result = attention(b, &a);
    Layout layout = is_like_query ? layout_like(a.query) : *layout_of(result.output);
    result.output = finish_as(b, result.output, a.query->dtype, layout);
    return result;
}

static Attention read_attention(Builder *b, const Call *c) {
    Attention a = {.query = operand(c, "query"),
                   .key = operand(c, "key"),
                   .value = operand(c, "value"),
                   .mask = operand(c, "attn_mask"),
                   .is_causal = bool_argument(b, c, "is_causal"),
                   .scale = operand(c, "scale")};
    check_kinds(&a);
    return a;
}

static Tensor *lower_attention(Builder *b, const Call *c) {
    Attention a = read_attention(b, c);
    if (a.mask && a.is_causal)
        invalid("a mask cannot be given together with is_causal");
    // With no results or no values, eager does not even broadcast.
    Layout sizes = resized(a.query, rank_of(a.query) - 1, size_from_end(a.value, 1));
    if (!layout_count(&sizes) || !count_of(a.value))
        return zeros(b, a.query, sizes);
    check_sizes(b, &a);
    Tensor *p = operand(c, "dropout_p");
    a.dropout = decide_truth(b, p) ? dropout_probability(b, p) : NULL;
    if (a.mask && (rank_of(a.query) == 4 ? rank_of(a.mask) < 2
                                         : rank_of(a.query) == 3 && rank_of(a.mask) == 4))
        unsupported(
            "whether eager takes a mask of this rank depends on the kernel that it chooses");
    bool groups_heads = bool_argument(b, c, "enable_gqa");
    Tensor *output = attend(b, a, groups_heads).output;
    return follows_cuda(b) ? laid_out_as_on_cuda(b, &a, output, groups_heads) : output;
}

Attention read_tiled_attention(Builder *b, const Call *c) {
    Attention a = read_attention(b, c);
    check_sizes(b, &a);
    if (rank_of(a.query) != 4 || bool_argument(b, c, "dropout_p") || !eager_uses_tiles(&a, true) ||
        (a.mask && a.mask->dtype == TENON_BOOL))
        unsupported("these are not operands that eager would give this kernel");
    return a;
}

// The form in which torch.compile passes attention on. It also gives the logarithm of each query's
// total, for the backward pass.
static Value lower_tiled_attention(Builder *b, const Call *c) {
    Attention a = read_tiled_attention(b, c);
    Attended result = attend(b, a, true);
    Layout totals = layout_in_order(3, sizes_of(a.query), (int[]){0, 2, 1});
    return RESULTS(b, c, result.output, copy_as(b, result.log_total, totals));
}

// clang-format off
const Operator ATTENTION_OPERATORS[] = {
    {"scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float dropout_p=0, bool is_causal=False, float? scale=None, bool enable_gqa=False)", .lower = lower_attention},
    {"_scaled_dot_product_flash_attention_for_cpu(Tensor query, Tensor key, Tensor value, float dropout_p=0, bool is_causal=False, Tensor? attn_mask=None, float? scale=None)", PLAIN, MANY, .lower_value = lower_tiled_attention},
    {0},
};
// clang-format on
