// What the parser and the verifier say of Graph text that is wrong, and their limits of size.
#include "parsing.h"

static const char *error_of_bytes(const char *text, size_t length) {
    Parsing parsing = {.text = text, .length = length};
    assert_int_equal(attempt(run_parser, &parsing), TENON_ERROR_SYNTAX);
    return tenon_last_error();
}

static const char *error_of(const char *text) {
    return error_of_bytes(text, strlen(text));
}

// ---- Errors ----

typedef struct Refusal {
    const char *text;
    const char *message; // after "m.ir:"
} Refusal;

static void check_refusals(const Refusal *cases, int count) {
    for (int i = 0; i < count; i++)
        assert_string_equal(error_of(cases[i].text),
                            arena_print(&arena, "m.ir:%s", cases[i].message));
}

static void malformed_text_says_where_and_what(void **state) {
    (void)state;
    static const Refusal CASES[] = {
        {"", "1:1: expected 'graph', but the text is empty"},
        {" \n# nothing\n", "3:1: expected 'graph', but the text is empty"},
        {"def f(x):", "1:1: expected 'graph', found 'def'"},
        {"graph(x):", "1:7: expected a variable such as %x, found 'x'"},
        {"graph(%x %y):", "1:10: expected ',' or ')', found '%y'"},
        {"graph(%x)\n return (%x)", "2:2: expected ':', found 'return'"},
        {"graph(%x):\n", "2:1: expected a node or 'return', found the end of the text"},
        {"graph(%x):\n -> (%x)", "2:2: expected a node or 'return', found '->'"},
        {"graph(%x):\n %y = neg(%x)", "2:7: expected an operator such as aten::add, found 'neg'"},
        {"graph(%x):\n %y = aten::neg(1)", "2:17: expected a variable such as %x, found '1'"},
        {"graph(%x):\n %y = a::b[k=1, k=2]()", "2:17: the attribute 'k' is given twice"},
        {"graph(%é):\n %é = a::b()",
         "2:2: expected a new name, found %é, which line 1 already defines"},
        {"graph(%é): return (%y)", "1:20: %y is not defined before this use"},
        {"graph():\n %y = a::b(%y)", "2:12: %y is not defined before this use"},
        {"graph():\n = a::b() block0(%i): -> ()\n return (%i)",
         "3:10: %i is used outside the block that defines it (line 2)"},
        {"graph(): return () graph", "1:20: expected the end of the text, found 'graph'"},
        {"graph(): return ()\nwith a::b_0 = graph(): return ()",
         "2:6: no node named a::b_0 is waiting for a body"},
        {"graph(%x): = a::b_0() return ()\nwith a::b_0 = graph(): return (%x)",
         "2:32: %x is not defined before this use"},
        {"graph(%x : Tensr):", "1:12: expected a type, found 'Tensr'"},
        {"graph(%x : Float(-1)):", "1:18: expected a size, found '-1'"},
        {"graph(%x : Float(2, 3, strides=[1])):",
         "1:17: expected as many strides as sizes (2), found 1"},
        {"graph(%x : Float(99999999999999999999)):",
         "1:18: expected an int that fits in 64 bits, found 99999999999999999999"},
    };
    check_refusals(CASES, COUNT_OF(CASES));
}

static void bad_constants_say_where_and_what(void **state) {
    (void)state;
    const Refusal cases[] = {
        {with_constant("int", "1.5"), "3:1: expected a value of type int, found one of type float"},
        {with_constant("bool", "2"), "3:1: expected a value of type bool, found one of type int"},
        {with_constant("int[]", "[1, 'a']"),
         "3:5: expected a value of type int, found one of type str"},
        {with_constant("(int, int)", "(1,)"),
         "3:1: expected a tuple of length 2, found one of length 1"},
        {with_constant("", "1e999"), "3:1: expected a float that fits in 64 bits, found 1e999"},
        {with_constant("", "true"), "3:1: expected a value, found 'true'"},
        {with_constant("", "\"abc"),
         "3:1: expected a \" to close this string, found the end of the line"},
        {with_constant("", "\"a\\q\""),
         "3:3: expected an escape such as \\n, \\\\, \\x41 or \\101 after the backslash"},
        {with_constant("Float(64)", "<Tensor>"),
         "3:1: expected a tensor's elements, found a placeholder: PyTorch leaves large constants "
         "out of the text; make this tensor an input of the graph"},
        {with_constant("Float(1000000, 1000000)", "{1}"),
         "3:1: expected as many elements as the tensor's sizes give (1000000000000), found 1"},
        {with_constant("", "1 2 [ CPULongType{99999999999,99999999999} ]"),
         "3:18: a tensor has more than the limit of 2^48 elements"},
        {with_constant("Float(2)", "1 2 [ CPULongType{2} ]"),
         "3:1: expected a value of type Float(2), found a Long tensor of sizes [2]"},
        {with_constant("", "1 300 [ CPUByteType{2} ]"),
         "3:3: expected an element that uint8 can hold"},
        {with_constant("", "(1,.,.) = 1 (3,.,.) = 2 [ CPULongType{2,1,1} ]"),
         "3:13: this matrix does not fit the tensor's sizes"},
    };
    check_refusals(cases, COUNT_OF(cases));
}

static void other_encodings_and_characters_are_named(void **state) {
    (void)state;
    const Refusal cases[] = {
        {"\xff\xfeg", "1:1: expected UTF-8, found UTF-16 or UTF-32; save the text as UTF-8"},
        {"graph():\n# caf\xe9\n",
         "2:6: expected UTF-8, found the byte 0xE9; save the text as UTF-8"},
        {with_constant("str", "“cpu”"),
         "3:1: expected a value, found a typographic quote (U+201C); use a plain \""},
        {"graph(%x\u00a0: int):",
         "1:9: expected ',' or ')', found a no-break space (U+00A0); use a plain space"},
        {with_constant("int", "−1"), "3:1: expected a value, found the character U+2212"},
    };
    check_refusals(cases, COUNT_OF(cases));
    assert_string_equal(
        error_of_bytes("g\0r\0", 4),
        "m.ir:1:2: expected UTF-8 text, found a NUL byte; is this a binary or UTF-16 file?");
}

static void nodes_of_the_wrong_form_are_refused(void **state) {
    (void)state;
    static const Refusal CASES[] = {
        {"graph(%c):\n%y = prim::If(%c) block0(): -> (%c) return ()",
         "2:6: prim::If: expected 2 blocks, found 1"},
        {"graph(%c):\n%y = prim::If(%c) block0(): -> (%c) block1(): -> () return ()",
         "2:6: prim::If: expected 1 result in block1, found 0"},
        {"graph(%c):\n= prim::Loop(%c) block0(%i): -> (%c) return ()",
         "2:3: prim::Loop: expected 2 inputs (a trip count, a condition and one for each output), "
         "found 1"},
        {"graph(%c):\n= prim::Loop(%c, %c) block0(): -> (%c) return ()",
         "2:3: prim::Loop: expected 1 parameter in block0, found 0"},
        {"graph():\n= prim::Constant[value=1]() return ()",
         "2:3: prim::Constant: expected 1 output, found 0"},
        {"graph(%x):\n= a::b_0(%x) return () with a::b_0 = graph(): return ()",
         "2:3: a::b_0: expected 1 parameter in its body, found 0"},
    };
    check_refusals(CASES, COUNT_OF(CASES));
}

static void run_verifier(void *graph) {
    graph_verify(graph);
}

static void the_verifier_catches_a_broken_pass(void **state) {
    (void)state;
    Graph *graph = parse(CLEAN);
    graph->body.results.items[0] = find(graph, "w");
    assert_int_equal(attempt(run_verifier, graph), TENON_ERROR_SYNTAX);
    assert_string_equal(tenon_last_error(),
                        "m.ir:1:1: graph: %w is used outside the block that defines it");
    graph->body.nodes.items[1] = graph->body.nodes.items[0];
    assert_int_equal(attempt(run_verifier, graph), TENON_ERROR_SYNTAX);
    assert_string_equal(tenon_last_error(), "m.ir:3:16: prim::Constant: %go is defined twice");

    graph = parse(CLEAN);
    graph->body.nodes.items[0] = graph->body.nodes.items[1];
    assert_int_equal(attempt(run_verifier, graph), TENON_ERROR_SYNTAX);
    assert_string_equal(tenon_last_error(),
                        "m.ir:4:17: prim::Loop: %go is not defined before this use");
}

static void every_truncated_text_is_an_error(void **state) {
    (void)state;
    for (size_t length = 0; length < strlen(CLEAN) - 1; length++)
        assert_memory_equal(error_of_bytes(CLEAN, length), "m.ir:", 5);
}

// ---- Size ----

static const char *nested_blocks(int depth) {
    return arena_print(&arena, "graph():%s%s return ()", repeat("\n= a::b() block0():", depth),
                       repeat(" -> ()", depth));
}

static void nesting_is_bounded(void **state) {
    (void)state;
    assert_int_equal(parse(nested_blocks(MAX_NESTING))->body.nodes.count, 1);
    const Refusal cases[] = {
        {nested_blocks(100000), "202:16: blocks nest deeper than the limit of 200"},
        {with_type(repeat("(", 100000)), "1:213: types nest deeper than the limit of 200"},
        {with_type(arena_print(&arena, "int%s", repeat("?", 100000))),
         "1:216: types nest deeper than the limit of 200"},
        {with_constant("", repeat("[", 100000)),
         "3:202: literals nest deeper than the limit of 200"},
    };
    check_refusals(cases, COUNT_OF(cases));
}

// On one line, where finding each column afresh would be quadratic.
static void a_hundred_thousand_nodes_parse(void **state) {
    (void)state;
    Text text = {.arena = &arena};
    text_print(&text, "graph(%%0):");
    for (int i = 0; i < 100000; i++)
        text_print(&text, " %%%d = aten::neg(%%%d)", i + 1, i);
    text_print(&text, " return (%%100000)");
    Graph *graph = parse(text_string(&text));
    assert_int_equal(graph->body.nodes.count, 100000);
    assert_int_equal(producer(graph, "100000")->inputs.items[0], find(graph, "99999"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(malformed_text_says_where_and_what),
        TEST(bad_constants_say_where_and_what),
        TEST(other_encodings_and_characters_are_named),
        TEST(nodes_of_the_wrong_form_are_refused),
        TEST(the_verifier_catches_a_broken_pass),
        TEST(every_truncated_text_is_an_error),
        TEST(nesting_is_bounded),
        TEST(a_hundred_thousand_nodes_parse),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
