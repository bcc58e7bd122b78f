// Arithmetic on sizes, which a .pt2 file has as text in three forms. All are Python expressions:
//
//     Add(Mul(Integer(2), Symbol('s0', positive=True)), Integer(1))      a size, as sympy's srepr
//     2*s0 + 1                                                           a size, in PyTorch 2.5
//     (L['batch']['ids'].size()[1] % 8) == 0                             a guard
//
// The parser adds each operator's node as it reads it. A size may use symbols that only later
// inputs define, so it is read twice: first without adding nodes, for its linear form alone.
#include "format/pt2/pt2.h"

#include "graph/names.h"
#include "graph/text/decimal.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"

// The limit on all of a file's expressions together. One is about 50 bytes, and a model has a few
// for each input.
enum { MAX_EXPRESSION_BYTES = 4 << 20 };

typedef struct Parser {
    Reader *r;
    const char *at;
    const Table *symbols; // NULL if no nodes are to be added
    IntArray *inputs;     // that have been read
    int depth;
    bool has_failed; // and then no text is left, so that every loop ends
} Parser;

// What a part of the expression gives.
typedef struct Operand {
    int variable; // if nodes are being added
    bool is_linear;
    Linear form;
} Operand;

static Operand parse_expression(Parser *p);

// ---- Tokens ----

static Operand give_up(Parser *p) {
    p->has_failed = true;
    p->symbols = NULL;
    p->at = "";
    return (Operand){0};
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

// ---- Nodes ----

// Larger numbers could overflow in the next step.
static bool is_small(int64_t number) {
    return number >= -INT32_MAX && number <= INT32_MAX;
}

static Operand constant(Parser *p, Kind kind, Scalar scalar) {
    int variable =
        p->symbols ? method_constant(p->r->m, (Datum){kind, .scalar = scalar}, NULL) : NONE;
    return (Operand){
        variable, kind == TENON_KIND_INT && is_small(scalar.i64), {.offset = scalar.i64}};
}

static Operand compute(Parser *p, const char *kind, IntArray operands) {
    return (Operand){.variable = p->symbols ? method_apply(p->r->m, kind, operands) : NONE};
}

static Operand unary(Parser *p, const char *kind, Operand x) {
    Operand result = compute(p, kind, VARIABLES(x.variable));
    // Python's `round` gives an int, where TorchScript's gives a float.
    if (!strcmp(kind, "aten::round"))
        return unary(p, "python::trunc", result);
    if (x.is_linear && !strcmp(kind, "python::neg"))
        return (Operand){result.variable, true, {x.form.symbol, -x.form.scale, -x.form.offset}};
    return result;
}

static Operand binary(Parser *p, const char *kind, Operand left, Operand right) {
    Operand result = compute(p, kind, VARIABLES(left.variable, right.variable));
    Linear a = left.form, b = right.form;
    const char *symbol = a.symbol ? a.symbol : b.symbol;
    if (!left.is_linear || !right.is_linear || (a.symbol && b.symbol))
        return result;
    if (!strcmp(kind, "python::add"))
        result.form = (Linear){symbol, a.scale + b.scale, a.offset + b.offset};
    else if (!strcmp(kind, "python::sub"))
        result.form = (Linear){symbol, a.scale - b.scale, a.offset - b.offset};
    else if (!strcmp(kind, "python::mul"))
        result.form =
            (Linear){symbol, a.scale * b.offset + b.scale * a.offset, a.offset * b.offset};
    else
        return result;
    result.is_linear = is_small(result.form.scale) && is_small(result.form.offset);
    return result;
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
static Operand parse_input(Parser *p) {
    Reader *r = p->r;
    int input = parse_argument(p);
    while (input != NONE && is_container(&r->inputs.items[input]) && !p->has_failed) {
        bool is_field = accept(p, ".");
        input = pt2_find_item(
            r, input, is_field ? take(p, strspn(p->at, LETTERS DIGITS)) : take_subscript(p));
    }
    if (input == NONE)
        return give_up(p);
    PUSH(r->arena, *p->inputs, input);
    Operand leaf = {.variable = r->inputs.items[input].variable};
    if (!r->inputs.items[input].meta)
        return leaf;
    if (accept(p, ".storage_offset()"))
        return unary(p, "aten::storage_offset", leaf);
    bool is_stride = accept(p, ".stride()");
    if (!is_stride)
        expect(p, ".size()");
    Scalar dim = {.i64 = strtoll(take_subscript(p), NULL, 10)};
    return binary(p, is_stride ? "aten::stride" : "aten::size", leaf,
                  constant(p, TENON_KIND_INT, dim));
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

static Operand parse_call(Parser *p, const Function *function) {
    expect(p, "(");
    Operand result = parse_expression(p);
    if (function->arity == 2)
        while (accept(p, ","))
            result = binary(p, function->kind, result, parse_expression(p));
    else if (*function->kind)
        result = unary(p, function->kind, result);
    expect(p, ")");
    return result;
}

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

// Takes some sizes and then as many strides. Gives 1 if they leave neither gaps nor overlaps, or
// else 0.
static Operand parse_density(Parser *p) {
    int operands[2 * MAX_RANK];
    int count = 0;
    expect(p, "(");
    do
        operands[count++] = parse_expression(p).variable;
    while (count < COUNT_OF(operands) && accept(p, ","));
    expect(p, ")");
    if (!p->symbols)
        return (Operand){0};
    // The test takes a number of nodes that is quadratic in the rank, so it is charged to the limit
    // as if it had been written out.
    p->r->expression_bytes += (size_t)(4 * count * count);
    if (p->r->expression_bytes > MAX_EXPRESSION_BYTES)
        return give_up(p);
    return (Operand){.variable = evaluate_density(p->r, operands, operands + count / 2, count / 2)};
}

static Operand symbol_named(Parser *p, const char *name) {
    int variable = p->symbols ? name_find(p->symbols, name) : 0;
    return variable == NONE ? give_up(p) : (Operand){variable, true, {name, 1, 0}};
}

static Operand parse_symbol(Parser *p) {
    expect(p, "(");
    expect(p, "'");
    const char *name = take(p, strspn(p->at, LETTERS DIGITS));
    p->at += strcspn(p->at, ")");
    expect(p, ")");
    return symbol_named(p, name);
}

static Operand parse_number(Parser *p) {
    size_t whole = strspn(p->at, DIGITS);
    size_t length = strspn(p->at, DIGITS ".");
    if (p->at[length] == 'e' && p->at[length + 1])
        length += 2 + strspn(p->at + length + 2, DIGITS);
    const char *digits = take(p, length);
    if (length != whole)
        return constant(p, TENON_KIND_FLOAT, (Scalar){.f64 = decimal_read(digits)});
    errno = 0;
    Scalar number = {.i64 = strtoll(digits, NULL, 10)};
    return errno == ERANGE ? give_up(p) : constant(p, TENON_KIND_INT, number);
}

static Operand parse_named(Parser *p, const char *name) {
    for (int i = 0; i < COUNT_OF(FUNCTIONS); i++)
        if (!strcmp(name, FUNCTIONS[i].name))
            return parse_call(p, &FUNCTIONS[i]);
    if (!strcmp(name, "L"))
        return parse_input(p);
    if (!strcmp(name, "Symbol"))
        return parse_symbol(p);
    if (!strcmp(name, "IsNonOverlappingAndDenseIndicator"))
        return parse_density(p);
    if (is_listed(" True False ", name))
        return constant(p, TENON_KIND_BOOL, (Scalar){.bits = *name == 'T'});
    if (is_listed(" inf math.inf ", name))
        return constant(p, TENON_KIND_FLOAT, (Scalar){.f64 = INFINITY});
    if (!strcmp(name, "math.nan"))
        return constant(p, TENON_KIND_FLOAT, (Scalar){.f64 = NAN});
    if (*name == 's' && name[1] && !name[1 + strspn(name + 1, DIGITS)])
        return symbol_named(p, name);
    return give_up(p);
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

static Operand parse_operation(Parser *p, Precedence least);

static Operand parse_operand(Parser *p) {
    if (accept(p, "not"))
        return unary(p, "aten::__not__", parse_operation(p, OF_NOT));
    if (accept(p, "-"))
        return unary(p, "python::neg", parse_operation(p, OF_SIGN));
    if (*p->at == '(')
        return parse_call(p, &(Function){.kind = "", .arity = 1});
    if (strspn(p->at, DIGITS))
        return parse_number(p);
    return parse_named(p, take(p, strspn(p->at, LETTERS DIGITS ".")));
}

// A chain of comparisons means something else in Python than it would here, so it is refused.
static Operand parse_operation(Parser *p, Precedence least) {
    if (++p->depth > PT2_MAX_DEPTH)
        give_up(p);
    Operand result = parse_operand(p);
    int comparisons = 0;
    int infix;
    while ((infix = accept_infix(p, least)) != NONE) {
        Precedence precedence = INFIXES[infix].precedence;
        Operand right = parse_operation(p, precedence == OF_POWER ? OF_SIGN : precedence + 1);
        result = binary(p, INFIXES[infix].kind, result, right);
        if (precedence == OF_COMPARISON && ++comparisons > 1)
            give_up(p);
    }
    p->depth--;
    return result;
}

// `a if p else b if q else c` groups from the right, so its choices are made last to first.
static Operand parse_expression(Parser *p) {
    IntArray choices = {0}; // a, p, b, q
    Operand result = parse_operation(p, OF_OR);
    while (accept(p, "if")) {
        int condition = parse_operation(p, OF_OR).variable;
        append_variables(p->r->arena, &choices, VARIABLES(result.variable, condition));
        expect(p, "else");
        result = (Operand){.variable = parse_operation(p, OF_OR).variable};
    }
    if (p->symbols)
        for (int i = choices.count - 2; i >= 0; i -= 2)
            result.variable =
                pt2_select(p->r, choices.items[i + 1], choices.items[i], result.variable);
    return result;
}

static Operand parse_all(Parser *p) {
    Operand result = parse_expression(p);
    return p->has_failed || p->at[strspn(p->at, " ")] ? (Operand){.variable = NONE} : result;
}

int pt2_evaluate(Reader *r, const char *text, const Table *symbols, IntArray *inputs) {
    r->expression_bytes += strlen(text);
    if (r->expression_bytes > MAX_EXPRESSION_BYTES)
        pt2_refuse(
            r,
            "the conditions on its inputs are beyond the limit of %d MiB of text; export the "
            "model with fewer dynamic sizes",
            MAX_EXPRESSION_BYTES >> 20);
    return parse_all(&(Parser){r, text, symbols, .inputs = inputs}).variable;
}

Linear pt2_linear_form(Reader *r, const char *text) {
    Operand result = parse_all(&(Parser){r, text, .inputs = &(IntArray){0}});
    return result.is_linear && result.form.scale > 0 ? result.form : (Linear){0};
}
