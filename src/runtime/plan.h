// A plan is a compiled region: guards, then launches, then the values that it leaves behind. It is
// immutable, so threads share it.
#ifndef TENON_RUNTIME_PLAN_H
#define TENON_RUNTIME_PLAN_H

#include "runtime/constants.h"
#include "runtime/launch.h"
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

typedef struct Plan {
    Arena arena;
    struct Plan *next; // for the same step
    bool inputs_overlap;

    ARRAY(Source) sources;   // like products, with registers in place of uniform primitives
    IntArray written;        // sources
    ARRAY(Scalar) registers; // as they start: those that no step sets are fixed
    ARRAY(ScalarStep) scalar_steps;
    ARRAY(Decision) decisions;

    ARRAY(Product) products;
    ARRAY(Launch) launches;
    Constants constants;
    int64_t slab_bytes;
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
    bool interpret;
    bool strict;
    ConstantPool *constants;
    struct Report *report; // or NULL
} PlanRequest;

// The whole pipeline, from a step of the Program to machine code.
Status plan_create(const PlanRequest *request, Plan **plan);
void plan_destroy(Plan *plan);

// outputs.c: says which products may be made in the caller's buffers. `results` are the Graph's.
void number_outputs(Arena *arena, Plan *plan, IntArray results);

#endif
