// How the command stops. It does one job and exits, so every failure is a message on standard error
// and an exit status.
#pragma once

#include "tenon.h"

// Exits with status 1: the command made sense, but could not be carried out.
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Exits with status 2, pointing to --help: the command line itself is wrong.
_Noreturn void die_of_usage(const char *format, ...) __attribute__((format(printf, 1, 2)));

// These say something on standard error, and go on.
void say(const char *prefix, const char *message);
void warn(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Dies with the library's message, unless the status is TENON_OK.
void check(tenon_status status);

// `realloc` for `count` items, which dies rather than return NULL.
void *resize(void *items, size_t count, size_t item_bytes);

// `strdup`, which dies rather than return NULL.
char *copy_text(const char *text);

// "s", unless the count is one.
const char *plural(size_t count);
