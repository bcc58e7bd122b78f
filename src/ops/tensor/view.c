// Views that keep every element: they only rearrange sizes and strides.
#include "ops/table/table.h"

#include <inttypes.h>
#include <string.h>

static Tensor *lower_alias(Builder *b, Tensor *x) {
    return tensor_view(b, x, layout_of(x), 0);
}

// Sizes for `count` elements, of which one may be -1.
static Layout infer_sizes(Builder *b, Ints asked, int64_t count) {
    int64_t *sizes = arena_copy(b->arena, asked.items, (size_t)asked.count * sizeof *sizes);
    int unknown = 0;
    while (unknown < asked.count && sizes[unknown] != -1)
        unknown++;
    int64_t known = 1; // the product of the other sizes
    if (unknown < asked.count) {
        sizes[unknown] = 1;
        Layout others = checked_layout(asked.count, sizes);
        known = layout_count(&others);
        sizes[unknown] = count / max_int(known, 1);
    }
    Layout layout = checked_layout(asked.count, sizes);
    if (!known || layout_count(&layout) != count)
        invalid("shape %s is invalid for input of size %" PRId64,
                ints_text(b, asked.items, asked.count), count);
    return layout;
}

// The sizes that are asked for, or those of the tensor `other`.
static Ints target_sizes(Builder *b, const Call *c) {
    Tensor *other = operand(c, "other?");
    return other ? (Ints){other->view.layout.sizes, rank_of(other)}
                 : ints_argument(b, c, "size|shape?");
}

static Tensor *lower_view(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Layout layout = infer_sizes(b, target_sizes(b, c), count_of(x));
    if (!restride(layout_of(x), &layout))
        invalid("view size %s is not compatible with the tensor's sizes and strides; use reshape",
                sizes_text(b, &layout));
    return tensor_view(b, x, &layout, 0);
}

static Tensor *lower_reshape(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    return reshape(b, x, infer_sizes(b, target_sizes(b, c), count_of(x)));
}

static Tensor *lower_view_copy(Builder *b, const Call *c) {
    return finish(b, lower_reshape(b, c), operand(c, "self")->dtype);
}

// x with the dimensions from `first` to `last` replaced by those of `middle`.
static Tensor *replace_dims(Builder *b, Tensor *x, int first, int last, Layout middle) {
    int64_t sizes[2 * MAX_RANK];
    int rank = 0;
    for (int d = 0; d < first; d++)
        sizes[rank++] = sizes_of(x)[d];
    for (int d = 0; d < middle.rank; d++)
        sizes[rank++] = middle.sizes[d];
    for (int d = last + 1; d < rank_of(x); d++)
        sizes[rank++] = sizes_of(x)[d];
    return reshape(b, x, checked_layout(rank, sizes));
}

static Tensor *lower_flatten(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    int first = dim_argument(b, c, "start_dim", rank_of(x));
    int last = dim_argument(b, c, "end_dim", rank_of(x));
    if (first > last)
        invalid("start_dim cannot come after end_dim");
    if (first == last && rank_of(x))
        return x;
    Layout joined = {1, {reduced_count(x, DIM_BIT(last + 1) - DIM_BIT(first))}, {1}};
    return replace_dims(b, x, first, last, joined);
}

static Tensor *lower_unflatten(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    int dim = dim_argument(b, c, "dim", rank_of(x));
    Ints sizes = ints_argument(b, c, "sizes");
    if (!rank_of(x) || !sizes.count)
        invalid("needs a dimension, and sizes to give it");
    return replace_dims(b, x, dim, dim, infer_sizes(b, sizes, sizes_of(x)[dim]));
}

static Tensor *lower_squeeze(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    bool none = is_given(c, "dim") && !ints_argument(b, c, "dim").count;
    DimSet dims = none ? 0 : dims_argument(b, c, "dim", rank_of(x));
    for (int d = 0; d < rank_of(x); d++)
        if (sizes_of(x)[d] != 1)
            dims &= ~DIM_BIT(d);
    return drop_dims(b, x, dims);
}

static Tensor *lower_unsqueeze(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    return unsqueeze(b, x, dim_argument(b, c, "dim", rank_of(x) + 1));
}

static Tensor *lower_permute(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Ints dims = ints_argument(b, c, "dims");
    if (dims.count != rank_of(x))
        invalid("the tensor has %d dimensions, but the order has %d", rank_of(x), dims.count);
    dims_argument(b, c, "dims", rank_of(x)); // refuses repeats
    int order[MAX_RANK];
    for (int d = 0; d < dims.count; d++)
        order[d] = wrap_dim(dims.items[d], rank_of(x));
    return permute(b, x, order);
}

static Tensor *swap_dims(Builder *b, Tensor *x, int64_t first, int64_t second) {
    int one = wrap_dim(first, rank_of(x));
    return transpose(b, x, one, wrap_dim(second, rank_of(x)));
}

static Tensor *lower_transpose(Builder *b, const Call *c) {
    int64_t first = int_argument(b, c, "dim0");
    return swap_dims(b, operand(c, "self"), first, int_argument(b, c, "dim1"));
}

static Tensor *lower_t(Builder *b, Tensor *x) {
    if (rank_of(x) > 2)
        invalid("expects a tensor with at most 2 dimensions, but it has %d", rank_of(x));
    return swap_dims(b, x, 0, -1);
}

static Tensor *lower_matrix_transpose(Builder *b, Tensor *x) {
    if (rank_of(x) == 1)
        invalid("expects matrices, but the tensor has 1 dimension");
    return swap_dims(b, x, rank_of(x) ? -2 : -1, -1);
}

static Tensor *lower_reverse_dims(Builder *b, Tensor *x) {
    int order[MAX_RANK];
    for (int d = 0; d < rank_of(x); d++)
        order[d] = rank_of(x) - 1 - d;
    return permute(b, x, order);
}

// The other dimensions keep their order.
static Tensor *lower_movedim(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Ints from = ints_argument(b, c, "source");
    Ints to = ints_argument(b, c, "destination");
    if (from.count != to.count)
        invalid("there are %d sources, but %d destinations", from.count, to.count);
    DimSet moved = from.count ? dims_argument(b, c, "source", rank_of(x)) : 0;
    DimSet taken = to.count ? dims_argument(b, c, "destination", rank_of(x)) : 0;
    int order[MAX_RANK];
    for (int i = 0; i < from.count; i++)
        order[wrap_dim(to.items[i], rank_of(x))] = wrap_dim(from.items[i], rank_of(x));
    for (int d = 0, next = 0; d < rank_of(x); d++) {
        while (moved & DIM_BIT(next))
            next++;
        if (!(taken & DIM_BIT(d)))
            order[d] = next++;
    }
    return permute(b, x, order);
}

static Tensor *expand_to(Builder *b, Tensor *x, Ints sizes) {
    if (sizes.count < rank_of(x))
        invalid("%d sizes are too few for a tensor of sizes %s", sizes.count, shape_text(b, x));
    while (rank_of(x) < sizes.count) {
        if (sizes.items[sizes.count - rank_of(x) - 1] == -1)
            invalid("a new dimension cannot have the size -1");
        x = unsqueeze(b, x, 0);
    }
    Layout layout = *layout_of(x);
    for (int d = 0; d < layout.rank; d++) {
        if (sizes.items[d] == -1 || sizes.items[d] == layout.sizes[d])
            continue;
        if (layout.sizes[d] != 1)
            invalid("size %" PRId64 " of dimension %d cannot be expanded to %" PRId64,
                    layout.sizes[d], d, sizes.items[d]);
        layout.sizes[d] = sizes.items[d];
        layout.strides[d] = 0;
    }
    return tensor_view(b, x, &layout, 0);
}

static Tensor *lower_expand(Builder *b, const Call *c) {
    return expand_to(b, operand(c, "self"), target_sizes(b, c));
}

static Value lower_broadcast_tensors(Builder *b, const Call *c) {
    Values items = items_argument(b, c, "tensors");
    Tensor **tensors = NEW(b->arena, Tensor *, items.count);
    for (int i = 0; i < items.count; i++)
        tensors[i] = items.items[i].tensor;
    Layout all = broadcast_sizes(b, tensors, items.count);
    Value result = sequence_value(b, TENON_KIND_LIST);
    for (int i = 0; i < items.count; i++)
        list_append(b, result.list,
                    tensor_value(expand_to(b, tensors[i], (Ints){all.sizes, all.rank})));
    return result;
}

// Each vector lies along a dimension of its own. "xy" exchanges the first two.
static Value lower_meshgrid(Builder *b, const Call *c) {
    const char *indexing = string_argument(c, "indexing");
    Values vectors = items_argument(b, c, "tensors");
    bool is_exchanged = !strcmp(indexing, "xy");
    if (!vectors.count || (!is_exchanged && strcmp(indexing, "ij") != 0))
        invalid("needs some tensors, and indexing that is 'ij' or 'xy'");
    int64_t *sizes = NEW(b->arena, int64_t, vectors.count);
    int *dims = NEW(b->arena, int, vectors.count);
    for (int i = 0; i < vectors.count; i++) {
        const Tensor *x = vectors.items[i].tensor;
        if (rank_of(x) > 1 || x->dtype != vectors.items[0].tensor->dtype)
            invalid("takes vectors of one dtype");
        dims[i] = is_exchanged && i < 2 && vectors.count > 1 ? 1 - i : i;
        sizes[dims[i]] = count_of(x);
    }
    Layout grid = checked_layout(vectors.count, sizes);
    Value result = sequence_value(b, TENON_KIND_LIST);
    for (int i = 0; i < vectors.count; i++) {
        Tensor *x = vectors.items[i].tensor;
        for (int d = 0; d < grid.rank; d++)
            grid.strides[d] = d == dims[i] && rank_of(x) ? layout_of(x)->strides[0] : 0;
        list_append(b, result.list, tensor_value(tensor_view(b, x, &grid, 0)));
    }
    return result;
}

// `as_strided` may reach anywhere in x's storage, but of an input Tenon sees only the elements that
// it covers. It has the whole storage of a tensor that the trace computed, and of a constant that
// it loaded itself, unless that is a part of a larger one.
static bool has_whole_storage(const Builder *b, const Tensor *x) {
    if (x->storage->source == NONE)
        return true;
    const Datum *constant = b->sources.items[x->storage->source].constant;
    const TensorObject *owner = constant ? tensor_owner(constant->tensor) : NULL;
    return owner && !owner->object.handle && layout_span(&owner->layout) == x->storage->count;
}

// The offset counts from the start of the storage.
static Tensor *lower_as_strided(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    Layout layout = strided_argument(b, c);
    int64_t offset = int_argument_or(b, c, "storage_offset", x->view.offset);
    bool fits = offset >= 0 && offset <= x->storage->count - layout_span(&layout);
    if (x->view.shift_count ||
        (!has_whole_storage(b, x) && (is_given(c, "storage_offset") || !fits)))
        unsupported("the view depends on where an input lies in its storage");
    if (!fits)
        invalid("sizes %s with these strides reach outside the storage", sizes_text(b, &layout));
    return tensor_view(b, x, &layout, offset - x->view.offset);
}

// A storage that is too small grows, and its other views follow it.
static Tensor *lower_resize(Builder *b, const Call *c) {
    Tensor *x = operand(c, "self");
    if (!node_is(c->node, "aten::resize_"))
        x = copy_in_format(b, x, x->dtype, FORMAT_PRESERVE);
    Layout layout = sizes_argument(b, c, "size");
    if (x->storage->source != NONE || x->view.shift_count)
        unsupported("only the host can resize an input, or a view of one");
    if (layout_same_sizes(&layout, layout_of(x)) && !is_given(c, "memory_format"))
        return x;
    MemoryFormat format = format_argument(b, c, FORMAT_CONTIGUOUS);
    if (format == FORMAT_PRESERVE)
        invalid("new sizes have no format to preserve");
    layout = layout_in_format(&layout, format);
    int64_t count = x->storage->count;
    int64_t needed = layout_count(&layout) ? x->view.offset + layout_count(&layout) : 0;
    if (needed > count) {
        Layout old = layout_row_major(1, &count);
        Tensor *grown = pad(b, tensor_view(b, x, &old, -x->view.offset), (int64_t[MAX_RANK]){0},
                            (int64_t[MAX_RANK]){needed - count}, constant(b, x, 0));
        *x->storage = *grown->storage;
    }
    x->view.layout = layout;
    return x;
}

// clang-format off
const Operator VIEW_OPERATORS[] = {
    {"alias|prim::data(aliased Tensor self)", .unary = lower_alias},
    {"detach(aliased Tensor self)", PLAIN, VIEW_IN_PLACE, .unary = lower_alias},
    {"view|_unsafe_view(aliased Tensor self, int[] size)", .lower = lower_view},
    {"view_copy(Tensor self, int[] size)", .lower = lower_view_copy},
    {"view_as(aliased Tensor self, Tensor other)", .lower = lower_view},
    {"reshape(aliased Tensor self, int[] shape)", .lower = lower_reshape},
    {"_reshape_alias(aliased Tensor self, int[] size, int[] stride)", .lower = lower_reshape},
    {"reshape_as(aliased Tensor self, Tensor other)", .lower = lower_reshape},
    {"flatten(aliased Tensor self, int start_dim=0, int end_dim=-1)", .lower = lower_flatten},
    {"unflatten(aliased Tensor self, int dim, int[] sizes)", .lower = lower_unflatten},
    {"squeeze(aliased Tensor self, int[]? dim=None)", PLAIN, VIEW_IN_PLACE, .lower = lower_squeeze},
    {"squeeze(aliased Tensor self, int dim)", PLAIN, VIEW_IN_PLACE, .lower = lower_squeeze},
    {"unsqueeze(aliased Tensor self, int dim)", PLAIN, VIEW_IN_PLACE, .lower = lower_unsqueeze},
    {"permute(aliased Tensor self, int[] dims)", .lower = lower_permute},
    {"transpose|swapaxes|swapdims(aliased Tensor self, int dim0|axis0, int dim1|axis1)", PLAIN, VIEW_IN_PLACE, .lower = lower_transpose},
    {"movedim|moveaxis(aliased Tensor self, int source, int destination)", .lower = lower_movedim},
    {"movedim|moveaxis(aliased Tensor self, int[] source, int[] destination)", .lower = lower_movedim},
    {"t(aliased Tensor self)", PLAIN, VIEW_IN_PLACE, .unary = lower_t},
    {"mT|mH|adjoint(aliased Tensor self)", .unary = lower_matrix_transpose},
    {"numpy_T(aliased Tensor self)", .unary = lower_reverse_dims},
    {"expand|broadcast_to(aliased Tensor self, int[] size, bool implicit=False)", .lower = lower_expand},
    {"expand_as(aliased Tensor self, Tensor other)", .lower = lower_expand},
    {"broadcast_tensors(items_collected Tensor[] tensors)", .lower_value = lower_broadcast_tensors},
    {"meshgrid(items_collected Tensor[] tensors, str indexing='ij')", .lower_value = lower_meshgrid},
    {"as_strided(aliased Tensor self, int[] size, int[] stride, int? storage_offset=None)", .lower = lower_as_strided},
    {"resize_(written aliased Tensor self, int[] size, int? memory_format=None)", .lower = lower_resize},
    {"resize(Tensor self, int[] size, int? memory_format=None)", .lower = lower_resize},
    {0},
};
// clang-format on
