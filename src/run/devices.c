// An instance's tensors and streams, on whichever device.
#include "run/model.h"

#include "os/pages.h"

Status instance_queue(const tenon_instance *instance, Device device, Queue *queue) {
    *queue = (Queue){.device = device};
    if (!target_of(device)->traits.is_queued)
        return TENON_OK;
    char name[DEVICE_NAME_BYTES];
    queue->stream = instance->streams[gpu_index(device)];
    if (instance->find_stream &&
        instance->find_stream(instance->stream_context, device, &queue->stream) != TENON_OK)
        return set_error(TENON_ERROR_HOST, "the stream for %s could not be found",
                         device_name_in(name, device));
    const Machine *machine = NULL;
    return target_of(device)->open(device, &machine);
}

// ---- Tensors ----

static Status allocate_own(const tenon_instance *instance, Datum *datum, Device device, DType dtype,
                           int rank, const int64_t *sizes, const int64_t *strides) {
    if (device == TENON_CPU)
        return tenon_value_set_empty(datum, dtype, rank, sizes, strides);
    Queue queue;
    Status status = instance_queue(instance, device, &queue);
    return status == TENON_OK
               ? target_of(device)->allocate(&queue, datum, dtype, rank, sizes, strides)
               : status;
}

static bool is_as_asked(const Datum *datum, Device device, DType dtype, int rank,
                        const int64_t *sizes, const int64_t *strides) {
    if (datum->kind != TENON_KIND_TENSOR || datum->tensor->device != device ||
        datum->tensor->dtype != dtype || datum->tensor->layout.rank != rank)
        return false;
    for (int d = 0; d < rank; d++)
        if (datum->tensor->layout.sizes[d] != sizes[d] ||
            datum->tensor->layout.strides[d] != strides[d])
            return false;
    return true;
}

Status allocate_with(tenon_allocate_fn allocate, void *context, Datum *datum, Device device,
                     DType dtype, int rank, const int64_t *sizes, const int64_t *strides) {
    Status status = allocate(context, datum, device, dtype, rank, sizes, strides);
    if (status != TENON_OK || !is_as_asked(datum, device, dtype, rank, sizes, strides))
        return set_error(TENON_ERROR_HOST,
                         "the allocator did not give the tensor that was asked for");
    if (device == TENON_CPU)
        pages_prefer_huge(datum->tensor->data, span_bytes(dtype, &datum->tensor->layout));
    return TENON_OK;
}

Status instance_allocate(void *context, Datum *datum, Device device, DType dtype, int rank,
                         const int64_t *sizes, const int64_t *strides) {
    const tenon_instance *instance = context;
    if (!instance->allocate)
        return allocate_own(instance, datum, device, dtype, rank, sizes, strides);
    return allocate_with(instance->allocate, instance->allocate_context, datum, device, dtype, rank,
                         sizes, strides);
}

// ---- Copies ----

// Copies once the queued device's earlier work is done, and fails if that work failed a check.
static Status copy_in_order_of(const tenon_instance *instance, Device device, void *to,
                               const void *from, size_t bytes) {
    Queue queue;
    Status status = instance_queue(instance, device, &queue);
    if (status == TENON_OK)
        status = queue_copy_and_wait(&queue, to, from, bytes);
    return status == TENON_OK ? target_of(device)->check_flags() : status;
}

// The receiver's queue does the copy, once the source's is done.
static Status copy_between_peers(const tenon_instance *instance, const TensorObject *to,
                                 const TensorObject *from, size_t bytes) {
    const Target *target = target_of(to->device);
    Queue queue;
    Status status = copy_in_order_of(instance, from->device, NULL, NULL, 0);
    if (status == TENON_OK)
        status = instance_queue(instance, to->device, &queue);
    if (status == TENON_OK)
        status = target->copy_from_peer(&queue, to->data, from->device, from->data, bytes);
    if (status == TENON_OK)
        status = target->wait(&queue);
    return status == TENON_OK ? target->check_flags() : status;
}

Status instance_copy_memory(const tenon_instance *instance, const TensorObject *to,
                            const TensorObject *from) {
    size_t bytes = span_bytes(from->dtype, &from->layout);
    if (to->device == from->device) {
        Queue queue;
        Status status = instance_queue(instance, to->device, &queue);
        return status == TENON_OK ? target_of(to->device)->copy(&queue, to->data, from->data, bytes)
                                  : status;
    }
    if (to->device != TENON_CPU && from->device != TENON_CPU)
        return copy_between_peers(instance, to, from, bytes);
    Device device = to->device == TENON_CPU ? from->device : to->device;
    return copy_in_order_of(instance, device, to->data, from->data, bytes);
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
