// Ports for the formats that have none of their own: TorchScript and Graph text. What is known of a
// value there is its type, the example that it was traced with, and the node that makes it.
#include "format/module.h"

#include "graph/names.h"

#include <string.h>

// Any of these may be NULL.
typedef struct Clues {
    const Type *type;
    const Datum *example;
    const Node *maker;
} Clues;

typedef struct Finder {
    Arena *arena;
    const Graph *graph;
    const int *uses; // by variable
} Finder;

static Kind kind_of_type(const Type *type) {
    switch (type->kind) {
    case TYPE_TENSOR: return TENON_KIND_TENSOR;
    case TYPE_BOOL: return TENON_KIND_BOOL;
    case TYPE_INT: return TENON_KIND_INT;
    case TYPE_FLOAT: return TENON_KIND_FLOAT;
    case TYPE_STRING: return TENON_KIND_STRING;
    case TYPE_NONE: return TENON_KIND_NONE;
    case TYPE_LIST: return TENON_KIND_LIST;
    case TYPE_TUPLE: return TENON_KIND_TUPLE;
    case TYPE_NUMBER:
    case TYPE_OPTIONAL:
    case TYPE_OTHER: break;
    }
    return starts_with(type->text, "Dict(") ? TENON_KIND_DICT : TENON_KIND_OPAQUE;
}

// ---- The nodes that make containers ----

// A list or a dict that is used elsewhere too may be changed there, so its maker tells nothing.
static Clues clues_of(const Finder *f, int variable, const Type *declared) {
    const Type *type = graph_type(f->graph, variable);
    bool says_more = !declared || type->has_dtype;
    return (Clues){says_more ? type : declared,
                   .maker = f->uses[variable] == 1 ? graph_producer(f->graph, variable) : NULL};
}

// Gives TENON_KIND_NONE unless the node makes a container, and that has distinct, constant keys.
static Kind kind_made(const Finder *f, const Node *node) {
    if (node && (node_is(node, "prim::TupleConstruct") || node_is(node, "prim::ListConstruct")))
        return node_is(node, "prim::TupleConstruct") ? TENON_KIND_TUPLE : TENON_KIND_LIST;
    if (!node || !node_is(node, "prim::DictConstruct") || node->inputs.count % 2)
        return TENON_KIND_NONE;
    Table keys = {0};
    for (int i = 0; i < node->inputs.count; i += 2) {
        const Datum *key = graph_constant_of(f->graph, node->inputs.items[i], TENON_KIND_STRING);
        if (!key || name_find(&keys, key->string->text) != NONE)
            return TENON_KIND_NONE;
        *name_place(f->arena, &keys, key->string->text) = i;
    }
    return TENON_KIND_DICT;
}

// ---- One port ----

// How many items a container has is told by its example, or else its maker, or else its type.
static int count_items(const Finder *f, Port *port, Clues *clues) {
    Kind made = kind_made(f, clues->maker);
    clues->maker = made ? clues->maker : NULL;
    if (clues->example) {
        port->kind = clues->example->kind;
        bool is_container = kind_is_sequence(port->kind) || port->kind == TENON_KIND_DICT;
        return is_container ? (int)tenon_value_count(clues->example) : 0;
    }
    if (clues->maker) {
        port->kind = made;
        return clues->maker->inputs.count / (made == TENON_KIND_DICT ? 2 : 1);
    }
    return clues->type && clues->type->kind == TYPE_TUPLE ? clues->type->item_count : 0;
}

static const Type *type_of_item(const Type *type, int index) {
    if (!type || !type->item_count || type->kind == TYPE_OPTIONAL)
        return NULL;
    if (type->kind == TYPE_TUPLE)
        return index < type->item_count ? type->items[index] : NULL;
    return kind_of_type(type) == TENON_KIND_OPAQUE ? NULL : type->items[type->item_count - 1];
}

static Datum key_of_item(const Finder *f, const Port *port, Clues clues, int index) {
    if (port->kind == TENON_KIND_DICT && clues.example)
        return *tenon_value_key(clues.example, (size_t)index);
    if (port->kind == TENON_KIND_DICT && clues.maker)
        return *graph_constant(f->graph, clues.maker->inputs.items[2 * (size_t)index]);
    if (!clues.type || !clues.type->fields || index >= clues.type->item_count)
        return (Datum){0};
    const char *field = clues.type->fields[index];
    return datum_constant_string(f->arena, field, strlen(field));
}

static void describe(const Finder *f, Port *port, Clues clues, int depth) {
    const Type *type = clues.type;
    if (type) {
        port->type = type->text;
        port->kind = kind_of_type(type);
    }
    if (clues.example && clues.example->kind == TENON_KIND_TENSOR)
        port_set_example(f->arena, port, clues.example->tensor->dtype,
                         &clues.example->tensor->layout);
    else if (type && type->has_dtype)
        port_set_example(f->arena, port, type->dtype, type->layout);
    int count = depth < MAX_NESTING ? count_items(f, port, &clues) : 0;
    for (int i = 0; i < count; i++) {
        Clues item = {.type = type_of_item(type, i)};
        int operand = port->kind == TENON_KIND_DICT ? 2 * i + 1 : i;
        if (clues.example)
            item.example = tenon_value_item(clues.example, (size_t)i);
        else if (clues.maker)
            item = clues_of(f, clues.maker->inputs.items[operand], item.type);
        describe(f, port_add_item(f->arena, port, key_of_item(f, port, clues, i)), item, depth + 1);
    }
}

// ---- A method's ----

// TorchScript numbers a variable that is assigned again, so the input `x` is often %x.1.
static const char *input_name(Arena *arena, const Table *stems, const char *variable) {
    const char *stem = arena_string(arena, variable, strcspn(variable, "."));
    return name_find(stems, stem) == 1 ? stem : variable;
}

void method_find_ports(Method *method) {
    const Graph *graph = method->graph;
    Finder f = {graph->arena, graph, graph_count_uses(graph)};
    const Variable *variables = graph->variables.items;
    const int *inputs = graph->body.parameters.items;
    Table stems = {0}; // how many inputs have each
    for (int i = 0; i < method->defaults.count; i++) {
        const char *name = variables[inputs[i]].name;
        int *count = name_place(f.arena, &stems, arena_string(f.arena, name, strcspn(name, ".")));
        *count = *count == NONE ? 1 : *count + 1;
    }
    for (int i = 0; i < method->defaults.count; i++) {
        const Variable *input = &variables[inputs[i]];
        Port *port = ports_add(f.arena, &method->inputs, input_name(f.arena, &stems, input->name));
        const Datum *example = i < method->outlines.count ? method->outlines.items[i] : NULL;
        describe(&f, port, (Clues){input->type, .example = example}, 0);
        port->default_value = method->defaults.items[i];
    }
    EACH (const int, result, graph->body.results)
        describe(&f, ports_add(f.arena, &method->outputs, NULL),
                 clues_of(&f, *result, method->result_type), 0);
    ports_finish(f.arena, &method->inputs);
    ports_finish(f.arena, &method->outputs);
}
