#include "base/threads/locks.h"

#include "base/table.h"
#include "os/threads.h"

enum { BRIEF_LOCKS = 16 };

static Mutex brief[BRIEF_LOCKS];
// Work that a fork must wait for reads it, and a fork writes it. Later work waits behind the fork.
static SharedLock forks;
static _Thread_local int depth; // of this thread's attempts

static void make_locks(void) {
    shared_lock_init(&forks);
    for (int i = 0; i < BRIEF_LOCKS; i++)
        mutex_init(&brief[i]);
}

// A callback that forks from within such work cannot wait for it.
static void before_fork(void) {
    if (!depth)
        shared_lock_take_alone(&forks);
    for (int i = 0; i < BRIEF_LOCKS; i++)
        mutex_lock(&brief[i]);
}

static void release_brief_locks(void) {
    for (int i = 0; i < BRIEF_LOCKS; i++)
        mutex_unlock(&brief[i]);
}

static void resume_parent(void) {
    release_brief_locks();
    if (!depth)
        shared_lock_release(&forks);
}

// The old lock would count waiters that the child does not have.
static void resume_child(void) {
    resume_parent();
    make_locks();
    if (depth)
        shared_lock_share(&forks);
}

// As the library is loaded: a fork that is under way ignores handlers that are added later.
__attribute__((constructor(101))) static void set_up(void) {
    make_locks();
    watch_forks(before_fork, resume_parent, resume_child);
}

static Mutex *lock_of(const void *object) {
    return &brief[hash_bytes((const void *)&object, sizeof object) % BRIEF_LOCKS];
}

void lock_briefly(const void *object) {
    mutex_lock(lock_of(object));
}

void unlock_briefly(const void *object) {
    mutex_unlock(lock_of(object));
}

Status attempt_without_forks(void (*body)(void *context), void *context) {
    if (!depth++)
        shared_lock_share(&forks);
    Status status = attempt(body, context);
    if (!--depth)
        shared_lock_release(&forks);
    return status;
}
