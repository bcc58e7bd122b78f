// Passes that a Graph takes before it is run. The tracer sees one node at a time, with values but
// no types, and these work out beforehand what it could not tell from that.
#pragma once

#include "graph/graph.h"

// Turns the nodes that torch.jit.optimize_for_inference makes back into plain operators.
void graph_undo_mkldnn(Graph *graph);

// An empty list or dict has no type at run time, yet `isinstance` and `torch.tensor` depend on it.
// This gives those nodes what they need from the declared type of their operand.
void graph_note_types(Graph *graph);

// Tenon prints a tensor as its dtype and sizes. That will do in the message of an error or a
// warning, but not in text that the program returns or computes with, which must be PyTorch's. This
// gives the attribute "exact" to each node that formats text of the second kind.
void graph_note_exact_text(Graph *graph);

// Gives the attribute "may_copy" to each `conj` and its like whose result need not be a view
// (conjugates.c).
void graph_note_conjugates(Graph *graph);
