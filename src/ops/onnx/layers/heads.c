// Attention here is the same primitives as PyTorch's (ops/nn/attention.c), so it becomes the same
// chain, and its masks bound the same loop.
#include "ops/onnx/layers/heads.h"

#include "ops/nn/attention.h"
#include "ops/tensor/selection.h"

#include <inttypes.h>
#include <math.h>

Tensor *split_heads(Builder *b, Tensor *x, int64_t count) {
    if (rank_of(require_float(x)) == 4)
        return x;
    if (rank_of(x) != 3 || count < 1 || sizes_of(x)[2] % count)
        invalid("a tensor of sizes %s does not split into %" PRId64 " heads", shape_text(b, x),
                count);
    int64_t sizes[] = {sizes_of(x)[0], sizes_of(x)[1], count, sizes_of(x)[2] / count};
    return transpose(b, reshape(b, x, checked_layout(4, sizes)), 1, 2);
}

Tensor *merge_heads(Builder *b, Tensor *x) {
    int64_t sizes[] = {sizes_of(x)[0], sizes_of(x)[2], sizes_of(x)[1] * sizes_of(x)[3]};
    return reshape(b, transpose(b, x, 1, 2), checked_layout(3, sizes));
}

Tensor *after_past(Builder *b, Tensor *past, Tensor *x) {
    if (!past)
        return x;
    require_same_dtype(past, x);
    require_sizes(b, "the past", past, resized(x, 2, rank_of(past) == 4 ? sizes_of(past)[2] : 0));
    return join_row_major(b, (Tensor *[]){past, x}, 2, 2);
}

Tensor *per_sample(Builder *b, Tensor *vector, const Tensor *x) {
    require_index_dtype(vector);
    require_sizes(b, "the lengths", flatten(b, vector), (Layout){1, .sizes = {sizes_of(x)[0]}});
    return placed_at(b, cast(b, flatten(b, vector), TENON_INT64), 0, rank_of(x));
}

// ---- Rotary embeddings ----

// As [samples, 1, tokens, pairs], where the samples may broadcast.
static Tensor *by_token(Builder *b, Tensor *cache, Tensor *positions, const Tensor *x) {
    if (!cache || rank_of(cache) != (positions ? 2 : 3))
        invalid("each cache must have 2 dimensions, or 3 if there are no positions");
    require_same_dtype(x, cache);
    if (positions)
        cache = take(
            b, cache, 0,
            checked_index(b, positions, sizes_of(cache)[0], REFUSE_NEGATIVE, TENON_ERROR_INDEX));
    if (rank_of(cache) != 3 || sizes_of(cache)[1] != sizes_of(x)[2] ||
        (sizes_of(cache)[0] != 1 && sizes_of(cache)[0] != sizes_of(x)[0]) ||
        2 * sizes_of(cache)[2] > sizes_of(x)[3])
        invalid("angles of sizes %s do not fit heads of sizes %s", shape_text(b, cache),
                shape_text(b, x));
    return widen(b, unsqueeze(b, cache, 1));
}

Tensor *rotated(Builder *b, const Call *c, Tensor *x, Tensor *positions, bool is_interleaved) {
    Tensor *cosines = by_token(b, operand(c, "cos_cache"), positions, x);
    Tensor *sines = by_token(b, operand(c, "sin_cache"), positions, x);
    require_sizes(b, "the sines", sines, *layout_of(cosines));
    int64_t count = sizes_of(sines)[3];
    Tensor *turned = narrow(b, x, 3, 0, 2 * count);
    int dim = is_interleaved ? 4 : 3; // along which a pair lies
    Layout paired = resized(x, 3, is_interleaved ? count : 2);
    add_dimension(&paired, is_interleaved ? 2 : count, 1);
    Tensor *pairs = widen(b, reshape(b, turned, paired));
    Tensor *first = narrow(b, pairs, dim, 0, 1);
    Tensor *second = narrow(b, pairs, dim, 1, 1);
    cosines = unsqueeze(b, cosines, dim);
    sines = unsqueeze(b, sines, dim);
    Tensor *parts[] = {
        binary(b, OP_SUB, binary(b, OP_MUL, first, cosines), binary(b, OP_MUL, second, sines)),
        binary(b, OP_ADD, binary(b, OP_MUL, second, cosines), binary(b, OP_MUL, first, sines))};
    turned = cast(b, reshape(b, join_row_major(b, parts, 2, dim), *layout_of(turned)), x->dtype);
    return join_row_major(
        b, (Tensor *[]){turned, narrow(b, x, 3, 2 * count, sizes_of(x)[3] - 2 * count)}, 2, 3);
}

// ---- Masks ----

Tensor *key_places(Builder *b, const Heads *h) {
    return iota(b, sizes_of(h->key)[2], 3, 4);
}

Tensor *query_places(Builder *b, const Heads *h, Tensor *first) {
    Tensor *places = iota(b, sizes_of(h->query)[2], 2, 4);
    return first ? binary(b, OP_ADD, places, first) : places;
}

void apply_mask(Builder *b, Heads *h, Tensor *mask) {
    if (!mask)
        return;
    bool is_bool = mask->dtype == TENON_BOOL;
    Layout scores = resized(h->query, 3, sizes_of(h->key)[2]);
    if (rank_of(mask) && size_from_end(mask, 1) < scores.sizes[3]) {
        int64_t after[MAX_RANK] = {0};
        after[rank_of(mask) - 1] = scores.sizes[3] - size_from_end(mask, 1);
        mask = is_bool ? mask : cast(b, mask, h->query->dtype);
        mask =
            pad(b, mask, (int64_t[MAX_RANK]){0}, after, constant(b, mask, is_bool ? 0 : -INFINITY));
    }
    if (!broadcasts_to(b, mask, expand(b, constant(b, mask, 0), scores)))
        invalid("a mask of sizes %s does not broadcast to the scores' %s", shape_text(b, mask),
                sizes_text(b, &scores));
    Tensor **known = is_bool ? &h->seen : &h->bias;
    mask = is_bool ? mask : cast(b, mask, widen(b, h->query)->dtype);
    *known = *known ? binary(b, is_bool ? OP_AND : OP_ADD, *known, mask) : mask;
}

static Tensor *moved(Builder *b, Tensor *places, int64_t distance) {
    distance = max_int(min_int(distance, MAX_ELEMENTS), -MAX_ELEMENTS);
    return distance ? binary(b, OP_ADD, places, int_constant(b, places, distance)) : places;
}

void apply_window(Builder *b, Heads *h, Tensor *first, int64_t left, int64_t right) {
    Tensor *keys = key_places(b, h);
    Tensor *queries = query_places(b, h, first);
    if (left >= 0)
        apply_mask(b, h, binary(b, OP_LE, moved(b, queries, -left), keys));
    if (right >= 0)
        apply_mask(b, h, binary(b, OP_LE, keys, moved(b, queries, right)));
}

// ---- Attention ----

static Tensor *scaled_products(Builder *b, const Heads *h) {
    const int64_t *keys = sizes_of(h->key);
    require_same_dtype(h->query, h->key);
    require_sizes(
        b, "the keys' heads", h->key,
        (Layout){4, .sizes = {sizes_of(h->query)[0], keys[1], keys[2], sizes_of(h->query)[3]}});
    require_sizes(b, "the values' heads", h->value, resized(h->key, 3, sizes_of(h->value)[3]));
    Attention a = {h->query, for_each_head(b, h->key, h->query),
                   .scale = h->scale != 0 ? float_value(b, h->scale).tensor : NULL};
    return attention_scores(b, &a, FEW_MULTIPLICATIONS);
}

// The scores may be float64, but a bias such as -1e9 must round them away as it does in float32.
Stages attend_heads(Builder *b, const Heads *h) {
    Stages s = {0};
    Tensor *x = s.scores[STAGE_PRODUCTS] = scaled_products(b, h);
    if (h->softcap > 0)
        x = with_constant(b, OP_MUL, unary(b, OP_TANH, with_constant(b, OP_DIV, x, h->softcap)),
                          h->softcap);
    s.scores[STAGE_CAPPED] = x;
    if (h->bias)
        x = cast(b, cast(b, binary(b, OP_ADD, x, cast(b, h->bias, x->dtype)), h->bias->dtype),
                 x->dtype);
    x = s.scores[STAGE_MASKED] = h->seen ? where(b, h->seen, x, constant(b, x, -INFINITY)) : x;
    x = s.scores[STAGE_WEIGHTS] = finish(b, safe_softmax(b, x, DIM_BIT(3), &s.log_total), x->dtype);
    s.output = matrix_product(b, x, cast(b, for_each_head(b, h->value, h->query), x->dtype));
    return s;
}
