// What plan.c, which is the pipeline, shares with plan_launch.c, which is its last step.
#ifndef TENON_RUNTIME_PLANNER_H
#define TENON_RUNTIME_PLANNER_H

#include "runtime/memory.h"
#include "runtime/plan.h"
#include "runtime/prologue.h"

typedef struct Planner {
    PlanRequest *request;
    Arena scratch;
    Plan *plan;
    Arena *kept; // the plan's
    Region *region;
    const PrimGraph *g;
    Partition *partition;
    const Lowered *kernels; // by group
    Widened *widened;       // likewise
    int *registers;         // by uniform primitive
    MemoryPlan *memories;   // by station
    Prologue *prologue;
    bool is_made;
} Planner;

static inline const char *describe_step(Planner *p, int step) {
    const Program *program = p->request->trace.program;
    return node_describe(&p->scratch, program->graph, program->steps.items[step].node);
}

// Adds the chain's launch to the plan, and asks for its code.
void plan_launch(Planner *p, const Chain *chain);
// Once that code is there, this says where the launch finds its arguments.
void plan_arguments(Planner *p, const Chain *chain, Launch *launch);
// Has each buffer with a limit checked after the last launch that stores it.
void plan_watches(Planner *p, Chains chains);

#endif
