// Flattens a Graph's nested blocks into steps, and finds the steps between which each variable
// lives.
#include "trace/program.h"

#include <string.h>

typedef struct Layouter {
    Arena *arena;
    Program *program;
    RowFinder rows;
} Layouter;

static void lay_out_block(Layouter *l, const Block *block);

static int next_step(const Layouter *l) {
    return l->program->steps.count;
}

static int add_step(Layouter *l, Step step) {
    PUSH(l->arena, l->program->steps, step);
    return next_step(l) - 1;
}

static void add_move(Layouter *l, const Node *node, IntArray from, IntArray to) {
    add_step(l, (Step){STEP_MOVE, node, from, to, .target = NONE});
}

static void jump_here(Layouter *l, int step) {
    l->program->steps.items[step].target = next_step(l);
}

static IntArray after_first(IntArray array) {
    return (IntArray){array.items + 1, array.count - 1, array.count - 1};
}

static void lay_out_if(Layouter *l, const Node *node) {
    int branch = add_step(l, (Step){STEP_BRANCH, node, .inputs = node->inputs});
    lay_out_block(l, &node->blocks.items[0]);
    add_move(l, node, node->blocks.items[0].results, node->outputs);
    int jump = add_step(l, (Step){STEP_JUMP, .node = node});
    jump_here(l, branch);
    lay_out_block(l, &node->blocks.items[1]);
    add_move(l, node, node->blocks.items[1].results, node->outputs);
    jump_here(l, jump);
}

// Loop(trips, condition, carried...) has a block (counter, carried...) -> (condition, carried...).
// What passes from one iteration to the next is `state`: the block's parameters, with a new
// variable for the condition in the counter's place.
static void lay_out_loop(Layouter *l, const Node *node) {
    const Block *body = &node->blocks.items[0];
    int counter = body->parameters.items[0];
    IntArray state = body->parameters;
    state.items = arena_copy(l->arena, state.items, (size_t)state.count * sizeof(int));
    state.items[0] = l->program->variable_count++;
    IntArray test = {0};
    PUSH(l->arena, test, node->inputs.items[0]);
    PUSH(l->arena, test, state.items[0]);

    add_step(l,
             (Step){STEP_LOOP_ENTER, node, after_first(node->inputs), state, .counter = counter});
    int head = add_step(l, (Step){STEP_LOOP_HEAD, node, test, .counter = counter});
    lay_out_block(l, body);
    add_step(l, (Step){STEP_LOOP_NEXT, node, body->results, state, head, .counter = counter});
    jump_here(l, head);
    add_move(l, node, after_first(state), node->outputs);
}

static void lay_out_subgraph(Layouter *l, const Node *node) {
    const Block *body = &node->blocks.items[0];
    add_move(l, node, node->inputs, body->parameters);
    lay_out_block(l, body);
    add_move(l, node, body->results, node->outputs);
}

static void lay_out_operator(Layouter *l, const Node *node) {
    const Overloads *overloads = operator_find(&l->rows, node->kind);
    bool is_new = l->rows.found.count > l->program->operators.count;
    if (is_new)
        PUSH(l->arena, l->program->operators, node->kind);
    if (node_is(node, "python::commit"))
        l->program->commit = l->program->steps.count;
    if (node_is(node, "python::commit") || node_is(node, "python::expect"))
        l->program->last_expectation = l->program->steps.count;
    add_step(l, (Step){STEP_OPERATOR, node, node->inputs, node->outputs, .overloads = overloads});
}

// A constant that the parser could only quote, such as a complex number, is an unknown operator.
static bool is_usable_constant(const Node *node) {
    EACH (const Attribute, attribute, node->attributes)
        if (attribute->is_verbatim)
            return false;
    return node_is(node, "prim::Constant");
}

static void lay_out_block(Layouter *l, const Block *block) {
    for (int i = 0; i < block->nodes.count; i++) {
        const Node *node = block->nodes.items[i];
        if (node_is(node, "prim::If"))
            lay_out_if(l, node);
        else if (node_is(node, "prim::Loop"))
            lay_out_loop(l, node);
        else if (node->is_subgraph)
            lay_out_subgraph(l, node);
        else if (node->blocks.count)
            fail(TENON_ERROR_UNSUPPORTED,
                 "%s:%d:%d: %s: only prim::If and prim::Loop may have blocks",
                 l->program->graph->name, node->line, node->column, node->kind);
        else if (!is_usable_constant(node))
            lay_out_operator(l, node);
    }
}

// A variable that is made before a loop and used in it is needed until the loop's end.
static void find_last_uses(Arena *arena, Program *program) {
    int *made = program->made = NEW(arena, int, program->variable_count);
    IntArray heads = {0};
    program->last_use = NEW(arena, int, program->variable_count);
    for (int variable = 0; variable < program->variable_count; variable++)
        program->last_use[variable] = NONE;
    for (int at = 0; at < program->steps.count; at++) {
        const Step *step = &program->steps.items[at];
        if (step->kind == STEP_LOOP_HEAD) {
            // The counter is no step's input or output, and lives from the head to the last step.
            PUSH(arena, heads, at);
            program->last_use[step->counter] = step->target - 1;
            made[step->counter] = at;
        }
        EACH (const int, input, step->inputs) {
            int loop = 0; // the outermost open one that began after the input was made
            while (loop < heads.count && heads.items[loop] < made[*input])
                loop++;
            int end = loop < heads.count ? program->steps.items[heads.items[loop]].target - 1 : at;
            program->last_use[*input] = (int)max_int(program->last_use[*input], end);
        }
        EACH (const int, output, step->outputs)
            made[*output] = made[*output] ? made[*output] : at + 1;
        heads.count -= step->kind == STEP_LOOP_NEXT;
    }
}

static void name_sites(Arena *arena, Program *program) {
    program->sites = NEW(arena, int, program->steps.count);
    Table counts = {0};
    for (int i = 0; i < program->steps.count; i++) {
        const Node *node = program->steps.items[i].node;
        const char *kind = node ? node->kind : "return";
        uint32_t key[2] = {hash_bytes(kind, strlen(kind))};
        key[1] = (uint32_t)++ * table_place(arena, &counts, key, sizeof *key);
        program->sites[i] = (int)(hash_bytes(key, sizeof key) >> 1);
    }
}

Program *program_create(Arena *arena, const Graph *graph) {
    Program *program = NEW(arena, Program, 1);
    program->graph = graph;
    program->carry = graph->variables.count;
    program->variable_count = graph->variables.count + 1;
    program->commit = program->last_expectation = NONE;
    Layouter l = {arena, program, {.arena = arena}};
    lay_out_block(&l, &graph->body);
    add_step(&l, (Step){STEP_RETURN, .inputs = graph->body.results});
    find_last_uses(arena, program);
    name_sites(arena, program);
    program->constants = NEW(arena, const Datum *, program->variable_count);
    for (int variable = 0; variable < graph->variables.count; variable++) {
        const Node *producer = graph->variables.items[variable].producer;
        if (producer && is_usable_constant(producer))
            program->constants[variable] = graph_constant(graph, variable);
    }
    return program;
}
