// Buffers that the caller supplies for results. A kernel writes straight into one where nobody
// could tell. Otherwise the result is computed as usual, and copied there at the end.
#include "run/model.h"

#include <stdlib.h>
#include <string.h>

static bool tensors_overlap(const TensorObject *a, const TensorObject *b) {
    uintptr_t first = (uintptr_t)a->data;
    uintptr_t second = (uintptr_t)b->data;
    const TensorObject *lower = first < second ? a : b;
    uintptr_t distance = first < second ? second - first : first - second;
    return distance < span_bytes(lower->dtype, &lower->layout) && layout_count(&a->layout) &&
           layout_count(&b->layout);
}

// The first buffer other than `except` that the tensor overlaps, or NONE.
static int overlapped_output(const tenon_instance *instance, const TensorObject *tensor,
                             int except) {
    for (int i = 0; i < instance->output_count; i++)
        if (i != except && instance->outputs[i].kind == TENON_KIND_TENSOR &&
            tensors_overlap(instance->outputs[i].tensor, tensor))
            return i;
    return NONE;
}

tenon_status tenon_instance_set_output(tenon_instance *instance, size_t index,
                                       const tenon_value *tensor) {
    NOT_NULL(instance);
    enum { MOST_OUTPUTS = 1 << 20 };
    tensor = tensor ? tensor : &(Datum){0};
    if (index >= MOST_OUTPUTS)
        return set_error(TENON_ERROR_INDEX, "there is no result %zu to supply a buffer for", index);
    if (tensor->kind != TENON_KIND_NONE &&
        (tensor->kind != TENON_KIND_TENSOR || datum_is_constant(tensor)))
        return set_error(TENON_ERROR_TYPE,
                         "a result's buffer must be a tensor that can be written");
    if (tensor->kind == TENON_KIND_TENSOR && layout_is_expanded(&tensor->tensor->layout))
        return set_error(TENON_ERROR_INVALID, "a result's buffer must not have a stride of 0");
    int other = tensor->kind == TENON_KIND_NONE
                    ? NONE
                    : overlapped_output(instance, tensor->tensor, (int)index);
    if (other != NONE)
        return set_error(TENON_ERROR_INVALID, "the buffers of results %d and %zu overlap", other,
                         index);
    if ((int)index >= instance->output_count) {
        Datum *outputs = realloc(instance->outputs, (index + 1) * sizeof *outputs);
        if (!outputs)
            return set_out_of_memory((index + 1) * sizeof *outputs);
        memset(outputs + instance->output_count, 0,
               (index + 1 - (size_t)instance->output_count) * sizeof *outputs);
        instance->outputs = outputs;
        instance->output_count = (int)index + 1;
    }
    tenon_value_assign(&instance->outputs[index], tensor);
    return TENON_OK;
}

// ---- In a call ----

// Gives the layout that a result of these sizes has in the buffer, or false if it does not fit.
// Having enough elements is not enough, or a buffer with its sizes in the wrong order would pass.
static bool layout_in_buffer(const Layout *buffer, const Layout *result, Layout *layout) {
    if (layout_same_sizes(buffer, result)) {
        *layout = *buffer;
        return true;
    }
    bool fits = buffer->rank == result->rank;
    for (int d = 0; d < result->rank; d++)
        fits = fits && buffer->sizes[d] >= result->sizes[d];
    fits |= buffer->rank == 1 && buffer->sizes[0] >= layout_count(result);
    *layout = layout_row_major(result->rank, result->sizes);
    return fits && layout_is_contiguous(buffer);
}

static bool reaches_an_output(const tenon_instance *instance, const Datum *value, int depth) {
    if (value->kind == TENON_KIND_TENSOR)
        return overlapped_output(instance, value->tensor, NONE) != NONE;
    if (!kind_has_items(value->kind))
        return false;
    for (int i = 0; i < value->list->count; i++)
        if (depth > MAX_NESTING || reaches_an_output(instance, &value->list->items[i], depth + 1))
            return true;
    return false;
}

bool outputs_are_clear(const tenon_instance *instance) {
    for (int i = 0; i < instance->held_count; i++)
        if (reaches_an_output(instance, &instance->frame[instance->held[i]], 0))
            return false;
    return true;
}

const Datum *direct_output(const tenon_instance *instance, const LiveOut *live_out) {
    if (!live_out->output || live_out->output > instance->output_count)
        return NULL;
    const Datum *buffer = &instance->outputs[live_out->output - 1];
    Layout layout;
    bool fits = buffer->kind == TENON_KIND_TENSOR && buffer->tensor->dtype == live_out->dtype &&
                buffer->tensor->device == live_out->device &&
                layout_in_buffer(&buffer->tensor->layout, &live_out->view->layout, &layout) &&
                layout_equal(&layout, &live_out->view->layout);
    return fits ? buffer : NULL;
}

// ---- After a call ----

typedef struct Filling {
    tenon_instance *instance;
    int next;        // the number of the next tensor among the results
    int direct;      // how many of those before it were made in their buffers
    bool in_the_way; // a tensor of this result lies where another is to be copied
    Arena arena;     // for a message
} Filling;

// `buffer` is the part of the caller's that the result is to fill, or all of one that it does not
// fit. It is NULL where the caller supplied none.
typedef void (*Visit)(Filling *f, const TensorObject *result, const TensorObject *buffer);

static void visit_tensors(Filling *f, const Datum *value, Visit visit, int depth) {
    if (value->kind == TENON_KIND_TENSOR) {
        bool supplied = f->next < f->instance->output_count &&
                        f->instance->outputs[f->next].kind == TENON_KIND_TENSOR;
        const TensorObject *buffer = supplied ? f->instance->outputs[f->next].tensor : NULL;
        TensorObject part;
        Layout layout;
        if (buffer && buffer != value->tensor &&
            layout_in_buffer(&buffer->layout, &value->tensor->layout, &layout)) {
            part = (TensorObject){.data = buffer->data,
                                  .device = buffer->device,
                                  .dtype = buffer->dtype,
                                  .layout = layout};
            buffer = &part;
        }
        visit(f, value->tensor, buffer);
        f->next++;
    }
    if (!kind_has_items(value->kind) || depth >= MAX_NESTING)
        return;
    for (size_t i = 0; tenon_value_item(value, i); i++)
        visit_tensors(f, tenon_value_item(value, i), visit, depth + 1);
}

static bool is_in_place(const TensorObject *result, const TensorObject *buffer) {
    return buffer && buffer->data == result->data && layout_equal(&buffer->layout, &result->layout);
}

static const char *describe(Arena *arena, const TensorObject *tensor) {
    Text text = {.arena = arena};
    text_print(&text, "%s ", dtype_name(tensor->dtype));
    text_print_ints(&text, tensor->layout.sizes, tensor->layout.rank);
    if (tensor->device != TENON_CPU)
        text_print(&text, " on %s", device_name(arena, tensor->device));
    return text_string(&text);
}

static void check_result(Filling *f, const TensorObject *result, const TensorObject *buffer) {
    if (buffer && (buffer->dtype != result->dtype || buffer->device != result->device ||
                   !layout_same_sizes(&buffer->layout, &result->layout)))
        fail(TENON_ERROR_INVALID, "%s: the buffer for result %d is %s, but the result is %s",
             f->instance->model->graph->name, f->next,
             describe(&f->arena, f->instance->outputs[f->next].tensor),
             describe(&f->arena, result));
    if (buffer && buffer->device != TENON_CPU &&
        !(layout_equal(&buffer->layout, &result->layout) && layout_is_dense(&buffer->layout)))
        fail(TENON_ERROR_UNSUPPORTED,
             "%s: result %d is on a GPU, so it and its buffer must be dense with the same strides",
             f->instance->model->graph->name, f->next);
    f->in_the_way |=
        !is_in_place(result, buffer) && overlapped_output(f->instance, result, NONE) != NONE;
}

static void copy_result(Filling *f, const TensorObject *result, const TensorObject *buffer) {
    if (!buffer || is_in_place(result, buffer))
        return;
    if (buffer->device == TENON_CPU)
        tensor_copy_elements(buffer, result);
    else
        must(instance_copy_memory(f->instance, buffer, result));
}

// Nothing is copied until all is known to fit. A result may view an argument that is also a buffer,
// and must then move first.
static void check_and_copy(void *context) {
    Filling *f = context;
    tenon_instance *instance = f->instance;
    size_t count = tenon_model_output_count(instance->model);
    for (size_t i = 0; i < count; i++) {
        f->in_the_way = false;
        visit_tensors(f, &instance->results[i], check_result, 0);
        if (f->in_the_way)
            must(instance_deep_copy(instance, &instance->results[i], &instance->results[i], NONE));
    }
    for (int i = f->next; i < instance->output_count; i++)
        if (instance->outputs[i].kind != TENON_KIND_NONE)
            fail(TENON_ERROR_INDEX,
                 "%s: there is a buffer for result %d, but the results hold only %d tensors",
                 instance->model->graph->name, i, f->next);
    f->next = 0;
    for (size_t i = 0; i < count; i++)
        visit_tensors(f, &instance->results[i], copy_result, 0);
}

static void count_direct(Filling *f, const TensorObject *result, const TensorObject *buffer) {
    f->direct += buffer && (result == buffer ||
                            (result->dtype == buffer->dtype && is_in_place(result, buffer)));
}

// Whether the results' tensors all lie in their buffers, which leaves nothing to check.
static bool are_all_direct(tenon_instance *instance) {
    Filling f = {.instance = instance};
    for (int i = 0; i < instance->model->graph->body.results.count; i++)
        visit_tensors(&f, &instance->results[i], count_direct, 0);
    return f.direct == f.next && f.next == instance->output_count;
}

Status fill_outputs(tenon_instance *instance) {
    if (are_all_direct(instance))
        return TENON_OK;
    Filling f = {.instance = instance};
    Status status = attempt(check_and_copy, &f);
    arena_free(&f.arena);
    return status;
}
