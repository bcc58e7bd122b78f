// Finds the matches of a rule. Each node in turn is tried as the pattern's last operator; the
// rule's steps then lead to the rest, with backtracking where a variable has several users.
//
// Replacing a match moves all of its work to one place. So beyond having the pattern's shape, a
// match needs a place that is after its inputs and before the uses of its outputs, and no barrier
// may lie between its nodes. A barrier is a node that writes, holds blocks or is unknown.
#include "passes/rewrite.h"

#include "passes/effects.h"

// A pattern with many interchangeable operators has exponentially many ways to fail. The search
// gives up after this many tries, which takes under a second, plus some for each step at each node.
enum { BASE_TRIES = 1 << 24, TRIES_PER_STEP = 16 };

// A node of the graph, named by its index in the order of the text.
typedef struct Site {
    const Node *node;
    bool is_barrier;
    bool is_chosen;      // by the match in progress
    int barriers_before; // at lower indices
    int stretch;         // numbers the run of nodes that it is in; a match lies within one
    int position;        // its own index, or that of its replacement
} Site;

// Names a list of the nodes that use `variable` as the step's operator uses its link, and so might
// be its counterpart.
typedef struct UserKey {
    int step;
    int variable;
    int stretch;
} UserKey;

typedef struct UserList {
    IntArray sites;
    int first; // those before it have been matched
} UserList;

typedef struct Matcher {
    Arena *arena;
    const Graph *graph;
    const Rule *rule;
    const RewriteHooks *hooks;
    RowFinder effects;

    ARRAY(Site) sites;
    Fate *fates;      // by site
    int *producers;   // by variable: a site, or NONE
    IntArray *users;  // by variable: sites, and NONE for a use as a block's result
    Table user_index; // from UserKey to an index in user_lists
    ARRAY(UserList) user_lists;
    int stretch_count;
    int barrier_count;

    int *chosen;  // by step: a site
    int *targets; // by variable of the pattern

    IntArray trail; // the variables of the pattern that are bound, latest last
    int64_t tries_left;
} Matcher;

// ---- Comparing one node ----

static bool same_tensor(const TensorObject *a, const TensorObject *b) {
    if (a->dtype != b->dtype || !layout_same_sizes(&a->layout, &b->layout))
        return false;
    for (int64_t i = 0; i < layout_count(&a->layout); i++)
        if (scalar_load(a->dtype, a->data, layout_offset(&a->layout, i)).bits !=
            scalar_load(b->dtype, b->data, layout_offset(&b->layout, i)).bits)
            return false;
    return true;
}

// Kinds and bits must agree: 1 and 1.0 promote differently, and dividing by 0.0 and by -0.0 gives
// different results.
static bool same_value(const Datum *a, const Datum *b) {
    if (a->kind != b->kind)
        return false;
    if (a->kind == TENON_KIND_TENSOR)
        return same_tensor(a->tensor, b->tensor);
    if (a->kind == TENON_KIND_STRING)
        return bytes_equal((Bytes){a->string->text, a->string->length},
                           (Bytes){b->string->text, b->string->length});
    if (!kind_is_sequence(a->kind))
        return a->scalar.bits == b->scalar.bits;
    if (a->list->count != b->list->count)
        return false;
    for (int i = 0; i < a->list->count; i++)
        if (!same_value(&a->list->items[i], &b->list->items[i]))
            return false;
    return true;
}

static bool has_attributes_of(const Node *target, const Node *wanted) {
    EACH (const Attribute, attribute, wanted->attributes) {
        const Datum *value = node_attribute(target, attribute->name);
        if (!value || !same_value(value, &attribute->value))
            return false;
    }
    return true;
}

static bool is_same_constant(const Matcher *matcher, int target, int wanted) {
    const Graph *pattern = matcher->rule->pattern;
    const Datum *value = graph_constant(matcher->graph, target);
    return value && same_value(value, graph_constant(pattern, wanted)) &&
           has_attributes_of(graph_producer(matcher->graph, target),
                             graph_producer(pattern, wanted));
}

// Everything that can be compared without knowing the rest of the match.
static bool resembles(const Matcher *matcher, const Node *target, const Node *wanted) {
    if (!node_is(target, wanted->kind) || target->blocks.count ||
        target->inputs.count != wanted->inputs.count ||
        target->outputs.count != wanted->outputs.count || !has_attributes_of(target, wanted))
        return false;
    for (int i = 0; i < wanted->inputs.count; i++)
        if (graph_constant(matcher->rule->pattern, wanted->inputs.items[i]) &&
            !is_same_constant(matcher, target->inputs.items[i], wanted->inputs.items[i]))
            return false;
    return true;
}

// ---- Surveying the graph ----

static bool is_barrier(Matcher *matcher, const Node *node) {
    return !node_is(node, "prim::Constant") &&
           (node->blocks.count ||
            !node_is_known_to_only_read(&matcher->effects, matcher->graph, node));
}

static void index_user(Matcher *matcher, UserKey key, int site) {
    int *list = table_place(matcher->arena, &matcher->user_index, &key, sizeof key);
    if (*list == NONE) {
        *list = matcher->user_lists.count;
        PUSH(matcher->arena, matcher->user_lists, (UserList){0});
    }
    PUSH(matcher->arena, matcher->user_lists.items[*list].sites, site);
}

// Returns whether the stretch goes on: it ends at a barrier that cannot itself be matched.
static bool survey_node(Matcher *matcher, const Node *node, int stretch) {
    int index = matcher->sites.count;
    Site site = {node, is_barrier(matcher, node), false, matcher->barrier_count, stretch, index};
    PUSH(matcher->arena, matcher->sites, site);
    matcher->barrier_count += site.is_barrier;
    EACH (const int, input, node->inputs)
        PUSH(matcher->arena, matcher->users[*input], index);
    EACH (const int, output, node->outputs)
        matcher->producers[*output] = index;

    bool could_match = false;
    for (int i = 0; i < matcher->rule->steps.count; i++) {
        const RuleStep *step = &matcher->rule->steps.items[i];
        if (!resembles(matcher, node, step->node))
            continue;
        could_match = true;
        if (step->input != NONE)
            index_user(matcher, (UserKey){i, node->inputs.items[step->input], stretch}, index);
    }
    return could_match || !site.is_barrier;
}

static void survey_block(Matcher *matcher, const Block *block) {
    int stretch = matcher->stretch_count++;
    EACH (const int, parameter, block->parameters)
        matcher->producers[*parameter] = NONE;
    EACH (Node *, node, block->nodes) {
        if (!survey_node(matcher, *node, stretch))
            stretch = matcher->stretch_count++;
        EACH (const Block, inner, (*node)->blocks)
            survey_block(matcher, inner);
    }
    EACH (const int, result, block->results)
        PUSH(matcher->arena, matcher->users[*result], NONE);
}

// ---- Judging a complete match ----

static bool is_chosen(const Matcher *matcher, int site) {
    return site != NONE && matcher->sites.items[site].is_chosen;
}

// The replacement must come before the first node outside the match that uses one of its outputs.
// Returns that node's position; or NONE if such a node, or a block's result, needs a value that the
// replacement does not provide.
static int first_outside_use(const Matcher *matcher) {
    int first = matcher->sites.count;
    EACH (const RuleStep, step, matcher->rule->steps)
        EACH (const int, output, step->node->outputs)
            EACH (const int, user, matcher->users[matcher->targets[*output]]) {
                if (is_chosen(matcher, *user))
                    continue;
                if (!matcher->rule->is_output[*output])
                    return NONE;
                if (*user != NONE)
                    first = (int)min_int(first, matcher->sites.items[*user].position);
            }
    return first;
}

// The latest matched node before `limit`, or NONE.
static int latest_chosen(const Matcher *matcher, int limit) {
    int latest = NONE;
    for (int i = 0; i < matcher->rule->steps.count; i++)
        if (matcher->chosen[i] < limit && matcher->chosen[i] > latest)
            latest = matcher->chosen[i];
    return latest;
}

static bool inputs_are_ready(const Matcher *matcher, int position) {
    EACH (const int, input, matcher->rule->pattern->body.parameters) {
        int target = matcher->targets[*input];
        int producer = target == NONE ? NONE : matcher->producers[target];
        if (producer != NONE &&
            (is_chosen(matcher, producer) || matcher->sites.items[producer].position >= position))
            return false;
    }
    return true;
}

static bool encloses_barrier(const Matcher *matcher) {
    const Site *last = &matcher->sites.items[latest_chosen(matcher, matcher->sites.count)];
    const Site *first = last;
    int own_barriers = 0;
    for (int i = 0; i < matcher->rule->steps.count; i++) {
        const Site *site = &matcher->sites.items[matcher->chosen[i]];
        first = site < first ? site : first;
        own_barriers += site->is_barrier;
    }
    return last->barriers_before + last->is_barrier - first->barriers_before > own_barriers;
}

// A pattern may hold a barrier, such as `relu_`. But that write must not move past another node,
// which might read what it writes: neither one outside the match, nor one that the pattern has on
// its other side.
static bool moves_barrier(const Matcher *matcher, int position) {
    const RuleStep *steps = matcher->rule->steps.items;
    for (int i = 0; i < matcher->rule->steps.count; i++) {
        int from = matcher->chosen[i];
        if (!matcher->sites.items[from].is_barrier)
            continue;
        for (int j = 0; j < matcher->rule->steps.count; j++)
            if ((matcher->chosen[j] < from) != (steps[j].order < steps[i].order))
                return true;
        for (int at = (int)min_int(from, position); at < max_int(from, position); at++)
            if (!is_chosen(matcher, at) &&
                !node_is(matcher->sites.items[at].node, "prim::Constant"))
                return true;
    }
    return false;
}

// Takes the chosen nodes as a match if they can be replaced and the filter agrees.
static bool accept_match(Matcher *matcher) {
    const RewriteHooks *hooks = matcher->hooks;
    int position = latest_chosen(matcher, first_outside_use(matcher));
    if (position == NONE || !inputs_are_ready(matcher, position) || encloses_barrier(matcher) ||
        moves_barrier(matcher, position))
        return false;
    Match match = {matcher->rule, matcher->graph, matcher->targets};
    if (hooks->filter && !hooks->filter(hooks->context, &match))
        return false;
    size_t bytes = sizeof(int) * (size_t)matcher->rule->pattern->variables.count;
    match.targets = arena_copy(matcher->arena, matcher->targets, bytes);
    matcher->fates[position].match = arena_copy(matcher->arena, &match, sizeof match);
    for (int i = 0; i < matcher->rule->steps.count; i++) {
        matcher->fates[matcher->chosen[i]].is_removed = true;
        matcher->sites.items[matcher->chosen[i]].position = position;
    }
    return true;
}

// ---- Searching ----

static bool bind_all(Matcher *matcher, IntArray wanted, IntArray targets) {
    for (int i = 0; i < wanted.count; i++) {
        int *target = &matcher->targets[wanted.items[i]];
        if (*target == NONE) {
            *target = targets.items[i];
            PUSH(matcher->arena, matcher->trail, wanted.items[i]);
        } else if (*target != targets.items[i] &&
                   !graph_constant(matcher->rule->pattern, wanted.items[i])) {
            return false;
        }
    }
    return true;
}

static bool search(Matcher *matcher, int step);

// Tries `index` as the counterpart of a step, and goes on to the next. Whatever the outcome, it
// undoes its bindings.
static bool try_site(Matcher *matcher, int step, int index) {
    if (--matcher->tries_left < 0)
        fail(TENON_ERROR_UNSUPPORTED,
             "%s: the pattern nearly matches in too many ways; make it more specific",
             matcher->rule->pattern->name);
    Site *site = &matcher->sites.items[index];
    const Node *wanted = matcher->rule->steps.items[step].node;
    if (site->is_chosen || matcher->fates[index].is_removed ||
        !resembles(matcher, site->node, wanted))
        return false;
    int bound_before = matcher->trail.count;
    matcher->chosen[step] = index;
    site->is_chosen = true;
    bool found = bind_all(matcher, wanted->inputs, site->node->inputs) &&
                 bind_all(matcher, wanted->outputs, site->node->outputs) &&
                 search(matcher, step + 1);
    site->is_chosen = false;
    while (matcher->trail.count > bound_before)
        matcher->targets[matcher->trail.items[--matcher->trail.count]] = NONE;
    return found;
}

static bool try_users(Matcher *matcher, UserKey key) {
    int index = table_find(&matcher->user_index, &key, sizeof key);
    if (index == NONE)
        return false;
    UserList *list = &matcher->user_lists.items[index];
    while (list->first < list->sites.count &&
           matcher->fates[list->sites.items[list->first]].is_removed)
        list->first++;
    for (int i = list->first; i < list->sites.count; i++)
        if (try_site(matcher, key.step, list->sites.items[i]))
            return true;
    return false;
}

static bool search(Matcher *matcher, int step) {
    if (step == matcher->rule->steps.count)
        return accept_match(matcher);
    const RuleStep *plan = &matcher->rule->steps.items[step];
    int link = matcher->targets[plan->link];
    int stretch = matcher->sites.items[matcher->chosen[0]].stretch;
    if (plan->input != NONE)
        return try_users(matcher, (UserKey){step, link, stretch});
    int producer = matcher->producers[link];
    return producer != NONE && matcher->sites.items[producer].stretch == stretch &&
           try_site(matcher, step, producer);
}

Fate *rule_find_matches(const Graph *graph, const Rule *rule, const RewriteHooks *hooks) {
    Arena *arena = graph->arena;
    const Graph *pattern = rule->pattern;
    Matcher matcher = {
        .arena = arena,
        .graph = graph,
        .rule = rule,
        .hooks = hooks,
        .effects.arena = arena,
        .producers = NEW(arena, int, graph->variables.count),
        .users = NEW(arena, IntArray, graph->variables.count),
        .chosen = NEW(arena, int, rule->steps.count),
        .targets = NEW(arena, int, pattern->variables.count),

    };
    for (int variable = 0; variable < pattern->variables.count; variable++)
        matcher.targets[variable] = NONE;

    survey_block(&matcher, &graph->body);
    matcher.fates = NEW(arena, Fate, matcher.sites.count);
    matcher.tries_left =
        BASE_TRIES + (int64_t)TRIES_PER_STEP * rule->steps.count * matcher.sites.count;
    for (int index = 0; index < matcher.sites.count; index++)
        try_site(&matcher, 0, index);
    return matcher.fates;
}
