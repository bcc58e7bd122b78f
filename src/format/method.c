// Builds the Graph of a method, for the loaders.
#include "format/module.h"

#include "graph/names.h"
#include "graph/text/parse.h"
#include "passes/plain.h"

#include <inttypes.h>
#include <string.h>

void module_refuse(const Module *module, const char *format, ...) {
    Text text = {.arena = module->arena};
    va_list arguments;
    va_start(arguments, format);
    text_vprint(&text, format, arguments);
    va_end(arguments);
    fail(TENON_ERROR_UNSUPPORTED, "%s: %s", module->name, text_string(&text));
}

Device module_device_of(const Module *module, const TensorObject *storage) {
    bool stays = table_find(&module->kept_on_cpu, &storage, sizeof(TensorObject *)) != NONE;
    return stays ? TENON_CPU : module->device;
}

EffectSources module_effect_sources(const Module *module, Arena *arena) {
    return (EffectSources){
        {.arena = arena}, module->only_reads, .context = module->only_reads_context};
}

MethodBuilder *method_begin(Module *module, const char *name) {
    Arena *arena = module->arena;
    Graph *graph = NEW(arena, Graph, 1);
    Method *method = NEW(arena, Method, 1);
    MethodBuilder *m = NEW(arena, MethodBuilder, 1);
    *graph = (Graph){arena, .name = module->name, .uses_keywords = true};
    *method =
        (Method){arena_print(arena, "%s", name), graph, .state = NONE, .converts_numbers = true};
    *m = (MethodBuilder){module, method, graph, .block = &graph->body};
    return m;
}

// ---- Variables ----

const char *spell_tensor_type(Arena *arena, DType dtype, const Layout *layout) {
    Text sizes = {.arena = arena};
    for (int d = 0; d < layout->rank; d++) {
        text_print(&sizes, "%s", d ? ", " : "");
        if (layout->sizes[d] < 0)
            text_print(&sizes, "*");
        else
            text_print(&sizes, "%" PRId64, layout->sizes[d]);
    }
    return arena_print(arena, "%s(%s)", dtype_torch_name(dtype), text_string(&sizes));
}

// Any character that Graph text cannot have in a name becomes `_`.
static int add_parameter(MethodBuilder *m, const char *name, const Type *type) {
    name = name && *name ? name : arena_print(m->graph->arena, "%d", m->graph->variables.count);
    char *spelled = arena_string(m->graph->arena, name, strlen(name));
    char *at = spelled + variable_name_length(spelled);
    while (*at) {
        *at = '_';
        at += variable_name_length(at);
    }
    return graph_add_variable(m->graph, spelled, type, NULL);
}

int method_input(MethodBuilder *m, const char *name, const char *type, const Datum *default_value) {
    Arena *arena = m->graph->arena;
    Scanner scanner = scanner_open(arena, type, strlen(type), m->graph->name);
    int variable = add_parameter(m, name, parse_type(&scanner));
    PUSH(arena, m->graph->body.parameters, variable);
    PUSH(arena, m->method->defaults,
         default_value ? arena_copy(arena, default_value, sizeof(Datum)) : NULL);
    return variable;
}

int method_state(MethodBuilder *m) {
    if (m->method->state == NONE)
        m->method->state = add_parameter(m, "state", type_simple(TYPE_OTHER));
    return m->method->state;
}

int method_block_parameter(MethodBuilder *m) {
    int variable = graph_add_unnamed(m->graph, type_simple(TYPE_OTHER), NULL);
    PUSH(m->graph->arena, m->block->parameters, variable);
    return variable;
}

// ---- Nodes ----

Node *method_node(MethodBuilder *m, const char *kind, IntArray inputs, int output_count) {
    Node like = {.place = m->place ? m->place : m->graph->name};
    Node *node = edit_add_node((Editor){m->graph, m->block, &like}, kind, inputs);
    for (int i = 0; i < output_count; i++)
        node_add_output(m->graph, node);
    return node;
}

int method_apply(MethodBuilder *m, const char *kind, IntArray inputs) {
    return node_add_output(m->graph, method_node(m, kind, inputs, 0));
}

// ---- Loops ----

MethodLoop *method_begin_loop(MethodBuilder *m, IntArray initial) {
    MethodLoop *loop = NEW(m->graph->arena, MethodLoop, 1);
    *loop = (MethodLoop){m->block, .initial = initial};
    m->block = &loop->body;
    loop->index = method_block_parameter(m);
    for (int i = 0; i < initial.count; i++)
        PUSH(m->graph->arena, loop->carried, method_block_parameter(m));
    return loop;
}

IntArray method_end_loop(MethodBuilder *m, MethodLoop *loop, int trips, int starts, int goes_on,
                         IntArray next) {
    Arena *arena = m->graph->arena;
    PUSH(arena, loop->body.results, goes_on);
    append_variables(arena, &loop->body.results, next);
    m->block = loop->outer;
    IntArray inputs = {0};
    append_variables(arena, &inputs, VARIABLES(trips, starts));
    append_variables(arena, &inputs, loop->initial);
    Node *node = method_node(m, "prim::Loop", inputs, loop->initial.count);
    PUSH(arena, node->blocks, loop->body);
    return node->outputs;
}

// ---- Constants ----

static int add_constant(MethodBuilder *m, Datum value, const char *name) {
    if (value.kind < TENON_KIND_TENSOR)
        return edit_add_constant((Editor){m->graph, &m->constants, &(Node){0}}, value);
    TypeKind type = value.kind == TENON_KIND_TENSOR ? TYPE_TENSOR : TYPE_OTHER;
    int variable = add_parameter(m, name, type_simple(type));
    PUSH(m->graph->arena, m->method->bound, (BoundInput){variable, value});
    return variable;
}

int method_constant(MethodBuilder *m, Datum value, const char *name) {
    uint64_t key[] = {value.kind, value.kind == TENON_KIND_NONE ? 0 : value.scalar.bits};
    int *known = table_place(m->graph->arena, &m->known, key, sizeof key);
    if (*known == NONE)
        *known = add_constant(m, value, name);
    return *known;
}

int method_none(MethodBuilder *m) {
    return method_constant(m, (Datum){0}, NULL);
}

int method_bool(MethodBuilder *m, bool truth) {
    return method_constant(m, (Datum){TENON_KIND_BOOL, .scalar.bits = truth}, NULL);
}

int method_int(MethodBuilder *m, int64_t number) {
    return method_constant(m, (Datum){TENON_KIND_INT, .scalar.i64 = number}, NULL);
}

int method_string(MethodBuilder *m, const char *text) {
    return method_constant(m, datum_constant_string(m->graph->arena, text, strlen(text)), NULL);
}

void method_rebind(MethodBuilder *m, Node *(*computes)(MethodBuilder *, BoundInput, const void *),
                   const void *context) {
    Method before = *m->method;
    Block *block = m->block;
    memset(&m->method->bound, 0, sizeof m->method->bound);
    m->block = &m->constants;
    EACH (const BoundInput, bound, before.bound) {
        Node *node = computes(m, *bound, context);
        m->graph->variables.items[bound->variable].producer = node;
        if (node)
            PUSH(m->graph->arena, node->outputs, bound->variable);
        else
            PUSH(m->graph->arena, m->method->bound, *bound);
    }
    m->block = block;
}

// ---- Weights within their storages ----

// `as_strided` and its like count from the start of a tensor's storage, and may reach any of it.
static bool looks_at_storage(const Node *node) {
    return starts_with(node->kind, "aten::as_strided");
}

static int int_list(MethodBuilder *m, const int64_t *numbers, int count) {
    int items[MAX_RANK];
    for (int i = 0; i < count; i++)
        items[i] = method_int(m, numbers[i]);
    return method_apply(m, "prim::ListConstruct", (IntArray){items, count, count});
}

// A weight may be only a part of the storage that was saved, and the tracer sees only a constant's
// own elements. So in a method that may reach beyond those, it becomes a view of its whole storage.
static Node *view_in_storage(MethodBuilder *m, BoundInput bound, const void *context) {
    (void)context;
    const TensorObject *tensor = bound.value.kind == TENON_KIND_TENSOR ? bound.value.tensor : NULL;
    if (!tensor || !tensor->base ||
        layout_span(&tensor->layout) == layout_span(&tensor->base->layout))
        return NULL;
    const Layout *layout = &tensor->layout;
    int storage = method_constant(m, (Datum){TENON_KIND_TENSOR, .tensor = tensor->base}, "storage");
    int sizes = int_list(m, layout->sizes, layout->rank);
    int strides = int_list(m, layout->strides, layout->rank);
    int offset = method_int(m, (tensor->data - tensor->base->data) / dtype_size(tensor->dtype));
    return method_node(m, "aten::as_strided", VARIABLES(storage, sizes, strides, offset), 0);
}

// ---- The end ----

// Constants go first, where every block can see them.
void method_end(MethodBuilder *m, IntArray results) {
    Arena *arena = m->graph->arena;
    Block *body = &m->graph->body;
    if (block_find_node(body, looks_at_storage))
        method_rebind(m, view_in_storage, NULL);
    for (int i = 0; i < body->nodes.count; i++)
        PUSH(arena, m->constants.nodes, body->nodes.items[i]);
    body->nodes = m->constants.nodes;
    if (m->method->state != NONE)
        PUSH(arena, body->parameters, m->method->state);
    EACH (const BoundInput, bound, m->method->bound)
        PUSH(arena, body->parameters, bound->variable);
    append_variables(arena, &body->results, results);
    graph_verify(m->graph);
    graph_note_exact_text(m->graph);
    graph_note_conjugates(m->graph);
    PUSH(arena, m->module->methods, m->method);
}

static const char TEXT_FORMAT[] = "Graph text";

void module_read_text(Module *module, const char *text, size_t length) {
    Method *method = NEW(module->arena, Method, 1);
    *method =
        (Method){"forward", graph_parse(module->arena, text, length, module->name), .state = NONE};
    graph_undo_mkldnn(method->graph);
    graph_note_types(method->graph);
    graph_note_exact_text(method->graph);
    graph_note_conjugates(method->graph);
    for (int i = 0; i < method->graph->body.parameters.count; i++)
        PUSH(module->arena, method->defaults, NULL);
    method_find_ports(method);
    module->format = TEXT_FORMAT;
    PUSH(module->arena, module->methods, method);
}

bool module_is_text(const Module *module) {
    return module->format == TEXT_FORMAT;
}
