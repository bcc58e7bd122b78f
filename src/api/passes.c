// What a front end outside the library may ask of the operator table and of the passes, and what
// the filter of a rewrite may ask about a match.
#include "passes/rewrite.h"
#include "passes/writes.h"

#include <string.h>

// ---- tenon_operator_effects ----

typedef struct Question {
    Arena arena;
    const char *name;
    const tenon_kind *kinds;
    int count;
    unsigned *effects;
} Question;

static unsigned public_effects(unsigned effects) {
    unsigned answer = 0;
    if (effects & (EFFECT_WRITTEN | EFFECT_ITEMS_WRITTEN))
        answer |= TENON_EFFECT_WRITTEN;
    if (effects & EFFECT_WRITTEN_IN_TRAINING)
        answer |= TENON_EFFECT_WRITTEN_IN_TRAINING;
    if (effects & EFFECT_EDITED)
        answer |= TENON_EFFECT_EDITED;
    if (effects & (EFFECT_ALIASED | EFFECT_ITEMS_ALIASED))
        answer |= TENON_EFFECT_ALIASED;
    if (effects & (EFFECT_COLLECTED | EFFECT_ITEMS_COLLECTED))
        answer |= TENON_EFFECT_COLLECTED;
    return answer;
}

static void answer(void *context) {
    Question *q = context;
    KnownOperand *operands = NEW(&q->arena, KnownOperand, q->count);
    for (int i = 0; i < q->count; i++) {
        unsigned kind = q->kinds[i];
        operands[i].kinds =
            kind == TENON_KIND_OPAQUE || kind > TENON_KIND_DICT ? ANY_KIND : 1U << kind;
    }
    EffectSources sources = {.table.arena = &q->arena};
    const unsigned *effects = effects_of_call(&sources, q->name, operands, q->count);
    for (int i = 0; i < q->count; i++)
        q->effects[i] = public_effects(effects[i]);
}

tenon_status tenon_operator_effects(const char *name, const tenon_kind *kinds, int count,
                                    unsigned *effects) {
    NOT_NULL(name);
    if (count > 0)
        NOT_NULL(kinds, effects);
    if (count < 0)
        return set_error(TENON_ERROR_TYPE, "%s cannot have %d operands", name, count);
    Question question = {.name = name, .kinds = kinds, .count = count};
    question.effects = effects;
    Status status = attempt(answer, &question);
    arena_free(&question.arena);
    return status;
}

// ---- From Graph text to Graph text ----

typedef struct Request {
    const char *graph;
    // For a rewrite:
    const char *pattern;
    const char *replacement;
    RewriteHooks hooks;
    // For restoring writes:
    RestoreOptions options;
} Request;

static Graph *parse(Arena *arena, const char *text, const char *name) {
    return graph_parse(arena, text, strlen(text), name);
}

static void restore_writes(Text *text, const void *context) {
    const Request *request = context;
    Graph *graph = parse(text->arena, request->graph, "graph");
    graph_order_writes(text->arena, graph,
                       graph_restore_writes(text->arena, graph, request->options));
    graph_print(graph, text);
}

tenon_status tenon_restore_writes(const char *graph, bool results_may_alias, char **text) {
    NOT_NULL(graph, text);
    Request request = {graph, .options.results_may_alias = results_may_alias};
    return text_produce(restore_writes, &request, text);
}

static void rewrite(Text *text, const void *context) {
    const Request *request = context;
    Graph *graph = parse(text->arena, request->graph, "graph");
    const Graph *pattern = parse(text->arena, request->pattern, "pattern");
    const Graph *replacement = parse(text->arena, request->replacement, "replacement");
    graph_rewrite(graph, rule_create(pattern, replacement), &request->hooks);
    graph_print(graph, text);
}

tenon_status tenon_rewrite(const char *graph, const char *pattern, const char *replacement,
                           tenon_filter_fn filter, void *context, char **text) {
    NOT_NULL(graph, pattern, replacement, text);
    Request request = {graph, pattern, replacement, .hooks = {filter, context}};
    return text_produce(rewrite, &request, text);
}

// ---- Matches ----

size_t tenon_match_count(const tenon_match *match) {
    return (size_t)match->rule->values.count;
}

// The variable of the graph that the pattern's value matched, or NONE if there is no such value.
static int target_of(const Match *match, size_t index) {
    bool exists = index < tenon_match_count(match);
    return exists ? match->targets[match->rule->values.items[index]] : NONE;
}

const char *tenon_match_name(const tenon_match *match, size_t index) {
    if (index >= tenon_match_count(match))
        return NULL;
    return match->rule->pattern->variables.items[match->rule->values.items[index]].name;
}

const char *tenon_match_target(const tenon_match *match, size_t index) {
    int target = target_of(match, index);
    return target == NONE ? NULL : match->graph->variables.items[target].name;
}

const char *tenon_match_type(const tenon_match *match, size_t index) {
    int target = target_of(match, index);
    return target == NONE ? NULL : match->graph->variables.items[target].type->text;
}

const tenon_value *tenon_match_constant(const tenon_match *match, size_t index) {
    int target = target_of(match, index);
    return target == NONE ? NULL : graph_constant(match->graph, target);
}
