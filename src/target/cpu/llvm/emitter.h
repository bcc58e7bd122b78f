// What emit.c, which writes the loops, shares with emit_body.c, which writes what is inside them.
#pragma once

#include "target/cpu/llvm/memory.h"
#include "target/cpu/schedule/schedule.h"

typedef struct Emitter {
    Writer *w;
    const Kernel *k;
    const Schedule *s;
    Register *slots;
    const char **buffers;
    // The length of the blocks along each outer axis, and how many there are.
    Register block[MAX_AXES];
    Register blocks[MAX_AXES];
    // The task's range of each axis (all of an inner one), and the open loop's place in it.
    Register start[MAX_AXES];
    Register length[MAX_AXES];
    Register within[MAX_AXES];
    Register *scalars;    // by instruction
    const char **scratch; // by instruction: its array, or a reduction's vector of totals
    const char *call_buffers[3];
} Emitter;

// Some instructions, on scalars or on several consecutive vectors at once. The vectors'
// instructions are interleaved, so that the processor has work while each waits for its last
// result.
typedef struct Body {
    const Action *action;
    int lanes; // or SCALAR
    int copies;
    Register within; // the first lane's place in the task's range
    Register mask;   // the lanes of the last copy that exist; unnamed if all do
} Body;

void emit_body(Emitter *e, const Body *body);
// Of `count` elements that lie side by side.
void emit_fetch(Emitter *e, Fetch fetch, int lane_axis, Register within, int64_t count);

// The first of a load's or store's elements, if the loop of `lane_axis` were at `within`.
Register access_offset(Emitter *e, Ref ref, int lane_axis, Register within);
Location scratch_location(Emitter *e, Ref ref, int lane_axis, Register within, int lanes);
