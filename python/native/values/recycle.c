// Large results in memory that earlier results have left. malloc maps every block of 32 MiB or more
// afresh, and faulting it in can take longer than the kernel that fills it.
//
// A framework's *memory* is the object that owns the bytes: a storage, or a flat array. The latest
// few are held here, whether or not their results still live. All of this needs the GIL.
#include "values.h"

#include <string.h>

enum { SMALLEST = 32 << 20, MOST_BYTES = 256 << 20, MOST_HELD = MOST_BYTES / SMALLEST };

typedef struct Held {
    const Framework *framework;
    PyObject *memory;
    size_t bytes;
} Held;

static Held held[MOST_HELD]; // the oldest first
static int held_count;
static size_t held_bytes;

static PyObject *remove_held(int index) {
    Held one = held[index];
    memmove(&held[index], &held[index + 1], (size_t)(--held_count - index) * sizeof one);
    held_bytes -= one.bytes;
    return one.memory;
}

static void make_room(size_t bytes) {
    while (held_bytes + bytes > MOST_BYTES)
        Py_DECREF(remove_held(0));
}

// One that no Python object refers to. It leaves the list, so that no other thread finds it.
static PyObject *take_unreferenced(const Framework *framework, size_t bytes) {
    for (int i = held_count - 1; i >= 0; i--)
        if (held[i].framework == framework && held[i].bytes == bytes &&
            Py_REFCNT(held[i].memory) == 1)
            return remove_held(i);
    return NULL;
}

// The framework has the last word, since a tensor may use memory without referring to its object.
static PyObject *find_memory(const Framework *framework, size_t bytes) {
    for (PyObject *memory; (memory = take_unreferenced(framework, bytes));) {
        int is_vacant = take_truth(
            PyObject_CallMethod(framework->module, "is_vacant", "On", memory, (Py_ssize_t)bytes));
        if (is_vacant > 0)
            return memory;
        Py_DECREF(memory);
        if (is_vacant < 0)
            return NULL;
    }
    return PyObject_CallMethod(framework->module, "new_memory", "n", (Py_ssize_t)bytes);
}

PyObject *allocate_recycled(const Framework *framework, Array *array) {
    size_t bytes = array_span(array);
    if (bytes < SMALLEST || bytes > MOST_BYTES || array->device != TENON_CPU)
        return framework->allocate(array);
    PyObject *memory = find_memory(framework, bytes);
    if (!memory)
        return NULL;
    PyObject *tensor = PyObject_CallMethod(framework->module, "place_in", "OsNN", memory,
                                           tenon_dtype_name(array->dtype),
                                           tuple_of_integers(array->sizes, array->rank),
                                           tuple_of_integers(array->strides, array->rank));
    make_room(bytes);
    held[held_count++] = (Held){framework, memory, bytes};
    held_bytes += bytes;
    Array placed;
    if (!tensor || framework->read(tensor, &placed) == READ_ARRAY) {
        array->data = tensor ? placed.data : NULL;
        return tensor;
    }
    Py_DECREF(tensor); // a mode has made it a subclass
    return PyErr_Occurred() ? NULL : framework->allocate(array);
}

void recycled_trim(void) {
    make_room(MOST_BYTES);
}
