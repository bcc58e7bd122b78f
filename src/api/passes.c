// What a front end outside the library may ask of the operator table and of the passes.
#include "passes/effects.h"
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
    if (!name || count < 0)
        return set_error(TENON_ERROR_TYPE, "expected an operator's name and a count of operands");
    Question question = {.name = name, .kinds = kinds, .count = count};
    question.effects = effects;
    Status status = attempt(answer, &question);
    arena_free(&question.arena);
    return status;
}

// ---- tenon_restore_writes ----

typedef struct Request {
    const char *graph;
    bool results_may_alias;
} Request;

static void restore_writes(Text *text, const void *context) {
    const Request *request = context;
    if (!request->graph)
        fail(TENON_ERROR_TYPE, "graph: expected Graph text, found NULL");
    Graph *graph = graph_parse(text->arena, request->graph, strlen(request->graph), "graph");
    RestoreOptions options = {.results_may_alias = request->results_may_alias};
    graph_order_writes(text->arena, graph, graph_restore_writes(text->arena, graph, options));
    graph_print(graph, text);
}

tenon_status tenon_restore_writes(const char *graph, bool results_may_alias, char **text) {
    return text_produce(restore_writes, &(Request){graph, results_may_alias}, text);
}
