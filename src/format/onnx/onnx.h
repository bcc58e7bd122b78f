// What the files of the ONNX loader share. An ONNX file is one protocol buffer. Its graph becomes
// the method `forward`, node for node: `Conv` becomes `onnx::Conv`, with its attributes as keyword
// arguments. Only the tracer knows ranks and dtypes, so the meanings are in src/ops/onnx.
//
//     model.c     the model's own fields, its inputs and outputs, and the order of the work
//     wire.c      the fields of a message
//     tensors.c   weights, in the file or beside it
//     graph.c     nodes, names and functions
//     control.c   If, Loop, Scan and SequenceMap, as branches and loops
#pragma once

#include "format/module.h"

enum {
    NEWEST_OPSET = 29,
    // How deep graphs, types and calls of functions may nest.
    ONNX_MAX_DEPTH = 64,
    // How many nodes a model may have once its functions are inlined.
    ONNX_MAX_NODES = 1 << 20,
    // Copies of weights may take this many bytes for each in the files, which is what an int64 that
    // is listed as one byte needs, and this many besides, for the constants of inlined functions.
    ONNX_COPIES_PER_BYTE = 8,
    ONNX_FREE_COPIES = 256 << 20,
};

// The numbers that onnx.proto gives to the fields of a GraphProto, a ValueInfoProto and an
// AttributeProto. Those of other messages are in the one file that reads each.
enum { GRAPH_NODE = 1, GRAPH_WEIGHT = 5, GRAPH_INPUT = 11, GRAPH_OUTPUT = 12, GRAPH_SPARSE = 15 };
enum { VALUE_NAME = 1, VALUE_TYPE = 2 };
enum {
    ATTRIBUTE_NAME = 1,
    ATTRIBUTE_FLOAT = 2,
    ATTRIBUTE_INT = 3,
    ATTRIBUTE_STRING = 4,
    ATTRIBUTE_TENSOR = 5,
    ATTRIBUTE_GRAPH = 6,
    ATTRIBUTE_FLOATS = 7,
    ATTRIBUTE_INTS = 8,
    ATTRIBUTE_STRINGS = 9,
    ATTRIBUTE_KIND = 20,
    ATTRIBUTE_REFERENCE = 21,
    ATTRIBUTE_SPARSE = 22
};

typedef struct Opset {
    const char *domain; // "" for ONNX's own
    int64_t version;
} Opset;

typedef ARRAY(Opset) Opsets;

typedef struct OnnxReader {
    Module *module;
    Arena *arena; // freed when loading ends, unlike the module's
    MethodBuilder *m;
    ARRAY(Bytes) functions;
    Table function_names; // "domain::name:overload"
    Table nibbles;        // the variables of 4-bit weights, whose elements each got a byte
    Table data_files;     // of external weights: the addresses of those met so far
    size_t allowance;     // how many more bytes the copies of weights may take
    int node_count;
    int waiting; // nodes whose inputs are being read out of order
} OnnxReader;

// ---- wire.c ----

// Fails for a file that ONNX's own tools would not write. It names the node that is being read.
_Noreturn void onnx_malformed(const OnnxReader *r, const char *format, ...) PRINTF_LIKE(2);
// The same for a valid file that Tenon cannot run.
_Noreturn void onnx_refuse(const OnnxReader *r, const char *format, ...) PRINTF_LIKE(2);

typedef struct Field {
    Bytes rest; // of the message, after this field
    uint32_t number;
    bool has_bytes;
    Bytes bytes;    // of a string, a message or packed numbers
    uint64_t value; // of a varint, or the bits of a float
} Field;

// Moves on to the next field. False at the end of the message.
bool field_next(const OnnxReader *r, Field *field);
#define EACH_FIELD(field, r, message)                                                              \
    for (Field field = {.rest = (message)}; field_next(r, &field);)
// Only those with this number.
#define EACH_NUMBERED(field, r, message, wanted)                                                   \
    EACH_FIELD (field, r, message)                                                                 \
        if (field.number == (wanted))

// The last field with this number, or one that is all zeros.
Field find_field(const OnnxReader *r, Bytes message, uint32_t number);
// These fail if the field is of the other kind. A string lives in the reader's arena.
Bytes field_message(const OnnxReader *r, Field field);
const char *field_string(const OnnxReader *r, Field field);
int64_t field_int(const OnnxReader *r, Field field);
const char *find_string(const OnnxReader *r, Bytes message, uint32_t number);

typedef ARRAY(uint64_t) Numbers;
typedef enum Encoding { VARINT, FIXED_32, FIXED_64 } Encoding;

// All of a repeated number, packed or not.
Numbers find_numbers(const OnnxReader *r, Bytes message, uint32_t number, Encoding encoding);

// ---- tensors.c ----

// Many weights may name the same external bytes, and each call of a function repeats its nodes.
// This fails before such copies take much more memory than the files do.
void onnx_allow_copy(OnnxReader *r, size_t bytes);

// A TensorProto, or a SparseTensorProto, as the variable of a constant. `name` labels it.
int onnx_tensor(OnnxReader *r, Bytes tensor, const char *name);
int onnx_sparse_tensor(OnnxReader *r, Bytes sparse, const char *name);

// ---- graph.c ----

// The names of one graph, or of one call of a function.
typedef struct OnnxScope {
    struct OnnxScope *outer; // whose names it sees too; or NULL
    Block *block;
    Opsets opsets;
    Table variables;
    ARRAY(Bytes) nodes;
    Table producers;             // by name, a place in `nodes`
    IntArray progress;           // by node
    const struct OnnxCall *call; // of the function that it lies in, or NULL
    int depth;
} OnnxScope;

// A node whose inputs have been read.
typedef struct OnnxNode {
    Bytes message;
    const char *domain;
    const char *type;
    int64_t opset;
    IntArray inputs; // None where one is left out
    int output_count;
} OnnxNode;

// Defines a graph's weights.
void onnx_read_weights(OnnxReader *r, OnnxScope *scope, Bytes graph);
// Adds its nodes, once its weights and inputs are defined, and gives its outputs.
IntArray onnx_read_body(OnnxReader *r, OnnxScope *scope, Bytes graph);
// All of that for a graph within another, which takes these inputs. It goes to the current block.
IntArray onnx_read_graph(OnnxReader *r, OnnxScope *outer, Bytes graph, IntArray inputs);
void onnx_define(OnnxReader *r, OnnxScope *scope, const char *name, int variable);
Opsets onnx_read_opsets(OnnxReader *r, Bytes message, uint32_t number);
void onnx_add_function(OnnxReader *r, Bytes function);
// An AttributeProto, which is empty if the node has none of this name.
Bytes onnx_attribute(const OnnxReader *r, const OnnxScope *scope, Bytes node, const char *name);

// ---- control.c ----

// False if the node is of no operator with a graph. Otherwise it sets `outputs`.
bool onnx_read_control(OnnxReader *r, OnnxScope *scope, const OnnxNode *node, IntArray *outputs);

// ---- model.c ----

// What a ValueInfoProto says.
typedef struct OnnxPort {
    Port port;
    int64_t element_type; // as ONNX numbers it
} OnnxPort;

OnnxPort onnx_read_port(OnnxReader *r, Bytes value);
// A list with -1 for each open size, or None if not even the rank is said.
int onnx_port_sizes(OnnxReader *r, const Port *port);
