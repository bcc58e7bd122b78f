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
// Adds which of the tensors are one object, since Python code can ask.
void signature_add_sharing(Signature *signature, const Operands *leaves);
// Adds only the arguments' types and keywords. Every argument is appended to `leaves`.
int signature_add_types(Signature *signature, PyObject *arguments, PyObject *keywords,
                        Operands *leaves);
PyObject *signature_to_bytes(const Signature *signature);
bool signature_equals(const Signature *signature, PyObject *bytes);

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
    PyObject *locks;  // a tuple
    int reviews_errors;

    int is_reusable;
    Watches watches;
    Steps steps;
    FrozenInput *frozen;
    size_t frozen_count;
    PyObject *check;   // a Python function, or None
    PyObject *layouts; // owned: the signature of the operands after the leaves, or NULL for any
} Binding;

extern PyType_Spec binding_spec;
extern PyObject *binding_type;
extern PyType_Spec dispatcher_spec;

// If the guards hold, appends the binding's own inputs to the call's leaves and returns 1.
int binding_accept(const Binding *binding, Operands *operands);
// The same without the guards, for the call that the binding was just made for. With
// `keeps_layouts`, later calls must find inputs of the same types and layouts.
int binding_adopt(Binding *binding, Operands *operands, bool keeps_layouts);
PyObject *binding_run(const Binding *binding, const Operands *operands, bool grad_mode);
// Adds the call with this tuple of leaves to the bundle. No guard is checked.
int binding_record(const Binding *binding, PyObject *leaves, tenon_bundle *bundle);
