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

static void note_reads(Orderer *o, IntArray variables, int position) {
    EACH (const int, variable, variables) {
        int owner = o->usages[*variable].owner;
        if (owner != NONE && !o->usages[owner].write_back)
            o->usages[owner].last_read_at = (int)max_int(o->usages[owner].last_read_at, position);
    }
}

// Returns the position after which the write-back goes. A copy from another input stays where it
// is, and so keeps its order with any write to that one.
static int place_write_back(Orderer *o, Node *node, int position) {
    Usage *target = &o->usages[node->inputs.items[0]];
    bool stays = target->write_back || o->usages[node->inputs.items[1]].owner != NONE;
    int64_t after = max_int(target->last_read_at, target->last_holds_at);
    EACH (const int, input, node->inputs)
        after = max_int(after, o->usages[*input].defined_at);
    target->write_back = node;
    return stays || after > position ? position : (int)after;
}

// Returns the position after which the node goes, which is its own if it does not move.
static int place(Orderer *o, Node *node, int position, const bool *is_restored) {
    MemoryUse use = memory_use(&o->sources, o->graph, node);
    note_reads(o, use.read, position);
    note_reads(o, use.lost, o->end);
    bool may_move = is_write_back(o->graph, node) && !is_restored[node->inputs.items[0]];
    int owner = use.gives_view && !may_move ? o->usages[node->inputs.items[0]].owner : NONE;
    EACH (const int, output, node->outputs)
        o->usages[*output] = (Usage){owner, .defined_at = position};
    if (is_holds(o->graph, node))
        o->usages[node->inputs.items[0]].last_holds_at = position;
    return may_move ? place_write_back(o, node, position) : position;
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
    Orderer o = {graph,
                 NEW(scratch, Usage, graph->variables.count),
                 {.table.arena = scratch, .is_functional = true},
                 body->nodes.count + 1};
    for (int i = 0; i < graph->variables.count; i++)
        o.usages[i].owner = graph_producer(graph, i) ? NONE : i;
    ARRAY(Node *) *placed = arena_alloc(scratch, sizeof *placed * (size_t)o.end); // by position
    for (int position = 1; position < o.end; position++) {
        Node *node = body->nodes.items[position - 1];
        int after = place(&o, node, position, is_restored);
        PUSH(scratch, placed[after], node);
    }
    note_reads(&o, all_items_of(scratch, graph, body->results), o.end);

    Block ordered = {0};
    for (int position = 0; position < o.end; position++) {
        EACH (Node *, each, placed[position]) {
            Node *node = *each;
            if (!is_holds(graph, node))
                PUSH(graph->arena, ordered.nodes, node);
            else if (!is_restored[node->inputs.items[0]] && becomes_write(&o, node, position))
                edit_add_value((Editor){graph, &ordered, node}, "aten::copy_", node->inputs);
        }
    }
    body->nodes = ordered.nodes;
}
