// The schemas of table.h, parsed: finding the rows of a name, and fitting arguments to them.
#pragma once

#include "ops/table/effects.h"
#include "ops/table/table.h"

// A set of Kinds has a bit for each.
#define KIND(name) (1U << TENON_KIND_##name)
#define NUMBER_KINDS (KIND(BOOL) | KIND(INT) | KIND(FLOAT))

// What the table does with an argument. All but the last are for pointwise rules.
typedef enum Role { ROLE_NONE, ROLE_PROMOTED, ROLE_MASK, ROLE_CONVERTED, ROLE_DEVICE } Role;

typedef ARRAY(const char *) Words;

typedef struct Parameter {
    Words names;
    unsigned kinds;      // that it accepts
    unsigned item_kinds; // likewise for the items of a list, or 0 for any
    unsigned effects;    // from its marks
    Role role;
    bool has_default;
    Datum default_value;
} Parameter;

// Whether a row was found under its own name, or with `_` or `_copy` added.
typedef enum Form { FORM_OWN, FORM_IN_PLACE, FORM_COPY } Form;

typedef struct Schema {
    const Operator *row;
    Form form;
    ARRAY(Parameter) parameters;
    int first_keyword; // the parameter after a `*`, or NONE
    bool is_variadic;
    Parameter rest; // stands for each argument that a `...` takes
    Words texts;    // what stands between its commas, without the marks
} Schema;

typedef struct Overloads {
    ARRAY(Schema) schemas;
    int lowered; // the first so many have a lowering, and the others are from host_rows.c
} Overloads;

// The rows for a name such as "aten::add_". There may be none.
const Overloads *find_overloads(RowFinder *finder, const char *name);

// The position of the parameter whose name is these `length` bytes, or NONE.
int schema_find(const Schema *schema, const char *name, size_t length);

// Whether the schema takes these arguments. If so, sets the call's `args`, `operands` and `places`.
// `keywords` names the last arguments, and is NULL for Graph text that has no keywords.
bool schema_fit(Builder *b, const Schema *schema, const Words *keywords, Values given, Call *c);

// The parts of a text between any of these characters. A NULL text has none.
Words split_words(Arena *arena, const char *text, const char *separators);
// Kinds alone cannot tell `max(x, out=y)` from `max(x, y)`, so this goes by the overload's name.
bool is_out_form(const Node *node);
