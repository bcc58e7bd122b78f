// Watches: the Python objects that a capture read, which must be as they were for it to be used
// again. _core/guards.py makes their descriptions, and says what each kind means.
#include "dispatch.h"

#include <string.h>

typedef enum Kind {
    WATCH_KEYS,
    WATCH_ITEMS,
    WATCH_ATTRIBUTES,
    WATCH_CLASS,
    WATCH_BYTES,
    WATCH_FIELD
} Kind;
typedef enum Rule { RULE_SAME, RULE_TYPE, RULE_ANYTHING, RULE_ABSENT } Rule;

typedef struct Entry {
    PyObject *key;
    PyObject *expected;
    Rule rule;
} Entry;

struct Watch {
    const uint64_t *version; // of the owner, or NULL if nothing tells when it changes
    uint64_t checked;        // the version at which the entries last held
    Kind kind;
    PyObject *owner; // or NULL, if each call has its own
    size_t operand;  // which is this one
    Entry *entries;
    size_t entry_count;
};

// ---- Comparing. Whatever raises an exception counts as changed. ----

static bool floats_equal(PyObject *a, PyObject *b) {
    double x = PyFloat_AsDouble(a);
    double y = PyFloat_AsDouble(b);
    uint64_t x_bits, y_bits; // which tell -0.0 from 0.0, and make a NaN equal to itself
    memcpy(&x_bits, &x, sizeof x);
    memcpy(&y_bits, &y, sizeof y);
    return x_bits == y_bits;
}

static bool tuples_equal(PyObject *a, PyObject *b) {
    if (Py_SIZE(a) != Py_SIZE(b))
        return false;
    for (Py_ssize_t i = 0; i < Py_SIZE(a); i++)
        if (!is_same_value(PyTuple_GetItem(a, i), PyTuple_GetItem(b, i)))
            return false;
    return true;
}

// PyTorch makes a new torch.device each time that a tensor is asked for its own.
static bool is_compared_by_value(PyObject *object) {
    return PyLong_CheckExact(object) || PyUnicode_CheckExact(object) ||
           PyBytes_CheckExact(object) || torch_is_device(object);
}

bool is_same_value(PyObject *a, PyObject *b) {
    if (a == b)
        return true;
    if (Py_TYPE(a) != Py_TYPE(b))
        return false;
    if (PyFloat_Check(a))
        return floats_equal(a, b);
    if (PyTuple_Check(a))
        return tuples_equal(a, b);
    return is_compared_by_value(a) && PyObject_RichCompareBool(a, b, Py_EQ) > 0;
}

// `found` is NULL where there is nothing.
static bool entry_holds(const Entry *entry, PyObject *found) {
    switch (entry->rule) {
    case RULE_SAME: return found && is_same_value(found, entry->expected);
    case RULE_TYPE: return found && (PyObject *)Py_TYPE(found) == entry->expected;
    case RULE_ANYTHING: return found != NULL;
    case RULE_ABSENT: return found == NULL;
    }
    return false;
}

static bool keys_hold(const Watch *watch, PyObject *owner) {
    for (size_t i = 0; i < watch->entry_count; i++) {
        const Entry *entry = &watch->entries[i];
        if (!entry_holds(entry, PyDict_GetItemWithError(owner, entry->key)))
            return false;
    }
    return true;
}

static bool list_holds(const Watch *watch, PyObject *list) {
    if ((size_t)Py_SIZE(list) != watch->entry_count)
        return false;
    for (size_t i = 0; i < watch->entry_count; i++)
        if (!entry_holds(&watch->entries[i], PyList_GetItem(list, (Py_ssize_t)i)))
            return false;
    return true;
}

static bool items_hold(const Watch *watch, PyObject *owner) {
    PyObject *list = PyList_CheckExact(owner) ? Py_NewRef(owner) : PySequence_List(owner);
    bool hold = list && list_holds(watch, list);
    Py_XDECREF(list);
    return hold;
}

static bool attributes_hold(const Watch *watch, PyObject *owner) {
    for (size_t i = 0; i < watch->entry_count; i++) {
        PyObject *found = PyObject_GetAttr(owner, watch->entries[i].key);
        if (!found)
            PyErr_Clear();
        bool holds = entry_holds(&watch->entries[i], found);
        Py_XDECREF(found);
        if (!holds)
            return false;
    }
    return true;
}

// The one entry has the class as its key, and expects the owner's __dict__.
static bool class_holds(const Watch *watch, PyObject *owner) {
    const Entry *entry = watch->entries;
    if ((PyObject *)Py_TYPE(owner) != entry->key)
        return false;
    if (entry->rule == RULE_ANYTHING)
        return true;
    PyObject *attributes = PyObject_GenericGetDict(owner, NULL);
    bool holds = attributes == entry->expected;
    Py_XDECREF(attributes);
    return holds;
}

static bool buffer_equals(const Py_buffer *buffer, PyObject *bytes) {
    if (buffer->len != Py_SIZE(bytes))
        return false;
    size_t size = (size_t)buffer->len;
    if (PyBuffer_IsContiguous(buffer, 'C'))
        return memcmp(buffer->buf, PyBytes_AsString(bytes), size) == 0;
    void *gathered = PyMem_Malloc(size);
    bool equals = gathered && PyBuffer_ToContiguous(gathered, buffer, buffer->len, 'C') == 0 &&
                  memcmp(gathered, PyBytes_AsString(bytes), size) == 0;
    PyMem_Free(gathered);
    return equals;
}

static bool bytes_hold(const Watch *watch, PyObject *owner) {
    Py_buffer buffer;
    if (PyObject_GetBuffer(owner, &buffer, PyBUF_STRIDED_RO) < 0)
        return false;
    bool hold = buffer_equals(&buffer, watch->entries->expected);
    PyBuffer_Release(&buffer);
    return hold;
}

static bool watch_holds(const Watch *watch, PyObject *owner) {
    switch (watch->kind) {
    case WATCH_KEYS: return keys_hold(watch, owner);
    case WATCH_ITEMS: return items_hold(watch, owner);
    case WATCH_ATTRIBUTES:
    case WATCH_FIELD: return attributes_hold(watch, owner);
    case WATCH_CLASS: return class_holds(watch, owner);
    case WATCH_BYTES: return bytes_hold(watch, owner);
    }
    return false;
}

bool watches_hold(const Watches *watches, const Operands *operands) {
    for (size_t i = 0; i < watches->count; i++) {
        Watch *watch = &watches->items[i];
        uint64_t version = watch->version ? *watch->version : 0;
        if (watch->version && version == watch->checked)
            continue;
        if (!watch_holds(watch,
                         watch->owner ? watch->owner : operands->items[watch->operand].object)) {
            PyErr_Clear();
            return false;
        }
        // A field's version is the address of what it holds. If that is only an equal object, the
        // watch does not keep it alive, and a different one could later get the same address.
        if (watch->kind != WATCH_FIELD)
            watch->checked = version;
    }
    return true;
}

// ---- Construction. A large model has thousands of entries in each of its captures, so a watch
// holds their objects itself and lets the descriptions go. ----

// A cell keeps its content, and a function its code, in a field, which then serves as the version.
// Where that is differs between Pythons, so this looks for the one word that holds the object.
static const uint64_t *find_field(const Watch *watch) {
    PyObject *size = PyObject_GetAttrString((PyObject *)Py_TYPE(watch->owner), "__basicsize__");
    size_t word_count = size ? PyLong_AsSize_t(size) / sizeof(uint64_t) : 0;
    Py_XDECREF(size);
    const uint64_t *words = (const uint64_t *)watch->owner, *found = NULL;
    size_t matches = 0;
    for (size_t i = sizeof(PyObject) / sizeof(uint64_t); i < word_count; i++) {
        if (words[i] == (uintptr_t)watch->entries->expected) {
            found = &words[i];
            matches++;
        }
    }
    return matches == 1 ? found : NULL;
}

static void find_version(Watch *watch) {
    if (watch->kind == WATCH_FIELD && watch->entries->rule == RULE_SAME) {
        watch->version = find_field(watch);
        watch->checked = (uintptr_t)watch->entries->expected;
        return;
    }
    // An OrderedDict keeps its order beside the dict, where no version covers it.
    bool is_order = watch->kind == WATCH_ITEMS && PyDict_Check(watch->owner) &&
                    (PyDict_CheckExact(watch->owner) || watch->entry_count <= 1);
    watch->version = watch->kind == WATCH_KEYS || is_order ? dict_version(watch->owner) : NULL;
    watch->checked = watch->version ? *watch->version - 1 : 0;
}

static int read_watch(Watch *watch, PyObject *description, size_t operand_count) {
    PyObject *owner, *entries;
    if (!PyArg_ParseTuple(description, "iOO!", &watch->kind, &owner, &PyTuple_Type, &entries))
        return -1;
    watch->entries = allocate_for(entries, sizeof(Entry));
    if (!watch->entries)
        return -1;
    for (Py_ssize_t i = 0; i < Py_SIZE(entries); i++) {
        PyObject *key, *expected;
        Rule rule;
        if (!PyArg_ParseTuple(PyTuple_GetItem(entries, i), "OiO", &key, &rule, &expected))
            return -1;
        watch->entries[watch->entry_count++] = (Entry){Py_NewRef(key), Py_NewRef(expected), rule};
    }
    if (PyLong_CheckExact(owner))
        return read_index(owner, operand_count, &watch->operand);
    watch->owner = Py_NewRef(owner);
    find_version(watch);
    return 0;
}

int watches_read(Watches *watches, PyObject *descriptions, size_t operand_count) {
    watches->items = allocate_for(descriptions, sizeof(Watch));
    if (!watches->items)
        return -1;
    for (Py_ssize_t i = 0; i < Py_SIZE(descriptions); i++)
        if (read_watch(&watches->items[watches->count++], PyTuple_GetItem(descriptions, i),
                       operand_count) < 0)
            return -1;
    return 0;
}

int watches_traverse(const Watches *watches, visitproc visit, void *arg) {
    for (size_t i = 0; i < watches->count; i++) {
        const Watch *watch = &watches->items[i];
        Py_VISIT(watch->owner);
        for (size_t j = 0; j < watch->entry_count; j++) {
            Py_VISIT(watch->entries[j].key);
            Py_VISIT(watch->entries[j].expected);
        }
    }
    return 0;
}

void watches_free(const Watches *watches) {
    for (size_t i = 0; i < watches->count; i++) {
        const Watch *watch = &watches->items[i];
        Py_XDECREF(watch->owner);
        for (size_t j = 0; j < watch->entry_count; j++) {
            Py_DECREF(watch->entries[j].key);
            Py_DECREF(watch->entries[j].expected);
        }
        PyMem_Free(watch->entries);
    }
    PyMem_Free(watches->items);
}

PyObject *own_dict(PyObject *Py_UNUSED(module), PyObject *object) {
    PyObject *attributes = PyObject_GenericGetDict(object, NULL);
    if (attributes)
        return attributes;
    PyErr_Clear();
    Py_RETURN_NONE;
}

PyObject *same_value(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *a, *b;
    return PyArg_ParseTuple(arguments, "OO", &a, &b) ? PyBool_FromLong(is_same_value(a, b)) : NULL;
}
