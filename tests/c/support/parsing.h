// Helpers for the tests of Graph text. They allocate from one arena, which TEST frees after each.
#pragma once

#include "graph/graph.h"
#include "support.h"

#include <string.h>

static Arena arena;

static inline int free_arena(void **state) {
    (void)state;
    arena_free(&arena);
    return 0;
}

#define TEST(name) cmocka_unit_test_teardown(name, free_arena)

typedef struct Parsing {
    const char *text;
    size_t length;
    Graph *graph;
} Parsing;

static inline void run_parser(void *context) {
    Parsing *parsing = context;
    parsing->graph = graph_parse(&arena, parsing->text, parsing->length, "m.ir");
}

static inline Graph *parse_once(const char *text) {
    Parsing parsing = {.text = text, .length = strlen(text)};
    if (attempt(run_parser, &parsing) != TENON_OK)
        fail_msg("%s", tenon_last_error());
    return parsing.graph;
}

static inline const char *print(const Graph *graph) {
    Text text = {.arena = &arena};
    graph_print(graph, &text);
    return text_string(&text);
}

// Every graph that a test parses must also survive printing.
static inline Graph *parse(const char *text) {
    Graph *graph = parse_once(text);
    const char *printed = print(graph);
    assert_string_equal(print(parse_once(printed)), printed);
    return graph;
}

static inline int find(const Graph *graph, const char *name) {
    for (int i = 0; i < graph->variables.count; i++)
        if (strcmp(graph->variables.items[i].name, name) == 0)
            return i;
    fail_msg("no variable %s", name);
    return NONE;
}

static inline const Node *producer(const Graph *graph, const char *name) {
    return graph->variables.items[find(graph, name)].producer;
}

static inline const char *with_type(const char *type) {
    return arena_print(&arena, "graph(%%x : %s):\n  return (%%x)\n", type);
}

// The value starts at line 3, column 1.
static inline const char *with_constant(const char *type, const char *value) {
    return arena_print(&arena, "graph():\n%%c%s%s = prim::Constant[value=\n%s]()\nreturn (%%c)",
                       *type ? " : " : "", type, value);
}

static inline const char *repeat(const char *piece, int count) {
    Text text = {.arena = &arena};
    for (int i = 0; i < count; i++)
        text_print(&text, "%s", piece);
    return text_string(&text);
}

// A graph that is written just as the printer writes it.
static const char CLEAN[] = "graph(%x : Float(4, 8),\n"
                            "      %n : int):\n"
                            "  %go : bool = prim::Constant[value=1]()\n"
                            "  %y : Tensor = prim::Loop(%n, %go, %x) # f.py:3:4\n"
                            "    block0(%i : int, %z : Tensor):\n"
                            "      %w : Tensor = aten::mul(%z, %i) # my dir/f.py:4:12\n"
                            "      prim::Print(%w)\n"
                            "      -> (%go, %w)\n"
                            "  return (%y)\n";
