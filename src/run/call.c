// A call: find a plan for the current step or make one, run it, and go on from where it ends.
#include "base/parallel.h"
#include "os/process.h"
#include "run/cancel.h"
#include "run/events.h"
#include "run/plans.h"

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
    for (int i = 0; i < model->graph->body.results.count; i++)
        datum_clear(&instance->results[i]);
    EACH (const int, input, model->live_inputs) {
        const Datum *argument = &instance->arguments[*input];
        if (!(model->input_kinds[*input] & 1U << argument->kind))
            return refuse_argument(model->graph, *input, argument);
        int variable = inputs.items[*input];
        if (argument->kind == TENON_KIND_TENSOR) {
            datum_assign(frame_place(instance, variable), argument);
            continue;
        }
        const Type *type =
            model->method->converts_numbers ? model->graph->variables.items[variable].type : NULL;
        Status status = assign_argument(frame_place(instance, variable), argument, type);
        if (status != TENON_OK)
            return status;
    }
    if (model->method->state != NONE)
        datum_assign(frame_place(instance, model->method->state), &instance->owner->state);
    instance->modes = model->main->options.modes;
    bool is_mapped = model->main->file.is_mapped || model->main->data_files.mapped_count;
    Status status = is_mapped ? tenon_model_check_file(model) : TENON_OK;
    return status == TENON_OK && instance->wanted_modes
               ? instance_find_modes(instance, instance->wanted_modes)
               : status;
}

static Status run_exit(tenon_instance *instance, const Plan *plan) {
    Status (*run)(tenon_instance *, const Plan *) =
        plan->exit == EXIT_HOST ? run_on_host : run_builtin;
    if (!instance_has_events(instance))
        return run(instance, plan);
    tenon_event event = {instance, .step = plan->end};
    event_begin(&event);
    return event_end(&event, run(instance, plan));
}

// Runs the region's plan, and any host operator or builtin after it. Gives the next step, or NONE.
static Status run_region(tenon_instance *instance, const Plan *plan, int *step) {
    Status status = plan_execute(instance, plan);
    if (plan->exit == EXIT_CONTINUE || plan->exit == EXIT_HOST) // the lowering may not have asked
        datum_clear(&instance->frame[instance->model->program->carry]);
    if ((plan->exit == EXIT_HOST || plan->exit == EXIT_BUILTIN) && status == TENON_OK)
        status = run_exit(instance, plan);
    bool is_step_done = plan->exit == EXIT_HOST || plan->builtin.finishes;
    *step = plan->exit == EXIT_RETURN ? NONE : plan->end + is_step_done;
    return status;
}

typedef struct Calling {
    tenon_instance *instance;
    const Inspector *inspector; // or NULL
} Calling;

// NULL if the inspector ends the call. This unwinds.
static const Plan *find_inspected_plan(const Calling *c, int step, bool is_redo) {
    const Inspector *inspector = c->inspector;
    bool announces = inspector->before_plan && !is_redo;
    if (announces && !inspector->before_plan(inspector->context, c->instance, step, false))
        return NULL;
    const Plan *plan = NULL;
    must(plans_find(c->instance, step, is_redo, &plan));
    if (announces && plan->inputs_overlap)
        inspector->before_plan(inspector->context, c->instance, step, true);
    if (inspector->before_run)
        inspector->before_run(inspector->context, c->instance, step, plan);
    return plan;
}

// A region whose shortcut meets a value out of range is run again, by a plan without shortcuts.
static Status run_regions(const Calling *c) {
    Status status = begin_call(c->instance);
    bool is_redo = false;
    int step = 0;
    while (step != NONE && status == TENON_OK) {
        const Plan *plan = NULL;
        status = check_cancelled(c->instance);
        if (status != TENON_OK)
            break;
        if (c->inspector)
            plan = find_inspected_plan(c, step, is_redo);
        else
            status = plans_find(c->instance, step, is_redo, &plan);
        if (status != TENON_OK || !plan)
            break;
        int next = NONE;
        status = run_region(c->instance, plan, &next);
        if (c->instance->is_plan_captured)
            plans_pin(c->instance, step);
        is_redo = status == OUT_OF_RANGE;
        status = is_redo ? TENON_OK : status;
        step = is_redo ? step : next;
    }
    return status;
}

static void run_inspected(void *calling) {
    must(run_regions(calling));
}

static void take_results(tenon_instance *instance) {
    IntArray outputs = instance->model->graph->body.results;
    for (int i = 0; i < outputs.count; i++)
        datum_assign(&instance->results[i], frame_value(instance, outputs.items[i]));
}

static void drop_frame(tenon_instance *instance) {
    while (instance->held_count) {
        int variable = instance->held[--instance->held_count];
        instance->is_held[variable] = false;
        datum_clear(&instance->frame[variable]);
    }
}

Status instance_call(tenon_instance *instance, const Inspector *inspector) {
    if (instance->owner->is_running)
        return set_error(TENON_ERROR_INVALID, "the instance is already running; use another one");
    instance->owner->is_running = true;
    if (instance->profile || instance->time_limit > 0)
        instance->start = monotonic_seconds();
    Calling calling = {instance, inspector};
    int threads = instance->model->main->options.threads;
    int threads_before = threads ? parallel_choose(threads) : 0;
    Status status = inspector ? attempt(run_inspected, &calling) : run_regions(&calling);
    if (threads)
        parallel_choose(threads_before);
    if (instance->profile)
        instance->add_time(instance->profile, NULL, monotonic_seconds() - instance->start);
    bool has_results = status == TENON_OK && (!inspector || inspector->leaves_results);
    if (has_results)
        take_results(instance);
    drop_frame(instance);
    instance->owner->is_running = false;
    if (status != TENON_OK)
        return add_mismatches(instance, status);
    return has_results && instance->output_count ? fill_outputs(instance) : status;
}
