// Names the views of one tensor, without knowing any sizes.
//
// A view is named by the steps that lead to it, so `x[1].t()` has the same number each time that a
// Graph computes it. Some steps, such as `t`, only rearrange elements; others, such as `select`,
// narrow to some of them. Views that differ only in their last rearrangements show the same
// elements. A step that is not understood gives a view that equals no other.
//
// The list that `split` or `unbind` gives has the number of the view that it was cut from, and each
// item is a step from there.
#pragma once

#include "graph/graph.h"

// The view that is the tensor itself.
enum { WHOLE = 0 };

typedef struct Views {
    Arena *arena;
    const Graph *graph;
    Table numbers;     // by the text of a step
    IntArray elements; // for each view, a number that is equal where the elements are the same
    uint64_t *factors; // by variable, for the sum that is being spelled; otherwise all 0
} Views;

Views views_create(Arena *arena, const Graph *graph);

// Whether the node surely gives a view of its first operand, or a list of them, and so reads none
// of its elements.
bool is_sure_view(const Graph *graph, const Node *node);
// For `x_scatter(base, part, place...)`, the operator `x(base, place...)` that gives the view into
// which the part goes. NULL for other nodes.
const char *scattered_view(const Node *node);

// One output of `node`, whose first operand is the view `parent`.
int view_after(Views *views, int parent, const Node *node, int output);
// The view into which a scatter puts its part, if its base is `parent`.
int view_scattered_into(Views *views, int parent, const Node *scatter);

// Whether two views that have equally many elements are known to have the same ones.
bool views_share_elements(const Views *views, int a, int b);
