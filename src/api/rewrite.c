// tenon_rewrite, and what its filter may ask about a match.
#include "passes/rewrite.h"

#include <string.h>

typedef struct Request {
    const char *graph;
    const char *pattern;
    const char *replacement;
    RewriteHooks hooks;
} Request;

static Graph *parse(Arena *arena, const char *text, const char *name) {
    if (!text)
        fail(TENON_ERROR_TYPE, "%s: expected Graph text, found NULL", name);
    return graph_parse(arena, text, strlen(text), name);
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
    Request request = {graph, pattern, replacement, {filter, context}};
    return text_produce(rewrite, &request, text);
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
