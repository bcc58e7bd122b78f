// Rewriting by rules. A rule is two Graphs: a pattern, and a replacement with the same inputs and
// outputs. rule.c checks a rule and plans the search, match.c finds the matches, and rewrite.c
// replaces them.
#pragma once

#include "graph/graph.h"

// One operator of the pattern, and how to find its counterpart once the earlier steps have theirs.
typedef struct RuleStep {
    const Node *node;
    int order; // among the pattern's operators, as they are written
    int link;  // a variable that it shares with an earlier step; NONE for the first step
    int input; // where `link` is among its inputs, or NONE if it produces `link`
} RuleStep;

typedef struct Rule {
    const Graph *pattern;
    const Graph *replacement;
    ARRAY(RuleStep) steps; // the first is the pattern's last operator; constants have none
    IntArray values;       // the variables of the pattern that a match binds, in order
    const bool *is_output; // by variable of the pattern
} Rule;

// Fails with TENON_ERROR_INVALID if the two do not make a rule. It lives in the pattern's arena.
const Rule *rule_create(const Graph *pattern, const Graph *replacement);

typedef struct tenon_match {
    const Rule *rule;
    const Graph *graph;
    const int *targets; // for each variable of the pattern, the graph's, or NONE
} Match;

typedef struct RewriteHooks {
    tenon_filter_fn filter; // or NULL
    void *context;          // for the filter
} RewriteHooks;

// Replaces, in one pass, matches that do not overlap. The graph then shares
// types and attributes with the replacement, which must live as long.
void graph_rewrite(Graph *graph, const Rule *rule, const RewriteHooks *hooks);

// ---- Between the rewriter's own files ----

// What becomes of one node of the graph.
typedef struct Fate {
    bool is_removed;
    const Match *match; // whose replacement goes here, or NULL
} Fate;

// The fate of each node, in the order of the text: a node comes before those in its blocks.
Fate *rule_find_matches(const Graph *graph, const Rule *rule, const RewriteHooks *hooks);
