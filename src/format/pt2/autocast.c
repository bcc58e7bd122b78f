// Autocast for the CPU, in an export that has not been decomposed. Its casts are not in the graph:
// PyTorch makes them as it runs each operator within `wrap_with_autocast`, or within the caller's
// own autocast block.
//
// Eager has three lists of operators: those whose float operands become 16-bit, those whose
// operands become float32, and those whose operands take the widest of their dtypes. In each case
// that dtype is also the result's, which the file records. So one rule serves for all three lists:
// an operator's float operands are cast to the dtype of its first result.
#include "format/pt2/pt2.h"

#include "graph/names.h"

#include <string.h>

// Eager's three lists, apart from the operators whose names start with fft_ or linalg_.
static const char LISTED[] =
    " _addmm_activation _convolution _grid_sampler_2d_cpu_fallback _lu_with_info "
    "_native_multi_head_attention adaptive_avg_pool3d adaptive_max_pool3d addbmm addmm avg_pool3d "
    "baddbmm binary_cross_entropy binary_cross_entropy_with_logits bmm cat cdist cholesky "
    "cholesky_inverse cholesky_solve conv1d conv2d conv3d conv_tbc conv_transpose1d "
    "conv_transpose2d conv_transpose3d cosine_embedding_loss cross_entropy_loss ctc_loss "
    "fake_quantize_per_tensor_affine fractional_max_pool2d fractional_max_pool3d geqrf "
    "grid_sampler grid_sampler_2d grid_sampler_3d hinge_embedding_loss huber_loss index_copy "
    "inverse kl_div l1_loss linear lu_solve margin_ranking_loss matmul max_pool3d max_unpool2d "
    "max_unpool3d mkldnn_rnn_layer mm mse_loss multi_margin_loss multilabel_margin_loss "
    "multilabel_margin_loss_forward nanquantile nll_loss nll_loss2d orgqr ormqr pinverse "
    "poisson_nll_loss polar prelu prod qr quantile reflection_pad1d reflection_pad2d "
    "replication_pad1d replication_pad2d replication_pad3d scaled_dot_product_attention "
    "smooth_l1_loss soft_margin_loss stack stft svd trace triangular_solve triplet_margin_loss "
    "view_as_complex ";

// In eager these call listed operators, which cast. Where such a call is not the last step, the
// result may be float32, and the rule then computes all of it in float32.
static const char COMPOSITES[] =
    " bilinear chain_matmul corrcoef cov einsum gru gru_cell inner lstm lstm_cell matrix_power "
    "nll_loss_nd pad rnn_relu rnn_relu_cell rnn_tanh rnn_tanh_cell tensordot ";

// An overload that writes its result to a given tensor is left as it is.
static bool casts_operands(Reader *r, const char *path) {
    const char *rest = after_prefix(path, "aten.");
    if (!rest)
        return false;
    const char *name = arena_string(r->arena, rest, strcspn(rest, "."));
    if (strstr(rest + strlen(name), "out"))
        return false;
    return is_listed(LISTED, name) || is_listed(COMPOSITES, name) || starts_with(name, "fft_") ||
           starts_with(name, "linalg_");
}

// Autocast changes no other dtype.
static bool is_eligible(const Reader *r, const json_t *meta, DType *dtype) {
    return pt2_find_dtype(r, meta, dtype) &&
           (*dtype == TENON_FLOAT32 || dtype_is_narrow_float(*dtype));
}

// An operator whose result is not such a float, as a Fourier transform's is not, takes float32.
Scope pt2_scope_of_operands(Reader *r, const Scope *scope, const json_t *node, const char *path) {
    Scope inner = *scope;
    inner.casts = scope->autocasts && casts_operands(r, path);
    if (!inner.casts)
        return inner;
    const json_t *first = json_array_get(pt2_array(r, node, "outputs"), 0);
    const json_t *result = pt2_meta_of(scope->graph, json_object_get(first, "as_tensor"));
    if (!is_eligible(r, result, &inner.cast_dtype))
        inner.cast_dtype = TENON_FLOAT32;
    return inner;
}

int pt2_autocast(Reader *r, const Scope *scope, const char *name, int variable) {
    DType dtype;
    if (!scope->casts || !is_eligible(r, pt2_meta_named(scope->graph, name), &dtype) ||
        dtype == scope->cast_dtype)
        return variable;
    Operands operands = {.keywords.arena = r->arena};
    pt2_add_operand(r, &operands, NULL, variable);
    pt2_add_operand(r, &operands, "dtype", method_int(r->m, scope->cast_dtype));
    return pt2_call(r, "aten._to_copy.default", operands, 1).items[0];
}

// ---- Autocast around the whole export ----

static bool is_on_cpu(const json_t *meta) {
    const char *type = json_string_value(json_object_get(json_object_get(meta, "device"), "type"));
    return type && !strcmp(type, "cpu");
}

// A set of dtypes, as bits. It is empty for a tensor that autocast for the CPU leaves alone.
static unsigned dtype_set(const Reader *r, const json_t *meta, size_t least_rank) {
    DType dtype;
    bool counts = is_eligible(r, meta, &dtype) && is_on_cpu(meta) &&
                  json_array_size(json_object_get(meta, "sizes")) >= least_rank;
    return counts ? 1U << dtype : 0;
}

// Of a tensor, or of a list of them.
static unsigned dtypes_in(const Reader *r, const json_t *graph, const json_t *argument,
                          size_t least_rank) {
    unsigned set =
        dtype_set(r, pt2_meta_of(graph, json_object_get(argument, "as_tensor")), least_rank);
    EACH_JSON (tensor, json_object_get(argument, "as_tensors"))
        set |= dtype_set(r, pt2_meta_of(graph, tensor), least_rank);
    return set;
}

// Whether the result has a dtype that only a cast explains: one that no operand has, or a 16-bit
// one although a main operand has another. Without autocast too, a mask or a tensor with no
// dimensions may be wider than the result, and so may either operand of some losses.
static bool shows_cast(Reader *r, const json_t *graph, const json_t *node, const char *path) {
    enum { MAIN_OPERANDS = 2 };
    const json_t *first = json_array_get(json_object_get(node, "outputs"), 0);
    unsigned result = dtypes_in(r, graph, first, 0), of_all = 0, of_main = 0;
    EACH_JSON (input, json_object_get(node, "inputs")) {
        const char *name = json_string_value(json_object_get(input, "name"));
        const json_t *argument = json_object_get(input, "arg");
        if (name && strstr(name, "dtype") && !json_object_get(argument, "as_none"))
            return false;
        of_all |= dtypes_in(r, graph, argument, 0);
        of_main |= input_index < MAIN_OPERANDS ? dtypes_in(r, graph, argument, 1) : 0;
    }
    bool is_loss = strstr(path, "loss") || strstr(path, "entropy");
    bool is_narrowed = result != 1U << TENON_FLOAT32 && of_main & ~result && !is_loss;
    return result && of_all && (!(of_all & result) || is_narrowed) && casts_operands(r, path);
}

// This runs before the nodes are read, and leaves it to that to refuse a malformed one.
static bool graph_shows_cast(Reader *r, const json_t *graph, int depth) {
    EACH_JSON (node, depth <= PT2_MAX_DEPTH ? json_object_get(graph, "nodes") : NULL) {
        const char *target = json_string_value(json_object_get(node, "target"));
        const char *path = target ? after_prefix(target, "torch.ops.") : NULL;
        // Casts within the model's own blocks say nothing of what was around the export.
        if (!path || !strcmp(path, "higher_order.wrap_with_autocast"))
            continue;
        if (shows_cast(r, graph, node, path))
            return true;
        EACH_JSON (input, json_object_get(node, "inputs")) {
            const json_t *nested = json_object_get(json_object_get(input, "arg"), "as_graph");
            if (graph_shows_cast(r, json_object_get(nested, "graph"), depth + 1))
                return true;
        }
    }
    return false;
}

// A layer with one of torchao's weights may mix dtypes by itself.
bool pt2_was_exported_under_autocast(Reader *r) {
    return !r->subclasses.count && graph_shows_cast(r, r->graph, 0);
}
