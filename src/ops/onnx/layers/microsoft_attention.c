// The attention operators of the domain com.microsoft, as ONNX Runtime computes them on a CPU.
#include "ops/onnx/layers/heads.h"
#include "ops/tensor/selection.h"

// The heads of the query, the key and the value, which lie side by side with these widths.
static Heads unpacked(Builder *b, Tensor *x, const int64_t *widths, int64_t heads, int64_t shared) {
    bool fits = rank_of(x) == 3;
    for (int i = 0; i < 3; i++)
        fits &= widths[i] >= 0 && widths[i] <= MAX_ELEMENTS;
    if (!fits || widths[0] + widths[1] + widths[2] != sizes_of(x)[2])
        invalid("sizes %s do not hold a query, a key and a value", shape_text(b, x));
    return (Heads){.query = split_heads(b, narrow(b, x, 2, 0, widths[0]), heads),
                   .key = split_heads(b, narrow(b, x, 2, widths[0], widths[1]), shared),
                   .value =
                       split_heads(b, narrow(b, x, 2, widths[0] + widths[1], widths[2]), shared)};
}

static Heads apart(Builder *b, const Call *c, int64_t shared) {
    if (!is_given(c, "key") || !is_given(c, "value") || rank_of(operand(c, "query")) != 3)
        unsupported("this way of packing the query, the key and the value is not lowered");
    return (Heads){.query = split_heads(b, operand(c, "query"), int_argument(b, c, "num_heads")),
                   .key = split_heads(b, operand(c, "key"), shared),
                   .value = split_heads(b, operand(c, "value"), shared)};
}

// ---- Attention and MultiHeadAttention ----

// A vector has the end of each sample's keys, and then maybe their starts. Any other mask has a
// flag for each key.
static Tensor *unpadded_keys(Builder *b, const Heads *h, Tensor *mask) {
    int64_t samples = sizes_of(h->query)[0];
    int rank = rank_of(mask);
    if (rank == 2 || rank == 3) {
        mask = is_positive(b, unsqueeze(b, rank == 2 ? unsqueeze(b, mask, 1) : mask, 1));
        // A single flag stands for all the keys. Spread it, or apply_mask would take it as too
        // short.
        return binary(b, OP_AND, mask, is_at_least(b, key_places(b, h), 0));
    }
    if (rank != 1 || (count_of(mask) != samples && count_of(mask) != 2 * samples))
        unsupported("a mask of sizes %s is not lowered", shape_text(b, mask));
    Tensor *ends = per_sample(b, narrow(b, mask, 0, 0, samples), h->query);
    Tensor *seen = binary(b, OP_LT, key_places(b, h), ends);
    if (count_of(mask) == samples)
        return seen;
    Tensor *starts = per_sample(b, narrow(b, mask, 0, samples, samples), h->query);
    return binary(b, OP_AND, seen, binary(b, OP_LE, starts, key_places(b, h)));
}

// Adds the past to the heads. Padding is not hidden, but only gets a very low score.
static Tensor *attend_after(Builder *b, const Call *c, Heads *h, Tensor *past_key,
                            Tensor *past_value) {
    Tensor *mask = operand(c, "mask_index|key_padding_mask");
    h->key = after_past(b, past_key, h->key);
    h->value = after_past(b, past_value, h->value);
    h->scale = float_argument(b, c, "scale");
    apply_mask(b, h, operand(c, "attention_bias"));
    if (mask)
        apply_mask(b, h, zero_where(b, unpadded_keys(b, h, mask), operand(c, "mask_filter_value")));
    Tensor *first = past_key ? size_value(b, sizes_of(past_key)[2]).tensor : NULL;
    if (int_argument(b, c, "unidirectional") && sizes_of(h->query)[2] > 1)
        apply_window(b, h, first, -1, 0);
    return merge_heads(b, cast(b, attend_heads(b, h).output, h->query->dtype));
}

static Value lower_attention(Builder *b, const Call *c) {
    Tensor *weights = operand(c, "weights");
    Tensor *past = operand(c, "past");
    Ints widths = ints_argument(b, c, "qkv_hidden_sizes");
    int64_t heads = int_argument(b, c, "num_heads");
    if (int_argument(b, c, "do_rotary") || int_argument(b, c, "past_present_share_buffer"))
        unsupported("do_rotary and past_present_share_buffer are not lowered");
    if (rank_of(weights) != 2 || (widths.count && widths.count != 3) ||
        (past && (rank_of(past) != 5 || sizes_of(past)[0] != 2)))
        invalid("the weights, qkv_hidden_sizes or the past has the wrong sizes");
    Tensor *x = APPLY(b, c, "aten::linear", argument(c, "input"),
                      tensor_value(transpose(b, weights, 0, 1)), argument(c, "bias"));
    int64_t third = sizes_of(weights)[1] / 3;
    Heads h = unpacked(b, x, widths.count ? widths.items : (int64_t[]){third, third, third}, heads,
                       heads);
    Tensor *y = attend_after(b, c, &h, row_at(b, past, 0), row_at(b, past, 1));
    if (!wants_output(c, 1))
        return RESULTS(b, c, y);
    require_sizes(b, "the present values", h.value, *layout_of(h.key));
    return RESULTS(b, c, y, stack(b, (Tensor *[]){h.key, h.value}, 2));
}

static Tensor *biased(Builder *b, Tensor *x, Tensor *bias) {
    require_same_dtype(x, bias);
    return cast(b, binary(b, OP_ADD, widen(b, x), widen(b, bias)), x->dtype);
}

// Keys and values that come with 4 dimensions are from a cache, and already include their bias.
static Value lower_multi_head_attention(Builder *b, const Call *c) {
    int64_t heads = int_argument(b, c, "num_heads");
    Heads h = apart(b, c, heads);
    if (wants_output(c, 3))
        unsupported("the output of scores is not lowered");
    if (is_given(c, "bias")) {
        int64_t widths[] = {heads * sizes_of(h.query)[3], heads * sizes_of(h.key)[3],
                            heads * sizes_of(h.value)[3]};
        Heads bias =
            unpacked(b, placed_at(b, flatten(b, operand(c, "bias")), 2, 3), widths, heads, heads);
        h.query = biased(b, h.query, bias.query);
        h.key = rank_of(operand(c, "key")) == 4 ? h.key : biased(b, h.key, bias.key);
        h.value = rank_of(operand(c, "value")) == 4 ? h.value : biased(b, h.value, bias.value);
    }
    Tensor *y = attend_after(b, c, &h, operand(c, "past_key"), operand(c, "past_value"));
    return RESULTS(b, c, y, h.key, h.value);
}

// ---- GroupQueryAttention ----

static Heads grouped_heads(Builder *b, const Call *c) {
    Tensor *x = operand(c, "query");
    int64_t heads = int_argument(b, c, "num_heads");
    int64_t shared = int_argument(b, c, "kv_num_heads");
    if (rank_of(x) != 3 || shared < 1 || heads < shared || heads > sizes_of(x)[2])
        invalid("a query of sizes %s does not have so many heads", shape_text(b, x));
    if (is_given(c, "key"))
        return apart(b, c, shared);
    int64_t width = sizes_of(x)[2] / (heads + 2 * shared);
    return unpacked(b, x, (int64_t[]){heads * width, shared * width, shared * width}, heads,
                    shared);
}

// A cache of `size` tokens: each sample's `first` tokens of the past, those of x, and zeros.
static Tensor *cached(Builder *b, Tensor *past, Tensor *x, Tensor *first, int64_t size) {
    int64_t earlier = past ? sizes_of(past)[2] : 0;
    Tensor *cache = after_past(b, past, zeros(b, x, resized(x, 2, size - earlier)));
    cache = finish(b, only_where(b, binary(b, OP_LT, iota(b, size, 2, 4), first), cache), x->dtype);
    require_none(b, binary(b, OP_LT, size_constant(b, first, earlier), first), TENON_ERROR_INDEX,
                 "seqlens_k counts more tokens than the past has");
    Tensor *places = checked_index(b, binary(b, OP_ADD, iota(b, sizes_of(x)[2], 2, 4), first), size,
                                   REFUSE_NEGATIVE, TENON_ERROR_INDEX);
    write_selection(b, select_along(cache, 2, expand(b, places, *layout_of(x))), x, OP_COPY);
    return cache;
}

// A prompt counts on from the first of the position ids, and ignores the rest.
static Tensor *rotary_positions(Builder *b, const Call *c, const Heads *h, Tensor *first,
                                bool is_prompt) {
    Tensor *ids = operand(c, "position_ids");
    if (ids && !(is_prompt && count_of(ids)))
        return ids;
    first = ids ? cast(b, narrow(b, flatten(b, ids), 0, 0, 1), TENON_INT64) : first;
    return drop_dims(b, query_places(b, h, first), DIM_BIT(1) | DIM_BIT(3));
}

// Rotates the new tokens, and puts them in the caches. Gives the place of each sample's first. A
// prompt starts at 0, and may end in padding. The total decides only that, and the caches' size.
static Tensor *fill_caches(Builder *b, const Call *c, Heads *h, Tensor *lengths) {
    Tensor *past = operand(c, "past_key");
    Values totals = numbers_argument(b, c, "total_sequence_length");
    int64_t tokens = sizes_of(h->query)[2];
    require_sizes(b, "the keys' heads", h->key, resized(h->query, 1, sizes_of(h->key)[1]));
    require_sizes(b, "the values' heads", h->value, *layout_of(h->key));
    if (totals.count != 1 || !past != !is_given(c, "past_value") ||
        (past && (rank_of(past) != 4 || !same_sizes(past, operand(c, "past_value")))))
        invalid("there must be one total, and past keys and values of the same 4 sizes, or none");
    Tensor *total = cast(b, totals.items[0].tensor, TENON_INT64);
    bool is_prompt = decide_truth(b, with_size(b, OP_EQ, total, tokens));
    int64_t size = decide_int(b, with_size(b, OP_MAX, total, past ? sizes_of(past)[2] : 0));
    Tensor *first = is_prompt ? zeros(b, lengths, row_major_like(lengths))
                              : with_size(b, OP_SUB, lengths, tokens);
    if (int_argument(b, c, "do_rotary")) {
        Tensor *positions = rotary_positions(b, c, h, first, is_prompt);
        h->query = rotated(b, c, h->query, positions, int_argument(b, c, "rotary_interleaved"));
        h->key = rotated(b, c, h->key, positions, int_argument(b, c, "rotary_interleaved"));
    }
    h->key = cached(b, past, h->key, first, size);
    h->value = cached(b, operand(c, "past_value"), h->value, first, size);
    return first;
}

// A sink is one more score in each softmax, whose key has no value.
static Tensor *with_sinks(Builder *b, const Call *c, const Stages *s) {
    Tensor *sinks = operand(c, "head_sink");
    if (!sinks && int_argument(b, c, "smooth_softmax") != 1)
        return s->output;
    Tensor *excess = s->log_total;
    if (sinks) {
        require_sizes(b, "head_sink", sinks, (Layout){1, .sizes = {sizes_of(excess)[1]}});
        excess = binary(b, OP_SUB, excess, placed_at(b, cast(b, sinks, excess->dtype), 1, 4));
    }
    return binary(b, OP_MUL, s->output, cast(b, unary(b, OP_SIGMOID, excess), s->output->dtype));
}

static Value lower_group_query_attention(Builder *b, const Call *c) {
    const char *const QUANTISED = "NONE PER_TENSOR PER_CHANNEL";
    int64_t window = int_argument(b, c, "local_window_size");
    if (wants_output(c, 3) || int_argument(b, c, "sliding_window_cache") || !window ||
        choice_argument(c, "k_quant_type", QUANTISED) ||
        choice_argument(c, "v_quant_type", QUANTISED))
        unsupported("an output of scores, an empty window, and sliding or quantised caches are not "
                    "lowered");
    Heads h = grouped_heads(b, c);
    Tensor *lengths = with_constant(b, OP_ADD, per_sample(b, operand(c, "seqlens_k"), h.query), 1);
    Tensor *first = fill_caches(b, c, &h, lengths);
    h.scale = float_argument(b, c, "scale");
    h.softcap = float_argument(b, c, "softcap");
    apply_mask(b, &h, operand(c, "attention_bias"));
    apply_mask(b, &h, binary(b, OP_LT, key_places(b, &h), lengths));
    apply_window(b, &h, first, max_int(window, 0) - 1, int_argument(b, c, "causal") ? 0 : -1);
    Stages s = attend_heads(b, &h);
    return RESULTS(b, c, merge_heads(b, cast(b, with_sinks(b, c, &s), h.query->dtype)), h.key,
                   h.value);
}

#define MASKING "int num_heads, float scale=0, int unidirectional=0, float mask_filter_value=-10000"

// clang-format off
const Operator ONNX_MICROSOFT_ATTENTION_OPERATORS[] = {
    {"microsoft::Attention(Tensor input, Tensor weights, Tensor? bias=None, Tensor? mask_index=None, Tensor? past=None, Tensor? attention_bias=None, *, " MASKING ", int[]? qkv_hidden_sizes=None, int do_rotary=0, int rotary_embedding_dim=0, int past_present_share_buffer=0)", PLAIN, SOME, .lower_value = lower_attention},
    {"microsoft::MultiHeadAttention(Tensor query, aliased Tensor? key=None, aliased Tensor? value=None, Tensor? bias=None, Tensor? key_padding_mask=None, Tensor? attention_bias=None, Tensor? past_key=None, Tensor? past_value=None, *, " MASKING ")", PLAIN, SOME, .lower_value = lower_multi_head_attention},
    {"microsoft::GroupQueryAttention(Tensor query, Tensor? key, Tensor? value, Tensor? past_key, Tensor? past_value, Tensor seqlens_k, Tensor total_sequence_length, Tensor? cos_cache=None, Tensor? sin_cache=None, Tensor? position_ids=None, Tensor? attention_bias=None, Tensor? head_sink=None, *, int num_heads, int kv_num_heads, float scale=0, float softcap=0, int causal=1, int local_window_size=-1, int do_rotary=0, int rotary_interleaved=0, int smooth_softmax=-1, int qk_output=0, float qk_norm_epsilon=1e-6, int sliding_window_cache=0, str k_quant_type='NONE', str v_quant_type='NONE')", PLAIN, SOME, .lower_value = lower_group_query_attention},
    {0},
};
// clang-format on
