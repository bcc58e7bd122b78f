// A plan is a linked region: guards, then launches, then the values that it leaves behind. It is
// immutable, so threads share it.
#pragma once

#include "code/routines.h"
#include "code/widening.h"
#include "run/link/constants.h"
#include "target/limits.h"
#include "target/target.h"

// ---- Scalars. A run keeps the region's uniform primitives in numbered registers ----

// Sets register `result` from a source, or by applying `op` to other registers.
typedef struct ScalarStep {
    int result;
    int source; // or NONE
    int offset; // of the element, if that is a tensor
    Op op;
    DType dtype;
    DType from;
    int operands[MAX_ARITY];
} ScalarStep;

// The plan serves only calls in which this register has this value.
typedef struct Decision {
    int scalar;
    Scalar value;
} Decision;

// ---- Launches ----

typedef enum Memory {
    MEMORY_SOURCE,
    MEMORY_LIVE_OUT,
    MEMORY_SLAB,
    MEMORY_REGISTER, // a scalar, passed by value
    MEMORY_NUMBER,   // of a widened kernel; the offset is its bits
    MEMORY_FIXED     // which never moves, so the offset is its address
} Memory;

// Where a run finds an argument.
typedef struct Place {
    Memory memory;
    int index;
    int64_t offset; // in bytes
} Place;

typedef struct Check {
    Place failed; // a bool
    Status status;
    const char *message;
} Check;

typedef struct LimitedBuffer {
    Place place;
    Limit limit;
} LimitedBuffer;

typedef struct Launch {
    const Target *target;
    const Code *code;
    int device; // its place among the plan's devices
    bool is_interpreted;
    ARRAY(Place) arguments;
    // These are read as soon as the launch has run, and may end the run.
    ARRAY(Check) checks;
    ARRAY(LimitedBuffer) limited; // those that it is the last to store
    // For profiles.
    const char *name;
    int main_step;
    uint32_t identity;
} Launch;

// The working memory that a plan needs on one device.
typedef struct DeviceNeed {
    Device device;
    int64_t slab_bytes;
    int64_t scratch_bytes; // where launches are queued. A CPU's threads each have their own
    bool has_constants;    // which its launches there read
} DeviceNeed;

// ---- The plan ----

typedef struct Plan {
    Arena arena;
    int64_t serial; // unlike its address, no later plan has it
    size_t bytes;   // that it keeps alive, other than what all shapes share
    // Only these four change once the plan is made. run/plans.c keeps its lists with them.
    struct Plan *next;
    struct Plan *next_pinned;
    bool is_pinned;
    _Atomic int holders;
    // Which calls it is for, beyond its guards.
    bool inputs_overlap;
    bool has_host;
    bool is_redo; // it serves only calls that the ordinary plan has found out of range
    // How it was made, so that `explain` can make its draft again.
    Shortcuts shortcuts;
    Sizing sizing;
    int64_t cache_bytes;
    const Machine *machine;

    // The guards. Sources and live-outs are the region's, with registers in place of primitives.
    ARRAY(Source) sources;
    IntArray written;        // sources
    ARRAY(Scalar) registers; // as they start: those that no step sets are fixed
    ARRAY(ScalarStep) scalar_steps;
    ARRAY(Decision) decisions;
    Modes modes;
    IntArray seeds; // registers

    ARRAY(Launch) launches;
    ARRAY(DeviceNeed) devices; // the first is the CPU
    int most_arguments;
    Held code; // its routines, and what its code has loaded
    Held constants;

    ARRAY(LiveOut) live_outs;
    ARRAY(Assignment) assignments;
    Exit exit;
    int end;         // the step at which the region ends
    Builtin builtin; // for EXIT_BUILTIN
    Status refusal;  // for EXIT_HOST: the error if no host takes the step
    const char *refusal_message;
} Plan;

void plan_destroy(Plan *plan);
