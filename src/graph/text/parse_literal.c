// Reads the values of attributes: numbers, strings, lists and tuples. PyTorch prints the bool True
// as 1, so the wanted type travels down with the recursion, and each leaf is converted to it.
#include "graph/names.h"
#include "graph/text/parse.h"

#include <string.h>

static Literal parse_nested_literal(Scanner *scanner, const Type *wanted, int depth);

static bool admits_anything(const Type *type) {
    return strcmp(type->text, "Any") == 0 || starts_with(type->text, "Union(");
}

bool type_has_literals(const Type *type) {
    if (type->kind == TYPE_OTHER)
        return admits_anything(type);
    for (int i = 0; i < type->item_count; i++)
        if (!type_has_literals(type->items[i]))
            return false;
    if (type->kind == TYPE_TENSOR)
        return (type->has_dtype && !dtype_is_complex(type->dtype)) ||
               starts_with(type->text, "Tensor");
    return true;
}

// A list or tuple is judged by its first leaf.
bool parse_sees_literal(const Scanner *scanner) {
    Scanner ahead = *scanner;
    while (!parse_sees_tensor(&ahead) && (scan_accept(&ahead, "[") || scan_accept(&ahead, "(")))
        continue;
    if (scan_sees(&ahead, "<"))
        return false;
    return !scan_word_length(&ahead) || scan_sees_numeral(&ahead) || parse_sees_tensor(&ahead) ||
           scan_sees(&ahead, "True") || scan_sees(&ahead, "False") || scan_sees(&ahead, "None") ||
           scan_sees(&ahead, "annotate");
}

static _Noreturn void fail_mismatch(const Scanner *scanner, Position at, const Type *wanted,
                                    const char *found) {
    scan_fail(scanner, at, "expected a value of type %s, found one of type %s", wanted->text,
              found);
}

static Datum parse_number(Scanner *scanner, const Type *wanted) {
    Numeral numeral = scan_numeral(scanner);
    if (!numeral.is_integer || (wanted && wanted->kind == TYPE_FLOAT))
        return (Datum){TENON_KIND_FLOAT, .scalar.f64 = numeral.real};
    if (wanted && wanted->kind == TYPE_BOOL && (numeral.integer == 0 || numeral.integer == 1))
        return (Datum){TENON_KIND_BOOL, .scalar.bits = numeral.integer == 1};
    return (Datum){TENON_KIND_INT, .scalar.i64 = numeral.integer};
}

bool parse_word_or_string(Scanner *scanner, Datum *value) {
    if (scan_sees_string(scanner)) {
        Text string = scan_string(scanner);
        *value = datum_constant_string(scanner->arena, string.bytes, string.length);
        return true;
    }
    *value = (Datum){0};
    if (scan_accept(scanner, "None"))
        return true;
    *value = (Datum){TENON_KIND_BOOL, .scalar.bits = scan_accept(scanner, "True")};
    return value->scalar.truth || scan_accept(scanner, "False");
}

static Literal parse_leaf(Scanner *scanner, const Type *wanted) {
    if (parse_sees_tensor(scanner)) {
        const Type *any = type_simple(TYPE_TENSOR);
        return (Literal){parse_tensor(scanner, wanted ? wanted : any), any};
    }
    Datum value;
    if (scan_sees_numeral(scanner))
        value = parse_number(scanner, wanted);
    else if (scan_sees(scanner, "<Tensor"))
        scan_fail(scanner, scanner->position,
                  "expected a tensor's elements, found a placeholder: PyTorch leaves large "
                  "constants out of the text; make this tensor an input of the graph");
    else if (!parse_word_or_string(scanner, &value))
        scan_fail_expected(scanner, "a value");
    return (Literal){value, type_of_scalar(value.kind)};
}

static const Type *wanted_item(const Type *wanted, int index) {
    if (!wanted)
        return NULL;
    if (wanted->kind == TYPE_LIST)
        return wanted->items[0];
    return index < wanted->item_count ? wanted->items[index] : NULL;
}

static const Type *type_of_list(Arena *arena, const Type *const *items, int count) {
    const Type *common = count ? items[0] : type_simple(TYPE_OTHER);
    for (int i = 1; i < count; i++)
        if (strcmp(items[i]->text, items[0]->text) != 0)
            common = type_simple(TYPE_OTHER);
    return type_compound(arena, TYPE_LIST, &common, 1);
}

static Literal parse_sequence(Scanner *scanner, const Type *wanted, int depth) {
    Arena *arena = scanner->arena;
    Position start = scanner->position;
    bool is_list = scan_sees(scanner, "[");
    if (wanted && wanted->kind != (is_list ? TYPE_LIST : TYPE_TUPLE))
        fail_mismatch(scanner, start, wanted, is_list ? "list" : "tuple");
    scan_expect(scanner, is_list ? "[" : "(");
    ARRAY(Datum) values = {0};
    ARRAY(const Type *) types = {0};
    while (scan_item(scanner, values.count, is_list ? "]" : ")")) {
        Literal item = parse_nested_literal(scanner, wanted_item(wanted, values.count), depth + 1);
        PUSH(arena, values, item.value);
        PUSH(arena, types, item.type);
    }
    if (wanted && !is_list && wanted->item_count != values.count)
        scan_fail(scanner, start, "expected a tuple of length %d, found one of length %d",
                  wanted->item_count, values.count);
    Kind kind = is_list ? TENON_KIND_LIST : TENON_KIND_TUPLE;
    Literal sequence = {datum_constant_sequence(arena, kind, values.count), wanted};
    for (int i = 0; i < values.count; i++)
        sequence.value.list->items[i] = values.items[i];
    if (!wanted)
        sequence.type = is_list ? type_of_list(arena, types.items, types.count)
                                : type_compound(arena, TYPE_TUPLE, types.items, types.count);
    parse_check_depth(scanner, sequence.type->depth, "literals");
    return sequence;
}

// `annotate(List[int], [])`, which is how PyTorch gives an empty list its type.
static Literal parse_annotated(Scanner *scanner, const Type *wanted, int depth) {
    scan_expect(scanner, "(");
    Position start = scanner->position;
    const Type *annotation = parse_type(scanner);
    if (!wanted && !type_has_literals(annotation))
        scan_fail(scanner, start, "expected a type that has literals, found %s", annotation->text);
    scan_expect(scanner, ",");
    Literal literal = parse_nested_literal(scanner, wanted ? wanted : annotation, depth + 1);
    scan_expect(scanner, ")");
    return literal;
}

static Literal parse_nested_literal(Scanner *scanner, const Type *wanted, int depth) {
    parse_check_depth(scanner, depth, "literals");
    if (scan_accept(scanner, "annotate"))
        return parse_annotated(scanner, wanted, depth);
    const Type *inner = wanted;
    while (inner && inner->kind == TYPE_OPTIONAL)
        inner = scan_sees(scanner, "None") ? NULL : inner->items[0];
    if (inner && admits_anything(inner))
        inner = NULL;

    Position start = scanner->position;
    bool opens = scan_sees(scanner, "[") || scan_sees(scanner, "(");
    bool is_sequence = opens && !parse_sees_tensor(scanner);
    Literal literal =
        is_sequence ? parse_sequence(scanner, inner, depth) : parse_leaf(scanner, inner);
    bool is_number = inner && inner->kind == TYPE_NUMBER && kind_is_number(literal.value.kind);
    if (inner && inner->kind != literal.type->kind && !is_number)
        fail_mismatch(scanner, start, wanted, literal.type->text);
    return (Literal){literal.value, wanted ? wanted : literal.type};
}

Literal parse_literal(Scanner *scanner, const Type *wanted) {
    return parse_nested_literal(scanner, wanted, 0);
}
