// The process's GPUs: their contexts, memory and copies. Tenon uses each one's primary context, as
// the CUDA runtime and so PyTorch do, and leaves a thread's current context as it found it.
#pragma once

#include "base/datum/datum.h"
#include "target/code.h"

// It lasts as long as the process.
typedef struct Gpu {
    int index;
    void *context;
    Machine machine; // "sm_90"
    char name[16];
    bool has_pools; // for cuMemAllocAsync. Some virtual GPUs have none
} Gpu;

// Fails, saying why, if there is no driver or no such device, or if a parent process opened one.
Status gpu_open(Device device);
// Of a device that is open.
const Gpu *gpu_of(Device device);

// 90 for "sm_90".
int architecture_of(const Machine *machine);

// Makes the GPU's context current, until gpu_leave is given what this set. gpu_leave returns
// `status` if that is a failure, and then records no message of its own.
Status gpu_enter(const Gpu *gpu, bool *has_switched);
Status gpu_leave(bool has_switched, Status status);

// Calls a function that unwinds, with the device's context current. It is for work that is in no
// stream, such as loading code, and so it is allowed while a CUDA graph is being captured.
void gpu_within(Device device, void (*body)(void *context), void *context);

// These are as in Target. A new tensor is made, and later freed, in the queue's order.
Status gpu_allocate(const Queue *queue, Datum *tensor, DType dtype, int rank, const int64_t *sizes,
                    const int64_t *strides);
Status gpu_reserve(Device device, size_t bytes, void **address);
void gpu_release(Device device, void *address);
Status gpu_copy(const Queue *queue, void *to, const void *from, size_t bytes);
Status gpu_copy_from_peer(const Queue *queue, void *to, Device peer, const void *from,
                          size_t bytes);
Status gpu_wait(const Queue *queue);
Status gpu_wait_for_device(Device device);
Status gpus_wait(void);
Status gpu_is_captured(const Queue *queue, bool *answer);
