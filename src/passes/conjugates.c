// Finds the conjugate views, such as `x.conj()` or `x.mH`, for which a copy will do. A view and a
// copy differ only if the memory is written afterwards, or if the caller gets both the conjugate
// and some other view of that memory.
#include "passes/plain.h"

#include "graph/names.h"
#include "passes/edit.h"
#include "passes/effects.h"

enum { EFFECTS_THAT_INSERT = EFFECT_INSERTED | EFFECT_ITEMS_INSERTED };

// Variables that may share memory form a family, which one of them stands for.
typedef struct Finder {
    Graph *graph;
    EffectSources sources;
    int *relatives;     // by variable: one nearer to that which stands for its family
    bool *is_written;   // by family: by a node that may run after the one at hand
    bool *is_returned;  // by variable: it, or a view that a later node makes of it
    const Node **exits; // by variable: a node by way of which it is returned, if it is no result
    bool *is_forked;    // by variable: it, or what it views, is returned in more than one way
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

// An `out=` form fits no row, and need not name its last operands. So a node that the table cannot
// vouch for may write and return any of them.
static const unsigned *effects_of(Finder *f, const Node *node) {
    RowFinder *table = &f->sources.table;
    if (node_effects(table, f->graph, node) || node_is_known_to_only_read(table, f->graph, node))
        return effects_of_node(&f->sources, f->graph, node);
    unsigned *effects = NEW(table->arena, unsigned, node->inputs.count);
    for (int i = 0; i < node->inputs.count; i++)
        effects[i] = EFFECTS_THAT_WRITE | EFFECTS_THAT_SHARE;
    return effects;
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
        const unsigned *effects = effects_of(f, node);
        for (int i = 0; i < node->inputs.count; i++) {
            if (effects[i] & EFFECTS_THAT_SHARE)
                join(f, node->inputs.items[i], node->outputs);
            if (effects[i] & EFFECTS_THAT_INSERT)
                join(f, node->inputs.items[i], VARIABLES(node->inputs.items[0]));
        }
    }
}

static bool is_any(const bool *flags, IntArray variables) {
    EACH (const int, variable, variables)
        if (flags[*variable])
            return true;
    return false;
}

// `exit` is NULL for the Graph's own results.
static void note_returned(Finder *f, IntArray variables, const Node *exit) {
    EACH (const int, variable, variables) {
        f->is_forked[*variable] |= f->is_returned[*variable] && f->exits[*variable] != exit;
        f->is_returned[*variable] = true;
        f->exits[*variable] = exit;
    }
}

static void note_forked(Finder *f, IntArray variables) {
    EACH (const int, variable, variables)
        f->is_forked[*variable] = true;
}

// From each forked variable to its views.
static void pass_on_forks(Finder *f, const Block *block) {
    for (int n = 0; n < block->nodes.count; n++) {
        const Node *node = block->nodes.items[n];
        EACH (const Block, inner, node->blocks) {
            if (is_any(f->is_forked, node->inputs))
                note_forked(f, inner->parameters);
            pass_on_forks(f, inner);
            if (is_any(f->is_forked, node->inputs) || is_any(f->is_forked, inner->results))
                note_forked(f, node->outputs);
        }
        if (node->blocks.count)
            continue;
        const unsigned *effects = effects_of(f, node);
        for (int i = 0; i < node->inputs.count; i++) {
            if (f->is_forked[node->inputs.items[i]] && effects[i] & EFFECTS_THAT_SHARE)
                note_forked(f, node->outputs);
            if (f->is_forked[node->inputs.items[i]] && effects[i] & EFFECTS_THAT_INSERT)
                note_forked(f, VARIABLES(node->inputs.items[0]));
        }
    }
}

static void judge(Finder *f, Node *node) {
    int operand = node->inputs.items[0];
    int family = family_of(f, operand);
    bool shows_both = f->is_returned[node->outputs.items[0]] &&
                      (f->is_forked[operand] || family == f->callers_family);
    if (!f->is_written[family] && !shows_both)
        node_add_attribute(f->graph, node, "may_copy", "yes");
}

// What is put into a container of the caller's, such as the state, is as good as returned.
static bool outlives_call(Finder *f, int container) {
    return f->is_returned[container] || family_of(f, container) == f->callers_family;
}

static void note_effects(Finder *f, const Node *node) {
    const unsigned *effects = effects_of(f, node);
    bool is_passed_on = is_any(f->is_returned, node->outputs);
    for (int i = 0; i < node->inputs.count; i++) {
        int input = node->inputs.items[i];
        f->is_written[family_of(f, input)] |= (effects[i] & EFFECTS_THAT_WRITE) != 0;
        if ((effects[i] & EFFECTS_THAT_SHARE && is_passed_on) ||
            (effects[i] & EFFECTS_THAT_INSERT && outlives_call(f, node->inputs.items[0])))
            note_returned(f, VARIABLES(input), node);
    }
}

// From the last node to the first. All of a loop may run after any part of it, so a first walk
// through one only takes notes.
static void walk_back(Finder *f, const Block *block, bool judges) {
    for (int n = block->nodes.count - 1; n >= 0; n--) {
        Node *node = block->nodes.items[n];
        bool is_passed_on = is_any(f->is_returned, node->outputs);
        if (node->blocks.count && is_passed_on)
            note_returned(f, node->inputs, node);
        EACH (const Block, inner, node->blocks) {
            if (is_passed_on)
                note_returned(f, inner->results, node);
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
                NEW(arena, const Node *, count),
                NEW(arena, bool, count),
                NONE};
    for (int variable = 0; variable < count; variable++)
        f.relatives[variable] = variable;
    find_families(&f, &graph->body);
    EACH (const int, input, graph->body.parameters) {
        join(&f, *input, VARIABLES(graph->body.parameters.items[0]));
        f.callers_family = family_of(&f, *input);
    }
    // Another view may be made before the conjugate, so all the forks must be known first.
    note_returned(&f, graph->body.results, NULL);
    walk_back(&f, &graph->body, false);
    pass_on_forks(&f, &graph->body);
    f.is_written = NEW(arena, bool, count);
    walk_back(&f, &graph->body, true);
}
