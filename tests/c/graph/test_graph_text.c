// The parser and printer of Graph text, on text that is valid. tests/graphs/pytorch_*.ir were
// printed by PyTorch 2.14.
#include "parsing.h"

#include <locale.h>
#include <math.h>
#include <stdio.h>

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

static const Datum *constant(const Graph *graph, const char *name) {
    return graph_constant(graph, find(graph, name));
}

static const Type *type_of(const char *type) {
    return parse(with_type(type))->variables.items[0].type;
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

// ---- Structure ----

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
    assert_true(type_of("ComplexFloat(2)")->has_dtype);
    assert_int_equal(type_of("ComplexFloat(2)")->dtype, TENON_COMPLEX64);
    assert_false(type_of("ComplexHalf(2)")->has_dtype);
    assert_int_equal(type_of("ComplexHalf(2)")->kind, TYPE_TENSOR);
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
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
