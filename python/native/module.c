// The module's table of contents; the library's errors, warnings and counts in Python's terms; and
// the small helpers that all the folders use.
#include "dispatch/dispatch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static PyObject *syntax_error;
PyObject *cancelled_error;
PyObject *gradient_needed;
PyObject *misfit;

PyObject *decode(const char *text) {
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

PyObject *take_text(char *text) {
    PyObject *string = decode(text);
    tenon_text_free(text);
    return string;
}

int take_truth(PyObject *result) {
    if (!result)
        return -1;
    int truth = result == Py_True;
    Py_DECREF(result);
    return truth;
}

void *allocate_for(PyObject *tuple, size_t item_bytes) {
    void *items = PyMem_Calloc((size_t)PyTuple_Size(tuple) + 1, item_bytes);
    return items ? items : PyErr_NoMemory();
}

int read_index(PyObject *number, size_t count, size_t *index) {
    *index = PyLong_AsSize_t(number);
    if (!PyErr_Occurred() && *index >= count)
        PyErr_SetString(PyExc_IndexError, "no such operand");
    return PyErr_Occurred() ? -1 : 0;
}

PyObject *discard(PyObject *container) {
    Py_DECREF(container);
    return NULL;
}

int put_item(PyObject *dict, PyObject *key, PyObject *item) {
    int result = key && item ? PyDict_SetItem(dict, key, item) : -1;
    Py_XDECREF(key);
    Py_XDECREF(item);
    return result;
}

int append_item(PyObject *list, PyObject *item) {
    int result = item ? PyList_Append(list, item) : -1;
    Py_XDECREF(item);
    return result;
}

void free_object(PyObject *object) {
    PyTypeObject *type = Py_TYPE(object);
    freefunc free_memory = PyType_GetSlot(type, Py_tp_free);
    free_memory(object);
    Py_DECREF((PyObject *)type);
}

// ---- Scratch memory ----

// Buffers grow fourfold, so a large call goes through only a few sizes. The GIL guards these.
enum { SPARE_COUNT = 16, LARGEST_SPARE = 1 << 20 };
static struct {
    void *memory;
    size_t bytes;
} spares[SPARE_COUNT];

static void *take_spare(size_t bytes) {
    for (int i = 0; i < SPARE_COUNT; i++) {
        if (spares[i].bytes == bytes) {
            spares[i].bytes = 0;
            return spares[i].memory;
        }
    }
    return PyMem_Malloc(bytes);
}

void scratch_free(void *items, const void *first, size_t bytes) {
    if (items == first)
        return;
    if (bytes <= LARGEST_SPARE) {
        for (int i = 0; i < SPARE_COUNT; i++) {
            if (spares[i].bytes == 0) {
                spares[i].memory = items;
                spares[i].bytes = bytes;
                return;
            }
        }
    }
    PyMem_Free(items);
}

void *scratch_grow(void *items, const void *first, size_t *capacity, size_t item_bytes) {
    size_t bytes = *capacity * item_bytes;
    void *grown = take_spare(4 * bytes);
    if (!grown)
        return NULL;
    memcpy(grown, items, bytes);
    scratch_free(items, first, bytes);
    *capacity *= 4;
    return grown;
}

// ---- Errors ----

// PyTorch's LinAlgError is a RuntimeError, which serves where PyTorch has not been imported.
static PyObject *matrix_error(void) {
    PyObject *linalg = PyDict_GetItemString(PyImport_GetModuleDict(), "torch.linalg");
    PyObject *type = linalg && PyModule_Check(linalg)
                         ? PyDict_GetItemString(PyModule_GetDict(linalg), "LinAlgError")
                         : NULL;
    return type ? type : PyExc_RuntimeError;
}

static PyObject *exception_type(tenon_status status) {
    switch (status) {
    case TENON_ERROR_SYNTAX: return syntax_error;
    case TENON_ERROR_TYPE: return PyExc_TypeError;
    case TENON_ERROR_INDEX: return PyExc_IndexError;
    case TENON_ERROR_ZERO_DIVISION: return PyExc_ZeroDivisionError;
    case TENON_ERROR_UNSUPPORTED: return PyExc_NotImplementedError;
    case TENON_ERROR_IO: return PyExc_OSError;
    case TENON_ERROR_MEMORY: return PyExc_MemoryError;
    case TENON_ERROR_MISFIT: return misfit;
    case TENON_ERROR_MATRIX: return matrix_error();
    case TENON_ERROR_CANCELLED: return cancelled_error;
    default: return PyExc_RuntimeError;
    }
}

int raise_status(tenon_status status) {
    PyObject *message = PyErr_Occurred() ? NULL : decode(tenon_last_error());
    if (message)
        PyErr_SetObject(exception_type(status), message);
    Py_XDECREF(message);
    return -1;
}

// ---- Warnings ----

// Warnings wait until the run is over: the library may log while it holds a lock, and a warning
// can run any Python code, or be turned into an exception.
typedef struct Warning {
    struct Warning *next;
    char message[];
} Warning;

static _Thread_local Warning *waiting;

// Called with or without the GIL.
static void receive_log(void *Py_UNUSED(context), tenon_log_level level, const char *message) {
    size_t length = strlen(message);
    Warning *warning = level == TENON_LOG_WARNING ? malloc(sizeof *warning + length + 1) : NULL;
    if (!warning) {
        fprintf(stderr, "%s%s", message, length > 0 && message[length - 1] == '\n' ? "" : "\n");
        return;
    }
    warning->next = NULL;
    memcpy(warning->message, message, length + 1);
    Warning **end = &waiting;
    while (*end)
        end = &(*end)->next;
    *end = warning;
}

int issue_warnings(void) {
    int result = 0;
    while (waiting && result == 0) {
        Warning *warning = waiting;
        waiting = warning->next;
        result = PyErr_WarnFormat(PyExc_RuntimeWarning, 1, "%s", warning->message);
        free(warning);
    }
    return result;
}

// ---- Functions ----

static PyObject *read_stats(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    PyObject *counts = PyDict_New();
    if (!counts)
        return NULL;
    for (size_t i = 0; tenon_stat_name(i); i++) {
        const char *name = tenon_stat_name(i);
        if (put_item(counts, decode(name), PyLong_FromLongLong(tenon_stat(name))) < 0)
            return discard(counts);
    }
    return counts;
}

static PyObject *has_operator(PyObject *Py_UNUSED(module), PyObject *name) {
    const char *text = PyUnicode_AsUTF8AndSize(name, NULL);
    return text ? PyBool_FromLong(tenon_has_operator(text)) : NULL;
}

static PyObject *synchronize(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    PyThreadState *thread = PyEval_SaveThread();
    tenon_status status = tenon_synchronize();
    PyEval_RestoreThread(thread);
    return check_status(status) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *add_library_directory(PyObject *Py_UNUSED(module), PyObject *path) {
    const char *text = PyBytes_AsString(path);
    return !text || check_status(tenon_add_library_directory(text)) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"collect_explanations", program_collect_explanations, METH_VARARGS, NULL},
    {"enter_cancellation", cancellation_enter, METH_VARARGS, NULL},
    {"leave_cancellation", cancellation_leave, METH_O, NULL},
    {"connect_numpy", numpy_connect, METH_O, NULL},
    {"connect_torch", torch_connect, METH_VARARGS, NULL},
    {"profile", profile_calls, METH_VARARGS, NULL},
    {"rewrite", rewrite_graph, METH_VARARGS, NULL},
    {"restore_writes", restore_writes, METH_VARARGS, NULL},
    {"operator_effects", operator_effects_of, METH_VARARGS, NULL},
    {"has_operator", has_operator, METH_O, NULL},
    {"add_library_directory", add_library_directory, METH_O, NULL},
    {"stamp_of", stamp_describe, METH_O, NULL},
    {"note_step", stamp_note_step, METH_O, NULL},
    {"own_dict", own_dict, METH_O, NULL},
    {"is_object", is_object, METH_O, NULL},
    {"is_new", is_new, METH_VARARGS, NULL},
    {"same_value", same_value, METH_VARARGS, NULL},
    {"try_dict_versions", try_dict_versions, METH_VARARGS, NULL},
    {"writes_overlap", writes_overlap, METH_VARARGS, NULL},
    {"stats", read_stats, METH_NOARGS, NULL},
    {"synchronize", synchronize, METH_NOARGS, NULL},
    {"trim", trim_all, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "tenon._native",
    .m_size = -1,
    .m_methods = functions,
};

// Adds a new reference, or NULL, to the module. The reference lasts as long as the process.
static PyObject *add(PyObject *module, const char *name, PyObject *object) {
    return PyModule_AddObjectRef(module, name, object) < 0 ? NULL : object;
}

static bool fill(PyObject *module) {
    return (program_type = add(module, "Program", PyType_FromSpec(&program_spec))) &&
           (state_type = add(module, "State", PyType_FromSpec(&state_spec))) &&
           (binding_type = add(module, "Binding", PyType_FromSpec(&binding_spec))) &&
           add(module, "Dispatcher", PyType_FromSpec(&dispatcher_spec)) &&
           add(module, "FrameHook", PyType_FromSpec(&frame_hook_spec)) &&
           add(module, "version", PyUnicode_FromString(tenon_version())) &&
           (gradient_needed = add(
                module, "GradientNeeded",
                PyErr_NewException("tenon._native.GradientNeeded", PyExc_RuntimeError, NULL))) &&
           (misfit = add(module, "Misfit",
                         PyErr_NewException("tenon._native.Misfit", PyExc_RuntimeError, NULL))) &&
           (cancelled_error = add(module, "CancelledError",
                                  PyErr_NewExceptionWithDoc("tenon.CancelledError",
                                                            "A Cancellation has ended the call.",
                                                            PyExc_RuntimeError, NULL))) &&
           (syntax_error = add(module, "GraphSyntaxError",
                               PyErr_NewExceptionWithDoc("tenon.GraphSyntaxError",
                                                         "Graph text or a model file is malformed.",
                                                         PyExc_ValueError, NULL)));
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && !fill(module))
        Py_CLEAR(module);
    if (module)
        tenon_set_log(receive_log, NULL);
    return module;
}
