// Reads the JSON of a .pt2 file, trusting none of it.
#include "format/pt2/pt2.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

void pt2_malformed(const Reader *r, const char *format, ...) {
    Text text = {.arena = r->arena};
    va_list arguments;
    va_start(arguments, format);
    text_vprint(&text, format, arguments);
    va_end(arguments);
    fail(TENON_ERROR_SYNTAX,
         "%s: this .pt2 file is malformed: %.400s; save it again with torch.export.save",
         r->module->name, text_string(&text));
}

// ---- Fields ----

static const char *const TYPE_NAMES[] = {
    [JSON_OBJECT] = "an object",   [JSON_ARRAY] = "a list", [JSON_STRING] = "a string",
    [JSON_INTEGER] = "an integer", [JSON_REAL] = "a float", [JSON_TRUE] = "a bool",
    [JSON_FALSE] = "a bool",       [JSON_NULL] = "null"};

const json_t *pt2_expect(const Reader *r, const json_t *value, json_type type, const char *what) {
    if (!value)
        pt2_malformed(r, "\"%s\" is missing", what);
    if (strcmp(TYPE_NAMES[json_typeof(value)], TYPE_NAMES[type]) != 0)
        pt2_malformed(r, "\"%s\" is %s, not %s", what, TYPE_NAMES[json_typeof(value)],
                      TYPE_NAMES[type]);
    return value;
}

const char *pt2_text(const Reader *r, const json_t *value, const char *what) {
    return json_string_value(pt2_expect(r, value, JSON_STRING, what));
}

const json_t *pt2_object(const Reader *r, const json_t *object, const char *key) {
    return pt2_expect(r, json_object_get(object, key), JSON_OBJECT, key);
}

const json_t *pt2_array(const Reader *r, const json_t *object, const char *key) {
    return pt2_expect(r, json_object_get(object, key), JSON_ARRAY, key);
}

const char *pt2_string(const Reader *r, const json_t *object, const char *key) {
    return pt2_text(r, json_object_get(object, key), key);
}

int64_t pt2_int(const Reader *r, const json_t *object, const char *key) {
    return json_integer_value(pt2_expect(r, json_object_get(object, key), JSON_INTEGER, key));
}

Choice pt2_choice(const Reader *r, const json_t *object) {
    if (json_object_size(object) != 1)
        pt2_malformed(r, "an argument, a size or a spec is not an object with one key");
    void *only = json_object_iter((json_t *)object);
    return (Choice){json_object_iter_key(only), json_object_iter_value(only)};
}

bool choice_is(Choice choice, const char *tag) {
    return !strcmp(choice.tag, tag);
}

// ---- Enumerations, which the file numbers in its own way ----

typedef struct Member {
    int in_file;
    int in_torch;
    const char *name;
} Member;

// clang-format off
static const Member DTYPES[] = {
    {1, 0, "uint8"}, {2, 1, "int8"}, {3, 2, "int16"}, {4, 3, "int32"}, {5, 4, "int64"},
    {6, 5, "float16"}, {7, 6, "float32"}, {8, 7, "float64"}, {9, 8, "complex32"},
    {10, 9, "complex64"}, {11, 10, "complex128"}, {12, 11, "bool"}, {13, 15, "bfloat16"},
    {28, 27, "uint16"}, {29, 24, "float8_e4m3fn"}, {30, 23, "float8_e5m2"},
    {31, 26, "float8_e4m3fnuz"}, {32, 25, "float8_e5m2fnuz"}, {33, 44, "float8_e8m0fnu"},
    {34, 28, "uint32"}, {35, 29, "uint64"}, {0}};
static const Member LAYOUTS[] = {
    {7, 0, "strided"}, {1, 1, "sparse_coo"}, {2, 2, "sparse_csr"}, {3, 4, "sparse_csc"},
    {4, 5, "sparse_bsr"}, {5, 6, "sparse_bsc"}, {6, 3, "mkldnn"}, {0}};
static const Member MEMORY_FORMATS[] = {
    {1, 0, "contiguous"}, {2, 2, "channels_last"}, {3, 3, "channels_last_3d"}, {4, 1, "preserve"},
    {0}};
// clang-format on

static const Member *find_member(const Reader *r, const Member *members, const json_t *number,
                                 const char *what) {
    int64_t wanted = json_integer_value(pt2_expect(r, number, JSON_INTEGER, what));
    for (const Member *member = members; member->name; member++)
        if (member->in_file == wanted)
            return member;
    pt2_refuse(r, "Tenon does not know the %s numbered %" PRId64 "; use a newer Tenon", what,
               wanted);
}

Datum pt2_dtype_names(Arena *arena) {
    enum { TORCH_DTYPE_LIMIT = 64 };
    Datum names = datum_constant_sequence(arena, TENON_KIND_LIST, TORCH_DTYPE_LIMIT);
    for (int number = 0; number < TORCH_DTYPE_LIMIT; number++) {
        const char *name = "another";
        for (const Member *member = DTYPES; member->name; member++)
            name = member->in_torch == number ? member->name : name;
        names.list->items[number] = datum_constant_string(arena, name, strlen(name));
    }
    return names;
}

bool pt2_holds_floats(const Reader *r, const json_t *meta) {
    const json_t *dtype = json_object_get(meta, "dtype");
    const char *name = dtype ? find_member(r, DTYPES, dtype, "dtype")->name : "";
    return strstr(name, "float") || strstr(name, "complex");
}

const json_t *pt2_meta_named(const json_t *graph, const char *name) {
    return json_object_get(json_object_get(graph, "tensor_values"), name);
}

const json_t *pt2_meta_of(const json_t *graph, const json_t *tensor) {
    return pt2_meta_named(graph, json_string_value(json_object_get(tensor, "name")));
}

bool pt2_find_dtype(const Reader *r, const json_t *meta, DType *dtype) {
    const json_t *in_file = json_object_get(meta, "dtype");
    const Member *member = in_file ? find_member(r, DTYPES, in_file, "dtype") : NULL;
    if (!member || !dtype_exists(member->in_torch))
        return false;
    *dtype = (DType)member->in_torch;
    return true;
}

DType pt2_tensor_dtype(const Reader *r, const json_t *meta, const char *label) {
    const Member *dtype = find_member(r, DTYPES, json_object_get(meta, "dtype"), "dtype");
    const Member *layout = find_member(r, LAYOUTS, json_object_get(meta, "layout"), "layout");
    if (!dtype_exists(dtype->in_torch))
        pt2_refuse(r,
                   "%.200s has the dtype %s, which Tenon lacks; convert it to float32, float16, "
                   "bfloat16, float64, complex64 or a signed integer, and export the model again",
                   label, dtype->name);
    if (layout != LAYOUTS)
        pt2_refuse(r, "%.200s has the layout %s, which Tenon lacks; export it after .to_dense()",
                   label, layout->name);
    return (DType)dtype->in_torch;
}

// ---- Constants ----

static double read_float(const Reader *r, const json_t *value) {
    const char *text = json_is_string(value) ? json_string_value(value) : "";
    if (!strcmp(text, "NaN"))
        return NAN;
    if (!strcmp(text + (*text == '-'), "Infinity"))
        return *text == '-' ? -INFINITY : INFINITY;
    return json_number_value(json_is_integer(value) ? value
                                                    : pt2_expect(r, value, JSON_REAL, "as_float"));
}

static Datum member_value(const Reader *r, const Member *members, Choice argument,
                          const char *what) {
    return (Datum){TENON_KIND_INT,
                   .scalar.i64 = find_member(r, members, argument.value, what)->in_torch};
}

static Datum string_value(const Reader *r, const char *text) {
    return datum_constant_string(r->module->arena, text, strlen(text));
}

// Jansson cannot read such an int, so pt2_parse has made it a string.
bool pt2_is_wide(Choice argument) {
    return choice_is(argument, "as_int") && json_is_string(argument.value);
}

Datum pt2_wide_constant(const Reader *r, Choice argument, bool as_float) {
    const char *digits = json_string_value(argument.value);
    errno = 0;
    uint64_t number = strtoull(digits, NULL, 10);
    if (errno || number <= INT64_MAX || digits[strspn(digits, "0123456789")])
        pt2_malformed(r, "'%s' is not an integer of 64 bits", digits);
    return as_float ? (Datum){TENON_KIND_FLOAT, .scalar.f64 = (double)number}
                    : (Datum){TENON_KIND_INT, .scalar.bits = number};
}

bool pt2_constant(const Reader *r, Choice argument, Datum *value) {
    const json_t *given = argument.value;
    if (pt2_is_wide(argument))
        pt2_refuse(r,
                   "the int %.40s is beyond int64, which Tenon takes only as the operand of an "
                   "operator on tensors; export the model with a smaller one",
                   json_string_value(given));
    if (choice_is(argument, "as_none")) {
        *value = (Datum){0};
    } else if (choice_is(argument, "as_bool")) {
        bool truth = json_is_true(pt2_expect(r, given, JSON_TRUE, "as_bool"));
        *value = (Datum){TENON_KIND_BOOL, .scalar.bits = truth};
    } else if (choice_is(argument, "as_int")) {
        int64_t number = json_integer_value(pt2_expect(r, given, JSON_INTEGER, "as_int"));
        *value = (Datum){TENON_KIND_INT, .scalar.i64 = number};
    } else if (choice_is(argument, "as_float")) {
        *value = (Datum){TENON_KIND_FLOAT, .scalar.f64 = read_float(r, given)};
    } else if (choice_is(argument, "as_string")) {
        *value = string_value(r, pt2_text(r, given, "as_string"));
    } else if (choice_is(argument, "as_scalar_type")) {
        *value = member_value(r, DTYPES, argument, "dtype");
    } else if (choice_is(argument, "as_layout")) {
        *value = member_value(r, LAYOUTS, argument, "layout");
    } else if (choice_is(argument, "as_memory_format")) {
        *value = member_value(r, MEMORY_FORMATS, argument, "memory format");
    } else if (choice_is(argument, "as_device")) {
        *value = string_value(r, device_name(r->arena, pt2_device(r, given)));
    } else {
        return false;
    }
    return true;
}
