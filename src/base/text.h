// Text that grows in an arena. Start one as `Text text = {.arena = arena}`.
#pragma once

#include "base/arena.h"
#include "base/element/dtype.h"
#include "base/status.h"

#include <stdarg.h>

typedef struct Text {
    Arena *arena;
    char *bytes;
    size_t length;
    size_t capacity;
} Text;

// Bytes that something else owns.
typedef struct Bytes {
    const char *data; // NULL for none
    size_t length;
} Bytes;

static inline Bytes text_bytes(const Text *text) {
    return (Bytes){text->bytes, text->length};
}

bool bytes_equal(Bytes a, Bytes b);

void text_append(Text *text, const void *bytes, size_t length);
void text_print(Text *text, const char *format, ...) PRINTF_LIKE(2);
void text_vprint(Text *text, const char *format, va_list arguments);
// "[4, 3]"
void text_print_ints(Text *text, const int64_t *numbers, int count);
// For people to read: floats have the digits of a float32 unless they are float64.
void text_print_scalar(Text *text, DType dtype, Scalar scalar);
// Ends in a NUL, and is never NULL.
const char *text_string(const Text *text);
// A copy that outlives the arena, for tenon_text_free.
char *text_export(const Text *text);

// Exports what `write` prints, or gives the status with which it failed.
Status text_produce(void (*write)(Text *text, const void *context), const void *context,
                    char **out);

const char *arena_print(Arena *arena, const char *format, ...) PRINTF_LIKE(2);
const char *arena_print_ints(Arena *arena, const int64_t *numbers, int count);
