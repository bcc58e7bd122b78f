// The warm path: checking a plan's guards, and running it. Nothing here unwinds.
#include "runtime/model.h"

#include "base/pages.h"
#include "runtime/stats.h"

#include <stdlib.h>
#include <string.h>

void workspace_free(Workspace *workspace) {
    free(workspace->products);
    free(workspace->slab);
    *workspace = (Workspace){0};
}

Status workspace_reserve(Workspace *workspace, const Plan *plan) {
    int needed = (int)max_int(max_int(plan->sources.count, plan->registers.count),
                              max_int(plan->products.count, plan->most_arguments));
    if (needed < workspace->capacity)
        return TENON_OK;
    size_t capacity = 2 * (size_t)needed + 1;
    size_t each = sizeof(Datum) + sizeof(Datum *) + sizeof(Scalar) + sizeof(Argument);
    Datum *block = calloc(capacity, each);
    if (!block)
        return report_out_of_memory(capacity * each);
    free(workspace->products);
    workspace->products = block;
    workspace->registers = (Scalar *)(block + capacity);
    workspace->arguments = (Argument *)(workspace->registers + capacity);
    workspace->sources = (const Datum **)(workspace->arguments + capacity);
    workspace->capacity = (int)capacity;
    return TENON_OK;
}

// ---- Guards ----

static bool source_matches(const Source *source, const Datum *datum) {
    if (datum->kind != source->kind)
        return false;
    if (source->is_written && datum->object->references == IMMORTAL)
        return false;
    if (source->layout)
        return datum->tensor->dtype == source->dtype &&
               layout_equal(&datum->tensor->layout, source->layout);
    if (source->string)
        return !strcmp(datum->string->text, source->string);
    return source->count == NONE || datum->list->count == source->count;
}

static Scalar evaluate(const Workspace *workspace, const ScalarStep *step) {
    if (step->source == NONE) {
        const Scalar *registers = workspace->registers;
        Scalar operands[] = {registers[step->operands[0]], registers[step->operands[1]],
                             registers[step->operands[2]]};
        return op_evaluate(step->op, step->dtype, step->from, operands);
    }
    const Datum *datum = workspace->sources[step->source];
    return datum->kind == TENON_KIND_TENSOR ? scalar_load(step->dtype, datum->tensor->data, 0)
                                            : datum->scalar;
}

bool plan_matches(tenon_instance *instance, const Plan *plan) {
    Workspace *workspace = &instance->workspace;
    for (int i = 0; i < plan->sources.count; i++) {
        const Source *source = &plan->sources.items[i];
        const Datum *datum = source->constant ? source->constant
                             : source->parent == NONE
                                 ? &instance->frame[source->index]
                                 : &workspace->sources[source->parent]->list->items[source->index];
        if (!source_matches(source, datum))
            return false;
        workspace->sources[i] = datum;
    }
    for (int i = 0; i < plan->registers.count; i++)
        workspace->registers[i] = plan->registers.items[i];
    EACH (const ScalarStep, step, plan->scalar_steps)
        workspace->registers[step->result] = evaluate(workspace, step);
    EACH (const Decision, decision, plan->decisions)
        if (workspace->registers[decision->scalar].bits != decision->value.bits)
            return false;
    return true;
}

static uintptr_t end_address(const TensorObject *tensor) {
    return (uintptr_t)tensor->data +
           (uintptr_t)(layout_span(&tensor->layout) * dtype_size(tensor->dtype));
}

static bool shares_memory(const Datum *a, const Datum *b) {
    if (a->kind != b->kind)
        return false;
    if (a->kind != TENON_KIND_TENSOR)
        return a->object == b->object;
    return (uintptr_t)a->tensor->data < end_address(b->tensor) &&
           (uintptr_t)b->tensor->data < end_address(a->tensor);
}

bool plan_inputs_overlap(const tenon_instance *instance, const Plan *plan) {
    const Datum **sources = instance->workspace.sources;
    EACH (const int, written, plan->written)
        for (int other = 0; other < plan->sources.count; other++)
            if (other != *written && shares_memory(sources[*written], sources[other]))
                return true;
    return false;
}

// ---- Products ----

static Status allocate(tenon_instance *instance, Datum *datum, DType dtype, const Layout *layout) {
    if (!instance->allocate)
        return tenon_value_set_empty(datum, dtype, layout->rank, layout->sizes, layout->strides);
    Status status = instance->allocate(instance->allocate_context, datum, dtype, layout->rank,
                                       layout->sizes, layout->strides);
    if (status != TENON_OK || datum->kind != TENON_KIND_TENSOR || datum->tensor->dtype != dtype ||
        !layout_equal(&datum->tensor->layout, layout))
        return report(TENON_ERROR_HOST, "the allocator did not give the tensor that was asked for");
    pages_prefer_huge(datum->tensor->data, (size_t)(layout_span(layout) * dtype_size(dtype)));
    return TENON_OK;
}

static Status make_view(const Workspace *workspace, const Product *product, Datum *datum) {
    int64_t offset = product->view->offset;
    for (int i = 0; i < product->items.count; i++)
        offset +=
            workspace->registers[product->items.items[i]].i64 * product->view->shifts[i].stride;
    return datum_set_view(datum, workspace->products[product->index].tensor, &product->view->layout,
                          offset);
}

static Status fill_list(const Workspace *workspace, const Product *product, ListObject *list) {
    Status status = TENON_OK;
    while (product->kind != PRODUCT_APPEND && list->count)
        tenon_value_set_none(&list->items[--list->count]);
    for (int i = 0; i < product->items.count && status == TENON_OK; i++)
        status = datum_append(list, &workspace->products[product->items.items[i]]);
    return status;
}

static Status make_sequence(const Workspace *workspace, const Product *product, Datum *datum) {
    size_t count = (size_t)product->items.count;
    Status status = product->value_kind == TENON_KIND_LIST ? tenon_value_set_list(datum, count)
                                                           : tenon_value_set_tuple(datum, count);
    return status == TENON_OK ? fill_list(workspace, product, datum->list) : status;
}

static bool changes_list(const Product *product) {
    return product->kind == PRODUCT_APPEND || product->kind == PRODUCT_REFILL;
}

static Status make_product(tenon_instance *instance, const Product *product, Datum *datum) {
    const Workspace *workspace = &instance->workspace;
    switch (product->kind) {
    case PRODUCT_NONE: break;
    case PRODUCT_SOURCE: tenon_value_assign(datum, workspace->sources[product->index]); break;
    case PRODUCT_NUMBER:
        *datum = (Datum){product->value_kind, .scalar = workspace->registers[product->index]};
        break;
    case PRODUCT_STRING:
        return tenon_value_set_string(datum, product->string, strlen(product->string));
    case PRODUCT_TENSOR: return allocate(instance, datum, product->dtype, &product->view->layout);
    case PRODUCT_VIEW: return make_view(workspace, product, datum);
    case PRODUCT_SEQUENCE: return make_sequence(workspace, product, datum);
    case PRODUCT_APPEND:
    case PRODUCT_REFILL:
        return fill_list(workspace, product, workspace->products[product->index].list);
    }
    return TENON_OK;
}

// ---- Launches ----

// A kernel's base may lie outside its buffer, so this adds to an address and not to a pointer.
static void *address_of(const Workspace *workspace, Place place) {
    const char *base = place.memory == MEMORY_SOURCE ? workspace->sources[place.index]->tensor->data
                       : place.memory == MEMORY_PRODUCT
                           ? workspace->products[place.index].tensor->data
                           : workspace->slab;
    return (void *)((uintptr_t)base + (uintptr_t)place.offset);
}

static Status run_launch(Workspace *workspace, const Launch *launch) {
    Argument *argument = workspace->arguments;
    EACH (const Place, place, launch->buffers)
        (argument++)->pointer = address_of(workspace, *place);
    EACH (const int, scalar, launch->scalars)
        (argument++)->scalar = workspace->registers[*scalar];
    Status status = variant_launch(launch->variant, workspace->arguments);
    EACH (const Check, check, launch->checks)
        if (status == TENON_OK && *(const bool *)address_of(workspace, check->failed))
            status = report(check->status, "%s", check->message);
    return status;
}

static Status reserve_slab(Workspace *workspace, int64_t bytes) {
    if (bytes <= workspace->slab_bytes)
        return TENON_OK;
    free(workspace->slab);
    workspace->slab = pages_allocate((size_t)bytes);
    workspace->slab_bytes = workspace->slab ? bytes : 0;
    return workspace->slab ? TENON_OK : report_out_of_memory((size_t)bytes);
}

static Status run_launches(Workspace *workspace, const Plan *plan) {
    Status status = reserve_slab(workspace, plan->slab_bytes);
    EACH (const int, source, plan->written) {
        const Datum *datum = workspace->sources[*source];
        if (datum->kind == TENON_KIND_TENSOR)
            (datum->tensor->base ? datum->tensor->base : datum->tensor)->written = true;
    }
    int launched = 0;
    while (launched < plan->launches.count && status == TENON_OK)
        status = run_launch(workspace, &plan->launches.items[launched++]);
    if (launched)
        stat_add(STAT_KERNEL_LAUNCHES, launched);
    return status;
}

Status plan_execute(tenon_instance *instance, const Plan *plan) {
    Workspace *workspace = &instance->workspace;
    const Product *recipes = plan->products.items;
    Datum *products = workspace->products;
    Status status = TENON_OK;
    int made = 0;
    for (; made < plan->products.count && !changes_list(&recipes[made]) && status == TENON_OK;
         made++)
        status = make_product(instance, &recipes[made], &products[made]);
    if (status == TENON_OK)
        status = run_launches(workspace, plan);
    for (; made < plan->products.count && status == TENON_OK; made++)
        status = make_product(instance, &recipes[made], &products[made]);

    for (int i = 0; i < plan->assignments.count && status == TENON_OK; i++) {
        Assignment assignment = plan->assignments.items[i];
        if (assignment.product == NONE)
            tenon_value_set_none(&instance->frame[assignment.variable]);
        else
            tenon_value_assign(frame_place(instance, assignment.variable),
                               &products[assignment.product]);
    }
    for (int i = 0; i < made; i++)
        tenon_value_set_none(&products[i]);
    return status;
}
