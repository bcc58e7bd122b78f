// Reads types. Each Type gets its text rebuilt in today's spelling, whether it was written as
// `Float(4:8, 8:1)`, `List[int]` or with odd spacing, so that equal types have equal text.
#include "graph/names.h"
#include "graph/text/parse.h"

#include <inttypes.h>
#include <string.h>

#define NAMED(type_kind, name)                                                                     \
    { .kind = TYPE_##type_kind, .text = (name) }

// The first of each kind is its usual name.
static const Type NAMED_TYPES[] = {
    NAMED(TENSOR, "Tensor"),     NAMED(BOOL, "bool"),          NAMED(BOOL, "SymBool"),
    NAMED(INT, "int"),           NAMED(INT, "SymInt"),         NAMED(INT, "ScalarType"),
    NAMED(INT, "Layout"),        NAMED(INT, "MemoryFormat"),   NAMED(FLOAT, "float"),
    NAMED(FLOAT, "SymFloat"),    NAMED(NUMBER, "Scalar"),      NAMED(STRING, "str"),
    NAMED(STRING, "Device"),     NAMED(NONE, "NoneType"),      NAMED(OTHER, "Any"),
    NAMED(OTHER, "complex"),     NAMED(OTHER, "Function"),     NAMED(OTHER, "Generator"),
    NAMED(OTHER, "Stream"),      NAMED(OTHER, "Storage"),      NAMED(OTHER, "QScheme"),
    NAMED(OTHER, "Quantizer"),   NAMED(OTHER, "Capsule"),      NAMED(OTHER, "PyObject"),
    NAMED(OTHER, "AnyEnumType"), NAMED(OTHER, "AnyClassType"),
};

static const struct {
    const char *name;
    TypeKind kind;
} SYNONYMS[] = {{"None", TYPE_NONE}, {"number", TYPE_NUMBER}, {"Dynamic", TYPE_TENSOR}};

// Types that take others as arguments, in round or square brackets.
static const struct {
    const char *name;
    TypeKind kind;
} GENERICS[] = {
    {"List", TYPE_LIST},    {"Optional", TYPE_OPTIONAL}, {"Tuple", TYPE_TUPLE},
    {"Dict", TYPE_OTHER},   {"Union", TYPE_OTHER},       {"NamedTuple", TYPE_TUPLE},
    {"Future", TYPE_OTHER}, {"Await", TYPE_OTHER},       {"RRef", TYPE_OTHER},
};

// How the names of PyTorch's other dtypes start.
static const char *const FOREIGN_DTYPES[] = {
    "Complex", "QInt", "QUInt", "UInt", "Bits", "Float8_", "Float4_",
    "Int1",    "Int2", "Int3",  "Int4", "Int5", "Int6",    "Int7",
};

static const Type *parse_nested_type(Scanner *scanner, int depth);

void parse_check_depth(const Scanner *scanner, int depth, const char *what) {
    if (depth > MAX_NESTING)
        scan_fail(scanner, scanner->position, "%s nest deeper than the limit of %d", what,
                  MAX_NESTING);
}

const Type *type_simple(TypeKind kind) {
    const Type *type = NAMED_TYPES;
    while (type->kind != kind)
        type++;
    return type;
}

const Type *type_of_scalar(Kind kind) {
    static const TypeKind TYPES[] = {[TENON_KIND_NONE] = TYPE_NONE,
                                     [TENON_KIND_BOOL] = TYPE_BOOL,
                                     [TENON_KIND_INT] = TYPE_INT,
                                     [TENON_KIND_FLOAT] = TYPE_FLOAT,
                                     [TENON_KIND_STRING] = TYPE_STRING};
    return type_simple(TYPES[kind]);
}

bool type_find_dtype(const char *name, DType *dtype) {
    for (int number = 0; number < DTYPE_LIMIT; number++) {
        if (name && dtype_exists(number) && !strcmp(name, dtype_torch_name((DType)number))) {
            *dtype = (DType)number;
            return true;
        }
    }
    return false;
}

static Type *new_type(Arena *arena, TypeKind kind, const char *text, const Type *const *items,
                      int count) {
    Type *type = NEW(arena, Type, 1);
    *type = (Type){.kind = kind, .text = text};
    for (int i = 0; i < count; i++)
        type->depth = (int)max_int(type->depth, items[i]->depth + 1);
    if (count) {
        type->items = arena_copy(arena, items, (size_t)count * sizeof(const Type *));
        type->item_count = count;
    }
    return type;
}

const Type *type_compound(Arena *arena, TypeKind kind, const Type *const *items, int count) {
    if (kind != TYPE_TUPLE) {
        const char *suffix = kind == TYPE_LIST ? "[]" : "?";
        return new_type(arena, kind, arena_print(arena, "%s%s", items[0]->text, suffix), items, 1);
    }
    Text text = {.arena = arena};
    text_print(&text, "(");
    for (int i = 0; i < count; i++)
        text_print(&text, "%s%s", i ? ", " : "", items[i]->text);
    text_print(&text, ")");
    return new_type(arena, kind, text_string(&text), items, count);
}

// ---- Tensors ----

// What stands in a tensor type's brackets. A size or stride that is not known is NONE.
typedef struct Details {
    ARRAY(int64_t) sizes;
    ARRAY(int64_t) strides;
    bool has_strides;
    Text size_text;   // each with ", " in front
    Text option_text; // likewise
} Details;

static int64_t parse_stride(Scanner *scanner) {
    return scan_accept(scanner, "*") ? NONE : scan_count(scanner, "a stride");
}

// `4`, `*` or `SS(-2)`, which in the 2020 spelling is followed by its stride: `4:8`.
static void parse_size(Scanner *scanner, Details *details) {
    int64_t size = NONE;
    if (scan_accept(scanner, "*")) {
        text_print(&details->size_text, ", *");
    } else if (scan_accept(scanner, "SS")) {
        scan_expect(scanner, "(");
        scan_expect(scanner, "-");
        text_print(&details->size_text, ", SS(-%" PRId64 ")", scan_count(scanner, "a number"));
        scan_expect(scanner, ")");
    } else {
        size = scan_count(scanner, "a size");
        text_print(&details->size_text, ", %" PRId64, size);
    }
    PUSH(scanner->arena, details->sizes, size);
    if (scan_accept(scanner, ":")) {
        details->has_strides = true;
        PUSH(scanner->arena, details->strides, parse_stride(scanner));
    }
}

static void parse_option(Scanner *scanner, Details *details) {
    if (scan_accept(scanner, "strides")) {
        scan_expect(scanner, "=");
        scan_expect(scanner, "[");
        details->has_strides = true;
        for (int i = 0; scan_item(scanner, i, "]"); i++)
            PUSH(scanner->arena, details->strides, parse_stride(scanner));
    } else if (scan_accept(scanner, "requires_grad")) {
        scan_expect(scanner, "=");
        text_print(&details->option_text, ", requires_grad=%" PRId64,
                   scan_count(scanner, "0 or 1"));
    } else if (scan_accept(scanner, "device")) {
        scan_expect(scanner, "=");
        text_print(&details->option_text, ", device=%s", scan_word(scanner, "a device"));
        if (scan_accept(scanner, ":"))
            text_print(&details->option_text, ":%" PRId64, scan_count(scanner, "a device's index"));
    } else {
        scan_fail_expected(scanner, "a size, 'strides', 'requires_grad' or 'device'");
    }
}

static Details parse_details(Scanner *scanner) {
    Details details = {.size_text.arena = scanner->arena, .option_text.arena = scanner->arena};
    Position start = scanner->position;
    scan_expect(scanner, "(");
    for (int i = 0; scan_item(scanner, i, ")"); i++) {
        if (scan_word_length(scanner) && !scan_sees(scanner, "SS"))
            parse_option(scanner, &details);
        else
            parse_size(scanner, &details);
    }
    if (details.has_strides && details.strides.count != details.sizes.count)
        scan_fail(scanner, start, "expected as many strides as sizes (%d), found %d",
                  details.sizes.count, details.strides.count);
    // As in PyTorch's own text, strides are given in full or not at all.
    EACH (int64_t, stride, details.strides)
        details.has_strides &= *stride != NONE;
    details.has_strides &= details.sizes.count > 0;
    return details;
}

static const char *print_details(Arena *arena, const char *name, const Details *details) {
    Text text = {.arena = arena};
    text_print(&text, "%s", text_string(&details->size_text));
    if (details->has_strides) {
        text_print(&text, ", strides=");
        text_print_ints(&text, details->strides.items, details->strides.count);
    }
    text_print(&text, "%s", text_string(&details->option_text));
    return arena_print(arena, "%s(%s)", name, text.length ? text.bytes + strlen(", ") : "");
}

// Sizes in a type are only a record of one run, so those that no tensor of Tenon's could have are
// not an error: the type just has no layout.
static const Layout *layout_of_details(Arena *arena, const Details *details) {
    int rank = details->sizes.count;
    const int64_t *strides = details->has_strides ? details->strides.items : NULL;
    if (rank > MAX_RANK || !layout_is_possible(rank, details->sizes.items, strides))
        return NULL;
    Layout layout = layout_row_major(rank, details->sizes.items);
    if (strides)
        memcpy(layout.strides, strides, (size_t)rank * sizeof *strides);
    return arena_copy(arena, &layout, sizeof layout);
}

// `Float(4, 8)`, `Float()` (no dimensions), `FloatTensor(device=cpu)` (any number of them),
// `Tensor(*, *)` and so on. Returns NULL if `name` starts no such type.
static const Type *parse_tensor_type(Scanner *scanner, const char *name) {
    const char *before_tensor = name_between(scanner->arena, name, "", "Tensor");
    Type type = {.kind = TYPE_TENSOR, .text = name};
    type.has_dtype = type_find_dtype(before_tensor ? before_tensor : name, &type.dtype);
    bool is_tensor = type.has_dtype || strcmp(name, "Tensor") == 0;
    for (int i = 0; i < COUNT_OF(FOREIGN_DTYPES); i++)
        is_tensor |= starts_with(name, FOREIGN_DTYPES[i]);
    if (!is_tensor)
        return NULL;
    if (scan_sees(scanner, "(")) {
        Details details = parse_details(scanner);
        type.text = print_details(scanner->arena, name, &details);
        if (details.sizes.count > 0 || !before_tensor)
            type.layout = layout_of_details(scanner->arena, &details);
    }
    if (scan_accept(scanner, "[Undefined]"))
        type.text = arena_print(scanner->arena, "%s[Undefined]", type.text);
    return arena_copy(scanner->arena, &type, sizeof type);
}

// ---- Other types ----

// Reads the bracketed arguments of a generic, or with no `name` the members of a tuple.
static const Type *parse_arguments(Scanner *scanner, const char *name, TypeKind kind, int depth) {
    Position start = scanner->position;
    bool is_square = scan_accept(scanner, "[");
    if (!is_square)
        scan_expect(scanner, "(");
    if (is_square && scan_accept(scanner, "()]"))
        return type_compound(scanner->arena, TYPE_TUPLE, NULL, 0);
    bool has_fields = strcmp(name, "NamedTuple") == 0;
    bool stays_square = is_square && strcmp(name, "Future") == 0;
    ARRAY(const Type *) items = {0};
    ARRAY(const char *) fields = {0};
    Text text = {.arena = scanner->arena};
    text_print(&text, "%s%s", name, stays_square ? "[" : "(");
    while (scan_item(scanner, items.count, is_square ? "]" : ")")) {
        text_print(&text, "%s", items.count ? ", " : "");
        if (has_fields) {
            PUSH(scanner->arena, fields, scan_word(scanner, "a field's name"));
            text_print(&text, "%s : ", fields.items[items.count]);
            scan_expect(scanner, ":");
        }
        PUSH(scanner->arena, items, parse_nested_type(scanner, depth + 1));
        text_print(&text, "%s", items.items[items.count - 1]->text);
    }
    text_print(&text, "%s", stays_square ? "]" : ")");
    if ((kind == TYPE_LIST || kind == TYPE_OPTIONAL) && items.count != 1)
        scan_fail(scanner, start, "expected one type for %s, found %d", name, items.count);
    if (kind != TYPE_OTHER && !has_fields)
        return type_compound(scanner->arena, kind, items.items, items.count);
    Type *type = new_type(scanner->arena, kind, text_string(&text), items.items, items.count);
    type->fields = fields.items;
    return type;
}

static const Type *parse_named_type(Scanner *scanner, int depth) {
    Scanner start = *scanner;
    const char *name = scan_word(scanner, "a type");
    if (strchr(name, '.'))
        return new_type(scanner->arena, TYPE_OTHER, name, NULL, 0);
    const Type *tensor = parse_tensor_type(scanner, name);
    if (tensor)
        return tensor;
    for (int i = 0; i < COUNT_OF(NAMED_TYPES); i++)
        if (strcmp(name, NAMED_TYPES[i].text) == 0)
            return &NAMED_TYPES[i];
    for (int i = 0; i < COUNT_OF(SYNONYMS); i++)
        if (strcmp(name, SYNONYMS[i].name) == 0)
            return type_simple(SYNONYMS[i].kind);
    for (int i = 0; i < COUNT_OF(GENERICS); i++)
        if (strcmp(name, GENERICS[i].name) == 0)
            return parse_arguments(scanner, name, GENERICS[i].kind, depth);
    if (strcmp(name, "Enum") != 0)
        scan_fail_expected(&start, "a type");
    scan_expect(scanner, "<");
    name = arena_print(scanner->arena, "Enum<%s>", scan_word(scanner, "a class's name"));
    scan_expect(scanner, ">");
    return new_type(scanner->arena, TYPE_OTHER, name, NULL, 0);
}

static const Type *parse_nested_type(Scanner *scanner, int depth) {
    parse_check_depth(scanner, depth, "types");
    const Type *type = scan_sees(scanner, "(") ? parse_arguments(scanner, "", TYPE_TUPLE, depth)
                                               : parse_named_type(scanner, depth);
    for (;;) {
        parse_check_depth(scanner, type->depth, "types");
        if (scan_accept(scanner, "?")) {
            type = type_compound(scanner->arena, TYPE_OPTIONAL, &type, 1);
        } else if (scan_accept(scanner, "[")) {
            scan_expect(scanner, "]");
            type = type_compound(scanner->arena, TYPE_LIST, &type, 1);
        } else {
            return type;
        }
    }
}

const Type *parse_type(Scanner *scanner) {
    return parse_nested_type(scanner, 0);
}
