// The extension module tenon._native: everything that a warm call runs. A call goes through
//
//     Dispatcher   finds the Binding for the arguments' signature, or asks Python to make one
//     Binding      checks its guards, and fetches parameters and constants
//     Program      converts the inputs, runs a tenon_model and converts the results
//     State        for a model file whose methods change it: the one instance that they all run on
//
// As in Python's own API, a function that fails sets an exception and returns -1 or NULL, and the
// GIL is held unless a comment says otherwise.
#ifndef TENON_NATIVE_H
#define TENON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "tenon.h"

// ---- Tensors of PyTorch and of NumPy (torch.c, numpy.c) ----

enum { MAX_RANK = 12, MAX_CUDA_DEVICES = 64 };

typedef struct Array {
    tenon_dtype dtype;
    int rank;
    tenon_device device;
    void *data;
    int64_t sizes[MAX_RANK];
    int64_t strides[MAX_RANK];
} Array;

typedef enum Reading {
    READ_FAILED = -1,
    READ_OTHER,     // not a tensor
    READ_ARRAY,     // a tensor that the Array describes
    READ_OPAQUE,    // a tensor that only the host can use
    READ_NEEDS_COPY // a tensor of which Tenon can use a copy
} Reading;

// What differs between PyTorch's tensors and NumPy's arrays.
typedef struct Framework {
    Reading (*read)(PyObject *object, Array *array);
    bool (*owns)(PyObject *tensor);
    // A tensor of this framework's in the memory of the other's.
    PyObject *(*adopt)(PyObject *foreign);
    // Only for READ_NEEDS_COPY.
    PyObject *(*copy)(PyObject *tensor);
    // Fails if the two share memory. Tenon worked on a copy of one, so the other missed a write.
    int (*check_apart)(PyObject *written, PyObject *other);
    // Makes an uninitialised tensor with the array's layout and device, and sets the array's data.
    PyObject *(*allocate)(Array *array);
    PyObject *(*view)(PyObject *base, const Array *array, int64_t offset);
    // Called after Tenon has written to an argument.
    int (*note_write)(PyObject *tensor);
} Framework;

extern const Framework torch_framework;
extern const Framework numpy_framework;

// The state of this thread that changes what PyTorch code means.
typedef struct Modes {
    bool grad;
    // Numbered by `modes` in _bridge/tensors.py. Negative while something else is tracing.
    long others;
    const void *default_dtype;
} Modes;

PyObject *torch_connect(PyObject *module, PyObject *arguments);
PyObject *numpy_connect(PyObject *module, PyObject *source);
// A tenon_stream_fn that gives this thread's current stream. Called with or without the GIL.
tenon_status torch_find_stream(void *unused, tenon_device device, void **stream);
// Raises the error for a device that is not the CPU. Returns NULL.
PyObject *numpy_refuse_device(tenon_device device);
// All zero until PyTorch is connected.
int torch_read_modes(Modes *modes);
// Leaves the exception that has been raised as it is.
void torch_restore_grad_mode(bool grad);
bool torch_is_parameter(PyObject *object);
bool torch_is_device(PyObject *object);
int torch_requires_grad(PyObject *tensor);
// The count of writes that autograd keeps.
long long torch_version(PyObject *tensor);
// From the default generator, so that torch.manual_seed decides it.
int torch_draw_seed(uint64_t *seed);
// Whether torch.profiler is recording. This is one look into a dict.
bool torch_is_profiling(void);
// A context manager of the profiler's, already entered.
PyObject *torch_open_range(const char *name);
// Call this before a run, for a forked child to notice torch.set_num_threads.
void torch_follow_thread_count(void);
// A string that differs whenever the kind or layout of a READ_OPAQUE tensor does.
PyObject *torch_describe_opaque(PyObject *tensor);

// ---- Python objects as Tenon's values (values.c) ----

// An object, with what reading it found. A call reads each once, for both its guards and its run.
typedef struct Operand {
    PyObject *object;
    Reading reading;
    Array array;
} Operand;

// A growing array that owns references to its objects. Most calls fit in `first`, on the stack.
typedef struct Operands {
    Operand *items;
    size_t count;
    size_t capacity;
    Operand first[16];
} Operands;

void operands_init(Operands *operands);
// Appends the object, read by the framework. The result is valid until the next append.
Operand *operands_add(Operands *operands, const Framework *framework, PyObject *object);
void operands_truncate(Operands *operands, size_t count);
void operands_free(Operands *operands);

// Sets a value that borrows the operand's object, which the caller keeps alive while it is used.
int value_borrow(const Framework *framework, tenon_value *value, const Operand *operand);
// These set a value that keeps the object alive.
int value_keep(const Framework *framework, tenon_value *value, const Operand *operand);
int value_own(const Framework *framework, tenon_value *value, PyObject *object);
// Sets a value that keeps a new tensor alive. Called with or without the GIL.
tenon_status value_allocate(const Framework *framework, tenon_value *value, tenon_device device,
                            tenon_dtype dtype, int rank, const int64_t *sizes,
                            const int64_t *strides);
PyObject *value_to_object(const Framework *framework, const tenon_value *value);
// Whether a tensor still has the memory, and unless it is a view the layout, that its handle has.
bool value_lies_in(const tenon_value *value, const Array *handle);
// Whether a tensor has the array's sizes and strides.
bool value_has_layout(const tenon_value *value, const Array *array);

void array_set_layout(Array *array, tenon_device device, tenon_dtype dtype, int rank,
                      const int64_t *sizes, const int64_t *strides);
bool array_is_empty(const Array *array);
// The bytes from the first element to the end of the last.
size_t array_span(const Array *array);
PyObject *tuple_of_integers(const int64_t *integers, int count);

// ---- Inputs that share memory (overlap.c) ----

PyObject *writes_overlap(PyObject *module, PyObject *arguments);

// ---- Frozen tensors (stamp.c) ----

// A step of training moves nearly all of a weight, so a few of its elements show it.
enum { SAMPLED_ELEMENTS = 8 };

typedef struct Stamp {
    Array array;
    long long version;
    long long step_count; // how often an optimiser has stepped this memory
    uint64_t all_steps;   // how many steps there had been anywhere, when that was last looked up
    uint64_t sample;      // a hash of some of its elements
    enum { SAMPLE_NOTHING, SAMPLE_WHOLE, SAMPLE_DIAGONAL } sampling;
    int64_t offsets[SAMPLED_ELEMENTS]; // in bytes, of the elements on the diagonal
    int64_t last_byte;                 // of an element
} Stamp;

int stamp_take(Stamp *stamp, PyObject *tensor);
bool stamp_holds(Stamp *stamp, const Operand *operand);
PyObject *stamp_describe(PyObject *module, PyObject *object);
PyObject *stamp_note_step(PyObject *module, PyObject *tensors);

// ---- Signatures (signature.c) ----

// Everything about a call that a capture may depend on, as words to compare.
typedef struct Signature {
    uint64_t *words;
    size_t count;
    size_t capacity;
    bool out_of_memory;
    PyObject *named; // if not NULL, a list that receives each object named by its address
    uint64_t first[128];
} Signature;

void signature_init(Signature *signature);
void signature_free(Signature *signature);
void signature_add_word(Signature *signature, uint64_t word);
// Adds an operand's type and, for a tensor, its device, dtype, sizes and strides.
int signature_add_layout(Signature *signature, const Operand *operand);
// Adds a tree of tuples, lists and dicts. Its tensors and floats are appended to `leaves`.
int signature_add_tree(Signature *signature, PyObject *tree, Operands *leaves);
// Adds only the arguments' types and keywords. Every argument is appended to `leaves`.
int signature_add_types(Signature *signature, PyObject *arguments, PyObject *keywords,
                        Operands *leaves);
PyObject *signature_to_bytes(const Signature *signature);
bool signature_equals(const Signature *signature, PyObject *bytes);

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

// ---- Programs (program.c, run.c, host.c, bundle.c) ----

// An instance, and the context that the library passes to its callbacks. It is no thread.
typedef struct Worker {
    struct Worker *next; // among the program's idle ones
    struct Program *program;
    tenon_instance *instance;
    const Framework *framework; // of the run in progress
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

// Of the inputs that are not frozen.
size_t program_input_count(PyObject *self);
PyObject *program_run(PyObject *self, const Run *run);
PyObject *program_collect_explanations(PyObject *module, PyObject *arguments);
PyObject *program_save_bundle(PyObject *self, PyObject *arguments);
PyObject *program_use_bundle(PyObject *self, PyObject *arguments);

// Runs a node with the function that `find` gives for it, which the dict `found` remembers.
tenon_status host_run(const Framework *framework, PyObject *find, PyObject *found,
                      tenon_host_call *call);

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

// ---- Following Python's state (frames.c, versions.c, watch.c, steps.c) ----

extern PyType_Spec frame_hook_spec;

// A word that changes whenever the dict does, and lives as long as it. NULL if this Python gives
// none.
const uint64_t *dict_version(PyObject *dict);
PyObject *try_dict_versions(PyObject *module, PyObject *arguments);

typedef struct Watch Watch;
typedef struct Watches {
    Watch *items;
    size_t count;
} Watches;

int watches_read(Watches *watches, PyObject *descriptions);
bool watches_hold(const Watches *watches);
int watches_traverse(const Watches *watches, visitproc visit, void *arg);
void watches_free(const Watches *watches);
// Whether they are one object, or immutable values that no code can tell apart but by `is`.
bool is_same_value(PyObject *a, PyObject *b);
PyObject *same_value(PyObject *module, PyObject *arguments);
PyObject *own_dict(PyObject *module, PyObject *object);

// They borrow their objects from their descriptions.
typedef struct Step Step;
typedef struct Steps {
    Step *items;
    size_t count;
} Steps;

int steps_read(Steps *steps, PyObject *descriptions, size_t leaf_count);
// Appends each result to the call's leaves. With `checks`, stops at a wrong one and returns 0.
int steps_take(const Steps *steps, Operands *operands, bool checks);

// ---- Bindings and dispatchers (binding.c, dispatcher.c) ----

extern PyType_Spec binding_spec;
extern PyObject *binding_type;
extern PyType_Spec dispatcher_spec;
extern PyObject *gradient_needed;

// If the guards hold, appends the binding's own inputs to the call's leaves and returns 1.
int binding_accept(PyObject *self, Operands *operands);
// The same without the guards, for the call that the binding was just made for.
int binding_adopt(PyObject *self, Operands *operands);
PyObject *binding_run(PyObject *self, const Operands *operands, bool grad_mode);
// Calls that change the same Python objects must not overlap, so each holds these locks from its
// guards to its changes. Borrows the tuple, or gives NULL if there are none.
PyObject *binding_locks(PyObject *self);
bool binding_is_reusable(PyObject *self);
// Whether, after an error, the Python code must run again: it may catch the error, or change
// Python's state before it.
bool binding_reviews_errors(PyObject *self);
// Adds the call with this tuple of leaves to the bundle. No guard is checked.
int binding_record(PyObject *self, PyObject *leaves, tenon_bundle *bundle);

// ---- The module (module.c, passes.c) ----

// Raises the exception for a status, unless a callback has already raised one. Returns -1.
int raise_status(tenon_status status);
// Returns 0 for TENON_OK, and otherwise raises.
static inline int check_status(tenon_status status) {
    return status == TENON_OK ? 0 : raise_status(status);
}
// Issues the warnings that the library has logged on this thread.
int issue_warnings(void);
// UTF-8 from the library, which may quote any bytes.
PyObject *decode(const char *text);
// Converts and frees text that the library returned.
PyObject *take_text(char *text);
// Memory for the length of a call. The next call gets the same, and so allocates none.
void *scratch_take(size_t bytes);
void scratch_give(void *memory, size_t bytes);
// Zeroed memory for an item of this size for each of the tuple's. Free it with PyMem_Free.
void *allocate_for(PyObject *tuple, size_t item_bytes);
// Converts a number that must be below `count`.
int read_index(PyObject *number, size_t count, size_t *index);
// Drops a container that could not be filled. Returns NULL.
PyObject *discard(PyObject *container);
// Takes both references, either of which may be NULL after a failure.
int put_item(PyObject *dict, PyObject *key, PyObject *item);
// The last step of a destructor.
void free_object(PyObject *object);

PyObject *rewrite_graph(PyObject *module, PyObject *arguments);
PyObject *restore_writes(PyObject *module, PyObject *arguments);
PyObject *operator_effects_of(PyObject *module, PyObject *arguments);

#endif
