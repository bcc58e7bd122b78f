// Program: a tenon_model, and instances to run it. A run takes an instance out of the pool,
// because other threads, and host operators on this one, may call the same program meanwhile.
#include "native.h"

#include <structmember.h>

// Below this many input elements a run is usually over sooner than another thread could use the
// GIL, and giving it up would add a tenth to the cost of the call.
enum { SMALL_RUN_ELEMENTS = 1 << 14 };

typedef struct Worker {
    struct Worker *next;
    struct Program *program;
    tenon_instance *instance;
    const Framework *framework; // of the run in progress
} Worker;

typedef struct Program {
    PyObject base;
    tenon_model *model;
    size_t *inputs; // those of the model that are not frozen
    size_t input_count;
    size_t frozen_elements;
    PyObject *frozen; // keeps the frozen tensors and their memory alive
    size_t output_count;
    Worker *idle; // guarded by the GIL
    PyObject *find_operator;
    PyObject *found_operators;
    PyObject *weak_references;
} Program;

PyObject *program_type;

// While tenon.explain is running on this thread, the list that receives each run's explanation.
static _Thread_local PyObject *explanations;
static _Thread_local tenon_detail explanation_detail;

// ---- Workers. The library calls back with or without the GIL. ----

static tenon_status allocate_result(void *context, tenon_value *tensor, tenon_dtype dtype, int rank,
                                    const int64_t *sizes, const int64_t *strides) {
    const Worker *worker = context;
    Array array;
    array_set_layout(&array, dtype, rank, sizes, strides);
    PyGILState_STATE state = PyGILState_Ensure();
    int result = value_allocate(worker->framework, tensor, &array);
    PyGILState_Release(state);
    return result == 0 ? TENON_OK : TENON_ERROR_HOST;
}

static tenon_status run_host_operator(void *context, tenon_host_call *call) {
    const Worker *worker = context;
    PyGILState_STATE state = PyGILState_Ensure();
    tenon_status status = host_run(worker->framework, worker->program->find_operator,
                                   worker->program->found_operators, call);
    PyGILState_Release(state);
    return status;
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
    tenon_status status = tenon_instance_create(program->model, &worker->instance);
    if (status != TENON_OK) {
        PyMem_Free(worker);
        raise_status(status);
        return NULL;
    }
    worker->program = program;
    tenon_instance_set_allocator(worker->instance, allocate_result, worker);
    tenon_instance_set_host(worker->instance, run_host_operator, worker);
    return worker;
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
        PyErr_Format(PyExc_RuntimeError,
                     "'%s' requires grad, and this call would not record gradients. Make it under "
                     "torch.no_grad(), or train through torch.compile(backend=\"tenon\")",
                     tenon_model_input_name(program->model, program->inputs[input]));
    return result == 0 ? 0 : -1;
}

static int bind_arguments(const Worker *worker, const Run *run, size_t *elements) {
    for (size_t i = 0; i < worker->program->input_count; i++) {
        tenon_value *argument = argument_of(worker, i);
        const Operand *operand = &run->operands[run->order[i]];
        if (value_borrow(run->framework, argument, operand) < 0 ||
            (run->refuses_gradients && refuse_gradient(worker->program, i, argument) < 0))
            return -1;
        bool is_list = operand->reading == READ_OTHER && tenon_value_item(argument, 0);
        *elements += is_list ? SMALL_RUN_ELEMENTS : tenon_value_count(argument);
    }
    return 0;
}

static int execute(const Worker *worker, const Run *run, size_t elements) {
    bool explains = explanations && !run->unexplained;
    char *text = NULL;
    Watcher watcher;
    bool is_watched = watch_begin(&watcher, worker->instance);
    PyThreadState *thread = elements < SMALL_RUN_ELEMENTS ? NULL : PyEval_SaveThread();
    tenon_status status = explains
                              ? tenon_instance_explain(worker->instance, explanation_detail, &text)
                              : tenon_instance_run(worker->instance);
    if (thread)
        PyEval_RestoreThread(thread);
    if (is_watched)
        watch_end(&watcher, worker->instance);
    if (status != TENON_OK)
        return raise_status(status);
    if (!explains)
        return 0;
    PyObject *explanation = take_text(text);
    int result = explanation ? PyList_Append(explanations, explanation) : -1;
    Py_XDECREF(explanation);
    return result;
}

static PyObject *convert_results(const Worker *worker, const Run *run) {
    size_t count = worker->program->output_count;
    if (count == 0 && !run->always_tuple)
        Py_RETURN_NONE;
    if (count == 1 && !run->always_tuple)
        return value_to_object(run->framework, tenon_instance_result(worker->instance, 0));
    PyObject *results = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; results && i < count; i++) {
        PyObject *item =
            value_to_object(run->framework, tenon_instance_result(worker->instance, i));
        if (!item || PyTuple_SetItem(results, (Py_ssize_t)i, item) < 0)
            Py_CLEAR(results);
    }
    return results;
}

static int note_writes(const Framework *framework, const tenon_value *value) {
    if (tenon_value_kind(value) == TENON_KIND_TENSOR) {
        bool written = tenon_value_was_written(value) && tenon_value_handle(value);
        return written ? framework->note_write(tenon_value_handle(value)) : 0;
    }
    for (size_t i = 0; tenon_value_item(value, i); i++)
        if (note_writes(framework, tenon_value_item(value, i)) < 0)
            return -1;
    return 0;
}

static int check_copies(const Worker *worker, const Run *run) {
    size_t count = worker->program->input_count;
    for (size_t i = 0; i < count; i++) {
        const Operand *written = &run->operands[run->order[i]];
        if (written->reading == READ_OTHER || !tenon_value_was_written(argument_of(worker, i)))
            continue;
        for (size_t j = 0; j < count; j++) {
            const Operand *other = &run->operands[run->order[j]];
            bool copied = written->reading == READ_NEEDS_COPY || other->reading == READ_NEEDS_COPY;
            if (j != i && copied && other->reading != READ_OTHER &&
                run->framework->check_apart(written->object, other->object) < 0)
                return -1;
        }
    }
    return 0;
}

// Reports writes, and leaves the instance owning no Python object. Borrowed tensors stay bound,
// although they are never looked at again, so that binding the next ones allocates nothing.
static int finish(const Worker *worker, const Run *run, bool ran) {
    int result = ran && run->framework->copy ? check_copies(worker, run) : 0;
    for (size_t i = 0; tenon_instance_result(worker->instance, i); i++)
        tenon_value_set_none(tenon_instance_result(worker->instance, i));
    for (size_t i = 0; i < worker->program->input_count; i++) {
        tenon_value *argument = argument_of(worker, i);
        if (result == 0 && ran)
            result = note_writes(run->framework, argument);
        if (run->operands[run->order[i]].reading != READ_ARRAY)
            tenon_value_set_none(argument);
    }
    return result == 0 ? issue_warnings() : -1;
}

// A run that failed may already have written to its arguments. Its exception is the one to keep.
static void finish_after_failure(const Worker *worker, const Run *run, bool ran) {
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    finish(worker, run, ran);
    PyErr_Restore(type, exception, traceback);
}

PyObject *program_run(PyObject *self, const Run *run) {
    Program *program = (Program *)self;
    Worker *worker = take_worker(program);
    if (!worker)
        return NULL;
    worker->framework = run->framework;
    size_t elements = program->frozen_elements;
    bool bound = bind_arguments(worker, run, &elements) == 0;
    PyObject *results =
        bound && execute(worker, run, elements) == 0 ? convert_results(worker, run) : NULL;
    if (!results)
        finish_after_failure(worker, run, bound);
    else if (finish(worker, run, true) < 0)
        Py_CLEAR(results);
    worker->next = program->idle;
    program->idle = worker;
    return results;
}

size_t program_input_count(PyObject *self) {
    return ((Program *)self)->input_count;
}

PyObject *program_collect_explanations(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *list;
    int with_kernels;
    if (!PyArg_ParseTuple(arguments, "Op", &list, &with_kernels))
        return NULL;
    Py_XDECREF(explanations);
    explanations = PyList_Check(list) ? Py_NewRef(list) : NULL;
    explanation_detail = with_kernels ? TENON_DETAIL_KERNELS : TENON_DETAIL_GROUPS;
    Py_RETURN_NONE;
}

// ---- The Python type ----

typedef struct Settings {
    int strict;
    int fuse;
    int default_dtype;
} Settings;

// With no text, `name` is the path of a file.
static tenon_status create_model(const char *text, size_t length, const char *name,
                                 const Settings *settings, tenon_model **model) {
    tenon_options *options = NULL;
    tenon_status status = tenon_options_create(&options);
    if (status == TENON_OK)
        status = tenon_options_set(options, TENON_OPTION_STRICT, settings->strict);
    if (status == TENON_OK)
        status = tenon_options_set(options, TENON_OPTION_FUSE, settings->fuse);
    if (status == TENON_OK)
        status = tenon_options_set(options, TENON_OPTION_DEFAULT_DTYPE, settings->default_dtype);
    if (status == TENON_OK)
        status = text ? tenon_model_parse(text, length, name, options, model)
                      : tenon_model_load(name, options, model);
    tenon_options_destroy(options);
    return status;
}

static int freeze_input(Program *program, size_t input, PyObject *tensor) {
    Operand operand = {.object = tensor};
    operand.reading = torch_framework.read(tensor, &operand.array);
    tenon_value *value = NULL;
    tenon_status status = tenon_value_create(&value);
    if (status == TENON_OK && value_borrow(&torch_framework, value, &operand) < 0)
        status = TENON_ERROR_HOST;
    if (status == TENON_OK) {
        program->frozen_elements += tenon_value_count(value);
        status = tenon_model_freeze_input(program->model, input, value);
    }
    tenon_value_destroy(value);
    return status == TENON_OK ? 0 : raise_status(status);
}

// Freezes the inputs that the dict has, and lists the others.
static int sort_inputs(Program *program, PyObject *frozen) {
    size_t count = tenon_model_input_count(program->model);
    program->frozen = PyDict_Copy(frozen);
    program->inputs = PyMem_Calloc(count + 1, sizeof(size_t));
    if (!program->inputs)
        PyErr_NoMemory();
    for (size_t i = 0; i < count && !PyErr_Occurred(); i++) {
        PyObject *key = PyLong_FromSize_t(i);
        PyObject *pair = key ? PyDict_GetItem(program->frozen, key) : NULL;
        PyObject *tensor, *storage;
        Py_XDECREF(key);
        if (!pair)
            program->inputs[program->input_count++] = i;
        else if (PyArg_ParseTuple(pair, "OO", &tensor, &storage))
            freeze_input(program, i, tensor);
    }
    return PyErr_Occurred() ? -1 : 0;
}

static int share_constants(Program *program, PyObject *other) {
    if (other == Py_None)
        return 0;
    if ((PyObject *)Py_TYPE(other) != program_type) {
        PyErr_SetString(PyExc_TypeError, "a Program can share constants only with another");
        return -1;
    }
    tenon_status status = tenon_model_share_constants(program->model, ((Program *)other)->model);
    return status == TENON_OK ? 0 : raise_status(status);
}

static PyObject *program_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"text", "name",   "strict", "fuse", "default_dtype",
                            "host", "frozen", "sharer", NULL};
    const char *text, *name;
    Py_ssize_t length;
    Settings settings;
    PyObject *find_operator, *frozen, *sharer;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "z#yppiOO!O", names, &text, &length,
                                     &name, &settings.strict, &settings.fuse,
                                     &settings.default_dtype, &find_operator, &PyDict_Type, &frozen,
                                     &sharer))
        return NULL;
    Program *program = (Program *)PyType_GenericAlloc(type, 0);
    if (!program)
        return NULL;
    program->find_operator = Py_NewRef(find_operator);
    program->found_operators = PyDict_New();
    tenon_status status = create_model(text, (size_t)length, name, &settings, &program->model);
    if (status != TENON_OK)
        raise_status(status);
    if (PyErr_Occurred() || sort_inputs(program, frozen) < 0 ||
        share_constants(program, sharer) < 0) {
        Py_DECREF((PyObject *)program);
        return NULL;
    }
    program->output_count = tenon_model_output_count(program->model);
    return (PyObject *)program;
}

static void program_destroy(PyObject *self) {
    Program *program = (Program *)self;
    PyObject_ClearWeakRefs(self);
    while (program->idle) {
        Worker *worker = program->idle;
        program->idle = worker->next;
        tenon_instance_destroy(worker->instance);
        PyMem_Free(worker);
    }
    tenon_model_destroy(program->model);
    PyMem_Free(program->inputs);
    Py_XDECREF(program->frozen);
    Py_XDECREF(program->find_operator);
    Py_XDECREF(program->found_operators);
    free_object(self);
}

static PyObject *program_input_names(PyObject *self, PyObject *unused) {
    (void)unused;
    const Program *program = (Program *)self;
    PyObject *names = PyList_New((Py_ssize_t)program->input_count);
    for (size_t i = 0; names && i < program->input_count; i++) {
        PyObject *name =
            PyUnicode_FromString(tenon_model_input_name(program->model, program->inputs[i]));
        if (!name || PyList_SetItem(names, (Py_ssize_t)i, name) < 0)
            Py_CLEAR(names);
    }
    return names;
}

static PyObject *program_text(PyObject *self, PyObject *unused) {
    (void)unused;
    char *text;
    tenon_status status = tenon_model_print(((Program *)self)->model, &text);
    if (status != TENON_OK) {
        raise_status(status);
        return NULL;
    }
    return take_text(text);
}

static PyMethodDef program_methods[] = {
    {"input_names", program_input_names, METH_NOARGS, NULL},
    {"text", program_text, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyMemberDef program_members[] = {
    {"__weaklistoffset__", T_PYSSIZET, offsetof(Program, weak_references), READONLY, NULL},
    {NULL, 0, 0, 0, NULL},
};

static PyType_Slot program_slots[] = {
    {Py_tp_members, program_members},
    {Py_tp_new, program_new},
    {Py_tp_dealloc, program_destroy},
    {Py_tp_methods, program_methods},
    {0, NULL},
};

PyType_Spec program_spec = {"tenon._native.Program", sizeof(Program), 0, Py_TPFLAGS_DEFAULT,
                            program_slots};
