// Whether a tensor that a graph will write shares memory with another of its inputs. An optimiser
// has thousands, so they are sorted rather than compared in pairs.
#include "values.h"

#include <stdlib.h>

typedef struct Extent {
    uintptr_t start;
    uintptr_t end;
    bool is_written;
} Extent;

static int compare_starts(const void *first, const void *second) {
    const Extent *a = first;
    const Extent *b = second;
    return (a->start > b->start) - (a->start < b->start);
}

// CUDA's addresses are unified with the CPU's, so devices need not be told apart.
static bool any_write_overlaps(Extent *extents, size_t count) {
    qsort(extents, count, sizeof *extents, compare_starts);
    uintptr_t end_of_all = 0;
    uintptr_t end_of_writes = 0;
    for (const Extent *extent = extents; extent < extents + count; extent++) {
        if (extent->start < (extent->is_written ? end_of_all : end_of_writes))
            return true;
        end_of_all = extent->end > end_of_all ? extent->end : end_of_all;
        if (extent->is_written && extent->end > end_of_writes)
            end_of_writes = extent->end;
    }
    return false;
}

PyObject *writes_overlap(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *inputs;
    const char *is_written;
    Py_ssize_t input_count;
    if (!PyArg_ParseTuple(arguments, "O!y#", &PyTuple_Type, &inputs, &is_written, &input_count))
        return NULL;
    Extent *extents = PyMem_New(Extent, (size_t)input_count);
    if (!extents)
        return PyErr_NoMemory();
    size_t count = 0;
    for (Py_ssize_t i = 0; i < input_count; i++) {
        PyObject *input = PyTuple_GetItem(inputs, i);
        Array array;
        Reading reading = input ? torch_framework.read(input, &array) : READ_FAILED;
        if (reading == READ_FAILED) {
            PyMem_Free(extents);
            return NULL;
        }
        if (reading == READ_ARRAY && !array_is_empty(&array)) {
            uintptr_t start = (uintptr_t)array.data;
            extents[count++] = (Extent){start, start + array_span(&array), is_written[i]};
        }
    }
    bool found = any_write_overlaps(extents, count);
    PyMem_Free(extents);
    return PyBool_FromLong(found);
}
