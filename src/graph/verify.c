// Checks the structure of a Graph, so that whatever walks it can index without checking. Types are
// not checked: they are only a record, and the tracer works from the values that it meets.
#include "graph/graph.h"
#include "graph/text/scanner.h"

// What a variable's entry in Verifier.owners holds, other than the number of a graph.
enum { UNDEFINED = 0, OUT_OF_SCOPE = -1 };

typedef struct Verifier {
    const Graph *graph;
    // For each variable in scope, the graph that defines it: 1 for the main one, and one more for
    // each level of subgraph. A subgraph, unlike a block, cannot see out.
    int *owners;
    int owner;
} Verifier;

static void verify_block(Verifier *verifier, const Block *block, const Node *holder, int depth);

// `node` is NULL for the main graph's own parameters and results.
static _Noreturn PRINTF_LIKE(3) void reject(const Verifier *verifier, const Node *node,
                                            const char *format, ...) {
    const Graph *graph = verifier->graph;
    Text message = {.arena = graph->arena};
    va_list arguments;
    va_start(arguments, format);
    text_vprint(&message, format, arguments);
    va_end(arguments);
    fail(TENON_ERROR_SYNTAX, "%s:%d:%d: %s: %s", graph->name, node ? node->line : 1,
         node ? node->column : 1, node ? node->kind : "graph", text_string(&message));
}

static const Variable *look_up(const Verifier *verifier, const Node *node, int variable) {
    if (variable < 0 || variable >= verifier->graph->variables.count)
        reject(verifier, node, "there is no variable number %d", variable);
    return &verifier->graph->variables.items[variable];
}

static void verify_uses(const Verifier *verifier, const Node *node, IntArray uses) {
    EACH (int, use, uses) {
        const char *name = look_up(verifier, node, *use)->name;
        if (verifier->owners[*use] == UNDEFINED)
            reject(verifier, node, "%%%s is not defined before this use", name);
        if (verifier->owners[*use] != verifier->owner)
            reject(verifier, node, "%%%s is used outside the block that defines it", name);
    }
}

static void define(Verifier *verifier, const Node *node, IntArray variables, const Node *producer) {
    EACH (int, id, variables) {
        const Variable *variable = look_up(verifier, node, *id);
        if (verifier->owners[*id] != UNDEFINED)
            reject(verifier, node, "%%%s is defined twice", variable->name);
        if (variable->producer != producer)
            reject(verifier, node, "%%%s records the wrong producer", variable->name);
        verifier->owners[*id] = verifier->owner;
    }
}

static void expect_count(const Verifier *verifier, const Node *node, const char *noun,
                         const char *where, int expected, int found) {
    if (found != expected)
        reject(verifier, node, "expected %d %s%s%s, found %d", expected, noun,
               expected == 1 ? "" : "s", where, found);
}

static void expect_blocks(const Verifier *verifier, const Node *node, int count, int parameters,
                          int results) {
    expect_count(verifier, node, "block", "", count, node->blocks.count);
    for (int i = 0; i < count; i++) {
        const Block *block = &node->blocks.items[i];
        const char *in_block = i ? " in block1" : " in block0";
        const char *where = node->is_subgraph ? " in its body" : in_block;
        expect_count(verifier, node, "parameter", where, parameters, block->parameters.count);
        expect_count(verifier, node, "result", where, results, block->results.count);
    }
}

static void verify_form(const Verifier *verifier, const Node *node) {
    int inputs = node->inputs.count;
    int outputs = node->outputs.count;
    // A file may give any text as a node's kind, which is later printed in Graph text and in the
    // names of kernels.
    if (!is_operator_name(node->kind))
        reject(verifier, node, "this is not the name of an operator");
    if (node->is_subgraph) {
        expect_blocks(verifier, node, 1, inputs, outputs);
    } else if (node_is(node, "prim::Constant")) {
        expect_count(verifier, node, "input", "", 0, inputs);
        expect_count(verifier, node, "output", "", 1, outputs);
        expect_blocks(verifier, node, 0, 0, 0);
    } else if (node_is(node, "prim::If")) {
        expect_count(verifier, node, "input", "", 1, inputs);
        expect_blocks(verifier, node, 2, 0, outputs);
    } else if (node_is(node, "prim::Loop")) {
        // Each output is a carried value. Beside those, the node takes a trip count and a
        // condition; its block takes the index, and yields the next condition.
        expect_count(verifier, node, "input",
                     " (a trip count, a condition and one for each output)", outputs + 2, inputs);
        expect_blocks(verifier, node, 1, outputs + 1, outputs + 1);
    }
}

static void verify_node(Verifier *verifier, const Node *node, int depth) {
    verify_form(verifier, node);
    verify_uses(verifier, node, node->inputs);
    if (node->blocks.count && depth == MAX_NESTING)
        reject(verifier, node, "blocks nest deeper than the limit of %d", MAX_NESTING);
    verifier->owner += node->is_subgraph;
    EACH (const Block, block, node->blocks)
        verify_block(verifier, block, node, depth + 1);
    verifier->owner -= node->is_subgraph;
    define(verifier, node, node->outputs, node);
}

static void verify_block(Verifier *verifier, const Block *block, const Node *holder, int depth) {
    define(verifier, holder, block->parameters, NULL);
    EACH (Node *, node, block->nodes)
        verify_node(verifier, *node, depth);
    verify_uses(verifier, holder, block->results);

    EACH (int, parameter, block->parameters)
        verifier->owners[*parameter] = OUT_OF_SCOPE;
    EACH (Node *, node, block->nodes)
        EACH (int, output, (*node)->outputs)
            verifier->owners[*output] = OUT_OF_SCOPE;
}

void graph_verify(const Graph *graph) {
    Verifier verifier = {graph, NEW(graph->arena, int, graph->variables.count), .owner = 1};
    verify_block(&verifier, &graph->body, NULL, 0);
}
