// Reads an ONNX model: what it says of itself, its inputs, its graph and its outputs.
#include "format/onnx/onnx.h"

#include "graph/names.h"
#include "ops/onnx/dtypes.h"

#include <inttypes.h>
#include <string.h>

// The fields of the messages.
enum { MODEL_GRAPH = 7, MODEL_OPSET = 8, MODEL_FUNCTION = 25 };
enum { TYPE_OF_TENSOR = 1, TYPE_OF_SEQUENCE = 4, TYPE_OF_OPTIONAL = 9 };
enum {
    ELEMENT_TYPE = 1,
    TENSOR_SHAPE = 2,
    SHAPE_DIMENSION = 1,
    DIMENSION_SIZE = 1,
    DIMENSION_NAME = 2
};

// ---- Inputs and outputs ----

// Some exporters write an open size as -1, or as 0 beside a name.
static void read_shape(OnnxReader *r, Bytes shape, Port *port) {
    SizeRange ranges[MAX_RANK];
    port->rank = 0;
    EACH_NUMBERED (field, r, shape, SHAPE_DIMENSION) {
        if (port->rank == MAX_RANK)
            onnx_refuse(r, "'%s' has more than %d dimensions", port->name, MAX_RANK);
        Field size = find_field(r, field_message(r, field), DIMENSION_SIZE);
        const char *name = find_string(r, field.bytes, DIMENSION_NAME);
        int64_t fixed = size.number && !*name ? field_int(r, size) : NONE;
        ranges[port->rank] = fixed >= 0 ? (SizeRange){fixed, fixed, NULL} : ANY_SIZE;
        ranges[port->rank++].name = *name ? arena_print(r->module->arena, "%s", name) : NULL;
    }
    port->ranges = arena_copy(r->module->arena, ranges, (size_t)port->rank * sizeof *ranges);
}

// Gives ONNX's spelling of the type, such as "seq(tensor(float))".
static const char *read_type(OnnxReader *r, Bytes type, OnnxPort *read, int depth) {
    Port *port = &read->port;
    Arena *arena = r->module->arena;
    if (depth > ONNX_MAX_DEPTH)
        onnx_refuse(r, "the type of '%s' nests more than %d deep", port->name, ONNX_MAX_DEPTH);
    EACH_FIELD (field, r, type) {
        if (field.number != TYPE_OF_TENSOR && field.number != TYPE_OF_SEQUENCE &&
            field.number != TYPE_OF_OPTIONAL)
            continue;
        Field element = find_field(r, field_message(r, field), ELEMENT_TYPE);
        if (field.number != TYPE_OF_TENSOR)
            return arena_print(arena, "%s(%s)",
                               field.number == TYPE_OF_SEQUENCE ? "seq" : "optional",
                               read_type(r, field_message(r, element), read, depth + 1));
        Field shape = find_field(r, field.bytes, TENSOR_SHAPE);
        read->element_type = field_int(r, element);
        port->has_dtype = onnx_find_dtype(read->element_type, &port->dtype);
        if (shape.number)
            read_shape(r, field_message(r, shape), port);
        return arena_print(arena, "tensor(%s)", onnx_type_name(read->element_type));
    }
    return type.length ? "map or sparse tensor" : "";
}

OnnxPort onnx_read_port(OnnxReader *r, Bytes value) {
    OnnxPort read = {
        .port = {arena_print(r->module->arena, "%s", find_string(r, value, VALUE_NAME)),
                 .kind = TENON_KIND_OPAQUE, .rank = NONE}};
    read.port.type = read_type(r, field_message(r, find_field(r, value, VALUE_TYPE)), &read, 0);
    if (starts_with(read.port.type, "tensor") || starts_with(read.port.type, "seq"))
        read.port.kind = *read.port.type == 't' ? TENON_KIND_TENSOR : TENON_KIND_LIST;
    return read;
}

int onnx_port_sizes(OnnxReader *r, const Port *port) {
    if (port->rank == NONE)
        return method_none(r->m);
    Datum sizes = datum_constant_sequence(r->module->arena, TENON_KIND_LIST, port->rank);
    for (int d = 0; d < port->rank; d++)
        tenon_value_set_int(&sizes.list->items[d], tenon_port_size(port, d));
    return method_constant(r->m, sizes, NULL);
}

// An output may leave its type unsaid.
static Port *add_port(OnnxReader *r, Ports *ports, Port read, const char *role) {
    if ((*read.type || *role == 'i') && !read.has_dtype)
        onnx_refuse(r, "the %s '%s' has the type %s, which Tenon lacks", role, read.name,
                    *read.type ? read.type : "undefined");
    Port *port = ports_add(r->module->arena, ports, NULL);
    read.index = port->index;
    *port = read;
    return port;
}

// As Graph text spells it.
static const char *type_text(const OnnxReader *r, const Port *port) {
    DType dtype = port->dtype;
    if (!starts_with(port->type, "tensor")) {
        const char *item = strstr(port->type, "seq(") ? "Tensor[]" : "Tensor";
        return starts_with(port->type, "optional") ? arena_print(r->arena, "%s?", item) : item;
    }
    if (port->rank == NONE)
        return arena_print(r->arena, "%sTensor", dtype_torch_name(dtype));
    Layout layout = {.rank = port->rank};
    for (int d = 0; d < port->rank; d++)
        layout.sizes[d] = tenon_port_size(port, d);
    return spell_tensor_type(r->arena, dtype, &layout);
}

// An old file lists its weights among its inputs too.
static void read_inputs(OnnxReader *r, OnnxScope *scope, Bytes graph) {
    MethodBuilder *m = r->m;
    EACH_NUMBERED (field, r, graph, GRAPH_INPUT) {
        int weight =
            name_find(&scope->variables, find_string(r, field_message(r, field), VALUE_NAME));
        if (weight != NONE &&
            (!m->graph->body.parameters.count || weight < m->graph->body.parameters.items[0]))
            continue;
        OnnxPort read = onnx_read_port(r, field.bytes);
        Port *port = add_port(r, &m->method->inputs, read.port, "input");
        bool is_optional = starts_with(port->type, "optional");
        int input =
            method_input(m, port->name, type_text(r, port), is_optional ? &(Datum){0} : NULL);
        port->default_value = m->method->defaults.items[port->index];
        onnx_define(r, scope, port->name, input);
        m->place = arena_print(r->module->arena, "%s: input '%.200s'", r->module->name, port->name);
        method_node(m, "onnx::_input",
                    VARIABLES(input, method_int(m, read.element_type), onnx_port_sizes(r, port)),
                    0);
        m->place = NULL;
    }
    ports_finish(r->module->arena, &m->method->inputs);
}

static IntArray read_outputs(OnnxReader *r, Bytes graph, IntArray values) {
    IntArray results = {0};
    EACH_NUMBERED (field, r, graph, GRAPH_OUTPUT) {
        add_port(r, &r->m->method->outputs, onnx_read_port(r, field_message(r, field)).port,
                 "output");
        PUSH(r->arena, results,
             method_apply(r->m, "onnx::_output", VARIABLES(values.items[results.count])));
    }
    ports_finish(r->module->arena, &r->m->method->outputs);
    return results;
}

// ---- Metadata ----

// Nothing depends on such a text, so a NUL in it is no error, and only ends it.
static const char *remark_text(const OnnxReader *r, Bytes message, uint32_t number) {
    Bytes text = field_message(r, find_field(r, message, number));
    return text.length ? arena_string(r->module->arena, text.data, text.length) : "";
}

static void read_metadata(OnnxReader *r, Bytes model, Bytes graph) {
    enum { PRODUCER = 2, PRODUCER_VERSION, DOMAIN, VERSION, DOCUMENTATION, CUSTOM = 14 };
    enum { GRAPH_NAME = 2, GRAPH_DOCUMENTATION = 10, KEY = 1, VALUE = 2 };
    Module *module = r->module;
    int64_t version = field_int(r, find_field(r, model, VERSION));
    const Remark standard[] = {
        {"producer_name", remark_text(r, model, PRODUCER)},
        {"producer_version", remark_text(r, model, PRODUCER_VERSION)},
        {"domain", remark_text(r, model, DOMAIN)},
        {"model_version", version ? arena_print(module->arena, "%" PRId64, version) : ""},
        {"doc_string", remark_text(r, model, DOCUMENTATION)},
        {"graph_name", remark_text(r, graph, GRAPH_NAME)},
        {"graph_doc_string", remark_text(r, graph, GRAPH_DOCUMENTATION)}};
    for (int i = 0; i < COUNT_OF(standard); i++)
        if (*standard[i].value)
            PUSH(module->arena, module->metadata, standard[i]);
    EACH_NUMBERED (entry, r, model, CUSTOM)
        PUSH(module->arena, module->custom_metadata,
             (Remark){remark_text(r, field_message(r, entry), KEY),
                      remark_text(r, entry.bytes, VALUE)});
}

// ---- The whole ----

typedef struct Reading {
    OnnxReader reader;
    Bytes file;
} Reading;

static void read_model(void *context) {
    Reading *reading = context;
    OnnxReader *r = &reading->reader;
    Field found = find_field(r, reading->file, MODEL_GRAPH);
    if (!found.number)
        onnx_malformed(
            r, "the ONNX file has no graph, and may be truncated; download, copy or save it again");
    Bytes graph = field_message(r, found);
    OnnxScope scope = {.block = r->m->block,
                       .opsets = onnx_read_opsets(r, reading->file, MODEL_OPSET)};
    r->module->format = "ONNX";
    EACH (const Opset, opset, scope.opsets)
        if (!*opset->domain)
            r->module->format =
                arena_print(r->module->arena, "ONNX opset %" PRId64, opset->version);
    EACH_NUMBERED (field, r, reading->file, MODEL_FUNCTION)
        onnx_add_function(r, field_message(r, field));
    read_metadata(r, reading->file, graph);
    onnx_read_weights(r, &scope, graph);
    read_inputs(r, &scope, graph);
    method_end(r->m, read_outputs(r, graph, onnx_read_body(r, &scope, graph)));
}

void read_onnx(Module *module, Bytes file) {
    Arena scratch = {0};
    Reading reading = {{module, &scratch, .m = method_begin(module, "forward")}, file};
    reading.reader.m->graph->is_onnx = true;
    reading.reader.allowance = ONNX_FREE_COPIES + ONNX_COPIES_PER_BYTE * file.length;
    Status status = attempt(read_model, &reading);
    arena_free(&scratch);
    must(status);
}
