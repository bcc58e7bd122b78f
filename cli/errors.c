// Messages and exit statuses.
#include "errors.h"

#include "progress.h"
#include "text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXIT_USAGE = 2 };

void say(const char *prefix, const char *message) {
    // Keeps the two streams in order when they go to one file.
    fflush(stdout);
    progress_suspend();
    fputs(prefix, stderr);
    text_print_lines(stderr, message);
    fputc('\n', stderr);
    progress_resume();
}

static void complain(const char *format, va_list arguments) {
    char *message;
    bool is_formatted = vasprintf(&message, format, arguments) >= 0;
    say("tenon: ", is_formatted ? message : "out of memory");
    if (is_formatted)
        free(message);
}

void warn(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    complain(format, arguments);
    va_end(arguments);
}

void die(const char *format, ...) {
    progress_end();
    va_list arguments;
    va_start(arguments, format);
    complain(format, arguments);
    va_end(arguments);
    exit(EXIT_FAILURE);
}

void die_of_usage(const char *format, ...) {
    progress_end();
    va_list arguments;
    va_start(arguments, format);
    complain(format, arguments);
    va_end(arguments);
    fputs("Try 'tenon --help'.\n", stderr);
    exit(EXIT_USAGE);
}

void check(tenon_status status) {
    if (status != TENON_OK)
        die("%s", tenon_last_error());
}

void *resize(void *items, size_t count, size_t item_bytes) {
    void *resized = reallocarray(items, count ? count : 1, item_bytes);
    if (!resized)
        die("out of memory");
    return resized;
}

char *copy_text(const char *text) {
    size_t bytes = strlen(text) + 1;
    return memcpy(resize(NULL, bytes, 1), text, bytes);
}

const char *plural(size_t count) {
    return count == 1 ? "" : "s";
}
