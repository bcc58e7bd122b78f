// The loops of a kernel on a CPU. Vectors run along one of two kinds of axis:
//
//   - along an outer axis, for pointwise work and for reductions down columns. That loop is always
//     innermost, and covers one tile of the axis. A reduction has a total for each column of the
//     tile;
//   - along each stage's own inner axis, for reductions along rows. A reduction has one vector of
//     totals, whose lanes are combined at the end of the row.
//
// A *strip* is one vector loop, with the instructions that it computes. A task is a list of
// actions: strips, and the plain loops and scalar work around them.
//
// A task takes a block of each outer axis. Blocks depend on the shape alone, never on the threads.
#pragma once

#include "kernel/machine.h"
#include "kernel/stages.h"
#include "target/cpu/tuning.h"

typedef enum ActionKind {
    ACTION_LOOP, // over `axis`, one point at a time, until the matching end
    ACTION_END,
    ACTION_SCALARS, // computes `refs` once
    ACTION_STRIP,   // computes `refs` in a vector loop over `axis`, and fills the arrays of `kept`
    ACTION_TRANSPOSE, // fills the arrays of the loads `refs`, which are contiguous along `axis`
    ACTION_START,     // sets the totals of the reductions `refs` to their identity
    ACTION_FINISH     // combines the lanes of their totals
} ActionKind;

// What a load or store would reach, this many steps further along an axis.
typedef struct Fetch {
    Ref ref;
    int axis;
    int64_t steps;
    bool is_lookup; // a row of a table, whose start is asked for at once, before the strip
} Fetch;

typedef struct Action {
    ActionKind kind;
    int axis;
    IntArray refs;
    IntArray kept;
    ARRAY(Fetch) fetches; // which a strip or a transpose brings into the cache as it goes
} Action;

// An array on the stack, through which a value passes from one strip to others. Its strides are
// padded to whole vectors, so no access to it needs a mask.
typedef struct Scratch {
    int64_t count; // 0 if the value has none
    int64_t strides[MAX_AXES];
} Scratch;

typedef struct Schedule {
    const Kernel *kernel;
    int lanes;
    int column_axis;   // the outer axis that vectors run along, or NONE
    AxisSet lane_axes; // that one, or else one of each stage's inner axes
    int across;        // the outer axis along which transposed loads are contiguous, or NONE
    IntArray order;    // the outer axes but `column_axis`, outermost first
    int64_t block[MAX_AXES];
    // For a widened kernel, the points that make a task. The blocks of `order`, but for `across`,
    // are then only the least, and each launch works out how many more fit. Otherwise it is 0.
    int64_t task_points;
    double cycles; // an estimate, for all tasks together

    ARRAY(Action) actions; // what a task does
    Scratch *scratch;      // by instruction
    int64_t scratch_bytes;
    int64_t scratch_limit;
} Schedule;

// A kernel has one schedule, or one for each of its parts (kernel/split.h) where that is faster.
// Their tasks are numbered one after another.
typedef ARRAY(const Schedule *) Schedules;

// It is right for any values of the passed slots, and suits those that they have now.
Schedules schedule_kernel(Arena *arena, const Kernel *k, const Machine *machine);
double schedules_cycles(Schedules schedules);
// print.c: the loops as text, for TENON_DUMP.
void schedules_print(Schedules schedules, Text *text);

// Whether a load that strides along `lane_axis` could be read along `across` and transposed.
bool is_transposable(const Kernel *k, Ref load, int lane_axis, int across);
// Roughly the cycles of one vector of an instruction.
double vector_cost(const Kernel *k, Ref ref, int lane_axis, int lanes);

// How many vectors a strip of these instructions computes at once: a power of two.
int choose_copies(const Kernel *k, IntArray refs, int lane_axis, int lanes);

// placement.c: fills in the actions and the scratch arrays, for the loops that have been chosen.
void place_instructions(Arena *arena, const Kernel *k, const Stages *stages, Schedule *schedule);
// prefetch.c: fills in the actions' fetches.
void place_fetches(Arena *arena, Schedule *schedule);
