// Turns a functional graph's updates of a buffer or an input back into the writes that they were.
// For `cache[0, i] = row`, such a graph copies the whole cache:
//
//     part = index_put(select(cache, 0, 0), [i], row)         index_put_(select(cache, 0, 0), ...)
//     whole = select_scatter(cache, part, 0, 0)         =>
//     copy_(cache, whole)
//
// Each update makes a new *version* of its target. In place only the latest exists, so a target is
// left as it is if anything reads an older one, or if a part goes back to another place.
#include "format/pt2/pt2.h"

#include <string.h>

// Each has an in-place form with the same overloads.
static const char *const UPDATES[] = {
    "aten::copy",       "aten::fill",        "aten::index_put",
    "aten::index_copy", "aten::index_add",   "aten::index_fill",
    "aten::scatter",    "aten::scatter_add", "aten::scatter_reduce"};

// The way from a target to a view of it is a *path*. Equal ways have one number.
enum { WHOLE = 0 };

typedef struct Target {
    bool is_refused;
    int latest;
    // The latest version differs from the version `since` only within `path`.
    int since;
    int path;
} Target;

typedef struct Alias {
    Target *target; // NULL for a variable that holds no version of one
    int version;
    int path;
} Alias;

typedef struct Fact {
    Alias alias;
    bool is_kept;      // it leads to what is written back
    Target *updates;   // for the output of an update, or of a copy back
    bool has_to_write; // that node, once the others are in place
} Fact;

typedef struct Restorer {
    Reader *r;
    Fact *facts; // by variable
    Table paths;
    int path_count;
} Restorer;

// ---- Kinds of node ----

static bool is_update(const Node *node) {
    for (int i = 0; i < COUNT_OF(UPDATES); i++)
        if (node_is(node, UPDATES[i]))
            return true;
    return false;
}

// For `x_scatter(base, part, place...)`, the view `x(base, place...)` that gets the part.
static const char *scattered_view(const Node *node) {
    if (node->inputs.count < 2)
        return NULL;
    return node_is(node, "aten::select_scatter")  ? "aten::select"
           : node_is(node, "aten::slice_scatter") ? "aten::slice"
                                                  : NULL;
}

static bool is_plain(const Node *node) {
    return node->inputs.count && node->outputs.count == 1;
}

// ---- select_scatter, as the usual decompositions leave it ----

// The node that makes the variable, if it is of this kind, and has this many positional inputs.
static const Node *made_by(const Reader *r, int variable, const char *kind, int count) {
    const Node *node = r->m->graph->variables.items[variable].producer;
    return node && node_is(node, kind) && node->inputs.count - pt2_keyword_count(node) == count
               ? node
               : NULL;
}

static const json_t *recorded(const Reader *r, int variable, const char *field) {
    return variable < r->metas.count ? json_object_get(r->metas.items[variable], field) : NULL;
}

static const Datum *int_constant(const Reader *r, int variable) {
    const Datum *constant = graph_constant(r->m->graph, variable);
    return constant && constant->kind == TENON_KIND_INT ? constant : NULL;
}

// For a mask `arange(0, size).view(1, ..., -1, ..., 1) == index` along `dim`, the index; or NONE.
static int selected_index(const Reader *r, int mask, const json_t *sizes, size_t dim) {
    const Node *equal = made_by(r, mask, "aten::eq", 2);
    const Node *view = equal ? made_by(r, equal->inputs.items[0], "aten::reshape", 2) : NULL;
    const Node *range = view ? made_by(r, view->inputs.items[0], "aten::arange", 2) : NULL;
    const Datum *start = range ? int_constant(r, range->inputs.items[0]) : NULL;
    const json_t *shape = recorded(r, mask, "sizes");
    if (!start || start->scalar.i64 || json_array_size(shape) != json_array_size(sizes) ||
        !json_equal(json_array_get(shape, dim), json_array_get(sizes, dim)))
        return NONE;
    EACH_JSON (size, shape)
        if (size_index != dim && json_integer_value(json_object_get(size, "as_int")) != 1)
            return NONE;
    int index = equal->inputs.items[1];
    const Datum *fixed = int_constant(r, index);
    const Datum *end = int_constant(r, range->inputs.items[1]);
    if (fixed && (fixed->scalar.i64 < 0 || (end && fixed->scalar.i64 >= end->scalar.i64)))
        return NONE;
    return r->m->graph->variables.items[index].type->kind == TYPE_INT ? index : NONE;
}

// `where(mask, part.unsqueeze(dim).expand_as(base), base)`
static void recover_select_scatter(Reader *r, Node *node) {
    if (!made_by(r, node->outputs.items[0], "aten::where", 3) || node->inputs.count != 3)
        return;
    const int *inputs = node->inputs.items;
    const json_t *sizes = recorded(r, inputs[2], "sizes");
    const Node *expand = made_by(r, inputs[1], "aten::expand", 2);
    const Node *raised = expand ? made_by(r, expand->inputs.items[0], "aten::unsqueeze", 2) : NULL;
    const Datum *dim = raised ? int_constant(r, raised->inputs.items[1]) : NULL;
    if (!dim || json_array_size(sizes) > MAX_RANK ||
        !json_equal(recorded(r, inputs[1], "dtype"), recorded(r, inputs[2], "dtype")))
        return;
    const json_t *part = recorded(r, raised->outputs.items[0], "sizes");
    bool fits = json_array_size(part) == json_array_size(sizes);
    EACH_JSON (size, sizes)
        fits &= size_index == (size_t)dim->scalar.i64 ||
                json_equal(size, json_array_get(part, size_index));
    int index = fits ? selected_index(r, inputs[0], sizes, (size_t)dim->scalar.i64) : NONE;
    if (index == NONE)
        return;
    int operands[] = {inputs[2], raised->inputs.items[0], raised->inputs.items[1], index};
    node->kind = "aten::select_scatter";
    node->inputs = (IntArray){arena_copy(r->module->arena, operands, sizeof operands), 4, 4};
    node->attributes.count = 0;
}

// ---- Following versions ----

static int extend_path(Restorer *s, int path, const char *view, const Node *node, int first) {
    if (node_attribute(node, "keywords"))
        return ++s->path_count;
    Text key = {.arena = s->r->arena};
    text_print(&key, "%d %s", path, view);
    for (int i = first; i < node->inputs.count; i++)
        text_print(&key, " %d", node->inputs.items[i]);
    int *known = table_place(s->r->arena, &s->paths, key.bytes, key.length);
    return *known = *known == NONE ? ++s->path_count : *known;
}

static void refuse_all(Restorer *s, IntArray variables) {
    EACH (const int, variable, variables)
        if (s->facts[*variable].alias.target)
            s->facts[*variable].alias.target->is_refused = true;
}

static void refuse_within(Restorer *s, const Node *node) {
    refuse_all(s, node->inputs);
    EACH (const Block, block, node->blocks) {
        refuse_all(s, block->results);
        for (int i = 0; i < block->nodes.count; i++)
            refuse_within(s, block->nodes.items[i]);
    }
}

static void read_from(Restorer *s, const Node *node, int first) {
    for (int i = first; i < node->inputs.count; i++) {
        Alias alias = s->facts[node->inputs.items[i]].alias;
        if (alias.target)
            alias.target->is_refused |= alias.version != alias.target->latest;
    }
}

// Whether the part is the place itself, in the latest version; and nothing else has changed since
// the base's. In place, such a scatter has nothing to do.
static bool puts_back(Restorer *s, const Node *node) {
    Alias base = s->facts[node->inputs.items[0]].alias;
    Alias part = s->facts[node->inputs.items[1]].alias;
    const Target *target = base.target;
    return part.target == target && part.version == target->latest &&
           part.path == extend_path(s, base.path, scattered_view(node), node, 2) &&
           (base.version == part.version ||
            (base.version == target->since && part.path == target->path));
}

static void follow_update(Restorer *s, const Node *node) {
    Alias base = s->facts[node->inputs.items[0]].alias;
    Target *target = base.target;
    bool is_needless = scattered_view(node) && puts_back(s, node);
    if (!is_needless)
        read_from(s, node, 0);
    if (base.version != target->latest || base.path != target->path)
        target->since = base.version;
    target->path = base.path;
    s->facts[node->outputs.items[0]].alias = (Alias){target, ++target->latest, base.path};
    s->facts[node->outputs.items[0]].updates = target;
    s->facts[node->outputs.items[0]].has_to_write = !is_needless;
}

// Some of these copy, and so read. One that takes a list could alias several targets, and
// `as_strided` can tell a view from a copy.
static void follow_view(Restorer *s, const Node *node) {
    int operand = node->inputs.items[node_is(node, "aten::einsum") ? node->inputs.count > 1 : 0];
    const Node *producer = s->r->m->graph->variables.items[operand].producer;
    Alias alias = s->facts[operand].alias;
    bool is_step = node_is(node, "aten::select") || node_is(node, "aten::slice");
    if (producer && node_is(producer, "prim::ListConstruct"))
        refuse_all(s, producer->inputs);
    if (node_is(node, "aten::as_strided"))
        refuse_all(s, node->inputs);
    if (!is_step)
        read_from(s, node, 0);
    if (!alias.target)
        return;
    alias.path = is_step ? extend_path(s, alias.path, node->kind, node, 1) : ++s->path_count;
    EACH (const int, output, node->outputs)
        s->facts[*output].alias = alias;
}

static void follow(Restorer *s, const Node *node) {
    bool writes = node->kind[strlen(node->kind) - 1] == '_' && !strstr(node->kind, "::__");
    if (node->blocks.count || writes)
        refuse_within(s, node);
    else if (is_plain(node) && (is_update(node) || scattered_view(node)) &&
             s->facts[node->outputs.items[0]].is_kept &&
             s->facts[node->inputs.items[0]].alias.target)
        follow_update(s, node);
    else if (node->inputs.count && pt2_may_alias(node))
        follow_view(s, node);
    else if (!node_is(node, "aten::sym_size"))
        read_from(s, node, 0);
}

static void follow_write_back(Restorer *s, const Node *node) {
    Target *target = s->facts[node->inputs.items[0]].alias.target;
    Alias value = s->facts[node->inputs.items[1]].alias;
    read_from(s, node, 1);
    target->is_refused |= value.target != target || value.path != WHOLE;
    target->latest += value.target != target; // so that no later copy reads what this overwrites
    s->facts[node->outputs.items[0]].updates = target;
}

// ---- Rewriting ----

// The node gives its first operand.
static void make_identity(Node *node) {
    node->kind = "prim::unchecked_cast";
    node->inputs.count = 1;
    node->attributes.count = 0;
}

static void write_in_place(Restorer *s, Node *node) {
    Reader *r = s->r;
    Target *target = s->facts[node->outputs.items[0]].updates;
    int *inputs = node->inputs.items;
    if (!s->facts[node->outputs.items[0]].has_to_write) {
        make_identity(node);
        return;
    }
    // An in-place operator refuses an operand that overlaps its target. A clone costs nothing
    // where it does not.
    r->m->place = node->place;
    for (int i = 1; i < node->inputs.count; i++)
        if (s->facts[inputs[i]].alias.target == target)
            inputs[i] = APPLY(r, "aten::clone", inputs[i]);
    if (!scattered_view(node)) {
        node->kind = arena_print(r->module->arena, "%s_", node->kind);
        return;
    }
    int part = inputs[1];
    inputs[1] = inputs[0];
    Node *view = method_node(r->m, scattered_view(node), inputs + 1, node->inputs.count - 1, 1);
    const Datum *keywords = node_attribute(node, "keywords");
    if (keywords)
        method_set_attribute(r->m, view, "keywords", keywords->string->text);
    APPLY(r, "aten::copy_", view->outputs.items[0], part);
    make_identity(node);
}

static void rewrite(Restorer *s, Block *body) {
    Block old = *body;
    body->nodes.items = NULL;
    body->nodes.count = body->nodes.capacity = 0;
    for (int i = 0; i < old.nodes.count; i++) {
        Node *node = old.nodes.items[i];
        const Target *target = is_plain(node) ? s->facts[node->outputs.items[0]].updates : NULL;
        if (target && !target->is_refused)
            write_in_place(s, node);
        PUSH(s->r->module->arena, body->nodes, node);
    }
    s->r->m->place = NULL;
}

// ---- The pass ----

// An update that leads only to a result is the user's own copy, and must stay one.
static void mark_kept(Restorer *s, const Block *body, int first_copy) {
    for (int i = body->nodes.count - 1; i >= 0; i--) {
        Node *node = body->nodes.items[i];
        if (i >= first_copy) {
            s->facts[node->inputs.items[0]].alias.target = NEW(s->r->arena, Target, 1);
            s->facts[node->inputs.items[1]].is_kept = true;
        } else if (is_plain(node) && s->facts[node->outputs.items[0]].is_kept) {
            recover_select_scatter(s->r, node);
            s->facts[node->inputs.items[0]].is_kept |=
                is_update(node) || scattered_view(node) || pt2_may_alias(node);
            if (scattered_view(node))
                s->facts[node->inputs.items[1]].is_kept = true;
        }
    }
}

void pt2_restore_writes(Reader *r, int count, IntArray results) {
    if (!count)
        return;
    Block *body = r->m->block;
    int first_copy = body->nodes.count - count;
    Restorer s = {r, .facts = NEW(r->arena, Fact, r->m->graph->variables.count)};
    mark_kept(&s, body, first_copy);
    for (int i = 0; i < body->nodes.count; i++)
        (i < first_copy ? follow : follow_write_back)(&s, body->nodes.items[i]);
    refuse_all(&s, results); // a result that was a copy must not become a view
    rewrite(&s, body);
}
