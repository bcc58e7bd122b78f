// The library's functions on Graph text and on operators, such as tenon_rewrite with a filter that
// is written in Python.
#include "values/values.h"

// (name, target, type, is_constant, value). The value of a constant tensor is a NumPy array.
static PyObject *describe_value(const tenon_match *match, size_t index) {
    const tenon_value *constant = tenon_match_constant(match, index);
    return Py_BuildValue("sssON", tenon_match_name(match, index), tenon_match_target(match, index),
                         tenon_match_type(match, index), constant ? Py_True : Py_False,
                         constant ? value_to_object(&numpy_framework, constant)
                                  : Py_NewRef(Py_None));
}

static PyObject *describe_match(const tenon_match *match) {
    size_t count = tenon_match_count(match);
    PyObject *values = PyList_New((Py_ssize_t)count);
    if (!values)
        return NULL;
    for (size_t i = 0; i < count; i++) {
        PyObject *value = describe_value(match, i);
        if (!value || PyList_SetItem(values, (Py_ssize_t)i, value) < 0)
            return discard(values);
    }
    return values;
}

// A filter cannot stop the rewrite, so after an exception it refuses every match.
static bool call_filter(void *filter, const tenon_match *match) {
    return !PyErr_Occurred() &&
           take_truth(PyObject_CallFunction(filter, "(N)", describe_match(match))) > 0;
}

PyObject *rewrite_graph(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *graph, *pattern, *replacement;
    PyObject *filter;
    if (!PyArg_ParseTuple(arguments, "sssO:rewrite", &graph, &pattern, &replacement, &filter))
        return NULL;
    char *text = NULL;
    tenon_status status = tenon_rewrite(graph, pattern, replacement,
                                        filter == Py_None ? NULL : call_filter, filter, &text);
    if (check_status(status) == 0 && !PyErr_Occurred())
        return take_text(text);
    tenon_text_free(text);
    return NULL;
}

PyObject *restore_writes(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *graph;
    int results_may_alias;
    if (!PyArg_ParseTuple(arguments, "sp:restore_writes", &graph, &results_may_alias))
        return NULL;
    char *text = NULL;
    tenon_status status = tenon_restore_writes(graph, results_may_alias, &text);
    return check_status(status) < 0 ? NULL : take_text(text);
}

// Takes a byte for each operand's kind, and gives a byte for each operand's effects.
PyObject *operator_effects_of(PyObject *Py_UNUSED(module), PyObject *arguments) {
    enum { MOST_OPERANDS = 64 }; // PyTorch's limit for a schema
    const char *name;
    PyObject *given;
    if (!PyArg_ParseTuple(arguments, "sS:operator_effects", &name, &given))
        return NULL;
    Py_ssize_t count = PyBytes_Size(given);
    if (count > MOST_OPERANDS)
        return PyErr_Format(PyExc_ValueError, "%s has too many operands", name);
    tenon_kind kinds[MOST_OPERANDS];
    for (int i = 0; i < count; i++)
        kinds[i] = (tenon_kind)PyBytes_AsString(given)[i];
    unsigned effects[MOST_OPERANDS];
    if (check_status(tenon_operator_effects(name, kinds, (int)count, effects)) < 0)
        return NULL;
    char answer[MOST_OPERANDS];
    for (int i = 0; i < count; i++)
        answer[i] = (char)effects[i];
    return PyBytes_FromStringAndSize(answer, count);
}
