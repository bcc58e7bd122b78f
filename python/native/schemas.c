#include "schemas.h"
#include "native.h"

// A loader cannot be stopped from here, and no is always a safe answer.
bool schema_only_reads(void *context, const char *name, size_t position, const char *keyword) {
    (void)context;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *module = PyImport_ImportModule("tenon._schemas");
    PyObject *answer = module ? PyObject_CallMethod(module, "only_reads", "snz", name,
                                                    (Py_ssize_t)position, keyword)
                              : NULL;
    bool only_reads = answer == Py_True;
    if (!answer)
        PyErr_WriteUnraisable(module);
    Py_XDECREF(answer);
    Py_XDECREF(module);
    PyGILState_Release(state);
    return only_reads;
}
