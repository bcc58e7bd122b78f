// Ends a run early: for a signal such as Ctrl-C, or for a tenon.Cancellation that the thread is in.
#include "program.h"

#include <math.h>
#include <sys/syscall.h>
#include <unistd.h>

_Thread_local unsigned cancelled_runs;

// ---- Cancellations ----

// One that this thread has entered. Any thread may set the one byte of its flag.
typedef struct Scope {
    struct Scope *outer;
    PyObject *owner;
    Py_buffer flag;
    double deadline; // by time.monotonic
} Scope;

static _Thread_local Scope *innermost;

static double seconds_on(clockid_t clock) {
    return 1e-9 * (double)nanoseconds_on(clock);
}

PyObject *cancellation_enter(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Scope *scope = PyMem_Calloc(1, sizeof *scope);
    if (!scope)
        return PyErr_NoMemory();
    if (!PyArg_ParseTuple(arguments, "Ow*d", &scope->owner, &scope->flag, &scope->deadline)) {
        PyMem_Free(scope);
        return NULL;
    }
    Py_INCREF(scope->owner);
    scope->outer = innermost;
    innermost = scope;
    Py_RETURN_NONE;
}

// Generators and coroutines may leave in another order than they entered.
PyObject *cancellation_leave(PyObject *Py_UNUSED(module), PyObject *owner) {
    Scope **place = &innermost;
    while (*place && (*place)->owner != owner)
        place = &(*place)->outer;
    Scope *scope = *place;
    if (!scope) {
        PyErr_SetString(PyExc_RuntimeError, "this thread has not entered the Cancellation");
        return NULL;
    }
    *place = scope->outer;
    PyBuffer_Release(&scope->flag);
    Py_DECREF(scope->owner);
    PyMem_Free(scope);
    Py_RETURN_NONE;
}

static bool is_scope_cancelled(void) {
    for (const Scope *scope = innermost; scope; scope = scope->outer)
        if (__atomic_load_n((const char *)scope->flag.buf, __ATOMIC_RELAXED) ||
            (scope->deadline < INFINITY && seconds_on(CLOCK_MONOTONIC) >= scope->deadline))
            return true;
    return false;
}

int check_cancellation(void) {
    if (!is_scope_cancelled())
        return PyErr_CheckSignals();
    PyErr_SetString(cancelled_error, "the call was cancelled while it waited for its turn");
    return -1;
}

// ---- Signals ----

static const double SECONDS_BETWEEN_LOOKS = 0.01;

// Python runs a signal's handler only on the main thread, and only while that has the GIL. Getting
// the GIL may mean waiting for a busy thread, so the run looks less often where it has had to wait.
static bool handles_signal_with_error(Worker *worker, double now) {
    enum { PATIENCE = 20 }; // how many times longer it works than it waits
    if (syscall(SYS_gettid) != getpid()) {
        worker->next_look = INFINITY;
        return false;
    }
    PyGILState_STATE state = PyGILState_Ensure();
    double waited = seconds_on(CLOCK_MONOTONIC_COARSE) - now;
    bool has_raised = PyErr_CheckSignals() < 0;
    PyGILState_Release(state);
    worker->next_look =
        now + fmax(SECONDS_BETWEEN_LOOKS, PATIENCE * fmin(waited, SECONDS_BETWEEN_LOOKS));
    return has_raised;
}

bool worker_cancels(void *context) {
    Worker *worker = context;
    if (is_scope_cancelled())
        return true;
    double now = seconds_on(CLOCK_MONOTONIC_COARSE);
    if (worker->next_look == 0)
        worker->next_look = now + SECONDS_BETWEEN_LOOKS;
    return now >= worker->next_look && handles_signal_with_error(worker, now);
}
