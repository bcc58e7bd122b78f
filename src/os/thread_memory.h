// Memory that a thread keeps between calls, so that a warm call never reaches malloc. It belongs to
// the thread and not to an instance, because a value may outlive its instance. It is freed when the
// thread ends.
#pragma once

#include <stddef.h>

// A small block for a run-time value, uninitialised, or NULL. A call makes and drops the same few
// each time, so a thread keeps those that it is given back.
void *block_take(size_t bytes);
// `bytes` must be what block_take was asked for. Any thread may give a block back.
void block_give(void *block, size_t bytes);

// The elements of a small tensor, in such a block: aligned, and uninitialised, or NULL.
enum { SMALL_BUFFER_BYTES = 4000 };
void *small_buffer_take(size_t bytes);
void small_buffer_give(void *buffer);

// The thread's one area for kernels to work in, aligned as a tensor is, or NULL. It only grows.
char *thread_scratch(size_t bytes);
