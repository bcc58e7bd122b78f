// Binding: a Program, where each of its inputs comes from, and the guards under which it stands
// for the Python code that it was captured from. _native.pyi describes the constructor.
#include "dispatch.h"

// A place in Python: an item of a dict or a list, or else an attribute.
struct Place {
    PyObject *owner;
    PyObject *key;
};

// Where each call finds a frozen tensor, to check its stamp: in the place if that has an owner, and
// otherwise among the call's leaves.
struct FrozenInput {
    Place place;
    size_t leaf;
    Stamp stamp;
};

PyObject *binding_type;

// ---- Locks ----

static void release_first_locks(PyObject *locks, Py_ssize_t count) {
    if (count == 0)
        return;
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    while (count-- > 0)
        Py_XDECREF(PyObject_CallMethod(PyTuple_GetItem(locks, count), "release", NULL));
    PyErr_Restore(type, exception, traceback);
}

static int acquire_locks(PyObject *locks) {
    for (Py_ssize_t i = 0; i < Py_SIZE(locks); i++) {
        if (take_truth(PyObject_CallMethod(PyTuple_GetItem(locks, i), "acquire", NULL)) < 0) {
            release_first_locks(locks, i);
            return -1;
        }
    }
    return 0;
}

static PyObject *call_with_passed(const Binding *binding, PyObject *function,
                                  const Operands *operands) {
    PyObject *objects = PyTuple_New((Py_ssize_t)binding->passed_count);
    if (!objects)
        return NULL;
    for (size_t i = 0; i < binding->passed_count; i++)
        PyTuple_SetItem(objects, (Py_ssize_t)i,
                        Py_NewRef(operands->items[binding->passed[i]].object));
    PyObject *result = PyObject_Call(function, objects, NULL);
    Py_DECREF(objects);
    return result;
}

// If the objects that the code changes differ from call to call, the paths lead to them.
static int lock(const Binding *binding, Call *call, bool checks) {
    bool are_fixed = PyTuple_CheckExact(binding->locks);
    int found = are_fixed ? 1 : steps_take(&binding->steps, 0, binding->path_count, call, checks);
    if (found <= 0)
        return found;
    PyObject *locks = are_fixed ? Py_NewRef(binding->locks)
                                : call_with_passed(binding, binding->locks, &call->operands);
    operands_truncate(&call->operands, binding->leaf_count);
    if (locks && acquire_locks(locks) < 0)
        Py_CLEAR(locks);
    call->held_locks = locks;
    return locks ? 1 : -1;
}

void binding_leave(const Binding *binding, Call *call) {
    if (call->held_locks)
        release_first_locks(call->held_locks, Py_SIZE(call->held_locks));
    Py_CLEAR(call->held_locks);
    operands_truncate(&call->operands, binding->leaf_count);
}

// ---- Calls ----

// The signature of the operands after the leaves. Free it even after a failure.
static int sign_own_operands(const Binding *binding, const Operands *operands,
                             Signature *signature) {
    signature_init(signature);
    for (size_t i = binding->leaf_count; i < operands->count; i++)
        if (signature_add_layout(signature, &operands->items[i]) < 0)
            return -1;
    return 0;
}

// An item that has gone reads as None, which the layouts then refuse.
static PyObject *fetch(const Place *place) {
    if (PyDict_Check(place->owner)) {
        PyObject *item = PyDict_GetItemWithError(place->owner, place->key);
        return Py_NewRef(item ? item : Py_None);
    }
    return PyLong_Check(place->key) ? PyObject_GetItem(place->owner, place->key)
                                    : PyObject_GetAttr(place->owner, place->key);
}

static bool is_unchanged(FrozenInput *input, const Operands *operands) {
    if (!input->place.owner)
        return stamp_holds(&input->stamp, &operands->items[input->leaf]);
    Operand operand;
    operand.object = fetch(&input->place);
    operand.reading =
        operand.object ? torch_framework.read(operand.object, &operand.array) : READ_FAILED;
    bool holds = stamp_holds(&input->stamp, &operand);
    Py_XDECREF(operand.object);
    if (!holds)
        PyErr_Clear();
    return holds;
}

static bool stamps_hold(const Binding *binding, const Operands *operands) {
    enum { AHEAD = 2 };
    for (size_t i = 0; i < binding->frozen_count; i++) {
        if (i + AHEAD < binding->frozen_count)
            stamp_prefetch(&binding->frozen[i + AHEAD].stamp);
        if (!is_unchanged(&binding->frozen[i], operands))
            return false;
    }
    return true;
}

static int fetch_places(const Binding *binding, Operands *operands) {
    for (size_t i = 0; i < binding->place_count; i++) {
        PyObject *object = fetch(&binding->places[i]);
        bool added = object && operands_add(operands, binding->framework, object);
        Py_XDECREF(object);
        if (!added)
            return -1;
    }
    return 0;
}

static int read_leaves(const Binding *binding, Operands *operands) {
    for (size_t i = 0; i < operands->count; i++) {
        Operand *leaf = &operands->items[i];
        leaf->reading = binding->framework->read(leaf->object, &leaf->array);
        if (leaf->reading == READ_FAILED)
            return -1;
    }
    return 0;
}

static int check_leaf_count(const Binding *binding, size_t count) {
    if (count == binding->leaf_count)
        return 0;
    PyErr_Format(PyExc_TypeError, "expected %zu arguments, not %zu", binding->leaf_count, count);
    return -1;
}

static int keep_layouts(Binding *binding, const Operands *operands) {
    Signature signature;
    if (sign_own_operands(binding, operands, &signature) == 0)
        binding->own_form = words_to_bytes(&signature.form);
    if (binding->own_form && !binding->for_any_sizes)
        binding->own_sizes = words_to_bytes(&signature.sizes);
    signature_free(&signature);
    return PyErr_Occurred() ? -1 : 0;
}

int binding_adopt(Binding *binding, Call *call, bool keeps_layouts, PyObject *capture_locks) {
    Operands *operands = &call->operands;
    // Python has run since the leaves were read, and may have resized one.
    if (check_leaf_count(binding, operands->count) < 0 || read_leaves(binding, operands) < 0)
        return -1;
    // Another thread's capture may have put stand-ins in the places that the binding reads.
    if (lock(binding, call, false) < 0 || acquire_locks(capture_locks) < 0)
        return -1;
    bool is_fetched = steps_take(&binding->steps, 0, binding->steps.count, call, false) > 0 &&
                      fetch_places(binding, operands) == 0;
    release_first_locks(capture_locks, Py_SIZE(capture_locks));
    if (!is_fetched)
        return -1;
    return keeps_layouts && operands->count > binding->leaf_count ? keep_layouts(binding, operands)
                                                                  : 0;
}

static int has_own_layouts(const Binding *binding, Call *call) {
    Signature signature;
    int holds = sign_own_operands(binding, &call->operands, &signature) < 0
                    ? -1
                    : words_equal(&signature.form, binding->own_form);
    if (holds > 0 && binding->own_sizes && !words_equal(&signature.sizes, binding->own_sizes)) {
        call->other_sizes++;
        holds = 0;
    }
    signature_free(&signature);
    return holds;
}

static int guards_hold(const Binding *binding, Call *call) {
    Operands *operands = &call->operands;
    int holds = steps_take(&binding->steps, 0, binding->path_count, call, true);
    if (holds <= 0)
        return holds;
    if (!watches_hold(&binding->watches, operands) || !stamps_hold(binding, operands))
        return 0;
    holds = binding->check == Py_None ? 1 : take_truth(PyObject_CallNoArgs(binding->check));
    if (holds <= 0)
        return holds;
    // The dispatcher reads every leaf as PyTorch's.
    if (binding->framework != &torch_framework && read_leaves(binding, operands) < 0)
        return -1;
    holds = steps_take(&binding->steps, binding->path_count, binding->steps.count, call, true);
    if (holds <= 0)
        return holds;
    if (fetch_places(binding, operands) < 0)
        return -1;
    return binding->own_form ? has_own_layouts(binding, call) : 1;
}

int binding_accept(const Binding *binding, Call *call) {
    int holds = lock(binding, call, true);
    if (holds > 0)
        holds = guards_hold(binding, call);
    if (holds <= 0)
        binding_leave(binding, call);
    return holds;
}

PyObject *binding_run(const Binding *binding, const Operands *operands, bool grad_mode) {
    Run run = {.framework = binding->framework,
               .operands = operands->items,
               .order = binding->order,
               .refuses_gradients = grad_mode && binding->framework == &torch_framework,
               .always_tuple = binding->finish != Py_None};
    if (binding->finish == Py_None)
        return program_run(binding->program, &run);
    PyObject *started = binding->start == Py_None
                            ? Py_NewRef(Py_None)
                            : call_with_passed(binding, binding->start, operands);
    if (!started)
        return NULL;
    PyObject *outputs = program_run(binding->program, &run);
    PyObject *result =
        outputs ? PyObject_CallFunctionObjArgs(binding->finish, outputs, started, NULL) : NULL;
    Py_XDECREF(outputs);
    Py_DECREF(started);
    return result;
}

static int gather_operands(const Binding *binding, PyObject *leaves, Operands *operands) {
    if (check_leaf_count(binding, (size_t)Py_SIZE(leaves)) < 0)
        return -1;
    for (Py_ssize_t i = 0; i < Py_SIZE(leaves); i++)
        if (!operands_add(operands, binding->framework, PyTuple_GetItem(leaves, i)))
            return -1;
    return fetch_places(binding, operands);
}

int binding_record(const Binding *binding, PyObject *leaves, tenon_bundle *bundle) {
    Operands operands;
    operands_init(&operands);
    if (gather_operands(binding, leaves, &operands) == 0) {
        Run run = {binding->framework, operands.items, binding->order, .bundle = bundle};
        Py_XDECREF(program_run(binding->program, &run));
    }
    operands_free(&operands);
    return PyErr_Occurred() ? -1 : 0;
}

// For torch.compile, which has checked its own guards and keeps track of gradients itself.
static PyObject *binding_call(PyObject *self, PyObject *arguments, PyObject *keywords) {
    const Binding *binding = (Binding *)self;
    if (keywords && PyDict_Size(keywords) > 0)
        return PyErr_Format(PyExc_TypeError, "a compiled graph takes no keyword arguments");
    Operands operands;
    operands_init(&operands);
    PyObject *result = NULL;
    if (gather_operands(binding, arguments, &operands) == 0)
        result = stamps_hold(binding, &operands) ? binding_run(binding, &operands, false)
                                                 : Py_NewRef(Py_NotImplemented);
    operands_free(&operands);
    return result;
}

// ---- Construction. Every sequence is a tuple, so what is borrowed from it stays put. ----

// Sets either `place`, or `index` to a number below `count`.
static int read_source(PyObject *source, Place *place, size_t count, size_t *index) {
    if (!PyTuple_Check(source))
        return read_index(source, count, index);
    return PyArg_ParseTuple(source, "OO", &place->owner, &place->key) ? 0 : -1;
}

static int read_sources(Binding *binding, PyObject *sources) {
    if ((size_t)PyTuple_Size(sources) != binding->program->input_count) {
        PyErr_SetString(PyExc_ValueError, "each input of the program needs one source");
        return -1;
    }
    binding->order = allocate_for(sources, sizeof(size_t));
    binding->places = allocate_for(sources, sizeof(Place));
    if (!binding->order || !binding->places)
        return -1;
    size_t first_place = binding->leaf_count + binding->steps.count;
    for (Py_ssize_t i = 0; i < PyTuple_Size(sources); i++) {
        Place *place = &binding->places[binding->place_count];
        if (read_source(PyTuple_GetItem(sources, i), place, first_place, &binding->order[i]) < 0)
            return -1;
        if (place->owner)
            binding->order[i] = first_place + binding->place_count++;
    }
    return 0;
}

static int read_stamps(Binding *binding, PyObject *stamps) {
    binding->frozen = allocate_for(stamps, sizeof(FrozenInput));
    if (!binding->frozen)
        return -1;
    for (Py_ssize_t i = 0; i < PyTuple_Size(stamps); i++) {
        FrozenInput *input = &binding->frozen[binding->frozen_count++];
        PyObject *source, *tensor;
        if (!PyArg_ParseTuple(PyTuple_GetItem(stamps, i), "OO", &source, &tensor) ||
            read_source(source, &input->place, binding->leaf_count, &input->leaf) < 0 ||
            stamp_take(&input->stamp, tensor) < 0)
            return -1;
    }
    return 0;
}

static int read_passed(Binding *binding, PyObject *passed) {
    binding->passed = allocate_for(passed, sizeof(size_t));
    if (!binding->passed)
        return -1;
    for (Py_ssize_t i = 0; i < PyTuple_Size(passed); i++)
        if (read_index(PyTuple_GetItem(passed, i), binding->leaf_count + binding->path_count,
                       &binding->passed[binding->passed_count++]) < 0)
            return -1;
    return 0;
}

static int read_description(Binding *binding, PyObject *arguments, PyObject *keywords,
                            PyObject *empty) {
    static char *names[] = {
        "program",        "leaf_count",    "sources",     "numpy",  "watches", "steps",
        "stamps",         "check",         "is_reusable", "start",  "finish",  "locks",
        "reviews_errors", "for_any_sizes", "path_count",  "passed", NULL};
    int uses_numpy = false;
    PyObject *sources, *watches = empty, *steps = empty, *stamps = empty, *passed = empty;
    binding->check = binding->start = binding->finish = Py_None;
    binding->locks = empty;
    binding->is_reusable = true;
    if (!PyArg_ParseTupleAndKeywords(
            arguments, keywords, "O!nO!|pO!O!O!OpOOOppnO!", names, program_type, &binding->program,
            &binding->leaf_count, &PyTuple_Type, &sources, &uses_numpy, &PyTuple_Type, &watches,
            &PyTuple_Type, &steps, &PyTuple_Type, &stamps, &binding->check, &binding->is_reusable,
            &binding->start, &binding->finish, &binding->locks, &binding->reviews_errors,
            &binding->for_any_sizes, &binding->path_count, &PyTuple_Type, &passed))
        return -1;
    binding->framework = uses_numpy ? &numpy_framework : &torch_framework;
    binding->description = PyTuple_Pack(8, binding->program, sources, steps, stamps, binding->check,
                                        binding->start, binding->finish, binding->locks);
    if (!binding->description || read_passed(binding, passed) < 0 ||
        watches_read(&binding->watches, watches, binding->leaf_count + binding->path_count) < 0 ||
        steps_read(&binding->steps, steps, binding->leaf_count) < 0 ||
        read_stamps(binding, stamps) < 0)
        return -1;
    return read_sources(binding, sources);
}

static PyObject *binding_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    PyObject *self = PyType_GenericAlloc(type, 0), *empty = PyTuple_New(0);
    if (self && read_description((Binding *)self, arguments, keywords, empty) < 0)
        Py_CLEAR(self);
    Py_DECREF(empty);
    return self;
}

// There is nothing to clear: any cycle also runs through a dict, which the collector can empty.
static int binding_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(((Binding *)self)->description);
    return watches_traverse(&((Binding *)self)->watches, visit, arg);
}

static void binding_destroy(PyObject *self) {
    Binding *binding = (Binding *)self;
    PyObject_GC_UnTrack(self);
    PyMem_Free(binding->order);
    PyMem_Free(binding->places);
    watches_free(&binding->watches);
    PyMem_Free(binding->steps.items);
    PyMem_Free(binding->frozen);
    PyMem_Free(binding->passed);
    Py_XDECREF(binding->own_form);
    Py_XDECREF(binding->own_sizes);
    Py_XDECREF(binding->description);
    free_object(self);
}

static PyType_Slot binding_slots[] = {
    {Py_tp_new, binding_new},
    {Py_tp_call, binding_call},
    {Py_tp_traverse, binding_traverse},
    {Py_tp_dealloc, binding_destroy},
    {0, NULL},
};

PyType_Spec binding_spec = {"tenon._native.Binding", sizeof(Binding), 0,
                            Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, binding_slots};
