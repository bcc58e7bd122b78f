// Runs a node that Tenon lacks by calling a Python function, which _bridge/host.py finds.
#include "program.h"

#include <string.h>

// Gives None if nothing can run the node.
static PyObject *function_for(const Program *program, const Framework *framework,
                              const tenon_host_call *call) {
    bool uses_numpy = framework == &numpy_framework;
    PyObject *key = PyLong_FromSize_t(2 * tenon_host_call_node(call) + uses_numpy);
    if (!key)
        return NULL;
    PyObject *function = Py_XNewRef(PyDict_GetItem(program->found_operators, key));
    if (!function) {
        const tenon_value *overload = tenon_host_call_attribute(call, "overload");
        const tenon_value *keywords = tenon_host_call_attribute(call, "keywords");
        function = PyObject_CallFunction(
            program->find_operator, "szzO", tenon_host_call_operator(call),
            overload ? tenon_value_string(overload) : NULL,
            keywords ? tenon_value_string(keywords) : NULL, uses_numpy ? Py_True : Py_False);
        if (function && PyDict_SetItem(program->found_operators, key, function) < 0)
            Py_CLEAR(function);
    }
    Py_DECREF(key);
    return function;
}

static PyObject *collect_arguments(const Framework *framework, const Lender *lender,
                                   tenon_host_call *call) {
    size_t count = tenon_host_call_argument_count(call);
    PyObject *arguments = PyTuple_New((Py_ssize_t)count);
    if (!arguments)
        return NULL;
    for (size_t i = 0; i < count; i++) {
        PyObject *argument = value_to_operand(framework, lender, tenon_host_call_argument(call, i));
        if (!argument || PyTuple_SetItem(arguments, (Py_ssize_t)i, argument) < 0)
            return discard(arguments);
    }
    return arguments;
}

// Operators such as resize_, and those with `out=`, may move a tensor or change its shape. PyTorch
// gives no address for an empty tensor, so only its shape counts.
static int follow_resizes(tenon_host_call *call, PyObject *arguments) {
    for (size_t i = 0; i < tenon_host_call_argument_count(call); i++) {
        tenon_value *value = tenon_host_call_argument(call, i);
        if (tenon_value_kind(value) != TENON_KIND_TENSOR || !tenon_value_handle(value))
            continue;
        Array array;
        Reading reading = torch_framework.read(PyTuple_GetItem(arguments, (Py_ssize_t)i), &array);
        if (reading == READ_FAILED)
            return -1;
        if (reading != READ_ARRAY ||
            ((tenon_value_data(value) == array.data || array_is_empty(&array)) &&
             value_has_layout(value, &array)))
            continue;
        if (check_status(tenon_host_call_update_tensor(call, value, array.rank, array.sizes,
                                                       array.strides, array.data)) < 0)
            return -1;
    }
    return 0;
}

static int set_result(const Framework *framework, tenon_host_call *call, size_t index,
                      PyObject *object, PyObject *arguments) {
    tenon_value *result = tenon_host_call_result(call, index);
    // An in-place operator returns its argument, and Tenon should know that they are one tensor.
    for (size_t i = 0; i < tenon_host_call_argument_count(call); i++) {
        const tenon_value *argument = tenon_host_call_argument(call, i);
        if (object == PyTuple_GetItem(arguments, (Py_ssize_t)i) && tenon_value_handle(argument)) {
            tenon_value_assign(result, argument);
            return 0;
        }
    }
    return value_own(framework, result, object);
}

static int set_results(const Framework *framework, tenon_host_call *call, PyObject *returned,
                       PyObject *arguments) {
    size_t count = tenon_host_call_result_count(call);
    if (count <= 1)
        return count == 0 ? 0 : set_result(framework, call, 0, returned, arguments);
    if (!PyTuple_Check(returned) || (size_t)PyTuple_Size(returned) != count) {
        PyErr_Format(PyExc_TypeError, "%s does not return the %zu values that the graph expects",
                     tenon_host_call_operator(call), count);
        return -1;
    }
    for (size_t i = 0; i < count; i++)
        if (set_result(framework, call, i, PyTuple_GetItem(returned, (Py_ssize_t)i), arguments) < 0)
            return -1;
    return 0;
}

// For a tensor in Tenon's own memory, Python gets a copy. Returns whether the operator left that
// copy unchanged. A borrower checks its own loans.
static bool is_intact(const Framework *framework, const tenon_value *value, PyObject *object) {
    tenon_kind kind = tenon_value_kind(value);
    if (kind == TENON_KIND_LIST && PyList_Size(object) == (Py_ssize_t)tenon_value_count(value))
        for (size_t i = 0; i < tenon_value_count(value); i++)
            if (!is_intact(framework, tenon_value_item(value, i),
                           PyList_GetItem(object, (Py_ssize_t)i)))
                return false;
    if (kind != TENON_KIND_TENSOR || tenon_value_handle(value) || !tenon_value_count(value) ||
        (value_is_lent(value) && !framework->owns(object)))
        return true;
    Array copy;
    if (framework->read(object, &copy) != READ_ARRAY || copy.rank != tenon_value_rank(value))
        return false;
    for (int d = 0; d < copy.rank; d++) {
        // NumPy may give a dimension of size 1 another stride.
        if (copy.sizes[d] != tenon_value_sizes(value)[d] ||
            (copy.sizes[d] > 1 && copy.strides[d] != tenon_value_strides(value)[d]))
            return false;
    }
    return !memcmp(copy.data, tenon_value_data(value), array_span(&copy));
}

// A custom operator's schema may fail to say that it writes. The loaders know PyTorch's own.
static int refuse_lost_writes(const Framework *framework, tenon_host_call *call,
                              PyObject *arguments) {
    if (!strncmp(tenon_host_call_operator(call), "aten::", strlen("aten::")))
        return 0;
    for (size_t i = 0; i < tenon_host_call_argument_count(call); i++) {
        if (is_intact(framework, tenon_host_call_argument(call, i),
                      PyTuple_GetItem(arguments, (Py_ssize_t)i)))
            continue;
        if (!PyErr_Occurred())
            PyErr_Format(
                PyExc_RuntimeError,
                "%s wrote to its operand %zu, which is a constant of the model; if that is "
                "a weight, declare the write in the operator's schema",
                tenon_host_call_operator(call), i);
        return -1;
    }
    return 0;
}

static bool has_lent_weight(const tenon_value *value) {
    for (size_t i = 0; tenon_value_item(value, i); i++)
        if (value_is_lent(tenon_value_item(value, i)))
            return true;
    return value_is_lent(value);
}

// What to call in the function's place, if it is to be lent weights. NULL is no error.
static PyObject *find_borrower(PyObject *function, tenon_host_call *call) {
    for (size_t i = 0; i < tenon_host_call_argument_count(call); i++) {
        if (!has_lent_weight(tenon_host_call_argument(call, i)))
            continue;
        PyObject *borrower = PyObject_GetAttrString(function, "borrower");
        PyErr_Clear();
        return borrower;
    }
    return NULL;
}

static int call_function(const Program *program, const Framework *framework, PyObject *function,
                         tenon_host_call *call) {
    Lender lender = {find_borrower(function, call), (PyObject *)program};
    PyObject *arguments = collect_arguments(framework, lender.borrower ? &lender : NULL, call);
    function = lender.borrower ? lender.borrower : function;
    PyObject *returned = arguments ? PyObject_CallObject(function, arguments) : NULL;
    int result = returned ? refuse_lost_writes(framework, call, arguments) : -1;
    if (result == 0 && framework == &torch_framework)
        result = follow_resizes(call, arguments);
    if (result == 0)
        result = set_results(framework, call, returned, arguments);
    Py_XDECREF(returned);
    Py_XDECREF(arguments);
    Py_XDECREF(lender.borrower);
    return result;
}

// Whether the operator takes or gives a position that is counted from the start of a storage.
static bool counts_from_storage(tenon_host_call *call) {
    const char *name = tenon_host_call_operator(call);
    size_t count = tenon_host_call_argument_count(call);
    if (strstr(name, "aten::as_strided"))
        return count &&
               tenon_value_kind(tenon_host_call_argument(call, count - 1)) == TENON_KIND_INT;
    return strstr(name, "storage_offset") || (!strcmp(name, "aten::set_") && count > 2);
}

// PyTorch gets a copy of a tensor in Tenon's memory, or a tensor made from a NumPy array, in a new
// storage that starts at its first element. Positions in the original storage are then wrong.
static bool would_misplace_view(const Framework *framework, tenon_host_call *call) {
    for (size_t i = 0; i < tenon_host_call_argument_count(call); i++) {
        const tenon_value *value = tenon_host_call_argument(call, i);
        int64_t offset = 0;
        if (tenon_value_is_view(value, &offset) && offset &&
            (framework == &numpy_framework || !tenon_value_handle(value)))
            return counts_from_storage(call);
    }
    return false;
}

// For the same reason, two of them never seem to share a storage.
static bool would_hide_sharing(const Framework *framework, tenon_host_call *call) {
    if (strcmp(tenon_host_call_operator(call), "aten::is_set_to") != 0)
        return false;
    if (framework == &numpy_framework)
        return true;
    for (size_t i = 0; i < tenon_host_call_argument_count(call); i++)
        if (tenon_value_handle(tenon_host_call_argument(call, i)))
            return false;
    return true;
}

tenon_status host_run(const Program *program, const Framework *framework, tenon_host_call *call) {
    if (would_hide_sharing(framework, call)) {
        PyErr_SetString(PyExc_NotImplementedError,
                        "is_set_to cannot compare two weights or arrays, because PyTorch is given "
                        "each in a storage of its own; use `is`");
        return TENON_ERROR_HOST;
    }
    PyObject *function = function_for(program, framework, call);
    if (!function)
        return TENON_ERROR_HOST;
    tenon_status status = TENON_ERROR_UNSUPPORTED;
    if (function != Py_None && !would_misplace_view(framework, call))
        status =
            call_function(program, framework, function, call) == 0 ? TENON_OK : TENON_ERROR_HOST;
    Py_DECREF(function);
    return status;
}

// An exception cannot stop the loader from here, so it counts as false, which is always safe.
bool host_only_reads(void *context, const char *name, size_t position, const char *keyword) {
    PyGILState_STATE state = PyGILState_Ensure();
    int answer =
        take_truth(PyObject_CallFunction(context, "snz", name, (Py_ssize_t)position, keyword));
    if (answer < 0)
        PyErr_WriteUnraisable(context);
    PyGILState_Release(state);
    return answer > 0;
}
