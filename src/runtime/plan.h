// A plan is a compiled region: guards, then launches, then the values that it leaves behind. It is
// immutable, so threads share it.
#ifndef TENON_RUNTIME_PLAN_H
#define TENON_RUNTIME_PLAN_H

#include "runtime/constants.h"
#include "runtime/family.h"
#include "runtime/launch.h"
#include "runtime/widener.h"
#include "trace/trace.h"

// Sets register `result` from a source, or by applying `op` to other registers.
typedef struct ScalarStep {
    int result;
    int source; // or NONE
    Op op;
    DType dtype;
    DType from;
    int operands[MAX_ARITY];
} ScalarStep;

typedef struct Decision {
    int scalar;
    Scalar value;
} Decision;

// What a plan needs of a GPU.
typedef struct GpuNeed {
    const Gpu *gpu;
    int64_t scratch_bytes;
    int64_t slab_bytes;
} GpuNeed;

typedef struct Plan {
    Arena arena;
    int64_t serial; // unlike its address, no later plan has it
    size_t bytes;   // that it keeps alive, other than what all shapes share
    // These two are the only ones that change, and are plans.c's.
    struct Plan *next;
    _Atomic int holders;
    bool inputs_overlap;
    bool has_host;   // whether it was traced for an instance to whose host steps may be handed
    bool is_redo;    // it serves only calls that the ordinary plan has found out of range
    bool has_limits; // for its shortcuts
    // How it was made.
    Shortcuts shortcuts;
    Sizing sizing;
    const Machine *machine;

    ARRAY(Source) sources;   // like products, with registers in place of uniform primitives
    IntArray written;        // sources
    ARRAY(Scalar) registers; // as they start: those that no step sets are fixed
    ARRAY(ScalarStep) scalar_steps;
    ARRAY(Decision) decisions;
    IntArray seeds; // registers

    ARRAY(Product) products;
    ARRAY(Launch) launches;
    Routines routines;
    Constants constants;
    int64_t slab_bytes;
    ARRAY(GpuNeed) gpus; // the stations after the first
    int most_arguments;

    ARRAY(Assignment) assignments;
    Exit exit;
    int end;
    Builtin builtin; // for EXIT_HOST: runs the step, if it has a function
    Status refusal;  // for EXIT_HOST: the error if no host takes the step
    const char *refusal_message;
} Plan;

typedef struct PlanRequest {
    TraceRequest trace;
    Family *family; // whose lock is held
    Widener widener;
    Variants variants; // but for where its supplier keeps things
    // Whether to compile the prologue's kernels with the others, before it is known which will run.
    bool prepares_whole_prologue;
    bool
        is_first; // at its step, so that its constants are likely to be those that all shapes share
    struct Report *report; // or NULL
} PlanRequest;

// The whole pipeline, from a step of the Program to machine code. The plan is NULL if the widener
// is crowded, or if it needs a routine that may not be compiled. One that is recorded cannot run.
// Fails with OUT_OF_RANGE if the weights do not suit the shortcuts.
Status plan_create(PlanRequest *request, Plan **plan);
void plan_destroy(Plan *plan);

// outputs.c: says which products may be made in the caller's buffers. `results` are the Graph's.
void number_outputs(Arena *arena, Plan *plan, IntArray results);

#endif
