// Each primitive records the operator that made it, so a launch's operators are those of the
// primitives that it computes.
#include "compile/label.h"

#include <string.h>

enum { NAMED_OPERATORS = 6 };

// Roughly, in the unit of op_cost.
static double work_of(const PrimNode *node) {
    double each = 0.5;
    if (node->kind == PRIM_APPLY)
        each = op_cost(node->op);
    if (node->kind == PRIM_REDUCE || node->kind == PRIM_CONTRACT)
        each = (double)node->length;
    return each * (double)node->count;
}

static int place_among(IntArray steps, int step) {
    int place = 0;
    while (steps.items[place] != step)
        place++;
    return place;
}

static const char *name_of(Arena *arena, const Program *program, IntArray steps) {
    Text name = {.arena = arena};
    text_print(&name, "fused");
    for (int i = 0; i < min_int(steps.count, NAMED_OPERATORS); i++) {
        const char *kind = strrchr(program->steps.items[steps.items[i]].node->kind, ':') + 1;
        text_print(&name, "_%s", kind + strspn(kind, "_"));
    }
    return text_string(&name);
}

// A view usually disappears into addresses, and then its operator is not named. It counts only if
// it gathers elements by run-time positions, or is stored.
static bool is_work(const Partition *partition, Prim prim) {
    const PrimNode *node = prim_node(partition->indices.g, prim);
    return node->kind != PRIM_VIEW || node->view->shift_count || partition->buffer[prim] != NONE;
}

static Label label_of(Arena *arena, const Program *program, const Partition *partition,
                      const Chain *launch) {
    const PrimGraph *g = partition->indices.g;
    IntArray working = {0};
    EACH (const Member, member, launch->members)
        EACH (const Prim, prim, member->lowered->computed)
            if (is_work(partition, *prim))
                PUSH(arena, working, *prim);
    IntArray steps = {0};
    EACH (const Prim, prim, working)
        PUSH(arena, steps, prim_node(g, *prim)->origin);
    sort_distinct(&steps);
    double *work = NEW(arena, double, steps.count);
    EACH (const Prim, prim, working)
        work[place_among(steps, prim_node(g, *prim)->origin)] += work_of(prim_node(g, *prim));
    int most = 0;
    for (int i = 1; i < steps.count; i++)
        most = work[i] > work[most] ? i : most;
    return (Label){name_of(arena, program, steps), steps, steps.items[most]};
}

Label *label_launches(Arena *arena, const Program *program, const Partition *partition,
                      Chains launches) {
    Label *labels = NEW(arena, Label, launches.count);
    for (int i = 0; i < launches.count; i++)
        labels[i] = label_of(arena, program, partition, &launches.items[i]);
    return labels;
}
