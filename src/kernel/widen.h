// Widening: one piece of code for many shapes.
//
// A kernel's *numbers* are its slots and then its constants, and the rest is its *skeleton*. A
// precondition says which numbers are compiled in. Widening a kernel by one leaves the others to be
// passed, so all the kernels of that skeleton that meet the precondition have one identity.
#pragma once

#include "kernel/kernel.h"

typedef enum Passing {
    PASS_NEVER,   // the number is `value`
    PASS_BOUNDED, // it is passed, and is an extent of at most `value`
    PASS_ANY
} Passing;

// These are saved to disk as bytes. So the struct has no padding, and any bytes are a valid one.
typedef struct Condition {
    int64_t passing;
    int64_t value;
} Condition;

// One for each number.
typedef ARRAY(Condition) Precondition;

// The kernels that these take have only pinned slots.
Precondition precondition_exact(Arena *arena, const Kernel *k);
// It passes every number, since a constant too may have come from a size.
Precondition precondition_general(Arena *arena, const Kernel *k);
// Passes each number in which the kernel differs from any of the others, or that one of them
// passes.
Precondition precondition_covering(Arena *arena, const Kernel *k, const Precondition *others,
                                   int count);
// Whether it holds, and passes nothing that would make the kernel several times slower. `exact` is
// the kernel's own.
bool precondition_suits(Precondition precondition, const Kernel *k, Precondition exact);
int precondition_passed_count(Precondition precondition);

typedef struct Widened {
    const Kernel *kernel;
    ARRAY(Scalar) arguments; // to pass after those of the original
} Widened;

// The precondition must hold. If it passes nothing, the kernel stays as it is.
Widened kernel_widen(Arena *arena, const Kernel *k, Precondition precondition);

// Kernels that share code must agree on it, whatever values their passed slots have. So code is
// chosen for this copy, in which those slots have ordinary values that depend on the identity
// alone.
Kernel *kernel_typical(Arena *arena, const Kernel *k);
