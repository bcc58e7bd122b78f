// What a model says of its inputs, its outputs and itself, as Python's own containers.
#include "program.h"

#include <string.h>

static PyObject *describe_size(const tenon_port *port, int dim) {
    if (tenon_port_size(port, dim) >= 0)
        return PyLong_FromLongLong(tenon_port_size(port, dim));
    const char *name = tenon_port_size_name(port, dim);
    int64_t most = tenon_port_most_size(port, dim);
    return Py_BuildValue("NLN", name ? decode(name) : Py_NewRef(Py_None),
                         (long long)tenon_port_least_size(port, dim),
                         most == INT64_MAX ? Py_NewRef(Py_None) : PyLong_FromLongLong(most));
}

static PyObject *describe_shape(const tenon_port *port) {
    PyObject *shape = tenon_port_rank(port) < 0 ? Py_NewRef(Py_None) : PyList_New(0);
    if (!shape)
        return NULL;
    for (int dim = 0; dim < tenon_port_rank(port); dim++)
        if (append_item(shape, describe_size(port, dim)) < 0)
            return discard(shape);
    return shape;
}

static PyObject *describe_port(const tenon_port *port) {
    char *text;
    if (check_status(tenon_port_print(port, &text)) < 0)
        return NULL;
    tenon_dtype dtype;
    return Py_BuildValue("NNzNNN", decode(tenon_port_name(port)), decode(tenon_port_type(port)),
                         tenon_port_dtype(port, &dtype) ? tenon_dtype_name(dtype) : NULL,
                         describe_shape(port), PyBool_FromLong(tenon_port_is_example(port)),
                         take_text(text));
}

PyObject *program_ports(PyObject *self, PyObject *are_outputs) {
    const tenon_model *model = ((Program *)self)->model;
    const tenon_port *(*port)(const tenon_model *, size_t) =
        are_outputs == Py_True ? tenon_model_output_port : tenon_model_input_port;
    PyThreadState *thread = PyEval_SaveThread();
    port(model, 0); // which may trace the model, or wait for a thread that compiles it
    PyEval_RestoreThread(thread);
    PyObject *ports = PyList_New(0);
    if (!ports)
        return NULL;
    for (size_t i = 0; port(model, i); i++)
        if (append_item(ports, describe_port(port(model, i))) < 0)
            return discard(ports);
    return ports;
}

PyObject *program_metadata(PyObject *self, PyObject *is_custom) {
    const tenon_model *model = ((Program *)self)->model;
    tenon_metadata kind = is_custom == Py_True ? TENON_METADATA_CUSTOM : TENON_METADATA_STANDARD;
    PyObject *entries = PyDict_New();
    if (!entries)
        return NULL;
    const char *key, *value;
    for (size_t i = 0; (value = tenon_model_metadata(model, kind, i, &key)); i++)
        if (put_item(entries, decode(key), decode(value)) < 0)
            return discard(entries);
    return entries;
}

PyObject *program_extra_file_names(PyObject *self, PyObject *Py_UNUSED(unused)) {
    PyObject *names = PyList_New(0);
    const char *name;
    if (!names)
        return NULL;
    for (size_t i = 0; (name = tenon_model_extra_file_name(((Program *)self)->model, i)); i++)
        if (append_item(
                names, PyUnicode_DecodeUTF8(name, (Py_ssize_t)strlen(name), "surrogateescape")) < 0)
            return discard(names);
    return names;
}

PyObject *program_extra_file(PyObject *self, PyObject *name) {
    PyObject *bytes = PyUnicode_AsEncodedString(name, "utf-8", "surrogateescape");
    if (!bytes)
        return NULL;
    const char *spelled = PyBytes_AsString(bytes), *data;
    size_t length;
    PyThreadState *thread = PyEval_SaveThread();
    tenon_status status = tenon_model_extra_file(((Program *)self)->model, spelled, &data, &length);
    PyEval_RestoreThread(thread);
    Py_DECREF(bytes);
    return check_status(status) < 0 ? NULL : PyBytes_FromStringAndSize(data, (Py_ssize_t)length);
}

PyObject *program_has_data_files(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return PyBool_FromLong(tenon_model_data_file(((Program *)self)->model, 0) != NULL);
}
