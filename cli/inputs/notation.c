// Turns the text of each --input into a value:
//
//     value = "None" | "true" | "false" | number | range | dtype ":" [ size { "x" size } ] | file
//           | '"' text '"' | "[" [ value { "," value } ] "]" | "(" [ value { "," value } ] ")"
//           | "{" [ key "=" value { "," key "=" value } ] "}"
//     file  = path [ ":" name ]
//     size  = integer | range
//     range = integer ".." integer [ "@" integer ]
//
// The text alone decides the kind of value, except that any text is a string where the model wants
// one. Whether the kind suits the model is the library's to say.
#include "inputs/notation.h"

#include "errors.h"
#include "inputs/files.h"
#include "text.h"
#include "values.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Bounds the recursion over brackets.
enum { DEEPEST_NESTING = 32 };

// Making up every element for every size in a range would take longer than compiling. So with
// ranges, only this many are made up, and they are repeated to fill the tensor.
enum { DISTINCT_ELEMENTS_IN_A_RANGE = 4096 };

static const struct {
    const char *prefix;
    tenon_dtype dtype;
} DTYPES[] = {
    {"f16:", TENON_FLOAT16}, {"bf16:", TENON_BFLOAT16}, {"f32:", TENON_FLOAT32},
    {"f64:", TENON_FLOAT64}, {"i8:", TENON_INT8},       {"i16:", TENON_INT16},
    {"i32:", TENON_INT32},   {"i64:", TENON_INT64},     {"u8:", TENON_UINT8},
    {"bool:", TENON_BOOL},   {"c64:", TENON_COMPLEX64}, {"c128:", TENON_COMPLEX128},
};

static void check_input(const Reader *reader, tenon_status status) {
    if (status != TENON_OK)
        die("input '%s': %s", reader->name, tenon_last_error());
}

// Floats lie between -2 and 2, where the usual activations bend.
static double make_up_element(Reader *reader, const tenon_value *tensor) {
    double uniform = erand48(reader->seed);
    if (tensor_is_floating(tensor))
        return 4 * uniform - 2;
    if (tenon_value_dtype(tensor) == TENON_BOOL)
        return 2 * uniform;
    reader->made_up_integers = true;
    return reader->integers.first + (reader->integers.last - reader->integers.first + 1) * uniform;
}

void make_up_tensor(Reader *reader, tenon_value *value, tenon_dtype dtype, int rank,
                    const int64_t *sizes) {
    check_input(reader, tenon_value_set_empty(value, dtype, rank, sizes, NULL));
    size_t count = tensor_number_count(value);
    bool repeats = reader->ranges && reader->ranges->count && count > DISTINCT_ELEMENTS_IN_A_RANGE;
    size_t distinct = repeats ? DISTINCT_ELEMENTS_IN_A_RANGE : count;
    for (size_t i = 0; i < distinct; i++)
        tensor_set_number(value, i, make_up_element(reader, value));
    char *data = tenon_value_data(value);
    size_t bytes = tenon_dtype_size(real_dtype(dtype));
    for (size_t done = distinct; done < count; done += distinct)
        memcpy(data + done * bytes, data,
               (count - done < distinct ? count - done : distinct) * bytes);
}

// Gives the end of the integer at `text`, or NULL if there is none that fits in 64 bits.
static const char *scan_integer(const char *text, int64_t *integer) {
    if (!isdigit((unsigned char)text[*text == '-']))
        return NULL;
    char *end;
    errno = 0;
    *integer = strtoll(text, &end, 10);
    return errno ? NULL : end;
}

// Gives the end of the range at `text`, or NULL if there is none.
static const char *scan_range(const char *text, Span *span) {
    *span = (Span){0};
    text = scan_integer(text, &span->first);
    text = text && strncmp(text, "..", 2) == 0 ? scan_integer(text + 2, &span->last) : NULL;
    span->has_mark = text && *text == '@';
    return span->has_mark ? scan_integer(text + 1, &span->mark) : text;
}

static int64_t present_size(const Reader *reader, Span span) {
    if (!reader->ranges)
        die_of_usage("input '%s': %" PRId64 "..%" PRId64 " is a range, which only 'compile' takes; "
                     "give one number",
                     reader->name, span.first, span.last);
    if (span.first > span.last)
        die("input '%s': the range %" PRId64 "..%" PRId64 " is empty; put its lower end first",
            reader->name, span.first, span.last);
    return ranges_size(reader->ranges, span);
}

static bool read_range(const Reader *reader, tenon_value *value, const char *text) {
    Span span;
    const char *end = scan_range(text, &span);
    if (end && !*end)
        tenon_value_set_int(value, present_size(reader, span));
    return end && !*end;
}

// Reads "1x3x224" into `sizes`. Gives the rank, or -1.
static int read_sizes(const Reader *reader, const char *text, int64_t *sizes) {
    int rank = 0;
    while (*text) {
        if (rank && *text++ != 'x')
            return -1;
        if (!isdigit((unsigned char)*text))
            return -1;
        Span span;
        const char *range_end = scan_range(text, &span);
        if (range_end)
            sizes[rank] = present_size(reader, span);
        text = range_end ? range_end : scan_integer(text, &sizes[rank]);
        if (!text)
            return -1;
        rank++;
    }
    return rank;
}

static bool read_made_up_tensor(Reader *reader, tenon_value *value, const char *text) {
    for (size_t i = 0; i < sizeof DTYPES / sizeof *DTYPES; i++) {
        const char *rest = text_after(text, DTYPES[i].prefix);
        if (!rest)
            continue;
        int64_t *sizes = resize(NULL, strlen(text), sizeof *sizes);
        int rank = read_sizes(reader, rest, sizes);
        if (rank < 0)
            die("input '%s': cannot read the sizes in '%s'; write them as in %s%s", reader->name,
                text, DTYPES[i].prefix,
                reader->ranges && strstr(text, "..") ? "1x1..512" : "1x3x224x224");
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
            die("input '%s': %s does not fit in an int of 64 bits", reader->name, text);
        tenon_value_set_int(value, integer);
        return true;
    }
    double number = strtod(text, &end);
    if (end == text || *end)
        return false;
    tenon_value_set_float(value, number);
    return true;
}

// "1.5-2j", or "2j"
static bool read_complex(tenon_value *value, const char *text) {
    char *middle, *end;
    double first = strtod(text, &middle);
    double second = strtod(middle, &end);
    bool has_real_part = end != middle;
    if (middle == text || !equal(end, "j") || (has_real_part && !strchr("+-", *middle)))
        return false;
    check(
        tenon_value_set_complex(value, has_real_part ? first : 0, has_real_part ? second : first));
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

// Where one tensor is wanted, a file of named ones must have only that.
static void read_file(const Reader *reader, tenon_value *value, const char *text) {
    if (!file_is_named(text) && !strstr(text, ".np") && !strstr(text, ".safetensors"))
        die("input '%s': '%s' is not a file, a number, true, false, None, a list such as [1,2] or "
            "a made-up tensor such as f32:4x8",
            reader->name, text);
    const tenon_value *loaded = file_read(text);
    if (tenon_value_kind(loaded) == TENON_KIND_DICT && !strstr(reader->type, "Dict(")) {
        if (tenon_value_count(loaded) != 1) {
            char *contents = NULL;
            describe_file(&contents, text, loaded);
            die("input '%s': pick one tensor, as %s:TENSOR%s", reader->name, text, contents);
        }
        loaded = tenon_value_item(loaded, 0);
    }
    check_input(reader, tenon_value_copy(value, loaded, TENON_CPU));
}

bool is_made_of(const char *type, const char *item) {
    const char *rest = text_after(type, item);
    return rest && (!*rest || strchr("[?", *rest));
}

bool wants_strings(const char *type) {
    return is_made_of(type, "str") || is_made_of(type, "Device");
}

static bool read_quoted(tenon_value *value, const char *text) {
    size_t length = strlen(text);
    bool is_quoted = length >= 2 && text[0] == '"' && text[length - 1] == '"';
    if (is_quoted)
        check(tenon_value_set_string(value, text + 1, length - 2));
    return is_quoted;
}

static bool read_literal(Reader *reader, tenon_value *value, const char *text) {
    return read_keyword(value, text) || read_number(reader, value, text) ||
           read_complex(value, text) || read_range(reader, value, text) ||
           read_quoted(value, text) || read_made_up_tensor(reader, value, text);
}

static void read_word(Reader *reader, tenon_value *value, const char *text) {
    if (wants_strings(reader->type) && !(strchr(reader->type, '?') && equal(text, "None")))
        check(tenon_value_set_string(value, text, strlen(text)));
    else if (!read_literal(reader, value, text))
        read_file(reader, value, text);
}

static bool is_container(const char *text) {
    return text[0] && strchr("[({", text[0]);
}

bool is_file(const char *text) {
    if (is_container(text) || !file_is_named(text))
        return false;
    Ranges ranges = {0};
    tenon_value *unused = value_new();
    bool is_literal = read_literal(&(Reader){text, .ranges = &ranges}, unused, text);
    tenon_value_destroy(unused);
    free(ranges.items);
    return !is_literal;
}

// The comma or closing bracket that ends the item at `text`, or else the end of the text.
static const char *item_end(const Reader *reader, const char *text) {
    int depth = 0;
    for (; *text; text++) {
        if (!depth && strchr(",])}", *text))
            break;
        const char *closing_quote = *text == '"' ? strchr(text + 1, '"') : NULL;
        text = closing_quote ? closing_quote : text;
        depth += (strchr("[({", *text) != NULL) - (strchr("])}", *text) != NULL);
        if (depth > DEEPEST_NESTING)
            die("input '%s': brackets nest more than %d deep", reader->name, DEEPEST_NESTING);
    }
    return text;
}

static const char *skip_spaces(const char *text) {
    return text + strspn(text, " ");
}

// Checks the brackets on the way. A comma may follow the last item, as in Python.
static size_t count_items(const Reader *reader, const char *text) {
    static const char BRACKETS[] = "[](){}";
    const char closer[] = {strchr(BRACKETS, text[0])[1], '\0'};
    const char *at = skip_spaces(text + 1);
    size_t count = 0;
    while (*at && !strchr("])}", *at)) {
        at = item_end(reader, at);
        at = skip_spaces(at + (*at == ','));
        count++;
    }
    if (!equal(at, closer))
        die("input '%s': '%s' should end with the '%s' that closes it", reader->name, text, closer);
    return count;
}

// The caller frees it.
static char *trimmed(const char *start, const char *end) {
    while (start < end && *start == ' ')
        start++;
    while (end > start && end[-1] == ' ')
        end--;
    return text_new("%.*s", (int)(end - start), start);
}

// A key is a string unless it is a number. Gives the start of the value that follows it.
static const char *read_key(const Reader *reader, tenon_value *key, const char *start,
                            const char *end) {
    const char *closing_quote = *start == '"' ? strchr(start + 1, '"') : NULL;
    const char *sign = strchr(closing_quote ? closing_quote : start, '=');
    if (!sign || sign >= end)
        die("input '%s': '%.*s' has no key; write a dict as {a=x.npy,b=3}", reader->name,
            (int)(end - start), start);
    char *text = trimmed(start, sign);
    if (!read_quoted(key, text) &&
        (isalpha((unsigned char)*text) || !read_number(reader, key, text)))
        check(tenon_value_set_string(key, text, strlen(text)));
    free(text);
    return sign + 1;
}

static void read_container(Reader *reader, tenon_value *value, const char *text) {
    size_t count = count_items(reader, text);
    bool is_dict = *text == '{';
    if (is_dict)
        check(tenon_value_set_dict(value, count));
    else if (*text == '[')
        check(tenon_value_set_list(value, count));
    else
        check(tenon_value_set_tuple(value, count));
    for (size_t i = 0; i < count; i++) {
        const char *start = skip_spaces(text + 1);
        text = item_end(reader, start);
        if (is_dict)
            start = read_key(reader, tenon_value_key(value, i), start, text);
        char *item = trimmed(start, text);
        read_value(reader, tenon_value_item(value, i), item);
        free(item);
    }
}

void read_value(Reader *reader, tenon_value *value, const char *text) {
    bool is_one_string = wants_strings(reader->type) && !strchr(reader->type, '[');
    if (!is_one_string && is_container(text))
        read_container(reader, value, text);
    else
        read_word(reader, value, text);
}
