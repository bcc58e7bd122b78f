#include "runtime/launch.h"

// A kernel's base may lie outside its buffer, so this adds to an address and not to a pointer.
static void *address_of(const Operands *operands, Place place) {
    const char *base = NULL;
    switch (place.memory) {
    case MEMORY_SOURCE: base = operands->sources[place.index]->tensor->data; break;
    case MEMORY_PRODUCT: base = operands->products[place.index].tensor->data; break;
    case MEMORY_SLAB: base = operands->slab; break;
    case MEMORY_CONSTANT: break;
    }
    return (void *)((uintptr_t)base + (uintptr_t)place.offset);
}

Status launch_run(const Launch *launch, const Operands *operands) {
    Argument *argument = operands->arguments;
    EACH (const Place, place, launch->buffers)
        (argument++)->pointer = address_of(operands, *place);
    EACH (const int, scalar, launch->scalars)
        (argument++)->scalar = operands->registers[*scalar];
    Status status = variant_launch(launch->variant, operands->arguments);
    EACH (const Check, check, launch->checks)
        if (status == TENON_OK && *(const bool *)address_of(operands, check->failed))
            status = report(check->status, "%s", check->message);
    return status;
}
