// Calls of operators. Those that decide a branch are folded if their operands are known, those
// whose meaning has changed get the one of the file's version, and the rest become nodes.
#include "format/torchscript/script.h"

#include "graph/names.h"

#include <string.h>

static Term *keyword_argument(const Arguments *arguments, const char *name) {
    int first = arguments->terms.count - arguments->keywords.count;
    for (int i = 0; i < arguments->keywords.count; i++)
        if (!strcmp(arguments->keywords.items[i], name))
            return &arguments->terms.items[first + i];
    return NULL;
}

bool has_keyword(const Arguments *arguments, const char *name) {
    return keyword_argument(arguments, name);
}

// ---- Folding ----

// Sets `order` to less than, equal to or greater than zero. Returns false unless both are constants
// of one kind that have an order; the tracer compares the rest.
static bool compare(Term a, Term b, int *order) {
    enum { LONGEST_COMPARED = 256 };
    if (a.kind != TERM_KNOWN || !term_is(b, a.known.kind))
        return false;
    Scalar x = a.known.scalar;
    Scalar y = b.known.scalar;
    switch (a.known.kind) {
    case TENON_KIND_BOOL: *order = x.truth - y.truth; return true;
    case TENON_KIND_INT: *order = (x.i64 > y.i64) - (x.i64 < y.i64); return true;
    case TENON_KIND_FLOAT:
        *order = (x.f64 > y.f64) - (x.f64 < y.f64);
        return *order || x.f64 == y.f64;
    case TENON_KIND_STRING: break;
    default: return false;
    }
    size_t length = a.known.string->length;
    if (length > LONGEST_COMPARED || strlen(a.known.string->text) != length)
        return false;
    *order = strcmp(a.known.string->text, b.known.string->text);
    return *order || length == b.known.string->length;
}

static Term fold_identity(Term a, Term b, bool wanted) {
    bool a_is_none = term_is(a, TENON_KIND_NONE);
    bool b_is_none = term_is(b, TENON_KIND_NONE);
    if (a.kind == TERM_TUPLE && b.kind == TERM_TUPLE && a.tuple == b.tuple)
        return term_bool(wanted);
    if (a.kind == TERM_SAVED && b.kind == TERM_SAVED)
        return term_bool((a.saved == b.saved) == wanted);
    if ((a_is_none && (term_is_static(b) || b.kind == TERM_TUPLE)) ||
        (b_is_none && (term_is_static(a) || a.kind == TERM_TUPLE)))
        return term_bool((a_is_none == b_is_none) == wanted);
    return (Term){0};
}

static Term fold_binary(const char *name, Term a, Term b) {
    int order = 0;
    if (is_listed(" __is__ __isnot__ ", name))
        return fold_identity(a, b, !strcmp(name, "__is__"));
    if (!is_listed(" eq ne lt le gt ge ", name) || !compare(a, b, &order))
        return (Term){0};
    if (!order)
        return term_bool(is_listed(" eq le ge ", name));
    return term_bool(is_listed(order < 0 ? " ne lt le " : " ne gt ge ", name));
}

static Term fold_unary(const char *name, Term x) {
    const Terms *items = term_items(&x);
    if (is_listed(" wait awaitable_wait awaitable_nowait unchecked_unwrap_optional ", name) ||
        (!strcmp(name, "device") && term_is(x, TENON_KIND_STRING)) ||
        (!strcmp(name, "_unwrap_optional") && term_is_static(x) && !term_is(x, TENON_KIND_NONE)))
        return x;
    if (!strcmp(name, "__not__") && term_is(x, TENON_KIND_BOOL))
        return term_bool(!x.known.scalar.truth);
    if (!strcmp(name, "Bool") && term_is(x, TENON_KIND_INT))
        return term_bool(x.known.scalar.i64 != 0);
    if (!strcmp(name, "len") && items)
        return term_int(items->count);
    if (!strcmp(name, "get_autocast_dtype") && term_is(x, TENON_KIND_STRING))
        return autocast_default_dtype(x.known.string->text);
    int64_t offset = 0;
    if (!strcmp(name, "storage_offset") && x.kind == TERM_SAVED && !x.saved->is_written &&
        tenon_value_is_view(&x.saved->datum, &offset))
        return term_int(offset);
    return (Term){0};
}

// A term of the kind TERM_UNSET if the result is not known.
static Term fold(const char *kind, const Arguments *arguments) {
    const char *name = strrchr(kind, ':') + 1;
    const Term *x = arguments->terms.items;
    // The profiler's operators do nothing here. The code only checks that it got a record, so
    // `True` will do for one. The operator that takes a future returns it.
    if (starts_with(kind, "profiler::"))
        return strstr(name, "_fut") && arguments->terms.count == 2 ? x[1] : term_bool(true);
    if (arguments->keywords.count || !is_torch_operator(kind))
        return (Term){0};
    if (arguments->terms.count == 1)
        return fold_unary(name, x[0]);
    return arguments->terms.count == 2 ? fold_binary(name, x[0], x[1]) : (Term){0};
}

// ---- Python's numbers in a trace ----

static Datum only_element(Script *s, const TensorObject *tensor) {
    DType dtype = dtype_part(tensor->dtype);
    Scalar first = scalar_load(dtype, tensor->data, 0);
    if (dtype_is_complex(tensor->dtype))
        return complex_constant(s->arena, scalar_to_double(dtype, first),
                                scalar_to_double(dtype, scalar_load(dtype, tensor->data, 1)));
    Kind kind = dtype_kind(dtype);
    return (Datum){kind, .scalar = scalar_cast(kind_dtype(kind), dtype, first)};
}

// Tracing `x * 2.5` saves a float64 tensor with no dimensions. PyTorch makes it a number again, so
// that it does not widen the result, but only as the second operand of these four.
static void restore_number(Script *s, const char *kind, Arguments *arguments) {
    if (!is_listed(" aten::add aten::sub aten::mul aten::div ", kind) ||
        keyword_argument(arguments, "out") || keyword_argument(arguments, "rounding_mode"))
        return;
    Term *other = &arguments->terms.items[1];
    const Origin *saved = saved_tensor(*other) ? other->saved : NULL;
    if (!saved || !saved->is_literal || saved->is_written || saved->datum.tensor->layout.rank)
        return;
    *other = term_known(only_element(s, saved->datum.tensor));
}

// ---- Operators that meant something else in older files ----

static Term emit_operator(Script *s, const char *kind, Arguments arguments, int result_count);

static Term is_float(Script *s, Term x) {
    if (x.kind == TERM_KNOWN)
        return term_bool(x.known.kind == TENON_KIND_FLOAT);
    Branches *branches = branches_open(s, emit_isinstance(s, x, "Tensor"));
    Term of_tensor = COMPUTE(s, "aten::is_floating_point", x);
    branches_enter(s, branches, 1);
    return branches_finish(s, branches, of_tensor, emit_isinstance(s, x, "float"));
}

// Before version 4, dividing a tensor of integers by integers rounded toward zero.
static Term old_division(Script *s, const char *kind, Arguments arguments) {
    Term a = arguments.terms.items[0];
    Term first_is_float = is_float(s, a);
    Term has_float =
        COMPUTE(s, "aten::__or__", first_is_float, is_float(s, arguments.terms.items[1]));
    Term has_no_float = COMPUTE(s, "aten::__not__", has_float);
    Branches *branches = branches_open(
        s, COMPUTE(s, "aten::__and__", has_no_float, emit_isinstance(s, a, "Tensor")));
    branches_enter(s, branches, 1);
    Term exact = emit_operator(s, kind, arguments, 1);
    branches_enter(s, branches, 0);
    PUSH(s->arena, arguments.terms, term_string(s, "trunc"));
    PUSH(s->arena, arguments.keywords, "rounding_mode");
    return branches_finish(s, branches, emit_operator(s, kind, arguments, 1), exact);
}

Term if_none(Script *s, Term tested, Term when_none, Term otherwise) {
    if (tested.kind == TERM_KNOWN)
        return term_is(tested, TENON_KIND_NONE) ? when_none : otherwise;
    Branches *branches = branches_open(s, COMPUTE(s, "aten::__is__", tested, term_none()));
    return branches_finish(s, branches, when_none, otherwise);
}

// Before version 5, `full` without a dtype gave floats.
static void upgrade_full(Script *s, Arguments *arguments) {
    Term *value = &arguments->terms.items[1];
    const Term *dtype = keyword_argument(arguments, "dtype");
    Term as_float = COMPUTE(s, "aten::Float", *value);
    *value = dtype ? if_none(s, *dtype, as_float, *value) : as_float;
}

// Before versions 8 and 9, `linspace` and `logspace` had 100 steps unless they were told.
static void upgrade_steps(Script *s, Arguments *arguments) {
    enum { STEPS_OPERAND = 2, OLD_STEPS = 100 };
    Terms *terms = &arguments->terms;
    if (terms->count - arguments->keywords.count == STEPS_OPERAND) {
        PUSH(s->arena, *terms, (Term){0});
        memmove(&terms->items[STEPS_OPERAND + 1], &terms->items[STEPS_OPERAND],
                (size_t)arguments->keywords.count * sizeof(Term));
        terms->items[STEPS_OPERAND] = term_none();
    }
    Term *steps = &terms->items[STEPS_OPERAND];
    *steps = if_none(s, *steps, term_int(OLD_STEPS), *steps);
}

// ---- Empty lists, whose type matters (empty.c) ----

static void add_dtype_of_empty_list(Script *s, Arguments *arguments) {
    if (!arguments->terms.items || arguments->terms.count - arguments->keywords.count != 1 ||
        has_keyword(arguments, "dtype"))
        return;
    Term dtype = dtype_with_declared_type(s, arguments->terms.items[0]);
    if (term_is(dtype, TENON_KIND_NONE))
        return;
    PUSH(s->arena, arguments->terms, dtype);
    PUSH(s->arena, arguments->keywords, "dtype");
}

// ---- Any operator ----

static Term emit_operator(Script *s, const char *kind, Arguments arguments, int result_count) {
    autocast_operands(s, kind, &arguments);
    Origins origins = operator_flow(s, kind, &arguments, result_count);
    Node *node = emit(s, kind, arguments.terms, result_count);
    Text keywords = {.arena = s->arena};
    for (int i = 0; i < arguments.keywords.count; i++)
        text_print(&keywords, "%s%s", i ? " " : "", arguments.keywords.items[i]);
    script_spend(s, (int64_t)(keywords.length / sizeof(Term)));
    if (keywords.length)
        node_add_attribute(s->m->graph, node, "keywords", text_string(&keywords));
    if (is_listed(" aten::floordiv aten::remainder aten::divmod ", kind))
        node_add_attribute(s->m->graph, node, "script", "1");
    if (result_count == 1)
        return term_variable(node->outputs.items[0], origins);
    Terms results = {0};
    EACH (const int, output, node->outputs)
        PUSH(s->arena, results, term_variable(*output, origins));
    return result_count ? term_tuple(s, results, arguments.site) : term_none();
}

// Version 10 gave `gelu` an argument, whose default is the old meaning.
static Term call_in_version(Script *s, const char *kind, Arguments arguments, int result_count) {
    if (!arguments.terms.items || arguments.terms.count - arguments.keywords.count < 2)
        return emit_operator(s, kind, arguments, result_count);
    restore_number(s, kind, &arguments);
    if (s->version < 4 && is_listed(" aten::div aten::div_ ", kind) &&
        !keyword_argument(&arguments, "rounding_mode"))
        return old_division(s, kind, arguments);
    if (s->version < 5 && !strcmp(kind, "aten::full") && !keyword_argument(&arguments, "out"))
        upgrade_full(s, &arguments);
    if ((s->version < 8 && !strcmp(kind, "aten::linspace")) ||
        (s->version < 9 && !strcmp(kind, "aten::logspace")))
        upgrade_steps(s, &arguments);
    return emit_operator(s, kind, arguments, result_count);
}

static void refuse_unrunnable(const Script *s, const char *kind) {
    if (!strcmp(kind, "prim::ConstantMKLDNNTensor"))
        script_refuse(s, "the file lacks the weights of its convolutions, which torch.jit.save "
                         "drops after optimize_for_inference, so that PyTorch cannot load it "
                         "either; save the model as it was before that");
}

// Tracing writes the device of its example wherever the code asked for a tensor's. Scripted code
// still asks, so a device that it names is its own choice.
static void move_traced_device(Script *s, const char *kind, Arguments *arguments) {
    if (strcmp(kind, "aten::device") != 0 || arguments->terms.count != 1 ||
        !term_is(arguments->terms.items[0], TENON_KIND_STRING) || !s->module->names_device ||
        !archive_has(s->archive, "traced_inputs.pkl"))
        return;
    arguments->terms = (Terms){0};
    PUSH(s->arena, arguments->terms, term_string(s, device_name(s->arena, s->module->device)));
}

Term call_operator(Script *s, const char *kind, Arguments arguments, int result_count) {
    move_traced_device(s, kind, &arguments);
    const Term *only = arguments.terms.count == 1 ? arguments.terms.items : NULL;
    refuse_unrunnable(s, kind);
    if (!strcmp(kind, "prim::RaiseException"))
        exit_open_blocks(s);
    if (!strcmp(kind, "prim::awaitable_wait") && s->open_awaits)
        s->open_awaits--;
    if (is_listed(" aten::tensor aten::as_tensor ", kind))
        add_dtype_of_empty_list(s, &arguments);
    Term result = gradient_operator(s, kind, &arguments);
    if (result.kind == TERM_UNSET)
        result = quantisation_operator(s, kind, &arguments);
    if (result.kind == TERM_UNSET)
        result = mobile_operator(s, kind, &arguments);
    if (result.kind == TERM_UNSET)
        result = fold(kind, &arguments);
    if (result.kind == TERM_UNSET)
        result = with_mode_operator(s, kind, &arguments);
    if (result.kind != TERM_UNSET)
        return result;
    result = call_in_version(s, kind, arguments, result_count);
    bool is_sum = only && result_count == 1 && !strcmp(kind, "aten::sum");
    return is_sum ? sum_with_declared_type(s, *only, result) : result;
}
