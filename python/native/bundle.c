// Kernel bundles: writing one from example calls, and giving one to a Program.
#include "dispatch/dispatch.h"

static int add_cpus(tenon_bundle *bundle, PyObject *cpus) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(cpus); i++) {
        const char *level;
        if (!PyArg_Parse(PyTuple_GetItem(cpus, i), "s", &level))
            return -1;
        tenon_status status = tenon_bundle_add_cpu(bundle, level);
        if (status == TENON_ERROR_INVALID)
            PyErr_Format(PyExc_ValueError, "%s", tenon_last_error());
        if (check_status(status) < 0)
            return -1;
    }
    return 0;
}

static int add_calls(tenon_bundle *bundle, PyObject *calls) {
    PyObject *call;
    while (!PyErr_Occurred() && (call = PyIter_Next(calls))) {
        Binding *binding;
        PyObject *leaves;
        if (PyArg_Parse(call, "(O!O!)", binding_type, &binding, &PyTuple_Type, &leaves))
            binding_record(binding, leaves, bundle);
        Py_DECREF(call);
    }
    return PyErr_Occurred() ? -1 : 0;
}

PyObject *program_save_bundle(PyObject *self, PyObject *arguments) {
    const char *path;
    PyObject *calls, *cpus;
    if (!PyArg_ParseTuple(arguments, "yOO!", &path, &calls, &PyTuple_Type, &cpus))
        return NULL;
    tenon_bundle *bundle = NULL;
    PyObject *iterator = PyObject_GetIter(calls);
    bool is_saved = iterator &&
                    check_status(tenon_bundle_create(((Program *)self)->model, &bundle)) == 0 &&
                    add_cpus(bundle, cpus) == 0 && add_calls(bundle, iterator) == 0 &&
                    check_status(tenon_bundle_save(bundle, path)) == 0;
    tenon_bundle_destroy(bundle);
    Py_XDECREF(iterator);
    return is_saved ? Py_NewRef(Py_None) : NULL;
}

PyObject *program_use_bundle(PyObject *self, PyObject *arguments) {
    const char *name;
    PyObject *content;
    if (!PyArg_ParseTuple(arguments, "yS", &name, &content))
        return NULL;
    tenon_status status = tenon_model_use_bundle_memory(
        ((Program *)self)->model, PyBytes_AsString(content), (size_t)PyBytes_Size(content), name);
    return check_status(status) < 0 || issue_warnings() < 0 ? NULL : Py_NewRef(Py_None);
}
