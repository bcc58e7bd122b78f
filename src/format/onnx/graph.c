// Turns the nodes of a graph into those of the Graph. Calls of the model's own functions are
// inlined.
#include "format/onnx/onnx.h"

#include "graph/names.h"

#include <assert.h>
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

// The fields of the messages.
enum {
    NODE_INPUT = 1,
    NODE_OUTPUT = 2,
    NODE_NAME = 3,
    NODE_TYPE = 4,
    NODE_ATTRIBUTE = 5,
    NODE_DOMAIN = 7,
    NODE_OVERLOAD = 8
};
enum {
    FUNCTION_NAME = 1,
    FUNCTION_INPUT = 4,
    FUNCTION_OUTPUT = 5,
    FUNCTION_NODE = 7,
    FUNCTION_OPSET = 9,
    FUNCTION_DOMAIN = 10,
    FUNCTION_DEFAULT = 11,
    FUNCTION_OVERLOAD = 13
};
enum { TENSOR_NAME = 8, SPARSE_VALUES = 1 };

// The kinds of attribute.
enum {
    IS_FLOAT = 1,
    IS_INT,
    IS_STRING,
    IS_TENSOR,
    IS_FLOATS = 6,
    IS_INTS,
    IS_STRINGS,
    IS_SPARSE = 11
};

// How far a node has been read.
enum { UNREAD, BEING_READ, READ };

typedef struct OnnxCall {
    Bytes function;
    Bytes node;
    const OnnxScope *caller;
} OnnxCall;

// ---- Opsets ----

static const char *plain_domain(const char *domain) {
    return strcmp(domain, "ai.onnx") ? domain : "";
}

Opsets onnx_read_opsets(OnnxReader *r, Bytes message, uint32_t number) {
    enum { DOMAIN = 1, VERSION = 2, MOST_OPSETS = 256 };
    Opsets opsets = {0};
    EACH_NUMBERED (field, r, message, number) {
        Bytes entry = field_message(r, field);
        Opset opset = {plain_domain(find_string(r, entry, DOMAIN)),
                       field_int(r, find_field(r, entry, VERSION))};
        if (!*opset.domain && (opset.version < 1 || opset.version > NEWEST_OPSET))
            onnx_refuse(r,
                        "it has opset %" PRId64
                        ", but Tenon knows those up to %d; use a newer Tenon, or convert the model "
                        "with onnx.version_converter",
                        opset.version, NEWEST_OPSET);
        if (opsets.count == MOST_OPSETS)
            onnx_refuse(r, "it imports more than %d opsets", MOST_OPSETS);
        PUSH(r->arena, opsets, opset);
    }
    return opsets;
}

static int64_t version_of(const OnnxReader *r, const OnnxScope *scope, const char *domain) {
    EACH (const Opset, opset, scope->opsets)
        if (!strcmp(opset->domain, domain))
            return opset->version;
    if (!*domain)
        onnx_malformed(r, "the model does not say which opset it has");
    return 1;
}

// ---- Names ----

static void read_node(OnnxReader *r, OnnxScope *scope, int place);

// A scope for a graph within `outer`, whose nodes go to `block`.
static OnnxScope inner_scope(const OnnxReader *r, OnnxScope *outer, Block *block) {
    if (outer->depth == ONNX_MAX_DEPTH)
        onnx_refuse(r, "graphs and calls of functions nest more than %d deep", ONNX_MAX_DEPTH);
    return (OnnxScope){outer, block, outer->opsets, .call = outer->call, .depth = outer->depth + 1};
}

void onnx_define(OnnxReader *r, OnnxScope *scope, const char *name, int variable) {
    int *known = name_place(r->arena, &scope->variables, name);
    if (*name && *known != NONE)
        onnx_malformed(r, "'%s' is defined twice", name);
    *known = variable;
}

// Nodes should come after those that they use, but ONNX Runtime takes them in any order.
static int variable_of(OnnxReader *r, OnnxScope *scope, const char *name) {
    enum { MOST_WAITING = 1000 };
    if (!*name)
        return method_none(r->m);
    for (; scope; scope = scope->outer) {
        int producer = name_find(&scope->producers, name);
        if (name_find(&scope->variables, name) == NONE && producer != NONE) {
            assert(scope->progress.items);
            if (scope->progress.items[producer] == BEING_READ)
                onnx_malformed(r, "the graph has a cycle: '%s' is computed from itself", name);
            if (++r->waiting > MOST_WAITING)
                onnx_refuse(r,
                            "more than %d nodes in a row come before their inputs; sort the graph",
                            MOST_WAITING);
            read_node(r, scope, producer);
            r->waiting--;
        }
        if (name_find(&scope->variables, name) != NONE)
            return name_find(&scope->variables, name);
    }
    onnx_malformed(r, "nothing defines '%s'", name);
}

// ---- Attributes ----

static Bytes named_among(const OnnxReader *r, Bytes message, uint32_t number, const char *name) {
    EACH_NUMBERED (field, r, message, number) {
        Bytes own = field_message(r, find_field(r, field_message(r, field), ATTRIBUTE_NAME));
        if (own.length == strlen(name) && own.length && !memcmp(own.data, name, own.length))
            return field.bytes;
    }
    return (Bytes){0};
}

// Within a function, an attribute may stand for one of the call's. That may have been left out.
static Bytes resolved(const OnnxReader *r, const OnnxScope *scope, Bytes attribute) {
    const char *reference = find_string(r, attribute, ATTRIBUTE_REFERENCE);
    const OnnxCall *call = scope->call;
    if (!*reference)
        return attribute;
    if (!call)
        onnx_malformed(r, "an attribute refers to '%s', but is in no function", reference);
    Bytes given = onnx_attribute(r, call->caller, call->node, reference);
    return given.length ? given : named_among(r, call->function, FUNCTION_DEFAULT, reference);
}

Bytes onnx_attribute(const OnnxReader *r, const OnnxScope *scope, Bytes node, const char *name) {
    return resolved(r, scope, named_among(r, node, NODE_ATTRIBUTE, name));
}

static Datum float_of(uint64_t bits) {
    return (Datum){TENON_KIND_FLOAT, .scalar.f64 = (Scalar){.bits = (uint32_t)bits}.f32};
}

static Datum list_of_numbers(OnnxReader *r, Bytes attribute, bool are_floats) {
    Numbers numbers = are_floats ? find_numbers(r, attribute, ATTRIBUTE_FLOATS, FIXED_32)
                                 : find_numbers(r, attribute, ATTRIBUTE_INTS, VARINT);
    Datum list = datum_constant_sequence(r->module->arena, TENON_KIND_LIST, numbers.count);
    for (int i = 0; i < numbers.count; i++)
        list.list->items[i] = are_floats ? float_of(numbers.items[i])
                                         : (Datum){TENON_KIND_INT, .scalar.bits = numbers.items[i]};
    return list;
}

static int list_of_strings(OnnxReader *r, Bytes attribute) {
    IntArray items = {0};
    EACH_NUMBERED (field, r, attribute, ATTRIBUTE_STRINGS)
        PUSH(r->arena, items, method_string(r->m, field_string(r, field)));
    return method_apply(r->m, "prim::ListConstruct", items);
}

// Gives the variable of an attribute's value. A graph or a type becomes None: control.c has taken
// the operators whose graphs Tenon runs, and no operator that it has needs a type.
static int read_attribute(OnnxReader *r, Bytes attribute, const char *label) {
    switch (field_int(r, find_field(r, attribute, ATTRIBUTE_KIND))) {
    case IS_FLOAT:
        return method_constant(r->m, float_of(find_field(r, attribute, ATTRIBUTE_FLOAT).value),
                               NULL);
    case IS_INT: return method_int(r->m, field_int(r, find_field(r, attribute, ATTRIBUTE_INT)));
    case IS_STRING: return method_string(r->m, find_string(r, attribute, ATTRIBUTE_STRING));
    case IS_TENSOR:
        return onnx_tensor(r, field_message(r, find_field(r, attribute, ATTRIBUTE_TENSOR)), label);
    case IS_SPARSE:
        return onnx_sparse_tensor(r, field_message(r, find_field(r, attribute, ATTRIBUTE_SPARSE)),
                                  label);
    case IS_FLOATS: return method_constant(r->m, list_of_numbers(r, attribute, true), NULL);
    case IS_INTS: return method_constant(r->m, list_of_numbers(r, attribute, false), NULL);
    case IS_STRINGS: return list_of_strings(r, attribute);
    case 0:
        onnx_malformed(r, "the attribute '%s' has no type",
                       find_string(r, attribute, ATTRIBUTE_NAME));
    default: return method_none(r->m);
    }
}

// ---- Operators ----

// Graph text could not spell any other character.
static const char *as_word(Arena *arena, const char *text) {
    char *word = arena_string(arena, text, strlen(text));
    for (char *at = word; *at; at++)
        *at = isalnum((unsigned char)*at) && (unsigned char)*at < 128 ? *at : '_';
    return word;
}

// "onnx::Conv", or "onnx_my_domain::Thing". A file must not be able to call PyTorch's operators, so
// no domain gives "aten"; nor the loader's own, whose names start with "_".
static const char *kind_of(const OnnxReader *r, const OnnxNode *node) {
    const char *space = *node->domain ? as_word(r->arena, node->domain) : "";
    const char *type = as_word(r->arena, node->type);
    if (!isalpha((unsigned char)*type))
        onnx_malformed(r, "the operator's name '%s' does not start with a letter", node->type);
    if (!strcmp(node->domain, "com.microsoft"))
        return arena_print(r->module->arena, "microsoft::%s", type);
    return arena_print(r->module->arena, "onnx%s%s::%s", *space ? "_" : "", space, type);
}

static void require_whole_bytes(const OnnxReader *r, const OnnxNode *node) {
    EACH (const int, input, node->inputs)
        if (table_find(&r->nibbles, input, sizeof *input) != NONE &&
            !is_listed(" DequantizeLinear GatherBlockQuantized ", node->type))
            onnx_refuse(r, "%s takes a tensor of int4 or uint4, which Tenon only dequantises",
                        node->type);
}

static const Node *first_producer(const OnnxReader *r, IntArray inputs, const char *kind) {
    const Node *producer = inputs.count ? graph_producer(r->m->graph, inputs.items[0]) : NULL;
    return producer && node_is(producer, kind) && producer->inputs.count ? producer : NULL;
}

// Exporters write some of PyTorch's operators as several nodes. Those fuse as they are, so this
// puts together only Log(ReduceSum(Exp(x))), and for accuracy: once its pieces are rounded, all
// that is small beside the greatest term is lost. Gives the new node, or NULL for any other.
static const Node *as_one_operator(OnnxReader *r, const OnnxNode *node) {
    bool is_log = !*node->domain && !strcmp(node->type, "Log") && node->inputs.count == 1;
    const Node *sum = is_log ? first_producer(r, node->inputs, "onnx::ReduceSum") : NULL;
    const Node *exp = sum ? first_producer(r, sum->inputs, "onnx::Exp") : NULL;
    if (!exp)
        return NULL;
    IntArray operands = {0};
    append_variables(r->arena, &operands, sum->inputs);
    operands.items[0] = exp->inputs.items[0];
    Node *whole = method_node(r->m, "onnx::ReduceLogSumExp", operands, 1);
    EACH (const Attribute, attribute, sum->attributes)
        PUSH(r->module->arena, whole->attributes, *attribute);
    return whole;
}

static IntArray call_operator(OnnxReader *r, const OnnxScope *scope, const OnnxNode *node) {
    IntArray operands = node->inputs;
    require_whole_bytes(r, node);
    const Node *whole = as_one_operator(r, node);
    if (whole)
        return whole->outputs;
    if (is_listed(*node->domain ? " QLinearConcat "
                                : " Concat Einsum Max Mean Min SequenceConstruct Sum ",
                  node->type)) {
        operands = (IntArray){0};
        PUSH(r->arena, operands, method_apply(r->m, "prim::ListConstruct", node->inputs));
    }
    const char *label = find_string(r, node->message, NODE_OUTPUT);
    Text keywords = {.arena = r->arena};
    EACH_NUMBERED (field, r, node->message, NODE_ATTRIBUTE) {
        const char *name =
            as_word(r->arena, find_string(r, field_message(r, field), ATTRIBUTE_NAME));
        Bytes attribute = resolved(r, scope, field.bytes);
        if (!attribute.length || !*name)
            continue;
        PUSH(r->arena, operands, read_attribute(r, attribute, label));
        text_print(&keywords, "%s%s", keywords.length ? " " : "", name);
    }
    // A Constant that holds a tensor needs no node: it is a weight like any other.
    if (!*node->domain && !strcmp(node->type, "Constant") && operands.count == 1 &&
        is_listed(" value sparse_value ", text_string(&keywords)))
        return operands;
    Node *call = method_node(r->m, kind_of(r, node), operands, node->output_count);
    node_add_attribute(r->m->graph, call, "keywords", text_string(&keywords));
    PUSH(r->module->arena, call->attributes,
         (Attribute){"opset", .value = {TENON_KIND_INT, .scalar.i64 = node->opset}});
    if (operands.count && table_find(&r->nibbles, operands.items, sizeof(int)) != NONE)
        PUSH(r->module->arena, call->attributes,
             (Attribute){"has_nibbles", .value = {TENON_KIND_INT, .scalar.i64 = 1}});
    return call->outputs;
}

// ---- Functions ----

static const char *function_key(const OnnxReader *r, const char *domain, const char *name,
                                const char *overload) {
    return arena_print(r->arena, "%s::%s:%s", plain_domain(domain), name, overload);
}

void onnx_add_function(OnnxReader *r, Bytes function) {
    const char *key = function_key(r, find_string(r, function, FUNCTION_DOMAIN),
                                   find_string(r, function, FUNCTION_NAME),
                                   find_string(r, function, FUNCTION_OVERLOAD));
    *name_place(r->arena, &r->function_names, key) = r->functions.count;
    PUSH(r->arena, r->functions, function);
}

static void read_nodes(OnnxReader *r, OnnxScope *scope, Bytes message, uint32_t number) {
    EACH_NUMBERED (field, r, message, number) {
        if (++r->node_count > ONNX_MAX_NODES)
            onnx_refuse(r, "the model has more than %d nodes, with its functions inlined",
                        ONNX_MAX_NODES);
        // A node takes several times its bytes in the Graph.
        onnx_allow_copy(r, scope->call ? 4 * field.bytes.length : 0);
        EACH_NUMBERED (output, r, field_message(r, field), NODE_OUTPUT)
            *name_place(r->arena, &scope->producers, field_string(r, output)) = scope->nodes.count;
        PUSH(r->arena, scope->nodes, field.bytes);
        PUSH(r->arena, scope->progress, UNREAD);
    }
    for (int place = 0; place < scope->nodes.count; place++)
        if (scope->progress.items[place] == UNREAD)
            read_node(r, scope, place);
}

static IntArray inline_function(OnnxReader *r, OnnxScope *caller, const OnnxNode *node,
                                Bytes function) {
    OnnxScope scope = inner_scope(r, caller, caller->block);
    Opsets own = onnx_read_opsets(r, function, FUNCTION_OPSET);
    scope.outer = NULL;
    scope.opsets = own.count ? own : caller->opsets;
    scope.call = &(OnnxCall){function, node->message, caller};
    int count = 0;
    EACH_NUMBERED (input, r, function, FUNCTION_INPUT) {
        onnx_define(r, &scope, field_string(r, input),
                    count < node->inputs.count ? node->inputs.items[count] : method_none(r->m));
        count++;
    }
    if (count < node->inputs.count)
        onnx_malformed(r, "%s takes %d inputs, but is given %d", node->type, count,
                       node->inputs.count);
    read_nodes(r, &scope, function, FUNCTION_NODE);
    IntArray outputs = {0};
    EACH_NUMBERED (output, r, function, FUNCTION_OUTPUT)
        PUSH(r->arena, outputs, variable_of(r, &scope, field_string(r, output)));
    return outputs;
}

// ---- Nodes ----

// Inputs and outputs that are left out at the end do not count.
static OnnxNode begin_node(OnnxReader *r, OnnxScope *scope, Bytes message) {
    OnnxNode node = {message, plain_domain(find_string(r, message, NODE_DOMAIN)),
                     .type = find_string(r, message, NODE_TYPE)};
    node.opset = version_of(r, scope, node.domain);
    int given = 0;
    int outputs = 0;
    EACH_FIELD (field, r, message) {
        if (field.number == NODE_INPUT) {
            PUSH(r->arena, node.inputs, variable_of(r, scope, field_string(r, field)));
            given = node.inputs.items[node.inputs.count - 1] == method_none(r->m)
                        ? given
                        : node.inputs.count;
        }
        outputs += field.number == NODE_OUTPUT;
        node.output_count =
            field.number == NODE_OUTPUT && field.bytes.length ? outputs : node.output_count;
    }
    node.inputs.count = given;
    return node;
}

static IntArray outputs_of(OnnxReader *r, OnnxScope *scope, const OnnxNode *node) {
    const char *overload = find_string(r, node->message, NODE_OVERLOAD);
    int function =
        r->functions.count
            ? name_find(&r->function_names, function_key(r, node->domain, node->type, overload))
            : NONE;
    IntArray outputs = {0};
    if (function != NONE)
        return inline_function(r, scope, node, r->functions.items[function]);
    return onnx_read_control(r, scope, node, &outputs) ? outputs : call_operator(r, scope, node);
}

// A node that has no name goes by that of an output.
static void read_node(OnnxReader *r, OnnxScope *scope, int place) {
    MethodBuilder before = *r->m;
    Bytes message = scope->nodes.items[place];
    const char *name = find_string(r, message, NODE_NAME);
    scope->progress.items[place] = BEING_READ;
    r->m->block = scope->block;
    r->m->place = arena_print(r->module->arena, "%s: node '%.200s'", r->module->name,
                              *name ? name : find_string(r, message, NODE_OUTPUT));
    OnnxNode node = begin_node(r, scope, message);
    IntArray outputs = outputs_of(r, scope, &node);
    if (outputs.count < node.output_count)
        onnx_malformed(r, "%s gives %d outputs, but the node has %d", node.type, outputs.count,
                       node.output_count);
    int count = 0;
    EACH_NUMBERED (output, r, message, NODE_OUTPUT)
        if (count < node.output_count)
            onnx_define(r, scope, field_string(r, output), outputs.items[count++]);
    scope->progress.items[place] = READ;
    r->m->block = before.block;
    r->m->place = before.place;
}

// ---- Graphs ----

// An old file lists its weights among its inputs too.
static void define_inputs(OnnxReader *r, OnnxScope *scope, Bytes graph, IntArray inputs) {
    int count = 0;
    EACH_NUMBERED (field, r, graph, GRAPH_INPUT) {
        const char *name = find_string(r, field_message(r, field), VALUE_NAME);
        if (name_find(&scope->variables, name) != NONE)
            continue;
        if (count < inputs.count)
            onnx_define(r, scope, name, inputs.items[count]);
        count++;
    }
    if (count != inputs.count)
        onnx_malformed(r, "its graph takes %d inputs, but is given %d", count, inputs.count);
}

void onnx_read_weights(OnnxReader *r, OnnxScope *scope, Bytes graph) {
    EACH_FIELD (field, r, graph) {
        if (field.number != GRAPH_WEIGHT && field.number != GRAPH_SPARSE)
            continue;
        bool is_dense = field.number == GRAPH_WEIGHT;
        Bytes tensor = field_message(r, field);
        const char *name = find_string(
            r, is_dense ? tensor : field_message(r, find_field(r, tensor, SPARSE_VALUES)),
            TENSOR_NAME);
        onnx_define(r, scope, name, (is_dense ? onnx_tensor : onnx_sparse_tensor)(r, tensor, name));
    }
}

IntArray onnx_read_body(OnnxReader *r, OnnxScope *scope, Bytes graph) {
    read_nodes(r, scope, graph, GRAPH_NODE);
    IntArray outputs = {0};
    EACH_NUMBERED (field, r, graph, GRAPH_OUTPUT)
        PUSH(r->arena, outputs,
             variable_of(r, scope, find_string(r, field_message(r, field), VALUE_NAME)));
    return outputs;
}

IntArray onnx_read_graph(OnnxReader *r, OnnxScope *outer, Bytes graph, IntArray inputs) {
    OnnxScope scope = inner_scope(r, outer, r->m->block);
    onnx_read_weights(r, &scope, graph);
    define_inputs(r, &scope, graph, inputs);
    return onnx_read_body(r, &scope, graph);
}
