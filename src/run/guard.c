// Whether a plan serves the values in the frame. This is the first thing that every warm call does.
#include "run/model.h"

#include <string.h>

static bool source_matches(const Source *source, const Datum *datum) {
    if (!datum || datum->kind != source->kind || (source->is_written && datum_is_constant(datum)))
        return false;
    if (source->layout)
        return datum->tensor->dtype == source->dtype && datum->tensor->device == source->device &&
               layout_equal(&datum->tensor->layout, source->layout);
    if (source->string)
        return datum->string->length == strlen(source->string) &&
               !strcmp(datum->string->text, source->string);
    return source->count == NONE || datum->list->count == source->count;
}

static Scalar evaluate(const Workspace *workspace, const Plan *plan, const ScalarStep *step) {
    if (step->source == NONE) {
        const Scalar *registers = workspace->registers;
        Scalar operands[] = {registers[step->operands[0]], registers[step->operands[1]],
                             registers[step->operands[2]]};
        return op_evaluate(step->op, step->dtype, step->from, operands);
    }
    const Datum *datum = workspace->sources[step->source];
    if (plan->sources.items[step->source].is_address)
        return (Scalar){.i64 = (int64_t)(uintptr_t)datum->tensor->data};
    if (kind_has_items(datum->kind))
        return (Scalar){.i64 = datum->list->count};
    return datum->kind == TENON_KIND_TENSOR
               ? scalar_load(step->dtype, datum->tensor->data, step->offset)
               : datum->scalar;
}

// Does the scalar steps from `next` on, up to the register `last`, and returns the first not done.
static inline int evaluate_up_to(Workspace *workspace, const Plan *plan, int next, int last) {
    for (; next < plan->scalar_steps.count; next++) {
        const ScalarStep *step = &plan->scalar_steps.items[next];
        if (step->result > last)
            break;
        workspace->registers[step->result] = evaluate(workspace, plan, step);
    }
    return next;
}

static const Datum *find_source(const tenon_instance *instance, const Source *source) {
    const Workspace *workspace = &instance->workspace;
    if (source->parent == NONE)
        return &instance->frame[source->index];
    int64_t position =
        source->position == NONE ? source->index : workspace->registers[source->position].i64;
    const ListObject *list = workspace->sources[source->parent]->list;
    return position >= 0 && position < list->count ? &list->items[position] : NULL;
}

Status instance_find_modes(tenon_instance *instance, tenon_modes wanted) {
    tenon_modes unknown = wanted & ~instance->modes.known;
    tenon_modes found = instance->given_modes;
    if (unknown && instance->find_modes &&
        instance->find_modes(instance->modes_context, unknown, &found) != TENON_OK)
        return set_error(TENON_ERROR_HOST, "the modes could not be found");
    instance->modes.known |= unknown;
    instance->modes.on |= found & unknown;
    return TENON_OK;
}

static bool modes_match(Modes assumed, Modes present) {
    return !(assumed.known & ~present.known) && (present.on & assumed.known) == assumed.on;
}

// Sources and registers both stand in the order in which the trace met them. So whatever a source's
// position needs has been checked, and can be evaluated, by the time the source is reached.
bool plan_matches(tenon_instance *instance, const Plan *plan) {
    Workspace *workspace = &instance->workspace;
    int step = 0;
    if (!modes_match(plan->modes, instance->modes))
        return false;
    for (int i = 0; i < plan->registers.count; i++)
        workspace->registers[i] = plan->registers.items[i];
    for (int i = 0; i < plan->sources.count; i++) {
        const Source *source = &plan->sources.items[i];
        workspace->sources[i] = source->constant;
        if (source->constant)
            continue;
        step = evaluate_up_to(workspace, plan, step, source->position);
        workspace->sources[i] = find_source(instance, source);
        if (!source_matches(source, workspace->sources[i]))
            return false;
    }
    evaluate_up_to(workspace, plan, step, plan->registers.count);
    EACH (const Decision, decision, plan->decisions)
        if (workspace->registers[decision->scalar].bits != decision->value.bits)
            return false;
    return true;
}

// Shell's sort, because qsort allocates.
static void sort_spans(Span *spans, int count) {
    for (int gap = count; gap > 1;) {
        gap = gap / 3 + 1;
        for (int i = gap; i < count; i++) {
            Span span = spans[i];
            int place = i;
            while (place >= gap && spans[place - gap].start > span.start) {
                spans[place] = spans[place - gap];
                place -= gap;
            }
            spans[place] = span;
        }
    }
}

// A list spans the first byte of its object, so it overlaps only itself.
static int collect_spans(const Workspace *workspace, const Plan *plan) {
    int count = 0;
    for (int i = 0; i < plan->sources.count; i++) {
        const Source *source = &plan->sources.items[i];
        bool is_list = kind_has_items(source->kind);
        if (source->constant || (!is_list && !source->bytes))
            continue;
        const Datum *datum = workspace->sources[i];
        uintptr_t start = is_list ? (uintptr_t)datum->list : (uintptr_t)datum->tensor->data;
        workspace->spans[count++] =
            (Span){start, start + (is_list ? 1 : (uintptr_t)source->bytes), source->is_written};
    }
    return count;
}

// An optimiser writes thousands of tensors, so this sorts rather than compare every pair.
bool plan_inputs_overlap(const tenon_instance *instance, const Plan *plan) {
    Span *spans = instance->workspace.spans;
    int count = collect_spans(&instance->workspace, plan);
    sort_spans(spans, count);
    uintptr_t end_of_any = 0;
    uintptr_t end_of_written = 0;
    for (const Span *span = spans; span < spans + count; span++) {
        if (span->start < (span->is_written ? end_of_any : end_of_written))
            return true;
        end_of_any = span->end > end_of_any ? span->end : end_of_any;
        end_of_written = span->is_written ? span->end : end_of_written;
    }
    return false;
}
