// The lock covers only the table. Compiling and logging happen outside it, since a log callback may
// need a lock of its own, such as Python's.
#include "runtime/variant.h"

#include "base/log.h"
#include "kernel/maths.h"
#include "runtime/stats.h"
#include "target/interpreter/interpreter.h"

#include <pthread.h>
#include <string.h>

static struct {
    pthread_mutex_t lock;
    Arena arena;
    Table places;
    ARRAY(Variant *) variants;
    Table warned;
} cache = {.lock = PTHREAD_MUTEX_INITIALIZER};

typedef struct Request {
    const Kernel *kernel;
    const VariantRequest *asked;
    Text key;
    Arena codegen; // freed at once, as a large graph has many kernels
    Variant made;
    const Variant *found;
    bool is_part; // of another kernel, with which it is counted
    bool is_first_warning;
} Request;

static Status with_lock(void (*body)(void *), Request *request) {
    pthread_mutex_lock(&cache.lock);
    Status status = attempt(body, request);
    pthread_mutex_unlock(&cache.lock);
    return status;
}

static void look_up(void *context) {
    Request *r = context;
    int place = table_find(&cache.places, r->key.bytes, r->key.length);
    r->found = place == NONE ? NULL : cache.variants.items[place];
}

// Another thread may have made the same variant meanwhile. Then that one is used.
static void publish(void *context) {
    Request *r = context;
    look_up(r);
    if (r->found)
        return;
    PUSH(&cache.arena, cache.variants, NEW(&cache.arena, Variant, 1));
    int place = cache.variants.count - 1;
    *table_place(&cache.arena, &cache.places, r->key.bytes, r->key.length) = place;
    *cache.variants.items[place] = r->made;
    r->found = cache.variants.items[place];
    r->made = (Variant){0};
}

static void note_warning(void *context) {
    Request *r = context;
    const char *cause = r->found->failure;
    int *seen = table_place(&cache.arena, &cache.warned, cause, strlen(cause));
    r->is_first_warning = *seen == NONE;
    *seen = 0;
}

static const Variant *find_or_make(Request *r, Arena *scratch);

// Parts are variants too, so kernels that differ elsewhere share them.
static const CpuCode *compile_part(void *context, const Kernel *part, const char *name) {
    Request *whole = context;
    Request r = {part, .asked = &(VariantRequest){.name = name}, .is_part = true};
    const Variant *variant = find_or_make(&r, &whole->codegen);
    if (variant->failure)
        fail(TENON_ERROR_UNSUPPORTED, "%s", variant->failure);
    return &variant->code;
}

static void generate_code(void *context) {
    Request *r = context;
    CpuRequest request = {machine_host(), r->asked->name, &r->made.arena, compile_part, r};
    r->made.code = cpu_compile(&r->codegen, r->kernel, &request);
}

static void make(void *context) {
    Request *r = context;
    if (!r->asked->interpret) {
        Status status = attempt(generate_code, r);
        if (status == TENON_OK) {
            stat_add(STAT_KERNELS_COMPILED, !r->is_part);
            return;
        }
        if (status == TENON_ERROR_MEMORY)
            must(status);
        r->made.failure = arena_print(&r->made.arena, "%s", tenon_last_error());
    }
    r->made.interpreted = kernel_expand(&r->made.arena, r->kernel, machine_host());
}

static const Variant *find_or_make(Request *r, Arena *scratch) {
    r->key.arena = scratch;
    text_print(&r->key, "%s %d ", machine_host()->name, r->asked->interpret);
    kernel_identity(r->kernel, &r->key);
    must(with_lock(look_up, r));
    if (r->found)
        return r->found;
    Status status = attempt(make, r);
    if (status == TENON_OK)
        status = with_lock(publish, r);
    arena_free(&r->codegen);
    cpu_free(&r->made.code);
    arena_free(&r->made.arena);
    must(status);
    return r->found;
}

const Variant *variant_for(Arena *scratch, const Kernel *kernel, const VariantRequest *request) {
    Request r = {kernel, .asked = request};
    find_or_make(&r, scratch);
    if (r.found->failure && request->strict)
        fail(TENON_ERROR_UNSUPPORTED, "%s (and strict mode forbids the interpreter)",
             r.found->failure);
    if (r.found->failure)
        must(with_lock(note_warning, &r));
    if (r.is_first_warning)
        log_warning(arena_print(scratch, "%s; until then kernels run in the interpreter, slowly",
                                r.found->failure));
    return r.found;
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
