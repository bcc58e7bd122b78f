// Code is a kernel made ready to run, for one plan: a routine and how to launch it, a library call,
// the interpreter, or a nest of these (nest.h). Routines are shared between plans; Code is not.
//
// A target's scheduler makes the Code and lists the routines that it needs. The linker finds those
// and fills them in (code/resolve.h), and only then can it run.
#pragma once

#include "base/datum/device.h"
#include "target/routine.h"

typedef struct Code Code;

// Where work goes.
typedef struct Queue {
    Device device;
    void *stream;  // where launches are queued
    char *scratch; // on the device: at least the `scratch_bytes` of the code that runs
} Queue;

// A launch's work is cut into tasks, which may run on different threads.
typedef struct Workload {
    int64_t tasks;
    double cycles; // of all together, roughly
} Workload;

#define ALL_TASKS INT64_MAX

typedef struct CodeKind {
    // NULL if there is always one task.
    Workload (*measure)(const Code *code, const Argument *arguments);
    // Runs those of the tasks [first, last) that exist on this thread, or queues them.
    Status (*run)(const Code *code, const Argument *arguments, int64_t first, int64_t last,
                  const Queue *queue);
    // If not NULL, it is called once, when the routine is there. It may set `held` to something
    // that the plan must give to cache_release, even if it then fails.
    void (*load)(Code *code, Device device, void **held);
} CodeKind;

// Code may want a frozen buffer in a layout of its own. The linker then packs that buffer once, and
// launches pass the packed copy in its place.
typedef struct Packer {
    int argument;
    size_t bytes;
    Bytes layout; // equal for two packers exactly when they would pack a buffer in the same way
    void (*pack)(const void *state, Arena *scratch, const void *buffer, void *packed);
    const void *state;
    // If the packed copy has every element of a buffer's first so many bytes and no others, then
    // `unpack` writes those again. That needs only the layout, so it may outlive the code. Else 0.
    size_t covered_bytes;
    void (*unpack)(Bytes layout, const void *packed, void *buffer);
    // If those bytes are rows that can be unpacked one at a time, the size of one. Else 0.
    size_t row_bytes;
    void (*unpack_row)(Bytes layout, const void *packed, int64_t row, void *buffer);
} Packer;

struct Code {
    const CodeKind *kind;
    const Routine *routine;  // or NULL
    const struct Nest *nest; // or NULL
    void *state;             // whatever else the kind needs
    double points;           // of the kernel, for an estimate of its cycles
    size_t scratch_bytes;
    ARRAY(Packer) packers;
    const char *library; // for `explain`: one that does part of the work; or NULL
    bool is_interpreted;
};

static inline Status code_run(const Code *code, const Argument *arguments, const Queue *queue) {
    return code->kind->run(code, arguments, 0, ALL_TASKS, queue);
}

// ---- Scheduling ----

// A piece of Code that cannot run yet. The linker finds the routine for its blueprint, and then
// calls its kind's `load`. A blueprint with no generator stands for code that needs no routine.
typedef struct Need {
    Code *code;
    Blueprint blueprint;
} Need;

typedef ARRAY(Need) Needs;

// One way to run a kernel.
typedef struct Form {
    Code *code;
    Needs needs;
} Form;

// Most kernels have only a usual form. For a widened kernel, that form needs the same routines
// whatever the shape. The present shape may also have a faster form, such as a product with one row
// has, which is used if its routines can be found or compiled.
typedef struct Forms {
    Form usual;
    Form faster; // its code is NULL if there is none
} Forms;

typedef ARRAY(Blueprint) Blueprints;

// Those of the routines that either form needs.
Blueprints forms_blueprints(Arena *arena, const Forms *forms);

typedef struct Scheduling {
    Arena *arena; // lasts until the code is linked
    Arena *kept;  // lasts as long as the code
    const Machine *machine;
    int64_t cache_bytes; // of a CPU core
    const char *name;    // for profilers
    Needs needs;         // of the form that is being made
} Scheduling;

// A lasting copy of `code`, which is added to the needs.
Code *scheduling_add(Scheduling *scheduling, Code code, Blueprint blueprint);
// Ends a form, which takes the needs so far.
Form scheduling_finish(Scheduling *scheduling, Code *code);
