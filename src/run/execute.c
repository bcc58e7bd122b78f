// Runs a plan whose guards hold. This is the warm path, so nothing here unwinds.
#include "run/model.h"

#include <stdlib.h>
#include <string.h>

void workspace_free(Workspace *workspace) {
    free(workspace->live_outs);
    free(workspace->slab);
    *workspace = (Workspace){0};
}

Status workspace_reserve(Workspace *workspace, const Plan *plan) {
    if (workspace_fits(workspace, plan))
        return TENON_OK;
    size_t capacity = 2 * (size_t)workspace_needed(plan) + 1;
    size_t each =
        sizeof(Datum) + sizeof(Datum *) + sizeof(Span) + sizeof(Scalar) + sizeof(Argument);
    Datum *block = calloc(capacity, each);
    if (!block)
        return set_out_of_memory(capacity * each);
    free(workspace->live_outs);
    workspace->live_outs = block;
    workspace->registers = (Scalar *)(block + capacity);
    workspace->arguments = (Argument *)(workspace->registers + capacity);
    workspace->sources = (const Datum **)(workspace->arguments + capacity);
    workspace->spans = (Span *)(workspace->sources + capacity);
    workspace->capacity = (int)capacity;
    return TENON_OK;
}

// ---- Live-outs ----

static Status make_tensor(tenon_instance *instance, const LiveOut *live_out, Datum *datum) {
    const Layout *layout = &live_out->view->layout;
    const Datum *buffer = instance->has_clear_outputs ? direct_output(instance, live_out) : NULL;
    if (!buffer)
        return instance_allocate(instance, datum, live_out->device, live_out->dtype, layout->rank,
                                 layout->sizes, layout->strides);
    if (!layout_equal(&buffer->tensor->layout, layout))
        return datum_set_view(datum, buffer->tensor, layout, 0);
    datum_assign(datum, buffer);
    return TENON_OK;
}

static Status make_view(const Workspace *workspace, const LiveOut *live_out, Datum *datum) {
    int64_t offset = live_out->view->offset;
    for (int i = 0; i < live_out->items.count; i++)
        offset +=
            workspace->registers[live_out->items.items[i]].i64 * live_out->view->shifts[i].stride;
    return datum_set_view_as(datum, workspace->live_outs[live_out->index].tensor, live_out->dtype,
                             &live_out->view->layout, offset);
}

static Status fill_list(const Workspace *workspace, const LiveOut *live_out, ListObject *list) {
    if (live_out->kind != LIVE_OUT_APPEND)
        while (list->count)
            datum_clear(&list->items[--list->count]);
    EACH (const int, item, live_out->items) {
        Status status = datum_append(list, &workspace->live_outs[*item]);
        if (status != TENON_OK)
            return status;
    }
    return TENON_OK;
}

static Status make_sequence(const Workspace *workspace, const LiveOut *live_out, Datum *datum) {
    Status status = datum_set_container(datum, live_out->value_kind, (size_t)live_out->items.count);
    return status == TENON_OK ? fill_list(workspace, live_out, datum->list) : status;
}

static bool changes_list(const LiveOut *live_out) {
    return live_out->kind == LIVE_OUT_APPEND || live_out->kind == LIVE_OUT_REFILL;
}

static Status make_live_out(tenon_instance *instance, const LiveOut *live_out, Datum *datum) {
    const Workspace *workspace = &instance->workspace;
    switch (live_out->kind) {
    case LIVE_OUT_NONE: break;
    case LIVE_OUT_SOURCE: datum_assign(datum, workspace->sources[live_out->index]); break;
    case LIVE_OUT_NUMBER:
        *datum = (Datum){live_out->value_kind, .scalar = workspace->registers[live_out->index]};
        break;
    case LIVE_OUT_STRING:
        return tenon_value_set_string(datum, live_out->string, strlen(live_out->string));
    case LIVE_OUT_TENSOR: return make_tensor(instance, live_out, datum);
    case LIVE_OUT_VIEW: return make_view(workspace, live_out, datum);
    case LIVE_OUT_SEQUENCE: return make_sequence(workspace, live_out, datum);
    case LIVE_OUT_APPEND:
    case LIVE_OUT_REFILL:
        return fill_list(workspace, live_out, workspace->live_outs[live_out->index].list);
    }
    return TENON_OK;
}

// ---- The run ----

static void assign_variables(tenon_instance *instance, const Plan *plan) {
    EACH (const Assignment, assignment, plan->assignments) {
        if (assignment->live_out == NONE)
            datum_clear(&instance->frame[assignment->variable]);
        else
            datum_assign(frame_place(instance, assignment->variable),
                         &instance->workspace.live_outs[assignment->live_out]);
    }
}

// Kernels store into new tensors, so those are made first. Changes to the caller's lists stand last
// among the live-outs, and wait until the kernels have succeeded.
Status plan_execute(tenon_instance *instance, const Plan *plan) {
    const LiveOut *recipes = plan->live_outs.items;
    Datum *values = instance->workspace.live_outs;
    int count = plan->live_outs.count;
    Status status = plan->seeds.count ? set_seed_registers(instance, plan) : TENON_OK;
    instance->has_clear_outputs = instance->output_count && outputs_are_clear(instance);
    int made = 0;
    while (status == TENON_OK && made < count && !changes_list(&recipes[made])) {
        status = make_live_out(instance, &recipes[made], &values[made]);
        made++;
    }
    if (status == TENON_OK)
        status = run_launches(instance, plan);
    while (status == TENON_OK && made < count) {
        status = make_live_out(instance, &recipes[made], &values[made]);
        made++;
    }
    if (status == TENON_OK)
        assign_variables(instance, plan);
    for (int i = 0; i < made; i++)
        datum_clear(&values[i]);
    return status;
}
