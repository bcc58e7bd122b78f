#include "runtime/launch.h"

#include "runtime/stats.h"

// A kernel's base may lie outside its buffer, so this adds to an address and not to a pointer.
static Argument argument_at(const Operands *operands, const Station *station, Place place) {
    const char *base = NULL;
    switch (place.memory) {
    case MEMORY_SOURCE: base = operands->sources[place.index]->tensor->data; break;
    case MEMORY_PRODUCT: base = operands->products[place.index].tensor->data; break;
    case MEMORY_SLAB: base = station->slab; break;
    case MEMORY_REGISTER: return (Argument){.scalar = operands->registers[place.index]};
    case MEMORY_NUMBER: return (Argument){.scalar.i64 = place.offset};
    case MEMORY_CONSTANT: break;
    }
    return (Argument){.pointer = (void *)((uintptr_t)base + (uintptr_t)place.offset)};
}

static Status run_on_gpu(const Launch *launch, const Station *station, const Argument *arguments) {
    const Variant *variant = launch->variant;
    if (!variant->interpreted)
        return cuda_launch(&variant->cuda, arguments, station->scratch, station->queue);
    stat_add(STAT_INTERPRETED_LAUNCHES, 1);
    return staged_run(variant->interpreted, launch->reaches.items, arguments, station->queue);
}

Status launch_run(const Launch *launch, const Operands *operands) {
    const Station *station = &operands->stations[launch->station];
    for (int i = 0; i < launch->arguments.count; i++)
        operands->arguments[i] = argument_at(operands, station, launch->arguments.items[i]);
    if (launch->station)
        return run_on_gpu(launch, station, operands->arguments);
    Status status = launch->variant ? variant_launch(launch->variant, operands->arguments)
                                    : banded_launch(launch->banded, operands->arguments);
    EACH (const Check, check, launch->checks)
        if (status == TENON_OK &&
            *(const bool *)argument_at(operands, station, check->failed).pointer)
            status = set_error(check->status, "%s", check->message);
    EACH (const Watched, watched, launch->watched)
        if (status == TENON_OK)
            status =
                watch_check(watched->watch, argument_at(operands, station, watched->place).pointer);
    return status;
}
