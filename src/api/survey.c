// What a method's Graph alone says about whether it will run: which nodes no row of the table could
// take. It cannot say what a lowering will refuse, since that depends on dtypes and sizes, nor
// which branches a call takes. For those, rehearsal.c needs arguments.
#include "api/api.h"

#include "graph/names.h"

typedef struct Survey {
    const tenon_model *model;
    tenon_verdict *verdict;
} Survey;

// Why Tenon could not run the step in any call, or NULL.
static const char *obstacle_of(RowFinder *table, const Graph *graph, const Step *step) {
    const Node *node = step->node;
    if (step->kind != STEP_OPERATOR || step->custom)
        return NULL;
    if (!step->overloads)
        return "Tenon does not have this operator";
    if (node_is(node, "prim::RaiseException") && node_attribute(node, "unsupported")) {
        const Datum *why = node->inputs.count ? graph_constant(graph, node->inputs.items[0]) : NULL;
        return why && why->kind == TENON_KIND_STRING ? why->string->text : "it is unsupported";
    }
    return node_refusal(table, graph, node);
}

static void survey(Text *text, const void *context) {
    const Survey *s = context;
    const Program *program = s->model->program;
    RowFinder table = {.arena = text->arena};
    Table said = {0};
    int certain_from = 0; // a call may jump over any step before this one
    for (int i = 0; i < program->steps.count; i++) {
        const Step *step = &program->steps.items[i];
        if (step->kind == STEP_BRANCH || step->kind == STEP_JUMP || step->kind == STEP_LOOP_HEAD)
            certain_from = (int)max_int(certain_from, step->target);
        const char *why = obstacle_of(&table, program->graph, step);
        if (!why)
            continue;
        if (i >= certain_from)
            *s->verdict = TENON_VERDICT_FAILS;
        else
            why = arena_print(text->arena, "%s (in a branch or a loop)", why);
        int *first = name_place(text->arena, &said,
                                arena_print(text->arena, "%s %s", step->node->kind, why));
        if (*first != NONE)
            continue;
        *first = i;
        text_print(text, "%s: %s\n", node_describe(text->arena, program->graph, step->node), why);
    }
}

tenon_status tenon_model_check(const tenon_model *model, tenon_verdict *verdict, char **text) {
    NOT_NULL(model, verdict, text);
    *verdict = TENON_VERDICT_UNKNOWN;
    return text_produce(survey, &(Survey){model, verdict}, text);
}
