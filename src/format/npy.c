// NumPy's .npy files. One holds a magic string, a version, the length of a header, the header, and
// then the elements. The header is a Python dict:
//
//     {'descr': '<f4', 'fortran_order': False, 'shape': (4, 8), }
//
// Version 1 gives its length in two bytes, and 2 in four; 3 lets it be UTF-8, which matters only to
// the field names of records.
#include "format/tensor_files.h"

#include "graph/names.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char MAGIC[] = "\x93NUMPY";

enum {
    MAGIC_BYTES = sizeof MAGIC - 1,
    // NumPy starts the elements at a multiple of this, so that a file can be mapped.
    DATA_ALIGNMENT = 64,
    // An array of numbers needs a few hundred bytes; only a damaged length comes near this.
    LONGEST_HEADER = 1 << 20,
    // Gathering elements into blocks saves a call to the C library for each.
    BLOCK_ELEMENTS = 1024
};

// A type code without its byte order: a kind of number, and its size in bytes.
static const struct {
    const char *code;
    DType dtype;
} CODES[] = {
    {"b1", TENON_BOOL},      {"u1", TENON_UINT8},       {"i1", TENON_INT8},
    {"i2", TENON_INT16},     {"i4", TENON_INT32},       {"i8", TENON_INT64},
    {"f2", TENON_FLOAT16},   {"f4", TENON_FLOAT32},     {"f8", TENON_FLOAT64},
    {"c8", TENON_COMPLEX64}, {"c16", TENON_COMPLEX128},
};

static const char NATIVE_ORDER = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? '>' : '<';

// ---- The header ----

typedef struct Header {
    const char *code; // "<f4"
    bool has_order;
    bool fortran_order;
    int rank; // NONE until the shape has been read
    int64_t sizes[MAX_RANK];
} Header;

typedef struct Reader {
    const char *path;
    Source *source;
    Arena *arena;
    const char *at; // in the header's text
} Reader;

static _Noreturn void malformed(const Reader *reader, const char *expected) {
    fail(TENON_ERROR_SYNTAX, "%s: the .npy header is malformed: expected %s", reader->path,
         expected);
}

static char peek(Reader *reader) {
    reader->at += strspn(reader->at, " \t\r\n");
    return *reader->at;
}

static bool accept(Reader *reader, const char *token) {
    if (!peek(reader) || !starts_with(reader->at, token))
        return false;
    reader->at += strlen(token);
    return true;
}

static void expect(Reader *reader, const char *token) {
    if (!accept(reader, token))
        malformed(reader, arena_print(reader->arena, "'%s'", token));
}

// Steps over the comma after an item, which only the last may lack.
static void end_item(Reader *reader, char closer) {
    if (peek(reader) != closer)
        expect(reader, ",");
}

static const char *parse_string(Reader *reader) {
    char quote = peek(reader);
    const char *start = reader->at + 1;
    const char *end = quote == '\'' || quote == '"' ? strchr(start, quote) : NULL;
    if (!end)
        malformed(reader, "a quoted string");
    reader->at = end + 1;
    return arena_string(reader->arena, start, (size_t)(end - start));
}

static void parse_code(Reader *reader, Header *header) {
    if (peek(reader) == '[')
        fail(TENON_ERROR_UNSUPPORTED,
             "%s: this is an array of records; save each field as an array of its own",
             reader->path);
    header->code = parse_string(reader);
}

static void parse_order(Reader *reader, Header *header) {
    header->has_order = true;
    header->fortran_order = accept(reader, "True");
    if (!header->fortran_order && !accept(reader, "False"))
        malformed(reader, "True or False");
}

static void parse_shape(Reader *reader, Header *header) {
    header->rank = 0;
    expect(reader, "(");
    while (!accept(reader, ")")) {
        if (!isdigit((unsigned char)peek(reader)))
            malformed(reader, "a size that is not negative");
        if (header->rank == MAX_RANK)
            fail(TENON_ERROR_UNSUPPORTED, "%s: the array has more than %d dimensions", reader->path,
                 MAX_RANK);
        // A size that overflows becomes the largest int64, and is refused with the other huge ones.
        char *end;
        header->sizes[header->rank++] = strtoll(reader->at, &end, 10);
        reader->at = end;
        accept(reader, "L"); // Python 2 marked its long integers
        end_item(reader, ')');
    }
}

static Header parse_header(Reader *reader) {
    Header header = {.rank = NONE};
    expect(reader, "{");
    while (!accept(reader, "}")) {
        const char *key = parse_string(reader);
        expect(reader, ":");
        if (strcmp(key, "descr") == 0)
            parse_code(reader, &header);
        else if (strcmp(key, "fortran_order") == 0)
            parse_order(reader, &header);
        else if (strcmp(key, "shape") == 0)
            parse_shape(reader, &header);
        else
            malformed(reader, "no keys but 'descr', 'fortran_order' and 'shape'");
        end_item(reader, '}');
    }
    if (peek(reader))
        malformed(reader, "nothing after the '}'");
    if (!header.code || !header.has_order || header.rank == NONE)
        malformed(reader, "all of 'descr', 'fortran_order' and 'shape'");
    return header;
}

static const char *describe_kind(char kind) {
    switch (kind) {
    case 'c': return "extended complex numbers";
    case 'f': return "extended floats";
    case 'u': return "unsigned integers wider than a byte";
    case 'O': return "pickled Python objects";
    case 'S':
    case 'U': return "strings";
    case 'm':
    case 'M': return "dates or durations";
    default: return "elements of an unknown type";
    }
}

static DType header_dtype(const Reader *reader, const Header *header) {
    const char *code = header->code + strspn(header->code, "<>|=");
    for (int i = 0; i < COUNT_OF(CODES); i++)
        if (strcmp(code, CODES[i].code) == 0)
            return CODES[i].dtype;
    fail(TENON_ERROR_UNSUPPORTED,
         "%s: Tenon has no dtype for %s ('%.32s'); convert the array with astype to bool, uint8, "
         "int8 to int64, float16 to float64, complex64 or complex128",
         reader->path, describe_kind(code[0]), header->code);
}

// Fortran order becomes strides, as in torch.from_numpy, so no element moves.
static Layout header_layout(const Reader *reader, const Header *header) {
    if (!layout_is_possible(header->rank, header->sizes, NULL))
        fail(TENON_ERROR_SYNTAX, "%s: the .npy header claims more than 2^48 elements",
             reader->path);
    int order[MAX_RANK];
    for (int d = 0; d < header->rank; d++)
        order[d] = header->fortran_order ? header->rank - 1 - d : d;
    return layout_in_order(header->rank, header->sizes, order);
}

// ---- Reading ----

static void read_header_bytes(const Reader *reader, void *data, size_t bytes) {
    if (source_read(reader->source, data, bytes) < bytes)
        fail(TENON_ERROR_SYNTAX, "%s: the file is truncated: it ends inside its .npy header",
             reader->path);
}

static void read_magic(const Reader *reader) {
    char magic[MAGIC_BYTES] = {0};
    source_read(reader->source, magic, sizeof magic);
    if (memcmp(magic, MAGIC, sizeof magic) != 0)
        fail(TENON_ERROR_SYNTAX, "%s: this is not a .npy file; write one with numpy.save",
             reader->path);
}

static size_t read_header_length(const Reader *reader) {
    uint8_t version[2];
    read_header_bytes(reader, version, sizeof version);
    if (version[0] < 1 || version[0] > 3 || version[1] != 0)
        fail(TENON_ERROR_UNSUPPORTED, "%s: this is .npy version %d.%d; Tenon reads 1.0 to 3.0",
             reader->path, version[0], version[1]);
    uint8_t bytes[4] = {0};
    read_header_bytes(reader, bytes, version[0] == 1 ? 2 : 4);
    size_t length = 0;
    for (int i = COUNT_OF(bytes) - 1; i >= 0; i--)
        length = length << 8 | bytes[i];
    if (length > LONGEST_HEADER)
        fail(TENON_ERROR_SYNTAX, "%s: the .npy header claims to be %zu bytes long; the limit is %d",
             reader->path, length, LONGEST_HEADER);
    return length;
}

static Header read_header(Reader *reader) {
    read_magic(reader);
    size_t length = read_header_length(reader);
    char *text = arena_alloc(reader->arena, length + 1);
    read_header_bytes(reader, text, length);
    reader->at = text;
    return parse_header(reader);
}

static void require_bytes(const Reader *reader, size_t present, size_t promised) {
    if (present < promised)
        fail(TENON_ERROR_SYNTAX,
             "%s: the file is truncated: its header promises %zu bytes of data, but %zu follow",
             reader->path, promised, present);
}

// NumPy would read the first array and ignore the rest, which hides a wrong shape or dtype.
static void require_end(const Reader *reader, size_t promised) {
    char extra;
    if (source_read(reader->source, &extra, 1))
        fail(TENON_ERROR_SYNTAX,
             "%s: more follows the %zu bytes of data that the header promises; a .npy file must "
             "hold one array",
             reader->path, promised);
}

// In a file, any byte but zero is true. Kernels count on one.
void normalise_elements(char *data, size_t bytes, DType dtype, bool is_swapped) {
    size_t size = (size_t)dtype_size(dtype_part(dtype));
    if (dtype == TENON_BOOL)
        for (size_t i = 0; i < bytes; i++)
            data[i] = (char)(data[i] != 0);
    if (!is_swapped)
        return;
    for (size_t start = 0; start + size <= bytes; start += size) {
        for (size_t low = start, high = start + size - 1; low < high; low++, high--) {
            char byte = data[low];
            data[low] = data[high];
            data[high] = byte;
        }
    }
}

void read_npy(Arena *arena, Source *source, Datum *tensor) {
    Reader *reader = &(Reader){source->name, source, arena, NULL};
    Header header = read_header(reader);
    DType dtype = header_dtype(reader, &header);
    Layout layout = header_layout(reader, &header);
    size_t bytes = (size_t)(layout_count(&layout) * dtype_size(dtype));
    // A short file is refused before its header can claim memory. A pipe has no size to ask for.
    size_t present;
    if (source_bytes_left(source, &present))
        require_bytes(reader, present, bytes);
    must(tenon_value_set_empty(tensor, dtype, layout.rank, layout.sizes, layout.strides));
    char *data = tenon_value_data(tensor);
    require_bytes(reader, source_read(reader->source, data, bytes), bytes);
    require_end(reader, bytes);
    normalise_elements(data, bytes, dtype, header.code[0] == (NATIVE_ORDER == '<' ? '>' : '<'));
}

// ---- Writing ----

typedef struct Writer {
    const char *path;
    FILE *file;
    Arena arena;
    const TensorObject *tensor;
    DType dtype; // in the file
} Writer;

static void write_bytes(const Writer *writer, const void *data, size_t bytes) {
    if (bytes && fwrite(data, 1, bytes, writer->file) < bytes)
        must(set_file_error("write", writer->path));
}

static void print_dict(Text *text, DType dtype, const Layout *layout) {
    int row = 0;
    while (CODES[row].dtype != dtype)
        row++;
    text_print(text, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
               dtype_size(dtype) == 1 ? '|' : NATIVE_ORDER, CODES[row].code);
    for (int d = 0; d < layout->rank; d++)
        text_print(text, "%s%" PRId64, d ? ", " : "", layout->sizes[d]);
    text_print(text, "%s), }", layout->rank == 1 ? "," : "");
}

// Always version 1.0, which every reader knows: MAX_RANK sizes are far from its limit.
static void write_header(Writer *writer) {
    uint8_t version_and_length[4] = {1, 0};
    Text text = {.arena = &writer->arena};
    print_dict(&text, writer->dtype, &writer->tensor->layout);
    while ((MAGIC_BYTES + sizeof version_and_length + text.length + 1) % DATA_ALIGNMENT)
        text_append(&text, " ", 1);
    text_append(&text, "\n", 1);
    version_and_length[2] = (uint8_t)text.length;
    version_and_length[3] = (uint8_t)(text.length >> 8);
    write_bytes(writer, MAGIC, MAGIC_BYTES);
    write_bytes(writer, version_and_length, sizeof version_and_length);
    write_bytes(writer, text.bytes, text.length);
}

static void write_gathered(const Writer *writer) {
    const TensorObject *tensor = writer->tensor;
    int64_t count = layout_count(&tensor->layout);
    int size = dtype_size(writer->dtype);
    Scalar block[2 * BLOCK_ELEMENTS];
    for (int64_t first = 0; first < count; first += BLOCK_ELEMENTS) {
        int64_t length = min_int(count - first, BLOCK_ELEMENTS);
        for (int64_t i = 0; i < length; i++) {
            int64_t offset = layout_offset(&tensor->layout, first + i);
            element_convert(writer->dtype, (char *)block + i * size, tensor->dtype,
                            tensor->data + offset * dtype_size(tensor->dtype));
        }
        write_bytes(writer, block, (size_t)(length * size));
    }
}

static void write_tensor(void *context) {
    Writer *writer = context;
    const TensorObject *tensor = writer->tensor;
    write_header(writer);
    if (writer->dtype == tensor->dtype && layout_is_contiguous(&tensor->layout))
        write_bytes(writer, tensor->data,
                    (size_t)(layout_count(&tensor->layout) * dtype_size(tensor->dtype)));
    else
        write_gathered(writer);
}

tenon_status tenon_value_save_npy(const tenon_value *value, const char *path) {
    NOT_NULL(value, path);
    if (value->kind != TENON_KIND_TENSOR)
        return set_error(TENON_ERROR_TYPE, "%s: a .npy file holds a tensor, not %s", path,
                         kind_name(value->kind));
    if (value->tensor->device != TENON_CPU)
        return set_error(TENON_ERROR_UNSUPPORTED,
                         "%s: the tensor is on a GPU; copy it to the CPU first", path);
    Writer writer = {.path = path, .file = fopen(path, "wbe"), .tensor = value->tensor};
    if (!writer.file)
        return set_file_error("write", path);
    writer.dtype = value->tensor->dtype == TENON_BFLOAT16 ? TENON_FLOAT32 : value->tensor->dtype;
    Status status = attempt(write_tensor, &writer);
    arena_free(&writer.arena);
    // The C library buffers, so a full disk may show only here.
    if (fclose(writer.file) != 0 && status == TENON_OK)
        status = set_file_error("write", path);
    return status;
}
