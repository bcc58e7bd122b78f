// The operators that nn.MultiheadAttention and nn.TransformerEncoderLayer become on their fast
// paths. Both are written out in their parts, which then fuse as a hand-written layer's do.
#include "ops/table/table.h"

#include <inttypes.h>
#include <math.h>

// ---- Multi-head attention ----

typedef struct MultiHead {
    Tensor *inputs[3]; // the query, key and value, each [samples, positions, width]
    int64_t heads;
    Tensor *input_weight; // for all three inputs
    Tensor *input_bias;
    Tensor *output_weight;
    Tensor *output_bias;
    Tensor *mask; // true where a query may not see a key, or NULL
} MultiHead;

static Tensor *dense(Builder *b, Tensor *x, Tensor *weight, Tensor *bias) {
    if (rank_of(weight) != 2 || rank_of(bias) != 1 || count_of(bias) != sizes_of(weight)[0] ||
        bias->dtype != weight->dtype)
        unsupported("a weight of sizes %s and a bias of sizes %s do not make a linear layer",
                    shape_text(b, weight), shape_text(b, bias));
    return cast(b, linear(b, x, weight, bias), x->dtype);
}

// One of the inputs, projected: [samples, heads, positions, width of a head]. In self-attention the
// three are parts of one product.
static Tensor *project(Builder *b, const MultiHead *m, int input) {
    Tensor *x = m->inputs[input];
    const int64_t *sizes = sizes_of(x);
    int64_t start = input * sizes[2];
    if (m->inputs[0] == m->inputs[1] && m->inputs[1] == m->inputs[2])
        x = narrow(b, dense(b, x, m->input_weight, m->input_bias), 2, start, sizes[2]);
    else
        x = dense(b, x, narrow(b, m->input_weight, 0, start, sizes[2]),
                  narrow(b, m->input_bias, 0, start, sizes[2]));
    Layout split = {4, .sizes = {sizes[0], sizes[1], m->heads, sizes[2] / m->heads}};
    return transpose(b, reshape(b, widen(b, x), split), 1, 2);
}

// Unlike scaled_dot_product_attention, this gives NaN for a query that may see no key, and a mask
// replaces scores instead of adding to them.
static Tensor *attention_weights(Builder *b, const MultiHead *m) {
    Tensor *query = project(b, m, 0);
    Tensor *scores = matrix_product(b, query, transpose(b, project(b, m, 1), 2, 3));
    Tensor *root = unary(b, OP_SQRT, size_constant(b, scores, sizes_of(query)[3]));
    scores = binary(b, OP_MUL, scores, reciprocal(b, root));
    if (m->mask)
        scores = where(b, m->mask, constant(b, scores, -INFINITY), scores);
    return softmax(b, finish(b, scores, scores->dtype), 3, false);
}

static Tensor *attention_output(Builder *b, const MultiHead *m, Tensor *weights) {
    Tensor *by_head = cast(b, matrix_product(b, weights, project(b, m, 2)), m->inputs[0]->dtype);
    Tensor *merged = reshape(b, transpose(b, by_head, 1, 2), *layout_of(m->inputs[0]));
    return dense(b, merged, m->output_weight, m->output_bias);
}

// The mask as it broadcasts against the scores. Any value but zero hides a key, even in a float
// mask.
static Tensor *read_mask(Builder *b, const Call *c, const MultiHead *m) {
    enum { BY_QUERY_AND_KEY, BY_SAMPLE_AND_KEY, BY_SCORE };
    if (!is_given(c, "mask"))
        return NULL;
    Tensor *mask = cast(b, operand(c, "mask"), TENON_BOOL);
    int64_t type = BY_SCORE;
    if (rank_of(mask) == 2)
        type = int_argument_or(b, c, "mask_type", NONE);
    if (type < BY_QUERY_AND_KEY || type > BY_SCORE)
        invalid("a mask of 2 dimensions needs a mask_type of 0 or 1");
    int64_t samples = sizes_of(m->inputs[0])[0];
    int64_t positions = sizes_of(m->inputs[0])[1];
    const Layout sizes[] = {{2, .sizes = {positions, positions}},
                            {2, .sizes = {samples, positions}},
                            {4, .sizes = {samples, m->heads, positions, positions}}};
    if (!layout_same_sizes(layout_of(mask), &sizes[type]))
        invalid("a mask of type %" PRId64 " must have sizes %s, but has %s", type,
                sizes_text(b, &sizes[type]), shape_text(b, mask));
    return type == BY_SAMPLE_AND_KEY ? unsqueeze(b, unsqueeze(b, mask, 1), 1) : mask;
}

static void check_multi_head(Builder *b, const MultiHead *m, int64_t width) {
    const Layout *sizes = layout_of(require_float(m->inputs[0]));
    if (sizes->rank != 3 || sizes->sizes[2] != width)
        invalid("the query must have sizes [samples, positions, %" PRId64 "], but has %s", width,
                sizes_text(b, sizes));
    if (!layout_same_sizes(layout_of(m->inputs[1]), sizes) ||
        !layout_same_sizes(layout_of(m->inputs[2]), sizes))
        invalid("the query, key and value must have the same sizes");
    Layout weight = {2, .sizes = {3 * width, width}};
    Layout bias = {1, .sizes = {3 * width}};
    if (!layout_same_sizes(layout_of(m->input_weight), &weight) ||
        !layout_same_sizes(layout_of(m->input_bias), &bias))
        invalid("qkv_weight and qkv_bias must have sizes %s and %s", sizes_text(b, &weight),
                sizes_text(b, &bias));
    if (m->heads < 1 || width % m->heads)
        invalid("%" PRId64 " heads do not divide a width of %" PRId64, m->heads, width);
}

// All but the mask. The encoder layer's `src` is the query, the key and the value.
static MultiHead read_multi_head(Builder *b, const Call *c) {
    MultiHead m = {
        .inputs = {operand(c, "query|src"), operand(c, "key|src"), operand(c, "value|src")},
        .heads = int_argument(b, c, "num_heads"),
        .input_weight = operand(c, "qkv_weight"),
        .input_bias = operand(c, "qkv_bias"),
        .output_weight = operand(c, "proj_weight"),
        .output_bias = operand(c, "proj_bias")};
    check_multi_head(b, &m, int_argument(b, c, "embed_dim"));
    return m;
}

// The second result is None unless the weights are asked for.
static Value lower_multi_head(Builder *b, const Call *c) {
    MultiHead m = read_multi_head(b, c);
    DType dtype = m.inputs[0]->dtype;
    Tensor *output = copy_in_format(b, m.inputs[0], dtype, FORMAT_PRESERVE);
    Tensor *weights = NULL;
    if (count_of(output)) {
        m.mask = read_mask(b, c, &m);
        Tensor *all = attention_weights(b, &m);
        output = finish(b, attention_output(b, &m, all), dtype);
        if (bool_argument(b, c, "average_attn_weights"))
            all = drop_dims(b, average(b, all, DIM_BIT(1)), DIM_BIT(1));
        if (bool_argument(b, c, "need_weights"))
            weights = finish(b, all, dtype);
    }
    return RESULTS(b, c, output, weights);
}

// ---- The encoder layer ----

static Tensor *norm(Builder *b, Tensor *x, Tensor *weight, Tensor *bias, Tensor *eps) {
    Layout width = {1, .sizes = {sizes_of(x)[2]}};
    if (!layout_same_sizes(layout_of(weight), &width) || weight->dtype != x->dtype ||
        !layout_same_sizes(layout_of(bias), &width) || bias->dtype != x->dtype)
        unsupported("a norm's parameters should have sizes %s and the input's dtype",
                    sizes_text(b, &width));
    return layer_norm(b, x, DIM_BIT(2), weight, bias, eps).output;
}

static Tensor *first_norm(Builder *b, const Call *c, Tensor *x) {
    return norm(b, x, operand(c, "norm_weight_1"), operand(c, "norm_bias_1"), operand(c, "eps"));
}

static Tensor *second_norm(Builder *b, const Call *c, Tensor *x) {
    return norm(b, x, operand(c, "norm_weight_2"), operand(c, "norm_bias_2"), operand(c, "eps"));
}

static Tensor *feed_forward(Builder *b, const Call *c, Tensor *x) {
    Tensor *inner = widen(b, dense(b, x, operand(c, "ffn_weight_1"), operand(c, "ffn_bias_1")));
    inner = bool_argument(b, c, "use_gelu") ? gelu(b, inner, "none")
                                            : with_constant(b, OP_MAX, inner, 0);
    return dense(b, cast(b, inner, x->dtype), operand(c, "ffn_weight_2"), operand(c, "ffn_bias_2"));
}

static Tensor *add_residual(Builder *b, Tensor *change, Tensor *x) {
    if (!same_sizes(change, x))
        invalid("a branch gives sizes %s, but the layer's input has %s", shape_text(b, change),
                shape_text(b, x));
    return finish(b, binary(b, OP_ADD, widen(b, change), widen(b, x)), x->dtype);
}

static Tensor *lower_encoder_layer(Builder *b, const Call *c) {
    Tensor *x = operand(c, "src");
    if (!count_of(x))
        return copy_in_format(b, x, x->dtype, FORMAT_PRESERVE);
    MultiHead m = read_multi_head(b, c);
    m.mask = read_mask(b, c, &m);
    bool norm_first = bool_argument(b, c, "norm_first");
    if (norm_first)
        m.inputs[0] = m.inputs[1] = m.inputs[2] = first_norm(b, c, x);
    x = add_residual(b, attention_output(b, &m, attention_weights(b, &m)), x);
    if (norm_first)
        return add_residual(b, feed_forward(b, c, second_norm(b, c, x)), x);
    x = first_norm(b, c, x);
    return second_norm(b, c, add_residual(b, feed_forward(b, c, x), x));
}

// clang-format off
#define HEADS "int embed_dim, int num_heads|num_head, Tensor qkv_weight, Tensor qkv_bias, Tensor proj_weight, Tensor proj_bias, "

const Operator TRANSFORMER_OPERATORS[] = {
    {"_native_multi_head_attention(Tensor query, Tensor key, Tensor value, " HEADS "Tensor? mask=None, bool need_weights=True, bool average_attn_weights=True, int? mask_type=None)", PLAIN, MANY, .lower_value = lower_multi_head},
    {"_transformer_encoder_layer_fwd(Tensor src, " HEADS "bool use_gelu, bool norm_first, float eps, Tensor norm_weight_1, Tensor norm_bias_1, Tensor norm_weight_2, Tensor norm_bias_2, Tensor ffn_weight_1, Tensor ffn_bias_1, Tensor ffn_weight_2, Tensor ffn_bias_2, Tensor? mask=None, int? mask_type=None)", .lower = lower_encoder_layer},
    {0},
};
// clang-format on
