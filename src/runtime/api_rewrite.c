// tenon_rewrite, and what its filter may ask about a match.
#include "graph/rewrite.h"

#include <string.h>

typedef struct Request {
    Arena arena;
    const char *graph;
    const char *pattern;
    const char *replacement;
    RewriteHooks hooks;
    char *result;
} Request;

static Graph *parse(Request *request, const char *text, const char *name) {
    if (!text)
        fail(TENON_ERROR_TYPE, "%s: expected Graph text, found NULL", name);
    return graph_parse(&request->arena, text, strlen(text), name);
}

static void rewrite(void *context) {
    Request *request = context;
    Graph *graph = parse(request, request->graph, "graph");
    const Graph *pattern = parse(request, request->pattern, "pattern");
    const Graph *replacement = parse(request, request->replacement, "replacement");
    graph_rewrite(graph, rule_create(pattern, replacement), &request->hooks);
    Text text = {.arena = &request->arena};
    graph_print(graph, &text);
    request->result = text_export(&text);
}

tenon_status tenon_rewrite(const char *graph, const char *pattern, const char *replacement,
                           tenon_filter_fn filter, void *context, char **text) {
    Request request = {.graph = graph,
                       .pattern = pattern,
                       .replacement = replacement,
                       .hooks = {tenon_has_operator, filter, context}};
    Status status = attempt(rewrite, &request);
    arena_free(&request.arena);
    *text = request.result;
    return status;
}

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
