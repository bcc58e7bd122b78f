// What the files of the parser share. parse.c reads graphs, blocks and nodes, and calls on
// parse_type.c, parse_literal.c and parse_tensor.c for the rest.
#pragma once

#include "graph/graph.h"
#include "graph/text/scanner.h"

// Fails if `depth` is beyond MAX_NESTING. `what` is "blocks", "types" or "literals".
void parse_check_depth(const Scanner *scanner, int depth, const char *what);

const Type *parse_type(Scanner *scanner);
// Tensor, int and so on. For TYPE_OTHER it is Any.
const Type *type_simple(TypeKind kind);
// A list or optional of one item, or a tuple of any number.
const Type *type_compound(Arena *arena, TypeKind kind, const Type *const *items, int count);
// The type of None, a number or a string.
const Type *type_of_scalar(Kind kind);
// From "Float" to float32, for the dtypes that Tenon has. The name may be NULL.
bool type_find_dtype(const char *name, DType *dtype);

typedef struct Literal {
    Datum value;
    const Type *type;
} Literal;

// Reads a value and converts it to `wanted`. If that is NULL, the type comes from the literal.
Literal parse_literal(Scanner *scanner, const Type *wanted);
// Reads None, True, False or a string, if one comes next.
bool parse_word_or_string(Scanner *scanner, Datum *value);
// Whether parse_literal is the way to read what comes next, or any value of this type.
bool parse_sees_literal(const Scanner *scanner);
bool type_has_literals(const Type *type);

// `wanted` is a tensor type, whose dtype and sizes the literal must have where they are given.
bool parse_sees_tensor(const Scanner *scanner);
Datum parse_tensor(Scanner *scanner, const Type *wanted);
