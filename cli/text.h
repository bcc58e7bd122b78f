// Writing text that came from a file, which must not be able to steer the terminal.
#ifndef TENON_CLI_TEXT_H
#define TENON_CLI_TEXT_H

#include <stdio.h>

// Control characters, and bytes that are not UTF-8, are written as "\x1b".
void text_print(FILE *stream, const char *text);

// The same, but line feeds stay.
void text_print_lines(FILE *stream, const char *text);

#endif
