// Binding: a Program, where each of its inputs comes from, and the guards under which it stands
// for the Python code that it was captured from. _native.pyi describes the constructor.
#include "dispatch.h"

// A place in Python: an item of a dict or a list, or else an attribute.
typedef struct Place {
    PyObject *owner;
    PyObject *key;
} Place;

// Where each call finds a frozen tensor, to check its stamp: in the place if that has an owner, and
// otherwise among the call's leaves.
typedef struct FrozenInput {
    Place place;
    size_t leaf;
    Stamp stamp;
} FrozenInput;

// A call's operands are its leaves, then the results of the steps, then what the places hold.
// Objects are borrowed from `description`, except those of the watches.
typedef struct Binding {
    PyObject base;
    PyObject *description;
    PyObject *program;
    const Framework *framework;
    size_t leaf_count;
    size_t *order;
    Place *places;
    size_t place_count;
    PyObject *start;  // or NULL
    PyObject *finish; // or NULL
    PyObject *locks;  // a tuple of locks, or NULL
    int reviews_errors;

    int is_reusable;
    int keeps_layouts;
    Watches watches;
    Steps steps;
    FrozenInput *frozen;
    size_t frozen_count;
    PyObject *check;   // a Python function, or NULL
    PyObject *layouts; // the signature of the operands after the leaves, or NULL if any will do
} Binding;

PyObject *binding_type;

// ---- Guards ----

static int check_holds(PyObject *check) {
    PyObject *answer = PyObject_CallNoArgs(check);
    int holds = answer ? answer == Py_True : -1;
    Py_XDECREF(answer);
    return holds;
}

static int add_layouts(Signature *signature, const Operands *operands, size_t first) {
    for (size_t i = first; i < operands->count; i++)
        if (signature_add_layout(signature, &operands->items[i]) < 0)
            return -1;
    return 0;
}

static int layouts_hold(const Binding *binding, const Operands *operands) {
    Signature signature;
    signature_init(&signature);
    int result = add_layouts(&signature, operands, binding->leaf_count) < 0
                     ? -1
                     : signature_equals(&signature, binding->layouts);
    signature_free(&signature);
    return result;
}

// ---- Calls ----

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
    for (size_t i = 0; i < binding->frozen_count; i++)
        if (!is_unchanged(&binding->frozen[i], operands))
            return false;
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

static int remember_layouts(Binding *binding, const Operands *operands) {
    Signature signature;
    signature_init(&signature);
    if (add_layouts(&signature, operands, binding->leaf_count) == 0)
        binding->layouts = signature_to_bytes(&signature);
    signature_free(&signature);
    return binding->layouts ? 0 : -1;
}

int binding_adopt(PyObject *self, Operands *operands) {
    Binding *binding = (Binding *)self;
    // Python has run since the leaves were read, and may have resized one.
    if (check_leaf_count(binding, operands->count) < 0 || read_leaves(binding, operands) < 0)
        return -1;
    if (steps_take(&binding->steps, operands, false) < 0 || fetch_places(binding, operands) < 0)
        return -1;
    bool has_own = operands->count > binding->leaf_count;
    return binding->keeps_layouts && has_own ? remember_layouts(binding, operands) : 0;
}

static int add_own_operands(const Binding *binding, Operands *operands) {
    int agree = steps_take(&binding->steps, operands, true);
    if (agree <= 0)
        return agree;
    if (fetch_places(binding, operands) < 0)
        return -1;
    return binding->layouts ? layouts_hold(binding, operands) : 1;
}

int binding_accept(PyObject *self, Operands *operands) {
    const Binding *binding = (Binding *)self;
    if (!watches_hold(&binding->watches) || !stamps_hold(binding, operands))
        return 0;
    int checked = binding->check ? check_holds(binding->check) : 1;
    if (checked <= 0)
        return checked;
    // The dispatcher reads every leaf as PyTorch's.
    if (binding->framework != &torch_framework && read_leaves(binding, operands) < 0)
        return -1;
    int holds = add_own_operands(binding, operands);
    if (holds == 0)
        operands_truncate(operands, binding->leaf_count);
    return holds;
}

PyObject *binding_run(PyObject *self, const Operands *operands, bool grad_mode) {
    const Binding *binding = (Binding *)self;
    Run run = {.framework = binding->framework,
               .operands = operands->items,
               .order = binding->order,
               .refuses_gradients = grad_mode && binding->framework == &torch_framework,
               .always_tuple = binding->finish != NULL};
    if (!binding->finish)
        return program_run(binding->program, &run);
    PyObject *started = binding->start ? PyObject_CallNoArgs(binding->start) : NULL;
    if (binding->start && !started)
        return NULL;
    PyObject *outputs = program_run(binding->program, &run);
    PyObject *result =
        outputs ? PyObject_CallFunctionObjArgs(binding->finish, outputs, started, NULL) : NULL;
    Py_XDECREF(outputs);
    Py_XDECREF(started);
    return result;
}

PyObject *binding_locks(PyObject *self) {
    return ((Binding *)self)->locks;
}

bool binding_is_reusable(PyObject *self) {
    return ((Binding *)self)->is_reusable;
}

bool binding_reviews_errors(PyObject *self) {
    return ((Binding *)self)->reviews_errors;
}

static int gather_operands(const Binding *binding, PyObject *leaves, Operands *operands) {
    if (check_leaf_count(binding, (size_t)Py_SIZE(leaves)) < 0)
        return -1;
    for (Py_ssize_t i = 0; i < Py_SIZE(leaves); i++)
        if (!operands_add(operands, binding->framework, PyTuple_GetItem(leaves, i)))
            return -1;
    return fetch_places(binding, operands);
}

int binding_record(PyObject *self, PyObject *leaves, tenon_bundle *bundle) {
    const Binding *binding = (Binding *)self;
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
        result = stamps_hold(binding, &operands) ? binding_run(self, &operands, false)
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
    if ((size_t)PyTuple_Size(sources) != program_input_count(binding->program)) {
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

static int read_guards(Binding *binding, PyObject *guards) {
    PyObject *watches, *steps, *check, *stamps;
    if (!PyArg_ParseTuple(guards, "O!O!OpO!p", &PyTuple_Type, &watches, &PyTuple_Type, &steps,
                          &check, &binding->keeps_layouts, &PyTuple_Type, &stamps,
                          &binding->is_reusable))
        return -1;
    binding->check = check == Py_None ? NULL : check;
    PyObject *kept = PyTuple_Pack(4, binding->description, steps, check, stamps);
    if (!kept)
        return -1;
    Py_DECREF(binding->description);
    binding->description = kept;
    if (watches_read(&binding->watches, watches) < 0 ||
        steps_read(&binding->steps, steps, binding->leaf_count) < 0)
        return -1;
    return read_stamps(binding, stamps);
}

static int read_description(Binding *binding, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"program", "leaf_count", "sources",        "guards", "finish",
                            "numpy",   "start",      "reviews_errors", "locks",  NULL};
    Py_ssize_t leaf_count;
    PyObject *sources, *guards = Py_None, *finish = Py_None, *start = Py_None, *locks = Py_None;
    int uses_numpy = false;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O!nO!|OOpOpO", names, program_type,
                                     &binding->program, &leaf_count, &PyTuple_Type, &sources,
                                     &guards, &finish, &uses_numpy, &start,
                                     &binding->reviews_errors, &locks))
        return -1;
    binding->description = PyTuple_Pack(5, binding->program, sources, start, finish, locks);
    binding->leaf_count = (size_t)leaf_count;
    binding->framework = uses_numpy ? &numpy_framework : &torch_framework;
    binding->start = start == Py_None ? NULL : start;
    binding->finish = finish == Py_None ? NULL : finish;
    binding->locks = PyTuple_Check(locks) ? locks : NULL;
    binding->is_reusable = true;
    if (!binding->description || (guards != Py_None && read_guards(binding, guards) < 0))
        return -1;
    return read_sources(binding, sources);
}

static PyObject *binding_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    PyObject *self = PyType_GenericAlloc(type, 0);
    if (self && read_description((Binding *)self, arguments, keywords) < 0)
        Py_CLEAR(self);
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
    Py_XDECREF(binding->layouts);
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
                            Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_BASETYPE,
                            binding_slots};
