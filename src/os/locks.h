// Locks for what threads share. C11 has its own, but its mutexes cannot be static and
// ThreadSanitizer does not see them.
//
// A forked child has only the thread that called fork, so a lock that another thread held would
// stay locked for ever. A brief lock is safe from that anywhere. Any other is safe while forks
// are delayed, as they are in attempt_without_forks (base/status.h).
#pragma once

#include <pthread.h>

// Guards a few instructions' work on an object. Objects may share a lock, so a thread holds one at
// a time.
void lock_briefly(const void *object);
void unlock_briefly(const void *object);

// Between these two calls, another thread's fork waits. Pairs may nest.
void delay_forks(void);
void allow_forks(void);
// Has `body` called in the child of every later fork.
void run_after_forks(void (*body)(void));

typedef pthread_once_t Once;
#define ONCE_INITIALISER PTHREAD_ONCE_INIT

// The first caller runs `body`, and any others wait until it has.
void run_once(Once *once, void (*body)(void));

// A thread that holds a recursive mutex may lock it again. Neither kind needs destroying.
typedef pthread_mutex_t Mutex;
#define MUTEX_INITIALISER PTHREAD_MUTEX_INITIALIZER
#define RECURSIVE_MUTEX_INITIALISER PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP

void mutex_lock(Mutex *mutex);
void mutex_unlock(Mutex *mutex);
