// Replaces matches. All of them are found first, so that one walk can rebuild every block and a
// replacement is never matched again. A copy of the replacement takes over the variables that the
// match defined, which keeps their names and types for the nodes that use them.
#include "passes/rewrite.h"

#include "passes/edit.h"

typedef struct Rewriter {
    Graph *graph;
    const Fate *next_fate;
    int *substitutes; // by old variable: what its users take instead, which is usually itself
} Rewriter;

// One copy of the replacement, as it is being made.
typedef struct Copier {
    const Graph *replacement;
    int *copies; // by variable of the replacement: the graph's, or NONE
} Copier;

// ---- Copying the replacement ----

static IntArray copy_uses(const Copier *copier, Graph *graph, IntArray uses) {
    IntArray copy = {0};
    EACH (const int, use, uses)
        PUSH(graph->arena, copy, copier->copies[*use]);
    return copy;
}

static IntArray copy_definitions(const Copier *copier, Graph *graph, IntArray variables,
                                 Node *producer) {
    EACH (const int, id, variables) {
        const Variable *model = &copier->replacement->variables.items[*id];
        if (copier->copies[*id] == NONE)
            copier->copies[*id] = graph_add_variable(graph, model->name, model->type, producer);
        Variable *copy = &graph->variables.items[copier->copies[*id]];
        copy->producer = producer;
        // A constant's type says how to read its value, so it cannot keep the old one.
        if (graph_constant(copier->replacement, *id))
            copy->type = model->type;
    }
    return copy_uses(copier, graph, variables);
}

static void copy_nodes(const Copier *copier, Editor e, const Block *from) {
    EACH (Node *, model, from->nodes) {
        Node *node = edit_add_node(e, (*model)->kind, copy_uses(copier, e.graph, (*model)->inputs));
        EACH (const Attribute, attribute, (*model)->attributes)
            PUSH(e.graph->arena, node->attributes, *attribute);
        EACH (const Block, inner, (*model)->blocks) {
            Block block = {.parameters =
                               copy_definitions(copier, e.graph, inner->parameters, NULL)};
            copy_nodes(copier, (Editor){e.graph, &block, e.like}, inner);
            block.results = copy_uses(copier, e.graph, inner->results);
            PUSH(e.graph->arena, node->blocks, block);
        }
        node->outputs = copy_definitions(copier, e.graph, (*model)->outputs, node);
    }
}

static void insert_replacement(Rewriter *rewriter, const Match *match, Editor e) {
    const Block *pattern = &match->rule->pattern->body;
    const Graph *replacement = match->rule->replacement;
    const Block *body = &replacement->body;
    int *copies = NEW(rewriter->graph->arena, int, replacement->variables.count);
    for (int i = 0; i < replacement->variables.count; i++)
        copies[i] = NONE;
    for (int i = 0; i < body->parameters.count; i++) {
        int target = match->targets[pattern->parameters.items[i]];
        copies[body->parameters.items[i]] = target == NONE ? NONE : rewriter->substitutes[target];
    }
    // A result that is an input, or is returned twice, already has a variable to stand in for it.
    for (int i = 0; i < body->results.count; i++) {
        int target = match->targets[pattern->results.items[i]];
        int *copy = &copies[body->results.items[i]];
        if (*copy == NONE)
            *copy = target;
        rewriter->substitutes[target] = *copy;
    }
    copy_nodes(&(Copier){replacement, copies}, e, body);
}

// ---- Rebuilding the graph ----

static void substitute(const Rewriter *rewriter, IntArray uses) {
    EACH (int, use, uses)
        *use = rewriter->substitutes[*use];
}

static void rebuild_block(Rewriter *rewriter, Block *block) {
    Block rebuilt = {.parameters = block->parameters, .results = block->results};
    EACH (Node *, node, block->nodes) {
        const Fate *fate = rewriter->next_fate++;
        if (fate->match)
            insert_replacement(rewriter, fate->match, (Editor){rewriter->graph, &rebuilt, *node});
        if (fate->is_removed)
            continue;
        substitute(rewriter, (*node)->inputs);
        EACH (Block, inner, (*node)->blocks)
            rebuild_block(rewriter, inner);
        PUSH(rewriter->graph->arena, rebuilt.nodes, *node);
    }
    substitute(rewriter, rebuilt.results);
    *block = rebuilt;
}

static void remove_constants(Block *block, const bool *is_kept) {
    int count = 0;
    EACH (Node *, node, block->nodes) {
        EACH (Block, inner, (*node)->blocks)
            remove_constants(inner, is_kept);
        if (!node_is(*node, "prim::Constant") || is_kept[(*node)->outputs.items[0]])
            block->nodes.items[count++] = *node;
    }
    block->nodes.count = count;
}

void graph_rewrite(Graph *graph, const Rule *rule, const RewriteHooks *hooks) {
    int old_count = graph->variables.count;
    Rewriter rewriter = {.graph = graph,
                         .next_fate = rule_find_matches(graph, rule, hooks),
                         .substitutes = NEW(graph->arena, int, old_count)};
    for (int variable = 0; variable < old_count; variable++)
        rewriter.substitutes[variable] = variable;
    const bool *was_used = graph_find_used(graph);
    rebuild_block(&rewriter, &graph->body);

    // The constants that only matched nodes used are removed. One that never had a use stays.
    bool *is_kept = graph_find_used(graph);
    for (int variable = 0; variable < old_count; variable++)
        is_kept[variable] |= !was_used[variable];
    remove_constants(&graph->body, is_kept);
    graph_verify(graph);
}
