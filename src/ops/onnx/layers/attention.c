// ONNX's own operators for transformers: attention, rotary embeddings and linear attention.
#include "ops/nn/attention.h"
#include "ops/onnx/layers/heads.h"

#include <inttypes.h>
#include <math.h>

// ---- Attention ----

// The queries follow the past, or are the last of the keys that are not padding.
static void mask_by_places(Builder *b, const Call *c, Heads *h) {
    Tensor *past = operand(c, "past_key");
    Tensor *first = past ? size_value(b, sizes_of(past)[2]).tensor : NULL;
    if (is_given(c, "nonpad_kv_seqlen")) {
        Tensor *lengths = per_sample(b, operand(c, "nonpad_kv_seqlen"), h->query);
        apply_mask(b, h, binary(b, OP_LT, key_places(b, h), lengths));
        first = with_size(b, OP_SUB, lengths, sizes_of(h->query)[2]);
    }
    int64_t left = int_argument(b, c, "left_window_size");
    int64_t right = int_argument(b, c, "right_window_size");
    if (min_int(left, right) < -1)
        invalid("the size of a window must be -1 or more");
    apply_window(b, h, first, left, int_argument(b, c, "is_causal") ? 0 : right);
}

// The softmax is never less exact than float32, whatever `softmax_precision` allows.
static Value lower_attention(Builder *b, const Call *c) {
    Tensor *query = operand(c, "Q");
    bool has_past = is_given(c, "past_key");
    if (has_past != is_given(c, "past_value") || (has_past && is_given(c, "nonpad_kv_seqlen")))
        invalid("past_key and past_value go together, and not with nonpad_kv_seqlen");
    int64_t stage = int_argument(b, c, "qk_matmul_output_mode");
    if (stage < 0 || stage >= STAGE_COUNT)
        invalid("qk_matmul_output_mode must be from 0 to %d", STAGE_COUNT - 1);
    int64_t shared = int_argument(b, c, "kv_num_heads");
    Heads h = {split_heads(b, query, int_argument(b, c, "q_num_heads")),
               after_past(b, operand(c, "past_key"), split_heads(b, operand(c, "K"), shared)),
               after_past(b, operand(c, "past_value"), split_heads(b, operand(c, "V"), shared)),
               .softcap = float_argument(b, c, "softcap")};
    h.scale = is_given(c, "scale") ? float_argument(b, c, "scale") : 0;
    if (is_given(c, "scale") && h.scale == 0) // to Heads, a scale of 0 means the default
        h.query = zeros(b, query, row_major_like(h.query));
    apply_mask(b, &h, operand(c, "attn_mask"));
    mask_by_places(b, c, &h);
    Stages s = attend_heads(b, &h);
    Tensor *y = cast(b, s.output, query->dtype);
    return RESULTS(b, c, rank_of(query) == 3 ? merge_heads(b, y) : y, h.key, h.value,
                   cast(b, s.scores[stage], query->dtype));
}

// ---- Rotary embeddings ----

// In ONNX Runtime's form, one position is that of the first token, and the caches tell how wide a
// head is if the node does not.
static Tensor *lower_rotary_embedding(Builder *b, const Call *c) {
    Tensor *input = operand(c, "X");
    Tensor *positions = operand(c, "position_ids");
    Tensor *cache = operand(c, "cos_cache");
    int64_t turned = rank_of(cache) ? 2 * size_from_end(cache, 1) : 0;
    int64_t heads = int_argument(b, c, "num_heads");
    if (int_argument_or(b, c, "is_packed_batching?", 0) ||
        (is_given(c, "scale?") && float_argument(b, c, "scale?") != 1))
        unsupported("packed batches and scaled angles are not lowered");
    if (!heads && turned && rank_of(input) == 3)
        heads = sizes_of(input)[2] / turned;
    Tensor *x = split_heads(b, input, heads);
    int64_t wanted = int_argument(b, c, "rotary_embedding_dim");
    if (turned != (wanted ? wanted : sizes_of(x)[3]))
        invalid("caches of sizes %s do not have an angle for each pair", shape_text(b, cache));
    if (positions && rank_of(positions) < 2)
        positions = binary(b, OP_ADD, iota(b, sizes_of(x)[2], 1, 2),
                           cast(b, as_single(b, positions), TENON_INT64));
    Tensor *y = rotated(b, c, x, positions, int_argument(b, c, "interleaved"));
    return rank_of(input) == 3 ? merge_heads(b, y) : y;
}

// ---- Linear attention, which is unrolled like a recurrent layer ----

enum { MOST_LINEAR_TOKENS = 4096 };

// All are float32 heads. Those of the queries are grouped by the state that they read.
typedef struct Recurrence {
    Tensor *query; // [samples, heads, group, tokens, width]
    Tensor *key;
    Tensor *value;
    Tensor *decay; // the factor for each head, or for each element of a key; or NULL
    Tensor *rate;  // of the delta rule, or NULL
} Recurrence;

static Tensor *float_heads(Builder *b, const Call *c, Tensor *x, int64_t count) {
    Tensor *query = operand(c, "query");
    if (rank_of(x) != 3 || rank_of(query) != 3 || sizes_of(x)[0] != sizes_of(query)[0] ||
        sizes_of(x)[1] != sizes_of(query)[1])
        invalid("sizes %s do not go with a query of sizes %s", shape_text(b, x),
                shape_text(b, query));
    return cast(b, split_heads(b, x, count), TENON_FLOAT32);
}

static void read_gates(Builder *b, const Call *c, Recurrence *r) {
    enum { GATED = 1, DELTA = 2 };
    int rule = choice_argument(c, "update_rule", "linear gated delta gated_delta");
    Tensor *decay = operand(c, "decay");
    Tensor *beta = operand(c, "beta");
    int64_t heads = sizes_of(r->value)[1];
    if (!decay != !(rule & GATED) || !beta != !(rule & DELTA))
        invalid("only a gated rule takes a decay and only a delta rule a beta, and they must");
    r->decay = decay ? unary(b, OP_EXP, float_heads(b, c, decay, heads)) : NULL;
    r->rate =
        beta ? float_heads(b, c, beta, rank_of(beta) && size_from_end(beta, 1) == 1 ? 1 : heads)
             : NULL;
    if ((decay && sizes_of(r->decay)[3] != 1 && !same_sizes(r->decay, r->key)) ||
        (beta && sizes_of(r->rate)[3] != 1))
        invalid("the decay or the beta has the wrong last size");
}

static Recurrence read_recurrence(Builder *b, const Call *c) {
    int64_t queries = int_argument(b, c, "q_num_heads");
    int64_t keys = int_argument(b, c, "kv_num_heads");
    int64_t values = int_argument(b, c, "v_num_heads");
    Recurrence r = {.value = float_heads(b, c, operand(c, "value"), values ? values : keys)};
    Tensor *query = float_heads(b, c, operand(c, "query"), queries);
    r.key = for_each_head(b, float_heads(b, c, operand(c, "key"), keys), r.value);
    if ((values ? queries != keys : queries % keys) || sizes_of(query)[3] != sizes_of(r.key)[3])
        invalid("the heads of queries, keys and values do not go together");
    query = values ? for_each_head(b, query, r.value) : query;
    const int64_t *sizes = sizes_of(r.key);
    double scale = float_argument(b, c, "scale");
    query = with_constant(b, OP_MUL, query, scale != 0 ? scale : 1 / sqrt((double)sizes[3]));
    r.query = reshape(
        b, query,
        checked_layout(5, (int64_t[]){sizes[0], sizes[1], queries / keys, sizes[2], sizes[3]}));
    read_gates(b, c, &r);
    return r;
}

// The state is [samples, heads, width of a key, width of a value].
static Tensor *next_state(Builder *b, const Recurrence *r, Tensor *state, int64_t token) {
    Tensor *key = narrow(b, r->key, 2, token, 1);
    Tensor *value = narrow(b, r->value, 2, token, 1);
    if (r->decay)
        state = binary(b, OP_MUL, state, transpose(b, narrow(b, r->decay, 2, token, 1), 2, 3));
    if (r->rate)
        value = binary(b, OP_MUL, narrow(b, r->rate, 2, token, 1),
                       binary(b, OP_SUB, value, matrix_product(b, key, state)));
    return finish(b, multiply_add(b, transpose(b, key, 2, 3), value, state), state->dtype);
}

static Value lower_linear_attention(Builder *b, const Call *c) {
    Recurrence r = read_recurrence(b, c);
    Tensor *past = operand(c, "past_state");
    DType dtype = operand(c, "query")->dtype;
    int64_t tokens = sizes_of(r.key)[2];
    if (tokens > MOST_LINEAR_TOKENS)
        unsupported("%" PRId64 " tokens are more than %d; pass the state between shorter calls",
                    tokens, MOST_LINEAR_TOKENS);
    Layout sizes = resized(r.value, 2, sizes_of(r.key)[3]);
    Tensor *state = past ? cast(b, past, TENON_FLOAT32) : zeros(b, r.key, sizes);
    require_sizes(b, "past_state", state, sizes);
    // The first of each is empty, and gives the sizes even if there are no tokens.
    Tensor **outputs = NEW(b->arena, Tensor *, tokens + 1);
    Tensor **states = NEW(b->arena, Tensor *, tokens + 1);
    int64_t width = sizes.sizes[1] * sizes_of(r.query)[2] * sizes.sizes[3];
    outputs[0] = zeros(b, state, checked_layout(3, (int64_t[]){sizes.sizes[0], 0, width}));
    states[0] = insert_dim(b, state, 1, 0);
    for (int64_t t = 0; t < tokens; t++) {
        state = next_state(b, &r, state, t);
        Tensor *read =
            matrix_product(b, drop_dims(b, narrow(b, r.query, 3, t, 1), DIM_BIT(3)), state);
        outputs[t + 1] = reshape(b, read, resized(outputs[0], 1, 1));
        states[t + 1] = unsqueeze(b, state, 1);
    }
    DType kept = past ? past->dtype : dtype;
    return RESULTS(b, c, cast(b, join_row_major(b, outputs, (int)tokens + 1, 1), dtype),
                   cast(b, state, kept),
                   cast(b, join_row_major(b, states, (int)tokens + 1, 1), kept));
}

#define TURNING "*, int interleaved=0, int num_heads=0, int rotary_embedding_dim=0"

// clang-format off
const Operator ONNX_ATTENTION_OPERATORS[] = {
    {"onnx::Attention(Tensor Q, aliased Tensor K, aliased Tensor V, Tensor? attn_mask=None, Tensor? past_key=None, Tensor? past_value=None, Tensor? nonpad_kv_seqlen=None, *, int is_causal=0, int q_num_heads=0, int kv_num_heads=0, int qk_matmul_output_mode=0, float? scale=None, float softcap=0, int? softmax_precision=None, int left_window_size=-1, int right_window_size=-1)", PLAIN, SOME, .lower_value = lower_attention},
    {"onnx::RotaryEmbedding(Tensor X, Tensor cos_cache, Tensor sin_cache, Tensor? position_ids=None, " TURNING ")", .lower = lower_rotary_embedding},
    {"microsoft::RotaryEmbedding(Tensor X, Tensor position_ids, Tensor cos_cache, Tensor sin_cache, " TURNING ", int is_packed_batching=0, float scale=1)", .lower = lower_rotary_embedding},
    {"onnx::LinearAttention(Tensor query, Tensor key, Tensor value, aliased Tensor? past_state=None, Tensor? decay=None, Tensor? beta=None, *, int q_num_heads, int kv_num_heads, int v_num_heads=0, float scale=0, str update_rule='gated_delta', int chunk_size=64)", PLAIN, SOME, .lower_value = lower_linear_attention},
    {0},
};
// clang-format on
