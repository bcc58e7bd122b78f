// Arrows come from knowing the *makers* of every value: the boxes whose work it holds. Within a
// region that is kept by primitive, and between regions by variable.
#include "explain/picture.h"

enum { SHOWN_OPERATORS = 12 };

// The first boxes are the Graph's parameters, which are drawn only once an arrow needs them.
typedef IntArray Makers;

struct Picture {
    Arena *arena;
    const Program *program;
    Text text;
    int boxes;
    bool *is_drawn; // by parameter
    Makers *by_variable;

    const Region *region;
    const Partition *partition;
    Makers *by_prim;
};

// ---- Writing ----

// No backslash is safe in a tooltip, which Graphviz unescapes twice. Most are in Windows paths.
static void print_attribute(Picture *p, const char *name, const char *value, const char *newline) {
    text_print(&p->text, "%s=\"", name);
    for (; *value; value++)
        switch (*value) {
        case '\n': text_print(&p->text, "%s", newline); break;
        case '\\': text_print(&p->text, "/"); break;
        case '&': text_print(&p->text, "&amp;"); break;
        case '"': text_print(&p->text, "&quot;"); break;
        default: text_append(&p->text, (unsigned char)*value < ' ' ? " " : value, 1);
        }
    text_print(&p->text, "\"");
}

static int draw_box(Picture *p, int box, const char *label, const char *details, const char *look) {
    text_print(&p->text, "    n%d [", box);
    print_attribute(p, "label", label, "\\l");
    text_print(&p->text, ", ");
    print_attribute(p, "tooltip", details, "\\n");
    text_print(&p->text, ", %s];\n", look);
    return box;
}

static int draw_value(Picture *p, int box, const char *name) {
    return draw_box(p, box, name, name, "shape=ellipse, fillcolor=white");
}

static void draw_arrows(Picture *p, Makers from, int to) {
    const Graph *graph = p->program->graph;
    sort_distinct(&from);
    EACH (const int, maker, from) {
        if (*maker < graph->body.parameters.count && !p->is_drawn[*maker]) {
            draw_value(p, *maker,
                       graph->variables.items[graph->body.parameters.items[*maker]].name);
            p->is_drawn[*maker] = true;
        }
        text_print(&p->text, "    n%d -> n%d;\n", *maker, to);
    }
}

// ---- Makers ----

static Makers only(Picture *p, int box) {
    Makers makers = {0};
    PUSH(p->arena, makers, box);
    return makers;
}

static void join(Picture *p, Makers *into, Makers more) {
    EACH (const int, maker, more)
        PUSH(p->arena, *into, *maker);
    sort_distinct(into);
}

// Those of the variable that holds it. A constant has none.
static Makers *makers_of_source(Picture *p, int index) {
    const Source *sources = p->region->builder.sources.items;
    while (sources[index].parent != NONE)
        index = sources[index].parent;
    return sources[index].constant ? NEW(p->arena, Makers, 1)
                                   : &p->by_variable[sources[index].index];
}

Picture *picture_create(Arena *arena, const Program *program) {
    IntArray parameters = program->graph->body.parameters;
    Picture *p = NEW(arena, Picture, 1);
    *p = (Picture){arena,
                   program,
                   .text.arena = arena,
                   .boxes = parameters.count,
                   .is_drawn = NEW(arena, bool, parameters.count),
                   .by_variable = NEW(arena, Makers, program->variable_count)};
    for (int i = 0; i < parameters.count; i++)
        p->by_variable[parameters.items[i]] = only(p, i);
    text_print(&p->text, "digraph tenon {\n"
                         "    graph [fontname=Helvetica, fontsize=11, ranksep=0.3];\n"
                         "    node [fontname=Helvetica, fontsize=11, shape=box, style=filled];\n");
    return p;
}

void picture_region(Picture *p, const Region *region, const Partition *partition) {
    const PrimGraph *g = &region->builder.prims;
    p->region = region;
    p->partition = partition;
    p->by_prim = NEW(p->arena, Makers, g->nodes.count);
    for (Prim prim = 0; prim < g->nodes.count; prim++) {
        const PrimNode *node = prim_node(g, prim);
        if (node->kind == PRIM_INPUT || node->kind == PRIM_SCALAR)
            join(p, &p->by_prim[prim], *makers_of_source(p, node->source));
        if (prim_is_uniform(g, prim))
            for (int i = 0; i < node->operand_count; i++)
                join(p, &p->by_prim[prim], p->by_prim[node->operands[i]]);
    }
}

// ---- Launches ----

static bool fills_a_piece_of(const Picture *p, const Group *group, Prim buffer) {
    EACH (const Store, store, group->stores)
        if (store->owner == buffer)
            return prim_node(&p->region->builder.prims, buffer)->kind == PRIM_CAT;
    return false;
}

static void note_stores(Picture *p, const Group *group, int box) {
    EACH (const Store, store, group->stores) {
        Prim buffer = p->partition->buffer[store->owner];
        const PrimNode *node = prim_node(&p->region->builder.prims, buffer);
        if (!fills_a_piece_of(p, group, buffer))
            p->by_prim[buffer] = (Makers){0};
        join(p, &p->by_prim[buffer], only(p, box));
        if (node->kind == PRIM_INPUT)
            join(p, makers_of_source(p, node->source), only(p, box));
    }
}

static const char *list_operators(Picture *p, const char *title, IntArray steps) {
    Text label = {.arena = p->arena};
    text_print(&label, "%s\n", title);
    for (int i = 0; i < min_int(steps.count, SHOWN_OPERATORS); i++)
        text_print(&label, "  %s\n", p->program->steps.items[steps.items[i]].node->kind);
    if (steps.count > SHOWN_OPERATORS)
        text_print(&label, "  and %d more\n", steps.count - SHOWN_OPERATORS);
    return text_string(&label);
}

void picture_launch(Picture *p, const Chain *chain, const char *title, IntArray steps,
                    const char *details) {
    int box =
        draw_box(p, p->boxes++, list_operators(p, title, steps), details, "fillcolor=\"#d6e8f7\"");
    Makers read = {0};
    EACH (const Member, member, chain->members) {
        const Lowered *kernel = member->lowered;
        EACH (const Binding, binding, kernel->buffers)
            if (!fills_a_piece_of(p, kernel->group, binding->prim))
                join(p, &read, p->by_prim[binding->prim]);
        EACH (const Prim, scalar, kernel->scalars)
            join(p, &read, p->by_prim[*scalar]);
    }
    draw_arrows(p, read, box);
    EACH (const Member, member, chain->members)
        note_stores(p, member->lowered->group, box);
}

// ---- Exits ----

static Makers makers_of_live_out(Picture *p, const LiveOut *live_out, const Makers *earlier) {
    Makers makers = {0};
    switch (live_out->kind) {
    case LIVE_OUT_NONE:
    case LIVE_OUT_STRING: break;
    case LIVE_OUT_SOURCE: join(p, &makers, *makers_of_source(p, live_out->index)); break;
    case LIVE_OUT_NUMBER:
    case LIVE_OUT_TENSOR: return live_out->prim == NONE ? makers : p->by_prim[live_out->prim];
    case LIVE_OUT_VIEW: return earlier[live_out->index];
    case LIVE_OUT_SEQUENCE:
    case LIVE_OUT_APPEND:
    case LIVE_OUT_REFILL:
        EACH (const int, item, live_out->items)
            join(p, &makers, earlier[*item]);
        if (live_out->kind != LIVE_OUT_SEQUENCE)
            join(p, makers_of_source(p, p->region->live_outs.list.items[live_out->index].index),
                 makers);
    }
    return makers;
}

static void assign_variables(Picture *p) {
    const LiveOuts *live_outs = &p->region->live_outs;
    Makers *by_live_out = NEW(p->arena, Makers, live_outs->list.count);
    for (int i = 0; i < live_outs->list.count; i++)
        by_live_out[i] = makers_of_live_out(p, &live_outs->list.items[i], by_live_out);
    EACH (const Assignment, assignment, p->region->assignments) {
        p->by_variable[assignment->variable] = (Makers){0};
        if (assignment->live_out != NONE)
            join(p, &p->by_variable[assignment->variable], by_live_out[assignment->live_out]);
    }
}

static void draw_step(Picture *p, const Step *step, const char *details) {
    bool is_hosted = p->region->exit == EXIT_HOST;
    const char *label =
        arena_print(p->arena, "%s\n  %s\n", is_hosted ? "host" : "plain C", step->node->kind);
    int box = draw_box(p, p->boxes++, label, details,
                       is_hosted ? "fillcolor=\"#fbdcc4\"" : "fillcolor=\"#e6e6e6\"");
    Makers read = {0};
    int variable = p->program->carry;
    IntArray carry = {&variable, 1, 1};
    IntArray inputs = is_hosted ? step->inputs : carry;
    IntArray outputs = is_hosted || p->region->builder.builtin.finishes ? step->outputs : carry;
    EACH (const int, input, inputs)
        join(p, &read, p->by_variable[*input]);
    draw_arrows(p, read, box);
    EACH (const int, output, outputs)
        p->by_variable[*output] = only(p, box);
}

void picture_exit(Picture *p, const char *details) {
    assign_variables(p);
    if (p->region->exit == EXIT_HOST || p->region->exit == EXIT_BUILTIN)
        draw_step(p, &p->program->steps.items[p->region->end], details);
    IntArray results = p->program->graph->body.results;
    if (p->region->exit != EXIT_RETURN)
        return;
    for (int i = 0; i < results.count; i++) {
        const char *name = results.count == 1 ? "result" : arena_print(p->arena, "result %d", i);
        draw_arrows(p, p->by_variable[results.items[i]], draw_value(p, p->boxes++, name));
    }
}

const Text *picture_finish(Picture *p, const char *caption) {
    text_print(&p->text, "    ");
    print_attribute(p, "label", caption, "\\l");
    text_print(&p->text, ";\n}\n");
    return &p->text;
}
