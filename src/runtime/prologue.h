// The prologue: the work on a model's constants that is done once, while a plan is made. The plan
// holds what it needs of the results, and whatever only led to them is freed at once.
#ifndef TENON_RUNTIME_PROLOGUE_H
#define TENON_RUNTIME_PROLOGUE_H

#include "fuse/lower.h"
#include "runtime/plan.h"

typedef struct Prologue Prologue;

// Nothing is run until the variants are finished.
Prologue *prologue_create(Arena *arena, PlanRequest *request, const Builder *builder,
                          Partition *partition, Plan *plan);

// These two fail with OUT_OF_RANGE if something that they compute passes its limit.

// The memory of a primitive that the partition keeps.
const void *prologue_value(Prologue *prologue, Prim prim);
// The memory of a launch's frozen buffer, packed as its code wants it.
const void *prologue_packed(Prologue *prologue, Binding binding, const CpuCode *code);

#endif
