// `optimize_for_mobile` packs each convolution and linear layer for XNNPACK, together with the
// clamp that follows it, and joins `add` with `relu`. Tenon packs and fuses for itself, so here
// those become plain operators again:
//
//     y = prepacked.linear_clamp_run(x, packed)    =>    y = clamp(linear(x, weight, bias), 0, 6)
//     z = _add_relu(y, x)                                z = relu_(add(y, x))
//
// A file does not hold XNNPACK's layout, but the arguments that the layer was packed from. So a
// packed layer is just the tuple of those, which always ends in the two bounds of the clamp.
#include "format/torchscript/script.h"

#include "graph/names.h"

#include <math.h>
#include <string.h>

enum { MOST_OPERANDS = 7, BOUNDS = 2 };

typedef struct Layer {
    const char *class_name;
    const char *prefix; // of its operators `_prepack` and `_run`
    const char *plain;
    int count;                // of the parts before the bounds
    int order[MOST_OPERANDS]; // in which the plain operator takes those
} Layer;

// A transposed convolution is packed with its dilation before its groups, and called with it after.
static const Layer LAYERS[] = {
    {"LinearOpContext", "prepacked::linear_clamp", "aten::linear", 2, {0, 1}},
    {"Conv2dOpContext", "prepacked::conv2d_clamp", "aten::conv2d", 6, {0, 1, 2, 3, 4, 5}},
    {"TransposeConv2dOpContext",
     "prepacked::conv2d_transpose_clamp",
     "aten::conv_transpose2d",
     7,
     {0, 1, 2, 3, 4, 6, 5}},
};

// ---- Saved layers ----

static void list_weight(Script *s, Term part, const char *name) {
    if (saved_tensor(part))
        PUSH(s->arena, s->module->weights,
             (Weight){arena_print(s->arena, "%s.%s", s->reading, name), part.saved->datum});
}

// The plain operator checks the rest.
Term mobile_layer(Script *s, const char *class_name, Term state) {
    const Terms *parts = term_items(&state);
    for (int i = 0; i < COUNT_OF(LAYERS); i++) {
        if (strcmp(class_name, LAYERS[i].class_name) != 0 || !parts ||
            parts->count != LAYERS[i].count + BOUNDS || !saved_tensor(parts->items[0]))
            continue;
        list_weight(s, parts->items[0], "weight");
        list_weight(s, parts->items[1], "bias");
        return state;
    }
    fail(TENON_ERROR_SYNTAX,
         "%s: the packed layer '%s' does not have the parts of a %s; the file is damaged, so save "
         "it again",
         s->module->name, s->reading, class_name);
}

// ---- Operators ----

// A layer whose weight is no constant is packed in each call, which leaves out trailing Nones.
static Term prepack(Script *s, const Layer *layer, const Arguments *arguments) {
    Terms parts = {0};
    for (int i = 0; i < layer->count + BOUNDS; i++)
        PUSH(s->arena, parts, i < arguments->terms.count ? arguments->terms.items[i] : term_none());
    return term_tuple(s, parts, arguments->site);
}

static Term run_layer(Script *s, const Layer *layer, const Arguments *arguments) {
    if (arguments->terms.count != 2)
        script_refuse(s, "%s_run takes an input and a packed layer", layer->prefix);
    const Term *parts = unpack(s, arguments->terms.items[1], layer->count + BOUNDS).items;
    Arguments plain = {.site = arguments->site};
    PUSH(s->arena, plain.terms, arguments->terms.items[0]);
    for (int i = 0; i < layer->count; i++)
        PUSH(s->arena, plain.terms, parts[layer->order[i]]);
    Term result = call_operator(s, layer->plain, plain, 1);
    Term low = parts[layer->count], high = parts[layer->count + 1];
    if (term_is(low, TENON_KIND_NONE) && term_is(high, TENON_KIND_NONE))
        return result;
    // `clamp` needs a bound, and both may yet turn out to be None.
    Term lowest = term_known((Datum){TENON_KIND_FLOAT, .scalar.f64 = -INFINITY});
    return COMPUTE(s, "aten::clamp", result, if_none(s, low, lowest, low), high);
}

static Term add_relu(Script *s, const char *add, const Arguments *arguments) {
    Term sum = call_operator(s, add, *arguments, 1);
    return call_operator(s, "aten::relu_", (Arguments){TERMS(sum), .site = arguments->site}, 1);
}

Term mobile_operator(Script *s, const char *kind, const Arguments *arguments) {
    if (!strcmp(kind, "aten::_add_relu"))
        return add_relu(s, "aten::add", arguments);
    if (!strcmp(kind, "aten::_add_relu_"))
        return add_relu(s, "aten::add_", arguments);
    for (int i = 0; i < COUNT_OF(LAYERS); i++) {
        const char *step = arguments->keywords.count ? NULL : after_prefix(kind, LAYERS[i].prefix);
        if (step && !strcmp(step, "_prepack"))
            return prepack(s, &LAYERS[i], arguments);
        if (step && !strcmp(step, "_run"))
            return run_layer(s, &LAYERS[i], arguments);
    }
    return (Term){0};
}
