// State: the one instance on which all the methods of a loaded file run, one call at a time.
//
// Its tensors are Python's, so a result or an argument that the model keeps is shared with the
// caller as it is in PyTorch, and a host operator can write to them.
#include "program.h"

#include <pthread.h>
#include <pythread.h>

typedef struct State {
    PyObject base;
    PyObject *program; // keeps the model alive
    tenon_instance *instance;
    PyThread_type_lock lock;
    uint64_t holder;   // the thread that has the lock, or 0; guarded by the GIL
    unsigned forks;    // the process's count when the lock was last known to be usable
    bool is_in_python; // whether its tensors have left Tenon's memory
    Trimmable trimmable;
} State;

PyObject *state_type;

// ---- Threads and forks ----

// Numbers are never used twice, whereas a child's new threads get the identifiers of lost ones.
static _Thread_local uint64_t thread_number;
static unsigned forks;          // between the first process and this one
static uint64_t forking_thread; // the thread that made the latest of them

static uint64_t this_thread(void) {
    static uint64_t numbered;
    if (!thread_number)
        thread_number = ++numbered;
    return thread_number;
}

static void note_fork(void) {
    forks++;
    forking_thread = thread_number;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, note_fork);
}

// A thread that the fork left behind may have had the lock. If it was still waiting for the GIL, it
// had touched nothing. Otherwise its call is half done.
static int recover_from_fork(State *state) {
    if (state->holder && state->holder != forking_thread) {
        PyErr_SetString(PyExc_RuntimeError,
                        "this process was forked while another thread was calling a model with "
                        "state, so the state is half updated; load the model again");
        return -1;
    }
    if (!state->holder) {
        PyThread_acquire_lock(state->lock, NOWAIT_LOCK);
        PyThread_release_lock(state->lock);
    }
    state->forks = forks;
    return 0;
}

// ---- One call at a time ----

static int lock(State *state) {
    if (state->forks != forks && recover_from_fork(state) < 0)
        return -1;
    uint64_t thread = this_thread();
    if (state->holder == thread) {
        PyErr_SetString(PyExc_RuntimeError,
                        "a model with state was called during one of its own calls; use a "
                        "copy.deepcopy of it");
        return -1;
    }
    enum { MICROSECONDS_BETWEEN_LOOKS = 10 * 1000 };
    bool has_lock = PyThread_acquire_lock(state->lock, NOWAIT_LOCK);
    while (!has_lock) {
        if (check_cancellation() < 0)
            return -1;
        PyThreadState *saved = PyEval_SaveThread();
        has_lock = PyThread_acquire_lock_timed(state->lock, MICROSECONDS_BETWEEN_LOOKS, false) ==
                   PY_LOCK_ACQUIRED;
        PyEval_RestoreThread(saved);
    }
    state->holder = thread;
    return 0;
}

void state_leave(PyObject *self) {
    State *state = (State *)self;
    state->holder = 0;
    PyThread_release_lock(state->lock);
}

tenon_instance *state_enter(PyObject *self, const tenon_model *method) {
    State *state = (State *)self;
    tenon_instance *instance;
    if (lock(state) < 0)
        return NULL;
    const char *name = tenon_model_method_name(method);
    if (check_status(tenon_instance_method(state->instance, name, &instance)) < 0)
        state_leave(self);
    return instance;
}

// ---- Tensors that the caller has too ----

// Since the last call, `resize_`, `set_` or `t_` may have freed or rearranged the memory. A view
// that no longer fits fails one call and is dropped, so that the model can still be reset.
static int follow_tensor(tenon_value *value) {
    PyObject *handle = tenon_value_handle(value);
    if (!handle || !torch_framework.owns(handle))
        return 0;
    Array array;
    Reading reading = torch_framework.read(handle, &array);
    if (reading == READ_FAILED)
        return -1;
    if (reading == READ_ARRAY && value_lies_in(value, &array))
        return 0;
    PyObject *tensor = value_to_object(&torch_framework, value);
    int result = tensor ? value_own(&torch_framework, value, tensor) : -1;
    Py_XDECREF(tensor);
    if (result < 0)
        tenon_value_set_none(value);
    return result;
}

static int follow_tensors(tenon_value *value) {
    if (tenon_value_kind(value) == TENON_KIND_TENSOR)
        return follow_tensor(value);
    if (!tenon_value_item(value, 0))
        return 0;
    if (Py_EnterRecursiveCall(" while reading a model's state"))
        return -1;
    int result = 0;
    for (size_t i = 0; tenon_value_item(value, i); i++) {
        result = follow_tensors(tenon_value_item(value, i));
        if (result < 0)
            break;
    }
    Py_LeaveRecursiveCall();
    return result;
}

int state_prepare(PyObject *self, tenon_instance *instance) {
    State *state = (State *)self;
    if (state->is_in_python)
        return follow_tensors(tenon_instance_state(instance));
    tenon_status status = tenon_instance_copy_state(instance, instance);
    state->is_in_python = status == TENON_OK;
    return check_status(status);
}

// ---- The Python type ----

// No framework is chosen until the copy is called, but only PyTorch has tensors on a GPU.
static tenon_status allocate_copy(void *Py_UNUSED(unused), tenon_value *tensor, tenon_device device,
                                  tenon_dtype dtype, int rank, const int64_t *sizes,
                                  const int64_t *strides) {
    return device == TENON_CPU
               ? tenon_value_set_empty(tensor, dtype, rank, sizes, strides)
               : value_allocate(&torch_framework, tensor, device, dtype, rank, sizes, strides);
}

static int copy_locked(State *state, const State *other) {
    if (follow_tensors(tenon_instance_state(other->instance)) < 0)
        return -1;
    tenon_instance_set_allocator(state->instance, allocate_copy, NULL);
    tenon_instance_set_stream_finder(state->instance, torch_find_stream, NULL);
    state->is_in_python = false;
    return check_status(tenon_instance_copy_state(state->instance, other->instance));
}

// Only a state that no other thread has yet is assigned to, so the two locks cannot deadlock.
static PyObject *state_assign(PyObject *self, PyObject *other) {
    if ((PyObject *)Py_TYPE(other) != state_type)
        return PyErr_Format(PyExc_TypeError, "a State can be assigned only another");
    if (lock((State *)self) < 0)
        return NULL;
    int result = lock((State *)other);
    if (result == 0) {
        result = copy_locked((State *)self, (State *)other);
        state_leave(other);
    }
    state_leave(self);
    return result == 0 ? Py_NewRef(Py_None) : NULL;
}

// A thread that has the lock but is not yet its holder is waiting for the GIL.
static void trim(PyObject *self) {
    const State *state = (State *)self;
    if (!state->holder)
        tenon_instance_trim(state->instance);
}

static PyObject *state_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    PyObject *program;
    if (!PyArg_ParseTuple(arguments, "O!", program_type, &program))
        return NULL;
    State *state = (State *)PyType_GenericAlloc(type, 0);
    if (!state)
        return NULL;
    state->forks = forks;
    state->program = Py_NewRef(program);
    state->lock = PyThread_allocate_lock();
    tenon_status status = tenon_instance_create(((Program *)program)->model, &state->instance);
    if (status == TENON_OK && state->lock) {
        trimmable_join(&state->trimmable, (PyObject *)state, trim);
        return (PyObject *)state;
    }
    raise_status(status == TENON_OK ? TENON_ERROR_MEMORY : status);
    Py_DECREF((PyObject *)state);
    return NULL;
}

static void state_destroy(PyObject *self) {
    State *state = (State *)self;
    trimmable_leave(&state->trimmable);
    tenon_instance_destroy(state->instance);
    if (state->lock)
        PyThread_free_lock(state->lock);
    Py_DECREF(state->program);
    free_object(self);
}

static PyMethodDef state_methods[] = {
    {"assign", state_assign, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot state_slots[] = {
    {Py_tp_new, state_new},
    {Py_tp_dealloc, state_destroy},
    {Py_tp_methods, state_methods},
    {0, NULL},
};

PyType_Spec state_spec = {"tenon._native.State", sizeof(State), 0, Py_TPFLAGS_DEFAULT, state_slots};
