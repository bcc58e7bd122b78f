// What an ONNX file says of its inputs, its outputs and itself, as Python's own containers.
#include "program.h"

// Takes the item, which may be NULL after a failure.
static int append(PyObject *list, PyObject *item) {
    int result = item ? PyList_Append(list, item) : -1;
    Py_XDECREF(item);
    return result;
}

static PyObject *size_of(const tenon_port *port, int dim) {
    if (tenon_port_size_name(port, dim))
        return decode(tenon_port_size_name(port, dim));
    int64_t size = tenon_port_size(port, dim);
    return size < 0 ? Py_NewRef(Py_None) : PyLong_FromLongLong(size);
}

static PyObject *describe_port(const tenon_port *port) {
    PyObject *shape = PyList_New(0);
    if (!shape)
        return NULL;
    for (int dim = 0; dim < tenon_port_rank(port); dim++)
        if (append(shape, size_of(port, dim)) < 0)
            return discard(shape);
    tenon_dtype dtype;
    return Py_BuildValue("NNNz", decode(tenon_port_name(port)), decode(tenon_port_type(port)),
                         shape, tenon_port_dtype(port, &dtype) ? tenon_dtype_name(dtype) : NULL);
}

PyObject *program_ports(PyObject *self, PyObject *are_outputs) {
    const tenon_model *model = ((Program *)self)->model;
    const tenon_port *(*port)(const tenon_model *, size_t) =
        are_outputs == Py_True ? tenon_model_output_port : tenon_model_input_port;
    PyObject *ports = PyList_New(0);
    if (!ports)
        return NULL;
    for (size_t i = 0; port(model, i); i++)
        if (append(ports, describe_port(port(model, i))) < 0)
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

PyObject *program_has_data_files(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return PyBool_FromLong(tenon_model_data_file(((Program *)self)->model, 0) != NULL);
}
