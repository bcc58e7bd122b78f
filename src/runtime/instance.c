// A call: find a plan for the current step or make one, run it, and go on from where it ends.
#include "runtime/plans.h"
#include "runtime/profile.h"
#include "runtime/report.h"
#include "runtime/strategy.h"

#include <stdlib.h>

static void set_up_state(tenon_instance *instance) {
    const tenon_model *main = instance->model->main;
    ListObject saved = {
        {.references = IMMORTAL}, main->module.state.items, .count = main->module.state.count};
    instance->methods = NEW(&instance->arena, tenon_instance *, main->methods.count);
    instance->methods[instance->model->method_index] = instance;
    instance->seed = first_seed();
    must(tenon_model_check_file(main));
    if (saved.count)
        must(instance_deep_copy(instance, &instance->state,
                                &(Datum){TENON_KIND_LIST, .list = &saved}, NONE));
}

static void set_up(void *context) {
    tenon_instance *instance = context;
    const tenon_model *model = instance->model;
    int variables = model->program->variable_count;
    instance->frame = NEW(&instance->arena, Datum, variables);
    instance->is_held = NEW(&instance->arena, bool, variables);
    instance->held = NEW(&instance->arena, int, variables);
    instance->latest = NEW(&instance->arena, Plan *, model->program->steps.count);
    instance->arguments = NEW(&instance->arena, Datum, tenon_model_input_count(model));
    instance->results = NEW(&instance->arena, Datum, tenon_model_output_count(model));
    for (size_t i = 0; i < tenon_model_input_count(model); i++)
        if (tenon_model_input_default(model, i))
            tenon_value_assign(&instance->arguments[i], tenon_model_input_default(model, i));
    if (instance->owner == instance)
        set_up_state(instance);
}

static void drop_all(Datum *values, size_t count) {
    for (size_t i = 0; values && i < count; i++)
        tenon_value_set_none(&values[i]);
}

static void destroy(tenon_instance *instance) {
    for (int i = 0; instance->methods && i < instance->model->main->methods.count; i++)
        if (instance->methods[i] && instance->methods[i] != instance)
            destroy(instance->methods[i]);
    drop_all(instance->results, tenon_model_output_count(instance->model));
    drop_all(instance->arguments, tenon_model_input_count(instance->model));
    drop_all(instance->outputs, (size_t)instance->output_count);
    tenon_value_set_none(&instance->state);
    free(instance->outputs);
    plans_let_go(instance);
    workspace_free(&instance->workspace);
    arena_free(&instance->arena);
    free(instance);
}

static Status create(tenon_model *model, tenon_instance *owner, tenon_instance **instance) {
    *instance = calloc(1, sizeof **instance);
    if (!*instance)
        return set_out_of_memory(sizeof **instance);
    (*instance)->model = model;
    (*instance)->owner = owner ? owner : *instance;
    model->main->has_had_instance = true;
    Status status = attempt(set_up, *instance);
    if (status != TENON_OK) {
        destroy(*instance);
        *instance = NULL;
    }
    return status;
}

tenon_status tenon_instance_create(tenon_model *model, tenon_instance **instance) {
    return create(model, NULL, instance);
}

void tenon_instance_destroy(tenon_instance *instance) {
    if (instance && instance->owner == instance)
        destroy(instance);
}

void tenon_instance_trim(tenon_instance *instance) {
    const tenon_instance *owner = instance->owner;
    for (int i = 0; !owner->is_running && i < owner->model->main->methods.count; i++) {
        if (owner->methods[i]) {
            plans_let_go(owner->methods[i]);
            workspace_free(&owner->methods[i]->workspace);
        }
    }
}

tenon_status tenon_instance_method(tenon_instance *instance, const char *name,
                                   tenon_instance **method) {
    tenon_model *model = tenon_model_find_method(instance->model, name);
    *method = NULL;
    if (!model)
        return set_error(TENON_ERROR_INVALID, "%s: there is no method \"%s\"",
                         instance->model->graph->name, name);
    tenon_instance **known = &instance->owner->methods[model->method_index];
    Status status = *known ? TENON_OK : create(model, instance->owner, known);
    *method = *known;
    return status;
}

tenon_value *tenon_instance_state(tenon_instance *instance) {
    return &instance->owner->state;
}

tenon_status tenon_instance_copy_state(tenon_instance *instance, const tenon_instance *other) {
    const char *name = instance->model->graph->name;
    if (instance->model->main != other->model->main)
        return set_error(TENON_ERROR_INVALID, "%s: the state to copy is another model's", name);
    if (instance->owner->is_running || other->owner->is_running)
        return set_error(TENON_ERROR_INVALID, "%s: state cannot be copied during a run", name);
    Datum copy = {0};
    Status status = tenon_model_check_file(instance->model);
    if (status == TENON_OK)
        status = instance_deep_copy(instance, &copy, &other->owner->state, NONE);
    if (status == TENON_OK)
        tenon_value_assign(&instance->owner->state, &copy);
    tenon_value_set_none(&copy);
    return status;
}

tenon_value *tenon_instance_argument(tenon_instance *instance, size_t input) {
    return input < tenon_model_input_count(instance->model) ? &instance->arguments[input] : NULL;
}

tenon_value *tenon_instance_result(tenon_instance *instance, size_t output) {
    return output < tenon_model_output_count(instance->model) ? &instance->results[output] : NULL;
}

void tenon_instance_set_allocator(tenon_instance *instance, tenon_allocate_fn allocate,
                                  void *context) {
    instance->allocate = allocate;
    instance->allocate_context = context;
}

void tenon_instance_set_host(tenon_instance *instance, tenon_host_fn host, void *context) {
    instance->host = host;
    instance->host_context = context;
}

void tenon_instance_set_observer(tenon_instance *instance, tenon_observe_fn observe,
                                 void *context) {
    instance->observe = observe;
    instance->observe_context = context;
}

void tenon_instance_set_profile(tenon_instance *instance, tenon_profile *profile) {
    instance->profile = profile;
}

// ---- Calls ----

// A tensor's type may give sizes, but they are only an example.
static Status refuse_argument(const Graph *graph, int input, const Datum *argument) {
    const Variable *variable = &graph->variables.items[graph->body.parameters.items[input]];
    return set_error(TENON_ERROR_TYPE, "%s: input %d (%%%s) must be %s, but is %s", graph->name,
                     input, variable->name,
                     variable->type->kind == TYPE_TENSOR ? "Tensor" : variable->type->text,
                     kind_name(argument->kind));
}

static Status begin_call(tenon_instance *instance) {
    const tenon_model *model = instance->model;
    IntArray inputs = model->graph->body.parameters;
    drop_all(instance->results, tenon_model_output_count(model));
    EACH (const int, input, model->live_inputs) {
        const Datum *argument = &instance->arguments[*input];
        if (!(model->input_kinds[*input] & 1U << argument->kind))
            return refuse_argument(model->graph, *input, argument);
        int variable = inputs.items[*input];
        const Type *type =
            model->method->converts_numbers ? model->graph->variables.items[variable].type : NULL;
        Status status = assign_argument(frame_place(instance, variable), argument, type);
        if (status != TENON_OK)
            return status;
    }
    if (model->method->state != NONE)
        tenon_value_assign(frame_place(instance, model->method->state), &instance->owner->state);
    return model->main->file.is_mapped ? tenon_model_check_file(model) : TENON_OK;
}

// Runs the region's plan, and any host operator after it. Gives the next step, or NONE.
static Status run_region(tenon_instance *instance, const Plan *plan, int *step) {
    Status status = plan_execute(instance, plan);
    if (plan->exit == EXIT_HOST && status == TENON_OK)
        status = run_on_host(instance, plan);
    *step = plan->exit == EXIT_RETURN ? NONE : plan->end + (plan->exit == EXIT_HOST);
    return status;
}

// What watches a call from inside. Its functions may unwind.
typedef struct Tour {
    tenon_instance *instance;
    Visitor visit;  // or NULL
    void *context;  // its
    Report *report; // or NULL
    int step;
    const Plan *plan;
    bool is_cut_short;
} Tour;

static void describe_plan(void *context) {
    const Tour *t = context;
    Report *report = t->report;
    int *seen = table_place(&report->arena, &report->described, &t->plan->serial, sizeof(int64_t));
    if (*seen == NONE && t->plan->is_redo)
        report_redo(report);
    if (*seen == NONE)
        report_on_plan(t->instance, t->step, t->plan, report);
    *seen = t->step;
}

static Status find_on_tour(Tour *t, int step, bool is_redo) {
    bool visits = t->visit && !is_redo;
    t->step = step;
    t->is_cut_short = visits && !t->visit(t->context, t->instance, step, false);
    if (t->is_cut_short)
        return TENON_OK;
    must(plans_find(t->instance, step, is_redo, &t->plan));
    if (visits && t->plan->inputs_overlap)
        t->visit(t->context, t->instance, step, true);
    return t->report ? family_attempt(t->instance->model->main->family, describe_plan, t)
                     : TENON_OK;
}

// With a tour this may unwind.
static Status run_regions(tenon_instance *instance, Tour *tour) {
    double start = instance->profile ? seconds_now() : 0;
    Status status = begin_call(instance);
    bool is_redo = false;
    for (int step = 0; step != NONE && status == TENON_OK;) {
        const Plan *plan = NULL;
        status =
            tour ? find_on_tour(tour, step, is_redo) : plans_find(instance, step, is_redo, &plan);
        if (status != TENON_OK || (tour && tour->is_cut_short))
            break;
        int next = NONE;
        status = run_region(instance, tour ? tour->plan : plan, &next);
        is_redo = status == OUT_OF_RANGE;
        status = is_redo ? TENON_OK : status;
        step = is_redo ? step : next;
    }
    if (instance->profile)
        profile_add_run(instance->profile, seconds_now() - start);
    return status;
}

static void drop_frame(tenon_instance *instance) {
    while (instance->held_count) {
        int variable = instance->held[--instance->held_count];
        instance->is_held[variable] = false;
        tenon_value_set_none(&instance->frame[variable]);
    }
    instance->owner->is_running = false;
}

static Status end_call(tenon_instance *instance, Status status) {
    IntArray outputs = instance->model->graph->body.results;
    for (int i = 0; i < outputs.count && status == TENON_OK; i++)
        tenon_value_assign(&instance->results[i], frame_value(instance, outputs.items[i]));
    drop_frame(instance);
    return status == TENON_OK && instance->output_count ? fill_outputs(instance) : status;
}

static Status claim(tenon_instance *instance) {
    if (instance->owner->is_running)
        return set_error(TENON_ERROR_INVALID, "the instance is already running; use another one");
    instance->owner->is_running = true;
    return TENON_OK;
}

tenon_status tenon_instance_run(tenon_instance *instance) {
    Status status = claim(instance);
    return status == TENON_OK ? end_call(instance, run_regions(instance, NULL)) : status;
}

static void take_tour(void *context) {
    Tour *tour = context;
    must(run_regions(tour->instance, tour));
}

Status instance_visit(tenon_instance *instance, Visitor visit, void *context) {
    Tour tour = {instance, visit, .context = context};
    Status status = claim(instance);
    if (status != TENON_OK)
        return status;
    status = attempt(take_tour, &tour);
    drop_frame(instance);
    return status;
}

typedef struct Explaining {
    Tour tour;
    char *text;
} Explaining;

static void explain(void *context) {
    Explaining *e = context;
    report_begin(e->tour.report);
    take_tour(&e->tour);
    e->text = report_finish(e->tour.report);
}

tenon_status tenon_instance_explain(tenon_instance *instance, tenon_detail detail, char **text) {
    Report report = {.program = instance->model->program, .detail = detail};
    Explaining e = {{instance, .report = &report}, NULL};
    Status status = claim(instance);
    if (status == TENON_OK)
        status = end_call(instance, attempt(explain, &e));
    arena_free(&report.arena);
    *text = e.text;
    return status;
}
