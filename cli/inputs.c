// Turns the text of each --input into a value:
//
//     value = "None" | "true" | "false" | number | dtype ":" [ size { "x" size } ] | path
//           | "[" [ value { "," value } ] "]" | "(" [ value { "," value } ] ")"
//
// The text alone decides the kind of value, except that any text is a string where the model wants
// one. Whether the kind suits the model is the library's to say.
#include "inputs.h"

#include "errors.h"
#include "values.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Bounds the recursion over brackets.
enum { DEEPEST_NESTING = 32 };

typedef struct Reader {
    const char *name; // of the model's input, for messages
    const char *type;
    unsigned short seed[3]; // for erand48, whose sequence POSIX fixes on every machine
} Reader;

static const struct {
    const char *prefix;
    tenon_dtype dtype;
} DTYPES[] = {
    {"f16:", TENON_FLOAT16}, {"bf16:", TENON_BFLOAT16}, {"f32:", TENON_FLOAT32},
    {"f64:", TENON_FLOAT64}, {"i8:", TENON_INT8},       {"i16:", TENON_INT16},
    {"i32:", TENON_INT32},   {"i64:", TENON_INT64},     {"u8:", TENON_UINT8},
    {"bool:", TENON_BOOL},
};

static bool equal(const char *a, const char *b) {
    return strcmp(a, b) == 0;
}

static void check_input(const Reader *reader, tenon_status status) {
    if (status != TENON_OK)
        die("input %%%s: %s", reader->name, tenon_last_error());
}

// Floats lie in [-2, 2), where the usual activations bend. Integers are 1, 2 or 3, which are safe
// as divisors and as indices into all but the shortest dimensions.
static double make_up_element(Reader *reader, const tenon_value *tensor) {
    double uniform = erand48(reader->seed);
    if (tensor_is_floating(tensor))
        return 4 * uniform - 2;
    return tenon_value_dtype(tensor) == TENON_BOOL ? 2 * uniform : 1 + 3 * uniform;
}

static void make_up_tensor(Reader *reader, tenon_value *value, tenon_dtype dtype, int rank,
                           const int64_t *sizes) {
    check_input(reader, tenon_value_set_empty(value, dtype, rank, sizes, NULL));
    size_t count = tenon_value_count(value);
    for (size_t i = 0; i < count; i++)
        tensor_set_number(value, i, make_up_element(reader, value));
}

// Reads "1x3x224" into `sizes`. Gives the rank, or -1.
static int read_sizes(const char *text, int64_t *sizes) {
    int rank = 0;
    while (*text) {
        if (rank && *text++ != 'x')
            return -1;
        if (!isdigit((unsigned char)*text))
            return -1;
        char *end;
        sizes[rank++] = strtoll(text, &end, 10);
        text = end;
    }
    return rank;
}

static bool read_made_up_tensor(Reader *reader, tenon_value *value, const char *text) {
    for (size_t i = 0; i < sizeof DTYPES / sizeof *DTYPES; i++) {
        size_t length = strlen(DTYPES[i].prefix);
        if (strncmp(text, DTYPES[i].prefix, length) != 0)
            continue;
        int64_t *sizes = resize(NULL, strlen(text), sizeof *sizes);
        int rank = read_sizes(text + length, sizes);
        if (rank < 0)
            die("input %%%s: cannot read the sizes in '%s'; write them as in %s1x3x224x224",
                reader->name, text, DTYPES[i].prefix);
        make_up_tensor(reader, value, DTYPES[i].dtype, rank, sizes);
        free(sizes);
        return true;
    }
    return false;
}

static bool read_number(const Reader *reader, tenon_value *value, const char *text) {
    char *end;
    errno = 0;
    int64_t integer = strtoll(text, &end, 10);
    if (end != text && !*end) {
        if (errno == ERANGE)
            die("input %%%s: %s does not fit in an int of 64 bits", reader->name, text);
        tenon_value_set_int(value, integer);
        return true;
    }
    double number = strtod(text, &end);
    if (end == text || *end)
        return false;
    tenon_value_set_float(value, number);
    return true;
}

static bool read_keyword(tenon_value *value, const char *text) {
    if (strcasecmp(text, "None") == 0)
        tenon_value_set_none(value);
    else if (strcasecmp(text, "true") == 0)
        tenon_value_set_bool(value, true);
    else if (strcasecmp(text, "false") == 0)
        tenon_value_set_bool(value, false);
    else
        return false;
    return true;
}

static void read_file(const Reader *reader, tenon_value *value, const char *path) {
    if (!strstr(path, ".npy") && access(path, F_OK) != 0)
        die("input %%%s: '%s' is not a file, a number, true, false, None, a list such as [1,2] or "
            "a made-up tensor such as f32:4x8",
            reader->name, path);
    check_input(reader, tenon_value_load_npy(value, path));
}

// Whether the type is a string, or a list or an optional of them.
static bool wants_strings(const char *type) {
    size_t length = strcspn(type, "[?");
    return (length == strlen("str") && strncmp(type, "str", length) == 0) ||
           (length == strlen("Device") && strncmp(type, "Device", length) == 0);
}

static void read_word(Reader *reader, tenon_value *value, const char *text) {
    if (wants_strings(reader->type) && !(strchr(reader->type, '?') && equal(text, "None")))
        check(tenon_value_set_string(value, text, strlen(text)));
    else if (!read_keyword(value, text) && !read_number(reader, value, text) &&
             !read_made_up_tensor(reader, value, text))
        read_file(reader, value, text);
}

// The comma or closing bracket that ends the item at `text`, or else the end of the text.
static const char *item_end(const Reader *reader, const char *text) {
    int depth = 0;
    for (; *text && (depth || !strchr(",])", *text)); text++) {
        depth += (*text == '[' || *text == '(') - (*text == ']' || *text == ')');
        if (depth > DEEPEST_NESTING)
            die("input %%%s: brackets nest more than %d deep", reader->name, DEEPEST_NESTING);
    }
    return text;
}

static const char *skip_spaces(const char *text) {
    return text + strspn(text, " ");
}

// Checks the brackets on the way. A comma may follow the last item, as in Python.
static size_t count_items(const Reader *reader, const char *text) {
    const char *closer = text[0] == '[' ? "]" : ")";
    const char *at = skip_spaces(text + 1);
    size_t count = 0;
    while (*at && !strchr("])", *at)) {
        at = item_end(reader, at);
        at = skip_spaces(at + (*at == ','));
        count++;
    }
    if (!equal(at, closer))
        die("input %%%s: '%s' should end with the '%s' that closes it", reader->name, text, closer);
    return count;
}

static void read_value(Reader *reader, tenon_value *value, const char *text);

static void read_item(Reader *reader, tenon_value *item, const char *start, const char *end) {
    while (end > start && end[-1] == ' ')
        end--;
    char *text = strndup(start, (size_t)(end - start));
    if (!text)
        die("out of memory");
    read_value(reader, item, text);
    free(text);
}

static void read_sequence(Reader *reader, tenon_value *value, const char *text) {
    size_t count = count_items(reader, text);
    check(*text == '[' ? tenon_value_set_list(value, count) : tenon_value_set_tuple(value, count));
    for (size_t i = 0; i < count; i++) {
        const char *start = skip_spaces(text + 1);
        text = item_end(reader, start);
        read_item(reader, tenon_value_item(value, i), start, text);
    }
}

static void read_value(Reader *reader, tenon_value *value, const char *text) {
    bool is_one_string = wants_strings(reader->type) && !strchr(reader->type, '[');
    if (!is_one_string && (text[0] == '[' || text[0] == '('))
        read_sequence(reader, value, text);
    else
        read_word(reader, value, text);
}

static void make_up_input(Reader *reader, tenon_value *value, const tenon_model *model,
                          size_t input) {
    tenon_dtype dtype;
    const int64_t *sizes;
    int rank = tenon_model_input_example(model, input, &dtype, &sizes);
    if (rank >= 0)
        make_up_tensor(reader, value, dtype, rank, sizes);
    else if (equal(reader->type, "float") || equal(reader->type, "Scalar"))
        tenon_value_set_float(value, 0.5);
    else if (equal(reader->type, "int"))
        tenon_value_set_int(value, 1);
    else if (equal(reader->type, "bool"))
        tenon_value_set_bool(value, true);
    else if (reader->type[strlen(reader->type) - 1] == '?')
        tenon_value_set_none(value);
    else
        die("cannot make up input %%%s, because its type, %s, gives no example; give each input "
            "with --input, such as --input f32:4x8",
            reader->name, reader->type);
}

// With no texts, the inputs are made up.
static tenon_value *collect(const tenon_model *model, const char **texts) {
    tenon_value *inputs = value_new();
    check(tenon_value_set_tuple(inputs, tenon_model_input_count(model)));
    Reader reader = {.seed = {1, 2, 3}};
    for (size_t i = 0; i < tenon_model_input_count(model); i++) {
        reader.name = tenon_model_input_name(model, i);
        reader.type = tenon_model_input_type(model, i);
        if (texts)
            read_value(&reader, tenon_value_item(inputs, i), texts[i]);
        else
            make_up_input(&reader, tenon_value_item(inputs, i), model, i);
    }
    return inputs;
}

static _Noreturn void refuse_count(const tenon_model *model, const Request *request) {
    size_t wanted = tenon_model_input_count(model);
    char *names = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&names, &length);
    for (size_t i = 0; stream && i < wanted; i++)
        fprintf(stream, "\n  %%%s : %s", tenon_model_input_name(model, i),
                tenon_model_input_type(model, i));
    bool listed = stream && fclose(stream) == 0;
    die("%s takes %zu input%s, but --input was given %zu time%s%s", request->file, wanted,
        plural(wanted), request->inputs.count, plural(request->inputs.count), listed ? names : "");
}

tenon_value *inputs_read(const tenon_model *model, const Request *request) {
    if (request->inputs.count != tenon_model_input_count(model))
        refuse_count(model, request);
    return collect(model, request->inputs.items);
}

tenon_value *inputs_read_or_make_up(const tenon_model *model, const Request *request) {
    return request->inputs.count ? inputs_read(model, request) : collect(model, NULL);
}

void inputs_print(const tenon_model *model, const tenon_value *inputs) {
    fputs(tenon_value_count(inputs) ? "inputs:" : "inputs: none", stdout);
    for (size_t i = 0; i < tenon_value_count(inputs); i++) {
        printf("%s %s = ", i ? "," : "", tenon_model_input_name(model, i));
        value_print(tenon_value_item(inputs, i));
    }
    putchar('\n');
}
