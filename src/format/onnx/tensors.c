// Weights. A large one stays where it lies in the file, although ONNX aligns nothing. Kernels and
// packing read memory at any address, and whoever else gets a weight gets a copy.
#include "format/onnx/onnx.h"

#include "ops/onnx/dtypes.h"

#include <inttypes.h>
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
    TENSOR_LOCATION = 14
};

// Less than a page could not be given back once it is packed, so it may as well be aligned.
enum { SMALLEST_IN_PLACE = 4096 };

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
    char *elements = arena_alloc(r->module->arena, (size_t)numbers.count * size);
    for (int i = 0; i < numbers.count; i++)
        memcpy(elements + (size_t)i * size, &numbers.items[i], size);
    return (Bytes){elements, (size_t)numbers.count * size};
}

// Each gets a byte. The low half of a pair comes first.
static Datum from_nibbles(OnnxReader *r, Bytes pairs, DType dtype, const Layout *layout) {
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
    if (field_int(r, find_field(r, tensor, TENSOR_LOCATION)))
        onnx_refuse(r, "'%s' is in an external file", name);
    Bytes bytes = raw.number ? field_message(r, raw) : listed_elements(r, tensor, dtype);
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
