// Writes a call's arguments as a string of words, so that finding the capture which fits is one
// memcmp. Each object starts with its type, and each container gives its length, so different
// calls never spell the same words. `map_leaves` in _core/trees.py visits leaves in the same order.
#include "dispatch.h"

#include <string.h>

static void words_init(Words *words) {
    words->items = words->first;
    words->count = 0;
    words->capacity = sizeof words->first / sizeof words->first[0];
    words->out_of_memory = false;
}

static void words_free(Words *words) {
    scratch_free(words->items, words->first, words->capacity * sizeof(uint64_t));
}

// Kept out of line, so that adding a word is short enough to be inlined.
__attribute__((noinline)) static bool grow(Words *words) {
    uint64_t *items = scratch_grow(words->items, words->first, &words->capacity, sizeof *items);
    if (items)
        words->items = items;
    words->out_of_memory |= !items;
    return items;
}

void words_add(Words *words, uint64_t word) {
    if (words->count < words->capacity || grow(words))
        words->items[words->count++] = word;
}

PyObject *words_to_bytes(const Words *words) {
    if (words->out_of_memory)
        return PyErr_NoMemory();
    return PyBytes_FromStringAndSize((const char *)words->items,
                                     (Py_ssize_t)(words->count * sizeof(uint64_t)));
}

bool words_equal(const Words *words, PyObject *bytes) {
    size_t length = words->count * sizeof(uint64_t);
    return !words->out_of_memory && (size_t)Py_SIZE(bytes) == length &&
           memcmp(PyBytes_AsString(bytes), words->items, length) == 0;
}

void signature_init(Signature *signature) {
    words_init(&signature->form);
    words_init(&signature->sizes);
    signature->named = NULL;
}

void signature_free(Signature *signature) {
    words_free(&signature->form);
    words_free(&signature->sizes);
}

// An address names an object only while the object lives, so a signature that is kept keeps it
// alive.
static int add_identity(Signature *signature, PyObject *object) {
    words_add(&signature->form, (uintptr_t)object);
    return signature->named ? PyList_Append(signature->named, object) : 0;
}

static int add_type(Signature *signature, PyObject *object) {
    return add_identity(signature, (PyObject *)Py_TYPE(object));
}

static int add_text(Signature *signature, PyObject *string) {
    Py_ssize_t length;
    const char *text = PyUnicode_AsUTF8AndSize(string, &length);
    if (!text)
        return -1;
    words_add(&signature->form, (uint64_t)length);
    for (Py_ssize_t start = 0; start < length; start += 8) {
        uint64_t word = 0;
        memcpy(&word, text + start, (size_t)(length - start < 8 ? length - start : 8));
        words_add(&signature->form, word);
    }
    return 0;
}

// Takes a new reference to a string, or NULL.
static int add_description(Signature *signature, PyObject *description) {
    int result = description ? add_text(signature, description) : -1;
    Py_XDECREF(description);
    return result;
}

// Whether the object is immutable and its repr gives all of it. Equal ones are often not the same
// object, and would each be captured afresh if they were told apart by address.
static bool is_plain_value(PyObject *object) {
    if (PyLong_Check(object) || PyFloat_Check(object) || PyComplex_Check(object) ||
        PyBytes_Check(object) || PySlice_Check(object) || PyRange_Check(object))
        return true;
    // NumPy's scalars are numbers that, unlike its arrays, have no length.
    return torch_is_device(object) ||
           (PyObject_CheckBuffer(object) && PyNumber_Check(object) && !PySequence_Check(object));
}

// Whether a leaf that is no tensor is told from others of its type by the binding's own guards.
static bool is_left_to_guards(PyObject *leaf) {
    return leaf != Py_None && !PyUnicode_Check(leaf) && !is_plain_value(leaf);
}

PyObject *is_object(PyObject *Py_UNUSED(module), PyObject *leaf) {
    return PyBool_FromLong(is_left_to_guards(leaf));
}

static int add_constant(Signature *signature, PyObject *object) {
    if (add_type(signature, object) < 0)
        return -1;
    if (object == Py_None)
        return 0;
    if (PyUnicode_Check(object))
        return add_text(signature, object);
    if (PyLong_Check(object)) {
        int overflow;
        words_add(&signature->form, (uint64_t)PyLong_AsLongLongAndOverflow(object, &overflow));
        words_add(&signature->form, (uint64_t)overflow);
        if (!overflow)
            return 0;
    }
    return is_plain_value(object) ? add_description(signature, PyObject_Repr(object))
                                  : add_identity(signature, object);
}

int signature_add_layout(Signature *signature, const Operand *operand) {
    if (add_type(signature, operand->object) < 0)
        return -1;
    words_add(&signature->form, (uint64_t)operand->reading);
    if (operand->reading == READ_OPAQUE)
        return add_description(
            signature,
            PyObject_CallMethod(torch_framework.module, "describe_opaque", "(O)", operand->object));
    if (operand->reading != READ_ARRAY)
        return 0;
    const Array *array = &operand->array;
    words_add(&signature->form,
              (uint64_t)array->device << 32 | (uint64_t)array->dtype << 16 | (uint64_t)array->rank);
    for (int axis = 0; axis < array->rank; axis++) {
        words_add(&signature->sizes, (uint64_t)array->sizes[axis]);
        words_add(&signature->sizes, (uint64_t)array->strides[axis]);
    }
    return 0;
}

// Each leaf gets a word, which is 0 unless an earlier one is the same tensor. An optimiser has
// thousands, so they are found through a hash table of their numbers from 1, in words that are
// borrowed for the while.
void signature_add_sharing(Signature *signature, const Operands *leaves) {
    Words *form = &signature->form;
    size_t start = form->count;
    size_t places = 2 * leaves->count;
    for (size_t i = 0; i < leaves->count + places; i++)
        words_add(form, 0);
    if (form->out_of_memory)
        return;
    form->count -= places;
    uint64_t *table = form->items + form->count;
    for (size_t i = 0; i < leaves->count; i++) {
        PyObject *object = leaves->items[i].object;
        if (leaves->items[i].reading == READ_OTHER)
            continue;
        size_t place = ((uintptr_t)object * 0x9e3779b97f4a7c15U >> 32) * places >> 32;
        while (table[place] && leaves->items[table[place] - 1].object != object)
            place = place + 1 < places ? place + 1 : 0;
        form->items[start + i] = table[place];
        table[place] = table[place] ? table[place] : i + 1;
    }
}

static int add_leaf(Signature *signature, PyObject *object, Operands *leaves) {
    const Operand *leaf = operands_add(leaves, &torch_framework, object);
    if (!leaf)
        return -1;
    if (leaf->reading != READ_OTHER)
        return signature_add_layout(signature, leaf);
    if (PyFloat_Check(object) || is_left_to_guards(object))
        return add_type(signature, object);
    operands_truncate(leaves, leaves->count - 1);
    return add_constant(signature, object);
}

// The flag of the container that the object is or extends, or else 0.
static unsigned long container_kind(PyObject *object) {
    return PyType_GetFlags(Py_TYPE(object)) &
           (Py_TPFLAGS_TUPLE_SUBCLASS | Py_TPFLAGS_LIST_SUBCLASS | Py_TPFLAGS_DICT_SUBCLASS);
}

// As PyDict_Next, for any kind of container. Only a dict sets `key`.
static bool next_item(PyObject *container, unsigned long kind, Py_ssize_t *position, PyObject **key,
                      PyObject **item) {
    if (kind == Py_TPFLAGS_DICT_SUBCLASS)
        return PyDict_Next(container, position, key, item);
    if (*position >= Py_SIZE(container))
        return false;
    *item = (kind == Py_TPFLAGS_LIST_SUBCLASS ? PyList_GetItem : PyTuple_GetItem)(container,
                                                                                  (*position)++);
    return true;
}

static int add_items(Signature *signature, PyObject *container, unsigned long kind,
                     Operands *leaves) {
    bool is_dict = kind == Py_TPFLAGS_DICT_SUBCLASS;
    words_add(&signature->form, (uint64_t)(is_dict ? PyDict_Size(container) : Py_SIZE(container)));
    PyObject *key, *item;
    for (Py_ssize_t position = 0; next_item(container, kind, &position, &key, &item);)
        if ((is_dict && add_constant(signature, key) < 0) ||
            signature_add_tree(signature, item, leaves) < 0)
            return -1;
    return 0;
}

int signature_add_tree(Signature *signature, PyObject *tree, Operands *leaves) {
    unsigned long kind = container_kind(tree);
    if (!kind)
        return add_leaf(signature, tree, leaves);
    if (add_type(signature, tree) < 0 || Py_EnterRecursiveCall(" while reading the arguments"))
        return -1;
    // Reading a tensor lets other threads run, which could drop the container.
    Py_INCREF(tree);
    int result = add_items(signature, tree, kind, leaves);
    Py_DECREF(tree);
    Py_LeaveRecursiveCall();
    return result;
}

// Borrows the first object in a tree that might be an array. NULL if there is none, or on failure.
static PyObject *first_array(PyObject *tree) {
    if (tree == Py_None || PyLong_Check(tree) || PyFloat_Check(tree) || PyUnicode_Check(tree))
        return NULL;
    unsigned long kind = container_kind(tree);
    if (!kind)
        return tree;
    if (Py_EnterRecursiveCall(" while reading the arguments"))
        return NULL;
    PyObject *found = NULL, *item;
    Py_ssize_t position = 0;
    while (!found && !PyErr_Occurred() && next_item(tree, kind, &position, NULL, &item))
        found = first_array(item);
    Py_LeaveRecursiveCall();
    return found;
}

// The types tell PyTorch's tensors from NumPy's. A container is judged by its first array.
static int add_argument(Signature *signature, PyObject *argument, Operands *leaves) {
    const Operand *leaf = operands_add(leaves, &torch_framework, argument);
    if (!leaf || add_type(signature, argument) < 0)
        return -1;
    if (leaf->reading != READ_OTHER || !container_kind(argument))
        return 0;
    PyObject *first = first_array(argument);
    if (PyErr_Occurred())
        return -1;
    return add_type(signature, first ? first : Py_None);
}

int signature_add_types(Signature *signature, PyObject *arguments, PyObject *keywords,
                        Operands *leaves) {
    words_add(&signature->form, (uint64_t)Py_SIZE(arguments));
    for (Py_ssize_t i = 0; i < Py_SIZE(arguments); i++)
        if (add_argument(signature, PyTuple_GetItem(arguments, i), leaves) < 0)
            return -1;
    if (!keywords)
        return 0;
    PyObject *name, *argument;
    for (Py_ssize_t position = 0; PyDict_Next(keywords, &position, &name, &argument);)
        if (add_constant(signature, name) < 0 || add_argument(signature, argument, leaves) < 0)
            return -1;
    return 0;
}
