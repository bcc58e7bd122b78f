// Finds the conjugate views for which a copy will do. The two differ only if the memory is written
// afterwards, or if the caller gets both sides.
#include "passes/plain.h"

#include "graph/names.h"
#include "passes/edit.h"
#include "passes/effects.h"

// Variables that may share memory form a family, which one of them stands for.
typedef struct Finder {
    Graph *graph;
    EffectSources sources;
    int *relatives;     // by variable: one nearer to that which stands for its family
    bool *is_written;   // by family: by a node that may run after the one at hand
    bool *is_returned;  // by variable: it, or a view that a later node makes of it
    int callers_family; // of the inputs, which the caller may have made overlap
} Finder;

static bool is_conjugate(const Node *node) {
    return node->inputs.count && node->outputs.count &&
           is_listed(" aten::conj aten::_conj aten::_neg_view aten::mH aten::adjoint "
                     "aten::matrix_H ",
                     node->kind);
}

static int family_of(Finder *f, int variable) {
    while (f->relatives[variable] != variable)
        variable = f->relatives[variable] = f->relatives[f->relatives[variable]];
    return variable;
}

static void join(Finder *f, int variable, IntArray others) {
    EACH (const int, other, others)
        f->relatives[family_of(f, *other)] = family_of(f, variable);
}

// A branch or a loop may pass any of its values on to any other.
static void find_families(Finder *f, const Block *block) {
    for (int n = 0; n < block->nodes.count; n++) {
        const Node *node = block->nodes.items[n];
        EACH (const Block, inner, node->blocks) {
            find_families(f, inner);
            EACH (const int, output, node->outputs) {
                join(f, *output, node->inputs);
                join(f, *output, inner->parameters);
                join(f, *output, inner->results);
            }
        }
        if (node->blocks.count)
            continue;
        const unsigned *effects = effects_of_node(&f->sources, f->graph, node);
        for (int i = 0; i < node->inputs.count; i++) {
            if (effects[i] & EFFECTS_THAT_SHARE)
                join(f, node->inputs.items[i], node->outputs);
            if (effects[i] & (EFFECT_INSERTED | EFFECT_ITEMS_INSERTED))
                join(f, node->inputs.items[i], VARIABLES(node->inputs.items[0]));
        }
    }
}

static bool is_any_returned(const Finder *f, IntArray variables) {
    EACH (const int, variable, variables)
        if (f->is_returned[*variable])
            return true;
    return false;
}

static void note_returned(Finder *f, IntArray variables) {
    EACH (const int, variable, variables)
        f->is_returned[*variable] = true;
}

static void judge(Finder *f, Node *node) {
    int operand = node->inputs.items[0];
    int family = family_of(f, operand);
    bool shows_both = f->is_returned[node->outputs.items[0]] &&
                      (f->is_returned[operand] || family == f->callers_family);
    if (!f->is_written[family] && !shows_both)
        node_add_attribute(f->graph, node, "may_copy", "yes");
}

static void note_effects(Finder *f, const Node *node) {
    const unsigned *effects = effects_of_node(&f->sources, f->graph, node);
    bool is_passed_on = is_any_returned(f, node->outputs);
    for (int i = 0; i < node->inputs.count; i++) {
        int input = node->inputs.items[i];
        f->is_written[family_of(f, input)] |= (effects[i] & EFFECTS_THAT_WRITE) != 0;
        f->is_returned[input] |= (effects[i] & EFFECTS_THAT_SHARE && is_passed_on) ||
                                 (effects[i] & (EFFECT_INSERTED | EFFECT_ITEMS_INSERTED) &&
                                  f->is_returned[node->inputs.items[0]]);
    }
}

// From the last node to the first. All of a loop may run after any part of it, so a first walk
// through one only takes notes.
static void walk_back(Finder *f, const Block *block, bool judges) {
    for (int n = block->nodes.count - 1; n >= 0; n--) {
        Node *node = block->nodes.items[n];
        bool is_passed_on = is_any_returned(f, node->outputs);
        if (node->blocks.count && is_passed_on)
            note_returned(f, node->inputs);
        EACH (const Block, inner, node->blocks) {
            if (is_passed_on)
                note_returned(f, inner->results);
            if (judges && node_is(node, "prim::Loop"))
                walk_back(f, inner, false);
            walk_back(f, inner, judges);
        }
        if (judges && is_conjugate(node))
            judge(f, node);
        if (!node->blocks.count)
            note_effects(f, node);
    }
}

void graph_note_conjugates(Graph *graph) {
    if (!block_find_node(&graph->body, is_conjugate))
        return;
    Arena *arena = graph->arena;
    int count = graph->variables.count;
    Finder f = {graph,
                {.table.arena = arena},
                NEW(arena, int, count),
                NEW(arena, bool, count),
                NEW(arena, bool, count),
                NONE};
    for (int variable = 0; variable < count; variable++)
        f.relatives[variable] = variable;
    find_families(&f, &graph->body);
    EACH (const int, input, graph->body.parameters) {
        join(&f, *input, VARIABLES(graph->body.parameters.items[0]));
        f.callers_family = family_of(&f, *input);
    }
    note_returned(&f, graph->body.results);
    walk_back(&f, &graph->body, true);
}
