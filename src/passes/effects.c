// Asks the operator table for a call's effects, and fills in for the operators that it lacks.
#include "passes/effects.h"

#include "graph/names.h"

#include <string.h>

enum {
    EFFECTS_OF_UNKNOWN =
        EFFECT_WRITTEN | EFFECT_ITEMS_WRITTEN | EFFECT_ALIASED | EFFECT_ITEMS_ALIASED
};

bool is_torch_operator(const char *kind) {
    return starts_with(kind, "aten::") || starts_with(kind, "prim::");
}

// ---- PyTorch's rules ----

// `add_` and `__iand__`, but not `__and__` or `__is__`.
static bool is_named_in_place(const char *name) {
    if (starts_with(name, "__"))
        return name[2] == 'i' && !is_listed(" __is__ __isnot__ __invert__ ", name);
    return *name && name[strlen(name) - 1] == '_';
}

// A tensor that is given by name is an `out=`, whatever it is called, but for these few names.
// `sort` and its like call one of their results "indices".
static bool is_read_by_name(const char *name, const char *keyword) {
    if (!strcmp(keyword, "indices"))
        return !strcmp(name, "segment_reduce");
    return is_listed(
        " atol attn_mask aweights fweights lengths offsets rtol sorter spacing weight ", keyword);
}

// An operator that breaks these rules, or gives a view, has a row in the table.
static unsigned effects_by_name(const char *name, int position, const char *keyword) {
    if (keyword)
        return is_read_by_name(name, keyword) ? 0 : EFFECTS_OF_UNKNOWN;
    if (position || !is_named_in_place(name))
        return 0;
    return starts_with(name, "_foreach_") ? EFFECTS_OF_UNKNOWN : EFFECT_WRITTEN | EFFECT_ALIASED;
}

// ---- Any operator ----

static unsigned guess(const EffectSources *sources, const char *kind, int position,
                      KnownOperand operand) {
    static const unsigned CHANGEABLE = 1U << TENON_KIND_TENSOR | 1U << TENON_KIND_LIST |
                                       1U << TENON_KIND_TUPLE | 1U << TENON_KIND_DICT;
    if (!(operand.kinds & CHANGEABLE))
        return 0;
    if (is_torch_operator(kind))
        return effects_by_name(strrchr(kind, ':') + 1, position, operand.keyword);
    bool only_reads = sources->only_reads && sources->only_reads(sources->context, kind,
                                                                 (size_t)position, operand.keyword);
    return only_reads ? 0 : EFFECTS_OF_UNKNOWN;
}

// A call may fit no row and still be of an operator that has some, as an `out=` form is. It is
// taken to do to its positional operands what any row for that many does.
static unsigned *effects_of_nearest_rows(EffectSources *sources, const char *kind,
                                         const KnownOperand *operands, int count) {
    Arena *arena = sources->table.arena;
    ARRAY(KnownOperand) positional = {0};
    for (int i = 0; i < count; i++)
        if (!operands[i].keyword)
            PUSH(arena, positional, (KnownOperand){ANY_KIND, .is_false = operands[i].is_false});
    const unsigned *found =
        operator_effects(&sources->table, kind, positional.items, positional.count);
    unsigned *effects = NEW(arena, unsigned, count);
    if (found)
        for (int i = 0; i < positional.count; i++)
            effects[i] = found[i];
    return effects;
}

const unsigned *effects_of_call(EffectSources *sources, const char *kind,
                                const KnownOperand *operands, int count) {
    const unsigned *known = operator_effects(&sources->table, kind, operands, count);
    if (known)
        return known;
    unsigned *guessed = effects_of_nearest_rows(sources, kind, operands, count);
    for (int i = 0; i < count; i++)
        guessed[i] |= guess(sources, kind, i, operands[i]);
    return guessed;
}

const unsigned *effects_of_node(EffectSources *sources, const Graph *graph, const Node *node) {
    const KnownOperand *operands = node_operands(sources->table.arena, graph, node);
    return effects_of_call(sources, node->kind, operands, node->inputs.count);
}

static bool always(void *context, const char *name, size_t position, const char *keyword) {
    (void)context, (void)name, (void)position, (void)keyword;
    return true;
}

EffectSources functional_effect_sources(Arena *arena) {
    return (EffectSources){.table.arena = arena, .only_reads = always};
}
