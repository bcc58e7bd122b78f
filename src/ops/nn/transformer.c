// The operators that nn.MultiheadAttention and nn.TransformerEncoderLayer become on their fast
// paths. Both are written out in their parts, which then fuse as a hand-written layer's do.
#include "ops/table/table.h"

#include <inttypes.h>
#include <math.h>

// ---- Multi-head attention ----

typedef struct MultiHead {
    Tensor *inputs[3]; // the query, key and value, each [samples, positions, width]
    int64_t heads;
    Tensor *const *parameters; // the weight and bias of the inputs, and then of the output
    Tensor *mask;              // true where a query may not see a key, or NULL
} MultiHead;

static Tensor *dense(Builder *b, Tensor *x, Tensor *weight, Tensor *bias) {
    if (rank_of(weight) != 2 || rank_of(bias) != 1 || count_of(bias) != sizes_of(weight)[0] ||
        bias->dtype != weight->dtype)
        unsupported("a weight of sizes %s and a bias of sizes %s do not make a linear layer",
                    sizes_text(b, layout_of(weight)), sizes_text(b, layout_of(bias)));
    return cast(b, linear(b, x, weight, bias), x->dtype);
}

// One of the inputs, projected: [samples, heads, positions, width of a head]. In self-attention the
// three are parts of one product.
static Tensor *project(Builder *b, const MultiHead *m, int input) {
    Tensor *x = m->inputs[input];
    const int64_t *sizes = sizes_of(x);
    int64_t start = input * sizes[2];
    if (m->inputs[0] == m->inputs[1] && m->inputs[1] == m->inputs[2])
        x = narrow(b, dense(b, x, m->parameters[0], m->parameters[1]), 2, start, sizes[2]);
    else
        x = dense(b, x, narrow(b, m->parameters[0], 0, start, sizes[2]),
                  narrow(b, m->parameters[1], 0, start, sizes[2]));
    Layout split = {4, .sizes = {sizes[0], sizes[1], m->heads, sizes[2] / m->heads}};
    return transpose(b, reshape(b, widen(b, x), &split), 1, 2);
}

// Unlike scaled_dot_product_attention, this gives NaN for a query that may see no key, and a mask
// replaces scores instead of adding to them.
static Tensor *attention_weights(Builder *b, const MultiHead *m) {
    Tensor *query = project(b, m, 0);
    Tensor *scores = matrix_product(b, query, transpose(b, project(b, m, 1), 2, 3));
    Tensor *root = unary(b, OP_SQRT, size_constant(b, scores, sizes_of(query)[3]));
    scores = binary(b, OP_MUL, scores, binary(b, OP_DIV, constant(b, root, 1), root));
    if (m->mask)
        scores = where(b, m->mask, constant(b, scores, -INFINITY), scores);
    return softmax(b, finish(b, scores, scores->dtype), 3, false);
}

static Tensor *attention_output(Builder *b, const MultiHead *m, Tensor *weights) {
    Tensor *by_head = cast(b, matrix_product(b, weights, project(b, m, 2)), m->inputs[0]->dtype);
    Tensor *merged = reshape(b, transpose(b, by_head, 1, 2), layout_of(m->inputs[0]));
    return dense(b, merged, m->parameters[2], m->parameters[3]);
}

// The mask as it broadcasts against the scores. Any value but zero hides a key, even in a float
// mask.
static Tensor *read_mask(Builder *b, const Call *c, const MultiHead *m, int position,
                         int type_position) {
    enum { BY_QUERY_AND_KEY, BY_SAMPLE_AND_KEY, BY_SCORE };
    if (!c->x[position])
        return NULL;
    Tensor *mask = cast(b, c->x[position], TENON_BOOL);
    int64_t type = rank_of(mask) != 2           ? BY_SCORE
                   : is_given(c, type_position) ? int_argument(b, c, type_position)
                                                : NONE;
    if (type < BY_QUERY_AND_KEY || type > BY_SCORE)
        invalid("a mask of 2 dimensions needs a mask_type of 0 or 1");
    int64_t samples = sizes_of(m->inputs[0])[0];
    int64_t positions = sizes_of(m->inputs[0])[1];
    const Layout sizes[] = {{2, .sizes = {positions, positions}},
                            {2, .sizes = {samples, positions}},
                            {4, .sizes = {samples, m->heads, positions, positions}}};
    if (!layout_same_sizes(layout_of(mask), &sizes[type]))
        invalid("a mask of type %" PRId64 " must have sizes %s, but has %s", type,
                sizes_text(b, &sizes[type]), sizes_text(b, layout_of(mask)));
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
    if (!layout_same_sizes(layout_of(m->parameters[0]), &weight) ||
        !layout_same_sizes(layout_of(m->parameters[1]), &bias))
        invalid("qkv_weight and qkv_bias must have sizes %s and %s", sizes_text(b, &weight),
                sizes_text(b, &bias));
    if (m->heads < 1 || width % m->heads)
        invalid("%" PRId64 " heads do not divide a width of %" PRId64, m->heads, width);
}

static Tensor *copy_like(Builder *b, Tensor *x) {
    Layout layout = layout_in_format(layout_of(x), FORMAT_PRESERVE);
    return copy_as(b, x, &layout);
}

// The second result is None unless the weights are asked for.
static Value lower_multi_head(Builder *b, const Call *c) {
    MultiHead m = {{c->x[0], c->x[1], c->x[2]}, int_argument(b, c, 4), &c->x[5], NULL};
    check_multi_head(b, &m, int_argument(b, c, 3));
    DType dtype = c->x[0]->dtype;
    Tensor *output = copy_like(b, c->x[0]);
    Value weights = {0};
    if (count_of(output)) {
        m.mask = read_mask(b, c, &m, 9, 12);
        Tensor *all = attention_weights(b, &m);
        output = finish(b, attention_output(b, &m, all), dtype);
        if (bool_argument(b, c, 11))
            all = drop_dims(b, average(b, all, DIM_BIT(1)), DIM_BIT(1));
        if (bool_argument(b, c, 10))
            weights = tensor_value(finish(b, all, dtype));
    }
    Value results = tuple_of(b, 1, &output);
    list_append(b, results.list, weights);
    return results;
}

// ---- The encoder layer ----

// Its weight and bias stand at `position`.
static Tensor *norm(Builder *b, const Call *c, Tensor *x, int position) {
    Layout width = {1, .sizes = {sizes_of(x)[2]}};
    for (int i = position; i < position + 2; i++)
        if (!layout_same_sizes(layout_of(c->x[i]), &width) || c->x[i]->dtype != x->dtype)
            unsupported("a norm's parameters should have sizes %s and the input's dtype",
                        sizes_text(b, &width));
    return layer_norm(b, x, DIM_BIT(2), c->x[position], c->x[position + 1], c->x[9]).output;
}

static Tensor *feed_forward(Builder *b, const Call *c, Tensor *x) {
    Tensor *inner = widen(b, dense(b, x, c->x[14], c->x[15]));
    inner = bool_argument(b, c, 7) ? gelu(b, inner, "none") : with_constant(b, OP_MAX, inner, 0);
    return dense(b, cast(b, inner, x->dtype), c->x[16], c->x[17]);
}

static Tensor *add_residual(Builder *b, Tensor *change, Tensor *x) {
    if (!layout_same_sizes(layout_of(change), layout_of(x)))
        invalid("a branch gives sizes %s, but the layer's input has %s",
                sizes_text(b, layout_of(change)), sizes_text(b, layout_of(x)));
    return finish(b, binary(b, OP_ADD, widen(b, change), widen(b, x)), x->dtype);
}

static Tensor *lower_encoder_layer(Builder *b, const Call *c) {
    Tensor *x = c->x[0];
    if (!count_of(x))
        return copy_like(b, x);
    MultiHead m = {{x, x, x}, int_argument(b, c, 2), &c->x[3], NULL};
    check_multi_head(b, &m, int_argument(b, c, 1));
    m.mask = read_mask(b, c, &m, 18, 19);
    bool norm_first = bool_argument(b, c, 8);
    if (norm_first)
        m.inputs[0] = m.inputs[1] = m.inputs[2] = norm(b, c, x, 10);
    x = add_residual(b, attention_output(b, &m, attention_weights(b, &m)), x);
    if (norm_first)
        return add_residual(b, feed_forward(b, c, norm(b, c, x, 12)), x);
    x = norm(b, c, x, 10);
    return norm(b, c, add_residual(b, feed_forward(b, c, x), x), 12);
}

#define HEADS                                                                                      \
    "int embed_dim, int num_heads|num_head, Tensor qkv_weight, Tensor qkv_bias, Tensor "           \
    "proj_weight, "                                                                                \
    "Tensor proj_bias, "

// clang-format off
const Operator TRANSFORMER_OPERATORS[] = {
    {"_native_multi_head_attention(Tensor query, Tensor key, Tensor value, " HEADS "Tensor? mask=None, bool need_weights=True, bool average_attn_weights=True, int? mask_type=None)", PLAIN, MANY, .lower_value = lower_multi_head},
    {"_transformer_encoder_layer_fwd(Tensor src, " HEADS "bool use_gelu, bool norm_first, float eps, Tensor norm_weight_1, Tensor norm_bias_1, Tensor norm_weight_2, Tensor norm_bias_2, Tensor ffn_weight_1, Tensor ffn_bias_1, Tensor ffn_weight_2, Tensor ffn_bias_2, Tensor? mask=None, int? mask_type=None)", .lower = lower_encoder_layer},
    {0},
};
// clang-format on
