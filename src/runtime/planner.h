// What plan.c, which is the pipeline, shares with plan_launch.c, which is its last step.
#ifndef TENON_RUNTIME_PLANNER_H
#define TENON_RUNTIME_PLANNER_H

#include "runtime/memory.h"
#include "runtime/plan.h"
#include "runtime/prologue.h"

typedef struct Planner {
    const PlanRequest *request;
    Arena scratch;
    Plan *plan;
    Arena *kept; // the plan's
    Region *region;
    const PrimGraph *g;
    Partition *partition;
    int *registers; // by uniform primitive
    MemoryPlan memory;
    Prologue *prologue;
} Planner;

static inline const char *describe_step(Planner *p, int step) {
    const Program *program = p->request->trace.program;
    return node_describe(&p->scratch, program->graph, program->steps.items[step].node);
}

// Finds or compiles the chain's code, and adds its launch to the plan.
void plan_launch(Planner *p, const Chain *chain);

#endif
