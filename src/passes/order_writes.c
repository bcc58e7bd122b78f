// Writes each input where the user's code did, so that the write stands if a later operator raises.
// For `x.add_(1); table[index]; x.mul_(5)`:
//
//     a = add(x, 1)                 a = add(x, 1)
//     holds(x, a)                   copy_(x, a)
//     index(table, [index])   =>    index(table, [index])
//     b = mul(a, 5)                 b = mul(a, 5)
//     c = sum(b)                    copy_(x, b)
//     copy_(x, b)                   c = sum(b)
//
// A write may not come before a node that still needs the input's old contents. So a write-back
// moves up only as far as the last such node, and a `holds` before that node is dropped. The extra
// copies cost nothing where no operator between them can raise: the tracer then stores only the
// last contents.
#include "passes/writes.h"

#include "passes/edit.h"
#include "passes/effects.h"

// Positions are those of the body's nodes, counted from 1. The parameters are defined at 0.
typedef struct Usage {
    int owner; // the input whose memory the variable may share, or NONE
    int defined_at;

    // Only for an input:
    int last_read_at;
    int last_holds_at;
    const Node *write_back; // once the walk has passed it; no later read counts
} Usage;

typedef struct Orderer {
    Graph *graph;
    Usage *usages; // by variable
    EffectSources sources;
    int end; // the position at which the results are read
} Orderer;

static void note_read(Orderer *o, int *variable, int position) {
    IntArray items = items_of(o->graph, variable);
    EACH (const int, item, items) {
        int owner = o->usages[*item].owner;
        if (owner != NONE && !o->usages[owner].write_back)
            o->usages[owner].last_read_at = (int)max_int(o->usages[owner].last_read_at, position);
    }
}

// A block may return an alias of anything that it sees, so that counts as read to the end.
static void note_reads_within(Orderer *o, const Node *node) {
    EACH (int, input, node->inputs)
        note_read(o, input, o->end);
    EACH (const Block, block, node->blocks) {
        EACH (int, result, block->results)
            note_read(o, result, o->end);
        EACH (Node *, inner, block->nodes)
            note_reads_within(o, *inner);
    }
}

// An alias that is not followed counts as read to the end.
static void note_operands(Orderer *o, const Node *node, int position) {
    const unsigned *effects = effects_of_node(&o->sources, o->graph, node);
    for (int i = 0; i < node->inputs.count; i++) {
        bool is_lost = effects[i] & EFFECTS_THAT_SHARE && !alias_is_followed(o->graph, node, i);
        note_read(o, &node->inputs.items[i], is_lost ? o->end : position);
    }
    if (node->inputs.count && effects[0] & EFFECTS_THAT_SHARE)
        EACH (const int, output, node->outputs)
            o->usages[*output].owner = o->usages[node->inputs.items[0]].owner;
}

// Returns the position after which the write-back goes. A copy from another input stays where it
// is, and so keeps its order with any write to that one.
static int place_write_back(Orderer *o, Node *node, int position) {
    Usage *target = &o->usages[node->inputs.items[0]];
    bool stays = target->write_back || o->usages[node->inputs.items[1]].owner != NONE;
    int64_t after = max_int(target->last_read_at, target->last_holds_at);
    EACH (const int, input, node->inputs)
        after = max_int(after, o->usages[*input].defined_at);
    note_read(o, &node->inputs.items[1], position);
    target->write_back = node;
    return stays || after > position ? position : (int)after;
}

static bool is_holds(const Graph *graph, const Node *node) {
    return node_is(node, HOLDS) && node->inputs.count == 2 && !node->outputs.count &&
           !graph->variables.items[node->inputs.items[0]].producer;
}

// Returns the position after which the node goes, which is its own if it does not move.
static int place(Orderer *o, Node *node, int position, const bool *is_restored) {
    EACH (const int, output, node->outputs)
        o->usages[*output] = (Usage){NONE, .defined_at = position};
    if (is_write_back(o->graph, node) && !is_restored[node->inputs.items[0]])
        return place_write_back(o, node, position);
    if (is_holds(o->graph, node)) {
        o->usages[node->inputs.items[0]].last_holds_at = position;
        note_read(o, &node->inputs.items[1], position);
    } else if (node->blocks.count) {
        note_reads_within(o, node);
    } else if (!reads_no_elements(node)) {
        note_operands(o, node, position);
    }
    return position;
}

// The write-back makes a `holds` of the last contents needless.
static bool becomes_write(const Orderer *o, const Node *holds, int position) {
    const Usage *target = &o->usages[holds->inputs.items[0]];
    if (target->write_back && target->write_back->inputs.items[1] == holds->inputs.items[1])
        return false;
    return target->last_read_at < position;
}

void graph_order_writes(Arena *scratch, Graph *graph, const bool *is_restored) {
    Block *body = &graph->body;
    Orderer o = {graph, NEW(scratch, Usage, graph->variables.count),
                 functional_effect_sources(scratch), body->nodes.count + 1};
    for (int i = 0; i < graph->variables.count; i++)
        o.usages[i].owner = graph->variables.items[i].producer ? NONE : i;
    ARRAY(Node *) *placed = arena_alloc(scratch, sizeof *placed * (size_t)o.end); // by position
    for (int position = 1; position < o.end; position++) {
        Node *node = body->nodes.items[position - 1];
        int after = place(&o, node, position, is_restored);
        PUSH(scratch, placed[after], node);
    }
    EACH (int, result, body->results)
        note_read(&o, result, o.end);

    Block ordered = {0};
    for (int position = 0; position < o.end; position++) {
        EACH (Node *, each, placed[position]) {
            Node *node = *each;
            if (!is_holds(graph, node))
                PUSH(graph->arena, ordered.nodes, node);
            else if (!is_restored[node->inputs.items[0]] && becomes_write(&o, node, position))
                edit_add_value((Editor){graph, &ordered, node}, "aten::copy_", node->inputs.items,
                               2);
        }
    }
    body->nodes = ordered.nodes;
}
