// Reads Graph text by recursive descent.
//
//     graph = "graph" "(" declarations ")" ":" { node } "return" uses { "with" kind "=" graph }
//     node  = [ declarations "=" ] kind [ "[" attributes "]" ] "(" uses ")" [ scope ] { block }
//     block = "blockN" "(" declarations ")" ":" { node } "->" uses
//
// Indentation means nothing: "->" and "return" end the blocks. Names are resolved as they are read,
// so that a wrong one is refused where it stands; graph_verify then checks the form of each node.
#include "graph/text/parse.h"

#include "graph/names.h"

#include <assert.h>
#include <string.h>

// Attributes are found by a linear search, which this keeps short.
enum { MAX_ATTRIBUTES = 256 };

typedef struct Definition {
    int line;
    bool is_closed; // its block has ended
} Definition;

// A node such as `prim::FusionGroup_0`, which may get its body from a later "with".
typedef struct Group {
    Node *node;
    int depth;
    bool is_repeated;
} Group;

// Each "graph" in the text has names of its own.
typedef struct Namespace {
    Table variables;
    Table group_kinds;
    ARRAY(Group) groups;
} Namespace;

typedef struct Parser {
    Scanner *scanner;
    Arena *arena;
    Graph *graph;
    Namespace *namespace;
    ARRAY(Definition) definitions; // by variable
} Parser;

typedef struct Declaration {
    const char *name;
    const Type *type; // NULL if none was written
    Position position;
} Declaration;

typedef ARRAY(Declaration) Declarations;

static void parse_nodes(Parser *parser, Block *block, const char *end, int depth);

// Whether `text` ends with `mark` and a number.
static bool ends_in_number(const char *text, char mark) {
    const char *last = strrchr(text, mark);
    return last && last[1] && last[1 + strspn(last + 1, "0123456789")] == '\0';
}

// ---- Variables ----

static Declaration parse_declaration(Scanner *scanner) {
    Declaration declaration = {.position = scanner->position};
    declaration.name = scan_variable(scanner);
    if (scan_accept(scanner, ":"))
        declaration.type = parse_type(scanner);
    return declaration;
}

static Definition *definition_of(const Parser *parser, int variable) {
    assert(parser->definitions.items && variable < parser->definitions.count);
    return &parser->definitions.items[variable];
}

static int define(Parser *parser, Declaration declaration, Node *producer) {
    const char *name = declaration.name;
    int *variable = name_place(parser->arena, &parser->namespace->variables, name);
    if (*variable != NONE)
        scan_fail(parser->scanner, declaration.position,
                  "expected a new name, found %%%s, which line %d already defines", name,
                  definition_of(parser, *variable)->line);
    const Type *type = declaration.type ? declaration.type : type_simple(TYPE_TENSOR);
    *variable = graph_add_variable(parser->graph, name, type, producer);
    PUSH(parser->arena, parser->definitions, (Definition){.line = declaration.position.line});
    return *variable;
}

static int parse_use(Parser *parser) {
    Position start = parser->scanner->position;
    const char *name = scan_variable(parser->scanner);
    int variable = name_find(&parser->namespace->variables, name);
    if (variable == NONE)
        scan_fail(parser->scanner, start, "%%%s is not defined before this use", name);
    Definition definition = *definition_of(parser, variable);
    if (definition.is_closed)
        scan_fail(parser->scanner, start,
                  "%%%s is used outside the block that defines it (line %d)", name,
                  definition.line);
    return variable;
}

static void parse_uses(Parser *parser, IntArray *uses) {
    scan_expect(parser->scanner, "(");
    while (scan_item(parser->scanner, uses->count, ")"))
        PUSH(parser->arena, *uses, parse_use(parser));
}

// ---- Blocks ----

static void parse_results(Parser *parser, Block *block) {
    if (!scan_sees(parser->scanner, "%")) {
        parse_uses(parser, &block->results);
        return;
    }
    do
        PUSH(parser->arena, block->results, parse_use(parser));
    while (scan_accept(parser->scanner, ","));
}

// Reads from the parameters to the results, which follow the token `end`.
static Block parse_block(Parser *parser, const char *end, int depth) {
    Scanner *scanner = parser->scanner;
    parse_check_depth(scanner, depth, "blocks");
    Block block = {0};
    scan_expect(scanner, "(");
    while (scan_item(scanner, block.parameters.count, ")"))
        PUSH(parser->arena, block.parameters, define(parser, parse_declaration(scanner), NULL));
    scan_expect(scanner, ":");
    parse_nodes(parser, &block, end, depth);
    parse_results(parser, &block);

    EACH (int, parameter, block.parameters)
        definition_of(parser, *parameter)->is_closed = true;
    EACH (Node *, node, block.nodes)
        EACH (int, output, (*node)->outputs)
            definition_of(parser, *output)->is_closed = true;
    return block;
}

// An operator's namespace may be any word, even "return" or "block0".
static bool sees_kind(const Scanner *scanner) {
    size_t length = scan_word_length(scanner);
    return length && strncmp(scanner->at + length, "::", 2) == 0;
}

static bool sees_block(const Scanner *scanner) {
    size_t prefix = strlen("block");
    return strncmp(scanner->at, "block", prefix) == 0 && !sees_kind(scanner) &&
           prefix + strspn(scanner->at + prefix, "0123456789") == scan_word_length(scanner);
}

// ---- Nodes ----

static const char *parse_kind(Scanner *scanner) {
    Scanner start = *scanner;
    const char *expected = "an operator such as aten::add";
    const char *prefix = scan_word(scanner, expected);
    if (!scan_accept(scanner, "::"))
        scan_fail_expected(&start, expected);
    return arena_print(scanner->arena, "%s::%s", prefix, scan_word(scanner, "an operator's name"));
}

static Attribute string_attribute(Arena *arena, const char *name, const char *text) {
    return (Attribute){name, .value = datum_constant_string(arena, text, strlen(text))};
}

static Attribute parse_verbatim(Scanner *scanner, const char *name) {
    Attribute attribute = string_attribute(scanner->arena, name, scan_verbatim(scanner));
    attribute.is_verbatim = true;
    return attribute;
}

// PyTorch gives the type Tensor to whatever was declared without one, even when it prints
// `value=1`. So a bare Tensor says no more than a missing type, and the literal decides.
static Attribute parse_constant_value(Scanner *scanner, Declaration *output) {
    if (output->type && !type_has_literals(output->type))
        return parse_verbatim(scanner, "value");
    bool is_typed = output->type && strcmp(output->type->text, "Tensor") != 0;
    Literal literal = parse_literal(scanner, is_typed ? output->type : NULL);
    output->type = literal.type;
    return (Attribute){"value", .value = literal.value};
}

// `constant` is the node's output if the node is a constant, and otherwise NULL.
static void parse_attributes(Scanner *scanner, Node *node, Declaration *constant) {
    for (int i = 0; scan_item(scanner, i, "]"); i++) {
        Position start = scanner->position;
        Attribute attribute = {.name = scan_word(scanner, "an attribute's name")};
        if (i == MAX_ATTRIBUTES)
            scan_fail(scanner, start, "a node has more than the limit of %d attributes", i);
        if (node_attribute(node, attribute.name))
            scan_fail(scanner, start, "the attribute '%s' is given twice", attribute.name);
        scan_expect(scanner, "=");
        if (constant && strcmp(attribute.name, "value") == 0)
            attribute = parse_constant_value(scanner, constant);
        else if (parse_sees_literal(scanner))
            attribute.value = parse_literal(scanner, NULL).value;
        else
            attribute = parse_verbatim(scanner, attribute.name);
        PUSH(scanner->arena, node->attributes, attribute);
    }
}

// A traced autograd.Function is written `^Name[attributes](other arguments)(tensors)`.
static void parse_python_operator(Scanner *scanner, Node *node) {
    node->kind = "prim::PythonOp";
    const char *name = scan_word(scanner, "a function's name");
    if (scan_accept(scanner, "["))
        parse_attributes(scanner, node, NULL);
    Text arguments = {.arena = scanner->arena};
    scan_expect(scanner, "(");
    for (int i = 0; scan_item(scanner, i, ")"); i++)
        text_print(&arguments, "%s%s", i ? ", " : "", scan_verbatim(scanner));
    const char *call = arena_print(scanner->arena, "%s(%s)", name, text_string(&arguments));
    if (!node_attribute(node, "call"))
        PUSH(scanner->arena, node->attributes, string_attribute(scanner->arena, "call", call));
}

static void parse_operator(Scanner *scanner, Node *node, Declarations *outputs) {
    node->line = scanner->position.line;
    node->column = scanner->position.column;
    if (scan_accept(scanner, "^")) {
        parse_python_operator(scanner, node);
        return;
    }
    node->kind = parse_kind(scanner);
    bool is_constant = node_is(node, "prim::Constant") && outputs->count > 0;
    if (scan_accept(scanner, "["))
        parse_attributes(scanner, node, is_constant ? outputs->items : NULL);
    if (is_constant && !outputs->items->type)
        outputs->items->type = type_simple(TYPE_NONE);
}

// A scope names the module that was being traced, and is dropped. A comment is the node's place
// only if it looks like one, so that remarks in hand-written text stay out of error messages.
static void parse_scope_and_place(Scanner *scanner, Node *node) {
    if (scan_accept(scanner, ",")) {
        if (!scan_sees(scanner, "scope"))
            scan_fail_expected(scanner, "'scope'");
        scan_skip_line(scanner);
    }
    const char *comment = scan_comment(scanner);
    if (comment && ends_in_number(comment, ':'))
        node->place = comment;
}

static void note_group(Parser *parser, Node *node, int depth) {
    Namespace *namespace = parser->namespace;
    int *group = name_place(parser->arena, &namespace->group_kinds, node->kind);
    if (*group == NONE) {
        *group = namespace->groups.count;
        PUSH(parser->arena, namespace->groups, (Group){node, .depth = depth});
    } else {
        namespace->groups.items[*group].is_repeated = true;
    }
}

static Node *parse_node(Parser *parser, int depth) {
    Scanner *scanner = parser->scanner;
    Node *node = NEW(parser->arena, Node, 1);
    Declarations outputs = {0};
    bool has_equals = !sees_kind(scanner);
    while (has_equals && scan_item(scanner, outputs.count, "="))
        PUSH(parser->arena, outputs, parse_declaration(scanner));
    parse_operator(scanner, node, &outputs);
    parse_uses(parser, &node->inputs);
    parse_scope_and_place(scanner, node);
    while (sees_block(scanner)) {
        scan_word(scanner, "a block");
        PUSH(parser->arena, node->blocks, parse_block(parser, "->", depth + 1));
    }
    EACH (Declaration, output, outputs)
        PUSH(parser->arena, node->outputs, define(parser, *output, node));
    if (ends_in_number(node->kind, '_') && !node->blocks.count)
        note_group(parser, node, depth);
    return node;
}

static void parse_nodes(Parser *parser, Block *block, const char *end, int depth) {
    Scanner *scanner = parser->scanner;
    while (sees_kind(scanner) || !scan_accept(scanner, end)) {
        if (!scan_sees(scanner, "%") && !scan_sees(scanner, "=") && !sees_kind(scanner))
            scan_fail_expected(scanner, arena_print(parser->arena, "a node or '%s'", end));
        PUSH(parser->arena, block->nodes, parse_node(parser, depth));
    }
}

// ---- Graphs ----

// Reads "with kind =" if one of this graph's nodes is waiting for that body. The bodies of a
// subgraph's own groups come straight after it, so any other "with" is for an enclosing graph.
static const Group *accept_with(Scanner *scanner, const Namespace *namespace) {
    Scanner ahead = *scanner;
    if (!scan_accept(&ahead, "with"))
        return NULL;
    Position start = ahead.position;
    const char *kind = parse_kind(&ahead);
    int index = name_find(&namespace->group_kinds, kind);
    const Group *group = index == NONE ? NULL : &namespace->groups.items[index];
    if (!group || group->node->is_subgraph)
        return NULL;
    if (group->is_repeated)
        scan_fail(scanner, start, "expected one node named %s for this body, found several", kind);
    scan_expect(&ahead, "=");
    *scanner = ahead;
    return group;
}

static Block parse_graph(Parser *parser, int depth) {
    Namespace namespace = {0};
    parser->namespace = &namespace;
    scan_expect(parser->scanner, "graph");
    Block body = parse_block(parser, "return", depth);
    parser->namespace = NULL;
    for (const Group *group; (group = accept_with(parser->scanner, &namespace));) {
        Node *node = group->node;
        Block subgraph = parse_graph(parser, group->depth + 1);
        // After its outputs, this body lists what it saves for the backward pass.
        if (strstr(node->kind, "prim::DifferentiableGraph_"))
            subgraph.results.count = (int)min_int(subgraph.results.count, node->outputs.count);
        PUSH(parser->arena, node->blocks, subgraph);
        node->is_subgraph = true;
    }
    return body;
}

Graph *graph_parse(Arena *arena, const char *text, size_t length, const char *name) {
    Graph *graph = NEW(arena, Graph, 1);
    graph->arena = arena;
    graph->name = name ? arena_string(arena, name, strlen(name)) : "<text>";
    Scanner scanner = scanner_open(arena, text, length, graph->name);
    if (!*scanner.at)
        scan_fail(&scanner, scanner.position, "expected 'graph', but the text is empty");
    Parser parser = {.scanner = &scanner, .arena = arena, .graph = graph};
    graph->body = parse_graph(&parser, 0);
    if (scan_accept(&scanner, "with")) {
        Position start = scanner.position;
        scan_fail(&scanner, start, "no node named %s is waiting for a body", parse_kind(&scanner));
    }
    if (*scanner.at)
        scan_fail_expected(&scanner, "the end of the text");
    graph_verify(graph);
    return graph;
}
