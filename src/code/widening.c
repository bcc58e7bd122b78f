// Finds each kernel's site, chooses a precondition from that site's history, and applies it.
#include "code/widening.h"

#include "base/log.h"

static Site site_of(Widening *w, int step, const Kernel *k, int numbers) {
    Text skeleton = {.arena = w->arena};
    kernel_skeleton(k, &skeleton);
    step = w->widener.site_steps ? w->widener.site_steps[step] : step;
    Site site = {w->widener.method, step, hash_bytes(skeleton.bytes, skeleton.length), numbers, 0};
    int *earlier = table_place(w->arena, &w->ordinals, &site, sizeof site);
    site.ordinal = ++*earlier;
    return site;
}

// A kernel takes the most specific precondition in its site's history that holds. If none does, it
// adds one: its own numbers while sizes are exact, and otherwise one that passes all that differed.
static Precondition choose(Widening *w, int step, const Kernel *k) {
    const Widener *widener = &w->widener;
    if (w->sizing == SIZING_GENERAL)
        return precondition_general(w->arena, k);
    Precondition exact = precondition_exact(w->arena, k);
    Site site = site_of(w, step, k, exact.count);
    Precondition chosen = history_find(widener->history, site, k, exact, (Precondition){0});
    if (widener->saved)
        chosen = history_find(widener->saved, site, k, exact, chosen);
    if (chosen.items || !widener->adds_to_history)
        return chosen.items ? chosen : exact;
    if (w->sizing == SIZING_EXACT &&
        history_count(widener->history, site) >= widener->exact_shapes) {
        w->has_too_many_shapes = true;
        return exact;
    }
    chosen = w->sizing == SIZING_EXACT ? exact : history_cover(w->arena, widener->history, site, k);
    history_add(widener->history, site, chosen);
    w->is_new |= w->sizing == SIZING_VARYING;
    return chosen;
}

Widened widen_kernel(Widening *w, const Lowered *lowered) {
    const PrimNode *first = prim_node(w->draft->g, lowered->group->stores.items[0].owner);
    const Kernel *k = lowered->kernel;
    Widened widened = kernel_widen(w->arena, k, choose(w, first->origin, k));
    int most_arguments = node_traits(w->draft->g, first)->most_arguments;
    bool fits = !most_arguments || kernel_argument_count(widened.kernel) <= most_arguments;
    return fits ? widened : (Widened){.kernel = k};
}

static void show(const Widening *w) {
    for (int i = 0; i < w->draft->kernels.count; i++) {
        if (w->kernels[i].kernel == w->draft->kernels.items[i].kernel)
            continue;
        Text text = {.arena = w->arena};
        text_print(&text, "kernel %d:\n", i);
        kernel_print(w->kernels[i].kernel, &text);
        dump(w->arena, "widened", text_string(&text));
    }
}

Widening *widen_draft(Arena *arena, Widener widener, const Draft *draft, Sizing sizing) {
    Widening *w = NEW(arena, Widening, 1);
    *w = (Widening){arena, widener, draft, sizing,
                    .kernels = NEW(arena, Widened, draft->kernels.count)};
    for (int i = 0; i < draft->kernels.count; i++)
        w->kernels[i] = widen_kernel(w, &draft->kernels.items[i]);
    if (dump_wanted("widened"))
        show(w);
    return w;
}
