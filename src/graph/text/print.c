// Prints a Graph as PyTorch lays it out, but with exact constants. Where there is a choice of
// spelling, it is the one that PyTorch's own parser reads.
#include "graph/graph.h"
#include "graph/text/decimal.h"
#include "graph/text/scanner.h"

#include <inttypes.h>
#include <string.h>

typedef struct Printer {
    const Graph *graph;
    Text *text;
    ARRAY(const Node *) groups; // whose bodies follow the graph that is being printed
} Printer;

// ---- Literals ----

static void print_string(Text *text, const StringObject *string) {
    static const char SPECIALS[] = "\n\r\t\\\"";
    static const char ESCAPES[] = "nrt\\\"";
    text_print(text, "\"");
    for (size_t i = 0; i < string->length; i++) {
        unsigned char byte = (unsigned char)string->text[i];
        const char *special = byte ? strchr(SPECIALS, byte) : NULL;
        if (special)
            text_print(text, "\\%c", ESCAPES[special - SPECIALS]);
        else if (byte < ' ' || byte > '~')
            text_print(text, "\\%03o", byte);
        else
            text_append(text, &byte, 1);
    }
    text_print(text, "\"");
}

// Places and verbatim values come from files. A line break in one would end a comment and start a
// node, and a terminal would obey other control characters.
static void print_on_one_line(Text *text, const char *raw) {
    while (*raw) {
        size_t length = printable_length(raw);
        if (length)
            text_append(text, raw, length);
        else
            text_print(text, "\\%03o", (unsigned char)*raw);
        raw += length ? length : 1;
    }
}

static void print_element(Text *text, const TensorObject *tensor, int64_t position) {
    int64_t offset = layout_offset(&tensor->layout, position);
    Scalar element = scalar_load(tensor->dtype, tensor->data, offset);
    if (dtype_is_float(tensor->dtype))
        decimal_print(text, tensor->dtype, element);
    else
        text_print(text, "%" PRId64, scalar_to_int(tensor->dtype, element));
}

// The short form `{2}` is enough where `type` gives the dtype and sizes.
static void print_tensor(Text *text, const TensorObject *tensor, const Type *type) {
    const Layout *layout = &tensor->layout;
    int64_t count = layout_count(layout);
    if (count == 1 && type && type->has_dtype && type->layout) {
        text_print(text, "{");
        print_element(text, tensor, 0);
        text_print(text, "}");
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        print_element(text, tensor, i);
        text_print(text, " ");
    }
    text_print(text, "[ CPU%sType{", dtype_torch_name(tensor->dtype));
    for (int d = 0; d < layout->rank; d++)
        text_print(text, "%s%" PRId64, d ? "," : "", layout->sizes[d]);
    text_print(text, "} ]");
}

static void print_literal(Text *text, const Datum *value);

static void print_sequence(Text *text, const Datum *value) {
    bool is_list = value->kind == TENON_KIND_LIST;
    text_print(text, "%s", is_list ? "[" : "(");
    for (int i = 0; i < value->list->count; i++) {
        text_print(text, "%s", i ? ", " : "");
        print_literal(text, &value->list->items[i]);
    }
    if (!is_list && value->list->count == 1)
        text_print(text, ",");
    text_print(text, "%s", is_list ? "]" : ")");
}

static void print_literal(Text *text, const Datum *value) {
    switch (value->kind) {
    case TENON_KIND_NONE: text_print(text, "None"); break;
    case TENON_KIND_BOOL: text_print(text, "%s", value->scalar.truth ? "True" : "False"); break;
    case TENON_KIND_INT: text_print(text, "%" PRId64, value->scalar.i64); break;
    case TENON_KIND_FLOAT: decimal_print(text, TENON_FLOAT64, value->scalar); break;
    case TENON_KIND_STRING: print_string(text, value->string); break;
    case TENON_KIND_TENSOR: print_tensor(text, value->tensor, NULL); break;
    case TENON_KIND_LIST:
    case TENON_KIND_TUPLE: print_sequence(text, value); break;
    case TENON_KIND_COMPLEX:
    case TENON_KIND_DICT:
    case TENON_KIND_OPAQUE: text_print(text, "<Object>"); break;
    }
}

// A constant's type allows, or calls for, some spellings that other attributes lack.
static void print_constant(Text *text, const Datum *value, const Type *type) {
    bool is_empty_list = value->kind == TENON_KIND_LIST && value->list->count == 0;
    if (value->kind == TENON_KIND_BOOL && type->kind == TYPE_BOOL)
        text_print(text, "%d", value->scalar.truth);
    else if (value->kind == TENON_KIND_TENSOR)
        print_tensor(text, value->tensor, type);
    else if (is_empty_list && type->kind == TYPE_LIST) // PyTorch reads a bare [] as None
        text_print(text, "annotate(List[%s], [])", type->items[0]->text);
    else
        print_literal(text, value);
}

// ---- Graphs ----

static const Variable *variable_at(const Printer *printer, IntArray variables, int index) {
    return &printer->graph->variables.items[variables.items[index]];
}

static void print_declarations(const Printer *printer, IntArray variables, const char *separator) {
    for (int i = 0; i < variables.count; i++) {
        const Variable *variable = variable_at(printer, variables, i);
        text_print(printer->text, "%s%%%s : %s", i ? separator : "", variable->name,
                   variable->type->text);
    }
}

static void print_uses(const Printer *printer, IntArray variables) {
    text_print(printer->text, "(");
    for (int i = 0; i < variables.count; i++)
        text_print(printer->text, "%s%%%s", i ? ", " : "",
                   variable_at(printer, variables, i)->name);
    text_print(printer->text, ")");
}

static void print_attributes(const Printer *printer, const Node *node) {
    Text *text = printer->text;
    for (int i = 0; i < node->attributes.count; i++) {
        const Attribute *attribute = &node->attributes.items[i];
        text_print(text, "%s%s=", i ? ", " : "[", attribute->name);
        if (attribute->is_verbatim)
            print_on_one_line(text, attribute->value.string->text);
        else if (node_is(node, "prim::Constant") && strcmp(attribute->name, "value") == 0)
            print_constant(text, &attribute->value, variable_at(printer, node->outputs, 0)->type);
        else
            print_literal(text, &attribute->value);
    }
    text_print(text, "%s", node->attributes.count ? "]" : "");
}

static void print_body(Printer *printer, const Block *block, const char *end, int indent);

static void print_node(Printer *printer, const Node *node, int indent) {
    Text *text = printer->text;
    text_print(text, "%*s", indent, "");
    print_declarations(printer, node->outputs, ", ");
    // PyTorch prints an "=" with nothing before it, but cannot read that.
    text_print(text, "%s%s", node->outputs.count ? " = " : "", node->kind);
    print_attributes(printer, node);
    print_uses(printer, node->inputs);
    if (node->place) {
        text_print(text, " # ");
        print_on_one_line(text, node->place);
    }
    text_print(text, "\n");
    if (node->is_subgraph) {
        PUSH(text->arena, printer->groups, node);
        return;
    }
    for (int i = 0; i < node->blocks.count; i++) {
        text_print(text, "%*sblock%d(", indent + 2, "", i);
        print_declarations(printer, node->blocks.items[i].parameters, ", ");
        print_body(printer, &node->blocks.items[i], "->", indent + 4);
    }
}

// Prints what follows a block's parameters.
static void print_body(Printer *printer, const Block *block, const char *end, int indent) {
    text_print(printer->text, "):\n");
    EACH (Node *, node, block->nodes)
        print_node(printer, *node, indent);
    text_print(printer->text, "%*s%s ", indent, "", end);
    print_uses(printer, block->results);
    text_print(printer->text, "\n");
}

static void print_graph(const Graph *graph, const Block *body, Text *text) {
    Printer printer = {.graph = graph, .text = text};
    text_print(text, "graph(");
    print_declarations(&printer, body->parameters, ",\n      ");
    print_body(&printer, body, "return", 2);
    EACH (const Node *, group, printer.groups) {
        text_print(text, "with %s = ", (*group)->kind);
        print_graph(graph, (*group)->blocks.items, text);
    }
}

void graph_print(const Graph *graph, Text *text) {
    print_graph(graph, &graph->body, text);
}
