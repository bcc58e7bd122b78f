// Finds the rows that a call may come to use, and unites their marks.
#include "ops/table/effects.h"

#include "graph/names.h"
#include "ops/table/schema.h"

#include <string.h>

// The parameter that takes the operand at this position, or NULL. A `...` that is written also
// takes any keyword, since no `out=` could do more.
static const Parameter *parameter_for(const Schema *schema, const KnownOperand *operands,
                                      int position) {
    const char *keyword = operands[position].keyword;
    int place = keyword ? schema_find(schema, keyword, strlen(keyword)) : position;
    if (place == NONE)
        return schema->is_variadic && schema->rest.effects & EFFECT_WRITTEN ? &schema->rest : NULL;
    if (place < schema->parameters.count)
        return &schema->parameters.items[place];
    return schema->is_variadic ? &schema->rest : NULL;
}

// Whether each operand has a parameter that accepts it, and no parameter is left without a value.
static bool may_take(const Schema *schema, const KnownOperand *operands, int count) {
    int missing = 0;
    EACH (const Parameter, parameter, schema->parameters)
        missing += !parameter->has_default;
    for (int i = 0; i < count; i++) {
        const Parameter *parameter = parameter_for(schema, operands, i);
        if (!parameter || !(parameter->kinds & operands[i].kinds))
            return false;
        missing -= parameter != &schema->rest && !parameter->has_default;
    }
    return !missing;
}

static bool may_be_training(const Schema *schema, const KnownOperand *operands, int count) {
    for (int i = 0; i < count; i++) {
        Words names = parameter_for(schema, operands, i)->names;
        if (operands[i].is_false && names.count &&
            is_listed(" training use_input_stats ", names.items[0]))
            return false;
    }
    return true;
}

const unsigned *operator_effects(RowFinder *finder, const char *name, const KnownOperand *operands,
                                 int count) {
    const Overloads *rows = find_overloads(finder, name);
    unsigned *effects = NULL;
    EACH (const Schema, schema, rows->schemas) {
        if (!may_take(schema, operands, count))
            continue;
        if (!effects)
            effects = NEW(finder->arena, unsigned, count + 1); // not NULL even with no operands
        unsigned ruled_out =
            may_be_training(schema, operands, count) ? 0 : EFFECT_WRITTEN_IN_TRAINING;
        for (int i = 0; i < count; i++)
            effects[i] |= parameter_for(schema, operands, i)->effects & ~ruled_out;
    }
    return effects;
}

// ---- Nodes ----

unsigned kinds_of_type(const Type *type) {
    switch (type->kind) {
    case TYPE_TENSOR: return KIND(TENSOR);
    case TYPE_BOOL: return KIND(BOOL);
    case TYPE_INT: return KIND(BOOL) | KIND(INT);
    case TYPE_FLOAT: return NUMBER_KINDS;
    case TYPE_NUMBER: return NUMBER_KINDS | KIND(COMPLEX);
    case TYPE_STRING: return KIND(STRING);
    case TYPE_NONE: return KIND(NONE);
    case TYPE_LIST:
    case TYPE_TUPLE: return KIND(LIST) | KIND(TUPLE);
    case TYPE_OPTIONAL: return KIND(NONE) | kinds_of_type(type->items[0]);
    case TYPE_OTHER: break;
    }
    return ANY_KIND;
}

static KnownOperand know_variable(const Graph *graph, int variable) {
    const Datum *constant = graph_constant(graph, variable);
    return (KnownOperand){.kinds = kinds_of_type(graph->variables.items[variable].type),
                          .is_false = constant && constant->kind == TENON_KIND_BOOL &&
                                      !constant->scalar.truth};
}

static Words keywords_of(Arena *arena, const Node *node) {
    return split_words(arena, node_string(node, "keywords"), " ");
}

const KnownOperand *node_operands(Arena *arena, const Graph *graph, const Node *node) {
    int count = node->inputs.count;
    Words keywords = keywords_of(arena, node);
    int first_named = count - keywords.count;
    KnownOperand *operands = NEW(arena, KnownOperand, count);
    for (int i = 0; i < count; i++) {
        operands[i] = know_variable(graph, node->inputs.items[i]);
        operands[i].keyword = i < first_named ? NULL : keywords.items[i - first_named];
    }
    // In Graph text, a variable without a type counts as a tensor. So only the lack of results
    // tells `sort` of such a list from `sort` of a tensor.
    if (count && !node->outputs.count)
        operands[0].kinds = ANY_KIND;
    return operands;
}

// Graph text may leave out a type, which then reads as Tensor. So this trusts only constants.
static const KnownOperand *sure_operands(Arena *arena, const Graph *graph, const Node *node) {
    int count = node->inputs.count;
    KnownOperand *operands =
        arena_copy(arena, node_operands(arena, graph, node), (size_t)count * sizeof *operands);
    for (int i = 0; i < count; i++) {
        const Datum *constant = graph_constant(graph, node->inputs.items[i]);
        operands[i].kinds = constant ? 1U << constant->kind : ANY_KIND;
    }
    return operands;
}

// The first of the name's first `count` rows that may take the node, or NULL.
static const Schema *first_fit(const Overloads *rows, int count, const KnownOperand *operands,
                               const Node *node) {
    for (int i = 0; i < count; i++)
        if (may_take(&rows->schemas.items[i], operands, node->inputs.count))
            return &rows->schemas.items[i];
    return NULL;
}

const char *node_refusal(RowFinder *finder, const Graph *graph, const Node *node) {
    const Overloads *rows = find_overloads(finder, node->kind);
    Words keywords = keywords_of(finder->arena, node);
    if (!is_out_form(node) && keywords.count <= node->inputs.count &&
        first_fit(rows, rows->lowered, sure_operands(finder->arena, graph, node), node))
        return NULL;
    bool has_out = keywords.count && !strcmp(keywords.items[keywords.count - 1], "out");
    return has_out || is_out_form(node) ? "out= forms are not lowered"
                                        : "none of Tenon's overloads takes these arguments";
}

static bool some_row_has(const Overloads *rows, const char *names) {
    EACH (const Schema, schema, rows->schemas)
        EACH (const Parameter, parameter, schema->parameters)
            if (is_listed(names, parameter->names.items[0]))
                return true;
    return false;
}

int node_operand_named(RowFinder *finder, const Graph *graph, const Node *node, const char *names) {
    const Overloads *rows = find_overloads(finder, node->kind);
    if (!some_row_has(rows, names) || keywords_of(finder->arena, node).count > node->inputs.count)
        return NONE;
    const KnownOperand *operands = sure_operands(finder->arena, graph, node);
    const Schema *schema = first_fit(rows, rows->schemas.count, operands, node);
    if (!schema)
        return NONE;
    for (int i = 0; i < node->inputs.count; i++) {
        Words own = parameter_for(schema, operands, i)->names;
        if (own.count && is_listed(names, own.items[0]))
            return node->inputs.items[i];
    }
    return NONE;
}

const unsigned *node_effects(RowFinder *finder, const Graph *graph, const Node *node) {
    int count = node->inputs.count;
    if (is_out_form(node) || keywords_of(finder->arena, node).count > count)
        return NULL;
    return operator_effects(finder, node->kind, node_operands(finder->arena, graph, node), count);
}
