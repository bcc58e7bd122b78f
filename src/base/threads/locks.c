#include "base/threads/locks.h"

#include "base/table.h"

#include <pthread.h>

enum { BRIEF_LOCKS = 16 };

static pthread_mutex_t brief[BRIEF_LOCKS];
// Work that a fork must wait for reads it, and a fork writes it. Later work waits behind the fork.
static pthread_rwlock_t forks;
static _Thread_local int depth; // of this thread's attempts

static void make_locks(void) {
    forks = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    for (int i = 0; i < BRIEF_LOCKS; i++)
        pthread_mutex_init(&brief[i], NULL);
}

// A callback that forks from within such work cannot wait for it.
static void before_fork(void) {
    if (!depth)
        pthread_rwlock_wrlock(&forks);
    for (int i = 0; i < BRIEF_LOCKS; i++)
        pthread_mutex_lock(&brief[i]);
}

static void release_brief_locks(void) {
    for (int i = 0; i < BRIEF_LOCKS; i++)
        pthread_mutex_unlock(&brief[i]);
}

static void resume_parent(void) {
    release_brief_locks();
    if (!depth)
        pthread_rwlock_unlock(&forks);
}

// The old lock would count waiters that the child does not have.
static void resume_child(void) {
    resume_parent();
    make_locks();
    if (depth)
        pthread_rwlock_rdlock(&forks);
}

// As the library is loaded: a fork that is under way ignores handlers that are added later.
__attribute__((constructor(101))) static void set_up(void) {
    make_locks();
    pthread_atfork(before_fork, resume_parent, resume_child);
}

static pthread_mutex_t *lock_of(const void *object) {
    return &brief[hash_bytes((const void *)&object, sizeof object) % BRIEF_LOCKS];
}

void lock_briefly(const void *object) {
    pthread_mutex_lock(lock_of(object));
}

void unlock_briefly(const void *object) {
    pthread_mutex_unlock(lock_of(object));
}

Status attempt_without_forks(void (*body)(void *context), void *context) {
    if (!depth++)
        pthread_rwlock_rdlock(&forks);
    Status status = attempt(body, context);
    if (!--depth)
        pthread_rwlock_unlock(&forks);
    return status;
}
