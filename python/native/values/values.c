// Python objects as Tenon's values, and back. The handle of a tensor or opaque value is its
// Python object, so an argument that comes back as a result is the very same object.
#include "values.h"

#include <string.h>

// ---- Arrays and operands ----

void array_set_layout(Array *array, tenon_device device, tenon_dtype dtype, int rank,
                      const int64_t *sizes, const int64_t *strides) {
    array->device = device;
    array->dtype = dtype;
    array->rank = rank;
    for (int axis = 0; axis < rank; axis++) {
        array->sizes[axis] = sizes[axis];
        array->strides[axis] = strides[axis];
    }
}

bool array_is_empty(const Array *array) {
    for (int axis = 0; axis < array->rank; axis++)
        if (array->sizes[axis] == 0)
            return true;
    return false;
}

size_t array_span(const Array *array) {
    int64_t last = 0;
    for (int axis = 0; axis < array->rank; axis++)
        last += (array->sizes[axis] - 1) * array->strides[axis];
    return array_is_empty(array) ? 0 : (size_t)(last + 1) * tenon_dtype_size(array->dtype);
}

PyObject *tuple_of_integers(const int64_t *integers, int count) {
    PyObject *tuple = PyTuple_New(count);
    if (!tuple)
        return NULL;
    for (int i = 0; i < count; i++) {
        PyObject *item = PyLong_FromLongLong(integers[i]);
        if (!item || PyTuple_SetItem(tuple, i, item) < 0)
            return discard(tuple);
    }
    return tuple;
}

void operands_init(Operands *operands) {
    operands->items = operands->first;
    operands->count = 0;
    operands->capacity = sizeof operands->first / sizeof operands->first[0];
}

Operand *operands_add(Operands *operands, const Framework *framework, PyObject *object) {
    if (operands->count == operands->capacity) {
        Operand *items =
            scratch_grow(operands->items, operands->first, &operands->capacity, sizeof *items);
        if (!items)
            return (Operand *)PyErr_NoMemory();
        operands->items = items;
    }
    Operand *operand = &operands->items[operands->count++];
    operand->object = Py_NewRef(object);
    operand->reading = framework->read(object, &operand->array);
    return operand->reading == READ_FAILED ? NULL : operand;
}

void operands_truncate(Operands *operands, size_t count) {
    while (operands->count > count)
        Py_DECREF(operands->items[--operands->count].object);
}

void operands_free(Operands *operands) {
    operands_truncate(operands, 0);
    scratch_free(operands->items, operands->first, operands->capacity * sizeof(Operand));
}

// ---- From Python ----

// Called with or without the GIL.
static void release_object(void *handle) {
    PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF((PyObject *)handle);
    PyGILState_Release(state);
}

static int set_opaque(tenon_value *value, PyObject *object, bool owns) {
    if (check_status(tenon_value_set_opaque(value, object, owns ? release_object : NULL)) < 0)
        return -1;
    if (owns)
        Py_INCREF(object);
    return 0;
}

static int set_tensor(tenon_value *value, PyObject *object, const Array *array, bool owns) {
    if (check_status(tenon_value_set_tensor(value, array->dtype, array->rank, array->sizes,
                                            array->strides, array->data, object,
                                            owns ? release_object : NULL)) < 0)
        return -1;
    if (owns)
        Py_INCREF(object);
    return array->device == TENON_CPU ? 0
                                      : check_status(tenon_value_set_device(value, array->device));
}

static int set_copy(const Framework *framework, tenon_value *value, PyObject *tensor) {
    PyObject *copy = PyObject_CallMethod(framework->module, "usable_copy", "(O)", tensor);
    int result = copy ? value_own(framework, value, copy) : -1;
    Py_XDECREF(copy);
    return result;
}

static int set_integer(tenon_value *value, PyObject *object, bool owns) {
    int overflow;
    long long number = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow)
        return set_opaque(value, object, owns);
    if (number == -1 && PyErr_Occurred())
        return -1;
    tenon_value_set_int(value, number);
    return 0;
}

static int set_float(tenon_value *value, PyObject *object) {
    double number = PyFloat_AsDouble(object);
    if (number == -1.0 && PyErr_Occurred())
        return -1;
    tenon_value_set_float(value, number);
    return 0;
}

static int set_string(tenon_value *value, PyObject *object) {
    Py_ssize_t length;
    const char *text = PyUnicode_AsUTF8AndSize(object, &length);
    return text ? check_status(tenon_value_set_string(value, text, (size_t)length)) : -1;
}

static int set_items(const Framework *framework, tenon_value *value, PyObject *items,
                     bool is_list) {
    size_t count = (size_t)PyTuple_Size(items);
    if (check_status((is_list ? tenon_value_set_list : tenon_value_set_tuple)(value, count)) < 0)
        return -1;
    for (size_t i = 0; i < count; i++) {
        PyObject *item = PyTuple_GetItem(items, (Py_ssize_t)i);
        if (value_own(framework, tenon_value_item(value, i), item) < 0)
            return -1;
    }
    return 0;
}

static int set_pairs(const Framework *framework, tenon_value *value, PyObject *pairs) {
    size_t count = (size_t)PyList_Size(pairs);
    if (check_status(tenon_value_set_dict(value, count)) < 0)
        return -1;
    for (size_t i = 0; i < count; i++) {
        PyObject *key, *item;
        if (!PyArg_ParseTuple(PyList_GetItem(pairs, (Py_ssize_t)i), "OO", &key, &item) ||
            value_own(framework, tenon_value_key(value, i), key) < 0 ||
            value_own(framework, tenon_value_item(value, i), item) < 0)
            return -1;
    }
    return 0;
}

// The items are owned, because another thread could take them out of the container during the run.
// An OrderedDict may have another order than the dict beneath it, so the mapping itself is asked.
static int set_container(const Framework *framework, tenon_value *value, PyObject *object) {
    bool is_dict = PyDict_Check(object);
    PyObject *items = is_dict ? PyMapping_Items(object) : PySequence_Tuple(object);
    if (!items || Py_EnterRecursiveCall(is_dict ? " while passing a dict to Tenon"
                                                : " while passing a list to Tenon")) {
        Py_XDECREF(items);
        return -1;
    }
    int result = is_dict ? set_pairs(framework, value, items)
                         : set_items(framework, value, items, PyList_Check(object));
    Py_LeaveRecursiveCall();
    Py_DECREF(items);
    return result;
}

static bool has_plain_keys(PyObject *dict) {
    PyObject *key;
    for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &key, NULL);)
        if (!PyUnicode_Check(key) && !PyLong_Check(key) && !PyFloat_Check(key))
            return false;
    return true;
}

// Whether the object is of a class in Python's `numbers` module, as NumPy's scalars are.
static bool is_number(PyObject *object, const char *class_name) {
    if (!PyNumber_Check(object))
        return false;
    PyObject *numbers = PyImport_ImportModule("numbers");
    PyObject *number_class = numbers ? PyObject_GetAttrString(numbers, class_name) : NULL;
    bool result = number_class && PyObject_IsInstance(object, number_class) == 1;
    PyErr_Clear();
    Py_XDECREF(number_class);
    Py_XDECREF(numbers);
    return result;
}

static int set_other(const Framework *framework, tenon_value *value, PyObject *object, bool owns) {
    if (object == Py_None) {
        tenon_value_set_none(value);
        return 0;
    }
    if (PyBool_Check(object)) {
        tenon_value_set_bool(value, object == Py_True);
        return 0;
    }
    if (PyFloat_Check(object))
        return set_float(value, object);
    if (PyLong_Check(object) || is_number(object, "Integral"))
        return set_integer(value, object, owns);
    if (PyUnicode_Check(object))
        return set_string(value, object);
    if (PyComplex_Check(object))
        return check_status(tenon_value_set_complex(value, PyComplex_RealAsDouble(object),
                                                    PyComplex_ImagAsDouble(object)));
    if (PyList_Check(object) || PyTuple_Check(object) ||
        (PyDict_Check(object) && has_plain_keys(object)))
        return set_container(framework, value, object);
    return is_number(object, "Real") ? set_float(value, object) : set_opaque(value, object, owns);
}

int value_set(const Framework *framework, tenon_value *value, const Operand *operand, bool owns) {
    switch (operand->reading) {
    case READ_ARRAY: return set_tensor(value, operand->object, &operand->array, owns);
    case READ_OTHER: return set_other(framework, value, operand->object, owns);
    case READ_OPAQUE: return set_opaque(value, operand->object, owns);
    case READ_NEEDS_COPY: return set_copy(framework, value, operand->object);
    case READ_FAILED: break;
    }
    return -1;
}

int value_own(const Framework *framework, tenon_value *value, PyObject *object) {
    Operand operand;
    operand.object = object;
    operand.reading = framework->read(object, &operand.array);
    return value_set(framework, value, &operand, true);
}

tenon_status value_allocate(const Framework *framework, tenon_value *value, tenon_device device,
                            tenon_dtype dtype, int rank, const int64_t *sizes,
                            const int64_t *strides) {
    Array array;
    array_set_layout(&array, device, dtype, rank, sizes, strides);
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *tensor = allocate_recycled(framework, &array);
    int result = tensor ? set_tensor(value, tensor, &array, true) : -1;
    Py_XDECREF(tensor);
    PyGILState_Release(state);
    return result == 0 ? TENON_OK : TENON_ERROR_HOST;
}

// The handle is a tuple that holds the tensor, which tells a weight from a tensor of the caller's.
tenon_status value_allocate_weight(void *Py_UNUSED(unused), tenon_value *value, tenon_device device,
                                   tenon_dtype dtype, int rank, const int64_t *sizes,
                                   const int64_t *strides) {
    Array array;
    array_set_layout(&array, device, dtype, rank, sizes, strides);
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *holder = Py_BuildValue("(N)", torch_framework.allocate(&array));
    int result = holder ? set_tensor(value, holder, &array, true) : -1;
    Py_XDECREF(holder);
    PyGILState_Release(state);
    return result == 0 ? TENON_OK : TENON_ERROR_HOST;
}

// ---- To Python ----

static void array_describe(Array *array, const tenon_value *value) {
    array_set_layout(array, tenon_value_device(value), tenon_value_dtype(value),
                     tenon_value_rank(value), tenon_value_sizes(value), tenon_value_strides(value));
}

bool value_has_layout(const tenon_value *value, const Array *array) {
    size_t bytes = (size_t)array->rank * sizeof(int64_t);
    return tenon_value_rank(value) == array->rank &&
           memcmp(tenon_value_sizes(value), array->sizes, bytes) == 0 &&
           memcmp(tenon_value_strides(value), array->strides, bytes) == 0;
}

static tenon_dtype real_part(tenon_dtype dtype) {
    if (dtype == TENON_COMPLEX64)
        return TENON_FLOAT32;
    return dtype == TENON_COMPLEX128 ? TENON_FLOAT64 : dtype;
}

bool value_lies_in(const tenon_value *value, const Array *handle) {
    int64_t offset = 0;
    bool is_view = tenon_value_is_view(value, &offset);
    tenon_dtype dtype = tenon_value_dtype(value);
    tenon_dtype unit = dtype == handle->dtype ? dtype : real_part(dtype);
    uintptr_t start = (uintptr_t)handle->data + (uintptr_t)offset * tenon_dtype_size(unit);
    return (dtype == handle->dtype || (is_view && unit == real_part(handle->dtype))) &&
           tenon_value_device(value) == handle->device &&
           (uintptr_t)tenon_value_data(value) == start &&
           (is_view || value_has_layout(value, handle));
}

// For Tenon's own memory, such as a file's weights, which Python must neither write nor outlive.
static PyObject *copy_to_object(const Framework *framework, const tenon_value *value) {
    Array array;
    array_describe(&array, value);
    // Whatever a run puts on a GPU for Python to see comes from the allocator, and has a handle.
    if (array.device != TENON_CPU)
        return PyErr_Format(PyExc_SystemError, "Tenon gave a tensor in its own memory on a GPU");
    PyObject *copy = framework->allocate(&array);
    if (copy && !array_is_empty(&array))
        memcpy(array.data, tenon_value_data(value), array_span(&array));
    return copy;
}

// The handle's tensor, or the view of it that the value is. This takes the reference to `base`.
static PyObject *as_viewed(const Framework *framework, const tenon_value *value, PyObject *base) {
    int64_t offset = 0;
    if (!base || !tenon_value_is_view(value, &offset))
        return base;
    Array array;
    array_describe(&array, value);
    PyObject *view = framework->view(base, &array, offset);
    Py_DECREF(base);
    return view;
}

typedef struct Conversion {
    const Framework *framework;
    bool lends_weights;
    const Lender *lender; // or NULL
} Conversion;

static PyObject *to_object(Conversion how, const tenon_value *value);

static PyObject *weight_to_object(Conversion how, const tenon_value *value, PyObject *holder) {
    PyObject *weight = as_viewed(how.framework, value, Py_NewRef(PyTuple_GetItem(holder, 0)));
    if (!weight || how.lends_weights)
        return weight;
    PyObject *copy = PyObject_CallMethod(how.framework->module, "copy_with_strides", "(O)", weight);
    Py_DECREF(weight);
    return copy;
}

// Below this, a copy takes less time than the Python code that manages a loan.
enum { SMALLEST_LOAN = 256 << 10 };

bool value_is_lent(const tenon_value *value) {
    if (!tenon_value_is_constant(value) || tenon_value_handle(value) ||
        tenon_value_device(value) != TENON_CPU)
        return false;
    Array array;
    array_describe(&array, value);
    return array_span(&array) >= SMALLEST_LOAN;
}

static PyObject *loan_of(const Lender *lender, const tenon_value *value) {
    Array array;
    array_describe(&array, value);
    return PyObject_CallMethod(lender->borrower, "loan_type", "NnsNNO",
                               PyLong_FromVoidPtr(tenon_value_data(value)),
                               (Py_ssize_t)array_span(&array), tenon_dtype_name(array.dtype),
                               tuple_of_integers(array.sizes, array.rank),
                               tuple_of_integers(array.strides, array.rank), lender->owner);
}

static PyObject *tensor_to_object(Conversion how, const tenon_value *value) {
    const Framework *framework = how.framework;
    PyObject *handle = tenon_value_handle(value);
    if (how.lender && value_is_lent(value))
        return loan_of(how.lender, value);
    if (!handle)
        return copy_to_object(framework, value);
    if (PyTuple_CheckExact(handle))
        return weight_to_object(how, value, handle);
    // A model's state may hold tensors from a call that used the other framework.
    return as_viewed(framework, value,
                     framework->owns(handle)
                         ? Py_NewRef(handle)
                         : PyObject_CallMethod(framework->module, "adopt", "(O)", handle));
}

static PyObject *sequence_to_object(Conversion how, const tenon_value *value) {
    bool is_list = tenon_value_kind(value) == TENON_KIND_LIST;
    Py_ssize_t count = (Py_ssize_t)tenon_value_count(value);
    PyObject *sequence = is_list ? PyList_New(count) : PyTuple_New(count);
    if (!sequence)
        return NULL;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *item = to_object(how, tenon_value_item(value, (size_t)i));
        if (!item || (is_list ? PyList_SetItem : PyTuple_SetItem)(sequence, i, item) < 0)
            return discard(sequence);
    }
    return sequence;
}

static PyObject *dict_to_object(Conversion how, const tenon_value *value) {
    PyObject *dict = PyDict_New();
    if (!dict)
        return NULL;
    for (size_t i = 0; i < tenon_value_count(value); i++) {
        PyObject *key = to_object(how, tenon_value_key(value, i));
        PyObject *item = key ? to_object(how, tenon_value_item(value, i)) : NULL;
        if (put_item(dict, key, item) < 0)
            return discard(dict);
    }
    return dict;
}

static PyObject *container_to_object(Conversion how, const tenon_value *value) {
    bool is_dict = tenon_value_kind(value) == TENON_KIND_DICT;
    if (Py_EnterRecursiveCall(is_dict ? " while taking a dict from Tenon"
                                      : " while taking a list from Tenon"))
        return NULL;
    PyObject *container = (is_dict ? dict_to_object : sequence_to_object)(how, value);
    Py_LeaveRecursiveCall();
    return container;
}

static PyObject *to_object(Conversion how, const tenon_value *value) {
    switch (tenon_value_kind(value)) {
    case TENON_KIND_TENSOR: return tensor_to_object(how, value);
    case TENON_KIND_NONE: Py_RETURN_NONE;
    case TENON_KIND_BOOL: return PyBool_FromLong(tenon_value_bool(value));
    case TENON_KIND_INT: return PyLong_FromLongLong(tenon_value_int(value));
    case TENON_KIND_FLOAT: return PyFloat_FromDouble(tenon_value_float(value));
    case TENON_KIND_COMPLEX:
        return PyComplex_FromDoubles(tenon_value_float(tenon_value_item(value, 0)),
                                     tenon_value_float(tenon_value_item(value, 1)));
    case TENON_KIND_STRING:
        return PyUnicode_DecodeUTF8(tenon_value_string(value), (Py_ssize_t)tenon_value_count(value),
                                    "replace");
    case TENON_KIND_LIST:
    case TENON_KIND_TUPLE:
    case TENON_KIND_DICT: return container_to_object(how, value);
    case TENON_KIND_OPAQUE: return Py_NewRef((PyObject *)tenon_value_handle(value));
    }
    return PyErr_Format(PyExc_TypeError, "Tenon gave a value of an unknown kind");
}

PyObject *value_to_object(const Framework *framework, const tenon_value *value) {
    return to_object((Conversion){framework, .lends_weights = false}, value);
}

PyObject *value_to_operand(const Framework *framework, const Lender *lender,
                           const tenon_value *value) {
    return to_object((Conversion){framework, .lends_weights = true, lender}, value);
}
