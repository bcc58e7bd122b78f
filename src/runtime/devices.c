// An instance's tensors and streams, on whichever device.
#include "runtime/model.h"

#include "os/pages.h"
#include "target/cuda/flags.h"

#include <string.h>

// ---- Streams ----

tenon_status tenon_instance_set_stream(tenon_instance *instance, tenon_device device,
                                       void *stream) {
    if (device == TENON_CPU || !device_exists(device))
        return set_error(TENON_ERROR_INVALID,
                         "only a CUDA device has streams, not device number %d", (int)device);
    instance->streams[cuda_index(device)] = stream;
    return TENON_OK;
}

void tenon_instance_set_stream_finder(tenon_instance *instance, tenon_stream_fn find,
                                      void *context) {
    instance->find_stream = find;
    instance->stream_context = context;
}

Status instance_queue(const tenon_instance *instance, Device device, Queue *queue) {
    queue->stream = instance->streams[cuda_index(device)];
    if (instance->find_stream &&
        instance->find_stream(instance->stream_context, device, &queue->stream) != TENON_OK)
        return set_error(TENON_ERROR_HOST, "the stream for cuda:%d could not be found",
                         cuda_index(device));
    return gpu_open(device, &queue->gpu);
}

tenon_status tenon_synchronize(void) {
    Status status = gpus_synchronize();
    return status == TENON_OK ? flags_report() : status;
}

// ---- Tensors ----

static Status allocate_own(const tenon_instance *instance, Datum *datum, Device device, DType dtype,
                           int rank, const int64_t *sizes, const int64_t *strides) {
    Queue queue;
    if (device == TENON_CPU)
        return tenon_value_set_empty(datum, dtype, rank, sizes, strides);
    Status status = instance_queue(instance, device, &queue);
    return status == TENON_OK ? gpu_allocate(queue, datum, dtype, rank, sizes, strides) : status;
}

Status instance_allocate(void *context, Datum *datum, Device device, DType dtype, int rank,
                         const int64_t *sizes, const int64_t *strides) {
    const tenon_instance *instance = context;
    if (!instance->allocate)
        return allocate_own(instance, datum, device, dtype, rank, sizes, strides);
    Status status =
        instance->allocate(instance->allocate_context, datum, device, dtype, rank, sizes, strides);
    bool fits = status == TENON_OK && datum->kind == TENON_KIND_TENSOR &&
                datum->tensor->device == device && datum->tensor->dtype == dtype &&
                datum->tensor->layout.rank == rank;
    for (int d = 0; fits && d < rank; d++)
        fits = datum->tensor->layout.sizes[d] == sizes[d] &&
               datum->tensor->layout.strides[d] == strides[d];
    if (!fits)
        return set_error(TENON_ERROR_HOST,
                         "the allocator did not give the tensor that was asked for");
    if (device == TENON_CPU)
        pages_prefer_huge(datum->tensor->data, span_bytes(dtype, &datum->tensor->layout));
    return TENON_OK;
}

// ---- Copies ----

// Once the device's earlier work is done, and has passed its checks.
static Status copy_in_order_of(const tenon_instance *instance, Device device, void *to,
                               const void *from, size_t bytes) {
    Queue queue;
    Status status = instance_queue(instance, device, &queue);
    if (status == TENON_OK)
        status = gpu_copy(queue, to, from, bytes);
    return status == TENON_OK ? flags_report() : status;
}

Status instance_copy_memory(const tenon_instance *instance, const TensorObject *to,
                            const TensorObject *from) {
    size_t bytes = span_bytes(from->dtype, &from->layout);
    if (to->device == TENON_CPU && from->device == TENON_CPU) {
        if (bytes)
            memcpy(to->data, from->data, bytes);
        return TENON_OK;
    }
    if (to->device == from->device) {
        Queue queue;
        Status status = instance_queue(instance, to->device, &queue);
        return status == TENON_OK ? gpu_queue_copy(queue, to->data, from->data, bytes) : status;
    }
    Device device = to->device == TENON_CPU ? from->device : to->device;
    bool waits = from->device != TENON_CPU && from->device != device;
    Status status = waits ? copy_in_order_of(instance, from->device, NULL, NULL, 0) : TENON_OK;
    return status == TENON_OK ? copy_in_order_of(instance, device, to->data, from->data, bytes)
                              : status;
}

typedef struct Cloning {
    tenon_instance *instance;
    Device device;
} Cloning;

static Status clone_tensor(void *context, Datum *to, const TensorObject *from) {
    const Cloning *c = context;
    const Layout *layout = &from->layout;
    Status status = instance_allocate(c->instance, to, c->device == NONE ? from->device : c->device,
                                      from->dtype, layout->rank, layout->sizes, layout->strides);
    return status == TENON_OK ? instance_copy_memory(c->instance, to->tensor, from) : status;
}

Status instance_deep_copy(tenon_instance *instance, Datum *to, const Datum *from, Device device) {
    return datum_deep_copy(to, from, clone_tensor, &(Cloning){instance, device});
}
