// The part of linking that is not about kernels. It copies the region's sources and live-outs into
// the plan, with registers in place of uniform primitives, and lists the steps that fill those.
#include "run/link/link.h"

typedef struct Keeper {
    Arena *scratch;
    const Draft *draft;
    const Builder *builder;
    const PrimGraph *g;
    Plan *plan;
    Arena *kept;    // the plan's
    int *registers; // by uniform primitive
} Keeper;

// ---- Guards and scalars ----

static const char *keep_string(Keeper *k, const char *string) {
    return string ? arena_print(k->kept, "%s", string) : NULL;
}

static void keep_sources(Keeper *k) {
    EACH (const Source, traced, k->builder->sources) {
        Source source = *traced;
        source.layout = source.layout ? arena_copy(k->kept, source.layout, sizeof(Layout)) : NULL;
        source.string = keep_string(k, source.string);
        source.position = source.position == NONE ? NONE : k->registers[source.position];
        if (source.is_written)
            PUSH(k->kept, k->plan->written, k->plan->sources.count);
        PUSH(k->kept, k->plan->sources, source);
    }
}

static bool *find_needed_scalars(Keeper *k) {
    bool *needed = NEW(k->scratch, bool, k->g->nodes.count);
    EACH (const Prim, decision, k->builder->decisions)
        needed[*decision] = true;
    EACH (const Source, source, k->builder->sources)
        if (source->position != NONE)
            needed[source->position] = true;
    for (int i = 0; i < k->draft->partition->groups.count; i++)
        EACH (const Prim, scalar, k->draft->kernels.items[i].scalars)
            needed[*scalar] = true;
    EACH (const LiveOut, live_out, k->draft->region->live_outs.list) {
        if (live_out->kind == LIVE_OUT_NUMBER)
            needed[live_out->prim] = true;
        if (live_out->kind == LIVE_OUT_VIEW)
            EACH (const Prim, shift, live_out->items)
                needed[*shift] = true;
    }
    prim_mark_operands(k->g, needed);
    return needed;
}

static void plan_scalar(Keeper *k, Prim prim) {
    const PrimNode *node = prim_node(k->g, prim);
    ScalarStep step = {.result = k->plan->registers.count,
                       .source = node->kind == PRIM_SCALAR ? node->source : NONE,
                       .offset = (int)node->length,
                       .op = node->op,
                       .dtype = node->dtype};
    for (int i = 0; i < node->operand_count; i++) {
        step.operands[i] = k->registers[node->operands[i]];
        step.from = prim_dtype(k->g, node->operands[i]);
    }
    k->registers[prim] = step.result;
    PUSH(k->kept, k->plan->registers, node->value);
    if (node->kind == PRIM_SEED)
        PUSH(k->kept, k->plan->seeds, step.result);
    else if (!prim_is_fixed(k->g, prim))
        PUSH(k->kept, k->plan->scalar_steps, step);
}

static void plan_scalars(Keeper *k) {
    bool *needed = find_needed_scalars(k);
    for (Prim prim = 0; prim < k->g->nodes.count; prim++)
        if (needed[prim])
            plan_scalar(k, prim);
    EACH (const Prim, decision, k->builder->decisions)
        PUSH(k->kept, k->plan->decisions,
             (Decision){k->registers[*decision], prim_node(k->g, *decision)->value});
}

static void keep_live_outs(Keeper *k) {
    EACH (const LiveOut, traced, k->draft->region->live_outs.list) {
        LiveOut live_out = *traced;
        live_out.items = (IntArray){0};
        EACH (const int, item, traced->items)
            PUSH(k->kept, live_out.items,
                 live_out.kind == LIVE_OUT_VIEW ? k->registers[*item] : *item);
        live_out.view = live_out.view ? arena_copy(k->kept, live_out.view, sizeof(View)) : NULL;
        live_out.string = keep_string(k, live_out.string);
        if (live_out.kind == LIVE_OUT_NUMBER)
            live_out.index = k->registers[live_out.prim];
        PUSH(k->kept, k->plan->live_outs, live_out);
    }
    EACH (const Assignment, assignment, k->draft->region->assignments)
        PUSH(k->kept, k->plan->assignments, *assignment);
}

// ---- The caller's buffers ----
//
// A caller may supply a buffer for the n-th tensor among the results (run/outputs.c). A new tensor
// can be made straight in that buffer, if it is known now which n it will have.

typedef struct Numbering {
    Plan *plan;
    int *uses; // by live-out
    int next;  // NONE once a value of unknown shape has been passed
} Numbering;

// A tensor that is also kept elsewhere, such as in the state, gets no number: the caller may reuse
// its buffer.
static void number_live_out(Numbering *n, int index, bool is_shared) {
    LiveOut *live_out = &n->plan->live_outs.items[index];
    is_shared |= n->uses[index] > 1;
    bool is_source = live_out->kind == LIVE_OUT_SOURCE;
    Kind source = is_source ? n->plan->sources.items[live_out->index].kind : TENON_KIND_NONE;
    if (n->next == NONE || kind_has_items(source) ||
        (live_out->kind == LIVE_OUT_SEQUENCE && is_shared)) {
        n->next = NONE;
        return;
    }
    if (live_out->kind == LIVE_OUT_TENSOR && !is_shared)
        live_out->output = n->next + 1;
    n->next += live_out->kind == LIVE_OUT_TENSOR || live_out->kind == LIVE_OUT_VIEW ||
               source == TENON_KIND_TENSOR;
    int step = live_out->value_kind == TENON_KIND_DICT ? 2 : 1;
    if (live_out->kind == LIVE_OUT_SEQUENCE)
        for (int i = step - 1; i < live_out->items.count; i += step)
            number_live_out(n, live_out->items.items[i], is_shared);
}

static void number_outputs(Arena *arena, Plan *plan, IntArray results) {
    Numbering n = {plan, NEW(arena, int, plan->live_outs.count), 0};
    EACH (const LiveOut, live_out, plan->live_outs) {
        if (live_out->kind == LIVE_OUT_VIEW)
            n.uses[live_out->index]++;
        else
            EACH (const int, item, live_out->items)
                n.uses[*item]++;
    }
    Table assigned = {0};
    EACH (const Assignment, assignment, plan->assignments)
        *table_place(arena, &assigned, &assignment->variable, sizeof(int)) = assignment->live_out;
    EACH (const int, result, results)
        if (table_find(&assigned, result, sizeof *result) != NONE)
            n.uses[table_find(&assigned, result, sizeof *result)]++;
    EACH (const int, result, results) {
        int live_out = table_find(&assigned, result, sizeof *result);
        if (live_out == NONE)
            return;
        number_live_out(&n, live_out, false);
    }
}

// ---- The whole ----

static void keep_exit(Keeper *k) {
    const Region *region = k->draft->region;
    Plan *plan = k->plan;
    plan->exit = region->exit;
    plan->end = region->end;
    if (plan->exit == EXIT_RETURN)
        number_outputs(k->scratch, plan, k->draft->request.program->graph->body.results);
    plan->builtin = k->builder->builtin;
    if (plan->exit != EXIT_HOST)
        return;
    plan->refusal = region->refusal;
    plan->refusal_message = arena_print(
        k->kept, "%s: %s", draft_describe_step(k->scratch, k->draft, plan->end), region->reason);
}

const int *link_values(Arena *scratch, const Draft *draft, Plan *plan) {
    Keeper k = {scratch,
                draft,
                &draft->region->builder,
                draft->g,
                plan,
                &plan->arena,
                NEW(scratch, int, draft->g->nodes.count)};
    plan->modes = k.builder->modes;
    plan_scalars(&k);
    keep_sources(&k);
    keep_live_outs(&k);
    keep_exit(&k);
    return k.registers;
}
