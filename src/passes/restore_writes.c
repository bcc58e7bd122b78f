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

static bool is_update(const Node *node) {
    return node->outputs.count == 1 && (is_listed(UPDATES, node->kind) || scattered_view(node));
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
        if (is_update(node) || memory_use(&s->sources, s->graph, node).gives_view)
            s->facts[node->inputs.items[0]].leads_to_write_back = true;
        if (scattered_view(node))
            s->facts[node->inputs.items[1]].leads_to_write_back = true;
    }
}

// ---- The second walk: versions ----

static void refuse(Restorer *s, IntArray variables) {
    EACH (const int, variable, variables)
        if (s->facts[*variable].alias.target)
            s->facts[*variable].alias.target->is_refused = true;
}

// Only the latest version will exist, so nothing may read another.
static void note_reads(Restorer *s, IntArray variables) {
    EACH (const int, variable, variables) {
        Alias alias = s->facts[*variable].alias;
        if (alias.target && alias.version != alias.target->latest)
            alias.target->is_refused = true;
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

static void follow_update(Restorer *s, const Node *node, IntArray read) {
    Alias base = alias_of(s, node, 0);
    Target *target = base.target;
    Fact *result = &s->facts[node->outputs.items[0]];
    result->updates = target;
    result->action = scattered_view(node) ? action_of_scatter(s, node) : ACTION_WRITE;
    if (result->action == ACTION_WRITE)
        note_reads(s, read);
    if (base.version != target->latest || base.view != target->changed)
        target->since = base.version;
    target->changed = base.view;
    result->alias = (Alias){target, ++target->latest, base.view};
}

// `as_strided` counts in its operand's storage, and so can tell an updated copy from the target.
static bool could_tell_copy(const Restorer *s, const Node *node, Alias alias) {
    bool stands_for_target = s->options.results_may_alias &&
                             views_share_elements(&s->views, alias.target->changed, WHOLE);
    return node_is(node, "aten::as_strided") && alias.version && !stands_for_target;
}

static void follow_view(Restorer *s, const Node *node) {
    Alias alias = alias_of(s, node, 0);
    alias.target->is_refused |= could_tell_copy(s, node, alias);
    for (int i = 0; i < node->outputs.count; i++)
        s->facts[node->outputs.items[i]].alias =
            (Alias){alias.target, alias.version, view_after(&s->views, alias.view, node, i)};
}

static void follow_write_back(Restorer *s, const Node *node) {
    Target *target = alias_of(s, node, 0).target;
    Alias contents = alias_of(s, node, 1);
    Fact *result = &s->facts[node->outputs.items[0]];
    result->updates = target;
    result->action = action_between(s, WHOLE, contents.view);
    if (contents.target != target || result->action == ACTION_WRITE || target->written_back != NONE)
        target->is_refused = true;
    target->written_back = target->latest;
    if (result->action == ACTION_COMPARE)
        target->latest++; // elements may move
}

static void follow(Restorer *s, const Node *node) {
    MemoryUse use = memory_use(&s->sources, s->graph, node);
    refuse(s, use.lost);
    bool starts_from_target = node->inputs.count && alias_of(s, node, 0).target;
    if (starts_from_target && is_update(node) &&
        s->facts[node->outputs.items[0]].leads_to_write_back) {
        follow_update(s, node, use.read);
        return;
    }
    // An operator such as `contiguous` may give a view or a copy, so it both aliases and reads.
    if (!is_sure_view(s->graph, node))
        note_reads(s, use.read);
    if (starts_from_target && is_write_back(s->graph, node))
        follow_write_back(s, node);
    else if (starts_from_target && use.gives_view)
        follow_view(s, node);
}

static void follow_results(Restorer *s, IntArray results) {
    EACH (const int, result, results) {
        Alias alias = s->facts[*result].alias;
        if (alias.target &&
            !(s->options.results_may_alias && alias.version == alias.target->written_back))
            alias.target->is_refused = true;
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
            *input = edit_add_value(e, "prim::ListConstruct", safe);
    }
}

// The view into which a scatter or a write-back copies its second operand.
static int add_destination(Editor e, const Node *node) {
    if (!scattered_view(node))
        return node->inputs.items[0];
    IntArray operands = VARIABLES(node->inputs.items[0]);
    for (int i = 2; i < node->inputs.count; i++)
        PUSH(e.graph->arena, operands, node->inputs.items[i]);
    Node *view = edit_add_node(e, scattered_view(node), operands);
    const Datum *keywords = node_attribute(node, "keywords");
    if (keywords)
        PUSH(e.graph->arena, view->attributes, (Attribute){"keywords", .value = *keywords});
    return node_add_output(e.graph, view);
}

// Functionalisation undoes `x.t()` with another `t`, and a `view` with another `view`, so the two
// sides are nearly always one view. Only strides can show that, so the tracer is left to compare
// them, and it takes this branch only if they differ. A dimension of size 1 may have any stride.
static void copy_unless_same(Editor e, int to, int from) {
    int to_strides = ADD_VALUE(e, "aten::stride", ADD_VALUE(e, "aten::squeeze", to));
    int from_strides = ADD_VALUE(e, "aten::stride", ADD_VALUE(e, "aten::squeeze", from));
    int differ = ADD_VALUE(e, "aten::ne", to_strides, from_strides);
    Node *branch = edit_add_node(e, "prim::If", VARIABLES(differ));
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
    node_become(s->graph, node, "prim::unchecked_cast", VARIABLES(node->inputs.items[0]));
}

static bool is_accepted(const Target *target) {
    return target && !target->is_refused;
}

static void rewrite(Editor e, Node *node, void *restorer) {
    const Restorer *s = restorer;
    const Fact *result = node->outputs.count == 1 ? &s->facts[node->outputs.items[0]] : &(Fact){0};
    // An updated copy may have had strides that allow a `view` which the target's do not.
    if (is_accepted(result->updates))
        write_in_place(s, e, node);
    else if (is_accepted(result->alias.target) && result->alias.version)
        node_let_view_copy(s->graph, node);
}

const bool *graph_restore_writes(Arena *scratch, Graph *graph, RestoreOptions options) {
    int count = graph->variables.count;
    Restorer s = {graph,
                  options,
                  NEW(scratch, Fact, count),
                  views_create(scratch, graph),
                  {.table.arena = scratch, .is_functional = true}};
    find_targets(&s, scratch);
    EACH (Node *, node, graph->body.nodes)
        follow(&s, *node);
    follow_results(&s, all_items_of(scratch, graph, graph->body.results));
    graph_edit(graph, rewrite, &s);
    bool *is_restored = NEW(scratch, bool, count);
    for (int i = 0; i < count; i++)
        is_restored[i] = !graph_producer(graph, i) && is_accepted(s.facts[i].alias.target);
    return is_restored;
}
