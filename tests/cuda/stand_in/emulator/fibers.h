// Stacks to run on, and switching between them.
#pragma once

#include "device_memory.h"

#ifdef __x86_64__
typedef void *Fiber; // its stack pointer
#else
#include <ucontext.h>
typedef ucontext_t Fiber;
#endif

// All MAX_BLOCK stacks.
Range fiber_stacks(void);

// `entry` must not return.
void fiber_start(Fiber *fiber, unsigned stack, void (*entry)(void));
void fiber_switch(Fiber *from, Fiber *to);
