// Workers only generate bytes. All that may log happens on the caller's thread, where a front end
// expects its warnings.
#include "runtime/routines.h"

#include "base/cache.h"
#include "base/log.h"
#include "base/threads/pool.h"
#include "code/disk.h"

#include <stdatomic.h>
#include <stdio.h>

enum {
    // Some thousands of routines that no plan uses now: those of a function that is made again and
    // again, or of a shape that comes back.
    IDLE_BYTES = 16 << 20,
    PAGE_BYTES = 4096
};

typedef struct Order {
    Blueprint blueprint;
    Bytes key;
    Routine *routine;
    Supplier *supplier;
    Arena arena; // has the result
    Bytes generated;
    Status status;
    char *failure;
} Order;

enum { FAILURE_BYTES = 1024 };

static void destroy(void *value) {
    Routine *routine = value;
    if (routine->memory)
        routine->generator->unload(routine);
}

static Cache routines = {sizeof(Routine), destroy, .idle_limit = IDLE_BYTES};

static void load(Routine *routine, Bytes generated, const Blueprint *blueprint) {
    *routine = blueprint->generator->load(generated, blueprint->name);
    if (!blueprint->generator->unload)
        cache_hold(routine);
    cache_publish(routine, routine->bytes + PAGE_BYTES);
}

// ---- Finding ----

static void check_compiler(const Supplier *s, const Generator *generator) {
    if (!s->may_compile)
        fail(TENON_ERROR_UNSUPPORTED, "a routine has not been compiled");
    if (generator->open() == TENON_OK)
        return;
    if (!s->bundle)
        fail(TENON_ERROR_UNSUPPORTED, "%s", tenon_last_error());
    fail(TENON_ERROR_UNSUPPORTED,
         "%s lacks kernels for these inputs; give `tenon compile` some like them. Otherwise: %s",
         s->bundle->path, tenon_last_error());
}

static Routine *hold_new(Supplier *s, Bytes key) {
    return s->held->items[s->held->count - 1] = cache_create(&routines, key);
}

static void supply(Supplier *s, const Blueprint *blueprint, Bytes key) {
    const Bundle *bundle = s->recording ? s->recording : s->bundle;
    Bytes stored = bundle ? bundle_find(bundle, key) : (Bytes){0};
    if (!stored.data && !s->recording)
        stored = disk_read(s->arena, key);
    if (!stored.data)
        check_compiler(s, blueprint->generator);
    Routine *routine = hold_new(s, key);
    if (stored.data && !s->recording) {
        load(routine, stored, blueprint);
        s->loaded_count++;
    } else if (!stored.data) {
        Order order = {*blueprint, key, routine, s, .failure = NEW(s->arena, char, FAILURE_BYTES)};
        PUSH(s->arena, s->orders, order);
        s->ordered_count++;
    }
}

const Routine *supplier_find(Supplier *s, const Blueprint *blueprint) {
    Text key = {.arena = s->arena};
    blueprint_identity(blueprint, &key);
    int place = table_find(&s->places, key.bytes, key.length);
    if (place != NONE)
        return s->held->items[place];
    place = s->held->count;
    PUSH(s->kept, *s->held, NULL);
    s->held->items[place] = s->recording ? NULL : cache_find(&routines, text_bytes(&key));
    if (!s->held->items[place])
        supply(s, blueprint, text_bytes(&key));
    *table_place(s->arena, &s->places, key.bytes, key.length) = place;
    return s->held->items[place];
}

// ---- Compiling ----

typedef struct Generating {
    Order *order;
    Arena scratch;
} Generating;

static void generate(void *context) {
    Generating *g = context;
    const Blueprint *blueprint = &g->order->blueprint;
    Bytes generated = blueprint->generator->generate(&g->scratch, blueprint);
    g->order->generated =
        (Bytes){arena_copy(&g->order->arena, generated.data, generated.length), generated.length};
}

static void note_outcome(Order *order, Status status) {
    order->status = status;
    snprintf(order->failure, FAILURE_BYTES, "%s", status == TENON_OK ? "" : tenon_last_error());
}

typedef struct Batch {
    const Supplier *supplier;
    atomic_int next;
} Batch;

// Routines differ too much in size to be shared out beforehand, so each thread takes the next.
static void generate_some(int64_t first, int64_t last, void *work) {
    (void)first;
    (void)last;
    Batch *batch = work;
    for (int i; (i = batch->next++) < batch->supplier->orders.count;) {
        Generating g = {.order = &batch->supplier->orders.items[i]};
        note_outcome(g.order, attempt(generate, &g));
        arena_free(&g.scratch);
    }
}

static void deliver(void *context) {
    Order *order = context;
    if (order->supplier->recording) {
        bundle_put(order->supplier->recording, order->key, order->generated);
        return;
    }
    disk_write(&order->arena, order->key, order->generated);
    load(order->routine, order->generated, &order->blueprint);
}

void supplier_compile(Supplier *s) {
    Batch batch = {s, 0};
    if (s->orders.count > 1 && !dump_wanted("llvm") && !dump_wanted("assembly") &&
        !dump_wanted("cuda"))
        parallel_for(s->orders.count, generate_some, &batch);
    generate_some(0, 0, &batch);
    const Order *fatal = NULL;
    EACH (Order, order, s->orders) {
        if (order->status == TENON_OK)
            note_outcome(order, attempt(deliver, order));
        arena_free(&order->arena);
        s->failure = s->failure || order->status == TENON_OK ? s->failure : order->failure;
        if (order->status == TENON_ERROR_MEMORY || (order->status != TENON_OK && s->recording))
            fatal = order;
    }
    s->orders.count = 0;
    if (fatal)
        fail(fatal->status, "%s", fatal->failure);
}

void routines_release(Routines *held) {
    while (held->count)
        cache_release(held->items[--held->count]);
}

void routines_trim(void) {
    cache_trim(&routines);
}
