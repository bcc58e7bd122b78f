// Steps: what a call computes from its numbers and from Python's state, before its program runs.
// Each calls one of Python's built-in functions, such as `operator.mod`, so it means what the
// captured code meant and runs no Python code. Its result is one more operand, which later steps
// and the program can use. A step that the code took a decision on must give what it gave then.
#include "dispatch.h"

enum { MOST_ARGUMENTS = 3 };

typedef struct Argument {
    PyObject *constant; // or NULL
    size_t operand;
} Argument;

struct Step {
    PyObject *function; // or None, which gives the call's arguments and keywords
    Argument arguments[MOST_ARGUMENTS];
    size_t argument_count;
    PyObject *expected; // NULL if any result will do
};

static PyObject *evaluate(const Step *step, const Call *call) {
    if (step->function == Py_None)
        return PyTuple_Pack(2, call->arguments, call->keywords ? call->keywords : Py_None);
    const Operands *operands = &call->operands;
    PyObject *values[MOST_ARGUMENTS] = {NULL};
    for (size_t i = 0; i < step->argument_count; i++) {
        const Argument *argument = &step->arguments[i];
        values[i] =
            argument->constant ? argument->constant : operands->items[argument->operand].object;
    }
    return PyObject_CallFunctionObjArgs(step->function, values[0], values[1], values[2], NULL);
}

int steps_take(const Steps *steps, size_t first, size_t end, Call *call, bool checks) {
    for (size_t i = first; i < end; i++) {
        const Step *step = &steps->items[i];
        PyObject *result = evaluate(step, call);
        if (!result && !checks)
            return -1;
        // If the step raises, capturing again finds out what the code does about it.
        if (!result || (checks && step->expected && !is_same_value(result, step->expected))) {
            Py_XDECREF(result);
            PyErr_Clear();
            return 0;
        }
        bool is_added = operands_add(&call->operands, &torch_framework, result);
        Py_DECREF(result);
        if (!is_added)
            return -1;
    }
    return 1;
}

PyObject *is_new(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *object, *seen, *others;
    if (!PyArg_ParseTuple(arguments, "OO!O!", &object, &PySet_Type, &seen, &PyFrozenSet_Type,
                          &others))
        return NULL;
    PyObject *id = PyLong_FromVoidPtr(object);
    bool is_old = !id || PySet_Contains(seen, id) || PySet_Contains(others, id);
    if (!is_old)
        PySet_Add(seen, id);
    Py_XDECREF(id);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(!is_old);
}

// An argument is the index of an earlier operand, or a tuple that holds a constant.
static int read_argument(Argument *argument, PyObject *description, size_t operand_count) {
    if (PyTuple_Check(description))
        return PyArg_ParseTuple(description, "O", &argument->constant) ? 0 : -1;
    return read_index(description, operand_count, &argument->operand);
}

static int read_step(Step *step, PyObject *description, size_t operand_count) {
    PyObject *arguments;
    if (!PyArg_ParseTuple(description, "OO!|O", &step->function, &PyTuple_Type, &arguments,
                          &step->expected))
        return -1;
    if (Py_SIZE(arguments) > MOST_ARGUMENTS) {
        PyErr_SetString(PyExc_ValueError, "a step has too many arguments");
        return -1;
    }
    step->argument_count = (size_t)Py_SIZE(arguments);
    for (Py_ssize_t i = 0; i < Py_SIZE(arguments); i++)
        if (read_argument(&step->arguments[i], PyTuple_GetItem(arguments, i), operand_count) < 0)
            return -1;
    return 0;
}

int steps_read(Steps *steps, PyObject *descriptions, size_t leaf_count) {
    steps->items = allocate_for(descriptions, sizeof(Step));
    if (!steps->items)
        return -1;
    for (; steps->count < (size_t)Py_SIZE(descriptions); steps->count++) {
        PyObject *description = PyTuple_GetItem(descriptions, (Py_ssize_t)steps->count);
        if (read_step(&steps->items[steps->count], description, leaf_count + steps->count) < 0)
            return -1;
    }
    return 0;
}
