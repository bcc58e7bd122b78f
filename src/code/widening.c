#include "code/widening.h"

#include "base/log.h"

typedef struct Choosing {
    Arena *arena;
    const Widener *widener;
    Sizing sizing;
    Table ordinals; // by site
    Widening result;
} Choosing;

static Site site_of(Choosing *c, int step, const Kernel *k, int numbers) {
    Text skeleton = {.arena = c->arena};
    kernel_skeleton(k, &skeleton);
    Site site = {c->widener->method, step, hash_bytes(skeleton.bytes, skeleton.length), numbers, 0};
    int *earlier = table_place(c->arena, &c->ordinals, &site, sizeof site);
    site.ordinal = ++*earlier;
    return site;
}

// A kernel takes the most specific precondition in its site's history that holds. If none does, it
// adds one: its own numbers while sizes are exact, and otherwise one that passes all that differed.
static Precondition choose(Choosing *c, int step, const Kernel *k) {
    const Widener *w = c->widener;
    if (c->sizing == SIZING_GENERAL)
        return precondition_general(c->arena, k);
    Precondition exact = precondition_exact(c->arena, k);
    Site site = site_of(c, step, k, exact.count);
    Precondition chosen = history_find(w->history, site, k, exact, (Precondition){0});
    if (w->saved)
        chosen = history_find(w->saved, site, k, exact, chosen);
    if (chosen.items || !w->adds_to_history)
        return chosen.items ? chosen : exact;
    if (c->sizing == SIZING_EXACT && history_count(w->history, site) >= w->exact_shapes) {
        c->result.has_too_many_shapes = true;
        return exact;
    }
    chosen = c->sizing == SIZING_EXACT ? exact : history_cover(c->arena, w->history, site, k);
    history_add(w->history, site, chosen);
    c->result.is_new |= c->sizing == SIZING_VARYING;
    return chosen;
}

static void show(Arena *arena, int number, const Kernel *k) {
    Text text = {.arena = arena};
    text_print(&text, "kernel %d:\n", number);
    kernel_print(k, &text);
    dump(arena, "widened", text_string(&text));
}

Widening widen_draft(Arena *arena, const Widener *widener, const Draft *draft, Sizing sizing) {
    Widened *kernels = NEW(arena, Widened, draft->kernels.count);
    Choosing c = {arena, widener, sizing, .result.kernels = kernels};
    bool shows = dump_wanted("widened");
    for (int i = 0; i < draft->kernels.count; i++) {
        const Kernel *k = draft->kernels.items[i].kernel;
        const PrimNode *first =
            prim_node(draft->g, draft->kernels.items[i].group->stores.items[0].owner);
        kernels[i] = kernel_widen(arena, k, choose(&c, first->origin, k));
        int most_arguments = node_traits(draft->g, first)->most_arguments;
        if (most_arguments && kernel_argument_count(kernels[i].kernel) > most_arguments)
            kernels[i] = (Widened){.kernel = k};
        if (shows && kernels[i].kernel != k)
            show(arena, i, kernels[i].kernel);
    }
    return c.result;
}
