// NumPy's arrays, read through the buffer protocol and made by the functions of _core/arrays.py.
#include "values.h"

#include <string.h>

static PyObject *array_type; // numpy.ndarray
static PyObject *dtypes;     // a tuple: NumPy's dtype, or None, for each number of a tenon_dtype

// `format` is in the notation of Python's struct module. A byte order other than ours is refused.
static bool parse_format(const char *format, Py_ssize_t item_bytes, tenon_dtype *dtype) {
    static const struct {
        const char *letters;
        tenon_dtype dtype;
    } known[] = {
        {"f", TENON_FLOAT32}, {"d", TENON_FLOAT64}, {"e", TENON_FLOAT16},
        {"?", TENON_BOOL},    {"B", TENON_UINT8},   {"b", TENON_INT8},
        {"h", TENON_INT16},   {"il", TENON_INT32},  {"lq", TENON_INT64},
    };
    *dtype = item_bytes == 8 ? TENON_COMPLEX64 : TENON_COMPLEX128;
    if (!strcmp(format, "Zf") || !strcmp(format, "Zd"))
        return true;
    *dtype = TENON_BFLOAT16;
    if (strlen(format) != 1)
        return !strcmp(format, "T{H:bfloat16:}") && item_bytes == 2;
    for (size_t i = 0; i < sizeof known / sizeof known[0]; i++) {
        *dtype = known[i].dtype;
        if (strchr(known[i].letters, format[0]) && tenon_dtype_size(*dtype) == (size_t)item_bytes)
            return true;
    }
    return false;
}

static Reading read_buffer(const Py_buffer *buffer, Array *array) {
    // Any graph may write to its arguments, so read-only memory is never handed over.
    if (buffer->readonly || buffer->ndim > MAX_RANK ||
        !parse_format(buffer->format, buffer->itemsize, &array->dtype) ||
        (uintptr_t)buffer->buf % (size_t)buffer->itemsize != 0)
        return READ_NEEDS_COPY;
    array->device = TENON_CPU;
    array->rank = buffer->ndim;
    array->data = buffer->buf;
    for (int axis = 0; axis < buffer->ndim; axis++) {
        if (buffer->strides[axis] < 0 || buffer->strides[axis] % buffer->itemsize != 0)
            return READ_NEEDS_COPY;
        array->sizes[axis] = buffer->shape[axis];
        array->strides[axis] = buffer->strides[axis] / buffer->itemsize;
    }
    return READ_ARRAY;
}

static bool is_array(PyObject *object) {
    return array_type && PyObject_TypeCheck(object, (PyTypeObject *)array_type);
}

static Reading read_array(PyObject *object, Array *array) {
    if (!is_array(object))
        return READ_OTHER;
    Py_buffer buffer;
    if (PyObject_GetBuffer(object, &buffer, PyBUF_RECORDS_RO) < 0) {
        PyErr_Clear();
        return READ_NEEDS_COPY; // where _core/arrays.py says what is wrong with the dtype
    }
    Reading reading = read_buffer(&buffer, array);
    PyBuffer_Release(&buffer); // the memory lives as long as the array
    return reading;
}

static bool is_row_major(const Array *array) {
    int64_t stride = 1;
    for (int axis = array->rank - 1; axis >= 0; stride *= array->sizes[axis--])
        if (array->strides[axis] != stride)
            return false;
    return stride > 0;
}

// The usual layout needs no Python code, which would take longer than a small model does.
static PyObject *make_array(const Array *array) {
    PyObject *dtype = PyTuple_GetItem(dtypes, array->dtype);
    PyObject *sizes = tuple_of_integers(array->sizes, array->rank);
    if (dtype != Py_None && is_row_major(array))
        return PyObject_CallFunction(array_type, "NO", sizes, dtype);
    return PyObject_CallMethod(numpy_framework.module, "empty", "sNN",
                               tenon_dtype_name(array->dtype), sizes,
                               tuple_of_integers(array->strides, array->rank));
}

PyObject *numpy_refuse_device(tenon_device device) {
    return PyObject_CallMethod(numpy_framework.module, "refuse_device", "N",
                               PyUnicode_FromFormat("cuda:%d", device - TENON_CUDA(0)));
}

static PyObject *allocate_array(Array *array) {
    if (array->device != TENON_CPU)
        return numpy_refuse_device(array->device);
    PyObject *object = make_array(array);
    Py_buffer buffer;
    if (!object || PyObject_GetBuffer(object, &buffer, PyBUF_STRIDED) < 0) {
        Py_XDECREF(object);
        return NULL;
    }
    array->data = buffer.buf;
    PyBuffer_Release(&buffer);
    return object;
}

static PyObject *view_array(PyObject *base, const Array *array, int64_t offset) {
    return PyObject_CallMethod(numpy_framework.module, "view", "OsNNL", base,
                               tenon_dtype_name(array->dtype),
                               tuple_of_integers(array->sizes, array->rank),
                               tuple_of_integers(array->strides, array->rank), (long long)offset);
}

static int write_back(PyObject *array) {
    return take_truth(PyObject_CallMethod(numpy_framework.module, "write_back", "(O)", array));
}

Framework numpy_framework = {
    .read = read_array,
    .owns = is_array,
    .allocate = allocate_array,
    .view = view_array,
    .note_write = write_back,
};

PyObject *numpy_connect(PyObject *Py_UNUSED(module), PyObject *source) {
    dtypes = PyObject_GetAttrString(source, "dtypes");
    array_type = dtypes ? PyObject_GetAttrString(source, "array_type") : NULL;
    if (!array_type)
        return NULL;
    numpy_framework.module = Py_NewRef(source);
    Py_RETURN_NONE;
}
