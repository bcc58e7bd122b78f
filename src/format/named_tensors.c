// Files of tensors that have names. A .npz file is a zip file with an entry NAME.npy for each. A
// safetensors file has a length of 64 bits, a header of that length, and then all the elements:
//
//     {"mask": {"dtype": "I64", "shape": [1, 8], "data_offsets": [0, 64]}, "__metadata__": {...}}
//
// Each format lists its names, and then reads only what is asked for. So a tensor that Tenon has no
// dtype for is no obstacle to reading another.
#include "format/tensor_files.h"

#include "format/archive.h"
#include "format/json.h"
#include "format/signatures.h"
#include "graph/names.h"

#include <stdlib.h>
#include <string.h>

// A tensor takes about a hundred bytes, and Jansson up to seventy times what it is given.
enum { LONGEST_HEADER = 16 << 20 };

typedef struct Contents {
    Arena *arena;
    const char *path;
    ARRAY(const char *) names; // distinct
    void (*read)(const struct Contents *contents, const char *name, Datum *tensor);
    const char *folder; // with which all the names start, or ""

    Archive *archive; // of a .npz file

    const json_t *header; // of a safetensors file
    Bytes elements;
} Contents;

// ---- .npz ----

static void read_npz_entry(const Contents *c, const char *name, Datum *tensor) {
    const char *entry = arena_print(c->arena, "%s.npy", name + strlen(c->folder));
    Source source = {arena_print(c->arena, "%s:%s", c->path, name),
                     .ahead = archive_read(c->archive, entry)};
    read_npy(c->arena, &source, tensor);
}

static _Noreturn void refuse_other_zip(const Contents *c) {
    if (archive_has(c->archive, "data.pkl") && !archive_find(c->archive, "code/", ""))
        fail(TENON_ERROR_SYNTAX, "%s: %s", c->path,
             describe_mistaken_zip(c->arena, ZIP_CHECKPOINT, WANTED_TENSORS));
    fail(TENON_ERROR_SYNTAX,
         "%s: this is a zip file, but has no arrays as a .npz file does (its first entry is "
         "'%s%s'); write one with numpy.savez, and if it is the model, give that first",
         c->path, c->folder, archive_name(c->archive, 0));
}

// Entries that are not arrays are what a file manager adds when it zips a folder.
static void list_npz(Contents *c, Bytes file) {
    Module *module = NEW(c->arena, Module, 1);
    *module = (Module){c->arena, .name = c->path};
    c->archive = archive_open(module, file.data, file.length);
    c->folder = archive_root(c->archive);
    c->read = read_npz_entry;
    Table seen = {0};
    for (int i = 0; i < archive_count(c->archive); i++) {
        const char *name = name_between(c->arena, archive_name(c->archive, i), "", ".npy");
        if (!name || name_find(&seen, name) != NONE)
            continue;
        *name_place(c->arena, &seen, name) = i;
        PUSH(c->arena, c->names, arena_print(c->arena, "%s%s", c->folder, name));
    }
    if (!c->names.count && archive_count(c->archive))
        refuse_other_zip(c);
}

// ---- safetensors ----

static const struct {
    const char *name;
    DType dtype;
} DTYPES[] = {
    {"BOOL", TENON_BOOL},   {"U8", TENON_UINT8},      {"I8", TENON_INT8},
    {"I16", TENON_INT16},   {"I32", TENON_INT32},     {"I64", TENON_INT64},
    {"F16", TENON_FLOAT16}, {"BF16", TENON_BFLOAT16}, {"F32", TENON_FLOAT32},
    {"F64", TENON_FLOAT64}, {"C64", TENON_COMPLEX64},
};

static _Noreturn void damaged(const Contents *c, const char *how) {
    fail(TENON_ERROR_SYNTAX,
         "%s: this safetensors file is damaged: %s; download, copy or save it again", c->path, how);
}

static _Noreturn void damaged_tensor(const Contents *c, const char *name, const char *how) {
    damaged(c, arena_print(c->arena, "its tensor '%.200s' %s", name, how));
}

static const json_t *field(const Contents *c, const char *name, const char *key, json_type type) {
    const json_t *value = json_object_get(json_object_get(c->header, name), key);
    if (!value || json_typeof(value) != type)
        damaged_tensor(c, name, arena_print(c->arena, "has no proper \"%s\"", key));
    return value;
}

// -1 if the item is missing, or no integer.
static int64_t integer_at(const json_t *array, size_t index) {
    const json_t *item = json_array_get(array, index);
    return json_is_integer(item) ? json_integer_value(item) : -1;
}

static Bytes elements_of(const Contents *c, const char *name) {
    const json_t *offsets = field(c, name, "data_offsets", JSON_ARRAY);
    int64_t start = integer_at(offsets, 0), end = integer_at(offsets, 1);
    if (json_array_size(offsets) != 2 || start < 0 || end < start)
        damaged_tensor(c, name, "has no proper \"data_offsets\"");
    if ((uint64_t)end > c->elements.length)
        damaged_tensor(c, name, "reaches past the end, so the file is truncated");
    return (Bytes){c->elements.data + start, (size_t)(end - start)};
}

static DType dtype_of(const Contents *c, const char *name) {
    const char *stated = json_string_value(field(c, name, "dtype", JSON_STRING));
    for (int i = 0; i < COUNT_OF(DTYPES); i++)
        if (strcmp(stated, DTYPES[i].name) == 0)
            return DTYPES[i].dtype;
    fail(TENON_ERROR_UNSUPPORTED,
         "%s:%.200s: Tenon has no dtype for '%.32s'; convert the tensor to bool, uint8, int8 to "
         "int64, bfloat16, float16 to float64, or complex64",
         c->path, name, stated);
}

static Layout layout_of(const Contents *c, const char *name) {
    const json_t *shape = field(c, name, "shape", JSON_ARRAY);
    if (json_array_size(shape) > MAX_RANK)
        fail(TENON_ERROR_UNSUPPORTED, "%s:%.200s: the tensor has more than %d dimensions", c->path,
             name, MAX_RANK);
    int rank = (int)json_array_size(shape);
    int64_t sizes[MAX_RANK];
    for (int d = 0; d < rank; d++)
        sizes[d] = integer_at(shape, (size_t)d);
    if (!layout_is_possible(rank, sizes, NULL))
        damaged_tensor(c, name, "has no proper \"shape\"");
    return layout_row_major(rank, sizes);
}

static void read_safetensor(const Contents *c, const char *name, Datum *tensor) {
    DType dtype = dtype_of(c, name);
    Layout layout = layout_of(c, name);
    Bytes elements = elements_of(c, name);
    if (span_bytes(dtype, &layout) != elements.length)
        damaged_tensor(c, name, "has not as many bytes as its dtype and shape need");
    must(tenon_value_set_empty(tensor, dtype, layout.rank, layout.sizes, NULL));
    if (elements.length)
        memcpy(tensor->tensor->data, elements.data, elements.length);
    normalise_elements(tensor->tensor->data, elements.length, dtype,
                       __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__);
}

static void read_safetensors_header(Contents *c, Bytes file) {
    enum { LENGTH_BYTES = 8 };
    uint64_t length = 0;
    for (int i = LENGTH_BYTES - 1; i >= 0; i--)
        length = length << 8 | (unsigned char)file.data[i];
    if (length > file.length - LENGTH_BYTES)
        damaged(c, "it ends inside its header, so it is truncated");
    if (length > LONGEST_HEADER)
        fail(TENON_ERROR_UNSUPPORTED,
             "%s: its header is longer than Tenon's limit of %d MiB; save the tensors in parts",
             c->path, LONGEST_HEADER >> 20);
    Bytes text = {file.data + LENGTH_BYTES, length};
    json_error_t error;
    c->header = parse_json(c->arena, text, &error);
    if (!c->header)
        damaged(c, arena_print(c->arena, "its header is not JSON (at byte %d, %s)", error.position,
                               error.text));
    c->elements = (Bytes){text.data + length, file.length - LENGTH_BYTES - length};
}

static int compare_starts(const void *first, const void *second) {
    const Bytes *a = first, *b = second;
    return (a->data > b->data) - (a->data < b->data);
}

// The format allows no gaps and no overlaps. With those, a small file could fill any memory.
static void list_safetensors(Contents *c, Bytes file) {
    read_safetensors_header(c, file);
    c->read = read_safetensor;
    size_t total = 0;
    ARRAY(Bytes) parts = {0};
    json_t *header = (json_t *)c->header;
    for (void *at = json_object_iter(header); at; at = json_object_iter_next(header, at)) {
        const char *name = json_object_iter_key(at);
        if (strcmp(name, "__metadata__") == 0)
            continue;
        Bytes elements = elements_of(c, name);
        total += elements.length;
        if (elements.length)
            PUSH(c->arena, parts, elements);
        PUSH(c->arena, c->names, name);
    }
    if (total != c->elements.length)
        damaged(c, arena_print(c->arena, "its tensors have %zu bytes, but %zu follow its header",
                               total, c->elements.length));
    if (parts.count)
        qsort(parts.items, (size_t)parts.count, sizeof(Bytes), compare_starts);
    for (int i = 1; i < parts.count; i++)
        if (parts.items[i - 1].data + parts.items[i - 1].length != parts.items[i].data)
            damaged(c, "two of its tensors overlap");
}

// ---- One tensor, or all ----

// The folder may be left out, since it comes from zipping the file again.
static const char *find_name(const Contents *c, const char *wanted) {
    enum { MOST_SHOWN = 20 };
    const char *whole = arena_print(c->arena, "%s%s", c->folder, wanted);
    const char *found = NULL;
    EACH (const char *const, name, c->names)
        if (strcmp(*name, wanted) == 0 || (!found && strcmp(*name, whole) == 0))
            found = *name;
    if (found)
        return found;
    Text names = {.arena = c->arena};
    for (int i = 0; i < min_int(c->names.count, MOST_SHOWN); i++)
        text_print(&names, "%s%s", i ? ", " : "", c->names.items[i]);
    if (c->names.count > MOST_SHOWN)
        text_print(&names, " and %d more", c->names.count - MOST_SHOWN);
    fail(TENON_ERROR_INDEX, "%s has no tensor called '%s'; it has %s", c->path, wanted,
         c->names.count ? text_string(&names) : "none");
}

void read_named_tensors(Arena *arena, const char *path, Bytes file, const char *wanted,
                        Datum *value) {
    Contents contents = {arena, path, .folder = ""};
    if (is_safetensors(file))
        list_safetensors(&contents, file);
    else
        list_npz(&contents, file);
    if (wanted) {
        contents.read(&contents, find_name(&contents, wanted), value);
        return;
    }
    must(tenon_value_set_dict(value, (size_t)contents.names.count));
    for (int i = 0; i < contents.names.count; i++) {
        const char *name = contents.names.items[i];
        must(tenon_value_set_string(tenon_value_key(value, (size_t)i), name, strlen(name)));
        contents.read(&contents, name, tenon_value_item(value, (size_t)i));
    }
}
