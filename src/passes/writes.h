// Gives a functional Graph its writes back.
//
// torch.compile and torch.export's decompositions make a program *functional*: no operator writes.
// An assignment to part of an input becomes an operator that makes an updated copy of it, and the
// Graph ends by copying the last such copy into the input. That `aten::copy_` is the *write-back*.
// This is right, but one new row of a cache then costs two copies of the whole cache, and an error
// on the way leaves the input as it was, where eager would have written it.
//
//     restore_writes.c   turns the updated copies into writes, where nothing can tell
//     views.c            which part of an input each view shows, for that pass
//     order_writes.c     moves the other write-backs to where the user's code wrote
//
// Both passes take the Graph's word that it is functional: an operator that nobody knows is assumed
// to only read its operands, and to give new tensors.
#pragma once

#include "graph/graph.h"

// `tenon::holds(input, contents)` records that the user's code gave the input these contents here,
// though it may have written others later. It is no operator, and graph_order_writes removes it.
#define HOLDS "tenon::holds"

typedef struct RestoreOptions {
    // A result that shows an input's last contents may become a view of that input. AOTAutograd
    // allows this in inference. Otherwise such a result must stay a copy.
    bool results_may_alias;
    // If not NULL, this is called on each node that leads to a write-back, from the last to the
    // first. It may respell the node as a scatter.
    void (*respell)(void *context, Node *node);
    void *context;
} RestoreOptions;

// Returns, for each variable that the Graph had, whether it is an input that is now written in
// place. `scratch` holds that answer, and whatever else the Graph does not keep.
const bool *graph_restore_writes(Arena *scratch, Graph *graph, RestoreOptions options);
// `is_restored` is that answer.
void graph_order_writes(Arena *scratch, Graph *graph, const bool *is_restored);

// ---- What both passes ask of a node (writes.c) ----

bool is_write_back(const Graph *graph, const Node *node);
// Whether the node asks only for a tensor's sizes, strides or offset.
bool reads_no_elements(const Node *node);
// The items of a list or tuple that the Graph builds, or else just the variable. A node that is
// given such a list reads the items then, not when the list was built.
IntArray items_of(const Graph *graph, int *variable);
bool builds_sequence(const Node *node);
// If the node's results may share this operand's memory, whether the passes keep track of that.
// They do for a view of the first operand, and for the items of one level of lists.
bool alias_is_followed(const Graph *graph, const Node *node, int position);
