// Giving memory back: a ring of the objects that hold some, and the call that goes round it.
#include "program.h"

// The GIL guards it. No member's `trim` runs Python code, so it cannot change on the way round.
static Trimmable ring = {.previous = &ring, .next = &ring};

void trimmable_join(Trimmable *member, PyObject *owner, void (*trim)(PyObject *owner)) {
    *member = (Trimmable){ring.previous, &ring, owner, trim};
    ring.previous->next = member;
    ring.previous = member;
}

void trimmable_leave(const Trimmable *member) {
    if (!member->owner)
        return;
    member->previous->next = member->next;
    member->next->previous = member->previous;
}

PyObject *trim_all(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    for (const Trimmable *member = ring.next; member != &ring; member = member->next)
        member->trim(member->owner);
    recycled_trim();
    PyThreadState *thread = PyEval_SaveThread();
    tenon_trim();
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}
