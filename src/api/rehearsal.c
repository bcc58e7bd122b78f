// Finds out whether a call would run by *rehearsing* it. Each region is traced and drafted as in a
// real call, so whatever that would refuse is refused here too. But its plan has no launches, and
// leaves zeros in the tensors that it makes.
//
// For a call of one region the answer is exact. A later region may read those zeros, to choose a
// branch or a size, so from then on it is a guess.
#include "api/api.h"

#include "os/process.h"
#include "run/link/link.h"
#include "run/strategy.h"

#include <string.h>

// Each iteration of a long loop is a region, and a loop that waits for a value may never end on
// zeros.
enum { MOST_REGIONS = 2000, MOST_SECONDS = 5 };

typedef struct Rehearsal {
    tenon_instance *original;
    tenon_instance *instance; // which has copies of the original's arguments and state
    Arena arena;              // has the latest region's draft and plan
    Plan plan;
    int step;        // where the current region starts
    int first_guess; // the step from which zeros have stood for results, or NONE
    int64_t bytes_left;
    bool has_kernels;
    bool has_read_elements; // of any tensor, an argument too, so they may have decided sizes
    bool wants_results;     // which are then left in its instance
    tenon_verdict verdict;
    Text *text;
} Rehearsal;

// The context counts down the bytes that it may still give.
static tenon_status allocate_zeros(void *context, tenon_value *tensor, tenon_device device,
                                   tenon_dtype dtype, int rank, const int64_t *sizes,
                                   const int64_t *strides) {
    int64_t *bytes_left = context;
    if (device != TENON_CPU)
        return set_error(TENON_ERROR_UNSUPPORTED, "a check does not use a GPU");
    Status status = tenon_value_set_empty(tensor, dtype, rank, sizes, strides);
    if (status != TENON_OK || !tenon_value_count(tensor))
        return status;
    size_t bytes = span_bytes(dtype, &tensor->tensor->layout);
    *bytes_left -= (int64_t)bytes;
    if (*bytes_left < 0)
        return set_error(TENON_ERROR_UNSUPPORTED, "the tensors are too large to be checked");
    memset(tensor->tensor->data, 0, bytes);
    return TENON_OK;
}

// ---- Verdicts ----

static const char *describe_step(const Rehearsal *r, int step) {
    const tenon_model *model = r->instance->model;
    const Node *node = model->program->steps.items[step].node;
    return node ? node_describe(r->text->arena, model->graph, node) : "the end";
}

static void conclude(Rehearsal *r, tenon_verdict verdict, const char *why) {
    r->verdict = verdict;
    if (why)
        text_print(r->text, "%s\n", why);
    if (r->first_guess != NONE)
        text_print(r->text, "zeros stood for the results of kernels, from %s\n",
                   describe_step(r, r->first_guess));
}

static void give_up(Rehearsal *r, int step, const char *why) {
    conclude(r, TENON_VERDICT_UNKNOWN,
             arena_print(r->text->arena, "not checked beyond %s: %s", describe_step(r, step), why));
}

// Zeros may well cause an error that eager would raise too, but hardly a lack in Tenon.
static void conclude_failure(Rehearsal *r, Status status) {
    must(status == TENON_ERROR_MEMORY ? status : TENON_OK);
    bool is_lack = status == TENON_ERROR_UNSUPPORTED || status == TENON_ERROR_TYPE;
    tenon_verdict if_guessed = is_lack ? TENON_VERDICT_PROBABLY_FAILS : TENON_VERDICT_UNKNOWN;
    conclude(r, r->first_guess == NONE ? TENON_VERDICT_FAILS : if_guessed, tenon_last_error());
}

// ---- Regions ----

static void plan_without_launches(void *context) {
    Rehearsal *r = context;
    const Draft *draft = draft_region(&r->arena, (RegionCall){r->instance, .step = r->step});
    link_values(&r->arena, draft, &r->plan);
    PUSH(&r->arena, r->plan.devices, (DeviceNeed){.device = TENON_CPU});
    r->has_kernels |= draft->launches.count || draft->partition->prologue.count;
}

static void forget_plan(Rehearsal *r) {
    arena_free(&r->arena);
    arena_free(&r->plan.arena);
    r->plan = (Plan){0};
}

static bool reads_elements(const Plan *plan) {
    EACH (const ScalarStep, step, plan->scalar_steps) {
        const Source *source = step->source == NONE ? NULL : &plan->sources.items[step->source];
        if (source && source->kind == TENON_KIND_TENSOR && !source->constant)
            return true;
    }
    return plan->exit != EXIT_RETURN;
}

static Status run_plan(Rehearsal *r) {
    r->has_read_elements |= reads_elements(&r->plan);
    Status status = workspace_reserve(&r->instance->workspace, &r->plan);
    if (status == TENON_OK && !plan_matches(r->instance, &r->plan))
        status = set_error(TENON_ERROR_INVALID, "an argument changed while it was read");
    if (status == TENON_OK)
        status = plan_execute(r->instance, &r->plan);
    return status == TENON_OK && r->plan.exit == EXIT_BUILTIN ? run_builtin(r->instance, &r->plan)
                                                              : status;
}

// False once there is a verdict.
static bool rehearse_region(Rehearsal *r) {
    forget_plan(r);
    Status status = shared_attempt(r->instance->model->main->shared, plan_without_launches, r);
    if (status != TENON_OK) {
        conclude_failure(r, add_mismatches(r->instance, status));
    } else if (r->plan.exit == EXIT_RETURN) {
        bool has_ended = !r->wants_results || run_plan(r) == TENON_OK;
        tenon_verdict runs =
            r->first_guess == NONE ? TENON_VERDICT_RUNS : TENON_VERDICT_PROBABLY_RUNS;
        conclude(r, has_ended ? runs : TENON_VERDICT_UNKNOWN, NULL);
    } else if (r->plan.exit == EXIT_HOST) {
        give_up(r, r->plan.end, "its results are those of a registered function");
    } else {
        if (r->has_kernels && r->first_guess == NONE)
            r->first_guess = r->plan.end;
        if (run_plan(r) == TENON_OK)
            return true;
        conclude(r, TENON_VERDICT_UNKNOWN, tenon_last_error());
    }
    return false;
}

// Takes over the whole call, once its arguments are in the frame.
static bool rehearse_regions(void *context, tenon_instance *instance, int step, bool overlap) {
    (void)overlap;
    Rehearsal *r = context;
    must(instance_find_modes(instance, ALL_MODES));
    double deadline = monotonic_seconds() + MOST_SECONDS;
    r->step = step;
    for (int regions = 1; rehearse_region(r); regions++) {
        r->step = r->plan.end + r->plan.builtin.finishes;
        if (regions == MOST_REGIONS || monotonic_seconds() > deadline) {
            give_up(r, r->step, "it would take too long");
            break;
        }
    }
    return false;
}

// ---- The whole ----

static void rehearse(Text *text, const void *context) {
    Rehearsal *r = *(Rehearsal *const *)context;
    r->text = text;
    must(instance_create_unseen(r->original->model, &r->instance));
    must(tenon_instance_copy_state(r->instance, r->original));
    for (size_t i = 0; i < tenon_model_input_count(r->instance->model); i++)
        must(instance_deep_copy(r->instance, &r->instance->arguments[i], &r->original->arguments[i],
                                NONE));
    tenon_instance_set_allocator(r->instance, allocate_zeros, &r->bytes_left);
    Status status = instance_call(
        r->instance, &(Inspector){rehearse_regions, NULL, r, .leaves_results = r->wants_results});
    if (status != TENON_OK)
        conclude_failure(r, status);
}

tenon_status tenon_instance_check(tenon_instance *instance, tenon_verdict *verdict, char **text) {
    NOT_NULL(instance, verdict, text);
    Rehearsal r = {instance, .first_guess = NONE, .bytes_left = INT64_MAX,
                   .verdict = TENON_VERDICT_UNKNOWN};
    Status status = text_produce(rehearse, &(Rehearsal *){&r}, text);
    forget_plan(&r);
    tenon_instance_destroy(r.instance);
    *verdict = r.verdict;
    return status;
}

// ---- Describing outputs ----

// False unless every leaf has a default, or is a tensor with an example.
static bool set_example_arguments(Rehearsal *r) {
    tenon_instance *instance = r->original;
    EACH (Port *const, leaf, instance->model->method->inputs.leaves) {
        const Port *port = *leaf;
        if (port->default_value)
            continue;
        if (!port->is_example || port->rank == NONE)
            return false;
        int64_t sizes[MAX_RANK];
        for (int d = 0; d < port->rank; d++)
            sizes[d] = port->ranges[d].least;
        if (allocate_zeros(&r->bytes_left, instance_make_place(instance, port), TENON_CPU,
                           port->dtype, port->rank, sizes, NULL) != TENON_OK)
            return false;
    }
    return true;
}

// The example has only sizes, so those that may follow from its zeros are left open.
static void copy_examples(void *context) {
    const Rehearsal *r = context;
    tenon_model *model = r->instance->model;
    EACH (Port *const, leaf, model->method->outputs.leaves) {
        const Datum *result = port_among(*leaf, r->instance->results);
        if (!result || result->kind != TENON_KIND_TENSOR || (*leaf)->rank != NONE)
            continue;
        port_set_example(&model->main->arena, *leaf, result->tensor->dtype,
                         &result->tensor->layout);
        if (r->has_read_elements)
            port_set_rank(&model->main->arena, *leaf, (*leaf)->rank);
    }
}

static bool lacks_shapes(const Ports *ports) {
    EACH (Port *const, leaf, ports->leaves)
        if ((*leaf)->rank == NONE &&
            ((*leaf)->kind == TENON_KIND_TENSOR || (*leaf)->kind == TENON_KIND_OPAQUE))
            return true;
    return false;
}

static void describe_by_example(tenon_model *model) {
    enum { MOST_BYTES = 1 << 30 }; // a file may claim an example of any size
    Rehearsal r = {.first_guess = NONE, .bytes_left = MOST_BYTES, .wants_results = true};
    char *text = NULL;
    if (instance_create_unseen(model, &r.original) == TENON_OK && set_example_arguments(&r) &&
        text_produce(rehearse, &(Rehearsal *){&r}, &text) == TENON_OK &&
        (r.verdict == TENON_VERDICT_RUNS || r.verdict == TENON_VERDICT_PROBABLY_RUNS))
        shared_attempt(model->main->shared, copy_examples, &r);
    tenon_text_free(text);
    tenon_instance_destroy(r.instance);
    tenon_instance_destroy(r.original);
    forget_plan(&r);
}

void describe_outputs_by_example(tenon_model *model) {
    delay_forks();
    mutex_lock(&model->describing);
    if (!model->has_described_outputs && lacks_shapes(&model->method->outputs))
        describe_by_example(model);
    model->has_described_outputs = true;
    mutex_unlock(&model->describing);
    allow_forks();
}
