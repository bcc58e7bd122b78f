// Locks for what threads share, such that a process can fork at any moment and the child finds none
// of them held.
#pragma once

#include "base/status.h"

// Guards a few instructions' work on an object. Objects may share a lock, so a thread holds one at
// a time.
void lock_briefly(const void *object);
void unlock_briefly(const void *object);

// As `attempt`, but another thread's fork waits until it ends. So the body may use any other lock,
// LLVM's among them. Calls may nest.
Status attempt_without_forks(void (*body)(void *context), void *context);
