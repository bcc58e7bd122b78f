// Text that outgrows its room is copied to twice as much. The old copy stays until the arena is
// freed.
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool bytes_equal(Bytes a, Bytes b) {
    return a.length == b.length && memcmp(a.data, b.data, a.length) == 0;
}

static void reserve(Text *text, size_t more) {
    if (text->length + more < text->capacity)
        return;
    size_t capacity = 2 * text->length + more + 32;
    char *bytes = arena_alloc(text->arena, capacity);
    if (text->length)
        memcpy(bytes, text->bytes, text->length);
    text->bytes = bytes;
    text->capacity = capacity;
}

void text_append(Text *text, const void *bytes, size_t length) {
    reserve(text, length);
    if (length)
        memcpy(text->bytes + text->length, bytes, length);
    text->length += length;
    text->bytes[text->length] = '\0';
}

void text_vprint(Text *text, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    reserve(text, 0);
    size_t room = text->capacity - text->length;
    size_t length = (size_t)vsnprintf(text->bytes + text->length, room, format, arguments);
    if (length >= room) {
        reserve(text, length);
        vsnprintf(text->bytes + text->length, length + 1, format, again);
    }
    va_end(again);
    text->length += length;
}

void text_print(Text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    text_vprint(text, format, arguments);
    va_end(arguments);
}

void text_print_ints(Text *text, const int64_t *numbers, int count) {
    text_print(text, "[");
    for (int i = 0; i < count; i++)
        text_print(text, "%s%" PRId64, i ? ", " : "", numbers[i]);
    text_print(text, "]");
}

void text_print_scalar(Text *text, DType dtype, Scalar scalar) {
    if (dtype == TENON_BOOL)
        text_print(text, "%s", scalar.truth ? "true" : "false");
    else if (dtype_is_integer(dtype))
        text_print(text, "%" PRId64, scalar_to_int(dtype, scalar));
    else
        text_print(text, "%.*g", dtype == TENON_FLOAT64 ? 17 : 9, scalar_to_double(dtype, scalar));
}

const char *text_string(const Text *text) {
    return text->bytes ? text->bytes : "";
}

char *text_export(const Text *text) {
    char *copy = strdup(text_string(text));
    if (!copy)
        fail_out_of_memory(text->length);
    return copy;
}

typedef struct Writing {
    Arena arena;
    void (*write)(Text *text, const void *context);
    const void *context;
    char *out;
} Writing;

static void write_and_export(void *context) {
    Writing *writing = context;
    Text text = {.arena = &writing->arena};
    writing->write(&text, writing->context);
    writing->out = text_export(&text);
}

Status text_produce(void (*write)(Text *text, const void *context), const void *context,
                    char **out) {
    Writing writing = {.write = write, .context = context};
    Status status = attempt(write_and_export, &writing);
    arena_free(&writing.arena);
    *out = writing.out;
    return status;
}

void tenon_text_free(char *text) {
    free(text);
}

const char *arena_print(Arena *arena, const char *format, ...) {
    Text text = {.arena = arena};
    va_list arguments;
    va_start(arguments, format);
    text_vprint(&text, format, arguments);
    va_end(arguments);
    return text_string(&text);
}

const char *arena_print_ints(Arena *arena, const int64_t *numbers, int count) {
    Text text = {.arena = arena};
    text_print_ints(&text, numbers, count);
    return text_string(&text);
}
