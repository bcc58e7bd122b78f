// Turns a functional Graph's updated copies of an input back into writes. For `cache[0, i] = row`:
//
//     part = index_put(select(cache, 0, 0), [i], row)         index_put_(select(cache, 0, 0), ...)
//     whole = select_scatter(cache, part, 0, 0)         =>
//     copy_(cache, whole)
//
// An input that has a write-back is a *target*, and each update makes a new *version* of it. Once
// the updates are writes, only the latest version exists. So the pass makes three walks:
//
//  1. backwards, to find the updates that lead to a write-back;
//  2. forwards, to learn which version and which view of a target each variable holds. A target is
//     *refused*, and left as it is, if a node reads an older version, or if an updated part is put
//     back somewhere else than it came from;
//  3. forwards, to rewrite the updates of the other targets.
#include "passes/writes.h"

#include "graph/names.h"
#include "passes/edit.h"
#include "passes/effects.h"
#include "passes/views.h"

// What functionalisation makes of a write. Each has an in-place form with the same overloads.
static const char UPDATES[] =
    " aten::copy aten::fill aten::index_put aten::index_copy aten::index_add aten::index_fill "
    "aten::scatter aten::scatter_add aten::scatter_reduce ";

typedef struct Target {
    bool is_refused;
    int latest;
    // The latest version differs from the version `since` only within the view `changed`.
    int since;
    int changed;
    int written_back; // the version, or NONE before the write-back
} Target;

// A variable that will share a target's memory.
typedef struct Alias {
    Target *target; // NULL for any other variable
    int version;
    int view;
} Alias;

// What becomes of an update or a write-back, unless its target is refused.
typedef enum Action {
    ACTION_WRITE,   // it writes to its first operand
    ACTION_NOTHING, // it would copy a view onto itself
    ACTION_COMPARE  // it would copy a view onto the same elements, perhaps in another order
} Action;

typedef struct Fact {
    Alias alias;
    bool leads_to_write_back;
    Target *updates; // for the output of an update or a write-back
    Action action;   // likewise
} Fact;

typedef struct Restorer {
    Graph *graph;
    RestoreOptions options;
    Fact *facts; // by variable
    Views views;
    EffectSources sources;
} Restorer;

// ---- Kinds of node ----

static bool has_one_result(const Node *node) {
    return node->inputs.count && node->outputs.count == 1;
}

static bool is_update(const Node *node) {
    return is_listed(UPDATES, node->kind) || scattered_view(node);
}

static const unsigned *effects_of(Restorer *s, const Node *node) {
    return effects_of_node(&s->sources, s->graph, node);
}

static Alias alias_of(const Restorer *s, const Node *node, int position) {
    return s->facts[node->inputs.items[position]].alias;
}

// ---- The first walk: what leads to a write-back ----

// An update that leads only to a result is a copy that the user asked for, and must stay one.
static void find_targets(Restorer *s, Arena *scratch) {
    const Block *body = &s->graph->body;
    for (int i = body->nodes.count - 1; i >= 0; i--) {
        Node *node = body->nodes.items[i];
        if (is_write_back(s->graph, node)) {
            Target *target = NEW(scratch, Target, 1);
            target->written_back = NONE;
            s->facts[node->inputs.items[0]].alias.target = target;
            s->facts[node->inputs.items[1]].leads_to_write_back = true;
            continue;
        }
        bool leads_back = false;
        EACH (const int, output, node->outputs)
            leads_back |= s->facts[*output].leads_to_write_back;
        if (!leads_back || !node->inputs.count)
            continue;
        if (s->options.respell)
            s->options.respell(s->options.context, node);
        if (is_update(node) || effects_of(s, node)[0] & EFFECTS_THAT_SHARE)
            s->facts[node->inputs.items[0]].leads_to_write_back = true;
        if (scattered_view(node))
            s->facts[node->inputs.items[1]].leads_to_write_back = true;
    }
}

// ---- The second walk: versions ----

static void refuse(Restorer *s, int *variable) {
    IntArray items = items_of(s->graph, variable);
    EACH (const int, item, items)
        if (s->facts[*item].alias.target)
            s->facts[*item].alias.target->is_refused = true;
}

// Gives up on every target that the node or its blocks use.
static void refuse_within(Restorer *s, const Node *node) {
    EACH (int, input, node->inputs)
        refuse(s, input);
    EACH (const Block, block, node->blocks) {
        EACH (int, result, block->results)
            refuse(s, result);
        EACH (Node *, inner, block->nodes)
            refuse_within(s, *inner);
    }
}

// The node reads its operands from `first` on, so each must be the latest version.
static void read_operands(Restorer *s, const Node *node, int first) {
    for (int i = first; i < node->inputs.count; i++) {
        IntArray items = items_of(s->graph, &node->inputs.items[i]);
        EACH (const int, item, items) {
            Alias alias = s->facts[*item].alias;
            if (alias.target && alias.version != alias.target->latest)
                alias.target->is_refused = true;
        }
    }
}

// What is left to do of a copy between two views of the latest version.
static Action action_between(const Restorer *s, int to, int from) {
    if (to == from)
        return ACTION_NOTHING;
    return views_share_elements(&s->views, to, from) ? ACTION_COMPARE : ACTION_WRITE;
}

// A scatter usually puts an updated part back into an older version. If that part is all that has
// changed since then, and goes back where it came from, the latest version is already the result.
static Action action_of_scatter(Restorer *s, const Node *scatter) {
    Alias base = alias_of(s, scatter, 0);
    Alias part = alias_of(s, scatter, 1);
    const Target *target = base.target;
    if (part.target != target || part.version != target->latest)
        return ACTION_WRITE;
    bool only_part_changed = base.version == target->since &&
                             views_share_elements(&s->views, part.view, target->changed);
    if (base.version != target->latest && !only_part_changed)
        return ACTION_WRITE;
    return action_between(s, view_scattered_into(&s->views, base.view, scatter), part.view);
}

static void follow_update(Restorer *s, const Node *node) {
    Alias base = alias_of(s, node, 0);
    Target *target = base.target;
    Fact *result = &s->facts[node->outputs.items[0]];
    result->updates = target;
    result->action = scattered_view(node) ? action_of_scatter(s, node) : ACTION_WRITE;
    if (result->action == ACTION_WRITE)
        read_operands(s, node, 0);
    if (base.version != target->latest || base.view != target->changed)
        target->since = base.version;
    target->changed = base.view;
    result->alias = (Alias){target, ++target->latest, base.view};
}

// A list of views is unpacked at once, and each item is then a step from what the list was cut of.
static void follow_unpacking(Restorer *s, const Node *node) {
    const Node *cut = s->graph->variables.items[node->inputs.items[0]].producer;
    Alias alias = alias_of(s, node, 0);
    int parent = cut && cut->inputs.count ? alias_of(s, cut, 0).view : WHOLE;
    for (int i = 0; i < node->outputs.count; i++) {
        alias.view = view_of_item(&s->views, parent, cut ? cut : node, i);
        s->facts[node->outputs.items[i]].alias = alias;
    }
}

// An operator such as `contiguous` may give a view or a copy, so it both aliases and reads.
static void follow_view(Restorer *s, const Node *node) {
    Alias alias = alias_of(s, node, 0);
    if (!is_sure_view(s->graph, node))
        read_operands(s, node, 0);
    alias.view = view_after(&s->views, alias.view, node);
    EACH (const int, output, node->outputs)
        s->facts[*output].alias = alias;
}

static void follow_write_back(Restorer *s, const Node *node) {
    Target *target = alias_of(s, node, 0).target;
    Alias contents = alias_of(s, node, 1);
    Fact *result = &s->facts[node->outputs.items[0]];
    read_operands(s, node, 1);
    result->updates = target;
    result->action = action_between(s, WHOLE, contents.view);
    if (contents.target != target || result->action == ACTION_WRITE || target->written_back != NONE)
        target->is_refused = true;
    target->written_back = target->latest;
    if (result->action == ACTION_COMPARE)
        target->latest++; // elements may move
}

// Gives up on a target that the node writes, or of which it makes an alias that is not followed.
static void refuse_the_untracked(Restorer *s, const Node *node, const unsigned *effects) {
    for (int i = 0; i < node->inputs.count; i++)
        if (effects[i] & EFFECTS_THAT_WRITE ||
            (effects[i] & EFFECTS_THAT_SHARE && !alias_is_followed(s->graph, node, i)))
            refuse(s, &node->inputs.items[i]);
}

static bool uses_a_target(const Restorer *s, const Node *node) {
    EACH (int, input, node->inputs) {
        IntArray items = items_of(s->graph, input);
        EACH (const int, item, items)
            if (s->facts[*item].alias.target)
                return true;
    }
    return false;
}

// `as_strided` reaches beyond its operand's elements, and so can tell a view from a copy.
static void follow(Restorer *s, const Node *node) {
    if (node->blocks.count || node_is(node, "aten::as_strided")) {
        refuse_within(s, node);
        return;
    }
    if (!uses_a_target(s, node) || reads_no_elements(node))
        return;
    if (is_write_back(s->graph, node)) {
        follow_write_back(s, node);
        return;
    }
    const unsigned *effects = effects_of(s, node);
    refuse_the_untracked(s, node, effects);
    if (builds_sequence(node))
        return;
    bool starts_from_target = alias_of(s, node, 0).target;
    if (starts_from_target && is_update(node) && has_one_result(node) &&
        s->facts[node->outputs.items[0]].leads_to_write_back)
        follow_update(s, node);
    else if (starts_from_target && node_is(node, "prim::ListUnpack"))
        follow_unpacking(s, node);
    else if (starts_from_target && effects[0] & EFFECTS_THAT_SHARE)
        follow_view(s, node);
    else
        read_operands(s, node, node_is(node, HOLDS) ? 1 : 0);
}

static void follow_results(Restorer *s) {
    EACH (int, result, s->graph->body.results) {
        IntArray items = items_of(s->graph, result);
        EACH (const int, item, items) {
            Alias alias = s->facts[*item].alias;
            if (alias.target &&
                !(s->options.results_may_alias && alias.version == alias.target->written_back))
                alias.target->is_refused = true;
        }
    }
}

// ---- The third walk: rewriting ----

// An in-place operator refuses an operand that overlaps what it writes, so such operands are
// cloned first. A clone is fused into its user, and costs nothing where there is no overlap.
static void clone_overlapping(const Restorer *s, Editor e, Node *node, const Target *target) {
    for (int i = 1; i < node->inputs.count; i++) {
        int *input = &node->inputs.items[i];
        IntArray given = items_of(s->graph, input);
        IntArray safe = {0};
        bool overlaps = false;
        EACH (const int, item, given) {
            bool is_alias = s->facts[*item].alias.target == target;
            PUSH(s->views.arena, safe, is_alias ? ADD_VALUE(e, "aten::clone", *item) : *item);
            overlaps |= is_alias;
        }
        if (overlaps && given.items == input)
            *input = safe.items[0];
        else if (overlaps)
            *input = edit_add_value(e, "prim::ListConstruct", safe.items, safe.count);
    }
}

// The view into which a scatter or a write-back copies its second operand.
static int add_destination(Editor e, const Node *node) {
    if (!scattered_view(node))
        return node->inputs.items[0];
    IntArray operands = {0};
    for (int i = 0; i < node->inputs.count; i++)
        if (i != 1)
            PUSH(e.graph->arena, operands, node->inputs.items[i]);
    int view = edit_add_value(e, scattered_view(node), operands.items, operands.count);
    const Datum *keywords = node_attribute(node, "keywords");
    if (keywords && keywords->kind == TENON_KIND_STRING)
        node_add_attribute(e.graph, e.graph->variables.items[view].producer, "keywords",
                           keywords->string->text);
    return view;
}

// Functionalisation undoes `x.t()` with another `t`, and a `view` with another `view`, so the two
// sides are nearly always one view. Only strides can show that, so the tracer is left to compare
// them, and it takes this branch only if they differ. A dimension of size 1 may have any stride.
static void copy_unless_same(Editor e, int to, int from) {
    int to_strides = ADD_VALUE(e, "aten::stride", ADD_VALUE(e, "aten::squeeze", to));
    int from_strides = ADD_VALUE(e, "aten::stride", ADD_VALUE(e, "aten::squeeze", from));
    int differ = ADD_VALUE(e, "aten::ne", to_strides, from_strides);
    Node *branch = edit_add_node(e, "prim::If", &differ, 1);
    Block copying = {0};
    e.block = &copying;
    ADD_VALUE(e, "aten::copy_", to, ADD_VALUE(e, "aten::clone", from));
    PUSH(e.graph->arena, branch->blocks, copying);
    PUSH(e.graph->arena, branch->blocks, (Block){0});
}

// Afterwards the node's result is its first operand, which has been written.
static void write_in_place(const Restorer *s, Editor e, Node *node) {
    const Fact *result = &s->facts[node->outputs.items[0]];
    if (result->action == ACTION_WRITE)
        clone_overlapping(s, e, node, result->updates);
    if (is_listed(UPDATES, node->kind)) {
        node->kind = arena_print(s->graph->arena, "%s_", node->kind);
        return;
    }
    if (result->action == ACTION_WRITE)
        ADD_VALUE(e, "aten::copy_", add_destination(e, node), node->inputs.items[1]);
    else if (result->action == ACTION_COMPARE)
        copy_unless_same(e, add_destination(e, node), node->inputs.items[1]);
    node_become(s->graph, node, "prim::unchecked_cast", node->inputs.items, 1);
}

static bool is_accepted(const Target *target) {
    return target && !target->is_refused;
}

static void rewrite(const Restorer *s) {
    Block rewritten = {0};
    EACH (Node *, each, s->graph->body.nodes) {
        Node *node = *each;
        const Fact *result = has_one_result(node) ? &s->facts[node->outputs.items[0]] : &(Fact){0};
        // An updated copy may have had strides that allow a `view` which the target's do not.
        if (is_accepted(result->updates))
            write_in_place(s, (Editor){s->graph, &rewritten, node}, node);
        else if (is_accepted(result->alias.target) && result->alias.version)
            node_let_view_copy(s->graph, node);
        PUSH(s->graph->arena, rewritten.nodes, node);
    }
    s->graph->body.nodes = rewritten.nodes;
}

const bool *graph_restore_writes(Arena *scratch, Graph *graph, RestoreOptions options) {
    int count = graph->variables.count;
    Restorer s = {graph, options, NEW(scratch, Fact, count), views_create(scratch, graph),
                  functional_effect_sources(scratch)};
    find_targets(&s, scratch);
    EACH (Node *, node, graph->body.nodes)
        follow(&s, *node);
    follow_results(&s);
    rewrite(&s);
    bool *is_restored = NEW(scratch, bool, count);
    for (int i = 0; i < count; i++)
        is_restored[i] =
            !graph->variables.items[i].producer && is_accepted(s.facts[i].alias.target);
    return is_restored;
}
