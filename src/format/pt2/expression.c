// Arithmetic on sizes, which a .pt2 file has as text in two forms. Both are Python expressions:
//
//     Add(Mul(Integer(2), Symbol('s0', positive=True)), Integer(1))      a size, as sympy's srepr
//     (L['batch']['ids'].size()[1] % 8) == 0                             a guard
#include "format/pt2/pt2.h"

#include "graph/text/decimal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"

// The limit on all of a file's expressions together. One is about 50 bytes, and a model has a few
// for each input.
enum { MAX_EXPRESSION_BYTES = 4 << 20 };

// Stands for `a if condition else b`, whose operands come in that order.
static const char CHOOSE[] = "if";
// Takes some sizes and then as many strides. Gives 1 if they leave neither gaps nor overlaps, or
// else 0.
static const char IS_DENSE[] = "IsNonOverlappingAndDenseIndicator";

typedef struct Parser {
    Reader *r;
    const char *at;
    Expression terms;
    int depth;
    bool has_failed; // and then no text is left, so that every loop ends
} Parser;

static void parse_expression(Parser *p);

// ---- Tokens ----

static void give_up(Parser *p) {
    p->has_failed = true;
    p->at = "";
}

static bool accept(Parser *p, const char *token) {
    size_t length = strlen(token);
    p->at += strspn(p->at, " \n");
    if (strncmp(p->at, token, length) != 0 ||
        (strchr(LETTERS, *token) && strspn(p->at, LETTERS DIGITS) > length))
        return false;
    p->at += length;
    return true;
}

static void expect(Parser *p, const char *token) {
    if (!accept(p, token))
        give_up(p);
}

static const char *take(Parser *p, size_t length) {
    p->at += length;
    return arena_string(p->r->arena, p->at - length, length);
}

// A string without its quotes, or digits.
static const char *take_key(Parser *p) {
    const char *quote = "";
    if (accept(p, "'"))
        quote = "'";
    else if (accept(p, "\""))
        quote = "\"";
    const char *key = take(p, *quote ? strcspn(p->at, quote) : strspn(p->at, "-" DIGITS));
    if (*quote)
        expect(p, quote);
    return key;
}

static void add_operator(Parser *p, const char *name, int arity) {
    PUSH(p->r->arena, p->terms, (Term){TERM_OPERATOR, .name = name, .arity = arity});
}

static void add_constant(Parser *p, Kind kind, Scalar scalar) {
    PUSH(p->r->arena, p->terms, (Term){TERM_CONSTANT, .constant = {kind, .scalar = scalar}});
}

// ---- Inputs ----

static const char *take_subscript(Parser *p) {
    expect(p, "[");
    const char *key = take_key(p);
    expect(p, "]");
    return key;
}

// A guard knows `*args` and `**kwargs` as containers, whose items are the method's arguments.
static int parse_argument(Parser *p) {
    Reader *r = p->r;
    const char *name = take_subscript(p);
    int input = pt2_find_item(r, NONE, name);
    if (input != NONE)
        return input;
    const char *key = take_subscript(p);
    long position = strtol(key, NULL, 10);
    if (!strcmp(name, "flat_args") && position >= 0 && position < r->leaves.count)
        return r->leaves.items[position];
    input = pt2_find_item(r, NONE, arena_print(r->arena, "%s_%s", name, key));
    return input != NONE ? input : pt2_find_item(r, NONE, key);
}

static bool is_container(const Input *input) {
    return !input->meta && !input->symint && !input->baked;
}

// L['name'], the way to a leaf, and for a tensor `.size()[1]`, `.stride()[1]` or
// `.storage_offset()`.
static void parse_input(Parser *p) {
    Reader *r = p->r;
    int input = parse_argument(p);
    while (input != NONE && is_container(&r->inputs.items[input]) && !p->has_failed) {
        bool is_field = accept(p, ".");
        input = pt2_find_item(
            r, input, is_field ? take(p, strspn(p->at, LETTERS DIGITS)) : take_subscript(p));
    }
    if (input == NONE) {
        give_up(p);
        return;
    }
    PUSH(r->arena, p->terms, (Term){TERM_INPUT, .input = input});
    if (!r->inputs.items[input].meta)
        return;
    if (accept(p, ".storage_offset()")) {
        add_operator(p, "aten::storage_offset", 1);
        return;
    }
    bool is_stride = accept(p, ".stride()");
    if (!is_stride)
        expect(p, ".size()");
    add_constant(p, TENON_KIND_INT, (Scalar){.i64 = strtoll(take_subscript(p), NULL, 10)});
    add_operator(p, is_stride ? "aten::stride" : "aten::size", 2);
}

// ---- Operands ----

// A function with an arity of 2 also takes more operands, as `max` and `Add` do. An empty kind
// stands for one that returns its operand.
typedef struct Function {
    const char *name;
    const char *kind;
    int arity;
} Function;

// clang-format off
static const Function FUNCTIONS[] = {
    {"Integer", "", 1}, {"Add", "python::add", 2}, {"Mul", "python::mul", 2},
    {"FloorDiv", "python::floordiv", 2}, {"CleanDiv", "python::floordiv", 2},
    {"Mod", "python::mod", 2}, {"PythonMod", "python::mod", 2}, {"Pow", "python::pow", 2},
    {"PowByNatural", "python::pow", 2}, {"Max", "prim::max", 2}, {"Min", "prim::min", 2},
    {"max", "prim::max", 2}, {"min", "prim::min", 2}, {"torch.sym_max", "prim::max", 2},
    {"torch.sym_min", "prim::min", 2}, {"abs", "python::abs", 1}, {"round", "aten::round", 1},
    {"int", "python::trunc", 1}, {"math.trunc", "python::trunc", 1}, {"float", "python::float", 1},
    {"torch.sym_float", "python::float", 1}, {"math.floor", "python::floor", 1},
    {"math.ceil", "python::ceil", 1}, {"math.sqrt", "python::sqrt", 1},
    {"torch._sym_sqrt", "python::sqrt", 1}, {"math.log2", "aten::log2", 1},
    {"math.sin", "aten::sin", 1}, {"math.cos", "aten::cos", 1}, {"math.tan", "aten::tan", 1},
    {"math.sinh", "aten::sinh", 1}, {"math.cosh", "aten::cosh", 1}, {"math.tanh", "aten::tanh", 1},
    {"math.asin", "aten::asin", 1}, {"math.acos", "aten::acos", 1}, {"math.atan", "aten::atan", 1},
    {"math.exp", "aten::exp", 1}, {"math.log", "aten::log", 1}, {"math.isnan", "aten::isnan", 1},
    {"cast_symbool_to_symint_guardless", "python::trunc", 1}, {"Identity", "", 1},
    {"Abs", "python::abs", 1}, {"ToFloat", "python::float", 1}, {"TruncToInt", "python::trunc", 1},
    {"FloorToInt", "python::floor", 1}, {"CeilToInt", "python::ceil", 1},
    {"RoundToInt", "aten::round", 1}, {"IntTrueDiv", "python::truediv", 2},
    {"FloatTrueDiv", "python::truediv", 2},
};
// clang-format on

static void parse_call(Parser *p, const Function *function) {
    expect(p, "(");
    parse_expression(p);
    if (function->arity == 1 && *function->kind)
        add_operator(p, function->kind, 1);
    if (function->arity == 2) {
        while (accept(p, ",")) {
            parse_expression(p);
            add_operator(p, function->kind, 2);
        }
    }
    expect(p, ")");
}

static void parse_density(Parser *p) {
    int count = 0;
    expect(p, "(");
    do
        parse_expression(p);
    while (++count < 2 * MAX_RANK && accept(p, ","));
    expect(p, ")");
    // The test takes a number of nodes that is quadratic in the rank, so it is charged to the limit
    // as if it had been written out.
    p->r->expression_bytes += (size_t)(4 * count * count);
    if (p->r->expression_bytes > MAX_EXPRESSION_BYTES)
        give_up(p);
    add_operator(p, IS_DENSE, count);
}

static void parse_symbol(Parser *p) {
    expect(p, "(");
    expect(p, "'");
    const char *name = take(p, strspn(p->at, LETTERS DIGITS));
    PUSH(p->r->arena, p->terms, (Term){TERM_SYMBOL, .name = name});
    p->at += strcspn(p->at, ")");
    expect(p, ")");
}

static void parse_number(Parser *p) {
    size_t whole = strspn(p->at, DIGITS);
    size_t length = strspn(p->at, DIGITS ".");
    if (p->at[length] == 'e' && p->at[length + 1])
        length += 2 + strspn(p->at + length + 2, DIGITS);
    const char *digits = take(p, length);
    errno = 0;
    if (length == whole)
        add_constant(p, TENON_KIND_INT, (Scalar){.i64 = strtoll(digits, NULL, 10)});
    else
        add_constant(p, TENON_KIND_FLOAT, (Scalar){.f64 = decimal_read(digits)});
    if (length == whole && errno == ERANGE)
        give_up(p);
}

static void parse_named(Parser *p, const char *name) {
    for (int i = 0; i < COUNT_OF(FUNCTIONS); i++) {
        if (!strcmp(name, FUNCTIONS[i].name)) {
            parse_call(p, &FUNCTIONS[i]);
            return;
        }
    }
    if (!strcmp(name, "L"))
        parse_input(p);
    else if (!strcmp(name, "Symbol"))
        parse_symbol(p);
    else if (!strcmp(name, IS_DENSE))
        parse_density(p);
    else if (!strcmp(name, "True") || !strcmp(name, "False"))
        add_constant(p, TENON_KIND_BOOL, (Scalar){.bits = *name == 'T'});
    else if (!strcmp(name, "inf") || !strcmp(name, "math.inf"))
        add_constant(p, TENON_KIND_FLOAT, (Scalar){.f64 = decimal_read("inf")});
    else if (!strcmp(name, "math.nan"))
        add_constant(p, TENON_KIND_FLOAT, (Scalar){.f64 = decimal_read("nan")});
    else
        give_up(p);
}

// ---- Operators ----

// Python's precedences, from the loosest to the tightest.
typedef enum Precedence {
    OF_OR,
    OF_AND,
    OF_NOT,
    OF_COMPARISON,
    OF_BIT_OR,
    OF_BIT_XOR,
    OF_BIT_AND,
    OF_SHIFT,
    OF_SUM,
    OF_PRODUCT,
    OF_SIGN,
    OF_POWER
} Precedence;

// The first token that fits is taken, so `<<` must come before `<`.
// clang-format off
static const struct {
    const char *token;
    const char *kind;
    Precedence precedence;
} INFIXES[] = {
    {"or", "aten::logical_or", OF_OR}, {"and", "aten::logical_and", OF_AND},
    {"<<", "python::lshift", OF_SHIFT}, {">>", "python::rshift", OF_SHIFT},
    {"==", "python::eq", OF_COMPARISON}, {"!=", "python::ne", OF_COMPARISON},
    {"<=", "python::le", OF_COMPARISON}, {">=", "python::ge", OF_COMPARISON},
    {"<", "python::lt", OF_COMPARISON}, {">", "python::gt", OF_COMPARISON},
    {"|", "python::or", OF_BIT_OR}, {"^", "python::xor", OF_BIT_XOR},
    {"&", "python::and", OF_BIT_AND}, {"+", "python::add", OF_SUM}, {"-", "python::sub", OF_SUM},
    {"**", "python::pow", OF_POWER}, {"*", "python::mul", OF_PRODUCT},
    {"//", "python::floordiv", OF_PRODUCT}, {"/", "python::truediv", OF_PRODUCT},
    {"%", "python::mod", OF_PRODUCT},
};
// clang-format on

// Takes the next operator if it binds at least as tightly as `least`, and else gives NONE.
static int accept_infix(Parser *p, Precedence least) {
    const char *start = p->at;
    int infix = 0;
    while (infix < COUNT_OF(INFIXES) && !accept(p, INFIXES[infix].token))
        infix++;
    if (infix < COUNT_OF(INFIXES) && INFIXES[infix].precedence >= least)
        return infix;
    p->at = start;
    return NONE;
}

static void parse_operation(Parser *p, Precedence least);

static void parse_operand(Parser *p) {
    if (accept(p, "not")) {
        parse_operation(p, OF_NOT);
        add_operator(p, "aten::__not__", 1);
    } else if (accept(p, "-")) {
        parse_operation(p, OF_SIGN);
        add_operator(p, "python::neg", 1);
    } else if (accept(p, "(")) {
        parse_expression(p);
        expect(p, ")");
    } else if (strspn(p->at, DIGITS)) {
        parse_number(p);
    } else {
        parse_named(p, take(p, strspn(p->at, LETTERS DIGITS ".")));
    }
}

// A chain of comparisons means something else in Python than it would here, so it is refused.
static void parse_operation(Parser *p, Precedence least) {
    if (++p->depth > PT2_MAX_DEPTH)
        give_up(p);
    parse_operand(p);
    int comparisons = 0;
    for (;;) {
        int infix = accept_infix(p, least);
        if (infix == NONE)
            break;
        Precedence precedence = INFIXES[infix].precedence;
        parse_operation(p, precedence == OF_POWER ? OF_SIGN : precedence + 1);
        add_operator(p, INFIXES[infix].kind, 2);
        if (precedence == OF_COMPARISON && ++comparisons > 1)
            give_up(p);
    }
    p->depth--;
}

static void parse_expression(Parser *p) {
    int choices = 0;
    parse_operation(p, OF_OR);
    while (accept(p, "if")) {
        choices++;
        parse_operation(p, OF_OR);
        expect(p, "else");
        parse_operation(p, OF_OR);
    }
    while (choices--)
        add_operator(p, CHOOSE, 3);
}

Expression pt2_parse_expression(Reader *r, const char *text) {
    r->expression_bytes += strlen(text);
    if (r->expression_bytes > MAX_EXPRESSION_BYTES)
        pt2_refuse(
            r,
            "the conditions on its inputs are beyond the limit of %d MiB of text; export the "
            "model with fewer dynamic sizes",
            MAX_EXPRESSION_BYTES >> 20);
    Parser parser = {r, .at = text};
    parse_expression(&parser);
    return parser.has_failed || parser.at[strspn(parser.at, " ")] ? (Expression){0} : parser.terms;
}

// ---- Evaluating ----

// Each stride must be the product of the sizes that have lesser ones. Of equal strides, the earlier
// counts as the lesser. A size below 2 may have any.
static int evaluate_density(Reader *r, const int *sizes, const int *strides, int rank) {
    int one = method_int(r->m, 1);
    int is_dense = one;
    for (int d = 0; d < rank; d++) {
        int below = one;
        for (int other = 0; other < rank; other++) {
            int is_lesser =
                APPLY(r, other < d ? "aten::le" : "aten::lt", strides[other], strides[d]);
            int size = APPLY(r, "prim::max", sizes[other], one);
            below = APPLY(r, "aten::mul", below, pt2_select(r, is_lesser, size, one));
        }
        int fits = APPLY(r, "aten::logical_or", APPLY(r, "aten::le", sizes[d], one),
                         APPLY(r, "aten::eq", strides[d], below));
        is_dense = pt2_select(r, fits, is_dense, method_int(r->m, 0));
    }
    return is_dense;
}

static int evaluate_term(Reader *r, const Term *term, const int *operands, const Table *symbols) {
    switch (term->kind) {
    case TERM_CONSTANT: return method_constant(r->m, term->constant, NULL);
    case TERM_SYMBOL: return table_find(symbols, term->name, strlen(term->name));
    case TERM_INPUT: return r->inputs.items[term->input].variable;
    case TERM_OPERATOR: break;
    }
    if (term->name == CHOOSE)
        return pt2_select(r, operands[1], operands[0], operands[2]);
    if (term->name == IS_DENSE)
        return evaluate_density(r, operands, operands + term->arity / 2, term->arity / 2);
    int value = method_apply(r->m, term->name, operands, term->arity);
    // Python's `round` gives an int, where TorchScript's gives a float.
    return strcmp(term->name, "aten::round") ? value : APPLY(r, "python::trunc", value);
}

int pt2_evaluate(Reader *r, Expression expression, const Table *symbols) {
    int *stack = NEW(r->arena, int, expression.count);
    int height = 0;
    EACH (const Term, term, expression) {
        height -= term->arity;
        stack[height] = evaluate_term(r, term, &stack[height], symbols);
        if (stack[height++] == NONE)
            return NONE;
    }
    return height ? stack[0] : NONE;
}

static bool is_small(int64_t number) {
    return number >= -INT32_MAX && number <= INT32_MAX;
}

// False if the result is not linear, or has numbers so large that the next step might overflow.
static bool apply_linear(const Term *term, Linear *operands) {
    Linear a = operands[0];
    Linear b = term->arity == 2 ? operands[1] : (Linear){0};
    const char *symbol = a.symbol ? a.symbol : b.symbol;
    const char *kind = term->kind == TERM_OPERATOR && !(a.symbol && b.symbol) ? term->name : "";
    if (term->kind == TERM_SYMBOL)
        *operands = (Linear){term->name, 1, 0};
    else if (term->constant.kind == TENON_KIND_INT)
        *operands = (Linear){NULL, 0, term->constant.scalar.i64};
    else if (!strcmp(kind, "python::neg"))
        *operands = (Linear){symbol, -a.scale, -a.offset};
    else if (!strcmp(kind, "python::add"))
        *operands = (Linear){symbol, a.scale + b.scale, a.offset + b.offset};
    else if (!strcmp(kind, "python::mul"))
        *operands = (Linear){symbol, a.scale * b.offset + b.scale * a.offset, a.offset * b.offset};
    else
        return false;
    return is_small(operands->scale) && is_small(operands->offset);
}

Linear pt2_linear_form(Reader *r, Expression expression) {
    Linear *stack = NEW(r->arena, Linear, expression.count + 1);
    int height = 0;
    EACH (const Term, term, expression) {
        height -= term->arity;
        if (!apply_linear(term, &stack[height++]))
            return (Linear){0};
    }
    return stack->scale > 0 ? *stack : (Linear){0};
}
