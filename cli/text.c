// Escapes what a terminal would obey rather than show.
#include "text.h"

#include "errors.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

// The bytes of the printable character at `text`, or 0. U+0080 to U+009F are controls too.
static size_t printable_bytes(const unsigned char *text) {
    if (text[0] < 0x80)
        return text[0] >= ' ' && text[0] != 0x7f;
    if (text[0] < 0xc2 || text[0] > 0xf4 || (text[0] == 0xc2 && text[1] < 0xa0) ||
        (text[0] == 0xe0 && text[1] < 0xa0) || (text[0] == 0xf0 && text[1] < 0x90) ||
        (text[0] == 0xed && text[1] > 0x9f) || (text[0] == 0xf4 && text[1] > 0x8f))
        return 0;
    size_t bytes = 2U + (text[0] >= 0xe0) + (text[0] >= 0xf0);
    for (size_t i = 1; i < bytes; i++)
        if ((text[i] & 0xc0) != 0x80)
            return 0;
    return bytes;
}

static void write_escaped(FILE *stream, const char *text, bool keeps_lines) {
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        size_t bytes = keeps_lines && *at == '\n' ? 1 : printable_bytes(at);
        if (bytes)
            at += fwrite(at, 1, bytes, stream) == bytes ? bytes : 1;
        else
            fprintf(stream, "\\x%02x", *at++);
    }
}

static void append_formatted(char **text, const char *format, va_list arguments) {
    char *more;
    if (vasprintf(&more, format, arguments) < 0)
        die("out of memory");
    size_t length = *text ? strlen(*text) : 0, bytes = strlen(more) + 1;
    *text = resize(*text, length + bytes, 1);
    memcpy(*text + length, more, bytes);
    free(more);
}

void print_escaped(const char *format, ...) {
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    append_formatted(&text, format, arguments);
    va_end(arguments);
    write_escaped(stdout, text, false);
    free(text);
}

void text_print_lines(FILE *stream, const char *text) {
    write_escaped(stream, text, true);
}

void text_append(char **text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    append_formatted(text, format, arguments);
    va_end(arguments);
}

char *text_new(const char *format, ...) {
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    append_formatted(&text, format, arguments);
    va_end(arguments);
    return text;
}

const char *text_after(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0 ? text + strlen(start) : NULL;
}

bool equal(const char *a, const char *b) {
    return strcmp(a, b) == 0;
}
