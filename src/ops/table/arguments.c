// Turns the arguments that shape a lowering into C values, and refuses those that eager refuses.
#include "ops/table/table.h"

#include <inttypes.h>

int64_t int_argument(Builder *b, const Call *c, int position) {
    return decide_int(b, c->args[position].tensor);
}

bool bool_argument(Builder *b, const Call *c, int position) {
    return is_given(c, position) && decide_truth(b, c->args[position].tensor);
}

Keep keep_argument(Builder *b, const Call *c, int position) {
    return bool_argument(b, c, position) ? KEEP_DIMS : DROP_DIMS;
}

Ints ints_argument(Builder *b, const Call *c, int position) {
    Value argument = c->args[position];
    Values items = {&argument, is_given(c, position), 1};
    if (kind_is_sequence(argument.kind))
        items = list_items(b, argument.list);
    Ints ints = {NEW(b->arena, int64_t, items.count), items.count};
    for (int i = 0; i < items.count; i++)
        ints.items[i] = decide_int(b, items.items[i].tensor);
    return ints;
}

Layout sizes_argument(Builder *b, const Call *c, int position) {
    Ints sizes = ints_argument(b, c, position);
    return checked_layout(sizes.count, sizes.items);
}

Layout strided_argument(Builder *b, const Call *c, int position) {
    Layout layout = sizes_argument(b, c, position);
    Ints strides = ints_argument(b, c, position + 1);
    if (strides.count != layout.rank ||
        !layout_is_possible(layout.rank, layout.sizes, strides.items))
        invalid("there must be a stride for each size, and none may be negative");
    for (int d = 0; d < layout.rank; d++)
        layout.strides[d] = strides.items[d];
    return layout;
}

// A 0-dim tensor accepts 0 and -1.
int wrap_dim(int64_t dim, int rank) {
    int limit = rank ? rank : 1;
    if (dim < -limit || dim >= limit)
        fail(TENON_ERROR_INDEX,
             "dimension out of range (expected to be in range of [%d, %d], but got %" PRId64 ")",
             -limit, limit - 1, dim);
    return (int)(dim < 0 ? dim + limit : dim);
}

int dim_argument(Builder *b, const Call *c, int position, int rank) {
    return wrap_dim(int_argument(b, c, position), rank);
}

DimSet dims_argument(Builder *b, const Call *c, int position, int rank) {
    Ints list = ints_argument(b, c, position);
    DimSet all = DIM_BIT(rank) - 1;
    DimSet dims = 0;
    for (int i = 0; i < list.count; i++) {
        int dim = wrap_dim(list.items[i], rank);
        if (dims & DIM_BIT(dim))
            invalid("dimension %d appears more than once in the list of dimensions", dim);
        dims |= DIM_BIT(dim);
    }
    return list.count ? dims & all : all;
}

DType dtype_argument(Builder *b, const Call *c, int position, DType otherwise) {
    int64_t number = is_given(c, position) ? int_argument(b, c, position) : otherwise;
    if (!dtype_exists(number))
        unsupported("Tenon has no dtype number %" PRId64, number);
    return (DType)number;
}

MemoryFormat format_argument(Builder *b, const Call *c, int position, MemoryFormat otherwise) {
    int64_t number = is_given(c, position) ? int_argument(b, c, position) : otherwise;
    if (number < FORMAT_CONTIGUOUS || number > FORMAT_CHANNELS_LAST_3D)
        invalid("there is no memory format number %" PRId64, number);
    return (MemoryFormat)number;
}

DType options_argument(Builder *b, const Call *c, int position, DType otherwise) {
    if (is_given(c, position + 1) && int_argument(b, c, position + 1) != 0)
        unsupported("Tenon has only strided tensors");
    if (bool_argument(b, c, position + 3))
        unsupported("Tenon cannot pin memory");
    return dtype_argument(b, c, position, otherwise);
}

void leave_to_host_on_gpu(const Builder *b) {
    if (b->prims.device != TENON_CPU && b->has_host)
        unsupported("on a GPU this operator is the host's, where there is one");
}

Value tuple_of(Builder *b, int count, Tensor *const *tensors) {
    Value tuple = sequence_value(b, TENON_KIND_TUPLE);
    for (int i = 0; i < count; i++)
        list_append(b, tuple.list, tensors[i] ? tensor_value(tensors[i]) : (Value){0});
    return tuple;
}
