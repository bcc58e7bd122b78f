// What a launch is called in reports and profiles, and which operators it does the work of.
#pragma once

#include "fuse/chains/chain.h"
#include "trace/program.h"

typedef struct Label {
    const char *name; // "fused_mul_add": letters, digits and underscores
    IntArray steps;   // of the Program, in order
    int main_step;    // the one with most of the arithmetic
} Label;

// One for each launch.
Label *label_launches(Arena *arena, const Program *program, const Partition *partition,
                      Chains launches);
