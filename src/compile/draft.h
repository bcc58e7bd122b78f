// The compiler is a function from a region of a program to a *draft*: its kernels, the order in
// which they are launched, and where each buffer lies. A draft is plain data. Making one reads no
// cache, asks for no code and touches no device, so it can be printed, compared and thrown away.
//
// Widening, bundles and `explain` read drafts. The linker (run/link/link.h) makes a plan of one.
#pragma once

#include "compile/label.h"
#include "compile/memory.h"
#include "trace/trace.h"

typedef struct Draft {
    TraceRequest request;
    // What the region reads and assumes, which become a plan's guards; its primitives; and what it
    // leaves behind.
    const Region *region;
    const PrimGraph *g;
    Partition *partition;
    ARRAY(Lowered) kernels; // one for each of its groups
    Chains launches;
    Label *labels; // by launch
    MemoryPlan memory;
    bool has_limits; // it takes a shortcut, whose limits must be checked (target/limits.h)
} Draft;

// All of the draft lives in the arena. This fails as eager would, or if the region ends at an
// operator that nobody can run.
const Draft *compile_region(Arena *arena, const TraceRequest *request);

// The kernel of one of the partition's prologue groups. Most plans find their constants made
// already, so these are lowered only when they are wanted.
static inline Lowered draft_prologue_kernel(Arena *arena, const Draft *draft, int group) {
    return lower_group(arena, draft->partition, draft->partition->prologue.items[group]);
}

static inline Device launch_device(const Chain *launch) {
    return chain_last(launch)->group->device;
}

// A step's source line and operator, for messages: "model.py:3: aten::add".
const char *draft_describe_step(Arena *arena, const Draft *draft, int step);

// print.c: the stages as text, for TENON_DUMP.
void draft_print_primitives(const Draft *draft, Text *text);
void draft_print_groups(const Draft *draft, Text *text);
void draft_print_kernels(const Draft *draft, Text *text);
void draft_print_launches(const Draft *draft, Text *text);
