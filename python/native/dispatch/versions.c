// A word for each dict that changes whenever the dict does. A call can then skip all that it would
// have looked up there, which for a small model takes longer than the model itself.
//
// Python 3.11 keeps such a word in the dict. Later versions call a watcher instead, which counts
// here. Neither is in the limited API, so _core/guards.py tries them before they are trusted.
#include "dispatch.h"

#include <dlfcn.h>

typedef int (*DictWatcher)(int event, PyObject *dict, PyObject *key, PyObject *value);

typedef struct VersionedDict {
    PyObject base;
    Py_ssize_t length;
    uint64_t version;
} VersionedDict;

// Dicts whose addresses hash alike share a count, which only makes a call look when it need not.
enum { COUNT_BITS = 12 };
static uint64_t counts[1 << COUNT_BITS];

static int (*watch_dict)(int watcher, PyObject *dict);
static int watcher_number;
static bool is_trusted;

static uint64_t *count_of(const PyObject *dict) {
    return &counts[((uintptr_t)dict * 0x9E3779B97F4A7C15) >> (64 - COUNT_BITS)];
}

static int count_change(int Py_UNUSED(event), PyObject *dict, PyObject *Py_UNUSED(key),
                        PyObject *Py_UNUSED(value)) {
    ++*count_of(dict);
    return 0;
}

const uint64_t *dict_version(PyObject *dict) {
    if (!is_trusted)
        return NULL;
    if (!watch_dict)
        return &((VersionedDict *)dict)->version;
    if (watch_dict(watcher_number, dict) == 0)
        return count_of(dict);
    PyErr_Clear(); // other libraries have taken all the watchers
    return NULL;
}

static bool is_noticed(PyObject *dict, PyObject *change) {
    const uint64_t *version = dict_version(dict);
    uint64_t before = version ? *version : 0;
    Py_XDECREF(PyObject_CallNoArgs(change));
    return version && *version != before;
}

PyObject *try_dict_versions(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *dict, *change;
    if (!PyArg_ParseTuple(arguments, "O!O", &PyDict_Type, &dict, &change))
        return NULL;
    int (*add_watcher)(DictWatcher) = dlsym(RTLD_DEFAULT, "PyDict_AddWatcher");
    if (add_watcher && !watch_dict) {
        watch_dict = dlsym(RTLD_DEFAULT, "PyDict_Watch");
        watcher_number = add_watcher(count_change);
        PyErr_Clear();
    }
    is_trusted = true;
    is_trusted = is_noticed(dict, change);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(is_trusted);
}
