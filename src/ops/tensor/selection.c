// A selection becomes a view with one shift for each tensor of positions (prim.h).
#include "ops/tensor/selection.h"

#include "ops/builtin/builtin.h"

#include <inttypes.h>

static bool is_index_dtype(DType dtype) {
    return dtype == TENON_INT64 || dtype == TENON_INT32;
}

void require_index_dtype(const Tensor *index) {
    if (!is_index_dtype(index->dtype))
        invalid("indices must be int64 or int32, but are %s", dtype_name(index->dtype));
}

Tensor *checked_index(Builder *b, Tensor *index, int64_t size, Negatives negatives, Status status) {
    require_index_dtype(index);
    index = cast(b, index, TENON_INT64);
    Tensor *last = size_constant(b, index, size - 1);
    if (negatives == WRAP_NEGATIVE)
        index = wrap_negative(b, index, size);
    const char *message =
        arena_print(b->arena, "an index is out of range for a dimension of size %" PRId64, size);
    if (!size && count_of(index))
        fail(status, "%s", message);
    require_none(b,
                 binary(b, OP_OR, with_constant(b, OP_LT, index, 0), binary(b, OP_LT, last, index)),
                 status, message);
    return clamp_index(b, index, size);
}

void require_int64(const Tensor *index, Status status) {
    if (index->dtype != TENON_INT64)
        fail(status, "indices must be int64, but are %s", dtype_name(index->dtype));
}

void require_index_within(Builder *b, const Tensor *index, const Tensor *x, int dim) {
    bool fits = rank_of(index) == rank_of(x);
    for (int d = 0; d < rank_of(x); d++)
        fits &= d == dim || sizes_of(index)[d] <= sizes_of(x)[d];
    if (!fits)
        invalid("an index of sizes %s does not fit sizes %s%s", shape_text(b, index),
                shape_text(b, x),
                dim == NONE ? "" : arena_print(b->arena, " apart from dimension %d", dim));
}

Tensor *at_least_1d(Builder *b, Tensor *x) {
    return rank_of(x) ? x : unsqueeze(b, x, 0);
}

// ---- Choosing ----

static void require_mask_fits(Builder *b, const Tensor *mask, const Tensor *x, int first) {
    for (int d = 0; d < rank_of(mask); d++)
        if (sizes_of(mask)[d] != sizes_of(x)[first + d])
            fail(TENON_ERROR_INDEX, "a mask of sizes %s does not match sizes %s at dimension %d",
                 shape_text(b, mask), shape_text(b, x), first + d);
}

Tensor *only_mask(Builder *b, Tensor *x, Values items, int *place) {
    Tensor *mask = NULL;
    for (int d = 0; d < items.count; d++) {
        if (items.items[d].kind == TENON_KIND_NONE)
            continue;
        if (mask || items.items[d].kind != TENON_KIND_TENSOR)
            return NULL;
        mask = items.items[d].tensor;
        *place = d;
    }
    if (!mask || mask->dtype != TENON_BOOL ||
        items.count - 1 + max_int(rank_of(mask), 1) > rank_of(x))
        return NULL;
    require_mask_fits(b, mask, x, *place);
    return mask;
}

// x's layout without the dimensions `dims`, and with those of `picked` from `place` on. The new
// ones have strides of zero, since only the positions move along them.
static Layout base_layout(Builder *b, Tensor *x, DimSet dims, int place, const Layout *picked) {
    Tensor *base = drop_dims(b, x, dims);
    for (int d = 0; d < picked->rank; d++)
        base = insert_dim(b, base, place + d, picked->sizes[d]);
    return *layout_of(base);
}

Selection select_slices(Builder *b, Tensor *x, int dim, Tensor *positions) {
    Selection selection = {x, .base = base_layout(b, x, DIM_BIT(dim), dim, layout_of(positions))};
    selection.positions[dim] = placed_at(b, positions, dim, selection.base.rank);
    return selection;
}

Selection select_along(Tensor *x, int dim, Tensor *positions) {
    Selection selection = {x, .base = *layout_of(x)};
    for (int d = 0; d < rank_of(x); d++)
        selection.base.sizes[d] = sizes_of(positions)[d];
    selection.base.strides[dim] = 0;
    selection.positions[dim] = positions;
    return selection;
}

// A mask stands for an index along each dimension that it covers.
static Values without_masks(Builder *b, Tensor *x, Values items) {
    Values indices = {0};
    EACH (const Value, item, items) {
        Tensor *mask = item->kind == TENON_KIND_TENSOR ? item->tensor : NULL;
        if (!mask || (mask->dtype != TENON_BOOL && mask->dtype != TENON_UINT8)) {
            PUSH(b->arena, indices, *item);
            continue;
        }
        if (!rank_of(mask) || indices.count + rank_of(mask) > rank_of(x))
            unsupported("a mask has no dimensions, or more than are left");
        require_mask_fits(b, mask, x, indices.count);
        Values columns = mask_positions(b, mask);
        EACH (const Value, column, columns)
            PUSH(b->arena, indices, *column);
    }
    return indices;
}

// Fills in an index, or NULL, for each dimension of x. Returns the dimensions that have one.
static DimSet read_items(Tensor *x, Values items, Tensor **indices) {
    if (items.count > rank_of(x))
        fail(TENON_ERROR_INDEX, "%d indices are too many for %d dimensions", items.count,
             rank_of(x));
    DimSet dims = 0;
    for (int d = 0; d < items.count; d++) {
        if (items.items[d].kind == TENON_KIND_NONE)
            continue;
        if (items.items[d].kind != TENON_KIND_TENSOR)
            unsupported("an index is neither None nor a tensor that Tenon has");
        indices[d] = items.items[d].tensor;
        if (!is_index_dtype(indices[d]->dtype))
            fail(TENON_ERROR_INDEX, "indices must be int64, int32, uint8 or bool, but are %s",
                 dtype_name(indices[d]->dtype));
        dims |= DIM_BIT(d);
    }
    if (!dims)
        unsupported("no dimension has an index");
    return dims;
}

// The indices' dimensions replace those that they index if these are neighbours, and otherwise come
// first. Eager lays the result out as if it were elementwise in x and the indices.
Selection select_by_items(Builder *b, Tensor *x, Values items, Layout *layout) {
    Tensor *indices[MAX_RANK] = {0};
    items = without_masks(b, x, items);
    DimSet dims = read_items(x, items, indices);
    Layout picked = broadcast_or_fail(b, indices, items.count, TENON_ERROR_INDEX,
                                      "shape mismatch: indices of ");
    int first = __builtin_ctz(dims);
    int place = dims & (dims + DIM_BIT(first)) ? 0 : first;
    Selection selection = {x, .base = base_layout(b, x, dims, place, &picked)};
    int rank = selection.base.rank;
    Tensor *operands[1 + MAX_RANK] = {tensor_view(b, x, &selection.base, 0)};
    for (int d = 0; d < items.count; d++) {
        if (!indices[d])
            continue;
        operands[1 + d] =
            placed_at(b, cast(b, expand(b, indices[d], picked), TENON_INT64), place, rank);
        // Eager looks at no index if it moves no element, except to refuse an empty dimension.
        if (!layout_count(&selection.base) && (sizes_of(x)[d] || !layout_count(&picked)))
            continue;
        Tensor *positions =
            checked_index(b, indices[d], sizes_of(x)[d], WRAP_NEGATIVE, TENON_ERROR_INDEX);
        selection.positions[d] = placed_at(b, expand(b, positions, picked), place, rank);
    }
    *layout = elementwise_layout(b, operands, 1 + items.count);
    return selection;
}

// ---- Reading and writing ----

static Prim scaled(Builder *b, Prim positions, int64_t stride) {
    return apply_binary(b, OP_MUL, positions, prim_size(&b->prims, stride));
}

// Where a view has no room for another shift, its last one becomes the sum of the two.
static void add_shift(Builder *b, Tensor *x, Shift shift, Prim positions) {
    if (x->view.shift_count == MAX_SHIFTS) {
        Shift last = x->view.shifts[--x->view.shift_count];
        Prim earlier = scaled(b, x->shifts[x->view.shift_count], last.stride);
        positions = apply_binary(b, OP_ADD, earlier, scaled(b, positions, shift.stride));
        shift = (Shift){(last.extent - 1) * last.stride + (shift.extent - 1) * shift.stride + 1, 1};
    }
    x->view.shifts[x->view.shift_count] = shift;
    x->shifts[x->view.shift_count++] = positions;
}

// The view is good only for visiting the elements in the order of `like`'s memory.
static Tensor *shifted_view(Builder *b, const Selection *selection, const Layout *like) {
    const Layout *layout = layout_of(selection->x);
    Tensor *view = tensor_view(b, selection->x, &selection->base, 0);
    for (int d = 0; d < layout->rank; d++)
        if (selection->positions[d])
            add_shift(b, view, (Shift){layout->sizes[d], layout->strides[d]},
                      tensor_read(b, selection->positions[d], like));
    return view;
}

Tensor *read_selection(Builder *b, Selection selection, Layout layout) {
    if (!layout_count(&layout))
        return zeros(b, selection.x, layout);
    return copy_as(b, shifted_view(b, &selection, &layout), layout);
}

static Tensor *read_row_major(Builder *b, Selection selection) {
    return read_selection(b, selection, checked_layout(selection.base.rank, selection.base.sizes));
}

Tensor *take(Builder *b, Tensor *x, int dim, Tensor *positions) {
    return read_row_major(b, select_slices(b, x, dim, positions));
}

Tensor *gather_along(Builder *b, Tensor *x, int dim, Tensor *positions) {
    return read_row_major(b, select_along(x, dim, positions));
}

// Kernels cannot combine 16-bit floats in memory, so this works in a float32 copy of all of x.
static void combine_widened(Builder *b, Selection selection, Tensor *value, Op op) {
    Tensor *x = selection.x;
    Layout memory = {1, {layout_span(layout_of(x))}, {1}};
    selection.x = tensor_view(b, widen(b, tensor_view(b, x, &memory, 0)), layout_of(x), 0);
    write_selection(b, selection, widen(b, value), op);
    tensor_write(b, x, cast(b, selection.x, x->dtype));
}

// Where no element can be chosen twice, order does not matter, and the write is an ordinary one.
void write_selection(Builder *b, Selection selection, Tensor *value, Op op) {
    Layout in_order = checked_layout(selection.base.rank, selection.base.sizes);
    if (!layout_count(&in_order))
        return;
    if (!is_expanded(tensor_view(b, selection.x, &selection.base, 0))) {
        if (op != OP_COPY) {
            Tensor *old = widen(b, read_selection(b, selection, in_order));
            value = cast(b, binary(b, op, old, widen(b, value)), value->dtype);
        }
        tensor_write(b, shifted_view(b, &selection, &selection.base), value);
    } else if (op != OP_COPY && dtype_is_narrow_float(value->dtype)) {
        combine_widened(b, selection, value, op);
    } else {
        tensor_scatter(b, shifted_view(b, &selection, &in_order), value, op);
    }
}

Tensor *sum_slices_at(Builder *b, Tensor *x, int dim, Tensor *positions, int64_t size) {
    Tensor *sums = zeros(b, x, resized(x, dim, size));
    write_selection(b, select_slices(b, sums, dim, positions), x, OP_ADD);
    return sums;
}

Tensor *sum_at(Builder *b, Tensor *values, Tensor *positions, int64_t size) {
    int last = rank_of(values) - 1;
    Tensor *sums = zeros(b, values, resized(values, last, size + 1));
    Selection places = select_along(sums, last, expand(b, positions, *layout_of(values)));
    write_selection(b, places, values, OP_ADD);
    return narrow(b, sums, last, 0, size);
}
