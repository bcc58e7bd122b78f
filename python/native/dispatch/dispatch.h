// Choosing what to run for a call: its signature leads to a Binding, whose guards must hold.
#pragma once

#include "../program/program.h"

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
    const void *objects[2]; // the tensor and what it holds, which may be gone: only to prefetch
    int64_t last_byte;      // of an element
} Stamp;

int stamp_take(Stamp *stamp, PyObject *tensor);
// Asks for the elements that the check will read, which a call of the model has pushed out of the
// cache.
void stamp_prefetch(const Stamp *stamp);
bool stamp_holds(Stamp *stamp, const Operand *operand);
PyObject *stamp_describe(PyObject *module, PyObject *object);
PyObject *stamp_note_step(PyObject *module, PyObject *tensors);

// ---- Signatures (signature.c) ----

typedef struct Words {
    uint64_t *items;
    size_t count;
    size_t capacity;
    bool out_of_memory;
    uint64_t first[128];
} Words;

void words_add(Words *words, uint64_t word);
PyObject *words_to_bytes(const Words *words);
bool words_equal(const Words *words, PyObject *bytes);

// What a capture may depend on in some objects, as words to compare.
typedef struct Signature {
    Words form;
    Words sizes;     // and strides, of its tensors
    PyObject *named; // if not NULL, a list that receives each object named by its address
} Signature;

void signature_init(Signature *signature);
void signature_free(Signature *signature);
// Adds an operand's type and, for a tensor, its device, dtype, sizes and strides.
int signature_add_layout(Signature *signature, const Operand *operand);
// Adds a tree of tuples, lists and dicts. Its tensors, floats and objects are appended to `leaves`.
int signature_add_tree(Signature *signature, PyObject *tree, Operands *leaves);
// Adds which of the tensors are one object, since Python code can ask.
void signature_add_sharing(Signature *signature, const Operands *leaves);
// Adds only the arguments' types and keywords. Every argument is appended to `leaves`.
int signature_add_types(Signature *signature, PyObject *arguments, PyObject *keywords,
                        Operands *leaves);
PyObject *is_object(PyObject *module, PyObject *leaf);

typedef struct Call {
    PyObject *arguments;
    PyObject *keywords; // NULL if there are none
    Modes modes;
    Signature signature;
    Operands operands;
    PyObject *held_locks; // a tuple, or NULL
    int other_sizes;      // how many bindings it has missed that were made for other sizes
} Call;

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

int watches_read(Watches *watches, PyObject *descriptions, size_t operand_count);
bool watches_hold(const Watches *watches, const Operands *operands);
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
// Takes those from `first` to `end`, and appends each result to the call's operands. With `checks`,
// stops at a wrong one and returns 0.
int steps_take(const Steps *steps, size_t first, size_t end, Call *call, bool checks);
PyObject *is_new(PyObject *module, PyObject *arguments);

// ---- Bindings and dispatchers (binding.c, dispatcher.c) ----

typedef struct Place Place;
typedef struct FrozenInput FrozenInput;

// A call's operands are its leaves, then the results of the steps, then what the places hold.
// _native.pyi describes the fields that come from the constructor.
typedef struct Binding {
    PyObject base;
    PyObject *description; // a tuple, which keeps the objects below alive
    Program *program;
    const Framework *framework;
    size_t leaf_count;
    size_t *order; // for each input of the program, its index among the operands
    Place *places;
    size_t place_count;
    PyObject *start;  // or None
    PyObject *finish; // or None
    PyObject *locks;  // a tuple, or a function that gives one
    size_t *passed;   // the operands that `start` and that function are given
    size_t passed_count;
    int reviews_errors;

    int is_reusable;
    int for_any_sizes;
    size_t path_count;
    Watches watches;
    Steps steps;
    FrozenInput *frozen;
    size_t frozen_count;
    PyObject *check; // a Python function, or None
    // Owned: the signature of the operands after the leaves. Either is NULL if any will do.
    PyObject *own_form;
    PyObject *own_sizes;
} Binding;

extern PyType_Spec binding_spec;
extern PyObject *binding_type;
extern PyType_Spec dispatcher_spec;

// If the guards hold, appends the binding's own inputs to the call's leaves, leaves its locks held,
// and returns 1.
int binding_accept(const Binding *binding, Call *call);
// The same without the guards, for the call that the binding was just made for. With
// `keeps_layouts`, later calls must find inputs of the same types and layouts. The `capture_locks`
// are held while they are fetched.
int binding_adopt(Binding *binding, Call *call, bool keeps_layouts, PyObject *capture_locks);
// Undoes either.
void binding_leave(const Binding *binding, Call *call);
PyObject *binding_run(const Binding *binding, const Operands *operands, bool grad_mode);
// Adds the call with this tuple of leaves to the bundle. No guard is checked.
int binding_record(const Binding *binding, PyObject *leaves, tenon_bundle *bundle);
