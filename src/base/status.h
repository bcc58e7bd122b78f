// How failure travels. Compilation allocates only from arenas, so any pass can give up by calling
// `fail`, which jumps back to the nearest `attempt`; the owner of the arena then frees it. Code
// that holds other resources, and the warm call path, return the status that `set_error` gives
// instead. A broken invariant is neither: it asserts.
#pragma once

#include "tenon.h"

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

typedef tenon_status Status;

// Runs `body`, and returns TENON_OK or the status with which it failed.
Status attempt(void (*body)(void *context), void *context);
// The same, but another thread's fork waits until it ends. So the body may use any lock, LLVM's
// among them, and no child finds that lock held. Calls may nest.
Status attempt_without_forks(void (*body)(void *context), void *context);

_Noreturn void fail(Status status, const char *format, ...) PRINTF_LIKE(2);

// Fails with a status that another function returned, and keeps its message. Does nothing for
// TENON_OK.
void must(Status status);

// Records the message and returns the status. An argument may be tenon_last_error().
Status set_error(Status status, const char *format, ...) PRINTF_LIKE(2);

Status set_out_of_memory(size_t bytes);
_Noreturn void fail_out_of_memory(size_t bytes);
