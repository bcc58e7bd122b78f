// Dispatcher: the base class of the callables that users hold. A call looks for a Binding that was
// made for the same signature and whose guards hold. Only if there is none does Python run: the
// subclass's `_bind` makes one.
//
// Once calls keep differing in their sizes alone, it asks for a binding for any sizes. The last
// guards of that are its Graph's expectations, so it may turn out a misfit only when it is run.
#include "dispatch.h"

// Enough for every sequence length of a small model, and still quick to search in order.
enum { MAX_ENTRIES = 512 };

// A call that misses this many bindings for other sizes gets one for any sizes. That is slower to
// make, and its kernels are given some numbers that would have been constants.
enum { FEW_SIZES = 2 };
// Each misfit costs a trace. Code that causes this many in one call does something new for every
// size, and goes back to a capture for each.
enum { MOST_MISFITS = 6 };

// An entry is a tuple of a signature, its binding, and the objects that the signature names. Its
// sizes are None if any may do.
enum { ENTRY_FORM, ENTRY_SIZES, ENTRY_BINDING };

typedef struct Dispatcher {
    PyObject base;
    PyObject *entries; // a list, with the latest used first
    bool specializes;  // whether a binding is for one set of shapes and values, or only of types
    PyObject *locks;   // a tuple of the locks that a capture holds
} Dispatcher;

// The bindings that have not fitted a call after all. Each is owned.
typedef struct Misfits {
    Binding *items[MOST_MISFITS];
    int count;
    bool has_new; // one of them was made for this very call
} Misfits;

static int scan(const Dispatcher *dispatcher, Call *call) {
    Signature *signature = &call->signature;
    words_add(&signature->form, (uint64_t)call->modes.others << 1 | call->modes.grad);
    words_add(&signature->form, (uintptr_t)call->modes.default_dtype);
    if (!dispatcher->specializes)
        return signature_add_types(signature, call->arguments, call->keywords, &call->operands);
    if (signature_add_tree(signature, call->arguments, &call->operands) < 0)
        return -1;
    if (call->keywords && signature_add_tree(signature, call->keywords, &call->operands) < 0)
        return -1;
    signature_add_sharing(signature, &call->operands);
    return 0;
}

// Another thread may have moved the entry while its guards were being checked.
static int move_to_front(PyObject *entries, Py_ssize_t index, PyObject *entry) {
    if (index == 0 || index >= Py_SIZE(entries) || PyList_GetItem(entries, index) != entry)
        return 0;
    return PySequence_DelItem(entries, index) < 0 ? -1 : PyList_Insert(entries, 0, entry);
}

static bool is_misfit(const Misfits *misfits, const Binding *binding) {
    for (int i = 0; i < misfits->count; i++)
        if (misfits->items[i] == binding)
            return true;
    return false;
}

static bool suits(PyObject *entry, Call *call, const Misfits *misfits, bool any_sizes) {
    if (!words_equal(&call->signature.form, PyTuple_GetItem(entry, ENTRY_FORM)))
        return false;
    const Binding *binding = (Binding *)PyTuple_GetItem(entry, ENTRY_BINDING);
    PyObject *sizes = PyTuple_GetItem(entry, ENTRY_SIZES);
    if (any_sizes != (sizes == Py_None) || is_misfit(misfits, binding))
        return false;
    if (!any_sizes && !words_equal(&call->signature.sizes, sizes)) {
        call->other_sizes++;
        return false;
    }
    return !binding->for_any_sizes || misfits->count < MOST_MISFITS;
}

// Sets `binding` to a new reference and returns 1 if one accepts the call.
static int look_up(const Dispatcher *dispatcher, Call *call, const Misfits *misfits, bool any_sizes,
                   Binding **binding) {
    for (Py_ssize_t i = 0; i < Py_SIZE(dispatcher->entries); i++) {
        PyObject *entry = PyList_GetItem(dispatcher->entries, i);
        if (!suits(entry, call, misfits, any_sizes))
            continue;
        Py_INCREF(entry);
        Binding *candidate = (Binding *)PyTuple_GetItem(entry, ENTRY_BINDING);
        int fits = binding_accept(candidate, call);
        if (fits > 0 && move_to_front(dispatcher->entries, i, entry) < 0) {
            binding_leave(candidate, call);
            fits = -1;
        }
        if (fits > 0)
            *binding = (Binding *)Py_NewRef((PyObject *)candidate);
        Py_DECREF(entry);
        if (fits != 0)
            return fits;
    }
    return 0;
}

static PyObject *keywords_of(const Call *call) {
    return call->keywords ? Py_NewRef(call->keywords) : PyDict_New();
}

// Scans the call again, this time to collect the objects that its signature names.
static int scan_to_keep(const Dispatcher *dispatcher, Call *call) {
    call->signature.form.count = call->signature.sizes.count = 0;
    operands_truncate(&call->operands, 0);
    Py_XDECREF(call->signature.named);
    call->signature.named = PyList_New(0);
    return call->signature.named ? scan(dispatcher, call) : -1;
}

static int remember(const Dispatcher *dispatcher, const Call *call, Binding *binding,
                    bool any_sizes) {
    const Signature *signature = &call->signature;
    PyObject *entry =
        Py_BuildValue("NNOO", words_to_bytes(&signature->form),
                      any_sizes ? Py_NewRef(Py_None) : words_to_bytes(&signature->sizes), binding,
                      signature->named);
    int result = entry ? PyList_Insert(dispatcher->entries, 0, entry) : -1;
    Py_XDECREF(entry);
    if (result == 0 && Py_SIZE(dispatcher->entries) > MAX_ENTRIES)
        result = PySequence_DelItem(dispatcher->entries, MAX_ENTRIES);
    return result;
}

static Binding *ask_for_binding(PyObject *self, const Call *call, const Misfits *misfits) {
    bool any_sizes = (call->other_sizes >= FEW_SIZES || misfits->count > 0) &&
                     misfits->count < MOST_MISFITS && !misfits->has_new;
    PyObject *binding = PyObject_CallMethod(self, "_bind", "ONN", call->arguments,
                                            keywords_of(call), PyBool_FromLong(any_sizes));
    if (binding && (PyObject *)Py_TYPE(binding) != binding_type) {
        PyErr_SetString(PyExc_TypeError, "_bind must return a Binding");
        Py_CLEAR(binding);
    }
    return (Binding *)binding;
}

// Makes a binding that has accepted the call, and keeps it for later ones.
static Binding *make_binding(PyObject *self, Call *call, const Misfits *misfits) {
    const Dispatcher *dispatcher = (Dispatcher *)self;
    Binding *binding =
        scan_to_keep(dispatcher, call) < 0 ? NULL : ask_for_binding(self, call, misfits);
    if (!binding)
        return NULL;
    // `_bind` may be what first connects PyTorch, whose grad mode then applies to this call too.
    if (binding_adopt(binding, call, dispatcher->specializes, dispatcher->locks) < 0 ||
        (binding->is_reusable && remember(dispatcher, call, binding, binding->for_any_sizes) < 0) ||
        torch_read_modes(&call->modes) < 0) {
        binding_leave(binding, call);
        Py_CLEAR(binding);
    }
    return binding;
}

// Calls the subclass with the exception that has been raised.
static PyObject *call_with_error(PyObject *self, const char *method, const Call *call) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback)
        PyException_SetTraceback(error, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return PyObject_CallMethod(self, method, "ONN", call->arguments, keywords_of(call), error);
}

// Gives a new reference to a binding that has accepted the call, or NULL.
static Binding *choose(PyObject *self, Call *call, const Misfits *misfits, bool *is_new) {
    Binding *binding = NULL;
    call->other_sizes = 0;
    int found = look_up((Dispatcher *)self, call, misfits, false, &binding);
    if (found == 0)
        found = look_up((Dispatcher *)self, call, misfits, true, &binding);
    *is_new = found == 0;
    return *is_new ? make_binding(self, call, misfits) : binding;
}

// Takes the reference to the binding. Gives NULL with no exception if that is a misfit.
static PyObject *run(PyObject *self, Call *call, Binding *binding, bool is_new, Misfits *misfits) {
    unsigned cancelled_before = binding->reviews_errors ? cancelled_runs : 0;
    PyObject *result = binding_run(binding, &call->operands, call->modes.grad);
    binding_leave(binding, call);
    if (!result && binding->for_any_sizes && PyErr_ExceptionMatches(misfit)) {
        PyErr_Clear();
        misfits->items[misfits->count++] = binding;
        misfits->has_new |= is_new;
        scan_to_keep((Dispatcher *)self, call);
        return NULL;
    }
    // Scripted code may have stopped inside its own `with torch.no_grad()`.
    if (!result)
        torch_restore_grad_mode(call->modes.grad);
    // For a new binding, the Python code has just run on this data, so running it again is no use.
    // Nor would it meet a cancellation.
    if (!result && !is_new && binding->reviews_errors && cancelled_runs == cancelled_before)
        result = call_with_error(self, "_review_error", call);
    // The next call with these sizes will come straight here.
    if (result && misfits->count > 0 && binding->for_any_sizes && binding->is_reusable &&
        remember((Dispatcher *)self, call, binding, false) < 0)
        Py_CLEAR(result);
    Py_DECREF(&binding->base);
    return result;
}

static PyObject *dispatch(PyObject *self, Call *call) {
    if (scan((Dispatcher *)self, call) < 0)
        return NULL;
    Misfits misfits = {.count = 0};
    PyObject *result = NULL;
    do {
        bool is_new;
        Binding *binding = choose(self, call, &misfits, &is_new);
        result = binding ? run(self, call, binding, is_new, &misfits) : NULL;
    } while (!result && !PyErr_Occurred());
    for (int i = 0; i < misfits.count; i++)
        Py_DECREF(&misfits.items[i]->base);
    return result;
}

static PyObject *dispatcher_call(PyObject *self, PyObject *arguments, PyObject *keywords) {
    if (!((Dispatcher *)self)->entries)
        return PyErr_Format(PyExc_TypeError, "this object's __init__ has not been called");
    Call call;
    call.arguments = arguments;
    call.keywords = keywords && PyDict_Size(keywords) > 0 ? keywords : NULL;
    if (torch_read_modes(&call.modes) < 0)
        return NULL;
    // Whatever is tracing must see each operator, and would see none of a kernel's.
    if (call.modes.others < 0)
        return PyObject_CallMethod(self, "_call_while_traced", "ON", arguments, keywords_of(&call));
    signature_init(&call.signature);
    operands_init(&call.operands);
    call.held_locks = NULL;
    PyObject *result = dispatch(self, &call);
    operands_free(&call.operands);
    Py_XDECREF(call.signature.named);
    signature_free(&call.signature);
    if (result || !PyErr_ExceptionMatches(gradient_needed))
        return result;
    return call_with_error(self, "_call_with_gradients", &call); // nothing has run yet
}

// ---- The Python type ----

static int dispatcher_init(PyObject *self, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"specializes", "locks", NULL};
    Dispatcher *dispatcher = (Dispatcher *)self;
    int specializes;
    PyObject *locks;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "pO!", names, &specializes, &PyTuple_Type,
                                     &locks))
        return -1;
    // A call on another thread may be using the list and the locks, so those are never replaced.
    if (dispatcher->entries)
        return PyList_SetSlice(dispatcher->entries, 0, PY_SSIZE_T_MAX, NULL);
    dispatcher->specializes = specializes;
    dispatcher->locks = Py_NewRef(locks);
    dispatcher->entries = PyList_New(0);
    return dispatcher->entries ? 0 : -1;
}

static int dispatcher_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(((Dispatcher *)self)->entries);
    return 0;
}

static void dispatcher_destroy(PyObject *self) {
    PyObject_GC_UnTrack(self);
    Py_XDECREF(((Dispatcher *)self)->entries);
    Py_XDECREF(((Dispatcher *)self)->locks);
    free_object(self);
}

static PyType_Slot dispatcher_slots[] = {
    {Py_tp_new, PyType_GenericNew},      {Py_tp_init, dispatcher_init},
    {Py_tp_call, dispatcher_call},       {Py_tp_traverse, dispatcher_traverse},
    {Py_tp_dealloc, dispatcher_destroy}, {0, NULL},
};

PyType_Spec dispatcher_spec = {"tenon._native.Dispatcher", sizeof(Dispatcher), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_BASETYPE,
                               dispatcher_slots};
