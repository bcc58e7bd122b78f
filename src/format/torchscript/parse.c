// Parses the source in a TorchScript file. Its words, numbers and strings are those of Graph text,
// so it shares that scanner. Indentation is the column of a line's first token.
#include "format/torchscript/tree.h"

#include "graph/names.h"
#include "graph/text/parse.h"

#include <math.h>
#include <string.h>

// A tiny file can inflate to any amount of source, so trees are counted. An operator takes about
// ten.
enum { MOST_TREES = 1 << 21, LONGEST_WORD = 1000 };

typedef struct Parser {
    Scanner *s;
    Arena *arena;
    int *trees;
    const char *title; // of the function
    int depth;
} Parser;

static const Tree *parse_expression(Parser *p);
static const Tree *parse_block(Parser *p, int outer_column);

static bool starts_line(const Scanner *s) {
    int spaces = 0;
    while (spaces < s->position.column - 1 && s->at[-1 - spaces] == ' ')
        spaces++;
    return !*s->at || spaces == s->position.column - 1;
}

static bool is_inside(const Scanner *s, int outer_column) {
    return *s->at && s->position.column > outer_column;
}

static void expect_line_end(const Scanner *s) {
    if (!starts_line(s))
        scan_fail_expected(s, "the end of the line");
}

static bool accept_on_line(Parser *p, const char *token) {
    return !starts_line(p->s) && scan_accept(p->s, token);
}

static void count_trees(Parser *p, int count) {
    *p->trees += count;
    if (*p->trees > MOST_TREES)
        scan_fail(p->s, p->s->position, "the code has more terms than the limit of %d", MOST_TREES);
}

static const char *parse_word(Parser *p, const char *expected) {
    if (scan_word_length(p->s) > LONGEST_WORD)
        scan_fail(p->s, p->s->position, "a name is longer than the limit of %d", LONGEST_WORD);
    count_trees(p, 1);
    return scan_word(p->s, expected);
}

static Tree *new_tree(Parser *p, TreeKind kind, const char *name, const Tree *first) {
    count_trees(p, 1);
    Tree *tree = NEW(p->arena, Tree, 1);
    *tree = (Tree){kind, .name = name};
    if (first)
        PUSH(p->arena, tree->items, first);
    return tree;
}

static Tree *add(Parser *p, Tree *tree, const Tree *item) {
    PUSH(p->arena, tree->items, item);
    return tree;
}

static void descend(Parser *p) {
    parse_check_depth(p->s, ++p->depth, "expressions and blocks");
}

// ---- Expressions ----

static Tree *literal(Parser *p, Datum value) {
    Tree *tree = new_tree(p, TREE_LITERAL, NULL, NULL);
    tree->literal = value;
    return tree;
}

// To the scanner "a.b.c" is one word. This makes it attributes of `base`; or, if that is NULL, the
// name `a` and attributes of that.
static const Tree *split_attributes(Parser *p, const Tree *base, const char *word) {
    const char *at = word;
    while (*at) {
        size_t length = strcspn(at, ".");
        descend(p);
        base = new_tree(p, base ? TREE_ATTRIBUTE : TREE_NAME, arena_string(p->arena, at, length),
                        base);
        at += length + (at[length] == '.');
    }
    return base;
}

static const Tree *parse_name(Parser *p) {
    static const char *const GLOBALS[] = {"torch.", "ops.", "CONSTANTS.", "__torch__."};
    const char *word = parse_word(p, "an expression");
    for (int i = 0; i < COUNT_OF(GLOBALS); i++)
        if (starts_with(word, GLOBALS[i]))
            return new_tree(p, TREE_GLOBAL, word, NULL);
    return split_attributes(p, NULL, word);
}

static Tree *parse_items(Parser *p, Tree *tree, const char *close) {
    int count = 0;
    while (scan_item(p->s, count++, close)) {
        const Tree *item = parse_expression(p);
        if (tree->kind == TREE_CALL && item->kind == TREE_NAME && scan_accept(p->s, "="))
            item = new_tree(p, TREE_KEYWORD, item->name, parse_expression(p));
        add(p, tree, item);
        if (tree->kind == TREE_DICT) {
            scan_expect(p->s, ":");
            add(p, tree, parse_expression(p));
        }
    }
    return tree;
}

static const Tree *parse_parentheses(Parser *p) {
    if (scan_accept(p->s, ")"))
        return new_tree(p, TREE_TUPLE, NULL, NULL);
    const Tree *first = parse_expression(p);
    if (scan_accept(p->s, ")"))
        return first;
    scan_expect(p->s, ",");
    return parse_items(p, new_tree(p, TREE_TUPLE, NULL, first), ")");
}

Datum complex_constant(Arena *arena, double real, double imaginary) {
    Datum number = datum_constant_sequence(arena, TENON_KIND_COMPLEX, 2);
    number.list->items[0] = (Datum){TENON_KIND_FLOAT, .scalar.f64 = real};
    number.list->items[1] = (Datum){TENON_KIND_FLOAT, .scalar.f64 = imaginary};
    return number;
}

// The second part of "1.-2.j", with its sign. To the scanner "infj" is a word, and no number.
static double parse_imaginary(Parser *p) {
    if (scan_accept(p->s, "+nanj") || scan_accept(p->s, "-nanj"))
        return NAN;
    if (scan_accept(p->s, "+infj"))
        return INFINITY;
    if (scan_accept(p->s, "-infj"))
        return -INFINITY;
    double imaginary = scan_numeral(p->s).real;
    scan_expect(p->s, "j");
    return imaginary;
}

// The source has no arithmetic, so a sign after a number can only start an imaginary part.
static Tree *parse_number(Parser *p) {
    Numeral numeral = scan_numeral(p->s);
    if (!starts_line(p->s) && (scan_sees(p->s, "+") || scan_sees(p->s, "-")))
        return literal(p, complex_constant(p->arena, numeral.real, parse_imaginary(p)));
    return literal(p, numeral.is_integer ? (Datum){TENON_KIND_INT, .scalar.i64 = numeral.integer}
                                         : (Datum){TENON_KIND_FLOAT, .scalar.f64 = numeral.real});
}

static const Tree *parse_atom(Parser *p) {
    if (scan_sees_numeral(p->s))
        return parse_number(p);
    Datum value;
    if (parse_word_or_string(p->s, &value))
        return literal(p, value);
    if (scan_accept(p->s, "("))
        return parse_parentheses(p);
    if (scan_accept(p->s, "["))
        return parse_items(p, new_tree(p, TREE_LIST, NULL, NULL), "]");
    if (scan_accept(p->s, "{"))
        return parse_items(p, new_tree(p, TREE_DICT, NULL, NULL), "}");
    return parse_name(p);
}

static Tree *parse_subscript(Parser *p, const Tree *base) {
    Tree *tree = add(p, new_tree(p, TREE_INDEX, NULL, base), parse_expression(p));
    if (scan_accept(p->s, ","))
        return parse_items(p, tree, "]");
    if (scan_accept(p->s, ":"))
        add(p, tree, parse_expression(p))->kind = TREE_SLICE;
    scan_expect(p->s, "]");
    return tree;
}

static const Tree *parse_expression(Parser *p) {
    int depth = p->depth;
    descend(p);
    const Tree *tree = parse_atom(p);
    for (;;) {
        if (accept_on_line(p, "("))
            tree = parse_items(p, new_tree(p, TREE_CALL, NULL, tree), ")");
        else if (accept_on_line(p, "["))
            tree = parse_subscript(p, tree);
        else if (accept_on_line(p, "."))
            tree = split_attributes(p, tree, parse_word(p, "an attribute"));
        else
            break;
        descend(p);
    }
    p->depth = depth;
    return tree;
}

// ---- Statements ----

// `a`, `a, b` or `a, b,`
static const Tree *parse_several(Parser *p) {
    const Tree *first = parse_expression(p);
    if (starts_line(p->s) || !scan_sees(p->s, ","))
        return first;
    Tree *tuple = new_tree(p, TREE_TUPLE, NULL, first);
    while (accept_on_line(p, ",")) {
        if (scan_sees(p->s, "="))
            tuple->kind = TREE_UNPACK;
        else
            add(p, tuple, parse_expression(p));
    }
    return tuple;
}

static Tree *parse_simple_statement(Parser *p) {
    if (scan_accept(p->s, "return"))
        return new_tree(p, TREE_RETURN, NULL, parse_several(p));
    const Tree *left = parse_several(p);
    if (accept_on_line(p, ":"))
        parse_expression(p);
    if (!accept_on_line(p, "="))
        return new_tree(p, TREE_EVALUATE, NULL, left);
    return add(p, new_tree(p, TREE_ASSIGN, NULL, left), parse_several(p));
}

static Tree *parse_if(Parser *p, int column) {
    Tree *tree = new_tree(p, TREE_IF, NULL, parse_expression(p));
    add(p, tree, parse_block(p, column));
    bool has_else = p->s->position.column == column && scan_accept(p->s, "else");
    return add(p, tree, has_else ? parse_block(p, column) : new_tree(p, TREE_BLOCK, NULL, NULL));
}

// Reads a `while`, `with`, `def` or `for` up to its colon. NULL for other statements.
static Tree *parse_head(Parser *p) {
    if (scan_accept(p->s, "while"))
        return new_tree(p, TREE_WHILE, NULL, parse_expression(p));
    if (scan_accept(p->s, "with")) {
        const Tree *manager = parse_expression(p);
        const char *name = scan_accept(p->s, "as") ? parse_word(p, "a name") : NULL;
        return new_tree(p, TREE_WITH, name, manager);
    }
    if (scan_accept(p->s, "def")) {
        Tree *closure = new_tree(p, TREE_CLOSURE, parse_word(p, "a name"), NULL);
        scan_expect(p->s, "(");
        scan_expect(p->s, ")");
        return closure;
    }
    if (!scan_accept(p->s, "for"))
        return NULL;
    const char *counter = parse_word(p, "a name");
    scan_expect(p->s, "in");
    scan_expect(p->s, "range");
    scan_expect(p->s, "(");
    Tree *loop = new_tree(p, TREE_FOR, counter, parse_expression(p));
    scan_expect(p->s, ")");
    return loop;
}

static Tree *parse_statement(Parser *p) {
    int column = p->s->position.column;
    if (scan_accept(p->s, "if"))
        return parse_if(p, column);
    Tree *head = parse_head(p);
    return head ? add(p, head, parse_block(p, column)) : parse_simple_statement(p);
}

static const Tree *parse_placed_statement(Parser *p) {
    const char *place =
        arena_print(p->arena, "%s:%d (%s)", p->s->name, p->s->position.line, p->title);
    count_trees(p, (int)(strlen(place) / sizeof(Tree)));
    Tree *statement = parse_statement(p);
    statement->place = place;
    return statement;
}

// It starts at the colon.
static const Tree *parse_block(Parser *p, int outer_column) {
    scan_expect(p->s, ":");
    expect_line_end(p->s);
    descend(p);
    Tree *block = new_tree(p, TREE_BLOCK, NULL, NULL);
    while (is_inside(p->s, outer_column)) {
        if (!scan_accept(p->s, "pass"))
            add(p, block, parse_placed_statement(p));
        expect_line_end(p->s);
    }
    p->depth--;
    return block;
}

const Tree *function_body(Function *function, int *trees) {
    Scanner scanner = function->start;
    Parser p = {&scanner, scanner.arena, trees, .title = function->title};
    if (!function->body)
        function->body = parse_block(&p, function->column);
    return function->body;
}

// ---- Functions and classes ----

static void parse_function(Parser *p, Class *class, int column) {
    Function *function = NEW(p->arena, Function, 1);
    function->name = function->title = parse_word(p, "a function's name");
    if (class->name)
        function->title = arena_print(p->arena, "%.200s.%.200s", class->name, function->name);
    scan_expect(p->s, "(");
    while (scan_item(p->s, function->parameters.count, ")")) {
        Declaration parameter = {.name = parse_word(p, "a parameter")};
        parameter.type = scan_accept(p->s, ":") ? parse_expression(p) : NULL;
        parameter.value = scan_accept(p->s, "=") ? parse_expression(p) : NULL;
        PUSH(p->arena, function->parameters, parameter);
    }
    if (scan_accept(p->s, "->"))
        function->result_type = parse_expression(p);
    function->start = *p->s;
    function->column = column;
    do
        scan_skip_line(p->s);
    while (is_inside(p->s, column));
    *name_place(p->arena, &class->method_places, function->name) = class->methods.count;
    PUSH(p->arena, class->methods, function);
}

// `name : type`, `name : Final[type] = value`, `name = value` or `__annotations__["name"] = type`
static void parse_declaration(Parser *p, Class *class) {
    Declaration member = {.name = parse_word(p, "an attribute or a method")};
    if (scan_accept(p->s, "[")) {
        Text name = scan_string(p->s);
        scan_expect(p->s, "]");
        scan_expect(p->s, "=");
        member = (Declaration){text_string(&name), .type = parse_expression(p)};
    } else {
        member.type = accept_on_line(p, ":") ? parse_expression(p) : NULL;
        member.value = accept_on_line(p, "=") ? parse_expression(p) : NULL;
    }
    expect_line_end(p->s);
    bool is_constant = member.value && !class_has_base(class, "NamedTuple");
    Declarations *members = is_constant ? &class->constants : &class->attributes;
    *name_place(p->arena, is_constant ? &class->constant_places : &class->attribute_places,
                member.name) = members->count;
    PUSH(p->arena, *members, member);
}

static Class *parse_class(Parser *p) {
    Class *class = NEW(p->arena, Class, 1);
    *class = (Class){parse_word(p, "a class's name"), .base = ""};
    if (scan_accept(p->s, "(")) {
        class->base = parse_word(p, "a base class");
        scan_expect(p->s, ")");
    }
    scan_expect(p->s, ":");
    while (is_inside(p->s, 1)) {
        int column = p->s->position.column;
        if (scan_accept(p->s, "def"))
            parse_function(p, class, column);
        else if (!scan_accept(p->s, "pass"))
            parse_declaration(p, class);
    }
    return class;
}

const Source *source_parse(Arena *arena, const char *text, size_t length, const char *name,
                           int *trees) {
    Scanner scanner = scanner_open(arena, text, length, name);
    Parser p = {&scanner, arena, .trees = trees};
    Source *source = NEW(arena, Source, 1);
    while (*scanner.at) {
        if (scan_accept(&scanner, "def")) {
            parse_function(&p, &source->top, 1);
        } else if (scan_sees(&scanner, "import") || scan_sees(&scanner, "op_version_set")) {
            scan_skip_line(&scanner);
        } else {
            scan_expect(&scanner, "class");
            Class *class = parse_class(&p);
            *name_place(arena, &source->class_places, class->name) = source->classes.count;
            PUSH(arena, source->classes, class);
        }
    }
    return source;
}

// ---- Looking things up ----

const Class *source_class(const Source *source, const char *name) {
    int place = name_find(&source->class_places, name);
    return place == NONE ? NULL : source->classes.items[place];
}

Function *class_method(const Class *class, const char *name) {
    int place = name_find(&class->method_places, name);
    return place == NONE ? NULL : class->methods.items[place];
}

const Tree *class_constant(const Class *class, const char *name) {
    int place = name_find(&class->constant_places, name);
    return place == NONE ? NULL : class->constants.items[place].value;
}

int class_attribute(const Class *class, const char *name) {
    return name_find(&class->attribute_places, name);
}

bool class_has_base(const Class *class, const char *base) {
    return !strcmp(class->base, base);
}

bool tree_is_named(const Tree *tree, const char *name) {
    return (tree->kind == TREE_NAME || tree->kind == TREE_GLOBAL) && !strcmp(tree->name, name);
}
