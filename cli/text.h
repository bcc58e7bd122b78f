// Small helpers for text. What came from a file is printed through these, so that it cannot steer
// the terminal.
#pragma once

#include <stdbool.h>
#include <stdio.h>

// As printf, but control characters, and bytes that are not UTF-8, are written as "\x1b".
void print_escaped(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Escapes in the same way, but line feeds stay.
void text_print_lines(FILE *stream, const char *text);

// Adds to a text from malloc, which may start as NULL. The caller frees it.
void text_append(char **text, const char *format, ...) __attribute__((format(printf, 2, 3)));
// The same for a new text.
char *text_new(const char *format, ...) __attribute__((format(printf, 1, 2)));

bool equal(const char *a, const char *b);
// The rest of the text, or NULL if it does not start so.
const char *text_after(const char *text, const char *start);
