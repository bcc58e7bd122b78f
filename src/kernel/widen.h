// Widening: one piece of code for many shapes.
//
// A kernel's *numbers* are its slots and then its constants, and the rest is its *skeleton*. A
// *precondition* says, for each number, whether it is compiled in, and with which value, or is
// passed at launch. Softmaxes over [48, 32] and [50, 32] have one skeleton, and both meet the
// precondition "any count of rows, each 32 long". Widened by that, they become the same kernel, and
// share a routine. code/widening.h chooses the precondition.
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

// The next three make a precondition for a kernel whose slots are all still pinned. This one
// compiles every number in.
Precondition precondition_exact(Arena *arena, const Kernel *k);
// It passes every number, since a constant too may have come from a size.
Precondition precondition_general(Arena *arena, const Kernel *k);
// Passes each number in which the kernel differs from any of the others, or that one of them
// passes.
Precondition precondition_covering(Arena *arena, const Kernel *k, const Precondition *others,
                                   int count);
// Whether the kernel meets the precondition, and would not be several times slower for the numbers
// that it passes. `exact` is the kernel's precondition_exact.
bool precondition_suits(Precondition precondition, const Kernel *k, Precondition exact);
int precondition_passed_count(Precondition precondition);

typedef struct Widened {
    const Kernel *kernel;
    ARRAY(Scalar) arguments; // to pass after those of the original
} Widened;

// The precondition must hold. If it passes nothing, the kernel stays as it is.
Widened kernel_widen(Arena *arena, const Kernel *k, Precondition precondition);

// Kernels that share a routine pass different values for their slots, but the routine must come out
// the same whichever of them asks first. So it is generated from this copy, in which the passed
// slots have ordinary values that depend only on the kernel's identity.
Kernel *kernel_typical(Arena *arena, const Kernel *k);
