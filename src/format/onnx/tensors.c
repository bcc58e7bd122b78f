// Weights. A large one stays where it lies in the file, although ONNX aligns nothing. Kernels and
// packing read memory at any address, and whoever else gets a weight gets a copy.
#include "format/onnx/onnx.h"

#include "ops/onnx/dtypes.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

// The fields of a TensorProto.
enum {
    TENSOR_SIZES = 1,
    TENSOR_TYPE = 2,
    TENSOR_FLOATS = 4,
    TENSOR_INT32S = 5,
    TENSOR_INT64S = 7,
    TENSOR_RAW = 9,
    TENSOR_DOUBLES = 10,
    TENSOR_EXTERNAL = 13,
    TENSOR_LOCATION = 14
};

// A weight in the file's own pages lets those be given back once it is packed. One smaller than a
// page gains nothing by that, so it is copied to aligned memory.
enum { SMALLEST_IN_PLACE = 4096 };

void onnx_allow_copy(OnnxReader *r, size_t bytes) {
    if (bytes > r->allowance)
        onnx_refuse(
            r,
            "the model repeats weights or nodes that would take over %d times its size in memory",
            ONNX_COPIES_PER_BYTE);
    r->allowance -= bytes;
}

static Layout read_sizes(OnnxReader *r, Bytes message, uint32_t field, const char *name) {
    Numbers sizes = find_numbers(r, message, field, VARINT);
    if (sizes.count > MAX_RANK)
        onnx_refuse(r, "'%s' has more than %d dimensions", name, MAX_RANK);
    if (!layout_is_possible(sizes.count, (const int64_t *)sizes.items, NULL))
        onnx_malformed(r, "'%s' has a negative size, or more than 2^48 elements", name);
    return layout_row_major(sizes.count, (const int64_t *)sizes.items);
}

// The elements as they would be in `raw_data`. Narrow types are listed as int32s, and 4-bit ones in
// pairs.
static Bytes listed_elements(OnnxReader *r, Bytes tensor, DType dtype) {
    uint32_t field = dtype == TENON_INT64 ? TENSOR_INT64S : TENSOR_INT32S;
    Encoding encoding = VARINT;
    if (dtype_part(dtype) == TENON_FLOAT32 || dtype_part(dtype) == TENON_FLOAT64) {
        encoding = dtype_part(dtype) == TENON_FLOAT32 ? FIXED_32 : FIXED_64;
        field = encoding == FIXED_32 ? TENSOR_FLOATS : TENSOR_DOUBLES;
    }
    int pieces = 0;
    Field last = {0};
    EACH_NUMBERED (piece, r, tensor, field) {
        pieces++;
        last = piece;
    }
    if (encoding != VARINT && pieces == 1 && last.has_bytes)
        return last.bytes;
    Numbers numbers = find_numbers(r, tensor, field, encoding);
    size_t size = (size_t)dtype_size(dtype_part(dtype));
    onnx_allow_copy(r, (size_t)numbers.count * size);
    char *elements = arena_alloc(r->module->arena, (size_t)numbers.count * size);
    for (int i = 0; i < numbers.count; i++)
        memcpy(elements + (size_t)i * size, &numbers.items[i], size);
    return (Bytes){elements, (size_t)numbers.count * size};
}

// ---- External data ----

static const char *external_entry(const OnnxReader *r, Bytes tensor, const char *key) {
    enum { KEY = 1, VALUE = 2 };
    const char *value = "";
    EACH_NUMBERED (entry, r, tensor, TENSOR_EXTERNAL)
        if (!strcmp(find_string(r, field_message(r, entry), KEY), key))
            value = find_string(r, entry.bytes, VALUE);
    return value;
}

// The "offset" or the "length". One that overflows becomes SIZE_MAX, which no file has room for.
static size_t external_count(const OnnxReader *r, Bytes tensor, const char *name, const char *key,
                             size_t otherwise) {
    const char *text = external_entry(r, tensor, key);
    char *end;
    size_t count = strtoull(text, &end, 10);
    if (*text && (!isdigit((unsigned char)*text) || *end))
        onnx_malformed(r, "the %s of '%s' is '%.40s', which is no count of bytes", key, name, text);
    return *text ? count : otherwise;
}

static Bytes external_elements(OnnxReader *r, Bytes tensor, const char *name, size_t wanted) {
    const Module *module = r->module;
    const char *location = external_entry(r, tensor, "location");
    size_t offset = external_count(r, tensor, name, "offset", 0);
    size_t length = external_count(r, tensor, name, "length", wanted);
    if (!*location)
        onnx_malformed(r, "'%s' is external data, but names no file", name);
    const char *said = arena_print(r->arena, "'%.200s' is in the file '%.200s'", name, location);
    if (!module->find_data)
        onnx_refuse(r, "%s, but a model from memory has no folder; load it by its path", said);
    const char *who =
        arena_print(r->arena, "%s: %s", r->m->place ? r->m->place : module->name, said);
    Bytes file = module->find_data(module->data_files, r->arena, location, who);
    if (offset > file.length || length > file.length - offset)
        onnx_malformed(r,
                       "%s, with %zu bytes from byte %zu on, but that has only %zu and may be "
                       "truncated; download, copy or save it again",
                       said, length, offset, file.length);
    int *seen = table_place(r->arena, &r->data_files, (const void *)&file.data, sizeof file.data);
    r->allowance += *seen == NONE ? ONNX_COPIES_PER_BYTE * file.length : 0;
    *seen = 0;
    return (Bytes){file.data + offset, length};
}

// ---- Constants ----

// Gives each 4-bit element a byte of its own. In the file, the low half of a byte comes first.
static Datum from_nibbles(OnnxReader *r, Bytes pairs, DType dtype, const Layout *layout) {
    onnx_allow_copy(r, 2 * pairs.length);
    Datum tensor = datum_constant_tensor(r->module->arena, dtype, layout);
    for (int64_t i = 0, count = layout_count(layout); i < count; i++) {
        int nibble = (uint8_t)pairs.data[i / 2] >> (i % 2 * 4) & 15;
        tensor.tensor->data[i] = (char)(dtype == TENON_INT8 && nibble > 7 ? nibble - 16 : nibble);
    }
    return tensor;
}

static Datum from_bytes(OnnxReader *r, Bytes bytes, DType dtype, const Layout *layout) {
    if (bytes.length >= SMALLEST_IN_PLACE && dtype != TENON_BOOL) {
        TensorObject in_place = {.data = (char *)bytes.data, .dtype = dtype, .layout = *layout};
        return datum_constant_alias(r->module->arena, &in_place);
    }
    onnx_allow_copy(r, bytes.length);
    Datum tensor = datum_constant_tensor(r->module->arena, dtype, layout);
    if (bytes.length)
        memcpy(tensor.tensor->data, bytes.data, bytes.length);
    normalise_elements(tensor.tensor->data, bytes.length, dtype, false);
    return tensor;
}

static bool has_nibbles(const OnnxReader *r, Bytes tensor) {
    int64_t type = field_int(r, find_field(r, tensor, TENSOR_TYPE));
    return type == ONNX_INT4 || type == ONNX_UINT4;
}

static Datum read_tensor(OnnxReader *r, Bytes tensor, const char *name) {
    int64_t type = field_int(r, find_field(r, tensor, TENSOR_TYPE));
    Layout layout = read_sizes(r, tensor, TENSOR_SIZES, name);
    DType dtype = type == ONNX_INT4 ? TENON_INT8 : TENON_UINT8;
    if (!has_nibbles(r, tensor) && !onnx_find_dtype(type, &dtype))
        onnx_refuse(r, "'%s' has the type %s, which Tenon lacks", name, onnx_type_name(type));
    Field raw = find_field(r, tensor, TENSOR_RAW);
    size_t wanted = span_bytes(dtype, &layout);
    wanted = has_nibbles(r, tensor) ? (wanted + 1) / 2 : wanted;
    Bytes bytes = field_message(r, raw);
    if (field_int(r, find_field(r, tensor, TENSOR_LOCATION)))
        bytes = external_elements(r, tensor, name, wanted);
    else if (!raw.number)
        bytes = listed_elements(r, tensor, dtype);
    if (bytes.length != wanted)
        onnx_malformed(r, "the sizes of '%s' call for %zu bytes, but it has %zu", name, wanted,
                       bytes.length);
    return (has_nibbles(r, tensor) ? from_nibbles : from_bytes)(r, bytes, dtype, &layout);
}

static int add_weight(OnnxReader *r, Datum tensor, const char *name) {
    Arena *arena = r->module->arena;
    PUSH(arena, r->module->weights, (Weight){arena_print(arena, "%s", name), tensor});
    return method_constant(r->m, tensor, name);
}

int onnx_tensor(OnnxReader *r, Bytes tensor, const char *name) {
    int variable = add_weight(r, read_tensor(r, tensor, name), name);
    if (has_nibbles(r, tensor))
        *table_place(r->arena, &r->nibbles, &variable, sizeof variable) = 0;
    return variable;
}

// It is made dense when it is traced, so that a small file cannot claim much memory by loading.
int onnx_sparse_tensor(OnnxReader *r, Bytes sparse, const char *name) {
    enum { VALUES = 1, INDICES = 2, SIZES = 3 };
    Layout layout = read_sizes(r, sparse, SIZES, name);
    Datum sizes = datum_constant_sequence(r->module->arena, TENON_KIND_LIST, layout.rank);
    for (int d = 0; d < layout.rank; d++)
        tenon_value_set_int(&sizes.list->items[d], layout.sizes[d]);
    int values =
        add_weight(r, read_tensor(r, field_message(r, find_field(r, sparse, VALUES)), name), name);
    int indices =
        add_weight(r, read_tensor(r, field_message(r, find_field(r, sparse, INDICES)), name), name);
    return method_apply(r->m, "onnx::_dense",
                        VARIABLES(values, indices, method_constant(r->m, sizes, NULL)));
}
