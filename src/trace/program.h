// A Graph laid out as numbered steps with jumps, so that a place in it is one int, from which a
// trace can resume.
#pragma once

#include "ops/table/operator.h"

typedef enum StepKind {
    STEP_OPERATOR,
    STEP_MOVE,       // all inputs to the outputs at once
    STEP_BRANCH,     // to `target` unless the input is true
    STEP_JUMP,       // to `target`
    STEP_LOOP_ENTER, // a move, and `counter` = 0
    STEP_LOOP_HEAD,  // to `target` unless `counter` < input 0 and input 1 is true
    STEP_LOOP_NEXT,  // a move, `counter` += 1, and back to `target`
    STEP_RETURN
} StepKind;

typedef struct Step {
    StepKind kind;
    const Node *node;
    IntArray inputs;
    IntArray outputs;
    int target;
    int counter;
    const Overloads *overloads; // NULL for an operator that Tenon lacks
    // The caller's own function for it, which takes the place of Tenon's.
    tenon_host_fn custom;
    void *custom_context;
} Step;

typedef struct Program {
    const Graph *graph;
    ARRAY(Step) steps;
    int variable_count;      // the Graph's, `carry`, and one for each loop's condition
    int carry;               // see Carry in value/builder.h
    const Datum **constants; // by variable. A constant has no step, and is never in a frame
    // By variable: its value is needed from step `made` to step `last_use`. `made` is the step
    // after the first that sets it, and 0 for an input.
    int *made;
    int *last_use;
    // By step, a hash of its operator and of how many steps before it have the same. Two recordings
    // of the same code mostly agree in these, even if only one of them computes with sizes.
    int *sites;
    ARRAY(const char *) operators; // their names, each once
    // Of a Graph with expectations (ops/language/expectations.c): its commit, and the last step
    // that is one of those or that commit. Otherwise NONE.
    int commit;
    int last_expectation;
} Program;

Program *program_create(Arena *arena, const Graph *graph);
