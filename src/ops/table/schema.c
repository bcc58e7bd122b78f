// Finds the rows of a name by a search of the table's text, and parses only those. Schemas are
// Tenon's own text, so a malformed one is a broken invariant.
#include "ops/table/schema.h"

#include "graph/names.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

Words split_words(Arena *arena, const char *text, const char *separators) {
    Words words = {0};
    while (text && *text) {
        size_t length = strcspn(text, separators);
        if (length)
            PUSH(arena, words, arena_string(arena, text, length));
        text += length ? length : 1;
    }
    return words;
}

const char *node_string(const Node *node, const char *attribute) {
    const Datum *value = node_attribute(node, attribute);
    return value ? tenon_value_string(value) : NULL;
}

bool is_out_form(const Node *node) {
    const char *overload = node_string(node, "overload");
    if (!overload)
        return false;
    const char *separator = strrchr(overload, '_');
    return !strcmp(separator ? separator + 1 : overload, "out");
}

// ---- Parsing ----

static const struct {
    const char *name;
    unsigned kinds;
    unsigned item_kinds;
    Role role;
} TYPES[] = {
    {"Tensor", KIND(TENSOR), 0, ROLE_PROMOTED},
    {"Operand", KIND(TENSOR) | NUMBER_KINDS, 0, ROLE_PROMOTED},
    {"Mask", KIND(TENSOR), 0, ROLE_MASK},
    {"Scalar", NUMBER_KINDS, 0, ROLE_CONVERTED},
    {"float", NUMBER_KINDS, 0, ROLE_CONVERTED},
    {"Number", NUMBER_KINDS, 0, ROLE_NONE},
    {"int", KIND(INT), 0, ROLE_NONE},
    {"bool", KIND(BOOL), 0, ROLE_NONE},
    {"str", KIND(STRING), 0, ROLE_NONE},
    {"Device", KIND(STRING), 0, ROLE_DEVICE},
    {"Generator", 0, 0, ROLE_NONE},
    {"Any", ANY_KIND, 0, ROLE_NONE},
    {"int[]", KIND(LIST) | KIND(TUPLE), KIND(INT), ROLE_NONE},
    {"bool[]", KIND(LIST) | KIND(TUPLE), KIND(BOOL), ROLE_NONE},
    {"Tensor[]", KIND(LIST) | KIND(TUPLE), KIND(TENSOR), ROLE_NONE},
    {"dict", KIND(DICT), 0, ROLE_NONE},
    {"list", KIND(LIST) | KIND(TUPLE), 0, ROLE_NONE},
};

static const struct {
    const char *word;
    Effect effect;
} MARKS[] = {
    {"aliased ", EFFECT_ALIASED},     {"items_aliased ", EFFECT_ITEMS_ALIASED},
    {"collected ", EFFECT_COLLECTED}, {"items_collected ", EFFECT_ITEMS_COLLECTED},
    {"inserted ", EFFECT_INSERTED},   {"items_inserted ", EFFECT_ITEMS_INSERTED},
    {"written ", EFFECT_WRITTEN},     {"written_in_training ", EFFECT_WRITTEN_IN_TRAINING},
    {"edited ", EFFECT_EDITED},       {"items_written ", EFFECT_ITEMS_WRITTEN},
};

// Adds the marks at the start of the text to `effects`, and returns what follows them.
static const char *parse_marks(const char *text, unsigned *effects) {
    for (int i = 0; i < COUNT_OF(MARKS); i++) {
        const char *rest = after_prefix(text, MARKS[i].word);
        if (rest) {
            *effects |= MARKS[i].effect;
            return parse_marks(rest, effects);
        }
    }
    return text;
}

// Floats are written as digits and a power of ten, as in 1e-5, which no locale reads otherwise.
static Datum parse_default(Arena *arena, const char *text) {
    if (!strcmp(text, "None"))
        return (Datum){0};
    if (!strcmp(text, "True") || !strcmp(text, "False"))
        return (Datum){TENON_KIND_BOOL, .scalar.bits = *text == 'T'};
    if (*text == '\'')
        return datum_constant_string(arena, text + 1, strlen(text) - 2);
    if (*text == '[')
        return datum_constant_sequence(arena, TENON_KIND_LIST, 0);
    if (strchr(text, 'e'))
        return (Datum){TENON_KIND_FLOAT, .scalar.f64 = strtod(text, NULL)};
    return (Datum){TENON_KIND_INT, .scalar.i64 = strtoll(text, NULL, 10)};
}

// "int? dim|axis=None"
static Parameter parse_parameter(Arena *arena, const char *text, unsigned effects) {
    const char *type_name = arena_string(arena, text, strcspn(text, "? "));
    int type = 0;
    while (strcmp(type_name, TYPES[type].name) != 0) {
        type++;
        assert(type < COUNT_OF(TYPES));
    }
    bool admits_none = text[strlen(type_name)] == '?';
    const char *names = strchr(text, ' ') + 1;
    const char *equals = strchr(names, '=');
    return (Parameter){.names =
                           split_words(arena, arena_string(arena, names, strcspn(names, "=")), "|"),
                       .kinds = TYPES[type].kinds | (admits_none ? KIND(NONE) : 0),
                       .item_kinds = TYPES[type].item_kinds,
                       .effects = effects,
                       .role = TYPES[type].role,
                       .has_default = equals,
                       .default_value = equals ? parse_default(arena, equals + 1) : (Datum){0}};
}

static Schema parse_schema(Arena *arena, const Operator *row, Form form) {
    Schema schema = {.row = row, .form = form, .first_keyword = NONE};
    schema.texts = split_words(arena, strchr(row->schema, '('), "(,)");
    EACH (const char *, text, schema.texts) {
        unsigned effects = 0;
        *text = parse_marks(*text + strspn(*text, " "), &effects);
        if (!strcmp(*text, "...")) {
            schema.is_variadic = true;
            schema.rest = (Parameter){.kinds = ANY_KIND, .effects = effects};
        } else if (!strcmp(*text, "*")) {
            schema.first_keyword = schema.parameters.count;
        } else {
            PUSH(arena, schema.parameters, parse_parameter(arena, *text, effects));
        }
    }
    assert(schema.parameters.count <= MAX_PARAMETERS);
    // An in-place form takes a tensor first, which it writes and returns. A copy shares nothing.
    if (form == FORM_IN_PLACE && schema.parameters.count) {
        schema.parameters.items[0].kinds &= KIND(TENSOR);
        schema.parameters.items[0].effects = EFFECT_WRITTEN | EFFECT_ALIASED;
    } else if (form == FORM_COPY) {
        EACH (Parameter, parameter, schema.parameters)
            parameter->effects = 0;
    }
    return schema;
}

// ---- Finding rows ----

enum { LONGEST_NAME = 80 };

// "aten::add" for "aten::add_", and "aten::__and__" for "aten::__iand__". False for other names.
static bool name_of_pure_form(const char *name, char pure[LONGEST_NAME]) {
    static const char AUGMENTED[] = "aten::__i";
    int length = (int)strnlen(name, LONGEST_NAME);
    if (length < 2 || length == LONGEST_NAME || name[length - 1] != '_')
        return false;
    if (name[length - 2] != '_')
        return snprintf(pure, LONGEST_NAME, "%.*s", length - 1, name) > 0;
    return starts_with(name, AUGMENTED) &&
           snprintf(pure, LONGEST_NAME, "aten::__%s", name + strlen(AUGMENTED)) > 0;
}

// "aten::permute" for "aten::permute_copy". False for other names.
static bool name_of_view(const char *name, char view[LONGEST_NAME]) {
    static const char SUFFIX[] = "_copy";
    int length = (int)strnlen(name, LONGEST_NAME) - (int)strlen(SUFFIX);
    return length > 0 && !strcmp(name + length, SUFFIX) &&
           snprintf(view, LONGEST_NAME, "%.*s", length, name) > 0;
}

static bool has_form(const Operator *family, const Operator *row, Form form) {
    if (form == FORM_COPY)
        return family == VIEW_OPERATORS || family == SLICE_OPERATORS;
    return form == FORM_OWN || row->rule != PLAIN ||
           row->flags & (IN_PLACE | VIEW_IN_PLACE | OWN_IN_PLACE);
}

// `name` is without "aten::", like those in a schema.
static bool has_name(const Operator *row, const char *name, size_t length) {
    const char *at = row->schema;
    while (true) {
        size_t span = strcspn(at, "|(");
        if (span == length && !memcmp(at, name, span))
            return true;
        if (at[span] == '(')
            return false;
        at += span + 1;
    }
}

static int find_form(Arena *arena, const OperatorFamily *families, const char *name, Form form,
                     Overloads *found) {
    if (starts_with(name, "aten::"))
        name += strlen("aten::");
    size_t length = strlen(name);
    int count = 0;
    for (const OperatorFamily *family = families; family->rows; family++) {
        for (const Operator *row = family->rows; row->schema; row++) {
            if (!has_form(family->rows, row, form) || !has_name(row, name, length))
                continue;
            count++;
            if (found)
                PUSH(arena, found->schemas, parse_schema(arena, row, form));
        }
    }
    return count;
}

int find_rows(Arena *arena, const OperatorFamily *families, const char *name, Overloads *found) {
    char own[LONGEST_NAME];
    int count = find_form(arena, families, name, FORM_OWN, found);
    if (name_of_pure_form(name, own))
        count += find_form(arena, families, own, FORM_IN_PLACE, found);
    if (name_of_view(name, own))
        count += find_form(arena, families, own, FORM_COPY, found);
    return count;
}

// ---- Fitting arguments ----

static bool parameter_is_named(const Parameter *parameter, const char *name, size_t length) {
    EACH (const char *const, own, parameter->names)
        if (**own == *name && !strncmp(*own, name, length) && !(*own)[length])
            return true;
    return false;
}

int schema_find(const Schema *schema, const char *name, size_t length) {
    for (int i = 0; i < schema->parameters.count; i++)
        if (parameter_is_named(&schema->parameters.items[i], name, length))
            return i;
    return NONE;
}

// Which of the keywords names the parameter, or NONE.
static int keyword_of(const Parameter *parameter, const Words *keywords) {
    for (int i = 0; i < keywords->count; i++)
        if (parameter_is_named(parameter, keywords->items[i], strlen(keywords->items[i])))
            return i;
    return NONE;
}

bool schema_arrange(Builder *b, const Schema *schema, const Words *keywords, Values *arguments) {
    int left = keywords ? keywords->count : 0;
    int positional = arguments->count - left;
    bool passes_star = schema->first_keyword != NONE && positional > schema->first_keyword;
    bool is_complete_text = !keywords && positional == schema->parameters.count;
    if (positional < 0 || (passes_star && !is_complete_text))
        return false;
    if (!left)
        return true;
    Values arranged = {0};
    for (int i = 0; i < positional; i++)
        PUSH(b->arena, arranged, arguments->items[i]);
    for (int i = positional; i < schema->parameters.count; i++) {
        const Parameter *parameter = &schema->parameters.items[i];
        int keyword = keyword_of(parameter, keywords);
        if (keyword == NONE && !parameter->has_default)
            return false;
        PUSH(b->arena, arranged,
             keyword == NONE ? value_of_constant(b, &parameter->default_value)
                             : arguments->items[positional + keyword]);
        left -= keyword != NONE;
        if (!left)
            break;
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
        bool fits = i < arguments.count ? parameter_accepts(b, parameter, arguments.items[i])
                                        : parameter->has_default;
        if (!fits)
            return false;
    }
    return true;
}
