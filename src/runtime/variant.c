#include "runtime/variant.h"

#include "base/log.h"
#include "kernel/maths/maths.h"
#include "runtime/stats.h"
#include "target/interpreter/interpreter.h"

// A variant while its plan is made.
typedef struct Wanted {
    Variants *variants;
    const Kernel *kernel;
    const char *name;
    Variant *variant;
    ARRAY(const Routine *) routines;
    const char *failure;
    // It counts as one kernel, however many of its routines were new.
    bool is_compiled;
    bool is_loaded;
} Wanted;

static const Routine *find_routine(void *context, const Blueprint *blueprint) {
    Wanted *wanted = context;
    Supplier *supplier = &wanted->variants->supplier;
    const Supplier before = *supplier;
    const Routine *routine = supplier_find(supplier, blueprint);
    wanted->is_compiled |= supplier->ordered_count > before.ordered_count;
    wanted->is_loaded |= supplier->loaded_count > before.loaded_count;
    PUSH(supplier->arena, wanted->routines, routine);
    PUSH(supplier->arena, wanted->variant->blueprints, *blueprint);
    return routine;
}

static void prepare(void *context) {
    Wanted *wanted = context;
    Variants *v = wanted->variants;
    Variant *variant = wanted->variant;
    CodeRequest request = {variant->gpu ? &variant->gpu->machine : v->machine,
                           wanted->name,
                           v->supplier.kept,
                           find_routine,
                           wanted,
                           v->may_settle};
    if (variant->gpu)
        variant->cuda = cuda_prepare(v->supplier.arena, wanted->kernel, &request);
    else
        variant->code = cpu_prepare(v->supplier.arena, wanted->kernel, &request);
}

static void try_to_prepare(Variants *v, Wanted *wanted) {
    Status status = attempt(prepare, wanted);
    bool is_missing = status == TENON_ERROR_UNSUPPORTED && !v->supplier.recording;
    v->gave_up = is_missing && !v->supplier.may_compile;
    stat_add(STAT_KERNELS_LOADED, wanted->is_loaded && !wanted->is_compiled);
    if (is_missing && !v->gave_up)
        wanted->failure = arena_print(v->supplier.arena, "%s", tenon_last_error());
    else
        must(status);
}

const Variant *variant_for(Variants *v, const Gpu *gpu, const Kernel *kernel, const char *name) {
    Arena *arena = v->supplier.arena;
    Text key = {.arena = arena};
    kernel_identity(kernel, &key);
    uint32_t identity = hash_bytes(key.bytes, key.length);
    text_append(&key, (int[]){(int)kernel->ragged, gpu ? gpu->index : NONE}, sizeof(int[2]));
    EACH (const Slot, slot, kernel->slots)
        text_append(&key, &slot->value, slot->pinned ? 0 : sizeof slot->value);
    int *place = table_place(arena, &v->places, key.bytes, key.length);
    if (*place == NONE) {
        Wanted wanted = {v, kernel, name, .variant = NEW(v->supplier.kept, Variant, 1)};
        *wanted.variant = (Variant){gpu, .identity = identity};
        if (!v->interpret)
            try_to_prepare(v, &wanted);
        PUSH(arena, v->wanted, wanted);
        *place = v->wanted.count - 1;
    }
    return v->wanted.items[*place].variant;
}

static void load_on_gpu(void *variant) {
    cuda_load(&((Variant *)variant)->cuda, ((Variant *)variant)->gpu);
}

// NULL if the code can run.
static const char *find_failure(Variants *v, const Wanted *wanted) {
    for (int i = 0; i < wanted->routines.count; i++)
        if (!wanted->routines.items[i]->memory)
            return v->supplier.failure;
    Status status = wanted->variant->gpu ? attempt(load_on_gpu, wanted->variant) : TENON_OK;
    if (status == TENON_ERROR_UNSUPPORTED)
        return arena_print(v->supplier.arena, "%s", tenon_last_error());
    must(status);
    return NULL;
}

static void finish(Variants *v, Wanted *wanted) {
    if (!wanted->failure && !v->interpret && !v->supplier.recording)
        wanted->failure = find_failure(v, wanted);
    if (!wanted->failure && !v->interpret) {
        stat_add(STAT_KERNELS_COMPILED, wanted->is_compiled);
        return;
    }
    if (wanted->failure && v->strict)
        fail(TENON_ERROR_UNSUPPORTED, "%s (and strict mode forbids the interpreter)",
             wanted->failure);
    if (wanted->failure)
        log_warning_once(arena_print(v->supplier.arena,
                                     "%s; until then kernels run in the interpreter, slowly",
                                     wanted->failure));
    variant_release(wanted->variant);
    wanted->variant->code = (CpuCode){0};
    wanted->variant->cuda = (CudaCode){0};
    wanted->variant->interpreted =
        kernel_expand(v->supplier.kept, wanted->kernel, machine_native());
}

void variants_finish(Variants *v) {
    supplier_compile(&v->supplier);
    while (v->finished_count < v->wanted.count)
        finish(v, &v->wanted.items[v->finished_count++]);
}

void variant_release(const Variant *variant) {
    cuda_unload(&variant->cuda);
}

Status variant_launch(const Variant *variant, const Argument *arguments) {
    if (!variant->interpreted)
        return cpu_launch(&variant->code, arguments);
    stat_add(STAT_INTERPRETED_LAUNCHES, 1);
    return interpreter_run(variant->interpreted, arguments);
}

Status variant_run(const Variant *variant, const Argument *arguments, char *scratch) {
    if (variant->interpreted)
        return interpreter_run(variant->interpreted, arguments);
    cpu_run(&variant->code, arguments, scratch);
    return TENON_OK;
}
