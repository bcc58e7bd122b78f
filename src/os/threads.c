#include "os/threads.h"

#include <sched.h>
#include <signal.h>

// Signals are meant for the host's own threads. A new thread inherits its creator's mask, so they
// are blocked while it is created. Faults are not blocked, or one would end the process without
// running the host's crash handler.
bool thread_start(Thread *thread, void *(*body)(void *), void *argument) {
    static const int FAULTS[] = {SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    sigset_t blocked, usual;
    sigfillset(&blocked);
    for (size_t i = 0; i < sizeof FAULTS / sizeof *FAULTS; i++)
        sigdelset(&blocked, FAULTS[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &usual);
    bool has_started = pthread_create(thread, NULL, body, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    return has_started;
}

void thread_join(Thread thread) {
    pthread_join(thread, NULL);
}

void thread_detach_as(const char *name) {
    pthread_detach(pthread_self());
    pthread_setname_np(pthread_self(), name);
}

void thread_yield(void) {
    sched_yield();
}

bool thread_slot_create(ThreadSlot *slot, void (*destructor)(void *value)) {
    return pthread_key_create(slot, destructor) == 0;
}

bool thread_slot_set(ThreadSlot slot, void *value) {
    return pthread_setspecific(slot, value) == 0;
}

void watch_forks(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    pthread_atfork(before, in_parent, in_child);
}

void run_once(Once *once, void (*body)(void)) {
    pthread_once(once, body);
}

void mutex_init(Mutex *mutex) {
    pthread_mutex_init(mutex, NULL);
}

void mutex_lock(Mutex *mutex) {
    pthread_mutex_lock(mutex);
}

bool mutex_try_lock(Mutex *mutex) {
    return pthread_mutex_trylock(mutex) == 0;
}

void mutex_unlock(Mutex *mutex) {
    pthread_mutex_unlock(mutex);
}

void condition_init(ConditionVariable *condition) {
    pthread_cond_init(condition, NULL);
}

void condition_wait(ConditionVariable *condition, Mutex *held) {
    pthread_cond_wait(condition, held);
}

void condition_signal(ConditionVariable *condition) {
    pthread_cond_signal(condition);
}

void shared_lock_init(SharedLock *lock) {
    *lock = (SharedLock)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

void shared_lock_share(SharedLock *lock) {
    pthread_rwlock_rdlock(lock);
}

void shared_lock_take_alone(SharedLock *lock) {
    pthread_rwlock_wrlock(lock);
}

void shared_lock_release(SharedLock *lock) {
    pthread_rwlock_unlock(lock);
}
