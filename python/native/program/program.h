// Program: a tenon_model as a Python type, and all that a run of it needs.
#pragma once

#include "../values/values.h"

#include <time.h>

static inline int64_t nanoseconds_on(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

// ---- Giving memory back (trim.c) ----

// A part of each object that tenon.trim visits.
typedef struct Trimmable {
    struct Trimmable *previous;
    struct Trimmable *next;
    PyObject *owner; // borrowed; NULL until it joins
    void (*trim)(PyObject *owner);
} Trimmable;

void trimmable_join(Trimmable *member, PyObject *owner, void (*trim)(PyObject *owner));
// The first step of the owner's destructor.
void trimmable_leave(const Trimmable *member);
PyObject *trim_all(PyObject *module, PyObject *unused);

// ---- Programs (program.c, run.c, host.c) ----

// An instance, and the context that the library passes to its callbacks. It is no thread.
typedef struct Worker {
    struct Worker *next; // among the program's idle ones
    struct Program *program;
    tenon_instance *instance;
    const Framework *framework; // of the run in progress
    double next_look;           // when that is to look for signals; 0 until it first asks
} Worker;

enum { SHORT_CALLS = 32 };

// The fingerprints of the latest kinds of call that were seen to be short. Guarded by the GIL.
typedef struct ShortCalls {
    uint64_t fingerprints[SHORT_CALLS]; // 0 in an empty place
    unsigned added;
} ShortCalls;

typedef struct Program {
    PyObject base;
    tenon_model *model;
    PyObject *main;    // the Program that owns the model, or NULL if this one does
    PyObject *content; // the bytes that the model was loaded from, or NULL
    PyObject *state;   // a State if the method uses one, or NULL
    size_t *inputs;    // those of the model that are not frozen
    size_t input_count;
    size_t frozen_elements;
    PyObject *frozen; // keeps the frozen tensors and their memory alive
    size_t output_count;
    Worker *idle; // guarded by the GIL
    ShortCalls short_calls;
    Trimmable trimmable;
    PyObject *find_operator;
    PyObject *found_operators;
    PyObject *weak_references;
} Program;

typedef struct Run {
    const Framework *framework;
    const Operand *operands;
    const size_t *order;    // for each live input, its index among the operands
    bool refuses_gradients; // whether a tensor that requires grad is an error
    bool always_tuple;      // otherwise one output is returned bare, and none as None
    tenon_bundle *bundle;   // if not NULL, the call is added to it, and its results are None
} Run;

extern PyType_Spec program_spec;
extern PyObject *program_type;

PyObject *program_run(Program *program, const Run *run);
PyObject *program_collect_explanations(PyObject *module, PyObject *arguments);

// Runs a node with the Python function that the program's `find_operator` gives for it.
tenon_status host_run(const Program *program, const Framework *framework, tenon_host_call *call);
// A tenon_reads_fn that asks the Python function in `context`. Called with or without the GIL.
bool host_only_reads(void *context, const char *name, size_t position, const char *keyword);

// ---- State (state.c) ----

extern PyType_Spec state_spec;
extern PyObject *state_type;

// Waits until no other thread is using the state, and gives the instance that runs the method.
tenon_instance *state_enter(PyObject *self, const tenon_model *method);
// Call this after entering, once the instance has its allocator.
int state_prepare(PyObject *self, tenon_instance *instance);
void state_leave(PyObject *self);

// ---- Timing (profile.c) ----

typedef struct Timing {
    tenon_profile *profile;
    PyObject *range; // torch.profiler's, for the kernel that is running
} Timing;

// Returns whether anything is timing this thread's runs. If so, call timing_end after the run.
bool timing_begin(Timing *timing, tenon_instance *instance);
void timing_end(const Timing *timing, tenon_instance *instance);
PyObject *profile_calls(PyObject *module, PyObject *arguments);

// ---- Cancelling (cancel.c) ----

// A tenon_cancel_fn for a Worker. Called with or without the GIL.
bool worker_cancels(void *context);
// For a thread that has the GIL and is waiting: -1, with an exception, if it is to stop.
int check_cancellation(void);
// How many of this thread's runs have been cancelled, or ended by a signal's handler.
extern _Thread_local unsigned cancelled_runs;
PyObject *cancellation_enter(PyObject *module, PyObject *arguments);
PyObject *cancellation_leave(PyObject *module, PyObject *owner);

// ---- What a model says of itself (ports.c) ----

PyObject *program_ports(PyObject *self, PyObject *are_outputs);
PyObject *program_metadata(PyObject *self, PyObject *is_custom);
PyObject *program_extra_file_names(PyObject *self, PyObject *unused);
PyObject *program_extra_file(PyObject *self, PyObject *name);
PyObject *program_has_data_files(PyObject *self, PyObject *unused);
