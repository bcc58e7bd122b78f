// Options and models, as tenon.h offers them.
#include "runtime/model.h"

#include "base/log.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const tenon_options DEFAULT_OPTIONS = {.fuse = true, .default_float = TENON_FLOAT32};

tenon_status tenon_options_create(tenon_options **options) {
    *options = malloc(sizeof **options);
    if (!*options)
        return report_out_of_memory(sizeof **options);
    **options = DEFAULT_OPTIONS;
    return TENON_OK;
}

void tenon_options_destroy(tenon_options *options) {
    free(options);
}

tenon_status tenon_options_set(tenon_options *options, tenon_option option, int64_t value) {
    switch (option) {
    case TENON_OPTION_STRICT: options->strict = value; return TENON_OK;
    case TENON_OPTION_FUSE: options->fuse = value; return TENON_OK;
    case TENON_OPTION_INTERPRET: options->interpret = value; return TENON_OK;
    case TENON_OPTION_DEFAULT_DTYPE:
        if (!dtype_exists(value) || !dtype_is_float((DType)value))
            return report(TENON_ERROR_INVALID, "the default dtype must be a floating point one");
        options->default_float = (DType)value;
        return TENON_OK;
    }
    return report(TENON_ERROR_UNSUPPORTED, "this version of Tenon has no option number %d",
                  (int)option);
}

// An int may stand for a float, and anything that Tenon cannot look into for whatever is expected.
static unsigned accepted_kinds(const Type *type) {
    unsigned kinds = 1U << TENON_KIND_OPAQUE;
    switch (type->kind) {
    case TYPE_TENSOR: return kinds | 1U << TENON_KIND_TENSOR;
    case TYPE_NUMBER:
    case TYPE_FLOAT: kinds |= 1U << TENON_KIND_FLOAT; // fall through
    case TYPE_INT: kinds |= 1U << TENON_KIND_INT;     // fall through
    case TYPE_BOOL: return kinds | 1U << TENON_KIND_BOOL;
    case TYPE_STRING: return kinds | 1U << TENON_KIND_STRING;
    case TYPE_NONE: return 1U << TENON_KIND_NONE;
    case TYPE_LIST:
    case TYPE_TUPLE: return kinds | 1U << TENON_KIND_LIST | 1U << TENON_KIND_TUPLE;
    case TYPE_OPTIONAL: return accepted_kinds(type->items[0]) | 1U << TENON_KIND_NONE;
    case TYPE_OTHER: break;
    }
    return ~0U;
}

static const Variable *input_variable(const tenon_model *model, size_t input) {
    const Graph *graph = model->graph;
    return input < tenon_model_input_count(model)
               ? &graph->variables.items[graph->body.parameters.items[input]]
               : NULL;
}

static void read_environment(tenon_options *options) {
    const char *target = getenv("TENON_TARGET");
    const char *cpu = getenv("TENON_CPU");
    if (target && *target && strcmp(target, "cpu") != 0 && strcmp(target, "interpreter") != 0)
        fail(TENON_ERROR_INVALID, "TENON_TARGET is \"%s\", but must be cpu or interpreter", target);
    if (cpu && *cpu && machine_named(cpu) != machine_host())
        fail(TENON_ERROR_INVALID, "TENON_CPU is \"%s\", which is not a level that this %s CPU runs",
             cpu, machine_host()->name);
    options->interpret |= target && !strcmp(target, "interpreter");
}

typedef struct Parsing {
    tenon_model *model;
    const char *text;
    size_t length;
    const char *name;
} Parsing;

static void parse(void *context) {
    Parsing *p = context;
    tenon_model *model = p->model;
    Arena *arena = &model->arena;
    read_environment(&model->options);
    model->graph = graph_parse(arena, p->text, p->length, arena_print(arena, "%s", p->name));
    if (dump_wanted("graph")) {
        Text text = {.arena = arena};
        graph_print(model->graph, &text);
        dump(arena, "graph", text_string(&text));
    }
    model->constants = constant_pool_create();
    model->program = program_create(arena, model->graph);
    model->plans = arena_alloc(arena, (size_t)model->program->steps.count * sizeof *model->plans);
    model->input_kinds = NEW(arena, unsigned, tenon_model_input_count(model));
    model->frozen = NEW(arena, Datum, tenon_model_input_count(model));
    for (size_t i = 0; i < tenon_model_input_count(model); i++) {
        model->input_kinds[i] = accepted_kinds(input_variable(model, i)->type);
        PUSH(arena, model->live_inputs, (int)i);
    }
}

tenon_status tenon_model_parse(const char *text, size_t length, const char *name,
                               const tenon_options *options, tenon_model **model) {
    static _Atomic int64_t serial;
    Parsing parsing = {calloc(1, sizeof(tenon_model)), text, length, name ? name : "graph"};
    *model = NULL;
    if (!parsing.model)
        return report_out_of_memory(sizeof(tenon_model));
    parsing.model->serial = serial++;
    parsing.model->options = options ? *options : DEFAULT_OPTIONS;
    Status status = attempt(parse, &parsing);
    if (status == TENON_OK)
        *model = parsing.model;
    else
        tenon_model_destroy(parsing.model);
    return status;
}

// Reads up to the first NUL, which no Graph text has: the parser then says so.
tenon_status tenon_model_load(const char *path, const tenon_options *options, tenon_model **model) {
    *model = NULL;
    FILE *file = fopen(path, "rbe");
    if (!file)
        return report(TENON_ERROR_IO, "%s: %s", path, strerror(errno));
    char *text = NULL;
    size_t capacity = 0;
    ssize_t length = getdelim(&text, &capacity, '\0', file);
    Status status = length < 0 && !feof(file)
                        ? report(TENON_ERROR_IO, "%s: %s", path, strerror(errno))
                        : tenon_model_parse(length < 0 ? "" : text, length < 0 ? 0 : (size_t)length,
                                            path, options, model);
    free(text);
    fclose(file);
    return status;
}

void tenon_model_destroy(tenon_model *model) {
    if (!model)
        return;
    for (int step = 0; model->plans && step < model->program->steps.count; step++) {
        for (Plan *plan = model->plans[step]; plan;) {
            Plan *next = plan->next;
            plan_destroy(plan);
            plan = next;
        }
    }
    constant_pool_release(model->constants);
    for (size_t i = 0; model->frozen && i < tenon_model_input_count(model); i++)
        tenon_value_set_none(&model->frozen[i]);
    arena_free(&model->arena);
    free(model);
}

// ---- Constants ----

static Status check_unused(const tenon_model *model, const char *what) {
    return model->has_had_instance
               ? report(TENON_ERROR_INVALID, "%s: %s only before the model's first instance",
                        model->graph->name, what)
               : TENON_OK;
}

typedef struct Freezing {
    tenon_model *model;
    int input;
    const Datum *tensor;
} Freezing;

static void freeze(void *context) {
    const Freezing *f = context;
    tenon_model *model = f->model;
    Datum *constant = NEW(&model->arena, Datum, 1);
    *constant = datum_constant_alias(&model->arena, f->tensor->tensor);
    model->program->constants[model->graph->body.parameters.items[f->input]] = constant;
    tenon_value_assign(&model->frozen[f->input], f->tensor);
    int kept = 0;
    EACH (const int, input, model->live_inputs)
        if (*input != f->input)
            model->live_inputs.items[kept++] = *input;
    model->live_inputs.count = kept;
}

tenon_status tenon_model_freeze_input(tenon_model *model, size_t input, const tenon_value *tensor) {
    const Variable *variable = input_variable(model, input);
    const char *name = model->graph->name;
    if (!variable)
        return report(TENON_ERROR_INDEX, "%s: there is no input %zu to freeze", name, input);
    if (tensor->kind != TENON_KIND_TENSOR || !(model->input_kinds[input] & 1U << tensor->kind))
        return report(
            TENON_ERROR_TYPE,
            "%s: only a tensor can be frozen, but input %zu (%%%s) is %s and was given %s", name,
            input, variable->name, variable->type->text, kind_name(tensor->kind));
    if (model->frozen[input].kind != TENON_KIND_NONE)
        return report(TENON_ERROR_INVALID, "%s: input %zu (%%%s) is already frozen", name, input,
                      variable->name);
    Status status = check_unused(model, "an input can be frozen");
    return status == TENON_OK ? attempt(freeze, &(Freezing){model, (int)input, tensor}) : status;
}

tenon_status tenon_model_share_constants(tenon_model *model, const tenon_model *other) {
    Status status = check_unused(model, "constants can be shared");
    if (status == TENON_OK) {
        ConstantPool *own = model->constants;
        model->constants = constant_pool_retain(other->constants);
        constant_pool_release(own);
    }
    return status;
}

// ---- Descriptions ----

size_t tenon_model_input_count(const tenon_model *model) {
    return (size_t)model->graph->body.parameters.count;
}

const char *tenon_model_input_name(const tenon_model *model, size_t input) {
    const Variable *variable = input_variable(model, input);
    return variable ? variable->name : NULL;
}

const char *tenon_model_input_type(const tenon_model *model, size_t input) {
    const Variable *variable = input_variable(model, input);
    return variable ? variable->type->text : NULL;
}

int tenon_model_input_example(const tenon_model *model, size_t input, tenon_dtype *dtype,
                              const int64_t **sizes) {
    const Variable *variable = input_variable(model, input);
    if (!variable || !variable->type->has_dtype || !variable->type->layout)
        return -1;
    *dtype = variable->type->dtype;
    *sizes = variable->type->layout->sizes;
    return variable->type->layout->rank;
}

size_t tenon_model_output_count(const tenon_model *model) {
    return (size_t)model->graph->body.results.count;
}

size_t tenon_model_operator_count(const tenon_model *model) {
    return (size_t)model->program->operators.count;
}

const char *tenon_model_operator_name(const tenon_model *model, size_t index) {
    return index < tenon_model_operator_count(model) ? model->program->operators.items[index]
                                                     : NULL;
}

bool tenon_has_operator(const char *name) {
    return operator_exists(name);
}

static void print_model(Text *text, const void *model) {
    graph_print(((const tenon_model *)model)->graph, text);
}

tenon_status tenon_model_print(const tenon_model *model, char **text) {
    return text_produce(print_model, model, text);
}
