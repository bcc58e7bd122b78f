// What a call may do to its operands, for any operator. The first of these that knows decides:
//
//  1. the operator table (ops/table/effects.h);
//  2. for PyTorch's other operators, the rules by which it names them and their operands;
//  3. for a custom operator, the host.
//
// If nobody knows, the operator may write every operand and return it. A wrong "may" only costs an
// optimisation, while a wrong "does not" would change what the program computes.
#pragma once

#include "ops/table/effects.h"

// Start one as `EffectSources sources = {.table.arena = arena}`. Answers live in that arena.
typedef struct EffectSources {
    RowFinder table;
    tenon_reads_fn only_reads; // or NULL
    void *context;             // for that
    bool is_functional;        // as in writes.h: no custom operator writes or gives a view
} EffectSources;

// A set of Effects for each operand.
const unsigned *effects_of_call(EffectSources *sources, const char *kind,
                                const KnownOperand *operands, int count);
const unsigned *effects_of_node(EffectSources *sources, const Graph *graph, const Node *node);

// Whether the table knows the node's operator, and the node surely changes none of its operands.
// This is for text that may come from a person, and so guesses nothing about other operators.
bool node_is_known_to_only_read(RowFinder *table, const Graph *graph, const Node *node);

// In "aten::" or "prim::".
bool is_torch_operator(const char *kind);
