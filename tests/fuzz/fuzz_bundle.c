// Bundles. A model is given one, and makes a plan from its history and its routines. Those are
// native code that a caller has chosen to trust, so they are loaded but the plan is never run.
#include "mutate.h"

#include "api/api.h"
#include "run/strategy.h"

#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

static const char FIRST_LINE[] = "Tenon kernel bundle\n";

static void make_and_drop_plan(void *instance) {
    plan_destroy(make_plan((RegionCall){instance, 0, false}, false, true));
}

static bool only_plan(void *context, tenon_instance *instance, int step, bool inputs_overlap) {
    (void)context, (void)step, (void)inputs_overlap;
    must(shared_attempt(instance->model->shared, make_and_drop_plan, instance));
    return false;
}

// Seeds have exact kernels for some numbers of rows, and general ones for the rest.
static void plan(tenon_model *model, int64_t rows) {
    tenon_instance *instance = NULL;
    require(tenon_instance_create(model, &instance) == TENON_OK, "an instance");
    for (size_t i = 0; i < tenon_model_input_count(model); i++)
        require(tenon_value_set_empty(tenon_instance_argument(instance, i), TENON_FLOAT32, 2,
                                      (int64_t[]){rows, 32}, NULL) == TENON_OK,
                "an argument");
    Status status = instance_call(instance, &(Inspector){.before_plan = only_plan});
    require(status == TENON_OK || status == TENON_ERROR_UNSUPPORTED, "a plan, or a lack of code");
    tenon_instance_destroy(instance);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    // Otherwise each routine that the bundle lacks would be compiled, or found on disk.
    setenv("TENON_LLVM", "none", true);
    setenv("TENON_CACHE_MIB", "0", true);
    tenon_options options = DEFAULT_OPTIONS;
    tenon_model *model = NULL;
    options.strict = true;
    require(tenon_model_load("tests/fuzz/bundle.ir", &options, &model) == TENON_OK,
            "to be run from the root of the repository");
    const char *path = file_of(data, size);
    Status status = tenon_model_use_bundle(model, path);
    if (status == TENON_OK)
        plan(model, 2 + (int64_t)(size % 8));
    else
        require_refusal(status, path);
    tenon_model_destroy(model);
    tenon_trim();
    return 0;
}

// The lengths of records change too, under a checksum that is right.
static Bytes mutate_and_seal(Arena *arena, Bytes old) {
    Bytes new = mutate_bytes(arena, old);
    if (new.length >= sizeof(XXH128_hash_t)) {
        size_t end = new.length - sizeof(XXH128_hash_t);
        XXH128_hash_t hash = XXH3_128bits(new.data, end);
        memcpy((char *)new.data + end, &hash, sizeof hash);
    }
    return new;
}

static Bytes mutate_record(Arena *arena, Bytes old) {
    Records records = {0};
    if (!random_below(4) || !records_unpack(arena, FIRST_LINE, old, &records) || !records.count)
        return mutate_and_seal(arena, old);
    Bytes *record = &records.items[random_below((size_t)records.count)];
    if (random_below(4))
        *record = mutate_bytes(arena, *record);
    else
        record->length = random_below(random_below(record->length + 1) + 1);
    return records_pack(arena, FIRST_LINE, records);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    return mutate_with(mutate_record, data, size, most, seed);
}
