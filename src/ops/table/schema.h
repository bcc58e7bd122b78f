// The schemas of table.h, parsed.
#ifndef TENON_OPS_SCHEMA_H
#define TENON_OPS_SCHEMA_H

#include "ops/table/table.h"

// What the table does with an argument. All but the last are for pointwise rules.
typedef enum Role { ROLE_NONE, ROLE_PROMOTED, ROLE_MASK, ROLE_CONVERTED, ROLE_DEVICE } Role;

typedef struct Parameter {
    const char *names;   // with | between them
    unsigned kinds;      // a bit for each Kind that it accepts
    unsigned item_kinds; // likewise for the items of a list, or 0 for any
    Role role;
    bool has_default;
    Datum default_value;
} Parameter;

// Whether a row was found under its own name, or with `_` or `_copy` added.
typedef enum Form { FORM_OWN, FORM_IN_PLACE, FORM_COPY } Form;

typedef struct Schema {
    const Operator *row;
    ARRAY(Parameter) parameters;
    int first_keyword; // the parameter after a `*`, or NONE
    bool is_variadic;
    Form form;
} Schema;

// Whether this is one of the schema's names. `name` has its namespace, and `length` bytes.
bool schema_has_name(const char *schema, const char *name, size_t length);
Schema schema_parse(Arena *arena, const Operator *row);
// Puts the last arguments, which `keywords` names, in their places, with defaults in any gaps.
// False if a name is not that of a later parameter, a gap has no default, or one after a `*` is not
// given as table.h says. `keywords` is NULL for Graph text that has none.
bool schema_arrange(Builder *b, const Schema *schema, const char *keywords, Values *arguments);
bool schema_accepts(Builder *b, const Schema *schema, Values arguments);

#endif
