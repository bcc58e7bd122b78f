// Timing: the profile that tenon.profile gathers, and kernels as events of torch.profiler.
#include "native.h"

// While tenon.profile is running on this thread.
static _Thread_local tenon_profile *gathering;

// ---- torch.profiler ----

// A profiler's trouble is not the call's, and a kernel's own exception may be on its way.
static void mark(Watcher *watcher, const char *name, tenon_moment moment) {
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    if (moment == TENON_MOMENT_BEGIN) {
        watcher->range = torch_open_range(name);
    } else if (moment == TENON_MOMENT_END && watcher->range) {
        Py_XDECREF(
            PyObject_CallMethod(watcher->range, "__exit__", "OOO", Py_None, Py_None, Py_None));
        Py_CLEAR(watcher->range);
    }
    if (PyErr_Occurred())
        PyErr_WriteUnraisable(NULL);
    PyErr_Restore(type, exception, traceback);
}

// Called with or without the GIL. PyTorch records the operators that it runs itself.
static void observe(void *context, const tenon_event *event, tenon_moment moment) {
    if (tenon_event_is_host(event))
        return;
    PyGILState_STATE state = PyGILState_Ensure();
    mark(context, tenon_event_name(event), moment);
    PyGILState_Release(state);
}

// ---- Runs ----

// A program that a host operator calls is part of that operator's time, so a run takes the profile.
bool watch_begin(Watcher *watcher, tenon_instance *instance) {
    bool is_observed = torch_is_profiling();
    if (!is_observed && !gathering)
        return false;
    *watcher = (Watcher){.profile = gathering};
    gathering = NULL;
    tenon_instance_set_profile(instance, watcher->profile);
    tenon_instance_set_observer(instance, is_observed ? observe : NULL, watcher);
    return true;
}

void watch_end(const Watcher *watcher, tenon_instance *instance) {
    gathering = watcher->profile;
    tenon_instance_set_profile(instance, NULL);
    tenon_instance_set_observer(instance, NULL, NULL);
}

// ---- tenon.profile ----

static PyObject *list_rows(tenon_profile *profile, tenon_grouping grouping) {
    PyObject *rows = PyList_New(0);
    const tenon_row *row;
    for (size_t i = 0; rows && (row = tenon_profile_row(profile, grouping, i)); i++) {
        PyObject *item =
            Py_BuildValue("NNNNLd", decode(tenon_row_name(row)), decode(tenon_row_operator(row)),
                          decode(tenon_row_place(row)), PyBool_FromLong(tenon_row_is_host(row)),
                          (long long)tenon_row_count(row), tenon_row_seconds(row));
        if (!item || PyList_Append(rows, item) < 0)
            Py_CLEAR(rows);
        Py_XDECREF(item);
    }
    return rows;
}

static PyObject *describe(tenon_profile *profile, long long calls) {
    char *text;
    tenon_status status = tenon_profile_print(profile, calls, &text);
    if (status != TENON_OK) {
        raise_status(status);
        return NULL;
    }
    return Py_BuildValue("NNNd", take_text(text), list_rows(profile, TENON_BY_KERNEL),
                         list_rows(profile, TENON_BY_OPERATOR), tenon_profile_seconds(profile));
}

PyObject *profile_calls(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *function;
    long long calls;
    tenon_profile *profile;
    if (!PyArg_ParseTuple(arguments, "OL", &function, &calls))
        return NULL;
    tenon_status status = tenon_profile_create(&profile);
    if (status != TENON_OK) {
        raise_status(status);
        return NULL;
    }
    tenon_profile *outer = gathering;
    gathering = profile;
    for (long long i = 0; i < calls && !PyErr_Occurred() && PyErr_CheckSignals() == 0; i++)
        Py_XDECREF(PyObject_CallNoArgs(function));
    gathering = outer;
    PyObject *description = PyErr_Occurred() ? NULL : describe(profile, calls);
    tenon_profile_destroy(profile);
    return description;
}
