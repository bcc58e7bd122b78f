// Runs a plan's launches: takes working memory on each device, and gives each launch its arguments.
#include "run/events.h"

#include "base/stats.h"
#include "os/pages.h"
#include "run/cancel.h"

#include <stdlib.h>

// What one run has on one device.
typedef struct DeviceMemory {
    Queue queue;
    char *slab;
    Datum allocation; // where launches are queued: holds the queue's scratch memory, and the slab
} DeviceMemory;

// ---- Working memory ----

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

// Where launches are queued, an earlier call may still be running, on any stream, or be replayed
// from a captured graph. So each run takes memory of its own from the allocator.
static Status open_queued_device(tenon_instance *instance, const DeviceNeed *need,
                                 DeviceMemory *memory) {
    int64_t bytes = need->scratch_bytes + need->slab_bytes;
    *memory = (DeviceMemory){0};
    Status status = target_of(need->device)->check_flags();
    if (status == TENON_OK)
        status = instance_queue(instance, need->device, &memory->queue);
    bool is_captured = false;
    if (status == TENON_OK && need->has_constants)
        status = target_of(need->device)->is_captured(&memory->queue, &is_captured);
    instance->is_plan_captured |= is_captured;
    if (status != TENON_OK || !bytes)
        return status;
    status = instance_allocate(instance, &memory->allocation, need->device, TENON_UINT8, 1, &bytes,
                               (int64_t[]){1});
    if (status == TENON_OK) {
        memory->queue.scratch = memory->allocation.tensor->data;
        memory->slab = memory->queue.scratch + need->scratch_bytes;
    }
    return status;
}

// ---- One launch ----

// A kernel's base may lie outside its buffer, so this adds to an address and not to a pointer.
static inline Argument argument_at(const Workspace *workspace, const DeviceMemory *memory,
                                   Place place) {
    const char *base = NULL;
    switch (place.memory) {
    case MEMORY_SOURCE: base = workspace->sources[place.index]->tensor->data; break;
    case MEMORY_LIVE_OUT: base = workspace->live_outs[place.index].tensor->data; break;
    case MEMORY_SLAB: base = memory->slab; break;
    case MEMORY_REGISTER: return (Argument){.scalar = workspace->registers[place.index]};
    case MEMORY_NUMBER: return (Argument){.scalar.i64 = place.offset};
    case MEMORY_FIXED: break;
    }
    return (Argument){.pointer = (void *)((uintptr_t)base + (uintptr_t)place.offset)};
}

static inline Status run_launch(const Workspace *workspace, const Launch *launch,
                                const DeviceMemory *memory) {
    for (int i = 0; i < launch->arguments.count; i++)
        workspace->arguments[i] = argument_at(workspace, memory, launch->arguments.items[i]);
    if (launch->is_interpreted)
        stat_add_interpreted(memory->queue.device);
    Status status = launch->target->launch(launch->code, workspace->arguments, &memory->queue);
    if (status != TENON_OK)
        return status;
    EACH (const Check, check, launch->checks)
        if (*(const bool *)argument_at(workspace, memory, check->failed).pointer)
            return set_error(check->status, "%s", check->message);
    EACH (const LimitedBuffer, buffer, launch->limited)
        if (status == TENON_OK)
            status =
                limit_check(buffer->limit, argument_at(workspace, memory, buffer->place).pointer);
    return status;
}

// A profile wants the time of the work, and not only of queueing it.
static Status run_as_event(const tenon_instance *instance, const Launch *launch,
                           const DeviceMemory *memory) {
    tenon_event event = {instance, launch, .step = launch->main_step};
    event_begin(&event);
    Status status = run_launch(&instance->workspace, launch, memory);
    if (status == TENON_OK && launch->target->traits.is_queued && instance->profile)
        status = launch->target->wait(&memory->queue);
    return event_end(&event, status);
}

// ---- All of them ----

static Status run_each(tenon_instance *instance, const Plan *plan, const DeviceMemory *devices) {
    Workspace *workspace = &instance->workspace;
    EACH (const int, source, plan->written) {
        const Datum *datum = workspace->sources[*source];
        if (datum->kind == TENON_KIND_TENSOR)
            tensor_owner(datum->tensor)->written = true;
    }
    bool has_events = instance_has_events(instance);
    Status status = TENON_OK;
    int launched = 0;
    while (launched < plan->launches.count && status == TENON_OK) {
        const Launch *launch = &plan->launches.items[launched++];
        status = has_events ? run_as_event(instance, launch, &devices[launch->device])
                            : run_launch(workspace, launch, &devices[launch->device]);
        if (status == TENON_OK && launched < plan->launches.count)
            status = check_cancelled(instance);
    }
    tally_add(&instance->tally, launched);
    return status;
}

// The first device is the CPU, whose slab the instance keeps between calls.
Status run_launches(tenon_instance *instance, const Plan *plan) {
    DeviceMemory devices[MOST_DEVICES];
    Status status = reserve_slab(&instance->workspace, plan->devices.items[0].slab_bytes);
    devices[0].queue = (Queue){.device = TENON_CPU};
    devices[0].slab = instance->workspace.slab;
    int opened = 1;
    while (opened < plan->devices.count && status == TENON_OK) {
        status = open_queued_device(instance, &plan->devices.items[opened], &devices[opened]);
        opened++;
    }
    if (status == TENON_OK)
        status = run_each(instance, plan, devices);
    while (opened > 1)
        tenon_value_set_none(&devices[--opened].allocation);
    return status;
}
