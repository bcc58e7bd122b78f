// A .pt2 graph is right only for inputs like its example: it has their sizes as constants, and took
// their branches. So the method starts by checking them, with ordinary nodes. The tracer evaluates
// those, and the guards of a plan then stand for them, so a warm call pays nothing.
#include "format/pt2/pt2.h"

#include "graph/names.h"

#include <string.h>

#define WIDEN "export the model again with dynamic_shapes that allow this"

// A size or an int that may vary.
typedef struct Quantity {
    const Input *input;
    const char *what; // "dimension 1"
    int variable;
    const char *expression;
    Linear form;
} Quantity;

typedef struct Checker {
    Reader *r;
    ARRAY(Quantity) quantities;
    Table symbols; // the variable of each
    Table sources; // the quantity that gave it
    Datum dtype_names;
} Checker;

// ---- Raising ----

// Graph text prints a place as a comment on its node's line, so it must have no line break.
static const char *on_one_line(Arena *arena, const char *text) {
    char *line = arena_string(arena, text, strlen(text));
    for (char *at = line; *at; at++)
        if (*at == '\n' || *at == '\r')
            *at = ' ';
    return line;
}

const char *pt2_input_place(const Reader *r, const Input *input) {
    return on_one_line(r->module->arena,
                       arena_print(r->arena, "%s: input %s", r->module->name, input->label));
}

void pt2_require(Reader *r, int condition, const char *message, IntArray values) {
    Block *outer = r->m->block;
    Block failure = {0};
    IntArray operands = VARIABLES(method_string(r->m, message));
    append_variables(r->arena, &operands, values);
    r->m->block = &failure;
    int text = values.count ? method_apply(r->m, "aten::format", operands) : operands.items[0];
    method_node(r->m, "prim::RaiseException", VARIABLES(text), 0);
    r->m->block = outer;
    pt2_branch(r, condition, (Block){0}, failure);
}

// The message has a {} for `given`, and then one for `allowed`.
static void require_that(Reader *r, int given, const char *comparison, int allowed,
                         const char *message) {
    pt2_require(r, APPLY(r, comparison, given, allowed), message, VARIABLES(given, allowed));
}

// ---- What cannot vary ----

static void check_baked(Reader *r, const Input *input) {
    const Datum *baked = input->baked;
    int given = input->variable;
    int allowed = method_constant(r->m, *baked, NULL);
    if (baked->kind == TENON_KIND_NONE) {
        pt2_require(r, APPLY(r, "aten::__is__", given, allowed),
                    "it is not None, but the export has None baked in; leave it out, or export the "
                    "model again with an example of it",
                    (IntArray){0});
        return;
    }
    bool is_nan = baked->kind == TENON_KIND_FLOAT && baked->scalar.f64 != baked->scalar.f64;
    int agrees = is_nan ? APPLY(r, "aten::isnan", given) : APPLY(r, "aten::eq", given, allowed);
    pt2_require(r, agrees,
                baked->kind == TENON_KIND_INT
                    ? "it is {}, but the export has {} baked in; " WIDEN
                    : "it is {}, but the export has {} baked in; export the model again with this "
                      "value",
                VARIABLES(given, allowed));
}

static void check_dtype(Checker *c, const Input *input) {
    Reader *r = c->r;
    DType dtype = pt2_tensor_dtype(r, input->meta, input->label);
    int given = APPLY(r, "prim::dtype", input->variable);
    int names = method_constant(r->m, c->dtype_names, "dtype_names");
    int name = APPLY(r, "aten::__getitem__", names, given);
    pt2_require(r, APPLY(r, "aten::eq", given, method_int(r->m, dtype)),
                arena_print(r->arena,
                            "its dtype is {}, but the export allows only %s; convert it, or export "
                            "the model again with this dtype",
                            dtype_name(dtype)),
                VARIABLES(name));
}

// A SymInt is a number or an expression. A number is checked now. An expression may use symbols
// that later inputs define, so it is only collected.
static void check_symint(Checker *c, const Input *input, const char *what, int variable,
                         const json_t *symint) {
    Reader *r = c->r;
    Choice choice = pt2_choice(r, symint);
    if (choice_is(choice, "as_int")) {
        require_that(
            r, variable, "aten::eq", method_int(r->m, pt2_int(r, symint, "as_int")),
            arena_print(r->arena, "%s is {}, but the export allows only {}; " WIDEN, what));
        return;
    }
    const char *expression = pt2_string(r, choice.value, "expr_str");
    PUSH(r->arena, c->quantities,
         (Quantity){input, what, variable, expression, pt2_linear_form(r, expression)});
}

static void check_tensor(Checker *c, const Input *input) {
    Reader *r = c->r;
    const json_t *sizes = pt2_array(r, input->meta, "sizes");
    check_dtype(c, input);
    require_that(r, APPLY(r, "aten::dim", input->variable), "aten::eq",
                 method_int(r->m, (int64_t)json_array_size(sizes)),
                 "it has {} dimensions, but the export has {}; reshape it, or export the model "
                 "again with such an input");
    EACH_JSON (size, sizes) {
        int given = APPLY(r, "aten::size", input->variable, method_int(r->m, (int64_t)size_index));
        check_symint(c, input, arena_print(r->arena, "dimension %zu", size_index), given, size);
    }
}

// ---- What may vary ----

static void check_range(Reader *r, const Quantity *q) {
    SizeRange range = pt2_stated_range(r, q->form);
    if (range.least)
        require_that(
            r, q->variable, "aten::ge", method_int(r->m, range.least),
            arena_print(r->arena, "%s is {}, but the export allows at least {}; " WIDEN, q->what));
    if (range.most < INT64_MAX)
        require_that(
            r, q->variable, "aten::le", method_int(r->m, range.most),
            arena_print(r->arena, "%s is {}, but the export allows at most {}; " WIDEN, q->what));
}

static int source_of(const Checker *c, const Quantity *q) {
    const char *symbol = q->form.symbol;
    return symbol ? name_find(&c->sources, symbol) : NONE;
}

// The first quantity with a symbol gives its value: (quantity - offset) / scale.
static void solve(Checker *c, const Quantity *q) {
    Reader *r = c->r;
    Linear form = q->form;
    int value = q->variable;
    r->m->place = pt2_input_place(r, q->input);
    if (form.offset)
        value = APPLY(r, "python::sub", value, method_int(r->m, form.offset));
    if (form.scale != 1) {
        int scale = method_int(r->m, form.scale);
        int left = APPLY(r, "aten::remainder", value, scale);
        pt2_require(r, APPLY(r, "aten::eq", left, method_int(r->m, 0)),
                    arena_print(r->arena,
                                "%s is {}, but the export allows only %s for a whole %s; " WIDEN,
                                q->what, pt2_spell(r, form), form.symbol),
                    VARIABLES(q->variable));
        value = APPLY(r, "aten::floordiv", value, scale);
    }
    *name_place(r->arena, &c->symbols, form.symbol) = value;
    *name_place(r->arena, &c->sources, form.symbol) = (int)(q - c->quantities.items);
}

static _Noreturn void refuse_unchecked(const Reader *r, const char *what) {
    pt2_refuse(r,
               "the export holds only under a condition that Tenon cannot check (%.200s); export "
               "the model again with those sizes static",
               what);
}

static void check_relation(Checker *c, const Quantity *q) {
    Reader *r = c->r;
    int allowed = pt2_evaluate(r, q->expression, &c->symbols, &(IntArray){0});
    if (allowed == NONE)
        refuse_unchecked(r, arena_print(r->arena, "%s of %s", q->what, q->input->label));
    const char *cause = "the other inputs";
    if (q->form.symbol) {
        const Quantity *source = &c->quantities.items[source_of(c, q)];
        cause = arena_print(r->arena, "%s of %s", source->what, source->input->label);
    }
    pt2_require(r, APPLY(r, "aten::eq", q->variable, allowed),
                arena_print(r->arena,
                            "%s is {}, but the export ties it to {}, so it must be {}; " WIDEN,
                            q->what),
                VARIABLES(q->variable, method_string(r->m, cause), allowed));
}

// A symbol is taken from a quantity that is just that symbol, where there is one.
static void check_quantities(Checker *c) {
    EACH (const Quantity, q, c->quantities)
        if (q->form.symbol && q->form.scale == 1 && !q->form.offset && source_of(c, q) == NONE)
            solve(c, q);
    EACH (const Quantity, q, c->quantities)
        if (q->form.symbol && source_of(c, q) == NONE)
            solve(c, q);
    EACH (const Quantity, q, c->quantities) {
        c->r->m->place = pt2_input_place(c->r, q->input);
        if (source_of(c, q) != q - c->quantities.items)
            check_relation(c, q);
        if (q->form.symbol)
            check_range(c->r, q);
    }
}

// ---- Whatever else the model's Python assumed ----

// The message shows the sizes of the first few tensors that the guard reads, or the numbers'
// values.
static void check_guard(Checker *c, const char *code) {
    enum { MOST_SHOWN = 4 };
    Reader *r = c->r;
    IntArray read = {0};
    int holds = pt2_evaluate(r, code, &c->symbols, &read);
    if (holds == NONE)
        refuse_unchecked(r, code);
    Text message = {.arena = r->arena};
    IntArray values = VARIABLES(method_string(r->m, arena_print(r->arena, "%.400s", code)));
    text_print(&message, "the export holds only where {}");
    Table shown = {0};
    EACH (const int, index, read) {
        if (shown.count == MOST_SHOWN || table_find(&shown, index, sizeof *index) != NONE)
            continue;
        const Input *input = &r->inputs.items[*index];
        text_print(&message, "%s {} %s {}", shown.count ? "," : ", and",
                   input->meta ? "has sizes" : "is");
        *table_place(r->arena, &shown, index, sizeof *index) = *index;
        PUSH(r->arena, values, method_string(r->m, input->label));
        PUSH(r->arena, values,
             input->meta ? APPLY(r, "aten::size", input->variable) : input->variable);
    }
    text_print(&message, "; " WIDEN ", or with such inputs as its example");
    pt2_require(r, holds, text_string(&message), values);
}

void pt2_check_inputs(Reader *r) {
    Checker checker = {r, .dtype_names = pt2_dtype_names(r->module->arena)};
    EACH (const int, leaf, r->leaves) {
        const Input *input = &r->inputs.items[*leaf];
        r->m->place = pt2_input_place(r, input);
        if (input->meta)
            check_tensor(&checker, input);
        else if (input->symint)
            check_symint(&checker, input, "the value", input->variable, input->symint);
        else
            check_baked(r, input);
    }
    check_quantities(&checker);
    r->m->place = NULL;
    EACH_JSON (code, json_object_get(r->program, "guards_code"))
        check_guard(&checker, pt2_text(r, code, "guards_code"));
}
