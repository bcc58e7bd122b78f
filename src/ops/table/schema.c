// Finds the rows of a name by a search of the table's text, and parses only those. Schemas are
// Tenon's own text, so a malformed one is a broken invariant.
#include "ops/table/schema.h"

#include "graph/names.h"
#include "graph/text/decimal.h"
#include "ops/table/operator.h"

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
    {"Operand", KIND(TENSOR) | NUMBER_KINDS | KIND(COMPLEX), 0, ROLE_PROMOTED},
    {"Mask", KIND(TENSOR), 0, ROLE_MASK},
    {"Scalar", NUMBER_KINDS | KIND(COMPLEX), 0, ROLE_CONVERTED},
    {"float", NUMBER_KINDS, 0, ROLE_CONVERTED},
    {"Number", NUMBER_KINDS | KIND(COMPLEX), 0, ROLE_NONE},
    {"int", KIND(INT), 0, ROLE_NONE},
    {"bool", KIND(BOOL), 0, ROLE_NONE},
    {"str", KIND(STRING), 0, ROLE_NONE},
    {"Device", KIND(STRING), 0, ROLE_DEVICE},
    {"Generator", 0, 0, ROLE_NONE},
    {"Any", ANY_KIND, 0, ROLE_NONE},
    {"int[]", KIND(LIST) | KIND(TUPLE), KIND(INT), ROLE_NONE},
    {"Ints", KIND(INT) | KIND(LIST) | KIND(TENSOR), KIND(INT), ROLE_NONE},
    {"Floats", KIND(FLOAT) | KIND(LIST) | KIND(TENSOR), KIND(INT) | KIND(FLOAT), ROLE_NONE},
    {"bool[]", KIND(LIST) | KIND(TUPLE), KIND(BOOL), ROLE_NONE},
    {"Tensor[]", KIND(LIST) | KIND(TUPLE), KIND(TENSOR), ROLE_NONE},
    {"dict", KIND(DICT), 0, ROLE_NONE},
    {"list", KIND(LIST) | KIND(TUPLE), 0, ROLE_NONE},
    {"Quantised", KIND(TUPLE), 0, ROLE_NONE},
    {"Packed", KIND(TUPLE), 0, ROLE_NONE},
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

// As in Python, except that a list has spaces between its items, and no commas.
static Datum parse_default(Arena *arena, const char *text) {
    if (!strcmp(text, "None"))
        return (Datum){0};
    if (!strcmp(text, "True") || !strcmp(text, "False"))
        return (Datum){TENON_KIND_BOOL, .scalar.bits = *text == 'T'};
    if (*text == '\'')
        return datum_constant_string(arena, text + 1, strlen(text) - 2);
    if (*text == '[') {
        Words items = split_words(arena, text, "[ ]");
        Datum list = datum_constant_sequence(arena, TENON_KIND_LIST, items.count);
        for (int i = 0; i < items.count; i++)
            list.list->items[i] = parse_default(arena, items.items[i]);
        return list;
    }
    char *end;
    int64_t whole = strtoll(text, &end, 10);
    if (*end)
        return (Datum){TENON_KIND_FLOAT, .scalar.f64 = decimal_read(text)};
    return (Datum){TENON_KIND_INT, .scalar.i64 = whole};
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

static int find_form(Arena *arena, const OperatorFamily *families, const char *name, size_t length,
                     Form form, Overloads *found) {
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

static bool has_suffix(const char *name, const char *suffix) {
    return strlen(name) > strlen(suffix) && !strcmp(name + strlen(name) - strlen(suffix), suffix);
}

// Counts the rows that these families have for a name. With `found`, it also parses them. `add_`
// and `__iand__` have the rows of `add` and `__and__`, and `permute_copy` has those of `permute`.
static int find_rows(Arena *arena, const OperatorFamily *families, const char *name,
                     Overloads *found) {
    if (starts_with(name, "aten::"))
        name += strlen("aten::");
    size_t length = strlen(name);
    int count = find_form(arena, families, name, length, FORM_OWN, found);
    if (has_suffix(name, "_copy"))
        return count + find_form(arena, families, name, length - strlen("_copy"), FORM_COPY, found);
    if (starts_with(name, "__i") && has_suffix(name, "__")) {
        char pure[32]; // longer than any such name in the table
        snprintf(pure, sizeof pure, "__%s", name + strlen("__i"));
        return count + find_form(arena, families, pure, strlen(pure), FORM_IN_PLACE, found);
    }
    if (has_suffix(name, "_") && !has_suffix(name, "__"))
        return count + find_form(arena, families, name, length - 1, FORM_IN_PLACE, found);
    return count;
}

const Overloads *find_overloads(RowFinder *finder, const char *name) {
    int *place = table_place(finder->arena, &finder->places, name, strlen(name));
    if (*place == NONE) {
        Overloads *rows = NEW(finder->arena, Overloads, 1);
        rows->lowered = find_rows(finder->arena, OPERATOR_FAMILIES, name, rows);
        find_rows(finder->arena, HOST_FAMILIES, name, rows);
        *place = finder->found.count;
        PUSH(finder->arena, finder->found, rows);
    }
    return finder->found.items[*place];
}

const Overloads *operator_find(RowFinder *finder, const char *name) {
    const Overloads *rows = find_overloads(finder, name);
    return rows->lowered ? rows : NULL;
}

bool operator_exists(const char *name) {
    return find_rows(NULL, OPERATOR_FAMILIES, name, NULL);
}

// ---- Fitting arguments ----

int schema_find(const Schema *schema, const char *name, size_t length) {
    for (int i = 0; i < schema->parameters.count; i++)
        EACH (const char *const, own, schema->parameters.items[i].names)
            if (**own == *name && !strncmp(*own, name, length) && !(*own)[length])
                return i;
    return NONE;
}

static bool parameter_accepts(Builder *b, const Parameter *parameter, Value argument) {
    if (!(parameter->kinds & 1U << argument.kind))
        return false;
    if (!parameter->item_kinds || !kind_is_sequence(argument.kind))
        return true;
    Values items = list_items(b, argument.list);
    EACH (const Value, item, items)
        if (!(parameter->item_kinds & 1U << item->kind))
            return false;
    return true;
}

// Sets `places` to where each parameter's argument is among `count`, or NONE for its default. False
// if an argument is left over, or if one after a `*` is not given as table.h says.
static bool find_places(const Schema *schema, const Words *keywords, int count, int *places) {
    int parameters = schema->parameters.count;
    int positional = count - (keywords ? keywords->count : 0);
    bool passes_star = schema->first_keyword != NONE && positional > schema->first_keyword;
    bool is_complete_text = !keywords && positional == parameters;
    if (positional < 0 || (passes_star && !is_complete_text) ||
        (positional > parameters && !schema->is_variadic))
        return false;
    for (int i = 0; i < parameters; i++)
        places[i] = i < positional ? i : NONE;
    for (int i = positional; i < count; i++) {
        const char *keyword = keywords->items[i - positional];
        int named = schema_find(schema, keyword, strlen(keyword));
        if (named == NONE || places[named] != NONE)
            return false;
        places[named] = i;
    }
    return true;
}

bool schema_fit(Builder *b, const Schema *schema, const Words *keywords, Values given, Call *c) {
    const Parameter *parameters = schema->parameters.items;
    int count = schema->parameters.count;
    if (!find_places(schema, keywords, given.count, c->places))
        return false;
    for (int i = 0; i < count; i++)
        if (c->places[i] == NONE ? !parameters[i].has_default
                                 : !parameter_accepts(b, &parameters[i], given.items[c->places[i]]))
            return false;
    int total = (int)max_int(count, given.count);
    c->args = (Values){NEW(b->arena, Value, total), total, total};
    for (int i = 0; i < count; i++) {
        Value value = c->places[i] == NONE ? value_of_constant(b, &parameters[i].default_value)
                                           : given.items[c->places[i]];
        c->args.items[i] = value;
        if (value.kind == TENON_KIND_TENSOR || kind_is_number(value.kind))
            c->operands[i] = value.tensor;
    }
    for (int i = count; i < total; i++) // those that a `...` takes
        c->args.items[i] = given.items[i];
    return true;
}
