// The source in a TorchScript file, parsed. PyTorch prints it from a graph, so it is a small part
// of Python: every operator is a call, and the only `return` is a function's last statement.
#pragma once

#include "graph/graph.h"
#include "graph/text/scanner.h"

// In the comments, a, b and c are the items. Types are expressions.
typedef enum TreeKind {
    TREE_LITERAL,
    TREE_NAME,      // name
    TREE_GLOBAL,    // a name with dots, which starts with torch, ops, CONSTANTS or __torch__
    TREE_ATTRIBUTE, // a.name
    TREE_INDEX,     // a[b, ...]
    TREE_SLICE,     // a[b:c]
    TREE_CALL,      // a(b, ...)
    TREE_KEYWORD,   // name=a, among the arguments of a call
    TREE_TUPLE,     // (a, ...)
    TREE_LIST,      // [a, ...]
    TREE_DICT,      // {a: b, ...}
    TREE_UNPACK,   // a, b, = ...: the last comma tells this from the several results of an operator
    TREE_ASSIGN,   // a = b
    TREE_EVALUATE, // a
    TREE_BLOCK,    // statements
    TREE_IF,       // if a: b else: c
    TREE_FOR,      // for name in range(a): b
    TREE_WHILE,    // while a: b
    TREE_WITH,     // with a as name: b; the name may be NULL
    TREE_CLOSURE,  // def name(): a
    TREE_RETURN    // return a
} TreeKind;

typedef struct Tree {
    TreeKind kind;
    const char *name;
    const char *place; // of a statement: "m.pt: code/__torch__.py:7 (Net.forward)"
    Datum literal;
    ARRAY(const struct Tree *) items;
} Tree;

// A parameter of a function, or an attribute, constant or Enum member of a class.
typedef struct Declaration {
    const char *name;
    const Tree *type;  // or NULL
    const Tree *value; // or NULL
} Declaration;

typedef ARRAY(Declaration) Declarations;

typedef struct Function {
    const char *name;
    const char *title; // "Linear.forward"
    Declarations parameters;
    const Tree *result_type; // or NULL
    int column;
    // Bodies are parsed when they are first called, so that one which cannot be stops no other.
    Scanner start;
    const Tree *body;
} Function;

typedef struct Class {
    const char *name;
    const char *base; // "Module", "NamedTuple", "Enum", "Interface", "ModuleInterface" or ""
    Declarations attributes;
    Declarations constants; // "__parameters__" and the like too
    ARRAY(Function *) methods;
    Table attribute_places;
    Table constant_places;
    Table method_places;
    const char *package; // "__torch__.torch.nn.modules.linear"
} Class;

// One file of the archive. Its functions are the methods of `top`.
typedef struct Source {
    Class top;
    ARRAY(Class *) classes;
    Table class_places;
} Source;

// These fail with TENON_ERROR_SYNTAX, and "name:line:column: ...". `trees` counts those of a whole
// archive, which are limited.
const Source *source_parse(Arena *arena, const char *text, size_t length, const char *name,
                           int *trees);
const Tree *function_body(Function *function, int *trees);

// These give NULL, or NONE, where there is no such thing.
const Class *source_class(const Source *source, const char *name);
Function *class_method(const Class *class, const char *name);
const Tree *class_constant(const Class *class, const char *name);
int class_attribute(const Class *class, const char *name);

bool class_has_base(const Class *class, const char *base);
// Whether the tree is just this name.
bool tree_is_named(const Tree *tree, const char *name);

Datum complex_constant(Arena *arena, double real, double imaginary);
