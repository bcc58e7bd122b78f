// Asks the operator table for a call's effects, and fills in for the operators that it lacks.
#include "passes/effects.h"

#include "graph/names.h"
#include "ops/table/operator.h"
#include "ops/table/schema.h"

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
    return only_reads || sources->is_functional ? 0 : EFFECTS_OF_UNKNOWN;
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

// ---- Nodes that only read ----

// PyTorch prints `sin(x, out=y)` as `aten::sin(%x, %y)`, just as it prints `mul(x, y)`. The third
// operand of `add` and its like is always their `alpha`.
static bool may_end_in_out(const Node *node, const KnownOperand *operands) {
    int count = node->inputs.count;
    if (count < 2 || !starts_with(node->kind, "aten::") ||
        (count == 3 && is_listed(" aten::add aten::sub aten::rsub ", node->kind)))
        return false;
    unsigned kinds = operands[count - 1].kinds;
    bool is_optional = kinds != ANY_KIND && kinds & KIND(NONE);
    return (kinds & KIND(TENSOR) && !is_optional) || !node->outputs.count;
}

static bool no_row_changes_anything(const Overloads *rows) {
    unsigned effects = 0;
    EACH (const Schema, schema, rows->schemas) {
        effects |= schema->rest.effects;
        EACH (const Parameter, parameter, schema->parameters)
            effects |= parameter->effects;
    }
    return !(effects & EFFECTS_THAT_CHANGE);
}

// A node of a known operator may fit none of its rows, for three reasons: a variable has no type,
// and so counts as a tensor; the overload is one that Tenon lacks; or the node is an `out=` form.
// Only the last of these writes more than the rows say.
bool node_is_known_to_only_read(RowFinder *table, const Graph *graph, const Node *node) {
    if (is_out_form(node))
        return false;
    int count = node->inputs.count;
    const KnownOperand *typed = node_operands(table->arena, graph, node);
    bool may_be_out = may_end_in_out(node, typed);
    const unsigned *effects = node_effects(table, graph, node);
    if (!effects) {
        KnownOperand *untyped = NEW(table->arena, KnownOperand, count);
        for (int i = 0; i < count; i++) {
            untyped[i] = typed[i];
            if (typed[i].kinds == KIND(TENSOR) && !(may_be_out && i == count - 1))
                untyped[i].kinds = ANY_KIND;
        }
        effects = operator_effects(table, node->kind, untyped, count);
    }
    if (!effects) {
        const Overloads *rows = may_be_out ? NULL : operator_find(table, node->kind);
        return rows && no_row_changes_anything(rows);
    }
    for (int i = 0; i < count; i++)
        if (effects[i] & EFFECTS_THAT_CHANGE)
            return false;
    return true;
}
