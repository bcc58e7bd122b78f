// Checks that a pattern and a replacement make a rule, and orders the pattern's operators so that
// each can be found from those before it.
#include "passes/rewrite.h"

#include <string.h>

// The search recurses once for each operator, and planning it is quadratic.
enum { MAX_PATTERN_OPERATORS = 1000 };

static const char *name_of(const Graph *graph, int variable) {
    return graph->variables.items[variable].name;
}

static _Noreturn void reject_node(const Graph *graph, const Node *node, const char *reason) {
    fail(TENON_ERROR_INVALID, "%s:%d:%d: %s: %s", graph->name, node->line, node->column, node->kind,
         reason);
}

static void check_counts(const Rule *rule, const char *noun, int in_pattern, int in_replacement) {
    if (in_pattern != in_replacement)
        fail(TENON_ERROR_INVALID, "%s: expected %d %s%s, as the pattern has, found %d",
             rule->replacement->name, in_pattern, noun, in_pattern == 1 ? "" : "s", in_replacement);
}

// Returns whether each variable is one.
static const bool *check_pattern_results(const Graph *pattern) {
    bool *is_returned = NEW(pattern->arena, bool, pattern->variables.count);
    EACH (const int, result, pattern->body.results) {
        const char *name = name_of(pattern, *result);
        if (!graph_producer(pattern, *result) || graph_constant(pattern, *result))
            fail(TENON_ERROR_INVALID,
                 "%s: the output %%%s must come from an operator of the pattern", pattern->name,
                 name);
        if (is_returned[*result])
            fail(TENON_ERROR_INVALID, "%s: the output %%%s is returned twice", pattern->name, name);
        is_returned[*result] = true;
    }
    return is_returned;
}

// ---- Planning the search ----

typedef struct Planner {
    Rule *rule;
    ARRAY(RuleStep) waiting;
    bool *is_bound; // by variable of the pattern
} Planner;

// Moves a waiting operator to the end of the steps.
static void add_step(Planner *planner, int index, int link, int input) {
    RuleStep *waiting = &planner->waiting.items[index];
    RuleStep step = {waiting->node, waiting->order, link, input};
    memmove(waiting, waiting + 1, (size_t)(--planner->waiting.count - index) * sizeof step);
    PUSH(planner->rule->pattern->arena, planner->rule->steps, step);
    EACH (const int, variable, step.node->inputs)
        planner->is_bound[*variable] = true;
    EACH (const int, variable, step.node->outputs)
        planner->is_bound[*variable] = true;
}

// Adds the last waiting operator that makes a bound variable, or that uses one. A constant does not
// count, because each of its uses may match a different constant of the same value.
static bool add_linked(Planner *planner, bool as_user) {
    for (int i = planner->waiting.count - 1; i >= 0; i--) {
        const Node *node = planner->waiting.items[i].node;
        IntArray links = as_user ? node->inputs : node->outputs;
        for (int position = 0; position < links.count; position++) {
            int link = links.items[position];
            if (planner->is_bound[link] && !graph_constant(planner->rule->pattern, link)) {
                add_step(planner, i, link, as_user ? position : NONE);
                return true;
            }
        }
    }
    return false;
}

// Returns whether each variable of the pattern is bound.
static const bool *plan_steps(Rule *rule) {
    const Graph *pattern = rule->pattern;
    Planner planner = {rule, .is_bound = NEW(pattern->arena, bool, pattern->variables.count)};
    EACH (Node *, node, pattern->body.nodes) {
        if ((*node)->blocks.count)
            reject_node(pattern, *node, "a pattern cannot hold blocks");
        if (!node_is(*node, "prim::Constant"))
            PUSH(pattern->arena, planner.waiting,
                 (RuleStep){*node, .order = planner.waiting.count});
    }
    if (planner.waiting.count == 0)
        fail(TENON_ERROR_INVALID, "%s: a pattern needs an operator other than prim::Constant",
             pattern->name);
    if (planner.waiting.count > MAX_PATTERN_OPERATORS)
        fail(TENON_ERROR_INVALID, "%s: a pattern has more than the limit of %d operators",
             pattern->name, MAX_PATTERN_OPERATORS);
    add_step(&planner, planner.waiting.count - 1, NONE, NONE);
    // Producers go first: a variable has only one, while its users have to be searched.
    while (planner.waiting.count > 0)
        if (!add_linked(&planner, false) && !add_linked(&planner, true))
            reject_node(pattern, planner.waiting.items[0].node,
                        "a pattern must be connected, but no variable links this to its last "
                        "operator");
    return planner.is_bound;
}

// ---- The replacement ----

static bool is_subgraph(const Node *node) {
    return node->is_subgraph;
}

static void check_replacement(const Rule *rule, const bool *is_bound) {
    const Graph *replacement = rule->replacement;
    const Node *subgraph = block_find_node(&replacement->body, is_subgraph);
    if (subgraph)
        reject_node(replacement, subgraph, "a replacement cannot hold a subgraph");
    const bool *is_used = graph_find_used(replacement);
    for (int i = 0; i < replacement->body.parameters.count; i++) {
        int theirs = rule->pattern->body.parameters.items[i];
        int ours = replacement->body.parameters.items[i];
        if (is_used[ours] && !is_bound[theirs])
            fail(TENON_ERROR_INVALID,
                 "%s: the input %%%s would have no value, as the pattern never uses its %%%s",
                 replacement->name, name_of(replacement, ours), name_of(rule->pattern, theirs));
    }
}

const Rule *rule_create(const Graph *pattern, const Graph *replacement) {
    Rule *rule = NEW(pattern->arena, Rule, 1);
    *rule = (Rule){.pattern = pattern, .replacement = replacement};
    const bool *is_bound = plan_steps(rule);
    rule->is_output = check_pattern_results(pattern);
    check_counts(rule, "input", pattern->body.parameters.count, replacement->body.parameters.count);
    check_counts(rule, "output", pattern->body.results.count, replacement->body.results.count);
    check_replacement(rule, is_bound);
    for (int variable = 0; variable < pattern->variables.count; variable++)
        if (is_bound[variable])
            PUSH(pattern->arena, rule->values, variable);
    return rule;
}
