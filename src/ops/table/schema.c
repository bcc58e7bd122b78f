// Schemas are Tenon's own text, so a malformed one is a broken invariant.
#include "ops/table/schema.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#define KIND(name) (1U << TENON_KIND_##name)
#define NUMBER (KIND(BOOL) | KIND(INT) | KIND(FLOAT))

static const struct {
    const char *name;
    unsigned kinds;
    unsigned item_kinds;
    Role role;
} TYPES[] = {
    {"Tensor", KIND(TENSOR), 0, ROLE_PROMOTED},
    {"Operand", KIND(TENSOR) | NUMBER, 0, ROLE_PROMOTED},
    {"Mask", KIND(TENSOR), 0, ROLE_MASK},
    {"Scalar", NUMBER, 0, ROLE_CONVERTED},
    {"float", NUMBER, 0, ROLE_CONVERTED},
    {"Number", NUMBER, 0, ROLE_NONE},
    {"int", KIND(INT), 0, ROLE_NONE},
    {"bool", KIND(BOOL), 0, ROLE_NONE},
    {"str", KIND(STRING), 0, ROLE_NONE},
    {"Device", KIND(STRING), 0, ROLE_DEVICE},
    {"Generator", 0, 0, ROLE_NONE},
    {"Any", ~0U, 0, ROLE_NONE},
    {"int[]", KIND(LIST) | KIND(TUPLE), KIND(INT), ROLE_NONE},
    {"bool[]", KIND(LIST) | KIND(TUPLE), KIND(BOOL), ROLE_NONE},
    {"Tensor[]", KIND(LIST) | KIND(TUPLE), KIND(TENSOR), ROLE_NONE},
    {"dict", KIND(DICT), 0, ROLE_NONE},
    {"list", KIND(LIST) | KIND(TUPLE), 0, ROLE_NONE},
};

static bool is_word(const char *text, size_t length, const char *word) {
    return strlen(word) == length && !memcmp(text, word, length);
}

bool schema_has_name(const char *schema, const char *name, size_t length) {
    static const char ATEN[] = "aten::";
    size_t prefix = strncmp(name, ATEN, strlen(ATEN)) ? 0 : strlen(ATEN);
    for (const char *at = schema;; at++) {
        size_t span = strcspn(at, "|(");
        if (span == length - prefix && !memcmp(at, name + prefix, span))
            return true;
        at += span;
        if (*at == '(')
            return false;
    }
}

// Floats are written as digits and a power of ten, as in 1e-5, which no locale reads otherwise.
static Datum parse_default(Arena *arena, const char *text, size_t length) {
    if (is_word(text, length, "None"))
        return (Datum){0};
    if (is_word(text, length, "True") || is_word(text, length, "False"))
        return (Datum){TENON_KIND_BOOL, .scalar.bits = *text == 'T'};
    if (*text == '\'')
        return datum_constant_string(arena, text + 1, length - 2);
    if (*text == '[')
        return datum_constant_sequence(arena, TENON_KIND_LIST, 0);
    if (memchr(text, 'e', length))
        return (Datum){TENON_KIND_FLOAT, .scalar.f64 = strtod(text, NULL)};
    return (Datum){TENON_KIND_INT, .scalar.i64 = strtoll(text, NULL, 10)};
}

static Parameter parse_parameter(Arena *arena, const char *text, size_t length) {
    size_t type_length = strcspn(text, "? ");
    int type = 0;
    while (!is_word(text, type_length, TYPES[type].name)) {
        type++;
        assert(type < COUNT_OF(TYPES));
    }
    Parameter parameter = {.kinds = TYPES[type].kinds | (text[type_length] == '?' ? KIND(NONE) : 0),
                           .item_kinds = TYPES[type].item_kinds,
                           .role = TYPES[type].role};
    const char *name = strchr(text, ' ') + 1;
    parameter.names = arena_string(arena, name, strcspn(name, "=,)"));
    const char *equals = memchr(text, '=', length);
    parameter.has_default = equals;
    if (equals)
        parameter.default_value =
            parse_default(arena, equals + 1, length - (size_t)(equals + 1 - text));
    return parameter;
}

Schema schema_parse(Arena *arena, const Operator *row) {
    Schema schema = {.row = row};
    schema.first_keyword = NONE;
    for (const char *at = strchr(row->schema, '(') + 1; *at != ')';) {
        size_t length = strcspn(at, ",)");
        if (is_word(at, length, "..."))
            schema.is_variadic = true;
        else if (is_word(at, length, "*"))
            schema.first_keyword = schema.parameters.count;
        else
            PUSH(arena, schema.parameters, parse_parameter(arena, at, length));
        at += length + strspn(at + length, ", ");
    }
    assert(schema.parameters.count <= MAX_PARAMETERS);
    return schema;
}

static bool is_among(const char *text, size_t length, const char *names) {
    for (const char *at = names; *(at += strspn(at, "|")); at += strcspn(at, "|"))
        if (strcspn(at, "|") == length && !memcmp(at, text, length))
            return true;
    return false;
}

// Which of the keywords is one of these names, or NONE. With no names, how many there are.
static int find_keyword(const char *keywords, const char *names) {
    int count = 0;
    for (const char *at = keywords; *(at += strspn(at, " ")); at += strcspn(at, " "), count++)
        if (names && is_among(at, strcspn(at, " "), names))
            return count;
    return names ? NONE : count;
}

bool schema_arrange(Builder *b, const Schema *schema, const char *keywords, Values *arguments) {
    int left = keywords ? find_keyword(keywords, NULL) : 0;
    int positional = arguments->count - left;
    if (schema->first_keyword != NONE && positional > schema->first_keyword &&
        (keywords || positional != schema->parameters.count))
        return false;
    if (!left)
        return true;
    Values arranged = {0};
    for (int i = 0; i < positional; i++)
        PUSH(b->arena, arranged, arguments->items[i]);
    for (int i = positional; i >= 0 && left && i < schema->parameters.count; i++) {
        const Parameter *parameter = &schema->parameters.items[i];
        int keyword = find_keyword(keywords, parameter->names);
        if (keyword == NONE && !parameter->has_default)
            return false;
        left -= keyword != NONE;
        PUSH(b->arena, arranged,
             keyword == NONE ? value_of_constant(b, &parameter->default_value)
                             : arguments->items[positional + keyword]);
    }
    *arguments = arranged;
    return !left;
}

static bool parameter_accepts(Builder *b, const Parameter *parameter, Value argument) {
    if (!(parameter->kinds & 1U << argument.kind))
        return false;
    if (!parameter->item_kinds || argument.kind == TENON_KIND_NONE)
        return true;
    Values items = list_items(b, argument.list);
    EACH (const Value, item, items)
        if (!(parameter->item_kinds & 1U << item->kind))
            return false;
    return true;
}

bool schema_accepts(Builder *b, const Schema *schema, Values arguments) {
    if (arguments.count > schema->parameters.count && !schema->is_variadic)
        return false;
    for (int i = 0; i < schema->parameters.count; i++) {
        const Parameter *parameter = &schema->parameters.items[i];
        if (i < arguments.count ? !parameter_accepts(b, parameter, arguments.items[i])
                                : !parameter->has_default)
            return false;
    }
    return true;
}
