// Branches and short loops are decided here, so only the path that the call takes is recorded, and
// each decision becomes a guard. A variable of the frame is read, and guarded, only when a step
// uses it; the others pass through a region untouched.
#include "trace/trace.h"

#include "ops/quantised/qtensor.h"

// The most iterations that one region unrolls in all, since short loops may be nested.
enum { MOST_ITERATIONS = 256 };

// A variable that the trace has read or set.
typedef struct Bound {
    int variable;
    Value value;
    bool is_assigned; // by this region, rather than read from the frame
} Bound;

typedef struct Tracer {
    const TraceRequest *request;
    const Program *program;
    Region *region;
    Builder *b;
    int *places; // by variable: its place in `bound`, counted from 1; or 0
    ARRAY(Bound) bound;
    int at;         // the current step
    bool has_moved; // the region has done a step, so ending it here makes progress
    int iterations; // unrolled so far
    // Of the current operator, which is applied inside `attempt`.
    Values arguments;
    Values results;
} Tracer;

static const Step *current_step(const Tracer *t) {
    return &t->program->steps.items[t->at];
}

static Bound *bound_of(Tracer *t, int variable) {
    if (!t->places[variable]) {
        PUSH(t->b->arena, t->bound, (Bound){.variable = variable});
        t->places[variable] = t->bound.count;
    }
    return &t->bound.items[t->places[variable] - 1];
}

static Value get(Tracer *t, int variable) {
    bool is_new = !t->places[variable];
    Bound *bound = bound_of(t, variable);
    const Datum *constant = t->program->constants[variable];
    if (!is_new)
        return bound->value;
    bound->value = constant ? value_of_constant(t->b, constant)
                            : value_of_variable(t->b, variable, &t->request->frame[variable]);
    const Graph *graph = t->program->graph;
    if (bound->value.kind == TENON_KIND_TENSOR && variable < graph->variables.count &&
        !graph_producer(graph, variable))
        bound->value.tensor->storage->name = graph->variables.items[variable].name;
    return bound->value;
}

static void set(Tracer *t, int variable, Value value) {
    *bound_of(t, variable) = (Bound){variable, value, true};
}

static Values get_all(Tracer *t, IntArray variables) {
    Values values = {0};
    EACH (const int, variable, variables)
        PUSH(t->b->arena, values, get(t, *variable));
    return values;
}

// A program's own exception says what went wrong, and the operator that raised it adds nothing.
static const char *describe_step(const Tracer *t) {
    const Node *node = current_step(t)->node;
    if (node->place && node_is(node, "prim::RaiseException"))
        return node->place;
    return node_describe(t->b->arena, t->program->graph, node);
}

static Prim get_number(Tracer *t, int variable, DType dtype) {
    Value value = get(t, variable);
    if (!kind_is_number(value.kind))
        fail(TENON_ERROR_TYPE, "%s: expects a bool or an int, but got %s", describe_step(t),
             kind_name(value.kind));
    return apply_cast(t->b, value.tensor->storage->version, dtype);
}

static bool stop(Tracer *t, Exit exit, const char *reason) {
    t->region->exit = exit;
    t->region->reason = reason;
    return false;
}

// ---- Operators ----

static TypeKind declared_type(const Tracer *t, int variable) {
    return t->program->graph->variables.items[variable].type->kind;
}

// The rows give numbers TorchScript's types, so `round` gives a float. In a Graph that was made
// from Python it gives an int, which the variable's declared type says.
static Value as_declared(Tracer *t, int variable, Value value) {
    TypeKind declared = declared_type(t, variable);
    if (!kind_is_number(value.kind) || (declared != TYPE_INT && declared != TYPE_FLOAT))
        return value;
    DType dtype = declared == TYPE_INT ? TENON_INT64 : TENON_FLOAT64;
    return tensor_value(
        tensor_number(t->b, apply_cast(t->b, value.tensor->storage->version, dtype)));
}

// With fusion off, each operator's result is stored.
static void mark_boundary(Tracer *t, Value value) {
    if (value.kind != TENON_KIND_TENSOR)
        return;
    PrimNode *node = &t->b->prims.nodes.items[value.tensor->storage->version];
    node->boundary |= node->count != UNIFORM && node->kind != PRIM_INPUT;
}

static void apply_operator(void *context) {
    Tracer *t = context;
    const Step *step = current_step(t);
    TypeKind declared = step->outputs.count ? declared_type(t, step->outputs.items[0]) : TYPE_OTHER;
    t->results = (t->b->has_qtensors ? apply_with_qtensors : operator_apply)(
        t->b, step->overloads, step->node, declared, t->arguments);
}

// A quantised tensor is a tuple that only the lowerings understand, so it must not leave Tenon.
static bool reads_qtensor(Tracer *t) {
    return t->b->has_qtensors && any_holds_qtensor(t->b, get_all(t, current_step(t)->inputs));
}

static bool hand_to_host(Tracer *t, Status refusal, const char *why) {
    why = arena_print(t->b->arena, "%s", why);
    if (reads_qtensor(t))
        unsupported("%s: %s, and it hands no quantised tensor to the host; dequantise the operands "
                    "first, or leave this part of the model in floats",
                    describe_step(t), why);
    t->region->refusal = refusal;
    return stop(t, EXIT_HOST, why);
}

static bool trace_return(Tracer *t) {
    if (reads_qtensor(t))
        unsupported("%s: the method returns a quantised tensor, which Tenon keeps to itself; end "
                    "it with a DeQuantStub, dequantize() or int_repr()",
                    t->program->graph->name);
    return stop(t, EXIT_RETURN, "");
}

// The operator has left no effect behind. Either the region ends before it, or the trace fails.
static bool handle_failure(Tracer *t, Status status, Checkpoint before) {
    if (t->b->needs_data && t->has_moved)
        return stop(t, EXIT_CONTINUE, "it needs the value of a tensor");
    if (status == TENON_ERROR_UNSUPPORTED || status == TENON_ERROR_TYPE)
        return hand_to_host(t, status, tenon_last_error());
    // The Python code that this Graph was recorded from might catch the error, or word it better.
    // Until an effect has run, a misfit can still give the call back to that code.
    if (status != TENON_ERROR_MEMORY && t->request->start <= t->program->commit)
        status = TENON_ERROR_MISFIT;
    // Before this error, eager would have done the region's writes, or failed at one of its checks.
    // So those run first, and the next region starts with the error.
    bool is_final = status == TENON_ERROR_MEMORY || status == TENON_ERROR_MISFIT;
    if (!is_final && (before.written || before.changed || before.checks))
        return stop(t, EXIT_CONTINUE, "it fails");
    const char *why = arena_print(t->b->arena, "%s", tenon_last_error());
    fail(status, "%s: %s", describe_step(t), why);
}

static bool trace_operator(Tracer *t, const Step *step) {
    if (step->custom)
        return hand_to_host(t, TENON_ERROR_UNSUPPORTED,
                            "it is left to the function that was registered");
    if (!step->overloads)
        return hand_to_host(t, TENON_ERROR_UNSUPPORTED, "Tenon does not have this operator");
    t->arguments = get_all(t, step->inputs);
    Checkpoint before = checkpoint(t->b);
    int carry = t->program->carry;
    t->b->carry =
        (Carry){step->node, carry, .sample = t->has_moved ? NULL : &t->request->frame[carry]};
    Status status = attempt(apply_operator, t);
    if (t->b->carry.calls)
        set(t, carry, (Value){TENON_KIND_TUPLE, .list = t->b->carry.calls});
    if (t->b->builtin.run)
        return stop(t, EXIT_BUILTIN, arena_print(t->b->arena, "%s", tenon_last_error()));
    if (status != TENON_OK) {
        roll_back(t->b, before);
        return handle_failure(t, status, before);
    }
    // A region whose shortcut does not suit a call is run again, which would repeat its writes. So
    // no region has both.
    if (t->b->may_be_redone && t->b->written.count && t->has_moved) {
        roll_back(t->b, before);
        return stop(t, EXIT_CONTINUE,
                    "a convolution that may be redone is kept apart from writes to inputs");
    }
    for (int i = 0; i < step->outputs.count; i++) {
        set(t, step->outputs.items[i], as_declared(t, step->outputs.items[i], t->results.items[i]));
        if (!t->request->fuse)
            mark_boundary(t, t->results.items[i]);
    }
    t->at++;
    if (t->request->inputs_overlap && (t->b->written.count || t->b->changed.count))
        return stop(t, EXIT_CONTINUE, "the step before it wrote to memory that inputs share");
    return true;
}

// ---- Control flow ----

static void move(Tracer *t, const Step *step) {
    Values values = get_all(t, step->inputs);
    for (int i = 0; i < values.count; i++)
        set(t, step->outputs.items[i], values.items[i]);
}

// A short loop is unrolled by simply following it. At the head of any other the region ends, so its
// body becomes a region of its own, which is entered once for each iteration.
static bool trace_loop_head(Tracer *t, const Step *step) {
    PrimGraph *g = &t->b->prims;
    Prim counter = get_number(t, step->counter, TENON_INT64);
    Prim trips = get_number(t, step->inputs.items[0], TENON_INT64);
    Prim is_early = apply_binary(t->b, OP_LT, counter, trips);
    Prim condition = get_number(t, step->inputs.items[1], TENON_BOOL);
    Prim goes_on = apply_binary(t->b, OP_AND, is_early, condition);
    bool is_short = prim_is_fixed(g, is_early) && prim_is_fixed(g, trips) &&
                    prim_node(g, trips)->value.i64 <= LONGEST_UNROLLED &&
                    t->iterations++ < MOST_ITERATIONS;
    bool is_over = prim_is_fixed(g, goes_on) && !prim_node(g, goes_on)->value.truth;
    if (t->has_moved && !is_short && !is_over)
        return stop(t, EXIT_CONTINUE, "the loop is too long to unroll");
    t->at = decide(t->b, goes_on).truth ? t->at + 1 : step->target;
    return true;
}

static void advance_counter(Tracer *t, const Step *step) {
    Prim one = int_value(t->b, 1).tensor->storage->version;
    Prim next = apply_binary(t->b, OP_ADD, get_number(t, step->counter, TENON_INT64), one);
    set(t, step->counter, tensor_value(tensor_number(t->b, next)));
}

// False when the region ends.
static bool trace_step(Tracer *t) {
    const Step *step = current_step(t);
    int next = t->at + 1;
    t->b->prims.origin = t->at;
    switch (step->kind) {
    case STEP_OPERATOR: return trace_operator(t, step);
    case STEP_LOOP_HEAD: return trace_loop_head(t, step);
    case STEP_RETURN: return trace_return(t);
    case STEP_MOVE: move(t, step); break;
    case STEP_JUMP: next = step->target; break;
    case STEP_BRANCH:
        if (!decide(t->b, get_number(t, step->inputs.items[0], TENON_BOOL)).truth)
            next = step->target;
        break;
    case STEP_LOOP_ENTER:
        move(t, step);
        set(t, step->counter, int_value(t->b, 0));
        break;
    case STEP_LOOP_NEXT:
        move(t, step);
        advance_counter(t, step);
        next = step->target;
        break;
    }
    t->at = next;
    return true;
}

// ---- The end of a region ----

// A variable that a loop's next iteration will define again is not needed at its head.
static bool is_live(const Tracer *t, int variable) {
    if (variable == t->program->carry)
        return t->region->exit == EXIT_BUILTIN;
    return t->program->last_use[variable] >= t->at && t->program->made[variable] <= t->at;
}

static void assign_live_variables(Tracer *t) {
    Region *region = t->region;
    EACH (const Bound, bound, t->bound) {
        bool live = is_live(t, bound->variable);
        if (live && bound->is_assigned)
            PUSH(t->b->arena, region->assignments,
                 (Assignment){bound->variable, live_out_of(&region->live_outs, bound->value)});
        else if (!live && t->region->exit != EXIT_RETURN && !t->program->constants[bound->variable])
            PUSH(t->b->arena, region->assignments, (Assignment){bound->variable, NONE});
    }
    live_outs_add_changes(&region->live_outs);
}

static void collect_roots(Region *region) {
    Builder *b = &region->builder;
    EACH (const LiveOut, live_out, region->live_outs.list)
        if (live_out->kind == LIVE_OUT_TENSOR && live_out->prim != NONE)
            PUSH(b->arena, region->roots, live_out->prim);
    for (int i = 0; i < b->written.count; i++)
        PUSH(b->arena, region->roots, b->written.items[i]->version);
    EACH (const Prim, check, b->checks)
        PUSH(b->arena, region->roots, *check);
}

Region *trace_region(Arena *arena, const TraceRequest *request) {
    Region *region = NEW(arena, Region, 1);
    Builder *b = &region->builder;
    *b = (Builder){.arena = arena,
                   .prims = {.arena = arena,
                             .policy = request->policy,
                             .traits_of = request->traits_of,
                             .shortcuts = request->shortcuts,
                             .rolls_chains = request->policy->rolls_chains && request->fuse &&
                                             !request->inputs_overlap},
                   .call_modes = request->modes,
                   .restorer = request->restorer,
                   .rows = request->rows,
                   .default_float = request->default_float,
                   .uses_keywords = request->program->graph->uses_keywords,
                   .has_qtensors = request->program->graph->has_qtensors,
                   .is_onnx = request->program->graph->is_onnx,
                   .has_host = request->has_host,
                   .inputs_overlap = request->inputs_overlap,
                   .freezes = request->freeze};
    region->live_outs.b = b;
    Tracer t = {request, request->program, region, b, .at = request->start};
    t.places = NEW(arena, int, t.program->variable_count);
    while (trace_step(&t))
        t.has_moved = true;
    if (t.program->commit < t.at && t.at <= t.program->last_expectation)
        fail(TENON_ERROR_MISFIT, "%s: there are effects before it, and expectations after it",
             describe_step(&t));
    region->end = t.at;
    assign_live_variables(&t);
    collect_roots(region);
    return region;
}

static IntArray renumbered(Arena *arena, IntArray prims, const Prim *moved) {
    IntArray result = {0};
    EACH (const Prim, prim, prims)
        PUSH(arena, result, moved[*prim]);
    return result;
}

void region_renumber(Region *region, const Prim *moved) {
    Builder *b = &region->builder;
    if (!moved)
        return;
    region->roots = renumbered(b->arena, region->roots, moved);
    b->decisions = renumbered(b->arena, b->decisions, moved);
    b->checks = renumbered(b->arena, b->checks, moved);
    EACH (Source, source, b->sources)
        source->position = source->position == NONE ? NONE : moved[source->position];
    EACH (LiveOut, live_out, region->live_outs.list) {
        if (live_out->kind == LIVE_OUT_VIEW)
            live_out->items = renumbered(b->arena, live_out->items, moved);
        else if (live_out->prim != NONE)
            live_out->prim = moved[live_out->prim];
    }
}
