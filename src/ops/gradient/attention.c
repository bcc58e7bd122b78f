// The gradients of attention. The forward pass keeps only the logarithm of each query's total, from
// which the weights P are made again. With S the scores and O the output,
//
//     dV = P' dO      dS = P * (dO V' - sum(dO * O))      dQ = scale dS K      dK = scale dS' Q
#include "ops/nn/attention.h"
#include "ops/gradient/backward.h"

// The operands are [samples, heads, tokens, width].
enum { HEADS = 1, TOKENS, WIDTH };

static Tensor *transposed(Builder *b, Tensor *x) {
    return transpose(b, x, TOKENS, WIDTH);
}

// With grouped heads, several of the query's heads share one of the input's, and their gradients
// add up. In memory, eager's result has the tokens outside the heads.
static Tensor *gradient_for(Builder *b, const Tensor *input, Tensor *gradient) {
    const int64_t *sizes = sizes_of(input);
    int64_t sharing = sizes_of(gradient)[HEADS] / sizes[HEADS];
    if (sharing > 1) {
        Layout groups = layout_row_major(
            5, (int64_t[]){sizes[0], sizes[HEADS], sharing, sizes[TOKENS], sizes[WIDTH]});
        gradient = reduce(b, OP_ADD, reshape(b, gradient, groups), DIM_BIT(HEADS + 1), DROP_DIMS);
    }
    Layout layout = layout_in_order(4, sizes, (int[]){0, TOKENS, HEADS, WIDTH});
    return finish_as(b, gradient, input->dtype, layout);
}

static Value lower_tiled_attention(Builder *b, const Call *c) {
    Attention a = read_tiled_attention(b, c);
    const Tensor *inputs[] = {a.query, a.key, a.value};
    Tensor *d_output =
        expect_operand(b, operand(c, "grad_out"), layout_of(a.query), a.query->dtype);
    Tensor *output = expect_operand(b, operand(c, "out"), layout_of(a.query), a.query->dtype);
    Layout queries = layout_row_major(3, sizes_of(a.query));
    Tensor *log_total = expect_operand(b, operand(c, "logsumexp"), &queries, output->dtype);
    a.key = for_each_head(b, a.key, a.query);
    a.value = for_each_head(b, a.value, a.query);
    Tensor *scores = attention_scores(b, &a, FEW_BESIDE_AUTOGRAD);
    Tensor **operands[] = {&d_output, &output, &log_total, &a.query, &a.key, &a.value};
    for (int i = 0; i < COUNT_OF(operands); i++)
        *operands[i] = cast(b, *operands[i], scores->dtype);

    Tensor *weights = unary(b, OP_EXP, binary(b, OP_SUB, scores, unsqueeze(b, log_total, WIDTH)));
    Tensor *expected =
        reduce(b, OP_ADD, binary(b, OP_MUL, d_output, output), DIM_BIT(WIDTH), KEEP_DIMS);
    // `d_scores` needs that reduction and this product, and shares a kernel with the one that is
    // made last. The kernels can run as a chain only if that is the product, so keep this order.
    Tensor *d_weights = matrix_product(b, d_output, transposed(b, a.value));
    Tensor *d_scores = binary(b, OP_MUL, weights, binary(b, OP_SUB, d_weights, expected));
    Tensor *gradients[] = {apply_scale(b, &a, matrix_product(b, d_scores, a.key)),
                           apply_scale(b, &a, matrix_product(b, transposed(b, d_scores), a.query)),
                           matrix_product(b, transposed(b, weights), d_output)};
    for (int i = 0; i < COUNT_OF(gradients); i++)
        gradients[i] = gradient_for(b, inputs[i], gradients[i]);
    return results_of(b, c, COUNT_OF(gradients), gradients);
}

// clang-format off
const Operator ATTENTION_BACKWARD_OPERATORS[] = {
    {"_scaled_dot_product_flash_attention_for_cpu_backward(Tensor grad_out, Tensor query, Tensor key, Tensor value, Tensor out, Tensor logsumexp, float dropout_p, bool is_causal, Tensor? attn_mask=None, float? scale=None)", PLAIN, MANY, .lower_value = lower_tiled_attention},
    {0},
};
// clang-format on
