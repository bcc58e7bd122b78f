// Where an instance's random numbers start. A region that draws any takes one seed in each run, and
// makes all its keys from that.
#include "run/model.h"

#include "base/element/random.h"

uint64_t first_seed(void) {
    static _Atomic uint64_t instances;
    return threefry(instances++, 0);
}

Status take_seed(tenon_instance *instance, uint64_t *seed) {
    if (!instance->seeder)
        *seed = threefry(instance->owner->seeds_taken++, instance->owner->seed);
    else if (instance->seeder(instance->seeder_context, seed) != TENON_OK)
        return set_error(TENON_ERROR_HOST, "the seeder failed");
    return TENON_OK;
}

Status set_seed_registers(tenon_instance *instance, const Plan *plan) {
    Status status = plan->is_redo ? TENON_OK : take_seed(instance, &instance->region_seed);
    for (int i = 0; i < plan->seeds.count; i++)
        instance->workspace.registers[plan->seeds.items[i]] =
            (Scalar){.bits = (uint32_t)threefry((uint64_t)i, instance->region_seed)};
    return status;
}
