// The extension module tenon._native: everything that a warm call runs. A call goes through
//
//     Dispatcher   finds the Binding for the arguments' signature, or asks Python to make one
//     Binding      checks its guards, and fetches parameters and constants
//     Program      converts the inputs, runs a tenon_model and converts the results
//     State        for a model file whose methods change it: the one instance that they all run on
//
// Each folder has one header, and includes only those before it: values/, program/, dispatch/. The
// files beside this one are the module itself, and what needs all three.
//
// As in Python's own API, a function that fails sets an exception and returns -1 or NULL, and the
// GIL is held unless a comment says otherwise.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "tenon.h"

// ---- The module (module.c, passes.c, bundle.c) ----

// The exception for a tensor that requires grad, which a Dispatcher catches.
extern PyObject *gradient_needed;
// That for TENON_ERROR_MISFIT, after which a Dispatcher captures the call again.
extern PyObject *misfit;
extern PyObject *cancelled_error;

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
// Takes the result of a call, or NULL if it raised. Returns 1 for True, 0 for any other, or -1.
int take_truth(PyObject *result);
// For an array that starts in `first`, on the stack, and is full. Returns four times the room, with
// the same items, or NULL. The next call gets the same memory, and so allocates none.
void *scratch_grow(void *items, const void *first, size_t *capacity, size_t item_bytes);
void scratch_free(void *items, const void *first, size_t bytes);
// Zeroed memory for an item of this size for each of the tuple's. Free it with PyMem_Free.
void *allocate_for(PyObject *tuple, size_t item_bytes);
// Converts a number that must be below `count`.
int read_index(PyObject *number, size_t count, size_t *index);
// Drops a container that could not be filled. Returns NULL.
PyObject *discard(PyObject *container);
// Takes both references, either of which may be NULL after a failure.
int put_item(PyObject *dict, PyObject *key, PyObject *item);
// Takes the item's reference in the same way.
int append_item(PyObject *list, PyObject *item);
// The last step of a destructor.
void free_object(PyObject *object);

PyObject *program_save_bundle(PyObject *self, PyObject *arguments);
PyObject *program_use_bundle(PyObject *self, PyObject *arguments);
PyObject *rewrite_graph(PyObject *module, PyObject *arguments);
PyObject *restore_writes(PyObject *module, PyObject *arguments);
PyObject *operator_effects_of(PyObject *module, PyObject *arguments);
