// Turns the nodes of a .pt2 file into those of a Graph, nearly one for one. A nested graph is
// inlined, within a prim::If or a prim::Loop where it runs conditionally.
#include "format/pt2/subclasses.h"

#include "format/pt2/positional.h"
#include "graph/names.h"
#include "graph/text/parse.h"

#include <stdlib.h>
#include <string.h>

static const char HIGHER_ORDER[] = "torch.ops.higher_order.";

// ---- Arguments ----

// Each kind of list, and the kind of its items.
static const char *const LISTS[][2] = {
    {"as_tensors", "as_tensor"},
    {"as_ints", "as_int"},
    {"as_floats", "as_float"},
    {"as_bools", "as_bool"},
    {"as_strings", "as_string"},
    {"as_sym_ints", "as_sym_int"},
    {"as_sym_floats", "as_sym_float"},
    {"as_sym_bools", "as_sym_bool"},
    {"as_optional_tensors", "as_optional_tensor"},
    {"as_nested_tensors", "as_tensors"},
    {"as_int_lists", "as_ints"},
    {"as_float_lists", "as_floats"},
};

// NULL for an argument that is not a list.
static const char *item_tag(Choice argument) {
    for (int i = 0; i < COUNT_OF(LISTS); i++)
        if (choice_is(argument, LISTS[i][0]))
            return LISTS[i][1];
    return NULL;
}

// TYPE_OTHER is for an argument that is neither a tensor nor a symbolic number.
static TypeKind type_of(Choice argument) {
    if (choice_is(argument, "as_tensor"))
        return TYPE_TENSOR;
    if (choice_is(argument, "as_sym_int"))
        return TYPE_INT;
    if (choice_is(argument, "as_sym_float"))
        return TYPE_FLOAT;
    return choice_is(argument, "as_sym_bool") ? TYPE_BOOL : TYPE_OTHER;
}

// A symbolic number is a name or a constant, and an optional tensor a tensor or None.
static Choice unwrap(const Reader *r, Choice argument) {
    bool is_number = type_of(argument) != TYPE_OTHER && type_of(argument) != TYPE_TENSOR;
    return is_number || choice_is(argument, "as_optional_tensor") ? pt2_choice(r, argument.value)
                                                                  : argument;
}

// The name of the value that an unwrapped argument refers to, or NULL.
static const char *name_of(const Reader *r, Choice argument) {
    if (choice_is(argument, "as_name"))
        return pt2_text(r, argument.value, "as_name");
    return choice_is(argument, "as_tensor") ? pt2_string(r, argument.value, "name") : NULL;
}

IntArray pt2_read_items(Reader *r, const Scope *scope, Choice list) {
    IntArray items = {0};
    if (!item_tag(list))
        pt2_malformed(r, "a list was expected in place of \"%s\"", list.tag);
    EACH_JSON (item, pt2_expect(r, list.value, JSON_ARRAY, list.tag))
        PUSH(r->arena, items, pt2_read_value(r, scope, (Choice){item_tag(list), item}));
    return items;
}

int pt2_read_value(Reader *r, const Scope *scope, Choice argument) {
    argument = unwrap(r, argument);
    const char *name = name_of(r, argument);
    if (name) {
        int variable = name_find(&scope->variables, name);
        if (variable == NONE)
            pt2_malformed(r, "the value '%s' is used before it is defined", name);
        return pt2_autocast(r, scope, name, variable);
    }
    Datum constant;
    if (pt2_constant(r, argument, &constant))
        return method_constant(r->m, constant, NULL);
    if (item_tag(argument)) {
        IntArray items = pt2_read_items(r, scope, argument);
        return method_apply(r->m, "prim::ListConstruct", items);
    }
    if (!choice_is(argument, "as_complex"))
        pt2_refuse(r,
                   "an operator has an argument of the kind '%.40s', which Tenon does not read; "
                   "export the model without that operator, or use a newer Tenon",
                   argument.tag);
    const json_t *parts = argument.value;
    int real = pt2_read_value(r, scope, (Choice){"as_float", json_object_get(parts, "real")});
    int imaginary = pt2_read_value(r, scope, (Choice){"as_float", json_object_get(parts, "imag")});
    return APPLY(r, "aten::Complex", real, imaginary);
}

static void define(Reader *r, Scope *scope, Choice argument, int variable) {
    Variable *record = &r->m->graph->variables.items[variable];
    if (record->type->kind == TYPE_OTHER && type_of(argument) != TYPE_OTHER)
        record->type = type_simple(type_of(argument));
    if (item_tag(argument)) {
        Node *unpack = method_node(r->m, "prim::ListUnpack", VARIABLES(variable), 0);
        EACH_JSON (item, pt2_expect(r, argument.value, JSON_ARRAY, argument.tag))
            define(r, scope, (Choice){item_tag(argument), item},
                   node_add_output(r->m->graph, unpack));
    }
    const char *name = name_of(r, unwrap(r, argument));
    if (!name)
        return;
    *name_place(r->arena, &scope->variables, name) = variable;
    while (r->metas.count <= variable)
        PUSH(r->arena, r->metas, NULL);
    r->metas.items[variable] = pt2_meta_named(scope->graph, name);
}

void pt2_define(Reader *r, Scope *scope, const json_t *argument, int variable) {
    define(r, scope, pt2_choice(r, argument), variable);
}

Choice pt2_argument(const Reader *r, const json_t *node, size_t position) {
    return pt2_choice(r,
                      pt2_object(r, json_array_get(pt2_array(r, node, "inputs"), position), "arg"));
}

static IntArray read_arguments(Reader *r, const Scope *scope, const json_t *node, size_t first) {
    IntArray values = {0};
    size_t count = json_array_size(pt2_array(r, node, "inputs"));
    for (size_t i = first; i < count; i++)
        PUSH(r->arena, values, pt2_read_value(r, scope, pt2_argument(r, node, i)));
    return values;
}

// ---- Operators ----

static IntArray just(Arena *arena, int variable) {
    return (IntArray){arena_copy(arena, &variable, sizeof variable), 1, 1};
}

// Names from the file become part of Graph text, so each must be one word.
static const char *take_word(const Reader *r, const char **text, const char *whole) {
    static const char LETTERS[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
    size_t length = strspn(*text, LETTERS);
    const char *word = arena_string(r->arena, *text, length);
    if (!length || ((*text)[length] && (*text)[length] != '.'))
        pt2_malformed(r, "'%s' is not the name of an operator or of its parameter", whole);
    *text += length + ((*text)[length] == '.');
    return word;
}

void pt2_add_operand(Reader *r, Operands *operands, const char *keyword, int variable) {
    PUSH(r->arena, operands->variables, variable);
    if (keyword)
        text_print(&operands->keywords, "%s%s", operands->keywords.length ? " " : "",
                   take_word(r, &keyword, keyword));
}

static bool is_float_tensor(const Reader *r, const Scope *scope, const json_t *argument) {
    const char *name =
        json_string_value(json_object_get(json_object_get(argument, "as_tensor"), "name"));
    const json_t *metas = json_object_get(scope->graph, "tensor_values");
    return name && pt2_holds_floats(r, json_object_get(metas, name));
}

static int read_wide(Reader *r, const Scope *scope, const json_t *node, Choice argument) {
    bool as_float = is_float_tensor(r, scope, json_array_get(pt2_array(r, node, "outputs"), 0));
    EACH_JSON (input, pt2_array(r, node, "inputs"))
        as_float |= is_float_tensor(r, scope, json_object_get(input, "arg"));
    return method_constant(r->m, pt2_wide_constant(r, argument, as_float), NULL);
}

// Splits "aten.add.Tensor" into the "aten::add" that it returns, and the overload.
static const char *kind_of(const Reader *r, const char *path, const char **overload) {
    const char *rest = path;
    const char *space = take_word(r, &rest, path);
    const char *kind = arena_print(r->arena, "%s::%s", space, take_word(r, &rest, path));
    *overload = take_word(r, &rest, path);
    return kind;
}

static size_t infer_positional(Reader *r, const json_t *inputs, const char *path) {
    ARRAY(const char *) names = {0};
    EACH_JSON (input, inputs)
        PUSH(r->arena, names, pt2_string(r, input, "name"));
    const char *overload;
    const char *kind = kind_of(r, path, &overload);
    return (size_t)count_positional(&r->rows, kind, names.items, names.count);
}

// The place of the first input that is given by name. All those after it are given by name too.
static size_t first_named(Reader *r, const json_t *node, const char *path) {
    enum { BY_KEYWORD = 2 };
    const json_t *inputs = pt2_array(r, node, "inputs");
    bool is_wrapped = starts_with(pt2_string(r, node, "target"), HIGHER_ORDER);
    EACH_JSON (input, inputs) {
        const json_t *how = json_object_get(input, "kind");
        if (!how && !is_wrapped)
            return infer_positional(r, inputs, path);
        // A higher-order operator has no schema, so only its keyword arguments have names.
        if (how ? json_integer_value(how) == BY_KEYWORD : *pt2_string(r, input, "name"))
            return input_index;
    }
    return json_array_size(inputs);
}

Operands pt2_read_operands(Reader *r, const Scope *scope, const json_t *node, const char *path,
                           size_t first) {
    size_t named = first_named(r, node, path);
    Operands operands = {.keywords.arena = r->arena};
    EACH_JSON (input, pt2_array(r, node, "inputs")) {
        if (input_index < first)
            continue;
        Choice argument = pt2_argument(r, node, input_index);
        int variable = pt2_is_wide(argument) ? read_wide(r, scope, node, argument)
                                             : pt2_read_value(r, scope, argument);
        const char *keyword = input_index < named ? NULL : pt2_string(r, input, "name");
        pt2_add_operand(r, &operands, keyword, variable);
    }
    return operands;
}

IntArray pt2_call(Reader *r, const char *path, Operands operands, int result_count) {
    const char *overload;
    const char *kind = arena_print(r->module->arena, "%s", kind_of(r, path, &overload));
    Node *made = method_node(r->m, kind, operands.variables, result_count);
    node_add_attribute(r->m->graph, made, "overload", strcmp(overload, "default") ? overload : "");
    if (operands.keywords.length)
        node_add_attribute(r->m->graph, made, "keywords", text_string(&operands.keywords));
    return made->outputs;
}

// To PyTorch "cpu:0" is another device than "cpu", where tensors are. So `to` always copies for it.
static bool names_numbered_cpu(const Reader *r, const json_t *node) {
    EACH_JSON (input, pt2_array(r, node, "inputs"))
        if (pt2_is_numbered_cpu(json_object_get(json_object_get(input, "arg"), "as_device")))
            return true;
    return false;
}

static IntArray read_operator(Reader *r, const Scope *scope, const json_t *node, const char *path) {
    IntArray results = pt2_read_device_kernel(r, scope, node, path);
    if (results.count)
        return results;
    Scope of_operands = pt2_scope_of_operands(r, scope, node, path);
    Operands operands = pt2_read_operands(r, &of_operands, node, path, 0);
    int on_subclass = pt2_call_on_subclass(r, path, operands);
    if (on_subclass != NONE)
        return just(r->arena, on_subclass);
    results = pt2_call(r, path, operands, (int)json_array_size(pt2_array(r, node, "outputs")));
    if (results.count == 1 && starts_with(path, "aten.to.") && names_numbered_cpu(r, node))
        return just(r->arena, APPLY(r, "aten::clone", results.items[0]));
    return results;
}

// Python's arithmetic on sizes and other numbers.
// clang-format off
static const char *const FUNCTIONS[][2] = {
    {"_operator.add", "python::add"}, {"_operator.sub", "python::sub"},
    {"_operator.mul", "python::mul"}, {"_operator.truediv", "python::truediv"},
    {"_operator.floordiv", "python::floordiv"}, {"_operator.mod", "python::mod"},
    {"_operator.pow", "python::pow"}, {"_operator.neg", "python::neg"},
    {"_operator.pos", "prim::unchecked_cast"}, {"_operator.eq", "python::eq"},
    {"_operator.ne", "python::ne"}, {"_operator.lt", "python::lt"}, {"_operator.le", "python::le"},
    {"_operator.gt", "python::gt"}, {"_operator.ge", "python::ge"},
    {"_operator.and_", "python::and"}, {"_operator.or_", "python::or"},
    {"_operator.lshift", "python::lshift"}, {"_operator.rshift", "python::rshift"},
    {"math.trunc", "python::trunc"}, {"math.floor", "python::floor"}, {"math.ceil", "python::ceil"},
    {"torch.sym_int", "python::trunc"}, {"torch.sym_float", "python::float"},
    {"torch.sym_not", "aten::__not__"}, {"torch.sym_max", "prim::max"},
    {"torch.sym_min", "prim::min"}, {"torch._sym_sqrt", "python::sqrt"},
};
// clang-format on

static int read_function(Reader *r, const Scope *scope, const json_t *node, const char *target) {
    const char *kind = NULL;
    for (int i = 0; i < COUNT_OF(FUNCTIONS); i++)
        kind = strcmp(target, FUNCTIONS[i][0]) ? kind : FUNCTIONS[i][1];
    if (!kind && strcmp(target, "torch.sym_ite") != 0)
        pt2_refuse(r,
                   "the graph calls the Python function %.200s, which only PyTorch can run; save "
                   "what run_decompositions() gives instead",
                   target);
    IntArray inputs = read_arguments(r, scope, node, 0);
    if (kind)
        return method_apply(r->m, kind, inputs);
    if (inputs.count != 3)
        pt2_malformed(r, "%s has %d arguments", target, inputs.count);
    return pt2_select(r, inputs.items[0], inputs.items[1], inputs.items[2]);
}

// ---- Nested graphs ----

// A nested graph sees only its inputs, and may reuse the names of the outer one.
IntArray pt2_inline_graph(Reader *r, const Scope *outer, Choice argument, IntArray operands) {
    const json_t *graph = pt2_object(r, argument.value, "graph");
    const json_t *inputs = pt2_array(r, graph, "inputs");
    Scope scope = {graph, .depth = outer->depth + 1, .autocasts = outer->autocasts};
    if (scope.depth > PT2_MAX_DEPTH)
        pt2_refuse(r, "graphs nest deeper than the limit of %d; export the model with fewer levels",
                   PT2_MAX_DEPTH);
    if (json_array_size(inputs) != (size_t)operands.count)
        pt2_malformed(r, "a nested graph of %zu inputs is given %d", json_array_size(inputs),
                      operands.count);
    for (int i = 0; i < operands.count; i++)
        pt2_define(r, &scope, json_array_get(inputs, (size_t)i), operands.items[i]);
    const char *place = r->m->place;
    IntArray results = pt2_read_nodes(r, &scope, graph);
    r->m->place = place;
    return results;
}

Block pt2_graph_as_block(Reader *r, const Scope *scope, Choice argument, IntArray operands) {
    Block block = {0};
    Block *outer = r->m->block;
    r->m->block = &block;
    append_variables(r->module->arena, &block.results,
                     pt2_inline_graph(r, scope, argument, operands));
    r->m->block = outer;
    return block;
}

IntArray pt2_branch(Reader *r, int condition, Block taken, Block other) {
    if (taken.results.count != other.results.count)
        pt2_malformed(r, "a nested graph gives %d values in place of %d", taken.results.count,
                      other.results.count);
    Node *node = method_node(r->m, "prim::If", VARIABLES(condition), taken.results.count);
    PUSH(r->module->arena, node->blocks, taken);
    PUSH(r->module->arena, node->blocks, other);
    return node->outputs;
}

int pt2_select(Reader *r, int condition, int taken, int other) {
    Arena *arena = r->module->arena;
    Block first = {.results = just(arena, taken)};
    return pt2_branch(r, condition, first, (Block){.results = just(arena, other)}).items[0];
}

// cond(predicate, if_true, if_false, operands)
static IntArray read_cond(Reader *r, const Scope *scope, const json_t *node) {
    int condition = APPLY(r, "aten::Bool", pt2_read_value(r, scope, pt2_argument(r, node, 0)));
    IntArray operands = pt2_read_items(r, scope, pt2_argument(r, node, 3));
    Block taken = pt2_graph_as_block(r, scope, pt2_argument(r, node, 1), operands);
    Block other = pt2_graph_as_block(r, scope, pt2_argument(r, node, 2), operands);
    return pt2_branch(r, condition, taken, other);
}

static IntArray read_wrapped(Reader *r, const Scope *scope, const json_t *node, size_t graph) {
    Choice argument = pt2_argument(r, node, graph);
    return pt2_inline_graph(r, scope, argument, read_arguments(r, scope, node, graph + 1));
}

// wrap_with_autocast(device, dtype, enabled, cache_enabled, graph, operands...). Autocast for a GPU
// does nothing to tensors on the CPU, so it is accepted for those.
static IntArray read_autocast(Reader *r, const Scope *scope, const json_t *node) {
    enum { ENABLED = 2, GRAPH = 4 };
    static const char NO_CASTS[] =
        "the model turns on autocast for a GPU, whose casts are not in its "
        "graph; save what run_decompositions() gives instead, which has them";
    bool is_on = !json_is_false(pt2_argument(r, node, ENABLED).value);
    bool is_for_cpu = !strcmp(pt2_text(r, pt2_argument(r, node, 0).value, "device"), "cpu");
    Scope within = *scope;
    within.autocasts = is_for_cpu ? is_on : scope->autocasts;
    if (is_for_cpu || !is_on)
        return read_wrapped(r, &within, node, GRAPH);
    IntArray operands = read_arguments(r, scope, node, GRAPH + 1);
    EACH (const int, operand, operands)
        if (graph_type(r->m->graph, *operand)->kind == TYPE_TENSOR)
            pt2_require(r, APPLY(r, "prim::is_cpu", *operand), NO_CASTS, (IntArray){0});
    return pt2_inline_graph(r, scope, pt2_argument(r, node, GRAPH), operands);
}

static IntArray read_higher_order(Reader *r, const Scope *scope, const json_t *node,
                                  const char *name) {
    if (!strcmp(name, "cond"))
        return read_cond(r, scope, node);
    if (!strcmp(name, "while_loop"))
        return pt2_read_while_loop(r, scope, node);
    if (!strcmp(name, "scan"))
        return pt2_read_scan(r, scope, node);
    if (!strcmp(name, "map_impl"))
        return pt2_read_map(r, scope, node);
    if (!strcmp(name, "associative_scan"))
        return pt2_read_associative_scan(r, scope, node);
    if (!strcmp(name, "wrap_with_set_grad_enabled"))
        return read_wrapped(r, scope, node, 1);
    if (!strcmp(name, "wrap_with_autocast"))
        return read_autocast(r, scope, node);
    if (!strcmp(name, "with_effects"))
        return pt2_read_with_effects(r, scope, node);
    if (!strcmp(name, "auto_functionalized_v2"))
        return pt2_read_functionalized(r, scope, node);
    if (!strcmp(name, "print")) {
        pt2_read_print(r, scope, node, 0);
        return (IntArray){0};
    }
    if (strstr(name, "auto_functionalized"))
        pt2_refuse(r, "the graph wraps an operator that writes to its operands in the first "
                      "form of auto_functionalized, which Tenon does not read; save it with "
                      "PyTorch 2.6 or later, without run_decompositions()");
    pt2_refuse(r,
               "the graph has the higher-order operator %.100s, which Tenon does not read; write "
               "that part with torch.cond, while_loop, scan or plain Python, and export it again",
               name);
}

// ---- Nodes ----

// The innermost line of a stack trace that is not PyTorch's own; failing that, the innermost.
static const char *read_place(const Reader *r, const json_t *node) {
    enum { LONGEST_PATH = 400 };
    const json_t *trace = json_object_get(json_object_get(node, "metadata"), "stack_trace");
    const char *place = NULL;
    bool is_users = false;
    const char *at = json_is_string(trace) ? json_string_value(trace) : "";
    while ((at = strstr(at, "File \""))) {
        at += strlen("File \"");
        const char *path = arena_string(r->arena, at, strcspn(at, "\"\n\r"));
        const char *line = after_prefix(at + strlen(path), "\", line ");
        bool is_library = strstr(path, "-packages/torch/") || starts_with(path, "<eval_with_key>");
        if (!line || (is_library && is_users))
            continue;
        place = arena_print(r->arena, "%.*s:%ld:0", LONGEST_PATH, path, strtol(line, NULL, 10));
        is_users = !is_library;
    }
    return place ? arena_print(r->module->arena, "%s", place) : NULL;
}

static IntArray read_call(Reader *r, const Scope *scope, const json_t *node, const char *target) {
    const char *higher_order = after_prefix(target, HIGHER_ORDER);
    if (higher_order)
        return read_higher_order(r, scope, node, higher_order);
    const char *path = after_prefix(target, "torch.ops.");
    if (path)
        return read_operator(r, scope, node, path);
    return just(r->arena, read_function(r, scope, node, target));
}

static void read_node(Reader *r, Scope *scope, const json_t *node) {
    const char *target = pt2_string(r, node, "target");
    const json_t *outputs = pt2_array(r, node, "outputs");
    r->m->place = read_place(r, node);
    IntArray results = read_call(r, scope, node, target);

    // The values of a nested graph may be written as one list.
    const json_t *first = json_array_get(outputs, 0);
    const json_t *list = starts_with(target, HIGHER_ORDER) && json_array_size(outputs) == 1
                             ? json_object_get(first, "as_tensors")
                             : NULL;
    if (!results.count && json_object_get(first, "as_none"))
        return;
    if (json_array_size(list ? list : outputs) != (size_t)results.count)
        pt2_malformed(r, "%s gives %d values, but has %zu outputs", target, results.count,
                      json_array_size(list ? list : outputs));
    EACH_JSON (output, list ? list : outputs)
        define(r, scope, list ? (Choice){"as_tensor", output} : pt2_choice(r, output),
               results.items[output_index]);
}

IntArray pt2_read_nodes(Reader *r, Scope *scope, const json_t *graph) {
    if (graph == r->graph)
        scope->autocasts = pt2_was_exported_under_autocast(r);
    pt2_find_names_read(r, scope, graph);
    EACH_JSON (node, pt2_array(r, graph, "nodes"))
        read_node(r, scope, node);
    r->m->place = NULL;
    IntArray outputs = {0};
    EACH_JSON (output, pt2_array(r, graph, "outputs"))
        PUSH(r->arena, outputs, pt2_read_value(r, scope, pt2_choice(r, output)));
    return outputs;
}
