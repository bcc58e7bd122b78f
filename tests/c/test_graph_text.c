// The parser, printer and verifier of Graph text. tests/graphs/pytorch_*.ir were printed by
// PyTorch 2.14.
#include "graph/graph.h"

#include <locale.h>
#include <math.h>
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

static Arena arena;

static int free_arena(void **state) {
    (void)state;
    arena_free(&arena);
    return 0;
}

typedef struct Parsing {
    const char *text;
    size_t length;
    Graph *graph;
} Parsing;

static void run_parser(void *context) {
    Parsing *parsing = context;
    parsing->graph = graph_parse(&arena, parsing->text, parsing->length, "m.ir");
}

static Graph *parse_once(const char *text) {
    Parsing parsing = {.text = text, .length = strlen(text)};
    if (attempt(run_parser, &parsing) != TENON_OK)
        fail_msg("%s", tenon_last_error());
    return parsing.graph;
}

static const char *print(const Graph *graph) {
    Text text = {.arena = &arena};
    graph_print(graph, &text);
    return text_string(&text);
}

// Every graph that a test parses must also survive printing.
static Graph *parse(const char *text) {
    Graph *graph = parse_once(text);
    const char *printed = print(graph);
    assert_string_equal(print(parse_once(printed)), printed);
    return graph;
}

static Graph *load(const char *name) {
    FILE *file = fopen(arena_print(&arena, "tests/graphs/pytorch_%s.ir", name), "rb");
    enum { MOST_BYTES = 1 << 16 };
    char *text = arena_alloc(&arena, MOST_BYTES + 1);
    size_t length = file ? fread(text, 1, MOST_BYTES, file) : 0;
    if (file)
        fclose(file);
    assert_in_range(length, 1, MOST_BYTES - 1);
    return parse(text);
}

static const char *error_of_bytes(const char *text, size_t length) {
    Parsing parsing = {.text = text, .length = length};
    assert_int_equal(attempt(run_parser, &parsing), TENON_ERROR_SYNTAX);
    return tenon_last_error();
}

static const char *error_of(const char *text) {
    return error_of_bytes(text, strlen(text));
}

static int find(const Graph *graph, const char *name) {
    for (int i = 0; i < graph->variables.count; i++)
        if (strcmp(graph->variables.items[i].name, name) == 0)
            return i;
    fail_msg("no variable %s", name);
    return NONE;
}

static const Node *producer(const Graph *graph, const char *name) {
    return graph->variables.items[find(graph, name)].producer;
}

static const Datum *constant(const Graph *graph, const char *name) {
    return graph_constant(graph, find(graph, name));
}

static const char *with_type(const char *type) {
    return arena_print(&arena, "graph(%%x : %s):\n  return (%%x)\n", type);
}

static const Type *type_of(const char *type) {
    return parse(with_type(type))->variables.items[0].type;
}

// The value starts at line 3, column 1.
static const char *with_constant(const char *type, const char *value) {
    return arena_print(&arena, "graph():\n%%c%s%s = prim::Constant[value=\n%s]()\nreturn (%%c)",
                       *type ? " : " : "", type, value);
}

// Gives the value after a trip through the printer.
static const Datum *value_of(const char *type, const char *value) {
    return graph_constant(parse(print(parse(with_constant(type, value)))), 0);
}

static double element(const Datum *value, int position) {
    const TensorObject *tensor = value->tensor;
    int64_t offset = layout_offset(&tensor->layout, position);
    return scalar_to_double(tensor->dtype, scalar_load(tensor->dtype, tensor->data, offset));
}

static const char *repeat(const char *piece, int count) {
    Text text = {.arena = &arena};
    for (int i = 0; i < count; i++)
        text_print(&text, "%s", piece);
    return text_string(&text);
}

// ---- Structure ----

static const char CLEAN[] = "graph(%x : Float(4, 8),\n"
                            "      %n : int):\n"
                            "  %go : bool = prim::Constant[value=1]()\n"
                            "  %y : Tensor = prim::Loop(%n, %go, %x) # f.py:3:4\n"
                            "    block0(%i : int, %z : Tensor):\n"
                            "      %w : Tensor = aten::mul(%z, %i) # my dir/f.py:4:12\n"
                            "      prim::Print(%w)\n"
                            "      -> (%go, %w)\n"
                            "  return (%y)\n";

static void a_graph_has_the_structure_of_its_text(void **state) {
    (void)state;
    Graph *graph = parse(CLEAN);
    assert_string_equal(print(graph), CLEAN);
    assert_int_equal(graph->body.parameters.count, 2);
    assert_int_equal(graph->body.nodes.count, 2);
    assert_int_equal(graph->body.results.items[0], find(graph, "y"));
    const Block *body = &producer(graph, "y")->blocks.items[0];
    assert_int_equal(body->parameters.items[1], find(graph, "z"));
    assert_int_equal(body->nodes.items[0]->inputs.items[1], find(graph, "i"));
    assert_int_equal(body->nodes.items[1]->outputs.count, 0);
    assert_null(constant(graph, "z"));
    assert_null(constant(graph, "w"));
    assert_string_equal(node_describe(&arena, graph, body->nodes.items[0]),
                        "my dir/f.py:4:12: aten::mul");
    assert_string_equal(node_describe(&arena, graph, body->nodes.items[1]),
                        "m.ir:7:7: prim::Print");
}

static const char *replace_all(const char *text, const char *from, const char *to) {
    Text result = {.arena = &arena};
    for (const char *found; (found = strstr(text, from)); text = found + strlen(from))
        text_print(&result, "%.*s%s", (int)(found - text), text, to);
    text_print(&result, "%s", text);
    return text_string(&result);
}

static void the_way_a_text_was_saved_changes_nothing(void **state) {
    (void)state;
    const char *variants[] = {
        replace_all(CLEAN, "\n", "\r\n"),
        replace_all(CLEAN, "\n", "\r"),
        replace_all(CLEAN, "\n", " \t \n"),
        replace_all(CLEAN, "\n", "\n\n  # a remark:1\n\n"),
        replace_all(CLEAN, "  ", "\t"),
        replace_all(CLEAN, "  ", ""),
        replace_all(CLEAN, " : ", ":"),
        replace_all(CLEAN, "[value=1]()", "[ value = 1 ] ( )  # always true"),
        replace_all(CLEAN, "(%y)\n", "(%y)"),
        replace_all(CLEAN, "(%y)", "%y"),
        replace_all(CLEAN, "prim::Print", " = prim::Print"),
        arena_print(&arena, "\xef\xbb\xbf%s", CLEAN),
        arena_print(&arena, "\n\n    %s", CLEAN),
    };
    for (int i = 0; i < COUNT_OF(variants); i++)
        assert_string_equal(print(parse(variants[i])), CLEAN);
    assert_int_equal(producer(parse(variants[0]), "w")->line, 6);
    assert_int_equal(producer(parse(variants[1]), "w")->line, 6);
}

static void hand_typed_text_needs_no_types(void **state) {
    (void)state;
    Graph *graph = parse("graph(%a, %größe):\n"
                         "  %one = prim::Constant[value=1]()\n"
                         "  %half : Tensor = prim::Constant[value=0.5]()\n"
                         "  %sizes = prim::Constant[value=[2, 3]]()\n"
                         "  %pair = prim::Constant[value=(True, 'a')]()\n"
                         "  %none = prim::Constant()\n"
                         "  %c = aten::add(%a, %größe, %one)\n"
                         "  return %c, %a");
    assert_string_equal(print(graph),
                        "graph(%a : Tensor,\n"
                        "      %größe : Tensor):\n"
                        "  %one : int = prim::Constant[value=1]()\n"
                        "  %half : float = prim::Constant[value=0.5]()\n"
                        "  %sizes : int[] = prim::Constant[value=[2, 3]]()\n"
                        "  %pair : (bool, str) = prim::Constant[value=(True, \"a\")]()\n"
                        "  %none : NoneType = prim::Constant()\n"
                        "  %c : Tensor = aten::add(%a, %größe, %one)\n"
                        "  return (%c, %a)\n");
    assert_int_equal(constant(graph, "none")->kind, TENON_KIND_NONE);
    assert_string_equal(print(parse("graph(): return ()")), "graph():\n  return ()\n");
}

static void nested_subgraphs_get_their_own_bodies_and_names(void **state) {
    (void)state;
    Graph *graph = parse("graph(%x):\n"
                         "  %a = prim::Group_0(%x)\n"
                         "  %b = prim::Group_1(%a)\n"
                         "  return (%b)\n"
                         "with prim::Group_0 = graph(%x): %a = prim::Group_0(%x) return (%a)\n"
                         "with prim::Group_0 = graph(%x): %a = aten::sin(%x) return (%a)\n"
                         "with prim::Group_1 = graph(%x): %a = aten::cos(%x) return (%a)\n");
    const Node *inner = producer(graph, "a")->blocks.items[0].nodes.items[0];
    assert_true(inner->is_subgraph);
    assert_ptr_equal(inner->blocks.items[0].nodes.items[0], producer(graph, "a.2"));
    assert_string_equal(producer(graph, "a.2")->kind, "aten::sin");
    assert_string_equal(producer(graph, "b")->blocks.items[0].nodes.items[0]->kind, "aten::cos");
}

// ---- What PyTorch prints ----

static void pytorch_optimized_graphs_parse(void **state) {
    (void)state;
    Graph *graph = load("optimized");
    const Node *group = producer(graph, "29");
    assert_true(group->is_subgraph);
    assert_int_equal(group->blocks.items[0].nodes.count, 9);
    assert_int_equal(node_attribute(producer(graph, "18"), "chunks")->scalar.i64, 4);
    assert_null(node_attribute(producer(graph, "18"), "size"));
    assert_true(producer(graph, "61")->attributes.items[0].is_verbatim);
    assert_int_equal(constant(graph, "76")->kind, TENON_KIND_NONE);

    const Node *profile = producer(load("profiled"), "15");
    assert_string_equal(node_attribute(profile, "profiled_type")->string->text,
                        "Float(2, 8, strides=[8, 1], requires_grad=0, device=cpu)");
    assert_int_equal(producer(load("differentiable"), "12")->blocks.items[0].results.count, 1);
}

static void pytorch_scripted_graphs_parse(void **state) {
    (void)state;
    Graph *graph = load("scripted");
    assert_int_equal(constant(graph, "17")->kind, TENON_KIND_BOOL);
    assert_true(constant(graph, "17")->scalar.truth);
    assert_string_equal(constant(graph, "138")->string->text, "cpu");
    assert_true(constant(graph, "74")->scalar.f64 == 1e-5);
    assert_int_equal(constant(graph, "37")->string->length, 4);
    assert_memory_equal(constant(graph, "37")->string->text, "hi\1\0", 4);
    assert_string_equal(constant(graph, "135")->list->items[2].string->text, "a\n\"\\é\t'");
    assert_true(producer(graph, "87")->attributes.items[0].is_verbatim);
    assert_string_equal(constant(graph, "87")->string->text, "0.+2.j");
    assert_string_equal(constant(graph, "107")->string->text, "__torch__.Col.R");
}

static void pytorch_traced_graphs_parse(void **state) {
    (void)state;
    Graph *graph = load("traced");
    assert_string_equal(producer(graph, "input")->place, "torch/nn/modules/linear.py:134:0");
    assert_string_equal(node_attribute(producer(graph, "bias"), "name")->string->text, "bias");
    assert_string_equal(producer(graph, "4")->kind, "prim::PythonOp");
    assert_string_equal(node_attribute(producer(graph, "4"), "call")->string->text, "F(2)");
    assert_int_equal(constant(graph, "5")->tensor->layout.rank, 0);
    assert_int_equal(constant(graph, "8")->tensor->layout.rank, 1);
    assert_int_equal(constant(graph, "16")->tensor->dtype, TENON_FLOAT64);
}

static void pytorch_frozen_tensors_have_their_values(void **state) {
    (void)state;
    Graph *graph = load("frozen");
    assert_true(element(constant(graph, "56"), 0) == 2);
    assert_true(element(constant(graph, "self.b"), 1) == 2);
    assert_true(element(constant(graph, "self.g"), 2) == 3e-4F);
    assert_true(element(constant(graph, "self.k"), 3) == 10000.5);
    assert_true(isnan(element(constant(graph, "self.h"), 0)));
    assert_true(element(constant(graph, "self.h"), 1) == -INFINITY);
    assert_int_equal(constant(graph, "self.m")->tensor->dtype, TENON_BOOL);
    assert_int_equal(constant(graph, "self.d")->tensor->dtype, TENON_FLOAT16);
    assert_int_equal(constant(graph, "self.n")->tensor->layout.sizes[0], 2);
    assert_int_equal(tenon_value_count(constant(graph, "self.n")), 0);
}

// ---- Types ----

static void types_take_todays_spelling(void **state) {
    (void)state;
    static const struct {
        const char *written;
        const char *text;
        TypeKind kind;
    } CASES[] = {
        {"Float(128:1, device=cpu)", "Float(128, strides=[1], device=cpu)", TYPE_TENSOR},
        {"Half(*,SS(-2),device=cuda:1)", "Half(*, SS(-2), device=cuda:1)", TYPE_TENSOR},
        {"Dynamic", "Tensor", TYPE_TENSOR},
        {"List[Optional[int]]", "int?[]", TYPE_LIST},
        {"int[]?", "int[]?", TYPE_OPTIONAL},
        {"Tuple[int,(Tensor)]", "(int, (Tensor))", TYPE_TUPLE},
        {"NamedTuple(a:int)", "NamedTuple(a : int)", TYPE_TUPLE},
        {"Dict[str,int[]]", "Dict(str, int[])", TYPE_OTHER},
        {"__torch__.M", "__torch__.M", TYPE_OTHER},
        {"None", "NoneType", TYPE_NONE},
        {"Scalar", "Scalar", TYPE_NUMBER},
        {"SymInt", "SymInt", TYPE_INT},
        {"Device", "Device", TYPE_STRING},
    };
    for (int i = 0; i < COUNT_OF(CASES); i++) {
        assert_string_equal(type_of(CASES[i].written)->text, CASES[i].text);
        assert_int_equal(type_of(CASES[i].written)->kind, CASES[i].kind);
    }
    assert_int_equal(type_of("(int, float[])")->items[1]->items[0]->kind, TYPE_FLOAT);
}

static void a_tensor_type_has_a_layout_when_its_sizes_are_known(void **state) {
    (void)state;
    const Type *type = type_of("BFloat16(4:1, 8:4)");
    assert_true(type->has_dtype);
    assert_int_equal(type->dtype, TENON_BFLOAT16);
    assert_true(layout_equal(type->layout, &(Layout){2, {4, 8}, {1, 4}}));
    assert_true(layout_equal(type_of("Long(4, 8)")->layout, &(Layout){2, {4, 8}, {8, 1}}));
    assert_int_equal(type_of("Float(requires_grad=0)")->layout->rank, 0);
    assert_false(type_of("ComplexFloat(2)")->has_dtype);
    assert_int_equal(type_of("ComplexFloat(2)")->kind, TYPE_TENSOR);
    assert_true(type_of("FloatTensor(device=cpu)")->has_dtype);

    assert_null(type_of("FloatTensor(device=cpu)")->layout);
    assert_null(type_of("Tensor(requires_grad=1)")->layout);
    assert_null(type_of("Float(4, *)")->layout);
    assert_null(type_of("Float(9223372036854775807, 9223372036854775807)")->layout);
    assert_null(type_of("Float(1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1)")->layout);
}

// ---- Literals ----

static void constants_are_converted_to_their_types(void **state) {
    (void)state;
    assert_true(value_of("float", "2")->scalar.f64 == 2);
    assert_int_equal(value_of("Scalar", "2")->kind, TENON_KIND_INT);
    assert_int_equal(value_of("Scalar", "2.")->kind, TENON_KIND_FLOAT);
    assert_int_equal(value_of("Scalar", "True")->kind, TENON_KIND_BOOL);
    assert_int_equal(value_of("bool[]", "[1, 0]")->list->items[1].kind, TENON_KIND_BOOL);
    assert_int_equal(value_of("(int, float?)", "(1, 2)")->list->items[1].kind, TENON_KIND_FLOAT);
    assert_int_equal(value_of("int?[]", "[1, None]")->list->items[1].kind, TENON_KIND_NONE);
    assert_int_equal(value_of("(int)", "(7,)")->list->items[0].scalar.i64, 7);
    assert_true(value_of("int", "-9223372036854775808")->scalar.i64 == INT64_MIN);
    assert_string_equal(value_of("str", "\"\\x41\\101#é\"")->string->text, "AA#é");
    assert_string_equal(print(parse(with_constant("", "annotate(List[float], [])"))),
                        "graph():\n"
                        "  %c : float[] = prim::Constant[value=annotate(List[float], [])]()\n"
                        "  return (%c)\n");
}

static void floats_survive_printing_bit_for_bit(void **state) {
    (void)state;
    static const struct {
        const char *text;
        double number;
    } CASES[] = {{"1.", 1},         {"-0.", -0.0},
                 {"1e-05", 1e-5},   {".5", 0.5},
                 {"inf", INFINITY}, {"-inf", -INFINITY},
                 {"nan", NAN},      {"5e-324", 5e-324},
                 {"1e+22", 1e22},   {"0.30000000000000004", 0.1 + 0.2}};
    for (int i = 0; i < COUNT_OF(CASES); i++) {
        const Datum *value = value_of("", CASES[i].text);
        assert_int_equal(value->kind, TENON_KIND_FLOAT);
        assert_memory_equal(&value->scalar.f64, &CASES[i].number, sizeof(double));
    }
    uint64_t bits = 1;
    for (int i = 0; i < 500; i++) {
        bits = bits * 6364136223846793005U + 1442695040888963407U;
        Scalar number = {.bits = bits & ~((uint64_t)1 << 52)}; // an even exponent is finite
        const char *text = arena_print(&arena, "%.17e", number.f64);
        assert_int_equal(value_of("float", text)->scalar.bits, number.bits);
    }
}

static void numbers_ignore_the_locale(void **state) {
    (void)state;
    if (!setlocale(LC_NUMERIC, "de_DE.UTF-8"))
        skip();
    double number = value_of("float", "1.5")->scalar.f64;
    const char *by_the_locale = arena_print(&arena, "%.1f", number);
    setlocale(LC_NUMERIC, "C");
    assert_string_equal(by_the_locale, "1,5");
}

static void tensor_constants_are_exact(void **state) {
    (void)state;
    const Datum *floats = value_of("", "0.1 16777215 -0 1e-45 [ CPUFloatType{2,2} ]");
    assert_true(element(floats, 0) == 0.1F && element(floats, 1) == 16777215);
    assert_true(signbit(element(floats, 2)) && element(floats, 3) == 1e-45F);
    const Datum *large = value_of("Long()", "{9223372036854775807}");
    assert_true(*(int64_t *)large->tensor->data == INT64_MAX);
    assert_true(element(value_of("", "1.0000e+10 1 [ CPULongType{2} ]"), 0) == 1e10);
    assert_int_equal(value_of("Tensor", "{2}")->tensor->dtype, TENON_INT64);
    assert_int_equal(value_of("Tensor", "{2.}")->tensor->dtype, TENON_FLOAT64);
    const char *many = arena_print(&arena, "%s7 [ CPUCharType{100} ]", repeat("-3 ", 99));
    assert_true(element(value_of("", many), 99) == 7);
}

static void tensor_elements_land_in_their_places(void **state) {
    (void)state;
    const Datum *matrices = value_of("", "(1,1,.,.) = 0 1 (2,1,.,.) = 4 5 (1,2,.,.) = 2 3 "
                                         "(2,2,.,.) = 6 7 [ CPULongType{2,2,1,2} ]");
    for (int i = 0; i < 8; i++)
        assert_true(element(matrices, i) == i);
    const Datum *row = value_of("", "Columns 1 to 2 1 2 Columns 3 to 3-3 [ CPUIntType{1,3} ]");
    assert_true(element(row, 1) == 2 && element(row, 2) == -3);
    const Datum *transposed =
        value_of("Byte(2, 2, strides=[1, 2])", "1 2 3 4 [ CPUByteType{2,2} ]");
    assert_memory_equal(transposed->tensor->data, "\1\3\2\4", 4);
    const Datum *spread = value_of("Byte(2, strides=[99999999999])", "1 2 [ CPUByteType{2} ]");
    assert_memory_equal(spread->tensor->data, "\1\2", 2);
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

#define TEST(name) cmocka_unit_test_teardown(name, free_arena)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_graph_has_the_structure_of_its_text),
        TEST(the_way_a_text_was_saved_changes_nothing),
        TEST(hand_typed_text_needs_no_types),
        TEST(nested_subgraphs_get_their_own_bodies_and_names),
        TEST(pytorch_optimized_graphs_parse),
        TEST(pytorch_scripted_graphs_parse),
        TEST(pytorch_traced_graphs_parse),
        TEST(pytorch_frozen_tensors_have_their_values),
        TEST(types_take_todays_spelling),
        TEST(a_tensor_type_has_a_layout_when_its_sizes_are_known),
        TEST(constants_are_converted_to_their_types),
        TEST(floats_survive_printing_bit_for_bit),
        TEST(numbers_ignore_the_locale),
        TEST(tensor_constants_are_exact),
        TEST(tensor_elements_land_in_their_places),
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
