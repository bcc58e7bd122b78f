// The process's GPUs: their contexts, memory and copies. Tenon uses each one's primary context, as
// the CUDA runtime and so PyTorch do, and leaves a thread's current context as it found it.
#ifndef TENON_TARGET_CUDA_GPU_H
#define TENON_TARGET_CUDA_GPU_H

#include "base/datum/datum.h"
#include "kernel/machine.h"

// It lasts as long as the process.
typedef struct Gpu {
    int index;
    void *context;
    Machine machine; // "sm_90"
    char name[16];
} Gpu;

// Fails, saying why, if there is no driver or no such device.
Status gpu_open(Device device, const Gpu **gpu);

// Where work goes.
typedef struct Queue {
    const Gpu *gpu;
    void *stream;
} Queue;

// Makes the GPU's context current, until gpu_leave is given what this set. That passes a status on.
Status gpu_enter(const Gpu *gpu, bool *has_switched);
Status gpu_leave(bool has_switched, Status status);

// A new tensor, which is made and later freed in the queue's order.
Status gpu_allocate(Queue queue, Datum *tensor, DType dtype, int rank, const int64_t *sizes,
                    const int64_t *strides);
// Between any two kinds of memory, after the queue's work so far.
Status gpu_queue_copy(Queue queue, void *to, const void *from, size_t bytes);
Status gpu_wait(Queue queue);
// Does both.
Status gpu_copy(Queue queue, void *to, const void *from, size_t bytes);
// Waits for all the work of every GPU that has been opened.
Status gpus_synchronize(void);

#endif
