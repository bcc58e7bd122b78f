// Threads, and what they need to share memory. C11 has its own, but its mutexes cannot be static
// and ThreadSanitizer does not see them.
#pragma once

#include <pthread.h>
#include <stdbool.h>

// ---- Threads ----

typedef pthread_t Thread;

// Returns whether it started. The new thread gets none of the process's signals, only its own
// faults.
bool thread_start(Thread *thread, void *(*body)(void *), void *argument);
void thread_join(Thread thread);
// Makes the calling thread one that nobody joins, with a name for `top -H` and debuggers.
void thread_detach_as(const char *name);
void thread_yield(void);

// Each thread may put one value in a slot. When the thread ends, the slot's destructor gets it.
typedef pthread_key_t ThreadSlot;

// These return whether they succeeded.
bool thread_slot_create(ThreadSlot *slot, void (*destructor)(void *value));
bool thread_slot_set(ThreadSlot slot, void *value);

// Has these called around every later fork. Any may be NULL.
void watch_forks(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));

// ---- Locks ----

typedef pthread_once_t Once;
#define ONCE_INITIALISER PTHREAD_ONCE_INIT

// The first caller runs `body`, and any others wait until it has.
void run_once(Once *once, void (*body)(void));

// A thread that holds a recursive mutex may lock it again. Neither kind needs destroying.
typedef pthread_mutex_t Mutex;
#define MUTEX_INITIALISER PTHREAD_MUTEX_INITIALIZER
#define RECURSIVE_MUTEX_INITIALISER PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP

// Makes an unlocked mutex, whatever was there before.
void mutex_init(Mutex *mutex);
void mutex_lock(Mutex *mutex);
bool mutex_try_lock(Mutex *mutex);
void mutex_unlock(Mutex *mutex);

typedef pthread_cond_t ConditionVariable;

void condition_init(ConditionVariable *condition);
void condition_wait(ConditionVariable *condition, Mutex *held);
void condition_signal(ConditionVariable *condition);

// Many threads may share this lock, or one may have it alone. Once a thread waits to have it alone,
// threads that come later wait behind that one.
typedef pthread_rwlock_t SharedLock;

void shared_lock_init(SharedLock *lock);
void shared_lock_share(SharedLock *lock);
void shared_lock_take_alone(SharedLock *lock);
void shared_lock_release(SharedLock *lock);
