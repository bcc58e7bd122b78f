// The higher-order operators that repeat a graph. Each becomes one prim::Loop, in which each of its
// graphs is inlined once, however deeply loops nest. Lengths are ints that the Graph computes, so
// it is the tracer that decides whether to unroll.
#include "format/pt2/pt2.h"

static IntArray joined(Reader *r, IntArray first, IntArray second) {
    IntArray all = {0};
    append_variables(r->arena, &all, first);
    append_variables(r->arena, &all, second);
    return all;
}

static IntArray list_argument(Reader *r, const Scope *scope, const json_t *node, size_t position) {
    return pt2_read_items(r, scope, pt2_argument(r, node, position));
}

// ---- while_loop ----

// while_loop(test, body, carried, others). An iteration tests, and runs the body if the test held.
IntArray pt2_read_while_loop(Reader *r, const Scope *scope, const json_t *node) {
    IntArray others = list_argument(r, scope, node, 3);
    MethodLoop *loop = method_begin_loop(r->m, list_argument(r, scope, node, 2));
    IntArray operands = joined(r, loop->carried, others);
    IntArray tested = pt2_inline_graph(r, scope, pt2_argument(r, node, 0), operands);
    if (tested.count != 1)
        pt2_malformed(r, "the test of a while_loop gives %d values", tested.count);
    int goes_on = APPLY(r, "aten::Bool", tested.items[0]);
    Block body = pt2_graph_as_block(r, scope, pt2_argument(r, node, 1), operands);
    Block skip = {0};
    append_variables(r->module->arena, &skip.results, loop->carried);
    IntArray next = pt2_branch(r, goes_on, body, skip);
    int trips = method_int(r->m, INT64_MAX);
    return method_end_loop(r->m, loop, trips, method_bool(r->m, true), goes_on, next);
}

// ---- scan and map ----

// The number of rows, which all the tensors must agree on.
static int common_length(Reader *r, IntArray tensors) {
    if (!tensors.count)
        pt2_malformed(r, "a scan or a map has no tensor to go through");
    int zero = method_int(r->m, 0);
    int length = APPLY(r, "aten::size", tensors.items[0], zero);
    for (int i = 1; i < tensors.count; i++) {
        int own = APPLY(r, "aten::size", tensors.items[i], zero);
        pt2_require(r, APPLY(r, "aten::eq", own, length),
                    "the tensors of a scan or a map must have one length, but have {} and {}",
                    VARIABLES(length, own));
    }
    return length;
}

// Both operators are this loop, and a map carries nothing:
//
//     for i in range(length):
//         *carried, y = body(*carried, xs[i], *others)
//         ys.append(y)
//     return *carried, stack(ys)
typedef struct Scan {
    Choice body;
    IntArray initial;
    IntArray sequences;
    IntArray others;
} Scan;

static bool is_none(const Reader *r, int variable) {
    return graph_constant_of(r->m->graph, variable, TENON_KIND_NONE);
}

// `length` is at least 1. A result that is None in each iteration stays None.
static IntArray scan_rows(Reader *r, const Scope *scope, Scan scan, int length) {
    const json_t *outputs = pt2_array(r, pt2_object(r, scan.body.value, "graph"), "outputs");
    int carries = scan.initial.count;
    IntArray lists = {0};
    for (size_t i = (size_t)carries; i < json_array_size(outputs); i++)
        PUSH(r->arena, lists, method_apply(r->m, "prim::ListConstruct", (IntArray){0}));

    MethodLoop *loop = method_begin_loop(r->m, scan.initial);
    IntArray rows = {0};
    EACH (const int, sequence, scan.sequences)
        PUSH(r->arena, rows, APPLY(r, "aten::select", *sequence, method_int(r->m, 0), loop->index));
    IntArray operands = joined(r, joined(r, loop->carried, rows), scan.others);
    IntArray given = pt2_inline_graph(r, scope, scan.body, operands);
    if (given.count < carries)
        pt2_malformed(r, "a scan carries %d values, but its graph gives %d", carries, given.count);
    for (int i = 0; i < lists.count; i++)
        APPLY(r, "aten::append", lists.items[i], given.items[carries + i]);
    int always = method_bool(r->m, true);
    IntArray last = method_end_loop(r->m, loop, length, always, always,
                                    (IntArray){given.items, carries, carries});

    IntArray stacks = {0};
    for (int i = 0; i < lists.count; i++) {
        int item = given.items[carries + i];
        PUSH(r->arena, stacks, is_none(r, item) ? item : APPLY(r, "aten::stack", lists.items[i]));
    }
    return joined(r, last, stacks);
}

// map_impl(body, sequences, others)
IntArray pt2_read_map(Reader *r, const Scope *scope, const json_t *node) {
    Scan scan = {pt2_argument(r, node, 0), .sequences = list_argument(r, scope, node, 1)};
    scan.others = list_argument(r, scope, node, 2);
    int length = common_length(r, scan.sequences);
    pt2_require(r, APPLY(r, "aten::gt", length, method_int(r->m, 0)),
                "map needs at least one row, but the first dimension of its tensors is 0",
                (IntArray){0});
    return scan_rows(r, scope, scan, length);
}

// The tensor, or one row of zeros if it has none.
static int at_least_one_row(Reader *r, int tensor, int is_empty) {
    Block *outer = r->m->block;
    Block made = {0}, kept = {0};
    r->m->block = &made;
    int one = method_int(r->m, 1);
    int row = APPLY(r, "aten::slice", APPLY(r, "aten::size", tensor), one);
    int sizes = APPLY(r, "aten::add", APPLY(r, "prim::ListConstruct", one), row);
    PUSH(r->module->arena, made.results, APPLY(r, "aten::new_zeros", tensor, sizes));
    PUSH(r->module->arena, kept.results, tensor);
    r->m->block = outer;
    return pt2_branch(r, is_empty, made, kept).items[0];
}

// With no rows, the results are empty, but only the body knows their other sizes. So it is run on a
// row of zeros, as in eager, and what it gives is cut off.
static IntArray scan_any_length(Reader *r, const Scope *scope, Scan scan) {
    int zero = method_int(r->m, 0);
    int length = common_length(r, scan.sequences);
    int is_empty = APPLY(r, "aten::eq", length, zero);
    EACH (int, sequence, scan.sequences)
        *sequence = at_least_one_row(r, *sequence, is_empty);
    IntArray results =
        scan_rows(r, scope, scan, APPLY(r, "prim::max", length, method_int(r->m, 1)));
    for (int i = 0; i < results.count; i++) {
        int *result = &results.items[i];
        if (i < scan.initial.count) {
            *result = pt2_select(r, is_empty, scan.initial.items[i], *result);
        } else if (!is_none(r, *result)) {
            int rows = APPLY(r, "aten::contiguous", *result);
            *result =
                pt2_select(r, is_empty, APPLY(r, "aten::slice", rows, zero, zero, zero), rows);
        }
    }
    return results;
}

static void reverse_rows(Reader *r, IntArray tensors, int first) {
    int dims = APPLY(r, "prim::ListConstruct", method_int(r->m, 0));
    for (int i = first; i < tensors.count; i++)
        tensors.items[i] = APPLY(r, "aten::flip", tensors.items[i], dims);
}

// scan(body, initial, sequences, others) goes forwards along the first dimension, and the graph
// around it moves and flips. Only PyTorch 2.6 has `dim` and `reverse` before the others.
IntArray pt2_read_scan(Reader *r, const Scope *scope, const json_t *node) {
    enum { OTHERS = 3, DIM = OTHERS, REVERSE, OTHERS_AFTER_DIM };
    bool has_dim = choice_is(pt2_argument(r, node, DIM), "as_int");
    bool is_reversed = has_dim && json_is_true(pt2_argument(r, node, REVERSE).value);
    Scan scan = {pt2_argument(r, node, 0), .initial = list_argument(r, scope, node, 1)};
    scan.sequences = list_argument(r, scope, node, 2);
    scan.others = list_argument(r, scope, node, has_dim ? OTHERS_AFTER_DIM : OTHERS);
    if (has_dim) {
        int dim = pt2_read_value(r, scope, pt2_argument(r, node, DIM));
        EACH (int, sequence, scan.sequences)
            *sequence = APPLY(r, "aten::movedim", *sequence, dim, method_int(r->m, 0));
    }
    if (is_reversed)
        reverse_rows(r, scan.sequences, 0);
    IntArray results = scan_any_length(r, scope, scan);
    if (is_reversed)
        reverse_rows(r, results, scan.initial.count);
    return results;
}

// ---- associative_scan ----

// associative_scan(combine, sequences, others) gives every prefix of its sequences, combined. Its
// graph is pointwise, so it can take many rows at once. Each step of the loop is
//
//     x[first :: 2 * gap] = combine(x[first - gap : -gap : 2 * gap], x[first :: 2 * gap])
//
// The gap doubles, which builds a tree of totals, and then halves, which hands those on to the rows
// in between. This is Brent and Kung's scan, and combines the same pairs as eager. For 7 rows:
//
//     gap        1          2    2    1
//     changes    1, 3, 5    3    5    2, 4, 6
typedef struct Step {
    int first;
    int gap;
} Step;

// The floor of log2(length), or 0 for no rows.
static int count_levels(Reader *r, int length) {
    int positive = APPLY(r, "prim::max", length, method_int(r->m, 1));
    return APPLY(r, "python::floor", APPLY(r, "aten::log2", positive));
}

static Step step_at(Reader *r, int index, int levels, int steps) {
    int one = method_int(r->m, 1);
    int doubles = APPLY(r, "aten::lt", index, levels);
    int from_end = APPLY(r, "aten::sub", APPLY(r, "aten::sub", steps, one), index);
    int gap = APPLY(r, "python::lshift", one, pt2_select(r, doubles, index, from_end));
    int gaps = pt2_select(r, doubles, method_int(r->m, 2), method_int(r->m, 3));
    return (Step){APPLY(r, "aten::sub", APPLY(r, "aten::mul", gaps, gap), one), gap};
}

IntArray pt2_read_associative_scan(Reader *r, const Scope *scope, const json_t *node) {
    if (choice_is(pt2_argument(r, node, 2), "as_int"))
        pt2_refuse(r, "the graph has associative_scan as PyTorch 2.6 and older wrote it; export "
                      "the model again with a later PyTorch");
    IntArray sequences = list_argument(r, scope, node, 1);
    IntArray others = list_argument(r, scope, node, 2);
    int zero = method_int(r->m, 0), two = method_int(r->m, 2), none = method_none(r->m);
    int levels = count_levels(r, common_length(r, sequences));
    int steps = APPLY(r, "aten::mul", levels, two);
    EACH (int, sequence, sequences)
        *sequence = APPLY(r, "aten::contiguous", *sequence);

    MethodLoop *loop = method_begin_loop(r->m, sequences);
    Step step = step_at(r, loop->index, levels, steps);
    int stride = APPLY(r, "aten::mul", step.gap, two);
    int start = APPLY(r, "aten::sub", step.first, step.gap);
    int end = APPLY(r, "aten::neg", step.gap);
    IntArray operands = {0};
    EACH (const int, x, loop->carried)
        PUSH(r->arena, operands, APPLY(r, "aten::slice", *x, zero, start, end, stride));
    EACH (const int, x, loop->carried)
        PUSH(r->arena, operands, APPLY(r, "aten::slice", *x, zero, step.first, none, stride));
    IntArray next =
        pt2_inline_graph(r, scope, pt2_argument(r, node, 0), joined(r, operands, others));
    if (next.count != sequences.count)
        pt2_malformed(r, "an associative_scan of %d tensors combines them into %d", sequences.count,
                      next.count);
    for (int i = 0; i < next.count; i++)
        next.items[i] = APPLY(r, "aten::slice_scatter", loop->carried.items[i], next.items[i], zero,
                              step.first, none, stride);
    int always = method_bool(r->m, true);
    return method_end_loop(r->m, loop, steps, always, always, next);
}
