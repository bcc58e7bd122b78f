// Autocast in scripted code. The file's manager does nothing when it is entered: PyTorch adds the
// casts as it runs a graph, and so does this. TorchScript has lists of its own, which are not
// eager's: it widens the operands of `add` and `layer_norm`, for example.
#include "format/torchscript/script.h"

#include "graph/names.h"

#include <string.h>

// Their float32 operands become 16-bit.
static const char NARROWED[] =
    " _convolution _thnn_fused_gru_cell _thnn_fused_lstm_cell addbmm addmm addmv addr baddbmm bmm "
    "conv1d conv2d conv3d conv_tbc conv_transpose1d convolution cudnn_convolution "
    "cudnn_convolution_transpose gru_cell linear lstm_cell matmul mm mv prelu rnn_relu_cell "
    "rnn_tanh_cell ";

// Their 16-bit operands become float32. So do those of `softmax`, but only on a GPU.
static const char WIDENED[] =
    " acos add addcdiv addcmul asin atan2 bilinear binary_cross_entropy_with_logits cdist cosh "
    "cosine_embedding_loss cosine_similarity cross cumprod cumsum dist div dot equal erfinv exp "
    "expm1 frobenius_norm gelu group_norm hinge_embedding_loss index_put kl_div l1_loss layer_norm "
    "log log10 log1p log2 log_softmax logsumexp margin_ranking_loss mse_loss mul multi_margin_loss "
    "multilabel_margin_loss native_layer_norm nll_loss nll_loss2d nuclear_norm pdist pow prod "
    "reciprocal renorm rsqrt sinh smooth_l1_loss soft_margin_loss softplus sub sum tan tensordot "
    "triplet_margin_loss ";

Term autocast_default_dtype(const char *device) {
    return term_int(strcmp(device, "cpu") ? TENON_FLOAT16 : TENON_BFLOAT16);
}

static void set_if_on(Script *s, Term manager, const char *device, Term *is_on, Term *dtype) {
    Term given = member_get(s, manager, "device");
    Term enabled = member_get(s, manager, "_enabled");
    Term fast_dtype = member_get(s, manager, "fast_dtype");
    Branches *branches = branches_open(s, COMPUTE(s, "aten::eq", given, term_string(s, device)));
    *is_on = branches_merge(s, branches, enabled, *is_on);
    *dtype = branches_merge(s, branches, fast_dtype, *dtype);
    branches_close(s, branches);
}

const Autocast *autocast_enter(Script *s, Term manager, const Autocast *outer) {
    Autocast *inner = NEW(s->arena, Autocast, 1);
    *inner = outer ? *outer
                   : (Autocast){term_bool(false), term_bool(false), autocast_default_dtype("cuda"),
                                autocast_default_dtype("cpu")};
    set_if_on(s, manager, "cuda", &inner->on_gpu, &inner->gpu_dtype);
    set_if_on(s, manager, "cpu", &inner->on_cpu, &inner->cpu_dtype);
    return inner;
}

// Only the tracer knows which operands are tensors, so its casts let other values through.
void autocast_operands(Script *s, const char *kind, Arguments *arguments) {
    const Autocast *mode = s->with ? s->with->autocast : NULL;
    const char *name = after_prefix(kind, "aten::");
    if (!mode || !name || has_keyword(arguments, "out"))
        return;
    bool narrows = is_listed(NARROWED, name);
    bool is_softmax = !strcmp(name, "softmax");
    if (!narrows && !is_softmax && !is_listed(WIDENED, name))
        return;
    // The caller may use its terms again in another branch, which cannot see these casts.
    Terms given = arguments->terms;
    arguments->terms = (Terms){0};
    Term on_cpu = is_softmax ? term_bool(false) : mode->on_cpu;
    EACH (const Term, operand, given) {
        Term cast = *operand;
        if (cast.kind != TERM_KNOWN && narrows)
            cast = emit_value(s, "aten::_autocast_to_reduced_precision",
                              TERMS(cast, mode->on_gpu, on_cpu, mode->gpu_dtype, mode->cpu_dtype),
                              cast.origins);
        else if (cast.kind != TERM_KNOWN)
            cast = emit_value(s, "aten::_autocast_to_full_precision",
                              TERMS(cast, mode->on_gpu, on_cpu), cast.origins);
        PUSH(s->arena, arguments->terms, cast);
    }
}
