// Runs a plan whose guards hold. This is the warm path, so nothing here unwinds.
#include "runtime/model.h"

#include "os/pages.h"
#include "runtime/profile.h"
#include "runtime/stats.h"
#include "target/cuda/flags.h"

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
    size_t each =
        sizeof(Datum) + sizeof(Datum *) + sizeof(Span) + sizeof(Scalar) + sizeof(Argument);
    Datum *block = calloc(capacity, each);
    if (!block)
        return set_out_of_memory(capacity * each);
    free(workspace->products);
    workspace->products = block;
    workspace->registers = (Scalar *)(block + capacity);
    workspace->arguments = (Argument *)(workspace->registers + capacity);
    workspace->sources = (const Datum **)(workspace->arguments + capacity);
    workspace->spans = (Span *)(workspace->sources + capacity);
    workspace->capacity = (int)capacity;
    return TENON_OK;
}

// ---- Products ----

static Status make_tensor(tenon_instance *instance, const Product *product, Datum *datum) {
    const Layout *layout = &product->view->layout;
    const Datum *buffer = instance->has_clear_outputs ? direct_output(instance, product) : NULL;
    if (!buffer)
        return instance_allocate(instance, datum, product->device, product->dtype, layout->rank,
                                 layout->sizes, layout->strides);
    tenon_value_assign(datum, buffer);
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
    Status status = datum_set_container(datum, product->value_kind, (size_t)product->items.count);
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
    case PRODUCT_TENSOR: return make_tensor(instance, product, datum);
    case PRODUCT_VIEW: return make_view(workspace, product, datum);
    case PRODUCT_SEQUENCE: return make_sequence(workspace, product, datum);
    case PRODUCT_APPEND:
    case PRODUCT_REFILL:
        return fill_list(workspace, product, workspace->products[product->index].list);
    }
    return TENON_OK;
}

// ---- Launches ----

// A new slab's pages must all be faulted in again. So one that has had to grow gets room to spare,
// which takes no memory until it is used.
static Status reserve_slab(Workspace *workspace, int64_t bytes) {
    enum { MOST_SPARE_BYTES = 64 << 20 };
    if (bytes <= workspace->slab_bytes)
        return TENON_OK;
    bytes += workspace->slab ? min_int(bytes, MOST_SPARE_BYTES) : 0;
    free(workspace->slab);
    workspace->slab = pages_allocate((size_t)bytes);
    workspace->slab_bytes = workspace->slab ? bytes : 0;
    return workspace->slab ? TENON_OK : set_out_of_memory((size_t)bytes);
}

// A GPU's working memory is taken for each run. Only so is it safe on any stream, and in a captured
// graph.
static Status open_station(tenon_instance *instance, const GpuNeed *need, Station *station) {
    Device device = TENON_CUDA(need->gpu->index);
    int64_t bytes = need->scratch_bytes + need->slab_bytes;
    *station = (Station){0};
    Status status = instance_queue(instance, device, &station->queue);
    if (status != TENON_OK || !bytes)
        return status;
    status = instance_allocate(instance, &station->memory, device, TENON_UINT8, 1, &bytes,
                               (int64_t[]){1});
    if (status == TENON_OK) {
        station->scratch = station->memory.tensor->data;
        station->slab = station->scratch + need->scratch_bytes;
    }
    return status;
}

// A profile wants the time of the work, and not only of queueing it.
static Status run_watched(const tenon_instance *instance, const Launch *launch,
                          const Operands *operands) {
    tenon_event event = {instance, launch, .step = launch->label.main_step};
    event_begin(&event);
    Status status = launch_run(launch, operands);
    if (status == TENON_OK && launch->station && instance->profile)
        status = gpu_wait(operands->stations[launch->station].queue);
    return event_end(&event, status);
}

static Status run_at(tenon_instance *instance, const Plan *plan, const Station *stations) {
    Workspace *workspace = &instance->workspace;
    EACH (const int, source, plan->written) {
        const Datum *datum = workspace->sources[*source];
        if (datum->kind == TENON_KIND_TENSOR)
            tensor_owner(datum->tensor)->written = true;
    }
    Operands operands = {workspace->sources, workspace->products, stations, workspace->registers,
                         workspace->arguments};
    Status status = TENON_OK;
    int launched = 0;
    if (instance_is_watched(instance))
        while (launched < plan->launches.count && status == TENON_OK)
            status = run_watched(instance, &plan->launches.items[launched++], &operands);
    else
        while (launched < plan->launches.count && status == TENON_OK)
            status = launch_run(&plan->launches.items[launched++], &operands);
    if (launched)
        stat_add(STAT_KERNEL_LAUNCHES, launched);
    return status;
}

static Status run_launches(tenon_instance *instance, const Plan *plan) {
    Station stations[1 + MAX_CUDA_DEVICES];
    Status status = reserve_slab(&instance->workspace, plan->slab_bytes);
    stations[0].slab = instance->workspace.slab;
    if (status == TENON_OK && plan->gpus.count)
        status = flags_report();
    int opened = 0;
    for (; opened < plan->gpus.count && status == TENON_OK; opened++)
        status = open_station(instance, &plan->gpus.items[opened], &stations[1 + opened]);
    if (status == TENON_OK)
        status = run_at(instance, plan, stations);
    for (; opened; opened--)
        tenon_value_set_none(&stations[opened].memory);
    return status;
}

Status plan_execute(tenon_instance *instance, const Plan *plan) {
    Workspace *workspace = &instance->workspace;
    const Product *recipes = plan->products.items;
    Datum *products = workspace->products;
    Status status = plan->seeds.count ? set_seed_registers(instance, plan) : TENON_OK;
    instance->has_clear_outputs = outputs_are_clear(instance);
    int made = 0;
    for (; made < plan->products.count && !changes_list(&recipes[made]) && status == TENON_OK;
         made++)
        status = make_product(instance, &recipes[made], &products[made]);
    if (status == TENON_OK)
        status = run_launches(instance, plan);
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
