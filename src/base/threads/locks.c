// A forked child has only the thread that called fork, so a lock that another thread held would
// stay locked for ever. Therefore a fork first takes every lock here, and both processes then
// release them.
#include "base/threads/locks.h"

#include "base/table.h"
#include "os/threads.h"

enum { BRIEF_LOCKS = 16 };

static Mutex brief[BRIEF_LOCKS];
// Each attempt_without_forks shares this lock, and a fork takes it alone.
static SharedLock forks;
static _Thread_local int depth; // how many calls of attempt_without_forks this thread is in

static void make_locks(void) {
    shared_lock_init(&forks);
    for (int i = 0; i < BRIEF_LOCKS; i++)
        mutex_init(&brief[i]);
}

// The host may fork from a callback inside attempt_without_forks. This thread then shares `forks`
// already, and would wait for itself if it asked to have it alone.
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

// The parent's lock may have threads waiting for it that the child lacks, so the child gets a new
// one.
static void resume_child(void) {
    resume_parent();
    make_locks();
    if (depth)
        shared_lock_share(&forks);
}

// This runs as the library is loaded. On first use would be too late, because a fork that has begun
// in another thread ignores handlers that are added meanwhile.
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
