// Running a Program. A run takes an instance out of the pool, because other threads, and host
// operators on this one, may call the same program meanwhile. A method that uses state has only its
// State's instance, for which it waits.
#include "program.h"

#include <string.h>

// While tenon.explain is running on this thread, the list that receives each run's explanation.
static _Thread_local PyObject *explanations;
static _Thread_local tenon_detail explanation_detail;

// ---- Workers. The library calls back with or without the GIL. ----

static tenon_status allocate_result(void *context, tenon_value *tensor, tenon_device device,
                                    tenon_dtype dtype, int rank, const int64_t *sizes,
                                    const int64_t *strides) {
    const Worker *worker = context;
    // NumPy has no bfloat16, which a model may still use between its regions and in its state.
    if (dtype == TENON_BFLOAT16 && worker->framework == &numpy_framework && device == TENON_CPU)
        return tenon_value_set_empty(tensor, dtype, rank, sizes, strides);
    return value_allocate(worker->framework, tensor, device, dtype, rank, sizes, strides);
}

static tenon_status find_stream(void *context, tenon_device device, void **stream) {
    const Worker *worker = context;
    if (worker->framework == &torch_framework)
        return torch_find_stream(NULL, device, stream);
    PyGILState_STATE state = PyGILState_Ensure();
    numpy_refuse_device(device);
    PyGILState_Release(state);
    return TENON_ERROR_HOST;
}

static tenon_status find_modes(void *context, tenon_modes wanted, tenon_modes *modes) {
    const Worker *worker = context;
    *modes = 0;
    return worker->framework == &torch_framework ? torch_find_modes(wanted, modes) : TENON_OK;
}

static tenon_status run_host_operator(void *context, tenon_host_call *call) {
    const Worker *worker = context;
    PyGILState_STATE state = PyGILState_Ensure();
    tenon_status status = host_run(worker->program, worker->framework, call);
    PyGILState_Release(state);
    return status;
}

static tenon_status draw_seed(void *context, uint64_t *seed) {
    const Worker *worker = context;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *number = PyObject_CallMethod(worker->framework->module, "draw_seed", NULL);
    *seed = number ? PyLong_AsUnsignedLongLongMask(number) : 0;
    Py_XDECREF(number);
    PyGILState_Release(state);
    return number ? TENON_OK : TENON_ERROR_HOST;
}

static void connect_worker(Worker *worker) {
    tenon_instance_set_canceller(worker->instance, worker_cancels, worker);
    tenon_instance_set_seeder(worker->instance, draw_seed, worker);
    tenon_instance_set_allocator(worker->instance, allocate_result, worker);
    tenon_instance_set_stream_finder(worker->instance, find_stream, worker);
    tenon_instance_set_mode_finder(worker->instance, find_modes, worker);
    tenon_instance_set_host(worker->instance, run_host_operator, worker);
}

static Worker *take_worker(Program *program) {
    Worker *worker = program->idle;
    if (worker) {
        program->idle = worker->next;
        return worker;
    }
    worker = PyMem_Calloc(1, sizeof *worker);
    if (!worker)
        return (Worker *)PyErr_NoMemory();
    if (check_status(tenon_instance_create(program->model, &worker->instance)) < 0) {
        PyMem_Free(worker);
        return NULL;
    }
    worker->program = program;
    connect_worker(worker);
    return worker;
}

// ---- The GIL ----

// Giving up the GIL adds a tenth to a tiny call, and milliseconds if another thread takes it. So a
// run keeps it if its inputs are small and a call like it has been seen to be short.
enum {
    SMALL_RUN_ELEMENTS = 1 << 14,
    SHORT_NANOSECONDS = 100 * 1000, // about what it takes another thread to wake and do a little
    OVERDUE_NANOSECONDS = 5 * 1000 * 1000 // Python's own interval between switches of thread
};

// What the arguments tell of a run's length.
typedef struct Estimate {
    size_t elements;
    uint64_t fingerprint;
} Estimate;

static uint64_t mix(uint64_t hash, int64_t word) {
    return (hash + (uint64_t)word) * 0x9E3779B97F4A7C15; // 2^64 divided by the golden ratio
}

// An int may be a loop's count or a result's size. Only its magnitude is taken, so that a step
// number or an index does not make every call a new kind.
static void add_argument(Estimate *estimate, const Operand *operand, const tenon_value *argument) {
    size_t count = tenon_value_count(argument);
    uint64_t hash = mix(estimate->fingerprint, (int64_t)count);
    if (operand->reading == READ_ARRAY) {
        const Array *array = &operand->array;
        hash = mix(hash, (int64_t)array->device << 8 | array->dtype);
        for (int d = 0; d < array->rank; d++)
            hash = mix(mix(hash, array->sizes[d]), array->strides[d]);
    } else {
        hash = mix(mix(hash, tenon_value_kind(argument)), tenon_value_bool(argument));
        hash = mix(hash, __builtin_clrsbll(tenon_value_int(argument)));
    }
    estimate->fingerprint = hash | 1ULL << 63; // never 0
    bool is_list = operand->reading == READ_OTHER && tenon_value_item(argument, 0);
    estimate->elements += is_list ? SMALL_RUN_ELEMENTS : count;
}

static uint64_t *find_short_call(ShortCalls *calls, uint64_t fingerprint) {
    for (int i = 0; i < SHORT_CALLS; i++)
        if (calls->fingerprints[i] == fingerprint)
            return &calls->fingerprints[i];
    return NULL;
}

// With `text`, explains the run too. That compiles, so it is never short.
static tenon_status run_without_gil(tenon_instance *instance, char **text) {
    PyThreadState *thread = PyEval_SaveThread();
    tenon_status status = text ? tenon_instance_explain(instance, explanation_detail, text)
                               : tenon_instance_run(instance);
    PyEval_RestoreThread(thread);
    return status;
}

// Runs a kind of call that is not known to be short, and remembers it if it was. The thread's own
// clock leaves out waits for the GIL, which beside a busy thread would make every call look long. A
// call that fails early says nothing about those that succeed.
static tenon_status run_and_time(const Worker *worker, uint64_t fingerprint) {
    int64_t start = nanoseconds_on(CLOCK_THREAD_CPUTIME_ID);
    tenon_status status = run_without_gil(worker->instance, NULL);
    bool was_short = nanoseconds_on(CLOCK_THREAD_CPUTIME_ID) - start < SHORT_NANOSECONDS;
    ShortCalls *calls = &worker->program->short_calls;
    if (was_short && status == TENON_OK && !find_short_call(calls, fingerprint))
        calls->fingerprints[calls->added++ % SHORT_CALLS] = fingerprint;
    return status;
}

// A loop may depend on data, so short calls are still watched, by the clock that is cheapest to
// read.
static tenon_status run_with_gil(const Worker *worker, uint64_t *remembered) {
    int64_t start = nanoseconds_on(CLOCK_MONOTONIC_COARSE);
    tenon_status status = tenon_instance_run(worker->instance);
    if (nanoseconds_on(CLOCK_MONOTONIC_COARSE) - start > OVERDUE_NANOSECONDS)
        *remembered = 0;
    return status;
}

static tenon_status run_instance(const Worker *worker, const Estimate *estimate, char **text) {
    if (text || estimate->elements >= SMALL_RUN_ELEMENTS)
        return run_without_gil(worker->instance, text);
    uint64_t *remembered = find_short_call(&worker->program->short_calls, estimate->fingerprint);
    return remembered ? run_with_gil(worker, remembered)
                      : run_and_time(worker, estimate->fingerprint);
}

// ---- Running ----

static tenon_value *argument_of(const Worker *worker, size_t input) {
    return tenon_instance_argument(worker->instance, worker->program->inputs[input]);
}

static int requires_grad(const tenon_value *value) {
    for (size_t i = 0; tenon_value_item(value, i); i++) {
        int result = requires_grad(tenon_value_item(value, i));
        if (result != 0)
            return result;
    }
    PyObject *handle = tenon_value_handle(value);
    Array unused;
    bool is_tensor = handle && (tenon_value_kind(value) == TENON_KIND_TENSOR ||
                                torch_framework.read(handle, &unused) == READ_OPAQUE);
    return is_tensor ? torch_requires_grad(handle) : 0;
}

static int refuse_gradient(const Program *program, size_t input, const tenon_value *value) {
    int result = requires_grad(value);
    if (result > 0)
        PyErr_Format(gradient_needed, "%s",
                     tenon_model_input_name(program->model, program->inputs[input]));
    return result == 0 ? 0 : -1;
}

// A model with state may keep its arguments past the call.
static int bind_arguments(const Worker *worker, const Run *run, Estimate *estimate) {
    for (size_t i = 0; i < worker->program->input_count; i++) {
        tenon_value *argument = argument_of(worker, i);
        const Operand *operand = &run->operands[run->order[i]];
        if (value_set(run->framework, argument, operand, worker->program->state) < 0 ||
            (run->refuses_gradients && refuse_gradient(worker->program, i, argument) < 0))
            return -1;
        add_argument(estimate, operand, argument);
    }
    return 0;
}

static int add_to_bundle(const Worker *worker, tenon_bundle *bundle) {
    PyThreadState *thread = PyEval_SaveThread();
    tenon_status status = tenon_bundle_add_call(bundle, worker->instance);
    PyEval_RestoreThread(thread);
    return check_status(status);
}

// The host's exception is the one that is raised. What Tenon's own message says after its first
// line is about the arguments, and becomes a note.
static void note_wrong_arguments(void) {
    const char *rest = strchr(tenon_last_error(), '\n');
    if (!rest || !PyErr_Occurred())
        return;
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    PyObject *note = decode(rest + 1);
    PyErr_NormalizeException(&type, &exception, &traceback);
    Py_XDECREF(note ? PyObject_CallMethod(exception, "add_note", "N", note) : NULL);
    PyErr_Restore(type, exception, traceback);
}

static int execute(const Worker *worker, const Run *run, const Estimate *estimate) {
    torch_follow_thread_count();
    if (run->bundle)
        return add_to_bundle(worker, run->bundle);
    bool explains = explanations != NULL;
    char *text = NULL;
    Timing timing;
    bool is_timed = timing_begin(&timing, worker->instance);
    tenon_status status = run_instance(worker, estimate, explains ? &text : NULL);
    if (is_timed)
        timing_end(&timing, worker->instance);
    if (status == TENON_ERROR_HOST)
        note_wrong_arguments();
    if (status == TENON_ERROR_CANCELLED)
        cancelled_runs++;
    if (status != TENON_OK)
        return raise_status(status);
    return explains ? append_item(explanations, take_text(text)) : 0;
}

static PyObject *convert_results(const Worker *worker, const Run *run) {
    size_t count = worker->program->output_count;
    if (count == 0 && !run->always_tuple)
        Py_RETURN_NONE;
    if (count == 1 && !run->always_tuple)
        return value_to_object(run->framework, tenon_instance_result(worker->instance, 0));
    PyObject *results = PyTuple_New((Py_ssize_t)count);
    if (!results)
        return NULL;
    for (size_t i = 0; i < count; i++) {
        PyObject *item =
            value_to_object(run->framework, tenon_instance_result(worker->instance, i));
        if (!item || PyTuple_SetItem(results, (Py_ssize_t)i, item) < 0)
            return discard(results);
    }
    return results;
}

static int note_writes(const Framework *framework, const tenon_value *value) {
    if (tenon_value_kind(value) == TENON_KIND_TENSOR) {
        PyObject *handle = tenon_value_was_written(value) ? tenon_value_handle(value) : NULL;
        return handle && framework->owns(handle) ? framework->note_write(handle) : 0;
    }
    for (size_t i = 0; tenon_value_item(value, i); i++)
        if (note_writes(framework, tenon_value_item(value, i)) < 0)
            return -1;
    return 0;
}

// NumPy arrays that Tenon cannot use as they are were copied, which hides any memory that they
// share with another argument. That matters only if one of the two was written.
static int check_copies(const Worker *worker, const Run *run) {
    size_t count = worker->program->input_count;
    bool has_copies = false;
    for (size_t i = 0; i < count; i++)
        has_copies |= run->operands[run->order[i]].reading == READ_NEEDS_COPY;
    if (!has_copies)
        return 0;
    for (size_t i = 0; i < count; i++) {
        const Operand *written = &run->operands[run->order[i]];
        if (written->reading == READ_OTHER || !tenon_value_was_written(argument_of(worker, i)))
            continue;
        for (size_t j = 0; j < count; j++) {
            const Operand *other = &run->operands[run->order[j]];
            bool copied = written->reading == READ_NEEDS_COPY || other->reading == READ_NEEDS_COPY;
            if (j != i && copied && other->reading != READ_OTHER &&
                take_truth(PyObject_CallMethod(numpy_framework.module, "check_apart", "OO",
                                               written->object, other->object)) < 0)
                return -1;
        }
    }
    return 0;
}

// Tells the framework of writes, and leaves Python objects only in the state. Borrowed tensors stay
// bound, although they are never looked at again, so that binding the next ones allocates nothing.
static int finish(const Worker *worker, const Run *run, bool ran) {
    int result = ran && run->framework == &numpy_framework ? check_copies(worker, run) : 0;
    for (size_t i = 0; tenon_instance_result(worker->instance, i); i++)
        tenon_value_set_none(tenon_instance_result(worker->instance, i));
    for (size_t i = 0; i < worker->program->input_count; i++) {
        tenon_value *argument = argument_of(worker, i);
        if (result == 0 && ran)
            result = note_writes(run->framework, argument);
        if (run->operands[run->order[i]].reading != READ_ARRAY || worker->program->state)
            tenon_value_set_none(argument);
    }
    return result == 0 ? issue_warnings() : -1;
}

static PyObject *work(const Worker *worker, const Run *run) {
    Estimate estimate = {worker->program->frozen_elements, 1};
    bool bound = bind_arguments(worker, run, &estimate) == 0;
    PyObject *results =
        bound && execute(worker, run, &estimate) == 0 ? convert_results(worker, run) : NULL;
    if (results)
        return finish(worker, run, true) == 0 ? results : discard(results);
    // A run that failed may already have written to its arguments. Its exception is the one to
    // keep.
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    finish(worker, run, bound);
    PyErr_Restore(type, exception, traceback);
    return NULL;
}

static PyObject *run_on_state(Program *program, const Run *run) {
    Worker worker = {NULL, program, state_enter(program->state, program->model), run->framework, 0};
    if (!worker.instance)
        return NULL;
    connect_worker(&worker);
    PyObject *results =
        state_prepare(program->state, worker.instance) == 0 ? work(&worker, run) : NULL;
    state_leave(program->state);
    return results;
}

PyObject *program_run(Program *program, const Run *run) {
    if (program->state)
        return run_on_state(program, run);
    Worker *worker = take_worker(program);
    if (!worker)
        return NULL;
    worker->framework = run->framework;
    worker->next_look = 0;
    PyObject *results = work(worker, run);
    worker->next = program->idle;
    program->idle = worker;
    return results;
}

PyObject *program_collect_explanations(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *list;
    if (!PyArg_ParseTuple(arguments, "OI", &list, &explanation_detail))
        return NULL;
    Py_XDECREF(explanations);
    explanations = PyList_Check(list) ? Py_NewRef(list) : NULL;
    Py_RETURN_NONE;
}
