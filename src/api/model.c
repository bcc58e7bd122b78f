// All that tenon.h can ask of a model, or set on it.
#include "api/api.h"

#include <string.h>

static const Variable *input_variable(const tenon_model *model, size_t input) {
    const Graph *graph = model->graph;
    return input < tenon_model_input_count(model)
               ? &graph->variables.items[graph->body.parameters.items[input]]
               : NULL;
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
    NOT_NULL(model, tensor);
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
    NOT_NULL(model, other);
    Status status = model_check_unused(model, "constants can be shared");
    if (status == TENON_OK) {
        Shared *own = model->main->shared;
        model->main->shared = shared_join(other->main->shared);
        shared_leave(own);
    }
    return status;
}

tenon_status tenon_model_register_operator(tenon_model *model, const char *name, tenon_host_fn run,
                                           void *context) {
    NOT_NULL(model, name);
    if (!run)
        return refuse_null(__func__, "run", 0);
    Status status = model_check_unused(model, "an operator can be registered");
    if (status != TENON_OK)
        return status;
    for (int i = 0; i < model->main->methods.count; i++) {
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

size_t tenon_model_weight_elements(const tenon_model *model) {
    size_t elements = 0;
    EACH (const Weight, weight, model->main->module.weights)
        elements += tenon_value_count(&weight->tensor);
    return elements;
}

typedef struct Keeping {
    Originals *originals;
    const Datum *weight;
} Keeping;

static void keep_weight(void *context) {
    const Keeping *k = context;
    originals_keep_constant(k->originals, k->weight);
}

const tenon_value *tenon_model_weight(const tenon_model *model, size_t index) {
    if (index >= tenon_model_weight_count(model))
        return NULL;
    tenon_model *main = model->main;
    Keeping keeping = {&main->originals, &main->module.weights.items[index].tensor};
    return shared_attempt(main->shared, keep_weight, &keeping) == TENON_OK ? keeping.weight : NULL;
}

const tenon_value *tenon_model_input_default(const tenon_model *model, size_t input) {
    return input < tenon_model_input_count(model) ? model->method->defaults.items[input] : NULL;
}

size_t tenon_model_input_count(const tenon_model *model) {
    return (size_t)model->method->defaults.count;
}

// An ONNX file's names may have any character, which a variable's may not.
const char *tenon_model_input_name(const tenon_model *model, size_t input) {
    const Variable *variable = input_variable(model, input);
    if (variable && model->graph->is_onnx)
        return model->method->inputs.wholes.items[input]->name;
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
    NOT_NULL(model, text);
    return text_produce(print_model, model, text);
}
