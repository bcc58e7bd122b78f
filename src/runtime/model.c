// Options, and all that tenon.h can ask of a model or set on it.
#include "runtime/model.h"

#include <stdlib.h>
#include <string.h>

enum { EXACT_SHAPES = 2, PLAN_LIMIT = 512 };

const tenon_options DEFAULT_OPTIONS = {.fuse = true,
                                       .freeze = true,
                                       .default_float = TENON_FLOAT32,
                                       .exact_shapes = NONE,
                                       .plan_limit = PLAN_LIMIT};

tenon_status tenon_options_create(tenon_options **options) {
    *options = malloc(sizeof **options);
    if (!*options)
        return set_out_of_memory(sizeof **options);
    **options = DEFAULT_OPTIONS;
    return TENON_OK;
}

void tenon_options_destroy(tenon_options *options) {
    free(options);
}

static Status set_count(int *count, int64_t value, int least, const char *what) {
    if (value < least)
        return set_error(TENON_ERROR_INVALID, "%s must be at least %d", what, least);
    *count = (int)min_int(value, INT32_MAX);
    return TENON_OK;
}

tenon_status tenon_options_set(tenon_options *options, tenon_option option, int64_t value) {
    switch (option) {
    case TENON_OPTION_STRICT: options->strict = value; return TENON_OK;
    case TENON_OPTION_FUSE: options->fuse = value; return TENON_OK;
    case TENON_OPTION_FREEZE: options->freeze = value; return TENON_OK;
    case TENON_OPTION_MAP_FILE: options->map_file = value; return TENON_OK;
    case TENON_OPTION_INTERPRET: options->interpret = value; return TENON_OK;
    case TENON_OPTION_DEFAULT_DTYPE:
        if (!dtype_exists(value) || !dtype_is_float((DType)value))
            return set_error(TENON_ERROR_INVALID, "the default dtype must be a floating point one");
        options->default_float = (DType)value;
        return TENON_OK;
    case TENON_OPTION_EXACT_SHAPES:
        return set_count(&options->exact_shapes, value, 0, "the number of exact shapes");
    case TENON_OPTION_PLAN_LIMIT:
        return set_count(&options->plan_limit, value, 1, "the plan limit");
    }
    return set_error(TENON_ERROR_UNSUPPORTED, "this version of Tenon has no option number %d",
                     (int)option);
}

void tenon_options_set_only_reads(tenon_options *options, tenon_reads_fn only_reads,
                                  void *context) {
    options->only_reads = only_reads;
    options->only_reads_context = context;
}

static const Variable *input_variable(const tenon_model *model, size_t input) {
    const Graph *graph = model->graph;
    return input < tenon_model_input_count(model)
               ? &graph->variables.items[graph->body.parameters.items[input]]
               : NULL;
}

static void read_exact_shapes(tenon_options *options) {
    const char *asked = getenv("TENON_EXACT_SHAPES");
    char *end = NULL;
    int64_t count = asked && *asked ? strtoll(asked, &end, 10) : EXACT_SHAPES;
    if ((end && *end) || tenon_options_set(options, TENON_OPTION_EXACT_SHAPES, count) != TENON_OK)
        fail(TENON_ERROR_INVALID, "TENON_EXACT_SHAPES is \"%s\", but must be 0, 1, 2, ...", asked);
}

void options_read_environment(tenon_options *options) {
    const char *target = getenv("TENON_TARGET");
    const char *cpu = getenv("TENON_CPU");
    if (target && *target && strcmp(target, "cpu") != 0 && strcmp(target, "interpreter") != 0)
        fail(TENON_ERROR_INVALID, "TENON_TARGET is \"%s\", but must be cpu or interpreter", target);
    if (cpu && *cpu && machine_named(cpu) != machine_native())
        fail(TENON_ERROR_INVALID, "TENON_CPU is \"%s\", which is not a level that this %s CPU runs",
             cpu, machine_native()->name);
    options->interpret |= target && !strcmp(target, "interpreter");
    if (options->exact_shapes == NONE)
        read_exact_shapes(options);
}

// ---- Before the first instance ----

Status model_check_unused(const tenon_model *model, const char *what) {
    return model->main->has_had_instance
               ? set_error(TENON_ERROR_INVALID, "%s: %s only before the model's first instance",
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
    Datum *constant = NEW(&model->main->arena, Datum, 1);
    *constant = datum_constant_alias(&model->main->arena, f->tensor->tensor);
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
        return set_error(TENON_ERROR_INDEX, "%s: there is no input %zu to freeze", name, input);
    if (tensor->kind != TENON_KIND_TENSOR || !(model->input_kinds[input] & 1U << tensor->kind))
        return set_error(
            TENON_ERROR_TYPE,
            "%s: only a tensor can be frozen, but input %zu (%%%s) is %s and was given %s", name,
            input, variable->name, variable->type->text, kind_name(tensor->kind));
    if (model->frozen[input].kind != TENON_KIND_NONE)
        return set_error(TENON_ERROR_INVALID, "%s: input %zu (%%%s) is already frozen", name, input,
                         variable->name);
    Status status = model_check_unused(model, "an input can be frozen");
    return status == TENON_OK ? attempt(freeze, &(Freezing){model, (int)input, tensor}) : status;
}

tenon_status tenon_model_share_constants(tenon_model *model, const tenon_model *other) {
    Status status = model_check_unused(model, "constants can be shared");
    if (status == TENON_OK) {
        Family *own = model->main->family;
        model->main->family = family_join(other->main->family);
        family_leave(own);
    }
    return status;
}

tenon_status tenon_model_register_operator(tenon_model *model, const char *name, tenon_host_fn run,
                                           void *context) {
    Status status = model_check_unused(model, "an operator can be registered");
    for (int i = 0; status == TENON_OK && i < model->main->methods.count; i++) {
        EACH (Step, step, model->main->methods.items[i]->program->steps) {
            if (step->kind == STEP_OPERATOR && node_is(step->node, name)) {
                step->custom = run;
                step->custom_context = context;
            }
        }
    }
    return status;
}

// ---- Descriptions ----

size_t tenon_model_method_count(const tenon_model *model) {
    return (size_t)model->main->methods.count;
}

tenon_model *tenon_model_method(const tenon_model *model, size_t index) {
    return index < tenon_model_method_count(model) ? model->main->methods.items[index] : NULL;
}

tenon_model *tenon_model_find_method(const tenon_model *model, const char *name) {
    for (int i = 0; i < model->main->methods.count; i++)
        if (!strcmp(model->main->methods.items[i]->method->name, name))
            return model->main->methods.items[i];
    return NULL;
}

const char *tenon_model_method_name(const tenon_model *model) {
    return model->method->name;
}

const char *tenon_model_format(const tenon_model *model) {
    return model->main->module.format;
}

size_t tenon_model_weight_count(const tenon_model *model) {
    return (size_t)model->main->module.weights.count;
}

const char *tenon_model_weight_name(const tenon_model *model, size_t index) {
    return index < tenon_model_weight_count(model) ? model->main->module.weights.items[index].name
                                                   : NULL;
}

const tenon_value *tenon_model_weight(const tenon_model *model, size_t index) {
    return index < tenon_model_weight_count(model)
               ? &model->main->module.weights.items[index].tensor
               : NULL;
}

const tenon_value *tenon_model_input_default(const tenon_model *model, size_t input) {
    return input < tenon_model_input_count(model) ? model->method->defaults.items[input] : NULL;
}

size_t tenon_model_input_count(const tenon_model *model) {
    return (size_t)model->method->defaults.count;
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

const tenon_value *tenon_model_input_outline(const tenon_model *model, size_t input) {
    const Method *method = model->method;
    return input < (size_t)method->outlines.count ? method->outlines.items[input] : NULL;
}

size_t tenon_model_output_count(const tenon_model *model) {
    return (size_t)model->graph->body.results.count;
}

bool tenon_model_uses_state(const tenon_model *model) {
    return model->method->state != NONE;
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
