// Program: a tenon_model as a Python type. run.c runs it.
#include "program.h"

#include <structmember.h>

PyObject *program_type;

// ---- Construction ----

// If Python raises an exception, the status is TENON_ERROR_HOST.
static tenon_status read_model(Program *program, PyObject *content, const char *name,
                               const tenon_options *options) {
    const char *text = NULL;
    char *bytes = NULL;
    Py_ssize_t length = 0;
    if (PyUnicode_Check(content))
        text = PyUnicode_AsUTF8AndSize(content, &length);
    else if (content != Py_None && PyBytes_AsStringAndSize(content, &bytes, &length) == 0)
        program->content = Py_NewRef(content);
    if (PyErr_Occurred())
        return TENON_ERROR_HOST;
    tenon_status status;
    PyThreadState *thread = PyEval_SaveThread();
    if (text)
        status = tenon_model_parse(text, (size_t)length, name, options, &program->model);
    else if (bytes)
        status = tenon_model_load_memory(bytes, (size_t)length, name, options, &program->model);
    else
        status = tenon_model_load(name, options, &program->model);
    PyEval_RestoreThread(thread);
    return status;
}

static int set_options(tenon_options *options, PyObject *settings) {
    PyObject *option, *value;
    for (Py_ssize_t position = 0; PyDict_Next(settings, &position, &option, &value);)
        if (check_status(tenon_options_set(options, PyLong_AsLong(option), PyLong_AsLong(value))) <
            0)
            return -1;
    return 0;
}

static int create_model(Program *program, PyObject *content, const char *name, PyObject *settings,
                        PyObject *only_reads) {
    tenon_options *options;
    if (check_status(tenon_options_create(&options)) < 0)
        return -1;
    tenon_options_set_only_reads(options, only_reads == Py_None ? NULL : host_only_reads,
                                 only_reads);
    tenon_options_set_allocator(options, value_allocate_weight, NULL);
    int result = set_options(options, settings) < 0
                     ? -1
                     : check_status(read_model(program, content, name, options));
    tenon_options_destroy(options);
    return result;
}

static int freeze_input(Program *program, size_t input, PyObject *pair) {
    Operand operand;
    PyObject *storage;
    tenon_value *value;
    if (!PyArg_ParseTuple(pair, "OO", &operand.object, &storage) ||
        check_status(tenon_value_create(&value)) < 0)
        return -1;
    operand.reading = torch_framework.read(operand.object, &operand.array);
    int result = value_set(&torch_framework, value, &operand, false);
    if (result == 0)
        result = check_status(tenon_model_freeze_input(program->model, input, value));
    program->frozen_elements += tenon_value_count(value);
    tenon_value_destroy(value);
    return result;
}

// Freezes the inputs that the dict (may be NULL) has, and lists the others.
static int sort_inputs(Program *program, PyObject *frozen) {
    size_t count = tenon_model_input_count(program->model);
    program->frozen = Py_XNewRef(frozen);
    program->inputs = PyMem_Calloc(count + 1, sizeof(size_t));
    if (!program->inputs) {
        PyErr_NoMemory();
        return -1;
    }
    for (size_t i = 0; i < count; i++) {
        PyObject *key = PyLong_FromSize_t(i);
        if (!key)
            return -1;
        PyObject *pair = frozen ? PyDict_GetItem(frozen, key) : NULL;
        Py_DECREF(key);
        if (!pair)
            program->inputs[program->input_count++] = i;
        else if (freeze_input(program, i, pair) < 0)
            return -1;
    }
    return 0;
}

// An instance that is running is not in the pool, and keeps what it has.
static void trim(PyObject *self) {
    const Program *program = (Program *)self;
    for (const Worker *worker = program->idle; worker; worker = worker->next)
        tenon_instance_trim(worker->instance);
    if (!program->main)
        tenon_model_trim(program->model);
}

// For a program that has its model.
static int set_up(Program *program, PyObject *find_operator, PyObject *frozen) {
    const tenon_model *model = program->model;
    trimmable_join(&program->trimmable, (PyObject *)program, trim);
    program->find_operator = Py_NewRef(find_operator);
    program->found_operators = PyDict_New();
    program->output_count = tenon_model_output_count(model);
    program->frozen_elements += tenon_model_weight_elements(model);
    return program->found_operators ? sort_inputs(program, frozen) : -1;
}

static int share_constants(Program *program, PyObject *sharer) {
    Program *other;
    if (sharer == Py_None)
        return 0;
    if (!PyArg_Parse(sharer, "O!", program_type, &other))
        return -1;
    return check_status(tenon_model_share_constants(program->model, other->model));
}

static PyObject *program_new(PyTypeObject *type, PyObject *arguments,
                             PyObject *Py_UNUSED(keywords)) {
    const char *name;
    PyObject *content, *settings, *find_operator, *only_reads, *frozen, *sharer;
    if (!PyArg_ParseTuple(arguments, "OyO!OOO!O", &content, &name, &PyDict_Type, &settings,
                          &find_operator, &only_reads, &PyDict_Type, &frozen, &sharer))
        return NULL;
    Program *program = (Program *)PyType_GenericAlloc(type, 0);
    if (program && (create_model(program, content, name, settings, only_reads) < 0 ||
                    set_up(program, find_operator, frozen) < 0 ||
                    share_constants(program, sharer) < 0 || issue_warnings() < 0))
        Py_CLEAR(program);
    return (PyObject *)program;
}

static PyObject *program_method(PyObject *self, PyObject *arguments) {
    const Program *main = (Program *)self;
    const char *name;
    PyObject *state;
    if (!PyArg_ParseTuple(arguments, "sO", &name, &state))
        return NULL;
    tenon_model *model = tenon_model_find_method(main->model, name);
    if (!model || (tenon_model_uses_state(model) && (PyObject *)Py_TYPE(state) != state_type))
        return PyErr_Format(PyExc_ValueError, "there is no such method, or it needs a State");
    Program *program = (Program *)PyType_GenericAlloc(Py_TYPE(self), 0);
    if (!program)
        return NULL;
    program->model = model;
    program->main = Py_NewRef(self);
    program->state = tenon_model_uses_state(model) ? Py_NewRef(state) : NULL;
    if (set_up(program, main->find_operator, NULL) < 0)
        Py_CLEAR(program);
    return (PyObject *)program;
}

static PyObject *program_forget_plans(PyObject *self, PyObject *Py_UNUSED(unused)) {
    tenon_model_trim(((Program *)self)->model);
    Py_RETURN_NONE;
}

static void program_destroy(PyObject *self) {
    Program *program = (Program *)self;
    trimmable_leave(&program->trimmable);
    PyObject_ClearWeakRefs(self);
    while (program->idle) {
        Worker *worker = program->idle;
        program->idle = worker->next;
        tenon_instance_destroy(worker->instance);
        PyMem_Free(worker);
    }
    if (!program->main)
        tenon_model_destroy(program->model);
    Py_XDECREF(program->state);
    Py_XDECREF(program->main);
    Py_XDECREF(program->content);
    PyMem_Free(program->inputs);
    Py_XDECREF(program->frozen);
    Py_XDECREF(program->find_operator);
    Py_XDECREF(program->found_operators);
    free_object(self);
}

// ---- Descriptions ----

static PyObject *program_describe(PyObject *self, PyObject *Py_UNUSED(unused)) {
    const tenon_model *model = ((Program *)self)->model;
    PyObject *methods = PyDict_New();
    if (!methods)
        return NULL;
    for (size_t i = 0; i < tenon_model_method_count(model); i++) {
        const tenon_model *method = tenon_model_method(model, i);
        PyObject *name = decode(tenon_model_method_name(method));
        if (put_item(methods, name, PyBool_FromLong(tenon_model_uses_state(method))) < 0)
            return discard(methods);
    }
    return Py_BuildValue("NNN", decode(tenon_model_format(model)),
                         decode(tenon_model_method_name(model)), methods);
}

static PyObject *program_training(PyObject *self, PyObject *Py_UNUSED(unused)) {
    tenon_training training;
    if (check_status(tenon_model_training(((Program *)self)->model, &training)) < 0)
        return NULL;
    return PyLong_FromLong(training);
}

static PyObject *program_defaults(PyObject *self, PyObject *uses_numpy) {
    const Program *program = (Program *)self;
    const Framework *framework = uses_numpy == Py_True ? &numpy_framework : &torch_framework;
    if (check_status(tenon_model_check_file(program->model)) < 0)
        return NULL;
    PyObject *defaults = PyDict_New();
    if (!defaults)
        return NULL;
    for (size_t i = 0; i < program->input_count; i++) {
        const tenon_value *value = tenon_model_input_default(program->model, program->inputs[i]);
        if (value &&
            put_item(defaults, PyLong_FromSize_t(i), value_to_object(framework, value)) < 0)
            return discard(defaults);
    }
    return defaults;
}

static PyObject *program_input_names(PyObject *self, PyObject *Py_UNUSED(unused)) {
    const Program *program = (Program *)self;
    PyObject *names = PyList_New((Py_ssize_t)program->input_count);
    if (!names)
        return NULL;
    for (size_t i = 0; i < program->input_count; i++) {
        PyObject *name = decode(tenon_model_input_name(program->model, program->inputs[i]));
        if (!name || PyList_SetItem(names, (Py_ssize_t)i, name) < 0)
            return discard(names);
    }
    return names;
}

static PyObject *program_text(PyObject *self, PyObject *Py_UNUSED(unused)) {
    char *text;
    if (check_status(tenon_model_print(((Program *)self)->model, &text)) < 0)
        return NULL;
    return take_text(text);
}

static PyObject *program_file_content(PyObject *self, PyObject *Py_UNUSED(unused)) {
    const tenon_model *model = ((Program *)self)->model;
    PyObject *content = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)tenon_model_file_size(model));
    if (content && check_status(tenon_model_copy_file(model, PyBytes_AsString(content))) < 0)
        Py_CLEAR(content);
    return content;
}

static PyMethodDef program_methods[] = {
    {"defaults", program_defaults, METH_O, NULL},
    {"describe", program_describe, METH_NOARGS, NULL},
    {"file_content", program_file_content, METH_NOARGS, NULL},
    {"forget_plans", program_forget_plans, METH_NOARGS, NULL},
    {"extra_file", program_extra_file, METH_O, NULL},
    {"extra_file_names", program_extra_file_names, METH_NOARGS, NULL},
    {"has_data_files", program_has_data_files, METH_NOARGS, NULL},
    {"input_names", program_input_names, METH_NOARGS, NULL},
    {"metadata", program_metadata, METH_O, NULL},
    {"method", program_method, METH_VARARGS, NULL},
    {"ports", program_ports, METH_O, NULL},
    {"save_bundle", program_save_bundle, METH_VARARGS, NULL},
    {"text", program_text, METH_NOARGS, NULL},
    {"training", program_training, METH_NOARGS, NULL},
    {"use_bundle", program_use_bundle, METH_VARARGS, NULL},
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
