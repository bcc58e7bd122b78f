// Strings. As in TorchScript, they are bytes: lengths and positions count those, and only ASCII
// letters have a case.
#include "ops/language/plain_values.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char SPACES[] = " \t\n\v\f\r\x1c\x1d\x1e";

Value string_value(const char *text) {
    return (Value){TENON_KIND_STRING, .string = text};
}

static void append(Text *text, const char *bytes, size_t length) {
    if (text->length + length > LONGEST_STRING)
        invalid("the string would be longer than %d bytes", LONGEST_STRING);
    text_append(text, bytes, length);
}

static void append_all(Text *text, const char *bytes) {
    append(text, bytes, strlen(bytes));
}

static Value part_of(Builder *b, const char *start, size_t length) {
    return string_value(arena_string(b->arena, start, length));
}

// ---- From other values ----

static void print_at_depth(Builder *b, Value value, Text *text, int depth);

static void print_items(Builder *b, Value value, Text *text, int depth) {
    bool is_dict = value.kind == TENON_KIND_DICT;
    static const char *const BRACKETS[] = {
        [TENON_KIND_LIST] = "[]", [TENON_KIND_TUPLE] = "()", [TENON_KIND_DICT] = "{}"};
    const char *brackets = BRACKETS[value.kind];
    Values items = list_items(b, value.list);
    append(text, brackets, 1);
    for (int i = 0; i < items.count; i++) {
        if (i)
            append_all(text, is_dict && i % 2 ? ": " : ", ");
        print_at_depth(b, items.items[i], text, depth + 1);
    }
    append_all(text, value.kind == TENON_KIND_TUPLE && items.count == 1 ? "," : "");
    append(text, brackets + 1, 1);
}

// TorchScript writes "2." for a whole number, and otherwise 17 digits.
static void print_float(Builder *b, double number, Text *text) {
    bool is_whole = fabs(number) < 1e10 && number == trunc(number);
    char *digits = (char *)arena_print(b->arena, is_whole ? "%.0f." : "%.17g", number);
    char *comma = strchr(digits, ','); // from the host program's locale
    if (comma)
        *comma = '.';
    append_all(text, digits);
}

static void print_at_depth(Builder *b, Value value, Text *text, int depth) {
    spend_on_walk(b, depth);
    switch (value.kind) {
    case TENON_KIND_NONE: append_all(text, "None"); break;
    case TENON_KIND_BOOL: append_all(text, decide_truth(b, value.tensor) ? "True" : "False"); break;
    case TENON_KIND_INT: text_print(text, "%" PRId64, decide_int(b, value.tensor)); break;
    case TENON_KIND_FLOAT: print_float(b, decide_float(b, value.tensor), text); break;
    case TENON_KIND_STRING: append_all(text, value.string); break;
    case TENON_KIND_DICT:
    case TENON_KIND_LIST:
    case TENON_KIND_TUPLE: print_items(b, value, text, depth); break;
    case TENON_KIND_COMPLEX: unsupported("only the host can print a complex number");
    case TENON_KIND_TENSOR:
    case TENON_KIND_OPAQUE:
        if (b->has_host || value.kind == TENON_KIND_OPAQUE)
            unsupported("only the host can print a tensor, or one of its own objects");
        text_print(text, "<%s tensor of sizes %s>", dtype_name(value.tensor->dtype),
                   shape_text(b, value.tensor));
        break;
    }
}

void print_value(Builder *b, Value value, Text *text) {
    print_at_depth(b, value, text, 0);
}

static bool holds_tensor(Builder *b, Value value, int depth) {
    spend_on_walk(b, depth);
    Values items = kind_has_items(value.kind) ? list_items(b, value.list) : (Values){0};
    EACH (const Value, item, items)
        if (holds_tensor(b, *item, depth + 1))
            return true;
    return value.kind == TENON_KIND_TENSOR;
}

// Tenon prints a tensor as its dtype and sizes. That will do in a message, but not in a string that
// the program goes on to use. A node that makes such a string has the attribute "exact".
static void print_argument(Builder *b, const Call *c, Value value, Text *text) {
    if (node_attribute(c->node, "exact") && holds_tensor(b, value, 0))
        unsupported("only the host can print a tensor");
    print_value(b, value, text);
}

static Value lower_str(Builder *b, const Call *c) {
    Text text = {.arena = b->arena};
    print_argument(b, c, argument(c, "elem"), &text);
    return string_value(text_string(&text));
}

// Mostly for the messages of exceptions.
static Value lower_format(Builder *b, const Call *c) {
    Text text = {.arena = b->arena};
    const char *rest = string_argument(c, "self");
    Values values = further_arguments(c);
    EACH (const Value, value, values) {
        const char *gap = strstr(rest, "{}");
        if (!gap)
            break;
        append(&text, rest, (size_t)(gap - rest));
        print_argument(b, c, *value, &text);
        rest = gap + strlen("{}");
    }
    if (strstr(rest, "{}"))
        invalid("there are too few values for the format");
    append_all(&text, rest);
    return string_value(text_string(&text));
}

// `"%s of %d" % (name, count)`
static Value lower_percent_format(Builder *b, const Call *c) {
    Text text = {.arena = b->arena};
    Values values = further_arguments(c);
    if (values.count == 1 && values.items[0].kind == TENON_KIND_TUPLE)
        values = list_items(b, values.items[0].list);
    int position = 0;
    for (const char *at = string_argument(c, "self"); *at; at++) {
        bool is_directive = *at == '%';
        at += is_directive;
        if (!is_directive || *at == '%') {
            append(&text, at, 1);
            continue;
        }
        if (position == values.count)
            invalid("there are too few values for the format");
        Value value = values.items[position++];
        if (*at != 's' && !((*at == 'd' || *at == 'i') && value.kind == TENON_KIND_INT))
            unsupported("only %%s, and %%d of an int, are formatted");
        print_argument(b, c, value, &text);
    }
    if (position < values.count)
        invalid("there are too many values for the format");
    return string_value(text_string(&text));
}

// ---- To other values ----

static Value lower_length(Builder *b, const Call *c) {
    return int_value(b, (int64_t)strlen(string_argument(c, "self")));
}

static Value lower_int(Builder *b, const Call *c) {
    const char *text = string_argument(c, "a");
    char *end;
    errno = 0;
    int64_t number = strtoll(text, &end, 10);
    if (end == text || *end || errno)
        invalid("ValueError: '%s' is not an int", text);
    return int_value(b, number);
}

static Value lower_ord(Builder *b, const Call *c) {
    const char *string = string_argument(c, "string");
    if (strlen(string) != 1)
        invalid("the string must have one character");
    return int_value(b, (unsigned char)*string);
}

// The row's `op` compares strcmp's answer with zero.
static Tensor *lower_compare(Builder *b, const Call *c) {
    const char *left = string_argument(c, "a");
    const char *right = string_argument(c, "b");
    int order = c->row->flags & REVERSED ? strcmp(right, left) : strcmp(left, right);
    return with_constant(b, c->row->op, int_value(b, order).tensor, 0);
}

// ---- Searching ----

// The part of `self` from `start` to `end`. In TorchScript, an end of -1 is the end of the string.
static const char *searched_part(Builder *b, const Call *c, int64_t *start) {
    const char *self = string_argument(c, "self");
    int length = (int)strlen(self);
    int64_t given = int_argument(b, c, "end");
    int64_t end = min_int(given < 0 ? max_int(given + length + 1, 0) : given, length);
    *start = slice_bound(int_argument(b, c, "start"), length, 0);
    return part_of(b, self + *start, (size_t)max_int(end - *start, 0)).string;
}

static Value lower_find(Builder *b, const Call *c) {
    int64_t start;
    const char *part = searched_part(b, c, &start);
    const char *found = strstr(part, string_argument(c, "substr"));
    return int_value(b, found ? start + (found - part) : -1);
}

static Value lower_contains(Builder *b, const Call *c) {
    return bool_value(b, strstr(string_argument(c, "self"), string_argument(c, "key")));
}

static Value lower_starts_with(Builder *b, const Call *c) {
    int64_t start;
    const char *wanted = string_argument(c, "substr");
    return bool_value(b, !strncmp(searched_part(b, c, &start), wanted, strlen(wanted)));
}

static Value lower_ends_with(Builder *b, const Call *c) {
    const char *substr = string_argument(c, "substr");
    int64_t start;
    const char *part = searched_part(b, c, &start);
    size_t length = strlen(substr);
    return bool_value(b, strlen(part) >= length && !strcmp(part + strlen(part) - length, substr));
}

// ---- Taking apart ----

static Value lower_get_item(Builder *b, const Call *c) {
    const char *self = string_argument(c, "self");
    int64_t length = (int64_t)strlen(self);
    int64_t index = int_argument(b, c, "index");
    if (index < -length || index >= length)
        fail(TENON_ERROR_INDEX, "index %" PRId64 " is out of range for %" PRId64 " characters",
             index, length);
    return part_of(b, self + (index < 0 ? index + length : index), 1);
}

static Value lower_slice(Builder *b, const Call *c) {
    const char *string = string_argument(c, "string");
    IntArray positions = sliced_positions(b, c, (int)strlen(string));
    Text text = {.arena = b->arena};
    EACH (const int, position, positions)
        append(&text, string + *position, 1);
    return string_value(text_string(&text));
}

static Value lower_characters(Builder *b, const Call *c) {
    Value list = sequence_value(b, TENON_KIND_LIST);
    for (const char *at = string_argument(c, "t"); *at; at++)
        list_append(b, list.list, part_of(b, at, 1));
    return list;
}

// With no separator, TorchScript ignores the limit.
static Value split_at_spaces(Builder *b, const char *rest) {
    Value list = sequence_value(b, TENON_KIND_LIST);
    rest += strspn(rest, SPACES);
    while (*rest) {
        size_t length = strcspn(rest, SPACES);
        list_append(b, list.list, part_of(b, rest, length));
        rest += length + strspn(rest + length, SPACES);
    }
    return list;
}

// Cuts at most `limit` times, or everywhere if that is negative.
static Value split(Builder *b, const char *rest, const char *separator, int64_t limit) {
    if (!*separator)
        invalid("ValueError: the separator is empty");
    Value list = sequence_value(b, TENON_KIND_LIST);
    while (list.list->items.count != limit) {
        const char *end = strstr(rest, separator);
        if (!end)
            break;
        list_append(b, list.list, part_of(b, rest, (size_t)(end - rest)));
        rest = end + strlen(separator);
    }
    list_append(b, list.list, string_value(rest));
    return list;
}

static Value lower_split(Builder *b, const Call *c) {
    const char *self = string_argument(c, "self");
    return is_given(c, "separator")
               ? split(b, self, string_argument(c, "separator"), int_argument(b, c, "max"))
               : split_at_spaces(b, self);
}

static Value lower_strip(Builder *b, const Call *c) {
    const char *unwanted = is_given(c, "chars") ? string_argument(c, "chars") : " \n\t\f\v";
    const char *start = string_argument(c, "self");
    start += name_has(c, "rstrip") ? 0 : strspn(start, unwanted);
    size_t length = strlen(start);
    while (!name_has(c, "lstrip") && length && strchr(unwanted, start[length - 1]))
        length--;
    return part_of(b, start, length);
}

// ---- Putting together ----

static Value join_strings(Builder *b, const char *separator, Values items) {
    Text text = {.arena = b->arena};
    for (int i = 0; i < items.count; i++) {
        if (items.items[i].kind != TENON_KIND_STRING)
            invalid("joins strings, but an item is %s", kind_name(items.items[i].kind));
        append_all(&text, i ? separator : "");
        append_all(&text, items.items[i].string);
    }
    return string_value(text_string(&text));
}

static Value lower_join(Builder *b, const Call *c) {
    return join_strings(b, string_argument(c, "self"), items_argument(b, c, "values"));
}

static Value lower_add(Builder *b, const Call *c) {
    return join_strings(b, "", c->args);
}

static Value lower_replace(Builder *b, const Call *c) {
    Value pieces =
        split(b, string_argument(c, "self"), string_argument(c, "old"), int_argument(b, c, "max"));
    return join_strings(b, string_argument(c, "new"), pieces.list->items);
}

static Value lower_change_case(Builder *b, const Call *c) {
    const char *self = string_argument(c, "self");
    char from = name_has(c, "upper") ? 'a' : 'A';
    char *text = (char *)part_of(b, self, strlen(self)).string;
    for (char *at = text; *at; at++)
        if (*at >= from && *at <= from + ('z' - 'a'))
            *at ^= 'a' ^ 'A';
    return string_value(text);
}

// clang-format off
const Operator STRING_OPERATORS[] = {
    {"str(Any elem)", .lower_value = lower_str},
    {"format(str self, ...)", .lower_value = lower_format},
    {"percentFormat(str self, ...)", .lower_value = lower_percent_format},
    {"len(str self)", .lower_value = lower_length},
    {"Int(str a)", .lower_value = lower_int},
    {"ord(str string)", .lower_value = lower_ord},
    {"eq(str a, str b)", .op = OP_EQ, .lower = lower_compare},
    {"ne(str a, str b)", .op = OP_NE, .lower = lower_compare},
    {"lt(str a, str b)", .op = OP_LT, .lower = lower_compare},
    {"le(str a, str b)", .op = OP_LE, .lower = lower_compare},
    {"gt(str a, str b)", PLAIN, REVERSED, .lower = lower_compare, .op = OP_LT},
    {"ge(str a, str b)", PLAIN, REVERSED, .lower = lower_compare, .op = OP_LE},
    {"find(str self, str substr, int start=0, int end=-1)", .lower_value = lower_find},
    {"__contains__(str self, str key)", .lower_value = lower_contains},
    {"startswith(str self, str substr, int start=0, int end=-1)", .lower_value = lower_starts_with},
    {"endswith(str self, str substr, int start=0, int end=-1)", .lower_value = lower_ends_with},
    {"__getitem__(str self, int index)", .lower_value = lower_get_item},
    {"slice(str string, int? start=None, int? end=None, int step=1)", .lower_value = lower_slice},
    {"list(str t)", .lower_value = lower_characters},
    {"split(str self, str? separator=None, int max=-1)", .lower_value = lower_split},
    {"strip|lstrip|rstrip(str self, str? chars=None)", .lower_value = lower_strip},
    {"join(str self, list values)", .lower_value = lower_join},
    {"add(str a, str b)", .lower_value = lower_add},
    {"replace(str self, str old, str new, int max=-1)", .lower_value = lower_replace},
    {"lower|upper(str self)", .lower_value = lower_change_case},
    {0},
};
// clang-format on
