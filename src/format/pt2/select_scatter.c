// Finds `select_scatter` again. The usual decompositions spell `base[:, index] = part` as
//
//     mask = arange(0, size).view(1, -1) == index
//     where(mask, part.unsqueeze(1).expand_as(base), base)
//
// which hides that only one row changes, and so could not be turned back into a write. The pattern
// holds only for the right sizes, which the file records for every tensor.
#include "format/pt2/pt2.h"

// How many of the last inputs were given by name.
static int keyword_count(const Node *node) {
    const Datum *keywords = node_attribute(node, "keywords");
    int count = keywords != NULL;
    for (const char *at = keywords ? keywords->string->text : ""; *at; at++)
        count += *at == ' ';
    return count;
}

// The node that makes the variable, if it is of this kind, and has this many positional inputs.
static const Node *made_by(const Reader *r, int variable, const char *kind, int count) {
    const Node *node = graph_producer(r->m->graph, variable);
    bool fits = node && node_is(node, kind) && node->inputs.count - keyword_count(node) == count;
    return fits ? node : NULL;
}

static const json_t *recorded(const Reader *r, int variable, const char *field) {
    return variable < r->metas.count ? json_object_get(r->metas.items[variable], field) : NULL;
}

static const Datum *int_constant(const Reader *r, int variable) {
    return graph_constant_of(r->m->graph, variable, TENON_KIND_INT);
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
    return graph_type(r->m->graph, index)->kind == TYPE_INT ? index : NONE;
}

void pt2_recover_select_scatter(void *reader, Node *node) {
    const Reader *r = reader;
    if (!node_is(node, "aten::where") || node->inputs.count != 3 || keyword_count(node))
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
    node_become(r->m->graph, node, "aten::select_scatter",
                VARIABLES(inputs[2], raised->inputs.items[0], raised->inputs.items[1], index));
}
