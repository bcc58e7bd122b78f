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

bool equal(const char *a, const char *b);
