// Walks the fields of a protocol buffer where they lie, so that no weight is copied. nanopb decodes
// them.
#include "format/onnx/onnx.h"

#include <pb_decode.h>
#include <string.h>

static const char *describe(const OnnxReader *r, const char *format, va_list arguments) {
    Text text = {.arena = r->arena};
    text_print(&text, "%s: ", r->m->place ? r->m->place : r->module->name);
    text_vprint(&text, format, arguments);
    return text_string(&text);
}

void onnx_malformed(const OnnxReader *r, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *message = describe(r, format, arguments);
    va_end(arguments);
    fail(TENON_ERROR_SYNTAX, "%s", message);
}

void onnx_refuse(const OnnxReader *r, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *message = describe(r, format, arguments);
    va_end(arguments);
    fail(TENON_ERROR_UNSUPPORTED, "%s", message);
}

static _Noreturn void refuse_damage(const OnnxReader *r) {
    onnx_malformed(r, "the ONNX file is truncated or damaged; download, copy or save it again");
}

static pb_istream_t stream_of(Bytes bytes) {
    return pb_istream_from_buffer((const pb_byte_t *)bytes.data, bytes.length);
}

static uint64_t decode_number(const OnnxReader *r, pb_istream_t *stream, Encoding encoding) {
    uint64_t wide = 0;
    uint32_t narrow = 0;
    bool (*decode_fixed)(pb_istream_t *, void *) =
        encoding == FIXED_32 ? pb_decode_fixed32 : pb_decode_fixed64;
    void *place = encoding == FIXED_32 ? (void *)&narrow : &wide;
    if (!(encoding == VARINT ? pb_decode_varint(stream, &wide) : decode_fixed(stream, place)))
        refuse_damage(r);
    return wide | narrow;
}

bool field_next(const OnnxReader *r, Field *field) {
    if (!field->rest.length)
        return false;
    const char *end = field->rest.data + field->rest.length;
    pb_istream_t stream = stream_of(field->rest);
    pb_wire_type_t type;
    *field = (Field){0};
    if (!pb_decode_tag(&stream, &type, &field->number, &(bool){false}) || !field->number)
        refuse_damage(r);
    if (type == PB_WT_32BIT || type == PB_WT_64BIT)
        field->value = decode_number(r, &stream, type == PB_WT_32BIT ? FIXED_32 : FIXED_64);
    else if (type == PB_WT_VARINT || type == PB_WT_STRING)
        field->value = decode_number(r, &stream, VARINT);
    else
        refuse_damage(r);
    field->has_bytes = type == PB_WT_STRING;
    size_t length = field->has_bytes ? field->value : 0;
    if (length > stream.bytes_left)
        refuse_damage(r);
    field->bytes = (Bytes){end - stream.bytes_left, length};
    field->rest = (Bytes){field->bytes.data + length, stream.bytes_left - length};
    return true;
}

Field find_field(const OnnxReader *r, Bytes message, uint32_t number) {
    Field found = {0};
    EACH_NUMBERED (field, r, message, number)
        found = field;
    return found;
}

Bytes field_message(const OnnxReader *r, Field field) {
    if (field.number && !field.has_bytes)
        refuse_damage(r);
    return field.bytes;
}

const char *field_string(const OnnxReader *r, Field field) {
    Bytes bytes = field_message(r, field);
    if (bytes.length && memchr(bytes.data, 0, bytes.length))
        onnx_malformed(r, "a name or a text holds a NUL character");
    return bytes.length ? arena_string(r->arena, bytes.data, bytes.length) : "";
}

int64_t field_int(const OnnxReader *r, Field field) {
    if (field.has_bytes)
        refuse_damage(r);
    return (int64_t)field.value;
}

const char *find_string(const OnnxReader *r, Bytes message, uint32_t number) {
    return field_string(r, find_field(r, message, number));
}

Numbers find_numbers(const OnnxReader *r, Bytes message, uint32_t number, Encoding encoding) {
    Numbers numbers = {0};
    EACH_NUMBERED (field, r, message, number) {
        if (!field.has_bytes)
            PUSH(r->arena, numbers, field.value);
        for (pb_istream_t packed = stream_of(field.bytes); packed.bytes_left;)
            PUSH(r->arena, numbers, decode_number(r, &packed, encoding));
    }
    return numbers;
}
