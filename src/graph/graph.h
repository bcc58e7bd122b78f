// Graph: a program as a front end gives it. It is TorchScript's IR: operators named by string, SSA
// variables, and blocks nested in `prim::If` and `prim::Loop`. Nothing here knows what an operator
// does; the tracer finds that out. Everything lives in the Graph's arena.
#pragma once

#include "base/arena.h"
#include "base/datum/datum.h"
#include "base/table.h"
#include "base/text.h"

// Blocks, types and literals may nest this deep, which bounds every recursion over a Graph.
enum { MAX_NESTING = 200 };

typedef enum TypeKind {
    TYPE_TENSOR,
    TYPE_BOOL,
    TYPE_INT, // SymInt, ScalarType, Layout and MemoryFormat too
    TYPE_FLOAT,
    TYPE_NUMBER, // Scalar
    TYPE_STRING, // Device too
    TYPE_NONE,
    TYPE_LIST,
    TYPE_TUPLE,
    TYPE_OPTIONAL,
    TYPE_OTHER // Any, Dict(K, V), classes: any value may stand here
} TypeKind;

typedef struct Type {
    TypeKind kind;
    const char *text;          // in today's spelling
    const struct Type **items; // one for a list or an optional; those of a tuple or a generic
    int item_count;
    const char **fields; // the name of each item of a NamedTuple; or NULL
    bool has_dtype;      // for a tensor: "Float(...)" rather than "Tensor"
    DType dtype;
    const Layout *layout; // for a tensor whose sizes are all known, or else NULL
    int depth;            // of the nesting below this type
} Type;

typedef struct Node Node;

// A variable is named by its index in Graph.variables.
typedef struct Variable {
    const char *name; // without the %; unique in its Graph
    const Type *type;
    Node *producer; // NULL for a parameter of a block
} Variable;

typedef struct Attribute {
    const char *name;
    Datum value; // immortal
    // No Datum can hold the value (a type, `<Graph>`, a complex number, an enum, a dict), so it is
    // a string of the text that spelled it.
    bool is_verbatim;
} Attribute;

typedef struct Block {
    IntArray parameters;
    ARRAY(Node *) nodes;
    IntArray results;
} Block;

// A `prim::Constant` has its value, converted to its output's type (`value=1` of a bool is true),
// in the attribute "value"; without one it is None. A node such as `prim::FusionGroup_0`, whose
// body follows the graph after "with", has `is_subgraph` set and that body as its one block.
struct Node {
    const char *kind; // "aten::add"
    IntArray inputs;
    IntArray outputs;
    ARRAY(Attribute) attributes;
    ARRAY(Block) blocks;
    bool is_subgraph;
    int line; // of the operator's name in the text
    int column;
    const char *place; // the user's source, from the comment after the node ("f.py:3:0"), or NULL
};

typedef struct Graph {
    Arena *arena;
    const char *name; // of the text, for messages
    ARRAY(Variable) variables;
    Block body;
    // It is from a file, whose calls name their keyword-only arguments and leave out defaults.
    bool uses_keywords;
    bool has_qtensors; // its values may be quantised tensors: see ops/quantised/qtensor_tuples.h
    // Its shapes are tensors, and no host knows its operators: see ops/onnx/onnx.h.
    bool is_onnx;
    Table names; // each name that is taken, and the last suffix that was added to it
} Graph;

// Fails with TENON_ERROR_SYNTAX and "name:line:column: ...". The result has been verified.
Graph *graph_parse(Arena *arena, const char *text, size_t length, const char *name);

// Prints text that parses back to the same Graph, constants exactly.
void graph_print(const Graph *graph, Text *text);

// Fails unless each variable is defined once and before its uses, in a block that encloses them,
// and each `prim::If`, `prim::Loop`, `prim::Constant` and subgraph has the right form.
void graph_verify(const Graph *graph);

// Returns the new variable. If its name is taken, it gets a free one: "x.1", "x.2" and so on.
int graph_add_variable(Graph *graph, const char *name, const Type *type, Node *producer);

bool node_is(const Node *node, const char *kind);
const Datum *node_attribute(const Node *node, const char *name);
// The first node that fits, in the block or in one within it; or NULL.
const Node *block_find_node(const Block *block, bool (*fits)(const Node *));
// Adds to `uses` the node's inputs, and every input and result within its blocks.
void node_collect_uses(Arena *arena, const Node *node, IntArray *uses);
// For each variable, how often it is an input of a node or a result of a block; and whether it is.
int *graph_count_uses(const Graph *graph);
bool *graph_find_used(const Graph *graph);
void append_variables(Arena *arena, IntArray *to, IntArray variables);

// NULL for a parameter.
Node *graph_producer(const Graph *graph, int variable);
const Type *graph_type(const Graph *graph, int variable);
// The value of a variable that a `prim::Constant` defines, or else NULL.
const Datum *graph_constant(const Graph *graph, int variable);
// The same, but NULL too if the value is of another kind.
const Datum *graph_constant_of(const Graph *graph, int variable, Kind kind);
// For messages: "model.ir:7:14: aten::add", or "f.py:3:0: aten::add" where the node has a place.
const char *node_describe(Arena *arena, const Graph *graph, const Node *node);
