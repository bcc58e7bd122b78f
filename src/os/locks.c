// A fork first takes every brief lock, and the lock that delay_forks shares. Both processes then
// release them.
#include "os/locks.h"

#include <stdint.h>

enum { BRIEF_LOCKS = 17 }; // a prime, so that aligned addresses reach them all

static Mutex brief[BRIEF_LOCKS];
// Each thread that delays forks shares this lock, and a fork takes it alone. Once a fork waits,
// threads that come later wait behind it.
static pthread_rwlock_t forks;
static _Thread_local int depth; // how many calls of delay_forks this thread is in

static void make_locks(void) {
    forks = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    for (int i = 0; i < BRIEF_LOCKS; i++)
        pthread_mutex_init(&brief[i], NULL);
}

// The host may fork from a callback while forks are delayed. This thread then shares `forks`
// already, and would wait for itself if it asked to have it alone.
static void before_fork(void) {
    if (!depth)
        pthread_rwlock_wrlock(&forks);
    for (int i = 0; i < BRIEF_LOCKS; i++)
        mutex_lock(&brief[i]);
}

static void resume_parent(void) {
    for (int i = 0; i < BRIEF_LOCKS; i++)
        mutex_unlock(&brief[i]);
    if (!depth)
        pthread_rwlock_unlock(&forks);
}

// The parent's lock may have threads waiting for it that the child lacks, so the child gets a new
// one.
static void resume_child(void) {
    resume_parent();
    make_locks();
    if (depth)
        pthread_rwlock_rdlock(&forks);
}

// This runs as the library is loaded. On first use would be too late, because a fork that has begun
// in another thread ignores handlers that are added meanwhile.
__attribute__((constructor(101))) static void set_up(void) {
    make_locks();
    pthread_atfork(before_fork, resume_parent, resume_child);
}

void lock_briefly(const void *object) {
    mutex_lock(&brief[(uintptr_t)object % BRIEF_LOCKS]);
}

void unlock_briefly(const void *object) {
    mutex_unlock(&brief[(uintptr_t)object % BRIEF_LOCKS]);
}

void delay_forks(void) {
    if (!depth++)
        pthread_rwlock_rdlock(&forks);
}

void allow_forks(void) {
    if (!--depth)
        pthread_rwlock_unlock(&forks);
}

void run_after_forks(void (*body)(void)) {
    pthread_atfork(NULL, NULL, body);
}

void run_once(Once *once, void (*body)(void)) {
    pthread_once(once, body);
}

void mutex_lock(Mutex *mutex) {
    pthread_mutex_lock(mutex);
}

void mutex_unlock(Mutex *mutex) {
    pthread_mutex_unlock(mutex);
}
