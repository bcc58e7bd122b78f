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
    READ_NEEDS_COPY // a NumPy array of which Tenon can use a copy
} Reading;

// What differs between PyTorch's tensors and NumPy's arrays.
typedef struct Framework {
    // The module _bridge/tensors.py or _core/arrays.py, once it has been imported. What need not be
    // quick is done by its functions, which are called by name.
    PyObject *module;
    Reading (*read)(PyObject *object, Array *array);
    bool (*owns)(PyObject *tensor);
    // Makes an uninitialised tensor with the array's layout and device, and sets the array's data.
    PyObject *(*allocate)(Array *array);
    PyObject *(*view)(PyObject *base, const Array *array, int64_t offset);
    // Called after Tenon has written to an argument.
    int (*note_write)(PyObject *tensor);
} Framework;

extern Framework torch_framework;
extern Framework numpy_framework;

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
// Those of the wanted modes that PyTorch's settings turn on. Called with or without the GIL.
tenon_status torch_find_modes(tenon_modes wanted, tenon_modes *modes);
// Raises the error for a device that is not the CPU. Returns NULL.
PyObject *numpy_refuse_device(tenon_device device);
// All zero until PyTorch is connected.
int torch_read_modes(Modes *modes);
// Leaves the exception that has been raised as it is.
void torch_restore_grad_mode(bool grad);
// Where PyTorch is likely to keep what it knows of the tensor.
const void *torch_held_address(PyObject *tensor);
bool torch_is_parameter(PyObject *object);
bool torch_is_device(PyObject *object);
int torch_requires_grad(PyObject *tensor);
// The count of writes that autograd keeps.
long long torch_version(PyObject *tensor);
// Whether torch.profiler is recording. This is one look into a dict.
bool torch_is_profiling(void);
// Call this before a run, for a forked child to notice torch.set_num_threads.
void torch_follow_thread_count(void);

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

// Sets a value to the operand. Unless it `owns` the object, the caller must keep that alive.
int value_set(const Framework *framework, tenon_value *value, const Operand *operand, bool owns);
// Reads the object, and sets a value that owns it.
int value_own(const Framework *framework, tenon_value *value, PyObject *object);
// Sets a value that keeps a new tensor alive. Called with or without the GIL.
tenon_status value_allocate(const Framework *framework, tenon_value *value, tenon_device device,
                            tenon_dtype dtype, int rank, const int64_t *sizes,
                            const int64_t *strides);
// A tenon_allocate_fn for a model's weights on a GPU. Called with or without the GIL.
tenon_status value_allocate_weight(void *unused, tenon_value *value, tenon_device device,
                                   tenon_dtype dtype, int rank, const int64_t *sizes,
                                   const int64_t *strides);
// Python gets a copy of a model's weight, so that it can neither write it nor outlive it.
PyObject *value_to_object(const Framework *framework, const tenon_value *value);

// Makes the Loans of _bridge/loans.py.
typedef struct Lender {
    PyObject *borrower;
    PyObject *owner; // of the model
} Lender;

// Whether it is a weight in Tenon's memory that is too large to copy in each call.
bool value_is_lent(const tenon_value *value);
// As value_to_object, for a host operator, which is lent the weights that are on a GPU. Unless
// `lender` is NULL, it also gets a Loan for each large one on the CPU.
PyObject *value_to_operand(const Framework *framework, const Lender *lender,
                           const tenon_value *value);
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

// ---- Large results (recycle.c) ----

// As the framework's `allocate`, but in the memory of a result that has been released, if it can.
PyObject *allocate_recycled(const Framework *framework, Array *array);
void recycled_trim(void);

// ---- Inputs that share memory (overlap.c) ----

PyObject *writes_overlap(PyObject *module, PyObject *arguments);
