// Small blocks of memory for run-time values. A call makes and drops the same few each time, so a
// thread keeps those that it is given back, and a warm call never reaches malloc for one. They
// belong to the thread and not to an instance, because a value may outlive its instance.
#pragma once

#include <stddef.h>

// Uninitialised, or NULL.
void *block_take(size_t bytes);
// `bytes` must be what block_take was asked for. Any thread may give a block back.
void block_give(void *block, size_t bytes);
