// `requires_grad` and `is_leaf` in scripted code. Tenon records no gradients, so the file answers
// for its own tensors, and a run is refused where PyTorch's answer would come from autograd.
#include "format/torchscript/script.h"

#include "graph/names.h"

#include <string.h>

static void refuse_if(Script *s, Term condition, const char *message) {
    Branches *branches = branches_open(s, condition);
    emit_refusal(s, message);
    branches_close(s, branches);
}

// ---- Tensors that the code computes ----

static bool calls_fused_attention(Script *s, const Tree *tree) {
    enum { TREES_IN_A_STEP = 16 };
    if (tree->kind == TREE_GLOBAL)
        return is_listed(" torch._native_multi_head_attention torch._nested_tensor_from_mask "
                         "torch._transformer_encoder_layer_fwd ",
                         tree->name);
    if (++s->trees_searched % TREES_IN_A_STEP == 0)
        script_spend(s, 1);
    for (int i = 0; i < tree->items.count; i++)
        if (calls_fused_attention(s, tree->items.items[i]))
            return true;
    return false;
}

// PyTorch's attention layers ask whether their tensors require grad, themselves or through one
// helper. They only choose between a fused operator and its parts, so either answer gives the same
// result.
static bool only_chooses_a_path(Script *s) {
    const Frame *frame = s->frame;
    return frame && (calls_fused_attention(s, frame->body) ||
                     (frame->caller && calls_fused_attention(s, frame->caller->body)));
}

static bool may_be_computed(const Script *s, Term x) {
    EACH (const int, id, x.origins) {
        const Origin *origin = s->origins.items[*id];
        if (origin->is_written || (!origin->is_input && !origin->datum.kind))
            return true;
    }
    return false;
}

// Refuses a run in which autograd would have recorded the tensor. That goes by the caller's grad
// mode, not an open `no_grad` block's, since the tensor may have been computed before the block.
static void refuse_if_recorded(Script *s, Term x) {
    if (!(s->has_parameters || s->sets_requires_grad) || !may_be_computed(s, x) ||
        only_chooses_a_path(s))
        return;
    Node *mode = emit(s, "aten::is_grad_enabled", (Terms){0}, 1);
    node_add_attribute(s->m->graph, mode, "overload", "for_tensors");
    Term is_float = COMPUTE(s, "aten::is_floating_point", x);
    refuse_if(
        s, COMPUTE(s, "aten::__and__", term_variable(mode->outputs.items[0], s->unnamed), is_float),
        "Tenon records no gradients, so it cannot tell whether this tensor requires grad; "
        "call the model under torch.no_grad()");
}

// ---- Tensors of the file ----

static bool may_be_parameter(const Script *s, Term x) {
    EACH (const int, id, x.origins)
        if (s->origins.items[*id]->requires_grad)
            return true;
    return false;
}

// Whether it is one of the saved tensors that have this flag.
static Term is_saved_with(Script *s, Term x, bool requires_grad) {
    Term found = term_bool(false);
    EACH (const int, id, x.origins) {
        Origin *origin = s->origins.items[*id];
        if (origin->kind == ORIGIN_TENSOR && origin->requires_grad == requires_grad)
            found = COMPUTE(s, "aten::__or__", found,
                            COMPUTE(s, "aten::__is__", x, term_saved(s, origin)));
    }
    return found;
}

static Term saved_requires_grad(Script *s, Term x) {
    static const char DOUBT[] = "Tenon cannot tell whether this tensor requires grad; ask the "
                                "parameter itself, or save the model after requires_grad_(False)";
    if (s->sets_requires_grad && !only_chooses_a_path(s))
        emit_refusal(s, DOUBT);
    if (x.kind == TERM_SAVED)
        return term_bool(true);
    Term answer = is_saved_with(s, x, true);
    Term is_saved = COMPUTE(s, "aten::__or__", answer, is_saved_with(s, x, false));
    refuse_if(s, COMPUTE(s, "aten::__not__", is_saved), DOUBT);
    return answer;
}

Term gradient_operator(Script *s, const char *kind, const Arguments *arguments) {
    if (is_listed(" aten::requires_grad_ aten::detach_ ", kind))
        learn(s, &s->sets_requires_grad);
    if (arguments->terms.count != 1 ||
        !is_listed(" prim::requires_grad aten::is_leaf prim::is_leaf ", kind))
        return (Term){0};
    Term x = arguments->terms.items[0];
    script_spend(s, x.origins.count);
    bool is_parameter = may_be_parameter(s, x);
    if (is_parameter && !strcmp(kind, "prim::requires_grad"))
        return saved_requires_grad(s, x);
    if (!is_parameter || x.kind != TERM_SAVED)
        refuse_if_recorded(s, x);
    return (Term){0};
}
