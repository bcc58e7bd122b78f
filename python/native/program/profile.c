// Timing: the profile that tenon.profile gathers, and kernels as events of torch.profiler.
#include "program.h"

// While tenon.profile is running on this thread.
static _Thread_local tenon_profile *gathering;

// ---- torch.profiler ----

// Opens or closes a kernel's range. An error in the profiler must not fail the call, nor replace an
// exception that the call has already raised.
static void mark(Timing *timing, const char *name, tenon_moment moment) {
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    if (moment == TENON_MOMENT_BEGIN) {
        timing->range = PyObject_CallMethod(torch_framework.module, "open_range", "s", name);
    } else if (moment == TENON_MOMENT_END && timing->range) {
        Py_XDECREF(
            PyObject_CallMethod(timing->range, "__exit__", "OOO", Py_None, Py_None, Py_None));
        Py_CLEAR(timing->range);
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

// A host operator may call another program, whose time counts as that operator's. So for the length
// of a run, the profile is hidden from other runs on this thread.
bool timing_begin(Timing *timing, tenon_instance *instance) {
    bool is_observed = torch_is_profiling();
    if (!is_observed && !gathering)
        return false;
    *timing = (Timing){.profile = gathering};
    gathering = NULL;
    tenon_instance_set_profile(instance, timing->profile);
    tenon_instance_set_observer(instance, is_observed ? observe : NULL, timing);
    return true;
}

void timing_end(const Timing *timing, tenon_instance *instance) {
    gathering = timing->profile;
    tenon_instance_set_profile(instance, NULL);
    tenon_instance_set_observer(instance, NULL, NULL);
}

// ---- tenon.profile ----

static PyObject *list_rows(tenon_profile *profile, tenon_grouping grouping) {
    PyObject *rows = PyList_New(0);
    if (!rows)
        return NULL;
    for (size_t i = 0; tenon_profile_row(profile, grouping, i); i++) {
        const tenon_row *row = tenon_profile_row(profile, grouping, i);
        PyObject *item =
            Py_BuildValue("NNNNLd", decode(tenon_row_name(row)), decode(tenon_row_operator(row)),
                          decode(tenon_row_place(row)), PyBool_FromLong(tenon_row_is_host(row)),
                          (long long)tenon_row_count(row), tenon_row_seconds(row));
        if (append_item(rows, item) < 0)
            return discard(rows);
    }
    return rows;
}

static PyObject *describe(tenon_profile *profile, long long calls) {
    char *text;
    if (check_status(tenon_profile_print(profile, calls, &text)) < 0)
        return NULL;
    return Py_BuildValue("NNNd", take_text(text), list_rows(profile, TENON_BY_KERNEL),
                         list_rows(profile, TENON_BY_OPERATOR), tenon_profile_seconds(profile));
}

PyObject *profile_calls(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *function;
    long long calls;
    tenon_profile *profile;
    if (!PyArg_ParseTuple(arguments, "OL", &function, &calls) ||
        check_status(tenon_profile_create(&profile)) < 0)
        return NULL;
    tenon_profile *outer = gathering;
    gathering = profile;
    for (long long i = 0; i < calls; i++) {
        Py_XDECREF(PyObject_CallNoArgs(function));
        if (PyErr_Occurred() || PyErr_CheckSignals() < 0)
            break;
    }
    gathering = outer;
    PyObject *description = PyErr_Occurred() ? NULL : describe(profile, calls);
    tenon_profile_destroy(profile);
    return description;
}
