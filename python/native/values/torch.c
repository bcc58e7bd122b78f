// PyTorch's tensors and thread state, reached without linking libtorch. Tensors are read through
// DLPack's exchange table. The rest uses C functions found in the library that is already loaded,
// and the Python functions of _bridge/tensors.py where a release lacks them.
#include "values.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

// The parts of DLPack 1.3 that are used here.
enum { DLPACK_MAJOR_VERSION = 1, DLPACK_CPU = 1, DLPACK_CUDA = 2 };
enum { DLPACK_INT, DLPACK_UINT, DLPACK_FLOAT, DLPACK_BFLOAT = 4, DLPACK_COMPLEX, DLPACK_BOOL };

typedef struct PackedTensor {
    char *data;
    int32_t device_type;
    int32_t device_index;
    int32_t rank;
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
    const int64_t *sizes;
    const int64_t *strides;
    uint64_t byte_offset;
} PackedTensor;

typedef struct ExchangeTable {
    uint32_t major_version;
    uint32_t minor_version;
    const void *unused[4];
    int (*read)(PyObject *tensor, PackedTensor *packed);
} ExchangeTable;

// The dispatch keys that this thread adds and removes. They are only ever compared.
typedef struct DispatchKeys {
    uint64_t included;
    uint64_t excluded;
} DispatchKeys;

enum { TORCH_CPU = 0, TORCH_CUDA = 1 };
// From at::Float32Backend, at::Float32Op and at::Float32Precision.
enum { TORCH_MKLDNN = 2 };
enum { TORCH_CONV = 1, TORCH_RNN = 2, TORCH_MATMUL = 3 };
enum { TORCH_BF16 = 3 };
// The values of Modes.others that the dispatch keys alone decide: normal and inference mode.
enum { PLAIN_MODES = 2 };

// Any of these may be NULL.
static struct Shims {
    int (*empty_strided)(int64_t rank, const int64_t *sizes, const int64_t *strides, int32_t dtype,
                         int32_t device_type, int32_t device_index, void **tensor);
    int (*get_data)(void *tensor, void **data);
    int (*to_object)(void *tensor, void *type, PyObject **object);
    int (*delete_tensor)(void *tensor);
    int (*parallel_for)(int64_t begin, int64_t end, int64_t grain, tenon_tasks_fn tasks,
                        void *work);
    int (*thread_count)(uint32_t *count);
    bool (*grad_mode)(void);
    int (*current_stream)(int32_t device_index, void **stream);
    bool (*is_negated)(const void *tensor); // takes what `held_tensor` gives
    int (*float32_precision)(const void *settings, int backend, int operation);
    const void *settings; // the at::Context
    void *keys_library;   // where `thread_keys` may look
} shims;

// What a warm call needs of _bridge/tensors.py, looked up once.
static struct Hooks {
    PyObject *tensor_type;
    PyObject *parameter_type;
    PyObject *device_type;
    PyObject *requires_grad_name;
    PyObject *version_name;
    PyObject *is_grad_enabled;
    PyObject *is_function_mode_enabled;
    PyObject *get_default_dtype;
    PyObject *increment_version;
    PyObject *allocator;
    PyObject *as_strided;
    PyObject *storage_offset;
    PyObject *profiler_globals;
    PyObject *profiling_name;
} hooks;

static const ExchangeTable *exchange; // NULL until PyTorch is connected

// ---- Tensors ----

static bool unpack_dtype(const PackedTensor *packed, tenon_dtype *dtype) {
    static const struct {
        uint8_t code, bits;
        tenon_dtype dtype;
    } known[] = {
        {DLPACK_FLOAT, 32, TENON_FLOAT32},     {DLPACK_INT, 64, TENON_INT64},
        {DLPACK_BOOL, 8, TENON_BOOL},          {DLPACK_FLOAT, 64, TENON_FLOAT64},
        {DLPACK_BFLOAT, 16, TENON_BFLOAT16},   {DLPACK_FLOAT, 16, TENON_FLOAT16},
        {DLPACK_INT, 32, TENON_INT32},         {DLPACK_UINT, 8, TENON_UINT8},
        {DLPACK_INT, 16, TENON_INT16},         {DLPACK_INT, 8, TENON_INT8},
        {DLPACK_COMPLEX, 64, TENON_COMPLEX64}, {DLPACK_COMPLEX, 128, TENON_COMPLEX128},
    };
    for (size_t i = 0; i < sizeof known / sizeof known[0]; i++) {
        if (known[i].code == packed->code && known[i].bits == packed->bits) {
            *dtype = known[i].dtype;
            return packed->lanes == 1;
        }
    }
    return false;
}

static bool unpack_device(const PackedTensor *packed, tenon_device *device) {
    *device = packed->device_type == DLPACK_CPU ? TENON_CPU : TENON_CUDA(packed->device_index);
    return packed->device_type == DLPACK_CPU ||
           (packed->device_type == DLPACK_CUDA && packed->device_index < MAX_CUDA_DEVICES);
}

// The at::Tensor, which is one pointer, follows the object's header.
static void *const *held_tensor(PyObject *tensor) {
    return (void *const *)(tensor + 1);
}

const void *torch_held_address(PyObject *tensor) {
    return *held_tensor(tensor);
}

// DLPack drops the bit which says that the memory holds the negated values. The method that reads
// it gives up the GIL, and takes longer than all the rest of the reading.
static int is_negated(PyObject *tensor) {
    return shims.is_negated ? shims.is_negated(held_tensor(tensor))
                            : take_truth(PyObject_CallMethod(tensor, "is_neg", NULL));
}

static Reading read_plain_tensor(PyObject *tensor, Array *array) {
    PackedTensor packed;
    tenon_device device;
    tenon_dtype dtype;
    if (exchange->read(tensor, &packed) != 0) { // sparse, nested, quantised, meta
        PyErr_Clear();
        return READ_OPAQUE;
    }
    if (!unpack_device(&packed, &device) || packed.rank > MAX_RANK ||
        !unpack_dtype(&packed, &dtype))
        return READ_OPAQUE;
    array_set_layout(array, device, dtype, packed.rank, packed.sizes, packed.strides);
    array->data = packed.data ? packed.data + packed.byte_offset : NULL;
    if (!array->data && !array_is_empty(array)) // autograd's zero tensors have no memory
        return READ_OPAQUE;
    int negated = is_negated(tensor);
    if (!negated && packed.code == DLPACK_COMPLEX) // DLPack drops the bit for conjugates too
        negated = take_truth(PyObject_CallMethod(tensor, "is_conj", NULL));
    if (negated < 0)
        return READ_FAILED;
    return negated ? READ_OPAQUE : READ_ARRAY;
}

static bool is_tensor(PyObject *object) {
    return exchange && PyObject_TypeCheck(object, (PyTypeObject *)hooks.tensor_type);
}

static Reading read_tensor(PyObject *object, Array *array) {
    PyObject *type = (PyObject *)Py_TYPE(object);
    if (type == hooks.tensor_type || type == hooks.parameter_type)
        return read_plain_tensor(object, array);
    return is_tensor(object) ? READ_OPAQUE : READ_OTHER;
}

static PyObject *allocate_through_python(Array *array) {
    PyObject *allocator = PyObject_CallFunction(hooks.allocator, "ii", array->device, array->dtype);
    if (!allocator)
        return NULL;
    PyObject *tensor =
        PyObject_CallFunction(allocator, "NN", tuple_of_integers(array->sizes, array->rank),
                              tuple_of_integers(array->strides, array->rank));
    Py_DECREF(allocator);
    if (tensor && read_tensor(tensor, array) != READ_ARRAY) {
        Py_CLEAR(tensor);
        PyErr_SetString(PyExc_RuntimeError, "torch.empty_strided gave no plain tensor");
    }
    return tensor;
}

// On a GPU the memory belongs to the current stream, and to the graph that it may be capturing.
static PyObject *allocate_tensor(Array *array) {
    int32_t type = array->device == TENON_CPU ? TORCH_CPU : TORCH_CUDA;
    int32_t index = array->device == TENON_CPU ? 0 : array->device - TENON_CUDA(0);
    void *tensor;
    // A shim that fails gives no reason, so Python repeats the attempt and raises eager's error.
    if (!shims.to_object || shims.empty_strided(array->rank, array->sizes, array->strides,
                                                (int32_t)array->dtype, type, index, &tensor))
        return allocate_through_python(array);
    PyObject *object = NULL;
    bool failed = shims.get_data(tensor, &array->data) || shims.to_object(tensor, NULL, &object);
    shims.delete_tensor(tensor);
    return failed ? PyErr_NoMemory() : object;
}

static PyObject *view_tensor(PyObject *base, const Array *array, int64_t offset) {
    Array whole;
    if (read_tensor(base, &whole) == READ_ARRAY && whole.dtype != array->dtype)
        return PyObject_CallMethod(torch_framework.module, "view_of_other_kind", "ONNL", base,
                                   tuple_of_integers(array->sizes, array->rank),
                                   tuple_of_integers(array->strides, array->rank),
                                   (long long)offset);
    if (PyErr_Occurred())
        return NULL;
    PyObject *start = PyObject_CallFunctionObjArgs(hooks.storage_offset, base, NULL);
    if (!start)
        return NULL;
    long long storage_offset = PyLong_AsLongLong(start) + offset;
    Py_DECREF(start);
    return PyObject_CallFunction(hooks.as_strided, "ONNL", base,
                                 tuple_of_integers(array->sizes, array->rank),
                                 tuple_of_integers(array->strides, array->rank), storage_offset);
}

// Autograd compares versions to notice that a tensor which it saved has changed.
static int increment_version(PyObject *tensor) {
    return take_truth(PyObject_CallFunction(hooks.increment_version, "((O))", tensor));
}

Framework torch_framework = {
    .read = read_tensor,
    .owns = is_tensor,
    .allocate = allocate_tensor,
    .view = view_tensor,
    .note_write = increment_version,
};

bool torch_is_parameter(PyObject *object) {
    return (PyObject *)Py_TYPE(object) == hooks.parameter_type;
}

bool torch_is_device(PyObject *object) {
    return (PyObject *)Py_TYPE(object) == hooks.device_type;
}

int torch_requires_grad(PyObject *tensor) {
    return take_truth(PyObject_GetAttr(tensor, hooks.requires_grad_name));
}

long long torch_version(PyObject *tensor) {
    PyObject *number = PyObject_GetAttr(tensor, hooks.version_name);
    long long version = number ? PyLong_AsLongLong(number) : -1;
    Py_XDECREF(number);
    return version;
}

// ---- The thread's state ----

// The keys are a thread-local variable, for which dlsym gives the calling thread's own address.
static const DispatchKeys *thread_keys(void) {
    static _Thread_local const DispatchKeys *keys;
    if (!keys && shims.keys_library)
        keys = dlsym(shims.keys_library, "_ZN3c104impl26raw_local_dispatch_key_setE");
    return shims.keys_library ? keys : NULL;
}

// Autocast, inference mode, dispatch modes, vmap and tracing each change the dispatch keys. So
// while the keys stay as they were when Python last found nothing special, nothing special is on.
static int read_other_modes(long *others) {
    static DispatchKeys plain_keys;
    static long plain_modes = -1;

    int has_function_mode = take_truth(PyObject_CallNoArgs(hooks.is_function_mode_enabled));
    if (has_function_mode < 0)
        return -1;
    const DispatchKeys *keys = has_function_mode ? NULL : thread_keys();
    if (keys && plain_modes >= 0 && keys->included == plain_keys.included &&
        keys->excluded == plain_keys.excluded) {
        *others = plain_modes;
        return 0;
    }
    PyObject *number = PyObject_CallMethod(torch_framework.module, "modes", NULL);
    if (!number)
        return -1;
    *others = PyLong_AsLong(number);
    Py_DECREF(number);
    if (keys && *others >= 0 && *others < PLAIN_MODES) {
        plain_keys = *keys;
        plain_modes = *others;
    }
    return 0;
}

int torch_read_modes(Modes *modes) {
    *modes = (Modes){0};
    if (!exchange)
        return 0;
    int grad = shims.grad_mode ? shims.grad_mode()
                               : take_truth(PyObject_CallNoArgs(hooks.is_grad_enabled));
    PyObject *dtype = grad < 0 ? NULL : PyObject_CallNoArgs(hooks.get_default_dtype);
    if (!dtype)
        return -1;
    modes->grad = grad;
    modes->default_dtype = dtype; // PyTorch keeps each dtype alive
    Py_DECREF(dtype);
    return read_other_modes(&modes->others);
}

tenon_status torch_find_stream(void *Py_UNUSED(unused), tenon_device device, void **stream) {
    int32_t index = device - TENON_CUDA(0);
    if (shims.current_stream && shims.current_stream(index, stream) == 0)
        return TENON_OK;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *address =
        PyObject_CallMethod(torch_framework.module, "current_stream", "i", (int)index);
    *stream = address ? PyLong_AsVoidPtr(address) : NULL;
    Py_XDECREF(address);
    tenon_status status = PyErr_Occurred() ? TENON_ERROR_HOST : TENON_OK;
    PyGILState_Release(state);
    return status;
}

// Every warm call that multiplies float32 on the CPU wants one of these modes, so they are read
// without Python and without the GIL.
static tenon_modes bfloat16_modes(tenon_modes wanted) {
    static const struct {
        tenon_modes mode;
        int operation;
    } settings[] = {{TENON_MODE_BFLOAT16_PRODUCTS, TORCH_MATMUL},
                    {TENON_MODE_BFLOAT16_CONVOLUTIONS, TORCH_CONV},
                    {TENON_MODE_BFLOAT16_RECURRENT, TORCH_RNN}};
    tenon_modes found = 0;
    for (size_t i = 0; i < sizeof settings / sizeof settings[0]; i++)
        if (wanted & settings[i].mode &&
            shims.float32_precision(shims.settings, TORCH_MKLDNN, settings[i].operation) ==
                TORCH_BF16)
            found |= settings[i].mode;
    return found;
}

tenon_status torch_find_modes(tenon_modes wanted, tenon_modes *modes) {
    const tenon_modes cpu_modes = TENON_MODE_BFLOAT16_PRODUCTS | TENON_MODE_BFLOAT16_CONVOLUTIONS |
                                  TENON_MODE_BFLOAT16_RECURRENT;
    if (shims.float32_precision && !(wanted & ~cpu_modes)) {
        *modes = bfloat16_modes(wanted);
        return TENON_OK;
    }
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *number = PyObject_CallMethod(torch_framework.module, "find_modes", "I", wanted);
    *modes = number ? (tenon_modes)PyLong_AsUnsignedLongMask(number) : 0;
    Py_XDECREF(number);
    PyGILState_Release(state);
    return number ? TENON_OK : TENON_ERROR_HOST;
}

void torch_restore_grad_mode(bool grad) {
    if (!exchange)
        return;
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    Py_XDECREF(PyObject_CallMethod(torch_framework.module, "set_grad_enabled", "N",
                                   PyBool_FromLong(grad)));
    PyErr_Restore(type, exception, traceback);
}

bool torch_is_profiling(void) {
    return exchange &&
           PyDict_GetItemWithError(hooks.profiler_globals, hooks.profiling_name) == Py_True;
}

// ---- Threads ----

// Sharing PyTorch's threads keeps two pools from fighting over the cores. A forked child cannot:
// OpenMP would wait for the parent's threads for ever. It uses Tenon's pool at PyTorch's size, so
// that a DataLoader's worker, which asks for one thread, starts none.
static bool follows_torch;
static bool is_forked;

// Called without the GIL.
static void run_on_torch_threads(void *Py_UNUSED(context), int64_t count, tenon_tasks_fn tasks,
                                 void *work) {
    shims.parallel_for(0, count, 1, tasks, work);
}

static void choose_threads(void) {
    tenon_set_parallel_for(follows_torch && !is_forked ? run_on_torch_threads : NULL, NULL);
}

static void note_fork(void) {
    is_forked = true;
    choose_threads();
}

// On loading, because the parent may use PyTorch's threads and leave connecting to the child.
__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, note_fork);
}

void torch_follow_thread_count(void) {
    uint32_t count;
    if (is_forked && follows_torch && shims.thread_count(&count) == 0)
        tenon_set_thread_count((int)count);
}

// A malformed number changes nothing. The library warns of it.
static bool is_own_pool_wanted(void) {
    const char *asked = getenv("TENON_NUM_THREADS");
    char *end;
    return asked && strtol(asked, &end, 10) > 0 && !*end;
}

// ---- Connecting ----

static int fetch_hooks(PyObject *source) {
#define HOOK(name)                                                                                 \
    { #name, &hooks.name }
    const struct {
        const char *name;
        PyObject **place;
    } wanted[] = {
        HOOK(tensor_type),
        HOOK(parameter_type),
        HOOK(device_type),
        HOOK(requires_grad_name),
        HOOK(version_name),
        HOOK(is_grad_enabled),
        HOOK(is_function_mode_enabled),
        HOOK(get_default_dtype),
        HOOK(increment_version),
        HOOK(allocator),
        HOOK(as_strided),
        HOOK(storage_offset),
        HOOK(profiler_globals),
        HOOK(profiling_name),
    };
#undef HOOK
    for (size_t i = 0; i < sizeof wanted / sizeof wanted[0]; i++) {
        PyObject *hook = PyObject_GetAttrString(source, wanted[i].name);
        if (!hook)
            return -1;
        Py_XDECREF(*wanted[i].place);
        *wanted[i].place = hook;
    }
    return 0;
}

// The variable is not part of PyTorch's stable interface, so it is trusted only if it is seen to
// follow changes that Python makes.
static bool keys_follow_python(void) {
    const DispatchKeys *keys = thread_keys();
    if (!keys)
        return false;
    DispatchKeys before = *keys;
    Py_XDECREF(PyObject_CallMethod(torch_framework.module, "toggle_dispatch_keys", NULL));
    PyErr_Clear();
    bool follow = keys->included != before.included && keys->excluded != before.excluded;
    Py_XDECREF(PyObject_CallMethod(torch_framework.module, "toggle_dispatch_keys", NULL));
    PyErr_Clear();
    return follow;
}

static void find_shims(const char *library_name, PyObject *sample, PyObject *sample_address) {
    shims = (struct Shims){0};
    void *library = library_name ? dlopen(library_name, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!library)
        return;
    shims.empty_strided = dlsym(library, "aoti_torch_empty_strided");
    shims.get_data = dlsym(library, "aoti_torch_get_data_ptr");
    shims.delete_tensor = dlsym(library, "aoti_torch_delete_tensor_object");
    if (shims.empty_strided && shims.get_data && shims.delete_tensor)
        shims.to_object = dlsym(library, "torch_tensor_to_pyobject"); // from PyTorch 2.14
    shims.parallel_for = dlsym(library, "torch_parallel_for");
    shims.thread_count = dlsym(library, "torch_get_num_threads");
    shims.grad_mode = dlsym(library, "aoti_torch_grad_mode_is_enabled");
    const void *(*settings)(void) = dlsym(library, "_ZN2at13globalContextEv");
    shims.settings = settings ? settings() : NULL;
    if (shims.settings)
        shims.float32_precision =
            dlsym(library, "_ZNK2at7Context16float32PrecisionENS_14Float32BackendENS_9Float32OpE");
    // `held_tensor` assumes a layout that PyTorch may change, so it is checked on a sample.
    if (*held_tensor(sample) == PyLong_AsVoidPtr(sample_address))
        shims.is_negated = dlsym(library, "_ZN2at6native6is_negERKNS_6TensorE");
    void *cuda_library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    if (cuda_library)
        shims.current_stream = dlsym(cuda_library, "aoti_torch_get_current_cuda_stream");
    shims.keys_library = library;
    if (!keys_follow_python())
        shims.keys_library = NULL;
}

PyObject *torch_connect(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *source, *capsule, *sample, *sample_address;
    const char *library_name;
    if (!PyArg_ParseTuple(arguments, "OzOOO", &source, &library_name, &capsule, &sample,
                          &sample_address) ||
        fetch_hooks(source) < 0)
        return NULL;
    const ExchangeTable *table = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
    if (!table)
        return NULL;
    if (table->major_version != DLPACK_MAJOR_VERSION || !table->read)
        return PyErr_Format(PyExc_ImportError, "Tenon cannot read this PyTorch's DLPack %u tensors",
                            table->major_version);
    exchange = table;
    torch_framework.module = Py_NewRef(source);
    find_shims(library_name, sample, sample_address);
    follows_torch = shims.parallel_for && shims.thread_count && !is_own_pool_wanted();
    choose_threads();
    Py_RETURN_NONE;
}
