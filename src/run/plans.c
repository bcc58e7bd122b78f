// A call tries the plan that its instance used last, then the model's list, and only then makes a
// plan. The list needs a brief lock, and making a plan the lock of the model's Shared.
#include "run/plans.h"

#include "os/locks.h"
#include "run/strategy.h"

enum {
    MAX_TRIES = 4, // at making a plan that matches its own call: see search_or_make
    // A method's plans may take this much, except that each step keeps a few whatever their size.
    MOST_BYTES = 64 << 20,
    FEWEST_PLANS = 8
};

static void release(Plan *plan) {
    if (plan && !--plan->holders)
        plan_destroy(plan);
}

static void release_list(Plan *plan) {
    while (plan) {
        Plan *next = plan->next;
        release(plan);
        plan = next;
    }
}

// ---- The lists, which need the model's brief lock ----

static void move_to_front(Plan **first, Plan **link) {
    Plan *plan = *link;
    *link = plan->next;
    plan->next = *first;
    *first = plan;
}

// Cuts off the plans beyond the limits, and returns them.
static Plan *evict(tenon_model *model, int step) {
    Plan **link = &model->plans[step];
    size_t bytes = model->plan_bytes;
    for (const Plan *plan = *link; plan; plan = plan->next)
        bytes -= plan->bytes;
    for (int count = 0; count < model->main->options.plan_limit; count++) {
        if (!*link || (count >= FEWEST_PLANS && bytes + (*link)->bytes > MOST_BYTES))
            break;
        bytes += (*link)->bytes;
        link = &(*link)->next;
    }
    Plan *evicted = *link;
    *link = NULL;
    model->plan_bytes = bytes;
    return evicted;
}

// ---- Finding ----

typedef struct Search {
    tenon_instance *instance;
    int step;
    bool inputs_overlap;
    bool is_redo;
    Status status;
    bool is_found;
    bool has_others; // the step has plans
} Search;

static bool is_of_kind(const Plan *plan, const tenon_instance *instance, bool inputs_overlap,
                       bool is_redo) {
    return plan->inputs_overlap == inputs_overlap && plan->is_redo == is_redo &&
           plan->has_host == instance_has_host(instance);
}

// Also true if the search has failed.
static bool ends_search(Search *s, const Plan *plan) {
    if (!is_of_kind(plan, s->instance, s->inputs_overlap, s->is_redo))
        return false;
    s->status = workspace_reserve(&s->instance->workspace, plan);
    s->is_found = s->status == TENON_OK && plan_matches(s->instance, plan);
    return s->is_found || s->status != TENON_OK;
}

static void search_list(Search *s) {
    tenon_model *model = s->instance->model;
    Plan **latest = &s->instance->latest[s->step];
    Plan *replaced = NULL;
    lock_briefly(model);
    Plan **link = &model->plans[s->step];
    s->has_others = *link;
    while (*link && !ends_search(s, *link))
        link = &(*link)->next;
    if (*link && s->is_found) {
        replaced = *latest;
        *latest = *link;
        (*link)->holders++;
        move_to_front(&model->plans[s->step], link);
    }
    unlock_briefly(model);
    release(replaced);
}

// Another thread may have made it while this one waited for its turn.
static void make_unless_listed(void *context) {
    Search *s = context;
    tenon_model *model = s->instance->model;
    search_list(s);
    if (s->is_found || s->status != TENON_OK)
        return;
    Plan *plan = make_plan((RegionCall){s->instance, s->step, s->inputs_overlap}, s->is_redo,
                           !s->has_others);
    plan->holders = 2; // the list and the instance
    lock_briefly(model);
    plan->next = model->plans[s->step];
    model->plans[s->step] = plan;
    model->plan_bytes += plan->bytes;
    Plan *evicted = evict(model, s->step);
    unlock_briefly(model);
    release_list(evicted);
    release(s->instance->latest[s->step]);
    s->instance->latest[s->step] = plan;
    ends_search(s, plan);
}

// A new plan matches the call that it was traced from, unless another thread is changing a tensor
// whose value it read.
static Status search_or_make(tenon_instance *instance, int step, bool inputs_overlap,
                             bool is_redo) {
    Search s = {instance, step, inputs_overlap, is_redo, .status = TENON_OK};
    search_list(&s);
    int tries = 0;
    while (!s.is_found && s.status == TENON_OK) {
        if (tries++ == MAX_TRIES)
            return set_error(TENON_ERROR_INVALID,
                             "an argument keeps changing while the call reads it");
        Status status = instance_find_modes(instance, ALL_MODES);
        if (status == TENON_OK)
            status = shared_attempt(instance->model->main->shared, make_unless_listed, &s);
        if (status != TENON_OK)
            return status;
        instance->wanted_modes |= s.is_found ? instance->latest[step]->modes.known : 0;
    }
    return s.status;
}

static inline Status find_or_make(tenon_instance *instance, int step, bool inputs_overlap,
                                  bool is_redo) {
    const Plan *latest = instance->latest[step];
    if (latest && is_of_kind(latest, instance, inputs_overlap, is_redo) &&
        workspace_fits(&instance->workspace, latest) && plan_matches(instance, latest))
        return TENON_OK;
    return search_or_make(instance, step, inputs_overlap, is_redo);
}

// If an input that is written overlaps another, the region needs a plan that allows for that. Only
// a plan knows which inputs are written, so the ordinary plan is found first, and asked.
Status plans_find(tenon_instance *instance, int step, bool is_redo, const Plan **plan) {
    Status status = find_or_make(instance, step, false, is_redo);
    if (status == TENON_OK && instance->latest[step]->written.count &&
        plan_inputs_overlap(instance, instance->latest[step]))
        status = find_or_make(instance, step, true, is_redo);
    *plan = instance->latest[step];
    return status;
}

// ---- Letting go ----

void plans_pin(tenon_instance *instance, int step) {
    tenon_model *model = instance->model;
    Plan *plan = instance->latest[step];
    instance->is_plan_captured = false;
    lock_briefly(model);
    if (!plan->is_pinned) {
        plan->is_pinned = true;
        plan->holders++;
        plan->next_pinned = model->pinned;
        model->pinned = plan;
    }
    unlock_briefly(model);
}

void plans_unpin(tenon_model *model) {
    while (model->pinned) {
        Plan *plan = model->pinned;
        model->pinned = plan->next_pinned;
        release(plan);
    }
}

void plans_forget(tenon_model *model) {
    if (!model->plans)
        return;
    for (int step = 0; step < model->program->steps.count; step++) {
        lock_briefly(model);
        Plan *plans = model->plans[step];
        model->plans[step] = NULL;
        for (const Plan *plan = plans; plan; plan = plan->next)
            model->plan_bytes -= plan->bytes;
        unlock_briefly(model);
        release_list(plans);
    }
}

void plans_let_go(tenon_instance *instance) {
    if (!instance->latest)
        return;
    for (int step = 0; step < instance->model->program->steps.count; step++) {
        release(instance->latest[step]);
        instance->latest[step] = NULL;
    }
}
