// `attempt` is setjmp and `fail` is longjmp. Each thread has its own innermost attempt, and its own
// last message.
#include "base/status.h"

#include "os/locks.h"

#include <assert.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MESSAGE_BYTES = 2048 };

static _Thread_local jmp_buf *landing;
static _Thread_local Status thrown;
static _Thread_local char message[MESSAGE_BYTES];
static _Thread_local bool is_about_lookup;

// An argument may be the last message, so the new one is not printed straight over it.
static void record(const char *format, va_list arguments) {
    char printed[MESSAGE_BYTES];
    vsnprintf(printed, sizeof printed, format, arguments);
    memcpy(message, printed, strlen(printed) + 1);
    is_about_lookup = false;
}

static _Noreturn void unwind(Status status) {
    assert(landing && "a failure outside any attempt");
    thrown = status;
    longjmp(*landing, 1);
}

Status attempt(void (*body)(void *context), void *context) {
    jmp_buf here;
    jmp_buf *outer = landing;
    if (setjmp(here)) {
        landing = outer;
        return thrown;
    }
    landing = &here;
    body(context);
    landing = outer;
    return TENON_OK;
}

Status attempt_without_forks(void (*body)(void *context), void *context) {
    delay_forks();
    Status status = attempt(body, context);
    allow_forks();
    return status;
}

void fail(Status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    record(format, arguments);
    va_end(arguments);
    unwind(status);
}

void must(Status status) {
    if (status != TENON_OK)
        unwind(status);
}

Status set_error(Status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    record(format, arguments);
    va_end(arguments);
    return status;
}

void note_failed_lookup(bool is_explained) {
    is_about_lookup = is_explained;
}

Status refuse_null(const char *function, const char *names, size_t index) {
    for (size_t i = 0; i < index; i++)
        names = strchr(names, ' ') + 1;
    int length = (int)strcspn(names, ",");
    if (is_about_lookup)
        return set_error(TENON_ERROR_TYPE, "%s: `%.*s` is NULL. The last lookup by name failed: %s",
                         function, length, names, message);
    return set_error(TENON_ERROR_TYPE,
                     "%s: `%.*s` is NULL, as after a failure, or a lookup of an index or a name "
                     "that is not there",
                     function, length, names);
}

Status set_out_of_memory(size_t bytes) {
    return set_error(TENON_ERROR_MEMORY, "out of memory: cannot allocate %zu bytes", bytes);
}

void fail_out_of_memory(size_t bytes) {
    unwind(set_out_of_memory(bytes));
}

const char *tenon_last_error(void) {
    return message;
}
