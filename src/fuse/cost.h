// The cost model: work repeated against bytes moved. Costs are in the unit of op_cost, the cycles
// that a vector takes, times a number of elements.
#ifndef TENON_FUSE_COST_H
#define TENON_FUSE_COST_H

#include "fuse/group.h"

// One more kernel: a microsecond. A launch takes far less, but the kernel also has to be compiled.
enum { KERNEL_COST = 24000 };

// A place where a primitive is needed.
typedef struct Demand {
    int group;
    Index at;
} Demand;

// For each primitive, what one element costs if nothing between it and memory is stored.
double *cost_of_elements(Arena *arena, const PrimGraph *g);

// How often the group computes a value that it needs at `at`.
double cost_evaluations(const Indices *x, const Group *group, Index at);

// What storing a primitive and loading it `loads` times adds.
double cost_of_storing(const PrimNode *node, double loads);

// What a cat wastes if it computes the pieces `first` to `last` for one element, and picks one.
double cost_of_picking(const double *element_costs, const PrimNode *cat, int first, int last);

#endif
