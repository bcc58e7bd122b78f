// Stamps: how a tensor was when it was frozen. PyTorch counts most writes in the tensor's version,
// but not those of fused optimisers, of batch norm to its statistics, or through `.data` or NumPy.
// So a stamp also counts the steps of optimisers, and hashes a sample of the elements.
#include "dispatch.h"

#include <string.h>

enum { NO_VERSION = -1 };

// A buffer that is a vector of up to this size is hashed whole: the statistics of 4,096 channels.
enum { WHOLE_VECTOR_BYTES = 16 << 10 };

// By the address of a tensor that has been stamped, how often an optimiser has stepped it.
static PyObject *step_counts;
static uint64_t all_steps;

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15; // odd, so no change to one word is lost
    return hash ^ hash >> 32;
}

// Four chains, so that the multiplications overlap.
static uint64_t hash_bytes(const unsigned char *bytes, size_t count) {
    uint64_t chains[4] = {0}, words[4];
    size_t done = 0;
    for (; done + sizeof words <= count; done += sizeof words) {
        memcpy(words, bytes + done, sizeof words);
        for (int i = 0; i < 4; i++)
            chains[i] = mix(chains[i], words[i]);
    }
    memset(words, 0, sizeof words);
    memcpy(words, bytes + done, count - done);
    uint64_t hash = 0;
    for (int i = 0; i < 4; i++)
        hash = mix(hash, mix(chains[i], words[i]));
    return hash;
}

// The sampled elements lie along the diagonal from the first to the last. Nothing is folded on a
// GPU, so kernels there read the tensor as it is.
static void choose_sample(Stamp *stamp, bool is_parameter) {
    const Array *array = &stamp->array;
    int64_t element_bytes = (int64_t)tenon_dtype_size(array->dtype);
    stamp->sampling = SAMPLE_NOTHING;
    if (array->device != TENON_CPU || array_is_empty(array))
        return;
    bool is_vector = array->rank == 1 && array->strides[0] == 1;
    bool is_short = is_vector && array->sizes[0] * element_bytes <= WHOLE_VECTOR_BYTES;
    stamp->sampling = is_short && !is_parameter ? SAMPLE_WHOLE : SAMPLE_DIAGONAL;
    for (int64_t i = 0; i < SAMPLED_ELEMENTS; i++) {
        int64_t offset = 0;
        for (int axis = 0; axis < array->rank; axis++)
            offset += (array->sizes[axis] - 1) * i / (SAMPLED_ELEMENTS - 1) * array->strides[axis];
        stamp->offsets[i] = offset * element_bytes;
    }
    stamp->last_byte = element_bytes - 1;
}

static uint64_t sample_of(const Stamp *stamp) {
    const unsigned char *data = stamp->array.data;
    if (stamp->sampling == SAMPLE_WHOLE)
        return hash_bytes(data, (size_t)(stamp->array.sizes[0] * (stamp->last_byte + 1)));
    if (stamp->sampling == SAMPLE_NOTHING)
        return 0;
    uint64_t hash = 0;
    // A small change to a number shows in its lowest byte, and a doubling in the highest two.
    for (int i = 0; i < SAMPLED_ELEMENTS; i++) {
        const unsigned char *element = data + stamp->offsets[i];
        int64_t last = stamp->last_byte;
        uint64_t word = element[0] | element[last] << 8 | element[last - (last > 0)] << 16;
        hash = (hash << 7 | hash >> 57) + word;
    }
    return hash;
}

void stamp_prefetch(const Stamp *stamp) {
    enum { LINE = 64, HELD_LINES = 4 };
    __builtin_prefetch(stamp->objects[0]);
    for (ptrdiff_t line = 0; line < HELD_LINES; line++)
        __builtin_prefetch((const char *)stamp->objects[1] + line * LINE);
    for (int i = 0; i < SAMPLED_ELEMENTS; i++)
        if (stamp->sampling != SAMPLE_NOTHING)
            __builtin_prefetch((const char *)stamp->array.data + stamp->offsets[i]);
}

// Adds `more` to the count for an address, and returns the sum. Only a stamp starts a count.
static long long count_steps(void *data, long long more) {
    if (!step_counts)
        step_counts = PyDict_New();
    PyObject *address = step_counts ? PyLong_FromVoidPtr(data) : NULL;
    if (!address)
        return -1;
    PyObject *old = PyDict_GetItemWithError(step_counts, address);
    long long count = old ? PyLong_AsLongLong(old) + more : 0;
    if (old || more == 0) {
        PyObject *new = PyLong_FromLongLong(count);
        if (!new || PyDict_SetItem(step_counts, address, new) < 0)
            count = -1;
        Py_XDECREF(new);
    }
    Py_DECREF(address);
    return count;
}

int stamp_take(Stamp *stamp, PyObject *tensor) {
    if (torch_framework.read(tensor, &stamp->array) != READ_ARRAY) {
        PyErr_SetString(PyExc_TypeError, "only a plain tensor can be frozen");
        return -1;
    }
    stamp->objects[0] = tensor;
    stamp->objects[1] = torch_held_address(tensor);
    stamp->version = torch_version(tensor);
    if (stamp->version == NO_VERSION) // a tensor made in inference mode counts no writes
        PyErr_Clear();
    choose_sample(stamp, torch_is_parameter(tensor));
    stamp->sample = sample_of(stamp);
    stamp->all_steps = all_steps;
    stamp->step_count = count_steps(stamp->array.data, 0);
    return stamp->step_count < 0 ? -1 : 0;
}

static bool arrays_equal(const Array *a, const Array *b) {
    size_t bytes = (size_t)a->rank * sizeof(int64_t);
    return a->data == b->data && a->device == b->device && a->dtype == b->dtype &&
           a->rank == b->rank && memcmp(a->sizes, b->sizes, bytes) == 0 &&
           memcmp(a->strides, b->strides, bytes) == 0;
}

static bool was_stepped(Stamp *stamp) {
    if (stamp->all_steps == all_steps)
        return false;
    if (count_steps(stamp->array.data, 0) != stamp->step_count)
        return true;
    stamp->all_steps = all_steps;
    return false;
}

bool stamp_holds(Stamp *stamp, const Operand *operand) {
    if (operand->reading != READ_ARRAY || !arrays_equal(&stamp->array, &operand->array))
        return false;
    bool has_version =
        stamp->version == NO_VERSION || stamp->version == torch_version(operand->object);
    if (has_version && !was_stepped(stamp) && sample_of(stamp) == stamp->sample)
        return true;
    PyErr_Clear();
    return false;
}

PyObject *stamp_describe(PyObject *Py_UNUSED(module), PyObject *object) {
    Stamp stamp = {0};
    if (stamp_take(&stamp, object) < 0) {
        PyErr_Clear();
        Py_RETURN_NONE;
    }
    const Array *array = &stamp.array;
    return Py_BuildValue("NiiNNLLK", PyLong_FromVoidPtr(array->data), (int)array->device,
                         (int)array->dtype, tuple_of_integers(array->sizes, array->rank),
                         tuple_of_integers(array->strides, array->rank), stamp.version,
                         stamp.step_count, (unsigned long long)stamp.sample);
}

PyObject *stamp_note_step(PyObject *Py_UNUSED(module), PyObject *tensors) {
    all_steps++;
    for (Py_ssize_t i = 0; i < PyList_Size(tensors); i++) {
        Array array;
        if (torch_framework.read(PyList_GetItem(tensors, i), &array) == READ_ARRAY &&
            count_steps(array.data, 1) < 0)
            return NULL;
    }
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}
