// Python's objects as Tenon's values: the tensors of PyTorch and of NumPy, and everything else that
// a graph can be given or return.
#pragma once

#include "../native.h"

// ---- Tensors of PyTorch and of NumPy (torch.c, numpy.c) ----

enum { MAX_RANK = 12, MAX_CUDA_DEVICES = 64 };

typedef struct Array {
    tenon_dtype dtype;
    int rank;
    tenon_device device;
    void *data;
    int64_t sizes[MAX_RANK];
    int64_t strides[MAX_RANK];
} Array;

typedef enum Reading {
    READ_FAILED = -1,
    READ_OTHER,     // not a tensor
    READ_ARRAY,     // a tensor that the Array describes
    READ_OPAQUE,    // a tensor that only the host can use
    READ_NEEDS_COPY // a tensor of which Tenon can use a copy
} Reading;

// What differs between PyTorch's tensors and NumPy's arrays.
typedef struct Framework {
    Reading (*read)(PyObject *object, Array *array);
    bool (*owns)(PyObject *tensor);
    // A tensor of this framework's in the memory of the other's.
    PyObject *(*adopt)(PyObject *foreign);
    // Only for READ_NEEDS_COPY.
    PyObject *(*copy)(PyObject *tensor);
    // Fails if the two share memory. Tenon worked on a copy of one, so the other missed a write.
    int (*check_apart)(PyObject *written, PyObject *other);
    // Makes an uninitialised tensor with the array's layout and device, and sets the array's data.
    PyObject *(*allocate)(Array *array);
    PyObject *(*view)(PyObject *base, const Array *array, int64_t offset);
    // Called after Tenon has written to an argument.
    int (*note_write)(PyObject *tensor);
} Framework;

extern const Framework torch_framework;
extern const Framework numpy_framework;

// The state of this thread that changes what PyTorch code means.
typedef struct Modes {
    bool grad;
    // Numbered by `modes` in _bridge/tensors.py. Negative while something else is tracing.
    long others;
    const void *default_dtype;
} Modes;

PyObject *torch_connect(PyObject *module, PyObject *arguments);
PyObject *numpy_connect(PyObject *module, PyObject *source);
// A tenon_stream_fn that gives this thread's current stream. Called with or without the GIL.
tenon_status torch_find_stream(void *unused, tenon_device device, void **stream);
// Raises the error for a device that is not the CPU. Returns NULL.
PyObject *numpy_refuse_device(tenon_device device);
// All zero until PyTorch is connected.
int torch_read_modes(Modes *modes);
// Leaves the exception that has been raised as it is.
void torch_restore_grad_mode(bool grad);
bool torch_is_parameter(PyObject *object);
bool torch_is_device(PyObject *object);
int torch_requires_grad(PyObject *tensor);
// The count of writes that autograd keeps.
long long torch_version(PyObject *tensor);
// From the default generator, so that torch.manual_seed decides it.
int torch_draw_seed(uint64_t *seed);
// Whether torch.profiler is recording. This is one look into a dict.
bool torch_is_profiling(void);
// A context manager of the profiler's, already entered.
PyObject *torch_open_range(const char *name);
// Call this before a run, for a forked child to notice torch.set_num_threads.
void torch_follow_thread_count(void);
// A string that differs whenever the kind or layout of a READ_OPAQUE tensor does.
PyObject *torch_describe_opaque(PyObject *tensor);

// ---- Python objects as Tenon's values (values.c) ----

// An object, with what reading it found. A call reads each once, for both its guards and its run.
typedef struct Operand {
    PyObject *object;
    Reading reading;
    Array array;
} Operand;

// A growing array that owns references to its objects. Most calls fit in `first`, on the stack.
typedef struct Operands {
    Operand *items;
    size_t count;
    size_t capacity;
    Operand first[16];
} Operands;

void operands_init(Operands *operands);
// Appends the object, read by the framework. The result is valid until the next append.
Operand *operands_add(Operands *operands, const Framework *framework, PyObject *object);
void operands_truncate(Operands *operands, size_t count);
void operands_free(Operands *operands);

// Sets a value that borrows the operand's object, which the caller keeps alive while it is used.
int value_borrow(const Framework *framework, tenon_value *value, const Operand *operand);
// These set a value that keeps the object alive.
int value_keep(const Framework *framework, tenon_value *value, const Operand *operand);
int value_own(const Framework *framework, tenon_value *value, PyObject *object);
// Sets a value that keeps a new tensor alive. Called with or without the GIL.
tenon_status value_allocate(const Framework *framework, tenon_value *value, tenon_device device,
                            tenon_dtype dtype, int rank, const int64_t *sizes,
                            const int64_t *strides);
PyObject *value_to_object(const Framework *framework, const tenon_value *value);
// Whether a tensor still has the memory, and unless it is a view the layout, that its handle has.
bool value_lies_in(const tenon_value *value, const Array *handle);
// Whether a tensor has the array's sizes and strides.
bool value_has_layout(const tenon_value *value, const Array *array);

void array_set_layout(Array *array, tenon_device device, tenon_dtype dtype, int rank,
                      const int64_t *sizes, const int64_t *strides);
bool array_is_empty(const Array *array);
// The bytes from the first element to the end of the last.
size_t array_span(const Array *array);
PyObject *tuple_of_integers(const int64_t *integers, int count);

// ---- Inputs that share memory (overlap.c) ----

PyObject *writes_overlap(PyObject *module, PyObject *arguments);
