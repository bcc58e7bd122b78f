// The order in which a kernel's effects, its reductions and stores, happen at each outer point.
// A softmax has three stages: the maximum, the sum that needs it, and the store that needs both.
#pragma once

#include "kernel/kernel.h"

// Effects that can share one pass over the same inner axes.
typedef struct Stage {
    AxisSet over;
    int depth;
    IntArray effects;
    IntArray reductions; // those among the effects
} Stage;

typedef struct Stages {
    ARRAY(Stage) list;
    // For each instruction, the longest chain of reductions that it waits for. Its value exists in
    // stages of that depth and more.
    int *depth;
} Stages;

Stages kernel_stages(Arena *arena, const Kernel *k);

// The dtype in which a value is held between steps. A long float32 sum would drift, so its total is
// float64.
static inline DType held_dtype(const Instr *instr) {
    bool is_sum = instr->kind == INSTR_REDUCE && instr->op == OP_ADD;
    return is_sum && instr->dtype == TENON_FLOAT32 ? TENON_FLOAT64 : instr->dtype;
}

// By instruction, whether it must be computed to get the targets, which are marked too. A finished
// reduction is at hand already, and so is an instruction for which `given` (which may be NULL)
// holds.
bool *kernel_needed(Arena *arena, const Kernel *k, IntArray targets, const bool *given);
