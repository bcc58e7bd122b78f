// Numbers views by spelling each step as text, such as "3 select 0 %12" for `select(v, 0, %12)` of
// the view 3, and looking that text up in a table.
#include "passes/views.h"

#include "graph/names.h"
#include "passes/edit.h"
#include "passes/writes.h"

#include <inttypes.h>
#include <string.h>

static const char REARRANGING[] = " aten::alias aten::detach aten::permute aten::squeeze aten::t "
                                  "aten::transpose aten::unsqueeze ";
static const char NARROWING[] = " aten::select aten::slice ";
static const char CUTTING[] = " aten::split aten::split_with_sizes aten::unbind ";

static bool rearranges(const Graph *graph, const Node *node) {
    return is_listed(REARRANGING, node->kind) || is_strict_reshape(graph, node);
}

bool is_sure_view(const Graph *graph, const Node *node) {
    return rearranges(graph, node) || is_listed(NARROWING, node->kind) ||
           is_listed(CUTTING, node->kind);
}

const char *scattered_view(const Node *node) {
    if (node->inputs.count < 2)
        return NULL;
    if (node_is(node, "aten::select_scatter"))
        return "aten::select";
    return node_is(node, "aten::slice_scatter") ? "aten::slice" : NULL;
}

// ---- Numbering ----

static int new_view(Views *v) {
    int view = v->elements.count;
    PUSH(v->arena, v->elements, view);
    return view;
}

Views views_create(Arena *arena, const Graph *graph) {
    Views views = {arena, .graph = graph};
    new_view(&views);
    return views;
}

static int number_of(Views *v, const char *step) {
    int *number = table_place(v->arena, &v->numbers, step, strlen(step));
    if (*number == NONE)
        *number = new_view(v);
    return *number;
}

bool views_share_elements(const Views *views, int a, int b) {
    return views->elements.items[a] == views->elements.items[b];
}

static int selected(Views *v, int parent, const char *dim, const char *index) {
    return number_of(v, arena_print(v->arena, "%d select %s %s", parent, dim, index));
}

// Two slices that start alike, and have equally many elements, end alike too. So their ends need
// not be compared, which is as well: a Graph may spell one end in several ways.
static int sliced(Views *v, int parent, const char *dim, const char *start, const char *end,
                  const char *step) {
    const char *open = arena_print(v->arena, "%d slice %s %s by %s", parent, dim, start, step);
    int elements = number_of(v, open);
    int view = number_of(v, arena_print(v->arena, "%s to %s", open, end));
    v->elements.items[view] = elements;
    return view;
}

// ---- Operands, as text ----

static const Datum *int_constant(const Views *v, int variable) {
    const Datum *constant = graph_constant(v->graph, variable);
    return constant && constant->kind == TENON_KIND_INT ? constant : NULL;
}

static const char *spell_variable(const Views *v, int variable) {
    const Datum *constant = int_constant(v, variable);
    return constant ? arena_print(v->arena, "%" PRId64, constant->scalar.i64)
                    : arena_print(v->arena, "%%%d", variable);
}

// `otherwise` is for an operand that the node leaves out.
static const char *spell_operand(const Views *v, const Node *node, int position,
                                 const char *otherwise) {
    if (position >= node->inputs.count)
        return otherwise;
    return spell_variable(v, node->inputs.items[position]);
}

// ---- Steps ----

// The operands of `kind`, apart from the tensor, are those of the node from `first` on.
static int narrowed(Views *v, int parent, const char *kind, const Node *node, int first) {
    if (node_attribute(node, "keywords"))
        return new_view(v);
    const char *dim = spell_operand(v, node, first, "0");
    const char *start = spell_operand(v, node, first + 1, "0");
    if (!strcmp(kind, "aten::select"))
        return selected(v, parent, dim, start);
    return sliced(v, parent, dim, start, spell_operand(v, node, first + 2, "end"),
                  spell_operand(v, node, first + 3, "1"));
}

static int rearranged(Views *v, int parent, const Node *node) {
    const Datum *keywords = node_attribute(node, "keywords");
    Text step = {.arena = v->arena};
    text_print(&step, "%d %s", parent, node->kind);
    for (int i = 1; i < node->inputs.count; i++) {
        IntArray items = items_of(v->graph, &node->inputs.items[i]);
        EACH (const int, item, items)
            text_print(&step, " %s", spell_variable(v, *item));
    }
    int view = keywords ? new_view(v) : number_of(v, text_string(&step));
    v->elements.items[view] = v->elements.items[parent];
    return view;
}

int view_after(Views *views, int parent, const Node *node) {
    if (is_listed(NARROWING, node->kind))
        return narrowed(views, parent, node->kind, node, 1);
    return rearranges(views->graph, node) ? rearranged(views, parent, node) : new_view(views);
}

int view_scattered_into(Views *views, int parent, const Node *scatter) {
    return narrowed(views, parent, scattered_view(scatter), scatter, 2);
}

// Where a piece of `split(x, lengths, dim)` starts: the sum of the lengths before it. One length
// serves for all the pieces. NULL if that is a sum of variables.
static const char *spell_start(const Views *v, const Node *split, int index) {
    enum { MOST_PIECES = 1024 }; // keeps the work on a hostile Graph linear
    int *operand = &split->inputs.items[1];
    IntArray lengths = items_of(v->graph, operand);
    bool is_one_length = v->graph->variables.items[*operand].type->kind == TYPE_INT;
    bool is_list = lengths.items != operand && index < lengths.count;
    if ((!is_one_length && !is_list) || index > MOST_PIECES)
        return NULL;
    if (index == 1)
        return spell_variable(v, lengths.items[0]);
    int64_t start = 0;
    for (int i = 0; i < index; i++) {
        const Datum *length = int_constant(v, lengths.items[is_one_length ? 0 : i]);
        if (!length || __builtin_add_overflow(start, length->scalar.i64, &start))
            return NULL;
    }
    return arena_print(v->arena, "%" PRId64, start);
}

int view_of_item(Views *views, int parent, const Node *node, int index) {
    if (!is_listed(CUTTING, node->kind) || node_attribute(node, "keywords"))
        return new_view(views);
    if (node_is(node, "aten::unbind"))
        return selected(views, parent, spell_operand(views, node, 1, "0"),
                        arena_print(views->arena, "%d", index));
    const char *start = node->inputs.count > 1 ? spell_start(views, node, index) : NULL;
    if (!start)
        return new_view(views);
    IntArray lengths = items_of(views->graph, &node->inputs.items[1]);
    int length = lengths.items[index < lengths.count ? index : 0];
    const char *end = arena_print(views->arena, "+%s", spell_variable(views, length));
    return sliced(views, parent, spell_operand(views, node, 2, "0"), start, end, "1");
}
