// Opens each GPU once, and wraps the driver's calls in its context.
#include "target/cuda/gpu.h"

#include "os/locks.h"
#include "target/cuda/libraries.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static Gpu gpus[MOST_GPUS];
static _Atomic bool is_open[MOST_GPUS];

// CUDA does not survive a fork: in the child, the driver's calls fail or hang. So the child has no
// open GPU, and may open none.
static bool was_opened_by_parent;

static void forget_gpus(void) {
    for (int i = 0; i < MOST_GPUS; i++) {
        was_opened_by_parent |= is_open[i];
        is_open[i] = false;
    }
}

__attribute__((constructor(101))) static void watch_forks(void) {
    run_after_forks(forget_gpus);
}

static int attribute_of(int device, int attribute) {
    int value = 0;
    must(driver_status(cuda.cuDeviceGetAttribute(&value, attribute, device), "describe a device"));
    return value;
}

static void set_up(void *context) {
    Gpu *gpu = context;
    int count = 0;
    int device = 0;
    must(driver_status(cuda.cuDeviceGetCount(&count), "count the devices"));
    if (gpu->index >= count)
        fail(TENON_ERROR_DEVICE, "there is no device cuda:%d; the CUDA driver has %d", gpu->index,
             count);
    must(driver_status(cuda.cuDeviceGet(&device, gpu->index), "find a device"));
    int major = attribute_of(device, CAPABILITY_MAJOR);
    int minor = attribute_of(device, CAPABILITY_MINOR);
    gpu->has_pools = attribute_of(device, HAS_MEMORY_POOLS);
    must(driver_status(cuda.cuDevicePrimaryCtxRetain(&gpu->context, device), "make a context"));
    snprintf(gpu->name, sizeof gpu->name, "sm_%d%d", major, minor);
    gpu->machine = (Machine){gpu->name, .has_inline_library = true, .has_fma = true,
                             .converts_float16 = true, .rounds_to_bfloat16 = major >= 8};
    is_open[gpu->index] = true;
}

static void open_in_turn(void *context) {
    static Mutex lock = MUTEX_INITIALISER;
    int index = *(const int *)context;
    if (was_opened_by_parent)
        fail(TENON_ERROR_DEVICE,
             "cuda:%d cannot be used in a process that was forked after CUDA had started; fork "
             "earlier, or spawn the process instead",
             index);
    Status status = driver_open();
    if (status != TENON_OK)
        fail(status == TENON_ERROR_MEMORY ? status : TENON_ERROR_DEVICE,
             "cuda:%d cannot be used: %s", index, tenon_last_error());
    mutex_lock(&lock);
    if (!is_open[index]) {
        gpus[index].index = index;
        status = attempt(set_up, &gpus[index]);
    }
    mutex_unlock(&lock);
    must(status);
}

const Gpu *gpu_of(Device device) {
    return &gpus[gpu_index(device)];
}

int architecture_of(const Machine *machine) {
    return (int)strtol(machine->name + strlen("sm_"), NULL, 10);
}

Status gpu_open(Device device) {
    int index = gpu_index(device);
    return is_open[index] ? TENON_OK : attempt_without_forks(open_in_turn, &index);
}

Status gpu_enter(const Gpu *gpu, bool *has_switched) {
    void *current = NULL;
    *has_switched = false;
    Status status = driver_status(cuda.cuCtxGetCurrent(&current), "find the current context");
    if (status != TENON_OK || current == gpu->context)
        return status;
    status = driver_status(cuda.cuCtxPushCurrent_v2(gpu->context), "enter a context");
    *has_switched = status == TENON_OK;
    return status;
}

Status gpu_leave(bool has_switched, Status status) {
    void *left = NULL;
    int result = has_switched ? cuda.cuCtxPopCurrent_v2(&left) : 0;
    return status == TENON_OK ? driver_status(result, "leave a context") : status;
}

// While any thread captures a CUDA graph, the driver by default refuses calls that the graph would
// miss, such as loading code or allocating in another stream, and the capture fails too. Tenon's
// are no part of any graph, so it lifts that rule for this thread until restore_captures is given
// the result. If the driver refuses that, the rule just stays.
static int relax_captures(void) {
    int mode = CAPTURE_RELAXED;
    return cuda.cuThreadExchangeStreamCaptureMode(&mode) ? NONE : mode;
}

static void restore_captures(int mode) {
    if (mode != NONE)
        cuda.cuThreadExchangeStreamCaptureMode(&mode);
}

void gpu_within(Device device, void (*body)(void *context), void *context) {
    bool has_switched;
    int mode = relax_captures();
    Status status = gpu_enter(gpu_of(device), &has_switched);
    status = gpu_leave(has_switched, status == TENON_OK ? attempt(body, context) : status);
    restore_captures(mode);
    must(status);
}

// ---- Memory ----

typedef struct Allocation {
    Queue queue;
    uint64_t thread; // that made it
    uint64_t address;
} Allocation;

// No two threads have the same, even after one has ended.
static uint64_t thread_number(void) {
    static _Atomic uint64_t count;
    static _Thread_local uint64_t number;
    if (!number)
        number = ++count;
    return number;
}

// A free must come after the work that uses the memory. One thread cannot name another's per-thread
// stream, so it takes the legacy stream, which waits for all of those.
static void *stream_for_free(const Allocation *allocation) {
    void *stream = allocation->queue.stream;
    return stream == PER_THREAD_STREAM && allocation->thread != thread_number() ? NULL : stream;
}

static void free_on_device(const Gpu *gpu, const Allocation *allocation) {
    if (gpu->has_pools) {
        cuda.cuMemFreeAsync(allocation->address, stream_for_free(allocation));
    } else {
        cuda.cuStreamSynchronize(stream_for_free(allocation));
        cuda.cuMemFree_v2(allocation->address);
    }
}

// Nobody is left to hear of a failure. In a forked child the memory is the parent's.
static void free_allocation(void *owned) {
    Allocation *allocation = owned;
    const Gpu *gpu = gpu_of(allocation->queue.device);
    if (allocation->address && is_open[gpu->index]) {
        bool has_switched;
        int mode = relax_captures();
        if (gpu_enter(gpu, &has_switched) == TENON_OK)
            free_on_device(gpu, allocation);
        gpu_leave(has_switched, TENON_ERROR_DEVICE);
        restore_captures(mode);
    }
    free(allocation);
}

static Status allocate_on_device(Allocation *allocation, size_t bytes) {
    const Gpu *gpu = gpu_of(allocation->queue.device);
    bool has_switched;
    int mode = relax_captures();
    Status status = gpu_enter(gpu, &has_switched);
    if (status == TENON_OK)
        status = driver_status(gpu->has_pools ? cuda.cuMemAllocAsync(&allocation->address, bytes,
                                                                     allocation->queue.stream)
                                              : cuda.cuMemAlloc_v2(&allocation->address, bytes),
                               "allocate a tensor");
    status = gpu_leave(has_switched, status);
    restore_captures(mode);
    return status;
}

Status gpu_allocate(const Queue *queue, Datum *tensor, DType dtype, int rank, const int64_t *sizes,
                    const int64_t *strides) {
    Status status = datum_set_unplaced(tensor, dtype, rank, sizes, strides);
    Allocation *allocation = status == TENON_OK ? calloc(1, sizeof *allocation) : NULL;
    if (!allocation)
        return status == TENON_OK ? set_out_of_memory(sizeof *allocation) : status;
    TensorObject *object = tensor->tensor;
    *allocation = (Allocation){*queue, .thread = thread_number()};
    object->device = queue->device;
    object->owned = allocation;
    object->free_owned = free_allocation;
    size_t bytes = span_bytes(dtype, &object->layout);
    status = bytes ? allocate_on_device(allocation, bytes) : TENON_OK;
    object->data = (char *)(uintptr_t)allocation->address;
    return status;
}

Status gpu_reserve(Device device, size_t bytes, void **address) {
    uint64_t start = 0;
    bool has_switched;
    int mode = relax_captures();
    Status status = gpu_enter(gpu_of(device), &has_switched);
    if (status == TENON_OK)
        status = driver_status(cuda.cuMemAlloc_v2(&start, bytes), "allocate memory");
    restore_captures(mode);
    *address = (void *)(uintptr_t)start;
    return gpu_leave(has_switched, status);
}

// As in free_allocation, nobody hears of a failure, and a forked child frees nothing.
void gpu_release(Device device, void *address) {
    if (!is_open[gpu_index(device)])
        return;
    bool has_switched;
    if (gpu_enter(gpu_of(device), &has_switched) == TENON_OK) {
        cuda.cuCtxSynchronize();
        cuda.cuMemFree_v2((uintptr_t)address);
    }
    gpu_leave(has_switched, TENON_ERROR_DEVICE);
}

Status gpu_copy(const Queue *queue, void *to, const void *from, size_t bytes) {
    bool has_switched;
    Status status = gpu_enter(gpu_of(queue->device), &has_switched);
    if (status == TENON_OK && bytes)
        status =
            driver_status(cuda.cuMemcpyAsync((uintptr_t)to, (uintptr_t)from, bytes, queue->stream),
                          "copy memory");
    return gpu_leave(has_switched, status);
}

// Unless the devices have been given access to each other, cuMemcpyAsync cannot reach the other's
// memory if that came from a pool, or from one of PyTorch's expandable segments.
Status gpu_copy_from_peer(const Queue *queue, void *to, Device peer, const void *from,
                          size_t bytes) {
    const Gpu *gpu = gpu_of(queue->device);
    bool has_switched;
    Status status = gpu_enter(gpu, &has_switched);
    if (status == TENON_OK && bytes)
        status = driver_status(cuda.cuMemcpyPeerAsync((uintptr_t)to, gpu->context, (uintptr_t)from,
                                                      gpu_of(peer)->context, bytes, queue->stream),
                               "copy memory between devices");
    return gpu_leave(has_switched, status);
}

Status gpu_wait(const Queue *queue) {
    bool has_switched;
    Status status = gpu_enter(gpu_of(queue->device), &has_switched);
    if (status == TENON_OK)
        status = driver_status(cuda.cuStreamSynchronize(queue->stream), "finish a stream's work");
    return gpu_leave(has_switched, status);
}

Status gpu_wait_for_device(Device device) {
    bool has_switched = false;
    Status status = gpu_open(device);
    if (status == TENON_OK)
        status = gpu_enter(gpu_of(device), &has_switched);
    if (status == TENON_OK)
        status = driver_status(cuda.cuCtxSynchronize(), "finish a device's work");
    return gpu_leave(has_switched, status);
}

Status gpus_wait(void) {
    for (int i = 0; i < MOST_GPUS; i++) {
        Status status = is_open[i] ? gpu_wait_for_device(gpu_device(i)) : TENON_OK;
        if (status != TENON_OK)
            return status;
    }
    return TENON_OK;
}

// The legacy stream cannot be captured.
Status gpu_is_captured(const Queue *queue, bool *answer) {
    int capture = 0;
    bool has_switched = false;
    Status status = queue->stream ? gpu_enter(gpu_of(queue->device), &has_switched) : TENON_OK;
    if (status == TENON_OK && queue->stream)
        status =
            driver_status(cuda.cuStreamIsCapturing(queue->stream, &capture), "look at a stream");
    *answer = capture;
    return gpu_leave(has_switched, status);
}
