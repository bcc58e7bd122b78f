#include "target/cuda/flags.h"

#include "base/table.h"
#include "target/cuda/libraries.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

enum {
    FLAG_COUNT = 4096, // failures beyond this many share the last flag
    LONGEST_KEY = 1024
};

typedef struct Failure {
    Status status;
    const char *message;
} Failure;

static struct {
    pthread_mutex_t lock; // for adding. The first `count` never change
    _Atomic int count;
    atomic_uchar *bytes;
    Failure failures[FLAG_COUNT];
    Arena arena;
    Table places;
} flags = {.lock = PTHREAD_MUTEX_INITIALIZER};

typedef struct Asking {
    Failure failure;
    Flag flag;
} Asking;

static void allocate_bytes(void) {
    void *memory = NULL;
    must(driver_status(
        cuda.cuMemHostAlloc(&memory, FLAG_COUNT, HOST_MEMORY_PORTABLE | HOST_MEMORY_MAPPED),
        "allocate host memory"));
    flags.bytes = memset(memory, 0, FLAG_COUNT);
}

static int add_failure(Failure failure) {
    if (flags.count == FLAG_COUNT)
        return FLAG_COUNT - 1;
    if (flags.count == FLAG_COUNT - 1)
        failure = (Failure){TENON_ERROR_INVALID, "a kernel's check failed"};
    flags.failures[flags.count] =
        (Failure){failure.status, arena_print(&flags.arena, "%s", failure.message)};
    return flags.count++;
}

static void find_flag(void *context) {
    Asking *a = context;
    if (!flags.bytes)
        allocate_bytes();
    char key[LONGEST_KEY];
    snprintf(key, sizeof key, "%d %s", (int)a->failure.status, a->failure.message);
    int *place = table_place(&flags.arena, &flags.places, key, strlen(key));
    if (*place == NONE)
        *place = add_failure(a->failure);
    must(driver_status(cuda.cuMemHostGetDevicePointer_v2(&a->flag.on_gpu, flags.bytes, 0),
                       "map host memory"));
    a->flag.on_gpu += (uint64_t)*place;
    a->flag.on_cpu = (uintptr_t)&flags.bytes[*place];
}

Flag flag_for(const Gpu *gpu, Status status, const char *message) {
    Asking asking = {.failure = {status, message}};
    bool has_switched;
    must(gpu_enter(gpu, &has_switched));
    pthread_mutex_lock(&flags.lock);
    Status found = attempt(find_flag, &asking);
    pthread_mutex_unlock(&flags.lock);
    must(gpu_leave(has_switched, found));
    return asking.flag;
}

Status flags_report(void) {
    const Failure *first = NULL;
    for (int i = flags.count - 1; i >= 0; i--)
        if (atomic_load_explicit(&flags.bytes[i], memory_order_relaxed) &&
            atomic_exchange(&flags.bytes[i], 0))
            first = &flags.failures[i];
    return first ? set_error(first->status, "%s (in a CUDA kernel, perhaps of an earlier call)",
                             first->message)
                 : TENON_OK;
}
