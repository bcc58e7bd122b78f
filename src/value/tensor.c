// Reading a tensor makes a view primitive of its storage's version, and writing one makes an
// update.
#include "value/tensor.h"

#include "value/complex.h"

// Stands for the elements of an empty tensor.
static Prim nothing(Builder *b, DType dtype) {
    return prim_constant(&b->prims, dtype, (Scalar){0});
}

static Tensor *create(Builder *b, Prim version, const Layout *layout, int source) {
    Storage *storage = NEW(b->arena, Storage, 1);
    *storage =
        (Storage){layout_span(layout),
                  version,
                  source,
                  NONE,
                  source == NONE ? b->prims.device : b->samples.items[source]->tensor->device,
                  NULL};
    Tensor *x = NEW(b->arena, Tensor, 1);
    x->storage = storage;
    x->dtype = prim_dtype(&b->prims, version);
    x->view.layout = *layout;
    x->source = source;
    x->live_out = NONE;
    return x;
}

Tensor *tensor_create(Builder *b, Prim elements, const Layout *layout) {
    return create(b, elements, layout, NONE);
}

static Prim elements_of_source(Builder *b, int source, bool is_constant) {
    const TensorObject *sample = b->samples.items[source]->tensor;
    DType dtype = dtype_part(sample->dtype);
    int64_t span = layout_span(&sample->layout) * (dtype == sample->dtype ? 1 : 2);
    if (!span)
        return nothing(b, dtype);
    // Traced files compute sizes with constants of one element. As uniform primitives those can be
    // read at once, where reading a tensor would end the region.
    const char *readable = is_constant && span == 1 ? source_elements(b, source) : NULL;
    if (readable)
        return prim_fixed(&b->prims, dtype, scalar_load(dtype, readable, 0));
    return prim_input(&b->prims, sample->device, dtype, source, span, is_constant && b->freezes);
}

Tensor *tensor_of_source(Builder *b, int source, bool is_constant) {
    const TensorObject *sample = b->samples.items[source]->tensor;
    Tensor *x = create(b, elements_of_source(b, source, is_constant), &sample->layout, source);
    x->storage->count *= x->dtype == sample->dtype ? 1 : 2;
    x->dtype = sample->dtype;
    return x;
}

Tensor *tensor_number(Builder *b, Prim uniform) {
    Tensor *x = create(b, uniform, &(Layout){0}, NONE);
    x->is_number = true;
    return x;
}

Tensor *tensor_view(Builder *b, const Tensor *x, const Layout *layout, int64_t offset) {
    if (!layout_is_possible(layout->rank, layout->sizes, layout->strides))
        invalid("the result would have a negative size or more than 2^48 elements");
    Tensor *view = arena_copy(b->arena, x, sizeof *x);
    view->view.layout = *layout;
    view->view.offset += offset;
    view->is_number = false;
    view->source = view->live_out = NONE;
    return view;
}

Layout broadcast_layout(const Layout *layout, int rank, const int64_t *sizes) {
    Layout wide = {.rank = rank};
    for (int d = 0; d < rank; d++) {
        int own = d - (rank - layout->rank);
        wide.sizes[d] = sizes[d];
        wide.strides[d] = own >= 0 && layout->sizes[own] == sizes[d] ? layout->strides[own] : 0;
    }
    return wide;
}

// x's view, broadcast to the sizes of `like`, and with its dimensions in the order of that memory.
static View view_in_order_of(const Tensor *x, const Layout *like) {
    int order[MAX_RANK];
    layout_memory_order(like, order);
    Layout wide = broadcast_layout(layout_of(x), like->rank, like->sizes);
    View view = x->view;
    view.layout = layout_permute(&wide, order);
    return view;
}

void require_own_device(Builder *b, const Tensor *x) {
    if (device_of(x) != b->prims.device)
        unsupported("expected all tensors to be on the same device, but found %s and %s",
                    device_name(b->arena, b->prims.device), device_name(b->arena, device_of(x)));
}

Prim tensor_read(Builder *b, const Tensor *x, const Layout *like) {
    if (dtype_is_complex(x->dtype))
        unsupported("not implemented for '%s'", dtype_torch_name(x->dtype));
    bool is_uniform = prim_is_uniform(&b->prims, x->storage->version);
    if (!is_uniform || x->storage->count != 1)
        require_own_device(b, x);
    if (is_uniform)
        return x->storage->version;
    if (layout_count(like) == 0)
        return nothing(b, x->dtype);
    View view = view_in_order_of(x, like);
    return prim_view(&b->prims, x->storage->version, &view, x->shifts);
}

// Without gaps, and with the dimensions in the same order.
static Layout layout_dense_like(const Layout *layout) {
    int order[MAX_RANK];
    layout_memory_order(layout, order);
    return layout_in_order(layout->rank, layout->sizes, order);
}

Tensor *tensor_reorder(Builder *b, const Tensor *x, const Layout *layout) {
    if (dtype_is_complex(x->dtype))
        return copy_of_complex(b, x, layout);
    if (count_of(x) == 0)
        return tensor_create(b, nothing(b, x->dtype), layout);
    Layout own = layout_dense_like(layout_of(x));
    Tensor *dense = tensor_create(b, tensor_read(b, x, &own), &own);
    View view = view_in_order_of(dense, layout);
    return tensor_create(b, prim_reorder(&b->prims, dense->storage->version, &view.layout), layout);
}

// It cannot if each stride steps over all the dimensions inside it.
bool tensor_may_overlap_itself(const Tensor *x) {
    if (!count_of(x))
        return false;
    Layout in_memory_order = view_in_order_of(x, layout_of(x)).layout;
    int64_t span = 1;
    for (int d = in_memory_order.rank - 1; d >= 0; d--) {
        if (in_memory_order.sizes[d] > 1 && in_memory_order.strides[d] < span)
            return true;
        span += (in_memory_order.sizes[d] - 1) * in_memory_order.strides[d];
    }
    return false;
}

static void note_write(Builder *b, Storage *storage) {
    PUSH(b->arena, b->writes, (Write){storage, storage->version});
    if (storage->source == NONE)
        return;
    Source *source = &b->sources.items[storage->source];
    if (datum_is_constant(b->samples.items[storage->source]))
        invalid("a constant of the graph cannot be written; clone it first");
    if (!source->is_written)
        PUSH(b->arena, b->written, storage);
    source->is_written = true;
}

// Whether the values of a tensor choose the elements of x.
static bool is_selection(const Builder *b, const Tensor *x) {
    for (int i = 0; i < x->view.shift_count; i++)
        if (!prim_is_uniform(&b->prims, x->shifts[i]))
            return true;
    return false;
}

// On the CPU a failed check ends the run, so no later write happens. Where launches are queued the
// run goes on, with a bad index moved into range. So a write through an index, or to the caller's
// memory, gets a guard that is true only while every check has passed. NONE if it needs none.
static Prim guard_of_write(Builder *b, const Tensor *x) {
    PrimGraph *g = &b->prims;
    if (!g->traits_of(g->device)->is_queued || (x->storage->source == NONE && !is_selection(b, x)))
        return NONE;
    Prim failed = NONE;
    EACH (const Prim, check, b->checks) {
        const PrimNode *node = prim_node(g, *check);
        if (node->device == g->device)
            failed = failed == NONE ? node->operands[0]
                                    : apply_binary(b, OP_OR, failed, node->operands[0]);
    }
    if (failed == NONE)
        return NONE;
    View for_each_element = {.layout = {1, {count_of(x)}, {0}}};
    return prim_apply(g, OP_NOT, TENON_BOOL,
                      (Prim[]){prim_view(g, failed, &for_each_element, NULL)});
}

static Update update_of(Builder *b, const Tensor *x, const View *view, Prim elements) {
    return (Update){x->storage->version,          x->storage->count, elements, view, x->shifts,
                    .guard = guard_of_write(b, x)};
}

void tensor_write(Builder *b, Tensor *x, const Tensor *value) {
    if (dtype_is_complex(x->dtype)) {
        Layout dense = layout_dense_like(layout_of(x));
        tensor_write(b, as_real(b, x), as_real(b, copy_of_complex(b, value, &dense)));
        return;
    }
    require_own_device(b, x);
    if (count_of(x) == 0)
        return;
    Storage *storage = x->storage;
    View view = view_in_order_of(x, layout_of(x));
    if (tensor_may_overlap_itself(x))
        unsupported("the tensor to be written may overlap itself");
    Prim elements = tensor_read(b, value, layout_of(x));
    note_write(b, storage);
    if (storage->source == NONE && count_of(x) == storage->count)
        storage->version = elements;
    else
        storage->version = prim_update(&b->prims, update_of(b, x, &view, elements));
}

// Integers combine to the same total in any order. Floats round differently, and of several values
// that replace one element, any may be the last.
static bool must_keep_order(Builder *b, DType dtype, Op op) {
    return b->prims.traits_of(b->prims.device)->scatters_in_any_order &&
           (op == OP_COPY || dtype_is_float(dtype)) && is_mode_on(b, TENON_MODE_DETERMINISTIC);
}

void tensor_scatter(Builder *b, Tensor *x, const Tensor *value, Op op) {
    require_own_device(b, x);
    if (count_of(x) == 0)
        return;
    Storage *storage = x->storage;
    Layout in_order = row_major_like(x);
    Update update = update_of(b, x, &x->view, tensor_read(b, value, &in_order));
    update.is_scatter = true;
    update.op = op;
    update.keeps_order = must_keep_order(b, x->dtype, op);
    // Tenon keeps the order with one thread for each row. The host sorts the indices instead.
    if (update.keeps_order)
        leave_to_host_libraries(b);
    note_write(b, storage);
    storage->version = prim_update(&b->prims, update);
}

Tensor *storage_address(Builder *b, const Storage *storage) {
    Source source = b->sources.items[storage->source];
    const Datum *sample = b->samples.items[storage->source];
    source.is_address = true;
    source.is_written = false;
    source.bytes = 0; // or else it would overlap the tensor itself
    PUSH(b->arena, b->sources, source);
    PUSH(b->arena, b->samples, sample);
    Scalar address = {.i64 = (int64_t)(uintptr_t)sample->tensor->data};
    return tensor_number(b, prim_scalar(&b->prims, TENON_INT64, b->sources.count - 1, address));
}

// As a uniform primitive. The only element of an input can be read before the plan runs, like a
// number. One that the region computes cannot, so the region has to end first.
static Prim only_element(Builder *b, const Tensor *x) {
    if (dtype_is_complex(x->dtype))
        unsupported("the value of a complex tensor is needed");
    if (prim_is_uniform(&b->prims, x->storage->version))
        return x->storage->version;
    if (device_of(x) != TENON_CPU)
        unsupported("the value of a tensor on a GPU is needed");
    Device operator_device = b->prims.device;
    b->prims.device = TENON_CPU;
    Prim element = tensor_read(b, x, layout_of(x));
    b->prims.device = operator_device;
    if (prim_is_uniform(&b->prims, element))
        return element;
    int source = x->storage->source;
    if (source == NONE || x->storage->count != 1 || b->sources.items[source].is_written) {
        b->needs_data = true;
        unsupported("the value of a tensor is needed");
    }
    Scalar value = scalar_load(x->dtype, source_elements(b, source), 0);
    return prim_scalar(&b->prims, x->dtype, source, value);
}

Tensor *tensor_item(Builder *b, const Tensor *x) {
    if (count_of(x) != 1)
        invalid("a tensor with %lld elements cannot be converted to a number",
                (long long)count_of(x));
    return tensor_number(b, apply_cast(b, only_element(b, x), kind_dtype(dtype_kind(x->dtype))));
}

Tensor *tensor_as_scalar(Builder *b, const Tensor *x) {
    return tensor_create(b, only_element(b, x), layout_of(x));
}
