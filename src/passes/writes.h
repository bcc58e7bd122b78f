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

#include "passes/effects.h"

typedef struct RestoreOptions {
    // An updated copy of a whole input stands for that input, as in AOTAutograd's graphs for
    // inference. So a result that shows the last contents may become a view of the input, and
    // `as_strided` of the copy may count in the input's storage. Otherwise both need the copy.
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
// `tenon::holds(input, contents)` records that the user's code gave the input these contents here,
// though it may have written others later. It is no operator, and graph_order_writes removes it.
bool is_holds(const Graph *graph, const Node *node);

// The items of a list or tuple that the Graph builds, or else just the variable. A node that is
// given such a list reads the items then, not when the list was built.
IntArray items_of(const Graph *graph, int *variable);
IntArray all_items_of(Arena *arena, const Graph *graph, IntArray variables);

// The passes keep track of views of a node's first operand, and of the items of one level of lists.
// Neither array has the input that a write-back or a `holds` is about.
typedef struct MemoryUse {
    IntArray read;
    IntArray lost;   // these may be written, or get some other alias
    bool gives_view; // the results may share the first operand's memory
} MemoryUse;

MemoryUse memory_use(EffectSources *sources, const Graph *graph, const Node *node);
