// FrameHook: tells a capture which functions run on its thread. Python has one profile function for
// each thread, so the hook passes every event on to the one that it replaced. sys.setprofile could
// not: it neither calls nor restores a profiler that is written in C, as cProfile is in
// Python 3.11. Debuggers and coverage use the trace function or sys.monitoring, which are left
// alone.
#include "dispatch.h"

#include <dlfcn.h>

typedef int (*ProfileFunction)(PyObject *object, PyObject *frame, int event, PyObject *argument);

// Python's PyTrace_CALL, PyTrace_RETURN and PyTrace_C_CALL.
enum { EVENT_CALL = 0, EVENT_RETURN = 3, EVENT_NATIVE_CALL = 4 };

typedef struct FrameHook {
    PyObject base;
    PyObject *callbacks; // a tuple, which keeps the next three alive
    PyObject *on_call;
    PyObject *on_return;
    PyObject *on_native_call;
    ProfileFunction previous; // or NULL
    PyObject *previous_object;
    bool is_paused;
} FrameHook;

static int receive(PyObject *self, PyObject *frame, int event, PyObject *argument) {
    const FrameHook *hook = (FrameHook *)self;
    if (hook->previous && hook->previous(hook->previous_object, frame, event, argument) < 0)
        return -1;
    if (hook->is_paused)
        return 0;
    PyObject *result;
    if (event == EVENT_CALL)
        result = PyObject_CallFunctionObjArgs(hook->on_call, frame, NULL);
    else if (event == EVENT_RETURN) // a frame that ends by raising has no argument
        result = PyObject_CallFunctionObjArgs(hook->on_return, frame, argument ? argument : Py_None,
                                              NULL);
    else if (event == EVENT_NATIVE_CALL)
        result = PyObject_CallFunctionObjArgs(hook->on_native_call, frame, argument, NULL);
    else
        return 0;
    Py_XDECREF(result);
    return result ? 0 : -1;
}

// Every Python has this function, though the limited API leaves it out.
static void set_profile(ProfileFunction function, PyObject *object) {
    void (*set)(ProfileFunction, PyObject *) = dlsym(RTLD_DEFAULT, "PyEval_SetProfile");
    set(function, object);
}

// A thread's state holds the profile function, the trace function, and then the profile function's
// object. Where they start differs between versions, so this looks for the object.
static ProfileFunction profile_function_of(PyObject *object) {
    enum { SEARCHED_WORDS = 20 };
    void **words = (void **)PyThreadState_Get();
    for (int i = 2; i < SEARCHED_WORDS; i++)
        if (words[i] == object)
            return words[i - 2];
    return NULL;
}

static PyObject *current_profile_object(void) {
    return PyObject_CallNoArgs(PySys_GetObject("getprofile"));
}

static PyObject *hook_install(PyObject *self, PyObject *Py_UNUSED(unused)) {
    FrameHook *hook = (FrameHook *)self;
    PyObject *object = current_profile_object();
    if (!object)
        return NULL;
    Py_XDECREF(hook->previous_object);
    hook->previous_object = object;
    hook->previous = object == Py_None ? NULL : profile_function_of(object);
    set_profile(receive, self);
    Py_RETURN_NONE;
}

static PyObject *hook_remove(PyObject *self, PyObject *Py_UNUSED(unused)) {
    const FrameHook *hook = (FrameHook *)self;
    PyObject *object = current_profile_object();
    if (!object)
        return NULL;
    bool is_installed = object == self;
    Py_DECREF(object);
    if (is_installed)
        set_profile(hook->previous, hook->previous ? hook->previous_object : NULL);
    return PyBool_FromLong(is_installed);
}

static PyObject *hook_pause(PyObject *self, PyObject *truth) {
    FrameHook *hook = (FrameHook *)self;
    bool was_paused = hook->is_paused;
    hook->is_paused = truth == Py_True;
    return PyBool_FromLong(was_paused);
}

// Code that saves sys.getprofile() and gives it back to sys.setprofile makes Python call the hook.
// The events in between are lost, so the hook only stays out of the way.
static PyObject *hook_call(PyObject *self, PyObject *Py_UNUSED(arguments),
                           PyObject *Py_UNUSED(keywords)) {
    const FrameHook *hook = (FrameHook *)self;
    set_profile(hook->previous, hook->previous ? hook->previous_object : NULL);
    Py_RETURN_NONE;
}

static PyObject *hook_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    FrameHook *hook = (FrameHook *)PyType_GenericAlloc(type, 0);
    if (!hook)
        return NULL;
    hook->callbacks = Py_NewRef(arguments);
    if (!PyArg_ParseTuple(arguments, "OOO", &hook->on_call, &hook->on_return,
                          &hook->on_native_call))
        return discard((PyObject *)hook);
    return (PyObject *)hook;
}

// There is nothing to clear: a cycle also runs through the callbacks' owner.
static int hook_traverse(PyObject *self, visitproc visit, void *arg) {
    const FrameHook *hook = (FrameHook *)self;
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(hook->callbacks);
    Py_VISIT(hook->previous_object);
    return 0;
}

static void hook_destroy(PyObject *self) {
    const FrameHook *hook = (FrameHook *)self;
    PyObject_GC_UnTrack(self);
    Py_XDECREF(hook->callbacks);
    Py_XDECREF(hook->previous_object);
    free_object(self);
}

static PyMethodDef hook_methods[] = {
    {"install", hook_install, METH_NOARGS, NULL},
    {"remove", hook_remove, METH_NOARGS, NULL},
    {"pause", hook_pause, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot hook_slots[] = {
    {Py_tp_new, hook_new},           {Py_tp_call, hook_call},       {Py_tp_methods, hook_methods},
    {Py_tp_traverse, hook_traverse}, {Py_tp_dealloc, hook_destroy}, {0, NULL},
};

PyType_Spec frame_hook_spec = {"tenon._native.FrameHook", sizeof(FrameHook), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, hook_slots};
