// ONNX files. Most changes to a protocol buffer break the lengths of the messages around them, so
// mostly only one field is changed, and those lengths are written anew.
#include "mutate.h"

#include <pb_decode.h>

enum { MOST_FIELDS = 256, DEEPEST = 16 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size && data[0] == 0x08) // other formats have fuzzers of their own
        try_model(data, size);
    return 0;
}

// A field that has a length: a string, a message or packed numbers.
typedef struct Span {
    size_t tag;
    size_t length;
    size_t content;
    size_t end;
} Span;

// Gives 0 if the bytes are no message.
static int find_spans(Bytes message, Span *spans) {
    pb_istream_t stream = pb_istream_from_buffer((const pb_byte_t *)message.data, message.length);
    int count = 0;
    while (stream.bytes_left) {
        Span span = {.tag = message.length - stream.bytes_left};
        pb_wire_type_t type;
        if (!pb_decode_tag(&stream, &type, &(uint32_t){0}, &(bool){false}))
            return 0;
        span.length = message.length - stream.bytes_left;
        pb_istream_t ahead = stream;
        if (!pb_skip_field(&stream, type))
            return 0;
        if (type != PB_WT_STRING || count == MOST_FIELDS ||
            !pb_decode_varint(&ahead, &(uint64_t){0}))
            continue;
        span.content = message.length - ahead.bytes_left;
        span.end = message.length - stream.bytes_left;
        spans[count++] = span;
    }
    return count;
}

static void append_varint(Text *text, size_t number) {
    for (; number > 127; number >>= 7)
        text_append(text, &(uint8_t){(uint8_t)(number | 128)}, 1);
    text_append(text, &(uint8_t){(uint8_t)number}, 1);
}

// Drops one field, repeats it, or changes something within it.
static Bytes mutate_message(Arena *arena, Bytes old, int depth) {
    Span spans[MOST_FIELDS];
    int count = depth < DEEPEST ? find_spans(old, spans) : 0;
    if (!count || !random_below(8))
        return mutate_bytes(arena, old);
    Span span = spans[random_below((size_t)count)];
    size_t choice = random_below(16);
    Text text = {.arena = arena};
    text_append(&text, old.data, choice == 1 ? span.end : span.tag);
    if (choice > 1) {
        Bytes content = {old.data + span.content, span.end - span.content};
        content = mutate_message(arena, content, depth + 1);
        text_append(&text, old.data + span.tag, span.length - span.tag);
        append_varint(&text, content.length);
        text_append(&text, content.data, content.length);
    }
    size_t rest = choice == 1 ? span.tag : span.end;
    text_append(&text, old.data + rest, old.length - rest);
    return (Bytes){text_string(&text), text.length};
}

static Bytes mutate_model(Arena *arena, Bytes old) {
    return mutate_message(arena, old, 0);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    return mutate_with(mutate_model, data, size, most, seed);
}
