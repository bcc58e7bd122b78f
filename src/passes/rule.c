// Checks that a pattern and a replacement make a rule, and orders the pattern's operators so that
// each can be found from those before it.
#include "passes/rewrite.h"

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

static void check_pattern_results(const Graph *pattern) {
    bool *is_returned = NEW(pattern->arena, bool, pattern->variables.count);
    EACH (const int, result, pattern->body.results) {
        const char *name = name_of(pattern, *result);
        if (!pattern->variables.items[*result].producer || graph_constant(pattern, *result))
            fail(TENON_ERROR_INVALID,
                 "%s: the output %%%s must come from an operator of the pattern", pattern->name,
                 name);
        if (is_returned[*result])
            fail(TENON_ERROR_INVALID, "%s: the output %%%s is returned twice", pattern->name, name);
        is_returned[*result] = true;
    }
}

// ---- Planning the search ----

typedef struct Planner {
    Rule *rule;
    ARRAY(RuleStep) waiting;
    bool *is_bound; // by variable of the pattern
} Planner;

static void add_step(Planner *planner, int index, int link, int input) {
    const Node *node = planner->waiting.items[index].node;
    RuleStep step = {node, planner->waiting.items[index].order, link, input};
    planner->waiting.count--;
    for (int i = index; i < planner->waiting.count; i++)
        planner->waiting.items[i] = planner->waiting.items[i + 1];
    PUSH(planner->rule->pattern->arena, planner->rule->steps, step);
    EACH (const int, variable, node->inputs)
        planner->is_bound[*variable] = true;
    EACH (const int, variable, node->outputs)
        planner->is_bound[*variable] = true;
}

// Adds a waiting operator that makes a bound variable.
static bool add_producer(Planner *planner) {
    for (int i = planner->waiting.count - 1; i >= 0; i--)
        EACH (const int, output, planner->waiting.items[i].node->outputs)
            if (planner->is_bound[*output]) {
                add_step(planner, i, *output, NONE);
                return true;
            }
    return false;
}

// Adds a waiting operator that uses a bound variable. A constant does not count, because each of
// its uses may match a different constant of the same value.
static bool add_user(Planner *planner) {
    for (int i = planner->waiting.count - 1; i >= 0; i--) {
        IntArray inputs = planner->waiting.items[i].node->inputs;
        for (int input = 0; input < inputs.count; input++) {
            int link = inputs.items[input];
            if (planner->is_bound[link] && !graph_constant(planner->rule->pattern, link)) {
                add_step(planner, i, link, input);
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
        if (!add_producer(&planner) && !add_user(&planner))
            reject_node(pattern, planner.waiting.items[0].node,
                        "a pattern must be connected, but no variable links this to its last "
                        "operator");
    return planner.is_bound;
}

// ---- The replacement ----

static void mark_uses(const Graph *replacement, const Block *block, bool *is_used) {
    EACH (Node *, node, block->nodes) {
        if ((*node)->is_subgraph)
            reject_node(replacement, *node, "a replacement cannot hold a subgraph");
        EACH (const int, input, (*node)->inputs)
            is_used[*input] = true;
        EACH (const Block, inner, (*node)->blocks)
            mark_uses(replacement, inner, is_used);
    }
    EACH (const int, result, block->results)
        is_used[*result] = true;
}

static void check_replacement_inputs(const Rule *rule, const bool *is_bound) {
    const Graph *replacement = rule->replacement;
    bool *is_used = NEW(rule->pattern->arena, bool, replacement->variables.count);
    mark_uses(replacement, &replacement->body, is_used);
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
    check_pattern_results(pattern);
    check_counts(rule, "input", pattern->body.parameters.count, replacement->body.parameters.count);
    check_counts(rule, "output", pattern->body.results.count, replacement->body.results.count);
    check_replacement_inputs(rule, is_bound);
    for (int variable = 0; variable < pattern->variables.count; variable++)
        if (is_bound[variable])
            PUSH(pattern->arena, rule->values, variable);
    return rule;
}
