// Runs the statements of TorchScript's source, and inlines calls. Names become SSA variables: what
// a branch or a loop assigns is undone after it, and assigned again from the node's outputs.
#include "format/torchscript/script.h"

#include "graph/names.h"

static void run_block(Script *s, const Tree *block, int count);

// ---- Names ----

static int frame_find(const Frame *frame, const char *name) {
    return name_find(&frame->places, name);
}

Term frame_get(const Frame *frame, const char *name) {
    int place = frame ? frame_find(frame, name) : NONE;
    return place == NONE ? (Term){0} : frame->terms.items[place];
}

static void set_place(Script *s, int place, Term term) {
    Frame *frame = s->frame;
    script_spend(s, 1);
    PUSH(s->arena, frame->overwritten, (Assignment){place, frame->terms.items[place]});
    frame->terms.items[place] = term;
}

static void set_name(Script *s, const char *name, Term term) {
    Frame *frame = s->frame;
    int *place = name_place(s->arena, &frame->places, name);
    if (*place == NONE) {
        *place = frame->terms.count;
        PUSH(s->arena, frame->terms, (Term){0});
    }
    set_place(s, *place, term);
}

typedef ARRAY(Assignment) Assignments;

// Undoes the assignments after the first `kept`, and gives them with the last first.
static Assignments undo_assignments(Script *s, int kept) {
    Frame *frame = s->frame;
    Assignments undone = {0};
    while (frame->overwritten.count > kept) {
        Assignment old = frame->overwritten.items[--frame->overwritten.count];
        PUSH(s->arena, undone, (Assignment){old.place, frame->terms.items[old.place]});
        frame->terms.items[old.place] = old.term;
    }
    return undone;
}

// What some names would be after assignments that have been undone.
static Term *terms_after(Script *s, Assignments undone, IntArray places) {
    int kept = s->frame->overwritten.count;
    for (int i = undone.count - 1; i >= 0; i--)
        set_place(s, undone.items[i].place, undone.items[i].term);
    Term *terms = NEW(s->arena, Term, places.count);
    for (int i = 0; i < places.count; i++)
        terms[i] = s->frame->terms.items[places.items[i]];
    undo_assignments(s, kept);
    return terms;
}

// ---- Assignments ----

Terms unpack(Script *s, Term sequence, int count) {
    const Terms *known = term_items(&sequence);
    if (known && known->count == count)
        return *known;
    Terms items = {0};
    Origins origins = origins_inside(s, sequence.origins);
    Node *node = emit(s, "prim::ListUnpack", TERMS(sequence), count);
    EACH (const int, output, node->outputs)
        PUSH(s->arena, items, term_variable(*output, origins));
    return items;
}

static void assign(Script *s, const Tree *target, Term value) {
    if (target->kind == TREE_NAME) {
        set_name(s, target->name, value);
    } else if (target->kind == TREE_ATTRIBUTE) {
        member_set(s, evaluate(s, target->items.items[0]), target->name, value);
    } else if (target->kind == TREE_TUPLE || target->kind == TREE_UNPACK) {
        Terms items = unpack(s, value, target->items.count);
        for (int i = 0; i < items.count; i++)
            assign(s, target->items.items[i], items.items[i]);
    } else {
        script_refuse(s, "only names and attributes can be assigned");
    }
}

static void run_assignment(Script *s, const Tree *target, const Tree *value) {
    assign(s, target,
           evaluate_several(s, value, target->kind == TREE_TUPLE ? target->items.count : 1));
}

// ---- Branches ----

static void run_whole_block(Script *s, const Tree *block) {
    run_block(s, block, block->items.count);
}

static void run_both_branches(Script *s, const Tree *tree, Term condition) {
    Branches *branches = branches_open(s, condition);
    int kept = s->frame->overwritten.count;
    Assignments undone[2];
    IntArray places = {0};
    for (int side = 0; side < 2; side++) {
        branches_enter(s, branches, side);
        run_whole_block(s, tree->items.items[1 + side]);
        undone[side] = undo_assignments(s, kept);
        EACH (const Assignment, assignment, undone[side])
            PUSH(s->arena, places, assignment->place);
    }
    sort_distinct(&places);
    const Term *first = terms_after(s, undone[0], places);
    const Term *second = terms_after(s, undone[1], places);
    for (int i = 0; i < places.count; i++) {
        Term merged = branches_merge(s, branches, first[i], second[i]);
        if (merged.kind != TERM_UNSET)
            set_place(s, places.items[i], merged);
    }
    branches_close(s, branches);
}

static void run_if(Script *s, const Tree *tree) {
    Term condition = evaluate(s, tree->items.items[0]);
    if (term_is(condition, TENON_KIND_BOOL))
        run_whole_block(s, tree->items.items[condition.known.scalar.truth ? 1 : 2]);
    else
        run_both_branches(s, tree, condition);
}

// ---- Loops ----

// A loop carries the names that have a value before it, and that it assigns.
static void find_carried(Script *s, const Tree *tree, bool is_target, IntArray *places) {
    script_spend(s, 1);
    if (is_target && tree->kind == TREE_NAME && frame_get(s->frame, tree->name).kind != TERM_UNSET)
        PUSH(s->arena, *places, frame_find(s->frame, tree->name));
    else if (tree->kind == TREE_ASSIGN)
        find_carried(s, tree->items.items[0], true, places);
    else if (is_target ? tree->kind != TREE_ATTRIBUTE : tree->kind >= TREE_BLOCK)
        for (int i = 0; i < tree->items.count; i++)
            find_carried(s, tree->items.items[i], is_target, places);
}

// Holds the origins that a carried value gains from an iteration.
static Cell *gains_of(Script *s, const Tree *loop, int position) {
    return &origin_for(s, loop, position, ORIGIN_CONTAINER, NULL)->contents;
}

static Term loop_condition(Script *s, const Tree *loop) {
    return loop->kind == TREE_WHILE ? evaluate(s, loop->items.items[0]) : term_bool(true);
}

static void add_result(Script *s, Term term) {
    int variable = variable_of(s, term);
    PUSH(s->arena, s->m->block->results, variable);
}

static void run_loop_body(Script *s, const Tree *loop, IntArray carried, const Origins *origins) {
    int kept = s->frame->overwritten.count;
    int counter = method_block_parameter(s->m);
    if (loop->kind == TREE_FOR)
        set_name(s, loop->name, term_variable(counter, s->unnamed));
    for (int i = 0; i < carried.count; i++)
        set_place(s, carried.items[i], term_variable(method_block_parameter(s->m), origins[i]));
    run_whole_block(s, loop->items.items[1]);
    add_result(s, loop_condition(s, loop));
    for (int i = 0; i < carried.count; i++) {
        Term next = s->frame->terms.items[carried.items[i]];
        add_result(s, next);
        if (origins_join(s, origins[i], next.origins).count > origins[i].count)
            cell_add(s, gains_of(s, loop, i), next.origins);
    }
    undo_assignments(s, kept);
}

static void run_loop(Script *s, const Tree *loop) {
    IntArray carried = {0};
    find_carried(s, loop->items.items[1], false, &carried);
    sort_distinct(&carried);
    Term *inputs = NEW(s->arena, Term, 2 + carried.count);
    Origins *origins = NEW(s->arena, Origins, carried.count);
    inputs[0] = loop->kind == TREE_FOR ? evaluate(s, loop->items.items[0]) : term_int(INT64_MAX);
    inputs[1] = loop_condition(s, loop);
    for (int i = 0; i < carried.count; i++) {
        inputs[2 + i] = s->frame->terms.items[carried.items[i]];
        origins[i] = origins_join(s, inputs[2 + i].origins, cell_read(s, gains_of(s, loop, i)));
    }
    Node *node = emit(s, "prim::Loop", (Terms){inputs, .count = 2 + carried.count}, carried.count);
    Block *outer = s->m->block;
    Block *body = s->m->block = NEW(s->arena, Block, 1);
    run_loop_body(s, loop, carried, origins);
    s->m->block = outer;
    PUSH(s->arena, node->blocks, *body);
    for (int i = 0; i < carried.count; i++)
        set_place(s, carried.items[i], term_variable(node->outputs.items[i], origins[i]));
}

// ---- Any statement ----

static void run_with(Script *s, const Tree *tree) {
    Term entered = with_enter(s, evaluate(s, tree->items.items[0]), tree);
    if (tree->name)
        set_name(s, tree->name, entered);
    run_whole_block(s, tree->items.items[1]);
    with_exit(s);
}

static void run_statement(Script *s, const Tree *tree) {
    const Tree *first = tree->items.items[0];
    switch (tree->kind) {
    case TREE_ASSIGN: run_assignment(s, first, tree->items.items[1]); break;
    case TREE_EVALUATE: evaluate_several(s, first, 0); break;
    case TREE_IF: run_if(s, tree); break;
    case TREE_FOR:
    case TREE_WHILE: run_loop(s, tree); break;
    case TREE_WITH: run_with(s, tree); break;
    case TREE_CLOSURE: set_name(s, tree->name, (Term){TERM_CLOSURE, .closure = first}); break;
    default: script_refuse(s, "`return` must be the last statement of a function");
    }
}

static void run_block(Script *s, const Tree *block, int count) {
    const char *place = s->m->place;
    script_descend(s);
    for (int i = 0; i < count; i++) {
        s->m->place = block->items.items[i]->place;
        run_statement(s, block->items.items[i]);
    }
    script_ascend(s);
    s->m->place = place;
}

// ---- Functions ----

Term run_body(Script *s, const Tree *block) {
    int count = block->items.count;
    const Tree *last = count ? block->items.items[count - 1] : NULL;
    bool returns = last && last->kind == TREE_RETURN;
    run_block(s, block, count - returns);
    if (!returns)
        return term_none();
    const char *place = s->m->place;
    s->m->place = last->place;
    Term result = evaluate(s, last->items.items[0]);
    s->m->place = place;
    return result;
}

static void bind_arguments(Script *s, const Function *function, Arguments arguments) {
    int positional = arguments.terms.count - arguments.keywords.count;
    if (arguments.terms.count > function->parameters.count)
        script_refuse(s, "%s takes %d arguments, but is given %d", function->title,
                      function->parameters.count, arguments.terms.count);
    for (int i = 0; i < arguments.terms.count; i++)
        set_name(s,
                 i < positional ? function->parameters.items[i].name
                                : arguments.keywords.items[i - positional],
                 arguments.terms.items[i]);
    EACH (const Declaration, parameter, function->parameters) {
        script_spend(s, 1);
        if (frame_find(s->frame, parameter->name) != NONE)
            continue;
        if (!parameter->value)
            script_refuse(s, "%s needs the argument '%s'", function->title, parameter->name);
        set_name(s, parameter->name, evaluate(s, parameter->value));
    }
    if (s->frame->terms.count > function->parameters.count)
        script_refuse(s, "%s is given a keyword that it does not have", function->title);
}

Term call_function(Script *s, Function *function, Arguments arguments) {
    const Tree *body = function_body(function, &s->trees);
    Frame *caller = s->frame;
    script_spend(s, 8);
    script_descend(s);
    s->frame = NEW(s->arena, Frame, 1);
    *s->frame = (Frame){.caller = caller, .body = body};
    bind_arguments(s, function, arguments);
    Term result = run_body(s, body);
    s->frame = caller;
    script_ascend(s);
    return result;
}
