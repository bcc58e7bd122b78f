// The operators that hold graphs. They become the Graph's own branches and loops, so the tracer
// follows a branch, unrolls a short loop, and makes one plan for the body of a long one.
#include "format/onnx/onnx.h"

#include <string.h>

#define APPLY(r, kind, ...) method_apply((r)->m, kind, VARIABLES(__VA_ARGS__))

typedef struct Control {
    OnnxReader *r;
    OnnxScope *scope;
    const OnnxNode *node;
} Control;

static Bytes graph_named(Control c, const char *name) {
    Bytes attribute = onnx_attribute(c.r, c.scope, c.node->message, name);
    Field graph = find_field(c.r, attribute, ATTRIBUTE_GRAPH);
    if (!graph.number)
        onnx_malformed(c.r, "%s has no graph '%s'", c.node->type, name);
    return field_message(c.r, graph);
}

static int input_or_none(Control c, int place) {
    return place < c.node->inputs.count ? c.node->inputs.items[place] : method_none(c.r->m);
}

static IntArray part_of(IntArray all, int first, int end) {
    int count = (int)max_int(min_int(end, all.count) - first, 0);
    return (IntArray){count ? all.items + first : NULL, count, count};
}

// ---- Branches ----

static Block read_branch(Control c, const char *name) {
    Block block = {0};
    c.r->m->block = &block;
    append_variables(c.r->module->arena, &block.results,
                     onnx_read_graph(c.r, c.scope, graph_named(c, name), (IntArray){0}));
    c.r->m->block = c.scope->block;
    return block;
}

static IntArray read_if(Control c) {
    int condition = APPLY(c.r, "onnx::_truth", input_or_none(c, 0));
    Block taken = read_branch(c, "then_branch");
    Block other = read_branch(c, "else_branch");
    if (taken.results.count != other.results.count)
        onnx_malformed(c.r, "one branch has %d outputs, and the other %d", taken.results.count,
                       other.results.count);
    Node *node = method_node(c.r->m, "prim::If", VARIABLES(condition), taken.results.count);
    PUSH(c.r->module->arena, node->blocks, taken);
    PUSH(c.r->module->arena, node->blocks, other);
    return node->outputs;
}

// ---- Loops ----

// Beside the values that it carries, each kind of loop collects its body's other outputs in lists.
typedef struct Loop {
    Bytes body;
    IntArray lists;
    MethodLoop *turns;
} Loop;

// Nodes go into the loop from here on.
static void begin_loop(Control c, Loop *loop, IntArray initial) {
    MethodBuilder *m = c.r->m;
    *loop = (Loop){.body = graph_named(c, "body")};
    int outputs = 0;
    EACH_NUMBERED (output, c.r, loop->body, GRAPH_OUTPUT)
        outputs++;
    if (outputs < initial.count)
        onnx_malformed(c.r, "the body has %d outputs, but %d values are carried", outputs,
                       initial.count);
    for (int i = initial.count; i < outputs; i++)
        PUSH(c.r->arena, loop->lists, method_apply(m, "prim::ListConstruct", (IntArray){0}));
    loop->turns = method_begin_loop(m, initial);
}

static int count_among(IntArray variables, int variable) {
    int count = 0;
    EACH (const int, each, variables)
        count += *each == variable;
    return count;
}

// A carried sequence that the body only adds to is copied once, and then grows in place. A copy in
// each turn would need a plan for each length. Nodes go to the block around the loop.
static void append_in_place(Control c, MethodLoop *loop, IntArray results) {
    c.r->m->block = loop->outer;
    IntArray uses = {0};
    append_variables(c.r->arena, &uses, results);
    EACH (Node *, node, loop->body.nodes)
        node_collect_uses(c.r->arena, *node, &uses);
    for (int i = 0; i < loop->initial.count; i++) {
        Node *insert = graph_producer(c.r->m->graph, results.items[i]);
        if (!insert || !node_is(insert, "onnx::SequenceInsert") || insert->inputs.count != 2 ||
            insert->inputs.items[0] != loop->carried.items[i] ||
            count_among(uses, loop->carried.items[i]) != 1 ||
            count_among(uses, results.items[i]) != 1)
            continue;
        insert->kind = "aten::append";
        loop->initial.items[i] = APPLY(c.r, "aten::list", loop->initial.items[i]);
    }
}

// `results` are the body's. `first` and `next` say whether there is a turn. Gives the last values
// of those that are carried.
static IntArray end_loop(Control c, Loop *loop, IntArray results, int trips, int first, int next) {
    int carries = loop->turns->initial.count;
    for (int i = 0; i < loop->lists.count; i++)
        APPLY(c.r, "aten::append", loop->lists.items[i], results.items[carries + i]);
    append_in_place(c, loop->turns, results);
    IntArray outputs = {0};
    append_variables(
        c.r->arena, &outputs,
        method_end_loop(c.r->m, loop->turns, trips, first, next, part_of(results, 0, carries)));
    return outputs;
}

// What the body says of one of its inputs or outputs.
static OnnxPort declared(Control c, const Loop *loop, uint32_t number, int place) {
    EACH_NUMBERED (port, c.r, loop->body, number)
        if (!place--)
            return onnx_read_port(c.r, field_message(c.r, port));
    return (OnnxPort){0};
}

// As in ONNX Runtime, a body that declares its counter or condition a vector gets it as one.
static int as_declared(Control c, const Loop *loop, int place, int single) {
    return declared(c, loop, GRAPH_INPUT, place).port.rank == 1
               ? APPLY(c.r, "aten::flatten", single)
               : single;
}

// One of the collected lists, as a tensor. If there was no turn, only the body's declaration of
// that output tells the dtype and sizes.
static int stacked(Control c, const Loop *loop, int list, int64_t axis) {
    OnnxPort item = declared(c, loop, GRAPH_OUTPUT, loop->turns->initial.count + list);
    return APPLY(c.r, "onnx::_stack", loop->lists.items[list], method_int(c.r->m, axis),
                 method_int(c.r->m, item.element_type), onnx_port_sizes(c.r, &item.port));
}

// Loop(trip count, condition, carried...), of which the first two may be left out. The condition is
// carried too, since the body gets it as a tensor. A loop that has only a trip count ignores the
// condition that its body gives.
static IntArray read_loop(Control c) {
    MethodBuilder *m = c.r->m;
    bool is_conditional = input_or_none(c, 1) != method_none(m);
    int trips = input_or_none(c, 0) == method_none(m)
                    ? method_int(m, INT64_MAX)
                    : APPLY(c.r, "onnx::_count", input_or_none(c, 0));
    IntArray initial = {0};
    PUSH(c.r->arena, initial,
         is_conditional ? input_or_none(c, 1)
                        : APPLY(c.r, "prim::NumToTensor", method_bool(m, true)));
    append_variables(c.r->arena, &initial, part_of(c.node->inputs, 2, INT32_MAX));
    int first = APPLY(c.r, "onnx::_truth", initial.items[0]);
    Loop loop;
    begin_loop(c, &loop, initial);
    IntArray inputs = {0};
    PUSH(c.r->arena, inputs, APPLY(c.r, "prim::NumToTensor", loop.turns->index));
    append_variables(c.r->arena, &inputs, loop.turns->carried);
    for (int i = 0; i < 2; i++)
        inputs.items[i] = as_declared(c, &loop, i, inputs.items[i]);
    IntArray results = onnx_read_graph(c.r, c.scope, loop.body, inputs);
    bool is_counted = !is_conditional && input_or_none(c, 0) != method_none(m);
    int next = is_counted ? method_bool(m, true) : APPLY(c.r, "onnx::_truth", results.items[0]);
    IntArray outputs = end_loop(c, &loop, results, trips, first, next);
    for (int i = 0; i < loop.lists.count; i++)
        PUSH(c.r->arena, outputs, stacked(c, &loop, i, 0));
    return part_of(outputs, 1, INT32_MAX);
}

// Scan's axes and directions are attributes with a number for each scanned input, or each output.
// This gives the one at `place`, or 0 if the attribute is left out.
static int64_t setting(Control c, const char *name, int place) {
    Bytes attribute = onnx_attribute(c.r, c.scope, c.node->message, name);
    Numbers numbers = find_numbers(c.r, attribute, ATTRIBUTE_INTS, VARINT);
    if (numbers.count && place >= numbers.count)
        onnx_malformed(c.r, "%s has too few items", name);
    return numbers.count ? (int64_t)numbers.items[place] : 0;
}

static int reversed_if(Control c, bool is_reversed, int x, int axis) {
    return is_reversed ? APPLY(c.r, "aten::flip", x, APPLY(c.r, "prim::ListConstruct", axis)) : x;
}

static IntArray read_scan(Control c) {
    MethodBuilder *m = c.r->m;
    Bytes attribute = onnx_attribute(c.r, c.scope, c.node->message, "num_scan_inputs");
    int64_t count = field_int(c.r, find_field(c.r, attribute, ATTRIBUTE_INT));
    if (c.node->opset < 9)
        onnx_refuse(c.r,
                    "the Scan of opset 8 is not supported; convert the model to opset 9 or later");
    if (count < 1 || count > c.node->inputs.count)
        onnx_malformed(c.r, "num_scan_inputs must be from 1 to the number of inputs");
    int states = c.node->inputs.count - (int)count;
    IntArray rows = {0};
    for (int i = 0; i < count; i++) {
        int axis = method_int(m, setting(c, "scan_input_axes", i));
        int x = reversed_if(c, setting(c, "scan_input_directions", i),
                            c.node->inputs.items[states + i], axis);
        PUSH(c.r->arena, rows, APPLY(c.r, "aten::movedim", x, axis, method_int(m, 0)));
    }
    int trips = method_apply(m, "onnx::_length", rows);
    Loop loop;
    begin_loop(c, &loop, part_of(c.node->inputs, 0, states));
    IntArray inputs = {0};
    append_variables(c.r->arena, &inputs, loop.turns->carried);
    EACH (const int, x, rows)
        PUSH(c.r->arena, inputs,
             APPLY(c.r, "aten::select", *x, method_int(m, 0), loop.turns->index));
    IntArray results = onnx_read_graph(c.r, c.scope, loop.body, inputs);
    int always = method_bool(m, true);
    IntArray outputs = end_loop(c, &loop, results, trips, always, always);
    for (int i = 0; i < loop.lists.count; i++) {
        int64_t axis = setting(c, "scan_output_axes", i);
        PUSH(c.r->arena, outputs,
             reversed_if(c, setting(c, "scan_output_directions", i), stacked(c, &loop, i, axis),
                         method_int(m, axis)));
    }
    return outputs;
}

// The body runs once for each item of the first input. Any other sequence gives it its own item at
// that place, and a tensor is passed whole.
static IntArray read_sequence_map(Control c) {
    int trips = APPLY(c.r, "onnx::_length", input_or_none(c, 0));
    Loop loop;
    begin_loop(c, &loop, (IntArray){0});
    IntArray inputs = {0};
    EACH (const int, input, c.node->inputs)
        PUSH(c.r->arena, inputs, APPLY(c.r, "onnx::_item", *input, loop.turns->index));
    IntArray results = onnx_read_graph(c.r, c.scope, loop.body, inputs);
    int always = method_bool(c.r->m, true);
    end_loop(c, &loop, results, trips, always, always);
    return loop.lists;
}

bool onnx_read_control(OnnxReader *r, OnnxScope *scope, const OnnxNode *node, IntArray *outputs) {
    static const struct {
        const char *type;
        IntArray (*read)(Control c);
    } READERS[] = {{"If", read_if},
                   {"Loop", read_loop},
                   {"Scan", read_scan},
                   {"SequenceMap", read_sequence_map}};
    for (int i = 0; i < COUNT_OF(READERS); i++) {
        if (*node->domain || strcmp(node->type, READERS[i].type) != 0)
            continue;
        *outputs = READERS[i].read((Control){r, scope, node});
        return true;
    }
    return false;
}
