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

// For a function of tenon.h: returns an error if any of these pointers is NULL.
#define NOT_NULL(...)                                                                              \
    do {                                                                                           \
        const void *const given_[] = {__VA_ARGS__};                                                \
        for (size_t i_ = 0; i_ < sizeof given_ / sizeof *given_; i_++)                             \
            if (!given_[i_])                                                                       \
                return refuse_null(__func__, #__VA_ARGS__, i_);                                    \
    } while (0)

// What such a function makes is NULL after a failure, this one too.
#define CLEAR_ANSWER(place) ((place) ? (void)(*(place) = NULL) : (void)0)

// `names` has commas between the names of the arguments that were checked.
__attribute__((cold)) Status refuse_null(const char *function, const char *names, size_t index);
// Says whether the last message is the reason why a lookup gave NULL. If so, refuse_null repeats
// it.
void note_failed_lookup(bool is_explained);

Status set_out_of_memory(size_t bytes);
_Noreturn void fail_out_of_memory(size_t bytes);
